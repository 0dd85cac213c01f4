"""The conflicts between two blocks of rows, at every eps at once.

Fast kernels give each distance with a proven error bound. A pair whose bound straddles some
2 eps is measured again in float64, so the kernels' rounding decides nothing. Where rows
cannot simply go half way, the distance only picks the pairs whose meeting is then searched for.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from isoperim.commands.floor.labelled_rows import LabelledRows
from isoperim.geometry.metrics import Metric
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.jit import kernel
from isoperim.threat.meeting import Meetings

FLOAT32_ERROR = 2.0**-23
SPARE = 1 + 1e-9  # A meeting's cost is summed in another order than the distance.


@dataclass(frozen=True, eq=False)
class Block:
    numbers: Indices
    values: Array
    codes: Indices
    groups: Indices

    @classmethod
    def of(cls, sample: LabelledRows, numbers: Indices) -> Block:
        values = np.ascontiguousarray(sample.values[numbers])
        return cls(numbers, values, sample.codes[numbers], sample.groups[numbers])


class Found(NamedTuple):
    """An edge's level is the position of the least limit that its distance does not exceed."""

    first: Array
    second: Array
    levels: Array
    closest: tuple[float, int, int]
    """The least distance between classes, with its two rows; infinite if there is no such pair."""
    undecided: Array = np.empty((4, 0), np.intp)
    """Lines of: rows, the other rows, and the levels from and up to which they may conflict."""


@dataclass(frozen=True, eq=False)
class Prepared:
    """A block in the kernels' terms: distance or its square = own terms + factor * the tile."""

    block: Block
    points: Array
    terms: Floats
    errors: Floats


