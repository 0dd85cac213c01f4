"""The steepest step within both a Euclidean ball and a box."""

import numpy as np

from isoperim.support.arrays import Array
from isoperim.support.jit import kernel, summing_kernel


@summing_kernel
def _spent(slopes: Array, lows: Array, highs: Array, level: float) -> tuple[float, float, int]:
    """At a level: the squares of the steps that are stuck, those of the other slopes, a count."""
    zero = slopes.dtype.type(0)
    stuck, free, count = zero, zero, np.int32(0)
    for n in range(len(slopes)):
        slope, low, high = slopes[n], lows[n], highs[n]
        limit = high if slope > 0 else -low
        full = level * abs(slope) >= limit
        stuck += limit * limit if full else zero
        free += zero if full else slope * slope
        count = np.int32(count + full)
    return stuck, free, count  # type: ignore[return-value]


@kernel
def fill_ball(slopes: Array, lows: Array, highs: Array, radius: float, steps: Array) -> None:
    """`slopes` has several rows for each row of the box. `radius` is in their precision.

    The step is level * slopes, cut to the box. Its squared length is concave and piecewise linear
    in the squared level, so Newton's method rises to the radius in a few passes and stops there.
    """
    kind = slopes.dtype.type
    huge = np.finfo(slopes.dtype).max
    for row in range(len(slopes)):
        low, high = lows[row], highs[row]
        for place in range(slopes.shape[1]):
            own, step, level, before = slopes[row, place], steps[row, place], kind(0), -1
            while True:
                stuck, free, count = _spent(own, low, high, level)
                if count <= before or not free:
                    break
                spare = max(radius * radius - stuck, kind(0))
                level, before = max(level, min(np.sqrt(spare) / np.sqrt(free), huge)), count
            for n in range(len(own)):
                step[n] = min(max(level * own[n], low[n]), high[n])
