"""Where the table lies among a file's cells: under titles and a header, above a row of totals."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import median_high
from typing import Any, NamedTuple

import numpy as np

from isoperim.data.readers.tables.table import Table, cell_number, is_gap, is_number
from isoperim.support.arrays import Array
from isoperim.support.errors import Ambiguity, InputError
from isoperim.support.text import cell_text, option, quoted

TOP_ROWS = 60
"""How many rows `find_layout` needs to see."""
WHOLE = re.compile(r"\s*(0|[+-]?[1-9]\d{0,14})\s*")
TOTAL = re.compile(r"(grand )?totals?:?|sum:?|average:?|mean:?", re.I)
COINCIDENCE = 0.01  # A row that matches the sums less readily by chance is a total.


class Layout(NamedTuple):
    start: int
    """The first row of data."""
    header: list[str] | None
    notes: tuple[str, ...]


def find_layout(top: Sequence[Sequence[Any]], header: bool | None, source: object) -> Layout:
    texts = ([cell_text(cell) for cell in row] for row in top)
    rows = {number: row for number, row in enumerate(texts) if any(row)}
    if not rows:
        raise InputError(f"There are no rows in {source}. Give a table with data in it.")
    body = list(rows.values())[len(rows) // 2 :]
    filled, extent = median_high(map(_filled, body)), median_high(map(_extent, body))
    first = next(number for number, row in rows.items() if not _is_title(row, filled, extent))
    titles = [row for number, row in rows.items() if number < first]
    notes = []
    if titles:
        starts = (next(filter(None, row)) for row in titles)
        notes.append(f"Skipped the rows above the table: {quoted(starts, 3)}.")
    if header is None:
        below = [row for number, row in rows.items() if number > first]
        header = _is_header(rows[first], below, source)
        if header and all(is_number(text) for text in rows[first] if text):
            notes.append(f"Took the first row as a header; {option('header')} can say otherwise.")
        # One name above two columns may be a column of decimal commas.
        if not header and titles and (_filled(titles[-1]) > 1 or filled == 2):
            raise Ambiguity(
                f"The header of {source} has {_filled(titles[-1])} names, but the rows below have "
                f"{filled} cells. Name every column, give the right {option('separator')}, "
                "or say that there is none with header=False (--no-header).",
                header=False,
            )
    if not header:
        notes.append("Found no header, so the columns are column1, column2 and so on.")
    counts = Counter(rows[first])  # pandas.get_dummies makes names that differ only in spaces.
    pairs = zip(rows[first], top[first], strict=True)
    names = [str(cell) if text and counts[text] > 1 else text for text, cell in pairs]
    return Layout(first + header, names if header else None, tuple(notes))


def lay_out(
    layout: Layout, columns: list[Array], row_name: Callable[[int], str], source: object
) -> Table:
    """The table in `columns`, which begin at `layout.start`, less empty rows and columns."""
    names = layout.header or [f"column{place + 1}" for place in range(len(columns))]
    empty = np.flatnonzero(blanks(columns[0]))
    for column in columns[1:]:
        empty = empty[blanks(column[empty])]
    kept = np.delete(np.arange(len(columns[0])), empty)
    named = layout.header or [""] * len(columns)
    places = [p for p, column in enumerate(columns) if named[p] or not blanks(column).all()]
    notes = layout.notes
    while len(kept) > 1 and (text := _footnote([columns[place] for place in places], kept)):
        notes += (f"Skipped the row below the table: {quoted([text])}.",)
        kept = kept[:-1]
    if len(kept) > 1 and _ends_in_totals([columns[place] for place in places], kept, source):
        notes += (f"{row_name(layout.start + int(kept[-1]))} holds totals, and is left out.",)
        kept = kept[:-1]
    rows = slice(len(kept)) if len(kept) and kept[-1] == len(kept) - 1 else kept
    return Table(
        source,
        # A first column without a name is a frame's index, and its empty name says so.
        [names[p] or ("" if p == places[0] else f"column{p + 1}") for p in places],
        [_numbers_if_all(columns[place][rows]) for place in places],
        lambda row: row_name(layout.start + int(kept[row])),
        typed=True,
        has_header=layout.header is not None,
        notes=notes,
    )


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _extent(row: list[str]) -> int:
    return max(place for place, text in enumerate(row) if text) + 1


def _is_title(row: list[str], filled: int, extent: int) -> bool:
    """A title starts with a word, and is shorter or much sparser than the table's rows."""
    if _filled(row) >= filled or is_number(next(filter(None, row))):
        return False
    if 2 * sum(map(is_number, row)) > _filled(row):
        return False
    return _extent(row) < extent or (2 * _filled(row) <= filled and filled > 2)


