"""The conflicts of a tall table, in a time that grows with its rows and not with their pairs.

Rows are sorted into leaves of near neighbours, and leaves into branches. Boxes round those rule
most pairs out. They only ever rule out, with room for rounding, and each pair that is left is
measured as in `pairs.py`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from isoperim.commands.floor.labelled_rows import LabelledRows
from isoperim.commands.floor.pairs import Found, exact_distance, met
from isoperim.support.arrays import Array, Floats, Indices, spread
from isoperim.support.jit import inner_kernel, kernel
from isoperim.support.progress import progress
from isoperim.support.threads import blocks, parallel_iter, parallel_map

LEAF, BRANCH = 64, 32
"""The most rows in a leaf, and the leaves in a branch."""
LEAST_ROWS, MOST_WIDTH = 30_000, 64
"""With fewer rows, compiling takes longer than all pairs do. Wider boxes rule out too little."""
OWN_TREE = 0.2
"""A class with this share of the rows gets leaves of its own, so that none pairs it with itself."""
ADVANTAGE = 12
"""The values that leaves may compare in the time that blocks take for one pair."""
PILOT_LEAVES, TASK_PAIRS = 32, 1 << 24


class Hulls(NamedTuple):
    """Bounding boxes. Features come first, so that one meets many in vector instructions."""

    lows: Floats
    highs: Floats
    groups: Indices
    """The least and the greatest in each box."""
    codes: Indices
    """The class of all of a box's rows, or -1."""

    def merged(self, starts: Indices) -> Hulls:
        lows, highs = np.minimum.reduceat, np.maximum.reduceat
        groups = np.array([lows(self.groups[0], starts), highs(self.groups[1], starts)])
        least, most = lows(self.codes, starts), highs(self.codes, starts)
        ends = lows(self.lows, starts, 1), highs(self.highs, starts, 1)
        return Hulls(*ends, groups, np.where(least == most, least, -1))


