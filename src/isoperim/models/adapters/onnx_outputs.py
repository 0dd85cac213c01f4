"""What each output of an ONNX graph is, traced back through the nodes after the class scores.

Tracing stops at the first node that is not recognised, whose output then counts as the scores. A
certificate requires that value to be computed by trees or by a network, so nothing is skipped.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from isoperim.models.adapters.onnx_graphs import GraphNode, OnnxGraph, get_axes
from isoperim.models.adapters.onnx_indexing import apply_indexing
from isoperim.models.adapters.onnx_operators import CAST_TYPES
from isoperim.models.structure import Opaque
from isoperim.support.arrays import Array, Indices

CLASSIFIERS = ("LinearClassifier", "TreeEnsembleClassifier", "SVMClassifier")
RESHAPING = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
HEAD_OPERATORS = (
    *RESHAPING,
    *("ArgMax", "ArrayFeatureExtractor", "Cast", "Gather", "Identity", "LabelEncoder"),
    *("LogSoftmax", "Mul", "Sigmoid", "Slice", "Softmax", "ZipMap"),
)
CLASS_AXES = (1, -1)
POST_TRANSFORMS = {"LOGISTIC": "Sigmoid", "SOFTMAX": "Softmax"}
PROBE_WIDTH = 4096
"""Twice the number of classes up to which a selected column is recognised."""


@dataclass(frozen=True)
class ScoreOutput:
    """`activation(scale * source)`, with a column for each class."""

    source: str
    scale: float = 1.0
    activation: str | None = None
    """"Sigmoid", "Softmax" or "LogSoftmax". A classifier node's own post_transform is not here."""
    is_mirrored: bool = False
    """`source` has one column, from which two are made: (-z, z), or (1 - p, p)."""
    is_normalized: bool = False
    """The columns are divided by their sum."""
    column: int | None = None
    """The only column that is kept, if one is selected."""
    needs_matrix: bool = False
    """A node acts along the class axis, which it is only if `source` has two axes."""
    is_reshaped: bool = False
    keys: tuple[Any, ...] = ()
    """A ZipMap's label for each column."""

    @property
    def is_complete(self) -> bool:
        return self.column is None and not (self.is_reshaped or self.keys)

    @property
    def is_linear(self) -> bool:
        return self.is_complete and not (self.activation or self.is_mirrored or self.is_normalized)


@dataclass(frozen=True, eq=False)
class LabelOutput:
    """The label of the largest column of `scores`."""

    scores: ScoreOutput
    labels: Array | None = None
    """The label for each column. Without these, the output is the column's index."""
    is_native: bool = False
    """It is a classifier node's own label, which is chosen before its post_transform."""


@dataclass(frozen=True, eq=False)
class Decision:
    """The output that decides the class, as a certificate must reproduce it."""

    output_names: tuple[str, ...]
    scores: ScoreOutput
    class_order: Indices | None
    """The column of `scores` for each class, if these are not in the same order."""
    is_native: bool
    """As for `LabelOutput`."""

    def resolve_activation(self, post_transform: str = "NONE") -> str | None:
        """The one activation of the raw scores: a classifier node's own, or the one after it."""
        scores = self.scores
        if post_transform != "NONE" and (scores.activation or scores.scale != 1):
            raise Opaque(
                f"its graph transforms the scores again after post_transform={post_transform}"
            )
        activation = POST_TRANSFORMS.get(post_transform, scores.activation)
        is_probability = activation in ("Sigmoid", "Softmax")
        if scores.is_normalized and not is_probability:
            raise Opaque("its graph normalises scores that are not probabilities")
        if scores.column is not None and not (
            is_probability and scores.column in (1, -1) and self.class_order is None
        ):
            raise Opaque("its output is one column, but not the second class's probability")
        return activation


