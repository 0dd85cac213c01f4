"""Choosing starting points that differ from each other."""

from collections.abc import Callable, Iterable

import numpy as np

from isoperim.support.arrays import Array

MOST_OVERLAP = 0.6  # Starts that share more of a region tend to end alike.


def distinct[Start](
    ranked: Iterable[Start], scores_of: Callable[[Start], Array], risk: float, count: int
) -> list[Start]:
    """The first `count` starts whose regions share few rows with those of earlier ones."""
    chosen: list[Start] = []
    regions: list[Array] = []
    for start in ranked:
        scores = scores_of(start)
        rank = int(risk * len(scores))
        region = scores <= np.partition(scores, rank)[rank]
        if all(np.mean(other[region]) < MOST_OVERLAP for other in regions):
            chosen.append(start)
            regions.append(region)
            if len(chosen) == count:
                break
    return chosen
