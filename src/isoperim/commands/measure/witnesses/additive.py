"""A learned function of each feature, added up, for l1 and l0.

Under l1 each function is piecewise linear with slopes from -1 to 1. Under l0 each is a step
function with values from 0 to 1, so that changing one feature moves the sum by at most 1. Balls of
either metric are special cases.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from isoperim.commands.measure.witnesses.base import Candidate, Witness, counted
from isoperim.commands.measure.witnesses.descent import Trainee, descend
from isoperim.commands.measure.witnesses.starts import distinct
from isoperim.commands.measure.witnesses.task import Target, Task
from isoperim.geometry.components import centred
from isoperim.geometry.distances import Anchors
from isoperim.geometry.metrics import L0, L1, Metric
from isoperim.support.adam import Adam
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.jit import kernel
from isoperim.support.progress import progress
from isoperim.support.threads import blocks, parallel_map, row_blocks

KNOTS = 16
SAMPLE_ROWS = 4000
SCREENED_CENTRES = 256
STARTS = 4
SURVIVORS = 2  # Every start gets a short trial, and only these the full steps.
TRIAL_STEPS = 20
STEPS = 100
RATE = 0.15


@dataclass(frozen=True, eq=False)
class Additive(Witness):
    """f(x) = the sum over features j of the function through (`knots[j]`, `values[j]`)."""

    knots: Floats
    """Rising; a feature with few distinct values repeats its last."""
    values: Floats
    stepped: Array
    """Whether each function takes its nearest knot's value, and does not interpolate."""
    fixed: Array

    def block_scores(self, rows: Array) -> Floats:
        return np.asarray(self._terms(rows).sum(axis=1))

    def slopes(self, rows: Array) -> Floats:
        """What each feature adds to the score, over the least that it could."""
        return np.asarray(self._terms(rows) - self.values.min(axis=1))

    def lipschitz_constant(self, metric: Metric) -> float:
        if metric is not (L0 if self.stepped else L1) or (np.diff(self.knots) < 0).any():
            return np.inf
        if self.stepped:
            return float(np.ptp(self.values[~self.fixed], axis=1).max(initial=0))
        return float(np.abs(self._slopes()).max())

    def describe(self) -> str:
        used = np.count_nonzero(np.ptp(self.values, axis=1))
        return f"a sum over {counted(used, 'feature', 'features')}"

    def _slopes(self) -> Floats:
        rises, runs = np.diff(self.values), np.diff(self.knots)
        return np.asarray(np.divide(rises, runs, np.where(rises, np.inf, 0), where=runs > 0))

    def _terms(self, rows: Array) -> Floats:
        features = np.arange(len(self.knots))
        if self.stepped:
            return self.values[features, _nearest_knots(rows, self.knots)]
        below = _count_passed(rows, self.knots[:, 1:-1])
        beyond = np.clip(rows, self.knots[:, 0], self.knots[:, -1]) - self.knots[features, below]
        return np.asarray(self.values[features, below] + self._slopes()[features, below] * beyond)


class _Design:
    """The training rows as their nearest knots, and the linear map from parameters to values."""

    def __init__(self, task: Task) -> None:
        self.metric, self.fixed, rows = task.metric, task.fixed, task.training.rows
        self.stepped = task.metric.counts
        self.knots = np.array([*map(_knots_of, task.fitting.rows[:SAMPLE_ROWS].T)])
        parts = row_blocks(*rows.shape)
        self.codes = np.concatenate(
            parallel_map(lambda p: _nearest_knots(rows[p], self.knots), parts)
        )
        # Parameters run from -1 to 1. Under l0, a fixed feature may put its rows out of any reach.
        heights = np.where(self.fixed, 4 * max(t.reach for t in task.targets) + 1, 1)[:, None] / 2
        self.gains = heights if self.stepped else np.diff(self.knots, prepend=self.knots[:, :1])

    def values(self, parameters: Array) -> Floats:
        scaled = parameters * self.gains
        return np.asarray(scaled if self.stepped else scaled.cumsum(axis=1))

    def gradient(self, rows: Indices, weights: Array) -> Floats:
        totals = np.zeros(self.knots.shape)
        _tally(self.codes, rows, weights.astype(np.float32), totals)
        return np.asarray(
            self.gains * (totals if self.stepped else totals[:, ::-1].cumsum(1)[:, ::-1])
        )

    def witness(self, parameters: Array) -> Additive:
        witness = Additive(self.knots, self.values(parameters), np.array(self.stepped), self.fixed)
        # Summing can round a slope to just above 1.
        steepest = max(1.0, witness.lipschitz_constant(self.metric))
        return replace(witness, values=witness.values / steepest)


