"""A PyTorch module, read by watching what it does to one row.

Every use of a tensor that depends on the row is seen, so a module that branches on one, or takes
it out of PyTorch, is known to be opaque.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from isoperim.models.networks.builder import Builder, Signal, Window
from isoperim.models.networks.network import Network, check_provable
from isoperim.models.networks.pytorch_arguments import bind_arguments, check_origin
from isoperim.models.structure import Opaque

ASKING = (
    "dim",
    "size",
    "sym_size",
    "numel",
    "len",
    "is_floating_point",
    "shape",
    "ndim",
    "dtype",
    "device",
    "assert_tensor_metadata",
)
ARRANGING = (
    *("view", "reshape", "flatten", "unflatten", "permute", "transpose"),
    *("squeeze", "unsqueeze", "contiguous", "clone"),
)
CONVERTING = ("to", "to_copy", "float", "double")
SQUASHING = ("softmax", "log_softmax", "sigmoid")
ARITHMETIC = {
    "add": "add",
    "iadd": "add",
    "sub": "sub",
    "mul": "mul",
    "div": "div",
    "truediv": "div",
}


def of_module(run: Callable[[Any], Any], make_row: Callable[[], Any]) -> Network:
    watchers, networks = [], []
    for _ in range(2):
        with torch.inference_mode(False), torch.no_grad():
            row = make_row()
            with (watcher := _Watcher(row)):
                scores = run(row)
        if watcher.obstacle:
            raise Opaque(watcher.obstacle)
        if id(scores) in watcher.signals:
            networks.append(watcher.builder.finished(watcher.plain(scores), watcher.squashed))
        watchers.append(watcher)
    # A tensor from nowhere is a constant only if it is the very same one each time.
    if len(networks) < 2 or watcher.strangers.keys() != watchers[0].strangers.keys():
        raise Opaque("a part of its work is done outside PyTorch's functions")
    if not _agree_on_probe(*networks):
        raise Opaque("its weights or constants change from one call to the next")
    return networks[0]


class _Watcher(TorchFunctionMode):  # type: ignore[misc]
    """It holds on to each tensor that it meets, so that no other can get the same id."""

    def __init__(self, row: Any) -> None:
        super().__init__()
        self.builder, self.squashed, self.obstacle = Builder(row.shape[1:]), False, ""
        self.signals = {id(row): (row, row._version, self.builder.input)}
        self.made: dict[int, Any] = {}
        self.strangers: dict[int, Any] = {}
        self.storages = {_get_storage(row)}
        # The allowance for rounding goes by the row's dtype, so none may be narrower.
        self.dtypes = {row.dtype, torch.float64}

    def __torch_function__(self, function: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        named, signal = named or {}, None
        owner = function.__self__ if function.__name__ == "__get__" else function
        name, tensors = owner.__name__.partition(".")[0].strip("_"), _tensors([given, named])
        watched = not self.obstacle and name not in ASKING and self._depends([given, named])
        try:  # An error raised from here might be caught by the module.
            if not self.obstacle and name not in ASKING:
                self._record_tensors(tensors)
            signal = self._followed(name, function, given, named) if watched else None
            # A module has gradients of its own, so only a proof needs its structure.
            check_provable(sum(layer.products for layer in self.builder.layers))
        except Exception as error:
            self.obstacle = str(error) if isinstance(error, Opaque) else self.obstacle
        result = function(*given, **named)
        self.made |= _tensors(result)
        if signal and result.dtype not in self.dtypes:
            self.obstacle = self.obstacle or f"its use of {name} gives {result.dtype}"
        elif signal and signal.places.shape == result.shape:
            self.signals[id(result)] = result, result._version, signal
            self.storages.add(_get_storage(result))
        elif watched:
            self.obstacle = self.obstacle or f"its use of {name} is not among those that are read"
        return result

    def _depends(self, value: Any) -> bool:
        return not self.signals.keys().isdisjoint(_tensors(value))

    def plain(self, value: Any) -> Any:
        if id(value) not in self.signals:
            return value.detach().cpu().double().numpy() if torch.is_tensor(value) else value
        _, version, signal = self.signals[id(value)]
        if value._version != version:
            raise Opaque("it changes a tensor in place through another view of it")
        return signal

    def _record_tensors(self, tensors: dict[int, Any]) -> None:
        """Record the external tensors, and refuse a constant that aliases a traced tensor."""
        for key, tensor in tensors.items():
            if key in self.signals:
                continue
            if key not in self.made:
                self.strangers[key] = tensor
            if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
                raise Opaque(f"it uses the tensor subclass {type(tensor).__name__}")
            if _get_storage(tensor) in self.storages:
                raise Opaque("it changes a tensor in place through another view of it")

    def _followed(
        self, name: str, function: Any, given: Any, named: dict[str, Any]
    ) -> Signal | None:
        check_origin(name, function)
        builder, (signal, *rest) = self.builder, [self.plain(value) for value in given] or [None]
        keywords = {key: self.plain(value) for key, value in named.items()}
        if name in ARITHMETIC and not self.squashed:
            other = bind_arguments(ARITHMETIC[name], function, rest, keywords)["other"]
            return builder.arithmetic(ARITHMETIC[name], signal, other)
        if not isinstance(signal, Signal) or self._depends([given[1:], list(named.values())]):
            return None
        if name in CONVERTING:
            bind_arguments("to", function, [], keywords)  # The result's dtype is checked.
            return signal
        if name in ARRANGING:
            if any(isinstance(value, torch.dtype) for value in [*rest, *named.values()]):
                return None
            indices = torch.tensor(signal.places).contiguous()
            return replace(signal, places=function(indices, *rest, **named).numpy())
        family = name.removesuffix("1d").removesuffix("2d")
        if self.squashed or (family != name and signal.places.ndim != 2 + int(name[-2])):
            return None
        arguments = bind_arguments(family, function, rest, keywords)
        if name in SQUASHING:
            self.squashed = True
            return signal if _keeps_order(name, signal, arguments.get("dim")) else None
        return _layer(builder, family, signal, arguments)


def _get_storage(tensor: Any) -> int | None:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else None


def _keeps_order(name: str, signal: Signal, axis: int | None) -> bool:
    """Whether a sigmoid takes one score, or a softmax takes all of a row's scores."""
    shape = signal.places.shape
    if name == "sigmoid":
        return signal.places.size == 1
    if axis is None:  # PyTorch's deprecated implicit choice.
        axis = 0 if len(shape) in (1, 3) else 1
    return bool(axis != 0 and shape[axis] == signal.places.size > 1)


