"""Exhaustive search over the vertices of the perturbation set and every category, by queries."""

import math
from itertools import combinations, product

import numpy as np

from isoperim.models.attack_task import AttackTask
from isoperim.models.steps import tightened
from isoperim.proofs.verification import VerifiedExamples
from isoperim.support.arrays import Floats
from isoperim.support.threads import blocks, row_blocks

MAX_POINTS_PER_ROW = 8192
POINTS_PER_ROUND = 256
"""A row that has an example after a round gets no more."""


def enumerate_vertices(verified: VerifiedExamples, eps: float, minimal: bool) -> None:
    """Search the rows that are undecided at `eps`, unless each has too many points."""
    indices = np.flatnonzero(verified.undecided(eps))
    if not (indices.size and eps):
        return
    task = verified.task
    is_affordable = ~task.threat.fixed & (task.metric.counts or task.grains <= eps * (1 + 1e-9))
    categorical = np.flatnonzero(is_affordable & (task.levels > 0))
    numeric = np.flatnonzero(is_affordable & (task.levels == 0))
    support_sizes = _get_support_sizes(task, len(numeric), eps)
    vertex_count = sum(math.comb(len(numeric), size) << size for size in support_sizes)
    code_choices = [_get_code_choices(task, feature) for feature in categorical.tolist()]
    if vertex_count * math.prod(map(len, code_choices)) > MAX_POINTS_PER_ROW:
        return
    signs = _list_sign_patterns(len(numeric), support_sizes)
    codes = np.array(list(product(*code_choices)), float)
    pairs = np.indices((len(signs), len(codes))).reshape(2, -1)
    undecided = indices
    for part in blocks(pairs.shape[1], POINTS_PER_ROUND):
        sign_indices, code_indices = pairs[:, part]
        for block in row_blocks(len(undecided), len(sign_indices) * task.rows.shape[1]):
            row_count = len(undecided[block])
            row_indices = undecided[block].repeat(len(sign_indices))
            points = task[row_indices]
            category_steps, directions = np.zeros((2, *points.rows.shape))
            changes = np.tile(codes[code_indices], (row_count, 1)) - points.rows[:, categorical]
            category_steps[:, categorical] = np.nan_to_num(changes) / task.scale[categorical]
            directions[:, numeric] = np.tile(signs[sign_indices], (row_count, 1))
            steps = points.extend_steps(category_steps, directions, np.full(len(points), eps))
            is_within = points.lengths(steps) <= eps * (1 + 1e-9)
            proposals = points.move_within(steps)[is_within]
            verified.consider(row_indices[is_within], proposals, "queries", eps)
        undecided = undecided[verified.distances[undecided] > eps]
    if minimal and (broken := np.setdiff1d(indices, undecided)).size:
        steps = tightened(task[broken], verified.steps(broken))
        verified.consider(broken, task[broken].moved(steps), "queries")


def _get_support_sizes(task: AttackTask, feature_count: int, eps: float) -> list[int]:
    """How many quantities a vertex changes. An l2 ball takes the patterns of l1 and of linf."""
    metric = task.metric
    if metric.counts:
        return list(range(min(math.floor(eps), feature_count) + 1))
    sizes = {0, 1} if metric.adds_up else set()
    if metric.curved or not metric.adds_up:
        sizes.add(feature_count)
    return sorted(size for size in sizes if size <= feature_count)


def _get_code_choices(task: AttackTask, feature: int) -> list[float]:
    """The codes to try. NaN keeps the row's, which only a restriction leaves out of the others."""
    if (mask := task.threat.category_masks.get(feature)) is None:
        return list(range(task.levels[feature]))
    return [np.nan, *np.flatnonzero(mask).tolist()]


def _list_sign_patterns(feature_count: int, support_sizes: list[int]) -> Floats:
    """Each vector of -1, 0 and 1 whose number of nonzero entries is among `support_sizes`."""
    patterns = []
    for size in support_sizes:
        for support in combinations(range(feature_count), size):
            pattern = np.zeros((1 << size, feature_count))
            pattern[:, list(support)] = list(product((-1, 1), repeat=size))
            patterns.append(pattern)
    return np.concatenate(patterns)
