"""Stored rows as points in a plain metric space, for the kernels and the searches."""

import math
from dataclasses import dataclass, replace

import numpy as np

from isoperim.data.dataset import Dataset
from isoperim.data.extent import holds_throughout, stored_dtype, whole_numbers
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.threads import parallel_map, row_blocks
from isoperim.threat.applied import Threat

GREY_ULPS = 2
FIXED_LEVELS = 1024


@dataclass(frozen=True, eq=False)
class Encoding:
    """point = (stored - offset) * factor. Distances between points are `unit` times those in eps.

    Pixels become bytes however they were stored, so every format gives the same answer.
    """

    offset: Floats
    factor: Floats
    unit: float
    dtype: str
    rounding: float
    """How far apart, in eps, two distances can be that were equal before the data was stored."""
    whole_steps: bool
    """Distances are whole numbers, as under l0."""
    fixed: Indices
    levels: Floats
    """Sorted training values of each fixed feature."""
    gap: float = 0.0
    blanks: Floats | None = None
    """What stands for a missing cell of each feature. Any number will do, as such cells stay."""

    def points(self, rows: Array) -> Array:
        """Encode rows of the data that this was made for."""
        if rows.dtype == self.dtype and self._changes_nothing():
            return np.asarray(rows)
        points = np.empty(rows.shape, self.dtype)

        def fill(part: slice) -> None:
            exact = self.exact_points(rows[part])
            points[part] = exact.round() if points.dtype == np.uint8 else exact

        parallel_map(fill, row_blocks(*rows.shape))
        return points

    def exact_points(self, rows: Array) -> Floats:
        """Encode any rows, perturbed ones too."""
        return self.spread(self.filled((np.asarray(rows, dtype=float) - self.offset) * self.factor))

    def filled(self, points: Array) -> Array:
        """Put the blanks into the missing cells, in place."""
        if self.blanks is not None:
            np.copyto(points, self.blanks, where=np.isnan(points))
        return points

    def spread(self, points: Floats) -> Floats:
        """Replace each fixed feature, in place, by its nearest level's place times the gap."""
        for feature, levels in zip(self.fixed, map(np.unique, self.levels), strict=True):
            middles = (levels[:-1] + levels[1:]) / 2
            points[:, feature] = middles.searchsorted(points[:, feature]) * self.gap
        return points

    def radius(self, eps: float) -> float:
        """How far eps really reaches, in eps."""
        return math.floor(eps + 1e-9) if self.whole_steps else eps

    def margin(self, eps: float) -> float:
        """What to allow beyond eps, so that rounding never drops a row that is exactly eps away."""
        return 1e-9 * eps + min(self.rounding, 1e-3 * eps)

    def reach(self, eps: float) -> float:
        """eps as a distance between points, margin included."""
        return (self.radius(eps) + self.margin(eps)) * self.unit

    def with_blanks(self, training_points: Array) -> Encoding:
        """Set missing cells below the other values, so that a witness can tell them apart."""
        lows, highs = (np.nan_to_num(end.reduce(training_points)) for end in (np.fmin, np.fmax))
        blanks = lows - np.where(highs > lows, (highs - lows) / 4, np.abs(lows) + self.unit)
        return replace(self, blanks=blanks.astype(float))

    def with_fixed(self, fixed: Array, training_points: Array, largest_eps: float) -> Encoding:
        """Set the values of each fixed feature farther apart than any eps reaches.

        A witness may then lean on those features as hard as it likes. It stays 1-Lipschitz, since
        no perturbation changes them.
        """
        shares = np.linspace(0, 1, FIXED_LEVELS)
        levels = np.quantile(training_points[:, fixed].astype(float), shares, 0, method="lower").T
        gap = 4 * (largest_eps or 1) * self.unit
        return replace(self, dtype="float64", fixed=np.flatnonzero(fixed), levels=levels, gap=gap)

    def _changes_nothing(self) -> bool:
        moved = self.offset.any() or (self.factor != 1).any()
        return not (moved or self.fixed.size) and self.blanks is None


def encoding_for(dataset: Dataset, threat: Threat) -> Encoding:
    """The narrowest encoding that loses nothing. It leaves fixed features to the caller."""
    counts_changes = threat.metric.counts
    scale, offset = (
        (np.ones(()), np.zeros(())) if counts_changes else (threat.divisors, threat.offset)
    )
    ends = (np.array([threat.extent.lows, threat.extent.highs]) - offset) / scale
    low, high, largest = ends.min(), ends.max(), float(np.abs(ends[:, ~threat.fixed]).max())
    stored = stored_dtype(dataset)
    precision = np.finfo(np.float32 if stored.kind == "f" and stored.itemsize < 8 else float).eps

    def encoding(stretch: float, dtype: str) -> Encoding:
        unit = 1.0 if counts_changes else stretch
        rounding = 4 * largest * float(np.finfo(float).eps if dtype == "uint8" else precision)
        rounding *= not counts_changes
        no_fixed = np.empty(0, np.intp), np.empty((0, 0))
        return Encoding(
            offset, np.asarray(stretch / scale), unit, dtype, rounding, counts_changes, *no_fixed
        )

    def on_grey_levels(block: Array) -> bool:
        """Whether each value is a grey level, but for the rounding of its original type."""
        levels = (block - offset) * (255 / scale)
        was_float32 = offset.any() | (block == block.astype(np.float32))
        ulps = np.where(was_float32, np.finfo(np.float32).eps, np.finfo(float).eps)
        sizes = np.abs(levels) + np.abs(offset) * (255 / scale)
        return bool((np.abs(levels - levels.round()) <= GREY_ULPS * ulps * sizes).all())

    uniform = not scale.ndim and not offset.any()
    if uniform and low >= 0 and high * scale <= 255 and whole_numbers(dataset):
        return encoding(float(scale), "uint8")
    greys = not counts_changes and low > -1e-6 and 0.1 < high < 1 + 1e-6
    if greys and holds_throughout(dataset, on_grey_levels):
        return encoding(255.0, "uint8")
    if not 1e-12 < largest * (scale if uniform else 1) < 1e12:
        return encoding(2.0 ** -math.frexp(largest)[1], "float64")  # Squares must fit in float32.
    if uniform:
        return encoding(float(scale), "float32" if np.can_cast(stored, np.float32) else "float64")
    return encoding(1.0, "float64")