def trace_output(graph: OnnxGraph, name: str) -> ScoreOutput | LabelOutput:
    node = graph.producers.get(name)
    if node is None or name != node.outputs[0]:
        return ScoreOutput(name)
    if node.op_type in CLASSIFIERS and len(node.outputs) == 2:
        return _trace_native_label(node)
    try:
        graph.check_nodes([node])
        return _trace_node(graph, node) or ScoreOutput(name)
    except Opaque:
        return ScoreOutput(name)


def get_class_labels(node: GraphNode) -> list[Any]:
    lists = (value for name, value in node.attributes.items() if name.startswith("classlabels_"))
    return next(filter(None, lists), [])


def _trace_native_label(node: GraphNode) -> LabelOutput:
    labels = np.array(get_class_labels(node))
    if (
        labels.dtype.kind == "i"
        and len(labels) == len({*node.attributes.get("class_ids", ())}) == 2
    ):
        labels = np.arange(2)  # ONNX Runtime ignores the labels of such trees.
    return LabelOutput(ScoreOutput(node.outputs[1]), labels, is_native=True)


def _trace_node(graph: OnnxGraph, node: GraphNode) -> ScoreOutput | LabelOutput | None:
    op_type, constants = node.op_type, [graph.constants.get(name) for name in node.inputs]
    if op_type == "Concat":
        return _trace_mirroring(graph, node)
    if (dividend := _find_normalized_value(graph, node)) is not None:
        scores = trace_output(graph, dividend)
        if isinstance(scores, ScoreOutput) and scores.is_complete:
            return replace(scores, is_normalized=True, needs_matrix=True)
        return None
    variables = [name for name in node.inputs if name and name not in graph.constants]
    if not (len(variables) == 1 or op_type in RESHAPING) or op_type not in HEAD_OPERATORS:
        return None
    operand = trace_output(graph, variables[0])
    if isinstance(operand, LabelOutput):
        return _trace_labels(node, operand, constants)
    if constants[0] is not None and op_type != "Mul":
        return None
    return _trace_scores(node, operand, constants)


def _trace_labels(node: GraphNode, output: LabelOutput, constants: list[Any]) -> LabelOutput | None:
    labels, attributes = output.labels, node.attributes
    if node.op_type in ("Identity", *RESHAPING):
        return output
    if node.op_type == "Cast" and labels is None:
        return output if CAST_TYPES[attributes["to"]] in (np.int32, np.int64) else None
    if node.op_type == "Cast" and labels is not None:
        dtype = np.dtype(CAST_TYPES[attributes["to"]])
        if "U" in (dtype.kind, labels.dtype.kind):
            return output if dtype.kind == labels.dtype.kind else None
        return replace(output, labels=labels.astype(dtype))
    if node.op_type in ("ArrayFeatureExtractor", "Gather") and np.ndim(constants[0]) == 1:
        table = constants[0].astype(str) if constants[0].dtype == object else constants[0]
        return replace(output, labels=table if labels is None else table.take(labels, mode="wrap"))
    if node.op_type == "LabelEncoder":
        lists = {name.partition("_")[0]: value for name, value in attributes.items()}
        lookup = dict(zip(lists["keys"], lists["values"], strict=True))
        keys = range(len(lookup)) if labels is None else labels.tolist()
        if all(key in lookup for key in keys):
            return replace(output, labels=np.array([lookup[key] for key in keys]))
    return None


