"""The ONNX operators, attributes and attribute values that a certificate may rely on."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from isoperim.models.structure import Opaque

ML_DOMAIN = "ai.onnx.ml"
MIN_OPSETS = {"": 7, ML_DOMAIN: 1}
"""Before opset 7, broadcasting and inference mode had other semantics."""
MAX_VERSIONS = {"": 29, ML_DOMAIN: 5}
"""An operator that is redefined in a later opset is unknown."""
CAST_TYPES: dict[int, Any] = {
    1: np.float32,
    6: np.int32,
    7: np.int64,
    8: np.str_,
    9: np.bool_,
    11: np.float64,
}
"""The NumPy type for each supported `TensorProto.DataType`."""
FLOAT32_OPERATORS = ("LinearClassifier", "Normalizer", "Scaler")
"""Their output is float32, whatever their input is."""


@dataclass(frozen=True)
class OperatorSpec:
    max_input_count: int | None
    free_attributes: str = ""
    """Attributes of which every value is either interpreted, or has no effect on inference."""
    allowed_values: Mapping[str, Collection[Any]] = field(default_factory=dict)
    """For the other attributes, the supported values; of a list, those of each element."""


BOOLEAN = (0, 1)
WINDOW = "kernel_shape strides pads dilations"
PADDING = {"auto_pad": ("NOTSET", "VALID")}
POST_TRANSFORM = {"post_transform": ("NONE", "LOGISTIC", "SOFTMAX")}
REDUCTION = OperatorSpec(2, "axes", {"keepdims": BOOLEAN, "noop_with_empty_axes": (0,)})
TREE_MODES = ("LEAF", "BRANCH_LEQ", "BRANCH_LT", "BRANCH_GT", "BRANCH_GTE", "BRANCH_EQ")

STANDARD_OPERATORS = {
    **dict.fromkeys(
        ("Abs", "GlobalAveragePool", "Identity", "Neg", "Not", "Relu", "Sigmoid"), OperatorSpec(1)
    ),
    **dict.fromkeys(("Add", "Div", "Equal", "MatMul", "Max", "Min", "Mul", "Sub"), OperatorSpec(2)),
    **dict.fromkeys(("Flatten", "LogSoftmax", "Softmax"), OperatorSpec(1, "axis")),
    **dict.fromkeys(("ReduceMax", "ReduceMean", "ReduceSum"), REDUCTION),
    **dict.fromkeys(("Squeeze", "Unsqueeze"), OperatorSpec(2, "axes")),
    "ArgMax": OperatorSpec(1, "axis", {"keepdims": BOOLEAN, "select_last_index": (0,)}),
    "AveragePool": OperatorSpec(
        1, WINDOW, {**PADDING, "ceil_mode": (0,), "count_include_pad": BOOLEAN}
    ),
    "BatchNormalization": OperatorSpec(
        5, "epsilon momentum", {"spatial": (1,), "training_mode": (0,)}
    ),
    "Cast": OperatorSpec(1, "saturate round_mode", {"to": CAST_TYPES}),  # Both are for float8.
    "Concat": OperatorSpec(None, "axis"),
    "Conv": OperatorSpec(3, f"{WINDOW} group", PADDING),
    "Dropout": OperatorSpec(3, "ratio seed"),
    "Gather": OperatorSpec(2, "axis"),
    "Gemm": OperatorSpec(3, "alpha beta", {"transA": (0,), "transB": BOOLEAN}),
    "MaxPool": OperatorSpec(1, f"{WINDOW} storage_order", {**PADDING, "ceil_mode": (0,)}),
    "Reshape": OperatorSpec(2, "", {"allowzero": BOOLEAN}),
    "Shape": OperatorSpec(1, "start end"),
    "Slice": OperatorSpec(5, "starts ends axes"),
    "Transpose": OperatorSpec(1, "perm"),
    "Where": OperatorSpec(3),
}
ML_OPERATORS = {
    "ArrayFeatureExtractor": OperatorSpec(2),
    "Imputer": OperatorSpec(
        1, "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"
    ),
    "LabelEncoder": OperatorSpec(
        1,
        "keys_floats keys_int64s keys_strings keys_tensor values_floats values_int64s "
        "values_strings values_tensor default_float default_int64 default_string default_tensor",
    ),
    "LinearClassifier": OperatorSpec(
        1,
        "classlabels_ints classlabels_strings coefficients intercepts",
        {**POST_TRANSFORM, "multi_class": BOOLEAN},
    ),
    "Normalizer": OperatorSpec(1, "", {"norm": ("L1",)}),
    "OneHotEncoder": OperatorSpec(1, "cats_int64s cats_strings", {"zeros": BOOLEAN}),
    "Scaler": OperatorSpec(1, "offset scale"),
    "TreeEnsembleClassifier": OperatorSpec(
        1,
        "base_values base_values_as_tensor class_ids class_nodeids class_treeids class_weights "
        "class_weights_as_tensor classlabels_int64s classlabels_strings nodes_falsenodeids "
        "nodes_featureids nodes_hitrates nodes_hitrates_as_tensor nodes_nodeids nodes_treeids "
        "nodes_truenodeids nodes_values nodes_values_as_tensor",
        {**POST_TRANSFORM, "nodes_modes": TREE_MODES, "nodes_missing_value_tracks_true": BOOLEAN},
    ),
    "ZipMap": OperatorSpec(1, "classlabels_int64s classlabels_strings"),
}
OPERATORS = {"": STANDARD_OPERATORS, ML_DOMAIN: ML_OPERATORS}


def check_operator(domain: str, name: str, input_count: int, attributes: Mapping[str, Any]) -> None:
    """Raise `Opaque` unless the operator, its inputs and its attributes are on the allowlist."""
    if domain not in OPERATORS:
        raise Opaque(f"its graph has the custom operator {name}")
    if (spec := OPERATORS[domain].get(name)) is None:
        raise Opaque(f"its graph has a {name} node, which is not supported")
    if input_count > (spec.max_input_count or input_count):
        raise Opaque(f"its {name} node has {input_count} inputs, which is not supported")
    for attribute, value in attributes.items():
        if attribute in spec.free_attributes.split():
            continue
        if attribute not in spec.allowed_values:
            raise Opaque(f"its {name} node has the unknown attribute {attribute}")
        for element in dict.fromkeys(value) if isinstance(value, list) else [value]:
            if element not in spec.allowed_values[attribute]:
                raise Opaque(f"its {name} node has {attribute}={element}, which is not supported")
