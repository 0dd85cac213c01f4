"""Which inputs a classifier gets, judged on the training rows alone."""

import warnings
from dataclasses import replace

import numpy as np

from isoperim.commands.ceiling.families.lesson import Lesson
from isoperim.data.labels import row_weights
from isoperim.models.front import Front
from isoperim.support.arrays import Array, Floats, Indices

SURVEYED_VALUES, LEAST_SURVEYED = 1 << 21, 512
LEAST_LEVEL_ROWS, MOST_LEVELS = 3, 32
"""A category's values get an input each if they are this common, and among so many commonest."""
SHRINKAGE = 20
"""A value's mean label counts as if so many average rows had it too."""
CAP = 2.0
"""Under l0, an unbounded quantity is cut off so many deviations from its mean."""
CANDIDATE_CUTS = 64
WORTH_A_STEP = 0.05
"""In wide rows, a threshold must part this share of the pairs that the best one does."""
MOST_STEPS = 1 << 15


def plain_front(lesson: Lesson, isotropic: bool = False) -> Front:
    """A line for each quantity, and inputs for gaps and categories.

    If `isotropic`, inputs that can change all do so at one rate.
    """
    threat, rows = lesson.threat, _surveyed(lesson).rows.astype(float)
    strides = lesson.reach(Front()).strides
    scale = np.broadcast_to(threat.scale, strides.shape)
    missing, lines = np.isnan(rows), np.flatnonzero(threat.levels == 0)
    with warnings.catch_warnings(action="ignore"):  # A feature may have no value at all.
        means, spreads = (np.nan_to_num(own(rows, 0)) for own in (np.nanmean, np.nanstd))
    varying = spreads > 1e-12 * np.abs(means)
    moving = varying & (strides > 0) & (threat.levels == 0)
    typical = np.sqrt(np.mean((spreads / scale)[moving] ** 2)) if moving.any() else 1.0
    if isotropic:
        typical = max(typical, lesson.eps)  # What is fixed should keep rows well apart.
        units = np.where(strides > 0, scale * typical, spreads)
    else:  # A feature that seldom varies must not have its noise, or the attack, blown up.
        noise = typical / 2 * scale if lesson.wide else 0 if threat.metric.counts else strides / 2
        units = np.hypot(spreads, np.where(strides > 0, noise, 0))
    slopes = 1 / np.where(varying, units, np.inf)
    lows, highs = threat.box(rows[:1])
    endless = np.isinf(np.broadcast_to(np.minimum(highs - lows, strides), rows[:1].shape)[0])
    caps = np.where(endless, CAP, np.inf)
    gaps = lines[missing.any(axis=0)[lines]]
    lines = lines[varying[lines]] if varying[lines].any() else lines[:1]
    tables = {}
    for feature in np.flatnonzero(threat.levels).tolist():
        tables[feature] = _table(lesson, feature, changing=bool(strides[feature]))
        if isotropic:
            tables[feature] *= 1 / (scale[feature] * typical) if strides[feature] else 1
    return Front(lines, means[lines], slopes[lines], caps[lines], gaps=gaps, tables=tables)


def stepped_front(lesson: Lesson, each: int) -> Front:
    """The same with steps in place of the lines that can change: up to `each` for a quantity."""
    front = plain_front(lesson)
    reach, sample = lesson.reach(front), _surveyed(lesson)
    lows, highs = (end[:, : len(front.lines)] for end in reach.ends(sample.rows))
    unknown = np.isnan(sample.rows[:, front.lines])
    weights = np.sqrt(row_weights(sample.codes, True))[:, None] * ~unknown
    owners, cuts = best_cuts(lows, highs, weights, each, WORTH_A_STEP * lesson.wide)
    steps, kept = front.lines[owners], reach.strides[front.lines] == 0
    if not steps.size:
        return front
    lines = {name: getattr(front, name)[kept] for name in ("lines", "origins", "slopes", "caps")}
    thresholds = cuts / front.slopes[owners] + front.origins[owners]
    return replace(front, **lines, steps=steps, thresholds=thresholds)


