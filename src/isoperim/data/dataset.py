"""What every reader returns."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from isoperim.support.arrays import Array
from isoperim.support.errors import InputError
from isoperim.support.text import listed


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows as they were stored, before any scale or threat model applies."""

    rows: Array
    """Shape (n, d), real and not empty, with NaN for a missing cell and no infinity.

    It may be the user's own array: never write it. For a caller that gave `read` a memory limit,
    it may be any `streams.Rows`.
    """
    shape: tuple[int, ...]
    """The shape of one row before it was flattened."""
    labels: Array | None = None
    """One label a row, strings or numbers, as the user wrote them."""
    columns: tuple[str, ...] | None = None
    """The features' names, for a table."""
    categories: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    """For each categorical feature, its values; `rows` holds positions in them.

    Readers sort them. Values that no row has may be appended later.
    """
    spellings: Mapping[int, tuple[Any, ...]] = field(default_factory=dict)
    """The same values as the source holds them, with their spaces or in their own type."""
    typed: bool = False
    """Whether the cells came from a text file or a workbook, where people spell as they like."""
    sparse: str | None = None
    """Whether a SciPy "matrix" or "array" held the rows. A zero that it stored is -0.0 in them."""
    groups: Array | None = None
    """One value a row. Rows that share one are not independent of each other."""
    white: int | None = None
    """The value that stands for 1 in an image: 255 for 8 bits, 65535 for 16."""
    test: Dataset | None = None
    """The data's own test split, with the same features and categories."""
    notes: tuple[str, ...] = ()
    """Sentences for the user on what the reader chose or left out."""
    table: bool = False
    """Whether the source had columns of their own types, so that whole numbers mean counts."""
    truths: frozenset[int] = frozenset()
    """The features that were stored as true and false."""
    inert: frozenset[int] = frozenset()
    """The features that are names, identifiers or dates, which no attacker changes."""
    left_out: tuple[str, ...] = ()
    """Such columns that are no features."""
    unused: tuple[str, ...] = ()
    """The columns that are no features only because the model does not use them."""
    dummies: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """One-hot groups by name. The first feature of each holds its category, and the others 0."""

    surface: str | None = None
    """The metric that has put the rows on a surface of its own."""
    unplaced: Array | None = None
    """The rows before that, as they were read."""
    files: Sequence[str] | None = None
    """For a folder of images, each row's file."""
    dtypes: Mapping[int, Any] = field(default_factory=dict)
    """For a table, each feature's dtype in the source; for a text file, as pandas would read it."""
    array_dtype: np.dtype[Any] | None = None
    """For an array, its dtype in the source."""
    known_categories: Mapping[int, tuple[Any, ...]] = field(default_factory=dict)
    """For a categorical feature, the values that its dtype or a model lists, in a row or not."""
    raw_spellings: Mapping[int, Mapping[str, str]] = field(default_factory=dict)
    """For a categorical feature of a text file, each distinct cell and the value it was read as."""
    missing_values: Mapping[int, Any] = field(default_factory=dict)
    """For a categorical feature of a frame or array, what its missing cells hold: None or NaN."""
    frame_library: str | None = None
    """The package whose data frame held the rows: "pandas", "polars" or "pyarrow"."""
    verbatim: bool = False
    """Whether the user asked that the cells of a text file stay as they are written."""

    @property
    def parts(self) -> list[Dataset]:
        """The data, and then its test split if it has one."""
        return [self, self.test] if self.test else [self]

    def feature_names(self, numbers: Iterable[int]) -> list[str]:
        groups = {members[0]: name for name, members in self.dummies.items()}
        return [groups.get(n) or (self.columns[n] if self.columns else str(n)) for n in numbers]

    def feature_numbers(self, names: Collection[str], option: str) -> list[int]:
        """Features by name, in any letter case, or by position where they have no names.

        A one-hot group goes by its own name, or by that of any member.
        """
        known = list(self.columns or map(str, range(self.rows.shape[1]))) if names else []
        firsts = {member: members[0] for members in self.dummies.values() for member in members}
        exact = {name: members[0] for name, members in self.dummies.items()}
        exact |= {name: firsts.get(n, n) for n, name in enumerate(known)}
        places = {name.casefold(): n for name, n in exact.items()} | exact
        numbers = [places.get(name, places.get(name.strip().casefold(), -1)) for name in names]
        if -1 in numbers:
            name = list(names)[numbers.index(-1)]
            raise InputError(f"{option} names {name!r}, but the features are {listed(known)}.")
        return numbers

    def noting(self, *notes: str) -> Dataset:
        return replace(self, notes=(*self.notes, *notes))
