"""Exact steps for a model whose scores are affine."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from isoperim.geometry.metrics import Metric, room_along
from isoperim.models.affine_map import MIN_PRECISION, AffineMap, get_precision
from isoperim.models.attack_task import AttackTask
from isoperim.models.feature_maps import (
    get_input_features,
    make_probes,
    map_to_features,
    predict_changes,
)
from isoperim.models.steps import Shortest
from isoperim.proofs.lattice import cheapest_amounts
from isoperim.support.arrays import Array, Floats, dots, zeroed
from isoperim.support.threads import checkpoint

CUSHIONS = (1 / 16, 2, 128)  # In allowances. The least that the model confirms is kept.
SCORE_ROUNDINGS = 2  # Of a score after its sum: the shift by a threshold, and the link.
TIE_ROUNDINGS = 256  # The relative excess, in roundings, of a proposal that aims at a tie.
SOLVER_TOLERANCE = 1e-7
INFEASIBLE = 2


@dataclass(frozen=True, eq=False)
class Affine:
    feature_map: AffineMap
    """From the numeric features, in stored units, to each class's score."""
    slopes: Floats
    """Each class's gain in score for a unit step in each quantity."""
    slope_errors: Floats
    """What a unit step in each quantity may add to the rounding error of each class's score."""
    offsets: dict[int, Floats]
    """For each category that may change, what each of its values adds to each class's score."""
    offset_errors: Floats
    """For each class, the rounding error of a difference between two `offsets` of one feature."""

    @classmethod
    def of(cls, task: AttackTask) -> Affine:
        """Read the weights from the model's parameters, and evaluate it on every category."""
        classifier, threat = task.classifier, task.threat
        batch = classifier.form(task.rows[:1])
        input_map = classifier.adapter.read_affine_map(batch, task.precision)
        if len(input_map.error_offsets) == 1:  # See Reading.columns.
            weights, errors = input_map.weights, input_map.error_weights
            input_map = AffineMap(
                sparse.vstack([-weights, weights], "csr"),
                sparse.vstack([errors, errors], "csr"),
                input_map.error_offsets.repeat(2),
            )
        feature_map, units = map_to_features(input_map, task), task.scale * ~threat.fixed
        error_offsets = feature_map.error_offsets + _bound_link_error(task, batch)
        feature_map = replace(feature_map, error_offsets=error_offsets)
        row, offsets = _make_reference_row(task), {}
        for feature in np.flatnonzero(threat.changing_categories).tolist():
            probes = row.repeat(task.levels[feature], 0)
            probes[:, feature] = np.arange(len(probes))
            offsets[feature] = classifier.scores(probes)
        largest = np.max([0, *(np.abs(scores).max() for scores in offsets.values())])
        return cls(
            feature_map,
            feature_map.weights.toarray() * units,
            feature_map.error_weights.toarray() * units,
            offsets,
            2 * _bound_score_errors(feature_map, row, largest)[0],
        )

    def predicts_scores(self, task: AttackTask) -> bool:
        """Whether the model's scores change as the weights predict, within the rounding bound."""
        rows, probes = make_probes(self.feature_map, task)
        expected, tolerance = predict_changes(self.feature_map, rows, probes)
        for feature, offsets in self.offsets.items():
            probes[:, feature] = (probes[:, feature] + 1) % len(offsets)
            old, new = (np.nan_to_num(r[:, feature]).astype(np.intp) for r in (rows, probes))
            expected += offsets[new] - offsets[old]
            tolerance += self.offset_errors
        before, after = task.classifier.scores(rows), task.classifier.scores(probes)
        tolerance += SCORE_ROUNDINGS * MIN_PRECISION * (np.abs(before) + np.abs(after))
        return bool((np.abs(after - before - expected) <= tolerance).all())


def _make_reference_row(task: AttackTask) -> Array:
    """A row with 0 in every numeric feature, so that no large value rounds a category's effect."""
    is_numeric = task.levels == 0
    encoded = get_input_features(task)[list(task.classifier.adapter.structure.encoded)]
    is_numeric[encoded[encoded >= 0]] = False
    return np.where(is_numeric, 0, task.base_row).astype(task.rows.dtype)


