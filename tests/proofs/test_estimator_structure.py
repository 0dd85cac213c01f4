"""scikit-learn's categorical features, and the allowlist of its constructor parameters."""

import inspect
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier
from sklearn.utils import all_estimators

from isoperim.models.adapters import pipelines
from isoperim.models.adapters.estimator_parameters import ALLOWED_PARAMETERS
from isoperim.models.forests.of_sklearn import READERS

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
TOWNS = ["Bern", "Kyiv", "Lima", "Oslo", "Rome"]
TOWN_NUMBERS = [40, 7, 1000, -3, 12]


def make_table(categories, row_count=300):
    rng = np.random.default_rng(0)
    codes, sizes = rng.integers(5, size=row_count), rng.integers(10, size=row_count)
    table = pd.DataFrame({"size": sizes, "town": np.array(categories)[codes]})
    return table, (sizes + np.array([2, -1, 1, -2, 0])[codes] > 4).astype(int)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(
    ("model", "categories"),
    [
        (DecisionTreeClassifier(), TOWN_NUMBERS),
        (ExtraTreeClassifier(), TOWNS),
        (RandomForestClassifier(3), TOWNS),
        (ExtraTreesClassifier(3), TOWN_NUMBERS),
        (HistGradientBoostingClassifier(max_iter=3, learning_rate=1), TOWN_NUMBERS),
    ],
)
def test_categorical_splits_match_exhaustive_search(attack, model, categories):
    table, labels = make_table(categories)
    model.set_params(categorical_features=["town"], random_state=0).fit(table, labels)
    assert list(pipelines.structure_of(model, 2).encoded[1]) == sorted(categories)
    rows = table[:60]
    predictions, is_vulnerable = model.predict(rows), np.zeros(60, bool)
    for step, town in product((-1, 0, 1), categories):
        perturbed = rows.assign(size=rows["size"] + step, town=town)
        is_vulnerable |= model.predict(perturbed) != predictions
    result = attack(model, rows, predictions, metric="linf", budget={"size": 1, "town": 1}, eps=1)
    assert result.exact and 0 < is_vulnerable.sum() < 60
    np.testing.assert_array_equal(result.certified_distances <= 1, is_vulnerable)


@pytest.mark.parametrize(
    "steps",
    [
        [OneHotEncoder(drop="first", max_categories=3)],
        [SimpleImputer(strategy="most_frequent", add_indicator=True), OneHotEncoder()],
        [OrdinalEncoder(), OneHotEncoder()],
        [VarianceThreshold(), StandardScaler(), OrdinalEncoder()],
        [
            make_column_transformer(
                (OneHotEncoder(categories=[[-3, 7]], handle_unknown="ignore"), [1]),
                (OneHotEncoder(categories=[[7, 12, 40, 1000]], handle_unknown="ignore"), [1]),
            )
        ],
    ],
)
def test_encoded_lists_all_categories_as_input_values(steps):
    table, labels = make_table(TOWN_NUMBERS)
    model = make_pipeline(*steps, LogisticRegression()).fit(table, labels)
    assert list(pipelines.structure_of(model, 2).encoded[1]) == [-3, 7, 12, 40, 1000]


def test_scaled_fractional_categories_are_not_traced():
    table, labels = make_table([0.1, 0.2, 0.3, 0.4, 0.5])
    model = make_pipeline(StandardScaler(), OneHotEncoder(), LogisticRegression())
    structure = pipelines.structure_of(model.fit(table, labels), 2)
    assert not structure.affine and not structure.traced


def test_allowlist_matches_installed_constructors():
    groups = ("SEARCHES", "SCALERS", "SELECTORS", "PROJECTIONS", "LINEAR", "ENCODERS")
    names = {name for group in groups for name in getattr(pipelines, group)} | READERS.keys()
    names |= {"Pipeline", "ColumnTransformer", "FunctionTransformer", "SimpleImputer"}
    names |= {"SVC", "NuSVC", "MLPClassifier"}
    estimator_types = dict(all_estimators())
    installed = {name: set(inspect.signature(estimator_types[name]).parameters) for name in names}
    assert {name: set(allowlist) for name, allowlist in ALLOWED_PARAMETERS.items()} == installed


@pytest.mark.parametrize(
    ("classifier", "changed_type"),
    [
        (LogisticRegression(), LogisticRegression),
        (LogisticRegression(), StandardScaler),
        (DecisionTreeClassifier(), DecisionTreeClassifier),
        (MLPClassifier(3, max_iter=5), MLPClassifier),
    ],
)
def test_unknown_parameter_prevents_certificate(
    attack, blobs, monkeypatch, classifier, changed_type
):
    rows, labels = blobs(2, count=10)
    model = make_pipeline(make_column_transformer((StandardScaler(), [0, 1])), classifier)
    model.fit(rows, labels)
    monkeypatch.setattr(changed_type, "__init__", lambda self, new_option=None: None)
    result = attack(model, rows, model.predict(rows), effort=0.02)
    assert result.certified_risk is None
    assert f"new_option of {changed_type.__name__}" in result.settings.unproved


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (MLPClassifier(3, "tanh", max_iter=5), "MLPClassifier with activation='tanh'"),
        (GradientBoostingClassifier(n_estimators=2, init=LogisticRegression()), "init=Logistic"),
    ],
)
def test_unknown_value_prevents_certificate(attack, blobs, model, reason):
    rows, labels = blobs(2, count=10)
    result = attack(model.fit(rows, labels), rows, model.predict(rows), effort=0.02)
    assert result.certified_risk is None and reason in result.settings.unproved
