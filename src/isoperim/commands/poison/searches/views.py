"""Rows as points, in the geometries that a learner is likely to see them in."""

from dataclasses import dataclass

import numpy as np

from isoperim.support.arrays import Array, Floats

UNEVEN = 2.0  # Ranges this unequal suggest that the learner may standardise.


@dataclass(frozen=True, eq=False)
class View:
    origin: Floats
    unit: Floats

    def __call__(self, rows: Array) -> Array:
        """A missing cell lies at the origin."""
        return np.nan_to_num(np.asarray((rows - self.origin) / self.unit, np.float32), copy=False)


def views_of(rows: Array) -> list[View]:
    """One unit for all features; and first, where their ranges differ much, one for each."""
    lows, highs = (np.nan_to_num(end.reduce(rows)).astype(float) for end in (np.fmin, np.fmax))
    ranges = highs - lows
    views = [View(lows, np.array(ranges.max() or 1.0))]
    if ranges.any() and ranges.max() > UNEVEN * np.quantile(ranges[ranges > 0], 0.25):
        views.insert(0, View(lows, np.where(ranges > 0, ranges, 1)))
    return views
