"""Which rows are audited, where that goes by class."""

from typing import Any

import numpy as np

from isoperim.models.classifier import class_number, label_text
from isoperim.support.arrays import Array, Indices, turns
from isoperim.support.errors import InputError
from isoperim.support.text import listed


def rows_of_class(labels: Array, source: Any) -> Array:
    values, codes = np.unique(labels, return_inverse=True)
    names = [label_text(value) for value in values]
    if (number := class_number(source, names)) < 0:
        raise InputError(f"source= (--source) is {source!r}; choose one of {listed(names)}.")
    return np.asarray(codes == number)


def evened(labels: Array, seed: int) -> Indices:
    """The rising numbers of equally many random rows of each class."""
    order = np.random.default_rng(seed).permutation(len(labels))
    fewest = np.unique(labels, return_counts=True)[1].min()
    return np.sort(order[turns(labels[order]) < fewest])
