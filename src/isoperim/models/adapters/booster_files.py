"""Validation of booster files, whose native parsers abort or misread on corrupt content.

The functions raise `ValueError`, `KeyError` or another ordinary exception instead.
"""

import json
import re
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from isoperim.support.ubjson import parse_ubjson

XGBOOST_NODE_ARRAYS = ("left_children", "right_children", "parents", "split_indices")
LIGHTGBM_SPLIT_ARRAYS = ("split_feature", "threshold", "decision_type", "left_child", "right_child")
LIGHTGBM_FOOTER = re.compile(
    r"""
    (\s*feature_importances:\n(.+=\d+\n)*)?
    (\s*parameters:\n(\[\w+:\ .*\]\n|\n)*end\ of\ parameters\n)?
    (\s*parser:\n(.*\n)*?end\ of\ parser\n)?
    (\s*pandas_categorical:(?P<categories>.+)\s*)?
    """,
    re.VERBOSE,
)


def validate_xgboost_file(content: bytes | bytearray) -> None:
    """Check that a JSON or UBJSON model is complete, and that its indices are in range."""
    _check_condition(bool(content.strip()), "the file is empty")
    is_json = re.match(rb'\s*\{\s*"', content)
    document = json.loads(content) if is_json else parse_ubjson(bytes(content))
    _check_condition("learner" in document, "the file has no XGBoost learner")
    sizes, booster = (
        document["learner"][name] for name in ("learner_model_param", "gradient_booster")
    )
    if booster["name"] == "gblinear":
        return
    forest = booster.get("gbtree", booster)["model"]
    tree_count = len(forest["trees"])
    output_count = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    _check_condition(
        int(forest["gbtree_model_param"]["num_trees"]) == len(forest["tree_info"]) == tree_count
        and sorted(tree["id"] for tree in forest["trees"]) == list(range(tree_count)),
        f"num_trees, tree_info or the tree ids do not match its {tree_count} trees",
    )
    _check_index_range(forest["tree_info"], output_count, "tree_info")
    _check_index_range(forest.get("iteration_indptr", ()), tree_count + 1, "iteration_indptr")
    if forest.get("cats", {}).get("enc"):
        _validate_xgboost_categories(forest["cats"])
    for tree in forest["trees"]:
        _validate_xgboost_tree(tree, int(sizes["num_feature"]))


def _validate_xgboost_categories(categories: dict[str, Any]) -> None:
    segments = [0]
    for encoding in categories["enc"]:
        value_count = len(encoding.get("utf8_bytes", encoding.get("values", ())))
        if "offsets" in encoding:
            _check_index_range(encoding["offsets"], value_count + 1, "cats.enc.offsets")
            _check_condition(
                encoding["offsets"] == sorted(encoding["offsets"]), "cats.enc is unordered"
            )
            value_count = max(len(encoding["offsets"]) - 1, 0)
        sorted_indices = categories["sorted_idx"][segments[-1] : segments[-1] + value_count]
        _check_condition(
            sorted(sorted_indices) == list(range(value_count)), "cats.sorted_idx is invalid"
        )
        segments.append(segments[-1] + value_count)
    _check_condition(categories["feature_segments"] == segments, "cats.feature_segments is invalid")


def _validate_xgboost_tree(tree: dict[str, Any], feature_count: int) -> None:
    node_count = int(tree["tree_param"]["num_nodes"])
    for name in XGBOOST_NODE_ARRAYS:
        _check_condition(
            len(tree[name]) == node_count > 0, f"{name} does not have {node_count} entries"
        )
    left, right, parents, features = (np.array(tree[name]) for name in XGBOOST_NODE_ARRAYS)
    is_split = left != -1
    children = np.r_[left[is_split], right[is_split]]
    _check_index_range(children - 1, node_count - 1, "left_children or right_children")
    _check_condition(len(np.unique(children)) == len(children), "a tree node has several parents")
    _check_index_range(parents[1:], node_count, "parents")
    _check_index_range(features[is_split], feature_count, "split_indices")
    set_nodes = np.flatnonzero(np.equal(tree.get("split_type", ()), 1)).tolist()
    starts, set_sizes = tree.get("categories_segments", ()), tree.get("categories_sizes", ())
    _check_condition(
        list(tree.get("categories_nodes", ())) == set_nodes
        and len(starts) == len(set_sizes) == len(set_nodes),
        "categories_nodes does not match split_type",
    )
    set_bounds = np.r_[starts, np.add(starts, set_sizes)]
    _check_index_range(set_bounds, len(tree.get("categories", ())) + 1, "categories_segments")
    _check_index_range(tree.get("categories", ()), 2**24, "categories")


