"""Symmetric laws on a line: the mass of an extremal set, by the position of its boundary."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import betainc, betaincinv, betaln, log_ndtr, ndtr, ndtri

from isoperim.support.arrays import Floats
from isoperim.theory.numerics import least_whole, log_betainc


class Law(ABC):
    """A law with cdf(span - x) = 1 - cdf(x). Subclasses describe its lower half."""

    span: float

    def cdf(self, position: Floats) -> Floats:
        tail = self._tail(self._folded(position))
        return np.where(position <= self.span / 2, tail, 1 - tail)

    def log_survival(self, position: Floats) -> Floats:
        log_tail = self._log_tail(self._folded(position))
        return np.where(position <= self.span / 2, np.log1p(-np.exp(log_tail)), log_tail)

    def quantile(self, mass: Floats, complement: Floats | None = None) -> Floats:
        position = self._tail_quantile(
            np.minimum(mass, 1 - mass if complement is None else complement)
        )
        return np.where(mass <= 0.5, position, self.span - position)

    def _folded(self, position: Floats) -> Floats:
        return np.maximum(np.minimum(position, self.span - position), 0)

    def _tail(self, position: Floats) -> Floats:
        return np.exp(self._log_tail(position))

    @abstractmethod
    def _log_tail(self, position: Floats) -> Floats: ...

    @abstractmethod
    def _tail_quantile(self, mass: Floats) -> Floats: ...


class HalfSpaces(Law):
    """The standard normal law. SciPy is accurate in both of its tails, so it needs no folding."""

    span = 0.0

    def cdf(self, position: Floats) -> Floats:
        return np.asarray(ndtr(position))

    def log_survival(self, position: Floats) -> Floats:
        return self._log_tail(-position)

    def quantile(self, mass: Floats, complement: Floats | None = None) -> Floats:
        if complement is None:
            return self._tail_quantile(mass)
        return np.copysign(self._tail_quantile(np.minimum(mass, complement)), mass - complement)

    def _log_tail(self, position: Floats) -> Floats:
        return np.asarray(log_ndtr(position))

    def _tail_quantile(self, mass: Floats) -> Floats:
        return np.asarray(ndtri(mass))


class Caps(Law):
    """The angle from a pole, on the unit sphere in `dim` coordinates."""

    span = np.pi

    def __init__(self, dim: int) -> None:
        self._shape = (dim - 1) / 2

    def _tail(self, position: Floats) -> Floats:
        return np.asarray(betainc(self._shape, self._shape, np.sin(position / 2) ** 2))

    def _log_tail(self, position: Floats) -> Floats:
        return log_betainc(self._shape, self._shape, np.sin(position / 2) ** 2)

    def _tail_quantile(self, mass: Floats) -> Floats:
        shape = self._shape
        # SciPy's inverse can fail right beside the pole, where the leading term is all there is.
        sine = np.exp((np.log(mass * shape) + betaln(shape, shape)) / (2 * shape))
        sine = np.where(sine < 1e-6, sine, np.sqrt(betaincinv(shape, shape, mass)))
        return np.asarray(2 * np.arcsin(sine))


class NormalCaps(Law):
    """`Caps` in very many dimensions, where sqrt(-2 (dim - 3/2) ln sin(angle)) is half-normal."""

    span = np.pi

    def __init__(self, dim: int) -> None:
        self._weight = dim - 1.5

    def _log_tail(self, position: Floats) -> Floats:
        log_squared_sine = -np.log1p(np.tan(position) ** -2.0)
        return np.asarray(log_ndtr(-np.sqrt(-self._weight * log_squared_sine)))

    def _tail_quantile(self, mass: Floats) -> Floats:
        cotangent = np.sqrt(np.expm1(ndtri(mass) ** 2 / self._weight))
        return np.asarray(np.arctan2(1, cotangent))


def caps(dim: int) -> Law:
    """The more accurate of the two laws of caps. They agree to ten digits where they meet."""
    return Caps(dim) if dim < 10**8 else NormalCaps(dim)


class CubeCorners(Law):
    """The slowest growth in the cube under l_inf: v' = min over r of r v^(1 - 1/r).

    The best r is fixed on each of a few stretches of v, where v^(1/r) grows at unit speed.
    """

    def __init__(self, dim: int) -> None:
        # Stretch r starts near v = exp(-r), so no float reaches those beyond 750.
        self._sides = np.arange(min(dim, 750), 0, -1.0)
        later = self._sides[1:]
        side_at_switch = (later / (later + 1)) ** later
        self._offsets = np.cumsum([0, *(side_at_switch / (later + 1))])
        self._switch_positions = side_at_switch + self._offsets[:-1]
        self._switch_masses = side_at_switch ** (later + 1)
        self.span = 2 * (0.5 + self._offsets[-1])

    def _log_tail(self, position: Floats) -> Floats:
        stretch = np.searchsorted(self._switch_positions, position)
        return np.asarray(self._sides[stretch] * np.log(position - self._offsets[stretch]))

    def _tail_quantile(self, mass: Floats) -> Floats:
        stretch = np.searchsorted(self._switch_masses, mass)
        return np.asarray(mass ** (1 / self._sides[stretch]) + self._offsets[stretch])


class HammingBalls(Law):
    """The share of `dim` fair bits with fewer than k ones, joined by straight lines."""

    def __init__(self, dim: int) -> None:
        self._dim = dim
        self.span = dim + 1

    def _log_tail(self, position: Floats) -> Floats:
        layers, share = np.divmod(position, 1)
        return np.logaddexp(
            np.log1p(-share) + self._log_mass(layers), np.log(share) + self._log_mass(layers + 1)
        )

    def _tail_quantile(self, mass: Floats) -> Floats:
        log_mass = np.log(mass)
        layers = least_whole(
            lambda layers: self._log_mass(layers + 1) > log_mass,
            np.full(np.shape(mass), self._dim // 2 + 1),
        )
        below, above = np.exp(self._log_mass(layers)), np.exp(self._log_mass(layers + 1))
        return np.asarray(layers + np.where(mass > below, (mass - below) / (above - below), 0))

    def _log_mass(self, layers: Floats) -> Floats:
        inner = np.clip(layers, 1, self._dim)
        log_mass = log_betainc(self.span - inner, inner, 0.5)
        return np.where(layers < 1, -np.inf, np.where(layers > self._dim, 0, log_mass))
