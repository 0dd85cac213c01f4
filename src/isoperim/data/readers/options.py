"""What the user said about how to read a source."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from isoperim.data.dataset import Dataset
from isoperim.data.framing import Framing, Sizing
from isoperim.support.errors import InputError
from isoperim.support.text import option

INTERNAL: tuple[str, ...] = (
    "labels_apart",
    "needs_labels",
    "for_test",
    "memory",
    "verbatim",
    "model",
)
INTERNAL += ("framing", "streams_images")
STREAMED_IMAGE_BYTES = 1 << 28
LOADED_SHARE = 1 / 8  # Of the memory limit; the search needs the rest.
TEST_NAMES = ("test", "testing", "val", "valid", "validation")
"""Names of a held-out split, the best first."""


@dataclass(frozen=True)
class ModelColumns:
    """What a model says of the table that it was fitted on. Sets hold positions in its input."""

    names: tuple[str, ...] | None = None
    count: int | None = None
    encoded: frozenset[int] = frozenset()
    dropped: frozenset[int] = frozenset()
    takes_all: bool = False
    """It says nothing, but failed without the names, identifiers and dates."""
    heeds_spelling: bool = False
    """It may tell apart categories that differ only in spaces or letter case."""
    missing_markers: frozenset[str] = frozenset()
    """Its categories that a reader would otherwise take for missing cells, such as "NA"."""


@dataclass(frozen=True)
class Options:
    label: str | None = None
    columns: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    groups: str | None = None
    verbatim: bool | None = None
    resize: tuple[int, int] | None = None
    sheet: str | None = None
    decimal: str | None = None
    header: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    labels_apart: bool = False
    """The labels were given beside the data."""
    needs_labels: bool = False
    model: ModelColumns = ModelColumns()
    for_test: bool = False
    """The options were given for the training rows, so not all of them need apply."""
    memory: int | None = None
    """The caller's limit in bytes, if it can work on streams."""
    streams_images: bool = False
    """The caller can work on a stream of images, though on no other."""
    framing: Framing | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"{option('decimal')} is {self.decimal!r}; give '.' or ','.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError, TypeError:
            raise InputError(
                f"{option('encoding')} is {self.encoding!r}; give a name such as 'cp1252'."
            ) from None
        sides = np.asarray((1, 1) if self.resize is None else self.resize)
        if sides.shape != (2,) or sides.dtype.kind not in "iu" or sides.min() < 1:
            raise InputError(f"{option('resize')} is {self.resize}; give a height and a width.")

    @property
    def sizing(self) -> Sizing:
        return self.framing or self.resize

    def streams(self, size: float) -> bool:
        """Whether to leave a source of this many bytes where it is."""
        return self.memory is not None and size > self.memory * LOADED_SHARE

    def following(self, train: Dataset) -> Options:
        """The options that read a test source's columns as those of `train` were read."""
        coded = tuple(train.feature_names(train.categories))
        same: Any = {"columns": train.columns, "categorical": coded, "ignore": ()}
        same = same if train.columns else {}
        model = ModelColumns(
            heeds_spelling=self.model.heeds_spelling, missing_markers=self.model.missing_markers
        )
        return replace(self, for_test=True, needs_labels=False, model=model, **same)

    def allow_only(self, kind: object, *allowed: str) -> None:
        """Refuse an option that this kind of source would otherwise drop in silence."""
        for name, value in () if self.for_test else vars(self).items():
            if value not in (None, (), "") and name not in (*allowed, *INTERNAL):
                raise InputError(f"{option(name)} does not apply to {kind}. Leave it out.")
