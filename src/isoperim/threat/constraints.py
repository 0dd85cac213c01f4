"""What limits a perturbation, besides its length. Each constraint answers the same questions.

`rows` and `values` are stored values of equal shape, and `features` says which feature each
position of their last axis holds.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from isoperim.data.dtypes import get_dtype_range
from isoperim.support.arrays import Array, Floats, Indices

LARGEST_LEVEL = 1 << 17  # Beyond any pixel, yet within every floating type once divided.
ALL = slice(None)
Features = Indices | slice
Convert = Callable[[Floats], Floats]


class Constraint:
    """One that keeps each value within an interval need only define `box`."""

    def box(self, rows: Array, features: Features) -> tuple[Array | float, Array | float]:
        """The least and the greatest value that each value of `rows` may take."""
        return -np.inf, np.inf

    def nearest(self, rows: Array, values: Floats, features: Features) -> Floats:
        """Allowed values near the proposed ones."""
        return np.clip(values, *self.box(rows, features))

    def converted(self, unit: float, convert: Convert) -> Constraint:
        """The same for rows that `convert` divides by `unit`, and may round."""
        return self


@dataclass(frozen=True, eq=False)
class Fixed(Constraint):
    mask: Array

    def box(self, rows: Array, features: Features) -> tuple[Array, Array]:
        lows, highs = (np.where(self.mask[features], rows, far) for far in (-np.inf, np.inf))
        return lows, highs


@dataclass(frozen=True, eq=False)
class Bounds(Constraint):
    lows: Floats
    highs: Floats

    def box(self, rows: Array, features: Features) -> tuple[Array, Array]:
        return self.lows[features], self.highs[features]

    def converted(self, unit: float, convert: Convert) -> Bounds:
        return Bounds(convert(self.lows), convert(self.highs))


@dataclass(frozen=True, eq=False)
class Categories(Constraint):
    levels: Indices
    """The number of categories of each feature, whose values are their codes; 0 for a quantity."""
    masks: Mapping[int, Array] = field(default_factory=dict)
    """For a restricted feature, the codes that may be chosen. Any other becomes the first of them,
    unless it is the row's."""

    def nearest(self, rows: Array, values: Floats, features: Features) -> Floats:
        levels = self.levels[features]
        values = np.where(levels, np.clip(values.round(), 0, levels - 1), values)
        rows, feature_indices = np.broadcast_to(rows, values.shape), np.arange(len(self.levels))
        for feature, mask in self.masks.items():
            cells = np.s_[..., feature_indices[features] == feature]
            codes = values[cells]
            is_forbidden = np.isin(codes, np.flatnonzero(~mask)) & (codes != rows[cells])
            values[cells] = np.where(is_forbidden, mask.argmax(), codes)
        return values


@dataclass(frozen=True, eq=False)
class DtypeConstraint(Constraint):
    """Values that their columns' dtypes can hold. It comes before the other constraints."""

    masks: Mapping[np.dtype[Any], Array]
    """For each dtype, the features that have it."""

    def box(self, rows: Array, features: Features) -> tuple[Array | float, Array | float]:
        lows, highs = np.array(-np.inf), np.array(np.inf)
        for dtype, mask in self.masks.items():
            low, high = get_dtype_range(dtype)
            lows, highs = np.where(mask[features], low, lows), np.where(mask[features], high, highs)
        return lows, highs

    def nearest(self, rows: Array, values: Floats, features: Features) -> Floats:
        for dtype, mask in self.masks.items():
            clipped = np.clip(values, *get_dtype_range(dtype))
            rounded = clipped.astype(dtype) if dtype.kind == "f" else clipped.round()
            values = np.where(mask[features], rounded, values)
        return values


@dataclass(frozen=True, eq=False)
class Directions(Constraint):
    signs: Array
    """1 for a feature that can only rise, and -1 for one that can only fall."""

    def box(self, rows: Array, features: Features) -> tuple[Array, Array]:
        signs = self.signs[features]
        return np.where(signs > 0, rows, -np.inf), np.where(signs < 0, rows, np.inf)


@dataclass(frozen=True, eq=False)
class Whole(Constraint):
    """It comes before bounds, which are whole for these features."""

    mask: Array
    unit: float = 1.0
    convert: Convert = np.asarray

    def nearest(self, rows: Array, values: Floats, features: Features) -> Floats:
        if self.unit == 1:
            return np.where(self.mask[features], values.round(), values)
        levels = np.clip(np.asarray(values, float) * self.unit, -LARGEST_LEVEL, LARGEST_LEVEL)
        return np.where(self.mask[features], self.convert(levels.round()), values)

    def converted(self, unit: float, convert: Convert) -> Whole:
        return Whole(self.mask, unit, convert)
