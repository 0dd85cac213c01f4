"""The least mean of -log q over the rows, where q_i + q_j <= 1 for every conflict.

Each row on one side of a bipartite graph spreads its weight over its rivals, so as to even out
their loads. Rows then fall into blocks of equal load L, in which q is L / (1 + L) on that side and
1 / (1 + L) on the other. Minimum cuts find the blocks (Bhagoji, Cullina, Sehwag and Mittal, 2021).
With more than two classes, every row stands on both sides, and gets the mean of its two values.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.jit import kernel
from isoperim.support.progress import progress
from isoperim.support.threads import checkpoint

TINY = 1e-11
"""A flow or a surplus below this is rounding. A row's mean weight is 1."""


@dataclass(frozen=True, eq=False)
class CrossEntropy:
    soft_labels: Floats
    pairs: Indices
    prices: Floats
    """The dual certificate: any prices from 0 up on conflicting pairs prove their `value`."""

    def value(self, weights: Floats) -> float:
        """Each row alone picks the q that makes its loss plus its pairs' prices times q least."""
        charges = np.bincount(self.pairs.ravel(), self.prices.repeat(2), len(weights))
        chances = weights / np.maximum(charges, weights)
        total = charges @ chances - weights @ np.log(chances) - self.prices.sum()
        return max(0.0, float(total) / len(weights))


def least_cross_entropy(adjacency: csr_array, codes: Indices, weights: Floats) -> CrossEntropy:
    busy, two = np.diff(adjacency.indptr) > 0, codes.max() == 1
    givers = np.flatnonzero(busy & (codes == 0 if two else True))
    takers = np.flatnonzero(busy & (codes == 1 if two else True))
    chances, share = np.where(busy, 0.0, 1.0), 1 if two else 0.5
    if not busy.any():
        return CrossEntropy(chances, np.empty((0, 2), np.intp), np.empty(0))
    flows, own, theirs = _balanced(adjacency[givers][:, takers], weights[givers], weights[takers])
    chances[givers] += share * own / (1 + own)
    chances[takers] += share / (1 + theirs)
    prices = share * flows.data * (1 + 1 / own[flows.row])
    return CrossEntropy(chances, np.c_[givers[flows.row], takers[flows.col]], prices)


def _balanced(edges: csr_array, given: Floats, room: Floats) -> tuple[coo_array, Floats, Floats]:
    """The flows, and the load of each giver's block and of each taker's."""
    sides = edges.shape
    givers = np.arange(sides[0], dtype=np.int32).repeat(np.diff(edges.indptr))
    takers, flows = edges.indices.astype(np.int32), np.zeros(edges.nnz)
    flows[edges.indptr[:-1]] = given
    loads, finished = np.zeros(sum(sides)), []
    for _ in progress(iter(lambda: len(flows), 0), "cuts"):  # noqa: B023
        links = csr_array((flows >= 0, (givers, takers + sides[0])), (sum(sides),) * 2)
        blocks = connected_components(links, directed=False)[1]
        held, active = np.bincount(takers, flows, sides[1]), np.zeros(sum(sides), bool)
        active[givers] = active[takers + sides[0]] = True
        capacities = np.bincount(blocks[sides[0] :], room, len(blocks))
        even = np.bincount(blocks[: sides[0]], given, len(blocks)) / np.maximum(capacities, TINY)
        loads[active] = even[blocks[active]]
        surplus = np.where(active[sides[0] :], held - loads[sides[0] :] * room, 0)
        high = _spread(givers, takers, flows, surplus, sides[0])
        # A block that no cut divides is even already.
        divided = np.intersect1d(blocks[high], blocks[active & ~high])
        going = np.isin(blocks, divided)[givers]
        done = ~going & (flows > TINY)
        finished.append((flows[done], givers[done], takers[done]))
        going &= high[givers] == high[takers + sides[0]]
        givers, takers, flows = givers[going], takers[going], flows[going]
    amounts, *ends = map(np.concatenate, zip(*finished, strict=True))
    return coo_array((amounts, tuple(ends)), sides), loads[: sides[0]], loads[sides[0] :]


def _spread(givers: Array, takers: Array, flows: Floats, surplus: Floats, count: int) -> Array:
    """Move all the surplus that can reach a shortfall. Marks what the rest still reaches."""
    starts = np.r_[0, np.bincount(givers, minlength=count).cumsum()]
    depths = np.empty(count + len(surplus), np.intp)
    while True:
        checkpoint()
        used = np.flatnonzero(flows > TINY)
        used = used[np.argsort(takers[used], kind="stable")]
        firsts = np.r_[0, np.bincount(takers[used], minlength=len(surplus)).cumsum()]
        # Givers come first, and then takers. A taker leads back along the edges that feed it.
        graph = np.r_[starts[:-1], starts[-1] + firsts], used, givers, takers
        depths.fill(-1)
        if not _phase(*graph, flows, surplus, depths):
            return np.asarray(depths >= 0)


@kernel
def _phase(
    starts: Indices,
    used: Indices,
    givers: Array,
    takers: Array,
    flows: Floats,
    surplus: Floats,
    depths: Indices,
) -> bool:
    """One phase of Dinic's algorithm, with layers that go on past the nearest shortfall."""
    count, path, end = len(depths) - len(surplus), np.empty(len(depths) + 1, np.intp), 0
    for taker in range(len(surplus)):
        if surplus[taker] > TINY:
            depths[count + taker], path[end] = 0, count + taker
            end += 1
    head, reached = 0, False
    while head < end:
        node = path[head]
        head += 1
        reached |= node >= count and surplus[node - count] < -TINY
        for arc in range(starts[node], starts[node + 1]):
            other = count + takers[arc] if node < count else givers[used[arc - len(flows)]]
            if depths[other] < 0:
                depths[other], path[end] = depths[node] + 1, other
                end += 1
    following = starts.copy()
    for root in range(len(surplus) if reached else 0):
        path[0], depth = count + root, 0
        while depth >= 0 and surplus[root] > TINY:
            node = path[depth]
            if node >= count and surplus[node - count] < -TINY:
                amount = min(surplus[root], -surplus[node - count])
                for step in range(0, depth, 2):
                    amount = min(amount, flows[used[following[path[step]] - len(flows)]])
                for step in range(0, depth, 2):
                    flows[used[following[path[step]] - len(flows)]] -= amount
                    flows[following[path[step + 1]]] += amount
                surplus[root] -= amount
                surplus[node - count] += amount
                depth = 0
            elif following[node] == starts[node + 1]:
                depths[node] = -1
                depth -= 1
            else:
                arc = following[node]
                edge = arc if node < count else used[arc - len(flows)]
                other = count + takers[edge] if node < count else givers[edge]
                if depths[other] == depth + 1 and (node < count or flows[edge] > TINY):
                    depth += 1
                    path[depth] = other
                else:
                    following[node] += 1
    return reached
