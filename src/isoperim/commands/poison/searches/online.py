"""`steer` on the space of training sets: each row is kept or replaced before the next is seen."""

import math
from functools import cache

import numpy as np

from isoperim.commands.poison.events import FitOutcome
from isoperim.commands.poison.searches.base import Brief, Judge
from isoperim.commands.poison.steering import CANDIDATES, completions_for, steer
from isoperim.support.arrays import Indices
from isoperim.support.errors import InputError

MOST_FITS = 1_000_000


class Online:
    def __init__(self, brief: Brief) -> None:
        self.problem, self.cap = brief.problem, brief.cap
        size, bad = self.problem.train_size, brief.draws.bad
        self.probability = float(bad.sum() + 0.5) / (len(bad) + 1)  # Never 0 or 1.
        self.completions = math.ceil(brief.effort * completions_for(size, self.probability))
        fits = size * self.completions * min(CANDIDATES + 1, len(self.problem.pool))
        if fits > MOST_FITS:
            raise InputError(
                f"The online search may need {fits:,} fits a trial, and stops at {MOST_FITS:,}. "
                "Use a smaller train_size or effort, or search='greedy'."
            )

    def propose(
        self, clean: Indices, start: FitOutcome, judge: Judge, random: np.random.Generator
    ) -> Indices:
        @cache  # Endings repeat as they get short.
        def is_bad(training: bytes) -> bool:
            return judge(np.frombuffer(training, clean.dtype)).bad

        return steer(
            clean,
            lambda trainings: [is_bad(training.tobytes()) for training in trainings],
            self.problem.draw,
            probability=self.probability,
            completions=self.completions,
            max_changes=self.cap,
            seed=random,
        )
