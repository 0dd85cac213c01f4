"""An upper bound on the errors: keep rows of which no two conflict, and give up the others."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.jit import kernel
from isoperim.support.threads import checkpoint, parallel_iter

HOT, COOL = (*np.linspace(0.5, 0.1, 12), 1e-3), (0.25, 0.18, 0.12, 1e-3)
FAVOURED = 10
"""So many classes get a turn at taking every region over, which no single swap would begin."""
SWEEPS, WORK = 30, 40_000_000
"""At each temperature: passes over the rows, unless so many visits to rows come first."""
HOPEFUL, MOST_RESCANNED = 3.5, 1 / 3
"""A row may yet be kept if the kept ones in its way weigh under so many times as much."""

Rescan = Callable[[Indices], tuple[csr_array, Array]]
"""The graph among some rows alone, and which of those may have edges that it lacks."""


def cover_size(
    adjacency: csr_array, codes: Indices, incomplete: Array, weights: Floats, rescan: Rescan
) -> float:
    """The errors of some classifier on the sample. `incomplete` marks rows that may lack edges."""
    kept = _kept(adjacency, codes, weights)
    if incomplete.any():  # Find every conflict among the rows worth keeping, and try again.
        theirs = adjacency[np.flatnonzero(kept)]
        pressing = weights[kept].repeat(np.diff(theirs.indptr))
        crowding = np.bincount(theirs.indices, pressing, len(codes)) / weights
        hopeful = np.flatnonzero(incomplete & (crowding < HOPEFUL))
        most = max(np.count_nonzero(kept & incomplete), int(MOST_RESCANNED * len(codes)))
        hopeful = np.sort(hopeful[np.argsort(crowding[hopeful], kind="stable")[:most]])
        found, lacking = rescan(hopeful)
        # A lost edge joins two such rows of different classes, so those of one class may stay.
        spared = np.bincount(codes[hopeful], weights[hopeful] * lacking, 1).argmax()
        allowed, inner = ~incomplete, found.tocoo()
        allowed[hopeful] = ~lacking | (codes[hopeful] == spared)
        ends = (hopeful.astype(np.int32)[own] for own in (inner.row, inner.col))
        adjacency = adjacency.maximum(csr_array((inner.data, tuple(ends)), adjacency.shape))
        kept = _annealed(adjacency, weights, [kept & allowed], COOL, allowed)
    return float(weights.sum() - np.maximum(weights @ kept, np.bincount(codes, weights).max()))


def _kept(adjacency: csr_array, codes: Indices, weights: Floats) -> Array:
    kept = _annealed(adjacency, weights, [], HOT)
    losses = np.bincount(codes, weights * ~kept)
    favoured = np.argsort(-losses, kind="stable")[: min(FAVOURED, np.count_nonzero(losses))]
    favouring = partial(_favouring, adjacency, weights, kept)
    for other in parallel_iter(favouring, [codes == code for code in favoured]):
        # Where the two differ, each connected part may take either's rows.
        differ = np.flatnonzero(kept != other)
        parts = connected_components(adjacency[differ][:, differ], directed=False)[1]
        gains = np.bincount(parts, np.where(other, weights, -weights)[differ])
        kept = kept ^ np.isin(np.arange(len(kept)), differ[gains[parts] > 0])
    return kept


def _favouring(adjacency: csr_array, weights: Floats, kept: Array, favoured: Array) -> Array:
    return _annealed(adjacency, weights, [kept, favoured], COOL)


def _annealed(
    adjacency: csr_array,
    weights: Floats,
    forced: list[Array],
    temperatures: tuple[float, ...],
    allowed: Array | bool = True,
) -> Array:
    """Rows to keep. Each of `forced` first takes the place of its rivals, in turn."""
    degrees, random = np.diff(adjacency.indptr), np.random.default_rng(0)
    kept, loads = allowed & (degrees == 0), np.zeros(len(weights))
    order = np.argsort(degrees, kind="stable")
    order = order[(allowed & (degrees > 0))[order]]
    sweep = partial(_sweep, adjacency.indptr, adjacency.indices, weights, kept, loads)
    for marks in forced:
        sweep(order[marks[order]], np.array([np.inf]), 1)
    units = np.geomspace(weights.max(), weights.min(), len(temperatures))
    for temperature in temperatures * units:
        checkpoint()
        dice = random.exponential(temperature, min(1 << 16, SWEEPS * len(order)) + 1)
        # A tie is not always taken, or two rows would only ever trade places.
        dice[random.random(len(dice)) < 0.5] = -1e-6 * weights.min()
        sweep(order, dice, SWEEPS)
    return np.asarray(kept)


@kernel
def _sweep(
    starts: Array,
    neighbours: Array,
    weights: Floats,
    kept: Array,
    loads: Floats,
    order: Indices,
    dice: Floats,
    sweeps: int,
) -> None:
    """Keep each row in place of its rivals, if they weigh at most a throw of the dice more."""
    work, throw = 0, 0
    for _ in range(sweeps):
        for row in order:
            throw = throw + 1 if throw + 1 < len(dice) else 0
            if kept[row] or loads[row] > weights[row] + dice[throw]:
                continue
            for edge in range(starts[row], starts[row + 1]):
                rival = neighbours[edge]
                loads[rival] += weights[row]
                if kept[rival]:
                    kept[rival] = False
                    for other in range(starts[rival], starts[rival + 1]):
                        loads[neighbours[other]] -= weights[rival]
                    work += starts[rival + 1] - starts[rival]
            kept[row] = True
            work += starts[row + 1] - starts[row]
        work += len(order)
        if work > WORK:
            return
