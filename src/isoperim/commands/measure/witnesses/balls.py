"""A greedy union of balls centred on rows (Mahloujifar, Zhang, Mahmoody and Evans, 2019)."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from isoperim.commands.measure.witnesses.base import Candidate, Witness, counted, unit_rows
from isoperim.commands.measure.witnesses.task import Target, Task
from isoperim.geometry.distances import Anchors
from isoperim.geometry.metrics import L2, Metric
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.jit import kernel
from isoperim.support.progress import progress
from isoperim.support.threads import blocks, checkpoint, parallel_iter, parallel_map, row_blocks

CENTRES_AT_ONCE = 256
ANCHOR_VALUES = 1 << 24  # Bounds the memory of one table of distances.


class Breadth(NamedTuple):
    ball_counts: tuple[int, ...]
    centres: int
    listed_per_row: int


BROAD = Breadth((80, 56, 40, 28, 20, 14, 10, 7, 5, 3, 1), 3072, 1000)
NARROW = Breadth((40, 20, 10, 5, 1), 2048, 500)


@dataclass(frozen=True, eq=False)
class Balls(Witness):
    """f(x) = the least, over balls, of the l2 distance to the centre less the radius."""

    centres: Floats
    radii: Floats

    def block_scores(self, rows: Array) -> Floats:
        ball = self._nearest(rows)
        return np.asarray(np.linalg.norm(rows - self.centres[ball], axis=1) - self.radii[ball])

    def slopes(self, rows: Array) -> Floats:
        return unit_rows(rows - self.centres[self._nearest(rows)])

    def lipschitz_constant(self, metric: Metric) -> float:
        return 1.0 if metric.order == 2 else np.inf

    def describe(self) -> str:
        return counted(len(self.radii), "ball", "balls")

    def _nearest(self, rows: Array) -> Indices:
        shifted, centres = rows - self.centres[0], self.centres - self.centres[0]
        squares = np.vecdot(shifted, shifted)[:, None] - 2 * shifted @ centres.T
        distances = np.sqrt(np.maximum(squares + np.vecdot(centres, centres), 0))
        return np.asarray((distances - self.radii).argmin(axis=1))


@dataclass(frozen=True, eq=False)
class Neighbourhoods:
    """For each possible centre, the rows that its largest useful ball reaches, nearest first."""

    centres: Indices
    starts: Indices
    members: Array
    distances: Array


def search(task: Task, shapes: int | None = None, breadth: Breadth = BROAD) -> list[Candidate]:
    """The paper's T is `shapes`."""
    rows, counts = task.fitting.rows, [shapes] if shapes else breadth.ball_counts
    limit = breadth.listed_per_row * max(len(rows), 4000)
    candidates: list[Candidate] = []
    for target, ranking in zip(task.targets, _rank_centres(task), strict=True):
        needed = math.ceil(target.risk * len(rows))
        centres = ranking[: task.scaled(breadth.centres)]
        lists = neighbourhoods(rows, centres, needed, target.reach, limit)
        candidates += map(
            Candidate, parallel_map(partial(place_balls, rows, lists, needed, target.reach), counts)
        )
        del lists  # The next target's need the room.
    return candidates


def _rank_centres(task: Task) -> list[Indices]:
    """For each target, the rows in order of what one ball round them costs on a sample.

    A centre ranks by the better of two balls: one that holds the whole region, and a small one
    like those that the greedy search begins with.
    """
    rows, targets = task.fitting.rows, task.targets
    small = [Target(t.reach, t.risk / 5, t.risk / 8, t.risk / 3) for t in targets]
    sample = task.screening()[: max(100, ANCHOR_VALUES // rows.shape[1])]
    anchors = Anchors(sample.rows, L2)
    parts = row_blocks(len(rows), max(len(sample), rows.shape[1]))
    found = parallel_iter(
        lambda p: sample.costs(anchors.distances(rows[p]), targets + small), parts
    )
    rankings = []
    for costs in (
        np.hstack(list(progress(found, "balls", len(parts))))
        .reshape(2, len(targets), -1)
        .swapaxes(0, 1)
    ):
        order = np.argsort(np.argsort(costs, kind="stable")).min(axis=0).argsort(kind="stable")
        # The greedy search knows nothing of label uncertainty, so it gets only centres with enough.
        allowed = costs[0, order] <= 1
        rankings.append(order[allowed] if allowed.any() else order)
    return rankings


def neighbourhoods(
    rows: Array, centres: Indices, needed: int, reach: float, limit: int
) -> Neighbourhoods:
    """List the neighbourhoods of `centres` in turn, until they hold `limit` entries."""

    def listed(distances: Array) -> tuple[Array, Array]:
        # No ball of the greedy search holds more than `needed` rows, ties apart.
        widest = np.partition(distances, needed - 1)[needed - 1]
        near = np.flatnonzero(distances <= np.float64(widest) + reach).astype(np.int32)
        near = near[np.argsort(distances[near])]
        return near, distances[near]

    found: list[tuple[Array, Array]] = []
    for group in blocks(len(centres), min(CENTRES_AT_ONCE, 1 + ANCHOR_VALUES // rows.shape[1])):
        found += parallel_map(listed, Anchors(rows[centres[group]], L2).table(rows))
        if sum(len(members) for members, _ in found) >= limit:
            break
    members, distances = zip(*found, strict=True)
    starts = np.cumsum([0, *map(len, members)])
    return Neighbourhoods(
        centres[: len(found)], starts, np.concatenate(members), np.concatenate(distances)
    )


def place_balls(rows: Array, lists: Neighbourhoods, needed: int, reach: float, count: int) -> Balls:
    """Cover `needed` rows with at most `count` balls, each the cheapest that keeps the pace."""
    covered, expanded = np.zeros((2, len(rows)), bool)
    radii: dict[int, float] = {}
    for left in range(count, 0, -1):
        checkpoint()
        remaining = needed - int(covered.sum())
        if remaining <= 0:
            break
        pace = math.ceil(remaining / left)
        centre, radius = _cheapest_ball(
            lists.starts, lists.members, lists.distances, covered, expanded, pace, remaining, reach
        )
        span = slice(lists.starts[centre], lists.starts[centre + 1])
        members, distances = lists.members[span], lists.distances[span].astype(float)
        covered[members[distances <= radius]] = True
        expanded[members[distances <= radius + reach]] = True
        radii[centre] = radius
    return Balls(rows[lists.centres[list(radii)]].astype(float), np.array(list(radii.values())))


@kernel
def _cheapest_ball(
    starts: Indices,
    members: Array,
    distances: Array,
    covered: Array,
    expanded: Array,
    least: int,
    most: int,
    reach: float,
) -> tuple[int, float]:
    best_cost, best_centre, best_radius = np.inf, 0, 0.0
    for centre in range(len(starts) - 1):
        outer, stop = starts[centre], starts[centre + 1]
        newly_covered, newly_expanded = 0, 0
        for inner in range(starts[centre], stop):
            newly_covered += not covered[members[inner]]
            radius = float(np.float64(distances[inner]))
            if newly_covered < least or (inner + 1 < stop and distances[inner + 1] == radius):
                continue
            while outer < stop and distances[outer] <= radius + reach:
                newly_expanded += not expanded[members[outer]]
                outer += 1
            # Ties can force a ball past `most`; the surplus rows earn nothing.
            cost = newly_expanded - min(newly_covered, most)
            if cost < best_cost:
                best_cost, best_centre, best_radius = cost, centre, radius
            if newly_covered >= most or newly_expanded - most >= best_cost:
                break
    return best_centre, best_radius
