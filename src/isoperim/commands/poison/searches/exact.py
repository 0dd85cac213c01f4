"""The nearest bad training set, by trying all of them: the attacker of Theorems 4.5 and 4.8."""

import math
from itertools import accumulate, combinations, product

import numpy as np

from isoperim.commands.poison.events import FitOutcome
from isoperim.commands.poison.searches.base import Brief, Judge, substituted
from isoperim.support.arrays import Indices
from isoperim.support.errors import InputError

MOST_FITS = 2_000_000


class Exact:
    """Assumes nothing of the learner, not even that it ignores the order of its rows."""

    def __init__(self, brief: Brief) -> None:
        self.pool, self.cap = brief.problem.pool.tolist(), brief.cap
        size, others = brief.problem.train_size, len(self.pool) - 1
        within = accumulate(math.comb(size, k) * others**k for k in range(self.cap + 1))
        if any(count > MOST_FITS * brief.effort for count in within):
            raise InputError(
                f"The exact search may need over {MOST_FITS * brief.effort:,.0f} fits a trial. "
                "Use fewer rows, a smaller train_size or max_changes, or search='greedy'."
            )

    def propose(
        self, clean: Indices, start: FitOutcome, judge: Judge, random: np.random.Generator
    ) -> Indices | None:
        others = [[row for row in self.pool if row != own] for own in clean]
        candidates = (
            substituted(clean, np.array(places), np.array(rows))
            for count in range(1, self.cap + 1)
            for places in combinations(range(len(clean)), count)
            for rows in product(*(others[place] for place in places))
        )
        return next((training for training in candidates if judge(training).bad), None)
