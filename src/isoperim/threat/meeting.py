"""Where two rows can meet when they cannot simply go half way.

Each gap between them is shared out: a whole number in whole steps, a category by one row alone,
and a feature with a direction or with restricted categories by the row that may move. The cheapest
meeting has the least *radius*, the greater of the two rows' costs. Under l_inf and l0 it follows
directly. Otherwise it is a partition problem, which a bounded branch and bound settles or brackets.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.jit import kernel

MOST_NODES = 4096
"""For one pair, beyond the first descent. A pair that needs more may stay undecided."""
TIE = 1 - 1e-13


@dataclass(frozen=True, eq=False)
class Meetings:
    """A change costs `norm(change / divisors) / unit`, where a category's change has size 1."""

    order: float
    unit: float
    divisors: Floats
    grains: Floats
    """The least change of each feature; 0 for a continuous one."""
    directions: Array
    categorical: Array
    quantum: float
    """Every cost to the power `order` is a multiple of this, if it is not 0."""
    mask_starts: Indices
    """Where each feature's codes begin in `category_masks`; -1 if all may be chosen."""
    category_masks: Array

    def on(self, features: Array) -> Meetings:
        names = ("divisors", "grains", "directions", "categorical", "mask_starts")
        return replace(self, **{name: vars(self)[name][features] for name in names})

    def distances(self, rows: Array, others: Array, pairs: Array, limits: Floats) -> Floats:
        """Twice each pair's radius: a lower bound, and the figure of a meeting that was found.

        Work on a pair stops once no limit lies between the two, unless it may be the closest.
        """
        found = np.empty((2, len(pairs[0])))
        _distances(*_floats(rows, others), pairs[0], pairs[1], self._rules(), limits, found)
        return found

    def steps(self, rows: Array, others: Array) -> Floats:
        """From each row to where it meets its counterpart."""
        steps = np.empty(rows.shape)
        _steps(*_floats(rows, others), self._rules(), steps)
        return steps

    def _rules(self) -> Rules:
        coarse_first = np.argsort(-self.grains / self.divisors, kind="stable")
        arrays = self.divisors, self.grains, self.directions.astype(float), self.categorical * 1.0
        table = np.array([*arrays, self.mask_starts])
        return table, coarse_first, float(self.order), self.unit, self.quantum, self.category_masks


Rules = tuple[Floats, Indices, float, float, float, Array]


def pack_masks(masks: Mapping[int, Array], feature_count: int) -> tuple[Indices, Array]:
    """The `mask_starts` and `category_masks` of `Meetings`."""
    starts, lengths = np.full(feature_count, -1), [len(mask) for mask in masks.values()]
    starts[list(masks)] = np.cumsum(lengths) - lengths
    return starts, np.concatenate([np.empty(0, bool), *masks.values()])


def _floats(*arrays: Array) -> tuple[Floats, Floats]:
    first, second = (
        np.nan_to_num(np.array(array, float, order="C"), copy=False) for array in arrays
    )
    return first, second


@kernel
def _distances(
    rows: Floats,
    others: Floats,
    first: Indices,
    second: Indices,
    rules: Rules,
    limits: Floats,
    found: Floats,
) -> None:
    width, closest = rows.shape[1], np.inf
    steps, work = np.empty(width), np.empty((11, width + 1))
    for n in range(len(first)):
        low, high = _meet(rows[first[n]], others[second[n]], rules, limits, closest, steps, work)
        found[0, n], found[1, n], closest = low, high, min(closest, low)


@kernel
def _steps(rows: Floats, others: Floats, rules: Rules, steps: Floats) -> None:
    work = np.empty((11, rows.shape[1] + 1))
    for n in range(len(rows)):
        _meet(rows[n], others[n], rules, np.zeros(1), np.inf, steps[n], work)


@kernel
def _power(size: float, order: float) -> float:
    return size * size if order == 2 else size if order == 1 or order == np.inf else size**order


@kernel
def _distance(total: float, order: float, unit: float) -> float:
    """From the greater cost, as a power, to twice the radius."""
    radius = np.sqrt(total) if order == 2 else total ** (1 / order) if 1 < order < np.inf else total
    return float(2 * radius / unit)


@kernel
def _relaxed(own: float, other: float, rest: float, order: float) -> tuple[float, float]:
    """The greater cost if `rest` could be shared at will, and the first row's share of it."""
    share = min(max((rest + other - own) / (2 * rest), 0.0), 1.0) if rest > 0 else 0.5
    if order != 1 and order != 2:
        low, high = 0.0, 1.0
        for _ in range(52):
            share = (low + high) / 2
            if own + share**order * rest < other + (1 - share) ** order * rest:
                low = share
            else:
                high = share
    return max(own + _power(share, order) * rest, other + _power(1 - share, order) * rest), share


@kernel
def _rounded_up(total: float, quantum: float) -> float:
    return max(total, np.ceil(total / quantum * (1 - 1e-9)) * quantum) if quantum else total


