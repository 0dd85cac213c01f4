"""ONNX's TreeEnsembleClassifier, as ONNX Runtime evaluates it."""

from functools import partial
from typing import Any

import numpy as np

from isoperim.models.adapters.onnx_columns import ColumnTracer
from isoperim.models.adapters.onnx_graphs import GraphNode, OnnxGraph
from isoperim.models.adapters.onnx_inputs import InputBinding
from isoperim.models.adapters.onnx_outputs import Decision, get_class_labels
from isoperim.models.forests.ensemble import Ensemble, Splits, just_below
from isoperim.models.structure import Opaque
from isoperim.support.arrays import Array, Floats, Indices

OPERATOR = "TreeEnsembleClassifier"


def of_onnx(graph: OnnxGraph, decision: Decision, binding: InputBinding, batch: Any) -> Ensemble:
    node = graph.producers[decision.scores.source]
    if node.op_type != OPERATOR or decision.scores.is_mirrored:
        raise Opaque(f"its graph has a {node.op_type} node after the trees")
    attributes = _read_attributes(node)
    class_count = len(get_class_labels(node))
    if decision.class_order is not None and len(decision.class_order) != class_count:
        raise Opaque("its graph has another number of labels than of classes")
    convert_scores = _convert_binary_scores if class_count == 2 else _convert_class_scores
    offsets, link = convert_scores(attributes, decision, class_count)

    feature_count = ColumnTracer(graph, batch.shape[1:]).trace_features(node.inputs[0]).size
    evaluate = graph.make_evaluator(node.inputs[0])
    is_double = evaluate(binding.cast_cells(binding.split_batch(batch))).dtype == np.float64
    is_equality = attributes["nodes_modes"] == "BRANCH_EQ"
    coded, positions = np.unique(attributes["nodes_featureids"][is_equality], return_inverse=True)
    attributes["nodes_featureids"][is_equality] = feature_count + positions
    return Ensemble(
        [_splits(tree, 1 if class_count == 2 else class_count) for tree in _by_tree(attributes)],
        offsets,
        link,
        np.float32,
        np.float64 if is_double else np.float32,
        steps=(binding.split_batch, binding.cast_cells, evaluate, partial(_append_codes, coded)),
        repeatable=False,
    )


def _read_attributes(node: GraphNode) -> dict[str, Any]:
    attributes: dict[str, Any] = {"base_values": np.zeros(0), "post_transform": "NONE"}
    for name, value in node.attributes.items():
        if len(value):
            attributes[name.removesuffix("_as_tensor")] = (
                value if isinstance(value, str) else np.array(value)
            )
    tree_ids = attributes["nodes_treeids"]
    if np.count_nonzero(np.diff(tree_ids)) + 1 != len(np.unique(tree_ids)):
        raise Opaque(f"its {OPERATOR} has nodes_treeids that interleave the trees")
    if len(attributes.get("nodes_missing_value_tracks_true", tree_ids)) != len(tree_ids):
        raise Opaque(f"its {OPERATOR} has nodes_missing_value_tracks_true for only some nodes")
    for name in ("class_weights", "base_values"):
        attributes[name] = attributes[name].astype(float)
    return attributes


def _convert_binary_scores(
    attributes: dict[str, Any], decision: Decision, class_count: int
) -> tuple[Floats, str]:
    """The offsets and the link. `class_weights` becomes the score of the second sorted label.

    The runtime makes (1 - s, s) of the sum s if no weight is negative, and otherwise (-s, s).
    """
    transform, offset = attributes["post_transform"], attributes["base_values"].sum()
    if len(attributes["base_values"]) > 1:
        raise Opaque(f"its {OPERATOR} has two classes and several base_values")
    if attributes["class_ids"].any():
        _drop_first_class(attributes)
    activation = decision.resolve_activation(transform)
    is_vote = attributes["class_weights"].min() >= 0
    if transform == "SOFTMAX" or (is_vote and (activation or decision.scores.scale != 1)):
        raise Opaque(f"its {OPERATOR} has post_transform={transform} with such class_weights")
    factor = decision.scores.scale * (1 if is_vote or activation == "Sigmoid" else 2)
    is_reversed = decision.class_order is not None
    factor *= -1 if is_reversed else 1
    attributes["class_weights"] *= factor
    offset = factor * offset + (is_reversed and is_vote)
    return np.array([0, offset], float), "plain" if is_vote else "logit"


