"""A model as the searches see it: flat rows in, class numbers and scores out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from isoperim.models.adapters.base import Adapter
from isoperim.models.batches import Form, find_representable_rows, get_integer_masks
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.errors import InputError
from isoperim.support.text import cell_text
from isoperim.support.threads import blocks, checkpoint

LEAST_PROBABILITY = 1e-30
Weigh = Callable[[slice, Floats], Floats]
INVALID = -2
"""The class number of a row with a NaN score, or a tie at infinity. An unknown label has -1."""


@dataclass(frozen=True)
class Reading:
    """What the numbers that a model returns stand for."""

    kind: str
    """"labels", "probabilities" or "scores"."""
    width: int
    """How many classes the scores cover. One number a row covers two."""
    cut: float = 0.0
    """Above this, one number a row stands for the second class."""
    threshold: float | None = None
    """If given, the second class is the answer from this probability up. Scores are logits."""

    @classmethod
    def of(cls, outputs: Array, labels: Array | None = None) -> Reading:
        """Floats are labels if they are all among `labels`, or without those, all whole."""
        if outputs.shape[1] == 1 and (
            outputs.dtype.kind != "f"
            or (outputs % 1 == 0 if labels is None else np.isin(outputs, labels)).all()
        ):
            return cls("labels", 0)
        sums_to_one = outputs.shape[1] == 1 or np.allclose(outputs.sum(axis=1), 1, atol=1e-2)
        shares = sums_to_one and outputs.min() >= 0 and outputs.max() <= 1
        return cls("probabilities" if shares else "scores", max(2, outputs.shape[1]), shares / 2)

    def numbers(self, outputs: Array, classes: Sequence[str]) -> Indices:
        """Each row's class: the place of its label among `classes`, or of its highest score."""
        if self.kind == "labels":
            values = np.unique(outputs[:, 0])
            places = values.searchsorted(outputs[:, 0])  # Quicker than a sort, for a few labels.
            known = {name: n for n, name in enumerate(classes)} | {"nan": INVALID, "": INVALID}
            texts = [label_text(value) for value in values]
            if values.dtype.kind == "f":  # Probabilities that were all 0 or 1 looked like labels.
                texts = [
                    t if t in known else label_text(v)
                    for t, v in zip(texts, values.round(), strict=True)
                ]
            return np.array([known.get(text, -1) for text in texts], np.intp)[places]
        columns = self.columns(outputs)
        top = columns.max(axis=1)
        valid = np.isfinite(top) | ((columns == top[:, None]).sum(axis=1) == 1)
        return np.where(valid, self.leading(outputs), INVALID)

    def leading(self, outputs: Array) -> Indices:
        if self.threshold is None:
            return np.asarray(self.columns(outputs).argmax(axis=1))
        return (self.chances(outputs) >= self.threshold).astype(np.intp)

    def chances(self, outputs: Array) -> Array:
        """The probability of the second of two classes, in the model's own precision."""
        if self.kind == "probabilities":
            return outputs[:, -1]
        return np.asarray(expit(outputs[:, -1] - outputs[:, :-1].sum(axis=1)))

    def columns(self, outputs: Array) -> Floats:
        """One column a class."""
        outputs = outputs.astype(float)
        if outputs.shape[1] == 1:
            return np.hstack([2 * self.cut - outputs, outputs])
        return outputs

    def logits(self, outputs: Array) -> Floats:
        """Scores on a scale that does not flatten out far from the boundary."""
        columns = self.columns(outputs)
        if self.kind == "probabilities":
            columns = np.log(np.clip(columns, LEAST_PROBABILITY, 1e30))
        if self.threshold is not None:  # One score stands in both columns, and so counts twice.
            twice = self.kind == "scores" and outputs.shape[1] == 1
            columns[:, 1] -= logit(self.threshold) * (1 + twice)
        return np.clip(columns, -1e30, 1e30)