def _trace_scores(
    node: GraphNode, scores: ScoreOutput, constants: list[Any]
) -> ScoreOutput | LabelOutput | None:
    attributes = node.attributes
    match node.op_type:
        case "Identity":
            return scores
        case "Cast" if CAST_TYPES[attributes["to"]] in (np.float32, np.float64):
            return scores
        case "Mul":
            [factor] = [constant for constant in constants if constant is not None]
            if factor.ndim <= 1 and (factor == 1).all():
                return scores
            if scores.is_linear and factor.shape in ((), (1,)) and factor.dtype.kind == "f":
                return replace(scores, scale=scores.scale * factor.item()) if factor > 0 else None
        case "Sigmoid" if scores.is_linear:
            return replace(scores, activation="Sigmoid")
        case "Softmax" | "LogSoftmax" if scores.is_linear:
            if attributes.get("axis", 1) in CLASS_AXES:
                return replace(scores, activation=node.op_type, needs_matrix=True)
        case "ArgMax" if scores.is_complete and attributes.get("axis", 0) in CLASS_AXES:
            return LabelOutput(replace(scores, needs_matrix=True))
        case "ZipMap" if scores.is_complete:
            return replace(scores, keys=tuple(get_class_labels(node)), needs_matrix=True)
        case "ArrayFeatureExtractor" | "Gather" | "Slice" if scores.is_complete:
            if (column := _find_selected_column(node, constants)) is not None:
                return replace(scores, column=column, needs_matrix=True)
        case op_type if op_type in RESHAPING and not scores.is_linear:
            return replace(scores, is_reshaped=True)
    return None


def _find_selected_column(node: GraphNode, constants: list[Any]) -> int | None:
    """The column that the node takes from each row of a matrix, if it takes exactly one."""
    positions = np.arange(2 * PROBE_WIDTH).reshape(2, -1)
    try:
        selected = apply_indexing(node, [positions, *constants[1:]])
    except IndexError:
        return None
    if selected.size != 2 or np.ptp(selected) != PROBE_WIDTH:
        return None
    column = int(selected.min())
    return column - PROBE_WIDTH * (column >= PROBE_WIDTH // 2)


def _trace_mirroring(graph: OnnxGraph, node: GraphNode) -> ScoreOutput | None:
    """Concat(1 - p, p) of a sigmoid's output, or Concat(-z, z) of a score."""
    if len(node.inputs) != 2 or node.attributes["axis"] not in CLASS_AXES:
        return None
    first, scores = graph.producers.get(node.inputs[0]), trace_output(graph, node.inputs[1])
    if first is None or isinstance(scores, LabelOutput) or node.inputs[1] not in first.inputs:
        return None
    graph.check_nodes([first])
    constants = [graph.constants.get(name, np.empty(0)).ravel().tolist() for name in first.inputs]
    if first.op_type == "Sub" and constants[0] == [1] and scores.activation == "Sigmoid":
        is_mirrored = replace(scores, activation=None).is_linear
    else:
        is_negated = first.op_type == "Neg" or (first.op_type == "Mul" and [-1] in constants)
        is_mirrored = is_negated and scores.is_linear
    return replace(scores, is_mirrored=True, needs_matrix=True) if is_mirrored else None


def _find_normalized_value(graph: OnnxGraph, node: GraphNode) -> str | None:
    """The value that the node divides by its L1 norm, as a Normalizer or as skl2onnx spells it."""

    def get_operands(name: str, op_type: str) -> list[str]:
        if (producer := graph.producers.get(name)) is None or producer.op_type != op_type:
            raise Opaque(f"its graph has no {op_type} node for {name}")
        graph.check_nodes([producer])
        return producer.inputs

    if node.op_type == "Normalizer":
        return node.inputs[0] if "norm" in node.attributes else None
    if node.op_type not in ("Div", "Where"):
        return None
    value, norm = get_operands(node.inputs[2], "Div") if node.op_type == "Where" else node.inputs
    magnitudes, *axes = get_operands(norm, "ReduceSum")
    total = graph.producers[norm]
    is_l1 = (
        get_operands(magnitudes, "Abs") == [value]
        and get_axes(total, [None, *map(graph.constants.get, axes)]) in ((1,), (-1,))
        and total.attributes.get("keepdims", 1)
    )
    if is_l1 and node.op_type == "Where":  # Where(norm == norm - norm, value, value / norm)
        compared, zero = get_operands(node.inputs[0], "Equal")
        is_l1 = [compared, *get_operands(zero, "Sub"), node.inputs[1]] == [norm, norm, norm, value]
    return value if is_l1 else None
