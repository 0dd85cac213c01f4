"""What `audit` returns for several models."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Any

from isoperim.commands.audit.result import Audit, AuditCurve, AuditSettings
from isoperim.commands.profile import DataProfile
from isoperim.commands.result import DataResult
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError
from isoperim.support.text import quoted
from isoperim.threat.model import ThreatModel

Interval = tuple[float, float]


@dataclass(frozen=True)
class Difference:
    """`model`'s figures less `other`'s, on the same rows. Below 0, `model` does better."""

    model: str
    other: str
    eps: float
    risk: float
    risk_interval: Interval
    adversarial_risk: float
    """Between what the attacks found. A stronger attack may move it either way, unless `exact`."""
    interval: Interval
    exact: bool
    proved_interval: Interval | None
    """One that holds against any attack, where both models have proofs."""

    @classmethod
    def between(cls, names: tuple[str, str], first: Audit, second: Audit) -> Difference:
        error = (1 - first.settings.confidence) / 2

        def lead(marks: Array, others: Array) -> float:
            """Models that see other columns take other rows for copies; the safer view counts."""
            return min(
                own.evidence.sampling.lead(marks, others, own.errors.weights, error)
                for own in (first, second)
            )

        wrong = first.errors.already, second.errors.already
        broken = first.distances <= first.eps, second.distances <= second.eps
        proved = None
        if first.certified_risk is not None and second.certified_risk is not None:
            proved = (
                lead(broken[0], second.possibly_failing),
                -lead(broken[1], first.possibly_failing),
            )
        return cls(
            *names,
            first.eps,
            first.risk - second.risk,
            (lead(*wrong), -lead(*wrong[::-1])),
            first.found_risk - second.found_risk,
            (lead(*broken), -lead(*broken[::-1])),
            first.exact and second.exact,
            proved,
        )

    def to_dict(self) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(DataResult):
    """Audits of several models on the same rows. It reads as a mapping from their names."""

    command = "audit"
    asked: tuple[str, ...]
    """The models' names. After Ctrl-C, the last ones have no audit."""
    audits: tuple[Audit | AuditCurve, ...]

    @property
    def topic(self) -> str:
        return "comparison"

    @property
    def names(self) -> tuple[str, ...]:
        return self.asked[: len(self.audits)]

    def __len__(self) -> int:
        return len(self.audits)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __getitem__(self, name: str) -> Audit | AuditCurve:
        return dict(self.items())[name]

    def keys(self) -> tuple[str, ...]:
        return self.names

    def values(self) -> tuple[Audit | AuditCurve, ...]:
        return self.audits

    def items(self) -> list[tuple[str, Audit | AuditCurve]]:
        return list(zip(self.names, self.audits, strict=True))

    @property
    def widest(self) -> Audit | AuditCurve:
        """The first audit whose model sees the most of each row."""
        return max(self.audits, key=lambda own: math.prod(own.data.shape))

    @property
    def settings(self) -> AuditSettings:
        return self.audits[0].settings

    @property
    def threat(self) -> ThreatModel:
        return self.widest.threat

    @property
    def data(self) -> DataProfile:
        return self.widest.data

    @property
    def partial(self) -> bool:
        return len(self.audits) < len(self.asked) or self.audits[0].partial

    def difference(self, model: str, other: str, eps: float | None = None) -> Difference:
        """One model's figures less another's, with paired intervals, at eps or the largest."""
        if unknown := [name for name in (model, other) if name not in self.names]:
            raise InputError(f"There is no model {unknown[0]!r}; choose from {quoted(self.names)}.")
        radii = [one.eps for one in self.audits[0].results]
        if eps is not None and eps not in radii:
            raise InputError(f"eps is {eps!r}; choose one that was audited: {radii}.")
        place = -1 if eps is None else radii.index(eps)
        first, second = (self[name].results[place] for name in (model, other))
        return Difference.between((model, other), first, second)

    @property
    def differences(self) -> list[Difference]:
        """Of each model from each earlier one, at each eps. Each interval holds on its own."""
        return [
            self.difference(model, other, one.eps)
            for one in self.audits[0].results
            for other, model in combinations(self.names, 2)
        ]

    def record(self) -> dict[str, Any]:
        models = {name: own.record() for name, own in self.items()}
        data = self.data.redact_values(self.threat)
        return {"threat": self.threat.to_dict(), "data": data.to_dict(), "models": models}

    def serialize_settings(self) -> dict[str, Any]:
        return self.audits[0].serialize_settings()

    def to_dict(self) -> dict[str, Any]:
        def against_first(name: str, eps: float) -> dict[str, Any] | None:
            first = self.names[0]
            return None if name == first else self.difference(name, first, eps).to_dict()

        results = [
            {"model": name, **one.to_dict(), "difference": against_first(name, one.eps)}
            for name, own in self.items()
            for one in own.results
        ]
        return self.record() | {
            "settings": self.serialize_settings(),
            "partial": self.partial,
            "results": results,
            "differences": [own.to_dict() for own in self.differences],
        }
