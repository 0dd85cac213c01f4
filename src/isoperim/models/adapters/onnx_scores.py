"""Which outputs of an ONNX graph hold the label and the class scores, and in which class order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from isoperim.models.adapters.onnx_graphs import GraphNode, OnnxGraph
from isoperim.models.adapters.onnx_operators import ML_DOMAIN
from isoperim.models.adapters.onnx_outputs import (
    Decision,
    LabelOutput,
    ScoreOutput,
    get_class_labels,
    trace_output,
)
from isoperim.models.structure import Opaque
from isoperim.support.arrays import Array, Indices
from isoperim.support.errors import InputError

PROBABILITY_TOLERANCE = 1e-3
"""By how much float32 sums over many trees may leave [0, 1], or miss a total of 1."""
NO_PROBABILITY = (
    "threshold= (--threshold) is a probability, but the ONNX graph outputs {}. Export a model that "
    "has predict_proba, without raw_scores, or give a function that applies your own rule"
)


@dataclass(frozen=True, eq=False)
class ScoreTable:
    """One or several outputs that together have a score for each class, in sorted label order."""

    names: tuple[str, ...]
    scores: ScoreOutput
    class_order: Indices | None = None
    is_clipped: bool = False
    """They are probabilities that rounding can take outside [0, 1], where they would be logits."""
    must_be_probabilities: bool = False
    factor: float = 1.0

    def assemble_scores(self, outputs: list[Any]) -> Array:
        if isinstance(outputs[0], list):  # ZipMap gives a dict of scores for each row.
            table = np.array([[row[label] for label in sorted(row)] for row in outputs[0]])
        else:
            table = np.column_stack(outputs) if len(outputs) > 1 else np.asarray(outputs[0])
            if self.class_order is not None and table.shape[1:] == self.class_order.shape:
                table = table[:, self.class_order]
        if self.must_be_probabilities and _exceeds_simplex(table.reshape(len(table), -1)):
            raise ValueError(NO_PROBABILITY.format("other scores"))
        if self.is_clipped or self.must_be_probabilities:
            return np.asarray(table.clip(0, 1))
        return table if self.factor == 1 else self.factor * table.astype(float)


class OutputCatalog:
    def __init__(self, arguments: Sequence[Any], graph: OnnxGraph | None) -> None:
        """`arguments` are the session's outputs. Without a `graph`, only their types are known."""
        self._graph, first_name = graph, arguments[0].name
        traces = {
            argument.name: trace_output(graph, argument.name)
            if graph
            else ScoreOutput(argument.name)
            for argument in arguments
        }
        floating = {
            argument.name: trace
            for argument in arguments
            if ("float" in argument.type or "double" in argument.type)
            and isinstance(trace := traces[argument.name], ScoreOutput)
            and not (graph and argument.name in graph.constants)
        }
        self.label_name: str | None = None if first_name in floating else first_name
        self._first = traces[first_name]
        labels = self._first.labels if isinstance(self._first, LabelOutput) else None
        is_injective = labels is not None and len(np.unique(labels)) == len(labels) > 1
        self.classes = np.sort(labels) if labels is not None and is_injective else None
        self._tables = {table.names[0]: table for table in self._make_tables(floating)}

    @property
    def candidates(self) -> Sequence[str | None]:
        """The names of the tables that may hold the answer; None if there is no choice."""
        if self.label_name or len(self._tables) == 1:
            return [None]
        return [name for name in self._tables if name.lower() == "logits"] or [*self._tables]

    def get_table(self, name: Any) -> ScoreTable | None:
        return self._tables[name] if name else next(iter(self._rank_tables()), None)

    def get_threshold_table(self, name: Any) -> ScoreTable:
        """The table as probabilities, or as logits whose difference is the log-odds."""
        if (table := self.get_table(name)) is None:
            raise InputError(NO_PROBABILITY.format("only labels") + ".")
        if not name and len(tables := self._rank_tables()) > 1 and not self._rank_table(table):
            listing = " and ".join(table.names[0] for table in tables)
            raise InputError(NO_PROBABILITY.format(f"both {listing}") + ".")
        scores, graph = table.scores, self._graph
        if scores.column not in (None, 1, -1) or (scores.column and table.class_order is not None):
            raise InputError(NO_PROBABILITY.format("no score of the second class") + ".")
        if graph is None or scores.activation:  # Two sigmoids need not sum to 1.
            return replace(table, must_be_probabilities=scores.activation == "Sigmoid")
        node = graph.producers.get(scores.source)
        if not (node and node.domain == ML_DOMAIN):
            if scores.is_mirrored and self.label_name:  # So skl2onnx exports a hinge loss.
                raise InputError(NO_PROBABILITY.format("a margin and its negative") + ".")
            # A network's scores are logits by convention, but a converted estimator's are not.
            label_nodes = graph.get_ancestors([self.label_name or scores.source])
            is_estimator = any(node.op_type == "ArrayFeatureExtractor" for node in label_nodes)
            return replace(table, must_be_probabilities=is_estimator and not scores.is_mirrored)
        if node.op_type == "SVMClassifier" and "prob_a" not in node.attributes:
            raise InputError(NO_PROBABILITY.format("the margins of an SVM") + ".")
        if not _has_raw_scores(node) or scores.is_normalized:
            return replace(table, must_be_probabilities=True)
        if scores.column is not None:  # So skl2onnx exports LinearSVC and RidgeClassifier.
            raise InputError(NO_PROBABILITY.format("a margin") + ".")
        return replace(table, factor=0.5) if _has_opposite_scores(node) else table

    def get_decision(self, thresholded: ScoreTable | None, name: Any) -> Decision:
        if thresholded or not self.label_name:
            table = thresholded or self.get_table(name)
            assert table
            scores = replace(table.scores, scale=table.scores.scale * table.factor)
            return Decision(table.names, scores, table.class_order, is_native=False)
        if isinstance(self._first, ScoreOutput):
            assert self._graph
            nodes = self._graph.get_ancestors([self._first.source])
            self._graph.check_nodes(nodes)
            last = nodes[-1].op_type if nodes else "Identity"
            raise Opaque(f"its labels come from a {last} node of a kind that is not supported")
        labels = self._first.labels
        if labels is not None and self.classes is None:
            raise Opaque("its graph gives several classes the same label")
        class_order = _sort_labels(labels)
        return Decision((self.label_name,), self._first.scores, class_order, self._first.is_native)

    def _make_tables(self, floating: dict[str, ScoreOutput]) -> list[ScoreTable]:
        """Outputs that are each one column of the same scores make one table."""
        groups: dict[Any, dict[int | None, str]] = {}
        for name, scores in floating.items():
            whole = replace(scores, column=None, is_reshaped=False)
            groups.setdefault(name if scores.column is None else whole, {})[scores.column] = name
        tables = []
        for key, names in groups.items():
            if len(names) > 1 and names.keys() == {*range(len(names))}:
                tables.append(self._make_table(tuple(names[n] for n in range(len(names))), key))
            else:
                last_first = sorted(names.values(), key=lambda name: floating[name].column == 0)
                tables += [self._make_table((name,), floating[name]) for name in last_first]
        return tables

    def _make_table(self, names: tuple[str, ...], scores: ScoreOutput) -> ScoreTable:
        labels = np.array(scores.keys) if scores.keys else None
        if (
            labels is None
            and isinstance(self._first, LabelOutput)
            and self._is_label_source(scores)
        ):
            labels = self._first.labels
        node = self._graph.producers.get(scores.source) if self._graph else None
        is_vote = node is not None and _has_votes(node) and len(get_class_labels(node)) == 2
        is_clipped = is_vote and not scores.activation and scores.scale == 1
        return ScoreTable(names, scores, _sort_labels(labels), is_clipped)

    def _is_label_source(self, scores: ScoreOutput) -> bool:
        return isinstance(self._first, LabelOutput) and self._first.scores.source == scores.source

    def _rank_table(self, table: ScoreTable) -> int:
        """The evidence that a table has the scores behind the label."""
        name, activation = table.names[0].lower(), table.scores.activation
        is_named = "prob" in name or name == "logits"
        return 4 * self._is_label_source(table.scores) + 2 * bool(activation) + is_named

    def _rank_tables(self) -> list[ScoreTable]:
        return sorted(self._tables.values(), key=self._rank_table, reverse=True)


