"""Normal distributions."""

import math

import numpy as np
from numpy.typing import ArrayLike

from isoperim.support.arrays import Array, Floats
from isoperim.support.errors import InputError
from isoperim.theory import arguments
from isoperim.theory.inequalities.laws import HalfSpaces
from isoperim.theory.inequalities.profile import IsoperimetricProfile
from isoperim.theory.spaces.abstract import Levy
from isoperim.theory.spaces.base import ConcreteSpace


class Gaussian(ConcreteSpace):
    """A centred normal distribution under "l2", "linf" or "l1". Half-spaces are extremal.

    The least adversarial risk is Phi(Phi^-1(risk) + eps / spread), where `spread` is the largest
    standard deviation of w.x over all w of dual norm 1. Give `sigma` (one standard deviation, or
    one per coordinate) or a `covariance` matrix; the default is the standard normal.

    >>> Gaussian(784, metric="l1").spread, Gaussian(sigma=[1, 3]).spread
    (28.0, 3.0)
    """

    def __init__(
        self,
        dim: int | None = None,
        *,
        metric: str = "l2",
        sigma: ArrayLike | None = None,
        covariance: ArrayLike | None = None,
    ) -> None:
        self.metric = arguments.choice("metric", metric, ("l2", "linf", "l1"))
        if covariance is None:
            self._factor = arguments.length("sigma", 1 if sigma is None else sigma).copy()
            self.dim = _dimension(dim, self._factor, "sigma", axes=1)
            self.spread, exact = _independent_spread(self._factor, self.dim, metric), True
        elif sigma is None:
            matrix = arguments.finite("covariance", covariance)
            self._factor = _square_root(matrix)
            self.dim = _dimension(dim, matrix, "covariance", axes=2)
            self.spread, exact = _correlated_spread(matrix, self._factor[:, -1], metric)
        else:
            raise InputError("Give sigma or covariance, not both.")
        if not self.spread > 0:
            raise InputError("This Gaussian is a single point. Give it a variance above 0.")
        self.description = f"Gaussian in {self.dim} dimensions, {metric}, spread {self.spread:g}"
        source = "the Gaussian isoperimetric inequality of Borell and Sudakov-Tsirelson"
        self.inequality = IsoperimetricProfile(HalfSpaces(), source, unit=self.spread, exact=exact)
        self.levy = Levy(self.dim, k1=0.5, k2=0.5, scale=self.spread * math.sqrt(self.dim))

    def _draw(self, count: int, random: np.random.Generator) -> Array:
        noise = random.standard_normal((count, self.dim))
        return noise @ self._factor.T if self._factor.ndim == 2 else noise * self._factor


def _dimension(dim: int | None, values: Floats, name: str, axes: int) -> int:
    if dim is None and values.ndim == 0:
        raise InputError("Give dim, or else a covariance or one sigma per coordinate.")
    dim = arguments.count("dim", len(values) if dim is None else dim)
    if values.ndim and values.shape != (dim,) * axes:
        raise InputError(f"{name} has shape {values.shape}; dim {dim} needs {(dim,) * axes}.")
    return dim


def _square_root(covariance: Floats) -> Floats:
    """The principal axes as columns, scaled by their standard deviations, longest last."""
    if covariance.ndim != 2 or not 0 < len(covariance) == covariance.shape[1]:
        raise InputError(f"covariance has shape {covariance.shape}; it must be a square matrix.")
    variances, axes = np.linalg.eigh(covariance)
    rounding = 1e-6 * np.abs(variances).max()
    if variances[0] < -rounding or np.abs(covariance - covariance.T).max() > rounding:
        raise InputError("covariance must be symmetric and positive semidefinite, as np.cov's is.")
    return np.asarray(axes * np.sqrt(np.maximum(variances, 0)))


def _independent_spread(sigma: Floats, dim: int, metric: str) -> float:
    return math.sqrt(dim * np.mean(sigma**2)) if metric == "l1" else float(sigma.max())


def _correlated_spread(covariance: Floats, main_axis: Floats, metric: str) -> tuple[float, bool]:
    """The spread or an upper bound on it, and whether it is the spread itself."""
    if metric == "linf":
        return math.sqrt(covariance.diagonal().max()), True
    top_variance = main_axis @ main_axis
    if metric == "l2":
        return math.sqrt(top_variance), True
    # Under l1 the best w is a vector of signs, and finding it is as hard as a maximum cut.
    ceiling = min(len(covariance) * top_variance, np.abs(covariance).sum())
    signs = np.where(main_axis < 0, -1.0, 1.0)
    return math.sqrt(ceiling), math.isclose(signs @ covariance @ signs, ceiling, rel_tol=1e-12)