@dataclass(frozen=True, eq=False)
class PairScan:
    """Everything but the rows, so that it can be sent to other machines."""

    metric: Metric
    divisors: Floats
    unit: float
    origin: Floats
    shrink: float
    """A power of two that brings the points near 1, so that their squares fit in float32."""
    limits: Floats
    meetings: Meetings | None

    @classmethod
    def of(cls, sample: LabelledRows, limits: Floats) -> PairScan:
        values = sample.values
        some = values[:: max(1, len(values) // 256)]
        origin = np.median(some, axis=0).astype(float)
        ends = np.array([values.min(axis=0), values.max(axis=0)])
        shrink = 2.0 ** -math.frexp(np.abs((ends - origin) / sample.divisors).max())[1]
        metric, meetings = sample.threat.metric, sample.meetings
        return cls(metric, sample.divisors, sample.unit, origin, shrink, limits, meetings)

    def prepare(self, block: Block) -> Prepared:
        metric, zeros = self.metric, np.zeros(len(block.values))
        if metric.exact_on(block.values.dtype):
            return Prepared(block, block.values, zeros, zeros)
        points, sizes = np.empty(block.values.shape, np.float32), zeros.copy()
        factors, order = self.shrink / self.divisors, float(metric.order)
        _narrow(block.values, self.origin, factors, order, points, sizes)
        if metric.adds_up and not metric.by_product:
            sizes **= 1 / order
        # A float32 sum of d terms is off by at most d half-ulps of the sum of their sizes. The
        # small constant stands for whatever underflowed.
        errors = sizes * FLOAT32_ERROR * (4 + metric.adds_up * len(self.origin)) + 1e-30
        return Prepared(block, points, sizes if metric.by_product else zeros, errors)

    def conflicts(self, left: Prepared, right: Prepared) -> Found:
        """Each conflict between the blocks, once even if they are the same block."""
        metric, a, b = self.metric, left.block, right.block
        table = metric.table(left.points, metric.packed(right.points), len(b.values))
        within = partial(self._within, np.ascontiguousarray(table), left, right)
        if self.meetings:
            meet = partial(self.meetings.distances, a.values, b.values, limits=self.limits)
            found = met(within, meet, self.limits)
        else:
            found = within(self.limits)
        distance, i, j = found.closest
        ones, others = a.numbers.astype(np.int32), b.numbers.astype(np.int32)
        unsure = found.undecided
        return Found(
            ones[found.first],
            others[found.second],
            found.levels,
            (distance, int(ones[i]), int(others[j])),
            np.array([ones[unsure[0]], others[unsure[1]], *unsure[2:]]),
        )

    def _within(self, table: Array, left: Prepared, right: Prepared, limits: Floats) -> Found:
        """By distance alone, and with rows numbered within their blocks."""
        metric, a, b = self.metric, left.block, right.block
        factor, power = (-2.0, 2) if metric.by_product else (1.0, 1)
        is_exact = metric.exact_on(a.values.dtype)
        levels = np.zeros(table.shape, np.uint8)
        stretch = self.unit * (1 if is_exact else self.shrink)
        closest, i, j = _classify(
            table,
            factor,
            (left.terms, left.errors, a.codes, a.groups, a.values),
            (right.terms, right.errors, b.codes, b.groups, b.values),
            a.numbers[0] == b.numbers[0],
            (self.divisors, self.unit, float(metric.order)),
            (stretch, power, is_exact),
            limits,
            levels,
        )
        hits = np.flatnonzero(levels != 0)
        first, second = np.divmod(hits.astype(np.int32), np.int32(len(b.numbers)))
        return Found(first, second, levels.ravel()[hits] - 1, (closest, i, j))


def met(
    within: Callable[[Floats], Found], meet: Callable[[Array], Floats], limits: Floats
) -> Found:
    """The same as `within(limits)`, by the radii of meetings, which `meet` brackets for pairs."""
    near = within(limits[-1:] * SPARE)
    if near.closest[0] == np.inf:
        return near
    if not near.first.size:
        pairs = np.array(near.closest[1:], np.int32)[:, None]
    else:
        pairs = np.array([near.first, near.second])
    lows, highs = meet(pairs)
    if lows.min() > limits[-1]:  # The pair that meets first may not be among these.
        pairs = np.array(within(lows.min(keepdims=True) * SPARE)[:2])
        lows, highs = meet(pairs)
    possible, proved = limits.searchsorted([lows, highs])
    edges, best = proved < len(limits), lows.argmin()
    return Found(
        pairs[0, edges],
        pairs[1, edges],
        proved[edges].astype(np.uint8),
        (float(lows[best]), int(pairs[0, best]), int(pairs[1, best])),
        np.array([*pairs, possible, proved])[:, possible < proved],
    )


@kernel
def _with_term(total: float, gap: float, order: float) -> float:
    if order == np.inf:
        return max(total, gap)
    return total + (gap if order == 1 else gap * gap if order == 2 else math.pow(gap, order))


@kernel
def _narrow(
    values: Array, origin: Floats, factors: Floats, order: float, points: Array, sizes: Floats
) -> None:
    """Centre and scale into float32, and add up each row's terms."""
    for i in range(len(values)):
        row = points[i]
        for k in range(len(row)):
            row[k] = (values[i, k] - origin[k]) * factors[k]
        size = 0.0
        for k in range(len(row)):
            size = _with_term(size, abs(np.float64(row[k])), order)
        sizes[i] = size


@kernel
def exact_distance(a: Array, b: Array, divisors: Floats, unit: float, order: float) -> float:
    total, differ = 0.0, False
    for k in range(len(a)):
        differ |= a[k] != b[k]
        gap = abs(np.float64(a[k]) - np.float64(b[k])) / divisors[k]
        total = _with_term(total, gap, order)
    if order != np.inf:
        total = math.sqrt(total) if order == 2 else total ** (1 / order)
    # A gap that underflows is below every eps but 0, at which only equal rows conflict.
    return max(total / unit, differ * 1e-300)


@kernel
def _classify(
    table: Array,
    factor: float,
    left: tuple[Array, ...],
    right: tuple[Array, ...],
    same_block: bool,
    geometry: tuple[Floats, float, float],
    table_units: tuple[float, int, bool],
    limits: Floats,
    levels: Array,
) -> tuple[float, int, int]:
    """Write 1 + each conflict's level into `levels`, and return the closest pair."""
    terms, errors, codes, groups, values = left
    other_terms, other_errors, other_codes, other_groups, other_values = right
    divisors, unit, order = geometry
    stretch, power, is_exact = table_units
    closest, closest_i, closest_j, horizon = np.inf, 0, 0, np.inf
    for i in range(table.shape[0]):
        own, own_error, row = terms[i], errors[i], table[i]
        for j in range(i + 1 if same_block else 0, table.shape[-1]):
            rough, error = own + other_terms[j] + factor * row[j], own_error + other_errors[j]
            if (
                rough - error > horizon
                or codes[i] == other_codes[j]
                or groups[i] != other_groups[j]
            ):
                continue
            low, high = max(rough - error, 0.0), rough + error
            if power == 2:
                low, high = math.sqrt(low), math.sqrt(high)
            low, high = low / stretch, high / stretch
            level = 0
            while level < len(limits) and limits[level] < low:
                level += 1
            if not is_exact and (low < closest or (level < len(limits) and limits[level] < high)):
                low = exact_distance(values[i], other_values[j], divisors, unit, order)
                while level < len(limits) and limits[level] < low:
                    level += 1
            if level < len(limits):
                levels[i, j] = level + 1
            if low < closest:
                closest, closest_i, closest_j = low, i, j
                horizon = (max(closest, limits[-1]) * stretch) ** power * (1 + 1e-9)
    return closest, closest_i, closest_j
