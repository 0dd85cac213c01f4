"""A network tied to the audited rows: its scores and slopes for them, checked against the model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from isoperim.models.affine_map import AffineMap, get_precision, get_relative_error
from isoperim.models.attack_task import AttackTask
from isoperim.models.classifier import Classifier, Reading, Weigh
from isoperim.models.feature_maps import FLOAT16, make_probes, map_to_features, predict_changes
from isoperim.models.networks.network import Network, picking
from isoperim.models.structure import Opaque
from isoperim.support.arrays import Array, Floats, spread, zeroed
from isoperim.support.threads import BLOCK_VALUES, blocks, checkpoint

CHECKED_ROWS, CHECKED_PRODUCTS = 32, 1e9  # A large network is checked on fewer rows.
AGREEMENT = 1e-3
"""The model's scores may differ from ours by this share of their spread, and no more."""
ROUNDINGS, SAFETY = 64, 16
"""A lead must exceed so many roundings of the scores, and so many times the worst error seen."""
SMALLEST_CHANCE = 1e-4  # Below this, a probability says little of its logit.
FLOAT16_STRIDE, INTEGER_STRIDE, FLOAT_STRIDE = 2.0**14, 2.0**30, 2.0**50
"""The distances over which slopes are estimated: as long as each input type safely allows."""


