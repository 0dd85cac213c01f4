"""A classifier as an ONNX graph. It computes in float64, but for convolutions."""

import os
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from isoperim.commands.ceiling.cores import Core, Fitted, Layers, Planes, Rules
from isoperim.commands.new_rows import codes_among
from isoperim.commands.profile import DataProfile
from isoperim.models.front import Front
from isoperim.support.arrays import Array
from isoperim.support.extras import extra
from isoperim.support.files import atomic_write

OPSETS, IR_VERSION = {"": 17, "ai.onnx.ml": 2}, 8


class _Sketch:
    """A graph in the making. Values are names, and anything else becomes a constant."""

    def __init__(self) -> None:
        self.onnx = extra("onnx", "onnx", "Exporting a classifier")
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []

    def __call__(self, kind: str, *given: Any, name: str | None = None, **attributes: Any) -> str:
        names = [own if isinstance(own, str) else self._constant(own) for own in given]
        name = name or f"isoperim.{kind}{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(kind, names, [name], **attributes))
        return name

    def described(self, name: str, kind: Any, *shape: int) -> Any:
        return self.onnx.helper.make_tensor_value_info(name, self._type(kind), ["rows", *shape])

    def input(self, name: str, kind: Any, *shape: int) -> str:
        self.inputs.append(self.described(name, kind, *shape))
        return name

    def cast(self, value: str, kind: Any = float, name: str | None = None) -> str:
        return self("Cast", value, to=self._type(kind), name=name)

    def _type(self, kind: Any) -> int:
        return int(self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind)))

    def _constant(self, value: Any) -> str:
        name, array = f"isoperim.constant{len(self.constants)}", np.asarray(value)
        array = array.astype(np.int64) if array.dtype.kind == "i" else array
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name


def write_onnx(
    fitted: Fitted, classes: Array, data: DataProfile, path: str | os.PathLike[str]
) -> None:
    graph, taken = _Sketch(), data.columns or ()
    label, scores = (f"{name}_" if name in taken else name for name in ("label", "scores"))
    graph.cast(_scores(graph, fitted.core, _inputs(graph, fitted.front, data)), name=scores)
    whole = classes.dtype.kind in "biuf" and not (classes % 1).any()
    labels = classes.astype(np.int64) if whole else classes.astype(str).astype(object)
    graph("Gather", labels, graph("ArgMax", scores, axis=1, keepdims=0), name=label)
    outputs = [graph.described(label, labels.dtype), graph.described(scores, float, len(classes))]
    helper = graph.onnx.helper
    model = helper.make_model(
        helper.make_graph(graph.nodes, "classifier", graph.inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*own) for own in OPSETS.items()],
        ir_version=IR_VERSION,
        producer_name="isoperim",
    )
    with atomic_write(path) as stream:
        stream.write(model.SerializeToString())


def _rows(graph: _Sketch, data: DataProfile) -> str:
    """Flat stored rows, with a code for each named category."""
    if not data.named_categories:
        rows = graph.input("rows", np.float32 if data.white else float, *data.shape)
        rows = graph("Mul", graph.cast(graph("Flatten", rows)), float(data.white or 1))
        return graph("Div", rows, graph("ReduceL2", rows, axes=[1])) if data.surface else rows
    columns = []
    for place, name in enumerate(data.columns or ()):
        values = data.named_categories.get(place)
        column = graph.input(name, float if values is None else object, 1)
        if values is not None:
            spelt = _spellings(values)
            codes = {
                "keys_strings": spelt,
                "values_int64s": codes_among(data, place, spelt).tolist(),
            }
            column = graph("LabelEncoder", column, domain="ai.onnx.ml", **codes)
        columns.append(graph.cast(column))
    return graph("Concat", *columns, axis=1)


def _spellings(values: Sequence[str]) -> list[str]:
    """ONNX cannot strip text, so the usual slips of spaces and letter case are listed."""
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    pads = list(product(("", " "), repeat=2))
    variants = {a + case(own) + b for own in values for case in cases for a, b in pads}
    return [*dict.fromkeys([*values, *sorted(variants)])]  # An audit searches the first spelling.


def _inputs(graph: _Sketch, front: Front, data: DataProfile) -> str:
    rows, parts = _rows(graph, data), []

    def picked(features: Any) -> str:
        return graph("Gather", rows, features, axis=1)

    def filled(values: str, blank: float) -> str:
        return graph("Where", graph("Equal", values, values), values, blank)

    if front.lines.size:
        lines = graph("Mul", graph("Sub", picked(front.lines), front.origins), front.slopes)
        parts.append(graph("Min", graph("Max", filled(lines, 0.0), -front.caps), front.caps))
    if front.steps.size:
        parts.append(graph.cast(graph("Greater", picked(front.steps), front.thresholds)))
    if front.gaps.size:
        parts.append(graph.cast(graph("Not", graph("Equal", *[picked(front.gaps)] * 2))))
    groups = {members[0]: members for members in data.dummies.values()}
    for feature, table in front.tables.items():
        if members := groups.get(feature):  # With no member set, the code follows the last.
            shortfalls = np.arange(-len(members), 0.0)
            codes = graph("Add", graph("MatMul", picked(members), shortfalls), float(len(members)))
        else:
            codes = picked(feature)
        parts.append(graph("Gather", table, graph.cast(filled(codes, -1.0), np.int64)))
    return graph("Concat", *parts, axis=1)


def _scores(graph: _Sketch, core: Core, values: str) -> str:
    def dense(values: str, weights: Array, bias: Array) -> str:
        return graph("Gemm", values, weights.astype(float), bias.astype(float), transB=1)

    if isinstance(core, Planes):
        planes = dense(values, np.vstack(list(core.weights)), core.biases.ravel())
        by_class = graph("Reshape", planes, (-1, *core.biases.shape))
        return graph("ReduceMax", by_class, axes=[2], keepdims=0)
    if isinstance(core, Rules):
        above = graph("Greater", graph("Gather", values, core.inputs, axis=1), core.thresholds)
        passed = graph.cast(graph("Equal", above, core.above))
        return dense(graph("ReduceMin", passed, axes=[2], keepdims=0), core.gains.T, core.offsets)
    assert isinstance(core, Layers)
    layers = list(zip(core.weights, core.biases, strict=True))
    if core.strides:
        values = graph("Reshape", graph.cast(values, np.float32), (-1, *core.shape))
        for stride, layer in zip(core.strides, layers, strict=False):
            values = graph(
                "Relu", graph("Conv", values, *layer, strides=[stride] * 2, pads=[1] * 4)
            )
        values = graph.cast(graph("Flatten", values))
    for layer in layers[len(core.strides) : -1]:
        values = graph("Relu", dense(values, *layer))
    return dense(values, *layers[-1])
