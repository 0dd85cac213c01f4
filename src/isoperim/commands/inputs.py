"""What every command on data starts with: read it, resolve the threat, and encode it, once."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from isoperim.commands.profile import DataProfile, moves_of
from isoperim.data.copies import clusters_of, dependence
from isoperim.data.dataset import Dataset
from isoperim.data.dummies import with_dummies
from isoperim.data.extent import extent_of
from isoperim.data.readers.entry import read_given
from isoperim.data.streams import Stream, gather
from isoperim.data.surfaces import on_surface
from isoperim.geometry.metrics import METRICS
from isoperim.geometry.neighbours import nearest_distances
from isoperim.support import checks
from isoperim.support.arrays import Array, Indices, filled, spread
from isoperim.support.errors import InputError
from isoperim.support.text import listed, option
from isoperim.threat.applied import Threat
from isoperim.threat.categories import unite_categories
from isoperim.threat.encoding import Encoding, encoding_for
from isoperim.threat.model import KEYWORDS, ThreatModel
from isoperim.threat.recorded import read_threat
from isoperim.threat.resolution import applied

READING = (
    *("data", "labels", "test", "label", "columns", "ignore", "groups", "verbatim"),
    *("resize", "sheet", "header", "separator", "decimal", "encoding"),
)
DEFAULT_MEMORY = "4GiB"
NEIGHBOUR_QUERIES = 128
"""Enough for a median that is shown to three digits, and cheap beside any command."""
EPS_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2)
"""Of the distance to a neighbour. At a half, the balls round neighbours touch."""
STEP_COST_TOLERANCE = 1e-9

Arguments = Mapping[str, Any]
"""A public function's arguments, by name."""


def with_recorded_threat(given: Arguments) -> dict[str, Any]:
    """The same arguments, with a threat's file read. Its eps applies unless one is given."""
    if not isinstance(given.get("threat"), str | os.PathLike):
        return dict(given)
    model, eps = read_threat(given["threat"])
    return {**given, "threat": model, "eps": eps if given.get("eps") is None else given["eps"]}


def threat_model(given: Arguments) -> ThreatModel:
    keywords = {name: given[name] for name in KEYWORDS if given.get(name) is not None}
    if (threat := given.get("threat")) is None:
        if "metric" not in keywords:
            raise InputError("Give metric= (--metric), such as 'l2', or threat= (--threat).")
        return ThreatModel(**keywords)
    if not isinstance(threat, ThreatModel):
        raise InputError(f"threat= is {threat!r:.60}; give an isoperim.ThreatModel or a TOML file.")
    if keywords:
        raise InputError(
            f"Give {option('threat')} or {option(min(keywords))}, not both. Put it in the threat."
        )
    return threat


def read_data(
    given: Arguments,
    model: ThreatModel,
    memory: int | None = None,
    /,
    exact: bool = False,
    **internal: Any,
) -> Dataset:
    """`internal` are further `Options` for the readers. `exact` is as for `on_surface`."""
    options, names = {name: given[name] for name in READING if name in given}, model.categorical
    if isinstance(data := given["data"], Dataset) and names:
        names = set(names) - set(data.feature_names(data.categories))  # These it has already.
    options |= {"categorical": names, "memory": memory}
    metric = METRICS[model.metric]

    def project_rows(dataset: Dataset) -> Dataset:
        return on_surface(dataset, metric, exact) if metric.surface else dataset

    def check_guesses(dataset: Dataset, guesses: Mapping[str, Any]) -> None:
        keywords = {name: guesses[name] for name in KEYWORDS if name in guesses}
        if keywords and given.get("threat") is not None:
            threat_model({**given, **keywords})  # Raises, since threat= excludes its keywords.
        if not _find_undeclared_columns(dataset, model):
            Inputs.of(project_rows(dataset), replace(model, **keywords))

    dataset = read_given(options, check_guesses, **internal)
    # Only the columns tell whether a name in `categories` is one of them, or a one-hot group.
    if not isinstance(data, Dataset) and (undeclared := _find_undeclared_columns(dataset, model)):
        options["categorical"] = (*(names or ()), *undeclared)
        dataset = read_given(options, check_guesses, **internal)
    return project_rows(dataset)


