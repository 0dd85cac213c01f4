"""The first stage of our own classifiers: stored rows as inputs, and where an attack takes those.

Each input depends on one feature, and none falls as a quantity rises. So a box of features becomes
the box between its corners' inputs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from isoperim.geometry.metrics import LINF, Metric, Room
from isoperim.support.arrays import Array, Floats, Indices, zeroed
from isoperim.threat.applied import Threat

WHOLE_SLACK = 1e-9  # A whole step that costs just the radius may come out a little dearer.


def _none() -> Array:
    return np.empty(0, np.intp)


@dataclass(frozen=True, eq=False)
class Front:
    """The inputs are its lines, steps, gaps and tables, in that order."""

    lines: Indices = field(default_factory=_none)
    """Quantities that give (value - origin) * slope within -cap and cap, or 0 if missing."""
    origins: Floats = field(default_factory=_none)
    slopes: Floats = field(default_factory=_none)
    caps: Floats = field(default_factory=_none)
    steps: Indices = field(default_factory=_none)
    """Quantities that give 1 above a threshold, and else 0."""
    thresholds: Floats = field(default_factory=_none)
    gaps: Indices = field(default_factory=_none)
    """Quantities that give 1 if missing."""
    tables: Mapping[int, Floats] = field(default_factory=dict)
    """For a category, the inputs of each code, and last those of a missing or unknown one."""

    @cached_property
    def features(self) -> Indices:
        """The feature of each input."""
        coded = ([feature] * table.shape[1] for feature, table in self.tables.items())
        return np.concatenate([self.lines, self.steps, self.gaps, *coded]).astype(np.intp)

    @property
    def affine(self) -> bool:
        return not self.steps.size and bool(np.isinf(self.caps).all())

    def __call__(self, rows: Array, kind: Any = float) -> Array:
        exact = np.result_type(rows, kind)
        lines = rows.take(self.lines, 1) - self.origins.astype(exact)
        lines *= self.slopes.astype(exact)
        if np.isfinite(self.caps).any():
            np.clip(lines, -self.caps, self.caps, out=lines)
        parts = [
            zeroed(lines) if rows.dtype.kind == "f" else lines,
            rows.take(self.steps, 1) > self.thresholds.astype(exact),
            np.isnan(rows.take(self.gaps, 1)),
        ]
        for feature, table in self.tables.items():
            codes = rows[:, feature]
            known = (codes >= 0) & (codes < len(table) - 1)
            parts.append(table[np.where(known, codes, -1).astype(np.intp)])
        return np.concatenate(parts, axis=1, dtype=kind)

    def rates(self, spans: Floats) -> Floats:
        """Each input's gain for a stored unit, as if a step rose over its feature's span."""
        flat = np.zeros(len(self.features) - len(self.lines) - len(self.steps))
        return np.concatenate([self.slopes, 1 / spans[self.steps], flat])

    def renumbered(self, places: Indices, codes: Mapping[int, Indices]) -> Front:
        """For rows with each feature at its place, and a category's n-th code for `codes[n]`."""
        moved = {name: places[getattr(self, name)] for name in ("lines", "steps", "gaps")}
        tables = {int(places[n]): own[np.append(codes[n], -1)] for n, own in self.tables.items()}
        return replace(self, **moved, tables=tables)


@dataclass(frozen=True, eq=False)
class Reach:
    """A set of inputs that holds all that a row's can become within a radius.

    It is a box. If each feature that can change has one input, and that has a finite rate, then
    the changes divided by their `rates` also lie within the threat's own ball.
    """

    front: Front
    threat: Threat
    radius: float

    @cached_property
    def strides(self) -> Floats:
        """How far each feature can go, in stored units."""
        threat = self.threat
        affordable = np.inf if self.radius >= 1 else 0.0
        far = affordable if threat.metric.counts else self.radius * threat.scale
        grains = np.where(threat.grains, threat.grains, 1)
        strides = np.where(threat.grains, np.floor(far / grains + WHOLE_SLACK) * grains, far)
        return np.where(threat.fixed, 0, strides)

    @cached_property
    def moving(self) -> Indices:
        """The inputs that can change."""
        front = self.front
        marks = self.strides[front.features] > 0
        marks[len(front.lines) + len(front.steps) :][: len(front.gaps)] = False
        return np.flatnonzero(marks)

    @cached_property
    def metric(self) -> Metric:
        metric, features = self.threat.metric, self.front.features[self.moving]
        smooth = metric.counts or not self.strides[self.front.steps].any()
        return metric if smooth and len(np.unique(features)) == len(features) else LINF

    @property
    def unit(self) -> float:
        """The length of a step that counts as 1, so that float32 serves data in any units."""
        return 1.0 if self.metric.counts else self.radius or 1.0

    @cached_property
    def rates(self) -> Floats:
        """The most that a `unit` of attack changes each input; 1 where that is of no use."""
        front, rates = self.front, np.ones(len(self.front.features))
        if self.metric.adds_up and not self.metric.counts:
            spans = [np.ptp(table, axis=0) for table in front.tables.values()]
            own = np.concatenate(
                [front.slopes, np.ones(len(front.steps) + len(front.gaps)), *spans]
            )
            scale = np.broadcast_to(self.threat.scale, self.strides.shape)[front.features]
            rates[self.moving] = (own * scale * self.unit)[self.moving]
        return np.where(rates > 0, rates, 1)

    def box(self, rows: Array, kind: Any = float) -> tuple[Array, Array]:
        """The least and the greatest value of each row's quantities."""
        exact = np.result_type(rows, kind)
        strides = np.where(self.threat.levels, 0, self.strides).astype(exact)
        least, most = (end.astype(exact) for end in self.threat.box(rows))
        # Rounding keeps order, so no float within a stride lies beyond the rounded end.
        return np.maximum(rows - strides, least), np.minimum(rows + strides, most)

    def ends(self, rows: Array, kind: Any = float) -> tuple[Array, Array]:
        """The same of each row's inputs."""
        lows, highs = (self.front(end, kind) for end in self.box(rows, kind))
        for feature, table in self.front.tables.items():
            if self.strides[feature]:
                own = np.ix_(~np.isnan(rows[:, feature]), self.front.features == feature)
                lows[own], highs[own] = table.min(axis=0), table.max(axis=0)
        return lows, highs

    def room(self, rows: Array, inputs: Array) -> Room:
        """The same as changes from the rows' own inputs, divided by the rates."""
        lows, highs = self.ends(rows, inputs.dtype)
        for end in (lows, highs):
            end -= inputs
            end /= self.rates.astype(inputs.dtype)
        return lows, highs

    @property
    def size(self) -> float:
        """The radius of that ball."""
        return self.radius / self.unit if self.metric.adds_up else np.inf
