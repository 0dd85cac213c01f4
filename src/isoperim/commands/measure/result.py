"""What `measure` and `curve` return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from isoperim.commands.measure.scorer import Scorer
from isoperim.commands.measure.witnesses.base import check_lipschitz
from isoperim.commands.profile import DataProfile
from isoperim.commands.result import AtOneEps, Results
from isoperim.geometry.metrics import metric_named
from isoperim.support import checks
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.theory.answer import Answer
from isoperim.theory.samples import sample_robustness
from isoperim.threat.model import ThreatModel

FEATURES_LISTED = 10


@dataclass(frozen=True)
class MeasureSettings:
    """What was asked, and how the rows were divided."""

    metric: str
    method: str
    method_settings: dict[str, float]
    confidence: float
    simultaneous: bool
    """Whether a curve's upper bounds hold together at that confidence, and not one by one."""
    effort: float
    seed: int
    min_uncertainty: float | None
    training_rows: int
    held_out_rows: int
    test_split: bool
    """Whether the held-out rows are a test split, and not a random part of the data."""
    overlap: int
    """How many test rows have a copy, or a row of their group, among the training rows."""


@dataclass(frozen=True, eq=False, repr=False)
class Measurement(AtOneEps):
    """A region {witness <= threshold}, measured on held-out rows.

    It shows that geometry forces at most this adversarial risk. It proves no impossibility.
    """

    command = "measure"
    eps: float
    requested_risk: float
    risk: float
    """The share of held-out rows in the region: `requested_risk`, or more where scores tie."""
    adversarial_risk: float
    """The share of held-out rows that may be within eps of the region."""
    upper_bound: float
    """At `settings.confidence`, the least possible adversarial risk is at most this."""
    method: str
    threshold: float
    uncertainty: float | None
    """The mean label uncertainty of the held-out rows in the region, given soft labels."""
    witness: Scorer
    scores: Floats
    held_out: Indices
    """The row number of each score: in the test split if there is one, or else in the data."""
    importance: Floats
    """How much the witness leans on each feature near the threshold; the shares add up to 1."""
    example_rows: Indices
    examples: Array
    """A few stored rows from the region and its band, numbered by `example_rows`, for reports."""
    settings: MeasureSettings
    threat: ThreatModel
    region_labels: Mapping[str, float] = field(default_factory=dict)
    """Each label's share of the held-out rows in the region, the commonest first."""

    def __post_init__(self) -> None:
        check_lipschitz(self.witness.function, metric_named(self.threat.metric))

    @property
    def data(self) -> DataProfile:
        return self.witness.data

    @property
    def excess(self) -> float:
        return self.adversarial_risk - self.risk

    @property
    def region_rows(self) -> Indices:
        """The numbers of the held-out rows in the region."""
        return self.held_out[self.scores <= self.threshold]

    @property
    def band_rows(self) -> Indices:
        """The numbers of the held-out rows outside the region that may be within eps of it."""
        edge = self.threshold + self.witness.encoding.radius(self.eps)
        return self.held_out[(self.scores > self.threshold) & (self.scores <= edge)]

    def leading_features(self, count: int = FEATURES_LISTED) -> dict[str, float]:
        """The features that the witness leans on most, with their shares."""
        order = np.argsort(-self.importance, kind="stable")[:count]
        used = order[self.importance[order] > 0]
        return {self.data.feature_name(n): float(self.importance[n]) for n in used}

    def adversarial_risk_at(self, eps: ArrayLike) -> Floats:
        """The same region's held-out adversarial risk at any radii."""
        encoding = self.witness.encoding

        def edge(radius: float) -> float:
            further = max(0, encoding.margin(radius) - encoding.margin(self.eps))
            return self.threshold + encoding.radius(radius) + further

        checks.radii(eps)
        edges = np.vectorize(edge, [float])(eps)
        return np.asarray(np.sort(self.scores).searchsorted(edges, "right") / len(self.scores))

    def robustness(self, target_error: ArrayLike = 1.0) -> Answer:
        """A lower estimate of the mean perturbation that drives the error to the target."""
        distances = np.maximum(self.scores - self.threshold, 0)
        value = sample_robustness(distances, target_error).value
        return Answer("robustness", value, "at least", "Lemma 3.3, on held-out scores")

    def figures(self) -> dict[str, Any]:
        names = ("eps", "requested_risk", "risk", "adversarial_risk", "excess", "upper_bound")
        return {
            name: getattr(self, name) for name in (*names, "method", "threshold", "uncertainty")
        } | {
            "direction": "at most",
            "region": self.witness.function.describe(),
            "robustness": float(self.robustness()),
            "leading_features": self.leading_features(),
            "region_labels": dict(self.region_labels),
        }


@dataclass(frozen=True, eq=False, repr=False)
class Curve(Results[Measurement]):
    """Measurements for each pair of a risk and an eps, by rising risk and then rising eps."""

    command = "measure"
