"""From a model as the user gives it to one that is checked against the data that it needs."""

import os
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from isoperim.commands.audit.audited_data import AuditedData
from isoperim.commands.audit.audited_model import AuditedModel
from isoperim.commands.ceiling.adapter import OnUsersRows
from isoperim.commands.ceiling.classifier import RobustClassifier
from isoperim.commands.ceiling.result import Ceiling, CeilingCurve
from isoperim.commands.inputs import Arguments
from isoperim.commands.result import Result
from isoperim.commands.storage import load
from isoperim.data.dataset import Dataset
from isoperim.data.framing import Framing
from isoperim.data.readers.options import ModelColumns
from isoperim.models.adapters.base import Adapter
from isoperim.models.adapters.loading import adapter_for
from isoperim.models.classifier import ModelFailure
from isoperim.models.presentation import add_model_categories, likely_causes, model_columns
from isoperim.support import checks
from isoperim.support.arrays import Floats
from isoperim.support.errors import InputError
from isoperim.support.text import cell_text, listed, option


class Connector:
    """It reads the data once for all models that need it in the same way."""

    def __init__(self, given: Arguments) -> None:
        self.given = dict(given)
        classes, threshold = given["classes"], given["threshold"]
        self.classes = classes if classes is None or isinstance(classes, Mapping) else list(classes)
        self.threshold = None if threshold is None else checks.fraction("threshold", threshold)
        self._read: dict[tuple[Any, ...], AuditedData] = {}
        self._adapters: list[Adapter] = []

    def adapter(self, model: Any) -> Adapter:
        adapter = adapter_for(_own_adapter(model) or model, self.given["allow_pickle"])
        if (moments := self.given["preprocess"]) is not None:
            adapter = adapter.normalising(*_checked_moments(moments))
        if adapter.framing and self.given["resize"] is not None:
            raise InputError(
                "The model resizes images in its own way. Leave resize= (--resize) out."
            )
        self._adapters.append(adapter)
        return adapter

    def connected(self, adapter: Adapter) -> AuditedModel:
        """Read the columns that the model needs. One that does not say gets more if it fails.

        Every model of the audit must have been given to `adapter`, so that all face the same
        categories.
        """
        columns, verbatim = model_columns(adapter), self.given["verbatim"]
        if verbatim is None:
            verbatim = _tells_labels_apart(adapter, self.classes)
        else:
            columns = replace(columns, heeds_spelling=verbatim)
        audited = self._data(columns, verbatim, adapter.framing)
        try:
            return self._bind(adapter, columns, verbatim)
        except ModelFailure as failure:
            inputs = audited.inputs
            with suppress(InputError):
                if inputs.dataset.left_out:
                    return self._bind(adapter, replace(columns, takes_all=True), verbatim)
            hints = likely_causes(inputs.dataset, inputs.threat)
            raise ModelFailure(" ".join([str(failure), *hints])) from failure.__cause__

    def _bind(self, adapter: Adapter, columns: ModelColumns, verbatim: bool | None) -> AuditedModel:
        checked = self._checked(adapter, self._data(columns, verbatim, adapter.framing))
        if self.given["verbatim"] is None:
            checked.check_spellings()
        if rejected := checked.find_rejected_categories():
            names = listed(
                f"{text!r} in {checked.dataset.feature_names([feature])[0]}"
                for feature, text in sorted(rejected)
            )
            checked = self._checked(adapter, self._data(columns, verbatim, None, rejected))
            if checked.find_rejected_categories():
                raise InputError(
                    f"The model raises an error on the categories {names}. Leave them out of "
                    f"{option('categories')}."
                )
            checked.notes.append(f"Not searched, since the model raises an error on them: {names}.")
        if self.given["eps"] is None:  # Other columns would suggest other radii to the next model.
            self.given["eps"] = checked.audited_data.radii
        return checked

    def _data(
        self,
        columns: ModelColumns,
        verbatim: bool | None,
        framing: Framing | None,
        rejected: frozenset[tuple[int, str]] = frozenset(),
    ) -> AuditedData:
        def add_categories(dataset: Dataset) -> Dataset:
            known = add_model_categories(self._adapters, dataset).known_categories
            accepted = {
                feature: tuple(v for v in values if (feature, cell_text(v)) not in rejected)
                for feature, values in known.items()
            }
            return replace(dataset, known_categories=accepted)

        if (key := (columns, verbatim, framing, rejected)) not in self._read:
            given = self.given | {"verbatim": verbatim}
            self._read[key] = AuditedData(
                given, add_categories, model=columns, needs_labels=True, framing=framing
            )
        return copy(self._read[key])

    def _checked(self, adapter: Adapter, audited: AuditedData) -> AuditedModel:
        arguments = audited, self.given["data"], self.classes, self.threshold
        checked = AuditedModel(adapter, *arguments)
        audited.respelt = checked.one_spelling
        return checked


def _own_adapter(model: Any) -> Adapter | None:
    """For a classifier of `ceiling`: itself, the result that has it, or the file of either."""
    if isinstance(model, str | os.PathLike) and os.fspath(model).lower().endswith(".npz"):
        model = load(model)
    if isinstance(model, Ceiling | CeilingCurve):
        model = model.classifier
    if isinstance(model, Result):
        raise InputError(f"The model is a result of {model.command}. Give one of ceiling.")
    return OnUsersRows(model) if isinstance(model, RobustClassifier) else None


def _tells_labels_apart(adapter: Adapter, classes: Any) -> bool | None:
    """Whether two of the model's classes differ only in case; None if it has no names for them."""
    names = classes if isinstance(classes, list) else adapter.classes
    if names is None or not isinstance(names[0], str):
        return None
    return len({cell_text(name).casefold() for name in names}) < len(names)


def _checked_moments(given: Any) -> tuple[Floats, Floats]:
    with suppress(TypeError, ValueError):
        mean, std = np.broadcast_arrays(*(np.ravel(own).astype(float) for own in given))
        if mean.size and np.isfinite([mean, std]).all() and (std > 0).all() and mean.max() <= 1:
            return mean, std
    raise InputError(
        f"preprocess= (--preprocess) is {given!r:.80}; give the mean and the standard deviation "
        "of pixels on [0, 1], each as one number or as one a channel."
    )
