"""Random threat models: the keywords for isoperim, and their meaning according to the docs."""

from dataclasses import dataclass

import numpy as np

from fuzz.tables import (
    NO_DUMMY_CODE,
    CategoricalFeature,
    DummyGroup,
    NumericFeature,
    choose,
    has_integer_dtype,
)

NORM_ORDERS = {"linf": np.inf, "l2": 2, "l1": 1, "l0": 0}
MAX_MUTABLE_COUNT = 4


@dataclass(frozen=True)
class FeatureConstraint:
    budget: float  # 0 for a fixed feature.
    is_integer: bool = False
    lower_bound: float = -np.inf
    upper_bound: float = np.inf
    direction: int = 0  # 1 for increasing, -1 for decreasing.
    allowed_codes: tuple | None = None  # None for a numeric feature.
    dtype: object = float

    def is_allowed(self, original, values):
        """Whether a cell may change from `original` to each of `values`, at any cost."""
        is_unchanged = (values == original) | (np.isnan(values) & np.isnan(original))
        if self.allowed_codes is not None:
            is_valid = np.isin(values, self.allowed_codes)
        else:
            # A value at a bound reaches the model rounded to the column's dtype.
            lower_bound, upper_bound = np.array([self.lower_bound, self.upper_bound], self.dtype)
            is_valid = (float(lower_bound) <= values) & (values <= float(upper_bound))
            is_valid &= self.direction * (values - original) >= 0
            is_valid &= (values == values.round()) | (not self.is_integer)
        return is_unchanged | (is_valid & (self.budget > 0) & ~np.isnan(original))


@dataclass(frozen=True)
class Threat:
    metric: str
    eps: float
    constraints: tuple  # One for each feature of the schema.
    keywords: dict  # The same threat, as arguments of `audit` and `ceiling`.

    def compute_norms(self, perturbations):
        return np.linalg.norm(perturbations, NORM_ORDERS[self.metric], axis=-1)

    def compute_costs(self, row, points):
        """The distance from `row` to each point, or infinity where the point is not allowed."""
        perturbations, is_allowed = np.zeros(points.shape), np.ones(len(points), bool)
        for index, constraint in enumerate(self.constraints):
            is_allowed &= constraint.is_allowed(row[index], points[:, index])
            if constraint.budget > 0:
                changes = np.nan_to_num(points[:, index] - row[index])
                if constraint.allowed_codes is not None:
                    changes = changes != 0
                perturbations[:, index] = changes / constraint.budget
        return np.where(is_allowed, self.compute_norms(perturbations), np.inf)


def generate_budget(rng, feature):
    if not isinstance(feature, NumericFeature):
        return choose(rng, [1, 1, 2, 0.5])
    if feature.is_integer_valued:
        return max(1, round(feature.scale * choose(rng, [0.1, 0.5, 1])))
    scale = 1 if feature.scale < 1e-3 and rng.random() < 0.4 else feature.scale
    return scale * choose(rng, [0.05, 0.2, 0.5])


def generate_numeric_constraint(rng, feature, values, budget, is_integer, is_bounded):
    values = np.append(values[~np.isnan(values)], feature.center)
    lower_bound, upper_bound = -np.inf, np.inf
    if is_bounded or rng.random() < 0.15:
        lower_bound = float(values.min() - choose(rng, [0, 0.3, 1]) * feature.scale)
    if is_bounded or rng.random() < 0.15:
        upper_bound = float(values.max() + choose(rng, [0.01, 0.3, 1]) * feature.scale)
    direction = choose(rng, [1, -1]) if budget and rng.random() < 0.15 else 0
    dtype = float if feature.has_integer_dtype else feature.numpy_dtype
    return FeatureConstraint(budget, is_integer, lower_bound, upper_bound, direction, dtype=dtype)


