"""Whether a model's answer for a row depends on chance, or on the rest of its batch.

Rows of the data seldom show it, but adversarial examples lie at the boundary, where it decides.
"""

from dataclasses import replace

import numpy as np

from isoperim.models.attack_task import AttackTask
from isoperim.models.classifier import Classifier
from isoperim.models.steps import tightened
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError

NEARNESS = 1e-3
"""How far from the boundary the probes lie, as a share of the way between two rows."""
ROUNDING = 1e-4
"""Scores that differ by less than this share of their spread differ by the order of sums."""
SMALL_BATCH, WIDE = 4, 1 << 14
MOST_CHANGED = 0.2  # Quantising changes few labels; batch statistics change many.


def steadied(task: AttackTask) -> Classifier:
    """The goal's classifier, set to verify each row alone if batches matter. Refuses chance."""
    classifier = task.classifier
    if classifier.adapter.structure.steady:
        return classifier
    # Scores show it anywhere, and a call on wide rows is dear.
    hidden = not classifier.scoring or task.rows.shape[1] <= WIDE
    probes = np.concatenate([task.rows, *(_beside_the_boundary(task) if hidden else ())])
    if _differ(classifier, probes, None):
        raise InputError(
            "The model gives different answers for the same rows, so no example can be verified. "
            "Switch off its randomness, such as dropout or added noise."
        )
    if not _differ(classifier, probes, SMALL_BATCH if hidden else 1):
        return classifier
    alone = replace(classifier, alone=True)
    if np.mean(alone.decide(task.rows) != task.labels) > max(MOST_CHANGED, 2 / len(task)):
        raise InputError(
            "The model's label for a row often depends on the other rows in its batch. Put batch "
            "normalisation in evaluation mode, and fit any scaling beforehand."
        )
    return alone


def _beside_the_boundary(task: AttackTask) -> list[Array]:
    """Points just before and just after the label changes, on the way from one row to another."""
    others = task.labels[:, None] != task.labels
    partners = (others * np.random.default_rng(0).random(others.shape)).argmax(axis=1)
    ways = np.clip(task.steps_to(task.rows[partners]), *task.room)
    crossing = task.reached(ways)
    if not crossing.any():
        return []
    task, ways = task[crossing], ways[crossing]
    steps = tightened(task, ways, cut=lambda _, steps, shares: steps * shares[:, None])
    return [task.moved(steps + side * NEARNESS * ways) for side in (-1, 1)]


def _differ(classifier: Classifier, rows: Array, batch: int | None) -> bool:
    """Whether the rows get other answers the second time, in batches of this size."""
    if classifier.scoring:
        first, second = classifier.scores(rows), classifier.scores(rows, batch)
        leads = [scores - scores.max(axis=1, keepdims=True) for scores in (first, second)]
        if np.abs(leads[0] - leads[1]).max() > ROUNDING * np.abs(leads[0]).max():
            return True
    return bool((classifier.predict(rows) != classifier.predict(rows, batch)).any())
