"""Small ONNX graphs for tests."""

import numpy as np
import onnxruntime
import skl2onnx
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

from isoperim.models.adapters.onnx_operators import ML_OPERATORS


def make_node(op_type, inputs, outputs, **attributes):
    domain = "ai.onnx.ml" if op_type in ML_OPERATORS else ""
    return helper.make_node(op_type, inputs.split(), outputs.split(), domain=domain, **attributes)


def make_model(nodes, shape, outputs="y", input_type=TensorProto.FLOAT, opset=19, **constants):
    """A graph with the input x, whose rows have `shape`. Floating-point constants are float32."""
    arrays = {name: np.asarray(value) for name, value in constants.items()}
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", input_type, ["n", *shape])],
        [ValueInfoProto(name=name) for name in outputs.split()],
        [
            numpy_helper.from_array(np.float32(array) if array.dtype == float else array, name)
            for name, array in arrays.items()
        ],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def make_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def export_estimator(estimator, rows, **options):
    return make_session(skl2onnx.to_onnx(estimator, rows[:1], options=options or None))


def make_tree(weights, labels=(0, 1), modes=("BRANCH_LEQ",) * 2, cuts=(0.0, 1.0), **attributes):
    """Two splits of the first feature, and three leaves."""
    defaults = {
        "nodes_treeids": [0] * 5,
        "nodes_nodeids": range(5),
        "nodes_featureids": [0] * 5,
        "nodes_modes": [modes[0], "LEAF", modes[1], "LEAF", "LEAF"],
        "nodes_values": [cuts[0], 0.0, cuts[1], 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 3, 0, 0],
        "nodes_falsenodeids": [2, 0, 4, 0, 0],
        "class_treeids": [0] * 3,
        "class_nodeids": [1, 3, 4],
        "class_ids": [0] * 3,
        "class_weights": weights,
        "classlabels_strings" if isinstance(labels[0], str) else "classlabels_int64s": labels,
    }
    return make_node("TreeEnsembleClassifier", "x", "label y", **defaults | attributes)
