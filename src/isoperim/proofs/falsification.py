"""A cheap attack on certified rows, through the model itself. It uses no extracted structure."""

import numpy as np

from isoperim.models.attack_task import AttackTask
from isoperim.proofs.verification import VerifiedExamples
from isoperim.support.arrays import Floats, Indices, ranks
from isoperim.support.threads import row_blocks

MIN_POINTS_PER_ROW, MAX_POINTS_PER_ROW = 1, 64
VALUE_BUDGET = 1 << 15
"""Between those limits, a batch gets as many points as have this many values in all."""
VERTEX_FRACTION = 0.75
"""The other points lie inside the perturbation set."""


def falsify_certificates(
    verified: VerifiedExamples, indices: Indices, radii: list[float], rng: np.random.Generator
) -> None:
    """Try random vertices, interior points and categories within each row's largest certified eps.

    Any example that it finds is kept, and makes `verified.contradicted` true.
    """
    is_certified = verified.certified(indices)[:, None] > radii
    certified_radii = (is_certified * radii).max(axis=1).astype(np.float64)
    indices, certified_radii = indices[certified_radii > 0], certified_radii[certified_radii > 0]
    feature_count = verified.task.rows.shape[1]
    affordable_count = VALUE_BUDGET // max(len(indices) * feature_count, 1)
    point_count = int(np.clip(affordable_count, MIN_POINTS_PER_ROW, MAX_POINTS_PER_ROW))
    indices, certified_radii = indices.repeat(point_count), certified_radii.repeat(point_count)
    for block in row_blocks(len(indices), feature_count):
        task = verified.task[indices[block]]
        steps = _sample_steps(task, certified_radii[block], rng)
        points = task.move_within(steps)
        # Checking constraints costs more than a linear model does, so the model goes first.
        if (is_adversarial := task.accepts(task.classifier.predict(points))).any():
            verified.consider(indices[block][is_adversarial], points[is_adversarial], "queries")


def _sample_steps(task: AttackTask, radii: Floats, rng: np.random.Generator) -> Floats:
    """One random step for each row, no longer than its radius. Shape (rows, features)."""
    threat, metric, shape = task.threat, task.metric, task.rows.shape
    is_selected = ~threat.fixed & ~np.isnan(task.rows)
    if metric.adds_up:  # The vertices of l0 and l1 balls are sparse.
        sparsities = is_selected.sum(axis=1) ** rng.random(len(task))
        counts = np.floor(radii if metric.counts else sparsities + 0.5)
        is_selected &= ranks(is_selected * rng.random(shape, np.float32)) < counts[:, None]

    category_steps = np.zeros(shape)
    if (features := np.flatnonzero(threat.changing_categories)).size:
        codes = rng.integers(task.levels[features], size=(len(task), len(features)))
        changes = (codes - task.rows[:, features]) / task.scale[features]
        category_steps[:, features] = np.where(is_selected[:, features], changes, 0)
        if not metric.counts:
            category_steps *= task.grains <= radii[:, None]
        category_steps[task.lengths(category_steps) > radii] = 0

    directions = rng.random(shape, np.float32) * 2 - 1
    is_vertex = rng.random(len(task)) < VERTEX_FRACTION
    directions[is_vertex] = np.sign(directions[is_vertex])
    directions *= is_selected & (task.levels == 0)
    return task.extend_steps(category_steps, directions, radii)