@dataclass(frozen=True, eq=False)
class Classifier:
    adapter: Adapter
    form: Form
    dtype: Any
    answers: Reading
    scoring: Reading | None
    """None if the model has no scores, or none that agree with its labels."""
    classes: tuple[str, ...]
    """The model's own name for each class number."""
    alone: bool = False
    """The model's answer depends a little on the rest of the batch."""
    stand_in: Callable[[Array, Weigh], tuple[Array, ...]] | None = None
    """Gives `gradients` from the model's structure, where its library gives none."""

    @property
    def differentiable(self) -> bool:
        return self.adapter.differentiable or self.stand_in is not None

    def passing_through(self, rows: Array) -> Classifier | None:
        """A stand-in for searches, where this one's gradients are masked."""
        if not (self.scoring and (adapter := self.adapter.passing_through())):
            return None
        outputs = outputs_of(adapter.scores, adapter, self.form, rows)
        lost_softmax = self.scoring.kind != Reading.of(outputs).kind and outputs.shape[1] > 1
        reading = replace(self.scoring, kind="scores") if lost_softmax else self.scoring
        return replace(self, adapter=adapter, answers=reading, scoring=reading)

    def decide(self, rows: Array) -> Indices:
        """The answers that count. A search may make do with `predict`."""
        return self.predict(rows, 1 if self.alone else None)

    def predict(self, rows: Array, most: int | None = None) -> Indices:
        def predict_batch(batch: Array) -> Indices:
            outputs = outputs_of(self.adapter.answers, self.adapter, self.form, batch, most)
            return self.answers.numbers(outputs, self.classes)

        return self._call_by_dtype(predict_batch, rows)

    def scores(self, rows: Array, most: int | None = None) -> Floats:
        def score_batch(batch: Array) -> Floats:
            assert self.scoring
            outputs = outputs_of(self.adapter.scores, self.adapter, self.form, batch, most)
            return self.scoring.logits(outputs)

        return self._call_by_dtype(score_batch, rows)

    def _call_by_dtype(self, function: Callable[[Array], Array], rows: Array) -> Array:
        """Rows that need widening go in a separate call, so no row's dtype depends on others."""
        is_native = find_representable_rows(rows, get_integer_masks(self.form, rows.shape[1]))
        if is_native.all() or not is_native.any():
            return function(rows)
        outputs = np.concatenate([function(rows[is_native]), function(rows[~is_native])])
        return outputs[np.argsort(np.argsort(~is_native, kind="stable"))]

    def gradients(self, rows: Array, weigh: Weigh) -> tuple[Array, ...]:
        """Scores, and the gradient of their sum under the weights `weigh(part, scores)`."""
        if self.stand_in:
            return self.stand_in(rows, weigh)
        assert self.scoring
        found, slopes = [], np.zeros(rows.shape)
        order = slice(None) if self.form.order is None else self.form.order
        for part in _batches(self.adapter, rows):
            batch, count = _filled(self.adapter, rows[part]), len(rows[part])
            with asking(self.form):
                outputs, pull_back = self.adapter.traced_scores(self.form(batch))
            outputs = outputs.reshape(len(batch), -1)[:count]
            found.append(self.scoring.logits(outputs))
            weights = weigh(part, found[-1])
            if self.scoring.kind == "probabilities":
                weights = weights / np.maximum(self.scoring.columns(outputs), LEAST_PROBABILITY)
            weights = np.diff(weights) if outputs.shape[1] == 1 else weights
            slope = pull_back(np.pad(weights, ((0, len(batch) - count), (0, 0))))
            if slope is not None:
                slopes[part, order] = slope[:count].reshape(count, -1)
        return np.vstack(found), slopes


def label_text(label: Any) -> str:
    """One spelling for 1, 1.0, "1" and True, which files and libraries turn into each other."""
    text = cell_text(label.item() if isinstance(label, np.generic) else label)
    return {"true": "1", "false": "0"}.get(text.lower(), text)


def class_number(label: Any, names: Sequence[str]) -> int:
    """A label's place among names, or else -1. If only one fits, case, quotes and a stop aside."""
    text = label_text(label)
    if text in names:
        return names.index(text)
    alike = [number for number, name in enumerate(names) if _bare(name) == _bare(text)]
    return alike[0] if len(alike) == 1 else -1


def _bare(label: str) -> str:
    return label.casefold().removesuffix(".").strip("'")


class ModelFailure(InputError):
    """The user's model raised an error."""


@contextmanager
def asking(form: Form) -> Iterator[None]:
    """Surrounds each call into the user's model."""
    checkpoint()
    try:
        yield
    except (Exception, SystemExit) as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise ModelFailure(
            f"The model fails on {form}: {type(error).__name__}: {cause}. Check that it is "
            "fitted and takes such rows, and state their limits with bounds=, fixed= or "
            "categorical= (--bounds, --fixed, --categorical)."
        ) from error


def output_names(adapter: Adapter, form: Form, rows: Array) -> list[str | int | None]:
    with asking(form):
        return adapter.output_names(form(_filled(adapter, rows[_batches(adapter, rows[:3])[0]])))


def outputs_of(
    method: Callable[[Any], Array],
    adapter: Adapter,
    form: Form,
    rows: Array,
    most: int | None = None,
) -> Array:
    """Call one of the adapter's methods on `most` rows at a time. The answer has a line a row."""
    found = []
    for part in _batches(adapter, rows, most):
        batch = _filled(adapter, rows[part])
        with asking(form):
            outputs = method(form(batch))
        count = len(batch)
        if count == 1 and outputs.shape[:1] != (1,):  # The model squeezed the batch's axis away.
            outputs = outputs[None]
        if outputs.shape[:1] != (count,) or sum(side > 1 for side in outputs.shape[1:]) > 1:
            raise InputError(
                f"For {count} rows the model returns shape {outputs.shape}. Return one label, or "
                "one list of scores, for each row."
            )
        found.append(outputs.reshape(count, -1)[: len(rows[part])])
    return np.concatenate(found)


def _batches(adapter: Adapter, rows: Array, most: int | None = None) -> list[slice]:
    size = adapter.fixed_batch or adapter.rows_at_once(rows.shape[1])
    return blocks(len(rows), min(size, most or size))


def _filled(adapter: Adapter, rows: Array) -> Array:
    """The rows, repeated if the model takes only a larger batch."""
    return np.resize(rows, (adapter.fixed_batch, rows.shape[1])) if adapter.fixed_batch else rows
