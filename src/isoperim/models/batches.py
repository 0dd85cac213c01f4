"""Stored rows as the batch that a model takes: an array, a data frame or a sparse matrix.

A batch has the dtypes of the user's rows. If an integer dtype cannot hold one of its values, the
batch is *widened*: its mutable integer columns become float64.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from isoperim.data.dtypes import get_dtype_range, parse_numeric_dtype
from isoperim.data.dummies import expanded
from isoperim.support.arrays import Array, Indices

DtypeMasks = dict[np.dtype[Any], Array]
"""For each dtype, which features have it."""


@dataclass(frozen=True, eq=False)
class Axes:
    """A batch as an array. Features are read in `order`, and categories become their values.

    A column with missing cells has what stands for them as its last value.
    """

    shape: tuple[int, ...]
    values: Mapping[int, Any]
    order: Array | None = None
    remark: str = ""
    white: int | None = None
    """The stored value that becomes 1, if the rows are still in stored units."""
    dtype: str | None = None
    """The dtype of the user's array, if that is not the rows'."""

    def __call__(self, rows: Array) -> Any:
        numeric = all(np.asarray(values).dtype.kind in "biuf" for values in self.values.values())
        rows = rows / self.white if self.white else rows
        batch = np.array(rows, None if numeric else object, order="C")  # The model may write to it.
        for place, values in self.values.items():
            batch[:, place] = np.asarray(values)[_codes(rows[:, place])]
        if self.dtype and numeric:
            batch = _cast(batch, self.dtype)
        return (batch if self.order is None else batch.take(self.order, 1)).reshape(-1, *self.shape)

    def get_dtype_masks(self, feature_count: int) -> DtypeMasks:
        """The dtypes that quantities are cast to."""
        is_quantity = np.isin(np.arange(feature_count), list(self.values), invert=True)
        return {np.dtype(self.dtype): is_quantity} if self.dtype else {}

    def widen(self) -> Self:
        return (
            self if self.dtype and np.dtype(self.dtype).kind == "f" else replace(self, dtype=None)
        )

    def __str__(self) -> str:
        return f"arrays of shape (n, {', '.join(map(str, self.shape))}){self.remark}"


@dataclass(frozen=True, eq=False)
class Frame:
    """A batch as a pandas data frame."""

    places: Mapping[Any, int]
    values: Mapping[int, Any]
    kinds: Mapping[int, str] = field(default_factory=dict)
    """The dtypes, such as "int8" or "Float32", of the columns that are not the rows' dtype."""
    widened_columns: tuple[int, ...] = ()
    """The integer columns that become float64 together."""

    @property
    def order(self) -> Array:
        return np.array(list(self.places.values()))

    def __call__(self, rows: Array) -> Any:
        import pandas

        if not all(_can_hold(rows[:, n], self.kinds[n]).all() for n in self.widened_columns):
            return self.widen()(rows)

        def column(n: int) -> Any:
            if n in self.values:
                return self._columns[n].take(_codes(rows[:, n])).set_axis(index)
            return _cast(rows[:, n].copy(), self.kinds.get(n, rows.dtype.name))

        index = pandas.RangeIndex(len(rows))
        columns = {name: column(place) for name, place in self.places.items()}
        return pandas.DataFrame(columns, index, copy=False)

    def get_dtype_masks(self, feature_count: int) -> DtypeMasks:
        """The dtypes that quantities are cast to."""
        masks: DtypeMasks = {}
        for feature, name in self.kinds.items():
            masks.setdefault(_parse_dtype(name), np.zeros(feature_count, bool))[feature] = True
        return masks

    def widen(self) -> Self:
        kinds = {n: name for n, name in self.kinds.items() if n not in self.widened_columns}
        return replace(self, kinds=kinds, widened_columns=())

    @cached_property
    def _columns(self) -> dict[int, Any]:
        """Each category's values in the type that pandas infers, which is slow to do each time."""
        import pandas

        # Inferring a string dtype would turn None into NaN.
        return {
            place: pandas.Series(
                values, dtype=object if len(values) and values[-1] is None else None
            )
            for place, values in self.values.items()
        }

    def __str__(self) -> str:
        return "data frames"


