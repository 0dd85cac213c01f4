"""Undoing the substitutions that an attack does not need."""

from collections.abc import Callable

import numpy as np

from isoperim.commands.poison.searches.base import substituted
from isoperim.support.arrays import Indices


def pruned(
    clean: Indices, poisoned: Indices, is_bad: Callable[[Indices], bool], order: Indices, tries: int
) -> Indices:
    """Undo halves of the changes, then quarters and so on, wherever the set stays bad.

    `order` lists the places that differ, those likeliest to be needless first.

    >>> pruned(np.zeros(4, int), np.ones(4, int), lambda t: t[2] == 1, np.arange(4), 9)
    array([0, 0, 1, 0])
    """
    size = len(order)
    while size > 1:
        size = (min(size, len(order)) + 1) // 2
        for part in np.split(order, range(size, len(order), size)):
            if tries <= 0 or len(part) == len(order):  # Undoing them all gives the clean set.
                break
            candidate, tries = substituted(poisoned, part, clean[part]), tries - 1
            if is_bad(candidate):
                poisoned, order = candidate, order[~np.isin(order, part)]
    return poisoned
