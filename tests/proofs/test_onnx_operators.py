"""ONNX graphs are read as the runtime evaluates them, or refused with the cause."""

import numpy as np
import pytest
from onnx import TensorProto, defs, helper, numpy_helper
from onnx_graphs import make_model, make_node, make_session, make_tree

from isoperim.models.adapters.loading import adapted
from isoperim.models.adapters.onnx_operators import MAX_VERSIONS, OPERATORS, check_operator
from isoperim.models.structure import Opaque

SHAPE = (2, 5, 6)
GENERATOR = np.random.default_rng(0)
IMAGES = GENERATOR.normal(size=(3, *SHAPE)).astype(np.float32)
WEIGHTS = GENERATOR.normal(size=(6, 3))
FLATTEN = make_node("Flatten", "h", "y")


def assert_network_matches_runtime(model, rows):
    session = make_session(model)
    network = adapted(session).parts(rows[:1])
    expected = session.run(["y"], {"x": rows})[0].reshape(len(rows), -1)
    np.testing.assert_allclose(network.values(network.received(rows))[-1].T, expected, atol=1e-5)


@pytest.mark.parametrize("op_type", ["Conv", "MaxPool", "AveragePool"])
def test_random_windows_match_runtime(op_type):
    generator = np.random.default_rng(1)
    for _ in range(12):
        sides, group = generator.integers(2, 4, 2).tolist(), int(generator.integers(1, 3))
        attributes = {
            "kernel_shape": sides,
            "strides": generator.integers(1, 3, 2).tolist(),
            "dilations": generator.integers(1, 3, 2).tolist(),
            "pads": generator.integers(0, 2, 4).tolist(),
        } | {"Conv": {"group": group}, "AveragePool": {"count_include_pad": group - 1}}.get(
            op_type, {}
        )
        node = make_node(op_type, "x w b" if op_type == "Conv" else "x", "h", **attributes)
        constants = {"w": generator.normal(size=(4, 2 // group, *sides)), "b": np.arange(4.0)}
        assert_network_matches_runtime(make_model([node, FLATTEN], SHAPE, **constants), IMAGES)


@pytest.mark.parametrize(
    ("node", "constants"),
    [
        (make_node("Transpose", "x", "h", perm=[0, 3, 1, 2]), {}),
        (make_node("Reshape", "x c", "h"), {"c": [0, -1, 0]}),
        (make_node("Reshape", "x c", "h", allowzero=1), {"c": [-1, 6, 10]}),
        (make_node("Gather", "x c", "h", axis=-1), {"c": [[-1, 0], [2, 2]]}),
        (make_node("Slice", "x a b c d", "h"), {"a": [-1], "b": [-99], "c": [3], "d": [-2]}),
        (make_node("Concat", "x x", "h", axis=2), {}),
        (make_node("Unsqueeze", "x c", "h"), {"c": [1, -1]}),
        (make_node("ReduceMean", "x c", "h", keepdims=0), {"c": [-1, 1]}),
        (make_node("MatMul", "x w", "h"), {"w": WEIGHTS}),
        (make_node("Sub", "c x", "h"), {"c": np.arange(5.0)[:, None]}),
        (make_node("Div", "x c", "h"), {"c": np.arange(1.0, 7)}),
        (make_node("BatchNormalization", "x c c c c", "h", epsilon=0.5), {"c": [1.0, 2.0]}),
    ],
)
def test_operator_matches_runtime(node, constants):
    assert_network_matches_runtime(make_model([node, FLATTEN], SHAPE, **constants), IMAGES)


def test_gemm_scaling_and_overridable_initializer_match_runtime():
    node = make_node("Gemm", "x w b", "y", alpha=0.5, beta=-2.0, transB=1)
    model = make_model([node], [3], w=WEIGHTS, b=np.arange(6.0)[None])
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [6, 3]))
    assert_network_matches_runtime(model, IMAGES[:, 0, 0, :3].copy())


@pytest.mark.parametrize(
    ("node", "constants", "reason"),
    [
        (make_node("MaxPool", "x", "h", kernel_shape=[2, 2], ceil_mode=1), {}, "ceil_mode=1"),
        (
            make_node("MaxPool", "x", "h", kernel_shape=[2, 2], auto_pad="SAME_UPPER"),
            {},
            "auto_pad",
        ),
        (make_node("ReduceMean", "x c", "h"), {"c": np.zeros(0, int)}, "no axes"),
        (make_node("ReduceMean", "x c", "h"), {"c": [0]}, "rows of a batch"),
        (make_node("Transpose", "x", "h", perm=[1, 0, 2, 3]), {}, "batch axis"),
        (make_node("Gather", "x c", "h"), {"c": [0]}, "batch axis"),
        (make_node("Dropout", "x r t", "h"), {"r": 0.5, "t": True}, "training_mode"),
        (make_node("Cast", "x", "h", to=TensorProto.FLOAT16), {}, "to=10"),
        (make_node("Softmax", "x", "h", axis=1), {}, "after its scores"),
        (make_node("Tanh", "x", "h"), {}, "Tanh"),
    ],
)
def test_unsupported_layer_is_opaque(node, constants, reason):
    session = make_session(make_model([node, FLATTEN], SHAPE, **constants))
    with pytest.raises(Opaque, match=reason):
        adapted(session).parts(IMAGES[:1])


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ([make_node("ArgMax", "h", "y", axis=1, select_last_index=1)], "select_last_index=1"),
        ([make_node("ArgMax", "h", "y")], "ArgMax"),
        ([make_node("Softmax", "h", "y", axis=0)], "Softmax"),
        ([make_node("Sigmoid", "h", "y")], "Sigmoid"),
        ([make_node("Normalizer", "h", "y", norm="MAX")], "norm=MAX"),
        ([make_node("Normalizer", "h", "y", norm="L1")], "not probabilities"),
        (
            [
                make_node("Softmax", "h", "p"),
                make_node("Cast", "p", "q", to=TensorProto.INT64),
                make_node("ArgMax", "q", "y", axis=1),
            ],
            "Softmax",
        ),
        ([make_node("Softmax", "h", "p"), make_node("Concat", "p p", "y", axis=1)], "Softmax"),
    ],
)
def test_unsupported_node_after_scores_is_opaque(nodes, reason):
    model = make_model([make_node("MatMul", "x w", "h"), *nodes], [6], w=WEIGHTS)
    with pytest.raises(Opaque, match=reason):
        adapted(make_session(model)).parts(IMAGES[:1, 0, 0])


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"post_transform": "PROBIT"}, "post_transform=PROBIT"),
        ({"modes": ("BRANCH_NEQ", "BRANCH_LEQ")}, "nodes_modes=BRANCH_NEQ"),
        ({"class_ids": [1] * 3, "base_values": [0.25]}, "class_ids"),
        ({"nodes_missing_value_tracks_true": [2] * 5}, "tracks_true=2"),
    ],
)
def test_unsupported_tree_attribute_is_opaque(attributes, reason):
    model = make_model([make_tree([0.1, 0.4, 0.8], **attributes)], [1], "label y")
    with pytest.raises(Opaque, match=reason):
        adapted(make_session(model)).parts(np.float32([[0]]))


