"""Inequalities of the form P(risk, eps) = cdf(quantile(risk) + shift(eps))."""

from dataclasses import dataclass

import numpy as np

from isoperim.support.arrays import Floats
from isoperim.theory.arguments import TargetMass
from isoperim.theory.inequalities.base import Inequality
from isoperim.theory.inequalities.laws import HalfSpaces, Law


@dataclass
class IsoperimetricProfile(Inequality):
    """A set grows at least as fast as a half-line of the same mass does under `law`."""

    law: Law
    source: str
    unit: float = 1.0
    """The distance in the space that moves the boundary by 1."""
    chord: bool = False
    """Whether distances are chords of a circle of radius `unit`, and positions are angles."""
    exact: bool = False
    diameter: float = np.inf
    whole_distances: bool = False

    def _expansion(self, risk: Floats, eps: Floats) -> Floats:
        return self.law.cdf(self.law.quantile(risk) + self._shift(eps))

    def _log_miss(self, risk: Floats, eps: Floats) -> Floats:
        return self.law.log_survival(self.law.quantile(risk) + self._shift(eps))

    def _budget(self, risk: Floats, target: TargetMass) -> Floats:
        shift = self.law.quantile(*target) - self.law.quantile(risk)
        return self.unit * (2 * np.sin(shift / 2) if self.chord else shift)

    def _tolerable_risk(self, eps: Floats, target: TargetMass) -> Floats:
        return self.law.cdf(self.law.quantile(*target) - self._shift(eps))

    def _robustness(self, risk: Floats, target: TargetMass) -> Floats:
        if not isinstance(self.law, HalfSpaces):
            return super()._robustness(risk, target)
        start, end = self.law.quantile(risk), self.law.quantile(*target)
        densities = (np.exp(-0.5 * start**2) - np.exp(-0.5 * end**2)) / np.sqrt(2 * np.pi)
        mean = self.unit * (densities - start * (target.reached - risk))
        return np.asarray(np.clip(mean, 0, self.diameter * (target.reached - risk)))

    def _shift(self, eps: Floats) -> Floats:
        scaled = eps / self.unit
        return 2 * np.arcsin(np.minimum(scaled / 2, 1)) if self.chord else scaled
