"""`floor`: the robust error that no classifier can beat."""

from __future__ import annotations  # Or help() spells ArrayLike out in full.

import os
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from isoperim.commands.floor.result import Floor, FloorCurve
from isoperim.commands.floor.schedule import floors_of
from isoperim.commands.inputs import Inputs, read_data, threat_model, with_recorded_threat
from isoperim.support import checks
from isoperim.support.cluster import joined
from isoperim.support.docstrings import documented
from isoperim.support.threads import serial_blas
from isoperim.threat.model import ThreatModel


@documented
@serial_blas()
def floor(
    data: Any,
    labels: Any = None,
    *,
    metric: str | None = None,
    eps: ArrayLike | None = None,
    balanced: bool = False,
    log_loss: bool = False,
    confidence: float = 0.95,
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
) -> Floor | FloorCurve:
    """The robust error that no classifier can beat, from rows whose eps-balls meet.

    Parameters
    ----------
    data : array, data frame, dataset or path
        Rows first. Of data with its own test split, the training rows are used.
    log_loss : bool, default False
        Also print and save the floor on cross-entropy, which is otherwise found on first use.

    Returns
    -------
    Floor or FloorCurve
        The least robust error at each eps, with its certificate.

    Examples
    --------
    >>> floor([[0.0], [1.0], [5.0], [9.0]], ["a", "b", "a", "b"], metric="l2", eps=0.5).loss
    0.25
    """
    given = with_recorded_threat(locals())
    model, confidence = threat_model(given), checks.fraction("confidence", confidence)
    radii = None if given["eps"] is None else checks.radii(given["eps"])
    dataset = read_data(given, model, exact=True, needs_labels=True)
    inputs = Inputs.of(replace(dataset, test=None), model, show_rows=show_rows)
    notes = [] if dataset.test is None else ["The test split is left out."]
    with joined(scheduler, data) as client:
        floors = floors_of(inputs, radii, confidence, bool(balanced), client, *notes)
    for one in floors if log_loss else ():
        one.solved()
    return floors[0] if checks.is_single(given["eps"]) else floors
