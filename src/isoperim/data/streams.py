"""Rows that stay on disk or on a cluster, and the one way to pass over any rows in blocks."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, cast

import numpy as np

from isoperim.data.conversion import check_size
from isoperim.support.arrays import Array, Indices
from isoperim.support.progress import progress
from isoperim.support.threads import block_rows, parallel_iter

type Mapper[Answer] = Callable[[Callable[[Array], Answer], Iterable[Array]], Iterator[Answer]]
Pieces = Callable[[list[Indices]], Iterator[Array]]


class Rows(Protocol):
    """What an array and a stream share. `visit` and `gather` read either."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __len__(self) -> int: ...
    def __array__(self) -> Array: ...


@dataclass(eq=False)
class Stream:
    """Rows that stay where they are, for a caller that gave a memory limit."""

    full_shape: tuple[int, ...]
    dtype: np.dtype[Any]
    map: Callable[[Callable[[Array], Any], list[Indices], Mapper[Any]], Iterator[Any]]
    """Applies work to each group of row numbers, which rise within and across groups."""
    held: int = 0
    """The bytes that reading holds at once, beyond a few blocks."""
    on_workers: Callable[[], Stream] | None = None
    """The same rows, as a cluster's workers can read them for themselves."""

    @classmethod
    def of(cls, shape: tuple[int, ...], dtype: Any, pieces: Pieces, held: int = 0) -> Stream:
        return cls(shape, dtype, lambda work, groups, mapper: mapper(work, pieces(groups)), held)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), math.prod(self.full_shape[1:])

    def __len__(self) -> int:
        return self.full_shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        check_size(math.prod(self.shape) * self.dtype.itemsize, "The data")
        return gather(self, np.arange(len(self)))


def pieces_of(batches: Iterable[tuple[int, Array]], groups: list[Indices]) -> Iterator[Array]:
    """Pick the groups out of consecutive batches, each given with its first row's number."""
    remaining = iter(batches)
    start, batch = 0, np.empty((0, 0))
    for group in groups:
        parts = []
        while len(group):
            while group[0] >= start + len(batch):
                start, batch = next(remaining)
            here = group.searchsorted(start + len(batch))
            parts.append(batch[group[:here] - start])
            group = group[here:]
        yield np.concatenate(parts)


def visit[Answer](
    rows: Rows,
    work: Callable[[Array], Answer],
    label: str,
    numbers: Indices | None = None,
    mapper: Mapper[Answer] = parallel_iter,
) -> Iterable[Answer]:
    """`work` on blocks of all rows, or of those with the rising `numbers`, in order.

    The blocks depend on the data's shape alone, so the answers do not depend on where it is stored.
    """
    numbers = np.arange(len(rows)) if numbers is None else numbers
    size = block_rows(rows.shape[1])
    groups = np.split(numbers, np.flatnonzero(np.diff(numbers // size)) + 1)
    if isinstance(rows, Stream):
        return progress(rows.map(work, groups, mapper), label, len(groups))
    array = np.asarray(rows)
    pieces = (array[g[0] : g[-1] + 1] if g[-1] - g[0] < len(g) else array[g] for g in groups)
    return progress(mapper(work, pieces), label, len(groups))


def gather(rows: Rows, numbers: Indices, convert: Callable[[Array], Array] = np.asarray) -> Array:
    """`convert(rows[numbers])` for distinct numbers in any order, without a second copy."""
    order = np.argsort(numbers)
    out, done = np.empty(0), 0
    for block in visit(rows, convert, "reading", numbers[order]):
        if not done:
            out = np.empty((len(numbers), *block.shape[1:]), block.dtype)
        out[order[done : done + len(block)]] = block
        done += len(block)
    return out


def picked(rows: Array, numbers: Indices) -> Array:
    """The rows with those rising numbers, as a stream that copies nothing until it is read."""
    source: Rows = rows

    def mapped(
        work: Callable[[Array], Any], groups: list[Indices], mapper: Mapper[Any]
    ) -> Iterator[Any]:
        groups = [numbers[group] for group in groups]
        if isinstance(source, Stream):
            return source.map(work, groups, mapper)
        return mapper(work, (rows[group] for group in groups))

    return cast(Array, Stream((len(numbers), rows.shape[1]), rows.dtype, mapped))
