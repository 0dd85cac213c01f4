"""Checks that the model receives what its owner sends, and accepts what an attacker may send."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from isoperim.data.dataset import Dataset
from isoperim.models.batches import Form, WithDummies
from isoperim.models.categories import is_padded
from isoperim.models.classifier import Classifier, ModelFailure, outputs_of
from isoperim.support.arrays import Array, Indices
from isoperim.support.errors import Ambiguity, InputError
from isoperim.support.extras import is_instance
from isoperim.support.text import cell_text
from isoperim.support.threads import blocks

OUTPUT_TOLERANCE_ULPS = 16
"""Memory layout may change the order of a sum, and so its last digits."""
MAX_CHECKED_SPELLINGS = 64


def use_frame_library(classifier: Classifier, library: str | None, rows: Array) -> Classifier:
    """The classifier on frames of the user's library, if that matters and the model takes them."""
    if library in (None, "pandas") or not (
        adapter := classifier.adapter.with_frame_library(str(library))
    ):
        return classifier
    converting_classifier = replace(classifier, adapter=adapter)
    try:
        converting_classifier.predict(rows)
    except ModelFailure:  # Then its owner converts to pandas too.
        return classifier
    return converting_classifier


def compare_with_reference(
    classifier: Classifier, dataset: Dataset, source: Any, row_indices: Indices
) -> bool:
    """Whether the rows get the scores that the user's frame or array gets at `row_indices`.

    It is True if there is no such reference: for a file, or if the model refuses the source.
    Raises `InputError` if they even get other labels, since every figure would then be wrong.
    """
    adapter, are_scores_equal = classifier.adapter, True
    for block in blocks(len(row_indices), adapter.rows_at_once(dataset.rows.shape[1])):
        rows = np.asarray(dataset.rows[block], classifier.dtype)
        if (
            reference := _select_reference(classifier, dataset, source, row_indices[block])
        ) is None:
            break
        call_on_reference = partial(_call_on_batch, classifier, reference, rows)
        try:
            expected = call_on_reference(adapter.scores)
        except ModelFailure:
            break
        if _are_outputs_equal(outputs_of(adapter.scores, adapter, classifier.form, rows), expected):
            continue
        are_scores_equal = False
        labels = classifier.answers.numbers(call_on_reference(adapter.answers), classifier.classes)
        if (mismatches := np.flatnonzero(labels != classifier.predict(rows))).size:
            raise InputError(
                f"The model labels row {row_indices[block][mismatches[0]]} otherwise when isoperim "
                "rebuilds it than as it is given. Give each column one plain dtype and one kind "
                "of missing value, or wrap the model in a function that does."
            )
    return are_scores_equal


def _call_on_batch(
    classifier: Classifier, batch: Any, rows: Array, method: Callable[[Any], Array]
) -> Array:
    """Call the model on `batch`, which stands for `rows`."""
    form = cast(Form, lambda _: batch)
    return outputs_of(method, classifier.adapter, form, rows)


def _select_reference(
    classifier: Classifier, dataset: Dataset, source: Any, indices: Indices
) -> Any:
    """Those rows of the user's object, with the model's columns; None if it is not comparable."""
    batch = classifier.form(np.asarray(dataset.rows[:1], classifier.dtype))
    if isinstance(source, np.ndarray):
        is_comparable = isinstance(batch, np.ndarray) and source.shape[1:] == batch.shape[1:]
        return source[indices] if is_comparable and classifier.form.order is None else None
    is_frame_batch = is_instance(batch, "pandas", "DataFrame")
    # A function gets the container that it was seen to take, and no other.
    takes_source = classifier.adapter.keeps_input_dtype or (
        is_frame_batch and dataset.frame_library == "pandas"
    )
    if not (dataset.frame_library and dataset.columns and takes_source):
        return None
    import narwhals.stable.v2 as nw

    try:
        frame = nw.from_native(source, eager_only=True)
    except TypeError, nw.exceptions.DuplicateError:
        return None
    positions = {str(name): position for position, name in enumerate(frame.columns)}
    order = classifier.form.order
    features = range(len(dataset.columns)) if order is None else order
    frame = frame[indices, [positions[dataset.columns[feature]] for feature in features]]
    if is_frame_batch:
        frame = frame.rename(dict(zip(frame.columns, batch.columns, strict=True)))
    return frame.to_native()


