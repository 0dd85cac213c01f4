"""Proofs for a classifier whose score for a class is the best of many planes: nearest prototypes.

A rival plane is harmless if some mixture of the row's own planes stays above it throughout the
region. By the minimax theorem, such a mixture exists whenever the rival cannot win in a convex
region. Any mixture gives a true bound, so the search for one can only fail to prove.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from isoperim.geometry.metrics import Room
from isoperim.models.attack_task import AttackTask
from isoperim.models.networks.twin import Twin
from isoperim.proofs.networks.openings import Opening
from isoperim.support.arrays import Array, Floats, Indices, dots
from isoperim.support.threads import blocks, checkpoint

MIXING_ROUNDS = 24
FIRST_RIVALS = 2
"""The nearest rivals come first, since a row that one of them wins needs no more work."""
VALUES_AT_ONCE = 1 << 17


@dataclass(frozen=True, eq=False)
class Contenders:
    twin: Twin
    opening: Opening

    @cached_property
    def _slopes(self) -> Floats:
        [weights] = self.twin.network.layers[0].maps
        return np.asarray((weights.tocsr() @ self.opening.entrance).toarray(order="C"))

    @cached_property
    def _apart(self) -> Floats:
        """For each two planes, at least the Euclidean distance between their slopes."""
        squares = dots(self._slopes, self._slopes)
        table = self._slopes @ (-2 * self._slopes.T)
        table += (1 + 1e-9) * squares  # The excess covers what the subtraction loses.
        table += (1 + 1e-9) * squares[:, None]
        return np.sqrt(table, out=table)

    def margins(self, task: AttackTask, radius: float) -> Floats:
        """Above 0 for the rows that are proved to keep their class."""
        network, room = self.twin.network, self.opening.room(task, radius)
        scores = network.values(self.twin.inputs(task.rows))[1]
        allowance, scores = self.twin.allowance(scores, task, radius), scores.T.copy()
        owners, rows = np.arange(scores.shape[1]) // network.contenders, np.arange(len(task))
        mine = owners == task.labels[:, None]
        best = np.where(mine, scores, -np.inf).argmax(axis=1)
        leads = (scores[rows, best] - allowance)[:, None] - scores
        lengths = np.linalg.norm(np.maximum(-room[0], room[1]), axis=1)
        if 1 <= self.opening.metric.order <= 2:
            lengths = np.minimum(lengths, self.opening.size(radius))
        margins = np.where(mine, np.inf, leads - lengths[:, None] * self._apart[best])
        nearest = np.zeros(margins.shape, bool)
        firsts = margins.argpartition(FIRST_RIVALS - 1, axis=1)[:, :FIRST_RIVALS]
        np.put_along_axis(nearest, firsts, True, 1)
        proved = np.ones(len(task), bool)
        for group in (nearest, ~nearest):
            pairs = np.array(np.nonzero(~(margins > 0) & group & proved[:, None]))
            for label in np.unique(task.labels[pairs[0]]):
                planes = np.flatnonzero(owners == label)
                own = pairs[:, task.labels[pairs[0]] == label]
                for part in blocks(own.shape[1], 1 + VALUES_AT_ONCE // (1 + room[0].shape[1])):
                    which, rivals = own[:, part][:, proved[own[0, part]]]
                    gaps = scores[np.ix_(which, planes)]
                    gaps -= (scores[which, rivals] + allowance[which])[:, None]
                    box = room[0][which], room[1][which]
                    proved[which[~self._beaten(planes, rivals, gaps, box, radius)]] = False
        return np.where(proved, 1.0, -np.inf)

    def _beaten(
        self, planes: Indices, rivals: Indices, gaps: Floats, room: Room, radius: float
    ) -> Array:
        """Whether a mixture of `planes` beats each rival. `gaps` are their leads at the row.

        The mixture moves towards the plane that does best at its own worst point (Frank and Wolfe).
        """
        slopes, size = self._slopes, self.opening.size(radius)
        own, beaten, left = slopes[planes], np.zeros(len(gaps), bool), np.arange(len(gaps))
        falls, leads = slopes[rivals] - own[gaps.argmax(axis=1)], gaps.max(axis=1)
        for turn in range(MIXING_ROUNDS if falls.size else 0):
            checkpoint()
            box = room[0][:, None], room[1][:, None]
            steps = self.opening.metric.steepest_steps(falls[:, None], size, box)[:, 0]
            beaten[left] = leads > dots(falls, steps)
            kept = np.flatnonzero(~beaten[left])
            steps, theirs = steps[kept], slopes[rivals[left[kept]]]
            there = gaps[left[kept]] + steps @ own.T - dots(steps, theirs)[:, None]
            hopeful = there.max(axis=1) > 0
            kept, chosen, share = kept[hopeful], there.argmax(axis=1)[hopeful], 1 / (turn + 3)
            if not kept.size:
                break
            left, room = left[kept], (room[0][kept], room[1][kept])
            falls = (1 - share) * falls[kept] + share * (theirs[hopeful] - own[chosen])
            leads = (1 - share) * leads[kept] + share * gaps[left, chosen]
        return beaten
