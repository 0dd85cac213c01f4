"""Names for array types, and small things to do with arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Floats = NDArray[np.float64]
type Indices = NDArray[np.intp]


def dots(first: Array, second: Array) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", first, second))


def ranks(merits: Array) -> Array:
    """Each entry's place in its row, from 0 for the largest."""
    places = np.empty(merits.shape, np.intp)
    order = np.argsort(-merits, axis=1, kind="stable")
    np.put_along_axis(places, order, np.arange(merits.shape[1]), 1)
    return places


def spread(count: int, most: int) -> Indices:
    """At most `most` of the numbers below `count`, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).astype(np.intp)


def filled(rows: Array) -> Array:
    """Rows with a typical value in each missing cell, where only rough distances are needed."""
    if not (missing := np.isnan(rows)).any():
        return rows
    some = np.sort(rows[spread(len(rows), 1024)], axis=0)  # NaN goes last.
    middles = np.take_along_axis(some, (some == some).sum(axis=0, keepdims=True) // 2, 0)
    return np.where(missing, np.nan_to_num(middles), rows)


def turns(labels: Array) -> Indices:
    """For each row, how many earlier ones have its label.

    >>> turns(np.array(["a", "b", "a", "a"]))
    array([0, 0, 1, 2])
    """
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return np.asarray(
        np.argsort(np.argsort(codes, kind="stable")) - (sizes.cumsum() - sizes)[codes]
    )


def zeroed(values: Floats) -> Floats:
    """Put 0 into the missing cells, in place. It takes a fifth of `nan_to_num`'s passes."""
    np.copyto(values, 0, where=np.isnan(values))
    return values


def picture(values: Array) -> Array | None:
    """An image as (height, width) or (height, width, 3), or None if the values are no image."""
    if values.ndim != 3 or not {values.shape[0], values.shape[2]} & {1, 3}:
        return values if values.ndim == 2 else None
    values = values if values.shape[2] in (1, 3) else np.moveaxis(values, 0, 2)
    return values[..., 0] if values.shape[2] == 1 else values
