"""Generation of probe points that cover every reachable leaf and both sides of every split.

A *position* is one end of a cell: `2 * cell` for its lowest value, `2 * cell + 1` for its highest.
A *target* is a node, with the position that its feature must have on arrival. Each probe claims a
pending target in one tree, then any compatible ones in the following trees.

A feature that cannot change keeps the row's value. Such a value is a target whenever it is a new
category for the node, or is nearer to the node's threshold than all values claimed before.
"""

from typing import NamedTuple

import numpy as np

from isoperim.proofs.trees.branching import FIXED, LEAF, Cells, Nodes, Tests, goes_left
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.jit import inner_kernel, kernel

MISSING = -1
"""The position of a missing value, and of the one target of a leaf."""
UNCHANGED = -1
"""In a probe, a feature that keeps the row's value."""
MAX_CONSECUTIVE_MISSES = 8
"""A probe is complete after so many trees in a row have no compatible target."""


class Coverage(NamedTuple):
    target_starts: Indices
    """The first target of each node."""
    positions: Indices
    """Of each target. For a category set on a fixed input, it is a category code."""
    is_pending: Array
    parents: Indices
    pending_counts: Indices
    """For each subtree. A split on a fixed input counts as pending forever."""
    nearest_values: Floats
    """For a split on a fixed input, the claimed values nearest to its threshold on each side."""
    exhausted_for: Indices
    """The last row for which each subtree was found to have no reachable target."""


class ProbeBox(NamedTuple):
    """The positions that the probe under construction can still take."""

    bounds: Indices
    """The first and last position of each feature."""
    exclusion_counts: Indices
    """For each cell, the number of splits on the probe's paths that exclude it."""
    stack: Indices
    """For each depth of the search: a node, its next child, and its feature's earlier bounds."""


def create_coverage(cells: Cells, tests: Tests, nodes: Nodes, has_missing: Array) -> Coverage:
    """All targets, pending. `has_missing` tells which of `cells.features` can be missing."""
    features, last_left, ways_offsets = (nodes.table[:, n].astype(np.intp) for n in (0, 1, 4))
    node_count = len(features)
    missing_nodes = np.flatnonzero(np.r_[has_missing, True, True][features])  # LEAF and FIXED too.
    cut_nodes = np.flatnonzero((features >= 0) & (ways_offsets < 0))
    targets = [
        (missing_nodes, np.full(len(missing_nodes), MISSING)),
        (cut_nodes, 2 * last_left[cut_nodes] + 1),
        (cut_nodes, 2 * last_left[cut_nodes] + 2),
    ]
    # A node with a direction for each cell: every category, or the ends where the direction flips.
    table_nodes = np.flatnonzero(ways_offsets >= 0)
    way_nodes, cell_offsets = _expand_nodes(
        table_nodes, np.diff(cells.starts)[features[table_nodes]]
    )
    way_positions = 2 * (cells.starts[features[way_nodes]] + cell_offsets)
    is_category = cells.coded[features[way_nodes]]
    is_flip = ~is_category & (cell_offsets > 0) & (nodes.ways != np.roll(nodes.ways, 1))
    targets += [
        (way_nodes[is_category | is_flip], way_positions[is_category | is_flip]),
        (way_nodes[is_flip], way_positions[is_flip] - 1),
    ]
    fixed_nodes = np.flatnonzero(features == FIXED)
    targets.append(_expand_nodes(fixed_nodes, np.diff(tests.set_starts)[fixed_nodes]))
    target_nodes, positions = map(np.concatenate, zip(*targets, strict=True))
    is_valid = (positions != MISSING) | (np.arange(len(positions)) < len(missing_nodes))
    target_nodes, positions = target_nodes[is_valid], positions[is_valid]

    counts = np.bincount(target_nodes, minlength=node_count)
    parents, pending_counts = _accumulate_subtrees(nodes, counts + (features == FIXED))
    return Coverage(
        np.r_[0, counts.cumsum()],
        positions[np.argsort(target_nodes, kind="stable")],
        np.ones(len(positions), bool),
        parents,
        pending_counts,
        np.tile([-np.inf, np.inf], (node_count, 1)),
        np.full(node_count, -1),
    )


