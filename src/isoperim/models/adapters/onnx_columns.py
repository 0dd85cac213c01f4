"""Column-wise preprocessing in an ONNX graph, traced symbolically from the input columns."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from isoperim.models.adapters.onnx_graphs import GraphNode, OnnxGraph
from isoperim.models.adapters.onnx_indexing import INDEXING_OPERATORS, apply_indexing
from isoperim.models.adapters.onnx_operators import CAST_TYPES
from isoperim.models.affine_map import AffineMap, get_relative_error
from isoperim.models.networks.network import picking
from isoperim.models.structure import Opaque
from isoperim.support.arrays import Array
from isoperim.support.text import cell_text

ELEMENT = np.dtype(
    [
        ("row", np.intp),
        ("column", np.intp),
        ("slope", float),
        ("offset", float),
        ("magnitude", float),
        ("kind", "U1"),
        ("is_affine", bool),
    ]
)
"""A tensor's element, as a function of the cell at `row` and `column` of the graph's input.

Unless the cell is missing, an element that `is_affine` equals `slope * cell + offset`. `magnitude`
is the sum of the absolute terms of `offset`, and `kind` is NumPy's code for the element's type. An
encoder's output has a NaN `slope`. An element with slope 1 and offset 0 that is not affine equals
the cell for every category, as after a cast to an integer.
"""
ENCODERS = ("OneHotEncoder", "LabelEncoder")
KEY_ATTRIBUTES = ("cats_", "keys_")
INPUT_KINDS = {"tensor(string)": "U", "tensor(bool)": "b"}


class ColumnTracer:
    """Traces two rows, so that an operator that mixes rows is noticed."""

    def __init__(self, graph: OnnxGraph, row_shape: Sequence[int]) -> None:
        """`row_shape` is that of a row of a graph with one input."""
        self._graph, self._row_count = graph, graph.fixed_batch or 2
        self._tensors: dict[str, Any] = graph.constants | {"": None}
        for index, (name, argument) in enumerate(graph.inputs.items()):
            is_column = len(graph.inputs) > 1 or len(argument.shape) == 1
            shape = (1,) * (len(argument.shape) > 1) if is_column else row_shape
            elements = np.zeros((self._row_count, int(np.prod(shape))), ELEMENT)
            elements["row"], elements["column"] = np.indices(elements.shape)
            elements["column"] += index
            elements["slope"], elements["is_affine"] = 1, True
            elements["kind"] = INPUT_KINDS.get(
                argument.type, "i" if "int" in argument.type else "f"
            )
            self._tensors[name] = elements.reshape(self._row_count, *shape)

    def find_categories(self) -> dict[int, list[Any]]:
        """The values that encoders and equality splits compare each input column with."""
        lookups: dict[int, list[dict[Any, Any]]] = {}
        for node in self._graph.nodes:
            with suppress(Opaque):  # A graph with no certificate may still have known categories.
                for element, lookup in self._get_lookups(node):
                    if (element["slope"], element["offset"]) == (1, 0):
                        lookups.setdefault(int(element["column"]), []).append(lookup)
        return {column: _merge_keys(lookups[column]) for column in sorted(lookups)}

    def trace_features(self, name: str) -> Array:
        """The first row's elements of a tensor that is computed row by row and column by column."""
        elements = self._trace_tensor(name)
        if not elements.ndim or len(elements) != self._row_count:
            raise Opaque("its graph reshapes the batch axis of the columns")
        flat = elements.reshape(self._row_count, -1)
        repeated = np.tile(flat[:1], (self._row_count, 1))
        repeated["row"] = np.arange(self._row_count)[:, None]
        if not all(
            np.array_equal(flat[field], repeated[field], equal_nan=field in ("slope", "offset"))
            for field in ELEMENT.names or ()
        ):
            raise Opaque("its graph preprocesses a row according to its position in the batch")
        categorical = {*self.find_categories(), *flat["column"][flat["kind"] == "U"].tolist()}
        if columns := set(flat["column"][~flat["is_affine"]].tolist()) - categorical:
            raise Opaque(f"its graph applies a nonlinear step to the numeric column {min(columns)}")
        return np.asarray(elements[0])

    def _get_lookups(self, node: GraphNode) -> Iterable[tuple[Any, dict[Any, Any]]]:
        """Each input element that the node looks up, with the result for each key."""
        attributes = node.attributes
        if node.op_type in ENCODERS:
            keys = _get_attribute(node, KEY_ATTRIBUTES)
            lookup = dict(zip(keys, _get_attribute(node, ("values_",)) or keys, strict=False))
            elements = self._trace_tensor(node.inputs[0])
            return [(element, lookup) for element in elements[elements["row"] == 0]]
        if "BRANCH_EQ" not in attributes.get("nodes_modes", ()):
            return []
        is_equality = np.array(attributes["nodes_modes"]) == "BRANCH_EQ"
        features = np.array(attributes["nodes_featureids"])[is_equality]
        values = np.array(_get_attribute(node, ("nodes_values",)))[is_equality]
        elements = self._trace_tensor(node.inputs[0])
        row = elements.reshape(len(elements), -1)[0]
        return [
            (
                row[feature],
                {int(key): key for key in np.unique(values[features == feature]) if key % 1 == 0},
            )
            for feature in np.unique(features)
        ]

    def _trace_tensor(self, name: str) -> Array:
        for node in self._graph.get_ancestors([name]):
            if node.outputs[0] not in self._tensors:
                self._graph.check_nodes([node])
                operands = [self._tensors[input_name] for input_name in node.inputs]
                try:
                    self._tensors[node.outputs[0]] = _apply_node(node, operands)
                except (IndexError, ValueError) as error:
                    raise Opaque(f"its {node.op_type} node depends on the batch size") from error
        if not _is_traced(self._tensors.get(name)):
            raise Opaque(f"its value {name} does not depend on the input")
        return np.asarray(self._tensors[name])