@kernel
def _meet(
    row: Floats,
    other_row: Floats,
    rules: Rules,
    limits: Floats,
    closest: float,
    steps: Floats,
    work: Floats,
) -> tuple[float, float]:
    table, sequence, order, unit = rules[:4]
    places, counts, sizes = work[0], work[1], work[2]
    own, other, smooth, lumps, least = 0.0, 0.0, 0.0, 0, 0.0
    for k in sequence:
        gap, steps[k] = other_row[k] - row[k], 0.0
        if gap == 0:
            continue
        least = 1e-300  # A gap that underflows is below every eps but 0.
        divisor, grain, direction = table[0, k], table[1, k], table[2, k]
        count = 1.0 if table[3, k] else np.rint(abs(gap) / grain) if grain else 0.0
        length = 1.0 if table[3, k] else abs(gap)
        size = 1.0 if order == 0 else _power(length / divisor, order)
        if table[4, k] >= 0:
            mask = rules[5][int(table[4, k]) :]
            is_row_allowed, is_other_allowed = mask[int(row[k])], mask[int(other_row[k])]
            if not (is_row_allowed or is_other_allowed):  # Both must change to a third category.
                steps[k] = np.argmax(mask) - row[k]
                own, other = (
                    (max(own, size), other) if order == np.inf else (own + size, other + size)
                )
                continue
            if is_row_allowed != is_other_allowed:
                direction = gap if is_other_allowed else -gap
        if order == np.inf:
            if direction:
                steps[k] = gap if direction * gap > 0 else 0.0
            else:
                steps[k] = gap / count * (count // 2) if count else gap / 2
                size = length / count * (count - count // 2) / divisor if count else size / 2
            own = max(own, size)
        elif direction * gap > 0:
            steps[k], own = gap, own + size
        elif direction:
            other += size
        elif count or order == 0:
            places[lumps], counts[lumps], sizes[lumps] = k, count, length / max(count, 1) / divisor
            lumps += 1
        else:
            smooth += size

    if order == np.inf or order == 0:
        for n in range(lumps):
            k = int(places[n])
            if own <= other:
                steps[k], own = other_row[k] - row[k], own + 1
            else:
                other += 1
        distance = max(_distance(max(own, other), order, unit), least)
        return distance, distance

    low, high, share = _partition(own, other, smooth, lumps, rules, limits, closest, work)
    for k in sequence:
        if not (table[1, k] or table[2, k]):
            steps[k] = share * (other_row[k] - row[k])
    for n in range(lumps):
        k = int(places[n])
        steps[k] = (other_row[k] - row[k]) / counts[n] * work[3, n]
    return max(low, least), max(high, least)


@kernel
def _partition(
    own: float,
    other: float,
    smooth: float,
    lumps: int,
    rules: Rules,
    limits: Floats,
    closest: float,
    work: Floats,
) -> tuple[float, float, float]:
    """Share out the lumps, depth first. Leaves the first row's part of each in `work[3]`.

    The relaxed cost is convex in a lump's part, so parts are tried outwards from its minimum,
    and a side ends at its first part that cannot win.
    """
    order, unit, quantum = rules[2:5]
    counts, sizes, best_parts, parts, rests = work[1], work[2], work[3], work[4], work[5]
    evens, owns, others, downs, ups = work[6], work[7], work[8], work[9], work[10]
    rests[lumps], evens[lumps] = smooth, 2 * _power(0.5, order) * smooth
    for n in range(lumps - 1, -1, -1):
        half = counts[n] // 2
        rests[n] = rests[n + 1] + _power(counts[n] * sizes[n], order)
        # However a lump is shared, the two costs add up to at least those of its most even split.
        both = _power(half * sizes[n], order) + _power((counts[n] - half) * sizes[n], order)
        evens[n] = evens[n + 1] + both
    root, share = _relaxed(own, other, rests[0], order)
    low = _distance(root, order, unit)
    if not lumps:
        return low, low, share
    root = _rounded_up(max(root, (own + other + evens[0]) / 2), quantum)
    low = _distance(root, order, unit) * TIE
    if low > max(limits[-1], closest):
        return low, np.inf, share
    level = np.searchsorted(limits, low)
    enough = limits[level] if low >= closest and level < len(limits) else -1.0

    best, best_share, depth, nodes = np.inf, 0.5, 0, 0
    owns[0], others[0], downs[0] = own, other, np.floor(share * counts[0])
    ups[0] = downs[0] + 1
    while depth >= 0 and root < best * TIE:
        bound, part, share, own, other = np.inf, 0.0, 0.5, 0.0, 0.0
        for side in (downs[depth], ups[depth]):
            if 0 <= side <= counts[depth]:
                a = owns[depth] + _power(side * sizes[depth], order)
                b = others[depth] + _power((counts[depth] - side) * sizes[depth], order)
                cost, its_share = _relaxed(a, b, rests[depth + 1], order)
                if cost < bound:
                    bound, part, share, own, other = cost, side, its_share, a, b
        if _rounded_up(bound, quantum) >= best * TIE:
            depth -= 1
            continue
        nodes += 1
        if nodes > lumps + MOST_NODES:
            return low, _distance(best, order, unit), best_share
        parts[depth] = part
        if part == downs[depth]:
            downs[depth] -= 1
        else:
            ups[depth] += 1
        if depth + 1 == lumps:
            best, best_share = bound, share
            for n in range(lumps):
                best_parts[n] = parts[n]
            if _distance(best, order, unit) <= enough:
                return low, _distance(best, order, unit), best_share
        elif _rounded_up((own + other + evens[depth + 1]) / 2, quantum) < best * TIE:
            depth += 1
            owns[depth], others[depth], downs[depth] = own, other, np.floor(share * counts[depth])
            ups[depth] = downs[depth] + 1
    low = _distance(best, order, unit)
    return low, low, best_share
