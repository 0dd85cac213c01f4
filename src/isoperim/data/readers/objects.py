"""Which reader a thing in memory needs."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from isoperim.data.alignment import with_test
from isoperim.data.dataset import Dataset
from isoperim.data.labels import with_labels
from isoperim.data.readers.arrays import from_array, from_named_arrays
from isoperim.data.readers.chunked import lazily
from isoperim.data.readers.items import from_hugging_face, from_items, from_pytorch, is_item
from isoperim.data.readers.options import TEST_NAMES, Options
from isoperim.data.readers.tables.features import from_table
from isoperim.data.readers.tables.frames import as_table, get_missing_value
from isoperim.data.readers.tables.table import Table
from isoperim.data.streams import Stream
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError
from isoperim.support.extras import is_instance
from isoperim.support.text import quoted


def read_object(data: Any, source: object, options: Options) -> Dataset:
    if isinstance(data, Dataset):
        options.allow_only("data that is already read")
        if options.memory or not any(isinstance(part.rows, Stream) for part in data.parts):
            return data
        test = data.test and read_object(data.test, source, options)
        return replace(data, rows=np.asarray(data.rows), test=test)
    if is_instance(data, "datasets", "IterableDataset", "IterableDatasetDict"):
        raise InputError(
            "A streaming dataset may download as it is read. Load it without streaming, or pass "
            "list(dataset.take(n))."
        )
    if is_instance(data, "datasets", "Dataset"):
        return from_hugging_face(data, source, options)
    if is_instance(data, "torch.utils.data", "Dataset", "DataLoader"):
        return from_pytorch(data, source, options)
    if table := as_table(data, source):
        return from_table(table, options)
    if isinstance(data, Mapping):
        if "train" in data or is_instance(data, "datasets", "DatasetDict"):
            return _read_splits(data, options)
        keys = {str(key): key for key in data}
        return from_named_arrays(keys, lambda name: data[keys[name]], source, options)
    if isinstance(data, tuple) and len(data) == 2 and all(map(_is_rows_and_labels, data)):
        return _read_splits({"train": data[0], "test": data[1]}, options)  # Keras's load_data().
    if _is_rows_and_labels(data):
        return with_labels(read_object(data[0], source, options), data[1], source)
    if isinstance(data, list | tuple) and data and is_item(data[0]):
        return from_items(data, source, options, len(data))
    if isinstance(data, np.ndarray) and data.ndim == 2:
        coded = options.model.encoded and options.model.count == data.shape[1]
        if options.categorical or coded:
            return _with_categories(data, source, options)
    options.allow_only("an array")
    is_chunked = is_instance(data, "zarr", "Array") or is_instance(data, "dask.array", "Array")
    return from_array(lazily(data, source, options) if is_chunked else data, source)


def _with_categories(array: Array, source: object, options: Options) -> Dataset:
    """The array as a table whose columns go by position, and are all features."""
    options.allow_only("an array", "categorical")
    names = tuple(map(str, range(array.shape[1])))
    columns = list(np.asarray(array).T)
    table = Table(
        source, list(names), columns, find_missing_value=lambda n: get_missing_value(columns[n])
    )
    dataset = from_table(table, replace(options, columns=names, label=""))
    return replace(dataset, table=False, array_dtype=array.dtype)


def _is_rows_and_labels(data: Any) -> bool:
    return isinstance(data, tuple) and len(data) == 2 and len(getattr(data[0], "shape", ())) > 1


def _read_splits(splits: Mapping[str, Any], options: Options) -> Dataset:
    return read_splits(
        splits, lambda n, own: read_object(splits[n], f"the split {n!r}", own), options
    )


def read_splits(
    splits: Collection[str], read: Callable[[str, Options], Dataset], options: Options
) -> Dataset:
    if "train" not in splits:
        raise InputError(f"None of the splits {quoted(splits)} is 'train'. Pass one of them.")
    dataset = read("train", options)
    test = next((name for name in TEST_NAMES if name in splits), None)
    if unused := [name for name in splits if name not in ("train", test)]:
        dataset = dataset.noting(f"Left out the split {quoted(unused)}.")
    if test is None:
        return dataset
    if test != "test":
        dataset = dataset.noting(f"Took {test!r} as the test split.")
    return with_test(dataset, read(test, options.following(dataset)))
