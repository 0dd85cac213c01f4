"""Fast distances between blocks of rows, in any metric."""

import numpy as np

from isoperim.geometry.components import centred
from isoperim.geometry.metrics import Metric
from isoperim.support.arrays import Array, dots
from isoperim.support.threads import parallel_map, row_blocks


class Anchors:
    """Rows prepared once, for measuring many other rows of the same dtype against.

    Distances between bytes are exact, unless they come from a float32 matrix product. That is good
    for searching, and must be checked again wherever a boundary matters.
    """

    def __init__(self, rows: Array, metric: Metric) -> None:
        self.count, self.metric = len(rows), metric
        if metric.by_product:
            # Centring keeps the product from cancelling on data that lies far from zero.
            self._origin = rows.mean(axis=0, dtype=float)
            rows = centred(rows, self._origin)
            self._squares = dots(rows, rows)
        self._packed = metric.packed(rows)

    def distances(self, rows: Array) -> Array:
        """An array of shape (len(rows), number of anchors)."""
        if not self.metric.by_product:
            return self.metric.table(rows, self._packed, self.count)
        shifted = centred(rows, self._origin)
        squares = self.metric.table(shifted, self._packed, self.count)
        squares *= -2
        squares += self._squares
        squares += dots(shifted, shifted)[:, None]
        np.sqrt(np.maximum(squares, 0, out=squares), out=squares)
        return squares

    def table(self, rows: Array) -> Array:
        """float32 distances of shape (number of anchors, len(rows)), on all cores."""
        table = np.empty((self.count, len(rows)), np.float32)

        def fill(part: slice) -> None:
            table[:, part] = self.distances(rows[part]).T

        parallel_map(fill, row_blocks(*rows.shape))
        return table
