"""Which of the data's labels each class of a model stands for. A partial match is an error."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from isoperim.models.adapters.pipelines import last_step
from isoperim.models.classifier import Classifier, class_number, label_text
from isoperim.support.arrays import Array, Indices
from isoperim.support.errors import InputError
from isoperim.support.extras import is_instance
from isoperim.support.text import listed

OUTLIER_CLASSES = ("-1", "1")
"""What scikit-learn's outlier detectors predict for an outlier and for an inlier."""
MIN_LABEL_ROWS = 5
"""A label with fewer rows in the sample may be missing from the model's outputs by chance."""
MAX_SUGGESTED_LABELS = 12
MAPPING_SYNTAX = "classes={label: class} (--map-label LABEL CLASS)"


class LabelMismatchError(InputError):
    """The model ran, but only `classes=` can tell which label each of its outputs stands for."""


@dataclass(frozen=True, eq=False)
class LabelSpec:
    """The data's labels, and what `classes=` states about them."""

    data_labels: list[str]
    sample_labels: Array
    """The label of each sampled row, after `mapping`."""
    class_labels: list[str] | None = None
    """`classes=` as a list: the label of each class, in the model's order."""
    mapping: Mapping[str, str] = field(default_factory=dict)
    """`classes=` as a mapping: the class of some of `data_labels`."""

    @cached_property
    def labels(self) -> list[str]:
        """The distinct labels after `mapping`."""
        if not self.mapping:
            return self.data_labels
        return sorted({self.mapping.get(label, label) for label in self.data_labels})


def is_outlier_detector(model: Any) -> bool:
    """Also true for a pipeline that ends in one, and for the `predict` method of either."""
    if getattr(model, "__name__", None) in ("predict", "decision_function"):
        model = getattr(model, "__self__", model)
    return is_instance(last_step(model), "sklearn.base", "OutlierMixin")


def infer_classes(outputs: Array, score_count: int, spec: LabelSpec) -> list[str]:
    """The classes of a model that returns labels and does not list them.

    `score_count` is the number of classes that its scores cover, or 0 if it has no scores.
    """
    observed = [label_text(output) for output in np.unique(outputs)]
    expected = spec.class_labels or spec.labels
    indices = list(map(str, range(score_count or len(expected))))
    if len(observed) == (score_count or len(spec.class_labels or ())):
        return observed
    unobserved = _find_missing(expected, observed)
    are_indices = set(observed) <= set(indices)
    if len(unobserved) == len(expected):
        return indices if are_indices else observed
    if spec.class_labels:
        _check_class_list(observed, spec.class_labels, are_indices)
    if are_indices and _find_missing(observed, expected) and (score_count or spec.class_labels):
        return indices
    if not unobserved:
        return observed
    if not spec.class_labels and _find_missing(observed, expected):
        _check_unobserved_labels(observed, unobserved, spec)
    matched = [
        observed[n] if (n := class_number(label, observed)) >= 0 else label for label in expected
    ]
    return list(dict.fromkeys(matched + observed))


def name_classes(classifier: Classifier, spec: LabelSpec) -> tuple[list[str], list[str]]:
    """The label of each class, and notes for the user."""
    classes, labels = list(classifier.classes), spec.labels
    if (names := spec.class_labels) is not None and not len(set(names)) == len(names) == len(
        classes
    ):
        raise LabelMismatchError(
            f"classes= (--classes) has {len(set(names))} different labels, but the model has "
            f"{len(classes)} classes. Give one label for each, in the model's order."
        )
    is_indexed = names is None and classes == list(map(str, range(len(classes))))
    is_detector = is_outlier_detector(classifier.adapter.model)
    if is_detector and names is None and spec.data_labels == ["1"] and not spec.mapping:
        raise _make_mismatch_error(classes, spec, is_detector)  # 1 often marks the outliers.
    names = names or classes
    if not (unknown := _find_missing(labels, names)):
        return names, []
    is_disjoint = len(unknown) == len(labels)
    is_unnamed = is_indexed and classifier.adapter.classes is None
    # The indices of score columns are no outputs, so a label cannot match them in part.
    is_positional = is_unnamed and classifier.answers.kind != "labels"
    distinct = [label for label in labels if label[-1:] != "." or label[:-1] not in labels]
    if is_indexed and (is_disjoint or is_positional) and len(distinct) == len(classes):
        return distinct, [
            f"The model's classes are taken to be the sorted labels: {listed(distinct)}."
        ]
    matched_count = len({class_number(label, names) for label in labels} - {-1})
    if is_unnamed or matched_count < len(names):
        raise _make_mismatch_error(classes, spec, is_detector)
    return names, [f"The model never answers {listed(unknown)}; those rows count as errors."]


