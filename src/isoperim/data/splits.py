"""Which rows a search may see, and which are held out. A cluster of rows stays on one side."""

from dataclasses import dataclass

import numpy as np

from isoperim.data.dataset import Dataset
from isoperim.support.arrays import Indices
from isoperim.support.binomial import Sampling

MOSTLY_SHARED = 0.75
"""If more of the data is in its test split too, half of that split is left to the search."""


@dataclass(frozen=True, eq=False)
class Split:
    training: Indices
    """Row numbers in `training_source`, shuffled, with the rows of a cluster together."""
    held_out: Indices
    """Rising row numbers in `source`."""
    source: Dataset
    """The data's test split if it has one, or else the data."""
    sampling: Sampling
    """Of the held-out rows."""
    training_source: Dataset
    overlap: int = 0
    """How many test rows share a cluster with rows of the data."""


def shuffled(clusters: Indices, seed: int) -> Indices:
    """Row numbers in random order, but with the rows of each cluster together."""
    order = np.random.default_rng(seed).permutation(len(clusters))
    if np.bincount(clusters).max() == 1:
        return order
    _, firsts, places = np.unique(clusters, return_index=True, return_inverse=True)
    # A cluster goes where one chosen row of it goes, so that large ones get no head start.
    return order[np.argsort(np.argsort(order)[firsts][places][order], kind="stable")]


def cut_near(clusters: Indices, place: int) -> int:
    """The boundary between clusters that is nearest to `place`, given each row's in order."""
    boundaries = np.r_[0, np.flatnonzero(np.diff(clusters)) + 1, len(clusters)]
    return int(boundaries[np.abs(boundaries - place).argmin()])


def split(
    dataset: Dataset, clusters: Indices, seed: int, most_training: int, share: float = 0.5
) -> Split:
    """Hold out the test split, or else all rows but a share, and any that a search cannot use."""
    own, tested = np.split(clusters, [len(dataset.rows)])
    order = shuffled(own, seed)
    if dataset.test is not None:
        held_out, overlap = np.arange(len(tested)), int(np.isin(tested, own).sum())
        if np.isin(own, tested).mean() > MOSTLY_SHARED:
            mixed = shuffled(tested, seed)
            held_out = np.sort(mixed[cut_near(tested[mixed], len(mixed) // 2) :])
        training = order[~np.isin(own[order], tested[held_out])][:most_training]
        return Split(
            training, held_out, dataset.test, Sampling.of(tested[held_out]), dataset, overlap
        )
    count = cut_near(own[order], min(int(share * len(order)), most_training))
    return Split(
        order[:count], np.sort(order[count:]), dataset, Sampling.of(own[order[count:]]), dataset
    )
