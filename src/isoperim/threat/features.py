"""Which features the user's names, or the data itself, single out."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from isoperim.data.dataset import Dataset
from isoperim.data.dtypes import is_integer_dtype
from isoperim.data.extent import MIN_INFERENCE_VALUES, Extent, whole_features
from isoperim.geometry.metrics import METRICS
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError
from isoperim.support.text import listed, masked_places, option
from isoperim.threat.model import ThreatModel

MIN_TEXT_DTYPE_VALUES = 30
"""A text file has no dtypes. So many integer literals stand for an integer dtype."""


def marked(dataset: Dataset, names: Sequence[str] | None, argument: str) -> Array:
    """The features that a list of names, of positions or of marks stands for."""
    mask = np.zeros(dataset.rows.shape[1], bool)
    places = masked_places(names or (), len(mask), argument)
    mask[dataset.feature_numbers(names or (), option(argument)) if places is None else places] = (
        True
    )
    return mask


def find_quantities(dataset: Dataset) -> Array:
    """The features that are neither categories nor members of a one-hot group."""
    coded = [*dataset.categories, *chain.from_iterable(dataset.dummies.values())]
    return np.isin(np.arange(dataset.rows.shape[1]), coded, invert=True)


def find_immutable_features(dataset: Dataset, model: ThreatModel) -> Array:
    """The features that cannot change, whatever the amounts in `model.budget` are."""
    features = np.arange(dataset.rows.shape[1])
    has_budget = np.zeros(len(features), bool)
    if isinstance(model.budget, dict):
        has_budget[dataset.feature_numbers(list(model.budget), option("budget"))] = True
    needs_budget = np.isin(features, list(dataset.inert))
    if isinstance(model.budget, dict):
        needs_budget[:] = True
    elif not METRICS[model.metric].counts:
        needs_budget[list(dataset.categories)] = True
    is_immutable = marked(dataset, model.fixed, "fixed") | (needs_budget & ~has_budget)
    is_immutable[[index for group in dataset.dummies.values() for index in group[1:]]] = True
    return is_immutable


def infer_integer_features(dataset: Dataset, extent: Extent) -> Array:
    """The columns of a table whose dtype, or whose number of values, shows that they are integer.

    It assumes that their values are integers.
    """
    value_counts = len(extent.keys) - extent.gaps
    has_integer_dtype = np.array(
        [
            all(is_integer_dtype(part.dtypes.get(feature)) for part in dataset.parts)
            for feature in range(len(value_counts))
        ]
    )
    if dataset.typed:
        has_integer_dtype &= value_counts >= MIN_TEXT_DTYPE_VALUES
    has_integer_dtype[list(dataset.truths)] = True
    return np.asarray(has_integer_dtype | (value_counts >= MIN_INFERENCE_VALUES))


def whole_among(dataset: Dataset, model: ThreatModel, extent: Extent, quantities: Array) -> Array:
    """The quantities that stay whole numbers."""
    if not (dataset.table if model.whole is None else model.whole):
        return np.zeros(len(quantities), bool)
    whole = whole_features(dataset)
    if dataset.table and not isinstance(model.whole, tuple):
        inferred = whole & quantities & infer_integer_features(dataset, extent)
        # whole=True trusts any number of values, unless a frame's dtypes tell columns apart.
        if model.whole is None or (inferred.any() and not dataset.typed):
            return np.asarray(inferred)
    if isinstance(model.whole, tuple):
        named = marked(dataset, model.whole, "whole")
        if (broken := np.flatnonzero(named & ~whole)).size:
            raise InputError(
                f"{option('whole')} names {listed(dataset.feature_names(broken))}, but the data "
                "has fractions there. Round them, or leave that out."
            )
        whole = named
    elif model.whole and not whole.any():
        raise InputError(f"{option('whole')} finds no feature of whole numbers. Leave it out.")
    return np.asarray(whole & quantities)


def directions_of(dataset: Dataset, model: ThreatModel, quantities: Array) -> Array:
    """1 for a feature that can only rise, and -1 for one that can only fall."""
    rising, falling = (marked(dataset, vars(model)[n], n) for n in ("increasing", "decreasing"))
    problems = {
        "categories have no order": (rising | falling) & ~quantities,
        "no feature can do both. To keep it as it is, fix it": rising & falling,
    }
    for problem, where in problems.items():
        if where.any():
            names = listed(dataset.feature_names(np.flatnonzero(where)))
            raise InputError(
                f"{option('increasing')} or {option('decreasing')} names {names}, but {problem}."
            )
    return np.asarray(rising.astype(np.int8) - falling)
