"""Fitting a model to the data: which form its input takes, and which output is which label."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np

from isoperim.models.adapters.base import Adapter
from isoperim.models.batches import Form
from isoperim.models.classifier import (
    INVALID,
    Classifier,
    ModelFailure,
    Reading,
    class_number,
    label_text,
    output_names,
    outputs_of,
)
from isoperim.models.format_selection import (
    combine_failures,
    get_category_spelling,
    group_by_layout,
    is_adequate,
    partition_formats,
    suggest_untried_formats,
)
from isoperim.models.label_matching import (
    OUTLIER_CLASSES,
    LabelMismatchError,
    LabelSpec,
    diagnose_constant_output,
    infer_classes,
    is_outlier_detector,
    name_classes,
)
from isoperim.models.outputs import answering_output, clearly_better, with_cut
from isoperim.support.arrays import Array, Indices
from isoperim.support.errors import InputError
from isoperim.support.text import listed


@dataclass(frozen=True, eq=False)
class Match:
    classifier: Classifier
    names: tuple[str, ...]
    """The data's label for each class number."""
    notes: tuple[str, ...]
    aliases: Mapping[str, str] = field(default_factory=dict)
    """The name that each of some labels in the data stands for."""
    label_error: InputError | None = None
    """Raised by `check_inputs`, after it has ruled out wrongly scaled inputs as the cause."""

    @property
    def by_position(self) -> bool:
        """Whether nothing but their order tells which label each of the model's classes is."""
        own = self.classifier.classes
        named = self.classifier.adapter.classes is not None and self.names == own
        return own == tuple(map(str, range(len(own)))) and not named

    def numbers(self, labels: Array) -> Indices:
        """Class numbers; -1 for a label that the model never gives."""
        values, places = np.unique(labels, return_inverse=True)
        names = [self.aliases.get(text, text) for text in map(label_text, values)]
        return np.array([class_number(name, self.names) for name in names], np.intp)[places]

    def right(self, rows: Array, labels: Array) -> Array:
        truth = self.numbers(labels)
        return np.asarray((self.classifier.predict(rows) == truth) & (truth >= 0))


def match(
    adapter: Adapter,
    forms: Sequence[Form],
    rows: Array,
    labels: Array,
    all_labels: Array,
    classes: Iterable[Any] | None,
) -> Match:
    """Use the first form on which the model runs and beats guessing.

    `forms` are in order of preference. Of those that differ only in dtype the first that runs is
    used, and those that differ only in the spelling of categories are compared.
    Rows with no labels have empty ones, and `all_labels` is then empty.
    """
    in_data = [label_text(label) for label in np.unique(all_labels)]
    if isinstance(classes, Mapping | None) and adapter.framing and in_data:
        own = _aliases(classes, in_data) if classes else {}
        known = adapter.classes_for([own.get(label, label) for label in in_data]) or {}
        aliases = {label: known[own.get(label, label)] for label in in_data}
        found = match(adapter, forms, rows, labels, all_labels[:0], None)
        read = [f"{label} as {name}" for label, name in aliases.items() if label != name]
        notes = (f"Labels were read by the model's names: {listed(read, 4)}.",) * bool(read)
        return replace(found, aliases=aliases, notes=notes)
    if adapter.classes is None and is_outlier_detector(adapter.model):
        adapter = adapter.with_(classes=np.array(OUTLIER_CLASSES, int))
    if isinstance(classes, Mapping):
        aliases = _aliases(classes, in_data)
        renamed = np.array([aliases.get(text, text) for text in map(label_text, labels)])
        spec = LabelSpec(in_data, renamed, mapping=aliases)
    else:
        spec = LabelSpec(in_data, labels, None if classes is None else [*map(label_text, classes)])
    chosen = _select_format(adapter, forms, rows, spec)
    predictions = chosen.classifier.predict(rows)
    if not np.array_equal(predictions, chosen.classifier.predict(rows)):
        raise InputError(
            "The model gives different labels for the same rows, so no example can be verified. "
            "Switch off its randomness, such as dropout."
        )
    label_error = diagnose_constant_output(chosen.classifier, chosen.names, predictions, spec)
    return _apply_mapping(replace(chosen, label_error=label_error), spec)


