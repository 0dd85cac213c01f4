"""How far eps 1 moves each feature."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from isoperim.data.dataset import Dataset
from isoperim.data.extent import Extent
from isoperim.data.streams import gather, visit
from isoperim.geometry.metrics import METRICS
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.errors import InputError
from isoperim.support.text import listed
from isoperim.threat.model import ThreatModel
from isoperim.threat.units import Units, per_feature

OPTION = "budget= (--budget)"
MIN_STD_ROWS = 30


def budgets_of(
    model: ThreatModel,
    dataset: Dataset,
    extent: Extent,
    quoted: Units,
    training: Callable[[], Indices | None],
) -> tuple[ThreatModel, Floats]:
    """The model with any deviations that were used, and each budget in stored units."""
    if model.scale is not None:
        raise InputError(f"{OPTION} does not go with scale= (--scale). Leave one of them out.")
    if METRICS[model.metric].counts:
        return model, _counted_budgets(dataset, model.budget)
    if str(model.budget).lower() != "std":
        return model, _given_budgets(dataset, model.budget) * quoted.scale
    if model.deviations is not None:
        return model, per_feature("The threat's deviations", model.deviations, dataset)
    row_indices = training()
    if (row_count := len(dataset.rows if row_indices is None else row_indices)) < MIN_STD_ROWS:
        raise InputError(
            f"{OPTION} is 'std', but {row_count} rows are too few to estimate standard deviations; "
            f"that takes {MIN_STD_ROWS}. Give each budget as a number, or give more rows."
        )
    amounts = deviations(dataset.rows, row_indices, extent.highs - extent.lows)
    named = dataset.columns and dict(zip(dataset.columns, amounts, strict=True))
    return replace(model, deviations=named or amounts), amounts


def _counted_budgets(dataset: Dataset, budget: Any) -> Floats:
    """Under l0, a budget can only say which categories change."""
    if isinstance(budget, dict):
        amounts = _given_budgets(dataset, budget)
        if all(n in dataset.categories and amounts[n] == 1 for n in np.flatnonzero(amounts)):
            return amounts
    raise InputError(
        f"{OPTION} does not go with l0, under which every change costs 1, to a category too. "
        "Leave it out, and name what cannot change in fixed= (--fixed)."
    )


def _given_budgets(dataset: Dataset, budget: Any) -> Floats:
    """Each feature's budget, in the units that it was given in; 0 where it has none."""
    width = dataset.rows.shape[1]
    if isinstance(budget, str):
        raise InputError(f"{OPTION} is {budget!r}; give 'std', or an amount for each feature.")
    if isinstance(budget, dict):
        numbers = dataset.feature_numbers(list(budget), OPTION)
        given = dict(zip(numbers, budget.values(), strict=True))
        budget = [given.get(number, 0) for number in range(width)]
    amounts = per_feature(OPTION, budget, dataset)
    if (amounts < 0).any():
        raise InputError(f"{OPTION} has {amounts.min():g}; a budget is 0 or more.")
    return np.broadcast_to(amounts, width)


def deviations(rows: Array, numbers: Indices | None, spans: Floats) -> Floats:
    """Standard deviations, from sums about one row so that a constant feature gets exactly 0."""
    numbers = np.arange(len(rows)) if numbers is None else np.sort(numbers)
    origin = gather(rows, numbers[:1]).astype(float)
    if np.isnan(origin).any():
        origin = np.fmax.reduce(
            list(visit(rows, np.fmax.reduce, "deviations", numbers)), dtype=float
        )
    powers = np.frexp(spans)[1]  # Dividing by powers of two rounds nothing, and no square vanishes.

    def moments(block: Array) -> Floats:
        offsets = np.ldexp(block - origin, -powers)
        missing = np.isnan(offsets)
        offsets[missing] = 0
        return np.array(
            [(~missing).sum(axis=0), offsets.sum(axis=0), np.square(offsets).sum(axis=0)]
        )

    count, *sums = sum(visit(rows, moments, "deviations", numbers), np.zeros(()))
    mean, square = sums / np.maximum(count, 1)
    return np.asarray(np.ldexp(np.sqrt(np.maximum(square - mean**2, 0)), powers))


def budget_note(dataset: Dataset, budget: object, amounts: Floats, still: Array) -> str:
    free = np.flatnonzero(~still).tolist()
    named = dict(zip(free, dataset.feature_names(free), strict=True))
    moves = [f"{named[n]} by {amounts[n]:.4g}" for n in free if n not in dataset.categories]
    costs = [f"{named[n]} costs {1 / amounts[n]:.4g}" for n in free if n in dataset.categories]
    parts = [f"eps 1 moves {listed(moves)}"] * bool(moves) + [f"changing {listed(costs)}"] * bool(
        costs
    )
    unit = "standard deviations" if isinstance(budget, str) else "budgets"
    return f"eps and the range count in {unit}: {'; '.join(parts)}."
