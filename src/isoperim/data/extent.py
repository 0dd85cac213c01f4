"""What one pass over a data set tells: the range of its values, and which rows are equal."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from isoperim.data.dataset import Dataset
from isoperim.data.streams import visit
from isoperim.support.arrays import Array, Floats, Indices

MIN_INFERENCE_VALUES = 100
"""Fewer values than this are no evidence that other values cannot occur."""


@dataclass(frozen=True, eq=False)
class Extent:
    lows: Floats
    highs: Floats
    """Each feature's least and greatest stored value, the test split included."""
    keys: Array
    """A 64-bit hash of each row, those of the test split last."""
    gaps: Indices
    """How many of each feature's cells are missing. A feature with no value at all lies at 0."""

    @property
    def fingerprint(self) -> str:
        """Tells one data set from another. It is no defence against forgery."""
        return hashlib.sha256(self.keys.data).hexdigest()[:16]


def stored_dtype(dataset: Dataset) -> np.dtype[np.generic]:
    return np.result_type(*(part.rows.dtype for part in dataset.parts))


def extent_of(dataset: Dataset) -> Extent:
    lows, highs = np.full((2, dataset.rows.shape[1]), [[np.inf], [-np.inf]])
    keys, survey = [], partial(_survey, dtype=stored_dtype(dataset))
    gaps = np.zeros(len(lows), np.intp)
    for part in dataset.parts:
        for low, high, block_keys, missing in visit(part.rows, survey, "surveying"):
            np.fmin(lows, low, out=lows)
            np.fmax(highs, high, out=highs)
            keys.append(block_keys)
            gaps += missing
    lows, highs = np.where(lows <= highs, [lows, highs], 0)
    return Extent(lows, highs, np.concatenate(keys), gaps)


def holds_throughout(dataset: Dataset, test: Callable[[Array], bool]) -> bool:
    """Whether `test` passes on every block of rows. Its first rows alone usually settle a no."""
    return all(
        all(visit(rows, test, "checking", numbers))
        for rows in (part.rows for part in dataset.parts)
        for numbers in (np.arange(min(8, len(rows))), None)
    )


def whole_numbers(dataset: Dataset) -> bool:
    if stored_dtype(dataset).kind != "f":
        return True
    return holds_throughout(dataset, lambda block: np.array_equal(block, block.round()))


def whole_features(dataset: Dataset) -> Array:
    """Which features have only whole values, missing ones aside."""
    whole = np.ones(dataset.rows.shape[1], bool)

    def in_block(block: Array) -> Array:
        return np.asarray(~(np.abs(block - block.round()) > 0).any(axis=0))

    for rows in (part.rows for part in dataset.parts if part.rows.dtype.kind == "f"):
        for numbers in (np.arange(min(8, len(rows))), None):
            for found in visit(rows, in_block, "checking", numbers) if whole.any() else ():
                whole &= found
    return whole


def _survey(block: Array, dtype: np.dtype[np.generic]) -> tuple[Array, Array, Array, Array | int]:
    words = np.zeros((len(block), -(-block.shape[1] * dtype.itemsize // 8)), np.uint64)
    words.view(dtype)[:, : block.shape[1]] = block
    # Each word is mixed with its position, by the steps of the SplitMix64 generator.
    words += np.arange(1, words.shape[1] + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    words ^= words >> 30
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> 27
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> 31
    lows = block.min(axis=0)
    if not np.isnan(lows).any():
        return lows, block.max(axis=0), words.sum(axis=1), 0
    return np.fmin.reduce(block), np.fmax.reduce(block), words.sum(axis=1), np.isnan(block).sum(0)