@dataclass(frozen=True, eq=False)
class Sparse:
    """A batch as a SciPy matrix. It stores what is not zero, and the zeros that the data stored."""

    kind: str
    """"matrix" or "array", whose operators differ."""
    values: ClassVar[Mapping[int, Any]] = {}
    order: ClassVar[None] = None

    def __call__(self, rows: Array) -> Any:
        from scipy import sparse

        places = np.nonzero((rows != 0) | np.signbit(rows))
        kind = sparse.csr_matrix if self.kind == "matrix" else sparse.csr_array
        return kind((rows[places] + 0, tuple(p.astype(np.int32) for p in places)), shape=rows.shape)

    def get_dtype_masks(self, feature_count: int) -> DtypeMasks:
        return {}

    def widen(self) -> Self:
        return self

    def __str__(self) -> str:
        return "sparse matrices"


@dataclass(frozen=True, eq=False)
class WithDummies:
    """Another form, with each one-hot group spelt out again."""

    form: Axes | Frame | Sparse
    groups: Mapping[str, tuple[int, ...]]

    @property
    def values(self) -> Mapping[int, Any]:
        return self.form.values

    @property
    def order(self) -> Array | None:
        return self.form.order

    def __call__(self, rows: Array) -> Any:
        return self.form(expanded(rows, self.groups))

    def get_dtype_masks(self, feature_count: int) -> DtypeMasks:
        members = [member for group in self.groups.values() for member in group]
        is_quantity = np.isin(np.arange(feature_count), members, invert=True)
        masks = self.form.get_dtype_masks(feature_count)
        return {dtype: mask & is_quantity for dtype, mask in masks.items()}

    def widen(self) -> Self:
        return replace(self, form=self.form.widen())

    def __str__(self) -> str:
        return str(self.form)


Form = Axes | Frame | Sparse | WithDummies


def get_integer_masks(form: Form, feature_count: int) -> DtypeMasks:
    """The dtypes that widening removes."""
    kept = form.widen().get_dtype_masks(feature_count)
    masks = form.get_dtype_masks(feature_count)
    removed = {dtype: mask & ~kept.get(dtype, np.False_) for dtype, mask in masks.items()}
    return {dtype: mask for dtype, mask in removed.items() if mask.any()}


def find_representable_rows(rows: Array, integer_masks: DtypeMasks) -> Array:
    """The rows that need no widening. Missing cells never change, so they do not count."""
    is_representable = np.ones(len(rows), bool)
    for dtype, mask in integer_masks.items():
        cells = rows if mask.all() else rows[:, mask]
        is_representable &= (_is_integer_in_range(cells, dtype) | np.isnan(cells)).all(axis=1)
    return is_representable


def _parse_dtype(name: str) -> np.dtype[Any]:
    dtype = parse_numeric_dtype(name)
    assert dtype is not None
    return dtype


def _is_integer_in_range(values: Array, dtype: np.dtype[Any]) -> Array:
    return np.asarray(values == np.clip(values.round(), *get_dtype_range(dtype)))


def _can_hold(values: Array, dtype_name: str) -> Array:
    """Which values an integer dtype can hold. Those of pandas and Arrow can hold a missing one."""
    dtype = _parse_dtype(dtype_name)
    return _is_integer_in_range(values, dtype) | (np.isnan(values) & (dtype.name != dtype_name))


def _cast(values: Array, dtype_name: str) -> Any:
    """The values in that dtype, or unchanged if it is an integer dtype that cannot hold them."""
    dtype = _parse_dtype(dtype_name)
    if dtype.kind != "f" and not _can_hold(values, dtype_name).all():
        return values
    with np.errstate(over="ignore"):
        if dtype.name == dtype_name:
            return values.astype(dtype, copy=False)
        import pandas

        extension_array = pandas.array(np.nan_to_num(values).astype(dtype), dtype_name)
    extension_array[np.isnan(values)] = pandas.NA
    return extension_array


def _codes(column: Array) -> Indices:
    return np.where(column == column, column, -1).astype(np.intp)
