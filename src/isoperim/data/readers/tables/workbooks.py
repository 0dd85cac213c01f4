"""Excel and OpenDocument workbooks. Formulas give their saved values, and macros never run."""

import re
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from isoperim.data.readers.options import Options
from isoperim.data.readers.refusals import check_file_size, parsing
from isoperim.data.readers.tables.layout import TOP_ROWS, find_layout, lay_out
from isoperim.data.readers.tables.table import Table, is_number
from isoperim.support.arrays import Array
from isoperim.support.errors import Ambiguity, InputError
from isoperim.support.text import option, quoted

MAX_SHEET_CELLS = 100_000_000
LAST_CELL = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')


def read_workbook(path: Path, options: Options) -> Table:
    with parsing(path, "a workbook"):
        _check_extent(path)
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
            opening = partial(workbook.get_sheet_by_name, load_merged_cells=False)
            opened = map(opening, _sheet_names(workbook, path, options))
            sheets = {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in opened}
    tables = [name for name, rows in sheets.items() if len(sheets) == 1 or _holds_numbers(rows)]
    if len(tables) != 1:
        question = f"{path} has sheets {quoted(sheets)}. Choose one with {option('sheet')}."
        raise Ambiguity(question, sheet=max(sheets, key=lambda name: len(sheets[name]), default=""))
    rows, source = sheets[tables[0]], f"sheet {tables[0]!r} in {path}"
    layout = find_layout(rows[:TOP_ROWS], options.header, source)
    grid = np.array(rows, dtype=object)[layout.start :]
    table = lay_out(layout, list(map(_column, grid.T)), lambda row: f"Row {row + 1}", source)
    notes = [f"Read {tables[0]!r}, the only sheet of numbers."] if len(sheets) > 1 else []
    return replace(table, options=("header", "sheet"), notes=(*notes, *table.notes))


def _check_extent(path: Path) -> None:
    """Calamine sets memory aside for every cell up to the last one, and aborts if there is none."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        check_file_size(sum(member.file_size for member in archive.infolist()), path)
        for name in archive.namelist():
            with archive.open(name) as stream:
                last = LAST_CELL.search(stream.read(4096))
            letters, rows = last.groups() if last else (b"", b"0")
            width = sum((letter - 64) * 26**power for power, letter in enumerate(letters[::-1]))
            if width * int(rows) > MAX_SHEET_CELLS:
                raise InputError(
                    f"A sheet of {path} reaches cell {(letters + rows).decode()}, and the limit "
                    f"is {MAX_SHEET_CELLS:,} cells. Copy the table to a new workbook."
                )


def _sheet_names(workbook: CalamineWorkbook, path: Path, options: Options) -> list[str]:
    if options.sheet is None:
        shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        return [s.name for s in workbook.sheets_metadata if (s.typ, s.visible) == shown]
    names = workbook.sheet_names
    if found := [name for name in names if name.casefold() == options.sheet.casefold()]:
        return found
    raise InputError(f"{option('sheet')} is {options.sheet!r}, but {path} has {quoted(names)}.")


def _holds_numbers(rows: list[list[Any]]) -> bool:
    """Whether a sheet could be data, unlike a page of notes."""
    return sum(any(map(is_number, row)) for row in rows[:TOP_ROWS]) > 2


def _column(cells: Array) -> Array:
    cells[cells == ""] = None
    if set(map(type, cells)) <= {float, int, bool, type(None)}:
        return cells.astype(np.float64)
    cells[[isinstance(cell, str) and not cell.strip() for cell in cells]] = None
    return cells