def _drop_first_class(attributes: dict[str, Any]) -> None:
    """CatBoost gives each leaf a weight for class 1, after its negative for class 0."""
    names = ("class_treeids", "class_nodeids", "class_weights")
    is_second = attributes["class_ids"] == 1
    first, second = ([attributes[name][mask] for name in names] for mask in (~is_second, is_second))
    if (
        not np.array_equal([*first[:2], -first[2]], second)
        or attributes["base_values"].size
        or second[2].min() >= 0
    ):
        raise Opaque(f"its {OPERATOR} has two classes and class_ids other than 0")
    attributes |= dict(zip(names, second, strict=True)) | {"class_ids": np.zeros_like(second[0])}


def _convert_class_scores(
    attributes: dict[str, Any], decision: Decision, class_count: int
) -> tuple[Floats, str]:
    """The offsets and the link. `class_ids` becomes the index among the sorted labels."""
    activation = decision.resolve_activation(attributes["post_transform"])
    if activation == "Sigmoid" or decision.scores.column is not None or class_count < 2:
        raise Opaque(f"its {OPERATOR} has {class_count} classes, and scores for two")
    order = np.arange(class_count) if decision.class_order is None else decision.class_order
    attributes["class_ids"] = order.argsort()[attributes["class_ids"]]
    offsets = attributes["base_values"] if attributes["base_values"].size else np.zeros(class_count)
    return offsets[order], "logit" if activation else "plain"


def _append_codes(coded: Indices, features: Array) -> Array:
    """Copies of the features that are tested for equality, in which a fraction equals no code."""
    if not coded.size:
        return features
    codes = features[:, coded].astype(float)
    return np.hstack([features, np.where(codes % 1 > 0, -1, codes)])


def _by_tree(attributes: dict[str, Any]) -> list[dict[str, Array]]:
    parts: dict[int, dict[str, Array]] = {}
    for family in ("nodes", "class"):
        owners = np.asarray(attributes[f"{family}_treeids"])
        order = np.argsort(owners, kind="stable")
        numbers, starts = np.unique(owners[order], return_index=True)
        for name, values in attributes.items():
            if name.startswith(f"{family}_") and len(values):
                pieces = np.split(np.asarray(values)[order], starts[1:])
                for number, piece in zip(numbers.tolist(), pieces, strict=True):
                    parts.setdefault(number, {})[name] = piece
    return list(parts.values())


def _splits(tree: dict[str, Array], width: int) -> Splits:
    ids, modes, thresholds = tree["nodes_nodeids"], tree["nodes_modes"], tree["nodes_values"]
    places = np.zeros(ids.max() + 1, np.intp)
    places[ids] = np.arange(len(ids))  # The first node listed is the root.
    children = np.column_stack([tree["nodes_truenodeids"], tree["nodes_falsenodeids"]])
    children = np.where((modes == "LEAF")[:, None], -1, places.take(children, mode="clip"))
    turned, equal = (
        np.isin(modes, ("BRANCH_GT", "BRANCH_GTE")),
        np.flatnonzero(modes == "BRANCH_EQ"),
    )
    if ((thresholds[equal] % 1 != 0) | (thresholds[equal] < 0)).any():
        raise Opaque("its trees test for equality with numbers that are no categories")
    children[turned] = children[turned, ::-1]
    classes, values = tree["class_ids"], np.zeros((len(ids), width))
    scored = 1 if width == 1 else None if np.ptp(classes) else int(classes[0])
    np.add.at(
        values, (places[tree["class_nodeids"]], classes * (scored is None)), tree["class_weights"]
    )
    is_sparse = len(classes) < width * np.count_nonzero(modes == "LEAF")
    if scored is None and values.min() < 0 and is_sparse:  # The runtime skips an unweighted class.
        raise Opaque("its trees have negative weights for several classes")
    return Splits(
        children,
        tree["nodes_featureids"],
        np.where(np.isin(modes, ("BRANCH_LT", "BRANCH_GTE")), just_below(thresholds), thresholds),
        (tree.get("nodes_missing_value_tracks_true", 0 * ids) > 0) != turned,
        values if scored is None else values[:, :1],
        scored,
        {node: [int(thresholds[node])] for node in equal.tolist()},
    )
