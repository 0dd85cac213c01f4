"""Parquet files: whole with DuckDB, or in batches with Apache Arrow if too large for memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from isoperim.data.conversion import check_size
from isoperim.data.dataset import Dataset
from isoperim.data.readers.options import Options
from isoperim.data.readers.refusals import parsing
from isoperim.data.readers.tables.engine import connect, fetch_columns, file_literal
from isoperim.data.readers.tables.features import from_table
from isoperim.data.readers.tables.frames import frame_table, get_pandas_dtypes, pandas_index
from isoperim.data.readers.tables.parts import partition_keys
from isoperim.data.readers.tables.table import Table
from isoperim.data.readers.tables.values import labels
from isoperim.data.streams import Stream, pieces_of
from isoperim.support.arrays import Array, Indices
from isoperim.support.errors import InputError
from isoperim.support.extras import extra
from isoperim.support.text import option
from isoperim.support.threads import BLOCK_VALUES, blocks

SAMPLE_ROWS = 1024
FETCHED_BYTES, MOST_FETCHES = 8 << 20, 32
PAGE_BYTES = 2 << 20
"""What Arrow holds for a column: a data page and a dictionary, each 1 MiB by default."""


def read_parquet(path: Path, parts: Sequence[Path]) -> Table:
    """`parts` are the files of the folder `path`, or else `path` itself."""
    with parsing(path, "a Parquet file"), connect() as connection:
        check_size(size := _decoded_size(connection, parts), path)
        files, keys = _literals(parts), _keys(path, parts)
        names = "list_sort(list(name) FILTER (coalesce(num_children, 0) = 0))"
        schemas = f"SELECT DISTINCT {names} FROM parquet_schema({files}) GROUP BY file_name"
        if len(parts) > 1 and len(connection.execute(schemas).fetchall()) > 1:
            raise InputError(
                f"The Parquet files in {path} differ in their columns. Give one table."
            )
        # By name, a column takes the widest of its types in the parts, and not the first.
        settings = f"hive_partitioning={bool(keys)}, union_by_name={len(parts) > 1}"
        found = _columns(connection, f"read_parquet({files}, {settings})", size, len(parts))
        for outer in partition_keys(path.absolute()) - keys if keys else ():
            found.pop(outer, None)
        query = f"SELECT key, value FROM parquet_kv_metadata({file_literal(parts[0])})"
        metadata = dict(connection.execute(query).fetchall())
        index = pandas_index(metadata)
        dtypes = get_pandas_dtypes(metadata) if len(parts) == 1 else {}
    notes = (f"Read {len(parts):,} Parquet files as one table.",) * (len(parts) > 1)
    return Table(path, list(found), list(found.values()), index=index, notes=notes, dtypes=dtypes)


def _columns(connection: Any, scan: str, size: int, parts: int) -> dict[str, Array]:
    """A few at a time, since DuckDB then uses the same memory again, which is much quicker."""
    names = [name for name, *_ in connection.execute(f"FROM {scan} LIMIT 0").description]
    fetches, columns = int(np.clip(size // parts // FETCHED_BYTES, 1, MOST_FETCHES)), []
    for some in blocks(len(names), max(1, len(names) // fetches)):
        places = ", ".join(f"#{n + 1}" for n in range(some.start, some.stop))
        share = size * (some.stop - some.start) // len(names)
        columns += fetch_columns(connection, f"SELECT {places} FROM {scan}", share)
    return dict(zip(names, columns, strict=True))


def _decoded_size(connection: Any, parts: Sequence[Path]) -> int:
    """At eight bytes a value, or as stored where that is more, as it is for images."""
    sizes = "greatest(8 * sum(num_values), sum(total_uncompressed_size), 0)"
    query = f"SELECT {sizes} FROM parquet_metadata({_literals(parts)})"
    return int(connection.execute(query).fetchall()[0][0])


def parquet_dataset(path: Path, parts: Sequence[Path], options: Options) -> Dataset:
    if options.memory and not _keys(path, parts):
        with parsing(path, "a Parquet file"), connect() as connection:
            size = _decoded_size(connection, parts)
        if options.streams(size):
            return _stream(path, parts, options)
    return from_table(read_parquet(path, parts), options)


def _literals(parts: Sequence[Path]) -> str:
    return f"[{', '.join(map(file_literal, parts))}]"


def _keys(path: Path, parts: Sequence[Path]) -> set[str]:
    return partition_keys(parts[0].relative_to(path).parent)


def _stream(path: Path, parts: Sequence[Path], options: Options) -> Dataset:
    """The first rows settle the columns' roles, and every batch is then read in the same way."""
    arrow = extra("pyarrow.parquet", "large", "Streaming a large Parquet file")

    def files() -> Iterator[Any]:
        for part in parts:
            with arrow.ParquetFile(part, pre_buffer=False, buffer_size=1 << 16) as file:
                yield file

    def part(batch: Any, start: int, options: Options) -> Dataset:
        table = frame_table(batch, path)
        return from_table(replace(table, categorical=(), first_row=start), options)

    with parsing(path, "a Parquet file"):
        first = next(batch for file in files() for batch in file.iter_batches(SAMPLE_ROWS))
        head, count = part(first, 0, options), sum(file.metadata.num_rows for file in files())
        names, groups = {name.casefold(): name for name in first.schema.names}, None
        if named := options.groups and names.get(options.groups.casefold()):
            tables = (frame_table(file.read([named]), path) for file in files())
            groups = np.concatenate([labels(table, 0) for table in tables])
    if head.categories:
        raise InputError(
            f"{path} is too large to read at once, and categorical columns cannot be streamed. "
            f"Raise {option('memory')}, or leave them out with {option('ignore')}."
        )

    def batches(columns: Sequence[str] | None) -> Iterator[tuple[int, Dataset]]:
        start, size = 0, max(64, 8 * BLOCK_VALUES // head.rows.shape[1])
        with parsing(path, "a Parquet file"):
            for batch in (b for f in files() for b in f.iter_batches(size, columns=columns)):
                own = part(batch, start, options.following(head))
                if own.shape != head.shape or not np.can_cast(own.rows.dtype, dtype):
                    raise ValueError(f"its rows change in size or type from row {start:,} on")
                yield start, own
                start += len(batch)

    def pieces(groups: list[Indices]) -> Iterator[Array]:
        rows = ((start, own.rows.astype(dtype, copy=False)) for start, own in batches(head.columns))
        return pieces_of(rows, groups)

    dtype, every = head.rows.dtype, None
    if options.needs_labels and head.labels is not None:
        every = np.concatenate([np.asarray(own.labels) for _, own in batches(None)])
    rows = Stream.of((count, *head.shape), dtype, pieces, first.num_columns * PAGE_BYTES)
    return replace(head, rows=cast(Array, rows), labels=every, groups=groups)
