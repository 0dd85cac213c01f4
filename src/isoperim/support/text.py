"""Users' values and names as text, and lists of names."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from isoperim.support.errors import InputError

MARKS = dict.fromkeys(("0", "0.0", "false"), False) | dict.fromkeys(("1", "1.0", "true"), True)


def cell_text(cell: Any) -> str:
    """One spelling for cells that look alike, whichever format they came from.

    >>> cell_text(" New  York "), cell_text(3.0), cell_text(None)
    ('New York', '3', '')
    """
    if isinstance(cell, float | np.floating):
        return "" if math.isnan(cell) else str(int(cell) if cell.is_integer() else cell)
    if isinstance(cell, np.datetime64 | np.timedelta64) and np.isnat(cell):
        return ""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    return "" if cell is None else unicodedata.normalize("NFC", " ".join(str(cell).split()))


def parse_number(value: Any) -> Any:
    """The number that a string spells, or else the value as it is.

    >>> parse_number("3"), parse_number("0.5"), parse_number("a")
    (3, 0.5, 'a')
    """
    for number_type in (int, float) if isinstance(value, str) else ():
        with suppress(ValueError):
            return number_type(value)
    return value


def is_numbering(names: Sequence[str]) -> bool:
    """Whether these names only count columns, as readers do for a file with no header.

    >>> is_numbering(["column2", "column3"]), is_numbering(["0", "1"]), is_numbering(["a"])
    (True, True, False)
    """
    return all(name.removeprefix("column").isdecimal() for name in names)


def listed(names: Iterable[object], most: int = 12) -> str:
    """
    >>> listed("abc", most=2), quoted("ab")
    ('a, b and 1 more', "'a', 'b'")
    """
    texts = list(map(str, names))
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" * (len(texts) > most))


def quoted(names: Iterable[object], most: int = 8) -> str:
    return listed((repr(str(name)[:120]) for name in names), most)


def option(name: str) -> str:
    """An option as both Python and the command line spell it."""
    return f"{name}= (--{name.replace('_', '-')})"


def column_names(names: Any) -> tuple[str, ...]:
    """One name or several, as text.

    >>> column_names("age"), column_names([0, "b"]), column_names(None)
    (('age',), ('0', 'b'), ())
    """
    if names is None:
        return ()
    if not isinstance(names, Iterable) or isinstance(names, str):
        return (str(names),)
    if hasattr(names, "items") and {mark for _, mark in names.items()} <= {0, 1}:
        marks = dict(names.items())
        if any(isinstance(name, str) for name in marks):  # A mask that has names.
            return tuple(str(name) for name, mark in marks.items() if mark)
    cells = list(names)
    if cells and np.ndim(cells[0]):  # A mask in the shape of an image.
        cells = np.ravel(cells).tolist()
    return tuple(map(str, cells))


def masked_places(names: Sequence[str], width: int, argument: str) -> list[int] | None:
    """The places that `names` marks, if it is a mask and not a list of names or positions.

    >>> masked_places(["0", "0", "1"], 3, "fixed"), masked_places(["0", "1"], 3, "fixed")
    ([2], None)
    """
    marks = [MARKS.get(name.strip().lower()) for name in names]
    # No list of positions has reason to repeat one.
    truths = bool(names) and all(name in ("True", "False") for name in names)
    if None in marks or not (len(set(marks)) < len(marks) or (truths and len(marks) == width)):
        return None
    if len(marks) != width:
        raise InputError(
            f"{option(argument)} looks like a mask of {len(marks):,} values, but there are "
            f"{width:,} columns. Give one value for each, or list their names or positions."
        )
    return [place for place, mark in enumerate(marks) if mark]
