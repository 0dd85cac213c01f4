"""Labelled rows, arranged for the pass over their pairs."""

from dataclasses import dataclass, replace

import numpy as np

from isoperim.commands.inputs import Inputs
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.errors import InputError
from isoperim.threat.applied import Threat
from isoperim.threat.meeting import Meetings


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """The distance between rows a and b is `metric.length((a - b) / divisors) / unit`, in float64.

    Subtracting first, and dividing last where one scale serves all features, keeps ties exact.
    Where there are `meetings`, twice the radius at which two rows meet may exceed that distance.
    """

    values: Array
    """The features that may change: bytes for pixels, or else as stored."""
    divisors: Floats
    unit: float
    meetings: Meetings | None
    threat: Threat
    stored: Array
    classes: Array
    codes: Indices
    """Each row's place in `classes`."""
    groups: Indices
    """Rows share a group if they agree on every fixed feature, and on which cells are missing."""

    def __getitem__(self, numbers: Indices) -> LabelledRows:
        names = ("values", "stored", "codes", "groups")
        return replace(self, **{name: vars(self)[name][numbers] for name in names})


def labelled_rows(inputs: Inputs) -> LabelledRows:
    dataset, threat, encoding = inputs.dataset, inputs.threat, inputs.encoding
    if dataset.labels is None:
        raise InputError(
            "floor needs labels. Name a column with label= (--label), or give labels= (--labels)."
        )
    classes, codes = np.unique(dataset.labels, return_inverse=True)
    if len(classes) < 2:
        raise InputError(
            f"Every row has the label {classes[0]!s}; floor needs two classes or more."
        )
    values, groups = dataset.rows, np.zeros(len(codes), np.intp)
    divisors, unit = np.ones(values.shape[1]), encoding.unit
    if encoding.dtype == "uint8" and not (threat.meetings and (encoding.factor != 1).any()):
        values = encoding.points(values)
    else:
        values = np.asarray(values, np.float32 if values.dtype == np.float32 else float)
        if not threat.metric.counts:
            scale = threat.divisors
            divisors, unit = (scale, 1.0) if scale.ndim else (divisors, float(scale))
    marks, gaps = dataset.rows[:, threat.fixed], threat.extent.gaps > 0
    if gaps.any():
        values, marks = (
            np.nan_to_num(values),
            np.c_[np.nan_to_num(marks), np.isnan(values[:, gaps])],
        )
    if marks.size:
        groups = np.unique(marks, axis=0, return_inverse=True)[1].ravel()
    moving = ~threat.fixed & (threat.extent.lows < threat.extent.highs)
    moving[threat.fixed.argmin()] = True  # The kernels need a feature, even a constant one.
    values = values if moving.all() else values.compress(moving, axis=1)
    meetings = threat.meetings and threat.meetings.on(moving)
    return LabelledRows(
        values, divisors[moving], unit, meetings, threat, dataset.rows, classes, codes, groups
    )
