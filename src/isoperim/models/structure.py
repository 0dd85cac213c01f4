"""A model, read once into what exact searches and checks need. All else is opaque."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


class Opaque(Exception):
    """Nothing can be proved of the model. The message ends the sentence "..., since"."""


@dataclass
class Structure:
    """What a model's own parts tell. Only types that we know, unchanged, earn a structure."""

    encoded: dict[int, Sequence[Any]] = field(default_factory=dict)
    """The inputs that the model treats as categories, each with the values that it is known to."""
    native: set[int] = field(default_factory=set)
    """Those that a frame must hold in pandas' categorical type."""
    dropped: set[int] = field(default_factory=set)
    """The inputs that it does not read, and can do without."""
    affine: bool = False
    """The scores are an affine function of the features that are not categories."""
    traced: bool = True
    """Whatever is encoded as a category is among `encoded`."""
    steady: bool = False
    """A row's answer depends on neither chance nor the other rows of its batch."""
    absent_is_zero: bool = False
    """Dense rows may stand in for sparse ones."""
