"""From a batch to the inputs of an ONNX graph: one tensor, or one input a column."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from isoperim.support.arrays import Array
from isoperim.support.errors import InputError

INTEGER_NAMES = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool")
INPUT_TYPES: dict[str, type[np.generic]] = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(float16)": np.float16,
    "tensor(string)": np.str_,
    **{f"tensor({name})": np.dtype(name).type for name in INTEGER_NAMES},
}

Feed = dict[str, Array]


class InputBinding:
    def __init__(self, arguments: Sequence[Any]) -> None:
        """`arguments` are the session's inputs."""
        self._ranks = {argument.name: len(argument.shape) for argument in arguments}
        self.dtypes = {
            argument.name: np.dtype(INPUT_TYPES.get(argument.type, object))
            for argument in arguments
        }
        kinds = "".join(dtype.kind for dtype in self.dtypes.values())
        are_columns = "O" not in kinds and all(
            argument.shape[1:] in ([], [1]) for argument in arguments
        )
        self.columns = [*self.dtypes] if are_columns and kinds != "f" else None
        if self.columns is None and kinds not in ("f", "i", "u", "b"):
            listing = ", ".join(f"{argument.name} ({argument.type})" for argument in arguments)
            raise InputError(
                f"The ONNX graph takes {listing}. Export it with one numeric input or with one "
                "input a column, or wrap it in a function."
            )
        self.row_dtype = self.dtypes[arguments[0].name].type if kinds == "f" else np.float64

    def check_integers(self, cells: Feed) -> None:
        """A truncated fraction would give the answer for another row than the one reported."""
        for name, values in cells.items():
            if (
                self.dtypes[name].kind in "iub"
                and values.dtype.kind == "f"
                and (values % 1 > 0).any()
            ):
                raise ValueError(
                    f"its input {name} is {self.dtypes[name]}, but gets fractions. Name the "
                    "features in whole= (--whole) or categorical= (--categorical)"
                )

    def split_batch(self, batch: Any) -> Feed:
        """Each input's cells in its shape, with numbers still in the batch's dtype."""
        cells = {}
        for index, (name, dtype) in enumerate(self.dtypes.items()):
            if self.columns is None:
                values = np.asarray(batch)
            else:
                column = batch[:, index] if isinstance(batch, np.ndarray) else batch[name]
                values = np.asarray(column).reshape((-1, 1) if self._ranks[name] > 1 else -1)
            if dtype.kind == "U" or values.dtype.kind not in "biuf":
                values = values.astype(str if dtype.kind == "U" else float)
            cells[name] = values
        return cells

    def cast_cells(self, cells: Feed) -> Feed:
        return {name: _cast_values(name, cells[name], dtype) for name, dtype in self.dtypes.items()}


def _cast_values(name: str, values: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind in "iub" and not np.can_cast(values.dtype, dtype):
        if (values != values).any():
            raise ValueError(f"its input {name} is {dtype}, and so cannot be missing")
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if values.dtype.kind == "f":  # The largest int64 would round up, out of range.
            values, high = values.astype(float), int(min(high, np.nextafter(high + 1.0, 0)))
        values = values.clip(low, high)  # A cast would wrap around, which is not monotone.
    return values.astype(dtype, copy=False)
