"""The arguments of PyTorch's operators, and their values, that a certificate may rely on."""

from collections.abc import Mapping, Sequence
from typing import Any

from isoperim.models.structure import Opaque

POOLING = "kernel_size stride padding"
SIGNATURES = {
    "adaptive_avg_pool": "output_size",
    "add": "other alpha",
    "avg_pool": f"{POOLING} ceil_mode count_include_pad divisor_override",
    "batch_norm": "weight bias running_mean running_var train momentum eps cudnn_enabled",
    "conv": "weight bias stride padding dilation groups",
    "div": "other rounding_mode",
    "dropout": "p train inplace",
    "linear": "weight bias",
    "log_softmax": "dim dtype _stacklevel",
    "matmul": "other",
    "max_pool": f"{POOLING} dilation ceil_mode return_indices",
    "mean": "dim keepdim dtype",
    "mul": "other",
    "neg": "",
    "relu": "inplace",
    "rsub": "other alpha",
    "sigmoid": "",
    "softmax": "dim dtype _stacklevel",
    "sub": "other alpha",
    "to": "device dtype non_blocking copy memory_format layout pin_memory",
}
"""The names of each operator's arguments after the first, in order. A result's dtype is checked."""
FUNCTIONAL_BATCH_NORM = "running_mean running_var weight bias train momentum eps"
ALIASES = {"training": "train", "axis": "dim", "keepdims": "keepdim"}
REQUIRED_VALUES = {
    "alpha": 1,
    "ceil_mode": False,
    "divisor_override": None,
    "return_indices": False,
    "rounding_mode": None,
    "train": False,
}
MODULES = ("torch", "torch._C", "torch._C._nn", "torch._ops.aten", "torch._tensor")
FUNCTIONAL = "torch.nn.functional"


def check_origin(name: str, function: Any) -> None:
    """A custom operator may have the name of a supported one."""
    owner = getattr(function, "__self__", None) if function.__name__ == "__get__" else function
    module = getattr(owner, "__objclass__", owner).__module__
    if module not in (*MODULES, FUNCTIONAL):
        raise Opaque(f"it uses the operator {name} of {module}, which is not supported")


def bind_arguments(
    name: str, function: Any, positional: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments after the first that are not None, by name. Raises `Opaque` on unknown ones."""
    if name not in SIGNATURES:
        raise Opaque(f"it uses the operator {name}, which is not supported")
    is_functional = name == "batch_norm" and function.__module__ == FUNCTIONAL
    parameters = (FUNCTIONAL_BATCH_NORM if is_functional else SIGNATURES[name]).split()
    if len(positional) > len(parameters):
        raise Opaque(f"its use of {name} has {len(positional) + 1} positional arguments")
    arguments = dict(zip(parameters, positional, strict=False))
    arguments |= {ALIASES.get(key, key): value for key, value in keywords.items()}
    arguments = {key: value for key, value in arguments.items() if value is not None}
    for key, value in arguments.items():
        if key not in parameters:
            raise Opaque(f"its use of {name} has the argument {key}, which is not supported")
        if key in REQUIRED_VALUES and not (
            isinstance(value, int | float) and value == REQUIRED_VALUES[key]
        ):
            raise Opaque(f"its use of {name} has {key}={value!s:.20}, which is not supported")
    return arguments
