"""Linear models and single trees, against solvers that share no code with them."""

from itertools import combinations, product

import numpy as np
import pytest
import torch
from scipy.optimize import linprog, minimize
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Perceptron, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

ORDERS = {"linf": np.inf, "l2": 2, "l1": 1, "l0": 0}


def least_step(metric, normals, gains, lows, highs):
    """min |step| with normals @ step >= gains, by general-purpose solvers and brute force."""
    width, box = len(lows), list(zip(lows, highs, strict=True))
    if metric == "l0":
        yields = np.maximum(normals[0] * lows, normals[0] * highs)
        sets = (s for size in range(width + 1) for s in combinations(range(width), size))
        return next((len(s) for s in sets if yields[list(s)].sum() > gains[0]), np.inf)
    caps = -np.ones((width, 1)) if metric == "linf" else -np.eye(width)
    extra = caps.shape[1]
    matrix = np.block(
        [[-normals, np.zeros((len(gains), extra))], [np.eye(width), caps], [-np.eye(width), caps]]
    )
    found = linprog(
        [0] * width + [1] * extra,
        matrix,
        np.r_[-gains, np.zeros(2 * width)],
        bounds=box + [(0, None)] * extra,
    )
    if metric != "l2" or not found.success:
        return found.fun if found.success else np.inf
    rule = {"type": "ineq", "fun": lambda s: normals @ s - gains, "jac": lambda s: normals}
    squares = minimize(
        lambda s: (s @ s, 2 * s), found.x[:width], jac=True, bounds=box, constraints=rule, tol=1e-14
    )
    return np.sqrt(squares.fun)


def planes(model):
    weights, offsets = model.coef_, model.intercept_
    if len(weights) == 1:
        return np.vstack([0 * weights, weights]), np.r_[0, offsets]
    return weights, offsets


@pytest.mark.parametrize("metric", ORDERS)
@pytest.mark.parametrize("classes", [2, 3])
def test_linear_distances_match_a_solver_within_bounds(attack, blobs, metric, classes):
    rows, labels = blobs(classes, count=30)
    model = LogisticRegression(alpha=0.05).fit(rows, labels)
    result = attack(model, rows, labels, metric=metric, bounds=(0, 1), fixed=[1])
    (weights, offsets), free, expected = planes(model), np.arange(5) != 1, []
    for row, own in zip(rows, model.predict(rows), strict=True):
        scores, room = weights @ row + offsets, (-row * free, (1 - row) * free)
        expected.append(
            min(
                least_step(metric, weights[[k]] - weights[own], scores[own] - scores[[k]], *room)
                for k in set(range(classes)) - {own}
            )
        )
    np.testing.assert_allclose(result.prediction_change.distances, expected, atol=1e-6, rtol=0)
    wrong = model.predict(rows) != labels
    np.testing.assert_allclose(result.distances, np.where(wrong, 0, expected), atol=1e-6, rtol=0)
    assert result.errors.exact.all()


@pytest.mark.parametrize("metric", ["linf", "l2", "l1"])
def test_distances_to_a_target_match_a_solver(attack, blobs, metric):
    rows, labels = blobs(4, count=24)
    model = LogisticRegression(alpha=0.05).fit(rows, labels)
    outcome = attack(model, rows, labels, metric=metric, bounds=(0, 1), target=2).target_label
    normals, offsets = (np.delete(part[2] - part, 2, 0) for part in planes(model))
    expected = [least_step(metric, normals, -normals @ x - offsets, -x, 1 - x) for x in rows]
    np.testing.assert_allclose(outcome.distances, expected, atol=1e-6, rtol=0)
    assert outcome.exact.all()
    assert (model.predict(outcome.examples) == 2).all()


@pytest.mark.parametrize("last", [RidgeClassifier(), SVC(kernel="linear")])
def test_an_affine_pipeline_is_solved_in_the_units_of_the_data(attack, blobs, last):
    rows, labels = blobs(2)
    rows = rows * [1, 10, 100, 1000, 0.1] - 7
    model = make_pipeline(StandardScaler(), PCA(4), last).fit(rows, labels)
    normal = (np.ravel(last.coef_) @ model[1].components_) / model[0].scale_
    outcome = attack(model, rows, labels).prediction_change
    expected = np.abs(model.decision_function(rows)) / np.linalg.norm(normal)
    np.testing.assert_allclose(outcome.distances, expected, atol=1e-6, rtol=0)
    assert outcome.exact.all()


