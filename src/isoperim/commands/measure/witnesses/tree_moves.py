"""Estimating, for many leaves at once, the cost of joining each to a tree at its best shift.

For a leaf g and a tree f, one table of joint counts #{f <= u, g <= v} gives the distribution of
max(f, g - shift) and of min(f, g - shift) at every shift, and for -g as well.
"""

import numpy as np

from isoperim.commands.measure.witnesses.task import Target
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.jit import kernel
from isoperim.support.threads import checkpoint, row_blocks

LEVELS = 40  # Scores and values are binned, so a move is judged from counts.
BINS = 64
SHIFTS = 40
RISKS = 7
MOVES = ((1, False), (1, True), (-1, False), (-1, True))
"""The leaf's sign, and whether the join is a union (a minimum) or an intersection."""


class LeafPool:
    """Leaves' values on the fitting rows, cut into even bins."""

    def __init__(self, values: Array) -> None:
        self.values = values
        sample = values[:, :2000].astype(float)  # Its range leaves out the farthest outliers.
        spans = np.ptp(sample, axis=1)
        self.widths = np.where(spans > 0, spans, 1) / (BINS - 1)
        self.lows = sample.min(axis=1) - self.widths / 2
        self.bins = np.empty(values.shape, np.uint8)
        self.below = np.zeros((len(values), BINS + 1), np.float32)
        for leaf, (low, width) in enumerate(zip(self.lows, self.widths, strict=True)):
            self.bins[leaf] = np.clip((values[leaf] - low) / width, 0, BINS - 1)
            self.below[leaf, 1:] = np.bincount(self.bins[leaf], minlength=BINS).cumsum()

    def moves(self, scores: Array, target: Target) -> tuple[Floats, Floats]:
        """Estimated costs and their shifts, each of shape (leaf, move)."""
        low, high = np.quantile(scores, [target.low / 2, min(2 * target.high, 1)])
        low, high = low - 0.1 * target.reach, high + 1.05 * target.reach
        spacing = float(high - low) / (LEVELS - 1) or 1.0
        levels = np.maximum(np.ceil((scores - low) / spacing), 0)
        rows = np.flatnonzero(levels < LEVELS)
        counts = np.linspace(target.low, target.high, RISKS) * len(scores)
        costs, starts = np.empty((2, len(self.bins), len(MOVES)))
        strides, reach = spacing / self.widths, target.reach / spacing
        levels = levels[rows].astype(np.intp)
        for part in row_blocks(len(self.bins), 1 + len(rows) // 16 + LEVELS * SHIFTS):
            checkpoint()
            leaves = self.bins[part], self.below[part], strides[part]
            _scan(*leaves, rows, levels, counts, reach, costs[part], starts[part])
        origins = np.c_[self.lows, -self.lows - BINS * self.widths].repeat(2, axis=1)
        # Shifts on a binary grid keep ties between grey levels exact in float32.
        grid = 2 ** np.floor(np.log2(spacing / 4))
        return costs, np.round((origins + starts * self.widths[:, None] - low) / grid) * grid


@kernel
def _scan(
    bins: Array,
    below: Array,
    strides: Floats,
    rows: Indices,
    levels: Indices,
    counts: Floats,
    reach: float,
    costs: Floats,
    starts: Floats,
) -> None:
    joint = np.empty((LEVELS, BINS + 1), np.float32)
    joined = np.empty((2, LEVELS))
    for leaf in range(len(bins)):
        _count_jointly(bins[leaf], rows, levels, joint)
        span = strides[leaf] * (LEVELS - 1)
        for move in range(4):
            costs[leaf, move], starts[leaf, move] = np.inf, 0
        for negated in range(2):
            for shift in range(SHIFTS):
                start = (BINS + span) * (shift + 0.5) / SHIFTS - span
                for level in range(LEVELS):
                    place = min(max(start + strides[leaf] * level, 1e-6), BINS - 1e-6)
                    place = BINS - place if negated else place
                    both, own = _between(joint[level], place), _between(below[leaf], place)
                    if negated:
                        both, own = joint[level, BINS] - both, below[leaf, BINS] - own
                    joined[0, level], joined[1, level] = both, joint[level, BINS] + own - both
                for union in range(2):
                    cost, move = _reached(joined[union], counts, reach), 2 * negated + union
                    if cost < costs[leaf, move]:
                        costs[leaf, move], starts[leaf, move] = cost, start


@kernel
def _count_jointly(bins: Array, rows: Indices, levels: Indices, joint: Array) -> None:
    joint.fill(0)
    for i in range(len(rows)):
        joint[levels[i], bins[rows[i]] + 1] += 1
    for level in range(LEVELS):
        running = 0.0
        for place in range(BINS + 1):
            running += joint[level, place]
            joint[level, place] = running + (joint[level - 1, place] if level else 0)


@kernel
def _between(values: Array, place: float) -> float:
    whole = int(place)
    value: float = values[whole] + (place - whole) * (values[whole + 1] - values[whole])
    return value


@kernel
def _reached(cumulative: Floats, counts: Floats, reach: float) -> float:
    """The rows within reach of regions of each size, added up; infinite if off the table."""
    total, level = 0.0, 0
    for count in counts:
        while level < LEVELS and cumulative[level] < count:
            level += 1
        if level == LEVELS:
            return np.inf
        edge = level + reach
        if level:
            edge -= (cumulative[level] - count) / (cumulative[level] - cumulative[level - 1])
        if edge >= LEVELS - 1:
            return np.inf
        total += _between(cumulative, edge)
    return total
