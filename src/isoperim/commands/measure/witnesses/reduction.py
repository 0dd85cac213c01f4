"""Rows as their leading principal components and the length of the remainder.

That map is 1-Lipschitz under l2, and it leaves a search far fewer parameters to overfit.
"""

import numpy as np

from isoperim.commands.measure.witnesses.task import Task
from isoperim.geometry.components import centred
from isoperim.support.arrays import Array, Floats
from isoperim.support.threads import parallel_map, row_blocks


def reduce(rows: Array, mean: Floats, axes: Floats) -> tuple[Floats, Floats]:
    """The reduced rows in float64, and their remainders."""
    remainder = rows - mean
    leading = remainder @ axes.T
    remainder -= leading @ axes
    return np.c_[leading, np.sqrt(np.vecdot(remainder, remainder))], remainder


class Reduction:
    """The training rows in float32, reduced to each of some numbers of components."""

    def __init__(self, task: Task, counts: list[int]) -> None:
        self.mean, self.axes = task.components.mean, task.components.axes[: max(counts)]
        rows, narrow = task.training.rows, self.axes.T.astype(np.float32)

        def project(part: slice) -> Array:
            block = centred(rows[part], self.mean)
            return np.asarray(np.c_[block @ narrow, np.vecdot(block, block)])

        table = np.concatenate(parallel_map(project, row_blocks(*rows.shape)))
        self.points = {}
        for count in counts:
            leading = table[:, :-1][:, :count]
            rest = np.sqrt(np.maximum(table[:, -1] - np.vecdot(leading, leading), 0))
            self.points[count] = np.c_[leading, rest * (leading.shape[1] < rows.shape[1])]
