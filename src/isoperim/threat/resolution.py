"""From a ThreatModel and a data set to the Threat that holds on it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from isoperim.data.dataset import Dataset
from isoperim.data.extent import Extent
from isoperim.geometry.metrics import METRICS
from isoperim.support.arrays import Array, Indices
from isoperim.support.checks import check_magnitude
from isoperim.support.errors import InputError
from isoperim.support.text import listed, masked_places
from isoperim.threat.applied import Threat
from isoperim.threat.bounds import given_bounds, whole_bounds
from isoperim.threat.budgets import budget_note, budgets_of
from isoperim.threat.categories import resolve_category_domain
from isoperim.threat.constraints import Bounds, Categories, Directions, Fixed, Whole
from isoperim.threat.features import (
    directions_of,
    find_immutable_features,
    find_quantities,
    whole_among,
)
from isoperim.threat.model import ThreatModel
from isoperim.threat.units import Units, units_of


def applied(
    model: ThreatModel, dataset: Dataset, extent: Extent, training: Callable[[], Indices | None]
) -> Threat:
    """Standard deviations come from the rows that `training` gives, or else from all."""
    width = dataset.rows.shape[1]
    sizes = np.maximum(np.abs(extent.lows), np.abs(extent.highs))
    check_magnitude("The data's largest value", sizes.max(), "Change its units, or drop that row")
    units = units_for(model, dataset, extent)
    # Bounds and budgets for 8-bit or normalised images are on the [0, 1] scale, else as stored.
    quoted = units if model.scale is None else Units(np.ones(()), np.zeros(()), pixels=False)
    levels = np.array([len(dataset.categories.get(place, ())) for place in range(width)])
    hidden = np.isin(np.arange(width), [n for own in dataset.dummies.values() for n in own[1:]])
    quantities, inert = find_quantities(dataset), np.isin(np.arange(width), list(dataset.inert))
    fixed = find_immutable_features(dataset, model) | (~quantities & (levels == 0))
    if (indices := masked_places(model.fixed or (), width, "fixed")) is not None:
        model = replace(model, fixed=dataset.feature_names(indices))

    steps, notes = units.scale, []
    if surface := METRICS[model.metric].surface:
        notes.append(f"Rows are put on {surface}, and every claim is about that.")
    if model.budget is not None:
        model, amounts = budgets_of(model, dataset, extent, quoted, training)
        fixed |= amounts == 0
        steps = np.where(fixed, 1, amounts)
        notes.append(budget_note(dataset, model.budget, steps / quoted.scale, fixed))
    if fixed.all():
        raise InputError(
            "No feature may change: all are fixed or categorical. Free one, give a category a "
            "cost with budget= (--budget), or use the l0 metric."
        )
    for size in (steps.min(), steps.max()):
        check_magnitude("A scale or budget", size, "Change that feature's units")
    largest = (sizes / steps)[~fixed].max()
    check_magnitude("The largest value in units of eps", largest, "Change the scale or budget")

    whole = whole_among(dataset, model, extent, quantities)
    domain = resolve_category_domain(dataset, model, extent, fixed)
    directions = directions_of(dataset, model, quantities)
    lows, highs = given_bounds(dataset, extent, model.bounds, quoted)
    if units.pixels:
        lows = np.maximum(lows, np.minimum(units.offset, extent.lows))
        highs = np.minimum(highs, np.maximum(units.offset + units.scale, extent.highs))
    lows, highs = whole_bounds(dataset, whole, lows, highs)
    needed = {
        Whole(whole): whole & ~fixed,
        Bounds(lows, highs): np.isfinite([lows, highs]),
        Categories(levels, domain.masks): levels,
        Directions(directions): directions,
        Fixed(fixed): fixed,
    }
    marks = {
        "Categories": ~quantities & ~hidden & ~inert,
        "Names, identifiers or dates": inert,
        "Fixed": fixed & ~hidden,
        "Whole numbers": whole & ~fixed,
        "Can only rise": (directions > 0) & ~fixed,
        "Can only fall": (directions < 0) & ~fixed,
    }
    return Threat(
        _as_applied(model, dataset, whole),
        steps,
        units.offset,
        tuple(constraint for constraint, where in needed.items() if where.any()),
        levels,
        fixed,
        np.where(~fixed & (whole | ~quantities), 1.0, 0.0),
        directions,
        extent,
        (*notes, *_notes(dataset, extent, marks)),
        domain.masks,
        domain.unconfirmed,
        is_integrality_inferred=model.whole is None,
        category_notes=domain.notes,
    )


def units_for(model: ThreatModel, dataset: Dataset, extent: Extent) -> Units:
    if dataset.surface:
        return Units(np.ones(()), np.zeros(()), pixels=False)
    strict = model.budget is None and not METRICS[model.metric].counts
    return units_of(dataset, extent, model.scale, model.normalized, strict)


def _as_applied(model: ThreatModel, dataset: Dataset, whole: Array) -> ThreatModel:
    """With what the data decided spelt out, so that it means the same on other rows."""
    plain = replace(dataset, dummies={})
    firsts = {members[0] for members in dataset.dummies.values()}
    coded = [n for n in dataset.categories if n not in firsts and n not in dataset.inert]
    found: dict[str, Any] = {}
    if len(coded) > len(model.categorical or ()):
        found["categorical"] = plain.feature_names(coded)
    if dataset.dummies and not isinstance(model.one_hot, tuple):
        found["one_hot"] = [plain.feature_names(members) for members in dataset.dummies.values()]
    if model.whole is None and whole.any():
        found["whole"] = plain.feature_names(np.flatnonzero(whole))
    return replace(model, **found)


def _notes(dataset: Dataset, extent: Extent, marks: dict[str, Array]) -> list[str]:
    named = {title: dataset.feature_names(np.flatnonzero(where)) for title, where in marks.items()}
    named["One-hot groups, each one category"] = list(dataset.dummies)
    gaps = np.flatnonzero(extent.gaps)
    named["Missing cells, which stay missing"] = [
        f"{name} ({extent.gaps[n]:,})"
        for n, name in zip(gaps, dataset.feature_names(gaps), strict=True)
    ]
    return [f"{title}: {listed(names)}." for title, names in named.items() if names]
