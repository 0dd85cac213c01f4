"""A test split, made to agree with the training rows or refused."""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from isoperim.data.dataset import Dataset
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError
from isoperim.support.text import cell_text, option, quoted


def with_test(train: Dataset, test: Dataset) -> Dataset:
    if train.white != test.white:
        own, other = (
            f"{p.white.bit_length()}-bit images" if p.white else "plain numbers"
            for p in (train, test)
        )
        raise InputError(
            f"The training rows are {own}, but the test rows are {other}. Store both in one way."
        )
    names = [[cell_text(name).casefold() for name in p.columns or ()] for p in (train, test)]
    if train.columns and test.columns and names[0] != names[1]:
        raise InputError(
            f"The training rows have the columns {quoted(train.columns)}, but the test rows have "
            f"{quoted(test.columns)}. Give both the same columns, in the same order."
        )
    if train.white and train.shape == (*test.shape, 3):  # Grey, beside colour images.
        test = replace(test, rows=np.asarray(test.rows).repeat(3, axis=1), shape=train.shape)
    if [n for n in train.shape if n != 1] != [n for n in test.shape if n != 1]:
        raise InputError(
            f"A training row has shape {train.shape}, but a test row has shape {test.shape}. "
            "Give both the same features; for image files, resize= (--resize) sets one size."
        )
    if train.categories or test.categories:
        train, test = _same_categories(train, test)
    test = _without_full_stops(test, train)
    notes = [f"Test rows: {note}" for note in test.notes if note not in train.notes]
    test = replace(test, shape=train.shape, columns=train.columns, test=None, notes=())
    return replace(train, test=test).noting(*notes)


def recoded(column: Array, codes: Array) -> Array:
    """A categorical column with each code looked up in `codes`. Missing cells stay so."""
    return np.append(codes, np.nan)[np.nan_to_num(column, nan=-1).astype(np.intp)]


def _without_full_stops(test: Dataset, train: Dataset) -> Dataset:
    """UCI's older files end each row with a full stop, and not always in both splits."""
    if test.labels is None or train.labels is None or test.labels.dtype.kind != "U":
        return test
    own, places = np.unique(test.labels, return_inverse=True)
    known = {label.removesuffix("."): label for label in map(str, np.unique(train.labels))}
    bare = [label.removesuffix(".") for label in own.tolist()]
    if set(own) & set(known.values()) or not set(bare) & known.keys():
        return test
    labels = np.array([known.get(label, label) for label in bare])[places]
    return replace(test, labels=labels).noting("A full stop after a label is not part of it.")


def _same_categories(*parts: Dataset) -> list[Dataset]:
    train, test = parts
    if differing := sorted(train.categories.keys() ^ test.categories.keys()):
        raise InputError(
            f"Column {quoted(train.feature_names(differing))} is categorical in only one of the "
            f"training and test rows. Give both as tables, and name it in {option('categorical')}."
        )
    rows, categories, spellings = [part.rows.astype(float) for part in parts], {}, {}
    for place in train.categories:
        # The test split's spelling wins, since those are the rows that a model is audited on.
        pairs = (zip(p.categories[place], p.spellings[place], strict=True) for p in (train, test))
        spelt = dict(chain.from_iterable(pairs))
        categories[place] = tuple(sorted(spelt))
        spellings[place] = tuple(spelt[text] for text in categories[place])
        for own, part in zip(rows, parts, strict=True):
            codes = np.searchsorted(categories[place], part.categories[place])
            own[:, place] = recoded(own[:, place], codes)
    known_categories = {
        feature: (*train.known_categories.get(feature, ()), *test.known_categories.get(feature, ()))
        for feature in categories
    }
    shared: Any = {
        "categories": categories,
        "spellings": spellings,
        "known_categories": known_categories,
    }
    return [replace(part, rows=own, **shared) for own, part in zip(rows, parts, strict=True)]
