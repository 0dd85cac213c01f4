"""Compilation of kernels: late, cached where possible, and free of the GIL."""

from collections.abc import Callable
from typing import Any, cast

import numba
from numba.extending import register_jitable


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on its first call."""
    return _compiled(function)


def inner_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """One that only kernels call, and that makes no array. It compiles sooner, and runs faster."""
    return cast(Function, register_jitable(_nrt=False, error_model="numpy")(function))


def summing_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """The same, but sums may be reordered so that they use vector instructions.

    A loop that sums must write to no array. If it does, the compiler picks a vector or a scalar
    version by how near the arrays lie in memory, and the rounding changes from call to call.
    """
    return _compiled(function, fastmath={"reassoc"})


def _compiled[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # Numba found no writable folder for its cache.
        return cast(Function, numba.njit(**options)(function))