class _AdditiveTrainee(Trainee):
    def __init__(self, design: _Design, parameters: Floats) -> None:
        self.design, self.parameters = design, parameters.copy()
        self.steps = Adam(self.parameters, RATE)

    def scores(self, rows: Indices | slice) -> Array:
        codes = self.design.codes
        numbers = np.arange(len(codes))[rows]
        scores = np.empty(len(numbers))
        _look_up(codes, numbers, self.design.values(self.parameters), scores)
        return scores

    def step(self, rows: Indices, weights: Array, pace: float) -> None:
        self.steps.step(self.design.gradient(rows, weights), pace)
        np.clip(self.parameters, -1, 1, out=self.parameters)


def search(task: Task) -> list[Candidate]:
    design, fitted = _Design(task), slice(len(task.fitting))
    sample = task.fitting[:SAMPLE_ROWS]
    centres = task.fitting.rows[: task.scaled(SCREENED_CENTRES)]
    distances = Anchors(centres, task.metric).table(sample.rows)
    leading = task.components.axes[:2] @ centred(sample.rows, task.components.mean).T

    def train(target: Target, steps: int, parameters: Floats) -> _AdditiveTrainee:
        trainee = _AdditiveTrainee(design, parameters)
        descend(trainee, task.fitting, target, task.scaled(steps), task.random("additive"))
        return trainee

    def finish(target: Target, parameters: Floats) -> Witness:
        trainee = _AdditiveTrainee(design, parameters)
        descend(trainee, task.training, target, task.scaled(STEPS // 2), task.random("additive"))
        return design.witness(trainee.parameters)

    candidates = []
    for target in progress(task.targets, "additive"):
        ranked = distances[np.argsort(sample.costs(distances, [target])[0], kind="stable")]
        rough = distinct(ranked, lambda scores: scores, target.risk, task.scaled(STARTS))
        starts = [_fitted_to(design, scores, target) for scores in (*rough, *leading, *-leading)]
        trials = parallel_map(partial(train, target, TRIAL_STEPS), starts)
        scored = [(trainee.scores(fitted), trainee.parameters) for trainee in trials]
        costs = [task.fitting.cost(scores, target) for scores, _ in scored]
        ranking = [scored[i] for i in np.argsort(costs, kind="stable")]
        best = [
            p for _, p in distinct(ranking, lambda s: s[0], target.risk, task.scaled(SURVIVORS))
        ]
        # The plainer, barely trained forms win where there is little to learn.
        candidates += [Candidate(design.witness(p)) for p in (starts[np.argmin(costs)], best[0])]
        for trainee in parallel_map(partial(train, target, STEPS), best):
            witness = design.witness(trainee.parameters)
            last = partial(finish, target, trainee.parameters)
            candidates.append(Candidate(witness, trainee.scores(fitted), last))
    return candidates


def _fitted_to(design: _Design, scores: Array, target: Target) -> Floats:
    """The steepest parameters that put the lowest of the leading rows' `scores` below the rest."""
    inside = scores <= np.quantile(scores, min(2 * target.risk, (1 + target.risk) / 2))
    return -np.sign(design.gradient(np.arange(len(scores)), inside - inside.mean()).round(6))


def _knots_of(column: Array) -> Floats:
    knots = np.unique(column)
    if len(knots) > KNOTS:  # Half by rank, for the common values, and half by size, for the tails.
        by_rank = np.quantile(column, np.linspace(0, 1, KNOTS // 2), method="lower")
        by_size = np.linspace(float(knots[0]), float(knots[-1]), KNOTS // 2 + 2)[1:-1]
        knots = np.union1d(by_rank, knots[knots.searchsorted(by_size).clip(max=len(knots) - 1)])
    return np.pad(knots.astype(float), (0, KNOTS - len(knots)), mode="edge")


def _nearest_knots(rows: Array, knots: Floats) -> Array:
    middles = (knots[:, :-1] + knots[:, 1:]) / 2
    return _count_passed(rows, np.where(np.diff(knots) > 0, middles, np.inf))


def _count_passed(rows: Array, edges: Floats) -> Array:
    """For each value, how many of its feature's edges lie below it."""
    counts = np.zeros(rows.shape, np.uint8)
    for part in blocks(len(rows), 1 + 32_768 // rows.shape[1]):  # Small enough to stay in cache.
        block = rows[part].astype(float)
        for edge in edges.T.copy():
            counts[part] += block > edge
    return counts


@kernel
def _look_up(codes: Array, rows: Indices, values: Floats, out: Floats) -> None:
    width = codes.shape[1]
    for i in range(len(rows)):
        row = codes[rows[i]]
        even, odd = 0.0, values[width - 1, row[width - 1]] * (width % 2)
        for j in range(width // 2):
            even += values[2 * j, row[2 * j]]
            odd += values[2 * j + 1, row[2 * j + 1]]
        out[i] = even + odd


@kernel
def _tally(codes: Array, rows: Indices, weights: Array, totals: Floats) -> None:
    for i in range(len(rows)):
        row = codes[rows[i]]
        for j in range(len(row)):
            totals[j, row[j]] += weights[i]
