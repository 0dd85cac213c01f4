"""What a column holds, judged by its name and its cells."""

import datetime
import re
from enum import Enum, auto
from itertools import islice
from typing import Any

import numpy as np

from isoperim.data.readers.examples import is_example
from isoperim.data.readers.tables.table import Table, is_gap, is_number, is_numeric
from isoperim.support.arrays import Array
from isoperim.support.text import cell_text

_INDEX = r"unnamed: \d+|__index_level_\d+__"
ROW_NAME = re.compile(rf"(?i)|#|id|uuid|idx|index|row[ _.]?(names?|no|nr|num|number|id)?|{_INDEX}")
IDENTIFIER_NAME = re.compile(r".*([ _.-](?i:id)|[a-z]I[dD])|(?i:id)[ _.-].*")
REMARK_NAME = re.compile(
    r"remarks?|comments?|notes?|description|file[ _]?(name|path)?|path|e-?mail"
    r"|(first|last|full|given|family|sur|user|customer)[ _.]?name",
    re.I,
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|(19|20)\d\d-[01]\d|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
    rf"|(\d\d?\.?[ -]?)?{_MONTH}[ -]?(\d\d?,? )?\d\d(\d\d)?"
)
_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m|z|utc|[+-]\d\d:?\d\d)?"
DATE = re.compile(rf"({_DAY})([ T]{_TIME})?|{_TIME}", re.I)
DATE_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
AMOUNT = re.compile(r"-?[$€£¥] ?-?[\d.,]+|-?[\d.,]+ ?[%$€£¥]")
WITH_UNIT = re.compile(r"-?(?:\d[\d.,]* |\d+[.,]\d+)([^\d\s-]{1,8})")
"""Without a space or a decimal mark, it may be an identifier such as 0042-XK."""
MIN_ROWS_TO_JUDGE = 8
SAMPLED_CELLS = 200
FEW_VALUES, MAX_CLASSES = 12, 100


class Kind(Enum):
    NUMBERS = auto()
    CATEGORIES = auto()
    NAMES = auto()
    """Row numbers, identifiers, names, remarks or dates."""
    MAYBE_NAMES = auto()
    """Named like an identifier, though it has repeats."""
    MAYBE_COUNTING = auto()
    """Consecutive whole numbers, which may number the rows."""
    MIXED = auto()
    """Mostly numbers, with words among them or signs on them."""


def kind_of(table: Table, place: int) -> Kind:
    name, column = table.names[place], table.columns[place]
    if name in table.index:
        return Kind.NAMES
    if name in table.categorical:
        return Kind.CATEGORIES
    if is_example(column[0]) or (is_numeric(column) and not _is_whole(column[:100])):
        return Kind.NUMBERS
    if REMARK_NAME.fullmatch(name) and not any(map(is_number, column[:100])):
        return Kind.NAMES
    if ROW_NAME.fullmatch(name) or IDENTIFIER_NAME.fullmatch(name):
        unique = name.lower() == "id" or len(set(map(cell_text, column))) == len(column)
        return Kind.NAMES if unique else Kind.MAYBE_NAMES
    if _counts_rows(column):
        return Kind.NAMES if place == 0 and column[0] in (0, 1) else Kind.MAYBE_COUNTING
    return kind_of_cells(table, place)


def kind_of_cells(table: Table, place: int) -> Kind:
    """The same, whatever the column is called."""
    if is_numeric(column := table.columns[place]) or is_example(column[0]):
        return Kind.NUMBERS
    cells, codes = table.distinct(place)
    sample = list(islice((cell for cell in cells if not is_gap(cell)), SAMPLED_CELLS))
    if sample and all(map(_is_date, sample)):
        return Kind.NAMES
    if sample and all(AMOUNT.fullmatch(cell_text(cell)) for cell in sample):
        return Kind.MIXED
    counts = np.bincount(codes)
    if sample and not any(map(is_number, sample)):
        filled = len(codes) - sum(counts[n] for n in counts.argsort()[-3:] if is_gap(cells[n]))
        # Few rows may well differ in a category; many seldom do.
        distinct = len(cells) >= filled or (2 * len(cells) > filled and len(cells) > 2 * FEW_VALUES)
        if not distinct or filled < MIN_ROWS_TO_JUDGE:
            return Kind.CATEGORIES
        units = {(found := WITH_UNIT.fullmatch(cell_text(cell))) and found[1] for cell in sample}
        return Kind.MIXED if len(units) == 1 and None not in units else Kind.NAMES
    numeric = np.array([is_number(cell) for cell in cells])
    words = counts[[n for n in np.flatnonzero(~numeric) if not is_gap(cells[n])]]
    if not words.size:
        return Kind.NUMBERS
    graded = len(cells) <= FEW_VALUES and words.min() >= MIN_ROWS_TO_JUDGE  # Such as 1, 2 and "3+".
    few_numbers = counts[numeric].sum() < words.sum() and numeric.sum() <= max(
        FEW_VALUES, words.size
    )
    return Kind.CATEGORIES if graded or few_numbers else Kind.MIXED


def is_marked_as_identifier(table: Table, index: int) -> bool:
    """Whether a column's name or its dates say so, and not just that its cells all differ."""
    name, patterns = table.names[index], (ROW_NAME, IDENTIFIER_NAME, REMARK_NAME)
    if name in table.index or any(pattern.fullmatch(name) for pattern in patterns):
        return True
    return any(map(_is_date, table.columns[index][:SAMPLED_CELLS]))


def first_word(table: Table, place: int) -> int:
    """The first row whose cell is neither a number nor missing."""
    cells, codes = table.distinct(place)
    return int(np.array([not (is_number(c) or is_gap(c)) for c in cells])[codes].argmax())


def resembles_classes(table: Table, place: int) -> bool:
    column = table.columns[place]
    if is_example(column[0]) or (is_numeric(column) and not _is_whole(column[:100])):
        return False
    values, codes = table.distinct(place)
    few = 2 <= len(values) <= min(MAX_CLASSES, len(column) // 2)
    if not is_numeric(column):
        return few and not all(is_number(value) or is_gap(value) for value in values)
    close = float(values[-1]) - float(values[0]) < 2 * len(values)
    # An image's corner also has few values, but nearly always the same one.
    return (
        few and close and (len(values) == 2 or int(np.bincount(codes).max()) <= 0.8 * len(column))
    )


def _is_date(cell: Any) -> bool:
    return isinstance(cell, DATE_TYPES) or bool(DATE.fullmatch(cell_text(cell)))


def _counts_rows(column: Array) -> bool:
    """Whether the column holds consecutive whole numbers, once each, in any order."""
    if not is_numeric(column) or len(column) < MIN_ROWS_TO_JUDGE:
        return False
    start = column[:100].tolist()
    if len(set(start)) < len(start) or float(column.max()) - float(column.min()) != len(column) - 1:
        return False
    return _is_whole(column) and len(np.unique(column)) == len(column)


def _is_whole(column: Array) -> bool:
    return column.dtype.kind != "f" or np.array_equal(column, np.rint(column), equal_nan=True)
