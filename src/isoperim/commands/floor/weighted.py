"""Bounds on the errors when rows have weights: a maximum flow, and its minimum cut."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from isoperim.commands.floor.certificate import Certificate
from isoperim.support.arrays import Array, Floats, Indices

MOST_CAPACITY = 1 << 29  # SciPy's capacities have 32 bits, and an edge's is twice this.


def share_out(
    adjacency: sparse.csr_array, codes: Indices, weights: Floats
) -> tuple[Certificate, Array]:
    """The most weight that conflicts can share, and rows to give up so that no conflict is left.

    With two classes the two are equal. With more, the flow runs through the bipartite double
    cover, and proves the fractional vertex cover.
    """
    count, sizes = len(codes), np.bincount(codes)
    # Whole capacities in the ratio of the weights, or if those are too large, a little less.
    total = min(math.lcm(*sizes.tolist()), MOST_CAPACITY * int(sizes.min()))
    capacities, two = (total // sizes)[codes], len(sizes) == 2
    left = np.flatnonzero(codes == 0) if two else np.arange(count)
    middle = adjacency[left].astype(bool) * np.int32(2 * MOST_CAPACITY)
    network = sparse.block_array(
        [
            [sparse.csr_array((1, 1)), capacities[None, left], None, None],
            [None, None, middle, None],
            [None, None, None, capacities[:, None]],
            [sparse.csr_array((1, 1)), None, None, None],
        ],
        format="csr",
        dtype=np.int32,
    )
    right = 1 + len(left)
    flow = maximum_flow(network, 0, right + count).flow
    used = flow[1:right, right:-1].tocoo()
    used.eliminate_zeros()
    unit = weights[0] * sizes[codes[0]] / total / (1 if two else 2)
    pairs = np.c_[left[used.row], used.col].astype(np.intp)

    room, reached = network - flow, np.zeros(network.shape[0], bool)
    room.eliminate_zeros()
    reached[breadth_first_order(room, 0, return_predecessors=False)] = True
    given_up = reached[right:-1]
    given_up[left] |= ~reached[1:right]
    return Certificate((), (), pairs, used.data * unit), given_up