def _sort_labels(labels: Array | None) -> Indices | None:
    """The indices that sort the labels, or None if they are sorted."""
    return None if labels is None or (labels[:-1] <= labels[1:]).all() else labels.argsort()


def _has_votes(node: GraphNode) -> bool:
    """Whether a tree ensemble sums class fractions, as a random forest does."""
    attributes = node.attributes
    weights = attributes.get("class_weights_as_tensor", attributes.get("class_weights", [-1]))
    return attributes.get("post_transform", "NONE") == "NONE" and bool(np.min(weights) >= 0)


def _has_raw_scores(node: GraphNode) -> bool:
    return (
        node.op_type in ("LinearClassifier", "TreeEnsembleClassifier")
        and node.attributes.get("post_transform", "NONE") == "NONE"
        and not _has_votes(node)
    )


def _has_opposite_scores(node: GraphNode) -> bool:
    """Whether a classifier node's scores are (-z, z) for one logit z."""
    attributes = node.attributes
    if node.op_type == "TreeEnsembleClassifier":
        return not any(attributes["class_ids"])
    intercepts = attributes.get("intercepts", ())
    return len(intercepts) == 2 and not (
        sum(intercepts) or np.reshape(attributes["coefficients"], (2, -1)).sum(axis=0).any()
    )


def _exceeds_simplex(table: Array) -> bool:
    errors = np.maximum(-table, table - 1).max(axis=1)
    if table.shape[1] > 1:
        errors = np.maximum(errors, np.abs(table.sum(axis=1) - 1))
    return bool((errors > PROBABILITY_TOLERANCE).any())
