"""The values that a model receives for the codes of a categorical column."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import filterfalse
from typing import Any

import numpy as np

from isoperim.data.conversion import column_of
from isoperim.data.dataset import Dataset
from isoperim.data.dtypes import parse_numeric_dtype
from isoperim.data.readers.tables.table import NO_VALUE
from isoperim.support.arrays import Array
from isoperim.support.extras import is_instance
from isoperim.support.text import cell_text, parse_number


def category_values(
    dataset: Dataset,
    known: Mapping[int, Sequence[Any]],
    native: Collection[int] = (),
    spaced: bool = False,
) -> dict[int, Any]:
    """For each categorical column, the values that its codes stand for, and last, a missing one.

    The cells of a text file are spelt as in `known`, where that has them, and otherwise keep their
    spaces if `spaced`. The `native` columns have pandas' categorical type.
    """
    found = {}
    for place in dataset.spellings:
        own, kind = known.get(place, ()), dataset.parts[-1].dtypes.get(place)
        cells = _spell_cells(dataset, place, own, spaced)
        if any(np.isnan(part.rows[:, place]).any() for part in dataset.parts):
            cells.append(_missing(dataset, place, own))
        if is_instance(kind, "pandas", "CategoricalDtype"):  # A booster may go by their order.
            assert kind is not None
            more = [cell for cell in cells if not _is_missing(cell) and cell not in kind.categories]
            # XGBoost rejects integer categories of another width than it was fitted on.
            found[place] = _categorical(cells, [*kind.categories, *more], kind.ordered, kind)
        elif place in native:
            order = own if len(own) else sorted(set(filterfalse(_is_missing, cells)))
            found[place] = _categorical(cells, order, ordered=False)
        else:
            found[place] = _restore_dtype(column_of(cells), kind)
    return found


def find_absent_categories(dataset: Dataset, feature: int, known: Sequence[Any]) -> list[Any]:
    """Those of a model's `known` values that no cell of the feature stands for."""
    cells = _spell_cells(dataset, feature, known, spaced=True)
    values = [value.item() if isinstance(value, np.number | np.str_) else value for value in known]
    if not any(isinstance(cell, str) for cell in cells):  # ONNX and ceiling list numbers as text.
        texts = set(dataset.categories[feature])
        values = [parse_number(value) for value in values if value not in texts]
    present = set(cells)
    return [value for value in values if not _is_missing(value) and value not in present]


def is_padded(dataset: Dataset, feature: int) -> bool:
    """Whether every cell has spaces round it, which are then the layout of its text file."""
    return all(cell != cell.strip() for cell in dataset.parts[-1].raw_spellings.get(feature, ()))


def _spell_cells(dataset: Dataset, feature: int, known: Sequence[Any], spaced: bool) -> list[Any]:
    texts, spellings = dataset.categories[feature], dataset.spellings[feature]
    if not dataset.parts[-1].typed:  # A frame's cells are what its owner sends.
        return list(spellings)
    keeps_strings = dataset.parts[-1].verbatim and not is_padded(dataset, feature)
    cells = _as_read(texts, list(spellings if spaced or keeps_strings else texts))
    if not len(known):
        return cells
    exact = {value: value for value in known}
    # The model's owner read a mark that it does not know as a missing cell.
    by_text: dict[str, Any] = {t: math.nan for t in texts if t.lower() in NO_VALUE or t == "None"}
    by_text |= {cell_text(value): value for value in known}
    respelled = [
        exact.get(spelling, by_text.get(text, by_text.get(cell_text(cell), cell)))
        for text, spelling, cell in zip(texts, spellings, cells, strict=True)
    ]
    return [
        cell if keeps_strings and isinstance(cell, str) and isinstance(new_cell, str) else new_cell
        for cell, new_cell in zip(cells, respelled, strict=True)
    ]


def _as_read(texts: Sequence[str], otherwise: list[Any]) -> list[Any]:
    """Truth values or numbers, if a CSV reader would make the cells so."""
    if {text.lower() for text in texts} <= {"true", "false"}:
        return [text.lower() == "true" for text in texts]
    for kind in (int, float):
        with suppress(ValueError):
            return [kind(text) for text in texts]
    return otherwise


def _is_missing(value: Any) -> bool:
    return not isinstance(value, str) and cell_text(value) in ("", "<NA>", "NaT")


def _missing(dataset: Dataset, feature: int, known: Sequence[Any]) -> Any:
    """The source's value for a missing cell, or for a file, the model's own if it has one."""
    if not (split := dataset.parts[-1]).typed:
        return split.missing_values.get(feature, next(filter(_is_missing, known), math.nan))
    last_code = max(np.fmax.reduce(part.rows[:, feature], initial=-1) for part in dataset.parts)
    present = {"?", *dataset.categories[feature][: int(last_code) + 1]}
    marks = (v for v in known if (text := cell_text(v)).lower() in NO_VALUE and text not in present)
    return next(marks, math.nan)


def _restore_dtype(values: Array, source_dtype: Any) -> Array:
    """Numeric categories in the dtype of their column, if it can hold them all."""
    dtype = parse_numeric_dtype(str(source_dtype))
    if dtype is None or values.dtype.kind not in "biuf":
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        cast_values = values.astype(dtype)
    return cast_values if np.array_equal(cast_values, values, equal_nan=True) else values


def _categorical(cells: list[Any], order: Sequence[Any], ordered: bool, kind: Any = None) -> Any:
    import pandas

    categories = pandas.Index(order)
    if kind is not None and categories.dtype.kind == "i" and kind.categories.dtype.kind in "iu":
        narrowed = categories.astype(kind.categories.dtype)
        categories = narrowed if narrowed.equals(categories) else categories
    return pandas.Categorical.from_codes(categories.get_indexer(cells), categories, ordered)
