"""What the steps of a scikit-learn model do to each of its input columns."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from isoperim.models.adapters.boosters import read_booster_categories
from isoperim.models.adapters.estimator_parameters import (
    ALLOWED_PARAMETERS,
    find_unsupported_parameter,
)
from isoperim.models.structure import Structure
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.extras import is_instance

LIBRARIES = ("sklearn", "xgboost", "lightgbm", "catboost")
SEARCHES = ("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV")
SCALERS = ("StandardScaler", "RobustScaler", "MinMaxScaler", "MaxAbsScaler")
SELECTORS = ("SelectKBest", "SelectPercentile", "SelectFromModel", "VarianceThreshold")
PROJECTIONS = ("PCA", "TruncatedSVD")
LINEAR = (
    *("LogisticRegression", "LogisticRegressionCV", "RidgeClassifier", "RidgeClassifierCV"),
    *("SGDClassifier", "Perceptron", "LinearSVC"),
    "LinearDiscriminantAnalysis",
)
ENCODERS = ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder")
UNSTEADY = ("DummyClassifier", "FunctionTransformer")
METHODS = ("predict", "predict_proba", "decision_function", "transform", "apply")

INTEGER_TOLERANCE = 1e-4
"""The maximum distance from an integer of a category that is recovered by inverting a scaler."""

SOURCE = np.dtype([("index", np.intp), ("scale", float), ("offset", float)])
Sources = Array | None
"""A SOURCE for each column that a step receives. `index` is the model's input that it stands for,
or -1. It holds `scale * input + offset`, or ordinal codes if `scale` is NaN."""


def is_pipeline(model: Any) -> bool:
    return is_instance(model, "sklearn.pipeline", "Pipeline")


def is_column_transformer(model: Any) -> bool:
    return is_instance(model, "sklearn.compose", "ColumnTransformer")


def structure_of(model: Any, width: int | None) -> Structure:
    structure = Structure(affine=True, steady=True, absent_is_zero=True)
    _follow(model, None if width is None else _make_sources(np.arange(width)), structure)
    structure.affine = structure.affine and not find_unsupported_step(model)
    structure.dropped = _dropped(model)
    return structure


def last_step(model: Any) -> Any:
    model = getattr(model, "best_estimator_", model)
    return last_step(model[-1]) if is_pipeline(model) else model


def iterate_steps(model: Any) -> Iterator[Any]:
    """The steps that a batch passes in sequence, without wrappers and identity steps."""
    if members := _get_sequence(model):
        for member in members:
            yield from iterate_steps(member)
    elif not is_passive(model):
        yield model


def walk_steps(model: Any) -> Iterator[Any]:
    """Every object that prediction passes, with wrappers and a ColumnTransformer's branches."""
    yield model
    members = _get_sequence(model)
    if own_name(model) == "ColumnTransformer" and hasattr(model, "transformers_"):
        members = [branch for branch, *_ in get_branches(model)]
    for member in members:
        yield from walk_steps(member)


def _get_sequence(model: Any) -> list[Any]:
    if own_name(model) in SEARCHES and hasattr(model, "best_estimator_"):
        return [model.best_estimator_]
    return [step for _, step in model.steps] if own_name(model) == "Pipeline" else []


def find_unsupported_step(model: Any) -> str | None:
    """The reason why a step of a known type has a parameter outside the allowlist, or None."""
    steps = (step for step in walk_steps(model) if own_name(step) in ALLOWED_PARAMETERS)
    return next(filter(None, map(find_unsupported_parameter, steps)), None)


def get_branches(step: Any) -> Iterator[tuple[Any, Indices, slice, float]]:
    """Each active branch of a ColumnTransformer, with its inputs, its outputs and its weight."""
    for name, branch, columns in step.transformers_:
        if branch != "drop" and (indices := _places(step, columns)).size:
            weight = (step.transformer_weights or {}).get(name, 1)
            yield branch, indices, step.output_indices_[name], weight


