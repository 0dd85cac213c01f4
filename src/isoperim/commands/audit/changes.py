"""What the examples change: only what they need to, and which features they lean on."""

import numpy as np

from isoperim.proofs.verification import VerifiedExamples
from isoperim.support.arrays import Floats, Indices, spread

MOST_FEATURES = 256
"""Each feature costs a call for each example, so wider rows are judged by their changes' sizes."""
JUDGED_ROWS = 1024


def tidy(verified: VerifiedExamples) -> None:
    """Undo each change that its example does not need. Under l_inf, searches leave many."""
    task = verified.task
    free = np.flatnonzero(~task.threat.fixed)
    for feature in free if len(free) <= MOST_FEATURES else ():
        changes = np.abs(verified.examples[:, feature] - task.rows[:, feature])
        proposals = verified.examples[which := np.flatnonzero(changes > 0)]
        proposals[:, feature] = task.rows[which, feature]
        verified.consider(which, proposals, source=None)


def exploitation(verified: VerifiedExamples, which: Indices) -> Floats:
    """Each feature's mean share in those examples, by what undoing its change takes from them."""
    which = which[spread(len(which), JUDGED_ROWS)]
    task, steps = verified.task[which], verified.steps(which)
    classifier, changes = task.classifier, np.nonzero(steps)
    shares = np.abs(task.sizes(steps)) / (task.spans if task.metric.counts else 1)
    if which.size and np.count_nonzero(steps.any(axis=0)) <= MOST_FEATURES:
        owners, undone, losses = changes[0], np.zeros(len(changes[0])), np.zeros(steps.shape)
        if classifier.scoring:
            margins = task.margins(classifier.scores(task.moved(steps)))[owners]
            without = task.ask_changed(classifier.scores, steps, changes, undone)
            losses[changes] = np.maximum(margins - task.margins(without, owners), 0)
        else:
            without = task.ask_changed(classifier.predict, steps, changes, undone)
            losses[changes] = ~task.accepts(without, owners) * shares[changes]
        shares = np.where(losses.any(axis=1, keepdims=True), losses, shares)
    totals = shares.sum(axis=1, keepdims=True)
    return np.asarray((shares / np.where(totals, totals, 1)).sum(axis=0) / max(len(which), 1))
