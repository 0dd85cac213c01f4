"""The range that each feature must stay in."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from isoperim.data.dataset import Dataset
from isoperim.data.extent import Extent
from isoperim.support.arrays import Array, Floats
from isoperim.support.errors import InputError
from isoperim.threat.units import PIXEL_TOLERANCE, Units, is_pair, per_feature

FAR = (-np.inf, np.inf)


def given_bounds(
    dataset: Dataset, extent: Extent, bounds: Any, quoted: Units
) -> tuple[Floats, Floats]:
    option, width = "bounds= (--bounds)", dataset.rows.shape[1]
    if bounds is None:
        bounds = (None, None)
    pairs = list(bounds.values()) if isinstance(bounds, Mapping) else [bounds]
    if not all(map(is_pair, pairs)):
        raise InputError(f"{option} takes (low, high), or such a pair for each feature by name.")
    if isinstance(bounds, Mapping):
        given = dict(zip(dataset.feature_numbers(list(bounds), option), pairs, strict=True))
        ends = [given.get(n, (None, None)) for n in range(width)]
        bounds = [[FAR[side] if e[side] is None else e[side] for e in ends] for side in (0, 1)]
    ends = [far if end is None else end for end, far in zip(bounds, FAR, strict=True)]
    ends = [np.full(width, per_feature(option, end, dataset, finite=False)) for end in ends]
    lows, highs = np.array(ends) * quoted.scale + quoted.offset
    coded = [*dataset.categories, *chain.from_iterable(dataset.dummies.values())]
    lows[coded], highs[coded] = -np.inf, np.inf
    # Undoing a normalisation, or storing a bound's value in float32, lands just beside the bound.
    rounding = np.maximum(np.abs(extent.lows), np.abs(extent.highs)) * 2e-7
    margin = PIXEL_TOLERANCE * quoted.scale if quoted.offset.any() else rounding
    beyond = (extent.lows < lows - margin) | (extent.highs > highs + margin)
    outside = np.flatnonzero(beyond & (extent.gaps < len(extent.keys)))
    if outside.size:
        seen = (np.array([extent.lows, extent.highs]) - quoted.offset) / quoted.scale
        low, high = seen[:, outside[0]]
        raise InputError(
            f"Feature {dataset.feature_names(outside[:1])[0]} runs from {low:.6g} to {high:.6g}, "
            f"outside {option}. Give bounds that hold all of the data, in those units."
        )
    return np.minimum(lows, extent.lows), np.maximum(highs, extent.highs)


def whole_bounds(
    dataset: Dataset, whole: Array, lows: Floats, highs: Floats
) -> tuple[Floats, Floats]:
    """The same bounds, drawn in to whole numbers for those features, and to 0 and 1 for truths."""
    truths = np.isin(np.arange(len(whole)), list(dataset.truths))
    least, most = np.where(truths, [[0], [1]], [[-np.inf], [np.inf]])
    return (
        np.where(whole, np.ceil(np.maximum(lows, least)), lows),
        np.where(whole, np.floor(np.minimum(highs, most)), highs),
    )