def _agree_on_probe(first: Network, second: Network) -> bool:
    probe = np.random.default_rng(0).normal(size=(first.sizes[0], 1))
    return np.array_equal(first.values(probe)[-1], second.values(probe)[-1])


def _tensors(value: Any) -> dict[int, Any]:
    if isinstance(value, tuple | list | dict):
        parts = value.values() if isinstance(value, dict) else value
        return {n: own for part in parts for n, own in _tensors(part).items()}
    return {id(value): value} if isinstance(value, torch.Tensor) else {}


def _layer(builder: Builder, family: str, signal: Signal, own: dict[str, Any]) -> Signal | None:
    axes = signal.places.ndim - 2
    match family:
        case "dropout" if "train" in own:
            return signal
        case "neg" | "rsub":
            return builder.total((signal, -1), (own.get("other", 0), 1))
        case "matmul" if own["other"].ndim == 2:
            return builder.dense(signal, own["other"].T)
        case "relu":
            return builder.relu(signal)
        case "linear" if own["weight"].ndim == 2:
            return builder.dense(signal, own["weight"], own.get("bias", 0))
        case "conv":
            window = _window(own["weight"].shape[2:], own.get("stride", 1), own, axes)
            return builder.convolution(
                signal, own["weight"], own.get("bias", 0), window, own.get("groups", 1)
            )
        case "batch_norm":
            variance = own["running_var"] + own.get("eps", 1e-5)
            return builder.normalised(
                signal, own["running_mean"], variance, own.get("weight", 1), own.get("bias", 0)
            )
        case "max_pool" | "avg_pool":
            window = _window(own["kernel_size"], own.get("stride") or own["kernel_size"], own, axes)
            if family == "max_pool":
                return builder.max_pool(signal, window)
            return builder.average_pool(signal, window, own.get("count_include_pad", True))
        case "adaptive_avg_pool" if None not in np.ravel(own["output_size"]):
            sides, rests = np.divmod(signal.places.shape[2:], own["output_size"])
            return (
                None
                if rests.any()
                else builder.average_pool(signal, _window(sides, sides, {}, axes), True)
            )
        case "mean" if "dim" in own:
            return builder.mean(signal, np.ravel(own["dim"]).tolist(), own.get("keepdim", False))
    return None


def _window(sides: Any, strides: Any, own: dict[str, Any], axes: int) -> Window:
    def each(value: Any) -> list[int]:
        return [int(n) for n in np.broadcast_to(value, axes)]

    sides, dilations, padding = each(sides), each(own.get("dilation", 1)), own.get("padding", 0)
    if not isinstance(padding, str):
        return Window(sides, each(strides), each(padding), each(padding), dilations)
    total = np.subtract(sides, 1) * dilations * (padding == "same")
    return Window(sides, each(strides), each(total // 2), each(total - total // 2), dilations)
