"""Branch and bound over boxes of cells, in compiled kernels.

One *decision* asks whether a rival class can win within a radius. It lists the leaves that the
row can reach, best first, and bounds a box by the sum of its trees' best leaves. The *slack* is
what that bound has to spare. For each feature, the *regret* of a cell is what the trees lose if
the feature lies there. Cells whose regret exceeds the slack are trimmed, and the box is halved
where both halves regret most. In each box, the nearest point and the least regretted one are tried.

Costs are distances to the power of the metric's order, so that they add.
"""

from typing import NamedTuple

import numpy as np

from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.jit import inner_kernel, kernel

FIXED, LEAF = -1, -2
REFUTED, FOUND, RAN_OUT = 0, 1, 2
NEARER = 1 - 1e-9
"""After an example, only costs within this share of its own are searched."""
MOST_LEAVES, MOST_SIDES, MOST_LISTED, MOST_DEPTH = 1 << 18, 1 << 21, 1 << 23, 1 << 14
"""Room for one decision. One that needs more has run out of work."""
MOST_TURNS, DIVES = 96, 8
CLOSE = 0.7
"""A bracket this narrow is closed by one search, since halving it would cost as much."""
VOTE, BASE = 0.03, 0.1
"""In choosing a cut, a best leaf counts as VOTE of the slack, and each half as BASE votes more."""
PRICE = 1.0
"""Spending all that is left of the radius counts as this share of the slack."""


class Cells(NamedTuple):
    features: Indices
    starts: Indices
    """Where each feature's cells begin, in one numbering."""
    lows: Floats
    highs: Floats
    units: Floats
    coded: Array


class Tests(NamedTuple):
    inputs: Indices
    thresholds: Floats
    missing_left: Array
    zero_is_missing: Array
    set_starts: Indices
    members: Array


class Nodes(NamedTuple):
    roots: Indices
    table: Array
    """A node's feature (or FIXED, or LEAF), last cell to go left, children, and place in `ways`."""
    ways: Array
    """For a node that no one cut describes, whether each cell goes left."""


class Sums(NamedTuple):
    values: Array
    bits: Array
    """The same values as the model holds them, for telling leaves apart."""
    allowances: Array
    columns: Indices
    """For each tree and class, its column of `values`, or -1."""
    heads: Array
    """A class may lose to a rival if this plus the leaves' leads and allowances is 0 or more."""


class Questions(NamedTuple):
    """An entry for each row."""

    values: Floats
    homes: Indices
    """The cell of each feature, or -1 where it is missing."""
    lows: Floats
    highs: Floats
    inputs: Floats
    owns: Indices
    rivals: Indices
    """The classes to try, in turn."""
    demands: Array
    """A lead that an example must have beyond the least."""
    excluded: Array
    """Fingerprints of sets of leaves that the model has shown not to win."""


class Desk(NamedTuple):
    """One thread's working memory."""

    costs: Floats
    box: Array
    """For each feature, its first, last and nearest cell."""
    marks: Array
    active: Array
    worths: Array
    leaves: Array
    """For each listed leaf, its tree and its range of `sides`."""
    sides: Array
    """A feature, and the first and last of its cells that a leaf allows."""
    listed: Array
    stack: Array
    path: Array
    regrets: Array
    spent: Array
    point: Indices
    reached: Indices

    @classmethod
    def of(cls, cells: Cells, nodes: Nodes) -> Desk:
        count, width = len(cells.lows), len(cells.features)
        return cls(
            np.zeros(count),
            np.zeros((width, 3), np.int32),
            np.zeros((width, 4), np.int32),
            np.zeros(width, np.int32),
            np.empty(MOST_LEAVES, np.int64),
            np.empty((MOST_LEAVES, 3), np.uint32),
            np.empty((MOST_SIDES, 3), np.uint32),
            np.empty(MOST_LISTED, np.uint32),
            np.empty((MOST_DEPTH, 6), np.int64),
            np.empty((MOST_DEPTH, 7), np.int64),
            np.zeros((count, 4), np.int64),
            np.zeros(1, np.int64),
            np.empty(width, np.intp),
            np.empty(len(nodes.roots), np.intp),
        )


