"""Searches that try one change to each feature, and then the best few changes together.

They need no slopes, so they suit trees, categories and models that round their input.
"""

import numpy as np

from isoperim.commands.audit.searches.slopes import MOST_PROBES
from isoperim.models.attack_task import AttackTask
from isoperim.models.steps import Shortest, best_of, boxed, tightened
from isoperim.support.arrays import Array, Floats, ranks

LEAST_PROBES = 48  # Narrow rows repeat their probes, to learn as much.
TRIMS = (0, 0, 0.5, 0, 0.5, 0.75, 0, 0.5, 0.75, 0.9, 0.9, 0.97, 0.99)
"""For each round of trimming, the share of a change that is left."""


def climb(task: AttackTask, known: Floats, rounds: int, rng: np.random.Generator) -> Floats:
    """Raise the margin less a price on the step, or under l_inf within a radius.

    The price rises while the goal is reached and falls while it is not, so the step keeps
    crossing the boundary at ever cheaper places.
    """
    order, in_box, scores = task.metric.order, not task.metric.adds_up, task.classifier.scores
    best, steps = Shortest(task, known), np.zeros_like(known)
    deficits = np.abs(task.margins(scores(task.rows))) + 1e-12
    pressure, widest = np.ones(len(task)), task.lengths(task.spans)

    def costs(steps: Floats) -> Floats:
        return (
            np.zeros(steps.shape) if in_box else np.abs(task.sizes(steps)) ** order * (steps != 0)
        )

    for turn in range(rounds):
        radii = np.minimum(best.lengths, widest)[:, None]
        prices = pressure * deficits / (1 if in_box else radii[:, 0] ** (order or 1))
        if in_box:
            radii = radii / (1 + pressure[:, None])
            steps = task.snapped(boxed(task, steps, radii))
        margins = task.margins(scores(task.moved(steps)))
        gains, values = np.zeros(steps.shape), steps.copy()
        for _ in range(1 if in_box else -(-LEAST_PROBES // steps.shape[1])):
            trial = new_values(task, steps, radii, rng)
            changes = _sampled(trial != steps, rng)
            if not changes[0].size:
                continue
            probed = task.ask_changed(scores, steps, changes, trial[changes])
            net = np.zeros(steps.shape)
            net[changes] = task.margins(probed, changes[0]) - margins[changes[0]]
            net[changes] -= (prices[:, None] * (costs(trial) - costs(steps)))[changes]
            gains, values = np.maximum(net, gains), np.where(net > gains, trial, values)
        candidates = _leading_changes(steps, values, gains)
        flat, many = candidates.reshape(-1, steps.shape[1]), task.repeated(candidates.shape[1])
        outcomes = many.margins(scores(many.moved(flat)))
        best.offer(flat, outcomes > 0)
        merits = outcomes.reshape(len(task), -1) - prices[:, None] * costs(candidates).sum(axis=2)
        steps = best_of(candidates, merits)[0]
        reached = (outcomes.reshape(len(task), -1) > 0).any(axis=1)
        pressure *= np.where(reached, 1.5, 0.6 if turn else 1)
    return tightened(task, best.steps)


def trim(task: AttackTask, steps: Floats, rng: np.random.Generator) -> Floats:
    """Undo, in whole or in part, the changes that an example does not need. Labels are enough."""
    best = Shortest(task, steps)
    classifier, sparse = task.classifier, task.metric.counts
    for share in TRIMS:
        steps = best.steps
        values = np.where(task.levels, steps * bool(share), steps * share)
        changes = _sampled(task.snapped(steps) != task.snapped(values), rng)
        if (sparse and share) or not changes[0].size:
            continue
        ask = classifier.scores if classifier.scoring else classifier.predict
        answers, owners = task.ask_changed(ask, steps, changes, values[changes]), changes[0]
        merits = np.zeros(steps.shape)
        merits[changes] = (
            task.margins(answers, owners)
            if classifier.scoring
            else task.accepts(answers, owners) * rng.uniform(1, 2, len(answers))
        )
        best.try_out(_leading_changes(steps, values, merits))
    return best.steps


def new_values(task: AttackTask, steps: Floats, radii: Floats, rng: np.random.Generator) -> Floats:
    """Another value for each entry of the steps, on a side where there is room."""
    lows, highs = task.room
    metric, luck = task.metric, rng.random(steps.shape)
    up = np.where(steps != 0, steps < 0, rng.random(steps.shape) < 0.5)
    up = (up & (highs > 0)) | (lows == 0)
    if not metric.adds_up:  # Mostly the other face of the cube.
        values = np.where(up, radii, -radii) * np.where(luck < 0.8, 1, 5 - 5 * luck)
        far_side = task.snapped(np.clip(values, lows, highs))
        values = np.where(far_side == steps, 0, far_side)
        if not task.threat.changing_categories.any():
            return values
        return boxed(task, _with_new_categories(task, values, rng), radii)
    # An unchanged feature moves by a size from a wide range; a changed one mostly shrinks.
    reach = task.spans if metric.counts else np.minimum(radii, task.spans)
    sizes = reach * (np.minimum(2 * luck, 1) if metric.counts else 200.0 ** -(luck**2))
    values = np.where(up, 1, -1) * np.maximum(sizes, task.grains)
    kept = (steps != 0) & (rng.random(steps.shape) < 0.8)
    values = np.clip(np.where(kept, steps * np.maximum(2 * luck - 0.7, 0), values), lows, highs)
    return _with_new_categories(task, task.snapped(values), rng)


def _with_new_categories(task: AttackTask, steps: Floats, rng: np.random.Generator) -> Floats:
    coded = np.flatnonzero(task.threat.changing_categories)
    codes = rng.integers(task.levels[coded], size=(len(task), len(coded)))
    steps[:, coded] = np.nan_to_num(codes - task.rows[:, coded]) / task.scale[coded]
    return steps


def _sampled(wanted: Array, rng: np.random.Generator) -> tuple[Array, ...]:
    """The positions of the wanted entries, or of a random part where a row has too many."""
    if wanted.shape[1] > MOST_PROBES:
        wanted = wanted & (ranks(wanted * rng.random(wanted.shape)) < MOST_PROBES)
    return np.nonzero(wanted)


def _leading_changes(steps: Floats, values: Floats, merits: Floats) -> Floats:
    """For each row, its step with the best 0, 1, 2, 4, ... of the changes that have merit."""
    most = max(1, int((merits > 0).sum(axis=1).max()))
    counts = np.r_[0, 2 ** np.arange(most.bit_length() + 1)][:, None]
    taken = (ranks(merits)[:, None] < counts) & (merits > 0)[:, None]
    return np.where(taken, values[:, None], steps[:, None])