def _find_undeclared_columns(dataset: Dataset, model: ThreatModel) -> list[str]:
    """The columns that `categories` names, and that were not read as ordinary categories."""
    if not model.categories:
        return []
    features = set(range(dataset.rows.shape[1])) - (dataset.categories.keys() - dataset.inert)
    columns = {name.casefold() for name in (*dataset.feature_names(features), *dataset.left_out)}
    return [name for name in model.categories if name.casefold() in columns]


@dataclass(frozen=True, eq=False)
class Inputs:
    dataset: Dataset
    threat: Threat
    clusters: Indices
    """For each row, test rows last, a number that it shares with the rows that it depends on."""
    show_rows: bool = False

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        model: ThreatModel,
        training: Callable[[Indices], Indices | None] = lambda clusters: None,
        show_rows: bool = False,
    ) -> Inputs:
        """`training` picks the rows that standard deviations may come from."""
        model = model.without(dataset.unused, dataset.columns or ())
        one_hot = False if dataset.surface else model.one_hot
        dataset = with_dummies(dataset, one_hot, model.named_features, model.may_change)
        dataset = unite_categories(dataset, model)
        extent = extent_of(dataset)
        clusters = clusters_of(dataset, extent.keys)
        threat = applied(model, dataset, extent, lambda: training(clusters))
        return cls(dataset, threat, clusters, bool(show_rows))

    def clusters_of(self, part: Dataset) -> Indices:
        """Those of the data's own rows, or of its test split."""
        count = len(part.rows)
        return self.clusters[-count:] if part is self.dataset.test else self.clusters[:count]

    def tested(self, numbers: Indices | slice) -> Inputs:
        """Rows of the test split if there is one, or else of the data, under the same threat."""
        source = self.dataset.parts[-1]
        labels = None if source.labels is None else source.labels[numbers]
        streamed = isinstance(source.rows, Stream) and isinstance(numbers, np.ndarray)
        rows = gather(source.rows, np.asarray(numbers)) if streamed else source.rows[numbers]
        part = replace(self.dataset, rows=rows, labels=labels, test=None)
        clusters = self.clusters_of(source)[numbers]
        return Inputs(part, replace(self.threat, extent=extent_of(part)), clusters, self.show_rows)

    def on(self, numbers: Sequence[Indices]) -> Inputs:
        """Some rows of each split, under the same threat."""
        parts = [
            replace(part, rows=part.rows[own], labels=None, groups=None, test=None)
            for part, own in zip(self.dataset.parts, numbers, strict=True)
        ]
        dataset = replace(parts[0], test=parts[-1] if self.dataset.test else None)
        places = np.concatenate([numbers[0], *(n + len(self.dataset.rows) for n in numbers[1:])])
        threat = replace(self.threat, extent=extent_of(dataset))
        return Inputs(dataset, threat, self.clusters[places], self.show_rows)

    @cached_property
    def encoding(self) -> Encoding:
        return encoding_for(self.dataset, self.threat)

    def neighbour_distances(self, points: Array | None = None) -> Array:
        """In eps, for an even sample of the rows, or of some that are already encoded."""
        points = self.encoding.points(self.dataset.rows) if points is None else points
        if len(points) < 2:
            return np.empty(0)
        points = points[:, ~self.threat.fixed] if self.threat.fixed.any() else points
        if self.threat.extent.gaps.any():
            points = filled(points)
        queries = spread(len(points), NEIGHBOUR_QUERIES)
        metric = self.threat.metric
        return metric.arc(nearest_distances(points, queries, metric) / self.encoding.unit)

    def radii(self, eps: Any, neighbours: Array) -> tuple[list[float], list[str]]:
        """The radii that were given, or else default ones, and what there is to say of them."""
        radii, notes = self._radii(eps, neighbours)
        white, top = self.dataset.white, radii[-1]
        in_pixels = white and (self.threat.scale == white).all()
        if in_pixels and top > 1 and not self.threat.metric.adds_up:
            raise InputError(
                f"eps is {top:g}, which is more than the whole way from black to white. For "
                f"levels, give {top:g}/{white}; to allow any value, give 1."
            )
        costs = self.threat.grains / self.threat.scale * (not self.threat.metric.counts)
        if (stuck := np.flatnonzero(costs > radii[0])).size:
            names = self.dataset.feature_names(stuck)
            each = listed(f"{name} ({costs[n]:.3g})" for n, name in zip(stuck, names, strict=True))
            notes.append(f"Cannot move at eps {radii[0]:.6g}, since one step costs more: {each}.")
        return radii, notes

    def check_integer_inference(self, radii: list[float]) -> None:
        """Refuse a threat that inferred integrality cancels, since any model would withstand it."""
        threat = self.threat
        is_integer = (threat.grains > 0) & (threat.levels == 0)
        if not (threat.is_integrality_inferred and is_integer.any()) or threat.metric.counts:
            return
        step_costs = threat.grains / threat.scale * (1 - STEP_COST_TOLERANCE)
        is_frozen = is_integer & (step_costs > 1)
        if isinstance(threat.model.budget, dict | tuple) and is_frozen.any():
            effect = "a budget below 1 does not let them move"
        elif (step_costs[~threat.fixed] > radii[-1]).all() and radii[-1] > 0:
            is_frozen, effect = is_integer, f"no feature can move at eps {radii[-1]:.6g}"
        else:
            return
        names = listed(self.dataset.feature_names(np.flatnonzero(is_frozen)))
        raise InputError(
            f"The columns {names} were taken to hold whole numbers, so {effect}. Give whole=False "
            f"(--no-whole) to allow fractions, name the whole columns in {option('whole')}, or "
            "allow a step of 1."
        )

    def _radii(self, eps: Any, neighbours: Array) -> tuple[list[float], list[str]]:
        if eps is not None:
            return checks.radii(eps), []
        if not isinstance(self.threat.model.budget, str | None):
            return [1.0], ["No eps was given, so it is 1: the budgets as they stand."]
        if not neighbours.any():
            raise InputError("Rows repeat too often to suggest a radius. Give eps= (--eps).")
        typical = np.median(neighbours[neighbours > 0])
        radii = [float(f"{share * typical:.2g}") for share in EPS_SHARES]
        if self.threat.metric.counts:
            radii = sorted({max(1.0, float(round(radius))) for radius in radii})
        return radii, ["No eps was given, so it runs up to half the usual distance to a neighbour."]

    def profile(self, neighbours: Array | None, *notes: str) -> DataProfile:
        """Without `neighbours`, it describes data that nothing perturbs."""
        dataset, threat, extent = self.dataset, self.threat, self.threat.extent
        ends = (np.array([extent.lows, extent.highs]) - threat.offset) / threat.scale
        if neighbours is not None:
            notes = (*threat.category_notes, *notes, *dependence(self.clusters))
        known = np.empty(0) if neighbours is None else neighbours
        return DataProfile(
            rows=len(self.clusters),
            shape=dataset.shape,
            columns=dataset.columns,
            categories=dict(dataset.categories),
            white=dataset.white,
            low=float(ends[:, ~threat.fixed].min()),
            high=float(ends[:, ~threat.fixed].max()),
            neighbour_distance=float(np.median(known)) if known.size else None,
            fingerprint=extent.fingerprint,
            notes=(*dataset.notes, *threat.notes, *notes),
            dummies=dict(dataset.dummies),
            surface=dataset.surface,
            moves=moves_of(dataset, threat),
            show_rows=self.show_rows,
        )
