"""What `audit` and `compare` return."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from isoperim.commands.ceiling.result import Ceiling
from isoperim.commands.classes import ClassRisk, risks_by_class
from isoperim.commands.floor.result import Floor
from isoperim.commands.measure.result import FEATURES_LISTED, Measurement
from isoperim.commands.profile import REDACTED, DataProfile
from isoperim.commands.result import AtOneEps, Results
from isoperim.models.batches import Form
from isoperim.support import checks
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.binomial import Sampling
from isoperim.support.errors import InputError
from isoperim.theory.answer import Answer
from isoperim.theory.samples import sample_robustness
from isoperim.threat.model import ThreatModel

TARGET_ERRORS = (0.5, 1.0)
NARROW = 32  # Longer rows with no column names are likely to be flattened images.
COLLECTION_TEXT = re.compile(r"[\[({\n]")
"""Matches the `str` of a list, array or series, as opposed to a column name or a path."""


@dataclass(frozen=True, eq=False)
class SearchOutcome:
    """How far each audited row is from one kind of label. The true distances may be smaller."""

    distances: Floats
    """In the units of eps; infinite where no example was found."""
    exact: Array
    """Where no nearer example exists, or for an infinite distance, none at all."""
    flat_examples: Array | None = None
    """A row with no example stands in for it, unchanged."""
    form: Form | None = None
    weights: Floats | None = None
    """Those of the rows in every share and mean, if they differ."""
    certified: Floats | None = None
    """No allowed example is nearer. None where the model has no proof."""
    withstood: Array | None = None
    """Where a search that made headway ended short within eps, and did not look beyond."""

    @property
    def already(self) -> Array:
        """Where the model gives such a label to the row as it is."""
        return np.asarray(self.distances == 0)

    @property
    def found(self) -> Array:
        return np.isfinite(self.distances)

    @property
    def not_found(self) -> Array:
        """Where the search failed. That is no evidence of robustness."""
        lost = ~self.found & ~self.exact
        return np.asarray(lost if self.withstood is None else lost & ~self.withstood)

    @property
    def examples(self) -> Any:
        """One example a row, in the form that the model takes."""
        if self.form is None:
            raise InputError("No model was given, so there are no examples. Call audit with one.")
        if self.flat_examples is None:
            raise InputError(
                "So many large images do not stay in memory. Give audit a folder as examples= "
                "(--examples), or a smaller sample= (--sample)."
            )
        return self.form(self.flat_examples)

    @property
    def median(self) -> float:
        if self.weights is None:
            return float(np.median(self.distances))
        return float(np.quantile(self.distances, 0.5, weights=self.weights, method="inverted_cdf"))

    def share(self, marked: Array) -> float:
        return float(np.average(marked, weights=self.weights))

    def risk_at(self, eps: ArrayLike) -> Floats:
        """At least this share of rows has an example within each eps."""
        return np.asarray(np.vectorize(lambda own: self.share(self.distances <= own), [float])(eps))

    def proved_at(self, eps: float) -> Array:
        """Where no example lies within eps, by proof."""
        if self.certified is None:
            return np.zeros(len(self.distances), bool)
        return np.asarray(self.certified > eps if eps else ~self.already)

    def moved_at(self, eps: float) -> float | None:
        """The same among the rows that do not have such a label `already`, if there are any."""
        others = self.share(~self.already)
        return self.share(~self.already & (self.distances <= eps)) / others if others else None

    def robustness(self, target_error: ArrayLike = 1.0) -> Answer:
        """The mean perturbation, over all rows, that takes `target_error` of them to the goal."""
        weights, exact = 1.0 if self.weights is None else self.weights, bool(self.exact.all())
        value = sample_robustness(self.distances, target_error, weights).value
        return Answer("robustness", value, "at most", "Lemma 3.3, on the audited rows", exact)

    def to_dict(self, eps: float) -> dict[str, Any]:
        means = np.asarray(self.robustness(TARGET_ERRORS)).tolist()
        return {
            "adversarial_risk": float(self.risk_at(eps)),
            "median_distance": _finite(self.median),
            "already": int(self.already.sum()),
            "moved": self.moved_at(eps),
            "robustness": {f"{t:g}": _finite(m) for t, m in zip(TARGET_ERRORS, means, strict=True)},
            "exact": bool(self.exact.all()),
            "not_found": int(self.not_found.sum()),
            "out_of_reach": int((~self.found & self.exact).sum()),
        }


@dataclass(frozen=True)
class AuditSettings:
    metric: str
    confidence: float
    effort: float
    seed: int
    audited_rows: int
    test_split: bool
    options: dict[str, str]
    """The options for reading and for the threat model, as they were given."""
    model: str | None = None
    """None if the user supplied the attack's results."""
    model_input: str | None = None
    searches: dict[str, int] | None = None
    """How many rows owe their example to each kind of search."""
    masked_gradients: bool = False
    target: str | None = None
    libraries: dict[str, str] | None = None
    """The versions of the loaded libraries that a model may run on."""
    source: str | None = None
    balanced: bool = False
    threshold: float | None = None
    proof: str | None = None
    """What the model was read as: "linear", "trees" or "network"."""
    unproved: str | None = None
    """Why nothing is certified."""
    minimal: bool = True
    labelled: bool = True
    """If not, the model's own answers stand in for labels."""
    straight_through: bool = False
    """Masked gradients were passed through the steps that have none, and then led uphill."""
    planned_rows: int | None = None
    """How many rows there were to audit, if an interruption left some out."""