def _is_header(row: list[str], below: list[list[str]], source: object) -> bool:
    numbers = [text for text in row if is_number(text)]
    words = [p for p, text in enumerate(row) if text and not is_number(text)]
    words = [p for p in words if not is_gap(row[p])] if numbers else words
    words_recur = all(any(other[place] == row[place] for other in below) for place in words)
    if len(numbers) > 1 and numbers == [str(count) for count in range(len(numbers))]:
        return not (words and words_recur)  # The names that pandas gives to an array's columns.
    if not numbers:
        return not words_recur
    if words_recur and not (_is_series(row) and not all(map(_is_series, below))):
        return False
    raise Ambiguity(
        f"The first row of {source} could be names or data: {quoted(filter(None, row), 5)}. "
        "Say whether it names the columns, with header=True (--header) or header=False "
        "(--no-header).",
        header=_is_series(row) or any(all(map(is_number, _cells(below, p))) for p in words),
    )


def _cells(rows: list[list[str]], place: int) -> list[str]:
    return [row[place] for row in rows if not is_gap(row[place])]


def _is_series(row: list[str]) -> bool:
    """Whether a row's numbers rise in even steps, as years or wavelengths in a header do."""
    steps = np.diff([cell_number(text, ".") for text in row if is_number(text)])
    return len(steps) >= 3 and steps[0] > 0 and np.allclose(steps, steps[0])


def blanks(column: Array) -> Array:
    """Where a column of floats holds NaN, or one of objects None."""
    return np.asarray(np.isnan(column) if column.dtype.kind == "f" else column == np.array(None))


def _footnote(columns: list[Array], rows: Array) -> str:
    """The last row's text, if that is all that it holds, and no value of its column."""
    first, *others = (cell_text(column[rows[-1]]) for column in columns)
    alone = len(others) > 1 and not any(others) and not is_number(first)
    return first if alone and columns[0][rows[-1]] not in columns[0][rows[:-1]] else ""


def _ends_in_totals(columns: list[Array], rows: Array, source: object) -> bool:
    """Whether the last row sums up the others. A word such as "average" is no proof of that."""
    last, others = rows[-1], rows[:-1]
    wordy = [column for column in columns if TOTAL.fullmatch(cell_text(column[last]))]
    if name := next((c[last] for c in wordy if c[last] not in c[others]), None):
        gaps = (not cell_text(c[last]) and not blanks(c[others]).any() for c in columns)
        chances = [_chance_of_summary(c[rows]) for c in columns if is_number(c[last])]
        matching = np.prod([chance for chance in chances if chance is not None])
        if any(gaps) or (None not in chances and matching < COINCIDENCE):
            return True
        if matching < COINCIDENCE or (chances and None not in chances):
            raise InputError(
                f"The last row of {source} says {name!r}, and may be data or a summary of "
                "the other rows. Delete it if it is a summary, or else move it up."
            )
        return False
    sums = [column for column in columns if column.dtype.kind == "f" and np.isfinite(column[last])]
    return (
        len(others) >= 5
        and sum(bool(column[last]) for column in sums) > 1
        and all(np.isclose(np.nansum(column[others]), column[last], atol=0) for column in sums)
        and any(np.count_nonzero(column[others]) >= 5 for column in sums)
    )


def _chance_of_summary(column: Array) -> float | None:
    """How likely real data is to look this much like the sum or mean above it; None if unlike."""
    cells = column.tolist()
    readings = [np.array([cell_number(cell, mark) for cell in cells]) for mark in ".,"]
    *above, value = min(readings, key=lambda numbers: np.isnan(numbers).sum())
    others = np.array([number for number in above if np.isfinite(number)])
    if not others.size or not np.isfinite(value):
        return None
    digits = next((digits for digits in range(9) if round(value, digits) == value), 9)
    rounding = max(0.51 * 10.0**-digits, 1e-5 * abs(value))
    is_sum, is_mean = (abs(value - of) <= rounding for of in (others.sum(), others.mean()))
    if is_sum and value > others.max():
        return 0.0
    if is_sum or is_mean:
        return float(rounding / max(others.std(), rounding))
    return 1.0 if abs(value) > 2 * np.abs(others).max() else None


def _numbers_if_all(column: Array) -> Array:
    """Whole numbers in text count too, since no decimal mark can change them."""
    plain = (WHOLE.fullmatch(c) if type(c) is str else isinstance(c, float | int) for c in column)
    return column.astype(np.float64) if column.dtype.kind == "O" and all(plain) else column
