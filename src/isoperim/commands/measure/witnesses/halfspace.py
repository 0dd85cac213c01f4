"""Half-spaces along powers of principal components (Prescott, Zhang and Evans, 2021).

The first component at power 1 is the baseline of Gilmer et al. (2018).
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from isoperim.commands.measure.witnesses.base import Candidate, Witness, counted
from isoperim.commands.measure.witnesses.task import WITNESSES_AT_ONCE, Part, Target, Task, cheapest
from isoperim.geometry.components import centred
from isoperim.geometry.metrics import Metric
from isoperim.support.arrays import Array, Floats
from isoperim.support.threads import blocks, parallel_map, row_blocks

POWERS = (1, 0, 0.5, 2, 4, 8, 16)
CACHED_VALUES = 1 << 16  # Blocks this small stay in the processor's cache.
SHORTLIST = 16  # Screened on a sample; only finalists meet all rows.
FINALISTS = 16


@dataclass(frozen=True, eq=False)
class Halfspace(Witness):
    """f(x) = normal . x"""

    normal: Floats

    def block_scores(self, rows: Array) -> Floats:
        used = np.flatnonzero(self.normal)
        if 16 * len(used) < len(self.normal):
            return np.asarray(rows[:, used] @ self.normal[used])
        # Widening to float64 a few rows at a time keeps the copy in the cache.
        parts = blocks(len(rows), 1 + CACHED_VALUES // len(self.normal))
        return np.concatenate(
            [rows[part].astype(float, copy=False) @ self.normal for part in parts]
        )

    def slopes(self, rows: Array) -> Floats:
        return np.broadcast_to(self.normal, rows.shape)

    def lipschitz_constant(self, metric: Metric) -> float:
        return float(metric.dual_length(self.normal))

    def describe(self) -> str:
        return f"a half-space on {counted(np.count_nonzero(self.normal), 'feature', 'features')}"


def search(task: Task) -> list[Candidate]:
    fitting, targets, sample = task.fitting, task.targets, task.screening()
    shortlists = []
    for power in POWERS:
        normals = np.sign(task.components.axes) * np.abs(task.components.axes) ** power
        # Negligible weights only cost time, above all once they are subnormal in float32.
        normals[np.abs(normals) < 1e-6 * np.abs(normals).max(axis=1, keepdims=True)] = 0
        normals /= task.metric.dual_length(normals)[:, None]
        costs = _costs(sample, _project(task, sample, normals), targets)
        shortlists.append(normals[cheapest(costs, task.scaled(SHORTLIST))])
    # Single features, the limit of the powers, need no product: all of them have met all the rows.
    features = cheapest(task.feature_costs, FINALISTS)
    normals = np.concatenate([*shortlists, features[:, None] == np.arange(fitting.rows.shape[1])])

    scores = _project(task, fitting, normals)
    candidates = []
    for target, costs in zip(targets, _costs(fitting, scores, targets), strict=True):
        sign, best = _best(costs)
        finalists = normals[cheapest(costs[None], FINALISTS)]
        finish = partial(_best_on_all_rows, task, finalists, target)
        candidates.append(Candidate(Halfspace(sign * normals[best]), sign * scores[best], finish))
    return candidates


def _best_on_all_rows(task: Task, normals: Floats, target: Target) -> Witness:
    sign, best = _best(_costs(task.training, _project(task, task.training, normals), [target])[0])
    return Halfspace(sign * normals[best])


def _best(costs: Floats) -> tuple[int, int]:
    negated, direction = divmod(int(costs.argmin()), costs.shape[1])
    return -1 if negated else 1, direction


def _project(task: Task, part: Part, normals: Floats) -> Array:
    narrow, mean = normals.astype(np.float32), task.components.mean
    scores = np.empty((len(normals), len(part)), np.float32)

    def fill(rows: slice) -> None:
        scores[:, rows] = narrow @ centred(part.rows[rows], mean).T

    parallel_map(fill, row_blocks(*part.rows.shape))
    return scores


def _costs(part: Part, scores: Array, targets: list[Target]) -> Floats:
    groups = blocks(len(scores), WITNESSES_AT_ONCE)
    return np.concatenate(parallel_map(lambda g: part.signed_costs(scores[g], targets), groups), 2)
