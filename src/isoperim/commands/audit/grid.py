"""Examples that survive saving: whole pixels, verified as such."""

from dataclasses import replace

import numpy as np

from isoperim.commands.audit.schedule import Attacker
from isoperim.models.attack_task import AttackTask
from isoperim.proofs.verification import VerifiedExamples
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.threads import parallel_map, row_blocks
from isoperim.threat.applied import Threat

LONGER = (1, 1.05, 1.2, 1.5, 2.5, 5)
"""Rounding weakens a step, so it is tried at these multiples of its length."""
MOST_STRETCH, HALVINGS = 64, 12


def on_grid(
    found: VerifiedExamples, wanted: Array, whole: Threat, attacker: Attacker
) -> VerifiedExamples:
    """`whole` is the task's threat with whole pixels. A nearer example is also given to `found`."""
    task = replace(found.task, threat=whole)
    grid = VerifiedExamples(task, task.labels, found.unrounded)
    rows = np.flatnonzero(np.isfinite(found.distances) & wanted)
    radii, grain = attacker.asked.radii, task.grains[task.grains > 0].min()

    def attempt(which: Indices, lengths: Floats, radius: float | None) -> None:
        if which.size:
            steps = _rounded(task[which], found.steps(which), lengths)
            grid.consider(which, task[which].moved(steps), "rounding", radius)

    def settle(part: slice) -> None:
        left, tried = rows[part], np.zeros(part.stop - part.start)
        for factor in LONGER if attacker.asked.minimal else ():
            lengths = found.distances[left] * factor
            if not task.metric.adds_up:
                lengths = np.maximum(np.ceil(lengths / grain - 1e-3) * grain, tried + grain)
            attempt(left, lengths, None)
            failed = np.isinf(grid.distances[left])
            left, tried = left[failed], lengths[failed]
        for eps in radii:
            own = rows[part][lost(eps)[rows[part]]]
            attempt(own, np.full(len(own), eps), eps)

    def lost(eps: float) -> Array:
        return np.asarray((found.distances <= eps) & (grid.distances > eps * (1 + 1e-4)))

    parts = row_blocks(len(rows), 4 * task.rows.shape[1])
    list((parallel_map if task.classifier.adapter.concurrent else map)(settle, parts))
    for eps in (own for own in radii if own >= grain * (1 - 1e-6)):
        attacker.retry(grid, eps, lost(eps) & wanted)
    nearer = np.flatnonzero(grid.distances < found.distances * (1 - 1e-4))
    found.consider(nearer, grid.examples[nearer], "rounding")
    return grid


def _rounded(task: AttackTask, steps: Floats, lengths: Floats) -> Floats:
    """Whole steps in the same directions, as long as may be within the lengths."""
    grains = np.where(task.grains, task.grains, 1)
    levels = (steps / grains).astype(np.float32)
    if task.metric.counts:
        return np.asarray(np.copysign(np.ceil(np.abs(levels)), levels) * grains)
    factors = lengths / task.metric.length(steps)
    if not task.metric.adds_up:
        most = np.floor(lengths[:, None] / grains + 1e-3)
        return np.asarray(np.clip(np.round(levels * factors[:, None]), -most, most) * grains)
    lows, highs = ((end / grains).astype(np.float32) for end in task.room)
    sizes = grains.astype(np.float32)

    def stretched(by: Floats) -> Floats:
        return np.asarray(np.clip(np.round(levels * by[:, None].astype(np.float32)), lows, highs))

    low, high = factors / 2, factors * MOST_STRETCH
    for _ in range(HALVINGS):
        middle = np.sqrt(low * high)
        fits = task.metric.length(stretched(middle) * sizes) <= lengths * (1 - 1e-6)
        low, high = np.where(fits, middle, low), np.where(fits, high, middle)
    return np.asarray(stretched(low) * grains)
