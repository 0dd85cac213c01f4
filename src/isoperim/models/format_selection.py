"""Which input formats a model may be called with, and when no further one need be tried.

A failed call can corrupt a model: Keras on JAX loses its variables. So declared formats come
first, and the search ends as soon as one format is adequate.
"""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy.special import bdtrc

from isoperim.models.adapters.base import Adapter
from isoperim.models.batches import Axes, Form, WithDummies
from isoperim.models.classifier import ModelFailure, asking
from isoperim.models.outputs import clearly_better
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError
from isoperim.support.extras import is_instance

RowShape = tuple[int | None, ...]
"""The shape of a batch without its first axis. None is a dimension of any size."""
GUESSING_SIGNIFICANCE = 0.05
FORMAT_HINT = (
    "For another format, reshape or transpose the data, resize images with resize= (--resize), or "
    "give a function that converts each batch and calls the model."
)


def partition_formats(
    adapter: Adapter, forms: Sequence[Form], rows: Array
) -> tuple[list[Form], list[Form]]:
    """The formats that have the model's declared shape, and those to try if all of them raise."""
    keras_shape = _get_keras_shape(adapter)
    declared_shape = keras_shape or _get_declared_shape(adapter)
    if declared_shape is None:
        return list(forms), []
    shapes = {form: _compute_row_shape(form, rows) for form in forms}
    declared = [form for form in forms if _matches_shape(shapes[form], declared_shape)]
    if keras_shape is None:
        return declared, [form for form in forms if form not in declared]
    declared = declared or [  # Keras adds or removes a last axis of size 1 itself.
        form
        for form in forms
        if _matches_shape((*shapes[form], 1), keras_shape)
        or _matches_shape(shapes[form], (*keras_shape, 1))
    ]
    if not declared:
        raise ModelFailure(
            f"The model declares input_shape={(None, *keras_shape)}, but the rows can only be "
            f"given as {_list_formats(forms)}. {FORMAT_HINT}"
        )
    return declared, []


def group_by_layout(forms: Sequence[Form]) -> list[list[Form]]:
    """The formats of one group differ only in dtype, or in the spelling of categories."""
    groups: dict[tuple[object, ...], list[Form]] = {}
    for form in forms:
        inner = form.form if isinstance(form, WithDummies) else form
        shape = inner.shape if isinstance(inner, Axes) else None
        groups.setdefault((type(inner), shape, _get_feature_order(form)), []).append(form)
    return list(groups.values())


def get_category_spelling(form: Form) -> Hashable:
    return tuple((index, *map(str, values)) for index, values in form.values.items())


def is_adequate(is_correct: Array, labels: Array) -> bool:
    """Whether the model beats guessing, or errs too rarely for any format to be clearly better."""
    if not clearly_better(np.ones_like(is_correct), is_correct):
        return True
    p_value = bdtrc(is_correct.sum() - 1, len(labels), 1 - _compute_guessing_risk(labels))
    return bool(p_value < GUESSING_SIGNIFICANCE)


def suggest_untried_formats(
    form: Form, untried: Sequence[Form], is_correct: Array, labels: Array
) -> tuple[str, ...]:
    """A note, if the error rate is so high that the model may expect another channel order."""
    reordered = [
        other for other in untried if _get_feature_order(other) != _get_feature_order(form)
    ]
    risk = 1 - is_correct.mean()
    if not reordered or risk <= _compute_guessing_risk(labels) / 2:
        return ()
    return (
        f"The model errs on {risk:.0%} of a sample of {form}. It was not called with "
        f"{_list_formats(reordered)}; if it expects that order, transpose the data.",
    )


def combine_failures(failures: Sequence[tuple[Form, InputError]]) -> InputError:
    """The first format's error, followed by the formats that were tried and the alternatives."""
    error = failures[0][1]
    if len(failures) == 1 and not isinstance(error, ModelFailure):
        return error
    tried = _list_formats([form for form, _ in failures])
    combined = type(error)(f"{error} Formats tried: {tried}. {FORMAT_HINT}")
    combined.__cause__ = error.__cause__
    return combined


def _get_keras_shape(adapter: Adapter) -> RowShape | None:
    """`input_shape` of the model, or of the object whose `predict` it is."""
    model = adapter.model
    if getattr(model, "__name__", None) in ("predict", "predict_on_batch"):
        model = getattr(model, "__self__", model)
    shape = getattr(model, "input_shape", None)
    if not isinstance(shape, tuple) or len(shape) < 2:
        return None
    return shape[1:] if shape[0] is None or is_instance(model, "keras", "Model") else None


def _get_declared_shape(adapter: Adapter) -> RowShape | None:
    if adapter.columns is not None:
        return None
    if is_instance(adapter.model, "onnxruntime", "InferenceSession"):
        sizes = adapter.model.get_inputs()[0].shape[1:]
        return tuple(size if isinstance(size, int) else None for size in sizes) or None
    width = adapter.width or getattr(
        getattr(adapter.model, "__self__", None), "n_features_in_", None
    )
    return (width,) if width else None


def _compute_row_shape(form: Form, rows: Array) -> tuple[int, ...]:
    with asking(form):
        return tuple(form(rows[:1]).shape[1:])


def _matches_shape(shape: tuple[int, ...], declared_shape: RowShape) -> bool:
    return len(shape) == len(declared_shape) and all(
        declared in (None, size) for size, declared in zip(shape, declared_shape, strict=True)
    )


def _get_feature_order(form: Form) -> bytes | None:
    """None if the features keep the order of the data."""
    order = form.order
    return None if order is None or (np.diff(order) > 0).all() else order.tobytes()


def _compute_guessing_risk(labels: Array) -> float:
    return float(1 - np.unique(labels, return_counts=True)[1].max() / len(labels))


def _list_formats(forms: Sequence[Form]) -> str:
    return "; ".join(dict.fromkeys(map(str, forms)))
