"""Which rows are not independent of each other: copies of one row, or the rows of one group.

Equal rows are copies, unless chance explains them. It does where a row's values are common enough
for it to come up about that often, and for a few rows that are far commoner than any other.
"""

import numpy as np

from isoperim.data.dataset import Dataset
from isoperim.data.streams import gather
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.text import cell_text
from isoperim.support.threads import checkpoint

SLACK, WIDE_SLACK = 4, 100
"""A row may come up this many times as often as expected, since columns depend on each other.

The wide slack is for a table whose other repeats look like chance.
"""
CLEAR_TREND = 4
"""In standard errors. Past this, rows with usual values are the ones that repeat."""
FEW_LEVELS, FEW_ROWS = 16, 32  # So few values, or distinct rows, must repeat.
COMMON_ROWS, COMMON_FACTOR = 3, 10
"""So many rows may be defaults, such as all zeros, if they are this much commoner than the rest."""
LEAST_FOR_A_FACTOR = 8
"""If so many distinct rows all come up a multiple of k times, the table was copied k times."""
JUDGED_ROWS, JUDGED_VALUES = 200_000, 1 << 23  # A sample bounds the time.


def clusters_of(dataset: Dataset, keys: Array) -> Indices:
    """A number for each row, test rows last, that it shares with the rows that it depends on."""
    if dataset.groups is not None:
        groups = [part.groups for part in dataset.parts if part.groups is not None]
        if len({part.dtype.kind for part in groups}) > 1:  # 7 and "7" are one patient.
            groups = [np.array([cell_text(value) for value in part]) for part in groups]
        return np.unique(np.concatenate(groups), return_inverse=True)[1]
    ordered = np.sort(keys)
    if (ordered[1:] != ordered[:-1]).all():
        return np.arange(len(keys))
    _, kinds, counts = np.unique(keys, return_inverse=True, return_counts=True)
    factor = int(np.gcd.reduce(counts)) if len(counts) >= LEAST_FOR_A_FACTOR else 1
    sizes = np.where(_by_chance(dataset, kinds) | _far_commoner(counts), factor, counts)
    order = np.argsort(kinds, kind="stable")
    places = np.arange(len(keys)) - (counts.cumsum() - counts).repeat(counts)
    clusters = np.empty(len(keys), np.intp)
    clusters[order] = (places % sizes.repeat(counts) == 0).cumsum() - 1
    return clusters


def dependence(clusters: Indices) -> list[str]:
    """A sentence on the rows that depend on each other, if any do."""
    count = np.count_nonzero(np.bincount(clusters))
    if count == len(clusters):
        return []
    rows = f"the {len(clusters):,} rows as {count:,} independent ones"
    return [f"Copies of a row, or the rows of a group, count once: bounds take {rows}."]


def _far_commoner(counts: Indices) -> Array:
    top = np.sort(counts)[::-1][: COMMON_ROWS + 1]
    return np.asarray(
        counts >= top[:-1][top[:-1] >= COMMON_FACTOR * top[1:]].min(initial=top[0] + 1)
    )


