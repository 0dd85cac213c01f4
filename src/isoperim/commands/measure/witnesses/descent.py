"""Gradient descent on a witness's excess, shared by the families that have gradients.

The excess is least where the scores leave the widest gap between the rank at which the region ends
and the rank at which its band ends. So each step lowers the scores of rows ranked near the first,
and raises those ranked near the second. Weights on ranks need no tuning to the data's scale, and
rows ranked far above the band can be left out.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import ndtr, ndtri

from isoperim.commands.measure.witnesses.task import Part, Target
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.threads import checkpoint

BATCH = 2048
RANKING_INTERVAL = 10  # Ranking takes a pass over all rows, and a step does not.
# Ranks are in probits, so that one width suits any risk.
WIDTH = 0.1
WEIGHTED_ROWS = 80


class Trainee(ABC):
    """A witness in training, which knows the training rows by number."""

    @abstractmethod
    def scores(self, rows: Indices | slice) -> Array: ...

    @abstractmethod
    def step(self, rows: Indices, weights: Array, pace: float) -> None:
        """Move so as to lower the weighted sum of the scores of `rows`."""


def descend(
    trainee: Trainee, part: Part, target: Target, steps: int, random: np.random.Generator
) -> None:
    """Train on `part`, which is a leading slice of the rows that `trainee` knows."""
    pressure = 0.0
    for step in range(steps):
        checkpoint()
        if step % RANKING_INTERVAL == 0:
            scores = trainee.scores(slice(len(part)))
            order = np.argsort(scores)
            excess = float(target.costs(scores[order][None])[0])
            inner, outer = rank_weights(len(part), target.risk, excess)
            active = order[: len(inner)]
            if part.surplus is not None:
                surplus = part.surplus[order[: int(np.ceil(target.high * len(part)))]]
                shortfall = 2 * surplus.std() / np.sqrt(len(surplus)) - surplus.mean()
                pressure = max(0.0, pressure + 2 * shortfall / (part.surplus.std() + 1e-12))
        rows = active if len(active) <= BATCH else random.choice(active, BATCH, replace=False)
        rows = rows[np.argsort(trainee.scores(rows))]
        places = ((np.arange(len(rows)) + 0.5) * len(active) / len(rows)).astype(np.intp)
        pull, push = (weights[places] / weights[places].sum() for weights in (inner, outer))
        if part.surplus is not None:  # Trade certain rows at the region's edge for uncertain ones.
            edge = part.surplus[rows] - pull @ part.surplus[rows]
            pull = pull * (1 + pressure * edge / (part.surplus.std() + 1e-12))
        weights = (pull - push).astype(np.float32)
        felt = np.abs(weights) > 0.02 * np.abs(weights).max()
        trainee.step(rows[felt], weights[felt], 1 - 0.95 * step / steps)


def rank_weights(count: int, risk: float, excess: float) -> tuple[Floats, Floats]:
    """Bells over ranks round the region's end and the band's, as far as the second reaches."""
    inner, outer = ndtri([risk, min(risk + excess, 1 - (1 - risk) / 4)])
    # Where rows are few, narrow bells would chase noise.
    for_rows = WEIGHTED_ROWS / (count * np.exp(-(inner**2) / 2))
    width = float(np.clip(for_rows, WIDTH, 4 * WIDTH))
    # Bells that overlap cancel. Both give way, or the gap that they open would lie beyond the band.
    middle, gap = (inner + outer) / 2, max(outer - inner, 2 * width)
    inner, outer = middle - gap / 2, middle + gap / 2
    ranks = ndtri((np.arange(np.ceil(count * ndtr(outer + 3 * width))) + 0.5) / count)
    low, high = (np.exp(-0.5 * ((ranks - end) / width) ** 2) + 1e-12 for end in (inner, outer))
    return low, high
