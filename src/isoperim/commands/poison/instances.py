"""A chosen instance, from the way that the user wrote it to a stored row."""

from typing import Any

import numpy as np

from isoperim.data.conversion import as_array
from isoperim.data.dataset import Dataset
from isoperim.data.readers.arrays import from_array
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError
from isoperim.support.text import cell_text, quoted

Instance = tuple[Array, Any, int | None]
"""A stored row, its label, and its number if it has one."""


def read_target(dataset: Dataset, classes: Array, target: Any) -> Instance:
    if isinstance(target, int | np.integer) and dataset.labels is not None:
        if not 0 <= target < len(dataset.rows):
            raise InputError(f"target is {target}; give a row from 0 to {len(dataset.rows) - 1}.")
        return dataset.rows[target].copy(), dataset.labels[target], int(target)
    if not isinstance(target, tuple | list) or len(target) != 2:
        raise InputError("Give target as a pair (row, its label), or as a row's number.")
    # By text, since a file's labels are text where the user may think of them as truth values.
    labels = {cell_text(label): label for label in classes}
    given = [cell_text(label) for label in as_array(target[1], "the target's label").ravel()]
    labels = {text.casefold(): label for text, label in labels.items()} | labels
    given = [text if text in labels else text.casefold() for text in given]
    if len(given) != 1 or given[0] not in labels:
        raise InputError(f"The target's label is {target[1]!r}; give one of {quoted(classes)}.")
    return _stored(dataset, target[0]), labels[given[0]], None


def _stored(dataset: Dataset, given: Any) -> Array:
    row: Array = from_array([_cells(dataset, given)], "the target").rows[0]
    if dataset.white and not np.array_equal(row, row.round().clip(0, dataset.white)):
        raise InputError(
            f"The data's pixels are whole numbers from 0 to {dataset.white}, and the target's are "
            "not. Give it as rows are in the data."
        )
    with np.errstate(all="ignore"):
        alike = row.astype(dataset.rows.dtype)
    return alike if alike.dtype.kind == "f" or np.array_equal(alike, row) else row


def _cells(dataset: Dataset, given: Any) -> Any:
    """One value a feature: by name where both sides have names, with categories as codes."""
    width = dataset.rows.shape[1]
    if dataset.columns and (hasattr(given, "keys") or hasattr(given, "columns")):
        keys = given.columns if hasattr(given, "columns") else given.keys()
        names = {str(key): key for key in keys}
        if missing := [name for name in dataset.columns if name not in names]:
            raise InputError(f"The target lacks the column {quoted(missing)}. Give a whole row.")
        given = [cell for name in dataset.columns for cell in np.ravel(given[names[name]]).tolist()]
    cells = (
        np.array(given, object) if dataset.categories else as_array(given, "the target")
    ).ravel()
    if len(cells) != width:
        raise InputError(f"The target has {len(cells):,} values; give one row of {width:,}.")
    for number, values in dataset.categories.items():
        cell = cells[number]
        text = cell if isinstance(cell, str) and cell in values else cell_text(cell)
        if text and text not in values:
            raise InputError(f"The target has the category {text!r}; give one of {quoted(values)}.")
        cells[number] = values.index(text) if text in values else np.nan
    return cells
