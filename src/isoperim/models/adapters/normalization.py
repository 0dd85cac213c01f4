"""Any model behind `(pixels - mean) / std`, for `preprocess=`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from isoperim.data.dataset import Dataset
from isoperim.models.adapters.base import Adapter
from isoperim.models.affine_map import AffineMap
from isoperim.models.forests.ensemble import Ensemble
from isoperim.models.networks.network import Network
from isoperim.models.structure import Opaque, Structure
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError

SETTINGS = [
    name
    for name, value in vars(Adapter).items()
    if not (name.startswith("_") or hasattr(value, "__get__"))
]
"""The data attributes of `Adapter`, which the wrapper takes from the adapter that it wraps."""


class NormalizingAdapter(Adapter):
    """Takes pixels on [0, 1], and normalises them in at least float32 for `inner`."""

    feature_order: Array | None = None
    """For flat batches, the index in the data of each feature, if they are reordered."""

    def __init__(self, inner: Adapter, mean: Array, std: Array) -> None:
        super().__init__(inner.model)
        if inner.white is not None:
            raise InputError(
                f"The model takes pixels from 0 to {inner.white}, not normalised ones. Leave "
                "preprocess= (--preprocess) out."
            )
        vars(self).update({name: getattr(inner, name) for name in SETTINGS})
        self.inner, self.name, self.normalises = inner, inner.name, True
        self.dtype = inner.dtype and np.promote_types(inner.dtype, np.float32).type
        self._moments = np.array([mean, std], float)
        self._image_shape: tuple[int, ...] = ()

    def with_(self, **settings: Any) -> Self:
        return super().with_(**{"inner": self.inner.with_(**settings)} | settings)

    def for_data(self, dataset: Dataset) -> Adapter:
        channel_count = self._moments.shape[1]
        if dataset.categories:
            raise InputError(
                "preprocess= (--preprocess) normalises pixels, but the data has categorical "
                "columns. Leave it out, and normalise inside the model."
            )
        if channel_count not in (1, dataset.shape[0], dataset.shape[-1]):
            raise InputError(
                f"preprocess= (--preprocess) has {channel_count} values, but rows have shape "
                f"{dataset.shape}. Give one value, or one a channel of the first or last axis."
            )
        return self._wrap_adapter(self.inner.for_data(dataset), dataset.shape)

    def with_chances(self) -> Adapter:
        return self._wrap_adapter(self.inner.with_chances(), self._image_shape)

    @property
    def structure(self) -> Structure:
        return replace(self.inner.structure, absent_is_zero=True)  # Normalised rows are dense.

    def parts(self, batch: Any) -> Ensemble | Network:
        if self.inner.dtype is np.float16:
            raise Opaque("it rounds the normalised pixels to float16")
        extracted = self.inner.parts(self.normalize_batch(batch))
        steps = (self.normalize_batch, *extracted.steps)
        if isinstance(extracted, Ensemble):
            return replace(extracted, steps=steps)
        if extracted.front or (extracted.steps and not extracted.read_input_map):
            raise Opaque("the steps before its layers cannot be combined with preprocess=")
        identity = AffineMap.make_identity(extracted.sizes[0])
        read_inner_map = extracted.read_input_map or (lambda *_: identity)
        read_input_map = partial(self._compose_maps, read_inner_map)
        return replace(extracted, steps=steps, read_input_map=read_input_map)

    def read_affine_map(self, batch: Any, precision: float) -> AffineMap:
        return self._compose_maps(self.inner.read_affine_map, batch, precision)

    def convert_threshold(self, threshold: float) -> float | None:
        return self.inner.convert_threshold(threshold)

    def call(self, batch: Any) -> Any:
        return self.inner.call(self.normalize_batch(batch))

    def answers(self, batch: Any) -> Array:
        return self.inner.answers(self.normalize_batch(batch))

    def scores(self, batch: Any) -> Array:
        return self.inner.scores(self.normalize_batch(batch))

    def output_names(self, batch: Any) -> list[str | int | None]:
        return self.inner.output_names(self.normalize_batch(batch))

    def in_use(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return self.inner.in_use()

    def normalize_batch(self, batch: Any) -> Any:
        mean, std = self._broadcast_moments(batch)
        return (batch - mean) / std

    def _broadcast_moments(self, batch: Any) -> Array:
        """The mean and the standard deviation, each in the shape of a row and the batch's dtype."""
        is_flattened = batch.ndim == 2 and len(self._image_shape) > 1
        shape = self._image_shape if is_flattened else batch.shape[1:]
        moments = self._moments.astype(np.promote_types(np.asarray(batch[:1]).dtype, np.float32))
        sides = [1] * len(shape)
        sides[0 if shape[0] == moments.shape[1] else -1] = moments.shape[1]
        moments = np.broadcast_to(moments.reshape(2, *sides), (2, *shape))
        if not is_flattened:
            return moments
        order = slice(None) if self.feature_order is None else self.feature_order
        return moments.reshape(2, -1)[:, order]

    def _compose_maps(
        self, read_inner_map: Callable[[Any, float], AffineMap], batch: Any, precision: float
    ) -> AffineMap:
        """The inner map after the normalisation, with a bound on the rounding of both."""
        mean, std = self._broadcast_moments(batch).reshape(2, -1).astype(float)
        inner_map = read_inner_map(self.normalize_batch(batch), precision)
        return inner_map.prepend_stage(sparse.diags_array(1 / std), mean / std, precision)

    def _wrap_adapter(self, inner: Adapter, image_shape: tuple[int, ...]) -> Adapter:
        wrapper = NormalizingAdapter(inner, *self._moments)
        wrapper._image_shape, wrapper.feature_order = image_shape, self.feature_order
        return wrapper
