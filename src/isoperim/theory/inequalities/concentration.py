"""What a concentration function alone implies (Theorems 3.2, 3.5 and 3.7)."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erf

from isoperim.support.arrays import Floats
from isoperim.support.errors import InputError
from isoperim.theory.arguments import TargetMass, within
from isoperim.theory.inequalities.base import Inequality, quietly
from isoperim.theory.numerics import FARTHEST, least_length

STAIRS = (1 << 10, 1 << 14, 1 << 18)
"""How many stairs each round adds. The area's excess falls as one over their number."""
FINE_STAIRS = 32
"""Each is cut into this many more for the area, which need not be kept."""


class Decay(ABC):
    """An upper bound alpha(eps) on a concentration function."""

    definition: str
    risk_theorem: str
    robustness_theorem: str

    @abstractmethod
    def log(self, eps: Floats) -> Floats:
        """ln alpha(eps)."""

    @abstractmethod
    def radius(self, mass: Floats) -> Floats:
        """The eps from which alpha is below `mass`, or is 0."""

    @abstractmethod
    def area(self, mass: Floats) -> Floats:
        """The integral of alpha from 0 to `radius(mass)`, or of a function just above alpha."""


@dataclass
class NormalDecay(Decay):
    """alpha(eps) = height exp(-(eps / width)^2)."""

    height: float
    width: float
    definition = "Definition 3.6"
    risk_theorem = "Theorem 3.7, corrected"
    robustness_theorem = "Theorem 3.7(3)"

    def log(self, eps: Floats) -> Floats:
        return np.asarray(np.log(self.height) - (eps / self.width) ** 2)

    def radius(self, mass: Floats) -> Floats:
        return np.asarray(self.width * np.sqrt(np.maximum(np.log(self.height) - np.log(mass), 0)))

    def area(self, mass: Floats) -> Floats:
        whole = self.height * self.width * np.sqrt(np.pi) / 2
        return np.asarray(whole * erf(self.radius(mass) / self.width))


@dataclass
class GivenDecay(Decay):
    """A function from the user, inverted and integrated numerically."""

    function: Callable[..., ArrayLike]
    diameter: float
    definition = "Definition 2.4"
    risk_theorem = "Theorem 3.2"
    robustness_theorem = "Theorem 3.5"

    def log(self, eps: Floats) -> Floats:
        return np.log(self._alpha(eps))

    def radius(self, mass: Floats) -> Floats:
        # A far-off 0 is underflow, not the end of the space, so only the diameter leaves nothing.
        radius = least_length(lambda eps: self._alpha(eps) < mass, np.shape(mass))
        return np.minimum(radius, self.diameter)

    def area(self, mass: Floats) -> Floats:
        (eps, heights, areas), radius = self._staircase, self.radius(mass)
        end = np.minimum(radius, eps[-1])
        stair = eps.searchsorted(end, "right") - 1
        area = areas[stair] + (end - eps[stair]) * heights[stair]
        diverges = (radius > end) & (heights[-1] * eps[-1] > 1e-9 * area)
        return np.where(diverges, np.inf, area)

    @cached_property
    def _staircase(self) -> tuple[Floats, Floats, Floats]:
        """Radii, alpha at each, and the area up to each. alpha never rises, so stairs lie above it.

        Quadrature would be faster, but it can fall below the truth where alpha has steps.
        """
        eps = np.r_[0, np.geomspace(1 / FARTHEST, FARTHEST, 2000)]
        heights = self._alpha(eps)
        for count in STAIRS:
            # A stair's excess is at most its drop times its width, so cut it by the root of that,
            # as a share of the area so far.
            needs = np.sqrt(np.abs(np.diff(heights)) * np.diff(eps))
            needs /= np.sqrt(np.cumsum(heights[:-1] * np.diff(eps))).clip(1e-200)
            cuts = np.r_[0, np.cumsum(np.ceil(count * needs / (needs.sum() or 1)).clip(1))]
            eps = np.unique(np.interp(np.arange(cuts[-1] + 1), cuts, eps))
            heights = self._alpha(eps)
        starts, widths = eps[:-1], np.diff(eps) / FINE_STAIRS
        fine = sum(self._alpha(starts + step * widths) for step in range(FINE_STAIRS))
        return eps, heights, np.r_[0, np.cumsum(fine * widths)] * (1 + 1e-10)  # Above its rounding.

    def _alpha(self, eps: Floats) -> Floats:
        try:
            values = self.function(eps)
        except TypeError, ValueError:  # It takes one number at a time, as `math.exp` does.
            values = np.vectorize(self.function, otypes=[float])(eps)
        alpha = within("The concentration function's value", values, 0, np.inf, "0 or more")
        return np.where(eps < self.diameter, np.minimum(alpha, 1), 0)