def _by_chance(dataset: Dataset, kinds: Indices) -> Array:
    """For each kind of row, whether it comes up about as often as its values suggest."""
    most = max(256, min(JUDGED_ROWS, JUDGED_VALUES // dataset.rows.shape[1]))
    judged = np.sort(np.random.default_rng(0).permutation(len(kinds))[:most])
    seen, firsts, counts = np.unique(kinds[judged], return_index=True, return_counts=True)
    order = np.argsort(firsts)
    seen, numbers, counts, parts = seen[order], judged[firsts[order]], counts[order], []
    for rows in (part.rows for part in dataset.parts):
        if (own := numbers[(numbers >= 0) & (numbers < len(rows))]).size:
            parts.append(gather(rows, own))
        numbers = numbers - len(rows)
    explained = np.zeros(kinds.max() + 1, bool)
    explained[seen] = _explained(_gaps_as_a_value(np.concatenate(parts)), counts)
    return explained


def _gaps_as_a_value(rows: Array) -> Array:
    if not (missing := np.isnan(rows)).any():
        return rows
    return np.where(missing, 2 * np.nanmax(np.abs(rows), initial=0).astype(float) + 1, rows)


def _explained(rows: Array, counts: Indices) -> Array:
    """Compare the counts of distinct rows with what independent columns, or halves, would give."""
    total, columns = counts.sum(), rows.T[(rows != rows[0]).any(axis=0)]
    expected, usualness = np.full(len(rows), float(total)), np.zeros(len(rows))
    codes, all_coarse = [], True
    for column in columns:
        checkpoint()
        values, places, sharers = np.unique(column, return_inverse=True, return_counts=True)
        few = len(values) <= FEW_LEVELS and (len(values) < len(rows) or len(columns) == 1)
        gaps = np.sort(np.diff(values.astype(float)))
        coarse = few or gaps[(len(gaps) - 1) // 2] <= 1.01 * gaps[0]
        # Off a well-filled grid, a value's being common in one row's copies says nothing.
        expected *= (np.bincount(places, counts)[places] - (0 if coarse else counts)) / total
        usualness += np.log(sharers[places])
        all_coarse &= coarse
        codes.append(places)
    if (all_coarse and len(rows) <= FEW_ROWS) or (len(codes) == 1 and _smooth(counts, codes[0])):
        return np.ones(len(rows), bool)
    signs = [usualness]
    if len(codes) > 1:
        expected = np.maximum(expected, _expected_from_halves(codes, counts))
        signs.append(np.log1p(len(rows) * _expected_from_halves(codes, np.ones_like(counts))))
    # Copying takes no notice of a row's values, but chance favours the usual ones.
    trend = any(_rise_together(sign, np.log(counts)) for sign in signs)
    repeats = counts - 1
    mostly_explained = 2 * repeats @ (counts <= SLACK * expected) > repeats.sum()
    # Where most rows are one default, a row with one other cell repeats as that cell does.
    near_default = ((rows != rows[counts.argmax()]).sum(axis=1) <= 1) & (2 * counts.max() >= total)
    slack = WIDE_SLACK if trend or mostly_explained else SLACK
    return np.asarray((counts <= slack * expected) | (near_default & (len(codes) > 1)))


def _smooth(counts: Indices, places: Indices) -> bool:
    """Whether one column's values have many different counts, each much like its neighbours'."""
    logs = np.log(counts[np.argsort(places)])
    return bool(2 * len(np.unique(counts)) > len(counts) and np.diff(logs).var() < logs.var() / 2)


def _rise_together(first: Floats, second: Floats) -> bool:
    error = np.sqrt(len(first)) * first.std() * second.std()
    return bool((first - first.mean()) @ (second - second.mean()) > CLEAR_TREND * error + 1e-6)


def _expected_from_halves(codes: list[Indices], counts: Indices) -> Floats:
    """Take only a row's first and last columns as independent, which allows for one-hot ones."""
    last = len(codes) - 2
    cuts = set(np.linspace(0, last, 15).round().astype(int).tolist())
    heads = _sharing(codes[:-1], counts, cuts)
    tails = _sharing(codes[:0:-1], counts, {last - cut for cut in cuts})[::-1]
    neither = np.maximum(counts.sum() - counts - heads - tails, 1)
    return np.asarray(np.median(heads * tails / neither, axis=0))


def _sharing(codes: list[Indices], counts: Indices, cuts: set[int]) -> Floats:
    """For each cut, how many other rows agree with each row on all columns up to it."""
    keys, found = np.zeros(len(counts), np.uint64), []
    for place, column in enumerate(codes):
        keys = (keys ^ keys >> 29) * np.uint64(0x9E3779B97F4A7C15) + column.astype(np.uint64) + 1
        if place in cuts:
            kinds = np.unique(keys, return_inverse=True)[1]
            found.append(np.bincount(kinds, counts)[kinds] - counts)
    return np.array(found)
