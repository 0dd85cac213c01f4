"""Each feature that may change, cut into the cells that the trees cannot tell apart.

The cuts are found by bisection through the model's own scalers and rounding, so they are exact to
the last bit without knowing what those do.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from isoperim.models.attack_task import AttackTask
from isoperim.models.forests.ensemble import Ensemble
from isoperim.models.structure import Opaque
from isoperim.proofs.trees.branching import (
    FIXED,
    LEAF,
    Cells,
    Model,
    Nodes,
    Tests,
    directions,
    leaves_at,
)
from isoperim.support.arrays import Array, Floats, Indices, turns
from isoperim.support.threads import row_blocks

FAR = {np.dtype(np.float64): 1e150, np.dtype(np.float32): 1e30}
"""Cuts are sought within this size, which leaves a scaler room."""
ORDINARY = 1e20
"""Data within this size is probed as float32 is, since some step may cast it to that."""
SIGN = np.int64(2**63 - 1)
MAX_SMALL_PROBE_VALUES = 2048


@dataclass(frozen=True, eq=False)
class TreeInputs:
    """What the trees receive for rows of the data. Inputs that no tree tests are left out."""

    ensemble: Ensemble
    task: AttackTask
    used: Indices

    def raw(self, rows: Array, real: bool = False) -> tuple[Floats, bool]:
        try:
            return self.ensemble.received(self.task.classifier.form(rows), self.used, real)
        except Opaque:
            raise
        except Exception as error:  # The steps are the user's, and may refuse a probe.
            raise Opaque("the steps before its trees refuse some values") from error

    def __call__(self, rows: Array) -> Floats:
        raw, zero_is_missing = self.raw(rows, real=True)
        return np.where(zero_is_missing & (raw == 0), np.nan, self.ensemble.compared(raw))

    @cached_property
    def far(self) -> float:
        threat = self.task.threat
        largest = np.maximum(-threat.extent.lows, threat.extent.highs)[~threat.fixed].max()
        if largest >= (far := FAR.get(self.task.rows.dtype, 0)) / 2:
            raise Opaque("the data's values are too large for its precision")
        return far if largest > ORDINARY else min(FAR.values())

    def probes(self, slots: Indices, features: Indices, values: Floats) -> Array:
        """Copies of the base row, with each value in its feature of the copy numbered `slot`."""
        rows = self.task.base_row.repeat(slots.max(initial=0) + 1, axis=0)
        rows[slots, features] = values
        return rows

    def sources(self) -> Indices:
        """The feature that each input depends on, or -1 if that cannot change."""
        task, found = self.task, np.full(len(self.used), -1)
        free = np.flatnonzero(~task.threat.fixed)
        features = free.repeat(np.where(task.levels[free], task.levels[free], 2))
        counts = turns(features)
        extremes = task.threat.on_grid(np.asarray((2 * counts - 1) * self.far, float), features)
        values = np.where(task.levels[features], counts, extremes)
        base = self.raw(self.task.base_row)[0]
        for part in row_blocks(len(features), max(len(self.used), task.rows.shape[1])):
            seen = self.raw(
                self.probes(np.arange(len(values[part])), features[part], values[part])
            )[0]
            probes, inputs = np.nonzero((seen != base) & ~(np.isnan(seen) & np.isnan(base)))
            earlier, moved = found[inputs], features[part][probes]
            found[inputs] = moved
            if (found[inputs] != moved).any() or ((earlier >= 0) & (earlier != moved)).any():
                raise Opaque("an input of its trees depends on several features")
        return found


def cut_up(ensemble: Ensemble, task: AttackTask) -> tuple[TreeInputs, Cells, Tests, Nodes]:
    roots, children, tests, used = _joined(ensemble)
    inputs, inner = TreeInputs(ensemble, task, used), children[:, 0] >= 0
    sources = inputs.sources()
    owners = np.where(inner, np.append(sources, -1)[tests.inputs], -1)
    coded = (owners >= 0) & (task.levels[owners] > 0)
    ordered = (owners >= 0) & ~coded
    if (ordered & (np.diff(tests.set_starts) > 0)).any():
        raise Opaque("its trees take a quantity for a category")
    holed = ordered & (tests.zero_is_missing | inputs.raw(task.base_row)[1])
    # As complex numbers, pairs of an input and a threshold sort in that order.
    pairs, places = np.unique(
        _paired(tests.inputs[ordered], tests.thresholds[ordered]), return_inverse=True
    )
    holes = np.unique(tests.inputs[holed])
    asked = np.r_[pairs.real.astype(np.intp), holes, holes]
    limits = np.r_[pairs.imag, np.zeros(len(holes)), np.full(len(holes), np.nextafter(0, -1))]
    unrounded = (np.arange(len(asked)) >= len(pairs)) & ensemble.absent_is_missing
    below, above = _crossings(inputs, sources[asked], asked, limits, unrounded)

    cells = _cells(task, np.unique(owners[owners >= 0]), sources[asked], below, above)
    features = np.where(owners >= 0, cells.features.searchsorted(owners), FIXED)
    cell_owners = np.arange(len(cells.features)).repeat(np.diff(cells.starts))
    last_left = np.zeros(len(inner), np.intp)
    tops = _paired(cell_owners, cells.highs)
    last_left[ordered] = tops.searchsorted(_paired(features[ordered], below[places]), "right") - 1

    irregular, places_of_ways = np.flatnonzero(coded | holed), np.full(len(inner), -1)
    counts = np.diff(cells.starts)[features[irregular]]
    places_of_ways[irregular], ways = counts.cumsum() - counts, np.zeros(0, bool)
    if irregular.size:
        own = np.isin(cell_owners, features[irregular])
        typical = np.clip(
            np.nan_to_num(task.base_row[0, cells.features[cell_owners]]), cells.lows, cells.highs
        )
        seen = inputs(
            inputs.probes(turns(cell_owners)[own], cells.features[cell_owners[own]], typical[own])
        )
        ways = directions(tests, irregular, counts, seen)
    table = np.c_[np.where(inner, features, LEAF), last_left, children, places_of_ways]
    return inputs, cells, tests, Nodes(roots, np.ascontiguousarray(table, np.int32), ways)


def locate_cells(cells: Cells, rows: Array) -> Indices:
    """The cell of each row's value for each of `cells.features`, or -1 where it is missing."""
    cell_indices = np.empty((len(rows), len(cells.features)), np.intp)
    for n, values in enumerate(rows.T[cells.features].astype(float)):
        start, end = cells.starts[n : n + 2]
        cell_indices[:, n] = np.where(
            np.isnan(values), -1, start + cells.highs[start:end].searchsorted(values)
        )
    return cell_indices


