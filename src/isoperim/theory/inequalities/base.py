"""What follows from any isoperimetric inequality, and the edge cases that all of them share."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from isoperim.support.arrays import Floats
from isoperim.theory.arguments import TargetMass, common_shape
from isoperim.theory.numerics import batches, integral

ROUNDING = 1e-9
"""Lengths this close to a whole number count as that number: 0.29 * 100 is just below 29."""

# Infinities are ordinary values here, and each NaN lies in a branch that an edge case replaces.
quietly = np.errstate(all="ignore")


class Inequality(ABC):
    """A function P(risk, eps) that the mass within `eps` of any set of mass `risk` is above.

    Subclasses fill in the private methods, for 0 < risk < 1 and eps below the diameter.
    """

    source: str
    exact = False
    diameter: float | Floats = np.inf
    whole_distances = False

    @property
    def robustness_source(self) -> str:
        return f"Lemma 3.3 with {self.source}"

    @property
    def concentration_source(self) -> str:
        return self.source

    def concentration(self, eps: Floats) -> Floats:
        """1 - P(1/2, eps)."""
        return np.exp(self.log_miss(np.array(0.5), eps))

    @quietly
    def expansion(self, risk: Floats, eps: Floats) -> Floats:
        """P(risk, eps)."""
        self._check_shapes(risk, eps)
        eps = self._usable(eps)
        mass = np.maximum(self._expansion(risk, eps), risk)
        return _patched(_patched(mass, (eps >= self.diameter) | (risk == 1), 1), risk == 0, 0)

    @quietly
    def log_miss(self, risk: Floats, eps: Floats) -> Floats:
        """ln(1 - P(risk, eps))."""
        self._check_shapes(risk, eps)
        eps = self._usable(eps)
        miss = np.minimum(self._log_miss(risk, eps), np.log1p(-risk))
        return _patched(_patched(miss, (eps >= self.diameter) | (risk == 1), -np.inf), risk == 0, 0)

    @quietly
    def budget(self, risk: Floats, target: TargetMass) -> Floats:
        """The least eps at which P(risk, eps) reaches the target."""
        self._check_shapes(risk, target.miss)
        eps = self._budget(risk, target)
        if self.whole_distances:
            eps = np.maximum(np.ceil(eps - ROUNDING), 1)
        eps = _patched(np.clip(eps, 0, self.diameter), risk == 0, np.inf)
        return _patched(eps, target.reached <= risk, 0)

    @quietly
    def tolerable_risk(self, eps: Floats, target: TargetMass) -> Floats:
        """The infimum of the risks at which P(risk, eps) reaches the target."""
        self._check_shapes(eps, target.miss)
        eps = self._usable(eps)
        risk = np.minimum(self._tolerable_risk(eps, target), target.reached)
        return _patched(risk, eps >= self.diameter, 0)

    @quietly
    def robustness(self, risk: Floats, target: TargetMass) -> Floats:
        """The integral over eps of (target - P(risk, eps))+ (Lemma 3.3)."""
        self._check_shapes(risk, target.miss)
        mean = _patched(self._robustness(risk, target), risk == 0, np.inf)
        return _patched(mean, target.reached <= risk, 0)

    @abstractmethod
    def _log_miss(self, risk: Floats, eps: Floats) -> Floats: ...

    @abstractmethod
    def _budget(self, risk: Floats, target: TargetMass) -> Floats: ...

    def _expansion(self, risk: Floats, eps: Floats) -> Floats:
        return -np.expm1(self._log_miss(risk, eps))

    def _tolerable_risk(self, eps: Floats, target: TargetMass) -> Floats:
        # The errors and the points that they do not reach are eps apart, so the two swap roles.
        return np.exp(self.log_miss(target.miss, eps))

    def _robustness(self, risk: Floats, target: TargetMass) -> Floats:
        if self.whole_distances:
            return self._summed_robustness(risk, target)
        # The same area, sliced the other way: the integral of the budget over targets. Budgets
        # may jump at 1/2, and each half is accurate only when measured from its own end.
        below = integral(
            lambda mass: self.budget(risk, TargetMass(mass, 1 - mass)),
            risk,
            np.minimum(target.reached, 0.5),
        )
        above = integral(
            lambda miss: self.budget(risk, TargetMass(1 - miss, miss)),
            target.miss,
            np.minimum(1 - risk, 0.5),
        )
        return below + above

    def _summed_robustness(self, risk: Floats, target: TargetMass) -> Floats:
        ends = self.budget(risk, TargetMass(target.reached, np.maximum(target.miss, 1e-20)))
        total = np.zeros(np.shape(ends))
        for eps in batches(int(np.max(ends, where=np.isfinite(ends), initial=0)), total.shape):
            total += np.maximum(target.reached - self.expansion(risk, eps), 0).sum(axis=0)
        return total

    def _usable(self, eps: Floats) -> Floats:
        return np.floor(eps + ROUNDING) if self.whole_distances else eps

    def _check_shapes(self, *arrays: Floats) -> None:
        common_shape(*arrays, np.asarray(self.diameter))


def _patched(values: Floats, where: ArrayLike, value: float) -> Floats:
    """`values` with an edge case filled in, and no copy when that case is absent."""
    return np.where(where, value, values) if np.any(where) else values