def _bound_link_error(task: AttackTask, batch: Any) -> float:
    """The change in a score that equals the rounding of a probability near the threshold."""
    if (threshold := task.classifier.answers.threshold) is None:
        return 0.0
    precision = max(get_precision([task.classifier.adapter.answers(batch).dtype]), MIN_PRECISION)
    return SCORE_ROUNDINGS * precision * (1 / (1 - threshold) - math.log(threshold))


def _bound_score_errors(feature_map: AffineMap, rows: Array, scores: Floats) -> Floats:
    """The maximum rounding error of each class's score, with shape (rows, classes)."""
    errors = feature_map.bound_errors(zeroed(rows.astype(float)))
    return np.asarray(errors + SCORE_ROUNDINGS * MIN_PRECISION * np.abs(scores))


def _prepare_solver(task: AttackTask, model: Affine) -> Callable[[float], tuple[Floats, Floats]]:
    """A function from a cushion, in rounding allowances, to steps and bounds on their lengths."""
    scores = task.classifier.scores(task.rows)
    leads = scores[np.arange(len(task)), task.labels][:, None] - scores
    # A margin has the errors of two scores, each at the row and at the perturbed row.
    errors = 2 * _bound_score_errors(model.feature_map, task.rows, scores)
    errors += len(model.offsets) * model.offset_errors
    allowance = 2 * errors.max(axis=1)[:, None] + 1e-300
    solve = _into_polytopes if task.targeted and len(model.slopes) > 2 else _across_planes
    return lambda cushion: solve(task, model, leads, cushion * allowance)


def compute_rounding_limits(task: AttackTask, model: Affine) -> Floats:
    """The distance up to which an example differs from the nearest only by the model's rounding."""
    return _prepare_solver(task, model)(CUSHIONS[1])[1]


def solve_linear(task: AttackTask, model: Affine) -> tuple[Floats, Iterator[Array]]:
    """The distance to just short of the boundary, and proposals ever farther past it."""
    solve = _prepare_solver(task, model)
    short, least = solve(-1)

    def proposals() -> Iterator[Array]:
        for cushion in CUSHIONS:
            yield task.moved(solve(cushion)[0])
            if cushion == CUSHIONS[0]:  # The bounds may allow a tie and no more, and a tie may win.
                yield task.moved(short * (1 + max(1e-6, TIE_ROUNDINGS * task.precision)))

    return np.maximum(least, task.metric.counts), proposals()


def _across_planes(
    task: AttackTask, model: Affine, leads: Floats, cushion: Floats
) -> tuple[Floats, Floats]:
    """Steps, and bounds on their lengths. To leave a class, one other must overtake it.

    A negative `cushion` gives lower bounds, for which rounding is taken to favour the attacker.
    """
    best, side = Shortest(task), -1 if task.targeted else 1
    least = np.full(len(task), np.inf)
    for rival, slope in enumerate(model.slopes):
        checkpoint()
        normals = side * (slope - model.slopes[task.labels])
        if (cushion < 0).all():
            normals += (
                np.sign(normals) * (model.slope_errors + model.slope_errors[rival])[task.labels]
            )
        gains = side * leads[:, rival] + cushion[:, 0]
        if task.lumpy:
            offsets = {n: side * (o[:, rival] - o.T[task.labels]) for n, o in model.offsets.items()}
            steps, gained, bounds = _in_whole_steps(task, normals, offsets, gains, least)
        else:
            steps = task.metric.crossing_steps(task.rows, normals, gains, task.room)
            gained, bounds = dots(normals, steps), task.lengths(steps)
        enough = (task.labels != rival) & (gained > gains - np.abs(cushion[:, 0]) / 2)
        best.offer(steps, enough)
        least = np.where(enough, np.minimum(least, bounds), least)
    return best.steps, least


def _in_whole_steps(
    task: AttackTask, normals: Floats, offsets: dict[int, Floats], gains: Floats, caps: Floats
) -> tuple[Floats, Floats, Floats]:
    """Steps, their gains and bounds on their lengths. A category goes to its best value."""
    weights, limits, ways = np.abs(normals), room_along(normals, task.room), np.sign(normals)
    for feature, worth in offsets.items():
        codes = task.rows[:, feature]
        own = np.nan_to_num(codes).astype(np.intp)
        current = worth[np.arange(len(own)), own]
        worth = np.where(task.threat.category_masks.get(feature, True), worth, -np.inf)
        gain = np.maximum(worth.max(axis=1) - current, 0) * (codes == codes)
        weights[:, feature] = gain / task.grains[feature]
        limits[:, feature] = (gain > 0) * task.grains[feature]
        ways[:, feature] = worth.argmax(axis=1) - own
    amounts, bounds = cheapest_amounts(task.metric, weights, limits, task.grains, gains, caps)
    return amounts * ways, dots(weights, amounts), bounds


