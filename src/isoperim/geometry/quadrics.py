"""The exact signed l2 distance to the surface sum(curvatures z^2 + 2 linear z) + constant = 0.

Let g be that sum at z, and h half its gradient. By the S-lemma, the squared distance is the maximum
over m of the concave function m g - m^2 sum(h^2 / (1 + m curvatures)), where all the denominators
are positive. Keeping |m| below a limit is the same as giving the surface two more coordinates, of
slight opposite curvatures, so the answer is always a true distance, and always finite.
"""

import math

import numpy as np

from isoperim.support.arrays import Array, Floats
from isoperim.support.jit import summing_kernel

LARGEST_MULTIPLIER = 1e4  # Keeps the bracket finite where no curvature has that sign.
MOST_STEPS = 200


def signed_distances(
    points: Array, curvatures: Floats, linear: Floats, constant: float, tolerance: float
) -> tuple[Floats, Floats]:
    """Each point's distance, negative where g is, and the m that gives it.

    The nearest point of the surface is z - m h / (1 + m curvatures).
    """
    low = -1 / max(curvatures.max(), 1 / LARGEST_MULTIPLIER)
    high = 1 / max(-curvatures.min(), 1 / LARGEST_MULTIPLIER)
    distances, multipliers = np.empty((2, len(points)))
    arrays = (np.array(array, float, order="C") for array in (points, curvatures, linear))
    _solve(tuple(arrays), (constant, low, high, tolerance), distances, multipliers)
    return distances, multipliers


@summing_kernel
def _solve(
    arrays: tuple[Floats, ...], numbers: tuple[float, ...], distances: Floats, multipliers: Floats
) -> None:
    points, curvatures, linear = arrays
    constant, lowest, highest, tolerance = numbers
    squares = np.empty(len(linear))
    for row in range(len(points)):
        for k in range(len(linear)):
            h = curvatures[k] * points[row, k] + linear[k]
            squares[k] = h * h
        g = constant
        for k in range(len(linear)):  # Apart from the loop above: see `summing_kernel`.
            g += (curvatures[k] * points[row, k] + 2 * linear[k]) * points[row, k]
        low, high = (0.0, highest * (1 - 1e-14)) if g > 0 else (lowest * (1 - 1e-14), 0.0)
        m, best = 0.0, 0.0
        for _ in range(MOST_STEPS):  # Newton's method, kept inside a shrinking bracket.
            first, second, third = 0.0, 0.0, 0.0
            for k in range(len(linear)):
                inverse = 1 / (1 + m * curvatures[k])
                term = squares[k] * inverse
                first += term
                second += term * inverse
                third += term * inverse * inverse
            best, slope = max(best, m * (g - m * first)), g - m * (first + second)
            low, high = (m, high) if slope > 0 else (low, m)
            # By concavity, the maximum is no more than this above the value here.
            if abs(slope) * (high - low) <= tolerance * best:
                break
            step = m + slope / (2 * third + 1e-300)
            if abs(step - m) <= tolerance * min(abs(m), 1.0):
                break
            m = step if low < step < high else (low + high) / 2
        distances[row], multipliers[row] = math.copysign(math.sqrt(best), g), m
