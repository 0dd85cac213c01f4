"""Builds a `Network` from the operations that every library's layers come down to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from isoperim.models.networks.network import Layer, Mixing, Network, picking
from isoperim.models.structure import Opaque
from isoperim.support.arrays import Array, Indices


@dataclass(frozen=True, eq=False)
class Signal:
    """A tensor for a batch of one row, as an arrangement of one layer's neurons."""

    layer: int
    places: Indices


@dataclass(frozen=True)
class Window:
    """An entry for each axis after the batch's and the channels'."""

    sides: Sequence[int]
    strides: Sequence[int]
    before: Sequence[int]
    after: Sequence[int]
    dilations: Sequence[int]

    def over(self, signal: Signal) -> tuple[Indices, tuple[int, ...]]:
        """Neurons by channel, entry and position, with -1 for padding; and the output's sides."""
        if signal.places.ndim != len(self.sides) + 2 or len(signal.places) != 1:
            raise Opaque("it convolves or pools a tensor whose first axis is not the batch")
        pads = [(0, 0), *zip(self.before, self.after, strict=True)]
        padded, axes = np.pad(signal.places[0], pads, constant_values=-1), len(self.sides)
        spans = [(side - 1) * gap + 1 for side, gap in zip(self.sides, self.dilations, strict=True)]
        views = sliding_window_view(padded, spans, tuple(range(1, axes + 1)))
        views = views[tuple(slice(None, None, n) for n in (1, *self.strides, *self.dilations))]
        patches = views.reshape(len(padded), -1, int(np.prod(self.sides))).swapaxes(1, 2)
        return patches, views.shape[1 : axes + 1]


