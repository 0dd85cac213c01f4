"""Arguments, converted once and checked against the theorems' conditions."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from isoperim.support.arrays import Floats
from isoperim.support.errors import InputError

LARGEST = float(np.finfo(np.float64).max)
SMALLEST = float(np.finfo(np.float64).smallest_subnormal)


class TargetMass(NamedTuple):
    """A probability and its complement, each accurate when it is the small one."""

    reached: Floats
    miss: Floats


def within(name: str, values: ArrayLike, low: float, high: float, condition: str) -> Floats:
    """`values` as floats from `low` to `high`, which `condition` puts in words."""
    try:
        array = np.asarray(values, dtype=np.float64)
    except TypeError, ValueError, OverflowError:
        array = None
    if array is None or values is None:
        raise InputError(f"{name} is {values!r:.60}; it must be {condition}.")
    if array.size and not (low <= array.min() and array.max() <= high):
        culprit = array[~((low <= array) & (array <= high))][0]
        raise InputError(f"{name} is {culprit:g}; it must be {condition}.")
    return array


def fraction(name: str, values: ArrayLike) -> Floats:
    return within(name, values, 0, 1, "a fraction from 0 to 1, such as 0.05 for 5%")


def length(name: str, values: ArrayLike) -> Floats:
    return within(name, values, 0, LARGEST, "a finite number, 0 or more")


def finite(name: str, values: ArrayLike) -> Floats:
    return within(name, values, -LARGEST, LARGEST, "made of finite numbers")


def counts(name: str, values: ArrayLike, least: int = 1) -> Floats:
    condition = f"a whole number from {least} to 1e10"  # SciPy's tails lose digits beyond that.
    array = within(name, values, least, 1e10, condition)
    if np.any(array % 1):
        raise InputError(f"{name} is {array[array % 1 > 0][0]:g}; it must be {condition}.")
    return array


def count(name: str, value: ArrayLike, least: int = 1) -> int:
    return int(_single(name, counts(name, value, least)))


def positive(name: str, value: ArrayLike) -> float:
    return _single(name, within(name, value, SMALLEST, LARGEST, "a finite number above 0"))


def distribution(name: str, values: ArrayLike) -> Floats:
    masses = fraction(name, values)
    if masses.ndim != 1 or abs(masses.sum() - 1) > 1e-6:
        raise InputError(
            f"{name} has shape {masses.shape} and sum {masses.sum():g}; "
            "it must be one list of fractions that add up to 1."
        )
    return np.asarray(masses / masses.sum())


def choice(name: str, value: str, options: Collection[str]) -> str:
    if value not in options:
        raise InputError(f"{name} is {value!r}; it must be {' or '.join(options)}.")
    return value


def target(name: str, reached: ArrayLike | None, miss: ArrayLike | None) -> TargetMass:
    """A target given either as the argument `name` or as `miss`, its complement."""
    if reached is not None and miss is None:
        reached = fraction(name, reached)
        return TargetMass(reached, 1 - reached)
    if miss is not None and reached is None:
        miss = fraction("miss", miss)
        return TargetMass(1 - miss, miss)
    raise InputError(f"Give exactly one of {name} and miss, which is 1 - {name}.")


def common_shape(*arrays: Floats) -> tuple[int, ...]:
    try:
        return np.broadcast(*arrays).shape
    except ValueError:
        shapes = " and ".join(dict.fromkeys(str(array.shape) for array in arrays))
        raise InputError(
            f"Arguments of shapes {shapes} do not broadcast. For a table, make one a column."
        ) from None


def _single(name: str, array: Floats) -> float:
    if array.ndim:
        raise InputError(f"{name} has shape {array.shape}; it must be a single number.")
    return float(array)
