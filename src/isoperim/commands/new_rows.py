"""Rows that a user gives to a witness or a classifier, stored as its own data was."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from isoperim.commands.profile import DataProfile
from isoperim.data import columns
from isoperim.data.alignment import recoded
from isoperim.data.conversion import as_array
from isoperim.data.dataset import Dataset
from isoperim.data.dummies import collapsed
from isoperim.data.readers import read
from isoperim.data.readers.tables.frames import as_table
from isoperim.data.surfaces import on_surface
from isoperim.geometry.metrics import METRICS
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError
from isoperim.support.extras import is_instance
from isoperim.support.text import cell_text, is_numbering, quoted


def read_like(data: DataProfile, rows: Any, earlier: str) -> Dataset:
    """Tables are matched by name, and arrays by position. `earlier` names the data in a refusal."""
    given = _read(data, rows)
    transposed = 1 < len(given.shape) == len(data.shape) and given.shape != data.shape
    if given.rows.shape[1] != math.prod(data.shape) or transposed:
        raise InputError(
            f"These rows have shape {given.shape}, but the {earlier} ones had {data.shape}."
        )
    check_pixel_scale(data, given, earlier)
    return on_surface(given, METRICS[data.surface]) if data.surface else given


def check_pixel_scale(data: DataProfile, given: Dataset, earlier: str) -> None:
    if data.white and not given.white and given.rows.max() < 2 and (given.rows % 1).any():
        raise InputError(
            f"The {earlier} images were stored from 0 to {data.white}, and these seem to be "
            f"on the [0, 1] scale. Multiply them by {data.white}."
        )


def with_codes_of(data: DataProfile, given: Dataset) -> Array:
    """The rows with the data's own code for each category, or -1 for one that it lacked."""
    stored = collapsed(given.rows.astype(float), data.dummies) if data.categories else given.rows
    for place, values in given.categories.items():
        stored[:, place] = recoded(stored[:, place], codes_among(data, place, values))
    return stored


def codes_among(data: DataProfile, place: int, values: Iterable[Any]) -> Array:
    """A value that the data lacks may still be one of its own, with other spaces or letter case."""
    known = {value: code for code, value in enumerate(data.categories.get(place, ()))}
    folded = {cell_text(value).casefold(): code for value, code in known.items()}
    folded = folded if len(folded) == len(known) else {}
    texts = ((own, cell_text(own)) for own in values)
    codes = [
        known.get(own, known.get(text, folded.get(text.casefold(), -1))) for own, text in texts
    ]
    return np.array(codes, np.intp)


def _read(data: DataProfile, rows: Any) -> Dataset:
    """One row may stand alone."""
    names, shape = data.columns or (), data.shape
    if is_instance(rows, "pandas", "Series") and names and {*names} <= {*map(str, rows.index)}:
        rows = rows.to_frame().T
    if is_instance(rows, "pandas", "DataFrame") and names:
        rows = _with_names(rows, names)
    coded = [names[place] for place in data.named_categories]
    listed = isinstance(rows, list | tuple)
    if listed or (hasattr(rows, "ndim") and as_table(rows, "the rows") is None):
        rows = np.array(rows, object) if coded and listed else as_array(rows, "the rows")
        rows = rows[None] if rows.shape == shape else rows
        if not (coded and rows.shape[1:] == shape):
            return read(rows)
        rows = np.rec.fromarrays(list(rows.T.astype(object)), [(n, object) for n in names])
    by_name = names and not isinstance(rows, Dataset)
    return read(rows, columns=names, categorical=coded) if by_name else read(rows)


def _with_names(frame: Any, names: Sequence[str]) -> Any:
    """pandas numbers the columns of a file with no header from 0, and our reader from column1."""
    own = list(map(str, frame.columns))
    if is_numbering(own) and is_numbering(names) and not {*names} <= {*own}:
        own = [f"column{number + 1}" for number in range(len(own))]
        frame = frame.set_axis(own, axis=1)
    places = columns.by_name(names, own)
    if lacking := [name for name, place in zip(names, places, strict=True) if place is None]:
        raise InputError(
            f"The rows lack the columns {quoted(lacking)}. Give all that the data had."
        )
    return frame
