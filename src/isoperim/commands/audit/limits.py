"""The limits that the data sets, beside an audit's figures."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from isoperim.commands.audit.audited_data import AuditedData
from isoperim.commands.audit.classes import evened
from isoperim.commands.audit.light_ceiling import light_ceilings
from isoperim.commands.audit.result import Audit, AuditCurve, Evidence, SearchOutcome
from isoperim.commands.ceiling.result import CeilingCurve
from isoperim.commands.floor.result import Floor
from isoperim.commands.floor.schedule import floors_of
from isoperim.commands.inputs import Inputs
from isoperim.commands.measure.result import Curve, Measurement
from isoperim.commands.measure.schedule import MeasureRequest, measured
from isoperim.commands.measure.sizing import LEAST_REGION_ROWS, LEAST_ROWS
from isoperim.data import splits
from isoperim.support.arrays import Indices
from isoperim.support.threads import thread_limit

Floors = tuple[Floor | None, Floor | None]
MEASURED_FROM, TRAINED_FROM, FULL_EFFORT_FROM = 200, 1000, 4000
"""With so many large images, the attack outlasts `measure`, `ceiling`, and their full work."""
FULLY_SEARCHED_FROM, LEAST_EFFORT = 800, 0.2
"""On fewer rows a side, `measure`'s bound is mostly sampling error, which no search lessens."""
SUM_TOLERANCE = 1e-9
FLOOR_CONTRADICTION = "the floor contradicts its structure, so every certificate was withdrawn"


@dataclass(frozen=True, eq=False)
class Limits:
    data: AuditedData
    wanted: bool = True

    @cached_property
    def floors(self) -> list[Floors]:
        """For each eps, the floor on the audited rows, and on all rows if those are a sample."""
        data = self.data
        if not self.wanted:
            return [(None, None)] * len(data.radii)
        if data.sampled is not None:
            return [(own, None) for own in self._floors(data.inputs)]
        sampled = len(data.rows) < len(data.inputs.dataset.parts[-1].rows)
        whole = self._floors(data.inputs.tested(slice(None)) if sampled else None)
        return list(zip(self._floors(data.audited), whole, strict=True))

    @property
    def conflicts(self) -> list[tuple[float, Indices]]:
        """For each eps, pairs of audited rows whose balls meet."""
        floors = self.floors if self.data.sampled is None else ()
        return [(own.eps, own.certificate.conflicts) for own, _ in floors if own]

    def beside(self, found: Sequence[tuple[Evidence, Iterable[float]]]) -> list[Audit | AuditCurve]:
        """`found` has each model's evidence, and its attack's adversarial risk at each eps."""
        data, results = self.data, list[Audit | AuditCurve]()
        count = self.wanted * (len(data.rows) if data.sampled is not None else TRAINED_FROM)
        risks = [evidence.risk for evidence, _ in found]
        measures = self._measures(risks) if count >= MEASURED_FROM else None
        ceilings = self._ceilings() if count >= TRAINED_FROM else None
        for evidence, shares in found:
            if self.wanted and data.sampled is not None and len(data.sampled) < len(data.rows):
                evidence = replace(evidence, limit_rows=data.rows[data.sampled])
            if self._contradicts_floor(evidence):
                evidence = _revoke_certificates(evidence)
            audits = tuple(
                Audit(
                    eps,
                    float(share),
                    measures[evidence.risk][n] if measures else None,
                    *self.floors[n],
                    evidence,
                    ceilings[n] if ceilings else None,
                )
                for n, (eps, share) in enumerate(zip(data.radii, shares, strict=True))
            )
            results.append(audits[0] if data.one_eps else AuditCurve(audits))
        return results

    def _contradicts_floor(self, evidence: Evidence) -> bool:
        """Whether the model is certified to do better than any classifier can on the same rows."""
        errors = evidence.errors
        if errors is None or errors.certified is None or evidence.limit_rows is not None:
            return False
        return any(
            floor.loss > errors.share(~errors.proved_at(floor.eps)) * (1 + SUM_TOLERANCE)
            for floor, _ in self.floors
            if floor
        )

    @property
    def _effort(self) -> float:
        share = 1 if self.data.sampled is None else len(self.data.rows) / FULL_EFFORT_FROM
        return self.data.settings.effort * min(share, 1)

    def _ceilings(self) -> CeilingCurve | None:
        data = self.data
        rows = data.rows if data.sampled is None else np.arange(len(data.sampled))
        asked = replace(data.settings, effort=self._effort)
        curve = light_ceilings(data.inputs, rows, data.respelt, data.radii, data.profile, asked)
        if not curve or data.sampled is None:
            return curve
        facts = replace(curve[0].facts, held_out=data.rows[data.sampled][curve[0].held_out])
        return CeilingCurve(tuple(replace(one, facts=facts) for one in curve))

    def _measures(self, risks: list[float]) -> dict[float, list[Measurement]] | None:
        """At each model's error rate, or at the nearest that so many rows can measure."""
        data, numbers = self.data, None
        inputs, settings, extent = data.inputs, data.settings, data.inputs.threat.extent
        if settings.balanced:
            if inputs.dataset.labels is None:
                return None
            labels = [self.data.respelt(np.asarray(part.labels)) for part in inputs.dataset.parts]
            if len({len(np.unique(own)) for own in labels}) > 1:
                return None
            numbers = [evened(own, settings.seed) for own in labels]
            inputs = inputs.on(numbers)
        parts = splits.split(inputs.dataset, inputs.clusters, settings.seed, len(inputs.clusters))
        held = min(len(parts.training), len(parts.held_out))
        if held < LEAST_ROWS or (extent.lows == extent.highs).all():
            return None
        nearest = np.clip(risks, LEAST_REGION_ROWS / held, 1 - LEAST_REGION_ROWS / held).tolist()
        effort = self._effort * float(np.clip(held / FULLY_SEARCHED_FROM, LEAST_EFFORT, 1))
        asked = MeasureRequest(data.radii, nearest, settings.confidence, settings.seed, effort)
        with thread_limit(asked.allowance(inputs.dataset).threads):
            curve = measured(inputs, asked, thorough=False)
        curve = curve if numbers is None else _renumbered(curve, numbers[-1])
        curve = curve if data.sampled is None else _renumbered(curve, data.rows[data.sampled])
        return {
            risk: [one for one in curve if one.requested_risk == own]
            for risk, own in zip(risks, nearest, strict=True)
        }

    def _floors(self, inputs: Inputs | None) -> Iterable[Floor | None]:
        asked = self.data.settings
        if inputs and inputs.dataset.labels is not None:
            labels, extent = self.data.respelt(inputs.dataset.labels), inputs.threat.extent
            if (labels != labels[0]).any() and (extent.lows < extent.highs).any():
                inputs = replace(inputs, dataset=replace(inputs.dataset, labels=labels))
                return floors_of(inputs, self.data.radii, asked.confidence, asked.balanced)
        return [None] * len(self.data.radii)


def _revoke_certificates(evidence: Evidence) -> Evidence:
    outcomes: dict[str, Any] = {
        name: replace(outcome, exact=outcome.already, certified=None, withstood=None)
        for name, outcome in vars(evidence).items()
        if isinstance(outcome, SearchOutcome)
    }
    settings = replace(evidence.settings, proof=None, unproved=FLOOR_CONTRADICTION)
    return replace(evidence, settings=settings, **outcomes)


def _renumbered(curve: Curve, numbers: Indices) -> Curve:
    return Curve(
        tuple(
            replace(one, held_out=numbers[one.held_out], example_rows=numbers[one.example_rows])
            for one in curve
        )
    )
