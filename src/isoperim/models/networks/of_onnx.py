"""An ONNX graph of affine operators and ReLUs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from isoperim.models.adapters.onnx_columns import ColumnTracer, make_affine_step, make_input_map
from isoperim.models.adapters.onnx_graphs import GraphNode, OnnxGraph, get_axes
from isoperim.models.adapters.onnx_indexing import INDEXING_OPERATORS, apply_indexing
from isoperim.models.adapters.onnx_inputs import InputBinding
from isoperim.models.adapters.onnx_operators import CAST_TYPES, FLOAT32_OPERATORS
from isoperim.models.adapters.onnx_outputs import Decision
from isoperim.models.affine_map import get_precision
from isoperim.models.networks.builder import Builder, Signal, Window
from isoperim.models.networks.network import Network
from isoperim.models.structure import Opaque

PREPARING = {"Imputer", "OneHotEncoder", "LabelEncoder", "Where", "Max", "Min"}
"""Operators that are supported only column by column, before the first of `MIXING`."""
ARITHMETIC = ("Add", "Sub", "Mul", "Div")
MIXING = ("MatMul", "Gemm", "LinearClassifier", "Conv")


def of_graph(graph: OnnxGraph, decision: Decision, binding: InputBinding, batch: Any) -> Network:
    nodes = graph.get_ancestors([decision.scores.source])
    start = next((n.inputs[0] for n in nodes if n.op_type in MIXING), decision.scores.source)
    before, precision = graph.get_ancestors([start]), _find_precision(graph, decision, binding)
    [(name, dtype), *others] = binding.dtypes.items()
    op_types = {node.op_type for node in before}
    joins_columns = "Concat" in op_types and "Shape" not in op_types
    if dtype.kind == "f" and not (others or joins_columns or op_types & PREPARING):
        if precision == get_precision([dtype]):  # The verifier allows for the rows' own dtype.
            return _read(graph, nodes, name, batch.shape[1:], decision)
        start, before = name, []
    features = ColumnTracer(graph, batch.shape[1:]).trace_features(start)
    nodes = [node for node in nodes if node not in before]
    consumers = {node.op_type for node in nodes if start in node.inputs}
    if (features["kind"] != "f").any() and consumers != {"LinearClassifier"}:
        raise Opaque("its layers compute with integers, which truncate and overflow")
    evaluate = graph.make_evaluator(start)
    prepare = make_affine_step(features, lambda cells: evaluate(binding.cast_cells(cells)))
    column_count = len(binding.columns) if binding.columns else int(np.prod(batch.shape[1:]))
    stage_count = sum(node.op_type in (*ARITHMETIC, "Scaler") for node in before)
    return replace(
        _read(graph, nodes, start, features.shape, decision),
        steps=(binding.split_batch, prepare),
        read_input_map=lambda _, data_precision: make_input_map(
            features, column_count, stage_count, max(precision, data_precision)
        ),
    )


def _find_precision(graph: OnnxGraph, decision: Decision, binding: InputBinding) -> float:
    """The largest machine epsilon on the way from the inputs to the output that decides."""
    nodes = graph.get_ancestors(decision.output_names)
    dtypes: list[Any] = [*binding.dtypes.values(), np.float64]
    dtypes += [np.float32 for node in nodes if node.op_type in FLOAT32_OPERATORS]
    dtypes += [CAST_TYPES[node.attributes["to"]] for node in nodes if node.op_type == "Cast"]
    return get_precision(dtypes)


def _read(
    graph: OnnxGraph, nodes: list[GraphNode], start: str, shape: Sequence[int], decision: Decision
) -> Network:
    builder, post_transform = Builder(shape), "NONE"
    values: dict[str, Any] = graph.constants | {start: builder.input, "": None}
    for node in nodes:
        if missing := [name for name in node.inputs if name not in values]:
            raise Opaque(f"its {node.op_type} node takes {missing[0]}, which bypasses the layers")
        operands = [values[name] for name in node.inputs]
        if node.op_type == "LinearClassifier" and node.outputs[1] == decision.scores.source:
            values[node.outputs[1]] = _apply_linear_classifier(
                builder, operands[0], node.attributes
            )
            post_transform = node.attributes.get("post_transform", "NONE")
        else:
            values[node.outputs[0]] = _apply_node(builder, node, operands, graph.fixed_batch)
    if not isinstance(scores := values.get(decision.scores.source), Signal):
        raise Opaque(f"its output {decision.scores.source} is not computed by layers")
    return _finish_network(builder, scores, decision, decision.resolve_activation(post_transform))


def _apply_linear_classifier(
    builder: Builder, signal: Signal, attributes: dict[str, Any]
) -> Signal:
    intercepts = attributes.get("intercepts", ())
    if len(intercepts) < 2 or signal.places.ndim != 2:
        raise Opaque("its LinearClassifier has fewer than two intercepts, or takes no matrix")
    weights = np.reshape(attributes["coefficients"], (len(intercepts), -1))
    return builder.dense(signal, weights, intercepts)


def _finish_network(
    builder: Builder, signal: Signal, decision: Decision, activation: str | None
) -> Network:
    """Give the last layer a score for each sorted label, or one for the second of two."""
    scores, order, width = decision.scores, decision.class_order, signal.places.size
    has_two_columns = scores.is_mirrored or width == 2
    if (
        (scores.needs_matrix and signal.places.shape != (1, width))
        or (scores.is_mirrored and width != 1)
        or (width == 1 and not scores.is_mirrored and scores.needs_matrix)
        or (scores.column is not None and not has_two_columns)
        or (order is not None and len(order) != (2 if has_two_columns else width))
    ):
        raise Opaque(
            f"the nodes after its scores, of shape {signal.places.shape}, are not supported"
        )
    if activation == "Sigmoid" and width > 1:
        if builder.is_antisymmetric(signal):
            signal = replace(signal, places=signal.places.reshape(1, -1)[:, 1:])
        elif decision.is_native:
            activation = None
        else:
            raise Opaque("its graph has a Sigmoid of several scores, which may saturate and tie")
    elif scores.is_mirrored and activation is None:
        signal = builder.total((signal, np.array([-1, 1])))
    factor = scores.scale
    if order is not None and signal.places.size == 1:
        factor = -factor
    elif order is not None:
        signal = replace(signal, places=signal.places.reshape(1, -1)[:, order])
    signal = signal if factor == 1 else builder.total((signal, factor))
    return builder.finished(signal, squashed=activation is not None)


def _apply_node(
    builder: Builder, node: GraphNode, operands: list[Any], fixed_batch: int | None
) -> Any:
    op_type, attributes = node.op_type, node.attributes
    signal, second, third, *_ = *operands, None, None
    varying = [isinstance(operand, Signal) for operand in operands]
    if op_type in INDEXING_OPERATORS and not any(varying):  # Exporters compute with shapes.
        return apply_indexing(node, operands)
    if op_type in INDEXING_OPERATORS:
        return _rearrange_signal(node, operands, fixed_batch)
    if op_type in ARITHMETIC and any(varying):
        result = builder.arithmetic(op_type.lower(), signal, second)
        leading = result.places.ndim, len(result.places)
        inputs = (operand.places for operand in operands if isinstance(operand, Signal))
        if any((indices.ndim, len(indices)) != leading for indices in inputs):
            raise Opaque(f"its {op_type} node broadcasts along the batch axis")
        return result
    if not varying[0] or any(varying[1:]):
        raise Opaque(f"its graph has a {op_type} node of operands that are not supported")
    if attributes.get("auto_pad") == "VALID" and any(attributes.get("pads", ())):
        raise Opaque(f"its {op_type} node has both pads and auto_pad=VALID")
    places, bias = signal.places, 0 if third is None else third
    match op_type:
        case "Dropout" if np.any(third):
            raise Opaque("its Dropout node has training_mode set")
        case "Dropout":
            return signal
        case "Cast" if CAST_TYPES[attributes["to"]] in (np.float32, np.float64):
            return signal
        case "Shape":
            return np.array(places.shape)[attributes.get("start") : attributes.get("end")]
        case "Neg":
            return builder.total((signal, -1))
        case "Relu":
            return builder.relu(signal)
        case "MatMul" if second.ndim == 2 and places.ndim > 1:
            return builder.dense(signal, second.T)
        case "Gemm":
            weights = (second if attributes.get("transB") else second.T).astype(float)
            return builder.dense(
                signal, attributes.get("alpha", 1) * weights, attributes.get("beta", 1) * bias
            )
        case "Conv":
            window = _window(attributes, second.shape[2:])
            return builder.convolution(signal, second, bias, window, attributes.get("group", 1))
        case "BatchNormalization" if not any(node.outputs[1:]):  # Those imply training mode.
            variance = operands[4].astype(float) + attributes.get("epsilon", 1e-5)
            return builder.normalised(signal, operands[3], variance, second, third)
        case "Scaler" if places.ndim <= 2:
            scale = attributes["scale"]
            return builder.total((signal, scale), (attributes["offset"], np.negative(scale)))
        case "MaxPool":
            return builder.max_pool(signal, _window(attributes, attributes["kernel_shape"]))
        case "AveragePool":
            window = _window(attributes, attributes["kernel_shape"])
            return builder.average_pool(signal, window, bool(attributes.get("count_include_pad")))
        case "GlobalAveragePool":
            return builder.mean(signal, range(2, places.ndim), keep=True)
        case "ReduceMean" | "ReduceMax":
            axes = get_axes(node, operands)
            # The maximum of one element is its mean.
            if op_type == "ReduceMean" or all(places.shape[axis] == 1 for axis in axes):
                return builder.mean(signal, axes, bool(attributes.get("keepdims", 1)))
    raise Opaque(f"its graph has a {op_type} node, which is not supported between layers")


def _rearrange_signal(node: GraphNode, operands: list[Any], fixed_batch: int | None) -> Signal:
    """Apply an indexing operator to one row, if it treats each row of a batch in the same way."""
    signals: list[Signal] = [operand for operand in operands if isinstance(operand, Signal)]
    data_count = len(operands) if node.op_type == "Concat" else 1
    if len(signals) != data_count or not isinstance(operands[0], Signal):
        raise Opaque(f"its graph has a {node.op_type} node of operands that are not supported")
    if len({signal.layer for signal in signals}) > 1:
        raise Opaque("its graph has a Concat node that joins the outputs of several layers")
    places, parameters = [signal.places for signal in signals], operands[data_count:]
    if node.op_type == "Reshape" and parameters[0][0] in (1, fixed_batch):
        sizes = np.array([1, *parameters[0][1:]])  # The first size is that of the batch.
        return replace(signals[0], places=apply_indexing(node, [*places, sizes]))
    single = apply_indexing(node, [*places, *parameters])
    stride = max(indices.max() for indices in places) + 1
    doubled = [np.concatenate([indices, indices + stride]) for indices in places]
    try:
        is_row_wise = np.array_equal(
            apply_indexing(node, [*doubled, *parameters]), np.concatenate([single, single + stride])
        )
    except ValueError:
        is_row_wise = False
    if not (is_row_wise or fixed_batch == 1):
        raise Opaque(f"its {node.op_type} node moves or selects along the batch axis")
    return replace(signals[0], places=single)


def _window(own: dict[str, Any], sides: Sequence[int]) -> Window:
    ones, pads = [1] * len(sides), own.get("pads", [0] * 2 * len(sides))
    return Window(
        sides,
        own.get("strides", ones),
        pads[: len(sides)],
        pads[len(sides) :],
        own.get("dilations", ones),
    )
