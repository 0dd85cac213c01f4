"""Checks on the numbers that users pass."""

import operator
from typing import Any

import numpy as np

from isoperim.support.errors import InputError

SMALLEST, LARGEST = 1e-100, 1e100
"""Within these, squares of lengths and their sums neither overflow nor vanish."""


def radii(eps: Any) -> list[float]:
    """One eps or several, sorted and without repeats."""
    values = _numbers("eps", eps)
    if bad := [value for value in values if not 0 <= value <= 1e300]:
        raise InputError(f"eps is {bad[0]:g}; a radius must be finite and not negative.")
    if tiny := [value for value in values if 0 < value < SMALLEST]:
        check_magnitude("eps", tiny[0], "Change the data's units")
    return values


def check_magnitude(name: str, size: float, remedy: str) -> None:
    if size and not SMALLEST <= size <= LARGEST:
        raise InputError(
            f"{name} has size {size:.3g}; the limits are {SMALLEST:g} and {LARGEST:g}. {remedy}."
        )


def common(confidence: float, effort: float = 1.0, seed: int = 0) -> dict[str, Any]:
    """The settings that the commands share."""
    return {
        "confidence": fraction("confidence", confidence),
        "effort": within("effort", effort, 0.01, 1000),
        "seed": whole("seed", seed, 0),
    }


def is_single(eps: Any) -> bool:
    """Whether one number was given, and not a list or nothing."""
    return bool(np.isscalar(eps) or getattr(eps, "ndim", None) == 0)


def fractions(name: str, given: Any) -> list[float]:
    """One fraction or several, sorted and without repeats."""
    values = _numbers(name, given)
    if bad := [value for value in values if not 0 < value < 1]:
        raise InputError(
            f"{name} is {bad[0]:g}; it must lie strictly between 0 and 1 (write 5% as 0.05)."
        )
    return values


def fraction(name: str, given: Any) -> float:
    if np.ndim(given):
        raise InputError(f"{name} is {given!r}; give one number.")
    return fractions(name, given)[0]


def within(name: str, given: Any, low: float, high: float) -> float:
    values = _numbers(name, given)
    if np.ndim(given) or not low <= values[0] <= high:
        raise InputError(f"{name} is {given!r}; give one number from {low:g} to {high:g}.")
    return values[0]


def whole(name: str, given: Any, least: int) -> int:
    if not hasattr(given, "__index__") or np.ndim(given) or given < least:
        raise InputError(f"{name} is {given!r}; give a whole number from {least} up.")
    return operator.index(given)


def _numbers(name: str, given: Any) -> list[float]:
    values = np.ravel(given) if not isinstance(given, set | frozenset) else np.array(list(given))
    if not values.size or values.dtype.kind not in "iuf":
        raise InputError(f"{name} is {given!r}; give a number or a list of numbers.")
    return sorted({float(value) for value in values})
