"""The conflict graph, from one pass over the pairs and in bounded memory."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from isoperim.commands.floor.labelled_rows import LabelledRows
from isoperim.commands.floor.leaves import by_leaves
from isoperim.commands.floor.pairs import Block, Found, PairScan, Prepared
from isoperim.geometry.neighbours import replace_largest
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.cluster import as_task, on_cluster
from isoperim.support.jit import kernel
from isoperim.support.progress import progress
from isoperim.support.threads import blocks, parallel_iter, parallel_map

BLOCK_ROWS = 1024  # A block's distances then take a few MB.
BLOCK_WORK = 1 << 30
"""Pairs times features. A block cannot be interrupted, and this is about a second at worst."""
MOST_EDGES = 16_000_000  # Past this the graph is thinned, to bound its memory.

Edges = tuple[Array, Array, Array]
"""Each edge's two rows and its level."""


@dataclass(frozen=True, eq=False)
class Graph:
    adjacency: csr_array
    """Symmetric; an entry is 1 + the edge's level. It lacks some edges if there were too many."""
    class_counts: Array
    """Of all conflicts, by level and by the two classes, the lesser first."""
    degrees: Array
    """Of all pairs that are not proved apart, by level and row."""
    undecided: Indices
    """At each level, how many pairs are proved neither to conflict nor to be apart."""
    closest: tuple[float, int, int]

    def at(self, level: int) -> tuple[csr_array, Array]:
        """The graph up to a level, and which rows may have edges that it lacks."""
        adjacency = self.adjacency.copy()
        adjacency.data[adjacency.data > level + 1] = 0
        adjacency.eliminate_zeros()
        return adjacency, np.diff(adjacency.indptr) < self.degrees[: level + 1].sum(axis=0)


def _by_blocks(sample: LabelledRows, limits: Floats, client: Any) -> Iterable[Found]:
    scan, order = PairScan.of(sample, limits), np.lexsort((sample.codes, sample.groups))
    parts = [Block.of(sample, numbers) for numbers in _cut(order, sample)]
    firsts = np.searchsorted([own.groups[-1] for own in parts], [own.groups[0] for own in parts])
    pairs = [
        (i, j)
        for j, later in enumerate(parts)
        for i in range(firsts[j], j + 1)
        if (parts[i].codes != later.codes[0]).any() or (later.codes != later.codes[0]).any()
    ]

    def compare(two: tuple[Prepared, Prepared]) -> Found:
        return scan.conflicts(*two)

    if client is None:
        prepared = parallel_map(scan.prepare, parts)
        found = parallel_iter(compare, ((prepared[i], prepared[j]) for i, j in pairs))
        return progress(found, "pairs", len(pairs))
    # Tasks, unlike scattered data, come back after the loss of a worker.
    futures = [client.submit(as_task(partial(scan.prepare, part)), pure=False) for part in parts]
    found = on_cluster(client, compare, ((futures[i], futures[j]) for i, j in pairs))
    return progress(found, "pairs", len(pairs))


