"""Maximum matchings of bipartite graphs (Hopcroft and Karp, 1973).

SciPy's stalls on some dense graphs of low-dimensional data, and cannot be interrupted. Here
each phase meets an edge at most twice, and then returns to Python.
"""

import numpy as np
from scipy.sparse import csr_array

from isoperim.support.arrays import Array, Indices
from isoperim.support.jit import kernel


def maximum_matching(edges: csr_array) -> Indices:
    """For each row of `edges`, the column that it is matched to, or -1.

    >>> maximum_matching(csr_array([[1, 1], [1, 0], [1, 0]]))
    array([ 1,  0, -1])
    """
    partners, owners = (np.full(side, -1, np.intp) for side in edges.shape)
    order = np.argsort(np.diff(edges.indptr), kind="stable")  # Rows with little choice go first.
    while _augment(edges.indptr, edges.indices, order[partners[order] < 0], partners, owners):
        pass
    return partners


@kernel
def _augment(
    starts: Array, columns: Array, free: Indices, partners: Indices, owners: Indices
) -> int:
    """Flip disjoint augmenting paths from the `free` rows, and count them."""
    depths, path = np.full(len(partners), -1), np.empty(len(partners), np.intp)
    end = 0
    for row in free:
        depths[row], path[end] = 0, row
        end += 1
    # The layers go on past the nearest free column, so that one phase serves paths of all lengths.
    head = 0
    while head < end:
        row = path[head]
        head += 1
        for edge in range(starts[row], starts[row + 1]):
            owner = owners[columns[edge]]
            if owner >= 0 and depths[owner] < 0:
                depths[owner], path[end] = depths[row] + 1, owner
                end += 1

    following, flipped = starts.copy(), 0
    for root in free:
        path[0], depth = root, 0
        while depth >= 0:
            row = path[depth]
            if following[row] == starts[row + 1]:
                depth -= 1
                continue
            column = columns[following[row]]
            following[row] += 1
            owner = owners[column]
            if owner < 0:
                for step in range(depth, -1, -1):
                    row = path[step]
                    owners[column] = row
                    partners[row], column = column, partners[row]
                flipped += 1
                break
            if depths[owner] == depth + 1:
                depth += 1
                depths[owner], path[depth] = -1, owner
    return flipped