def create_probe_box(cells: Cells, nodes: Nodes) -> ProbeBox:
    max_tree_size = np.diff(nodes.roots, append=len(nodes.table)).max()
    return ProbeBox(
        np.column_stack([2 * cells.starts[:-1], 2 * cells.starts[1:] - 1]),
        np.zeros(len(cells.lows), np.intp),
        np.zeros((max_tree_size + 1, 4), np.intp),
    )


def _expand_nodes(node_indices: Indices, counts: Indices) -> tuple[Indices, Indices]:
    """Each node repeated `count` times, and the index of each repetition."""
    offsets = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    return node_indices.repeat(counts), offsets


def _accumulate_subtrees(nodes: Nodes, counts: Indices) -> tuple[Indices, Indices]:
    """Each node's parent, or -1, and the sum of `counts` over its subtree."""
    parents, totals = np.full(len(counts), -1), counts.copy()
    levels, level = [], nodes.roots
    while (splits := level[nodes.table[level, 0] != LEAF]).size:
        children = nodes.table[splits, 2:4]
        parents[children] = splits[:, None]
        levels.append((splits, children))
        level = children.ravel()
    for splits, children in reversed(levels):
        totals[splits] += totals[children].sum(axis=1)
    return parents, totals


@inner_kernel
def _claim_node_target(
    tests: Tests,
    coverage: Coverage,
    box: ProbeBox,
    node: int,
    feature: int,
    is_movable: bool,
    inputs: Floats,
) -> bool:
    """Claim one target of `node` that the box allows, and restrict the box to it."""
    first, last = MISSING, MISSING
    if is_movable:
        first, last = box.bounds[feature, 0], box.bounds[feature, 1]
    elif feature == FIXED:
        value = inputs[tests.inputs[node]]
        if 0 <= value < tests.set_starts[node + 1] - tests.set_starts[node]:
            first = last = int(value)
        elif not (np.isnan(value) or (value == 0 and tests.zero_is_missing[node])):
            nearest = coverage.nearest_values
            is_nearer = nearest[node, 0] < value < nearest[node, 1]
            if is_nearer:
                nearest[node, 0 if value <= tests.thresholds[node] else 1] = value
            return bool(is_nearer)
    for target in range(coverage.target_starts[node], coverage.target_starts[node + 1]):
        position = coverage.positions[target]
        if not (coverage.is_pending[target] and first <= position <= last):
            continue
        if is_movable:
            if box.exclusion_counts[position // 2]:
                continue
            box.bounds[feature, 0] = box.bounds[feature, 1] = position
        coverage.is_pending[target] = False
        while node >= 0:
            coverage.pending_counts[node] -= 1
            node = coverage.parents[node]
        return True
    return False


@inner_kernel
def _exclude_cells(
    cells: Cells, nodes: Nodes, box: ProbeBox, node: int, is_left: bool, increment: np.intp
) -> None:
    """Add `increment` to the exclusion count of the box's cells that go to the other child.

    Callers pass it as `np.intp`, since Numba compiles the function again for each literal.
    """
    feature, ways_offset = nodes.table[node, 0], nodes.table[node, 4]
    if ways_offset >= 0:
        for cell in range(box.bounds[feature, 0] // 2, box.bounds[feature, 1] // 2 + 1):
            if nodes.ways[ways_offset + cell - cells.starts[feature]] != is_left:
                box.exclusion_counts[cell] += increment


@inner_kernel
def _claim_subtree_target(
    cells: Cells,
    tests: Tests,
    nodes: Nodes,
    coverage: Coverage,
    box: ProbeBox,
    origin_cells: Indices,
    inputs: Floats,
    root: int,
    row: int,
    is_unrestricted: bool,
) -> int:
    """Search depth-first for a target to claim. Returns its node, or -1 with the box restored."""
    table, stack, bounds, depth = nodes.table, box.stack, box.bounds, 0
    stack[0, 0], stack[0, 1] = root, 0
    while depth >= 0:
        node, side = stack[depth, 0], stack[depth, 1]
        feature = table[node, 0]
        is_movable = feature >= 0 and origin_cells[feature] >= 0
        if side == 0:
            if _claim_node_target(tests, coverage, box, node, feature, is_movable, inputs):
                return int(node)
            if is_movable:
                stack[depth, 2], stack[depth, 3] = bounds[feature, 0], bounds[feature, 1]
        elif is_movable:
            bounds[feature, 0], bounds[feature, 1] = stack[depth, 2], stack[depth, 3]
            _exclude_cells(cells, nodes, box, node, side == 1, np.intp(-1))
        if side == 2 or feature == LEAF:
            if is_unrestricted:
                coverage.exhausted_for[node] = row
            depth -= 1
            continue
        stack[depth, 1] = side + 1
        if is_movable:
            _exclude_cells(cells, nodes, box, node, side == 0, np.intp(1))
            first, last = bounds[feature, 0], bounds[feature, 1]
            if table[node, 4] < 0 and side == 0:
                last = min(last, 2 * table[node, 1] + 1)
            elif table[node, 4] < 0:
                first = max(first, 2 * table[node, 1] + 2)
            while first <= last and box.exclusion_counts[first // 2]:
                first += 1
            while first <= last and box.exclusion_counts[last // 2]:
                last -= 1
            bounds[feature, 0], bounds[feature, 1] = first, last
            is_reachable = first <= last
        else:
            is_reachable = goes_left(tests, node, inputs[tests.inputs[node]]) == (side == 0)
        child = table[node, 2 + side]
        if is_reachable and coverage.pending_counts[child] and coverage.exhausted_for[child] != row:
            depth += 1
            stack[depth, 0], stack[depth, 1] = child, 0
    return -1


@inner_kernel
def _emit_probe(
    cells: Cells, box: ProbeBox, origin_cells: Indices, has_exclusions: bool, positions: Indices
) -> None:
    """Write the box's point that is nearest to the row into `positions`, and reset the box."""
    for feature in range(len(positions)):
        cell, first, last = origin_cells[feature], box.bounds[feature, 0], box.bounds[feature, 1]
        if cell < 0 or (first <= 2 * cell < last and not box.exclusion_counts[cell]):
            positions[feature] = UNCHANGED
        else:
            positions[feature] = last if last <= 2 * cell else first
        box.bounds[feature, 0] = 2 * cells.starts[feature]
        box.bounds[feature, 1] = 2 * cells.starts[feature + 1] - 1
    if has_exclusions:
        for cell in range(len(box.exclusion_counts)):
            box.exclusion_counts[cell] = 0


@kernel
def generate_probes(
    cells: Cells,
    tests: Tests,
    nodes: Nodes,
    coverage: Coverage,
    box: ProbeBox,
    origin_cells: Indices,
    inputs: Floats,
    first_row: int,
    probe_rows: Indices,
    probe_positions: Indices,
) -> int:
    """Fill the two probe arrays, and return the probe count. If they are full, targets may remain.

    `origin_cells` and `inputs` describe the rows, of which those before `first_row` are skipped.
    """
    probe_count = 0
    for row in range(first_row, len(origin_cells)):
        row_cells, row_inputs, first_tree = origin_cells[row], inputs[row], 0
        while first_tree < len(nodes.roots) and probe_count < len(probe_rows):
            claim_count, miss_count = 0, 0
            for tree in range(first_tree, len(nodes.roots)):
                node = nodes.roots[tree]
                miss_count += 1
                while node >= 0:
                    node = _claim_subtree_target(
                        cells,
                        tests,
                        nodes,
                        coverage,
                        box,
                        row_cells,
                        row_inputs,
                        node,
                        row,
                        claim_count == 0,
                    )
                    if node >= 0:
                        claim_count, miss_count = claim_count + 1, 0
                if claim_count == 0:
                    first_tree = tree + 1
                elif miss_count == MAX_CONSECUTIVE_MISSES:
                    break
            if claim_count > 0:
                _emit_probe(
                    cells, box, row_cells, len(nodes.ways) > 0, probe_positions[probe_count]
                )
                probe_rows[probe_count] = row
                probe_count += 1
    return probe_count