def _select_format(adapter: Adapter, forms: Sequence[Form], rows: Array, spec: LabelSpec) -> Match:
    failures: list[tuple[Form, InputError]] = []
    for candidates in partition_formats(adapter, forms, rows):
        if best := _search_layouts(adapter, candidates, rows, spec, failures):
            return best
        if not all(isinstance(error, ModelFailure) for _, error in failures):
            break  # The model ran on a declared format, so the fault lies elsewhere.
    mismatches = [error for _, error in failures if isinstance(error, LabelMismatchError)]
    raise mismatches[0] if mismatches else combine_failures(failures)


def _search_layouts(
    adapter: Adapter,
    forms: Sequence[Form],
    rows: Array,
    spec: LabelSpec,
    failures: list[tuple[Form, InputError]],
) -> Match | None:
    """Try one layout after another until one is adequate, and append each error to `failures`."""
    best, labels, layouts = None, spec.sample_labels, group_by_layout(forms)
    while layouts:
        working_spellings: set[Hashable] = set()
        for form, batch_size in product(layouts.pop(0), adapter.batch_sizes()):
            if (spelling := get_category_spelling(form)) in working_spellings:
                continue
            # `preprocess=` needs the order to find each feature's channel in a flat batch.
            configured = adapter.with_(fixed_batch=batch_size, feature_order=form.order)
            try:
                candidate = _best_output(configured, form, rows, spec)
            except InputError as error:
                failures.append((form, error))
                continue
            working_spellings.add(spelling)
            if best is None or _is_preferable(candidate, best, rows, labels):
                best = candidate
        if best is None or not layouts:
            continue
        if not spec.labels:
            return best
        if is_adequate(is_correct := best.right(rows, labels), labels):
            untried = [layout[0] for layout in layouts]
            notes = suggest_untried_formats(best.classifier.form, untried, is_correct, labels)
            return replace(best, notes=(*best.notes, *notes))
    return best


def _is_preferable(candidate: Match, best: Match, rows: Array, labels: Array) -> bool:
    new, old = candidate.right(rows, labels), best.right(rows, labels)
    if len({get_category_spelling(m.classifier.form) for m in (candidate, best)}) == 1:
        return clearly_better(new, old)
    # A model that knows only one spelling of a category ignores the other.
    new_count, old_count = (
        _rows_moved_by_categories(m.classifier, rows) for m in (candidate, best)
    )
    return bool((new_count, new.sum()) > (old_count, old.sum()))


def _apply_mapping(chosen: Match, spec: LabelSpec) -> Match:
    """If a label is also the name of a class, as 1 is of a detector's inliers, show the labels."""
    if not spec.mapping:
        return chosen
    mapped = replace(chosen, aliases=spec.mapping)
    indices = mapped.numbers(np.array(spec.data_labels)).tolist()
    labels_by_index = dict(zip(indices, spec.data_labels, strict=True))
    names = tuple(labels_by_index.get(index, name) for index, name in enumerate(chosen.names))
    is_one_to_one = len(labels_by_index) == len(indices) and len(set(names)) == len(names)
    if is_one_to_one and min(indices) >= 0 and spec.mapping.keys() & set(chosen.names):
        return replace(chosen, names=names)
    return mapped


def _aliases(classes: Mapping[Any, Any], in_data: list[str]) -> dict[str, str]:
    places = [class_number(label, in_data) for label in classes]
    if max(places, default=0) < 0:
        raise InputError(
            f"classes= (--map-label) maps {listed(classes)}, but the data has the labels "
            f"{listed(in_data)}. Map each of the data's labels to a class of the model."
        )
    pairs = zip(places, classes.values(), strict=True)
    return {in_data[place]: label_text(name) for place, name in pairs if place >= 0}


def _rows_moved_by_categories(classifier: Classifier, rows: Array) -> int:
    ask, moved = classifier.scores if classifier.scoring else classifier.predict, 0
    answers = ask(rows)
    for place, values in classifier.form.values.items():
        changed = rows.copy()
        changed[:, place] = (rows[:, place] + 1) % len(values)
        with suppress(InputError):
            moved += int((ask(changed) != answers).reshape(len(rows), -1).any(axis=1).sum())
    return moved


