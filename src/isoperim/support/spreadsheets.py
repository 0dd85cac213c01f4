"""CSV files with no spreadsheet formulas and no terminal control sequences."""

import os
import re
from typing import Any

from isoperim.support.escaping import escape_control_characters
from isoperim.support.files import atomic_write

FORMULA = re.compile(r"(?![+-]?[\d.]+$)[=+\-@\t]")


def write_csv(frame: Any, path: str | os.PathLike[str]) -> None:
    frame = frame.rename(columns=_as_text)
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].map(_as_text, na_action="ignore")
    with atomic_write(path) as stream:
        frame.to_csv(stream, index=False, errors="backslashreplace")


def _as_text(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    text = escape_control_characters(cell)
    return f"'{text}" if FORMULA.match(text) else text