def test_sparse_initializer_is_opaque():
    model = make_model([make_node("Add", "x c", "y")], [2])
    values, indices = numpy_helper.from_array(np.float32([1]), "c"), np.array([1])
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [2])
    model.graph.sparse_initializer.append(sparse)
    with pytest.raises(Opaque, match="sparse initializer c"):
        adapted(make_session(model)).parts(np.float32([[0, 0]]))


def test_local_function_with_name_of_operator_is_opaque():
    model = make_model([helper.make_node("Relu", ["x"], ["y"], domain="local")], [2])
    body, opsets = [make_node("Tanh", "a", "b")], [model.opset_import[0]]
    model.functions.append(helper.make_function("local", "Relu", ["a"], ["b"], body, opsets))
    model.opset_import.append(helper.make_opsetid("local", 1))
    with pytest.raises(Opaque, match="local function Relu"):
        adapted(make_session(model)).parts(np.float32([[0, 0]]))


def test_operator_redefined_in_unknown_opset_is_opaque(monkeypatch):
    monkeypatch.setitem(MAX_VERSIONS, "", defs.get_schema("Relu", 19).since_version - 1)
    session = make_session(make_model([make_node("Relu", "x", "y")], [2]))
    with pytest.raises(Opaque, match="opset 19"):
        adapted(session).parts(np.float32([[0, 0]]))


def test_check_operator_rejects_unknown_attribute_and_input():
    with pytest.raises(Opaque, match="unknown attribute slope"):
        check_operator("", "Relu", 1, {"slope": 0.1})
    with pytest.raises(Opaque, match="4 inputs"):
        check_operator("", "Conv", 4, {})


def test_allowlist_has_only_attributes_that_onnx_defines():
    defined = {
        (schema.domain, schema.name, attribute)
        for schema in defs.get_all_schemas_with_history()
        for attribute in schema.attributes
    }
    allowed = {
        (domain, name, attribute)
        for domain, specs in OPERATORS.items()
        for name, spec in specs.items()
        for attribute in (*spec.free_attributes.split(), *spec.allowed_values)
    }
    assert allowed <= defined
