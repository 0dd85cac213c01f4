"""Lower bounds on the errors: disjoint pairs, odd cycles and cliques in the conflict graph."""

import numpy as np
from scipy.sparse import csr_array

from isoperim.commands.floor.bipartite import maximum_matching
from isoperim.commands.floor.certificate import Certificate
from isoperim.support.arrays import Array, Indices
from isoperim.support.jit import kernel

REGROUPINGS = 30  # Each is a pass over the edges, and never adds a clique.


def two_class_matching(adjacency: csr_array, codes: Indices) -> Indices:
    """A maximum matching, whose size is the least number of errors (König's theorem)."""
    left = np.flatnonzero(codes == 0)
    partners = maximum_matching(adjacency[left])
    return np.asarray(np.c_[left, partners][partners >= 0], np.intp)


def pack(adjacency: csr_array) -> tuple[Indices, Certificate]:
    """Disjoint pairs, and a certificate worth at least the fractional vertex cover.

    That cover is half the maximum matching of the bipartite double cover. The matching sends each
    row to at most one other, so it falls into paths and cycles.
    """
    following = maximum_matching(adjacency)
    chains, odd_cycles = _chains(following.tolist())
    pairs = _paired([*chains, *odd_cycles])
    with_cycles = Certificate((_paired(chains),), tuple(map(np.array, odd_cycles)))
    with_cliques = Certificate(_cliques(adjacency, pairs), ())
    return pairs, max(with_cliques, with_cycles, key=lambda certificate: certificate.errors)


def _chains(following: list[int]) -> tuple[list[list[int]], list[list[int]]]:
    """The paths and even cycles, and the odd cycles."""
    heads = set(range(len(following))) - set(following)
    seen = [False] * len(following)
    chains: tuple[list[list[int]], list[list[int]]] = [], []
    for start in (*sorted(heads), *range(len(following))):
        chain, row = [], start
        while row >= 0 and not seen[row]:
            seen[row] = True
            chain.append(row)
            row = following[row]
        if len(chain) > 1:
            chains[row == start and len(chain) % 2 == 1].append(chain)
    return chains


def _paired(chains: list[list[int]]) -> Indices:
    rows = [row for chain in chains for row in chain[: len(chain) // 2 * 2]]
    return np.array(rows, np.intp).reshape(-1, 2)


def _cliques(adjacency: csr_array, pairs: Indices) -> tuple[Indices, ...]:
    """Merge pairs and single rows into fewer, larger cliques; each clique fewer is an error more.

    Regrouping one old clique after another never makes more (Culberson's iterated greedy).
    """
    rows = np.flatnonzero(np.diff(adjacency.indptr))
    clique_of = np.arange(adjacency.shape[0])
    clique_of[pairs[:, 1]] = pairs[:, 0]
    random = np.random.default_rng(0)
    for regrouping in range(REGROUPINGS):
        sizes = np.bincount(clique_of[rows], minlength=len(clique_of))
        keys = random.random(len(sizes)) + (-1, 1, 0)[regrouping % 3] * sizes
        order = rows[np.argsort(np.argsort(np.argsort(keys))[clique_of[rows]], kind="stable")]
        clique_of = np.full(len(clique_of), -1)
        scratch = np.zeros((2, len(sizes)), np.intp)
        _regroup(adjacency.indptr, adjacency.indices, order, clique_of, *scratch)
    rows = rows[np.argsort(clique_of[rows], kind="stable")]
    sizes = np.bincount(clique_of[rows])[clique_of[rows]]
    return tuple(rows[sizes == size].reshape(-1, size) for size in np.unique(sizes[sizes > 1]))


@kernel
def _regroup(
    starts: Array,
    neighbours: Array,
    order: Indices,
    clique_of: Indices,
    sizes: Indices,
    hits: Indices,
) -> None:
    """Put each row in turn into the first clique that it conflicts with throughout."""
    opened = 0
    for row in order:
        chosen = opened
        for edge in range(starts[row], starts[row + 1]):
            clique = clique_of[neighbours[edge]]
            if clique >= 0:
                hits[clique] += 1
                if hits[clique] == sizes[clique]:
                    chosen = min(chosen, clique)
        for edge in range(starts[row], starts[row + 1]):
            hits[clique_of[neighbours[edge]]] = 0
        clique_of[row] = chosen
        sizes[chosen] += 1
        opened += chosen == opened
