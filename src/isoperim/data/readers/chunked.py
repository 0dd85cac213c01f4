"""Zarr and Dask arrays, read a few chunks at a time."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np

from isoperim.data.conversion import check_size
from isoperim.data.dataset import Dataset
from isoperim.data.readers.arrays import from_array, from_named_arrays
from isoperim.data.readers.options import Options
from isoperim.data.readers.refusals import parsing
from isoperim.data.streams import Stream, pieces_of
from isoperim.support.arrays import Array, Indices
from isoperim.support.cluster import as_task
from isoperim.support.extras import extra
from isoperim.support.threads import block_rows, blocks

DASK_CHUNKS_AT_ONCE = 64  # Bounds the answers that wait in memory.


def read_zarr(path: Path, options: Options) -> Dataset:
    zarr = extra("zarr", "large", "A Zarr folder")
    with parsing(path, "a Zarr array"):
        node = zarr.open(path, mode="r")
        if isinstance(node, zarr.Array):
            options.allow_only("an array")
            return from_array(lazily(node, path, options), path)
        arrays = dict(node.arrays())
        return from_named_arrays(arrays, lambda k: lazily(arrays[k], path, options), path, options)


def lazily(array: Any, source: object, options: Options) -> Any:
    """The array as a stream if it is large and the caller takes streams, or else in memory."""
    is_dask = hasattr(array, "__dask_graph__")
    if is_dask and math.isnan(array.size):
        array = array.copy().compute_chunk_sizes()
    # A Dask array stays where it is at any size, since its owner chose where it should be read.
    if array.ndim > 1 and array.size and options.streams(math.inf if is_dask else array.nbytes):
        return (_dask_rows if is_dask else _zarr_rows)(array, source)
    check_size(array.nbytes, source)
    return np.asarray(array)


def _zarr_rows(array: Any, source: object) -> Stream:
    width = math.prod(array.shape[1:])
    step = array.chunks[0] * max(1, 4 * block_rows(width) // array.chunks[0])

    def batches(groups: list[Indices]) -> Iterator[tuple[int, Array]]:
        with parsing(source, "a Zarr array"):
            for start in (np.unique(np.concatenate(groups) // step) * step).tolist():
                yield start, from_array(array[start : start + step], source, first_row=start).rows

    held = 3 * min(step, array.shape[0]) * width * array.dtype.itemsize
    rows = Stream.of(array.shape, _type(array, source), lambda g: pieces_of(batches(g), g), held)
    dask_array = partial(extra, "dask.array", "dask", "A cluster")
    rows.on_workers = lambda: _dask_rows(dask_array().from_zarr(array), source)
    return rows


def _dask_rows(array: Any, source: object) -> Stream:
    """Its blocks are worked on wherever Dask's current scheduler puts them."""
    dask, size = extra("dask", "dask", "A Dask array"), block_rows(math.prod(array.shape[1:]))
    step = size * max(1, round(array.chunksize[0] / size))
    chunks = array.rechunk((step, *array.shape[1:])).to_delayed().ravel()

    def mapped(work: Callable[[Array], Any], groups: list[Indices], _: object) -> Iterator[Any]:
        tasks = [
            dask.delayed(as_task(partial(_on_chunk, work, source, n * step, list(own))))(chunks[n])
            for n, own in groupby(groups, lambda group: int(group[0]) // step)
        ]
        for part in blocks(len(tasks), DASK_CHUNKS_AT_ONCE):
            yield from chain.from_iterable(dask.compute(*tasks[part]))

    return Stream(array.shape, _type(array, source), mapped)


def _on_chunk(work: Any, source: object, start: int, groups: list[Indices], chunk: Any) -> Any:
    rows = from_array(chunk, source, first_row=start).rows
    return list(map(work, pieces_of([(start, rows)], groups)))


def _type(array: Any, source: object) -> np.dtype[Any]:
    return from_array(np.zeros((1, 1), array.dtype), source).rows.dtype
