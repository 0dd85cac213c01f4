"""Whether a model's scores change gradually, and whether its gradients say how."""

from dataclasses import replace

import numpy as np

from isoperim.commands.audit.searches.slopes import LONG_STRIDE, STRIDE, by_autograd, lead_weights
from isoperim.models.attack_task import AttackTask
from isoperim.support.arrays import Array, Floats, dots

LINE_POINTS = 5
MANY_FEATURES = 64
"""With more, a random line rises so little that a deep network's kinks, or rounding, drown it."""
UPHILL_STRIDES = (2.5e-4, 4e-3, 3e-5, 3e-2)
"""Of a feature's range. Short ones suit a deep network, and long ones half precision."""
TOLERANCE, MOST_ROWS = 3, 0.75
"""A gradient must foretell the rise to within this factor, on this share of rows."""


def examine(task: AttackTask, rng: np.random.Generator) -> tuple[bool, bool]:
    """Whether scores vary smoothly along short lines, and whether autograd tells how they do."""
    if task.classifier.differentiable:  # A network takes fractions as they come.
        task = replace(task, threat=task.threat.with_fractions())
        if task.rows.shape[1] > MANY_FEATURES and leads_uphill(task, UPHILL_STRIDES[:3]):
            return True, True
    nudges = np.clip(rng.uniform(-STRIDE, STRIDE, task.rows.shape) * task.spans, *task.room)
    nudges = task.snapped(nudges / (LINE_POINTS - 1)) * (LINE_POINTS - 1)
    if task.lumpy and not nudges.any():  # No line is short, and differences are worth a try.
        return True, False
    line = [
        task.classifier.scores(task.moved(share * nudges))
        for share in np.linspace(0, 1, LINE_POINTS)
    ]
    rivals = task.others(line[0]).argmax(axis=1)
    weights = lead_weights(task, line[0], rivals)
    rises = np.nan_to_num(np.diff([dots(weights, scores) for scores in line], axis=0))
    total = rises.sum(axis=0)
    smooth = bool(np.mean(np.ptp(rises, axis=0) < np.abs(total) / LINE_POINTS) >= 0.5)
    if not (smooth and task.classifier.differentiable):
        return smooth, False
    expected = dots(by_autograd(task, nudges / 2, rivals)[2], nudges)
    return smooth, bool(np.mean(np.abs(expected - total) < np.abs(total) / 2) >= 0.5)


def leads_uphill(task: AttackTask, strides: tuple[float, ...] = UPHILL_STRIDES) -> bool:
    """Whether a step along the gradient's signs, at one of the strides, gains what it promises."""
    rivals = task.others(task.classifier.scores(task.rows)).argmax(axis=1)
    scores, leads, slopes = by_autograd(task, np.zeros(task.rows.shape), rivals)
    weights, kept = lead_weights(task, scores, rivals), np.zeros(len(task), bool)
    for stride in strides if slopes.any() else ():
        points = task.moved(np.sign(slopes) * np.maximum(stride * task.spans, task.grains))
        rises = dots(weights, task.classifier.scores(points)) - leads
        kept |= _alike(rises, dots(slopes, task.steps_to(points)))
        if kept.mean() >= MOST_ROWS:
            return True
    return False


def outclimbs(through: AttackTask, plain: AttackTask) -> bool:
    """Whether gradients that pass a model's steps gain far more, over a long way, than its own.

    A model's own may be true nearby, and yet see only a side path that hardly matters.
    """
    rivals, still = (
        plain.others(plain.classifier.scores(plain.rows)).argmax(axis=1),
        np.zeros(plain.rows.shape),
    )
    (scores, leads, own), (*_, other) = (by_autograd(t, still, rivals) for t in (plain, through))
    if np.mean(np.sign(own) != np.sign(other)) < 0.01:
        return False
    weights = lead_weights(plain, scores, rivals)
    gains = [
        np.mean(dots(weights, plain.classifier.scores(plain.moved(way * plain.spans))) - leads)
        for way in (LONG_STRIDE * np.sign(own), LONG_STRIDE * np.sign(other))
    ]
    return bool(gains[1] > 1.5 * max(gains[0], 0))


def _alike(found: Floats, promised: Floats) -> Array:
    return np.asarray((promised < TOLERANCE * found) & (found < TOLERANCE * promised))
