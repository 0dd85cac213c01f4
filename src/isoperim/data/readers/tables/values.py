"""A whole column as numbers, categories or labels. Text is parsed once for each distinct cell."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from isoperim.data.readers.arrays import first_bad_number, number_problem
from isoperim.data.readers.tables.table import (
    NO_NUMBER,
    NO_VALUE,
    TRUTHS,
    Table,
    cell_number,
    is_gap,
    is_number,
    is_numeric,
)
from isoperim.support.arrays import Array, Floats
from isoperim.support.errors import Ambiguity
from isoperim.support.text import cell_text, option, quoted

WORDS = re.compile(r"[^\W\d_]{3}\D*|(?i:no)")
"""Codes and single letters may well differ by case alone."""


def numbers(table: Table, places: list[int], decimal: str | None) -> dict[int, Array]:
    """The columns at `places` as numbers, with NaN for gaps. One decimal mark holds for all."""
    marks, columns = decimal or ".,", {place: table.columns[place] for place in places}
    readings = {p: _readings(table, p, marks) for p in places if not is_numeric(columns[p])}
    failures = {m: sum(int(np.isnan(read[m]).sum()) for read in readings.values()) for m in marks}
    best = min(failures, key=failures.__getitem__)
    for place, reading in readings.items():
        cells, codes = table.distinct(place)
        for n in np.flatnonzero(~(np.abs(reading[best]) < 2**53)).tolist():
            text, problem = cell_text(cells[n]), None
            if np.isnan(reading[best][n]) and not is_gap(text):
                problem = f"is {quoted([text])}, not a number"
            elif text.lstrip("+-").isdecimal():
                problem = number_problem(text)
            if problem:
                raise table.bad_cell(int((codes == n).argmax()), place, problem)
        if not decimal and failures["."] == failures[","]:
            _check_unambiguous(table, place, reading)
        columns[place] = reading[best][codes]
    for place, column in columns.items():
        if found := first_bad_number(column[:, None]):
            raise table.bad_cell(found[0], place, found[2])
    return columns


def categories(
    table: Table, place: int, verbatim: bool, apart: bool, kept_markers: Collection[str]
) -> tuple[dict[str, Any], Array]:
    """The column's sorted values, each with its commonest cell, and each row's position in them.

    A missing cell has the position NaN. If `verbatim`, only an empty one is missing. Unless
    `apart`, cells that differ only in their spaces are one value, as are words that do in case.
    `kept_markers`, such as "NA", are values and not missing cells.
    """
    cells, codes = table.distinct(place)
    texts = [cell_text(cell) for cell in cells]
    # In a frame, an empty string is not a null, and a model may tell them apart.
    known = [n for n, c in enumerate(cells) if texts[n] or (isinstance(c, str) and not table.typed)]
    absent = [n for n, text in enumerate(texts) if text.lower() in NO_VALUE - {"?"}]
    # Beside empty cells, "NA" says something else.
    if len(absent) == 1 and not verbatim and texts[absent[0]] not in kept_markers:
        known = [n for n in known if n not in absent]
    counts = np.bincount(codes).tolist()
    if apart:
        shared = Counter(texts[n] for n in known)
        texts = [t if shared[t] == 1 else str(c) for t, c in zip(texts, cells, strict=True)]
        shared = Counter(texts[n] for n in known)  # As 1 and "1" still are.
        texts = [t if shared[t] == 1 else repr(c) for t, c in zip(texts, cells, strict=True)]
    else:
        keys = [t.casefold() if WORDS.fullmatch(t) else t for t in texts]
        commonest = {keys[n]: texts[n] for n in sorted(known, key=counts.__getitem__)}
        texts = [commonest.get(key, key) for key in keys]
    spelt = {texts[n]: cells[n] for n in sorted(known, key=counts.__getitem__)}
    values = {text: position for position, text in enumerate(sorted(spelt))}
    positions = np.full(len(cells), 0 if len(known) == len(cells) else np.nan)
    positions[known] = [values[texts[n]] for n in known]
    return {text: spelt[text] for text in values}, positions[codes]


def map_cells(table: Table, index: int, texts: Iterable[str], codes: Array) -> dict[str, str]:
    """Each distinct text cell of a categorical column, and the one of `texts` it was read as."""
    cells, cell_codes = table.distinct(index)
    category_codes = np.empty(len(cells))
    category_codes[cell_codes] = codes
    names = list(texts)
    return {
        cell: names[int(code)]
        for cell, code in zip(cells, category_codes.tolist(), strict=True)
        if isinstance(cell, str) and code == code
    }


def get_source_dtype(table: Table, index: int, column: Array, is_boolean: bool) -> Any:
    """The dtype that the source states, or for a text file, the one that pandas would infer."""
    if (dtype := table.dtypes.get(table.names[index])) is not None:
        return dtype
    if not table.typed:
        return table.columns[index].dtype
    # The first rows usually settle it, which saves a pass over each float column.
    if all(np.array_equal(part, part.round()) for part in (column[:64], column)):
        return np.dtype(bool if is_boolean else np.int64)
    return np.dtype(np.float64)


def holds_truths(table: Table, place: int) -> bool:
    """Whether a column of numbers is written as true and false."""
    if is_numeric(column := table.columns[place]):
        return bool(column.dtype == bool)
    texts = (cell_text(cell).lower() for cell in table.distinct(place)[0])
    return all(text in TRUTHS or text in NO_NUMBER for text in texts)


def labels(table: Table, place: int) -> Array:
    """Text, or numbers if all are; whole numbers as integers."""
    column = table.columns[place]
    if column.dtype.kind in "biu":
        return column
    cells, codes = table.distinct(place)
    texts = [cell_text(cell) for cell in cells]
    if any(blank := [text.lower() in NO_VALUE for text in texts]):
        raise table.bad_cell(int(np.array(blank)[codes].argmax()), place, "has no value")
    if all(isinstance(cell, str) for cell in cells) or not all(map(is_number, cells)):
        return np.array(texts)[codes]
    values = np.array([cell if type(cell) is int else cell_number(cell, ".") for cell in cells])
    whole = (np.abs(values) < 2**53).all() and (values % 1 == 0).all()
    return (values.astype(np.int64) if whole else values)[codes]


def _readings(table: Table, place: int, marks: str) -> dict[str, Floats]:
    """The value of each distinct cell, with each decimal mark."""
    cells = table.distinct(place)[0]
    return {mark: np.array([cell_number(cell, mark) for cell in cells]) for mark in marks}


def _check_unambiguous(table: Table, place: int, reading: dict[str, Floats]) -> None:
    """Refuse 1,234 where nothing tells the mark. With no comma about, 1.234 is a decimal."""
    cells, codes = table.distinct(place)
    for n in np.flatnonzero(np.abs(reading["."] - reading[","]) > 0).tolist():
        if "," in (text := cell_text(cells[n])):
            raise Ambiguity(
                f"{table.cell_name(int((codes == n).argmax()), place)} is {text!r}, which may be "
                f"{reading['.'][n]:g} or {reading[','][n]:g}. Give the decimal mark, '.' or ',', "
                f"as {option('decimal')}.",
                decimal=".",
            )