@pytest.mark.parametrize(
    "model", [SVC(kernel="linear"), make_pipeline(MinMaxScaler(clip=True), RidgeClassifier())]
)
def test_a_model_that_only_looks_linear_is_not_called_exact(attack, blobs, model):
    rows, labels = blobs(3, count=20)
    result = attack(model.fit(rows, labels), rows, labels, effort=0.2)
    assert not result.prediction_change.exact.any()


@pytest.mark.parametrize("metric", ORDERS)
@pytest.mark.parametrize("target", [None, 1])
def test_tree_distances_match_a_search_of_every_cell(attack, blobs, metric, target):
    rows, labels = blobs(3, width=3)
    model = DecisionTreeClassifier(random_state=0).fit(rows, labels)
    result = attack(model, rows, labels, metric=metric, target=target)
    cuts = [model.tree_.threshold[model.tree_.feature == n] for n in range(3)]
    expected = []
    for row, own in zip(rows, model.predict(rows), strict=True):
        axes = [np.r_[x, cut - 1e-7, cut + 1e-7] for x, cut in zip(row, cuts, strict=True)]
        grid = np.array(list(product(*axes)))
        wanted = model.predict(grid) != own if target is None else model.predict(grid) == target
        expected.append(np.linalg.norm(grid[wanted] - row, ORDERS[metric], axis=1).min())
    outcome = result.prediction_change if target is None else result.target_label
    np.testing.assert_allclose(outcome.distances, expected, atol=1e-6, rtol=0)
    assert outcome.exact.all()


@pytest.mark.parametrize("model", [LogisticRegression(alpha=0.01), DecisionTreeClassifier()])
def test_an_exact_search_can_prove_that_no_example_exists(attack, model):
    labels = np.arange(20) % 2
    rows = np.c_[10.0 * labels, np.arange(20) // 2 / 10]
    result = attack(model.fit(rows, labels), rows, labels, fixed=[0], bounds=(0, 10))
    assert np.isinf(result.distances).all()
    assert result.not_found == 0
    assert "none exists: 20" in " ".join(str(result).split())


@pytest.mark.parametrize("metric", ["l2", "l0"])
def test_a_tree_is_solved_whatever_the_order_and_kind_of_the_columns(attack, loans, metric):
    frame, labels = loans[0].drop(columns="home town"), loans[1]
    model = DecisionTreeClassifier(random_state=0).fit(frame, labels)
    plain = attack(model, frame, labels, metric=metric, fixed=["grade"] if metric == "l2" else None)
    mixed = attack(
        model, frame[["grade", "income", "age"]], labels, metric=metric, categorical="grade"
    )
    np.testing.assert_allclose(mixed.distances, plain.distances)
    assert mixed.errors.exact.all()
    assert set(mixed.adversarial_examples["grade"]) <= {10, 20, 40}


def test_a_linear_module_is_solved_unless_a_hook_bends_it(attack, blobs):
    rows, labels = blobs(3, count=20)
    model, module = LogisticRegression(alpha=0.05).fit(rows, labels), torch.nn.Linear(5, 3).double()
    module.load_state_dict(
        {"weight": torch.tensor(model.coef_), "bias": torch.tensor(model.intercept_)}
    )
    result = attack(module, rows, labels)
    np.testing.assert_allclose(result.distances, attack(model, rows, labels).distances, atol=1e-6)
    assert result.errors.exact.all()
    module.register_forward_pre_hook(lambda _, inputs: inputs[0] ** 3)
    assert not attack(module, rows, labels, effort=0.1).prediction_change.exact.any()


class Vetoing:
    def predict(self, rows):
        return np.where(np.asarray(rows)[:, 1] > 1.05, 0, super().predict(rows))


def patched(model):
    plain = model.predict
    model.predict = lambda rows: np.where(np.asarray(rows)[:, 1] > 1.05, 0, plain(rows))
    return model


@pytest.mark.parametrize(
    "fit",
    [
        type("Own", (Vetoing, DecisionTreeClassifier), {})().fit,
        type("Own", (Vetoing, LogisticRegression), {})().fit,
        type("Own", (Vetoing, Pipeline), {})([("last", LogisticRegression())]).fit,
        type("Own", (Vetoing, GridSearchCV), {})(RidgeClassifier(), {"alpha": [1]}).fit,
        lambda *data: patched(LogisticRegression().fit(*data)),
        lambda *data: patched(DecisionTreeClassifier().fit(*data)),
        make_pipeline(SimpleImputer(missing_values=0), LogisticRegression()).fit,
        make_pipeline(SimpleImputer(missing_values=-1.0), LogisticRegression()).fit,
    ],
)
def test_only_known_and_unchanged_types_are_solved(attack, blobs, fit):
    rows, labels = blobs(2, count=30)
    assert not attack(fit(rows, labels), rows, labels, effort=0.1).prediction_change.exact.any()


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(SimpleImputer(add_indicator=True), LogisticRegression()),
        GridSearchCV(make_pipeline(StandardScaler(), RidgeClassifier()), {}),
        make_pipeline(DecisionTreeClassifier()),
    ],
)
def test_known_wrappers_are_solved(attack, blobs, model):
    rows, labels = blobs(2, count=30)
    assert attack(model.fit(rows, labels), rows, labels).prediction_change.exact.all()


