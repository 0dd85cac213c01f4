"""Principal components, in blocks of rows and without a d-by-d matrix when d is large."""

from dataclasses import dataclass

import numpy as np

from isoperim.support.arrays import Array, Floats
from isoperim.support.threads import parallel_iter, row_blocks

EXACT_UP_TO = 1024  # The exact axes take time as the cube of the width.
LEADING = 256
POWER_STEPS = 2
MOST_VALUES = 1 << 22


@dataclass(frozen=True, eq=False)
class Components:
    mean: Floats
    axes: Floats
    """Orthonormal rows, by falling variance: all of them for narrow data, else the leading ones."""


def centred(rows: Array, mean: Floats) -> Array:
    """`rows - mean` in float32, subtracted first where the rows are more precise than that."""
    return np.asarray(rows - mean.astype(np.result_type(rows, np.float32)), dtype=np.float32)


def component_count(width: int) -> int:
    return width if width <= EXACT_UP_TO else max(4, min(LEADING, MOST_VALUES // width))


def principal_components(rows: Array, random: np.random.Generator) -> Components:
    count, width = rows.shape
    mean = rows.mean(axis=0, dtype=float)
    if rows.dtype == np.uint8:
        mean = (mean * 256).round() / 256  # So that centred bytes, and their ties, stay exact.

    def scatter(basis: Array | None, within: bool = False) -> Floats:
        """X'X, X'X B, or B'X'X B if `within`, for the centred rows X."""

        def of_block(part: slice) -> Array:
            block = centred(rows[part], mean)
            projected = block if basis is None else block @ basis
            return np.asarray((projected if within else block).T @ projected)

        return sum(parallel_iter(of_block, row_blocks(count, width)), start=np.zeros(()))

    if width <= EXACT_UP_TO:
        axes = np.linalg.eigh(scatter(None)).eigenvectors
    else:  # Randomised subspace iteration (Halko, Martinsson and Tropp).
        basis = random.standard_normal((width, min(component_count(width), count)))
        for _ in range(POWER_STEPS):
            basis = np.linalg.qr(scatter(basis.astype(np.float32))).Q
        axes = basis @ np.linalg.eigh(scatter(basis.astype(np.float32), within=True)).eigenvectors
    return Components(mean, np.ascontiguousarray(axes.T[::-1][:count]))
