"""What a model's outputs stand for, where only the labels can tell."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.special import bdtr

from isoperim.models.adapters.base import Adapter
from isoperim.models.classifier import Reading, label_text
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError

SIGNIFICANCE = 1e-3  # Strict, since many readings are compared and a slip refuses.
OVERSHOOT, MOSTLY = 0.25, 0.95
"""A fit to two numbers mostly stays within this share of their gap beyond them."""


def clearly_better(new: Array, old: Array) -> bool:
    """Whether `new` halves the errors of `old`, by more than chance would. Both mark right rows."""
    return bool(2 * (~new).sum() < (~old).sum()) and _better(new, old)


def answering_output[Name](right: Mapping[Name, Array]) -> Name:
    """Of a model's several outputs, the one that holds its answers, given where each is right."""
    best = max(right, key=lambda name: right[name].sum())
    rivals = [
        n for n in right if (right[n] != right[best]).any() and not _better(right[best], right[n])
    ]
    if rivals:
        raise InputError(
            f"The model returns several outputs, and both {best!r} and {rivals[0]!r} may hold its "
            "answer. Return the scores alone, or under the name 'logits'."
        )
    return best


def with_cut(
    reading: Reading, outputs: Array, labels: Array, classes: Sequence[str], adapter: Adapter
) -> Reading:
    """The reading with the right cut, if one number a row is a fit to two labels and no logit."""
    if outputs.shape[1] > 1 or reading.kind == "labels":
        return reading
    if adapter.logits:
        return replace(reading, kind="scores", cut=0.0)
    if not classes and adapter.regression:
        raise InputError("The model was fitted to numbers, so only labels can tell its cut.")
    if not classes:
        return reading
    values, second = outputs[:, 0], np.array([label_text(one) == classes[-1] for one in labels])
    if not adapter.regression:
        fitted = reading.kind == "scores" and _stays_near(values, (0, 1))
        if fitted and _better((values > 0.5) == second, (values > 0) == second):
            raise InputError(
                "The model's one score is no probability, since it leaves [0, 1], yet it errs less "
                "when cut at 0.5 than at 0, as a logit is. Subtract the right cut from it."
            )
        return reading
    targets = [(0.0, 1.0), (-1.0, 1.0)]
    with suppress(ValueError):
        targets.insert(0, (float(classes[0]), float(classes[-1])))
    fits = [ends for ends in targets if _stays_near(values, ends)]
    # However little it has learned, a fit by squared error has its targets' mean.
    fits.sort(key=lambda ends: abs(values.mean() - np.interp(second.mean(), (0, 1), ends)))
    # XGBoost records an objective of the user's own as squared error, and gives its logits.
    if len(classes) > 2 or not (fits or values.min() < 0 < values.max()):
        raise InputError(
            "The model was fitted to numbers, not to classes. Give a classifier, or a function "
            "that turns its numbers into labels."
        )
    return replace(reading, kind="scores", cut=float(np.mean(fits[0])) if fits else 0.0)


def _stays_near(values: Array, ends: tuple[float, float]) -> bool:
    return bool(
        np.mean(np.abs(values - np.mean(ends)) <= (0.5 + OVERSHOOT) * np.ptp(ends)) >= MOSTLY
    )


def _better(new: Array, old: Array) -> bool:
    """The two-sided sign test."""
    gained, lost = int((new & ~old).sum()), int((old & ~new).sum())
    return gained > lost and bool(2 * bdtr(lost, gained + lost, 0.5) < SIGNIFICANCE)
