"""Spaces known only through a bound on their concentration function."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from isoperim.support.errors import InputError
from isoperim.theory import arguments
from isoperim.theory.inequalities.concentration import GivenDecay, NormalDecay, TwoSteps
from isoperim.theory.spaces.base import Space


class Levy(Space):
    """A member of a normal Levy family: concentration <= k1 exp(-k2 dim (eps / scale)^2).

    This is Definition 3.6. `scale` is the raw length that the family's metric calls 1
    (Remark 3.9). Every budget is a multiple of `width` = scale / sqrt(k2 dim) (Corollary 3.8).

    >>> Levy(100, k1=2, k2=1, scale=100).width
    10.0
    """

    def __init__(self, dim: int, *, k1: float, k2: float, scale: float = 1.0) -> None:
        self.dim = arguments.count("dim", dim)
        self.k1 = arguments.positive("k1", k1)
        self.k2 = arguments.positive("k2", k2)
        self.scale = arguments.positive("scale", scale)
        width = self.scale / math.sqrt(self.k2 * self.dim)
        self.width = arguments.positive("scale / sqrt(k2 dim)", width)
        self.constants = f"k1 {self.k1:g}, k2 {self.k2:g}, dim {self.dim}, scale {self.scale:g}"
        self.description = f"normal Levy family, {self.constants}"
        self.inequality = TwoSteps(NormalDecay(self.k1, self.width))
        self.levy = self


class Custom(Space):
    """Any space whose concentration function is at most `function(eps)`, which must not increase.

    Robustness is the area under a staircase that lies above the function, so it errs upwards, by
    about one part in a million.

    >>> from isoperim.theory import budget
    >>> budget(Custom(lambda eps: 10**-eps), risk=0.01, target_risk=0.999)
    eps: at most 5 (bound; Theorem 3.2)
    """

    def __init__(self, function: Callable[..., ArrayLike], *, diameter: float = np.inf) -> None:
        if not callable(function):
            raise InputError(f"function is {function!r:.60}; it must take eps and return a mass.")
        if diameter != np.inf:
            diameter = arguments.positive("diameter", diameter)
        decay = GivenDecay(function, diameter)
        with np.errstate(all="ignore"):
            if np.any(np.diff(decay.log(np.geomspace(1e-6, 1e6, 49))) > 1e-9):
                raise InputError(
                    "The concentration function rises with eps. It must bound the mass that lies "
                    "farther than eps from half of the space, which can only fall."
                )
        self.description = "space with a given concentration function"
        self.inequality = TwoSteps(decay, diameter)