def check_spellings(classifier: Classifier, dataset: Dataset, rows: Array) -> None:
    """Refuse a text file if a cell that was respelled gives other outputs as it is written."""
    adapter = classifier.adapter
    variants = list(_find_respelled_cells(classifier.form, dataset))
    for feature, code, cell in variants[:MAX_CHECKED_SPELLINGS]:
        probes = rows.copy()
        probes[:, feature] = code
        raw_form = _replace_category(classifier.form, feature, code, cell)
        try:
            raw_outputs = outputs_of(adapter.scores, adapter, raw_form, probes)
        except ModelFailure:  # Then the owner cannot have sent it as it is written.
            continue
        outputs = outputs_of(adapter.scores, adapter, classifier.form, probes)
        if not _are_outputs_equal(raw_outputs, outputs):
            [name], respelled = (
                dataset.feature_names([feature]),
                classifier.form.values[feature][code],
            )
            raise Ambiguity(
                f"Column {name!r} has the cell {cell!r}, and the model treats that otherwise than "
                f"{str(respelled)!r}. Give verbatim=True (--verbatim) to send cells as they are "
                "written, or verbatim=False (--no-verbatim) to take the two as one category.",
                verbatim=True,
            )


def find_rejected_categories(
    classifier: Classifier, row: Array, feature: int, codes: Indices
) -> list[int]:
    """Those of the feature's `codes` on which the model raises an error, found by bisection."""
    if not codes.size:
        return []
    probes = np.repeat(row[None], len(codes), axis=0)
    probes[:, feature] = codes
    try:
        classifier.predict(probes)
    except ModelFailure:
        if len(codes) == 1:
            return [int(codes[0])]
        halves = np.array_split(codes, 2)
        return [
            c for half in halves for c in find_rejected_categories(classifier, row, feature, half)
        ]
    return []


def _find_respelled_cells(form: Form, dataset: Dataset) -> Iterator[tuple[int, int, str]]:
    """The feature, code and text of each distinct cell that the model gets in another spelling."""
    for feature, cells in dataset.parts[-1].raw_spellings.items():
        texts = {text: code for code, text in enumerate(dataset.categories[feature])}
        sent = {cell: form.values[feature][texts[text]] for cell, text in cells.items()}
        has_padding = is_padded(dataset, feature)
        for cell, value in sent.items():
            written = cell.strip() if has_padding and str(value) == cell_text(value) else cell
            if isinstance(value, str) and value != written:
                yield feature, texts[cells[cell]], written


def _replace_category(form: Form, feature: int, code: int, value: str) -> Form:
    if isinstance(form, WithDummies):
        return replace(form, form=_replace_category(form.form, feature, code, value))  # type: ignore[arg-type]
    values = form.values[feature].copy()
    if is_instance(values, "pandas", "Categorical"):
        values[code] = value if value in values.categories else np.nan
    else:
        values[code] = value
    return replace(form, values={**form.values, feature: values})  # type: ignore[arg-type]


def _are_outputs_equal(first: Array, second: Array) -> bool:
    if first.shape != second.shape or first.dtype.kind != "f" or second.dtype.kind != "f":
        return np.array_equal(first, second)
    precision = max(np.finfo(first.dtype).eps, np.finfo(second.dtype).eps, 1e-12)
    tolerance = OUTPUT_TOLERANCE_ULPS * precision * np.abs(np.nan_to_num(second)).max()
    return bool(np.allclose(first, second, rtol=0, atol=float(tolerance), equal_nan=True))
