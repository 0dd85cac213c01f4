"""scikit-learn's trees, forests and boosters."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from isoperim.models.forests.ensemble import Ensemble, Splits
from isoperim.models.structure import Opaque
from isoperim.support.arrays import Array

NUMERIC_SPLIT, BITSET_SPLIT, HASH_SPLIT = range(3)
"""The values of `Tree.split_kind` at inner nodes."""
TREE_FIELDS = {
    *("left_child", "right_child", "feature", "threshold", "left_cat_bitset", "impurity"),
    *("n_node_samples", "weighted_n_node_samples", "missing_go_to_left", "split_kind"),
}
PREDICTOR_FIELDS = {
    *("value", "count", "feature_idx", "num_threshold", "missing_go_to_left", "left", "right"),
    *("gain", "depth", "is_leaf", "bin_threshold", "is_categorical", "bitset_idx"),
}


def of_forest(model: Any) -> Ensemble:
    """A tree, or the mean of several trees' class shares."""
    if model.n_outputs_ != 1:
        raise Opaque("it has several outputs")
    trees = [own.tree_ for own in getattr(model, "estimators_", [model])]
    splits = [_splits(tree, tree.value[:, 0]) for tree in trees]
    offsets, steps = np.zeros(model.n_classes_), _get_encoding_steps(model)
    return Ensemble(splits, offsets, "votes", input_type=np.float32, steps=steps)


def of_gradient_boosting(model: Any) -> Ensemble:
    factor, lone = 1 + (model.loss == "exponential"), model.estimators_.shape[1] == 1
    trees = [
        replace(
            _splits(own.tree_, factor * model.learning_rate * own.tree_.value[:, 0]),
            scored=n + lone,
        )
        for stage in model.estimators_
        for n, own in enumerate(stage)
    ]
    start = factor * model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0]
    return Ensemble(trees, np.r_[[0] * lone, start], "logit", input_type=np.float32)


def of_histogram_boosting(model: Any) -> Ensemble:
    lone = model.n_trees_per_iteration_ == 1
    trees = [
        _predictor(own, n + lone) for stage in model._predictors for n, own in enumerate(stage)
    ]
    offsets = np.r_[[0] * lone, model._baseline_prediction.ravel()]
    return Ensemble(trees, offsets, "logit", steps=_get_encoding_steps(model))


def _get_encoding_steps(model: Any) -> tuple[Any, ...]:
    """The model's encoder numbers categories, makes unknown ones missing, and may move columns."""
    is_categorical = getattr(model, "is_categorical_", None) is not None
    return (partial(model._preprocess_X, reset=False),) if is_categorical else ()


def _check_fields(nodes: Array, allowed_fields: set[str]) -> None:
    if unknown := set(nodes.dtype.names or ()) - allowed_fields:
        raise Opaque(f"the node field {min(unknown)} of its trees is not supported")


def _splits(tree: Any, values: Array) -> Splits:
    children = np.column_stack([tree.children_left, tree.children_right])
    nodes = tree.__getstate__()["nodes"]
    _check_fields(nodes, TREE_FIELDS)
    category_counts = tree._n_categories
    indices = np.flatnonzero((children[:, 0] >= 0) & (tree.split_kind != NUMERIC_SPLIT))
    sets = {
        index: _get_left_categories(node, category_counts[node["feature"]])
        for index, node in zip(indices.tolist(), nodes[indices], strict=True)
    }
    tests = tree.feature, tree.threshold, tree.missing_go_to_left > 0
    return Splits(children, *tests, values, sets=sets)


def _get_left_categories(node: Any, category_count: int) -> list[int]:
    """The codes that go left, as in `goes_left` of sklearn/tree/_utils.pxd."""
    words = node["left_cat_bitset"]
    if node["split_kind"] == BITSET_SPLIT:
        return _get_set_bits(words)
    if node["split_kind"] != HASH_SPLIT:
        raise Opaque(f"split_kind={node['split_kind']} in its trees is not supported")
    hashes = np.arange(category_count, dtype=np.uint32) ^ words[0]
    for shift, multiplier in ((16, 0x7FEB352D), (15, 0x846CA68B), (16, 1)):
        hashes = (hashes ^ (hashes >> shift)) * np.uint32(multiplier)
    return list(np.flatnonzero(hashes & 1).tolist())


def _get_set_bits(words: Array) -> list[int]:
    bits = np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little")
    return list(np.flatnonzero(bits).tolist())


def _predictor(predictor: Any, scored: int) -> Splits:
    nodes = predictor.nodes
    _check_fields(nodes, PREDICTOR_FIELDS)
    children = np.column_stack([nodes["left"], nodes["right"]]).astype(np.intp)
    children[nodes["is_leaf"] > 0] = -1
    sets = {
        node: _get_set_bits(predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]])
        for node in np.flatnonzero(nodes["is_categorical"] > nodes["is_leaf"]).tolist()
    }
    tests = nodes["feature_idx"], nodes["num_threshold"], nodes["missing_go_to_left"] > 0
    return Splits(children, *tests, nodes["value"][:, None], scored, sets)


READERS = {
    **dict.fromkeys(("DecisionTreeClassifier", "ExtraTreeClassifier"), of_forest),
    **dict.fromkeys(("RandomForestClassifier", "ExtraTreesClassifier"), of_forest),
    "GradientBoostingClassifier": of_gradient_boosting,
    "HistGradientBoostingClassifier": of_histogram_boosting,
}
