"""PyTorch's modules, on their own device and in their own precision."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.modules import module as module_hooks

from isoperim.data.conversion import as_array
from isoperim.data.dataset import Dataset
from isoperim.data.dtypes import is_integer_dtype
from isoperim.models.adapters.base import Adapter, PullBack
from isoperim.models.adapters.straight_through import passed_through
from isoperim.models.networks.network import Network
from isoperim.models.networks.of_pytorch import of_module
from isoperim.models.structure import Opaque, Structure
from isoperim.support.arrays import Array
from isoperim.support.text import option
from isoperim.support.threads import shared

AFFINE_MODULES = (nn.Sequential, nn.Linear, nn.Flatten, nn.Identity, nn.Dropout)
NUMPY_TYPES = {torch.float64: np.float64, torch.float16: np.float16}
THREAD_BYTES, GPU_SHARE = 1 << 28, 0.3
"""The memory for a batch's gradient: on each CPU thread, and of what a GPU has free."""


class Module(Adapter):
    differentiable = True
    batch_rows = 256
    _moments: tuple[Any, Any] | None = None
    _bridged = False
    _takes_indices = False

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        tensors = chain(model.parameters(), model.buffers())
        like = next((t for t in tensors if t.is_floating_point()), torch.empty(0))
        self._device, self._type = like.device, like.dtype
        self.dtype = NUMPY_TYPES.get(like.dtype, np.float32)
        self.concurrent = like.device.type == "cpu"
        self.batch_values *= 1 if self.concurrent else 8

    def normalising(self, mean: Array, std: Array) -> Module:
        """Pixels then come in at least single precision, and are rounded only once normalised."""
        kind = torch.promote_types(self._type, torch.float32)
        with torch.inference_mode(False):
            moments = [torch.tensor(own, dtype=kind, device=self._device) for own in (mean, std)]
        return self.with_(
            _moments=moments, normalises=True, dtype=NUMPY_TYPES.get(kind, np.float32)
        )

    def for_data(self, dataset: Dataset) -> Adapter:
        """Integer rows stay integers if the module indexes with them, as an embedding does."""
        dtypes = dataset.dtypes.values() or [dataset.array_dtype]
        if dataset.white or self._moments or not all(map(is_integer_dtype, dtypes)):
            return self
        rows = dataset.rows[:2].reshape(-1, *dataset.shape)
        index_module = self.with_(_takes_indices=True, dtype=None, differentiable=False)
        # Half precision would round large indices, even if the module casts them back.
        if self._type.itemsize >= 4 and self._accepts(rows):
            return self
        return index_module if index_module._accepts(rows) else self

    def passing_through(self) -> Module | None:
        return None if self._takes_indices else self.with_(_bridged=True)

    def sized_for(self, batch: Any) -> Module:
        """What the backward pass keeps of one row tells how many fit."""
        if self.fixed_batch or self._takes_indices:
            return self
        weights, kept = {own.untyped_storage().data_ptr() for own in self.model.parameters()}, {}

        def count(tensor: Any) -> Any:
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            self.traced_scores(batch)
        each = sum(size for place, size in kept.items() if place not in weights)
        room = THREAD_BYTES
        if self._device.type == "cuda":
            room = int(torch.cuda.mem_get_info(self._device)[0] * GPU_SHARE)
        return self.with_(batch_rows=max(1, min(self.batch_rows, room // (each + 1))))

    @property
    def structure(self) -> Structure:
        plain = all(
            type(part) in AFFINE_MODULES and not _is_altered(part) for part in self.model.modules()
        )
        hooked = module_hooks._global_forward_hooks or module_hooks._global_forward_pre_hooks
        affine = plain and not hooked and self._type in (torch.float32, torch.float64)
        return Structure(affine=affine, steady=affine, absent_is_zero=True)

    def parts(self, batch: Any) -> Network:
        if self._takes_indices:
            raise Opaque("it takes integer indices")
        if (self.fixed_batch or 1) > 1 or self._type not in (torch.float32, torch.float64):
            raise Opaque("it takes only batches of one size, or has less than single precision")
        return of_module(lambda row: self.picked(self._forward(row)), partial(self._tensor, batch))

    def call(self, batch: Any) -> Any:
        with torch.no_grad():
            return self._forward(self._tensor(batch))

    def traced_scores(self, batch: Any) -> tuple[Array, PullBack]:
        with torch.inference_mode(False), torch.enable_grad():
            inputs = self._tensor(batch).requires_grad_()
            try:
                outputs = self.picked(self._forward(inputs.clone()))  # It may write to its input.
            except RuntimeError:  # It leaves PyTorch on the way, so it has no gradient.
                return super().traced_scores(batch)

        def pull_back(weights: Array) -> Array | None:
            try:
                seed = outputs.new_tensor(weights).reshape(outputs.shape)
                return as_array(torch.autograd.grad(outputs, inputs, seed)[0], "a gradient")
            except RuntimeError:
                return None

        return as_array(outputs, "the model's output"), pull_back

    def rounded(self, values: Array) -> Array:
        if self._type != torch.bfloat16 or self._moments or self._takes_indices:
            return values
        return as_array(torch.tensor(values, dtype=self._type), "the rows")

    def batch_sizes(self) -> list[int | None]:
        """Exporting may fix the size, or bound it."""
        graph = getattr(self.model, "graph", None)
        if isinstance(graph, torch.fx.Graph):
            example = next(iter(graph.find_nodes(op="placeholder"))).meta.get("val")
            size = None if example is None else example.shape[0]
            if isinstance(size, torch.SymInt):
                return [None, size.node.hint]
            return [size]
        return [None]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with serial_torch(), shared(("mode", id(self.model)), partial(_evaluating, self.model)):
            yield

    def _accepts(self, batch: Array) -> bool:
        try:
            self.call(batch)
        except Exception:  # The module is the user's, and may raise anything.
            return False
        return True

    def _tensor(self, batch: Any) -> Any:
        use_one_thread()
        if self._takes_indices:
            if (np.asarray(batch) % 1).any():
                raise ValueError(f"it takes integer indices, so give {option('whole')}")
            return torch.tensor(np.asarray(batch, np.int64), device=self._device)
        kind = self._moments[0].dtype if self._moments else self._type
        return torch.tensor(np.asarray(batch), device=self._device, dtype=kind)

    def _forward(self, inputs: Any) -> Any:
        if self._moments:
            # Channels come first in PyTorch's images, unless only the last axis has so many.
            last = len(self._moments[0]) not in (1, inputs.shape[1])
            mean, std = (
                own.view(-1, *[1] * (inputs.ndim - 2) * (not last)) for own in self._moments
            )
            inputs = ((inputs - mean) / std).to(self._type)
        return passed_through(self.model, inputs) if self._bridged else self.model(inputs)


@contextmanager
def serial_torch() -> Iterator[None]:
    """Within this, each thread may call `use_one_thread`."""
    with shared("torch threads", _thread_count) as threads:
        try:
            yield
        finally:
            torch.set_num_threads(threads)


def use_one_thread() -> None:
    """PyTorch's rounding varies with its number of threads, so blocks run in parallel instead."""
    if torch.get_num_threads() > 1:
        torch.set_num_threads(1)


def _is_altered(part: Any) -> bool:
    return bool(part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part))


def _thread_count() -> AbstractContextManager[int]:
    return nullcontext(torch.get_num_threads())


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    # `torch.export` fixes the modes for good.
    modes = [(part, part.training) for part in model.modules()]
    try:
        with suppress(NotImplementedError):
            model.eval()
        yield
    finally:
        for part, training in modes:  # Parents come first, so each child has the last word.
            with suppress(NotImplementedError):
                part.train(training)