@dataclass(frozen=True, eq=False)
class Exhibit:
    """One audited row and its example, as stored rows, for reports."""

    number: int
    labels: tuple[str, str]
    distance: float
    rows: tuple[Array, Array]

    def changes(self, data: DataProfile) -> dict[str, tuple[Any, Any]]:
        """Each changed cell's value before and after, by its feature's name."""
        before, after = self.rows
        changed = np.flatnonzero(np.abs(after - before) > 0).tolist()
        return {data.feature_name(n): (data.cell(before, n), data.cell(after, n)) for n in changed}

    def compute_change_sizes(self, data: DataProfile) -> dict[str, float | None]:
        """The absolute change of each changed feature; None for a category.

        The sign is omitted, since it would reveal the value of a binary feature.
        """
        return {
            name: abs(after - before) if isinstance(before, float) else None
            for name, (before, after) in self.changes(data).items()
        }

    def to_dict(self, data: DataProfile) -> dict[str, Any]:
        sizes = self.compute_change_sizes(data)
        entry = {"row": self.number, "distance": self.distance, "change_sizes": sizes}
        if not data.show_rows:
            return entry
        cells = {name: list(values) for name, values in self.changes(data).items()}
        return entry | dict(zip(("label", "answer"), self.labels, strict=True)) | {"changes": cells}


@dataclass(frozen=True, eq=False)
class Evidence:
    """What holds at every eps."""

    settings: AuditSettings
    threat: ThreatModel
    data: DataProfile
    rows: Indices
    sampling: Sampling
    risk: float
    guessing_risk: float | None
    """The error of always answering the commonest label."""
    errors: SearchOutcome | None = None
    prediction_change: SearchOutcome | None = None
    target_label: SearchOutcome | None = None
    exhibits: tuple[Exhibit, ...] = ()
    labels: Array | None = None
    exploitation: Mapping[float, Floats] = field(default_factory=dict)
    """For each eps, each feature's share in the examples within it."""
    on_grid: SearchOutcome | None = None
    limit_rows: Indices | None = None
    """The rows that the data's limits were found on, if they are a sample of the audited ones."""


