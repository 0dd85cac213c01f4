"""A ThreatModel resolved against one data set: what searches, proofs and checks ask."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from isoperim.data.extent import Extent
from isoperim.geometry.metrics import METRICS, Metric
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.threat.constraints import (
    ALL,
    Categories,
    Constraint,
    Convert,
    DtypeConstraint,
    Features,
    Whole,
)
from isoperim.threat.meeting import Meetings, pack_masks
from isoperim.threat.model import ThreatModel


@dataclass(frozen=True, eq=False)
class Threat:
    """A row x may become any x' that the constraints allow, for `metric.length((x' - x) / scale)`.

    Values are as stored in `Dataset.rows`.
    """

    model: ThreatModel
    scale: Floats
    """Stored units in one unit of eps: one number, or one a feature."""
    offset: Floats
    """The stored value of a black pixel in normalised images, else 0."""
    constraints: tuple[Constraint, ...]
    levels: Indices
    """The number of categories of each feature; 0 for a quantity."""
    fixed: Array
    """Which features never change."""
    grains: Floats
    """The least change of each feature, if it is whole or a category that may change; else 0."""
    directions: Array
    """1 for a feature that can only rise, and -1 for one that can only fall."""
    extent: Extent
    notes: tuple[str, ...]
    category_masks: Mapping[int, Array] = field(default_factory=dict)
    """For each restricted categorical feature, which codes an attacker may choose.

    A row may always keep its code.
    """
    unconfirmed_levels: tuple[int, ...] = ()
    """One-hot groups whose last code, all zeros, is masked, although it may be a dropped level."""
    is_integrality_inferred: bool = False
    category_notes: tuple[str, ...] = ()
    """Which categories an attacker may choose."""

    @cached_property
    def metric(self) -> Metric:
        return METRICS[self.model.metric]

    @cached_property
    def changing_categories(self) -> Array:
        return np.asarray((self.levels > 0) & ~self.fixed)

    @cached_property
    def divisors(self) -> Floats:
        """Like `scale`, but such that no two codes lie farther apart than their change costs."""
        if self.metric.counts or not self.changing_categories.any():
            return self.scale
        return self.scale * np.where(self.changing_categories, np.maximum(self.levels - 1, 1), 1)

    def length(self, changes: Array, features: Features = ALL) -> Floats:
        """What changes cost, if they are allowed. One to a category has size 1, whichever it is."""
        if self.changing_categories.any():
            changes = np.where(self.levels[features], changes != 0, changes)
        return self.metric.length(
            changes / (self.scale[features] if self.scale.ndim else self.scale)
        )

    def cost(self, rows: Array, points: Array, features: Features = ALL) -> Floats:
        """What it takes to change each row into its point; infinite if that is forbidden."""
        allowed = self.allows(rows, points, features)
        changes = np.asarray(points, dtype=float) - rows
        np.copyto(changes, 0, where=~allowed | np.isnan(changes))
        return np.where(allowed.all(axis=-1), self.length(changes, features), np.inf)

    def box(self, rows: Array) -> tuple[Floats, Floats]:
        """The least and the greatest value that each value of `rows` may take, at any cost."""
        lows, highs = np.array(-np.inf), np.array(np.inf)
        for low, high in (constraint.box(rows, ALL) for constraint in self.constraints):
            lows, highs = np.maximum(lows, low), np.minimum(highs, high)
        return lows, highs

    def nearest(self, rows: Array, values: Floats, features: Features = ALL) -> Floats:
        """Allowed values near the proposed ones, which are missing just where the rows' are."""
        for constraint in self.constraints:
            values = constraint.nearest(rows, values, features)
        return values

    def on_grid(self, values: Array, features: Features) -> Floats:
        """The nearest values that fit their dtypes and are whole where they must be."""
        for constraint in self.constraints:
            if isinstance(constraint, Whole | DtypeConstraint):
                values = constraint.nearest(values, values, features)
        return values

    def allows(self, rows: Array, values: Array, features: Features = ALL) -> Array:
        """Whether each value of `rows` may become its counterpart. A missing one stays so."""
        allowed: Array = np.isfinite(values)
        for constraint in self.constraints:
            allowed &= constraint.nearest(rows, values, features) == values
        missing = np.isnan(rows)
        return np.where(missing, np.isnan(values), allowed) if missing.any() else allowed

    @cached_property
    def meetings(self) -> Meetings | None:
        """How rows that agree on what is fixed can meet, unless they can always go half way."""
        moving = ~self.fixed & (self.extent.lows < self.extent.highs)
        lumpy = self.grains[moving].any() and not self.metric.counts
        masks = self.with_unconfirmed_levels().category_masks  # No row has an unconfirmed level.
        if not (lumpy or self.directions[moving].any() or masks):
            return None
        # Dividing last, where one scale serves all features, keeps ties exact.
        scale, order = np.ones(()) if self.metric.counts else self.scale, self.metric.order
        divisors, unit = (scale, 1.0) if scale.ndim else (np.ones(len(moving)), float(scale))
        steps = np.unique((self.grains / divisors)[moving])
        quantum = float(steps[0] ** order) if len(steps) == 1 and order in (1, 2) else 0.0
        return Meetings(
            order,
            unit,
            divisors,
            self.grains,
            self.directions,
            self.levels > 0,
            quantum,
            *pack_masks(masks, len(moving)),
        )

    def meeting_steps(self, rows: Array, others: Array) -> Floats:
        """From each row to the point that it and its counterpart reach most cheaply."""
        if self.meetings:
            return self.meetings.steps(rows, others)
        return self.metric.halfway(np.nan_to_num(np.subtract(others, rows, dtype=float)))

    def meeting_points(self, rows: Array, others: Array, steps: Floats | None = None) -> Floats:
        steps = self.meeting_steps(rows, others) if steps is None else steps
        points = np.where(steps == np.subtract(others, rows, dtype=float), others, rows + steps)
        return np.where(steps == 0, rows, points)

    def with_fractions(self) -> Threat:
        """The same, but that no quantity has to stay whole."""
        others = tuple(own for own in self.constraints if not isinstance(own, Whole))
        return replace(self, constraints=others, grains=self.grains * (self.levels > 0))

    def with_unconfirmed_levels(self) -> Threat:
        """The same with the unconfirmed levels allowed, which is what a certificate must cover."""
        if not self.unconfirmed_levels:
            return self
        masks = {
            feature: mask
            for feature, mask in self.category_masks.items()
            if feature not in self.unconfirmed_levels
        }
        constraints = tuple(
            replace(constraint, masks=masks) if isinstance(constraint, Categories) else constraint
            for constraint in self.constraints
        )
        return replace(self, constraints=constraints, category_masks=masks, unconfirmed_levels=())

    def with_dtypes(self, masks: Mapping[np.dtype[Any], Array]) -> Threat:
        """The same, but the features in each mask take only values that its dtype can hold."""
        if not masks:
            return self
        constraint = DtypeConstraint(masks)
        is_integer = np.any([mask & (dtype.kind != "f") for dtype, mask in masks.items()], axis=0)

        def round_bounds(bounds: Floats) -> Floats:
            rounded = constraint.nearest(bounds, bounds, ALL)
            return np.where(np.isfinite(bounds), rounded, bounds)

        others = tuple(other.converted(1.0, round_bounds) for other in self.constraints)
        grains = np.where(is_integer & ~self.fixed, 1.0, self.grains)
        return replace(self, constraints=(constraint, *others), grains=grains)

    def with_whole_values(self) -> Threat:
        """The same, but that every value stays whole, as a stored pixel does."""
        every = np.ones(len(self.fixed), bool)
        constraints = Whole(every), *self.constraints
        return replace(self, constraints=constraints, grains=np.where(self.fixed, 0.0, 1.0))

    def converted(self, unit: float, convert: Convert) -> Threat:
        """The same for rows that `convert` divides by `unit`, and may round."""
        extent = self.extent
        return replace(
            self,
            scale=self.scale / unit,
            grains=self.grains / unit,
            constraints=tuple(own.converted(unit, convert) for own in self.constraints),
            extent=replace(extent, lows=convert(extent.lows), highs=convert(extent.highs)),
        )
