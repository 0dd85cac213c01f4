"""Tensors, sparse matrices and lists as NumPy arrays."""

import math
import sys
from typing import Any

import numpy as np

from isoperim.support.arrays import Array
from isoperim.support.errors import InputError
from isoperim.support.extras import is_instance

MAX_BYTES = 16 << 30
"""Of one array decoded into memory. Arrays that are mapped, or already there, have no limit."""


def check_size(size: int, source: object) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{source} would take {size / 2**30:,.1f} GiB of memory, and the limit is "
            f"{MAX_BYTES >> 30} GiB. Use a part of it, or save it as .npy, which has no limit."
        )


def as_array(values: Any, source: object) -> Array:
    """A NumPy array that shares the memory of `values` where it can."""
    if is_instance(values, "torch", "Tensor"):
        if values.is_floating_point() and values.element_size() < 4:
            values = values.float()  # NumPy has no bfloat16.
        if values.layout != sys.modules["torch"].strided:
            check_size(values.numel() * values.element_size(), f"{source}, made dense,")
        values = values.to_dense().numpy(force=True)
    elif is_instance(values, "scipy.sparse", "sparray", "spmatrix"):
        check_size(math.prod(values.shape) * values.dtype.itemsize, f"{source}, made dense,")
        values = values.toarray()
    elif is_instance(values, "numpy.ma", "MaskedArray") and np.ma.is_masked(values):
        row = np.argwhere(np.atleast_1d(values.mask))[0, 0]
        raise InputError(f"Row {row} of {source} has a masked value. Fill it in or drop the row.")
    elif isinstance(values, list | tuple) and values and is_instance(values[0], "torch", "Tensor"):
        values = [as_array(value, source) for value in values]
    try:
        return np.asarray(values)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"The rows of {source} differ in shape. Give them one shape.") from error


def column_of(cells: list[Any]) -> Array:
    """Numbers if all cells are, or else the objects as they are."""
    numeric = all(isinstance(cell, int | float | np.number | np.bool_) for cell in cells)
    return np.array(cells) if numeric else np.fromiter(cells, object, len(cells))
