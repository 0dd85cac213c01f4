"""How each class fares."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from isoperim.support.arrays import Array


@dataclass(frozen=True)
class ClassRisk:
    rows: int
    risk: float
    adversarial_risk: float
    """The share of the class's rows that the result's own `adversarial_risk` counts."""
    certified_risk: float | None
    """At most this share fails within eps. None where nothing is proved."""


def risks_by_class(
    labels: Array, wrong: Array, attacked: Array, unproved: Array | None
) -> dict[Any, ClassRisk]:
    """From a mark for each row."""
    classes, codes, sizes = np.unique(labels, False, True, True)
    shares = (
        [None] * len(sizes) if marks is None else (np.bincount(codes, marks) / sizes).tolist()
        for marks in (wrong, attacked, unproved)
    )
    lines = zip(sizes.tolist(), *shares, strict=True)
    return {label: ClassRisk(*line) for label, line in zip(classes.tolist(), lines, strict=True)}
