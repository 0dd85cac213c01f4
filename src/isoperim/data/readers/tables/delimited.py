"""CSV and TSV.

DuckDB finds the separator and splits the cells. Its other guesses are switched off, since they drop
rows without a word: what it takes for comments, and all that lies above the widest row.
"""

import bz2
import gzip
import lzma
import math
import mmap
import re
import shutil
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import filterfalse, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np

from isoperim.data.conversion import check_size
from isoperim.data.readers.options import Options
from isoperim.data.readers.refusals import check_file_size, parsing
from isoperim.data.readers.tables.engine import connect, fetch_columns, file_literal, literal
from isoperim.data.readers.tables.layout import TOP_ROWS, Layout, blanks, find_layout, lay_out
from isoperim.data.readers.tables.table import Table, cell_number, is_comma_number, is_number
from isoperim.support.arrays import Array
from isoperim.support.errors import Ambiguity, InputError
from isoperim.support.text import option, quoted

DIALECT = """quote='"', escape='"', comment='', null_padding=true, strict_mode=false"""
NEVER = literal("\x01")
"""With this for NULL, an empty cell stays apart from one that a short row lacks."""
TEXT = "if(trim({0}) = '', NULL, {0})"
FILLED = "if(trim({0}) <> '', 1, NULL)::DOUBLE"
"""All that matters of the spare column, since a cell there is refused."""
WITH_POINTS = {".": "{}", ",": "replace(replace({}, '.', '?'), ',', '.')"}
NUMBER = {mark: f"TRY_CAST({text} AS DOUBLE)" for mark, text in WITH_POINTS.items()}
_PLAIN = r"(?ai)[+-]?(?!0\d)(\d+[%s]?\d*|[%s]\d+)(e[+-]?\d+)?"
PLAIN_NUMBER = {mark: re.compile(_PLAIN % (mark, mark)) for mark in ".,"}
"""No leading zeros, which a code such as 007 must keep."""
BUFFER_BYTES = 4_000_000
"""Each thread takes a buffer, so the default of 32 MB leaves cores idle on most files."""
OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
CODE_PAGES = (1252, 1250, 1251, 1253, 1254, 1255, 1256, 874, 932, 949)
ENCODINGS = ("utf-16", "utf-16-le", "utf-16-be", "gb18030", "big5", *map("cp{}".format, CODE_PAGES))
"""What spreadsheets write, besides UTF-8. With more to choose from, a few words often mislead."""

row_name = "Row {} (not counting blank lines)".format


@dataclass(frozen=True)
class _Scan:
    """As text, SQL for a file's cells, with a spare column to catch long rows."""

    file: str
    separator: str
    width: int
    parallel: bool

    def __str__(self) -> str:
        return self.typed((), f"header=0, nullstr={NEVER}")

    def typed(self, numbers: Collection[int], settings: str) -> str:
        kinds = (
            f"c{p}: '{'DOUBLE' if p in numbers else 'VARCHAR'}'" for p in range(self.width + 1)
        )
        return (
            f"read_csv({self.file}, {DIALECT}, delim={literal(self.separator)}, {settings}, "
            f"columns={{{', '.join(kinds)}}}, auto_detect=false, hive_partitioning=false, "
            f"parallel={self.parallel}, buffer_size={BUFFER_BYTES})"
        )


def read_delimited(path: Path, options: Options) -> Table:
    with parsing(path, "a CSV file"), _unpacked(path) as plain:
        if not options.encoding:
            try:
                return _read_utf8(plain, path, options)
            except duckdb.Error as error:
                if "unicode" not in str(error).lower():
                    raise
        encoding = options.encoding or _guessed_encoding(plain)
        with _as_utf8(plain, encoding, path) as decoded:
            table = _read_utf8(decoded, path, options)
    guess = f"Read the text as {encoding}; {option('encoding')} can say otherwise."
    return table if options.encoding else replace(table, notes=(guess, *table.notes))


def _guessed_encoding(plain: Path) -> str:
    import chardet

    with plain.open("rb") as stream:  # Lines of plain ASCII say nothing, and may be most.
        lines = stream.readlines(1 << 12) + list(islice(filterfalse(bytes.isascii, stream), 1000))
    return chardet.detect(b"".join(lines), include_encodings=ENCODINGS)["encoding"] or "utf-8"


@contextmanager
def _as_utf8(plain: Path, encoding: str, path: Path) -> Iterator[Path]:
    with TemporaryDirectory(prefix="isoperim-") as folder:
        decoded = Path(folder, "table.csv")
        with (
            plain.open(encoding=encoding, newline="") as source,
            decoded.open("w", encoding="utf-8", newline="") as target,
        ):
            try:
                shutil.copyfileobj(source, target)
            except UnicodeError as error:
                raise InputError(
                    f"{path} is not {encoding} text. Name its encoding with {option('encoding')}, "
                    "or save it as CSV UTF-8."
                ) from error
        yield decoded