def get_scaler_coefficients(scaler: Any) -> tuple[Floats, Floats]:
    """The scales and offsets with which a scaler's output is `scales * input + offsets`."""
    match own_name(scaler):
        case "MinMaxScaler":
            return scaler.scale_.astype(float), scaler.min_.astype(float)
        case "StandardScaler":
            centers = scaler.mean_ if scaler.with_mean else 0.0
            divisors = scaler.scale_ if scaler.with_std else 1.0
        case "RobustScaler":
            centers = scaler.center_ if scaler.with_centering else 0.0
            divisors = scaler.scale_ if scaler.with_scaling else 1.0
        case _:
            centers, divisors = 0.0, scaler.scale_
    scales = np.ones(scaler.n_features_in_) / divisors
    return scales, -centers * scales


def get_imputed_mask(imputer: Any) -> Array:
    """Which inputs a SimpleImputer outputs. It may drop those that were empty in training."""
    return np.asarray(imputer.keep_empty_features | (imputer.statistics_ == imputer.statistics_))


def _dropped(model: Any) -> set[int]:
    """The columns that a ColumnTransformer at the very start gives to no branch."""
    while own_name(model) in (*SEARCHES, "Pipeline"):
        model = model[0] if is_pipeline(model) else getattr(model, "best_estimator_", None)
    if own_name(model) != "ColumnTransformer" or not hasattr(model, "transformers_"):
        return set()
    used = (indices.tolist() for _, indices, *_ in get_branches(model))
    return set(range(model.n_features_in_)).difference(*used)


def own_library(step: Any) -> str | None:
    """The package of a step's own type, unless the step has been given a method of its own."""
    changed = any(method in getattr(step, "__dict__", ()) for method in METHODS)
    return None if changed else type(step).__module__.partition(".")[0]


def own_name(step: Any) -> str | None:
    """The name of a step's type, if that is scikit-learn's own and no subclass."""
    return type(step).__name__ if own_library(step) == "sklearn" else None


def _follow(step: Any, sources: Sources, structure: Structure) -> Sources:
    """Note what `step` does in `structure`, and return the sources of its output."""
    name = own_name(step)
    if is_passive(step):
        return sources
    structure.affine &= _is_affine(step, sources)
    structure.steady &= own_library(step) in LIBRARIES and name not in UNSTEADY
    structure.absent_is_zero &= name is not None and name != "FunctionTransformer"
    coded, native = read_booster_categories(step)
    for place, values in (coded or _categories(step)).items():
        if sources is not None and (source := int(sources["index"][place])) >= 0:
            if place in native and source not in structure.encoded:
                structure.native.add(source)
            _add_categories(structure, sources[place], values)
        else:
            structure.traced &= name not in ENCODERS
    if is_pipeline(step):
        for _, part in step.steps:
            sources = _follow(part, sources, structure)
        return sources
    if is_column_transformer(step) and hasattr(step, "transformers_"):
        return _follow_columns(step, sources, structure)
    if name not in SELECTORS:  # Their estimators serve only in training.
        # Some ensembles show each member only a part of the columns.
        shown = None if hasattr(step, "estimators_features_") else sources
        for part in _members(step):
            _follow(part, shown, structure)
    if sources is None or not hasattr(step, "n_features_in_"):
        return None
    if name == "SimpleImputer":
        indicator_count = len(step.indicator_.features_) if step.add_indicator else 0
        indicators = _make_sources(np.full(indicator_count, -1))
        return np.concatenate([sources[get_imputed_mask(step)], indicators])
    if name in SELECTORS:
        return sources.compress(step.get_support())
    if name in SCALERS:
        return _scale_sources(sources, *get_scaler_coefficients(step))
    return _scale_sources(sources, np.nan) if name == "OrdinalEncoder" else None


def _follow_columns(step: Any, sources: Sources, structure: Structure) -> Sources:
    found = _make_sources(np.full(max(part.stop for part in step.output_indices_.values()), -1))
    for branch, indices, outputs, weight in get_branches(step):
        own = _follow(branch, None if sources is None else sources[indices], structure)
        if own is not None:
            found[outputs] = _scale_sources(own, weight)
    return found


def _make_sources(indices: Indices) -> Array:
    sources = np.zeros(len(indices), SOURCE)
    sources["index"], sources["scale"] = indices, 1
    return sources


def _scale_sources(sources: Array, scales: Any, offsets: Any = 0.0) -> Array:
    scaled, scales = sources.copy(), np.ravel(scales)
    scaled["scale"] *= scales
    scaled["offset"] = sources["offset"] * scales + offsets
    return scaled