def _into_polytopes(
    task: AttackTask, model: Affine, leads: Floats, cushion: Floats
) -> tuple[Floats, Floats]:
    """To reach a class, it must overtake all the others. Whole numbers are only rounded."""
    steps, solved, slopes = np.zeros(task.rows.shape), np.zeros(len(task), bool), model.slopes
    for n, label in enumerate(task.labels):
        checkpoint()
        normals = np.delete(slopes[label] - slopes, label, 0)
        gains = np.delete(cushion[n] - leads[n], label)
        step = _find_polytope_step(task, n, normals, gains)
        if step is not None and cushion[n] < 0:
            # The rounding error grows with the step.
            error = 2 * (model.slope_errors @ np.abs(step)).max()
            if error > SOLVER_TOLERANCE * gains.max():
                step = _find_polytope_step(task, n, normals, gains - 2 * error)
        if step is not None:
            steps[n], solved[n] = step * (1 + SOLVER_TOLERANCE), True
    least = np.where(solved, task.metric.length(steps) * (1 - 3 * SOLVER_TOLERANCE), np.inf)
    return steps + 0.99 * np.sign(steps) * task.grains, least


def _find_polytope_step(
    task: AttackTask, row_index: int, normals: Floats, gains: Floats
) -> Floats | None:
    """The shortest allowed step with `normals @ step >= gains`, or None if there is none."""
    sizes = np.linalg.norm(normals, axis=1).clip(1e-200)
    lows, highs = task.room[0][row_index], task.room[1][row_index]
    problem = normals / sizes[:, None], gains / sizes, lows, highs
    step = _least_linear(*problem, evenly=not task.metric.adds_up)
    return _least_curved(*problem, task.metric) if step is not None and task.metric.curved else step


def _least_linear(
    normals: Floats, gains: Floats, lows: Floats, highs: Floats, evenly: bool
) -> Floats | None:
    """The least l1 or l_inf step, as a linear programme in its rises, its falls and their cap."""
    from scipy.optimize import linprog

    parts = 2 * len(lows)
    limits = [[np.hstack([-normals, normals]), np.zeros((len(gains), 1))]]
    if evenly:
        limits.append([sparse.eye_array(parts), -np.ones((parts, 1))])
    matrix = sparse.vstack([sparse.hstack(list(map(sparse.coo_array, row))) for row in limits])
    found = linprog(
        np.r_[np.full(parts, not evenly), evenly].astype(float),
        matrix,
        np.r_[-gains, np.zeros(parts * evenly)],
        bounds=np.c_[np.zeros(parts + 1), np.r_[highs, -lows, np.inf]],
    )
    if found.x is None:  # If the solver merely gave up, no step at all sends the row to a search.
        return None if found.status == INFEASIBLE else np.zeros(len(lows))
    return np.asarray(found.x[: len(lows)] - found.x[len(lows) : parts])


def _least_curved(
    normals: Floats, gains: Floats, lows: Floats, highs: Floats, metric: Metric
) -> Floats:
    """The least step in a norm such as l2, from the dual problem: one unknown a rival."""
    from scipy.optimize import minimize

    unit = gains.max()
    if unit <= 0:
        return np.zeros(len(lows))

    def step(prices: Floats) -> Floats:
        return np.clip(_raised(prices @ normals, metric.dual_order - 1), lows / unit, highs / unit)

    def loss(prices: Floats) -> tuple[float, Floats]:
        surplus = normals @ step(prices) - gains / unit
        cost = step(prices) @ _raised(step(prices), metric.order - 1) / metric.order
        return float(prices @ surplus - cost), surplus

    bounds = [(0, None)] * len(gains)
    settings = {"ftol": 0, "gtol": 1e-12}
    found = minimize(loss, np.zeros(len(gains)), jac=True, bounds=bounds, options=settings)
    return np.asarray(step(found.x) * unit)


def _raised(values: Floats, power: float) -> Floats:
    return np.copysign(np.abs(values) ** power, values)