@inner_kernel
def goes_left(tests: Tests, node: int, value: float) -> bool:
    if np.isnan(value) or (value == 0 and tests.zero_is_missing[node]):
        return bool(tests.missing_left[node])
    start, end = tests.set_starts[node], tests.set_starts[node + 1]
    if start < end:
        return bool(0 <= value < end - start and tests.members[start + int(value)])
    return bool(value <= tests.thresholds[node])


@kernel
def directions(tests: Tests, nodes: Indices, counts: Indices, inputs: Floats) -> Array:
    """For each of these nodes in turn, whether the first `count` rows of `inputs` go left."""
    ways, place = np.empty(counts.sum(), np.bool_), 0
    for n in range(len(nodes)):
        for row in range(counts[n]):
            ways[place] = goes_left(tests, nodes[n], inputs[row, tests.inputs[nodes[n]]])
            place += 1
    return ways


@inner_kernel
def _leaves_at(
    cells: Cells, tests: Tests, nodes: Nodes, point: Indices, inputs: Floats, found: Indices
) -> None:
    """The leaf of each tree for a point of cells. `inputs` decide where it has none."""
    table = nodes.table
    for tree in range(len(found)):
        node = nodes.roots[tree]
        while table[node, 0] != LEAF:
            f = table[node, 0]
            if f == FIXED or point[f] < 0:
                left = goes_left(tests, node, inputs[tests.inputs[node]])
            elif table[node, 4] >= 0:
                left = nodes.ways[table[node, 4] + point[f] - cells.starts[f]]
            else:
                left = point[f] <= table[node, 1]
            node = np.intp(table[node, 2 if left else 3])
        found[tree] = node


@kernel
def leaves_at(
    cells: Cells, tests: Tests, nodes: Nodes, points: Indices, inputs: Floats, found: Indices
) -> None:
    for row in range(len(points)):
        _leaves_at(cells, tests, nodes, points[row], inputs[row], found[row])


@inner_kernel
def _lead(values: Array, leaf: int, own: int, rival: int) -> int:
    """`own` and `rival` are columns."""
    lead: int = (values[leaf, rival] if rival >= 0 else 0) - (values[leaf, own] if own >= 0 else 0)
    return lead


@inner_kernel
def _power(distance: float, order: float) -> float:
    return distance**order if 1 < order < np.inf else distance


@inner_kernel
def _root(cost: float, order: float) -> float:
    return cost ** (1 / order) if 1 < order < np.inf else cost


@inner_kernel
def _open_box(
    cells: Cells, asked: Questions, row: int, order: float, radius: float, desk: Desk
) -> tuple[float, float]:
    """Set the box to the cells within the radius. Returns the least cost within it, and beyond."""
    costs, box, least, beyond = desk.costs, desk.box, np.inf, np.inf
    lows, highs, starts, units, coded = (
        cells.lows,
        cells.highs,
        cells.starts,
        cells.units,
        cells.coded,
    )
    for f in range(len(box)):
        home = asked.homes[row, f]
        box[f, 0] = box[f, 1] = box[f, 2] = home
        if home < 0:
            continue
        costs[home] = 0.0
        for side in range(2):
            way = 2 * side - 1
            cell = home + way
            while starts[f] <= cell < starts[f + 1]:
                edge = lows[cell] if side else highs[cell]
                if not asked.lows[row, f] <= edge <= asked.highs[row, f]:
                    break
                size = (1.0 if coded[f] else abs(edge - asked.values[row, f])) / units[f]
                cost = 1.0 if order == 0 else _power(size, order)
                if cost > radius:
                    beyond = min(beyond, cost)
                    break
                costs[cell], box[f, side], least = cost, cell, min(least, cost)
                cell += way
        desk.spent[0] += 1 + box[f, 1] - box[f, 0]
    return least, beyond


