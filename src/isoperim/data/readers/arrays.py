"""From one array, or several named ones, to a checked Dataset. Every reader ends here."""

import math
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, cast

import numpy as np

from isoperim.data.alignment import with_test
from isoperim.data.conversion import as_array
from isoperim.data.dataset import Dataset
from isoperim.data.labels import with_labels
from isoperim.data.readers.options import Options
from isoperim.data.streams import Stream
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError
from isoperim.support.extras import is_instance
from isoperim.support.text import option, quoted
from isoperim.support.threads import row_blocks

ROWS = ("x", "data", "images", "features", "inputs")
LABELS = ("y", "labels", "label", "targets", "target")


def from_array(values: Any, source: object, labels: Any = None, first_row: int = 0) -> Dataset:
    """Rows come first. Bytes with three or more axes are images."""
    if isinstance(values, Stream):
        rows, shape, dtype = cast(Array, values), values.full_shape[1:], values.dtype
    else:
        array = as_array(values, source)
        mixed = isinstance(values, list | tuple) and array.dtype == float
        if mixed and (abs(array) >= 2**53).any():
            array = np.array(values, object)  # NumPy has rounded any large whole numbers.
        rows, shape, dtype = _flat_rows(array, source, first_row), array.shape[1:], array.dtype
    white = 255 if dtype == np.uint8 and len(shape) > 1 else None
    dataset = Dataset(rows, shape, white=white, array_dtype=dtype)
    if is_instance(values, "scipy.sparse", "sparray", "spmatrix") and values.ndim == 2:
        entries = values.tocoo()
        if (zeros := rows[entries.coords] == 0).any():  # Some models take absent ones as missing.
            rows = rows.astype(np.result_type(rows, np.float32))
            rows[entries.row[zeros], entries.col[zeros]] = -0.0
        kind = "matrix" if is_instance(values, "scipy.sparse", "spmatrix") else "array"
        dataset = replace(dataset, rows=rows, sparse=kind)
    return dataset if labels is None else with_labels(dataset, labels, source)


def _flat_rows(array: Array, source: object, first_row: int) -> Array:
    if array.ndim == 0:
        raise InputError(
            f"Cannot take rows from {source}, a single {type(array.item()).__name__}. "
            "Give an array with one row an example, a data frame, a dataset or a path."
        )
    if array.size == 0:
        raise InputError(f"There are no values in {source}: its shape is {array.shape}.")
    if array.dtype.kind not in "biufOUST":
        raise InputError(f"The values of {source} are {array.dtype}. Convert them to real numbers.")
    rows = array.reshape(len(array), -1)
    if found := first_bad_number(rows, gaps=array.ndim <= 2):  # No pixel of an image is missing.
        row, column, problem = found
        raise InputError(
            f"Row {first_row + row}, column {column} of {source} (counting from 0) {problem}. "
            "Correct it, or drop the row."
        )
    return native_numbers(rows)


def first_bad_number(rows: Array, gaps: bool = True) -> tuple[int, int, str] | None:
    """A cell that is no finite number, or that float64 would round: its row, column and problem.

    With `gaps`, NaN is a missing cell and no problem.
    """
    by_column = rows.flags.f_contiguous and not rows.flags.c_contiguous
    lines, kind = rows.T if by_column else rows, rows.dtype.kind
    for block in row_blocks(*lines.shape) if kind not in "biu" or rows.itemsize == 8 else ():
        try:
            numbers = lines[block] if kind == "f" else lines[block].astype(float)
            sure = np.isfinite(numbers) if kind == "f" else np.abs(numbers) < 2**53
            sure |= np.isnan(numbers) if gaps and not sure.all() else False
        except TypeError, ValueError, OverflowError:
            sure = np.zeros(lines[block].shape, bool)
        for line, place in () if sure.all() else np.argwhere(~sure) + np.array([block.start, 0]):
            problem = number_problem(lines[line, place])
            if problem and not (gaps and (problem == "is NaN" or lines[line, place] is None)):
                return (place, line, problem) if by_column else (line, place, problem)
    return None


def number_problem(cell: Any) -> str | None:
    """
    >>> number_problem(2**60), number_problem("x"), number_problem(2**53 + 1)[:27]
    (None, "is 'x', not a number", 'is a whole number past 2^53')
    """
    try:
        value = float(cell)
    except TypeError, ValueError, OverflowError:
        return f"is {quoted([cell])}, not a number"
    if not math.isfinite(value):
        return "is NaN" if math.isnan(value) else "is infinite"
    if re.fullmatch(r"\s*[+-]?\d+\s*", str(cell)) and int(cell) != value:
        return "is a whole number past 2^53, which floating point would round; subtract an offset"
    return None


def native_numbers(rows: Array) -> Array:
    """The same numbers in a type that compiled code takes, copied only if they are not."""
    if rows.dtype.kind in "biu":
        return rows.view(np.uint8) if rows.dtype == bool else np.asarray(rows, rows.dtype.type)
    return np.asarray(rows, np.float32 if rows.dtype.kind == "f" and rows.itemsize <= 4 else float)


def from_named_arrays(
    names: Collection[str], load: Callable[[str], Any], source: object, options: Options
) -> Dataset:
    """`load(name)` is called only for the arrays that are used."""
    options.allow_only("named arrays", "label")
    split = "train" if _find(names, ROWS, "train") else ""
    rows = _find(names, ROWS, split) or (next(iter(names)) if len(names) == 1 else None)
    if rows is None:
        raise InputError(
            f"Cannot tell which array of {source} holds the rows: {quoted(names) or 'none'}. "
            "Name them x and y, or x_train, y_train, x_test and y_test."
        )
    labels = options.label if options.label in names else _find(names, LABELS, split)
    if options.label not in (None, "", labels) and not options.for_test:
        raise InputError(
            f"{option('label')} is {options.label!r}, but {source} has only {quoted(names)}."
        )

    def part(rows: str, labels: str | None) -> Dataset:
        values = load(labels) if labels and labels != rows else None
        return from_array(load(rows), f"{rows!r} in {source}", values)

    dataset, used = part(rows, labels), {rows, labels}
    if "feature_names" in names and len(columns := load("feature_names")) == dataset.rows.shape[1]:
        dataset = replace(dataset, columns=tuple(map(str, columns)))
        used.add("feature_names")
    if test_rows := _find(set(names) - used, ROWS, "test"):
        stems = (options.label.casefold().replace("train", ""),) if options.label else LABELS
        test_labels = _find(names, stems, "test")
        dataset = with_test(dataset, part(test_rows, test_labels))
        used |= {test_rows, test_labels}
    if unused := [name for name in names if name not in used]:
        return dataset.noting(f"Read {rows!r} as the rows, and left out {quoted(unused)}.")
    return dataset


def _find(names: Collection[str], stems: tuple[str, ...], split: str) -> str | None:
    """The name that joins a stem and the split, in any order and case: x_train, trainX."""
    plain = {_letters(name): name for name in sorted(names)}
    wanted = (joined for stem in map(_letters, stems) for joined in (stem + split, split + stem))
    return next((plain[name] for name in wanted if name in plain), None)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