def _read_utf8(plain: Path, path: Path, options: Options) -> Table:
    with connect() as connection:
        # This optimiser moves a TRY_CAST into the scan, where it raises on the first word.
        if connection.execute("FROM duckdb_optimizers() WHERE name = 'type_pushdown'").fetchall():
            connection.execute("SET disabled_optimizers = 'type_pushdown'")
        scan = _scan(connection, plain, path, options)
        separator = scan.separator
        top = connection.execute(f"FROM {scan} LIMIT {TOP_ROWS}").fetchall()
        top = [tuple(cell or None for cell in row) for row in top]
        _check_split(top, separator, path, options)
        layout = find_layout(top, options.header, path)
        decimal = options.decimal or _evident_mark(top[layout.start :])
        fetch = partial(fetch_columns, connection, size=plain.stat().st_size)
        columns = _fetch_body(fetch, scan, top, layout.start, decimal)
        check_size(8 * len(columns) * len(columns[0]), path)
        _check_rows(layout, columns, path)
        _check_last_quote(columns, separator, path)
        table = lay_out(layout, columns, lambda row: row_name(row + 1), path)
        cut_short = _cut_short(fetch, scan, layout, columns, table)
        table = replace(
            table, cut_short=cut_short, dtypes=_find_float_columns(layout, top, decimal)
        )
    notes = (*table.notes, "Read commas as decimal marks.") if decimal == "," else table.notes
    return replace(table, decimal=decimal, options=("header", "separator", "encoding"), notes=notes)


@contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    """DuckDB opens few compressed formats itself, and sets no limit on what they unpack to."""
    suffix = path.suffix.lower()
    with ExitStack() as stack:
        if suffix == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
            if len(names) != 1:
                raise InputError(f"{path} holds {quoted(names)}, not one table. Unpack it.")
            packed: Any = archive.open(names[0])
        elif suffix in OPENERS:
            packed = OPENERS[suffix](path)
        else:
            check_file_size(path.stat().st_size, path)
            yield path
            return
        plain = Path(stack.enter_context(TemporaryDirectory(prefix="isoperim-")), "table.csv")
        with packed, plain.open("wb") as target:
            while chunk := packed.read(1 << 20):
                check_file_size(target.tell() + len(chunk), path)
                target.write(chunk)
        yield plain


def _evident_mark(rows: list[tuple[Any, ...]]) -> str | None:
    """A comma, if some cell is a number only with that mark and none only with a point."""
    cells = {cell for row in rows for cell in row if cell and ("," in cell or "." in cell)}
    if not any("," in cell for cell in cells):
        return None
    fails = {tuple(math.isnan(cell_number(cell, mark)) for mark in ".,") for cell in cells}
    return "," if (True, False) in fails and (False, True) not in fails else None


def _find_float_columns(layout: Layout, top: list[Any], decimal: str | None) -> dict[str, str]:
    """The columns that are written with a decimal mark, as 3.0 is, each with a float dtype."""
    names = layout.header or [f"column{index + 1}" for index in range(len(top[0]))]
    return {
        name: "float64"
        for index, name in enumerate(names)
        if any((decimal or ".") in (row[index] or "") for row in top[layout.start :])
    }


def _fetch_body(
    run: Callable[[str], list[Array]], scan: _Scan, top: list[Any], start: int, decimal: str | None
) -> list[Array]:
    """The columns from row `start` on. Only those with words come as text, which is far slower."""
    places, sample, mark = range(len(top[0])), top[start:], decimal or "."
    spare = () if any(row[-1] for row in top) else places[-1:]

    def fetch(texts: Collection[int], wanted: Iterable[int] = places) -> list[Array]:
        forms = {p: FILLED if p in spare else TEXT if p in texts else NUMBER[mark] for p in wanted}
        cells = {p: form.format(f"c{p}") for p, form in forms.items()}
        long = len(top) == TOP_ROWS
        known = {p: _usual_cells(sample, p) for p, form in forms.items() if form is TEXT and long}
        numbers = [p for p, form in forms.items() if form is NUMBER["."]]
        # It is quicker to parse numbers while scanning, but that gives up at the first word.
        if numbers and (not start or (start == 1 and not is_number(top[0][numbers[0]] or "0"))):
            with suppress(duckdb.ConversionException):
                return _selected(run, scan.typed(numbers, f"header={start}"), cells, known)
        return [column[start:] for column in _selected(run, str(scan), cells, known)]

    wordy = {p for p in places if not _all_plain([row[p] for row in sample], mark)}
    columns = fetch(wordy)
    # A number that failed is an empty cell or a word, and only its text tells which.
    # Past 2^53, too, only the text has all the digits.
    if gaps := [p for p in places if p not in wordy and not _all_sure(columns[p])]:
        for place, texts in zip(gaps, fetch(places, gaps), strict=True):
            if any(texts[~(np.abs(columns[place]) < 2**53)]):
                columns[place] = texts
                wordy.add(place)
    # Should commas prove to be decimal marks, the points that DuckDB read marked thousands.
    words = (cell for p in wordy if not decimal and p not in spare for cell in set(columns[p]))
    return fetch(places) if any(map(is_comma_number, words)) else columns


