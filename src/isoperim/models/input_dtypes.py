"""The dtypes in which a model receives rows: those that its owner sends."""

from typing import Any

import numpy as np

from isoperim.data.dataset import Dataset
from isoperim.data.dtypes import is_integer_dtype, parse_numeric_dtype
from isoperim.models.adapters.base import Adapter
from isoperim.threat.applied import Threat


def get_column_dtypes(dataset: Dataset) -> dict[int, str]:
    """The dtype of each numeric column of a table that is not one category by itself."""
    return {
        feature: str(dtype)
        for feature, dtype in dataset.parts[-1].dtypes.items()
        if feature not in dataset.spellings and parse_numeric_dtype(str(dtype))
    }


def find_widened_columns(dataset: Dataset, threat: Threat) -> tuple[int, ...]:
    """The mutable integer columns. A Boolean one that stays whole never leaves its dtype."""
    return tuple(
        feature
        for feature, dtype in get_column_dtypes(dataset).items()
        if is_integer_dtype(dtype)
        and not (threat.fixed[feature] or threat.levels[feature])
        and not (feature in dataset.truths and threat.grains[feature])
    )


def get_array_dtype(adapter: Adapter, dataset: Dataset) -> np.dtype[Any] | None:
    """The dtype of the array that the user would pass, unless the model or units set another."""
    split = dataset.parts[-1]
    if not adapter.accepts_any_dtype or dataset.white or dataset.surface:
        return None
    if split.array_dtype is not None:
        return parse_numeric_dtype(split.array_dtype.name)
    if not split.dtypes:
        return None
    # scikit-learn and LightGBM convert a table to float64, unless it is pandas' with narrow floats.
    dtypes = list(map(str, split.dtypes.values()))
    is_plain = all(str(parse_numeric_dtype(name)) == name for name in dtypes)
    if (
        split.frame_library not in (None, "pandas")
        or not is_plain
        or len(dtypes) < split.rows.shape[1]
    ):
        return np.dtype(np.float64)
    common_dtype = np.result_type(*dtypes)
    return common_dtype if common_dtype.kind == "f" else np.dtype(np.float64)


def get_row_dtype(adapter: Adapter, dataset: Dataset) -> Any:
    """The floating dtype in which searches hold rows, before a form casts them."""
    if not adapter.accepts_any_dtype:
        return adapter.dtype
    if dataset.white:
        return adapter.dtype or np.float32
    has_integers = any(map(is_integer_dtype, get_column_dtypes(dataset).values()))
    return np.float32 if dataset.rows.dtype == np.float32 and not has_integers else np.float64
