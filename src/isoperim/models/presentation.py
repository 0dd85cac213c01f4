"""Which batches a model or a learner may want, given the data."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from isoperim.data.columns import by_name
from isoperim.data.dataset import Dataset
from isoperim.data.dtypes import parse_numeric_dtype
from isoperim.data.readers.options import ModelColumns
from isoperim.data.readers.tables.table import is_gap
from isoperim.models.adapters.base import Adapter
from isoperim.models.adapters.pipelines import is_column_transformer, is_pipeline
from isoperim.models.batches import Axes, Form, Frame, Sparse, WithDummies
from isoperim.models.categories import category_values, find_absent_categories
from isoperim.models.input_dtypes import (
    find_widened_columns,
    get_array_dtype,
    get_column_dtypes,
    get_row_dtype,
)
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError
from isoperim.support.extras import is_instance
from isoperim.support.text import cell_text, is_numbering, listed
from isoperim.threat.applied import Threat


def model_columns(adapter: Adapter) -> ModelColumns:
    """What the readers need to know of the model, to pick and type a table's columns."""
    structure, names = adapter.structure, tuple(adapter.columns or ())
    known = structure.encoded.values()
    plain = all(0 < len(own) == len({cell_text(v).casefold() for v in own}) for own in known)
    return ModelColumns(
        names or None,
        len(names) if names else adapter.width,
        frozenset(structure.encoded),
        frozenset(structure.dropped if names else ()),
        heeds_spelling=not (known and plain),
        missing_markers=frozenset(
            value
            for values in known
            for value in values
            if isinstance(value, str) and is_gap(value)
        ),
    )


def forms_for(adapter: Adapter, dataset: Dataset, data: Any, threat: Threat) -> list[Form]:
    """The forms that the model may take, the data's own first."""
    forms: Sequence[Axes | Frame | Sparse]
    if adapter.framing:
        height, width, depth = adapter.framing.shape
        forms = [own for own in _arrangements(dataset.shape) if own.shape == (depth, height, width)]
        forms = forms[:1]
    elif dataset.columns is None:
        kind = None if adapter.structure.absent_is_zero else dataset.parts[-1].sparse
        arrays = _with_array_dtype(_arrangements(dataset.shape), adapter, dataset)
        forms = [*([Sparse(kind)] if kind else []), *arrays]
        if adapter.differentiable and dataset.labels is None:  # Then PyTorch's custom must tell.
            forms = sorted(forms, key=lambda form: not str(form).endswith("moved first"))
    else:
        known, places = _encoded(adapter, dataset), _input_places(adapter, dataset)
        native = [places[n] for n in adapter.structure.native if n in places]
        spellings = [category_values(dataset, known, native, own) for own in (False, True)]
        if all([*map(str, own)] == [*map(str, spellings[1][n])] for n, own in spellings[0].items()):
            spellings.pop()
        forms = [f for own in spellings for f in _table_forms(adapter, dataset, data, own, threat)]
    return [WithDummies(form, dataset.dummies) if dataset.dummies else form for form in forms]


def learner_form(learner: Any, dataset: Dataset, data: Any) -> Form:
    """Flat rows for an estimator, rows in their own shape for a function, a frame where needed."""
    estimator, given_frame = hasattr(learner, "fit"), is_instance(data, "pandas", "DataFrame")
    settings = learner.get_params().values() if hasattr(learner, "get_params") else ()
    parts = [learner, *(part for part in settings if hasattr(part, "fit"))]
    piped = any(is_pipeline(part) or is_column_transformer(part) for part in parts)
    if dataset.columns and (piped if estimator else given_frame or dataset.categories):
        places = _column_places(dataset.columns, data)
        return Frame(places, category_values(dataset, {}), get_column_dtypes(dataset))
    if dataset.sparse and not all(type(part).__module__.startswith("sklearn.") for part in parts):
        return Sparse(dataset.sparse)
    return Axes(dataset.rows.shape[1:] if estimator else dataset.shape, {}, white=dataset.white)


def _table_forms(
    adapter: Adapter, dataset: Dataset, data: Any, values: Mapping[int, Any], threat: Threat
) -> Sequence[Axes | Frame]:
    columns, dtypes = dataset.columns or (), get_column_dtypes(dataset)
    if not adapter.accepts_any_dtype:  # It converts to NumPy, which has no nullable dtypes.
        dtypes = {feature: str(parse_numeric_dtype(name)) for feature, name in dtypes.items()}
    widened_columns = find_widened_columns(dataset, threat)
    make_frame = partial(Frame, values=values, kinds=dtypes, widened_columns=widened_columns)
    if adapter.columns is not None:
        places = _input_places(adapter, dataset)
        return [make_frame({adapter.columns[n]: place for n, place in places.items()})]
    arrays = _with_array_dtype([Axes(dataset.shape, values)], adapter, dataset)
    if adapter.dtype is None:
        table = make_frame(_column_places(columns, data))
        return [table, *arrays] if is_instance(data, "pandas", "DataFrame") else [*arrays, table]
    if (
        dataset.table
        and is_numbering(columns)
        and any(v.dtype.kind == "O" for v in values.values())
    ):
        # A model keeps no names from a frame whose columns pandas numbered.
        return [make_frame({place: place for place in range(len(columns))}), *arrays]
    return arrays


