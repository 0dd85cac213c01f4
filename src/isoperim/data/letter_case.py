"""Labels that differ only in letter case: slips of typing, or classes of their own."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from isoperim.data.dataset import Dataset
from isoperim.data.streams import gather
from isoperim.support.arrays import Array
from isoperim.support.errors import Ambiguity
from isoperim.support.text import quoted

WORD_LETTERS = 3
"""Shorter labels may be letters, symbols or genotypes, whose case is their meaning."""
LEAST_ROWS, MOST_VALUES = 8, 1 << 20
CLEAR_GAP = 5
"""In standard errors. Chance does not reach it in one feature of 100,000."""


def with_one_spelling(dataset: Dataset, verbatim: bool | None, asking: bool) -> Dataset:
    """Merge spellings of a word if their rows are alike, and keep apart letters if they are not.

    Where the two signs disagree, the labels stay apart unless `asking`.
    """
    parts = [part.labels for part in dataset.parts if part.labels is not None]
    if verbatim or not parts or any(labels.dtype.kind != "U" for labels in parts):
        return dataset
    every, spellings = np.concatenate(parts), defaultdict(list)
    distinct = _distinct(every)
    if len({label.casefold() for label in distinct}) == len(distinct):
        return dataset
    for label, _ in Counter(every.tolist()).most_common():
        spellings[label.casefold()].append(label)
    mixed = [own for own in spellings.values() if len(own) > 1]
    names = quoted(label for own in mixed for label in own)
    if verbatim is None:
        differ = any(_rows_differ(dataset, own[0], other) for own in mixed for other in own[1:])
        words = len(spellings) > 1 and max(map(len, spellings)) >= WORD_LETTERS
        if differ == words and asking and len(spellings) > 1:
            raise Ambiguity(
                f"The labels {names} differ only in letter case. Give verbatim=True (--verbatim) "
                "if they are different classes, or verbatim=False (--no-verbatim) to merge them.",
                verbatim=differ,
            )
        if differ or not words:
            return dataset.noting(f"The labels {names} are taken as different classes.")
    usual = {label: own[0] for own in spellings.values() for label in own}
    note = f"Merged labels that differ only in letter case: {names}."
    return _renamed(dataset, usual).noting(note)


def _distinct(labels: Array) -> set[str]:
    """Several times faster than sorting the labels, where a few make up nearly all."""
    common = np.unique(labels[:: 1 + len(labels) // 16])
    return {*common.tolist(), *labels[~np.isin(labels, common)].tolist()}


def _renamed(dataset: Dataset, usual: dict[str, str]) -> Dataset:
    labels = dataset.labels
    return replace(
        dataset,
        labels=None if labels is None else np.array([usual[label] for label in labels.tolist()]),
        test=dataset.test and _renamed(dataset.test, usual),
    )


def _rows_differ(dataset: Dataset, *labels: str) -> bool:
    """Whether some feature's mean clearly tells the training rows of two labels apart."""
    most = max(8 * LEAST_ROWS, MOST_VALUES // dataset.rows.shape[1])
    numbers = [np.flatnonzero(dataset.labels == label)[:most] for label in labels]
    if min(map(len, numbers)) < LEAST_ROWS:
        return False
    first, second = (gather(dataset.rows, some).astype(float) for some in numbers)
    with np.errstate(all="ignore"):  # Sizes past the limits are refused later.
        spread = np.maximum(first.std(axis=0), second.std(axis=0))
        gaps = np.abs(first.mean(axis=0) - second.mean(axis=0))
        return bool((gaps > CLEAR_GAP * spread * np.sqrt(1 / len(first) + 1 / len(second))).any())
