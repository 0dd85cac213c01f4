"""`measure` and `curve`: at most how much adversarial risk the data's geometry forces."""

from __future__ import annotations  # Or help() spells ArrayLike out in full.

import os
from dataclasses import fields
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from isoperim.commands.inputs import (
    DEFAULT_MEMORY,
    Inputs,
    read_data,
    threat_model,
    with_recorded_threat,
)
from isoperim.commands.measure.result import Curve, Measurement
from isoperim.commands.measure.schedule import MeasureRequest, measured
from isoperim.commands.measure.sizing import split_for
from isoperim.commands.measure.witnesses.methods import methods_for
from isoperim.geometry.metrics import metric_named
from isoperim.support import checks
from isoperim.support.cluster import joined
from isoperim.support.docstrings import documented
from isoperim.support.errors import InputError
from isoperim.support.sizes import size_in_bytes
from isoperim.support.threads import serial_blas, thread_limit
from isoperim.threat.model import ThreatModel


@documented
@serial_blas()
def curve(
    data: Any,
    labels: Any = None,
    *,
    metric: str | None = None,
    eps: ArrayLike | None = None,
    risk: ArrayLike | None = None,
    method: str = "auto",
    test: Any = None,
    confidence: float = 0.95,
    seed: int = 0,
    effort: float = 1.0,
    simultaneous: bool = False,
    soft_labels: Any = None,
    min_uncertainty: float | None = None,
    neighbours: int | None = None,
    dense_share: float | None = None,
    shapes: int | None = None,
    memory: int | str = DEFAULT_MEMORY,
    scheduler: str | None = None,
    threat: ThreatModel | str | os.PathLike[str] | None = None,
    scale: Any = None,
    budget: Any = None,
    fixed: Any = None,
    bounds: Any = None,
    normalized: Any = None,
    categorical: Any = None,
    whole: Any = None,
    increasing: Any = None,
    decreasing: Any = None,
    one_hot: Any = None,
    categories: Any = None,
    label: str | int | None = None,
    columns: Any = None,
    ignore: Any = None,
    groups: Any = None,
    verbatim: bool | None = None,
    resize: tuple[int, int] | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    show_rows: bool = False,
) -> Curve:
    """Bound c(risk, eps) = min mu(E_eps) over regions E with mu(E) >= risk, from above.

    Parameters
    ----------
    labels : array, str or path, optional
        They tell what the region is made of. A column that is named here is not a feature.
    eps : float or sequence of float, optional
        The radii. By default, a range from the distances between neighbours.
    risk : float or sequence of float, default 0.05
        The error rates.
    method : str, default "auto"
        "halfspace", "boxes", "balls", "trees", "quadric", "additive" or "caps". "auto" chooses
        among them on validation rows.
    test : array, data frame, dataset or path, optional
        The rows to hold out. By default, the data's own test split, or else a random half.
    simultaneous : bool, default False
        Make the upper bounds hold all together, and not one by one.
    soft_labels : array or path, optional
        Class probabilities for each row, with the rows of any test split last.
    min_uncertainty : float, optional
        The least mean label uncertainty that a region may have.
    neighbours : int, optional
        The k of "boxes".
    dense_share : float, optional
        The q of "boxes".
    shapes : int, optional
        The T of "boxes" and "balls".
    memory : int or str, default "4GiB"
        The limit. Large files stream, and the search takes a sample.

    Returns
    -------
    Curve
        A `Measurement` for each pair of a risk and an eps.
    """
    given = with_recorded_threat(locals())
    given |= checks.common(confidence=confidence, effort=effort, seed=seed)
    model = threat_model(given)
    asked = MeasureRequest(**{field.name: given[field.name] for field in fields(MeasureRequest)})
    methods_for(method, metric_named(model.metric), asked.method_settings)  # Before any reading.
    with joined(scheduler, data) as client:
        # Soft labels need every row's label, which a stream may not have.
        dataset = read_data(given, model, size_in_bytes(memory) if soft_labels is None else None)
        with thread_limit(asked.allowance(dataset).threads):
            split = partial(split_for, dataset, risks=asked.risks, seed=asked.seed)
            inputs = Inputs.of(dataset, model, lambda clusters: split(clusters).training, show_rows)
            return measured(inputs, asked, client)


def measure(
    data: Any,
    labels: Any = None,
    *,
    metric: str | None = None,
    eps: float | None = None,
    risk: float | None = None,
    method: str = "auto",
    test: Any = None,
    confidence: float = 0.95,
    seed: int = 0,
    effort: float = 1.0,
    simultaneous: bool = False,
    soft_labels: Any = None,
    min_uncertainty: float | None = None,
    neighbours: int | None = None,
    dense_share: float | None = None,
    shapes: int | None = None,
    memory: int | str = DEFAULT_MEMORY,
    scheduler: str | None = None,
    threat: ThreatModel | str | os.PathLike[str] | None = None,
    scale: Any = None,
    budget: Any = None,
    fixed: Any = None,
    bounds: Any = None,
    normalized: Any = None,
    categorical: Any = None,
    whole: Any = None,
    increasing: Any = None,
    decreasing: Any = None,
    one_hot: Any = None,
    categories: Any = None,
    label: str | int | None = None,
    columns: Any = None,
    ignore: Any = None,
    groups: Any = None,
    verbatim: bool | None = None,
    resize: tuple[int, int] | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    show_rows: bool = False,
) -> Measurement:
    """At error rate `risk`, at most how much adversarial risk does the data's geometry force?

    Parameters
    ----------
    eps : float
        The radius, unless a threat's file has it. For several, call `curve`.
    risk : float, default 0.05
        The error rate.

    Returns
    -------
    Measurement
        A region that was found on training rows and measured on held-out ones.

    Examples
    --------
    >>> import numpy as np
    >>> rows = np.random.default_rng(0).standard_normal((20_000, 5))
    >>> result = measure(rows, metric="l2", eps=1, risk=0.05, method="halfspace")
    >>> round(result.adversarial_risk, 1)  # The exact minimum is 0.26.
    0.3
    """
    given = with_recorded_threat(locals())
    if not checks.is_single(given["eps"]) or not (risk is None or checks.is_single(risk)):
        raise InputError("measure takes one eps and one risk. For several or none, call curve.")
    return curve(**given)[0]


documented(measure, curve)