def conflict_graph(
    sample: LabelledRows, limits: Floats, most_edges: int = MOST_EDGES, client: Any = None
) -> Graph:
    """Past `most_edges`, the lowest levels stay whole while they fit. Of the others, each row
    keeps an equal share: its lowest first, and then at random.
    """
    count, classes = len(sample.codes), len(sample.classes)
    class_counts = np.zeros((len(limits), classes, classes), np.int64)
    degrees = np.zeros((len(limits) + 1, count), np.int64)
    undecided = np.zeros(len(limits) + 1, np.intp)
    closest, total, whole = (np.inf, -1, -1), 0, len(limits)
    kept: list[Edges] = []
    heaps = np.empty((count, 0), np.int64)
    for found in by_leaves(sample, limits) or _by_blocks(sample, limits, client):
        _tally(found.first, found.second, found.levels, sample.codes, class_counts, degrees)
        rows, others, possible, proved = found.undecided
        for levels, change in ((possible, 1), (proved, -1)):
            np.add.at(undecided, levels, change)
            np.add.at(degrees, (levels, np.array([rows, others])), change)
        closest = min(closest, found.closest)
        kept.append(_below(whole, found[:3], heaps))
        if (total := total + len(kept[-1][0])) > most_edges:
            if not heaps.size:
                heaps = np.full((count, max(1, most_edges // count)), _EMPTY)
            whole = int(class_counts.sum(axis=(1, 2)).cumsum().searchsorted(most_edges, "right"))
            kept = [_below(whole, kept.pop(), heaps) for _ in range(len(kept))]
            total = sum(len(own[0]) for own in kept)
    edges = _adjacency(count, kept) + _sampled(heaps) if heaps.size else _adjacency(count, kept)
    return Graph(edges, class_counts, degrees[:-1], undecided.cumsum()[:-1], closest)


def _below(level: int, edges: Edges, heaps: Array) -> Edges:
    """The edges below a level. The others are offered to the heaps."""
    first, second, levels = edges
    if (low := levels < level).all():
        return edges
    _offer(first, second, levels, level, heaps)
    return first[low], second[low], levels[low]


def _cut(order: Indices, sample: LabelledRows) -> list[Indices]:
    """Blocks of rows. A large class gets blocks of its own, so that none pairs it with itself."""
    runs = np.flatnonzero(np.diff(sample.codes[order]) | np.diff(sample.groups[order])) + 1
    edges = np.r_[0, runs, len(order)]
    large = np.flatnonzero(np.diff(edges) >= BLOCK_ROWS // 2)
    spans = [
        span for span in np.split(order, np.union1d(edges[large], edges[large + 1])) if len(span)
    ]
    size = min(BLOCK_ROWS, 1 + math.isqrt(BLOCK_WORK // sample.values.shape[1]))
    return [part for span in spans for part in np.array_split(span, len(blocks(len(span), size)))]


def _adjacency(count: int, kept: list[Edges]) -> csr_array:
    first, second, levels = (
        np.concatenate([np.empty(0, np.int32), *(f[k] for f in kept)]) for k in range(3)
    )
    half = csr_array(((levels + 1).astype(np.uint8), (first, second)), (count, count))
    return half + half.T


# A kept edge is its level, a hash of its two rows and the other row, in that order of precedence.
_EMPTY = np.iinfo(np.int64).max
_LEVEL_SHIFT, _HASH_SHIFT = 54, 32


def _sampled(heaps: Array) -> csr_array:
    used = heaps != _EMPTY
    keys, starts = heaps[used], np.r_[0, used.sum(axis=1).cumsum()].astype(np.int32)
    entries = ((keys >> _LEVEL_SHIFT) + 1).astype(np.uint8), keys.astype(np.int32), starts
    half = csr_array(entries, (len(heaps), len(heaps)))
    half.sort_indices()
    return half.maximum(half.T)


@kernel
def _tally(
    first: Array, second: Array, levels: Array, codes: Indices, class_counts: Array, degrees: Array
) -> None:
    for edge in range(len(levels)):
        level, a, b = levels[edge], first[edge], second[edge]
        class_counts[level, min(codes[a], codes[b]), max(codes[a], codes[b])] += 1
        degrees[level, a] += 1
        degrees[level, b] += 1


@kernel
def _offer(first: Array, second: Array, levels: Array, least: int, heaps: Array) -> None:
    for edge in range(len(levels)):
        if levels[edge] < least:
            continue
        a, b = np.int64(first[edge]), np.int64(second[edge])
        mixed = (a * 0x2545F491 + 1) * (b * 0x4F6CDD1D + 1)
        key = np.int64(levels[edge]) << _LEVEL_SHIFT | (mixed >> 24 & 0x3FFFFF) << _HASH_SHIFT
        for row, other in ((a, b), (b, a)):
            if key | other < heaps[row, 0]:
                replace_largest(heaps[row], key | other)
