"""What every family learns from, and what it hands back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from zlib import crc32

import numpy as np

from isoperim.commands.ceiling.cores import Fitted
from isoperim.data.labels import row_weights
from isoperim.geometry.metrics import Room
from isoperim.models.front import Front, Reach
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.threads import block_rows, blocks, checkpoint
from isoperim.threat.applied import Threat

MARGIN = 1 + 1e-4
"""Training reaches this much beyond eps, as the proof does by less, so that no cut lies between."""
WIDE = 100
"""Rows with more values are like images: there is more to learn than Python's overhead to bear."""
SHIFTED, SHIFTING_EPOCHS, SHIFTED_SIDE = 0.3, 20, 16
"""The share of images that are moved, after how many passes, and from what size."""


@dataclass(frozen=True, eq=False)
class Batch:
    inputs: Array
    room: Room
    """As `Reach.room` gives it."""
    codes: Indices
    weights: Array

    def __getitem__(self, which: slice | Indices) -> Batch:
        room = self.room[0][which], self.room[1][which]
        return Batch(self.inputs[which], room, self.codes[which], self.weights[which])


@dataclass(frozen=True, eq=False)
class Lesson:
    rows: Array
    """Stored rows, in random order. None of them is held out."""
    shape: tuple[int, ...]
    codes: Indices
    classes: int
    balanced: bool
    threat: Threat
    eps: float
    effort: float
    seed: int

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | Array) -> Lesson:
        return replace(self, rows=self.rows[which], codes=self.codes[which])

    @property
    def wide(self) -> bool:
        return bool(self.rows.shape[1] > WIDE)

    @cached_property
    def weights(self) -> Floats:
        return row_weights(self.codes, self.balanced)

    @cached_property
    def shares(self) -> Floats:
        """Each class's share of the weight, kept above 0."""
        return (np.bincount(self.codes, self.weights, self.classes) + 1e-3) / len(self)

    def random(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, crc32(purpose.encode())])

    def reach(self, front: Front) -> Reach:
        return Reach(front, self.threat, self.eps * MARGIN)

    def steps(self, usual: float, most_epochs: float, size: int) -> int:
        """`usual` steps, or fewer where they would pass over the rows too often, by the effort."""
        return max(8, round(self.effort * min(usual, most_epochs * max(len(self) / size, 1))))

    def draws(self, size: int, purpose: str) -> Iterator[tuple[Indices, Array]]:
        """Row numbers and weights without end, `size` at a time. Rare classes come oftener."""
        random, chances = self.random(purpose), np.sqrt(row_weights(self.codes, True))
        chances /= chances.mean()
        weights, waiting = (self.weights / chances).astype(np.float32), np.empty(0, np.intp)
        while True:
            counts = (chances + random.random(len(self))).astype(np.intp)
            waiting = np.r_[waiting, random.permutation(np.arange(len(self)).repeat(counts))]
            while len(waiting) >= size:
                yield waiting[:size], weights[waiting[:size]]
                waiting = waiting[size:]

    def batches(self, reach: Reach, size: int, purpose: str, steps: int) -> Iterator[Batch]:
        """In float32, without end. Narrow rows are prepared many batches at a time.

        If `steps` of them would pass over images often enough to learn them by heart, some are
        moved by a pixel.
        """
        random = self.random(f"{purpose} shifts")
        shifts = self._shifts() if steps * size > SHIFTING_EPOCHS * len(self) else []
        together = int(np.clip(block_rows(len(reach.rates)) // (8 * size), 1, 32))
        for numbers, weights in self.draws(size * together, purpose):
            checkpoint()
            rows = self.rows[numbers]
            lots = random.random(len(rows)) * len(shifts) // SHIFTED
            for lot, sources in enumerate(shifts):
                rows[lots == lot] = rows[lots == lot][:, sources]
            inputs = reach.front(rows, np.float32)
            prepared = Batch(inputs, reach.room(rows, inputs), self.codes[numbers], weights)
            yield from (prepared[part] for part in blocks(len(numbers), size))

    def _shifts(self) -> list[Indices]:
        """For each of four directions, where a moved image's values come from."""
        axes = np.flatnonzero(np.array(self.shape) >= SHIFTED_SIDE)
        if len(axes) != 2 or self.threat.levels.any():
            return []
        numbers = np.arange(self.rows.shape[1]).reshape(self.shape)
        return [
            numbers.take(np.arange(self.shape[axis]) + way, axis, mode="clip").ravel()
            for axis in axes
            for way in (-1, 1)
        ]


Recipe = Callable[[Lesson], Fitted]
