"""Validation of a command's input without its computation, so that a suggested command runs."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from isoperim.commands.inputs import Arguments, Inputs, read_data, threat_model
from isoperim.data.streams import gather
from isoperim.support import checks
from isoperim.support.arrays import spread
from isoperim.support.errors import InputError
from isoperim.support.sizes import size_in_bytes
from isoperim.threat.model import ThreatModel

NEIGHBOUR_SAMPLE_SIZE = 2048
"""The number of rows from which a default eps is estimated."""


def validate_call(command: Callable[..., Any], keywords: Mapping[str, Any]) -> None:
    """Raise the `InputError`, if any, with which `command` would reject its data or model."""
    bound_arguments = inspect.signature(command).bind(**keywords)
    bound_arguments.apply_defaults()
    VALIDATORS[command.__name__](bound_arguments.arguments)


def _read_inputs(arguments: Arguments, needs_labels: bool) -> Inputs:
    threat = threat_model(arguments)
    memory = size_in_bytes(arguments["memory"]) if "memory" in arguments else None
    inputs = Inputs.of(read_data(arguments, threat, memory, needs_labels=needs_labels), threat)
    sample = gather(
        inputs.dataset.rows,
        spread(len(inputs.dataset.rows), NEIGHBOUR_SAMPLE_SIZE),
        inputs.encoding.points,
    )
    radii, _ = inputs.radii(arguments["eps"], inputs.neighbour_distances(sample))
    if needs_labels:  # measure, the only command without labels, does not check this.
        inputs.check_integer_inference(radii)
    return inputs


def _validate_curve(arguments: Arguments) -> None:
    from isoperim.commands.measure.sizing import split_for

    inputs = _read_inputs(arguments, needs_labels=False)
    risks = [checks.fraction("risk", risk) for risk in np.ravel(arguments["risk"]).tolist()]
    split_for(inputs.dataset, inputs.clusters, risks, arguments["seed"])


def _validate_floor(arguments: Arguments) -> None:
    from isoperim.commands.floor.labelled_rows import labelled_rows

    labelled_rows(_read_inputs(arguments, needs_labels=True))


def _validate_ceiling(arguments: Arguments) -> None:
    from isoperim.commands.ceiling.schedule import obstacle, split_for

    inputs = _read_inputs(arguments, needs_labels=True)
    if any(split.labels is None for split in inputs.dataset.parts):
        raise InputError("ceiling needs labels in every split. Give label= (--label).")
    split = split_for(inputs.dataset, inputs.clusters, arguments["seed"])
    if reason := obstacle(np.asarray(inputs.dataset.labels)[split.training], split.held_out):
        raise InputError(reason)


def _validate_audit(arguments: Arguments) -> None:
    from isoperim.commands.audit.connecting import Connector

    connector, models = Connector(arguments), arguments["model"]
    for model in models.values() if isinstance(models, Mapping) else [models]:
        adapter = connector.adapter(model)
        with adapter.in_use():
            connector.connected(adapter)


def _validate_compare(arguments: Arguments) -> None:
    from isoperim.commands.audit.audited_data import AuditedData

    AuditedData(arguments)


def _validate_poison(arguments: Arguments) -> None:
    from isoperim.commands.poison.questions import classes_of

    threat = ThreatModel("l0", categorical=arguments["categorical"])
    classes_of(read_data(arguments, threat, needs_labels=True))


VALIDATORS = {
    "curve": _validate_curve,
    "floor": _validate_floor,
    "ceiling": _validate_ceiling,
    "audit": _validate_audit,
    "compare": _validate_compare,
    "poison": _validate_poison,
}
"""By the name of the public function."""