def shared_cuts(lesson: Lesson, most: int) -> Floats:
    """Thresholds for all of an image's pixels alike."""
    rows, reach = _surveyed(lesson).rows, lesson.reach(Front())
    lows, highs = (end[~np.isnan(rows), None] for end in reach.box(rows))
    cuts = best_cuts(lows, highs, np.ones(lows.shape), most, WORTH_A_STEP)[1]
    return np.sort(cuts) if cuts.size else highs[:1, 0]


def best_cuts(
    lows: Array, highs: Array, weights: Array, count: int, least: float
) -> tuple[Indices, Floats]:
    """Columns and thresholds that, greedily, keep the most pairs of rows apart under attack.

    A column gets up to `count`, and no more than its widest interval fits into its range. Each
    must add over `least` times what the best one does.

    >>> values = np.array([[0.0], [0], [1], [4], [4]])
    >>> best_cuts(values - 1, values + 1, np.ones((5, 1)), 1, 0)
    (array([0]), array([2.]))
    """
    width, columns = lows.shape[1], np.arange(lows.shape[1])
    grid, below, above = np.empty((3, width, CANDIDATE_CUTS))
    for n in columns:
        grid[n] = np.quantile(highs[:, n], np.linspace(0, 1, CANDIDATE_CUTS), method="lower")
        for ends, shares in ((highs[:, n], below), (lows[:, n], above)):
            shares[n] = np.bincount(grid[n].searchsorted(ends), weights[:, n], grid.shape[1])
    below, above = below.cumsum(axis=1), above.sum(axis=1, keepdims=True) - above.cumsum(axis=1)
    chosen, found = np.zeros(grid.shape, bool), []
    spans, widest = highs.max(axis=0) - lows.min(axis=0), (highs - lows).max(axis=0)
    for number in range(count):
        # A new cut parts those pairs that the chosen cuts on either side of it do not.
        parted = np.maximum.accumulate(below * chosen, axis=1)
        beyond = np.maximum.accumulate((above * chosen)[:, ::-1], axis=1)[:, ::-1]
        gains = (below - parted) * (above - beyond)
        gains[((number + 1) * widest > spans) & (number > 0)] = 0
        places = gains.argmax(axis=1)
        chosen[columns, places] = True
        found.append((gains[columns, places], columns, grid[columns, places]))
    gains, owners, cuts = map(np.concatenate, zip(*found, strict=True))
    best = np.argsort(-gains, kind="stable")[:MOST_STEPS]
    best = np.sort(best[gains[best] > least * gains.max(initial=0)])
    return owners[best], cuts[best]


def _surveyed(lesson: Lesson) -> Lesson:
    return lesson[: max(LEAST_SURVEYED, SURVEYED_VALUES // lesson.rows.shape[1])]


def _table(lesson: Lesson, feature: int, changing: bool) -> Floats:
    """An input that ranks the values by their labels, and if they stay, one for each common one."""
    levels = lesson.threat.levels[feature]
    codes = np.nan_to_num(lesson.rows[:, feature], nan=levels).astype(np.intp)
    sizes, weights = np.bincount(codes, minlength=levels + 1), row_weights(lesson.codes, True)
    seen, places = np.unique(codes, return_inverse=True)
    counts = np.zeros((len(seen), lesson.classes))
    np.add.at(counts, (places, lesson.codes), weights)
    totals = counts.sum(axis=1, keepdims=True)
    leanings = (counts - totals * counts.sum(axis=0) / totals.sum()) / (totals + SHRINKAGE)
    axis = np.linalg.eigh((leanings * totals).T @ leanings).eigenvectors[:, -1]
    ranks, common = np.zeros(levels + 1), sizes >= LEAST_LEVEL_ROWS
    ranks[seen] = leanings @ axis * common[seen]
    ranks /= np.ptp(ranks) or 1
    flagged = np.argsort(-sizes, kind="stable")[: 0 if changing else min(common.sum(), MOST_LEVELS)]
    return np.column_stack([ranks, np.arange(levels + 1)[:, None] == flagged])
