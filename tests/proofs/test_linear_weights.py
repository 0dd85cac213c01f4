"""Linear weights are read from parameters, whatever the audited rows' ranges and dtypes are."""

from dataclasses import replace
from itertools import product

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from scipy import sparse
from skl2onnx import to_onnx
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectFromModel, SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    RobustScaler,
    StandardScaler,
)
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

import isoperim
from isoperim.models.adapters.estimators import Estimator

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def make_data(row_count=200):
    rng = np.random.default_rng(0)
    rows = rng.normal([0, 1, -2, 0], size=(row_count, 4))
    return rows, (rows @ [1, -1, 0.5, 2] + rng.normal(size=row_count) > -2).astype(int)


def make_tiny_range_rows():
    return make_data(40)[0] * [1, 1, 1, 1e-20]


def compute_linf_distances(compute_margins, rows):
    origin = np.zeros((1, rows.shape[1]))
    weights = compute_margins(np.eye(rows.shape[1])) - compute_margins(origin)
    return np.abs(compute_margins(rows)) / np.abs(weights).sum()


def count_false_certificates(predict, rows, certified_distances):
    """The number of rows whose prediction changes at a vertex of the certified box."""
    signs = np.array(list(product((-1, 1), repeat=rows.shape[1])))
    vertices = rows[:, None] + signs * certified_distances[:, None, None]
    predictions = predict(vertices.reshape(-1, rows.shape[1]).astype(rows.dtype))
    return (predictions.reshape(len(rows), -1) != predict(rows)[:, None]).any(axis=1).sum()


@pytest.mark.parametrize(
    "steps",
    [
        [LogisticRegression()],
        [StandardScaler(with_mean=False), PCA(3, whiten=True), LinearDiscriminantAnalysis()],
        [RobustScaler(), TruncatedSVD(3), LinearSVC()],
        [SimpleImputer(add_indicator=True), MinMaxScaler((-3, 2)), SVC(kernel="linear")],
        [MaxAbsScaler(), "passthrough", SelectKBest(k=3), RidgeClassifier()],
        [SelectFromModel(DecisionTreeClassifier(random_state=0), threshold=0), RidgeClassifier()],
        [
            ColumnTransformer(
                [("a", StandardScaler(), [3, 0]), ("b", PCA(1), [0, 3]), ("c", "drop", [1])],
                remainder="passthrough",
                transformer_weights={"a": -2.5, "remainder": 3},
            ),
            LogisticRegression(),
        ],
    ],
)
def test_pipeline_weights_are_exact_on_tiny_feature_range(attack, steps):
    training_rows, labels = make_data()
    if isinstance(steps[0], SimpleImputer):
        training_rows[::9, 1] = np.nan
    model, rows = make_pipeline(*steps).fit(training_rows, labels), make_tiny_range_rows()
    result = attack(model, rows, model.predict(rows), metric="linf")
    expected = compute_linf_distances(model.decision_function, rows)
    np.testing.assert_allclose(result.certified_distances, expected, rtol=1e-6)
    assert (result.certified_distances <= expected).all() and result.errors.exact.all()


def test_module_weights_are_exact_on_tiny_feature_range(attack):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Linear(6, 2)).double()

    def compute_margins(rows):
        return np.diff(module(torch.tensor(rows)).detach().numpy())[:, 0]

    rows = make_tiny_range_rows()
    result = attack(module, rows, (compute_margins(rows) > 0).astype(int), metric="linf")
    expected = compute_linf_distances(compute_margins, rows)
    assert result.settings.proof == "linear"
    np.testing.assert_allclose(result.certified_distances, expected, rtol=1e-6)


def test_ceiling_weights_are_exact_on_tiny_feature_range(attack):
    classifier = isoperim.ceiling(
        *make_data(), metric="linf", eps=0.1, method="linear", effort=0.1
    ).classifier
    rows = make_tiny_range_rows()
    result = attack(classifier, rows, classifier.predict(rows), metric="linf")
    expected = compute_linf_distances(classifier.decision_function, rows)
    np.testing.assert_allclose(result.certified_distances, expected, rtol=1e-6)


