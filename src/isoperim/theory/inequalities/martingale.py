"""Inequalities for independent choices under Hamming distance. Sizes may be arrays."""

from dataclasses import dataclass

import numpy as np

from isoperim.support.arrays import Floats
from isoperim.theory.arguments import TargetMass
from isoperim.theory.inequalities.base import Inequality, quietly


@dataclass
class BoundedDifferences(Inequality):
    """P = 1 - exp(-2 (floor(eps) + 1 - a)+^2 / n), where a bounds the mean distance to the set."""

    squared_ranges: float | Floats
    """n: over the steps of the martingale, the sum of the squares of their ranges."""
    diameter: float | Floats
    source: str = "McDiarmid's inequality, as in Lemma 2.6 and Claim 4.6"
    whole_distances = True

    @quietly
    def mean_distance(self, mass: Floats) -> Floats:
        """a = sqrt(n ln(1/mass) / 2) (Claim 4.6)."""
        self._check_shapes(mass)
        return np.asarray(np.sqrt(np.abs(np.log(mass)) * (self.squared_ranges / 2)))

    def _log_miss(self, risk: Floats, eps: Floats) -> Floats:
        past_mean: Floats = np.maximum(eps + 1 - self.mean_distance(risk), 0)
        return past_mean**2 * (-2 / self.squared_ranges)

    def _budget(self, risk: Floats, target: TargetMass) -> Floats:
        return self.mean_distance(risk) + self.mean_distance(target.miss) - 1

    def _robustness(self, risk: Floats, target: TargetMass) -> Floats:
        # The nearest share of the points is no farther, on average, than all of them.
        by_mean = target.reached * self.mean_distance(risk)
        return np.minimum(super()._robustness(risk, target), by_mean)


@dataclass
class Talagrand(Inequality):
    """P = 1 - exp(-eps^2 / dim) / risk."""

    dim: float | Floats
    source = "Talagrand's inequality, as in Lemma 2.5"

    def _log_miss(self, risk: Floats, eps: Floats) -> Floats:
        return -(eps**2) / self.dim - np.log(risk)

    def _budget(self, risk: Floats, target: TargetMass) -> Floats:
        return np.asarray(np.sqrt(-self.dim * (np.log(risk) + np.log(target.miss))))

    def _check_shapes(self, *arrays: Floats) -> None:
        super()._check_shapes(*arrays, np.asarray(self.dim))