@inner_kernel
def _list_leaves(
    cells: Cells,
    tests: Tests,
    nodes: Nodes,
    sums: Sums,
    inputs: Floats,
    own: int,
    rival: int,
    room: float,
    limit: int,
    desk: Desk,
) -> tuple[int, int]:
    """List the leaves within the box whose costs add up to at most `room`, each tree's best first.

    Returns their number, or -1 if they are too many, and the sum of the trees' best.
    """
    costs, box, worths, leaves, sides = desk.costs, desk.box, desk.worths, desk.leaves, desk.sides
    listed, stack, path, table, ways = desk.listed, desk.stack, desk.path, nodes.table, nodes.ways
    starts, values, allowances = cells.starts, sums.values, sums.allowances
    count, numbered, sided, bound, work = 0, 0, 0, 0, 0
    for tree in range(len(nodes.roots)):
        mine, theirs = sums.columns[tree, own], sums.columns[tree, rival]
        if mine < 0 and theirs < 0:
            continue
        first, node, pending, depth, worst = numbered, nodes.roots[tree], 0, 0, 1 << 62
        while True:
            work += 1
            f = table[node, 0]
            if f == LEAF:
                full = numbered == MOST_LEAVES or sided + depth > MOST_SIDES
                if full or desk.spent[0] + 3 * work > limit:
                    desk.spent[0] += 3 * work
                    return -1, 0
                worths[numbered] = _lead(values, node, mine, theirs) + allowances[node]
                leaves[numbered, 0], leaves[numbered, 1] = tree, sided
                for step in range(depth):  # Only a feature's last step counts.
                    f, low, high = path[step, 0], path[step, 1], path[step, 2]
                    if box[f, 0] == low and box[f, 1] == high:
                        sides[sided, 0], sides[sided, 1], sides[sided, 2] = f, low, high
                        sided += 1
                leaves[numbered, 2], worst = sided, min(worst, worths[numbered])
                numbered, work = numbered + 1, work + depth
            elif f == FIXED or box[f, 2] < 0:
                node = np.intp(
                    table[node, 2 if goes_left(tests, node, inputs[tests.inputs[node]]) else 3]
                )
                continue
            else:
                low, last, place = np.int64(box[f, 0]), np.int64(box[f, 1]), table[node, 4]
                if place < 0 and not low <= table[node, 1] < last:
                    node = np.intp(table[node, 2 if table[node, 1] >= last else 3])
                    continue
                while low <= last:  # Each run of cells that go one way is a branch.
                    if place < 0:
                        left = low <= table[node, 1]
                        high = table[node, 1] if left else last
                    else:
                        left, high = ways[place + low - starts[f]], low
                        while high < last and ways[place + high + 1 - starts[f]] == left:
                            high += 1
                    if max(pending, depth) == MOST_DEPTH:
                        return -1, 0
                    stack[pending, 0], stack[pending, 1] = table[node, 2 if left else 3], depth
                    stack[pending, 2], stack[pending, 3], stack[pending, 4] = f, low, high
                    pending, low = pending + 1, high + 1

            node = -1
            while node < 0:
                while depth > (stack[pending - 1, 1] if pending else 0):
                    depth -= 1
                    box[path[depth, 0], 0], box[path[depth, 0], 1] = path[depth, 3], path[depth, 4]
                if not pending:
                    break
                pending -= 1
                f, low, high = stack[pending, 2], stack[pending, 3], stack[pending, 4]
                node = stack[pending, 0]
                if low == box[f, 0] and high == box[f, 1]:
                    break
                path[depth, 0], path[depth, 1], path[depth, 2] = f, low, high
                path[depth, 3], path[depth, 4] = box[f, 0], box[f, 1]
                box[f, 0], box[f, 1], depth = low, high, depth + 1
                if room < np.inf:
                    cost, work = 0.0, work + depth
                    for step in range(depth):
                        f, low, high = path[step, 0], path[step, 1], path[step, 2]
                        if box[f, 0] == low and box[f, 1] == high:
                            cost += costs[min(max(box[f, 2], low), high)]
                    node = node if cost <= room else -1
            if node < 0:
                break

        start, floor = count, -1
        for leaf in range(first, numbered):
            if worths[leaf] > worst:
                listed[count], count = leaf, count + 1
            else:
                floor = leaf
        gap = count - start
        while gap > 1:  # Shell's sort, which compiles far sooner than NumPy's.
            gap = max(gap // 3, 1)
            for place in range(start + gap, count):
                leaf = listed[place]
                while place - gap >= start and worths[listed[place - gap]] < worths[leaf]:
                    listed[place], place = listed[place - gap], place - gap
                listed[place] = leaf
        bound += worths[listed[start]] if count > start else worst
        if count > start:  # Every point gets the worst value, so one leaf with no sides will do.
            listed[count], leaves[floor, 2], count = floor, leaves[floor, 1], count + 1
    desk.spent[0] += 3 * work
    return count, bound


@inner_kernel
def _sift(
    start: int, end: int, target: int, slack: int, room: float, desk: Desk
) -> tuple[int, int]:
    """Copy the leaves that can still matter in the box. Returns the copy's end, and the slack."""
    costs, box, worths, listed = desk.costs, desk.box, desk.worths, desk.listed
    leaves, sides, place, work = desk.leaves, desk.sides, start, 0
    while place < end:
        tree, top, first, closed = leaves[listed[place], 0], worths[listed[place]], target, False
        while place < end and leaves[listed[place], 0] == tree:
            leaf, place = listed[place], place + 1
            if closed or top - worths[leaf] > slack:
                continue
            cost, meets, covers, work = 0.0, True, True, work + 2
            for side in range(leaves[leaf, 1], leaves[leaf, 2]):
                f, low, high = sides[side, 0], sides[side, 1], sides[side, 2]
                meets &= (low <= box[f, 1]) & (high >= box[f, 0])
                covers &= (low <= box[f, 0]) & (high >= box[f, 1])
                if room < np.inf:
                    cost += costs[min(max(box[f, 2], low), high)] - costs[box[f, 2]]
            if not meets or cost > room:
                continue
            if target == first:
                slack, top = slack - (top - worths[leaf]), worths[leaf]
            closed = covers
            if target > first or not covers:  # Or else the tree is settled.
                listed[target], target = leaf, target + 1
        if target == first and not closed:
            slack = -1
            break
    desk.spent[0] += work + place - start
    return target, slack


@inner_kernel
def _wins(start: int, end: int, slack: int, desk: Desk) -> bool:
    """Whether the listed leaves that hold the desk's point lose no more than the slack."""
    point, worths, leaves, sides, listed = (
        desk.point,
        desk.worths,
        desk.leaves,
        desk.sides,
        desk.listed,
    )
    place = start
    while place < end and slack >= 0:
        tree, top, loss = leaves[listed[place], 0], worths[listed[place]], -1
        while place < end and leaves[listed[place], 0] == tree:
            leaf, place, holds = listed[place], place + 1, loss < 0
            for side in range(leaves[leaf, 1], leaves[leaf, 2] if holds else leaves[leaf, 1]):
                cell = point[sides[side, 0]]
                holds &= (sides[side, 1] <= cell) & (cell <= sides[side, 2])
            loss = top - worths[leaf] if holds else loss
        slack = slack - loss if loss >= 0 else -1
    desk.spent[0] += place - start
    return slack >= 0


@inner_kernel
def _add_regrets(start: int, end: int, slack: int, desk: Desk) -> None:
    """Note at each cell what is lost below it and above it, and how many best leaves end there."""
    box, worths, leaves, sides, listed = desk.box, desk.worths, desk.leaves, desk.sides, desk.listed
    regrets, marks, unmet = desk.regrets, desk.marks, desk.path
    place, work = start, 0
    while place < end:
        best, count = listed[place], 0
        for side in range(leaves[best, 1], leaves[best, 2]):
            f = sides[side, 0]
            low, high = max(sides[side, 1], box[f, 0]), min(sides[side, 2], box[f, 1])
            if low > box[f, 0] or high < box[f, 1]:
                unmet[count, 0], unmet[count, 1], unmet[count, 2] = f, low, high
                unmet[count, 3], unmet[count, 4], count, marks[f, 0] = 0, 0, count + 1, 1
                regrets[low, 2] += low > box[f, 0]
                regrets[high, 3] += high < box[f, 1]
        while count:  # Go down the leaves until those so far span each of these features.
            place += 1
            leaf, loss = -2, slack + 1
            if place < end and leaves[listed[place], 0] == leaves[best, 0]:
                leaf = listed[place]
                loss = min(worths[best] - worths[leaf], loss)
                for side in range(leaves[leaf, 1], leaves[leaf, 2]):
                    f = sides[side, 0]
                    marks[f, 1], marks[f, 2], marks[f, 3] = leaf, sides[side, 1], sides[side, 2]
            work += 4 + count
            for n in range(count - 1, -1, -1):
                f = unmet[n, 0]
                low, high = box[f, 0], box[f, 1]
                if marks[f, 1] == leaf:
                    low, high = max(low, marks[f, 2]), min(high, marks[f, 3])
                if low < unmet[n, 1]:
                    regrets[unmet[n, 1], 0] += loss - unmet[n, 3]
                    unmet[n, 1], unmet[n, 3] = low, loss
                if high > unmet[n, 2]:
                    regrets[unmet[n, 2], 1] += loss - unmet[n, 4]
                    unmet[n, 2], unmet[n, 4] = high, loss
                if unmet[n, 1] == box[f, 0] and unmet[n, 2] == box[f, 1]:
                    count -= 1
                    for column in range(5):
                        unmet[n, column] = unmet[count, column]
        while place < end and leaves[listed[place], 0] == leaves[best, 0]:
            place += 1
    desk.spent[0] += work + end - start


@inner_kernel
def _trim_and_choose(width: int, slack: int, room: float, desk: Desk) -> tuple[int, int, bool, int]:
    """Trim the box by its regrets, and move the desk's point to where they are least.

    Returns a feature (or -1) and the last cell of its lower half, whether that half looks better,
    and how many cells were trimmed (or -1 if nothing is left).
    """
    costs, box, regrets, marks = desk.costs, desk.box, desk.regrets, desk.marks
    chosen, cut, lower_first, best, trimmed, empty = -1, 0, True, 0.0, 0, False
    vote, price = VOTE * (slack + 1.0), PRICE * (slack + 1.0) / room if room > 0 else 0.0
    for n in range(width):
        f = desk.active[n]
        if not marks[f, 0]:
            continue
        marks[f, 0], first, last, near = 0, box[f, 0], box[f, 1], box[f, 2]
        desk.spent[0] += 2 * (last - first) + 4
        below, below_votes, above, above_votes, low, high = 0, 0, 0, 0, last + 1, first - 1
        for cell in range(last, first - 1, -1):
            regrets[cell, 0], below = below, below + regrets[cell, 0]
            regrets[cell, 2], below_votes = below_votes, below_votes + regrets[cell, 2]
        least = slack
        for cell in range(first, last + 1):
            regrets[cell, 1], above = above, above + regrets[cell, 1]
            regrets[cell, 3], above_votes = above_votes, above_votes + regrets[cell, 3]
            if regrets[cell, 0] + regrets[cell, 1] <= slack:
                low, high = min(low, cell), cell
                if regrets[cell, 0] + regrets[cell, 1] <= least:  # Of equals, the nearest.
                    least, desk.point[f] = (
                        regrets[cell, 0] + regrets[cell, 1] - (cell >= near),
                        cell,
                    )
        for cell in range(low, high):
            down = regrets[cell, 0] + vote * regrets[cell, 2]
            up = regrets[cell + 1, 1] + vote * regrets[cell + 1, 3]
            if down + up > 0:
                down += price * (costs[min(near, cell)] - costs[near])
                up += price * (costs[max(near, cell + 1)] - costs[near])
                merit = (down + vote * BASE) * (up + vote * BASE)
                if merit > best:
                    chosen, cut, lower_first, best = f, cell, down < up, merit
        for cell in range(first, last + 1):
            regrets[cell, 0] = regrets[cell, 1] = regrets[cell, 2] = regrets[cell, 3] = 0
        empty |= low > high
        box[f, 0], box[f, 1], trimmed = low, high, trimmed + (low - first) + (last - high)
    return chosen, cut, lower_first, -1 if empty else trimmed


@inner_kernel
def _afford(
    width: int, home: Indices, adds_up: bool, radius: float, desk: Desk
) -> tuple[float, float]:
    """Draw the box in to what the radius affords. Returns its cost, and what a leaf may add."""
    costs, box, active, cost = desk.costs, desk.box, desk.active, 0.0
    for n in range(width):
        f = active[n]
        box[f, 2] = desk.point[f] = min(max(home[f], box[f, 0]), box[f, 1])
        cost = cost + costs[box[f, 2]] if adds_up else max(cost, costs[box[f, 2]])
    for n in range(width if cost <= radius else 0):
        f = active[n]
        most = costs[box[f, 2]] + (radius - cost) if adds_up else radius
        while costs[box[f, 0]] > most:
            box[f, 0] += 1
        while costs[box[f, 1]] > most:
            box[f, 1] -= 1
    desk.spent[0] += 2 * width
    return cost, radius - cost if adds_up else np.inf


@inner_kernel
def _fingerprint(sums: Sums, leaves: Indices, own: int, rival: int) -> int:
    mixed = own * len(sums.heads) + rival
    for tree in range(len(leaves)):
        lead = _lead(sums.bits, leaves[tree], sums.columns[tree, own], sums.columns[tree, rival])
        mixed = (mixed ^ (mixed >> 29) ^ lead) * 0x2545F4914F6CDD1D + 1
    return mixed | 1


Model = tuple[Cells, Tests, Nodes, Sums]
Answers = tuple[Floats, Floats, Indices, Array]
"""For each row: a lower bound, and its example's cost, cells and fingerprint."""


@inner_kernel
def _keep(
    model: Model, asked: Questions, row: int, rival: int, cost: float, answers: Answers, desk: Desk
) -> bool:
    """Make the desk's point the row's example, unless the model has turned its leaves down."""
    _leaves_at(model[0], model[1], model[2], desk.point, asked.inputs[row], desk.reached)
    mark = _fingerprint(model[3], desk.reached, asked.owns[row], rival)
    for known in asked.excluded[row]:
        if known == mark:
            return False
    for f in range(len(desk.point)):
        answers[2][row, f] = desk.point[f]
    answers[1][row], answers[3][row] = cost, mark
    return True


@inner_kernel
def _decide(
    model: Model,
    asked: Questions,
    row: int,
    rival: int,
    order: float,
    radius: float,
    near: float,
    limit: int,
    answers: Answers,
    desk: Desk,
) -> int:
    """Search the open box. After an example that costs at most `near`, go on for nearer ones."""
    cells, tests, nodes, sums = model
    box, marks, active, listed, stack = desk.box, desk.marks, desk.active, desk.listed, desk.stack
    own, home, inputs, adds_up = (
        asked.owns[row],
        asked.homes[row],
        asked.inputs[row],
        order < np.inf,
    )
    end, bound = _list_leaves(
        cells, tests, nodes, sums, inputs, own, rival, radius if adds_up else np.inf, limit, desk
    )
    if end < 0:
        return RAN_OUT
    slack, width = bound + sums.heads[own, rival] - asked.demands[row], 0
    if slack < 0:
        return REFUTED
    for place in range(end):
        for side in range(desk.leaves[listed[place], 1], desk.leaves[listed[place], 2]):
            marks[desk.sides[side, 0], 0] = 1
    for f in range(len(box)):
        if marks[f, 0]:
            active[width], width = f, width + 1
        marks[f, 0], marks[f, 1], desk.point[f] = 0, -1, home[f]

    start, target, pending = 0, 0, 0
    while True:
        if (
            desk.spent[0] > limit
            or pending == MOST_DEPTH
            or target + end - start + 2 * width > MOST_LISTED
        ):
            return RAN_OUT
        cost, room = _afford(width, home, adds_up, radius, desk)
        if cost <= radius:
            end, slack = _sift(start, end, target, slack, room, desk)
            start, f, cut, lower_first, trimmed = target, -1, 0, True, -1
            won = _wins(start, end, slack, desk) and _keep(
                model, asked, row, rival, cost, answers, desk
            )
            if slack >= 0 and not won:
                _add_regrets(start, end, slack, desk)
                f, cut, lower_first, trimmed = _trim_and_choose(width, slack, room, desk)
                cost = 0.0
                for n in range(width):
                    part = desk.costs[desk.point[active[n]]]
                    cost = cost + part if adds_up else max(cost, part)
                won = trimmed >= 0 and cost <= radius and _wins(start, end, slack, desk)
                won = won and _keep(model, asked, row, rival, cost, answers, desk)
            if won and not 0 < cost <= near:
                return FOUND
            radius = cost * NEARER if won else radius
            if trimmed >= 0 and f >= 0:
                for n in range(width):
                    listed[end + 2 * n], listed[end + 2 * n + 1] = (
                        box[active[n], 0],
                        box[active[n], 1],
                    )
                later, side = cut + 1 if lower_first else cut, 0 if lower_first else 1
                stack[pending, 0], stack[pending, 1], stack[pending, 2] = start, end, slack
                stack[pending, 3], stack[pending, 4], stack[pending, 5] = f, side, later
                box[f, 1 - side] = cut if lower_first else cut + 1
                target, pending = end + 2 * width, pending + 1
                continue
            if trimmed > 0 or (won and trimmed == 0):
                continue
        if not pending:
            return REFUTED
        pending -= 1
        start, end, slack, target = (
            stack[pending, 0],
            stack[pending, 1],
            stack[pending, 2],
            stack[pending, 0],
        )
        for n in range(width):
            box[active[n], 0], box[active[n], 1] = listed[end + 2 * n], listed[end + 2 * n + 1]
        box[stack[pending, 3], stack[pending, 4]] = stack[pending, 5]


@kernel
def search(
    model: Model,
    asked: Questions,
    rows: Indices,
    order: float,
    radii: Floats,
    works: tuple[int, int],
    answers: Answers,
    desk: Desk,
) -> None:
    """Settle each row at the radii, then close its bracket, and last dive for a better example.

    `works` are the limits for each of the radii, and for closing the bracket.
    """
    lows = np.empty(asked.rivals.shape[1])
    for row in rows:
        for n in range(len(lows)):
            lows[n] = 0.0
        low, best, stuck, left, dives, roomy = 0.0, np.inf, np.inf, works[1], 0, False
        answers[1][row] = np.inf
        for turn in range(len(radii) + MOST_TURNS):
            closing = False
            if turn < len(radii):
                radius, work = _power(radii[turn], order), works[0]
                if not low <= radius < min(best, stuck):
                    continue
            elif left > 0 and low < stuck * CLOSE:
                radius, work, closing = min(best, stuck), left // 2, True
                if radius == np.inf:
                    radius = np.inf if roomy else _power(2 * _root(low, order), order)
                    radius = max(radius, _power(radii[0], order))
                elif best <= stuck and best <= low / CLOSE:
                    radius, work = best * NEARER, left
                else:
                    radius = _power((_root(low, order) + _root(radius, order)) / 2, order)
            elif dives < DIVES:
                dives, work = dives + 1, works[1] // (2 * DIVES)
                stuck = low if stuck >= best else stuck
                if best < np.inf:
                    radius = _power((_root(stuck, order) + _root(best, order)) / 2, order)
                else:
                    radius = np.inf if dives == DIVES else _power(2 * _root(stuck, order), order)
            else:
                break
            radius = np.floor(radius) if order == 0 else radius
            near = low / CLOSE if closing else 0.0
            began, before, ran_out = desk.spent[0], best, False
            for n in range(len(lows)):
                radius = min(radius, best * NEARER)
                if lows[n] > radius:
                    continue
                # After one rival has outlasted the work, only an example can still come of it.
                limit = (
                    began + work
                    if turn >= len(radii)
                    else desk.spent[0] + work // (1 + 31 * ran_out)
                )
                if desk.spent[0] > limit:
                    ran_out = True
                    break
                least, beyond = _open_box(model[0], asked, row, order, radius, desk)
                outcome = _decide(
                    model,
                    asked,
                    row,
                    asked.rivals[row, n],
                    order,
                    radius,
                    near,
                    limit,
                    answers,
                    desk,
                )
                improved, best, roomy = answers[1][row] < best, answers[1][row], beyond == np.inf
                if outcome == FOUND:
                    break
                if outcome == RAN_OUT:
                    ran_out = True
                elif improved or radius >= best * NEARER:
                    lows[n] = best
                elif order == np.inf or least == np.inf or radius == np.inf:
                    lows[n] = beyond
                else:
                    lows[n] = np.floor(radius) + 1 if order == 0 else radius
            low = best
            for bound in lows:
                low = min(low, bound)
            if low >= best:
                break
            if ran_out and best == before:
                stuck = radius
            left -= desk.spent[0] - began if closing else 0
        answers[0][row] = _root(low, order)
