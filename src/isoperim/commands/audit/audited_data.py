"""The data's side of an audit: which rows are under it, and how they are read."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from isoperim.commands.audit.classes import rows_of_class
from isoperim.commands.audit.result import AuditSettings, Evidence
from isoperim.commands.audit.schedule import LARGE
from isoperim.commands.inputs import READING, Arguments, Inputs, read_data, threat_model
from isoperim.data.dataset import Dataset
from isoperim.data.labels import row_weights
from isoperim.data.streams import Stream, picked
from isoperim.models.classifier import label_text
from isoperim.support import checks
from isoperim.support.arrays import Array, Floats, Indices, turns
from isoperim.support.binomial import Sampling
from isoperim.support.errors import InputError
from isoperim.threat.model import KEYWORDS

SAMPLE_VALUES, LEAST_SAMPLE, MOST_SAMPLE = 1 << 25, 24, 4096
"""Of large images, so many are held at once: to check the model, and for the data's limits."""


class AuditedData:
    def __init__(
        self,
        given: Arguments,
        add_categories: Callable[[Dataset], Dataset] = lambda dataset: dataset,
        **reading: Any,
    ) -> None:
        """Check the arguments of `audit` or `compare`, and read the data.

        `add_categories` sets the data set's `known_categories`.
        """
        common = checks.common(given["confidence"], given["effort"], given["seed"])
        model, self.one_eps = threat_model(given), checks.is_single(given["eps"])
        source, balanced = given.get("source"), bool(given["balanced"])
        dataset = add_categories(read_data(given, model, streams_images=True, **reading))
        audited_source = given["data"] if dataset.test is None else given["test"]
        self.source = audited_source[0] if isinstance(audited_source, tuple) else audited_source
        """The user's own object that holds the audited rows, if one does."""
        split = dataset.parts[-1]
        order = _drawn(dataset, given, common["seed"], reading.get("needs_labels", False))
        self.rows = np.sort(order)
        """The numbers of the audited rows in their split."""
        self.files = split.files
        self.every_label = [own.labels for own in dataset.parts if own.labels is not None]
        self.sampled: Indices | None = None
        """Of large images, the places in `rows` of those that `inputs` holds in place of all."""
        width, notes = dataset.rows.shape[1], []
        if len(dataset.shape) > 1 and (width > LARGE or _streamed(dataset)):
            own = {"labels": split.labels, "groups": split.groups}
            own = {name: None if v is None else v[self.rows] for name, v in own.items()}
            rows = picked(split.rows, self.rows)
            subset = replace(dataset, rows=rows, test=None, **own)  # type: ignore[arg-type]
            self.audited = Inputs.of(subset, model, show_rows=given["show_rows"])
            most = int(np.clip(SAMPLE_VALUES // width, LEAST_SAMPLE, MOST_SAMPLE))
            self.sampled = np.sort(self.rows.searchsorted(order[:most]))
            self.inputs, described = self.audited.tested(self.sampled), self.audited
            if len(self.sampled) < len(self.rows):
                notes = [f"Neighbours were sought among {len(self.sampled):,} of these images."]
        else:
            self.inputs = described = Inputs.of(dataset, model, show_rows=given["show_rows"])
            some = len(self.rows) < len(split.rows)
            self.audited = self.inputs.tested(self.rows if some else slice(None))
        self.threat, neighbours = described.threat, self.inputs.neighbour_distances()
        self.radii, more = described.radii(given["eps"], neighbours)
        described.check_integer_inference(self.radii)
        self.profile = described.profile(neighbours, *notes, *more)
        self.respelt: Callable[[Array], Array] = np.asarray
        """Gives one spelling to the labels that stand for one class."""
        shown = (*READING[3:], *KEYWORDS[1:], "preprocess")
        self.settings = AuditSettings(
            metric=model.metric,
            audited_rows=len(self.rows),
            test_split=dataset.test is not None,
            options={name: str(given[name])[:200] for name in shown if given.get(name) is not None},
            source=None if source is None else label_text(split.labels[self.rows[0]]),  # type: ignore[index]
            balanced=balanced,
            **common,
        )

    @cached_property
    def labels(self) -> Array | None:
        labels = self.audited.dataset.labels
        return None if labels is None else self.respelt(labels)

    def same_as(self, other: AuditedData) -> bool:
        """Whether two models see the same rows and classes, under the same threat."""
        return (
            replace(self.profile, notes=()) == replace(other.profile, notes=())
            and self.threat.model == other.threat.model
            and all(
                np.array_equal(self.respelt(own), other.respelt(theirs))
                for own, theirs in zip(self.every_label, other.every_label, strict=True)
            )
        )

    def weights(self, done: Indices | slice = slice(None)) -> Floats | None:
        balanced = self.settings.balanced and self.labels is not None
        return row_weights(np.asarray(self.labels)[done], True) if balanced else None

    def evidence(
        self, risk: float, *notes: str, done: Indices | slice = slice(None), **found: Any
    ) -> Evidence:
        """`done` are the places of the rows that were finished."""
        guessing, weights = None, self.weights(done)
        labels = None if self.labels is None else self.labels[done]
        if labels is not None and self.settings.source is None:
            codes = np.unique(labels, return_inverse=True)[1]
            guessing = 1 - np.bincount(codes, weights).max() / len(codes)
        return Evidence(
            settings=found.pop("settings", self.settings),
            threat=self.threat.model,
            data=replace(self.profile, notes=(*self.profile.notes, *notes)),
            rows=self.rows[done],
            sampling=Sampling.of(self.audited.clusters[done], weights),
            risk=risk,
            guessing_risk=guessing,
            labels=labels,
            **found,
        )


def _streamed(dataset: Dataset) -> bool:
    return any(isinstance(part.rows, Stream) for part in dataset.parts)


def _drawn(dataset: Dataset, given: Arguments, seed: int, for_model: bool) -> Indices:
    """The numbers of the rows to audit, in random order."""
    most = None if given.get("sample") is None else checks.whole("sample", given["sample"], 1)
    source, balanced, split = given.get("source"), given["balanced"], dataset.parts[-1]
    if balanced and source is not None:
        raise InputError("source= (--source) audits one class. Leave balanced= (--balanced) out.")
    forgotten = for_model and dataset.labels is not None
    if split.labels is None and (balanced or source is not None or forgotten):
        raise InputError(
            "The rows to audit have no labels. Give labels= (--labels), or name their column "
            "with label= (--label). A test split needs its own."
        )
    order = np.random.default_rng(seed).permutation(len(split.rows))
    if split.labels is not None and source is not None:
        order = order[rows_of_class(split.labels, source)[order]]
    elif split.labels is not None and balanced:  # A sample takes the classes in turn.
        order = order[np.argsort(turns(split.labels[order]), kind="stable")]
    return order[:most]