def find_leaves(model: Model, cell_indices: Indices, inputs: Floats) -> Indices:
    """The leaf that each row reaches in each tree, with shape (rows, trees)."""
    cells, tests, nodes, _ = model
    leaves = np.empty((len(cell_indices), len(nodes.roots)), np.intp)
    leaves_at(cells, tests, nodes, cell_indices, inputs, leaves)
    return leaves


def _joined(ensemble: Ensemble) -> tuple[Indices, Indices, Tests, Indices]:
    """All trees' nodes in one numbering, and the inputs that they test."""
    trees, sizes, roots = ensemble.trees, ensemble.sizes, ensemble.roots

    def joined(name: str, kind: type) -> Array:
        return np.concatenate(
            [np.broadcast_to(getattr(t, name), len(t.children)) for t in trees]
        ).astype(kind)

    children = np.concatenate([tree.children for tree in trees])
    inner = children[:, 0] >= 0
    used, places = np.unique(joined("inputs", np.intp)[inner], return_inverse=True)
    inputs, lengths = np.zeros(len(inner), np.intp), np.zeros(len(inner) + 1, np.intp)
    inputs[inner] = places
    sets = {
        root + n: own
        for root, t in zip(roots.tolist(), trees, strict=True)
        for n, own in t.sets.items()
    }
    lengths[1:][list(sets)] = [1 + max(own, default=0) for own in sets.values()]
    starts, members = lengths.cumsum(), np.zeros(lengths.sum(), bool)
    for node, own in sets.items():
        members[starts[node] :][list(own)] = True
    flags = joined("missing_left", bool), joined("zero_is_missing", bool)
    tests = Tests(inputs, joined("thresholds", float), *flags, starts, members)
    return roots, np.where(inner[:, None], children + roots.repeat(sizes)[:, None], -1), tests, used


