"""A graph of linear maps and ReLUs. Values have a row a neuron, and a column a case."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from isoperim.models.affine_map import AffineMap
from isoperim.models.front import Front
from isoperim.models.structure import Opaque
from isoperim.support.arrays import Array, Floats, Indices

MOST_PRODUCTS = 20_000_000
"""The most multiplications a row for a proof, in which each takes 12 bytes."""


def check_provable(products: int) -> None:
    if products > MOST_PRODUCTS:
        raise Opaque(f"it takes over {MOST_PRODUCTS:,} multiplications a row, too many for bounds")


@dataclass(frozen=True, eq=False)
class Mixing:
    """The same weights applied to each of many patches of a layer, as in a convolution."""

    patches: Indices
    """Shape (groups, entries, patches). Each is a neuron of the source, or -1 for a zero."""
    weights: Array
    """Shape (groups, outputs, entries)."""
    width: int
    """The source's number of neurons."""

    @property
    def size(self) -> int:
        return self.weights.size * int(self.patches.shape[2])

    @cached_property
    def _picker(self) -> Any:
        """None if the one patch is the source as it stands."""
        places = self.patches.ravel()
        if np.array_equal(places, np.arange(self.width)):
            return None
        return picking(places, np.ones(len(places), self.weights.dtype), self.width)

    def __matmul__(self, values: Array) -> Array:
        picked = values if self._picker is None else self._picker @ values
        mixed = self.weights @ picked.reshape(*self.patches.shape[:2], -1)
        return np.asarray(mixed.reshape(-1, values.shape[1]))

    def pulled_back(self, slopes: Array) -> Array:
        mixed = self.weights.swapaxes(1, 2) @ slopes.reshape(*self.weights.shape[:2], -1)
        mixed = mixed.reshape(-1, slopes.shape[1])
        return np.asarray(mixed if self._picker is None else self._picker.T @ mixed)

    def __abs__(self) -> Mixing:
        return replace(self, weights=np.abs(self.weights))

    def astype(self, kind: Any) -> Mixing:
        return replace(self, weights=self.weights.astype(kind))

    def tocsr(self) -> Any:
        columns, weights = self.patches.swapaxes(1, 2)[:, None], self.weights[:, :, None]
        data = (weights * (columns >= 0)).reshape(-1, self.patches.shape[1])
        columns = np.broadcast_to(
            columns.clip(0).astype(np.int32), np.broadcast(columns, weights).shape
        )
        ends = np.arange(0, data.size + 1, data.shape[1], dtype=np.int32)
        matrix = sparse.csr_array((data.ravel(), columns.flatten(), ends), (len(data), self.width))
        matrix.eliminate_zeros()
        return matrix


def picking(places: Indices, weights: Array, width: int) -> Any:
    """The sparse matrix that sums those weighted neurons along any second axis. -1 is none."""
    places, weights = places.reshape(len(places), -1), weights.reshape(len(places), -1)
    kept = places >= 0
    return sparse.csr_array(
        (weights[kept], (np.nonzero(kept)[0], places[kept])), (len(places), width)
    )


@dataclass(frozen=True, eq=False)
class Layer:
    """A bias plus linear maps of earlier layers. With no bias, the ReLU of one earlier layer."""

    sources: tuple[int, ...]
    """0 is the input, and n + 1 is layer n."""
    maps: tuple[Any, ...] = ()
    """A `Mixing` or a sparse matrix for each source."""
    bias: Floats | None = None

    @property
    def products(self) -> int:
        """The multiplications for one row."""
        return sum(own.size for own in self.maps)

    def mixed(self, values: Sequence[Array]) -> Array:
        """The sum of the maps of every earlier layer's values, without the bias."""
        total, *others = (own @ values[n] for n, own in zip(self.sources, self.maps, strict=True))
        for term in others:
            total += term
        return np.asarray(total)

    def pulled_back(self, slopes: Array) -> list[Array]:
        """From slopes at this layer to those at each source."""
        return [m.pulled_back(slopes) if isinstance(m, Mixing) else m.T @ slopes for m in self.maps]


@dataclass(frozen=True, eq=False)
class Network:
    """The last layer has a score for each class, or one score for the second of two."""

    layers: Sequence[Layer]
    sizes: Sequence[int]
    """The number of neurons in the input and in each layer."""
    squashed: bool
    """The model passes the scores through a sigmoid or a softmax."""
    steps: tuple[Callable[[Any], Any], ...] = ()
    """What happens to a batch before the layers. It is affine in all but categories."""
    front: Front | None = None
    """What makes its input of stored rows, in place of a batch and `steps`."""
    contenders: int = 1
    """If above 1, the only layer has so many scores for each class in turn, and the best counts."""
    read_input_map: Callable[[Any, float], AffineMap] | None = None
    """Reads the affine map of `steps` from their parameters, given a batch and its precision."""

    @property
    def outputs(self) -> int:
        return self.sizes[-1] // self.contenders

    @property
    def products(self) -> int:
        return sum(layer.products for layer in self.layers)

    def astype(self, kind: Any) -> Network:
        def typed(layer: Layer) -> Layer:
            bias = None if layer.bias is None else layer.bias.astype(kind)
            return Layer(layer.sources, tuple(own.astype(kind) for own in layer.maps), bias)

        return replace(self, layers=[typed(layer) for layer in self.layers])

    def to_affine_map(self, precision: float) -> AffineMap:
        """The map of a chain of linear layers that is computed with machine epsilon `precision`."""
        result = AffineMap.make_identity(self.sizes[-1])
        for index, layer in reversed(list(enumerate(self.layers))):
            if layer.bias is None or layer.sources != (index,):
                raise Opaque("its layers are not a chain of linear maps")
            result = result.prepend_stage(layer.maps[0].tocsr(), layer.bias, precision)
        return result

    def bound_gradients(self) -> Floats:
        """For each input, an upper bound on the absolute derivative of every output."""
        layers = [replace(layer, maps=tuple(map(abs, layer.maps))) for layer in self.layers]
        active = [np.ones((size, 1)) for size in self.sizes]
        return replace(self, layers=layers, contenders=1).pulled_back(active, active[-1])[:, 0]

    def received(self, batch: Any) -> Array:
        for step in self.steps:
            batch = step(batch)
        batch = batch.toarray() if sparse.issparse(batch) else np.asarray(batch)
        return np.asarray(batch.reshape(len(batch), -1).T)

    def values(self, inputs: Array) -> list[Array]:
        found = [inputs]
        for layer in self.layers:
            if layer.bias is None:
                found.append(np.maximum(found[layer.sources[0]], 0))
                continue
            found.append(layer.mixed(found))
            found[-1] += layer.bias[:, None]
        if self.contenders > 1:
            found.append(found[-1].reshape(self.outputs, self.contenders, -1).max(axis=1))
        return found

    def pulled_back(self, values: list[Array], weights: Array) -> Array:
        """The gradient at the input of the weighted sum of the scores."""
        if self.contenders > 1:
            best = values[-2] == values[-1].repeat(self.contenders, axis=0)
            weights = best * weights.repeat(self.contenders, axis=0)
        slopes = {len(self.layers): weights}
        for number in range(len(self.layers), 0, -1):
            layer, own = self.layers[number - 1], slopes.pop(number, None)
            if own is None:
                continue
            parts = layer.pulled_back(own) or [own * (values[number] > 0)]
            for source, part in zip(layer.sources, parts, strict=True):
                slopes[source] = slopes[source] + part if source in slopes else part
        return slopes[0]