class Builder:
    def __init__(self, shape: Sequence[int]) -> None:
        self.layers: list[Layer] = []
        self.sizes = [int(np.prod(shape))]
        self.input = Signal(0, np.arange(self.sizes[0]).reshape(1, *shape))

    def dense(self, signal: Signal, weights: Array, bias: ArrayLike = 0) -> Signal:
        """`weights` has a row for each output, and acts on the last axis."""
        if signal.places.shape[-1] != weights.shape[1] or np.prod(np.shape(bias)[:-1]) != 1:
            raise Opaque("it has a dense layer that acts along another axis than the last")
        patches = signal.places.reshape(-1, weights.shape[1]).T
        mixed = self._mixed(signal, patches[None], weights[None], bias)
        return replace(mixed, places=mixed.places.T.reshape(*signal.places.shape[:-1], -1))

    def convolution(
        self, signal: Signal, weights: Array, bias: ArrayLike, window: Window, groups: int
    ) -> Signal:
        patches, shape = window.over(signal)
        patches = patches.reshape(groups, -1, patches.shape[2])
        mixed = self._mixed(signal, patches, weights.reshape(groups, -1, patches.shape[1]), bias)
        return replace(mixed, places=mixed.places.reshape(1, -1, *shape))

    def total(self, *terms: tuple[Any, ArrayLike]) -> Signal:
        """The sum of signals and constant arrays, each times its constant factor."""
        shape = np.broadcast_shapes(
            *(np.shape(getattr(a, "places", a)) for term in terms for a in term)
        )

        def flat(values: Any) -> Array:
            return np.broadcast_to(values, shape).ravel()

        signals = [
            (own, flat(factor).astype(float)) for own, factor in terms if isinstance(own, Signal)
        ]
        bias = sum(
            (flat(own) * flat(f) for own, f in terms if not isinstance(own, Signal)), flat(0.0)
        )
        maps = [
            picking(flat(own.places), factors, self.sizes[own.layer]) for own, factors in signals
        ]
        return self._added(Layer(tuple(own.layer for own, _ in signals), tuple(maps), bias), shape)

    def arithmetic(self, name: str, first: Any, second: Any) -> Signal:
        """The operation "add", "sub", "mul" or "div", where that is affine."""
        if name in ("add", "sub"):
            return self.total((first, 1), (second, 1 if name == "add" else -1))
        if name == "mul" and not isinstance(first, Signal):
            first, second = second, first
        if isinstance(second, Signal):
            raise Opaque("it multiplies or divides by values that depend on the row")
        return self.total((first, second if name == "mul" else 1 / np.asarray(second, float)))

    def normalised(
        self, signal: Signal, mean: Array, variance: Array, scale: Any, shift: Any
    ) -> Signal:
        """Batch normalisation, where `variance` includes its epsilon."""
        factor, shape = (
            scale / np.sqrt(variance.astype(float)),
            (-1, *[1] * (signal.places.ndim - 2)),
        )
        return self.total(
            (signal, factor.reshape(shape)), ((shift - mean * factor).reshape(shape), 1)
        )

    def relu(self, signal: Signal) -> Signal:
        self.layers.append(Layer((signal.layer,)))
        self.sizes.append(self.sizes[signal.layer])
        return replace(signal, layer=len(self.layers))

    def mean(self, signal: Signal, axes: Sequence[int], keep: bool) -> Signal:
        places, count = signal.places, len(axes)
        if not count or (len(places) == 1 and 0 in np.mod(axes, places.ndim)):
            raise Opaque("it takes a mean over the rows of a batch")
        shape = (places.sum(tuple(axes), keepdims=True) if keep else places.sum(tuple(axes))).shape
        members = np.moveaxis(places, axes, range(-count, 0)).reshape(int(np.prod(shape)), -1)
        return self._averaged(signal, members, np.ones(members.shape), shape)

    def average_pool(self, signal: Signal, window: Window, padding_counts: bool) -> Signal:
        patches, shape = window.over(signal)
        members = patches.swapaxes(1, 2).reshape(-1, patches.shape[1])
        return self._averaged(
            signal, members, (members >= 0) | padding_counts, (1, len(patches), *shape)
        )

    def max_pool(self, signal: Signal, window: Window) -> Signal:
        """The greater of a and b is a + relu(b - a), taken in rounds as in a tournament."""
        patches, shape = window.over(signal)
        if (patches.max(axis=1) < 0).any():
            raise Opaque("it takes the maximum of a window that has only padding")
        signal = replace(
            signal, places=np.where(patches < 0, patches.max(axis=1, keepdims=True), patches)
        )
        while (count := signal.places.shape[1]) > 1:
            half = (count + 1) // 2
            a, b = (
                replace(signal, places=signal.places[:, part])
                for part in (slice(half), slice(-half, None))
            )
            signal = self.total((a, 1), (self.relu(self.total((b, 1), (a, -1))), 1))
        return replace(signal, places=signal.places.reshape(1, -1, *shape))

    def is_antisymmetric(self, signal: Signal) -> bool:
        """Whether the signal is (-z, z), by the weights of the affine layers that precede it."""
        if signal.places.size != 2:
            return False
        layer_index, constant = signal.layer, 0.0
        coefficients = np.bincount(signal.places.ravel(), minlength=self.sizes[layer_index])
        coefficients = coefficients[:, None].astype(float)
        while layer_index and coefficients.any():
            layer = self.layers[layer_index - 1]
            if layer.bias is None or len(layer.sources) > 1:
                return False
            constant += (layer.bias * coefficients[:, 0]).sum()
            [coefficients], [layer_index] = layer.pulled_back(coefficients), layer.sources
        return not (constant or coefficients.any())

    def finished(self, signal: Signal, squashed: bool) -> Network:
        in_order = np.array_equal(signal.places.ravel(), np.arange(self.sizes[-1]))
        if (
            signal.layer < len(self.layers)
            or not in_order
            or not self.layers
            or self.layers[-1].bias is None
        ):
            self.total((signal, 1))
        return Network(self.layers, self.sizes, squashed)

    def _mixed(self, signal: Signal, patches: Indices, weights: Array, bias: ArrayLike) -> Signal:
        mixing = Mixing(
            np.ascontiguousarray(patches),
            np.array(weights, float, order="C"),
            self.sizes[signal.layer],
        )
        shape = weights.shape[0] * weights.shape[1], patches.shape[2]
        biases = np.broadcast_to(np.reshape(bias, (-1, 1)), shape).astype(float).ravel()
        return self._added(Layer((signal.layer,), (mixing,), biases), shape)

    def _averaged(
        self, signal: Signal, members: Indices, counted: Array, shape: tuple[int, ...]
    ) -> Signal:
        matrix = picking(
            members, counted / counted.sum(axis=1, keepdims=True), self.sizes[signal.layer]
        )
        return self._added(Layer((signal.layer,), (matrix,), np.zeros(len(members))), shape)

    def _added(self, layer: Layer, shape: tuple[int, ...]) -> Signal:
        self.layers.append(layer)
        self.sizes.append(int(np.prod(shape)))
        return Signal(len(self.layers), np.arange(self.sizes[-1]).reshape(shape))