def _add_categories(structure: Structure, source: Any, values: Sequence[Any]) -> None:
    """Add a step's categories to `structure.encoded`, as the values of the model's own input."""
    index, scale, offset = source.item()
    if np.isnan(scale) or not scale:  # Codes, whose categories are listed already, or a constant.
        values = ()
    elif (scale, offset) != (1, 0):
        unscaled = (np.asarray(values, float) - offset) / scale
        values = (unscaled.round() + 0.0).tolist()
        if (np.abs(unscaled - values) > INTEGER_TOLERANCE).any():
            values, structure.traced, structure.affine = (), False, False
    previous = structure.encoded.setdefault(index, values)
    if previous is not values and len(values):
        # NaN differs from itself, so each one is replaced by the same object.
        union = (np.nan if _is_nan(value) else value for value in (*previous, *values))
        structure.encoded[index] = list(dict.fromkeys(union))


def _is_nan(value: Any) -> bool:
    return isinstance(value, float | np.floating) and bool(np.isnan(value))


def _places(step: Any, columns: Any) -> Indices:
    """The positions that a ColumnTransformer's names, numbers, slice or mask select."""
    known = {name: place for place, name in enumerate(getattr(step, "feature_names_in_", ()))}
    if not isinstance(columns, slice):
        columns = np.array(
            [known.get(c, c) for c in np.ravel(columns).tolist()] or np.empty(0, int)
        )
    elif columns.start in known or columns.stop in known:  # A slice of names includes its end.
        columns = slice(known.get(columns.start), known.get(columns.stop, len(known)) + 1)
    return np.asarray(np.arange(step.n_features_in_)[columns])


def _members(step: Any) -> list[Any]:
    """The models that a wrapper passes its input on to."""
    if is_instance(step, "sklearn.pipeline", "FeatureUnion"):
        return [part for _, part in step.transformer_list]
    if hasattr(step, "calibrated_classifiers_"):
        return [calibrated.estimator for calibrated in step.calibrated_classifiers_]
    own = getattr(step, "__dict__", {})
    if (members := own.get("estimators_")) is not None:
        return list(members.flat if isinstance(members, np.ndarray) else members)
    return [own[name] for name in ("best_estimator_", "estimator_", "estimator") if name in own][:1]


def leaves_numbers_alone(imputer: Any) -> bool:
    """A number that stands for "missing" would be a hole in the line."""
    mark = imputer.missing_values
    return not isinstance(mark, int | float | np.number) or bool(np.isnan(mark))


def is_passive(step: Any) -> bool:
    return (
        step is None
        or isinstance(step, str)
        or (own_name(step) == "FunctionTransformer" and not step.func)
    )


def _is_affine(step: Any, sources: Sources) -> bool:
    name = own_name(step)
    if name in ENCODERS:
        # They add a constant to each row, if what they encode is a category and stays.
        return sources is not None and bool((sources["index"] >= 0).all())
    if name == "SimpleImputer":
        return leaves_numbers_alone(step)
    if name in ("SVC", "NuSVC"):  # With more classes, pairs of them vote.
        return step.kernel == "linear" and len(getattr(step, "classes_", ())) == 2
    if name in SCALERS:
        return not getattr(step, "clip", False)
    return name in (*PROJECTIONS, *SELECTORS, *LINEAR, *SEARCHES, "Pipeline", "ColumnTransformer")


def _categories(step: Any) -> dict[int, Sequence[Any]]:
    """The positions that a step takes as categories, with their values where it tells them."""
    if is_instance(step, "sklearn.preprocessing", *ENCODERS):
        return dict(enumerate(getattr(step, "categories_", ())))
    if hasattr(step, "n_categories_"):  # CategoricalNB
        return dict(enumerate(map(range, step.n_categories_)))
    indices = np.flatnonzero(np.asarray(getattr(step, "is_categorical_", None))).tolist()
    # Trees, forests and histogram boosting have an OrdinalEncoder that no public attribute shows.
    if indices and (preprocessor := getattr(step, "_preprocessor", None)) is not None:
        _, encoder, _ = preprocessor.transformers_[0]
        return dict(zip(indices, encoder.categories_, strict=True))
    return dict.fromkeys(indices, ())
