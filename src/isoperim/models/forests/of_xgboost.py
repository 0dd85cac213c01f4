"""XGBoost's trees, from its JSON model. It compares and adds in float32."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from isoperim.models.adapters.boosters import decode_xgboost_categories, read_xgboost_category_sets
from isoperim.models.forests.booster_allowlists import (
    XGBOOST_CONFIG,
    XGBOOST_MODEL,
    XGBOOST_PARAMETERS,
    check_fields,
)
from isoperim.models.forests.ensemble import Ensemble, Splits, just_below
from isoperim.models.structure import Opaque
from isoperim.support.arrays import Array, Floats

LOGISTIC = ("binary:logistic", "reg:logistic")
SOFTMAX = ("multi:softprob", "multi:softmax")
NATIVE_ONLY = {"binary:logitraw": "logit", "reg:squarederror": "plain"}
"""The wrapper would cut these at a half, as if they were probabilities."""
MIN_BASE_PROBABILITY = np.float32(1e-6)  # XGBoost's kRtEps.


def of_xgboost(model: Any) -> Ensemble:
    wrapped = hasattr(model, "get_booster")
    booster = model.get_booster() if wrapped else model
    document = json.loads(booster.save_raw("json"))
    learner = document["learner"]
    objective, boosting = learner["objective"]["name"], learner["gradient_booster"]
    links = dict.fromkeys((*LOGISTIC, *SOFTMAX), "logit") | ({} if wrapped else NATIVE_ONLY)
    settings = learner["learner_model_param"]
    if objective not in links or boosting["name"] == "gblinear":
        raise Opaque(f"it is XGBoost's {boosting['name']} with the objective {objective}")
    if wrapped and model.missing is not None and not np.isnan(model.missing):
        raise Opaque(f"it takes {model.missing} for a missing value")
    forest = boosting["model"]
    trees, lone = forest["trees"], objective not in SOFTMAX
    if settings["num_target"] != "1" or any(
        int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in trees
    ):
        raise Opaque("its trees have several outputs")
    check_fields(document, XGBOOST_MODEL, "XGBoost model field")
    check_fields(json.loads(booster.save_config()), XGBOOST_CONFIG, "XGBoost config field")
    if wrapped:
        check_fields(model.get_params(deep=False), XGBOOST_PARAMETERS, "XGBoost parameter")
    if wrapped and (best := booster.attr("best_iteration")):  # A native booster uses them all.
        trees = trees[: forest["iteration_indptr"][int(best) + 1]]
    weights = forest.get("weight_drop") or [1.0] * len(trees)
    start = _compute_base_margins(settings["base_score"], objective)
    return Ensemble(
        [
            _splits(*own)
            for own in zip(trees, np.add(forest["tree_info"], lone), weights, strict=False)
        ],
        np.r_[0, start] if lone else start + np.zeros(int(settings["num_class"])),
        links[objective],
        np.float32,
        np.float32,
        codes=_read_category_order(forest, int(settings["num_feature"])),
        absent_is_missing=True,
        repeatable=boosting["name"] == "gbtree",
        predict_margins=partial(_predict_margins, model),
    )


def _compute_base_margins(base_score: str, objective: str) -> Floats:
    scores = np.array(json.loads(base_score), np.float32)
    if objective not in LOGISTIC:
        return scores.astype(float)
    # XGBoost computes the odds in float32, which loses digits for a probability near 1.
    probabilities = np.clip(scores, MIN_BASE_PROBABILITY, 1 - MIN_BASE_PROBABILITY)
    return np.asarray(-np.log((1 / probabilities - 1).astype(float)))


def _read_category_order(forest: dict[str, Any], feature_count: int) -> dict[int, Sequence[Any]]:
    """XGBoost recodes a categorical column to the stored order, or else uses the frame's codes."""
    order: dict[int, Sequence[Any]] = dict.fromkeys(range(feature_count), ())
    for index, encoding in enumerate(forest.get("cats", {}).get("enc", ())):
        if (values := decode_xgboost_categories(encoding)) is None:
            raise Opaque(f"the stored categories of XGBoost feature {index} cannot be decoded")
        order[index] = values
    return order


def _predict_margins(model: Any, batch: Any) -> Array:
    if hasattr(model, "get_booster"):
        return np.asarray(model.predict(batch, output_margin=True))
    batch = sparse.csr_matrix(batch) if sparse.issparse(batch) else batch
    return np.asarray(model.inplace_predict(batch, predict_type="margin"))


def _splits(tree: dict[str, Any], scored: int, weight: float) -> Splits:
    children = np.column_stack([tree["left_children"], tree["right_children"]])
    numbers = np.array(tree["split_conditions"], np.float32)  # A leaf has its value here.
    sets = read_xgboost_category_sets(tree)
    missing_left, turned = np.array(tree["default_left"], bool), list(sets)
    # XGBoost sends a set's members to the right.
    children[turned], missing_left[turned] = children[turned, ::-1], ~missing_left[turned]
    inputs, values = np.array(tree["split_indices"]), weight * numbers.astype(float)[:, None]
    return Splits(children, inputs, just_below(numbers), missing_left, values, int(scored), sets)
