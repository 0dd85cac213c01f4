"""DuckDB, kept to one local file."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from isoperim.support.arrays import Array
from isoperim.support.threads import blocks, thread_count

BYTES_AT_ONCE = 1 << 28
"""DuckDB hears Ctrl-C while it reads, but not while it hands the values over."""


@contextmanager
def connect() -> Iterator[duckdb.DuckDBPyConnection]:
    """A connection that fetches no extensions, writes no files and prints nothing."""
    config: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    config |= {"temp_directory": "", "threads": thread_count()}
    with duckdb.connect(config=config) as connection:
        try:
            yield connection.execute("SET enable_progress_bar = false")
        except RuntimeError as error:
            if "Query interrupted" in str(error):  # What DuckDB makes of Ctrl-C.
                connection.interrupt()
                raise KeyboardInterrupt from None
            raise


def literal(text: str) -> str:
    """Text in SQL. Bound parameters would do too, but binding one imports pandas."""
    return "'" + text.replace("'", "''") + "'"


def file_literal(path: Path) -> str:
    """DuckDB takes a path as a pattern or a URL; this one matches only the file."""
    return literal(glob.escape(str(path.absolute())))


def fetch_columns(connection: duckdb.DuckDBPyConnection, query: str, size: int) -> list[Array]:
    """The query's columns, with NaN or None for NULL. `size` is about how many bytes they take."""

    def fetch(query: str) -> list[Array]:
        return [_unmasked(column) for column in connection.execute(query).fetchnumpy().values()]

    if size <= BYTES_AT_ONCE:
        return fetch(query)
    [(count,)] = connection.execute(f"CREATE OR REPLACE TEMP TABLE cells AS {query}").fetchall()
    parts = blocks(max(count, 1), 1 + count * BYTES_AT_ONCE // size)
    found = [fetch(f"FROM cells LIMIT {p.stop - p.start} OFFSET {p.start}") for p in parts]
    return [np.concatenate(pieces) for pieces in zip(*found, strict=True)]


def _unmasked(column: Any) -> Array:
    values = np.asarray(column)
    if not np.ma.is_masked(column):
        return values
    numeric = values.dtype.kind in "biuf"
    if values.dtype.kind != "f":
        values = values.astype(np.float64 if numeric else object, copy=False)
    values[column.mask] = np.nan if numeric else None
    return values
