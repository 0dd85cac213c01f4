"""The leaves' values as whole numbers, which add without error, and what the model may add.

Each leaf has an *allowance*: the model's own lead of one class over another differs from the exact
one by at most the sum of the allowances of the leaves involved.
"""

import math

import numpy as np
from scipy.special import logit

from isoperim.models.classifier import Reading
from isoperim.models.forests.ensemble import Ensemble
from isoperim.models.structure import Opaque
from isoperim.proofs.trees.branching import Sums
from isoperim.support.arrays import Array, Floats, Indices

BITS = 61  # Room is left for adding a loss of the whole range once for each tree.
VOTE = 2.0**-30
"""Class shares that are multiples of this add exactly in float64."""
LINK_ROUNDINGS = 16
"""What a sigmoid, a softmax and the starting score may lose, in the model's precision."""


def sums_of(ensemble: Ensemble, answers: Reading) -> tuple[Sums, int]:
    """The sums, and the most that allowances add to one lead."""
    trees, classes = ensemble.trees, len(ensemble.offsets)
    roots, (values, columns) = ensemble.roots, stack_leaf_values(ensemble)
    if not np.isfinite(np.r_[values.ravel(), ensemble.offsets]).all():
        raise Opaque("its trees have leaves that are not finite")
    largest = np.maximum.reduceat(np.abs(values).max(axis=1), roots)[:, None] * (columns >= 0)

    offsets, allowances, spare = ensemble.offsets.astype(float), np.zeros(len(values)), 0.0
    lone = ensemble.link == "votes" and len(trees) == 1
    if lone:
        values = np.eye(classes)[answers.leading(values)]
    elif ensemble.link == "votes":
        inexact = (values % VOTE != 0).any(axis=1)
        allowances = inexact * (2 * VOTE + 4 * len(trees) ** 2 * float(np.finfo(float).eps))
        if answers.threshold is not None:
            columns[:, 0], offsets[1] = -1, VOTE / 2 - _least_votes(answers.threshold, len(trees))
    else:
        cut, steepness = _cut(ensemble, answers) if classes == 2 else (0.0, 1.0)
        # Libraries add in orders of their own, so any sum on the way may be as large as this.
        most = (np.abs(offsets) + largest.sum(axis=0)).max() + abs(cut)
        roundings = np.count_nonzero(columns >= 0, axis=0).max() + LINK_ROUNDINGS
        spare = float(np.finfo(ensemble.sum_type).eps) * (
            roundings * most + LINK_ROUNDINGS * steepness
        )
        offsets[1] -= cut

    span = 4 * (np.abs(offsets).max() + largest.sum() + 1)
    unit = 2.0 ** (math.frexp(span)[1] + len(trees).bit_length() - BITS)
    whole, starts = np.round(values / unit), np.round(offsets / unit)
    margins = np.ceil(allowances / unit) + (whole * unit != values).any(axis=1)
    shared = math.ceil(spare / unit) + 2 * bool(spare or (starts * unit != offsets).any())
    # Between equals the first class wins, but a lone tree's vote for a third class is no tie.
    ties_lose = np.triu(np.ones((classes, classes), np.int64)) | lone
    heads = (starts - starts[:, None]).astype(np.int64) + shared - ties_lose
    doubt = shared + int(np.maximum.reduceat(margins, roots).sum())
    return (
        Sums(
            whole.astype(np.int64), values.view(np.int64), margins.astype(np.int64), columns, heads
        ),
        doubt,
    )


def stack_leaf_values(ensemble: Ensemble) -> tuple[Floats, Indices]:
    """The values of all nodes, and for each tree and class its column of them, or -1."""
    trees, classes = ensemble.trees, len(ensemble.offsets)
    roots, leaves = ensemble.roots, np.concatenate([t.children[:, 0] < 0 for t in trees])
    values = np.zeros((len(leaves), max(tree.values.shape[1] for tree in trees)))
    columns = np.full((len(trees), classes), -1)
    for own, tree, root in zip(columns, trees, roots, strict=True):
        values[root : root + len(tree.values), : tree.values.shape[1]] = tree.values
        own[:] = (
            np.arange(classes) if tree.scored is None else (np.arange(classes) == tree.scored) - 1
        )
    values[~leaves] = 0
    return values, columns


def sum_leaf_values(values: Array, columns: Indices, leaves: Indices) -> Array:
    """Each class's total over `leaves`, which has shape (rows, trees)."""
    return np.column_stack(
        [values[leaves[:, column >= 0], column[column >= 0]].sum(axis=1) for column in columns.T]
    )


def compute_margins(sums: Sums, leaves: Indices) -> Floats:
    """Each class's margin over the first, in the fixed-point units of `sums`."""
    totals = sum_leaf_values(sums.values, sums.columns, leaves)
    scores = totals + (sums.heads[0] - sums.heads[:, 0]) / 2
    return np.asarray(scores - scores[:, :1])


def _cut(ensemble: Ensemble, answers: Reading) -> tuple[float, float]:
    """The score at which the second class takes over, and how a link's rounding moves that."""
    chance = answers.threshold
    # A threshold on scores applies to their sigmoid, whatever the ensemble's own link is.
    if ensemble.link == "logit" or (chance is not None and answers.kind == "scores"):
        return (0.0, 2.0) if chance is None else (float(logit(chance)), 1 / (1 - chance))
    return chance or (answers.cut if answers.kind == "scores" else 0.5), 1.0


def _least_votes(threshold: float, trees: int) -> float:
    near: Floats = (round(threshold * trees / VOTE) + np.arange(-2.0, 3.0)) * VOTE
    return float(near[near / trees >= threshold][0])
