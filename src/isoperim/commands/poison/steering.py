"""An online, polynomial-time way into any likely enough event of a product space.

It follows MUCIO, of Etesami, Mahloujifar and Mahmoody, "Computational Concentration of Measure".
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from isoperim.support import checks
from isoperim.support.arrays import Array, Floats
from isoperim.support.errors import InputError

CANDIDATES = 8
LEAST_COMPLETIONS = 64


def completions_for(size: int, probability: float) -> int:
    """Twice 1 / (probability lambda^2), below which noise hides the gain that a push needs."""
    return max(LEAST_COMPLETIONS, math.ceil(2 / (probability * _gain(size, probability) ** 2)))


def steer(
    point: ArrayLike,
    member: Callable[[Array], ArrayLike],
    sample: Callable[[np.random.Generator, int], ArrayLike],
    *,
    probability: float,
    completions: int | None = None,
    max_changes: int | None = None,
    seed: int | np.random.Generator = 0,
) -> Array:
    """Change few coordinates of `point`, each without seeing the later ones, to enter an event.

    A coordinate takes its best value when that lifts the event's conditional probability by a
    factor exp(lambda), or when keeping it would lower it by as much; lambda is
    sqrt(2 ln(1 / probability) / n). With exact probabilities this always succeeds, within
    `theory.mucio_mean_budget` changes on average. They are estimated, so test the answer.

    Parameters
    ----------
    point : array
        n coordinates, drawn from the product distribution.
    member : callable
        Maps points of shape (k, n) to k truth values: which lie in the event.
    sample : callable
        Maps a generator and k to k points with independent coordinates.
    probability : float
        The event's probability, or an estimate.
    completions : int, optional
        How many random endings estimate each conditional probability.
    max_changes : int, optional
        A hard cap.
    seed : int or Generator, default 0
        Fixes the sampling.

    Examples
    --------
    >>> def bits(random, count):
    ...     return random.integers(2, size=(count, 5))
    >>> steer([1, 0, 0, 0, 1], lambda x: x[:, 2] == 1, bits, probability=0.5)
    array([1, 0, 1, 0, 1])
    """
    steered, random = np.array(point), np.random.default_rng(seed)
    if steered.ndim != 1 or not steered.size:
        raise InputError(f"The point has shape {steered.shape}; give one flat row of coordinates.")
    size, probability = len(steered), checks.fraction("probability", probability)
    if completions is None:
        completions = completions_for(size, probability)
    completions = checks.whole("completions", completions, 1)
    left = size if max_changes is None else checks.whole("max_changes", max_changes, 0)
    factor = math.exp(_gain(size, probability))

    for place in range(size):
        if not left:
            break
        points = np.asarray(sample(random, completions))
        if points.shape != (completions, size):
            raise InputError(f"sample gave shape {points.shape}; give {(completions, size)}.")
        steered = steered.astype(np.result_type(steered, points))
        points = points.astype(steered.dtype)
        values, weights = _candidates(points[:, place])
        points[:, :place], chances = steered[:place], {}
        for value in dict.fromkeys([steered[place], *values]):  # All share the same endings.
            points[:, place] = value
            chances[value] = np.count_nonzero(member(points))
        average = weights @ [chances[value] for value in values]
        best = max(chances, key=chances.__getitem__)
        push = chances[best] >= factor * average or chances[steered[place]] <= average / factor
        if average > 0 and push and best != steered[place]:
            steered[place], left = best, left - 1
    return steered


def _gain(size: int, probability: float) -> float:
    return math.sqrt(-2 * math.log(probability) / size)


def _candidates(draws: Array) -> tuple[Array, Floats]:
    """A coordinate's values with their frequencies: all if they are few, or else a few draws."""
    values, counts = np.unique(draws, return_counts=True)
    if len(values) > CANDIDATES:
        values, counts = np.unique(draws[:CANDIDATES], return_counts=True)
    return values, counts / counts.sum()