def _with_array_dtype(forms: list[Axes], adapter: Adapter, dataset: Dataset) -> list[Axes]:
    """Each form in the dtype of the user's array, and then in floats as a fallback."""
    dtype = get_array_dtype(adapter, dataset)
    if dtype is None or dtype == get_row_dtype(adapter, dataset):
        return forms
    return [variant for form in forms for variant in (replace(form, dtype=dtype.name), form)]


def add_model_categories(adapters: Iterable[Adapter], dataset: Dataset) -> Dataset:
    """The data set, with the categories that any of the models knows among its known ones."""
    if not dataset.categories:
        return dataset
    known_categories = dict(dataset.known_categories)
    for adapter in adapters:
        names, columns = adapter.columns, dataset.columns
        encoded = adapter.for_data(dataset).structure.encoded
        features: Sequence[int | None] = range(dataset.rows.shape[1])
        if names and columns and not (is_numbering(names) or is_numbering(columns)):
            features = by_name(names, columns)
        else:
            with suppress(InputError):
                features = [
                    *map(_input_places(adapter, dataset).get, range(max(encoded, default=0) + 1))
                ]
        for input_index, values in encoded.items():
            feature = features[input_index] if input_index < len(features) else None
            if feature is not None and feature in dataset.spellings:
                absent = find_absent_categories(dataset, feature, values)
                known_categories[feature] = (*known_categories.get(feature, ()), *absent)
    return replace(dataset, known_categories=known_categories)


def likely_causes(dataset: Dataset, threat: Threat) -> list[str]:
    """What in a table may have made a model fail."""
    gaps, named = (
        listed(dataset.feature_names(own))
        for own in (np.flatnonzero(threat.extent.gaps), sorted(dataset.inert))
    )
    filled = f"The data has missing cells in {gaps}: if you fill those first, do so here too."
    parsed = f"A text file gives {named} as text: for parsed dates, give Parquet or a frame."
    return [filled] * bool(gaps) + [parsed] * bool(named and dataset.typed)


def unknown_categories(adapter: Adapter, dataset: Dataset, form: Form) -> list[str]:
    """A sentence on the data's categories that the model says it has never seen, if any."""
    unknown = []
    for place, known in _encoded(adapter, dataset).items():
        if len(known) and place in form.values:
            seen, [name] = set(map(cell_text, known)), dataset.feature_names([place])
            given = zip(dataset.categories[place], form.values[place], strict=False)
            unknown += [
                f"{text!r} in {name}"
                for text, value in given
                if not {text, cell_text(value)} & seen and not is_gap(text)
            ]
    return [f"The model was not fitted on the categories {listed(unknown)}."] * bool(unknown)


def check_categories(adapter: Adapter, dataset: Dataset, fixed: Array) -> None:
    """Refuse to put fractions in a column that the model encodes as categories."""
    loose = [n for n in _encoded(adapter, dataset) if not fixed[n] and n not in dataset.categories]
    if loose:
        raise InputError(
            f"The model encodes {listed(dataset.feature_names(loose))} as categories. Name them "
            "in categorical= (--categorical), or in fixed= (--fixed)."
        )


def _encoded(adapter: Adapter, dataset: Dataset) -> dict[int, Sequence[Any]]:
    """The model's categories, by their column's position in the data."""
    places = _input_places(adapter, dataset)
    return {places[n]: values for n, values in adapter.structure.encoded.items() if n in places}


def _arrangements(shape: tuple[int, ...]) -> list[Axes]:
    numbers = np.arange(np.prod(shape)).reshape(shape)
    choices = [Axes(shape, {})]
    if len(shape) == 2:
        choices += [Axes((1, *shape), {}), Axes((*shape, 1), {})]
    if len(shape) > 1:
        choices.append(Axes((numbers.size,), {}))
    for axis, end, name in ((2, 0, "first"), (0, 2, "last")):
        if len(shape) == 3 and shape[axis] <= 4:
            moved = np.moveaxis(numbers, axis, end)
            remark = f", with the channels moved {name}"
            choices += [Axes(s, {}, moved.ravel(), remark) for s in (moved.shape, (moved.size,))]
    return choices


def _input_places(adapter: Adapter, dataset: Dataset) -> dict[int, int]:
    """The position in the data of each of the model's inputs, but for those that it drops."""
    wanted, columns = adapter.columns, dataset.columns
    if wanted and columns:
        found = {n: place for n, place in enumerate(by_name(wanted, columns)) if place is not None}
        lacking = set(range(len(wanted))) - found.keys() - adapter.structure.dropped
        if not lacking and len(set(found.values())) == len(columns):
            return found
        if len(wanted) != len(columns) or not (is_numbering(wanted) or is_numbering(columns)):
            absent = f"lacks {listed(wanted[n] for n in sorted(lacking))} and " * bool(lacking)
            raise InputError(
                f"The model was fitted on the columns {listed(wanted)}, but the data {absent}has "
                f"{listed(columns)}. Give the table that the model takes, or choose its columns "
                "with columns= (--columns)."
            )
    return {place: place for place in range(dataset.rows.shape[1])}


def _column_places(columns: Sequence[str], data: Any) -> dict[Any, int]:
    """Each column's position, under the name that `data` gave it before it became text."""
    given = data.columns if is_instance(data, "pandas", "DataFrame") else ()
    originals = {str(name): name for name in given}
    return {originals.get(name, name): place for place, name in enumerate(columns)}
