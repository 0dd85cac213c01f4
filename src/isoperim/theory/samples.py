"""Robustness from observed distances."""

import numpy as np
from numpy.typing import ArrayLike

from isoperim.support.errors import InputError
from isoperim.theory.answer import Answer
from isoperim.theory.arguments import fraction, within


def sample_robustness(
    distances: ArrayLike, target_error: ArrayLike = 1.0, weights: ArrayLike = 1.0
) -> Answer:
    """Robustness at `target_error`, from each sampled point's distance to the errors (Lemma 3.3).

    Of N distances, it adds up the smallest `target_error` * N, the last of them in part, and
    divides by N. A point in the error region has distance 0, and one out of reach has infinity.
    With `weights`, each point counts that many times.

    >>> sample_robustness([0, 4, 1, 3], target_error=[0.5, 0.625, 1])
    robustness: about [0.25, 0.625, 2] (estimate; Lemma 3.3)
    """
    sample = within("distances", distances, 0, np.inf, "0 or more, with 0 for an error")
    if sample.ndim != 1 or not sample.size:
        raise InputError(f"distances has shape {sample.shape}; give a list of one or more numbers.")
    order, masses = np.argsort(sample), within("weights", weights, 1e-100, 1e100, "above 0")
    ordered, masses = sample[order], np.broadcast_to(masses, sample.shape)[order]
    edges = np.append(0, np.cumsum(masses))
    moved = fraction("target_error", target_error) * edges[-1]
    # 0.07 * 100 is just above 7, which must not pull in the next distance: it may be infinite.
    whole = edges.searchsorted(moved * (1 + 1e-12), "right") - 1
    part = moved - edges[whole]
    following = np.where(part > 1e-12 * moved, ordered[np.minimum(whole, sample.size - 1)], 0)
    total = np.append(0, np.cumsum(ordered * masses))[whole] + part * following
    return Answer("robustness", total / edges[-1], "about", "Lemma 3.3")