class TwoSteps(Inequality):
    """A set first grows to half of the space, and then leaves at most alpha(the remaining eps)."""

    _large_risk = 0.5
    """From this risk on, the first step is free."""

    def __init__(self, decay: Decay, diameter: float = np.inf) -> None:
        self.decay = decay
        self.diameter = diameter
        self.source = decay.risk_theorem

    @property
    def robustness_source(self) -> str:
        return f"{self.decay.robustness_theorem}, sharpened by Lemma 3.3"

    @property
    def concentration_source(self) -> str:
        return self.decay.definition

    @quietly
    def concentration(self, eps: Floats) -> Floats:
        return np.exp(self._log_left(eps, cap=self._large_risk))

    def _log_miss(self, risk: Floats, eps: Floats) -> Floats:
        return self._log_left(eps - self._first_step(risk), cap=0.5)

    def _budget(self, risk: Floats, target: TargetMass) -> Floats:
        return self._first_step(risk) + self._radius(target.miss, cap=0.5)

    def _tolerable_risk(self, eps: Floats, target: TargetMass) -> Floats:
        first_step = eps - self._radius(target.miss, cap=0.5)
        return np.exp(self._log_left(first_step, cap=self._large_risk))

    def _robustness(self, risk: Floats, target: TargetMass) -> Floats:
        # What the set leaves out is 1 - risk for the first step, then `left` until alpha is below.
        left = np.minimum(1 - risk, 0.5)
        miss = np.minimum(target.miss, left)
        flat = (target.reached - risk) * self._first_step(risk)
        flat = flat + (left - miss) * self.decay.radius(left)
        width = np.where(miss > 0, miss * (self.decay.radius(miss) - self.decay.radius(left)), 0)
        mean = flat + self.decay.area(miss) - self.decay.area(left) - width
        mean = np.nan_to_num(mean, nan=np.inf, posinf=np.inf)
        return np.asarray(np.clip(mean, 0, self.diameter * (target.reached - risk)))

    def _first_step(self, risk: Floats) -> Floats:
        return self._radius(risk, cap=self._large_risk)

    def _radius(self, mass: Floats, cap: float) -> Floats:
        return np.where(mass < cap, self.decay.radius(mass), 0)

    def _log_left(self, step: Floats, cap: float) -> Floats:
        log_alpha = self.decay.log(np.maximum(step, 0))
        return np.where(step >= 0, np.minimum(log_alpha, np.log(cap)), 0)


class PublishedTwoSteps(TwoSteps):
    """The formulas of the paper with its errata applied, and nothing sharpened."""

    _large_risk = 1.0

    @property
    def robustness_source(self) -> str:
        return self.decay.robustness_theorem

    def _robustness(self, risk: Floats, target: TargetMass) -> Floats:
        if isinstance(self.decay, NormalDecay) and np.any(target.reached < 0.5):
            raise InputError(
                "Theorem 3.7(3) needs a target_error of at least 1/2. Raise it, or use the sharp "
                "form, which takes any."
            )
        return (1 - risk) * self.decay.radius(risk) + self.decay.area(target.miss)
