"""Shortest steps from slopes.

Each round replaces the model by a plane, finds the cheapest step across that plane, and moves part
of the way to it. The planes are those of DeepFool (Moosavi-Dezfooli et al., 2016) and FAB (Croce
and Hein, 2020); the shrinking moves are those of Frank and Wolfe. Rival classes race, and the
slower ones drop out.
"""

from collections.abc import Sequence

import numpy as np

from isoperim.commands.audit.searches.slopes import Slopes
from isoperim.models.attack_task import AttackTask
from isoperim.models.steps import Shortest, to_the_ends
from isoperim.support.arrays import Floats, Indices, dots, ranks

FIRST_MOVE, LAST_MOVE = 0.45, 0.1  # Long moves explore, and short ones settle.
OVERSHOOT = 0.05  # A step to the linear boundary itself often falls short.
MEMORY = 0.5  # Averaging slopes stops a zigzag between a network's pieces.
CORRECTION = 3  # A cap, or short moves would be thrown far back.

Stages = Sequence[tuple[int, int]]
"""For each stage of the race, how many rivals stay in it and for how many rounds."""


def descend(
    task: AttackTask,
    known: Floats,
    slopes_at: Slopes,
    stages: Stages,
    origins: Floats | None = None,
) -> Floats:
    """Improve on the `known` steps, from the rows themselves or from the steps `origins`."""
    origins = np.zeros(task.rows.shape) if origins is None else origins
    scores = task.others(task.classifier.scores(task.rows))
    field = 1 if task.targeted else min(stages[0][0], scores.shape[1] - 1)
    rivals = np.argsort(-scores, kind="stable")[:, :field].ravel()
    steps, prospects = origins.repeat(field, 0), np.zeros(len(rivals))
    moves = np.geomspace(FIRST_MOVE, LAST_MOVE, sum(rounds for _, rounds in stages))
    best = Shortest(task, known)
    for count, rounds in stages:
        order = np.argsort(prospects.reshape(len(task), -1), kind="stable")
        kept = (order[:, :count] + order.shape[1] * np.arange(len(task))[:, None]).ravel()
        rivals, racers = rivals[kept], task.repeated(len(kept) // len(task))
        steps, prospects = _rounds(racers, slopes_at, rivals, steps[kept], moves[:rounds], best)
        moves = moves[rounds:]
    # The last step may stop just short of the boundary.
    for stretch in (1.001, 1.01, 1.1):
        best.try_out(np.clip(steps * stretch, *racers.room))
    return best.steps


def _rounds(
    task: AttackTask,
    slopes_at: Slopes,
    rivals: Indices,
    steps: Floats,
    moves: Floats,
    best: Shortest,
) -> tuple[Floats, Floats]:
    """The steps after these moves, and an estimate of how far each has to go in all."""
    metric = task.metric
    normals, excess = np.zeros(0), np.full(len(task), OVERSHOOT)
    for move in moves:
        scores, leads, slopes = slopes_at(task, steps, rivals)
        reached = task.margins(scores) > 0
        best.offer(steps, reached)
        normals = MEMORY * normals + (1 - MEMORY) * slopes if normals.size else slopes
        gained = dots(normals, steps)
        # Aiming a little past the plane keeps some rounds on its far side.
        excess = np.clip(excess * np.where(reached, 0.6, 1.3), 1e-3, 1)
        share = move if steps.any() else 1
        gains = gained - leads * min(CORRECTION, 1 / share)
        aims = metric.cheapest_steps(normals, gains + excess * np.abs(gains), task.room)
        known = best.lengths.repeat(len(task) // len(best.lengths))[:, None]
        if not metric.adds_up:  # Where the model is flat, the plane lies much too far off.
            aims = np.clip(aims, -known, known)
        steps = steps + share * (aims - steps)
        if metric.counts:  # A blend is not sparse, so its largest entries are tried alone.
            order, ends = ranks(np.abs(steps) / task.spans), to_the_ends(task, steps)
            counts = known - 1, np.count_nonzero(aims, axis=1)[:, None], np.floor(known * 0.7)
            best.try_out(np.stack([ends * (order < count) for count in counts], axis=1))
    planned = dots(normals, steps)
    needed = task.lengths(steps) * (gained - leads)
    return steps, np.divide(needed, planned, out=np.full(len(task), np.inf), where=planned > 0)
