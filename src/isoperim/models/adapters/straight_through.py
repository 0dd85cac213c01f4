"""Gradients for steps that have none, as if each were a straight line.

This is the approximation of Athalye, Carlini and Wagner (2018). The values stay the model's own.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

STAIRS = {"round", "floor", "ceil", "trunc", "fix", "sign", "floor_divide", "__floordiv__"}
ALIKE = 0.6
"""Values that come back into PyTorch must correlate so well with those that left it."""


def passed_through(model: Callable[[Any], Any], inputs: Any) -> Any:
    """The model's answer; but if a softmax comes last, which may saturate, what goes into that."""
    with _Bridges(inputs) as bridges:
        outputs = model(inputs)
    return bridges.softmax[0] if outputs is bridges.softmax[1] else outputs


class _Bridges(TorchFunctionMode):  # type: ignore[misc]
    """It sees each of PyTorch's calls on this thread, and changes nothing in the model."""

    def __init__(self, inputs: Any) -> None:
        super().__init__()
        self.softmax: tuple[Any, Any] = None, None
        self._inputs = inputs.clone()
        self._left: list[Any] = []

    def __torch_function__(self, call: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        name, named = getattr(call, "__name__", ""), named or {}
        if name in ("numpy", "__array__", "detach") and _traced(given[0]):
            self._left = [given[0], self._inputs]
            return call(given[0].detach(), *given[1:], **named)
        if name not in ("numpy", "__array__", "__get__") and not name.endswith("_"):
            given = [self._returned(own) for own in given]
        stairs = name.removesuffix("_") in STAIRS or name in STAIRS or named.get("rounding_mode")
        source = given[0] if given and _traced(given[0]) else None
        if source is not None and stairs and name.removesuffix("_") in STAIRS:
            source = source.clone()  # The call may write to it.
        answer = call(*given, **named)
        if name == "softmax":
            self.softmax = given[0], answer
        if source is not None and torch.is_tensor(answer) and answer.shape == source.shape:
            if stairs:
                return answer.copy_(_bridged(answer, source, 0))
            if not answer.is_floating_point():  # A comparison, or a cast to whole numbers.
                self._left = [source, self._inputs]
        return answer

    def _returned(self, value: Any) -> Any:
        if torch.is_tensor(value) and value.is_floating_point() and not value.requires_grad:
            for source in (own for own in self._left if own.shape == value.shape):
                if (joined := _bridged(value, source, ALIKE)) is not value:
                    return joined
        return value


def _traced(value: Any) -> bool:
    return bool(torch.is_tensor(value) and value.requires_grad)


def _bridged(value: Any, source: Any, least: float) -> Any:
    """The value, with the slope of its best straight fit to the source, if it fits well enough."""
    first, second = (own.detach().flatten().float().to(value.device) for own in (value, source))
    first, second = first - first.mean(), second - second.mean()
    if not (first @ second).abs() > least * first.norm() * second.norm():
        return value
    return value.detach() + (first @ second) / (second @ second) * (source - source.detach()).to(
        value
    )
