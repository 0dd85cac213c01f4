"""What a search is asked: move these rows, within this threat model, to those labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from isoperim.geometry.metrics import Metric
from isoperim.models.batches import DtypeMasks, Sparse, get_integer_masks
from isoperim.models.classifier import INVALID, Classifier
from isoperim.support.arrays import Array, Floats, Indices, zeroed
from isoperim.support.threads import row_blocks
from isoperim.threat.applied import Threat
from isoperim.threat.constraints import ALL, Features

CUSHION = 64  # In float32 roundings, so that a lead survives another batch size.
SNAP = 1e-3  # Of a whole step: what rounding may have taken from it.

Owners = Indices | slice
"""The row that each of several answers is about."""


@dataclass(frozen=True, eq=False)
class AttackTask:
    """A *step* is a perturbation in the units of eps. Rows and the threat are in the model's.

    Whole numbers and categories take the whole part of their step, so a search may ignore them.
    """

    classifier: Classifier
    threat: Threat
    rows: Array
    labels: Indices
    """The class that each row is to reach if `targeted`, or else to leave."""
    targeted: bool

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> AttackTask:
        return replace(self, rows=self.rows[which], labels=self.labels[which])

    def repeated(self, times: int) -> AttackTask:
        return self[np.arange(len(self)).repeat(times)]

    @property
    def metric(self) -> Metric:
        return self.threat.metric

    @property
    def levels(self) -> Indices:
        return self.threat.levels

    @cached_property
    def scale(self) -> Floats:
        return np.broadcast_to(self.threat.scale, self.levels.shape)

    @property
    def precision(self) -> float:
        """The relative error to expect of the model's sums."""
        dtypes = [self.rows.dtype, *self._dtype_masks]
        return max(*(float(np.finfo(dtype).eps) for dtype in dtypes if dtype.kind == "f"), 1e-12)

    @cached_property
    def rounding_errors(self) -> Floats:
        """For each feature, the relative error of rounding to a dtype below float64; else 0."""
        errors, all_features = np.zeros(len(self.levels)), np.ones(len(self.levels), bool)
        for dtype, mask in (*self._dtype_masks.items(), (self.rows.dtype, all_features)):
            if dtype.kind == "f" and dtype.itemsize < 8:
                errors = np.maximum(errors, float(np.finfo(dtype).eps) * mask)
        return np.asarray(errors * (~self.threat.fixed & (self.levels == 0)))

    @cached_property
    def integer_masks(self) -> DtypeMasks:
        """The integer dtypes in which the model receives mutable features, while values fit."""
        return get_integer_masks(self.classifier.form, len(self.levels))

    @cached_property
    def _dtype_masks(self) -> DtypeMasks:
        return self.classifier.form.get_dtype_masks(len(self.levels))

    @cached_property
    def spans(self) -> Floats:
        """The range of each feature in the data, as a step."""
        spans = (self.threat.extent.highs - self.threat.extent.lows) / self.scale
        return np.where(spans > 0, spans, spans.max() or 1)

    @cached_property
    def room(self) -> tuple[Floats, Floats]:
        """The least and greatest step for each quantity. Categories and missing cells get none."""
        ends, still = self.threat.box(self.rows), (self.levels > 0) | np.isnan(self.rows)
        lows, highs = ((end - self.rows) / self.scale for end in ends)
        if still.any():
            lows[still] = highs[still] = 0
        return lows, highs

    @cached_property
    def base_row(self) -> Array:
        """A batch of one row to probe from, with a value in every cell that may change."""
        row, threat = self.rows[:1], self.threat
        return np.where(np.isnan(row) & ~threat.fixed, threat.extent.lows, row).astype(row.dtype)

    @cached_property
    def grains(self) -> Floats:
        """The least step of each feature; 0 for a continuous one."""
        return np.asarray(self.threat.grains / self.scale)

    @cached_property
    def lumpy(self) -> bool:
        return bool(self.threat.grains.any())

    def snapped(self, steps: Floats, features: Features = ALL) -> Floats:
        """The steps that are really taken."""
        if not self.lumpy:
            return steps
        grains = self.grains[features]
        counts = steps / np.where(grains, grains, 1)
        return np.where(grains, np.trunc(counts + np.copysign(SNAP, counts)) * grains, steps)

    def sizes(self, steps: Floats) -> Floats:
        """What each entry adds to a step's length, with its sign."""
        steps = self.snapped(steps)
        if self.threat.changing_categories.any():
            return np.where(self.levels, np.sign(steps) * self.grains, steps)
        return steps

    def lengths(self, steps: Floats) -> Floats:
        return self.metric.length(self.sizes(steps))

    def steps_to(self, points: Array) -> Floats:
        """From each row towards its point, or its several points, as far as is allowed."""
        rows, lows, highs = (a[:, None] if points.ndim > 2 else a for a in (self.rows, *self.room))
        steps = zeroed((points.astype(float) - rows) / self.scale)
        steps = np.where(self.threat.changing_categories, steps, np.clip(steps, lows, highs))
        return np.asarray(steps)

    def moved(self, steps: Floats) -> Array:
        """The rows after their steps, as the model will see them."""
        return self.placed(self.stepped(steps))

    def move_within(self, steps: Floats) -> Array:
        """Like `moved`, but a value that rounding takes beyond its step is moved a little less."""
        points = self.stepped(steps)
        if self.rounding_errors.any():
            changes = steps * self.scale
            overshoots = np.abs(points.astype(float) - self.rows) > np.abs(changes)
            errors = self.rounding_errors * np.abs(zeroed(self.rows + changes)) / self.scale
            shorter = np.sign(steps) * np.maximum(np.abs(steps) - errors, 0)
            points = self.stepped(np.where(overshoots, shorter, steps))
        return self.placed(points)

    def extend_steps(self, category_steps: Floats, directions: Array, radii: Floats) -> Floats:
        """Add to each change of categories as much of its direction as its radius leaves room for.

        Entries of `directions` lie in [-1, 1]. Under l0, 1 stands for the data's whole range, or
        for the distance to a bound.
        """
        metric = self.metric
        if metric.counts:
            extents = np.where(directions > 0, self.room[1], -self.room[0])
            extents = np.where(np.isfinite(extents), extents, np.maximum(self.spans, self.grains))
            return np.asarray(category_steps + directions * extents)
        if metric.adds_up:
            spent = self.lengths(category_steps) ** metric.order
            radii = np.maximum(radii**metric.order - spent, 0) ** (1 / metric.order)
            radii = radii / np.maximum(metric.length(directions), 1)
        steps = directions * radii[:, None]
        if self.lumpy:  # `snapped` would round up a step that is just short of a whole one.
            grains = np.where(self.grains, self.grains, 1)
            steps = np.where(self.grains, np.trunc(steps / grains * (1 + 1e-9)) * grains, steps)
        return np.asarray(category_steps + steps)

    def stepped(self, steps: Floats) -> Array:
        """The same before they are placed, so that each value depends on its own step alone."""
        moved = self._settled(self.rows, steps, ALL)
        if isinstance(self.classifier.form, Sparse):  # Adding 0 would lose a stored zero's sign.
            moved = np.where(steps == 0, self.rows, moved)
        return moved

    def placed(self, points: Array) -> Array:
        """Points on the metric's surface. One with no place there is the origin, and invalid."""
        if not self.metric.surface:
            return points
        return self.classifier.adapter.rounded(
            zeroed(self.metric.placed(points)).astype(points.dtype)
        )

    def slopes_in(self, steps: Floats, slopes: Floats) -> Floats:
        """From the model's gradients at `moved(steps)` to its slopes in those steps."""
        slopes = slopes * self.scale
        return (
            self.metric.placed_slopes(self.rows + steps, slopes) if self.metric.surface else slopes
        )

    def accepts(self, predicted: Indices, owners: Owners = ALL) -> Array:
        same = predicted == self.labels[owners]
        return np.asarray((same == self.targeted) & (predicted != INVALID))

    def reached(self, steps: Floats) -> Array:
        return self.accepts(self.classifier.predict(self.moved(steps)))

    def margins(self, scores: Floats, owners: Owners = ALL) -> Floats:
        """By how much the best wanted class leads, less what rounding could take away."""
        own = scores[np.arange(len(scores)), self.labels[owners]]
        others = self.others(scores, owners).max(axis=1)
        noise = CUSHION * np.finfo(np.float32).eps * np.maximum(np.abs(own), np.abs(others))
        lead = own - others if self.targeted else others - own
        return np.asarray(np.nan_to_num(lead - noise, nan=-1e30))

    def others(self, scores: Floats, owners: Owners = ALL) -> Floats:
        """The scores, with each row's label put last."""
        return np.where(np.arange(scores.shape[1]) == self.labels[owners, None], -np.inf, scores)

    def ask_changed(
        self,
        ask: Callable[[Array], Array],
        steps: Floats,
        changes: tuple[Indices, ...],
        values: Floats,
    ) -> Array:
        """Ask the model about each (row, feature) alone, with that entry of `steps` replaced."""
        owners, features = changes
        base = self.stepped(steps)
        entries = self._settled(self.rows[changes], values, features)
        answers = []
        for part in row_blocks(len(owners), base.shape[1]):
            probes = base[owners[part]]
            probes[np.arange(len(probes)), features[part]] = entries[part]
            answers.append(ask(self.placed(probes)))
        return np.concatenate(answers)

    def _settled(self, rows: Array, steps: Floats, features: Features) -> Array:
        changes = self.snapped(steps, features) * self.scale[features]
        values = self.threat.nearest(rows, rows + changes, features)
        largest = np.finfo(self.rows.dtype).max
        values = np.asarray(np.clip(values, -largest, largest, out=values), self.rows.dtype)
        return self.classifier.adapter.rounded(values)
