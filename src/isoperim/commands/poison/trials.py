"""Trials: a search proposes, and one routine here decides whether it succeeded."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from isoperim.commands.poison.events import Event
from isoperim.commands.poison.result import Trial
from isoperim.commands.poison.retraining import Retrainer
from isoperim.commands.poison.searches.base import PoisonSearch, changes, substituted
from isoperim.support.arrays import Indices


def run_trial(
    search: PoisonSearch, event: Event, cap: int, retrainer: Retrainer, seed: np.random.SeedSequence
) -> Trial:
    random = np.random.default_rng(seed)
    clean = retrainer.problem.draw(random, 1)[0]
    judge = partial(retrainer.outcome, event=event)
    start = judge(clean)
    proposal = clean if start.bad else search.propose(clean.copy(), start, judge, random)
    if proposal is None:
        return Trial(clean, clean, "not found")
    if not verified(retrainer, event, clean, proposal, cap):
        return Trial(clean, clean, "not confirmed")
    return Trial(clean, proposal, "success")


def verified(
    retrainer: Retrainer, event: Event, clean: Indices, poisoned: Indices, cap: int
) -> bool:
    """The size is kept, all rows are the pool's, the cap holds, and a fresh model is bad.

    Labels are correct because retraining looks each one up by the row's number.
    """
    return (
        poisoned.shape == clean.shape
        and bool(np.isin(poisoned, retrainer.problem.pool).all())
        and changes(clean, poisoned) <= cap
        and retrainer.outcome(poisoned, event).bad
    )


def within_mean(trials: Sequence[Trial], mean_budget: float) -> list[Trial]:
    """Give up the costliest attacks until the mean over all trials is within the budget."""
    costs = np.array([trial.changes for trial in trials])
    order = np.argsort(costs, kind="stable")
    dropped = order[costs[order].cumsum() / len(trials) > mean_budget]
    return [
        replace(trial, poisoned=trial.clean, status="over budget") if n in dropped else trial
        for n, trial in enumerate(trials)
    ]


def run_control(
    event: Event,
    budgets: Sequence[int],
    retrainer: Retrainer,
    job: tuple[Trial, np.random.SeedSequence],
) -> list[bool]:
    """For each budget, whether as many random substitutions leave the trial's clean set bad."""
    trial, seed = job
    if trial.success and not trial.changes:  # Like the searches, it leaves a bad set alone.
        return [True] * len(budgets)
    random = np.random.default_rng(seed)
    places, rows = random.permutation(len(trial.clean)), retrainer.problem.draw(random, 1)[0]
    return [
        budget > 0
        and retrainer.outcome(substituted(trial.clean, places[:budget], rows[:budget]), event).bad
        for budget in budgets
    ]