@pytest.mark.parametrize("is_exported", [False, True])
def test_network_certificate_holds_on_tiny_feature_range(attack, is_exported):
    training_rows, labels = make_data()
    network = MLPClassifier(6, solver="lbfgs", alpha=1, max_iter=30, random_state=0)
    model = make_pipeline(SimpleImputer(), StandardScaler(), network).fit(training_rows, labels)
    rows, audited = make_tiny_range_rows(), model
    if is_exported:
        graph = to_onnx(model, rows[:1].astype(np.float32), options={"zipmap": False})
        audited = onnxruntime.InferenceSession(graph.SerializeToString())
    result = attack(audited, rows, model.predict(rows), metric="linf", eps=0.3, effort=0.1)
    assert (result.certified_distances > 0.3).sum() >= 10
    assert count_false_certificates(model.predict, rows, result.certified_distances) == 0


def test_weights_follow_column_order_with_categories_and_missing_cells(attack):
    values, labels = make_data()
    table = pd.DataFrame(values, columns=["a", "b", "unused", "d"])
    table["town"] = np.where(labels, "Oslo", np.resize(["Lima", "Oslo", "Rome"], len(table)))
    table.loc[::5, "b"] = np.nan
    encoder = make_column_transformer(
        (OneHotEncoder(drop="first"), ["town"]),
        (make_pipeline(SimpleImputer(), StandardScaler()), ["d", "a", "b"]),
    )
    model = make_pipeline(encoder, LogisticRegression()).fit(table, labels)
    rows, budget = table[:60], {"a": 0.1, "b": 0.2, "d": 0.3, "town": 1}
    predictions, is_vulnerable = model.predict(rows), np.zeros(60, bool)
    for a, b, d, town in product((-0.1, 0.1), (-0.2, 0.2), (-0.3, 0.3), set(table.town)):
        perturbed = rows.assign(a=rows.a + a, b=rows.b + b, d=rows.d + d, town=town)
        is_vulnerable |= model.predict(perturbed) != predictions
    reordered = rows[["town", "d", "b", "a"]]
    result = attack(model, reordered, predictions, metric="linf", budget=budget, eps=1)
    assert 0 < is_vulnerable.sum() < 60
    np.testing.assert_array_equal(result.certified_distances <= 1, is_vulnerable)


def test_wide_sparse_model_is_not_probed_per_feature(attack, monkeypatch):
    rows = sparse.random_array((30, 20_000), density=0.001, format="csr", rng=0)
    model = RidgeClassifier().fit(rows, np.arange(30) % 2)
    expected = np.abs(model.decision_function(rows)) / np.linalg.norm(model.coef_)
    call, row_counts = Estimator.call, []

    def count_rows(self, batch, *arguments):
        row_counts.append(batch.shape[0])
        return call(self, batch, *arguments)

    monkeypatch.setattr(Estimator, "call", count_rows)
    result = attack(model, rows, model.predict(rows))
    np.testing.assert_allclose(result.certified_distances, expected, rtol=1e-6)
    assert sum(row_counts) < 2000


def test_error_bound_covers_offsets_that_cancel_in_float32(attack):
    rows, labels = make_data()
    rows = rows.astype(np.float32)
    model = make_pipeline(MinMaxScaler((10_000, 10_001)), StandardScaler(), RidgeClassifier())
    model.fit(rows, labels)
    result = attack(model, rows, model.predict(rows), metric="linf", effort=0.1)
    assert result.settings.proof == "linear" and (result.certified_distances > 0.2).any()
    assert count_false_certificates(model.predict, rows, result.certified_distances) == 0


