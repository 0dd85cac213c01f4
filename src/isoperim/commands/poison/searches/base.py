"""What every search is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from isoperim.commands.poison.clean_draws import CleanDraws
from isoperim.commands.poison.events import FitOutcome
from isoperim.commands.poison.retraining import Problem
from isoperim.support.arrays import Array, Indices

MOST_NOISE = 0.6

Move = tuple[Indices, Indices]
"""Places in a training set, and the rows to put there."""
Judge = Callable[[Indices], FitOutcome]
"""Trains on a training set and judges the model."""


@dataclass(frozen=True, eq=False)
class Brief:
    problem: Problem
    draws: CleanDraws
    cap: int
    """The most substitutions that a trial may make."""
    effort: float


class PoisonSearch(Protocol):
    """Built from a `Brief` once for each event, and then used for all of its trials."""

    def propose(
        self, clean: Indices, start: FitOutcome, judge: Judge, random: np.random.Generator
    ) -> Indices | None:
        """A bad training set near `clean`, whose own outcome is `start`; None if none is found."""


def changes(clean: Indices, poisoned: Indices) -> int:
    return int(np.count_nonzero(clean != poisoned))


def substituted(training: Indices, places: Indices, rows: Indices) -> Indices:
    changed = training.copy()
    changed[places] = rows
    return changed


def leading(scores: Array, count: int, noise: float, random: np.random.Generator) -> Indices:
    """The places of the `count` highest scores, after each is scaled by a random factor."""
    return np.argsort(-scores * random.lognormal(0, noise, len(scores)), kind="stable")[:count]
