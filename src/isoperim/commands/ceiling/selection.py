"""Training rows propose, and validation rows choose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from isoperim.commands.ceiling.certification import Certifier
from isoperim.commands.ceiling.cores import Fitted
from isoperim.commands.ceiling.families.lesson import Lesson, Recipe
from isoperim.commands.ceiling.families.methods import FAMILIES, PLAIN, STEADY
from isoperim.data.splits import cut_near
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.errors import InputError
from isoperim.support.threads import parallel_map, thread_count, thread_limit

FOLDS, ENOUGH_ROWS, WIDE_ROWS = 5, 4000, 2000
"""Narrow rows validate a fold at a time until so many have. Wide ones have one fold, of so many."""
TRIAL_EFFORT = 0.4
"""Of narrow rows, a fold gets this share of the work that the winner then gets."""
DROPPED, LEADS = 2.0, {STEADY: 1.0, PLAIN: 0.25}
"""In standard errors: so far behind, a candidate is dropped; so far ahead, it beats those named."""


@dataclass(frozen=True, eq=False)
class Choice:
    method: str
    fitted: Fitted
    validation: dict[str, float]
    """Each family's least certified error on the first fold, which all of them meet."""


@dataclass(eq=False)
class _Candidate:
    method: str
    recipe: Recipe
    failing: Array
    fitted: Fitted | None = None


def chosen(lesson: Lesson, clusters: Indices, families: Sequence[str]) -> Choice:
    """`clusters` has each row's, with the rows of one together."""
    field = [
        _Candidate(name, recipe, np.empty(0))
        for name in families
        for recipe in FAMILIES[name](lesson)
    ]
    if not field:
        raise InputError(
            f"The rows have too many values or classes for the method {families[0]!r}. Choose "
            "another method= (--method)."
        )
    folds = _folds(lesson, clusters)
    if len(field) == 1 or not folds:
        first = next((own for own in field if own.method == "linear"), field[0])
        return Choice(first.method, first.recipe(lesson), {})
    validation: dict[str, float] = {}
    for fold in folds:
        fitting, weights = (
            lesson[np.delete(np.arange(len(lesson)), fold)],
            lesson[: fold.stop].weights,
        )
        fitting = fitting if lesson.wide else replace(fitting, effort=TRIAL_EFFORT * lesson.effort)

        def validate(own: _Candidate, fitting: Lesson = fitting, fold: slice = fold) -> None:
            own.fitted = own.recipe(fitting)
            own.failing = np.r_[own.failing, _failing(own.fitted, lesson[fold])]

        with thread_limit(thread_count() if lesson.wide else 1):  # Python is the limit otherwise.
            parallel_map(validate, field)
        ranked = sorted(field, key=lambda own: own.failing @ weights)
        for own in ranked if fold is folds[0] else ():
            validation.setdefault(own.method, float(np.average(own.failing, weights=weights)))
        field = [own for own in field if _lead(ranked[0], own, weights) <= _slack(own)]
        if len(field) == 1:
            break
    best = ranked[0]
    for tier, lead in LEADS.items():
        steadier = next((own for own in ranked if own.method in tier), best)
        best = best if _lead(best, steadier, weights) > lead else steadier
    assert best.fitted
    if lesson.wide and folds[0].stop < len(lesson) / 10:
        return Choice(best.method, best.fitted, validation)
    # The last fold's classifier stands by, in case training on all rows goes worse.
    both = best.recipe(lesson), best.fitted
    some = lesson[: 2 * ENOUGH_ROWS] if folds[0].stop < ENOUGH_ROWS / 2 else lesson[-ENOUGH_ROWS:]
    fitted = min(both, key=lambda own: _failing(own, some) @ some.weights)
    return Choice(best.method, fitted, validation)


def _folds(lesson: Lesson, clusters: Indices) -> list[slice]:
    size = min(len(lesson) / FOLDS, WIDE_ROWS if lesson.wide else ENOUGH_ROWS)
    count = 1 if lesson.wide else min(FOLDS, round(ENOUGH_ROWS * min(lesson.effort, 1) / size))
    count = min(count, max(1, round(FOLDS * lesson.effort)))
    ends = np.unique([cut_near(clusters, round(size * n)) for n in range(max(count, 1) + 1)])
    return [slice(a, b) for a, b in pairwise(ends) if b - a < len(lesson)]


def _failing(fitted: Fitted, lesson: Lesson) -> Array:
    certifier = Certifier(fitted, lesson.classes, lesson.threat, lesson.eps)
    return certifier(lesson.rows, lesson.codes).failing(lesson.eps)


def _slack(own: _Candidate) -> float:
    """How far behind it may be. One that would have to win clearly is given up sooner."""
    return DROPPED - LEADS[STEADY] * (own.method not in STEADY)


def _lead(first: _Candidate, second: _Candidate, weights: Floats) -> float:
    """By how many standard errors the first fails less, on the same rows."""
    gains = (second.failing - first.failing) * weights
    return float(gains.sum() / max(np.linalg.norm(gains), 1e-300))
