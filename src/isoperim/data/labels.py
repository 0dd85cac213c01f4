"""One label and one group for each row."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from isoperim.data.conversion import as_array
from isoperim.data.dataset import Dataset
from isoperim.support.arrays import Array, Floats
from isoperim.support.errors import InputError
from isoperim.support.text import cell_text, option


def with_labels(dataset: Dataset, values: Any, source: object) -> Dataset:
    """Attach labels given as a vector, a single column or one-hot rows."""
    labels, count = as_array(values, f"the labels of {source}"), len(dataset.rows)
    if labels.dtype.kind == "U" and isinstance(values, list | tuple):
        labels = np.array(values, object)  # NumPy would spell a NaN among words as 'nan'.
    if labels.shape in ((count, 1), (1, count)):
        labels = labels.reshape(count)
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.shape != (count,):
        raise InputError(
            f"There are {count:,} rows in {source}, but its labels have shape {labels.shape}. "
            "Give one label a row."
        )
    if (missing := _missing(labels)).any():
        raise InputError(
            f"Row {missing.argmax()} of {source} (counting from 0) has no label. "
            "Fill it in or drop the row."
        )
    if labels.dtype.kind in "OT":
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "S":
        labels = np.strings.decode(labels, errors="backslashreplace")
    return replace(dataset, labels=labels)


def with_groups(dataset: Dataset, groups: Any) -> Dataset:
    """Attach one value for each row, with those of any test split last."""
    values, total = as_array(groups, "the groups"), sum(len(part.rows) for part in dataset.parts)
    if values.shape not in ((total,), (total, 1)) or _missing(values.ravel()).any():
        raise InputError(
            f"{option('groups')} has shape {values.shape}. Give a value for each of the {total:,} "
            "rows, with none missing and those of any test split last."
        )
    values = values.ravel().astype(str) if values.dtype == object else values.ravel()
    own, tested = np.split(values, [len(dataset.rows)])
    return replace(dataset, groups=own, test=dataset.test and replace(dataset.test, groups=tested))


def label_copies(dataset: Dataset) -> list[str]:
    """The columns that hold the labels over again, unless they are too few to tell, or all."""
    rows, labels, names = dataset.rows, dataset.labels, dataset.columns or ()
    if labels is None or not isinstance(rows, np.ndarray) or len(rows) < 8:
        return []
    classes, codes = np.unique(labels, return_inverse=True)
    texts = [cell_text(label) for label in classes.tolist()]

    def is_copy(place: int) -> bool:
        if (values := dataset.categories.get(place)) is None:
            return bool(rows[0, place] == labels[0] and np.array_equal(rows[:, place], labels))
        own = [values.index(text) if text in values else -1 for text in texts]
        return np.array_equal(rows[:, place], np.array(own)[codes])

    copies = [name for place, name in enumerate(names) if is_copy(place)]
    return copies if len(copies) < len(names) else []


def _missing(values: Array) -> Array:
    """Where a vector holds NaN, None or pandas' NA."""
    if values.dtype.kind != "O":
        return np.asarray(values != values)
    absent = getattr(sys.modules.get("pandas"), "NA", None)
    return np.array([v is None or v is absent or v != v for v in values], dtype=bool)


def row_weights(labels: Array, balanced: bool) -> Floats:
    """Weights with a mean of 1, which give every class the same total if `balanced`.

    >>> row_weights(np.array(["a", "a", "b"]), balanced=True)
    array([0.75, 0.75, 1.5 ])
    """
    if not balanced:
        return np.ones(len(labels))
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return np.asarray(len(labels) / (len(sizes) * sizes[codes]))
