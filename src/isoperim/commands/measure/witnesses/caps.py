"""Caps of the unit sphere, which nothing beats where rows are spread evenly over it."""

from dataclasses import dataclass

import numpy as np

from isoperim.commands.measure.witnesses import halfspace
from isoperim.commands.measure.witnesses.base import Candidate, Witness
from isoperim.commands.measure.witnesses.task import Task
from isoperim.geometry.metrics import Angular, Metric
from isoperim.support.arrays import Array, Floats


@dataclass(frozen=True, eq=False)
class Cap(halfspace.Halfspace):
    """f(x) = the angle from x to the great circle across `normal`, with a sign."""

    def block_scores(self, rows: Array) -> Floats:
        return np.asarray(np.arcsin(np.clip(super().block_scores(rows), -1, 1)))

    def lipschitz_constant(self, metric: Metric) -> float:
        unit = np.linalg.norm(self.normal) <= 1 + 1e-12
        return 1.0 if unit and isinstance(metric, Angular) else np.inf

    def describe(self) -> str:
        return "a cap of the sphere"


def search(task: Task) -> list[Candidate]:
    def capped(flat: Witness) -> Cap:
        assert isinstance(flat, halfspace.Halfspace)
        return Cap(flat.normal)

    def of(flat: Candidate) -> Candidate:
        cap, finish = capped(flat.witness), flat.finish or (lambda: flat.witness)
        return Candidate(cap, cap.scores(task.fitting.rows), lambda: capped(finish()))

    return [of(flat) for flat in halfspace.search(task)]