def _usual_cells(sample: list[Any], place: int) -> list[str]:
    """The texts that recur in a column, if they fill nearly all of it."""
    counts = Counter(row[place] for row in sample if row[place])
    usual = [c for c, n in counts.items() if n > 1 and c.isprintable() and not c.isspace()]
    return usual if sum(counts[cell] for cell in usual) > 0.8 * len(sample) else []


def _selected(
    run: Callable[[str], list[Array]], scan: str, cells: dict[int, str], known: dict[int, list[str]]
) -> list[Array]:
    """The values of `cells`. Known texts travel as codes, which spares Python a string for each."""
    codes = {
        place: f"enum_code(TRY_CAST(c{place} AS ENUM({', '.join(map(literal, texts))})))"
        for place, texts in known.items()
        if texts
    }
    asked = [
        f"if({codes[p]} IS NULL, {cell}, NULL)" if p in codes else cell for p, cell in cells.items()
    ]
    asked += [f"coalesce({code}::INT, -1)" for code in codes.values()]
    found = run(f"SELECT {', '.join(f'{own} AS v{n}' for n, own in enumerate(asked))} FROM {scan}")
    columns = dict(zip(cells, found, strict=False))
    for place, own in zip(codes, found[len(cells) :], strict=True):
        others, columns[place] = columns[place], np.array(known[place], object)[own]
        columns[place][own < 0] = others[own < 0]
    return list(columns.values())


def _all_sure(column: Array) -> bool:
    return bool(column.min(initial=0) > -(2**53) and column.max(initial=0) < 2**53)


def _scan(connection: Any, plain: Path, path: Path, options: Options) -> _Scan:
    if not plain.stat().st_size:
        raise InputError(f"{path} is empty. Save it again.")
    given = f", delim={literal(options.separator)}" if options.separator else ""
    file = file_literal(plain)
    [(separator, width)] = connection.execute(
        f"SELECT Delimiter, len(Columns) FROM sniff_csv({file}, {DIALECT}{given}, header=0, "
        f"all_varchar=true, sample_size=500, buffer_size={BUFFER_BYTES})"
    ).fetchall()
    # DuckDB pads short rows in parallel only if no quoted cell spans lines.
    with plain.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        parallel = data.find(b'"') < 0
    return _Scan(file, separator, width, parallel)


def _all_plain(cells: list[str | None], mark: str = ".") -> bool:
    """Whether some cells are filled, and all with numbers as programs write them."""
    filled = [cell.strip() for cell in cells if cell and not cell.isspace()]
    return bool(filled) and all(map(PLAIN_NUMBER[mark].fullmatch, filled))


def _check_split(top: list[tuple[Any, ...]], separator: str, path: Path, options: Options) -> None:
    """Numbers left joined in every row show that the separator was not the right one."""
    rows = [[cell.strip() for cell in row if cell] for row in top[len(top) // 2 :]]
    if options.separator or not rows:
        return
    unsplit = max(map(len, rows)) == 1
    for other in (";\t, " if unsplit else ";\t").replace(separator, ""):
        joined = ([c for c in row if other in c and not is_comma_number(c)] for row in rows)
        if all(any(_all_plain([cell.split(other)[0]]) for cell in row) for row in joined):
            raise Ambiguity(
                f"The cells of {path} seem to be separated by {other!r}, but did not split "
                f"there. Say so with {option('separator')}, and check that all quotes close.",
                separator=r"\t" if other == "\t" else other,
            )


def _check_rows(layout: Layout, columns: list[Array], path: Path) -> None:
    """A row longer than the header has its cells under the wrong names."""
    named = [place for place, name in enumerate(layout.header or ()) if name]
    for column in columns[named[-1] + 1 if named else -1 :]:
        if len(rows := np.flatnonzero(~blanks(column))):
            raise InputError(
                f"{row_name(layout.start + rows[0] + 1)} of {path} has more cells than the first "
                "row. Put quotes round any cell that holds the separator."
            )


def _cut_short(
    run: Callable[[str], list[Array]],
    scan: _Scan,
    layout: Layout,
    columns: list[Array],
    table: Table,
) -> tuple[int, int] | None:
    """The table's shortest row and its number of cells, if it has fewer than the others."""
    if not table.columns or not blanks(table.columns[-1]).any():
        return None
    filled = [~blanks(column) for column in columns]
    cells = ", ".join(f"c{place}" for place in range(len(columns)))
    kept = layout.start + np.flatnonzero(np.logical_or.reduce(filled))[: len(table.columns[0])]
    lengths = run(f"SELECT list_count([{cells}]) FROM {scan}")[0][kept]
    lacking = sum(bool(column.any()) for column in filled[lengths.min() :])
    return (int(lengths.argmin()), len(table.columns) - lacking) if lacking else None


def _check_last_quote(columns: list[Array], separator: str, path: Path) -> None:
    """A quote that never closes makes one cell of all the rows after it."""
    for cell in (cell for column in columns for cell in column[-1:] if isinstance(cell, str)):
        lines = cell.splitlines()[1:]
        if lines and lines[0].count(separator) >= max(1, len(columns) - 2):
            raise InputError(
                f"A quote in {path} never closes, at {quoted([cell.splitlines()[0]])}. "
                "Close or remove it."
            )
