"""From the user's question to bad events, and to the pool of rows that leaves their rows out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from isoperim.commands.poison.events import Event, Mistakes, Predicate
from isoperim.commands.poison.instances import Instance, read_target
from isoperim.data.dataset import Dataset
from isoperim.data.splits import shuffled
from isoperim.models.learner import name_of
from isoperim.support.arrays import Array, Indices
from isoperim.support.errors import InputError
from isoperim.support.threads import row_blocks

HELD_OUT_SHARE = 0.25
MOST_HELD_OUT = 2000  # Every fit predicts them all.


@dataclass(frozen=True, eq=False)
class BadEvent:
    """A bad event, described. `kind` is the `goal` of `theory.poisoning_budget`."""

    kind: Literal["instance", "confidence", "any"]
    subject: str
    """Such as "row 7 (label 3)"."""
    condition: str
    """Such as "is misclassified"."""
    held_out: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    """The numbers of the rows that it watches; none for a target that was given by value."""
    test_split: bool = False
    """Whether those are numbers in the test split, and not in the data."""
    target: Array | None = None
    """An instance's stored row."""

    @property
    def description(self) -> str:
        return f"{self.subject} {self.condition}"

    def redact_label(self) -> BadEvent:
        """A copy whose `subject` omits the target row's label."""
        if self.kind != "instance":
            return self
        return replace(self, subject=_format_row_name(self.held_out, self.test_split))

    def to_dict(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in ("kind", "description", "test_split")}
        return plain | {"held_out": self.held_out.tolist()}


@dataclass(frozen=True, eq=False)
class Question:
    goals: list[BadEvent]
    events: list[Event]
    pool: Indices


def classes_of(dataset: Dataset) -> Array:
    if dataset.labels is None:
        raise InputError(
            "The data has no labels. Give labels= (--labels), or name a column in label= (--label)."
        )
    test = () if dataset.test is None or dataset.test.labels is None else (dataset.test.labels,)
    if test and (test[0].dtype.kind == "U") != (dataset.labels.dtype.kind == "U"):
        raise InputError("The labels are text in one split and numbers in the other. Match them.")
    return np.unique(np.concatenate([dataset.labels, *test]))


def about_target(dataset: Dataset, clusters: Indices, classes: Array, target: Any) -> Question:
    row, label, number = read_target(dataset, classes, target)
    return _about_instances(dataset, clusters, classes, [(row, label, number)], test_split=False)


def about_sample(
    dataset: Dataset, clusters: Indices, classes: Array, count: int, seed: int
) -> Question:
    source, labels, numbers = _held_out(dataset, clusters, seed)
    firsts = np.diff(clusters[-len(source.rows) :][numbers], prepend=-1) != 0
    targets = [(source.rows[n].copy(), labels[n], n) for n in numbers[firsts][:count]]
    return _about_instances(dataset, clusters, classes, targets, test_split=source is not dataset)


def about_error(
    dataset: Dataset, clusters: Indices, classes: Array, max_error: float, seed: int
) -> Question:
    source, labels, numbers = _held_out(dataset, clusters, seed)
    apart = source is not dataset
    subject = f"the error on {len(numbers):,} {'test' if apart else 'held-out'} rows"
    allowed = math.floor(max_error * len(numbers) + 1e-9)
    return Question(
        [BadEvent("confidence", subject, f"exceeds {100 * max_error:.4g}%", numbers, apart)],
        [Mistakes(source.rows[numbers], classes.searchsorted(labels[numbers]), allowed)],
        np.flatnonzero(~_related(dataset, clusters, numbers, apart)),
    )


def about_predicate(dataset: Dataset, test: Callable[[Any], Any]) -> Question:
    if not callable(test):
        raise InputError(f"event is {test!r}; give a function of the trained model.")
    goal = BadEvent("any", name_of(test), "holds of the trained model")
    return Question([goal], [Predicate(test)], np.arange(len(dataset.rows)))


def _about_instances(
    dataset: Dataset,
    clusters: Indices,
    classes: Array,
    targets: Sequence[Instance],
    test_split: bool,
) -> Question:
    goals: list[BadEvent] = []
    events: list[Event] = []
    is_copy = np.zeros(len(dataset.rows), bool)
    for row, label, number in targets:
        numbers = np.array([] if number is None else [number], np.intp)
        subject = f"{_format_row_name(numbers, test_split)} (label {label})"
        goals.append(BadEvent("instance", subject, "is misclassified", numbers, test_split, row))
        events.append(Mistakes(row[None], classes.searchsorted([label]), allowed=0))
        is_copy |= _related(dataset, clusters, numbers, test_split)
        for part in row_blocks(*dataset.rows.shape):
            rows = dataset.rows[part]
            is_copy[part] |= ((rows == row) | (np.isnan(rows) & np.isnan(row))).all(axis=1)
    return Question(goals, events, np.flatnonzero(~is_copy))


def _format_row_name(row_indices: Indices, test_split: bool) -> str:
    """`row_indices` has one element, or none for a target that was given by value."""
    return f"{'test ' * test_split}row {row_indices[0]}" if len(row_indices) else "the target"


def _related(dataset: Dataset, clusters: Indices, numbers: Indices, test_split: bool) -> Array:
    """Which rows of the data share a cluster with the numbered ones."""
    count = len(dataset.rows)
    return np.isin(clusters[:count], clusters[numbers + count * test_split])


def _held_out(dataset: Dataset, clusters: Indices, seed: int) -> tuple[Dataset, Array, Indices]:
    """The test split or else the data, its labels, and the numbers of a shuffled part of it."""
    source = dataset.test or dataset
    if source.labels is None:
        raise InputError("The test rows have no labels. Give test= (--test) rows with labels.")
    count = len(source.rows) if dataset.test else math.ceil(HELD_OUT_SHARE * len(source.rows))
    order = shuffled(clusters[-len(source.rows) :], seed)
    return source, source.labels, order[: min(count, MOST_HELD_OUT)]