def generate_category_constraint(rng, feature, budget):
    """The constraint, and its entry in `categories=` or None."""
    codes, names = list(range(len(feature.categories))), list(feature.categories)
    if isinstance(feature, DummyGroup) and feature.drop_first:
        names[0] = "(none)"
    if budget and rng.random() < 0.25:
        codes = sorted(rng.permutation(codes)[:2].tolist())
        return FeatureConstraint(budget, allowed_codes=tuple(codes)), [names[c] for c in codes]
    if isinstance(feature, DummyGroup) and not feature.drop_first:
        # The columns do not show whether a level was dropped, so examples may be all zeros.
        codes.append(NO_DUMMY_CODE)
    return FeatureConstraint(budget, allowed_codes=tuple(codes)), None


def generate_integer_features(rng, schema, allows_inference):
    """The names of the features that stay integers, and the keywords that state them."""
    features = schema.select_features(NumericFeature)
    if allows_inference and schema.container != "csv" and rng.random() < 0.25:
        is_frame = schema.container == "frame"
        return [f.name for f in features if is_frame and has_integer_dtype(f)], {}
    names = [
        feature.name
        for feature in features
        if feature.dtype == "bool" or (feature.is_integer_valued and rng.random() < 0.7)
    ]
    return names, {"whole": names or False}


def generate_threat(rng, schema, rows, allows_inference, is_network):
    """A threat whose bounds contain `rows`.

    With `allows_inference`, `whole=` and `categorical=` are sometimes left to their defaults.
    With `is_network`, the threat is usually one that a network's proof supports: categories are
    fixed, and l0 has bounds.
    """
    features = schema.features
    metric = choose(rng, ["linf", "linf", "linf", "l2", "l2", "l1", "l0"])
    has_budgets = metric != "l0" and rng.random() < 0.8
    eps = choose(rng, [1, 1, 2] if metric == "l0" else [0.3, 0.5, 1, 1, 1, 1.5, 2])
    is_restricted = is_network and rng.random() < 0.95
    # These may change unless they are in `fixed=`, or absent from `budget=`.
    eligible = [
        f for f in features if has_budgets or metric == "l0" or isinstance(f, NumericFeature)
    ]
    candidates = [f.name for f in eligible if isinstance(f, NumericFeature) or not is_restricted]
    mutable_count = rng.integers(2, MAX_MUTABLE_COUNT + 1)
    mutable_names = [candidates[i] for i in rng.permutation(len(candidates))[:mutable_count]]
    integer_names, keywords = generate_integer_features(rng, schema, allows_inference)
    is_bounded = (is_restricted and metric == "l0") or rng.random() < 0.15

    constraints, categories = {}, {}
    for feature, values in zip(features, rows.T, strict=True):
        name, budget = feature.name, 0
        if name in mutable_names:
            budget = generate_budget(rng, feature) if has_budgets else 1
        if isinstance(feature, NumericFeature):
            constraints[name] = generate_numeric_constraint(
                rng, feature, values, budget, name in integer_names, is_bounded
            )
        else:
            constraints[name], categories[name] = generate_category_constraint(rng, feature, budget)

    groups = {group.name: group.column_names for group in schema.select_features(DummyGroup)}
    optional = {
        "categories": {name: values for name, values in categories.items() if values},
        "increasing": [name for name, c in constraints.items() if c.direction > 0],
        "decreasing": [name for name, c in constraints.items() if c.direction < 0],
        "bounds": {
            name: tuple(b if np.isfinite(b) else None for b in (c.lower_bound, c.upper_bound))
            for name, c in constraints.items()
            if np.isfinite([c.lower_bound, c.upper_bound]).any()
        },
    }
    if has_budgets:
        optional["budget"] = {name: c.budget for name, c in constraints.items() if c.budget}
    else:
        fixed_names = [f.name for f in eligible if f.name not in mutable_names]
        optional["fixed"] = [column for name in fixed_names for column in groups.get(name, [name])]
        optional["one_hot"] = list(groups.values())
    if not allows_inference or rng.random() < 0.5:
        categorical = schema.select_features(CategoricalFeature)
        optional["categorical"] = [f.name for f in categorical if f.dtype == "int64"]
    keywords |= {"metric": metric, "eps": eps} | {k: v for k, v in optional.items() if v}
    return Threat(metric, eps, tuple(constraints.values()), keywords)
