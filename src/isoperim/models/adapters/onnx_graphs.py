"""The graph behind an ONNX session, for reading its structure."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from isoperim.models.adapters.onnx_operators import MAX_VERSIONS, MIN_OPSETS, check_operator
from isoperim.models.structure import Opaque
from isoperim.support.arrays import Array
from isoperim.support.extras import extra

CONSTANT_TYPES = {
    "value": None,
    **dict.fromkeys(("value_float", "value_floats"), np.float32),
    **dict.fromkeys(("value_int", "value_ints"), np.int64),
    **dict.fromkeys(("value_string", "value_strings"), np.object_),
}
"""The dtype that each supported attribute of a Constant node implies."""


@dataclass(frozen=True, eq=False)
class GraphNode:
    op_type: str
    domain: str
    inputs: list[str]
    """An omitted optional input has an empty name."""
    outputs: list[str]
    attributes: dict[str, Any]
    proto: Any


class OnnxGraph:
    def __init__(self, session: Any) -> None:
        try:
            self._onnx = onnx = extra("onnx", "onnx", "Reading a graph")
            path = session._model_path
            self._model = onnx.load(path) if path else onnx.load_from_string(session._model_bytes)
            graph = self._model.graph
            # An overridable initializer is a constant too, since only required inputs are fed.
            self.constants = {
                tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer
            }
            nodes = [self._parse_node(proto) for proto in graph.node]
        except Exception as error:  # The runtime also loads formats that the onnx package does not.
            raise Opaque(f"its graph cannot be read: {str(error).rstrip('.')}") from error
        self.inputs = {argument.name: argument for argument in session.get_inputs()}
        self.outputs = [argument.name for argument in graph.output]
        if graph.name != session.get_modelmeta().graph_name or self.outputs != [
            argument.name for argument in session.get_outputs()
        ]:
            raise Opaque("its file has changed since the session was created")
        self.nodes = [node for node in nodes if not self._fold_constant(node)]
        self.producers = {name: node for node in self.nodes for name in node.outputs if name}
        leading_size = next(iter(session.get_inputs()[0].shape), None)
        self.fixed_batch = leading_size if isinstance(leading_size, int) else None

    def get_ancestors(self, names: Iterable[str]) -> list[GraphNode]:
        """The nodes that those values depend on, in topological order."""
        ordered: dict[GraphNode, None] = {}
        stack = [self.producers[name] for name in names if name in self.producers]
        while stack:  # The runtime accepts a graph whose nodes are not sorted.
            parents = [self.producers.get(name) for name in stack[-1].inputs]
            if pending := [node for node in parents if node and node not in ordered]:
                stack += pending
            else:
                ordered[stack.pop()] = None
        return list(ordered)

    def check_nodes(self, nodes: Iterable[GraphNode]) -> None:
        """Raise `Opaque` unless the semantics of all these nodes are known."""
        functions = {(function.domain, function.name) for function in self._model.functions}
        sparse_names = {tensor.values.name for tensor in self._model.graph.sparse_initializer}
        for node in nodes:
            if (node.proto.domain, node.op_type) in functions or node.proto.overload:
                raise Opaque(f"its graph calls the local function {node.op_type}")
            if names := sparse_names.intersection(node.inputs):
                raise Opaque(f"its graph has the sparse initializer {min(names)}")
            check_operator(node.domain, node.op_type, len(node.inputs), node.attributes)
            self._check_opset(node)

    def make_evaluator(self, name: str) -> Callable[[dict[str, Array]], Array]:
        """A function from the graph's inputs to one of its intermediate values."""
        if not (nodes := self.get_ancestors([name])):
            return lambda feed: feed[name]
        model, helper = self._model, self._onnx.helper
        used_names = {input_name for node in nodes for input_name in node.inputs}
        graph = helper.make_graph(
            [node.proto for node in nodes],
            "preprocessing",
            [argument for argument in model.graph.input if argument.name in self.inputs],
            [self._onnx.ValueInfoProto(name=name)],
            [
                self._onnx.numpy_helper.from_array(value, constant_name)
                for constant_name, value in self.constants.items()
                if constant_name in used_names
            ],
        )
        ir_version = max(model.ir_version, 4)  # Before that, initializers had to be inputs too.
        submodel = helper.make_model(graph, opset_imports=model.opset_import, ir_version=ir_version)
        session = quiet_session(submodel.SerializeToString())
        return lambda feed: session.run(None, feed)[0]

    @cached_property
    def _opsets(self) -> dict[str, int]:
        return {
            _normalize_domain(entry.domain): entry.version for entry in self._model.opset_import
        }

    def _check_opset(self, node: GraphNode) -> None:
        definitions, domain = self._onnx.defs, node.domain
        opset = self._opsets.get(domain, 0)
        latest = definitions.onnx_ml_opset_version() if domain else definitions.onnx_opset_version()
        if (
            not MIN_OPSETS[domain] <= opset <= latest
            or definitions.get_schema(node.op_type, opset, domain).since_version
            > MAX_VERSIONS[domain]
        ):
            raise Opaque(f"its {node.op_type} node is of opset {opset}, which is not supported")

    def _parse_node(self, proto: Any) -> GraphNode:
        def decode_value(value: Any) -> Any:
            if isinstance(value, list) and value and isinstance(value[0], bytes):
                return [text.decode() for text in value]
            if isinstance(value, self._onnx.TensorProto):
                return self._onnx.numpy_helper.to_array(value)
            return value.decode() if isinstance(value, bytes) else value

        attributes = {
            attribute.name: decode_value(self._onnx.helper.get_attribute_value(attribute))
            for attribute in proto.attribute
        }
        domain = _normalize_domain(proto.domain)
        return GraphNode(proto.op_type, domain, [*proto.input], [*proto.output], attributes, proto)

    def _fold_constant(self, node: GraphNode) -> bool:
        """Store the node's output among the constants, if it is one."""
        match node.domain, node.op_type, [*node.attributes]:
            case "", "Constant", [attribute] if attribute in CONSTANT_TYPES:
                value = np.asarray(node.attributes[attribute], CONSTANT_TYPES[attribute])
            case "", "Identity", [] if node.inputs[0] in self.constants:
                value = self.constants[node.inputs[0]]
            case _:
                return False
        self.constants[node.outputs[0]] = value
        return True


def get_axes(node: GraphNode, operands: Sequence[Any]) -> tuple[int, ...]:
    """`axes`, which is an attribute in earlier opsets and the second input in later ones."""
    axes = node.attributes.get("axes", operands[1] if len(operands) > 1 else None)
    if axes is None or not np.size(axes):
        raise Opaque(f"its {node.op_type} node has no axes, and so may act across rows")
    return tuple(np.ravel(axes).tolist())


def _normalize_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def quiet_session(model: Any) -> Any:
    runtime = extra("onnxruntime", "onnx", "An ONNX model")
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads = 1  # Blocks of rows run in parallel instead.
    settings.log_severity_level = 4
    return runtime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])