def test_a_tree_that_answers_otherwise_than_its_leaves_is_not_exact(attack, blobs):
    rows, labels = blobs(2)
    model = DecisionTreeClassifier(random_state=0).fit(rows, labels)
    model._validate_X_predict = lambda rows, _: np.float32(rows + 1e-3)
    assert not attack(model, rows, labels, effort=0.1).prediction_change.exact.any()


def test_an_example_that_contradicts_the_structure_withdraws_it(attack, blobs):
    rows, labels = blobs(2)
    model = LogisticRegression().fit(rows, labels)
    gaps = np.abs(model.decision_function(rows))
    plain = LogisticRegression.predict

    def early(self, given):
        return np.where(
            np.abs(self.decision_function(given)) < 0.9 * gaps.min(), 1, plain(self, given)
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LogisticRegression, "predict", early)
        assert not attack(model, rows, labels, effort=0.1).prediction_change.exact.any()


@pytest.mark.parametrize("start", [1.7e9, -3e7, 1e12])
def test_a_trees_cut_lies_where_float32_rounds(attack, start):
    step = float(np.abs(np.spacing(np.float32(start))))
    rows = start + np.random.default_rng(0).uniform(0, 40 * step, (60, 1))
    labels = rows[:, 0] > start + 20 * step
    model = DecisionTreeClassifier(random_state=0).fit(rows, labels)
    grid = start + np.arange(0, 40, 1 / 256)[:, None] * step
    other = model.predict(grid) != model.predict(rows)[:, None]
    nearest = np.where(other, np.abs(grid.T - rows), np.inf).min(axis=1)
    outcome = attack(model, rows, labels, metric="linf").prediction_change
    np.testing.assert_allclose(outcome.distances, nearest, rtol=0, atol=step / 256)
    assert outcome.exact.all()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("metric", ["l0", "l1", "linf"])
def test_ties_count_as_the_model_counts_them(attack, seed, metric):
    random, corners = np.random.default_rng(seed), np.array(list(product([0.0, 1.0], repeat=6)))
    rows = corners[random.integers(64, size=40)]
    labels = ((rows - 0.5) @ random.normal(size=(6, 2 + seed % 2))).argmax(axis=1)
    model = Perceptron(max_iter=3, tol=None, random_state=0).fit(rows, labels)
    outcome = attack(
        model, rows, labels, metric=metric, bounds=(0, 1), effort=0.1
    ).prediction_change
    lengths = np.linalg.norm(corners - rows[:, None], ORDERS[metric], axis=2)
    by_corner = np.where(model.predict(corners) != model.predict(rows)[:, None], lengths, np.inf)
    assert (outcome.distances <= by_corner.min(axis=1) + 1e-6).all()
    assert metric != "l0" or np.array_equal(outcome.distances, by_corner.min(axis=1))