def make_affine_step(
    features: Array, evaluate: Callable[[dict[str, Array]], Array]
) -> Callable[[dict[str, Array]], Array]:
    """Like `evaluate`, but with affine features in float64, free of rounding and clipping.

    `evaluate` takes the user's cells, and provides the encoded and the imputed features.
    """
    indices = np.flatnonzero(features["is_affine"])
    affine = features.ravel()[indices]

    def compute_features(cells: dict[str, Array]) -> Array:
        outputs = evaluate(cells).astype(float)
        outputs = outputs.reshape(len(outputs), -1)
        numbers = np.hstack(
            [
                (np.zeros(block.shape) if block.dtype.kind == "U" else block).reshape(
                    len(block), -1
                )
                for block in cells.values()
            ],
            dtype=float,
        )[:, affine["column"]]
        exact = numbers * affine["slope"] + affine["offset"]
        outputs[:, indices] = np.where(np.isnan(numbers), outputs[:, indices], exact)
        return outputs

    return compute_features


def make_input_map(
    features: Array, column_count: int, stage_count: int, precision: float
) -> AffineMap:
    """The map from the input columns to `features`, which the graph computes in `precision`.

    Its error bound also covers the first dot product of the features.
    """
    flat = features.ravel()
    weights = picking(np.where(flat["is_affine"], flat["column"], -1), flat["slope"], column_count)
    error = get_relative_error(flat.size, precision) + stage_count * precision
    magnitudes = np.where(flat["is_affine"], flat["magnitude"], 1)
    return AffineMap(weights, error * abs(weights), error * magnitudes)


def _is_traced(tensor: Any) -> bool:
    return tensor is not None and tensor.dtype == ELEMENT


def _apply_node(node: GraphNode, operands: list[Any]) -> Array:
    op_type, traced = node.op_type, [_is_traced(operand) for operand in operands]
    if op_type in INDEXING_OPERATORS and (
        len(set(traced)) == 1 if op_type == "Concat" else not any(traced[1:])
    ):
        return apply_indexing(node, operands)
    if op_type == "LabelEncoder" and not traced[0]:  # A string constant; its value is not needed.
        return np.zeros(operands[0].shape, object)
    if op_type == "Where" and traced[0] and traced[1] != traced[2]:
        return _select_elements(operands[0], operands[1 if traced[1] else 2], traced[1])
    if op_type == "Equal" and traced[0] and node.inputs[0] == node.inputs[1]:
        is_present = _scale_elements(operands[0], 0, 1)
        is_present["kind"] = "b"
        return is_present
    if op_type == "Gather" and traced == [False, True] and not node.attributes.get("axis"):
        return _encode_elements(operands[1], operands[0].shape[1:], "f")
    if traced[0] and not any(traced[1:]):
        return _apply_elementwise(node, operands[0].copy(), operands[-1])
    raise Opaque(f"its graph prepares the columns with a {op_type} node")