@dataclass(frozen=True, eq=False)
class Twin:
    network: Network
    classifier: Classifier
    entrance: Any
    """A sparse matrix: what a unit more of each quantity adds to the network's input.

    Behind a front, that is true only roughly, and serves the attack alone.
    """
    error: float = 0.0
    """The most that the model's leads were seen to differ from the network's."""
    input_map: AffineMap | None = None
    """The map of the network's `steps`, if it has any, with the bound on their rounding."""

    @classmethod
    def of(cls, network: Network, task: AttackTask) -> Twin:
        if front := network.front:
            rates = front.rates(task.spans * task.scale)
            twin = cls(network, task.classifier, picking(front.features, rates, len(task.levels)))
        else:
            input_map = _get_input_map(network, task)
            twin = cls(network, task.classifier, input_map.weights)
            if network.steps:
                twin = replace(twin, input_map=input_map)
                twin._check_input_map(input_map, task)
        if max(2, network.outputs) != len(task.classifier.classes):
            raise Opaque("it answers otherwise than its layers")
        count = int(np.clip(CHECKED_PRODUCTS // max(network.products, 1), 2, CHECKED_ROWS))
        # Rows are repeated if there are few, so that a single row gets as many perturbations.
        return replace(twin, error=twin._error(task[np.resize(spread(len(task), count), count)]))

    @cached_property
    def _quick(self) -> Network:
        return self.network.astype(np.result_type(self.classifier.dtype, np.float32))

    @cached_property
    def _reading(self) -> tuple[Reading, float]:
        """How the last layer becomes scores, and a factor that puts those on the model's scale."""
        answers, lone = self.classifier.answers, self.network.outputs == 1
        if self.network.squashed or answers.kind == "labels":
            return Reading(
                "scores", len(self.classifier.classes), 0.0, answers.threshold
            ), 1 - lone / 2
        if answers.kind == "probabilities" and answers.threshold is not None:
            raise Opaque("its scores are taken for probabilities, though nothing makes them so")
        return replace(answers, kind="scores"), 1.0

    def inputs(self, rows: Array, kind: Any = float) -> Floats:
        if front := self.network.front:
            return np.array(front(rows).T, kind, order="C")
        return np.array(self.network.received(self.classifier.form(rows)), kind, order="C")

    def scores(self, outputs: Array) -> Floats:
        reading, factor = self._reading
        return factor * reading.logits(outputs.T)

    def weights(self, of_scores: Floats) -> Floats:
        """From weights on the classes' scores, a row each, to those on the last layer."""
        return self._reading[1] * np.diff(of_scores) if self.network.outputs == 1 else of_scores

    def allowance(self, outputs: Floats, task: AttackTask, radii: Floats | float) -> Floats:
        """What the model's rounding is taken to be able to do to each row's leads."""
        chance = self.classifier.answers.threshold or 0.5
        link = self.network.squashed / min(chance, 1 - chance)
        largest: Floats = np.abs(outputs).max(axis=0)
        input_error = self._bound_input_error(task, radii)
        return SAFETY * self.error + ROUNDINGS * task.precision * (largest + link) + input_error

    @cached_property
    def _gradient_bounds(self) -> Floats:
        return self.network.bound_gradients()

    def _bound_input_error(self, task: AttackTask, radii: Floats | float) -> Floats | float:
        """The effect on a margin of rounding in the `steps`, at the row and within its radius."""
        if self.input_map is None:
            return 0.0
        limits = np.inf if task.metric.counts else np.reshape(radii, (-1, 1))
        steps = np.minimum(np.maximum(-task.room[0], task.room[1]), limits)
        errors = self.input_map.bound_errors(zeroed(np.abs(task.rows)) + steps * task.scale)
        # Two evaluations, and a single output counts twice in a margin.
        return np.asarray(4 * errors @ self._gradient_bounds)

    def _check_input_map(self, input_map: AffineMap, task: AttackTask) -> None:
        rows, probes = make_probes(input_map, task)
        expected, tolerance = predict_changes(input_map, rows, probes)
        actual = (self.inputs(probes) - self.inputs(rows)).T
        if not (np.abs(actual - expected) <= tolerance).all():
            raise Opaque("the steps before its network differ from their affine map")

    def gradients(self, rows: Array, weigh: Weigh) -> tuple[Array, ...]:
        network, found, slopes = self._quick, [], []
        kind = np.result_type(self.classifier.dtype, np.float32)
        for part in blocks(len(rows), max(1, min(BLOCK_VALUES // max(network.sizes), 1024))):
            checkpoint()
            values = network.values(self.inputs(rows[part], kind))
            found.append(self.scores(values[-1]))
            weights = np.array(self.weights(weigh(part, found[-1])).T, kind, order="C")
            slopes.append((self.entrance.T @ network.pulled_back(values, weights)).T)
        return np.vstack(found), np.vstack(slopes)

    def _error(self, task: AttackTask) -> float:
        """Compare on rows, and after short and long steps from them."""
        classifier, worst, random = self.classifier, 0.0, np.random.default_rng(0)
        for share in (0, 0.05, 1):
            moved = task.moved(
                np.clip(share * task.spans * random.uniform(-1, 1, task.rows.shape), *task.room)
            )
            changes = self.entrance @ (task.steps_to(moved) * task.scale).T
            inputs = self.inputs(moved) if self.network.front else self.inputs(task.rows) + changes
            ours, answers = self.scores(self.network.values(inputs)[-1]), classifier.decide(moved)
            ours -= ours[np.arange(len(task)), answers][:, None]
            errors = ours.clip(0)
            squashed = self.network.squashed
            if classifier.scoring and (squashed or classifier.scoring.kind == "scores"):
                theirs = classifier.scores(moved)
                theirs -= theirs[np.arange(len(task)), answers][:, None]
                errors = np.maximum(
                    errors,
                    np.abs(ours - theirs) * ((ours > np.log(SMALLEST_CHANCE)) | (not squashed)),
                )
            if (answers < 0).any() or not errors.max() <= AGREEMENT * max(
                np.abs(ours).max(), squashed
            ):
                raise Opaque("it answers otherwise than its layers")
            worst = max(worst, float(errors.max()) * (share < 1))
        return worst


def _get_input_map(network: Network, task: AttackTask) -> AffineMap:
    """The map from the data's numeric features to the network's input."""
    if not network.steps:
        return map_to_features(AffineMap.make_identity(network.sizes[0]), task)
    if network.read_input_map:
        batch = task.classifier.form(task.rows[:1])
        return map_to_features(network.read_input_map(batch, task.precision), task)
    return _estimate_input_map(network, task)


def _estimate_input_map(network: Network, task: AttackTask) -> AffineMap:
    """Finite differences through column-wise `steps` whose parameters cannot be read.

    They start at 0 and have fixed strides, so the data's values and ranges do not affect them.
    """
    form, width = task.classifier.form, len(task.levels)
    is_free = ~task.threat.fixed & (task.levels == 0)
    origin = np.where(is_free, 0.0, task.base_row.astype(float))
    strides = np.where(task.threat.grains, INTEGER_STRIDE, FLOAT_STRIDE)
    if task.precision >= FLOAT16.eps:
        strides[:] = FLOAT16_STRIDE
    intercepts, columns = network.received(form(origin)), []
    for part in blocks(width, 256):
        probes = origin + np.eye(len(strides[part]), width, part.start) * strides * is_free
        changes = network.received(form(probes)).astype(float) - intercepts
        columns.append(sparse.csr_array(changes / strides[part]))
    weights = sparse.hstack(columns, "csr")
    if not np.isfinite(weights.data).all():
        raise Opaque("the steps before its network overflow on large values")
    # Twice a scaler's error, since the weights have rounding errors of their own.
    error = 2 * get_relative_error(1, max(task.precision, get_precision([intercepts.dtype])))
    return AffineMap(weights, error * abs(weights), error * np.abs(intercepts[:, 0], dtype=float))
