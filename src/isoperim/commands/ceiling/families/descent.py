"""The loss and the optimiser that the families share."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from isoperim.support.adam import Adam
from isoperim.support.arrays import Array, Indices
from isoperim.support.progress import progress

WARMING, COOLING, HARDENING = 0.02, 0.6, 0.3
"""Shares of the steps: the rate rises at first and falls at last, and the loss turns between."""


@dataclass(frozen=True)
class Stage:
    rate: float
    reach: float
    """The share of the attack that is trained against."""
    hardness: float
    """0 for cross-entropy; 1 for a sigmoid, which gives up on hopeless rows as a count does."""


@dataclass(frozen=True)
class Course:
    steps: int
    rate: float
    ramp: float
    """The share of the steps over which the attack grows to its full size."""
    hardness: float

    def stages[Item](self, batches: Iterable[Item]) -> Iterator[tuple[Stage, Item]]:
        for number, batch in zip(progress(range(self.steps), "training"), batches, strict=False):
            done = (number + 0.5) / self.steps
            rate = self.rate * min(1, done / WARMING, (1 - done) / COOLING)
            turned = min(max((done - self.ramp) / HARDENING, 0), 1)
            yield Stage(rate, min(1, done / self.ramp), self.hardness * turned), batch


def loss_slopes(scores: Array, own: Indices, weights: Array, hardness: float) -> Array:
    """The gradient of the weighted sum of (1 - p^q) / q, for p the softmax at `own` and q hardness.

    This is the generalised cross-entropy of Zhang and Sabuncu (2018).

    >>> loss_slopes(np.zeros((1, 2)), np.array([0]), np.ones(1), hardness=1)
    array([[-0.25,  0.25]])
    """
    chances = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -30))
    chances /= chances.sum(axis=1, keepdims=True)
    places = np.arange(len(own)), own
    weights = weights * chances[places] ** hardness
    chances[places] -= 1
    return np.asarray(chances * weights[:, None])


class Parameters:
    """Float32 copies of some arrays and their slopes, each in one block of memory for Adam."""

    def __init__(self, arrays: list[Array]) -> None:
        values = np.concatenate([own.ravel() for own in arrays], dtype=np.float32)
        self._slopes, self._adam = np.zeros_like(values), Adam(values, 1.0)
        ends = np.cumsum([own.size for own in arrays])
        self.values: list[Array]
        self.slopes: list[Array]
        self.values, self.slopes = (
            [part.reshape(a.shape) for part, a in zip(np.split(flat, ends), arrays, strict=False)]
            for flat in (values, self._slopes)
        )

    def step(self, rate: float) -> None:
        """Move `values` against `slopes`."""
        self._slopes += 1e-15  # Averages that decay to nothing would turn subnormal, and slow.
        self._adam.step(self._slopes, rate)
