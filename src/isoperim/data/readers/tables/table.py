"""Columns as a source holds them, before any is given a role, and what one cell holds."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import count
from numbers import Real
from typing import Any

import numpy as np

from isoperim.support.arrays import Array, Indices
from isoperim.support.errors import InputError
from isoperim.support.text import cell_text, option

TRUTHS = {"true": 1.0, "false": 0.0}
NO_VALUE = frozenset(("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"))
NO_NUMBER = NO_VALUE | {"-", "--", ".", "n.a.", "#na", "-nan", "nil", "none", "missing", "unknown"}
"""What stands for a missing cell among numbers. Some of these could be labels or categories."""

# For each decimal mark, a number with or without marks between its thousands.
_PATTERN = r"(?i)[+-]?(([1-9]\d{0,2}([%s ']\d{3})+|\d+)([%s]\d*)?|[%s]\d+)(e[+-]?\d+)?"
_NUMBER = {mark: re.compile(_PATTERN % (group, mark, mark)) for mark, group in (".,", ",.")}


@dataclass(frozen=True, eq=False)
class Table:
    source: object
    names: list[str]
    columns: list[Array]
    """Numbers, with NaN where one is missing, or else Python objects."""
    row_name: Callable[[int], str] = "Row {} (counting from 0)".format
    has_header: bool = True
    label: str | None = None
    """The column that the source itself marks as the label."""
    categorical: Collection[str] = ()
    """The columns that the source itself marks as categories."""
    index: Collection[str] = ()
    """The columns that the source itself marks as names of rows."""
    typed: bool = False
    """Whether people may have typed the cells, so that spaces round them mean nothing."""
    whole: Callable[[], Array] | None = None
    """All columns as one array, from a source that may hold them so already."""
    first_row: int = 0
    """Its number, where this is one batch of many."""
    decimal: str | None = None
    """The decimal mark with which some columns have already been read."""
    options: tuple[str, ...] = ()
    """The options that only this kind of source takes."""
    notes: tuple[str, ...] = ()
    cut_short: tuple[int, int] | None = None
    """A row of a text file that ends early, and the first column that it lacks."""
    dtypes: Mapping[str, Any] = field(default_factory=dict)
    """The dtypes that the source states, by column name."""
    known_categories: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """The values that a categorical column's dtype lists, by column name."""
    library: str | None = None
    """The package whose data frame this is."""
    find_missing_value: Callable[[int], Any] | None = None
    """For a source in memory, what the missing cells of a column hold: None or NaN."""
    _distinct: dict[int, tuple[list[Any], Indices]] = field(default_factory=dict, init=False)

    def cell_name(self, row: int, place: int) -> str:
        return (
            f"{self.row_name(self.first_row + row)}, column {self.names[place]!r} of {self.source}"
        )

    def bad_cell(self, row: int, place: int, problem: str) -> InputError:
        return InputError(
            f"{self.cell_name(row, place)} {problem}. Correct it, remove the row, or leave the "
            f"column out with {option('ignore')}."
        )

    def distinct(self, place: int) -> tuple[list[Any], Indices]:
        """A column's different cells, and which of them each row has."""
        if place not in self._distinct:
            self._distinct[place] = self._factorised(place)
        return self._distinct[place]

    def _factorised(self, place: int) -> tuple[list[Any], Indices]:
        column = self.columns[place]
        if column.dtype.kind != "O":
            values, codes = np.unique(column, return_inverse=True)
            return list(values), codes
        places: dict[Any, int] = defaultdict(count().__next__)
        try:
            codes = np.fromiter(map(places.__getitem__, column), np.intp, len(column))
        except TypeError:
            row = next(row for row, cell in enumerate(column) if not isinstance(cell, Hashable))
            raise self.bad_cell(row, place, "holds several values") from None
        return list(places), codes


def cell_number(cell: Any, mark: str) -> float:
    """The cell's value with `mark` as the decimal mark, or NaN.

    >>> cell_number("1,234.5", "."), cell_number("1.234,5", ","), cell_number("1,5", ".")
    (1234.5, 1234.5, nan)
    """
    if not isinstance(cell, str):
        real = isinstance(cell, Real | Decimal | np.bool_) and not isinstance(cell, np.timedelta64)
        return float(cell) if real else math.nan
    text = " ".join(cell.split()).replace("\N{MINUS SIGN}", "-")
    if not _NUMBER[mark].fullmatch(text):
        return TRUTHS.get(text.lower(), math.nan)
    group = "," if mark == "." else "."
    return float(text.replace(group, "").replace(" ", "").replace("'", "").replace(mark, "."))


def is_number(cell: Any) -> bool:
    return any(not math.isnan(cell_number(cell, mark)) for mark in ".,")


def is_gap(cell: Any) -> bool:
    """Whether the cell is a missing one, if it stands among numbers."""
    return cell_text(cell).lower() in NO_NUMBER


def is_comma_number(cell: Any) -> bool:
    return isinstance(cell, str) and "," in cell and not math.isnan(cell_number(cell, ","))


def is_numeric(column: Array) -> bool:
    return column.dtype.kind in "biuf"
