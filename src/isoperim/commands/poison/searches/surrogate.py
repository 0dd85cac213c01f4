"""Moves from a linear model of the survey: which rows were present when the event came near.

This is a datamodel (Ilyas, Park, Engstrom, Leclerc and Madry, 2022). It needs nothing from the
event but its value. A survey is too short to weigh many rows one by one, so coarser models weigh
classes, and directions within classes; retraining decides among their moves.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from sklearn.linear_model import RidgeCV

from isoperim.commands.poison.clean_draws import CleanDraws
from isoperim.commands.poison.events import FitOutcome
from isoperim.commands.poison.retraining import Problem
from isoperim.commands.poison.searches.base import MOST_NOISE, Move, leading
from isoperim.commands.poison.searches.views import View
from isoperim.geometry.components import principal_components
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.threads import row_blocks

DIRECTIONS = 8
DIRECTION_ROWS = 2048
PENALTIES = np.logspace(-2, 2, 9)
SHORTLIST = 256


class SurrogateGuide:
    def __init__(self, problem: Problem, draws: CleanDraws, view: View) -> None:
        usable = np.isfinite(draws.closeness)
        trainings, closeness = draws.trainings[usable], draws.closeness[usable]
        self.effects = [np.zeros(len(problem.rows))]
        if len(np.unique(closeness)) > 1:
            self.effects = [
                _effects(basis, trainings, closeness) for basis in _bases(problem, view)
            ]
        pool = np.random.default_rng(0).permutation(problem.pool)  # So that ties favour no class.
        self.shortlists = [
            pool[np.argsort(-effect[pool], kind="stable")[:SHORTLIST]] for effect in self.effects
        ]

    def moves(
        self, training: Indices, outcome: FitOutcome, size: int, random: np.random.Generator
    ) -> Iterator[Move]:
        while True:
            for model in random.permutation(len(self.effects)):
                weights, shortlist = np.exp(self.effects[model]), self.shortlists[model]
                noise = random.uniform(0, MOST_NOISE)
                kinds = int(random.integers(size)) + 1
                rows = shortlist[leading(weights[shortlist], kinds, noise, random)]
                yield leading(1 / weights[training], size, noise, random), np.resize(rows, size)


def _bases(problem: Problem, view: View) -> Iterator[sparse.csr_array]:
    """Ways to describe a row: by class, by class and leading principal components, by number."""
    count, random = len(problem.rows), np.random.default_rng(0)
    sample = random.permutation(problem.pool)[:DIRECTION_ROWS]
    components = principal_components(view(problem.rows[sample]), random)
    axes = components.axes[:DIRECTIONS].T
    parts = row_blocks(*problem.rows.shape)
    scores = np.concatenate([(view(problem.rows[p]) - components.mean) @ axes for p in parts])
    ones = np.ones((count, 1))
    yield _by_group(problem.codes, ones)
    yield _by_group(problem.codes, np.hstack([ones, scores / (scores[:, 0].std() or 1)]))
    yield _by_group(np.arange(count), ones)


def _by_group(groups: Indices, values: Array) -> sparse.csr_array:
    """Each row's values, in the block of columns that belongs to its group."""
    count, width = values.shape
    columns = groups[:, None] * width + np.arange(width)
    return sparse.csr_array((values.ravel(), columns.ravel(), np.arange(count + 1) * width))


def _effects(basis: sparse.csr_array, trainings: Indices, closeness: Floats) -> Floats:
    """Each row's effect on closeness, in standard deviations of all the effects."""
    draws, size = trainings.shape
    counts = sparse.csr_array(
        (np.ones(trainings.size), trainings.flatten(), np.arange(draws + 1) * size),
        shape=(draws, basis.shape[0]),
    )
    ridge = RidgeCV(size * PENALTIES).fit(counts @ basis, closeness)
    effects = basis @ ridge.coef_
    return np.asarray(np.clip(effects / (effects.std() or 1), -50, 50))