@dataclass(frozen=True, eq=False, repr=False)
class Audit(AtOneEps):
    """What a model suffers at least and at most; beside it, what the data accounts for."""

    command = "audit"
    eps: float
    found_risk: float
    """The share of audited rows that are misclassified, or have an example within eps."""
    measure: Measurement | None
    """At the model's error rate, geometry forces at most this."""
    floor: Floor | None
    """The labels force at least this on `limit_rows`, within which its rows count."""
    full_floor: Floor | None
    """The same on all rows, where only a sample of them was audited."""
    evidence: Evidence
    ceiling: Ceiling | None = None
    """A classifier that was trained on other rows, and proved on all or half of these."""

    @property
    def settings(self) -> AuditSettings:
        return self.evidence.settings

    @property
    def threat(self) -> ThreatModel:
        return self.evidence.threat

    @property
    def data(self) -> DataProfile:
        return self.evidence.data

    @property
    def adversarial_risk(self) -> float:
        """The model suffers at least what the attack found, and at least what the labels force."""
        forced = self.floor.loss if self.floor and self.evidence.limit_rows is None else 0
        return forced if forced > self.found_risk * (1 + 1e-12) else self.found_risk

    @property
    def certified_risk(self) -> float | None:
        """At most this share of the audited rows fails at eps. None for an opaque model."""
        errors = self.evidence.errors
        if errors is None or errors.certified is None:
            return None
        return errors.share(~errors.proved_at(self.eps))

    @property
    def certified_bound(self) -> float | None:
        """The same for the population, at the audit's confidence."""
        if (share := self.certified_risk) is None:
            return None
        return self.evidence.sampling.upper(share * len(self.rows), 1 - self.settings.confidence)

    @property
    def exact(self) -> bool:
        """Whether the attack and the proof meet, so that `adversarial_risk` is the true figure."""
        return self.certified_risk == self.adversarial_risk

    @property
    def certified_distances(self) -> Floats:
        """No allowed example is nearer; 0 where nothing is proved."""
        proved = self.errors.certified
        return np.zeros(len(self.rows)) if proved is None else proved

    @property
    def risk(self) -> float:
        return self.evidence.risk

    @property
    def excess(self) -> float:
        return self.adversarial_risk - self.risk

    @property
    def rows(self) -> Indices:
        """The numbers of the audited rows: in the test split if there is one, else in the data."""
        return self.evidence.rows

    @property
    def limit_rows(self) -> Indices:
        """The same, or of many large images, the sample of them that the data's limits are for."""
        return self.rows if self.evidence.limit_rows is None else self.evidence.limit_rows

    @property
    def partial(self) -> bool:
        """Whether Ctrl-C stopped the audit, so that its rows are a random part of those asked."""
        return self.settings.planned_rows is not None

    @property
    def on_grid(self) -> SearchOutcome:
        """The search for a wrong label with whole pixels, which survive saving."""
        return _known(self.evidence.on_grid, "This needs a model, and images of 8 or 16 bits.")

    @property
    def grid_risk(self) -> float | None:
        """`found_risk` by such examples alone. None for other data."""
        return float(self.on_grid.risk_at(self.eps)) if self.evidence.on_grid else None

    @property
    def errors(self) -> SearchOutcome:
        """The search for a wrong label."""
        return _known(self.evidence.errors, "Two error rates say nothing of single rows.")

    @property
    def prediction_change(self) -> SearchOutcome:
        """The search for any label but the model's own."""
        return _known(self.evidence.prediction_change, "This needs audit, with minimal=True.")

    @property
    def target_label(self) -> SearchOutcome:
        """The search for the label `target`."""
        return _known(self.evidence.target_label, "This needs a label. Give audit a target=.")

    @property
    def distances(self) -> Floats:
        """0 for a misclassified row, and infinite where no example was found."""
        return self.errors.distances

    @property
    def adversarial_examples(self) -> Any:
        return self.errors.examples

    @property
    def not_found(self) -> int:
        """The number of rows on which the search failed at every distance."""
        return int(self.errors.not_found.sum()) if self.evidence.errors else 0

    @property
    def explained_by_geometry(self) -> float | None:
        """At most this share of the model's excess is forced: an upper bound over a lower one."""
        if not self.measure or not self.excess:
            return None
        error = 1 - self.settings.confidence
        least = self.evidence.sampling.lower(self.excess * len(self.rows), error)
        # Not the region's own excess: ties can make it larger than the model's error rate.
        most = self.measure.upper_bound - min(self.risk, self.measure.requested_risk)
        return min(1.0, most / least) if least else 1.0

    @property
    def explained_by_labels(self) -> float | None:
        """The share of `adversarial_risk` that is forced on any classifier, on these rows."""
        if not self.floor or not self.adversarial_risk or self.evidence.limit_rows is not None:
            return None
        return min(1.0, self.floor.loss / self.adversarial_risk)

    @property
    def compared(self) -> tuple[float, float] | None:
        """The model's `risk` and `found_risk` on the ceiling's held-out rows."""
        if not self.ceiling or not self.evidence.errors:
            return (self.risk, self.found_risk) if self.ceiling else None
        weights = self.ceiling.facts.weights
        risk, found = (
            float(np.average(self._broken(own), weights=weights)) for own in (0, self.eps)
        )
        return risk, found

    @property
    def avoidable(self) -> float | None:
        """A confidence bound: at least this much of the adversarial risk need not be."""
        if not self.ceiling:
            return None
        if self.evidence.errors:
            return max(0.0, self.ceiling.lead_over(self._broken(self.eps)))
        error = (1 - self.settings.confidence) / 2
        least = self.evidence.sampling.lower(self.found_risk * len(self.rows), error)
        return max(0.0, least - self.ceiling.bound(error))

    @property
    def clean_cost(self) -> float | None:
        """How much more often than the model that classifier errs with no attack, on those rows."""
        return self.ceiling.risk - self.compared[0] if self.ceiling and self.compared else None

    @property
    def possibly_failing(self) -> Array:
        """The audited rows that are not proved safe at eps."""
        return ~self.errors.proved_at(self.eps)

    def _broken(self, eps: float) -> Array:
        assert self.ceiling
        return np.asarray(self.distances[self.rows.searchsorted(self.ceiling.held_out)] <= eps)

    def interval(self, share: float | None = None) -> tuple[float, float]:
        """A two-sided interval round a share of the rows; by default, `adversarial_risk`."""
        share, count = self.adversarial_risk if share is None else share, len(self.rows)
        return self.evidence.sampling.interval(share * count, self.settings.confidence)

    def bracket(self) -> tuple[float, float]:
        """The same, but up to the end of the interval round `certified_risk`, if there is one."""
        return self.interval()[0], self.interval(self.certified_risk)[1]

    def robustness(self, target_error: ArrayLike = 1.0) -> Answer:
        return self.errors.robustness(target_error)

    def by_class(self) -> dict[Any, ClassRisk]:
        """For each label, its number of audited rows and their error, plain and under attack."""
        if self.evidence.labels is None:
            raise InputError("This result has no labels. Audit labelled rows.")
        unproved = None if self.certified_risk is None else self.possibly_failing
        attacked = self.distances <= self.eps
        return risks_by_class(self.evidence.labels, self.errors.already, attacked, unproved)

    def exploited_features(self, count: int = FEATURES_LISTED) -> list[str]:
        """The features that the examples within eps lean on, the most used first."""
        return list(self.exploitation)[: checks.whole("count", count, 0)]

    @property
    def exploitation(self) -> dict[str, float]:
        """The same features, with their shares."""
        shares = self.evidence.exploitation.get(self.eps, np.empty(0))
        order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)].tolist()
        return {self.data.feature_name(n): float(shares[n]) for n in order}

    @property
    def shown_examples(self) -> list[Exhibit]:
        """A few of the examples within eps, if the rows are narrow enough to list their cells."""
        data = self.data
        listed = len(data.shape) == 1 and (bool(data.columns) or data.shape[0] <= NARROW)
        return [one for one in self.evidence.exhibits if listed and one.distance <= self.eps]

    def serialize_settings(self) -> dict[str, Any]:
        settings = super().serialize_settings()
        options = settings["options"]
        if not self.data.show_rows and COLLECTION_TEXT.search(options.get("groups", "")):
            options["groups"] = REDACTED
        if reason := settings["unproved"]:
            settings["unproved"] = self.data.redact_text(reason, self.threat)
        return settings

    def figures(self) -> dict[str, Any]:
        names = ("eps", "risk", "adversarial_risk", "found_risk", "excess", "not_found")
        more = ("grid_risk", "partial")
        proved = ("certified_risk", "certified_bound", "exact")
        shares = ("explained_by_geometry", "explained_by_labels", "avoidable", "clean_cost")
        limits = {n: getattr(self, n) for n in ("measure", "floor", "full_floor", "ceiling")}
        outcomes = {k: v for k, v in vars(self.evidence).items() if isinstance(v, SearchOutcome)}
        classes = (
            self.by_class() if self.evidence.errors and self.evidence.labels is not None else {}
        )
        return (
            {name: getattr(self, name) for name in (*names, *proved, *shares, *more)}
            | {"direction": "at least", "interval": list(self.interval())}
            | {"risk_interval": list(self.interval(self.risk))}
            | {"bracket_interval": list(self.bracket())}
            | {name: outcome.to_dict(self.eps) for name, outcome in outcomes.items()}
            | {"by_class": {str(label): asdict(own) for label, own in classes.items()}}
            | {"exploited_features": self.exploited_features()}
            | {"examples": [one.to_dict(self.data) for one in self.shown_examples]}
            | {name: limit and limit.figures() for name, limit in limits.items()}
        )


@dataclass(frozen=True, eq=False, repr=False)
class AuditCurve(Results[Audit]):
    """Audits by rising eps. They share one search, so these attributes are the same for each."""

    command = "audit"

    @property
    def risk(self) -> float:
        return self[0].risk

    @property
    def distances(self) -> Floats:
        return self[0].distances

    @property
    def certified_distances(self) -> Floats:
        return self[0].certified_distances

    @property
    def adversarial_examples(self) -> Any:
        return self[0].adversarial_examples

    @property
    def partial(self) -> bool:
        return self[0].partial

    def by_class(self) -> dict[Any, ClassRisk]:
        """At the largest eps."""
        return self[-1].by_class()

    def exploited_features(self, count: int = FEATURES_LISTED) -> list[str]:
        """At the largest eps."""
        return self[-1].exploited_features(count)


def _known(outcome: SearchOutcome | None, otherwise: str) -> SearchOutcome:
    if outcome is None:
        raise InputError(otherwise)
    return outcome


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
