"""The model's side of an audit: how it takes the rows, and which class each label is."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from isoperim.commands.audit.audited_data import LEAST_SAMPLE, AuditedData
from isoperim.commands.audit.both_ends import EXAMINED_ROWS, Examiner
from isoperim.commands.audit.input_checks import (
    check_spellings,
    compare_with_reference,
    find_rejected_categories,
    use_frame_library,
)
from isoperim.commands.audit.schedule import LARGE, Request
from isoperim.models.adapters.base import Adapter
from isoperim.models.attack_task import AttackTask
from isoperim.models.classifier import label_text
from isoperim.models.connection import check_class_order, check_inputs, match
from isoperim.models.input_dtypes import get_row_dtype
from isoperim.models.presentation import check_categories, forms_for, unknown_categories
from isoperim.models.steadiness import steadied
from isoperim.models.thresholds import with_threshold
from isoperim.support.arrays import Array, spread
from isoperim.support.errors import InputError
from isoperim.support.text import listed
from isoperim.support.threads import row_blocks
from isoperim.threat.applied import Threat

CHECKED_ROWS = 256  # Enough for a sign test to tell two readings of a model apart.
POOL_ROWS, POOL_VALUES = 2048, 5_000_000  # Searches start from these; capped for memory.
FEW_ROWS = 4
"""So many large images show a model's traits, and that a published one works."""
NOTICEABLE = 1e-6  # Of a feature's range. Float32 rounds centred data by less.


