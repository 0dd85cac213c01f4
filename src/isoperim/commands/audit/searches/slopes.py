"""The slope of one class's lead over another: by autograd, or from differences of scores."""

from collections.abc import Callable

import numpy as np

from isoperim.models.attack_task import AttackTask
from isoperim.support.arrays import Floats, Indices, dots

STRIDE = 1e-3  # Of a feature's range: local, yet well above float32's rounding.
LONG_STRIDE = 0.1
"""For scores that a batch disturbs a little, as quantisation does."""
MOST_PROBES = 1024  # Each costs a call, so wide rows get a sample of features.

Slopes = Callable[[AttackTask, Floats, Indices], tuple[Floats, Floats, Floats]]
"""From steps and a rival class for each row to all scores, the lead to be won, and its slope."""


def by_autograd(task: AttackTask, steps: Floats, rivals: Indices) -> tuple[Floats, Floats, Floats]:
    scores, slopes = task.classifier.gradients(
        task.moved(steps), lambda part, scores: lead_weights(task[part], scores, rivals[part])
    )
    return _finite(
        scores, dots(lead_weights(task, scores, rivals), scores), task.slopes_in(steps, slopes)
    )


def by_differences(rng: np.random.Generator) -> Slopes:
    """One query a feature. Of very many features, each call measures a random part."""

    def slopes_at(
        task: AttackTask, steps: Floats, rivals: Indices
    ) -> tuple[Floats, Floats, Floats]:
        scores = task.classifier.scores(task.moved(steps))
        weights, (lows, highs) = lead_weights(task, scores, rivals), task.room
        free = np.asarray((highs > lows).any(axis=0))
        free[rng.permutation(np.flatnonzero(free))[MOST_PROBES:]] = False
        stride = LONG_STRIDE if task.classifier.alone else STRIDE
        sizes = np.maximum(task.snapped(stride * task.spans), task.grains)
        steps = task.snapped(steps)
        strides = np.where(highs - steps > steps - lows, sizes, -sizes)
        changes, slopes = np.nonzero(np.broadcast_to(free, steps.shape)), np.zeros(steps.shape)
        owners = changes[0]
        probed = task.ask_changed(
            task.classifier.scores, steps, changes, (steps + strides)[changes]
        )
        slopes[changes] = dots(weights[owners], probed - scores[owners]) / strides[changes]
        return _finite(scores, dots(weights, scores), slopes)

    return slopes_at


def lead_weights(task: AttackTask, scores: Floats, rivals: Indices) -> Floats:
    """A target must beat whichever class leads; a label that is to be left, lose to its rival."""
    classes = np.arange(scores.shape[1])
    rivals = task.others(scores).argmax(axis=1) if task.targeted else rivals
    weights = (classes == rivals[:, None]).astype(float) - (classes == task.labels[:, None])
    return np.asarray(-weights if task.targeted else weights)


def _finite(scores: Floats, leads: Floats, slopes: Floats) -> tuple[Floats, Floats, Floats]:
    return scores, np.nan_to_num(leads), np.nan_to_num(slopes, posinf=0, neginf=0)
