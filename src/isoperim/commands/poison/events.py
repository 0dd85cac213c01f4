"""Bad events: what the attacker wants to be true of the trained model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from isoperim.models.learner import Model
from isoperim.support.arrays import Array, Floats, Indices


@dataclass(frozen=True, eq=False)
class FitOutcome:
    """What one training set led to."""

    bad: bool
    closeness: float
    """Rises as the event comes nearer. It only guides the search."""
    chances: Floats
    """The model's class probabilities on the rows that the event watches."""
    model: Model | None
    """None if the learner raised."""


@dataclass(frozen=True, eq=False)
class Mistakes:
    """More than `allowed` of some held-out rows are misclassified. A target is one row and 0."""

    rows: Array
    codes: Indices
    allowed: int

    def judge(self, model: Model) -> FitOutcome:
        mistakes = np.count_nonzero(model.predict(self.rows) != self.codes)
        chances = model.chances(self.rows)
        closeness = mistakes + doubts(chances, self.codes).sum()
        return FitOutcome(bool(mistakes > self.allowed), float(closeness), chances, model)


@dataclass(frozen=True, eq=False)
class Predicate:
    """The user's test of a trained predictor returns True, or a number above 0."""

    test: Callable[[Any], Any]
    rows = ()  # It watches none.

    def judge(self, model: Model) -> FitOutcome:
        value = float(np.asarray(self.test(model.predictor)).item())
        if np.isnan(value):
            raise ValueError("the event returned NaN")
        return FitOutcome(value > 0, value, np.empty((0, len(model.learner.classes))), model)


Event = Mistakes | Predicate


def doubts(chances: Array, codes: Indices) -> Array:
    """The best rival's share of its contest with each row's own class: above 1/2 is a mistake.

    >>> doubts(np.array([[0.6, 0.2, 0.2]]), np.array([0]))
    array([0.25])
    """
    is_own = np.arange(chances.shape[1]) == codes[:, None]
    rival = np.where(is_own, 0, chances).max(axis=1)
    return np.asarray(rival / np.maximum(rival + chances[is_own], np.finfo(chances.dtype).tiny))
