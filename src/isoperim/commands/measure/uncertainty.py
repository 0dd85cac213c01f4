"""Label uncertainty from soft labels (Zhang and Evans, 2022)."""

from typing import Any

import numpy as np

from isoperim.data.dataset import Dataset
from isoperim.data.readers import read
from isoperim.data.splits import Split
from isoperim.support import checks
from isoperim.support.arrays import Array, Floats
from isoperim.support.errors import InputError

OPTION = "soft_labels= (--soft-labels)"


def split_uncertainty(
    soft_labels: Any, least: float | None, dataset: Dataset, parts: Split
) -> tuple[Floats | None, Floats | None]:
    """The training rows' uncertainty beyond the least that is asked, and the held-out rows' own."""
    if soft_labels is None:
        if least is not None:
            raise InputError(f"min_uncertainty= (--min-uncertainty) needs {OPTION}.")
        return None, None
    uncertainty = label_uncertainty(soft_labels, dataset)
    held_out = uncertainty[-len(parts.source.rows) :][parts.held_out]
    if least is None:
        return None, held_out
    return uncertainty[parts.training] - checks.within("min_uncertainty", least, 0, 2), held_out


def label_uncertainty(soft_labels: Any, dataset: Dataset) -> Floats:
    """For each row, 1 - the probability of its label + the largest other probability.

    The test split's rows come last. A row with no label takes its likeliest class.
    """
    table = read(soft_labels)
    shares = table.rows.astype(float)
    parts = dataset.parts
    count = sum(len(part.rows) for part in parts)
    if len(shares) != count or shares.shape[1] < 2:
        raise InputError(
            f"{OPTION} has shape {shares.shape}. Give a column for each class, and a row for each "
            f"of the {count:,} rows, with those of any test split last."
        )
    totals = shares.sum(axis=1, keepdims=True)
    if (wrong := np.flatnonzero((shares.min(axis=1) < 0) | (abs(totals[:, 0] - 1) > 0.02))).size:
        raise InputError(f"Row {wrong[0]} of {OPTION} is not probabilities that add up to 1.")
    shares /= totals
    own = shares.argmax(axis=1)
    if labels := [part.labels for part in parts if part.labels is not None]:
        labelled = np.concatenate([np.full(len(p.rows), p.labels is not None) for p in parts])
        own[labelled] = _columns(np.concatenate(labels), table)
    rows = np.arange(count)
    doubt = 1 - shares[rows, own]
    shares[rows, own] = 0
    return np.asarray(doubt + shares.max(axis=1))


def _columns(labels: Array, table: Dataset) -> Array:
    """Each label's column: by name where the columns are named after classes, else in order."""
    classes, codes = np.unique(labels, return_inverse=True)
    names, width = [str(name) for name in classes], table.rows.shape[1]
    if table.columns and set(names) <= set(table.columns):
        return np.array([table.columns.index(name) for name in names])[codes]
    if len(classes) == width:
        return codes
    if classes.dtype.kind in "iu" and classes[0] >= 0 and classes[-1] < width:
        return labels
    raise InputError(
        f"The data has {len(classes)} classes and {OPTION} has {width} columns. Give a column for "
        "each class, in sorted order or named after it."
    )