def sanitize_lightgbm_text(text: str) -> str:
    """Check that a text model is complete and consistent, and return it without `tree_sizes`.

    With that field LightGBM parses trees in worker threads, where an error aborts the process.
    """
    _check_condition(bool(text.strip()), "the file is empty")
    body, separator, footer = text.partition("\nend of trees\n")
    _check_condition(
        bool(separator), "it has no line 'end of trees', so it is truncated or not a model"
    )
    match = LIGHTGBM_FOOTER.fullmatch(footer)
    _check_condition(
        bool(match and (match["categories"] or footer.endswith(("parameters\n", "parser\n")))),
        "the sections after 'end of trees' are truncated or corrupt",
    )
    json.loads((match and match["categories"]) or "null")
    header_text, *tree_texts = re.split(r"^(?=Tree=)", body + "\n", flags=re.MULTILINE)
    header = _parse_fields(header_text)
    class_count = int(header["num_class"])
    objective_classes = re.search(r"num_class:(\S*)", header.get("objective", ""))
    _check_condition(
        class_count == int(header["num_tree_per_iteration"]) > 0
        and (int(objective_classes[1]) if objective_classes else class_count) == class_count,
        "num_class, num_tree_per_iteration and objective disagree",
    )
    _check_condition(
        len(tree_texts) > 0 and len(tree_texts) % class_count == 0,
        f"it has {len(tree_texts)} trees for num_class={class_count}",
    )
    if "tree_sizes" in header:
        _check_condition(
            header["tree_sizes"].split() == [str(len(tree)) for tree in tree_texts],
            "its trees do not have the lengths in tree_sizes",
        )
    for tree_text in tree_texts:
        _validate_lightgbm_tree(_parse_fields(tree_text), int(header["max_feature_idx"]) + 1)
    return re.sub(r"^tree_sizes=.*\n", "", text, count=1, flags=re.MULTILINE)


def _validate_lightgbm_tree(tree: dict[str, str], feature_count: int) -> None:
    def parse_array(name: str, size: int) -> Any:
        values = np.array(tree[name].split(), float)
        _check_condition(
            len(values) == size, f"{name} of Tree={tree['Tree']} does not have {size} entries"
        )
        return values

    leaf_count, set_count = int(tree["num_leaves"]), int(tree["num_cat"])
    _check_condition(leaf_count > 0, f"Tree={tree['Tree']} has no leaves")
    parse_array("leaf_value", leaf_count)
    if leaf_count == 1:
        return
    features, thresholds, decision_types, left, right = (
        parse_array(name, leaf_count - 1) for name in LIGHTGBM_SPLIT_ARRAYS
    )
    _check_index_range(features, feature_count, "split_feature")
    # Leaf n is written as ~n. Every node but the root is the child of exactly one split.
    _check_condition(
        sorted([*left, *right, 0]) == list(range(-leaf_count, leaf_count - 1)),
        f"left_child and right_child of Tree={tree['Tree']} do not form a tree",
    )
    _check_index_range(thresholds[decision_types % 2 == 1], set_count, "a categorical threshold")
    if set_count:
        boundaries = parse_array("cat_boundaries", set_count + 1)
        _check_index_range(boundaries, boundaries[-1] + 1, "cat_boundaries")
        parse_array("cat_threshold", int(boundaries[-1]))
    if tree.get("is_linear", "0") != "0":
        term_count = int(parse_array("num_features", leaf_count).sum())
        _check_index_range(parse_array("leaf_features", term_count), feature_count, "leaf_features")
        parse_array("leaf_coeff", term_count)


def _parse_fields(text: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in text.split("\n") if line)


def _check_condition(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _check_index_range(indices: ArrayLike, stop: int, name: str) -> None:
    values = np.asarray(indices)
    _check_condition(
        bool(((values >= 0) & (values < stop)).all()), f"{name} has an index out of range"
    )
