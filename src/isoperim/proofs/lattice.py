"""The shortest step with a given linear gain, when some features move only in whole grains.

Under l_inf and l0 it follows from the continuous answer. Otherwise it is a knapsack problem, which
a bounded branch and bound settles or brackets.
"""

import numpy as np

from isoperim.geometry.metrics import Metric
from isoperim.support.arrays import Floats, Indices, dots
from isoperim.support.jit import kernel

MOST_WORK = 100_000
"""Nodes times features for one row, beyond the first descent."""
GAP = 1e-5  # A branch that could gain only this share is dropped.
HALVINGS = 60


def cheapest_amounts(
    metric: Metric, weights: Floats, limits: Floats, grains: Floats, gains: Floats, caps: Floats
) -> tuple[Floats, Floats]:
    """Amounts within `limits` with weights . amounts >= gain, and a lower bound on their length.

    A grain of 0 marks a continuous feature. A row whose bound exceeds its cap is left unsolved.

    >>> from isoperim.geometry.metrics import L2
    >>> weights, limits = np.array([[3.0, 1.0]]), np.full((1, 2), np.inf)
    >>> cheapest_amounts(L2, weights, limits, np.array([1.0, 0]), np.array([3.5]), limits[0, :1])[0]
    array([[1. , 0.5]])
    """
    gains, units = np.maximum(gains, 0), np.where(grains, grains, 1)
    amounts = metric.amounts(weights, limits, gains[:, None])
    least = metric.length(amounts)
    if not metric.adds_up:
        return _within_a_radius(metric, weights, limits, grains, gains, least)
    amounts = np.where(grains, np.minimum(np.ceil(amounts / units) * units, limits), amounts)
    if metric.counts:
        return amounts, least
    rows, order = np.flatnonzero(least < caps), np.argsort(-grains, kind="stable")
    order = order[np.count_nonzero(limits, axis=0)[order] > 0]
    own = np.ix_(rows, order)
    weights, limits, grains, found, bounds = (
        weights[own],
        limits[own],
        grains[order],
        amounts[own],
        least[rows],
    )
    rates = weights ** (metric.dual_order - 1) if metric.curved else np.zeros(weights.shape)
    filling = np.argsort(limits / np.maximum(rates, 1e-150) if metric.curved else -weights)
    _branch(
        weights, limits, rates, filling, grains, gains[rows], float(metric.order), found, bounds
    )
    if len(np.unique(grains)) == 1 and grains[0] and metric.order in (1, 2):
        steps = np.ceil((bounds / grains[0]) ** metric.order * (1 - 1e-9))
        bounds = steps ** (1 / metric.order) * grains[0]
    amounts[own], least[rows] = found, bounds
    return amounts, least


def _within_a_radius(
    metric: Metric, weights: Floats, limits: Floats, grains: Floats, gains: Floats, low: Floats
) -> tuple[Floats, Floats]:
    """Under l_inf: bisect on the radius, within which each feature goes as far as it can."""

    def farthest(radii: Floats) -> Floats:
        whole = np.floor(radii[:, None] / np.where(grains, grains, 1)) * grains
        return np.minimum(np.where(grains, whole, radii[:, None]), limits)

    high = low + grains.max()
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        enough = dots(weights, farthest(middle)) >= gains
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    # A whole step usually gains more than is needed, which spares the continuous features.
    amounts = farthest(high)
    whole = amounts * (grains > 0)
    rest = np.maximum(gains - dots(weights, whole), 0)
    return whole + metric.amounts(weights, amounts - whole, rest[:, None]), low


Row = tuple[Floats, Floats, Floats, Indices]
"""Weights, limits, the rates at which features rise, and the order in which they fill up."""


@kernel
def _relaxed(row: Row, start: int, gain: float, order: float, amounts: Floats) -> float:
    """The least cost, as a power, if the features from `start` on were all continuous."""
    weights, limits, rates, filling = row
    cost, speed = 0.0, 0.0
    for k in filling[::-1]:
        if k >= start:
            speed += weights[k] * rates[k] if limits[k] else 0.0
            amounts[k] = speed if order > 1 else weights[k]
    for k in filling:
        if k >= start:
            wanted = gain * (rates[k] if order > 1 else 1.0) / amounts[k] if amounts[k] else 0.0
            amounts[k] = min(wanted, limits[k])
            reached = wanted <= limits[k] and (
                order == 1 or wanted * weights[k] >= gain * (1 - 1e-12)
            )
            gain = 0.0 if reached and wanted else gain - amounts[k] * weights[k]
            cost += amounts[k] * amounts[k] if order == 2 else amounts[k] ** order
    return cost if gain <= 0 else np.inf


@kernel
def _branch(
    weights: Floats,
    limits: Floats,
    rates: Floats,
    filling: Indices,
    grains: Floats,
    gains: Floats,
    order: float,
    found: Floats,
    bounds: Floats,
) -> None:
    """Better `found` and raise `bounds`, depth first. The coarsest features come first.

    The relaxed cost is convex in a feature's count, so counts are tried outwards from its minimum.
    """
    width, lumps = len(grains), np.count_nonzero(grains)
    amounts, other = np.empty(width), np.empty(width)
    costs, needs, downs, ups, taken = np.empty((5, width + 1))
    for n in range(len(gains) if lumps else 0):
        row = weights[n], limits[n], rates[n], filling[n]
        root = _relaxed(row, 0, gains[n], order, amounts)
        best, depth, nodes = np.sum(found[n] ** order), 0 if root < np.inf else -1, 0
        costs[0], needs[0], downs[0] = 0.0, gains[n], np.floor(amounts[0] / grains[0])
        ups[0] = downs[0] + 1
        while depth >= 0 and nodes <= lumps + MOST_WORK // width:
            bound, count = np.inf, 0.0
            for side in (downs[depth], ups[depth]):
                size = side * grains[depth]
                if 0 <= size <= limits[n, depth] * (1 + 1e-9):
                    need = max(needs[depth] - size * weights[n, depth], 0.0)
                    cost = costs[depth] + size**order + _relaxed(row, depth + 1, need, order, other)
                    if cost < bound:
                        bound, count, amounts, other = cost, side, other, amounts
            if max(bound, root) >= best * (1 - GAP):
                depth -= 1
                continue
            nodes += 1
            taken[depth] = size = count * grains[depth]
            if count == downs[depth]:
                downs[depth] -= 1
            else:
                ups[depth] += 1
            if depth + 1 == lumps:
                best = bound
                for k in range(width):
                    found[n, k] = taken[k] if k < lumps else amounts[k]
                continue
            costs[depth + 1] = costs[depth] + size**order
            needs[depth + 1] = max(needs[depth] - size * weights[n, depth], 0.0)
            depth += 1
            downs[depth] = np.floor(amounts[depth] / grains[depth])
            ups[depth] = downs[depth] + 1
        if depth < 0 and root < np.inf:
            bounds[n] = max(bounds[n], (best * (1 - GAP)) ** (1 / order))
