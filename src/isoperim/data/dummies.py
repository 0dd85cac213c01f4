"""One-hot columns as the one category that they spell.

A group's first column takes the category's code and the others become 0, so that every feature
keeps its position. Code k stands for the k-th column, and one more for a row with no 1 at all,
which is how `drop_first` writes its level.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

from isoperim.data.dataset import Dataset
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError
from isoperim.support.text import column_names, listed, option

Groups = Mapping[str, tuple[int, ...]]

NO_MEMBER = "(none)"
CLEAR_OVERLAP = 5
"""Independent flags that should be set together this often are seldom never so."""
MIN_RECOGNITION_ROWS = 30
"""Fewer rows cannot tell a one-hot group from independent flags."""


def with_dummies(
    dataset: Dataset, one_hot: object, names: Collection[str], may_change: Callable[[str], bool]
) -> Dataset:
    """Collapse the groups that `one_hot` names, or by default, those that the names suggest.

    `names` are the features that the threat names; a prefix among them declares its group.
    `may_change` tells by a column's name whether the threat lets it change.
    """
    if one_hot is None or one_hot is True:
        in_memory = all(isinstance(part.rows, np.ndarray) for part in dataset.parts)
        groups = _recognised(dataset, names, may_change) if dataset.columns and in_memory else []
    else:
        groups = _named(dataset, one_hot) if isinstance(one_hot, tuple) or one_hot else []
    if not groups:
        return dataset
    dummies, categories = {}, dict(dataset.categories)
    for members in groups:
        member_names = dataset.feature_names(members)
        prefix = _prefix(member_names)
        taken = not prefix or prefix in dummies or prefix in (dataset.columns or ())
        dummies["/".join(member_names) if taken else prefix] = members
        values = [name.removeprefix(f"{prefix}_") for name in member_names]
        categories[members[0]] = (*values, NO_MEMBER)

    def collapse(part: Dataset) -> Dataset:
        rows = collapsed(part.rows, dummies)
        return replace(part, rows=rows, dummies=dummies, categories=categories)

    return replace(collapse(dataset), test=dataset.test and collapse(dataset.test))


def collapsed(rows: Array, groups: Groups) -> Array:
    rows = np.array(rows, np.result_type(rows.dtype, np.float32))
    for members in map(list, groups.values()):
        cells = rows[:, members]
        codes = np.where(cells.any(axis=1), cells.argmax(axis=1), len(members))
        rows[:, members] = 0
        rows[:, members[0]] = np.where(np.isnan(cells).any(axis=1), np.nan, codes)
    return rows


def expanded(rows: Array, groups: Groups) -> Array:
    rows = rows.copy()
    for members in map(list, groups.values()):
        codes = rows[:, members[:1]]
        rows[:, members] = np.where(np.isnan(codes), np.nan, codes == np.arange(len(members)))
    return rows


def _named(dataset: Dataset, one_hot: object) -> list[tuple[int, ...]]:
    argument = option("one_hot")
    if not isinstance(one_hot, tuple) or not all(isinstance(group, tuple) for group in one_hot):
        raise InputError(f"{argument} takes a list of groups, such as [['red', 'green', 'blue']].")
    groups = [tuple(dataset.feature_numbers(column_names(group), argument)) for group in one_hot]
    members = [member for group in groups for member in group]
    if len(set(members)) < len(members) or not all(groups):
        raise InputError(f"{argument} has an empty group, or a column twice. Name each once.")
    if groups and not all(isinstance(part.rows, np.ndarray) for part in dataset.parts):
        raise InputError(f"{argument} needs the rows in memory. Raise {option('memory')}.")
    for group in groups:
        if dataset.categories.keys() & group or not _is_one_hot(_cells(dataset, group)):
            raise InputError(
                f"{argument} groups {listed(dataset.feature_names(group))}, but these are not "
                "columns of 0 and 1 with at most one 1 in a row. Correct the group."
            )
    return groups


def _recognised(
    dataset: Dataset, declared_names: Collection[str], may_change: Callable[[str], bool]
) -> list[tuple[int, ...]]:
    """Adjacent columns named `prefix_value`, as `pandas.get_dummies` makes them."""
    names, groups, start = dataset.columns or (), list[tuple[int, ...]](), 0
    flags = np.isin(dataset.rows[:64], (0, 1)) | np.isnan(dataset.rows[:64])
    possible = set(np.flatnonzero(flags.all(axis=0)).tolist()) - dataset.categories.keys()
    declared = {f"{name.strip()}_".casefold() for name in declared_names}
    declared -= {f"{name}_".casefold() for name in names}

    def is_group(prefix: str, members: tuple[int, ...]) -> bool:
        if len(members) < 2 or not _is_one_hot(cells := _cells(dataset, members)):
            return False
        member_names = dataset.feature_names(members)
        if declared & {prefix.casefold(), f"{_prefix(member_names)}_".casefold()}:
            return True
        if len(cells) < MIN_RECOGNITION_ROWS and any(map(may_change, member_names)):
            raise InputError(
                f"The columns {listed(member_names)} may be one category or separate flags, and "
                f"fewer than {MIN_RECOGNITION_ROWS} rows cannot tell. Name the group in "
                f"{option('one_hot')}, or give one_hot=False (--no-one-hot)."
            )
        return _spell_a_category(cells)

    refuted = set()  # Or every later column of a long run would have the rest examined again.
    while start < len(names):
        group: tuple[int, ...] = ()
        for prefix in _prefixes(names[start]) if start in possible else ():
            if prefix not in refuted and not group:
                sharing = _sharing(names, prefix, range(start, len(names)), possible)
                if is_group(prefix, sharing):
                    group = sharing
                else:
                    refuted.add(prefix)
        groups += [group] if group else []
        start += len(group) or 1
    return groups


def _prefixes(name: str) -> list[str]:
    return [name[: end + 1] for end, letter in enumerate(name) if letter == "_" and end]


def _sharing(
    names: Sequence[str], prefix: str, places: Iterable[int], possible: set[int]
) -> tuple[int, ...]:
    return tuple(takewhile(lambda n: n in possible and names[n].startswith(prefix), places))


def _prefix(names: Sequence[str]) -> str:
    shared = [own for own in _prefixes(names[0]) if all(name.startswith(own) for name in names)]
    return shared[-1][:-1] if shared and len(names) > 1 else ""


def _cells(dataset: Dataset, members: Sequence[int]) -> Array:
    return np.concatenate([part.rows[:, list(members)] for part in dataset.parts])


def _is_one_hot(cells: Array) -> bool:
    known = cells[~np.isnan(cells).all(axis=1)]
    return bool(((known == 0) | (known == 1)).all() and (known.sum(axis=1) <= 1).all())


def _spell_a_category(cells: Array) -> bool:
    """With a value dropped, rows may have no 1. Flags that are merely rare look like that too."""
    counts = np.nansum(cells, axis=0, dtype=float)
    overlap = (counts.sum() ** 2 - counts @ counts) / 2 / len(cells)
    return bool((cells.sum(axis=1) != 0).all() or overlap >= CLEAR_OVERLAP)
