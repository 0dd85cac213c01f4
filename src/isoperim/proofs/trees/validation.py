"""Comparison of an extracted tree ensemble with the model itself, on probes that cover it."""

from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

from isoperim.models.classifier import ModelFailure, asking, outputs_of
from isoperim.models.structure import Opaque
from isoperim.proofs.trees.branching import FIXED, Model
from isoperim.proofs.trees.cells import TreeInputs, find_leaves, locate_cells
from isoperim.proofs.trees.coverage import (
    UNCHANGED,
    create_coverage,
    create_probe_box,
    generate_probes,
)
from isoperim.proofs.trees.sums import (
    LINK_ROUNDINGS,
    compute_margins,
    stack_leaf_values,
    sum_leaf_values,
)
from isoperim.support.arrays import Array, Floats, spread
from isoperim.support.threads import block_rows, row_blocks

DISAGREES = "it answers otherwise than its trees"
SCORE_MISMATCH = "its scores differ from those of its extracted trees"
MAX_LABEL_CHECKS = 256
"""In each block of probes, if their scores are compared too."""


class TreeValidator:
    """Validates the parts of the trees that rows can reach, each part once."""

    def __init__(self, inputs: TreeInputs, model: Model, max_margin_error: int) -> None:
        """`max_margin_error` bounds the model's rounding, in the fixed-point units of `model`."""
        cells, tests, nodes, _ = model
        ensemble, task = inputs.ensemble, inputs.task
        self._inputs, self._model, self._max_margin_error = inputs, model, max_margin_error
        self._ensemble, self._classifier = ensemble, task.classifier
        has_missing = task.threat.extent.gaps[cells.features] > 0
        self._coverage = create_coverage(cells, tests, nodes, has_missing)
        self._fixed_inputs = np.unique(tests.inputs[nodes.table[:, 0] == FIXED])
        self._position_values = self._compute_position_values()
        self._leaf_values, self._columns = stack_leaf_values(ensemble)
        self._row_width = max(len(nodes.roots), task.rows.shape[1])
        self._epsilon = float(np.finfo(ensemble.sum_type).eps)
        tree_maxima = np.maximum.reduceat(np.abs(self._leaf_values).max(axis=1), nodes.roots)
        is_scored = self._columns >= 0
        max_score = (np.abs(ensemble.offsets) + tree_maxima @ is_scored).max()
        rounding_count = is_scored.sum(axis=0).max() + LINK_ROUNDINGS
        self._tolerance = self._epsilon * (rounding_count * max_score + LINK_ROUNDINGS)
        self._scale_moments = np.zeros(2)
        self._failure: str | None = None

    def validate_rows(self, rows: Array) -> None:
        """Raise `Opaque` unless model and trees agree on the rows, and on all that they reach."""
        if self._failure is None:
            try:
                for block in row_blocks(len(rows), self._row_width):
                    self._compare_outputs(rows[block])
                for probes in self._generate_probes(rows):
                    self._compare_outputs(probes)
            except Opaque as error:
                self._failure = str(error)  # The failed targets are no longer pending.
            except ModelFailure:
                self._failure = "it raises an error on values next to its own split thresholds"
        if self._failure is not None:
            raise Opaque(self._failure)

    def _compute_position_values(self) -> Floats:
        """The feature value at each position. An unbounded cell uses its finite end twice."""
        cells, task = self._model[0], self._inputs.task
        ends = np.column_stack([cells.lows, cells.highs])
        ends = np.where(np.isinf(ends), ends[:, ::-1], ends).ravel()
        extent = task.threat.extent
        features = cells.features.repeat(2 * np.diff(cells.starts))
        # Libraries reject values that overflow float32, unless the data has such values too.
        limits = np.maximum(-extent.lows, extent.highs)[features]
        limits = np.fmax(2 * limits.astype(float), float(np.finfo(np.float32).max) / 2)
        return task.threat.on_grid(np.clip(ends, -limits, limits), features)

    def _generate_probes(self, rows: Array) -> Iterator[Array]:
        cells, tests, nodes, _ = self._model
        origin_cells, inputs = locate_cells(cells, rows), self._inputs(rows)
        # Rows with equal fixed inputs and missing cells reach the same nodes.
        keys = np.column_stack([origin_cells < 0, inputs[:, self._fixed_inputs]])
        distinct = list({key.tobytes(): index for index, key in enumerate(keys)}.values())
        rows, origin_cells, inputs = (
            rows[distinct],
            origin_cells[distinct],
            np.ascontiguousarray(inputs[distinct]),
        )
        self._coverage.exhausted_for[:] = -1
        box, capacity = create_probe_box(cells, nodes), block_rows(self._row_width)
        probe_rows = np.zeros(capacity, np.intp)
        positions = np.empty((capacity, len(cells.features)), np.intp)
        probe_count = capacity
        while probe_count == capacity:
            probe_count = generate_probes(
                *(cells, tests, nodes, self._coverage, box, origin_cells, inputs),
                *(int(probe_rows[-1]), probe_rows, positions),
            )
            if probe_count:
                probes, used = rows[probe_rows[:probe_count]], positions[:probe_count]
                probes[:, cells.features] = np.where(
                    used == UNCHANGED, probes[:, cells.features], self._position_values[used]
                )
                yield probes

    def _compare_outputs(self, probes: Array) -> None:
        ensemble, classifier, model = self._ensemble, self._classifier, self._model
        adapter, form = classifier.adapter, classifier.form
        leaves = find_leaves(model, locate_cells(model[0], probes), self._inputs(probes))
        scores = ensemble.offsets + sum_leaf_values(self._leaf_values, self._columns, leaves)
        sample = np.arange(len(probes))
        if ensemble.predict_margins:  # Unlike probabilities, margins do not saturate.
            with asking(form):
                margins = ensemble.predict_margins(ensemble.apply_steps(form(probes)))
            if not self._matches_scores(margins.reshape(len(probes), -1), scores):
                raise Opaque(SCORE_MISMATCH)
            sample = spread(len(probes), MAX_LABEL_CHECKS)
        if classifier.scoring:
            outputs = outputs_of(adapter.scores, adapter, form, probes[sample])
            if not self._matches_outputs(outputs, scores[sample]):
                raise Opaque(SCORE_MISMATCH)
            sample = spread(len(probes), MAX_LABEL_CHECKS)
        outputs = outputs_of(adapter.answers, adapter, form, probes[sample])
        has_sigmoid = ensemble.link == "logit" or classifier.answers.kind == "scores"
        if classifier.answers.threshold is not None and has_sigmoid:
            # A threshold, unlike an argmax, depends on the scale of the scores.
            probabilities = classifier.answers.chances(outputs)[:, None]
            if not self._matches_probabilities(probabilities, scores[sample]):
                raise Opaque(SCORE_MISMATCH)
        labels = classifier.answers.numbers(outputs, classifier.classes)
        margins = compute_margins(model[3], leaves[sample])
        deficits = margins.max(axis=1) - margins[np.arange(len(labels)), labels]
        if (labels < 0).any() or (deficits > self._max_margin_error + 2).any():
            raise Opaque(DISAGREES)

    def _matches_outputs(self, outputs: Array, scores: Floats) -> bool:
        """Whether the model's outputs are the scores, in any form that the link allows."""
        if self._ensemble.link == "votes":
            tree_count = len(self._ensemble.trees)
            return self._matches_scores(tree_count * outputs.astype(float), scores)
        if self._ensemble.link == "plain":
            return self._matches_scores(outputs, scores)
        return self._matches_probabilities(outputs, scores) or self._matches_logits(outputs, scores)

    def _matches_scores(self, outputs: Array, scores: Floats) -> bool:
        """Of two classes, the first may have no trees and no output column."""
        first_class = int(scores.shape[1] == 2 and (self._columns[:, 0] < 0).all())
        column_count = min(scores.shape[1] - first_class, outputs.shape[1])
        errors = outputs[:, -column_count:] - scores[:, -column_count:]
        return bool((np.abs(errors) <= self._tolerance).all())

    def _matches_probabilities(self, outputs: Array, scores: Floats) -> bool:
        expected = softmax(scores, axis=1)[:, -outputs.shape[1] :]
        tolerances = expected * (1 - expected) * np.expm1(min(4 * self._tolerance, 1))
        return bool(
            (np.abs(outputs - expected) <= tolerances + LINK_ROUNDINGS * self._epsilon).all()
        )

    def _matches_logits(self, outputs: Array, scores: Floats) -> bool:
        """A decision function may be a positive multiple of the logits, the same for all probes."""
        outputs = outputs.astype(float)
        actual = outputs[:, 1:] - outputs[:, :1] if outputs.shape[1] > 1 else outputs
        expected = scores[:, 1:] - scores[:, :1]
        if not np.isfinite(actual).all():
            return False
        self._scale_moments += (actual * expected).sum(), (expected * expected).sum()
        covariance, variance = self._scale_moments
        scale = covariance / variance if variance else 1.0
        errors = np.abs(actual - scale * expected)
        return bool(scale > 0 and (errors <= 4 * scale * self._tolerance).all())