def _apply_elementwise(node: GraphNode, elements: Array, constant: Any) -> Array:
    attributes = node.attributes
    match node.op_type:
        case "Add" | "Sub" | "Mul" | "Div":
            constant = constant.astype(float)
            elements["is_affine"] &= elements["kind"] == "f"  # Integers truncate and overflow.
            if node.op_type in ("Add", "Sub"):
                return _scale_elements(
                    elements, 1, constant if node.op_type == "Add" else -constant
                )
            return _scale_elements(elements, constant if node.op_type == "Mul" else 1 / constant, 0)
        case "Scaler" if elements.ndim <= 2:
            elements["kind"] = "f"
            scale = np.array(attributes["scale"])
            return _scale_elements(elements, scale, -scale * attributes["offset"])
        case "Not":
            return _scale_elements(elements, -1, 1)
        case "Max" | "Min" if len(node.inputs) == 2:
            if np.all(constant == (np.inf if node.op_type == "Min" else -np.inf)):
                return _scale_elements(elements, 1, np.zeros(constant.shape))
        case "Cast":
            dtype = np.dtype(CAST_TYPES[attributes["to"]])
            is_widening = dtype == np.int64 and np.isin(elements["kind"], ("b", "i"))
            elements["is_affine"] &= (elements["kind"] != "U") & (dtype.kind == "f" or is_widening)
            elements["kind"] = dtype.kind
            return elements
        case "Imputer":
            replaced = attributes.get("replaced_value_float", 0)
            elements["is_affine"] &= (elements["kind"] == "f") & np.isnan(replaced)
            return elements
        case "OneHotEncoder":
            return _encode_elements(elements, (len(_get_attribute(node, KEY_ATTRIBUTES)),), "f")
        case "LabelEncoder":
            return _encode_elements(
                elements, (), np.array(_get_attribute(node, ("values_",))).dtype.kind
            )
    raise Opaque(f"its graph prepares the columns with a {node.op_type} node")


def _scale_elements(elements: Array, factors: Any, offsets: Any) -> Array:
    scaled = np.broadcast_arrays(elements, factors, offsets)[0].copy()
    scaled["slope"] *= factors
    scaled["magnitude"] = scaled["magnitude"] * np.abs(factors) + np.abs(offsets)
    scaled["offset"] = scaled["offset"] * factors + offsets
    return scaled


def _encode_elements(elements: Array, code_shape: tuple[int, ...], kind: str) -> Array:
    encoded = elements.repeat(int(np.prod(code_shape))).reshape(*elements.shape, *code_shape)
    encoded["slope"], encoded["kind"], encoded["is_affine"] = np.nan, kind, False
    return encoded


def _select_elements(condition: Array, elements: Array, is_true_branch: bool) -> Array:
    """A Where node that imputes: its other branch is a constant."""
    if not np.array_equal(condition[["row", "column"]], elements[["row", "column"]]):
        raise Opaque("its graph has a Where node that combines several columns")
    selected = elements.copy()
    is_always_selected = (condition["slope"] == 0) & (condition["offset"] == is_true_branch)
    selected["is_affine"] &= condition["is_affine"] & is_always_selected
    return selected


def _get_attribute(node: GraphNode, prefixes: tuple[str, ...]) -> list[Any]:
    """The list attribute with one of these prefixes. Its suffix depends on the element type."""
    lists = (value for name, value in node.attributes.items() if name.startswith(prefixes))
    return next((np.asarray(value, object).tolist() for value in lists if len(value)), [])


def _merge_keys(lookups: list[dict[Any, Any]]) -> list[Any]:
    """All keys, with one for the spellings of a text that no lookup distinguishes."""
    distinct: dict[tuple[Any, ...], Any] = {}
    for key in (key for lookup in lookups for key in lookup):
        signature = cell_text(key).casefold(), *(lookup.get(key) for lookup in lookups)
        distinct.setdefault(signature, key)
    return [*distinct.values()]