@dataclass(frozen=True, eq=False)
class LeafScan:
    sample: LabelledRows
    numbers: Indices
    """The rows, leaf by leaf."""
    starts: Indices
    boxes: tuple[Hulls, Hulls, Hulls]
    """Of rows, leaves and branches."""
    slack: float
    """What rounding may have added to a distance between them."""

    @classmethod
    def of(cls, sample: LabelledRows) -> LeafScan:
        sample = replace(sample, values=np.ascontiguousarray(sample.values))
        values = sample.values
        origin = np.median(values[spread(len(values), 256)], axis=0).astype(float)
        points = (values - origin) / sample.divisors
        shares = np.bincount(sample.codes) / len(values)
        apart = np.cumsum(shares >= OWN_TREE) * (shares >= OWN_TREE)
        numbers, starts = _leaves(points, sample.groups * (apart.max() + 1) + apart[sample.codes])
        points = points.T.take(numbers, 1) / sample.unit
        groups = np.array([sample.groups[numbers]] * 2)
        rows = Hulls(points, points, groups, sample.codes[numbers])
        leaves = rows.merged(starts[:-1])
        branches = leaves.merged(np.arange(0, len(starts) - 1, BRANCH))
        slack = 2e-15 * np.maximum(-branches.lows, branches.highs).max(axis=1).sum()
        return cls(sample, numbers, starts, (rows, leaves, branches), float(slack))

    def conflicts(self, limits: Floats) -> Iterator[Found] | None:
        """Each conflict once, and the closest pair. None if all pairs would be as quick."""
        count = len(self.starts) - 1
        pilot = [slice(n, n + 1) for n in spread(count, PILOT_LEAVES).tolist()]
        closest = (np.inf, -1, -1)
        for part in pilot:  # No pair farther than a known one can be the closest.
            closest = min(closest, self._task(limits[:1], closest, part).closest)
        reach = max(limits[-1], closest[0])
        works = np.concatenate(parallel_map(partial(self._work, reach), blocks(count, 1024)))
        rows, width = self.sample.values.shape
        if works.sum() * width > ADVANTAGE * rows**2 / 2:
            return None
        cuts = np.flatnonzero(np.diff(works.cumsum() // TASK_PAIRS, prepend=-1))
        tasks = [slice(*ends) for ends in pairwise([*cuts.tolist(), count])]
        found = parallel_iter(partial(self._task, limits, closest), tasks)
        return iter(progress(found, "pairs", len(tasks)))

    def _work(self, reach: float, part: slice) -> Indices:
        """For each leaf, at most how many pairs it begins."""
        found, order = np.empty(part.stop - part.start, np.intp), self.sample.threat.metric.order
        _count(*self.boxes[1:], part.start, _horizon(reach, self.slack, order), float(order), found)
        return found * LEAF**2

    def _task(self, limits: Floats, known: tuple[float, int, int], part: slice) -> Found:
        sample, within = self.sample, partial(self._within, known[0], part)

        def meet(pairs: Array) -> Floats:
            assert sample.meetings
            places = np.tile(np.arange(pairs.shape[1], dtype=np.int32), (2, 1))
            ones, others = sample.values[pairs]
            return sample.meetings.distances(ones, others, places, limits)

        found = met(within, meet, limits) if sample.meetings else within(limits)
        return found._replace(closest=min(found.closest, known))

    def _within(self, bound: float, part: slice, limits: Floats) -> Found:
        sample, room = self.sample, 1 << 14
        geometry = sample.divisors, sample.unit, float(sample.threat.metric.order), self.slack
        rows = self.starts, self.numbers, sample.values
        while True:
            edges, ends = np.empty((3, room), np.int32), (part.start, part.stop)
            count, *closest = _search(*self.boxes, rows, geometry, ends, limits, bound, edges)
            if count <= room:
                first, second, levels = edges[:, :count].copy()
                return Found(first, second, levels.astype(np.uint8), tuple(closest))  # type: ignore[arg-type]
            room = count


def by_leaves(sample: LabelledRows, limits: Floats) -> Iterator[Found] | None:
    """None unless the data suits this route."""
    rows, width = sample.values.shape
    if rows < LEAST_ROWS or width > MOST_WIDTH or sample.threat.metric.order not in (1, 2, np.inf):
        return None
    return LeafScan.of(sample).conflicts(limits)


def _leaves(points: Floats, keys: Indices) -> tuple[Indices, Indices]:
    """An order of the rows, and where its leaves begin and end. Small keys share leaves."""
    numbers = np.argsort(keys, kind="stable")
    edges = np.r_[0, np.flatnonzero(np.diff(keys[numbers])) + 1, len(keys)]
    large = np.flatnonzero(np.diff(edges) > LEAF)
    marks = np.arange(len(keys) + 1) % LEAF == 0

    def sort(ends: tuple[int, int]) -> None:
        own, cuts = numbers[slice(*ends)], np.array(ends)
        own[:] = own[KDTree(points[own], LEAF, compact_nodes=True, balanced_tree=True).indices]
        while np.diff(cuts).max() > LEAF:  # The tree halves its rows too, but for ties.
            cuts = np.union1d(cuts, (cuts[:-1] + cuts[1:]) // 2)
        marks[ends[0] + 1 : ends[1]] = False
        starts.append(cuts)

    starts = [edges[-1:]]
    parallel_map(sort, list(zip(edges[large], edges[large + 1], strict=True)))
    return numbers, np.union1d(np.flatnonzero(marks), np.concatenate(starts))


@inner_kernel
def _horizon(reach: float, slack: float, order: float) -> float:
    """The greatest total of terms for a pair that may lie within reach."""
    widened = reach * (1 + 1e-9) + slack
    return widened * widened + 1e-300 if order == 2 else widened


@inner_kernel
def _gaps(own: Hulls, box: int, others: Hulls, start: int, order: float, totals: Floats) -> None:
    """Fill `totals` with the sum of terms from a box to each of the others from `start` on."""
    for n in range(len(totals)):
        totals[n] = 0
    for k in range(len(own.lows)):
        low, high = own.lows[k, box], own.highs[k, box]
        lows, highs = others.lows[k, start:], others.highs[k, start:]
        for n in range(len(totals)):
            below, above = lows[n] - high, low - highs[n]
            gap = below if below > above else above
            gap = gap if gap > 0 else 0.0
            if order == np.inf:
                totals[n] = gap if gap > totals[n] else totals[n]
            else:
                totals[n] += gap * gap if order == 2 else gap


@inner_kernel
def _rivals(own: Hulls, box: int, others: Hulls, other: int) -> bool:
    """Whether they may hold rows of one group and of different classes."""
    return bool(
        (own.codes[box] < 0 or own.codes[box] != others.codes[other])
        and own.groups[0, box] <= others.groups[1, other]
        and others.groups[0, other] <= own.groups[1, box]
    )


@kernel
def _near_leaves(
    leaves: Hulls, branches: Hulls, leaf: int, horizon: float, order: float, near: Indices
) -> int:
    """List in `near` this leaf and the later ones, if they may conflict with it, and count them."""
    first, count = leaf // BRANCH, 0
    last = np.searchsorted(branches.groups[0], leaves.groups[1, leaf] + 1)
    outer, inner = np.empty(last - first), np.empty(BRANCH)
    _gaps(leaves, leaf, branches, first, order, outer)
    for branch in range(first, last):
        if outer[branch - first] <= horizon and _rivals(leaves, leaf, branches, branch):
            start = max(leaf, branch * BRANCH)
            totals = inner[: min(len(leaves.codes), (branch + 1) * BRANCH) - start]
            _gaps(leaves, leaf, leaves, start, order, totals)
            for n in range(len(totals)):
                if totals[n] <= horizon and _rivals(leaves, leaf, leaves, start + n):
                    near[count] = start + n
                    count += 1
    return count


@kernel
def _count(
    leaves: Hulls, branches: Hulls, first: int, horizon: float, order: float, counts: Indices
) -> None:
    near = np.empty(len(leaves.codes), np.intp)
    for n in range(len(counts)):
        counts[n] = _near_leaves(leaves, branches, first + n, horizon, order, near)


@kernel
def _search(
    points: Hulls,
    leaves: Hulls,
    branches: Hulls,
    rows: tuple[Indices, Indices, Array],
    geometry: tuple[Floats, float, float, float],
    ends: tuple[int, int],
    limits: Floats,
    bound: float,
    edges: Array,
) -> tuple[int, float, int, int]:
    """Count the conflicts that some leaves begin, and write as many as fit into `edges`.

    Also returns their closest pair of rows, if that is nearer than `bound`.
    """
    (starts, numbers, values), (divisors, unit, order, slack) = rows, geometry
    near, own, theirs = np.empty(len(leaves.codes), np.intp), np.empty(LEAF), np.empty(LEAF)
    count, closest, closest_a, closest_b = 0, np.inf, -1, -1
    horizon = _horizon(max(limits[-1], bound), slack, order)
    for leaf in range(ends[0], ends[1]):
        start, size = starts[leaf], starts[leaf + 1] - starts[leaf]
        for other in near[: _near_leaves(leaves, branches, leaf, horizon, order, near)]:
            _gaps(leaves, other, points, start, order, own[:size])
            for i in range(start, start + size):
                if own[i - start] > horizon:
                    continue
                first = max(i + 1, starts[other])
                totals = theirs[: starts[other + 1] - first]
                _gaps(points, i, points, first, order, totals)
                for n in range(len(totals)):
                    if totals[n] > horizon or not _rivals(points, i, points, first + n):
                        continue
                    a, b = numbers[i], numbers[first + n]
                    distance = exact_distance(values[a], values[b], divisors, unit, order)
                    if distance <= limits[-1]:
                        if count < edges.shape[1]:
                            edges[0, count], edges[1, count] = a, b
                            edges[2, count] = np.searchsorted(limits, distance)
                        count += 1
                    if distance < closest and distance <= max(bound, limits[-1]):
                        closest, closest_a, closest_b = distance, a, b
                        horizon = _horizon(max(limits[-1], min(closest, bound)), slack, order)
    return count, closest, closest_a, closest_b
