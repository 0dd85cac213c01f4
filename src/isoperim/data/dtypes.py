"""The dtypes that a source stores its columns in, as NumPy, pandas or Arrow names them."""

import re
from functools import cache
from typing import Any

import numpy as np

NUMERIC_NAME = re.compile(r"(?i)(u?int(?:8|16|32|64)|float(?:16|32|64)|bool)(?:ean|\[pyarrow\])?")
ARROW_FLOAT_NAMES = {
    "halffloat[pyarrow]": "float16",
    "float[pyarrow]": "float32",
    "double[pyarrow]": "float64",
}
MAX_INTEGER = 2.0**62
"""The range of 64-bit integers is cut to this, since float64 cannot hold their exact limits."""


@cache
def parse_numeric_dtype(name: str) -> np.dtype[Any] | None:
    """The NumPy dtype that holds the same numbers, or None if `name` is not a numeric dtype.

    >>> parse_numeric_dtype("Int8"), parse_numeric_dtype("float[pyarrow]")
    (dtype('int8'), dtype('float32'))
    """
    match = NUMERIC_NAME.fullmatch(ARROW_FLOAT_NAMES.get(name, name))
    return np.dtype(match[1].lower()) if match else None


def is_integer_dtype(name: object) -> bool:
    """Whether `name` is an integer or Boolean dtype."""
    dtype = parse_numeric_dtype(str(name))
    return dtype is not None and dtype.kind in "biu"


def get_dtype_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.kind == "b":
        return 0.0, 1.0
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    return float(max(np.iinfo(dtype).min, -MAX_INTEGER)), float(
        min(np.iinfo(dtype).max, MAX_INTEGER)
    )
