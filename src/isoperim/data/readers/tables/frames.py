"""Tables in memory: any data frame that Narwhals knows, and NumPy's record arrays."""

import json
import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from isoperim.data.dtypes import parse_numeric_dtype
from isoperim.data.readers.refusals import parsing
from isoperim.data.readers.tables.table import Table
from isoperim.support.arrays import Array
from isoperim.support.extras import is_instance

WIDE = 100


def as_table(data: Any, source: object) -> Table | None:
    if isinstance(data, np.ndarray) and data.dtype.names and data.ndim == 1:
        return Table(source, list(data.dtype.names), [data[name] for name in data.dtype.names])
    return frame_table(data, source) if hasattr(type(data), "columns") else None


def frame_table(data: Any, source: object) -> Table:
    import narwhals.stable.v2 as nw

    with parsing(source, "a data frame"):
        arrow = is_instance(data, "pyarrow", "Table", "RecordBatch")
        data = sys.modules["pyarrow"].table(data) if arrow else data
        data = data.collect() if is_instance(data, "polars", "LazyFrame") else data
        names = list(map(str, data.column_names if arrow else data.columns))
        metadata = data.schema.metadata if arrow else None
        if len(set(names)) < len(names):  # Narwhals would refuse them, though none may be in use.
            numbers = list(map(str, range(len(names))))
            data = data.rename_columns(numbers) if arrow else data.set_axis(numbers, axis=1)
        frame = nw.from_native(data, eager_only=True)
        kinds = frame.schema.dtypes()
        # Narwhals takes a while over each column, so those of a wide frame come as one block.
        alike = [p for p, kind in enumerate(kinds) if kind == kinds[len(kinds) // 2]]
        wide = len(alike) >= WIDE and kinds[alike[0]].is_float()
        ready = dict(zip(alike, frame[:, alike].to_numpy().T, strict=True)) if wide else {}
        columns = [ready[p] if p in ready else _column(frame[:, p], nw) for p in range(len(names))]
    known_categories = {
        names[p]: _get_dtype_categories(frame[:, p], nw)
        for p, kind in enumerate(kinds)
        if type(kind) in (nw.Categorical, nw.Enum)
    }
    plain = frame.implementation.is_pandas() and all(isinstance(t, np.dtype) for t in data.dtypes)
    whole, index = data.to_numpy if plain else None, pandas_index(metadata or {})
    is_pandas = frame.implementation.is_pandas()

    def find_missing_value(column_index: int) -> Any:
        if is_pandas:
            column = data.iloc[:, column_index]
            return get_missing_value(column[column.isna()])
        return get_missing_value(columns[column_index])

    return Table(
        source,
        names,
        columns,
        categorical=list(known_categories),
        index=index,
        whole=whole,
        dtypes=dict(zip(names, data.dtypes, strict=True)) if is_pandas else {},
        known_categories=known_categories,
        library=str(frame.implementation),
        find_missing_value=find_missing_value,
    )


def get_missing_value(cells: Iterable[Any]) -> Any:
    """None if a cell is None, and else NaN. An encoder takes the two for different categories."""
    return None if any(cell is None for cell in cells) else math.nan


def _get_dtype_categories(series: Any, nw: Any) -> tuple[Any, ...]:
    # Polars shares the values of Categorical, but not of Enum, among unrelated columns.
    if series.implementation.is_polars() and series.dtype != nw.Enum:
        return ()
    return tuple(series.cat.get_categories().to_list())


def get_pandas_dtypes(metadata: Mapping[bytes, bytes]) -> dict[str, str]:
    """The numeric dtypes that pandas recorded in a Parquet file, by column name."""
    columns = json.loads(metadata.get(b"pandas", "{}")).get("columns", [])
    return {
        column["field_name"]: column["numpy_type"]
        for column in columns
        if column["pandas_type"] != "categorical" and parse_numeric_dtype(column["numpy_type"])
    }


def pandas_index(metadata: Mapping[bytes, bytes]) -> list[str]:
    """The columns in which pandas stored a frame's index. A plain range takes none."""
    stored = json.loads(metadata.get(b"pandas", "{}")).get("index_columns", [])
    return [name for name in stored if isinstance(name, str)]


def _column(series: Any, nw: Any) -> Array:
    """Numbers with NaN for what is missing, or else Python objects with None."""
    native, kind = series.to_native(), series.dtype
    if series.implementation.is_pyarrow() and kind in (nw.Unknown, nw.Categorical):
        inner = getattr(native.type, "storage_type", getattr(native.type, "value_type", None))
        native = native.cast(inner or native.type)
    plain = kind in (nw.Boolean, nw.String) and not series.null_count()
    if kind.is_numeric() or plain or not (series.implementation.is_pandas() or kind == nw.Struct):
        return np.asarray((series if kind.is_numeric() else native).to_numpy())
    cells = np.fromiter(series.to_list(), object)
    cells[series.is_null().to_numpy()] = None
    return cells
