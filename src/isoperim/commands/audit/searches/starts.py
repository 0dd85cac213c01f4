"""A first example for each row: walk towards data that the model labels as wanted."""

from functools import cached_property

import numpy as np

from isoperim.geometry.distances import Anchors
from isoperim.geometry.metrics import L2
from isoperim.models.attack_task import AttackTask
from isoperim.models.steps import Shortest, tightened
from isoperim.support.arrays import Array, Floats, Indices, filled

NEAREST = 3  # The nearest row need not lead to the nearest boundary.
RANDOM_TRIES = 16
REACHES = (0, 0, 1, 1, 4, 16)


class StartingRows:
    """Rows of the data with their predicted classes, which are asked for on first use."""

    def __init__(self, task: AttackTask, rows: Array) -> None:
        self.rows, self.classifier, self.free = rows, task.classifier, ~task.threat.fixed
        # A power of two brings the squares within float32, and rounds nothing.
        self.units = np.ldexp(
            np.broadcast_to(task.threat.divisors, self.free.shape),
            np.frexp(task.spans[self.free].max())[1],
        )

    @cached_property
    def predicted(self) -> Indices:
        return self.classifier.predict(self.rows)

    @cached_property
    def anchors(self) -> Anchors:
        return Anchors(self._points(self.rows), L2)

    def starts(self, task: AttackTask, rng: np.random.Generator) -> Floats:
        wanted = task.accepts(self.predicted[:, None]).T
        distances = self.anchors.distances(self._points(task.rows))
        nearest = np.argsort(np.where(wanted, distances, np.inf), kind="stable")[:, :NEAREST]
        best = Shortest(task)
        best.try_out(task.steps_to(self.rows[nearest]))
        for reach in REACHES:
            lost = np.flatnonzero(np.isinf(best.lengths))
            if lost.size:
                retry = Shortest(task[lost])
                retry.try_out(self._random_steps(task[lost], reach, rng))
                best.steps[lost], best.lengths[lost] = retry.steps, retry.lengths
        return tightened(task, best.steps, halvings=8)

    def _points(self, rows: Array) -> Array:
        return filled((rows / self.units)[:, self.free])

    def _random_steps(self, task: AttackTask, reach: int, rng: np.random.Generator) -> Floats:
        """Steps to any rows of the data, and from there by up to `reach` times its range."""
        steps = task.steps_to(
            self.rows[rng.integers(len(self.rows), size=(len(task), RANDOM_TRIES))]
        )
        wild = steps + reach * task.spans * rng.uniform(-1, 1, steps.shape)
        return np.where(task.levels, steps, np.clip(wild, *(end[:, None] for end in task.room)))
