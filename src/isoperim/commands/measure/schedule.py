"""The order of work: split the rows, search on one part, and measure on the other."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from isoperim.commands.inputs import DEFAULT_MEMORY, EPS_SHARES, Inputs
from isoperim.commands.measure.held_out import HeldOut
from isoperim.commands.measure.result import Curve, MeasureSettings
from isoperim.commands.measure.selection import select
from isoperim.commands.measure.sizing import Allowance, split_for
from isoperim.commands.measure.uncertainty import split_uncertainty
from isoperim.commands.measure.witnesses.methods import methods_for
from isoperim.commands.measure.witnesses.task import Part, Target, Task, mixed_within_parts
from isoperim.data.dataset import Dataset
from isoperim.data.streams import gather
from isoperim.support import checks
from isoperim.support.errors import InputError
from isoperim.support.sizes import size_in_bytes

DEFAULT_RISK = 0.05


@dataclass(frozen=True, eq=False)
class MeasureRequest:
    """The arguments of `curve` that are not about reading or the threat."""

    eps: Any
    risk: Any
    confidence: float
    seed: int
    effort: float
    method: str = "auto"
    simultaneous: bool = False
    soft_labels: Any = None
    min_uncertainty: float | None = None
    neighbours: int | None = None
    dense_share: float | None = None
    shapes: int | None = None
    memory: int | str = DEFAULT_MEMORY

    @property
    def risks(self) -> list[float]:
        return checks.fractions("risk", DEFAULT_RISK if self.risk is None else self.risk)

    @property
    def method_settings(self) -> dict[str, float]:
        counts = {"neighbours": self.neighbours, "shapes": self.shapes}
        given: dict[str, float] = {
            k: checks.whole(k, v, 1) for k, v in counts.items() if v is not None
        }
        if self.dense_share is not None:
            given["dense_share"] = checks.within("dense_share", self.dense_share, 0.001, 1)
        return given

    def allowance(self, dataset: Dataset) -> Allowance:
        cells = len(self.risks) * len(EPS_SHARES if self.eps is None else checks.radii(self.eps))
        return Allowance.of(dataset, size_in_bytes(self.memory), self.risks, cells)


def measured(
    inputs: Inputs, asked: MeasureRequest, client: Any = None, thorough: bool = True
) -> Curve:
    """Unless `thorough`, validation rows settle even a close choice of method."""
    dataset, threat, encoding, seed = inputs.dataset, inputs.threat, inputs.encoding, asked.seed
    methods = methods_for(asked.method, threat.metric, asked.method_settings)
    if (threat.extent.lows == threat.extent.highs).all():
        raise InputError("The data is constant: every row is the same. Check the file or columns.")
    parts = split_for(dataset, inputs.clusters, asked.risks, seed)
    itemsize = np.dtype(float if threat.fixed.any() else encoding.dtype).itemsize
    searched = parts.training[: asked.allowance(dataset).search_rows(itemsize)]
    parts = replace(parts, training=mixed_within_parts(searched, inputs.clusters, seed))
    points = gather(dataset.rows, parts.training, encoding.points)
    distances = inputs.neighbour_distances(points)
    radii, notes = inputs.radii(asked.eps, distances)
    if asked.risk is None:
        notes.insert(0, f"No risk was given, so it is {DEFAULT_RISK:.0%}.")
    if threat.extent.gaps.any():
        encoding = encoding.with_blanks(points)
        points = encoding.filled(points)
    if threat.fixed.any():
        encoding = encoding.with_fixed(threat.fixed, points, max(radii))
        points = encoding.spread(points.astype(float, copy=False))
    least = asked.min_uncertainty
    surplus, uncertainty = split_uncertainty(asked.soft_labels, least, dataset, parts)

    cells, counts = list(product(asked.risks, radii)), (len(parts.training), len(parts.held_out))
    targets = [Target.around(encoding.reach(radius), share, *counts) for share, radius in cells]
    task = Task(Part(points, surplus), threat.metric, targets, seed, threat.fixed, asked.effort)
    chosen = select(task, methods, asked.method_settings, thorough)
    del task, points  # Scoring needs the room.

    settings = MeasureSettings(
        metric=threat.metric.name,
        method=str(asked.method).lower(),
        method_settings=asked.method_settings,
        confidence=asked.confidence,
        simultaneous=bool(asked.simultaneous),
        effort=asked.effort,
        seed=seed,
        min_uncertainty=None if least is None else float(least),
        training_rows=counts[0],
        held_out_rows=counts[1],
        test_split=dataset.test is not None,
        overlap=parts.overlap,
    )
    profile = inputs.profile(distances, *notes)
    held_out = HeldOut(parts, encoding, profile, settings, threat.model, uncertainty)
    return Curve(held_out.measure(cells, chosen, client))