def diagnose_constant_output(
    classifier: Classifier, names: Sequence[str], predictions: Indices, spec: LabelSpec
) -> LabelMismatchError | None:
    """The error to raise if the one observed output matches a label that most rows do not have.

    A model that mostly gives one output should give the commonest label.
    """
    is_inferred = classifier.adapter.classes is None and classifier.answers.kind == "labels"
    if (
        not is_inferred
        or spec.class_labels
        or len(np.unique(predictions)) > 1
        or predictions[0] < 0
    ):
        return None
    output = classifier.classes[predictions[0]]
    # Only 1 belongs to several conventions for two classes: (0, 1), (-1, 1) and (1, 2).
    if output != "1" or len(spec.data_labels) != 2:
        return None
    mismatch_count = sum(
        class_number(label, names) != predictions[0] for label in spec.sample_labels
    )
    if mismatch_count < max(MIN_LABEL_ROWS, (len(predictions) + 1) / 2):
        return None
    indices = [class_number(spec.mapping.get(label, label), names) for label in spec.data_labels]
    pairs = zip(spec.data_labels, indices, strict=True)
    if all(label in spec.mapping or index == predictions[0] for label, index in pairs):
        return None
    assumed = _format_mapping(spec.data_labels, [classifier.classes[index] for index in indices])
    return LabelMismatchError(
        f"The data has the labels {listed(spec.data_labels)}, but on a sample of rows the model "
        f"outputs only {output}. If its classes are {listed(classifier.classes)}, give {assumed}. "
        "Otherwise map each label to its class; an outlier detector's are -1 for an outlier and 1 "
        "for an inlier."
    )


def _find_missing(labels: Sequence[str], names: Sequence[str]) -> list[str]:
    return [label for label in labels if class_number(label, names) < 0]


def _check_class_list(observed: list[str], class_labels: list[str], are_indices: bool) -> None:
    """Unless every class was observed, an output's index in the model's order is unknown."""
    if are_indices:
        is_consistent = all(class_labels[int(output)] == output for output in observed)
    else:
        integers = [int(label) for label in class_labels if _is_integer(label)]
        is_consistent = integers == sorted(integers)
    if not is_consistent and len(observed) < len(class_labels):
        raise LabelMismatchError(
            f"On a sample of rows the model outputs only {listed(observed)}, so the order of its "
            f"classes is unknown and classes= (--classes) {listed(class_labels)} is ambiguous. Map "
            f"each label to an output with {MAPPING_SYNTAX}."
        )


def _check_unobserved_labels(observed: list[str], unobserved: list[str], spec: LabelSpec) -> None:
    """Some outputs are no labels, so the `unobserved` labels may be other names for them."""
    if unstated := [label for label in unobserved if label not in spec.mapping.values()]:
        sample = [label_text(label) for label in spec.sample_labels]
        is_frequent = any(sample.count(label) >= MIN_LABEL_ROWS for label in unstated)
        if is_frequent or len(spec.labels) - len(unobserved) < 2:
            raise _make_mismatch_error(observed, spec, False)


def _make_mismatch_error(
    classes: list[str], spec: LabelSpec, is_detector: bool
) -> LabelMismatchError:
    labels = spec.data_labels
    cause = (
        f"The data has the labels {listed(labels)}, but the model's classes are {listed(classes)}"
    )
    if spec.class_labels:
        cause += f", which classes= (--classes) labels {listed(spec.class_labels)}"
    elif spec.mapping:
        cause += f", and classes= (--map-label) maps the labels to {listed(spec.labels)}"
    if is_detector:
        outlier = labels[-1]
        mapping = _format_mapping(labels, ["-1" if label == outlier else "1" for label in labels])
        hint = (
            f"It predicts -1 for an outlier and 1 for an inlier. If the label {outlier} marks "
            f"outliers, give {mapping}. Otherwise map each label to -1 or 1 in the same way."
        )
    elif len(labels) == len(classes) == 2:
        mappings = (_format_mapping(labels, order) for order in (classes, classes[::-1]))
        hint = f"State the class of each label: {' or '.join(mappings)}."
    else:
        hint = (
            "Give the label of each class, in order, as classes= (--classes), or map labels to "
            f"classes with {MAPPING_SYNTAX}. Remove the rows of a label that has no class."
        )
        if len(labels) == len(classes) <= MAX_SUGGESTED_LABELS:
            hint += f" In sorted order, the mapping is {_format_mapping(labels, classes)}."
    return LabelMismatchError(f"{cause}. {hint}")


def _format_mapping(labels: Sequence[str], classes: Sequence[str]) -> str:
    """
    >>> _format_mapping(["0", "card fraud"], ["1", "-1"])
    "classes={0: 1, 'card fraud': -1} (--map-label 0 1 --map-label 'card fraud' -1)"
    """
    if len(labels) > MAX_SUGGESTED_LABELS:
        return MAPPING_SYNTAX
    pairs = list(zip(labels, classes, strict=True))
    items = (
        ": ".join(text if _is_integer(text) else repr(text) for text in pair) for pair in pairs
    )
    flags = (shlex.join(["--map-label", *pair]) for pair in pairs)
    return f"classes={{{', '.join(items)}}} ({' '.join(flags)})"


def _is_integer(text: str) -> bool:
    return bool(re.fullmatch(r"0|-?[1-9][0-9]*", text))
