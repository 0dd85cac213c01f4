"""Branch and bound on the sides of unstable ReLUs, for rows that plain bounds leave open."""

import numpy as np

from isoperim.proofs.networks.relaxation import Forms, Relaxation
from isoperim.support.arrays import Array, Floats, Indices, dots
from isoperim.support.threads import checkpoint

ROUNDS, FIRST_ROUNDS = 12, 30
CASES_AT_ONCE, MOST_CASES = 64, 20_000
WIDEST_GAP = 0.3
"""A ReLU's promise is its line's gap where the bound is reached, plus this share of its widest."""
CANDIDATES = 3
"""So many ReLUs are tried for each split, by one quick bound on either side."""


def split(
    relaxation: Relaxation, leads: Forms, allowance: float, work: float
) -> tuple[bool, Floats | None]:
    """Whether all leads provably stay above `allowance`, and a step that takes one below 0."""
    relus = len(relaxation.inputs)
    if (cost := 2 * FIRST_ROUNDS * relaxation.work(2 * relus)) < work / 2:
        relaxation, work = relaxation.tightened(FIRST_ROUNDS), work - cost
    rivals, settings = np.arange(len(leads)), relaxation.usual(len(leads))
    waiting: list[Array] = [
        rivals,
        settings,
        np.zeros(settings.shape, np.int8),
        np.zeros(len(leads)),
    ]
    rounds = FIRST_ROUNDS
    while len(waiting[0]):
        checkpoint()
        order = np.argsort(
            waiting[3], kind="stable"
        )  # The worst cases are likeliest to hold examples.
        rivals, settings, sides, _ = (part[order[:CASES_AT_ONCE]] for part in waiting)
        work -= 2 * (rounds + CANDIDATES) * relaxation.work(len(rivals))
        if work < 0 or len(order) > MOST_CASES:
            return False, None
        values, settings, sums = relaxation.tuned(leads[rivals], settings, sides, rounds)
        waiting, open_, rounds = (
            [part[order[CASES_AT_ONCE:]] for part in waiting],
            ~(values > allowance),
            ROUNDS,
        )
        if not open_.any():
            continue
        rivals, settings, sides, sums = rivals[open_], settings[open_], sides[open_], sums[open_]
        forms = leads[rivals]
        bound = relaxation.bound(forms, settings, sides)
        outputs = relaxation.forward(bound.steps)[1]
        real = forms.constants + dots(forms.of_steps, bound.steps) + dots(forms.of_relus, outputs)
        if real.min() < -allowance:
            return False, bound.steps[real.argmin()]
        if not relus:
            return False, None
        chosen = _chosen(relaxation, forms, settings, sides, bound.pulls, sums)
        halves = [rivals.repeat(2), *_halved(settings, sides, chosen), values[open_].repeat(2)]
        # With every ReLU assumed, only more tuning is left to do.
        kept = np.c_[np.ones(len(rivals), bool), (sides == 0).any(axis=1)].ravel()
        waiting = [
            np.concatenate([old, new[kept]]) for old, new in zip(waiting, halves, strict=True)
        ]
    return True, None


def _halved(settings: Floats, sides: Array, chosen: Indices) -> tuple[Floats, Array]:
    """Each case twice, with its chosen ReLU on and off, unless that is assumed already."""
    settings, sides = settings.repeat(2, axis=0), sides.repeat(2, axis=0)
    places = np.arange(len(sides)), chosen.repeat(2)
    free = sides[places] == 0
    settings[places] *= ~free
    sides[places] = np.where(free, np.tile([1, -1], len(chosen)), sides[places])
    return settings, sides


def _chosen(
    relaxation: Relaxation,
    forms: Forms,
    settings: Floats,
    sides: Array,
    pulls: Floats,
    sums: Floats,
) -> Indices:
    """For each case, the ReLU whose split promises most."""
    chords, lifts = relaxation.chords
    gaps = np.maximum(-pulls, 0) * (
        np.maximum(chords * sums + lifts - np.maximum(sums, 0), 0) + WIDEST_GAP * lifts
    )
    gaps = np.where(sides, -1, gaps + 1e-3 * np.abs(pulls) * lifts)
    candidates = np.argsort(-gaps, axis=1, kind="stable")[:, :CANDIDATES]
    count, cases = candidates.shape[1], np.arange(len(sides))[:, None]
    halves = _halved(
        settings.repeat(count, axis=0), sides.repeat(count, axis=0), candidates.ravel()
    )
    values = relaxation.bound(forms[cases.repeat(2 * count)], *halves).values.reshape(-1, count, 2)
    merits = np.where(sides[cases, candidates], -np.inf, values.min(axis=2))
    return np.asarray(candidates[cases[:, 0], merits.argmax(axis=1)])
