"""Moves from a soft nearest-neighbour vote: take a watched row's friends, and add its rivals.

A row's pull on a prediction is taken to be its share of that vote, times how much the current model
has still to learn from it. That is the shape of an influence function (Koh and Liang, 2017), with
the vote in place of the inverse Hessian, so it needs nothing from the learner but predictions.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from isoperim.commands.poison.events import FitOutcome, Mistakes, doubts
from isoperim.commands.poison.retraining import Problem
from isoperim.commands.poison.searches.base import MOST_NOISE, Move, leading
from isoperim.commands.poison.searches.views import View
from isoperim.geometry.distances import Anchors
from isoperim.geometry.metrics import L2
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.threads import parallel_map, row_blocks

MOST_PAIRS = 16_000_000  # Bounds the table of distances to watched rows.
MOST_WATCHED = 512
RIVALS = 256
SHARPNESS = 6.0  # How fast a row's vote fades with distance.
FLOOR = 0.02
"""The least weight of a row that the model is sure about."""
VOTE_ALONE = 0.3
"""The share of moves that leave out what the model says."""
TINY = 1e-30


class NeighbourGuide:
    def __init__(self, problem: Problem, event: Mistakes, usual: Floats, view: View) -> None:
        self.watched = slice(max(1, min(MOST_WATCHED, MOST_PAIRS // len(problem.rows))))
        self.codes, self.usual = event.codes[self.watched], usual[self.watched]
        votes = _votes(problem, view, event.rows[self.watched])
        self.friendly = np.where(problem.codes[:, None] == self.codes, votes, 0)
        hostile = (votes - self.friendly)[problem.pool]
        promise = (hostile / votes[problem.pool].sum(axis=0)).sum(axis=1)
        nearest = np.argsort(-promise, kind="stable")[:RIVALS]
        self.rivals, self.hostile = problem.pool[nearest], hostile[nearest]
        self.rival_rows, self.rival_codes = problem.rows[self.rivals], problem.codes[self.rivals]

    def moves(
        self, training: Indices, outcome: FitOutcome, size: int, random: np.random.Generator
    ) -> Iterator[Move]:
        support = self.friendly[training]
        own_vote = support.sum(axis=0) + TINY
        chances = (outcome.chances[self.watched] + self.usual / 2).astype(np.float32)
        doubt = doubts(chances, self.codes)
        at_stake = np.where(doubt > 0.5, FLOOR, 1).astype(np.float32)  # A lost row matters little.
        losses = support @ (at_stake * (np.minimum(doubt, 0.5) + FLOOR) / own_vote)
        rivalry = chances.T[self.rival_codes]
        by_vote = at_stake * self.hostile / (self.hostile + own_vote)
        by_class = by_vote * (np.sqrt(rivalry / (rivalry.max() or 1)) + 0.1)
        gains = by_vote.sum(axis=1), (by_class * (self._unlearnt(outcome) + FLOOR)).sum(axis=1)
        while True:
            noise = random.uniform(0, MOST_NOISE)
            # Voters need several copies of a rival, while a smooth model soon learns one.
            copies = (1, 3, size, size)[random.integers(4)]
            gain = gains[0] if random.random() < VOTE_ALONE else gains[1]
            rivals = self.rivals[leading(gain, size, noise, random)]
            yield leading(losses, size, noise, random), np.resize(rivals.repeat(copies), size)

    def _unlearnt(self, outcome: FitOutcome) -> Floats | float:
        """How far the model takes each rival for each watched row's class."""
        if outcome.model is not None:
            with suppress(Exception):  # It may raise on these rows and not on the event's.
                return outcome.model.chances(self.rival_rows)[:, self.codes]
        return 0.0


def _votes(problem: Problem, view: View, watched: Array) -> Array:
    """Each row's weight in the vote on each watched row, on the scale of that row's neighbours."""
    anchors = Anchors(view(watched), L2)
    parts = row_blocks(*problem.rows.shape)
    squares = np.concatenate(
        parallel_map(lambda p: anchors.distances(view(problem.rows[p])), parts)
    )
    squares **= 2
    scale = np.quantile(squares[problem.pool], min(1, 5 / problem.train_size), axis=0)
    scale = np.where(scale > 0, scale, squares.mean(axis=0) + 1e-30)
    return np.asarray(np.exp(-np.minimum(SHARPNESS * squares / scale, 60)), dtype=np.float32)