def _crossings(
    inputs: TreeInputs, features: Indices, asked: Indices, limits: Floats, unrounded: Array
) -> tuple[Floats, Floats]:
    """The last allowed value of each feature whose input is within its limit, and the next one."""
    task, slots, far = inputs.task, turns(features), inputs.far
    slot_count = slots.max(initial=0) + 1

    def allowed(keys: Array) -> Floats:
        values = (keys ^ ((keys >> 63) & SIGN)).view(float)
        values = task.threat.on_grid(values, features).astype(task.rows.dtype).astype(float)
        return np.asarray(values + 0.0)  # A sparse form would store a negative zero.

    def seen(keys: Array) -> Floats:
        """`keys` has shape (candidates, cuts), and each line of it gets probe rows of its own."""
        probe_indices = slots + slot_count * np.arange(len(keys))[:, None]
        probes = inputs.probes(probe_indices, features, allowed(keys))
        return np.asarray(inputs.raw(probes)[0][probe_indices, asked])

    def within(raw: Floats) -> Array:
        return np.asarray(np.where(unrounded, raw, inputs.ensemble.compared(raw)) <= limits)

    # Floats are ordered as these whole numbers are.
    high = np.full(len(limits), far).view(np.int64)
    low = ~high
    ends = np.insert(seen(np.array([low, high])), 1, inputs.raw(task.base_row)[0][0, asked], 0)
    if not (ends[:-1] <= ends[1:]).all():
        raise Opaque("a step before its trees does not keep the order of values")
    never, always = ~within(ends[0]), within(ends[2])
    # A small batch costs a pipeline no more than one row does, so it takes several bisections.
    depth = 4 if slot_count * task.rows.shape[1] <= MAX_SMALL_PROBE_VALUES else 1
    for _ in range(64 // depth if len(limits) else 0):
        keys = np.array([low, high])
        for _ in range(depth):
            middles = (keys[:-1] >> 1) + (keys[1:] >> 1) + (keys[:-1] & keys[1:] & 1)
            keys = np.insert(keys, np.arange(1, len(keys)), middles, axis=0)
        last_inside = within(seen(keys[1:-1])).cumprod(axis=0).sum(axis=0)
        low, high = np.take_along_axis(keys, last_inside + np.arange(2)[:, None], axis=0)
    return np.select([never, always], [-np.inf, np.inf], allowed(low)), allowed(high)


def _cells(
    task: AttackTask, features: Indices, owners: Indices, below: Floats, above: Floats
) -> Cells:
    lows, highs = [np.zeros(0)], [np.zeros(0)]
    order = np.argsort(owners, kind="stable")
    ends = owners[order].searchsorted([features, features + 1])
    for feature, start, end in zip(features, *ends, strict=True):
        own = order[start:end][np.isfinite(below[order[start:end]])]
        tops, firsts = np.unique(below[own], return_index=True)
        codes = np.arange(task.levels[feature], dtype=float)
        lows.append(codes if codes.size else np.r_[-np.inf, above[own][firsts]])
        highs.append(codes if codes.size else np.r_[tops, np.inf])
    starts, units = np.cumsum([len(own) for own in lows]), np.array(task.scale[features], float)
    return Cells(
        features,
        starts,
        np.concatenate(lows),
        np.concatenate(highs),
        units,
        task.levels[features] > 0,
    )


def _paired(first: Array, second: Floats) -> Array:
    return np.column_stack([first, second]).astype(float).view(complex).ravel()
