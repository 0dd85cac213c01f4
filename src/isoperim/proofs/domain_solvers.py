"""Solvers that extend another solver to the whole of the user's domain."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from isoperim.data.dtypes import get_dtype_range
from isoperim.models.attack_task import AttackTask
from isoperim.models.structure import Opaque
from isoperim.proofs.trees.solver import TreeSolver
from isoperim.support.arrays import Array, Floats, Indices

Solver = Callable[[AttackTask], tuple[Floats, Iterable[Array]]]
"""From rows to the least distance of any example, and proposals to try in turn."""


@dataclass(frozen=True, eq=False)
class DtypeSolver:
    """Covers both forms of integer columns: their own dtypes, and float64.

    A preprocessing step may round the two forms differently, which moves rows across splits.
    """

    native_solver: Solver
    build_solver: Callable[[AttackTask], Solver]
    sample: AttackTask

    @classmethod
    def build(cls, build_solver: Callable[[AttackTask], Solver], sample: AttackTask) -> DtypeSolver:
        return cls(build_solver(_restrict_to_dtypes(sample)), build_solver, sample)

    @cached_property
    def widened_solver(self) -> Solver | None:
        try:
            return self.build_solver(widen_task(self.sample))
        except Opaque:
            return None

    def __call__(self, task: AttackTask) -> tuple[Floats, Iterable[Array]]:
        lower_bounds, proposals = self.native_solver(_restrict_to_dtypes(task))
        widening_distances = _compute_widening_distances(task)
        indices = np.flatnonzero(widening_distances < lower_bounds)
        widened_bounds = widening_distances[indices]
        if indices.size and self.widened_solver:
            bounds, widened_proposals = self.widened_solver(widen_task(task[indices]))
            widened_bounds = np.maximum(widened_bounds, bounds)
            proposals = chain(proposals, _scatter_proposals(task, indices, widened_proposals))
        lower_bounds[indices] = np.minimum(lower_bounds[indices], widened_bounds)
        return lower_bounds, proposals


@dataclass(frozen=True, eq=False)
class RestrictedCategorySolver:
    """A tree solver that honours `Threat.category_masks`.

    Branch and bound works on intervals of codes. So each forbidden code is routed through the
    trees as the allowed one that `Threat.nearest` replaces it with.
    """

    solver: TreeSolver

    def __call__(self, task: AttackTask) -> tuple[Floats, Iterable[Array]]:
        masks = task.threat.category_masks
        if not masks:
            return self.solver(task)
        # A row may keep its forbidden code, so rows are grouped by those.
        kept_codes = np.column_stack(
            [
                np.where(np.isin(task.rows[:, n], np.flatnonzero(~mask)), task.rows[:, n], -1)
                for n, mask in masks.items()
            ]
        )
        groups, group_indices = np.unique(kept_codes, axis=0, return_inverse=True)
        lower_bounds, proposals = np.empty(len(task)), dict[int, Array]()
        for group, codes in enumerate(groups):
            indices = np.flatnonzero(group_indices == group)
            lower_bounds[indices], attempts = self._reroute_codes(masks, codes)(task[indices])
            for attempt, points in enumerate(attempts):
                proposals.setdefault(attempt, task.rows.copy())[indices] = points
        return lower_bounds, proposals.values()

    def _reroute_codes(self, masks: Mapping[int, Array], kept_codes: Floats) -> TreeSolver:
        cells, tests, nodes, sums = self.solver.model
        goes_left = nodes.ways.copy()
        for (feature, mask), kept_code in zip(masks.items(), kept_codes, strict=True):
            codes = np.arange(len(mask))
            replacements = np.where(mask | (codes == kept_code), codes, mask.argmax())
            splits_feature = np.isin(nodes.table[:, 0], np.flatnonzero(cells.features == feature))
            starts = nodes.table[splits_feature, 4, None]
            goes_left[starts + codes] = nodes.ways[starts + replacements]
        return replace(self.solver, model=(cells, tests, nodes._replace(ways=goes_left), sums))


@dataclass(frozen=True, eq=False)
class UnconfirmedLevelSolver:
    """Its bounds cover the all-zero level of one-hot groups, and its last proposals avoid that."""

    solver: Solver

    def __call__(self, task: AttackTask) -> tuple[Floats, Iterable[Array]]:
        lower_bounds, proposals = self.solver(
            replace(task, threat=task.threat.with_unconfirmed_levels())
        )
        return lower_bounds, self._generate_proposals(task, proposals)

    def _generate_proposals(self, task: AttackTask, proposals: Iterable[Array]) -> Iterator[Array]:
        features = list(task.threat.unconfirmed_levels)
        uses_level = np.zeros(len(task), bool)
        for points in proposals:
            uses_level |= (points[:, features] == task.levels[features] - 1).any(axis=1)
            yield points
        if (indices := np.flatnonzero(uses_level)).size:
            yield from _scatter_proposals(task, indices, self.solver(task[indices])[1])


def widen_task(task: AttackTask) -> AttackTask:
    classifier = task.classifier
    return replace(task, classifier=replace(classifier, form=classifier.form.widen()))


def _restrict_to_dtypes(task: AttackTask) -> AttackTask:
    return replace(task, threat=task.threat.with_dtypes(task.integer_masks))


def _compute_widening_distances(task: AttackTask) -> Floats:
    """A lower bound on each row's distance to an allowed point that needs widening."""
    lows, highs = (np.broadcast_to(end, task.rows.shape) for end in task.threat.box(task.rows))
    distances = np.full(len(task), np.inf)
    for dtype, mask in task.integer_masks.items():
        features = np.flatnonzero(mask & ~task.threat.fixed)
        if not task.threat.grains[features].all():
            return np.zeros(len(task))
        if dtype.itemsize == 8:  # Values are taken to stay within 64 bits.
            continue
        values, (low, high) = task.rows[:, features], get_dtype_range(dtype)
        changes = np.fmin(
            np.where(lows[:, features] < low, values - low + 1, np.inf),
            np.where(highs[:, features] > high, high - values + 1, np.inf),
        )
        costs = changes / task.scale[features]
        if task.metric.counts:
            costs = np.where(np.isfinite(costs), 1.0, np.inf)
        distances = np.fmin(distances, np.fmin.reduce(costs, axis=1, initial=np.inf))
    return distances


def _scatter_proposals(
    task: AttackTask, indices: Indices, proposals: Iterable[Array]
) -> Iterator[Array]:
    """Proposals for the rows at `indices` as proposals for all rows, the others unchanged."""
    for points in proposals:
        all_points = task.rows.copy()
        all_points[indices] = points
        yield all_points
