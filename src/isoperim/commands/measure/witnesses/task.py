"""What a search is given: training rows alone, and the cost to bring down."""

import math
import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from isoperim.geometry.components import Components, principal_components
from isoperim.geometry.metrics import Metric
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.threads import blocks, parallel_map

FOLDS = 4
"""The last of them holds the validation rows."""
WINDOW_POINTS = 33
FARTHEST = 1e30
"""Beyond any distance between encoded rows, and within float32's range."""
SCREENING_REGION_ROWS = 40  # Enough inside a region to rank starts roughly.
WITNESSES_AT_ONCE = 64


@dataclass(frozen=True)
class Target:
    """One eps and risk, with the range of risks that the held-out threshold may fall in."""

    reach: float
    """eps in the rows' stored units, with a margin for rounding."""
    risk: float
    low: float
    high: float

    @classmethod
    def around(cls, reach: float, risk: float, training_rows: int, held_out_rows: int) -> Target:
        """Allow several standard errors, and more above, where the confidence bound looks too."""
        error = math.sqrt(risk * (1 - risk) * (1 / training_rows + 1 / held_out_rows))
        rarer = min(risk, 1 - risk)
        below, above = np.clip([2.5 * error, 4 * error], 0.15 * rarer, [0.6 * rarer, 0.9 * rarer])
        return cls(min(reach, FARTHEST), risk, risk - below, risk + above)

    @property
    def narrowed(self) -> Target:
        """For judging on few rows, whose own noise spreads the risks out again."""
        return replace(self, low=(self.low + self.risk) / 2, high=(self.high + self.risk) / 2)

    def ranks(self, count: int) -> Indices:
        """Positions among `count` sorted scores that span the range of risks."""
        risks = np.linspace(self.low, self.high, WINDOW_POINTS)
        return np.ceil(risks * count).astype(np.intp) - 1

    def costs(self, sorted_scores: Array) -> Floats:
        """For each row of sorted scores, the mean of adversarial risk less the risk asked for.

        Ties that overshoot the risk count as cost: a constant function is the worst witness.
        """
        count = sorted_scores.shape[1]
        ranks = self.ranks(count)
        edges = (sorted_scores[:, ranks] + self.reach).astype(sorted_scores.dtype)
        reached = [
            scores.searchsorted(edge, "right")
            for scores, edge in zip(sorted_scores, edges, strict=True)
        ]
        return np.asarray((np.mean(reached, axis=1) - ranks.mean() - 1) / count)


@dataclass(frozen=True, eq=False)
class Part:
    """Some of the training rows."""

    rows: Array
    surplus: Floats | None = None
    """Each row's label uncertainty, less the least mean that a region may have."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: slice) -> Part:
        return Part(self.rows[chosen], None if self.surplus is None else self.surplus[chosen])

    def without(self, fold: int) -> tuple[Part, Part]:
        """The other rows, and those of one fold."""
        own = slice(*fold_ends(len(self))[fold:][:2])
        surplus = None if self.surplus is None else np.delete(self.surplus, own)
        return Part(np.delete(self.rows, own, 0), surplus), self[own]

    def costs(self, scores: Array, targets: list[Target], ordered: Array | None = None) -> Floats:
        """Shape (target, witness), from scores of shape (witness, row)."""
        ordered = np.sort(scores, axis=1) if ordered is None else ordered
        costs = np.array([target.costs(ordered) for target in targets])
        if self.surplus is not None:
            for cost, target in zip(costs, targets, strict=True):
                inside = scores <= ordered[:, [math.ceil(target.risk * len(self)) - 1]]
                shortfall = -(inside @ self.surplus) / inside.sum(axis=1)
                cost[shortfall > 0] = 1 + shortfall[shortfall > 0]  # Worse than any that has none.
        return costs

    def signed_costs(self, scores: Array, targets: list[Target]) -> Floats:
        """Shape (target, sign, witness): the costs of the scores, then of their negatives."""
        ordered = np.sort(scores, axis=1, kind="stable" if scores.dtype == np.uint8 else None)
        scores, ordered = (np.asarray(a, np.result_type(a, np.float32)) for a in (scores, ordered))
        both = self.costs(scores, targets, ordered), self.costs(-scores, targets, -ordered[:, ::-1])
        return np.stack(both, axis=1)

    def cost(self, scores: Array, target: Target) -> float:
        return float(self.costs(scores[None], [target])[0, 0])


@dataclass(frozen=True, eq=False)
class Task:
    training: Part
    """In random order, so that any leading slice is a fair sample."""
    metric: Metric
    targets: list[Target]
    seed: int
    fixed: Array
    """Which features no perturbation changes."""
    effort: float = 1.0
    """A multiplier on the searches' counts of starts, steps and candidates."""

    @cached_property
    def fitting(self) -> Part:
        return self.training[: fold_ends(len(self.training))[-2]]

    @cached_property
    def validation(self) -> Part:
        return self.training[len(self.fitting) :]

    @cached_property
    def components(self) -> Components:
        return principal_components(self.fitting.rows, self.random("components"))

    @cached_property
    def feature_costs(self) -> Floats:
        """The signed costs of every single feature, on the fitting rows."""

        def of_block(features: slice) -> Floats:
            columns = np.ascontiguousarray(self.fitting.rows[:, features].T)
            return self.fitting.signed_costs(columns, self.targets)

        parts = blocks(self.fitting.rows.shape[1], WITNESSES_AT_ONCE)
        return np.concatenate(parallel_map(of_block, parts), axis=2)

    def screening(self) -> Part:
        """A sample of the fitting rows that is just large enough to rank rough candidates."""
        rarest = min(target.risk for target in self.targets)
        return self.fitting[: self.scaled(max(2000, round(SCREENING_REGION_ROWS / rarest)))]

    def random(self, purpose: str, *numbers: int) -> np.random.Generator:
        """A stream that depends on the seed and on what it is for, never on the order of work."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode()), *numbers])

    def scaled(self, work: int) -> int:
        """`work` times the effort, and at least 1."""
        return max(1, round(work * self.effort))


def fold_ends(count: int) -> list[int]:
    return [round(count * fold / FOLDS) for fold in range(FOLDS + 1)]


def cheapest(costs: Floats, count: int) -> Indices:
    """The witnesses that are among the `count` cheapest for some target, given signed costs."""
    return np.unique(np.argsort(costs.min(axis=1), axis=1, kind="stable")[:, :count])


def mixed_within_parts(training: Indices, clusters: Indices, seed: int) -> Indices:
    """Scatter the rows of each cluster, but keep them within their fold."""
    if np.diff(clusters[training]).all():
        return training
    parts = np.split(training, fold_ends(len(training))[1:-1])
    return np.concatenate([*map(np.random.default_rng(seed).permutation, parts)])
