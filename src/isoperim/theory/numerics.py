"""Searches, sums and tails that broadcast. They need no SciPy module that is slow to import."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, betaln, expit

from isoperim.support.arrays import Array, Floats

_BATCH_VALUES = 1 << 16
FARTHEST = 1e100


def least_whole(holds: Callable[[Array], Array], high: Array) -> Array:
    """The least integer from 0 to `high` at which a monotone test holds, or else `high`."""
    low = np.full_like(high, -1)
    while np.any(unsettled := high - low > 1):
        middle = high - (high - low) // 2
        found = holds(middle)
        low, high = np.where(unsettled & ~found, middle, low), np.where(found, middle, high)
    return high


def least_length(holds: Callable[[Floats], Array], shape: tuple[int, ...]) -> Floats:
    """The least float from 0 up at which a monotone test holds, or else infinity."""
    high = np.ones(shape)
    while np.any(short := ~holds(high) & (high < FARTHEST)):
        high = np.where(short, 4 * high, high)
    # Floats from 0 up are ordered as their bit patterns are, so the search ends on the last bit.
    bits = least_whole(lambda bits: holds(np.asarray(bits).view(np.float64)), high.view(np.int64))
    return np.where(high < FARTHEST, bits.view(np.float64), np.inf)


def batches(count: int, shape: tuple[int, ...]) -> Iterator[Array]:
    """`range(count)` in pieces of bounded memory, each on an axis in front of `shape`."""
    step = max(1, _BATCH_VALUES // max(1, int(np.prod(shape))))
    for start in range(0, count, step):
        yield np.arange(start, min(start + step, count)).reshape(-1, *[1] * len(shape))


def integral(function: Callable[[Floats], Floats], low: Floats, high: Floats) -> Floats:
    """The integral of a function that is 0 or more, and may be unbounded at `low`.

    This is the tanh-sinh rule. An empty range gives 0, and a divergent integral infinity.

    >>> round(float(integral(lambda x: x**-0.5, np.array(0.0), np.array(4.0))), 12)
    4.0
    """
    steps, spacing = np.linspace(-4, 3.25, 233, retstep=True)
    stretched = np.pi * np.sinh(steps)
    nodes = expit(stretched)
    weights = spacing * np.pi * np.cosh(steps) * nodes * expit(-stretched)
    width = np.maximum(high - low, 0)
    total = sum(
        (weights[batch] * function(low + width * nodes[batch])).sum(axis=0)
        for batch in batches(len(nodes), np.shape(width))
    )
    diverges = weights[0] * function(low + width * nodes[0]) > 1e-9 * total
    return np.where(width > 0, np.where(diverges, np.inf, total * width), 0)


def log_betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Floats:
    """The logarithm of the regularised incomplete beta function, even where that underflows."""
    logarithm = np.asarray(np.log(betainc(a, b, x)))
    if np.any(deep := logarithm < -600):
        a, b, x = (np.broadcast_to(v, deep.shape)[deep].astype(np.float64) for v in (a, b, x))
        # The classical continued fraction, which needs few terms this far from the mean.
        tail = np.ones_like(x)
        for m in range(16, 0, -1):
            tail = 1 + m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)) / tail
            tail = (
                1 - (a + m - 1) * (a + b + m - 1) * x / ((a + 2 * m - 2) * (a + 2 * m - 1)) / tail
            )
        logarithm[deep] = a * np.log(x) + b * np.log1p(-x) - betaln(a, b) - np.log(a * tail)
    return logarithm
