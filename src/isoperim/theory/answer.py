"""A number that says where it comes from."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from isoperim.support.arrays import Array, Floats


@dataclass(frozen=True, eq=False, repr=False)
class Answer(NDArrayOperatorsMixin):
    """The value of a theorem. Arithmetic, comparisons and NumPy treat it as its `value`.

    >>> answer = Answer("eps", 2.0, "at most", "Theorem 3.2")
    >>> answer
    eps: at most 2 (bound; Theorem 3.2)
    >>> float(answer), float(answer / 4), f"{answer:.2f}"
    (2.0, 0.5, '2.00')
    """

    quantity: str
    value: float | Floats
    """A float for scalar arguments, or else an array of their broadcast shape."""
    direction: Literal["at least", "at most", "about"]
    """Where the quantity lies for every classifier, relative to `value`."""
    source: str
    """The result that the value rests on. Numbers are those of "The Curse of Concentration"."""
    exact: bool = False
    """Whether some classifier is known to attain the value, so that no theorem can improve it."""

    def __post_init__(self) -> None:
        if np.ndim(self.value) == 0:
            object.__setattr__(self, "value", float(self.value))

    def __float__(self) -> float:
        return float(self.value)

    def __int__(self) -> int:
        return int(float(self))

    def __round__(self, digits: int | None = None) -> float:
        return round(float(self), digits)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.value, dtype=dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(output, Answer) for output in options.get("out", ())):
            del options["out"]  # `total += answer` rebinds the name, as it does for a float.
        plain = (item.value if isinstance(item, Answer) else item for item in inputs)
        return getattr(ufunc, method)(*plain, **options)

    def __format__(self, specification: str) -> str:
        return format(self.value, specification) if specification else repr(self)

    def __repr__(self) -> str:
        formatter: Any = {"float_kind": "{:.6g}".format}
        value = np.array2string(np.asarray(self), separator=", ", formatter=formatter)
        kind = "exact" if self.exact else "estimate" if self.direction == "about" else "bound"
        return f"{self.quantity}: {self.direction} {value} ({kind}; {self.source})"
