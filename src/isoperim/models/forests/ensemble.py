"""A sum of trees, with the rules by which its library compares and adds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from isoperim.models.structure import Opaque
from isoperim.support.arrays import Array, Floats, Indices


@dataclass(frozen=True, eq=False)
class Splits:
    """One tree. A value goes left if it is at most the node's threshold, or is in its set."""

    children: Indices
    """Left and right for each node, from the root at 0. A leaf has -1."""
    inputs: Indices
    thresholds: Floats
    missing_left: Array
    values: Floats
    """What each leaf adds: a column for each class, or one for the class `scored`."""
    scored: int | None = None
    sets: Mapping[int, Sequence[int]] = field(default_factory=dict)
    zero_is_missing: Array | bool = False


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The class with the highest score wins, and of equals the first."""

    trees: Sequence[Splits]
    offsets: Floats
    """Each class's score before any tree. Of two classes, only the second may have trees."""
    link: str
    """What a score is: a "logit", a number of "votes", or a "plain" number."""
    sum_type: type = np.float64
    input_type: type = np.float64
    """Values are rounded to this before they are compared."""
    steps: tuple[Callable[[Any], Any], ...] = ()
    """What happens to a batch before the trees. Each output depends on one column alone."""
    codes: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    """The order in which the trees number the categories of a frame's columns."""
    absent_is_missing: bool = False
    """What a sparse matrix does not store is missing, and not 0."""
    flushed: float = 0.0
    """Values of at most this size count as 0."""
    repeatable: bool = True
    """Leaves of the same values give the same sum in any batch."""
    convert_batch: Callable[[Any], Any] | None = None
    """The library's conversion of frames and object arrays, which runs after `steps`."""
    truncated_inputs: Sequence[int] = ()
    """Inputs that the library truncates toward zero to obtain a category code."""
    predict_margins: Callable[[Any], Array] | None = None
    """The library's own scores before the link function, for the output of `steps`."""

    @property
    def sizes(self) -> Indices:
        return np.array([len(tree.children) for tree in self.trees])

    @property
    def roots(self) -> Indices:
        """Where each tree begins, if all nodes are numbered in turn."""
        return np.asarray(self.sizes.cumsum() - self.sizes)

    def received(self, batch: Any, inputs: Indices, real: bool) -> tuple[Floats, bool]:
        """Those inputs of the trees before rounding, and whether zeros among them are missing.

        A batch that is not `real` only probes the order of values.
        """
        batch = self.apply_steps(batch)
        batch = self.convert_batch(batch) if self.convert_batch else batch
        values, zero_is_missing = self._select_inputs(batch, inputs, real)
        if self.truncated_inputs:
            values = np.where(np.isin(inputs, self.truncated_inputs), np.trunc(values), values)
        return values, zero_is_missing

    def apply_steps(self, batch: Any) -> Any:
        with np.errstate(all="ignore"):
            for step in self.steps:
                batch = step(batch)
        return batch

    def _select_inputs(self, batch: Any, inputs: Indices, real: bool) -> tuple[Floats, bool]:
        if sparse.issparse(batch):
            if real and self.absent_is_missing and not batch.data.all():
                raise Opaque("its sparse rows store zeros, which it tells from absent ones")
            return sparse.csr_array(batch)[:, inputs].toarray().astype(
                float
            ), self.absent_is_missing
        if not hasattr(batch, "iloc"):
            return np.asarray(batch)[:, inputs].astype(float), False
        columns = [self._numbers(batch.iloc[:, place], place) for place in inputs.tolist()]
        return np.array(columns, float).reshape(len(inputs), len(batch)).T, False

    def compared(self, received: Floats) -> Floats:
        with np.errstate(over="ignore"):
            values = received.astype(self.input_type).astype(float, order="C")
        return np.where(np.abs(values) <= self.flushed, 0.0, values)

    def _numbers(self, column: Any, place: int) -> Array:
        if column.dtype.name != "category" or place not in self.codes:
            return np.asarray(column.to_numpy(float, na_value=np.nan))
        return encode_categories(column, self.codes[place])


def encode_categories(column: Any, categories: Sequence[Any]) -> Floats:
    """Each cell's index in `categories`, or NaN. If that is empty, the column's own codes."""
    codes = (column.cat.set_categories(list(categories)) if len(categories) else column).cat.codes
    return np.where(codes < 0, np.nan, codes)


def just_below(thresholds: Array) -> Floats:
    """Turns "less than" into "at most"."""
    return np.asarray(np.nextafter(thresholds.astype(float), -np.inf))
