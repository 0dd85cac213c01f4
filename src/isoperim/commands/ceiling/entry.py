"""`ceiling`: a robust error that some classifier provably achieves."""

from __future__ import annotations  # Or help() spells ArrayLike out in full.

import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from isoperim.commands.ceiling.families.methods import families_for
from isoperim.commands.ceiling.result import Ceiling, CeilingCurve, CeilingSettings
from isoperim.commands.ceiling.schedule import ceilings_of, obstacle, split_for
from isoperim.commands.inputs import (
    DEFAULT_MEMORY,
    Inputs,
    read_data,
    threat_model,
    with_recorded_threat,
)
from isoperim.data.streams import gather
from isoperim.geometry.metrics import metric_named
from isoperim.support import checks
from isoperim.support.docstrings import documented
from isoperim.support.errors import InputError
from isoperim.support.sizes import size_in_bytes
from isoperim.support.threads import serial_blas
from isoperim.threat.model import ThreatModel

NEIGHBOUR_VALUES = 1 << 26


@documented
@serial_blas()
def ceiling(
    data: Any,
    labels: Any = None,
    *,
    metric: str | None = None,
    eps: ArrayLike | None = None,
    test: Any = None,
    method: str = "auto",
    balanced: bool = False,
    effort: float = 1.0,
    confidence: float = 0.95,
    seed: int = 0,
    memory: int | str = DEFAULT_MEMORY,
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
) -> Ceiling | CeilingCurve:
    """Train a classifier, and prove its error under attack on held-out rows.

    Parameters
    ----------
    test : array, data frame, dataset or path, optional
        The rows to hold out, with their labels. By default, the data's own test split, or else a
        random 30%.
    method : str, default "auto"
        "constant", "linear", "trees", "network" or "prototypes", among which "auto" chooses on
        validation rows; or for images, "convolutional", which needs PyTorch.
    memory : int or str, default "4GiB"
        A file that would take over an eighth of this stays on disk, and is streamed.

    Returns
    -------
    Ceiling or CeilingCurve
        For each eps, a classifier and its certified error. The best classifier does no worse.

    Examples
    --------
    >>> rows = np.random.default_rng(0).normal(size=(200, 1)) + np.repeat([[-9], [9]], 100, axis=0)
    >>> result = ceiling(rows, ["a"] * 100 + ["b"] * 100, metric="l2", eps=2, method="linear")
    >>> result.adversarial_risk, result.classifier.predict([[-1.0], [1.0]]).tolist()
    (0.0, ['a', 'b'])
    """
    given = with_recorded_threat(locals())
    common, model = checks.common(confidence, effort, seed), threat_model(given)
    families, seed = families_for(method, metric_named(model.metric)), common["seed"]
    eps = None if given["eps"] is None else checks.radii(given["eps"])
    dataset = read_data(given, model, size_in_bytes(memory), needs_labels=True)
    if any(part.labels is None for part in dataset.parts):
        raise InputError(
            "ceiling needs labels. Give labels= (--labels), or name their column with label= "
            "(--label). A test split needs its own."
        )
    inputs = Inputs.of(
        dataset, model, lambda clusters: split_for(dataset, clusters, seed).training, show_rows
    )
    dataset = inputs.dataset
    parts = split_for(dataset, inputs.clusters, seed)
    known = (
        np.asarray(dataset.labels)[parts.training],
        np.asarray(parts.source.labels)[parts.held_out],
    )
    if reason := obstacle(known[0], parts.held_out):
        raise InputError(reason)
    some = parts.training[
        : 2 + NEIGHBOUR_VALUES // dataset.rows.shape[1] // dataset.rows.dtype.itemsize
    ]
    neighbours = inputs.neighbour_distances(gather(dataset.rows, some, inputs.encoding.points))
    radii, notes = inputs.radii(eps, neighbours)
    inputs.check_integer_inference(radii)
    tested = dataset.test is not None
    settings = CeilingSettings(model.metric, families, bool(balanced), tested, **common)
    curve = ceilings_of(inputs, parts, known, radii, inputs.profile(neighbours, *notes), settings)
    return curve[0] if checks.is_single(given["eps"]) else curve