def test_certificate_is_independent_of_other_rows(attack):
    rows, labels = make_data()
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, labels)
    margins = model.decision_function(rows)
    row = rows[(margins > 0.5) & (margins < 1)][:1]  # This margin could be a probability.
    alone = attack(model, row, [1], metric="linf")
    others = np.r_[row, rows * [1, 1e9, 1, 1]]
    together = attack(model, others, model.predict(others), metric="linf")
    assert alone.certified_distances[0] > 0
    assert alone.certified_distances[0] == pytest.approx(together.certified_distances[0], rel=1e-12)


def test_misread_weight_of_tiny_range_feature_is_detected(attack, monkeypatch):
    model, read = LogisticRegression().fit(*make_data()), Estimator.read_affine_map

    def read_wrong_weights(*arguments):
        affine_map = read(*arguments)
        return replace(affine_map, weights=affine_map.weights.multiply([1, 1, 1, 1 - 1e-6]).tocsr())

    monkeypatch.setattr(Estimator, "read_affine_map", read_wrong_weights)
    rows = make_tiny_range_rows()
    result = attack(model, rows, model.predict(rows), effort=0.05)
    assert result.certified_risk is None and "linear weights" in result.settings.unproved


@pytest.mark.parametrize("threshold", [0.1, 0.8])
@pytest.mark.parametrize(
    ("model", "compute_cut"),
    [
        (SGDClassifier("modified_huber", random_state=0), lambda p: 2 * p - 1),
        (SGDClassifier("log_loss", random_state=0), lambda p: np.log(p / (1 - p))),
        (LinearDiscriminantAnalysis(), lambda p: np.log(p / (1 - p))),
    ],
)
def test_threshold_uses_estimator_link_on_saturated_rows(attack, model, compute_cut, threshold):
    rows, labels = make_data()
    model.fit(rows, labels)
    rows = rows[:40] + 100 * np.sign(model.coef_) * (2 * labels[:40, None] - 1)
    result = attack(model, rows, labels[:40], metric="linf", threshold=threshold)
    margins = model.decision_function(rows) - compute_cut(threshold)
    expected = np.abs(margins) / np.abs(model.coef_).sum()
    np.testing.assert_allclose(result.certified_distances, expected, rtol=1e-7)
    assert result.errors.exact.all()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_threshold_on_platt_scaling_gets_no_certificate(attack):
    rows, labels = make_data(40)
    model = SVC(kernel="linear", probability=True, random_state=0).fit(rows, labels)
    result = attack(model, rows, labels, threshold=0.2, effort=0.05)
    assert result.certified_risk is None and "SVC.predict_proba" in result.settings.unproved


def test_threshold_on_ceiling_trees_matches_predict_proba(attack):
    rows, labels = make_data()
    options = {"metric": "linf", "eps": 0.1}
    classifier = isoperim.ceiling(rows, labels, method="trees", effort=0.1, **options).classifier

    def predict(rows):
        return (classifier.predict_proba(rows)[:, 1] >= 0.3).astype(int)

    rows = rows[:40]
    result = attack(classifier, rows, predict(rows), threshold=0.3, **options)
    assert result.settings.proof == "trees" and result.exact
    distances = np.minimum(result.certified_distances, 10)
    assert count_false_certificates(predict, rows, distances) == 0


@pytest.mark.parametrize("output_count", [1, 2])
def test_threshold_on_linear_module_shifts_logit(attack, output_count):
    torch.manual_seed(0)
    module, rows = torch.nn.Linear(4, output_count), make_data(40)[0].astype(np.float32)

    def compute_margins(rows):
        logits = rows @ module.weight.detach().double().numpy().T + module.bias.detach().numpy()
        return logits[:, -1] - logits[:, :-1].sum(axis=1) - np.log(0.3 / 0.7)

    labels = (compute_margins(rows) > 0).astype(int)
    result = attack(module, rows, labels, metric="linf", threshold=0.3)
    expected = compute_linf_distances(compute_margins, rows)
    np.testing.assert_allclose(result.certified_distances, expected, atol=1e-4)
    assert (result.certified_distances <= expected).all()