def check_inputs(chosen: Match, rows: Array, labels: Array, others: dict[str, Array]) -> None:
    """Refuse if the model is clearly more accurate on other inputs, each named with its remedy."""
    right = chosen.right(rows, labels)
    for advice, changed in others.items() if clearly_better(right | True, right) else ():
        try:
            better = chosen.right(changed, labels)
        except InputError:
            continue
        if clearly_better(better, right):
            raise InputError(
                f"The model errs on {1 - right.mean():.0%} of a sample of rows, but on "
                f"{1 - better.mean():.0%} {advice}"
            )
    if chosen.label_error:
        raise chosen.label_error


def _best_output(adapter: Adapter, form: Form, rows: Array, spec: LabelSpec) -> Match:
    labels, in_data = spec.sample_labels, spec.labels
    matches, failures = {}, []
    for name in output_names(adapter, form, rows):
        try:
            classifier = _classifier(adapter.with_(output=name), form, rows, spec)
            matches[name] = _named(classifier, spec)
        except InputError as error:
            failures.append(error)
    if not matches:
        raise failures[-1]
    if len(matches) == 1:
        return next(iter(matches.values()))
    if not in_data:
        raise InputError(
            "The model returns several outputs, and no labels tell which holds its answer. Return "
            "the scores alone, or under the name 'logits'."
        )
    fitting = {name: m for name, m in matches.items() if len(m.names) == len(in_data)} or matches
    scores_first = sorted(fitting.items(), key=lambda pair: pair[1].classifier.scoring is None)
    return matches[answering_output({name: m.right(rows, labels) for name, m in scores_first})]


def _classifier(adapter: Adapter, form: Form, rows: Array, spec: LabelSpec) -> Classifier:
    answers, scores = (
        outputs_of(m, adapter, form, rows) for m in (adapter.answers, adapter.scores)
    )
    if len(adapter.batch_sizes()) > 1:  # One size that works may be luck.
        adapter_rows = np.resize(rows, (adapter.batch_rows, rows.shape[1]))
        outputs_of(adapter.answers, adapter, form, adapter_rows)
    if answers.dtype.kind == "f" and not np.isfinite(answers).any(axis=1).all():
        raise InputError("The model returns NaN on rows of the data. Check its weights.")
    reading = with_cut(Reading.of(answers), answers, spec.sample_labels, spec.labels, adapter)
    scoring = reading if np.array_equal(answers, scores) else Reading.of(scores)
    if adapter.classes is not None:
        own = [label_text(label) for label in adapter.classes]
    elif reading.kind != "labels":
        own = list(map(str, range(reading.width)))
    else:
        own = infer_classes(answers, scoring.width, spec)
    classifier = Classifier(adapter, form, rows.dtype, reading, None, tuple(own))
    agrees = scoring.width == len(own) and np.array_equal(
        scoring.columns(scores).argmax(axis=1), classifier.predict(rows)
    )
    return replace(classifier, scoring=scoring) if agrees else classifier


def _named(classifier: Classifier, spec: LabelSpec) -> Match:
    names, notes = name_classes(classifier, spec)
    if classifier.answers.kind == "scores" and (cut := classifier.answers.cut):
        notes.append(f"The model was fitted to numbers; it answers {names[1]} above {cut:g}.")
    return Match(classifier, tuple(names), tuple(notes))


def check_class_order(chosen: Match, rows: Array, labels: Array) -> None:
    """Refuse if the model is clearly more accurate with its classes renamed."""
    predicted = chosen.classifier.predict(rows)
    values, places = np.unique(labels, return_inverse=True)
    answers, given = np.unique(predicted, return_inverse=True)
    if len(answers) < 2 or answers.min() < 0:
        return
    counts = np.zeros((len(values), len(answers)))
    np.add.at(counts, (places, given), 1)
    right = chosen.right(rows, labels)
    if counts.max(axis=1).sum() <= right.sum():  # No renaming can gain a row.
        return
    from scipy.optimize import linear_sum_assignment

    mine, theirs = linear_sum_assignment(counts, maximize=True)
    best = np.full(len(values), INVALID)
    best[mine] = answers[theirs]
    if clearly_better(best[places] == predicted, right):
        pairs = [
            f"{chosen.classifier.classes[number]} for {label_text(value)}"
            for value, number in zip(values, best, strict=True)
            if number >= 0
        ]
        raise InputError(
            f"The model seems to name its classes otherwise than the data: it mostly answers "
            f"{listed(pairs)}. Give the label of each class, in order, as classes= (--classes)."
        )
