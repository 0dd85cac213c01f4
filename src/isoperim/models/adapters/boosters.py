"""Which inputs the boosters take as categories, and which values they were fitted on."""

import json
from collections.abc import Mapping, Sequence
from itertools import count, pairwise
from typing import Any

import numpy as np

from isoperim.support.arrays import Array
from isoperim.support.extras import is_instance
from isoperim.support.text import cell_text

Known = dict[int, Sequence[Any]]

XGBOOST_CATEGORY_DTYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), 9))
"""The dtype for each `type` tag of integer categories. XGBoost rejects a frame with another."""


def booster_categories(step: Any) -> tuple[Known, bool]:
    """The values by input, in the model's order, and whether all are pandas categoricals."""
    categories, pandas_inputs = read_booster_categories(step)
    return categories, bool(pandas_inputs) and pandas_inputs == categories.keys()


def read_booster_categories(
    step: Any, observed: Mapping[int, Sequence[str]] | None = None
) -> tuple[Known, set[int]]:
    """The values by input index, and the indices that need pandas' categorical dtype.

    `observed` holds the text of the data's categories by input index. It identifies the columns of
    LightGBM's category lists, for which the model stores no index.
    """
    if is_instance(step, "xgboost", "XGBModel", "Booster"):
        return _read_xgboost_categories(
            step.get_booster() if hasattr(step, "get_booster") else step
        )
    if is_instance(step, "lightgbm", "LGBMModel", "Booster"):
        return _read_lightgbm_categories(getattr(step, "booster_", step), observed or {})
    if is_instance(step, "catboost", "CatBoost"):
        return dict.fromkeys(step.get_cat_feature_indices(), ()), set()
    return {}, set()


def decode_xgboost_categories(encoding: dict[str, Any]) -> Sequence[Any] | None:
    """The values in one entry of `cats.enc`, in code order, or None if they are undecodable."""
    if "offsets" not in encoding:
        dtype = XGBOOST_CATEGORY_DTYPES.get(encoding["type"])
        if dtype is None:
            return None
        values = np.array(encoding["values"], dtype)
        return values.tolist() if dtype == "i8" else list(values)
    data = np.array(encoding["utf8_bytes"], int).astype(np.uint8).tobytes()
    try:
        return [data[start:end].decode() for start, end in pairwise(encoding["offsets"])]
    except UnicodeDecodeError:  # Earlier releases stored character offsets, not byte offsets.
        return None


def _read_xgboost_categories(booster: Any) -> tuple[Known, set[int]]:
    declared = {index for index, name in enumerate(booster.feature_types or ()) if name == "c"}
    config = json.loads(booster.save_config())["learner"]["gradient_booster"]
    if config["name"] == "gblinear" or (not declared and booster.get_categories().empty()):
        return {}, set()
    forest = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
    stored = map(decode_xgboost_categories, forest.get("cats", {}).get("enc", ()))
    named = {index: values or () for index, values in enumerate(stored) if values != []}
    split_codes: dict[int, set[int]] = {index: set() for index in declared - named.keys()}
    for tree in forest["trees"]:
        for node, codes in read_xgboost_category_sets(tree).items():
            split_codes.get(tree["split_indices"][node], set()).update(codes)
    coded = {index: _complete_xgboost_codes(codes) for index, codes in split_codes.items()}
    return dict(sorted((coded | named).items())), set(named)


def read_xgboost_category_sets(tree: dict[str, Any]) -> dict[int, list[int]]:
    """For each categorical split node, the codes that go to its right child."""
    fields = (tree[f"categories_{name}"] for name in ("nodes", "segments", "sizes"))
    return {
        node: tree["categories"][start : start + size]
        for node, start, size in zip(*fields, strict=True)
    }


def _complete_xgboost_codes(split_codes: set[int]) -> list[int]:
    """Add the lowest skipped code. Codes start at 0, and those in no split are equivalent."""
    skipped = next(code for code in count() if code not in split_codes)
    is_valid = skipped < max(split_codes, default=0)
    return sorted({*split_codes, skipped} if is_valid else split_codes)


def _read_lightgbm_categories(
    booster: Any, observed: Mapping[int, Sequence[str]]
) -> tuple[Known, set[int]]:
    dump, parameters = booster.dump_model(num_iteration=1), booster.params
    # A constant feature has no entry, and only a categorical one has values. -1 is "any other".
    feature_infos = [dump["feature_infos"].get(name, {}) for name in dump["feature_names"]]
    declared = parameters.get("categorical_column") or parameters.get("categorical_feature") or ()
    coded: Known = {
        index: sorted(code for code in info.get("values", ()) if code >= 0)
        for index, info in enumerate(feature_infos)
        if info.get("values") or index in list(declared)
    }
    category_lists = booster.pandas_categorical or []
    match_scores = np.full((len(category_lists), len(feature_infos)), -np.inf)
    for rank, values in enumerate(category_lists):
        texts = set(map(cell_text, values))
        for index, info in enumerate(feature_infos):
            if _has_code_range(info, len(values)):
                is_observed = not texts.isdisjoint(observed.get(index, ()))
                match_scores[rank, index] = 2 * is_observed + (index in coded)
    candidates = _find_best_alignments(match_scores)
    named = {
        int(row.argmax()): values
        for row, values in zip(candidates, category_lists, strict=True)
        if row.sum() == 1
    }
    # The codes of a column that may be a pandas categorical are not its values.
    ambiguous = {index: () for index in coded if candidates[:, index].any()}
    return dict(sorted((coded | ambiguous | named).items())), set(named)


def _has_code_range(feature_info: dict[str, Any], category_count: int) -> bool:
    """Whether a feature's training range is one that codes of so many categories can have."""
    low, high = feature_info.get("min_value", 0), feature_info.get("max_value", 0)
    min_code = -1 if feature_info.get("values") else 0
    return bool(low % 1 == high % 1 == 0 and min_code <= low and high < max(category_count, 1))


def _find_best_alignments(match_scores: Array) -> Array:
    """A mask of the (list, feature) pairs in any order-preserving assignment of maximal score."""

    def accumulate_scores(scores: Array) -> Array:
        totals = scores.copy()
        for previous, current in pairwise(totals):
            current += np.r_[-np.inf, np.maximum.accumulate(previous)[:-1]]
        return totals

    forward = accumulate_scores(match_scores)
    backward = np.flip(accumulate_scores(np.flip(match_scores)))
    totals = forward + backward - np.nan_to_num(match_scores, neginf=0)
    return np.asarray(np.isfinite(totals) & (totals == totals.max(initial=0)))
