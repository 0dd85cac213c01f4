"""The weights of an affine computation, with a bound on its floating-point error."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from isoperim.support.arrays import Floats

MIN_PRECISION = 1e-12
"""The relative error assumed for one float64 operation. It also covers the solvers' arithmetic."""
ELEMENTWISE_ROUNDINGS = 4
"""Roundings of a stage outside its sum: the offset, the scale and the casts of both."""


@dataclass(frozen=True, eq=False)
class AffineMap:
    """`weights @ x` plus a constant. The matrices are sparse, with shape (outputs, inputs).

    The model's computed output differs from the exact one by at most
    `error_weights @ abs(x) + error_offsets`.
    """

    weights: Any
    error_weights: Any
    error_offsets: Floats

    @classmethod
    def from_weights(cls, weights: Any) -> AffineMap:
        """A map that is computed without rounding."""
        weights = sparse.csr_array(weights, dtype=float)
        return cls(weights, sparse.csr_array(weights.shape), np.zeros(weights.shape[0]))

    @classmethod
    def make_identity(cls, size: int) -> AffineMap:
        return cls.from_weights(sparse.eye_array(size))

    def prepend_stage(
        self, matrix: Any, offsets: ArrayLike = 0.0, precision: float = 0.0
    ) -> AffineMap:
        """The composition with an earlier stage, `matrix @ x + c`, where abs(c) <= abs(offsets).

        The stage is computed with machine epsilon `precision`.
        """
        matrix = sparse.csr_array(matrix, dtype=float)
        term_count = int(np.diff(matrix.indptr).max(initial=0))
        errors = self.error_weights + get_relative_error(term_count, precision) * abs(self.weights)
        magnitudes = np.broadcast_to(np.abs(np.asarray(offsets, float)), matrix.shape[:1])
        return AffineMap(
            self.weights @ matrix, errors @ abs(matrix), self.error_offsets + errors @ magnitudes
        )

    def bound_errors(self, inputs: Floats) -> Floats:
        """The maximum rounding error of each output, with shape (rows, outputs)."""
        return np.asarray((self.error_weights @ np.abs(inputs).T).T + self.error_offsets)


def get_relative_error(term_count: int, precision: float) -> float:
    """The error of a dot product, relative to the sum of its terms' absolute values.

    The worst case is one rounding for each term. Above 16 terms, this is the probabilistic bound
    4 sqrt(n) of Higham and Mary (2019); in float64, MIN_PRECISION still covers the worst case.
    """
    rounding_count = min(term_count, 4 * math.sqrt(term_count)) + ELEMENTWISE_ROUNDINGS
    return rounding_count * max(precision, MIN_PRECISION) / 2


def get_precision(dtypes: Iterable[Any]) -> float:
    """The largest machine epsilon among the floating dtypes, or 0 if there is none."""
    floating = (dtype for dtype in map(np.dtype, dtypes) if dtype.kind == "f")
    return max((float(np.finfo(dtype).eps) for dtype in floating), default=0.0)


def get_magnitudes(values: Iterable[Any]) -> Floats:
    """The absolute values, with 0 for each value that is missing or not numeric."""

    def get_magnitude(value: Any) -> float:
        try:
            return abs(float(value))
        except TypeError, ValueError:
            return 0.0

    magnitudes = np.array([get_magnitude(value) for value in values], float)
    return np.where(np.isfinite(magnitudes), magnitudes, 0.0)