class AuditedModel:
    """A model that has been checked against the data."""

    def __init__(
        self,
        adapter: Adapter,
        audited_data: AuditedData,
        data: Any,
        classes: Iterable[Any] | None,
        threshold: float | None,
    ) -> None:
        self.dataset = dataset = audited_data.inputs.dataset
        self.audited_data, self.threat = audited_data, audited_data.threat
        self.large = dataset.rows.shape[1] > LARGE
        adapter = adapter.for_data(dataset)
        scaled = dataset.white not in (None, adapter.white) and self.threat.model.scale is None
        scaled |= bool(adapter.framing and dataset.white)
        self.unit = float(dataset.white or 1) if scaled else 1.0
        """The stored value that the model receives as 1."""
        self.dtype = get_row_dtype(adapter, dataset)
        self._rounded = adapter.rounded
        check_categories(adapter, dataset, self.threat.fixed)
        _check_pixels(adapter, self.threat, self.unit)
        # One class alone cannot show how the model is to be read.
        apart = audited_data.settings.source is not None or audited_data.sampled is not None
        shown = dataset.parts[-1] if apart or dataset.surface else audited_data.audited.dataset
        count = 1 if adapter.framing else LEAST_SAMPLE if self.large else CHECKED_ROWS
        some = spread(len(shown.rows), count)
        rows = self.received(shown.rows[some])
        labels = np.full(len(some), "") if shown.labels is None else shown.labels[some]
        every = labels[:0] if shown.labels is None else np.concatenate(audited_data.every_label)
        forms = forms_for(adapter, dataset, data, self.threat)
        self.match = match(adapter, forms, rows, labels, every, classes)
        self._checked_rows, library = rows, dataset.parts[-1].frame_library
        classifier = use_frame_library(self.match.classifier, library, rows)
        self.match = replace(self.match, classifier=classifier)
        if every.size and not adapter.framing:
            others = {} if dataset.surface else self._other_inputs(rows)
            if shown.unplaced is not None and audited_data.sampled is None:
                remedy = "This metric gives it unit rows: train it on those, or use metric='l2'."
                others[f"with the rows as stored. {remedy}"] = self.received(shown.unplaced[some])
            check_inputs(self.match, rows, labels, others)
            if classes is None and self.match.by_position:
                check_class_order(self.match, rows, labels)
        self.notes = [*self.match.notes, *unknown_categories(adapter, dataset, classifier.form)]
        if threshold is not None:
            self.match = replace(self.match, classifier=with_threshold(classifier, threshold, rows))
            self.notes.append(
                f"It answers {self.match.names[1]} from a probability of {threshold:g}."
            )

    def check_spellings(self) -> None:
        check_spellings(self.match.classifier, self.dataset, self._checked_rows)

    def find_rejected_categories(self) -> frozenset[tuple[int, str]]:
        """The feature and text of each category that no row has, and that the model refuses."""
        classifier, rejected = self.match.classifier, set[tuple[int, str]]()
        for feature in np.flatnonzero(self.threat.changing_categories).tolist():
            if feature in self.dataset.spellings:
                texts = self.dataset.categories[feature]
                absent = np.arange(int(self.threat.extent.highs[feature]) + 1, len(texts))
                codes = find_rejected_categories(classifier, self._checked_rows[0], feature, absent)
                rejected.update((feature, texts[code]) for code in codes)
        return frozenset(rejected)

    def one_spelling(self, labels: Array) -> Array:
        """The labels, with one spelling for those that stand for the same class of the model."""
        values, places = np.unique(labels, return_inverse=True)
        numbers = self.match.numbers(values).tolist()
        firsts = [n if number < 0 else numbers.index(number) for n, number in enumerate(numbers)]
        return np.asarray(values[firsts][places])

    def examiner(self, target: Any, minimal: bool, prove: bool) -> Examiner:
        data, classifier, stored = self.audited_data, self.match.classifier, self.dataset.rows
        known = stored if data.sampled is not None else data.audited.dataset.rows
        order = np.random.default_rng(0).permutation(len(known))
        some = self.received(known[order[: FEW_ROWS if self.large else POOL_ROWS]])
        if self.large:
            adapter = classifier.adapter.sized_for(classifier.form(some[:1]))
            classifier = replace(classifier, adapter=adapter)
        task = AttackTask(
            classifier, self._converted(self.threat), some, classifier.predict(some), False
        )
        task = replace(task, classifier=steadied(task[:EXAMINED_ROWS]))
        most = min(POOL_ROWS, 1 + POOL_VALUES // some.shape[1])
        pool, asked = self.received(stored[spread(len(stored), most)]), data.settings
        aim, tidy = None if target is None else self._class_number(target), self.dataset.columns
        chords = [*map(self.threat.metric.chord, data.radii)]
        request = Request(chords, asked.effort, asked.seed, minimal, prove, aim, bool(tidy))
        whole = self._converted(self.threat.with_whole_values()) if self.dataset.white else None
        is_reproduced = True
        if classifier.adapter.accepts_any_dtype and self._receives_stored_rows():
            library = self.dataset.parts[-1].frame_library
            audited = replace(data.audited.dataset, frame_library=library)
            is_reproduced = compare_with_reference(classifier, audited, data.source, data.rows)
        return Examiner.of(task, pool, request, len(data.rows), whole, is_reproduced)

    def received(self, stored: Array) -> Array:
        return self._rounded(np.asarray(stored / self.unit, self.dtype))

    def unrounded(self, stored: Array, received: Array) -> Array | None:
        """The rows in the model's units, if its precision changes them noticeably."""
        spans = (self.threat.extent.highs - self.threat.extent.lows) / self.unit
        if self.dataset.white:
            spans = np.full(len(spans), self.dataset.white / self.unit)
        for part in row_blocks(*stored.shape):
            errors = np.fmax.reduce(np.abs(stored[part] / self.unit - received[part]))
            if (errors > NOTICEABLE * np.where(spans > 0, spans, np.inf)).any():
                return np.asarray(stored / self.unit, float)
        return None

    def input_description(self) -> str:
        units = "as stored" if self.unit == 1 else "pixels from 0 to 1"
        adapter = self.match.classifier.adapter
        units += " after its own resizing" * bool(adapter.framing)
        units += ", and normalised inside it" * adapter.normalises
        form, feature_count = self.match.classifier.form, len(self.threat.fixed)
        dtypes = sorted(map(str, form.get_dtype_masks(feature_count))) or [
            np.dtype(self.dtype).name
        ]
        return f"{listed(dtypes)} {form}, {units}"

    def _converted(self, threat: Threat) -> Threat:
        # Widening never removes these dtypes: narrow floats, and Booleans that stay whole.
        masks = self.match.classifier.form.widen().get_dtype_masks(len(threat.fixed))
        narrow_masks = {
            dtype: mask & ~threat.fixed
            for dtype, mask in masks.items()
            if dtype.itemsize < np.dtype(self.dtype).itemsize and (mask & ~threat.fixed).any()
        }
        converted = threat.converted(self.unit, lambda ends: self.received(ends).astype(float))
        return converted.with_dtypes(narrow_masks)

    def _receives_stored_rows(self) -> bool:
        dataset = self.dataset
        return not (dataset.white or dataset.surface) and self.audited_data.sampled is None

    def _other_inputs(self, rows: Array) -> dict[str, Array]:
        """The commonest ways in which a model expects other rows than it is given."""
        shape, kind, others = self.dataset.shape, self.dtype, {}
        if self.unit != 1:
            remedy = f"Give scale={self.unit:g} (--scale {self.unit:g}), and it receives them so."
            others[f"with pixels from 0 to {self.unit:g}. {remedy}"] = rows * self.unit
        elif (scale := self.threat.scale).ndim == 0 and scale != 1 and not self.dataset.categories:
            remedy = "Divide the data by it first, or for 8-bit images, leave scale= (--scale) out."
            others[f"with values divided by {scale:g}. {remedy}"] = (rows / scale).astype(kind)
        if len(shape) > 1 and 0 <= rows.min() < rows.max() <= 1:
            remedy = "Give preprocess=(mean, std) (--preprocess), or normalise inside the model."
            others[f"with pixels from -1 to 1. {remedy}"] = 2 * rows - 1
            others[f"with standardised pixels. {remedy}"] = (rows - rows.mean()) / rows.std()
        if len(shape) == 3 and 3 in (shape[0], shape[2]):
            flipped = np.flip(rows.reshape(-1, *shape), 3 if shape[2] == 3 else 1)
            remedy = "Reverse the channels in the data, or in the model."
            others[f"with red and blue swapped. {remedy}"] = flipped.reshape(rows.shape)
        return others

    def _class_number(self, label: Any) -> int:
        names, text = list(self.match.names), label_text(label)
        if text not in self.match.aliases and (
            known := self.match.classifier.adapter.classes_for([text])
        ):
            return names.index(known[text])
        if (number := int(self.match.numbers(np.array([text]))[0])) < 0:
            raise InputError(f"target= (--target) is {label!r}; choose one of {listed(names)}.")
        return number


def _check_pixels(adapter: Adapter, threat: Threat, unit: float) -> None:
    low, high = threat.extent.lows.min() / unit, threat.extent.highs.max() / unit
    if adapter.normalises and not 0 <= low <= high <= 1:
        raise InputError(
            f"The model normalises pixels on [0, 1] itself, but it would get values from {low:.3g} "
            f"to {high:.3g}. Give 8-bit images with no scale= (--scale), or floats on [0, 1]."
        )
