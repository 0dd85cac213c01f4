"""What follows a classifier's front: from its inputs to a score for each class."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from isoperim.models.forests.ensemble import Ensemble, Splits
from isoperim.models.front import Front
from isoperim.models.networks.builder import Builder, Window
from isoperim.models.networks.network import Network
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.threads import parallel_map, row_blocks


class Core(ABC):
    """The class with the highest score wins, and of equals the first."""

    @property
    @abstractmethod
    def width(self) -> int:
        """About how many numbers the work on one row holds."""

    @abstractmethod
    def scores(self, inputs: Floats) -> Floats: ...

    @abstractmethod
    def describe(self) -> str: ...


class Layered(Core):
    @property
    @abstractmethod
    def network(self) -> Network: ...

    @property
    def width(self) -> int:
        return sum(self.network.sizes)

    def scores(self, inputs: Floats) -> Floats:
        return self.network.values(inputs.T)[-1].T


@dataclass(frozen=True, eq=False)
class Planes(Layered):
    """A class's score is the best of its planes. With one each, the classifier is linear."""

    weights: Array
    """Shape (classes, planes, inputs)."""
    biases: Array

    @cached_property
    def network(self) -> Network:
        _, contenders, width = self.weights.shape
        builder = Builder([width])
        scores = builder.dense(builder.input, self.weights.reshape(-1, width), self.biases.ravel())
        return replace(builder.finished(scores, squashed=False), contenders=contenders)

    def describe(self) -> str:
        if (count := self.weights.shape[1]) > 1:
            return f"{count:,} prototypes a class"
        return "a linear model" if self.weights.any() else "one constant answer"


@dataclass(frozen=True, eq=False)
class Layers(Layered):
    """Convolutions with a padding of 1, if any, and then dense layers, with ReLUs between."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    shape: tuple[int, ...]
    """That of the inputs: flat, or (channels, height, width)."""
    strides: tuple[int, ...] = ()

    @cached_property
    def network(self) -> Network:
        builder = Builder(self.shape)
        signal = builder.input
        for number, (weights, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            signal = builder.relu(signal) if number else signal
            if weights.ndim > 2:
                window = Window(weights.shape[2:], [self.strides[number]] * 2, *[(1, 1)] * 3)
                signal = builder.convolution(signal, weights, bias, window, groups=1)
            else:
                flat = replace(signal, places=signal.places.reshape(1, -1))
                signal = builder.dense(flat, weights, bias)
        return builder.finished(signal, squashed=False)

    def describe(self) -> str:
        units = " and ".join(f"{len(own):,}" for own in self.weights[len(self.strides) : -1])
        convolutions = f"{len(self.strides)} convolutions and " * bool(self.strides)
        return f"a ReLU network with {convolutions}{units} hidden units"


@dataclass(frozen=True, eq=False)
class Rules(Core):
    """Trees with one leaf that counts: it adds a value to a class where all its tests pass."""

    inputs: Indices
    """Shape (trees, tests). A tree with fewer tests repeats one."""
    thresholds: Floats
    above: Array
    """Whether a test passes above its threshold, or else up to it."""
    scored: Indices
    values: Floats
    """These and the offsets lie on a grid, so that they add exactly in any order."""
    offsets: Floats

    @property
    def width(self) -> int:
        return self.inputs.size

    @cached_property
    def gains(self) -> Floats:
        """What each tree adds to each class."""
        return np.asarray(self.values[:, None] * (self.scored[:, None] == range(len(self.offsets))))

    def scores(self, inputs: Floats) -> Floats:
        passed = (inputs[:, self.inputs.T] > self.thresholds.T) == self.above.T
        return np.asarray(passed.all(axis=1) @ self.gains + self.offsets)

    @cached_property
    def ensemble(self) -> Ensemble:
        depth = self.inputs.shape[1]
        # Test n is node n. Node `depth` is the leaf that counts, and the others follow.
        onward, away = np.arange(depth) + 1, np.arange(depth) + depth + 1
        leaves, counted = np.full((depth + 1, 2), -1), np.eye(2 * depth + 1)[:, [depth]]
        inputs, thresholds = (
            np.pad(own, ((0, 0), (0, depth + 1))) for own in (self.inputs, self.thresholds)
        )
        trees = [
            Splits(
                np.r_[np.where(above[:, None], np.c_[away, onward], np.c_[onward, away]), leaves],
                inputs[n],
                thresholds[n],
                np.zeros(2 * depth + 1, bool),
                self.values[n] * counted,
                int(self.scored[n]),
            )
            for n, above in enumerate(self.above)
        ]
        return Ensemble(trees, self.offsets, "plain")

    def describe(self) -> str:
        return f"{len(self.values):,} boosted trees"


@dataclass(frozen=True, eq=False)
class Fitted:
    """A classifier on stored rows, whose answers are class numbers."""

    front: Front
    core: Core

    def scores(self, rows: Array) -> Floats:
        def of_block(part: slice) -> Floats:
            return self.core.scores(self.front(rows[part]))

        parts = row_blocks(len(rows), self.core.width + len(self.front.features))
        return np.concatenate(parallel_map(of_block, parts))

    @property
    def affine(self) -> bool:
        core = self.core
        return isinstance(core, Planes) and core.weights.shape[1] == 1 and self.front.affine
