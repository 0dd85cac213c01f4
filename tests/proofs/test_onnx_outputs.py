"""Which output of an ONNX graph decides, with and without threshold=."""

import numpy as np
import pytest
from catboost import CatBoostClassifier
from onnx import TensorProto
from onnx_graphs import export_estimator, make_model, make_node, make_session, make_tree
from scipy.special import expit, logit
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC, LinearSVC

from isoperim import InputError
from isoperim.models.adapters.loading import adapted

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore:Attribute `prob"
)

GENERATOR = np.random.default_rng(0)
ROWS = GENERATOR.normal(size=(40, 1)).astype(np.float32)
LABELS = (ROWS[:, 0] + 0.5 * GENERATOR.normal(size=40) > 0).astype(int)
EPS, THRESHOLD = 0.3, 0.23
OPTIONS = {"metric": "linf", "eps": EPS, "effort": 0.05}


def assert_exact_risks(result, predict, labels=LABELS):
    """Compare with a fine grid over each row's interval."""
    grid = ROWS + np.linspace(-EPS, EPS, 601, dtype=np.float32)
    is_error = predict(grid.reshape(-1, 1)).reshape(grid.shape) != labels[:, None]
    assert result.risk == np.mean(predict(ROWS) != labels)
    assert result.adversarial_risk == result.certified_risk == is_error.any(axis=1).mean()


@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        (LogisticRegression(), {}),
        (LogisticRegression(), {"zipmap": "columns"}),
        (LogisticRegression(), {"zipmap": False, "output_class_labels": True}),
        (LogisticRegression(), {"raw_scores": True}),
        (LogisticRegression(), {"zipmap": "columns", "raw_scores": True}),
        (LogisticRegression(), {"dtype": np.float64, "zipmap": False}),
        (SGDClassifier("log_loss", alpha=0.1, random_state=0), {"zipmap": False}),
        (MLPClassifier(3, solver="lbfgs", alpha=1, random_state=0), {"zipmap": "columns"}),
        (RandomForestClassifier(10, max_depth=2, random_state=0), {"zipmap": "columns"}),
        (GradientBoostingClassifier(n_estimators=9, max_depth=1), {"raw_scores": True}),
        (GradientBoostingClassifier(n_estimators=9, max_depth=1, loss="exponential"), {}),
    ],
)
def test_threshold_applies_to_probability_of_second_class(attack, estimator, options):
    labels = np.array(["no", "yes"])[LABELS]
    rows = ROWS.astype(options.get("dtype", np.float32))
    options = {name: value for name, value in options.items() if name != "dtype"}
    session = export_estimator(estimator.fit(rows, labels), rows, **options)
    result = attack(session, rows, labels, threshold=THRESHOLD, **OPTIONS)
    assert_exact_risks(result, lambda rows: estimator.predict_proba(rows)[:, 1] >= THRESHOLD)


@pytest.mark.parametrize(
    "estimator", [SGDClassifier("modified_huber", alpha=0.1, random_state=0), GaussianNB()]
)
def test_threshold_applies_to_probability_of_opaque_graph(attack, estimator):
    session = export_estimator(estimator.fit(ROWS, LABELS), ROWS, zipmap="columns")
    result = attack(session, ROWS, LABELS, threshold=THRESHOLD, **OPTIONS)
    assert result.risk == np.mean((estimator.predict_proba(ROWS)[:, 1] >= THRESHOLD) != LABELS)


@pytest.mark.parametrize(
    ("estimator", "dtype", "options"),
    [
        (LinearSVC(), np.float32, {}),
        (SVC(), np.float32, {}),
        (SGDClassifier(random_state=0), np.float32, {}),
        (LogisticRegression(), np.float64, {"raw_scores": True, "zipmap": False}),
    ],
)
def test_threshold_is_rejected_without_probability_or_logit(attack, estimator, dtype, options):
    session = export_estimator(estimator.fit(ROWS, LABELS), ROWS.astype(dtype), **options)
    with pytest.raises(InputError, match=r"threshold= \(--threshold\) is a probability"):
        attack(session, ROWS, LABELS, threshold=THRESHOLD, **OPTIONS)


@pytest.mark.parametrize("estimator", [LinearSVC(), SGDClassifier(alpha=0.1, random_state=0)])
def test_margin_classifier_is_certified_without_threshold(attack, estimator):
    session = export_estimator(estimator.fit(ROWS, LABELS), ROWS)
    assert_exact_risks(attack(session, ROWS, LABELS, **OPTIONS), estimator.predict)


@pytest.mark.parametrize("threshold", [None, THRESHOLD])
@pytest.mark.parametrize("kind", ["linear", "votes", "boosted"])
def test_unsorted_class_labels_are_read_in_sorted_order(attack, kind, threshold):
    names, post_transform = ["yes", "no"], "NONE" if kind == "votes" else "LOGISTIC"
    leaves = np.array([0.9, 0.6, 0.125])
    if kind == "linear":
        weights = {"coefficients": [2.0, -2.0], "intercepts": [0.5, -0.5]}
        node = make_node(
            "LinearClassifier",
            "x",
            "label y",
            classlabels_strings=names,
            post_transform=post_transform,
            **weights,
        )
    else:
        weights = leaves if kind == "votes" else logit(leaves)
        node = make_tree(weights.tolist(), names, post_transform=post_transform)
    nodes = [node, make_node("ZipMap", "y", "z", classlabels_strings=names)]

    def predict(rows):
        if kind == "linear":
            return expit(2 * rows[:, 0] + 0.5) >= (threshold or 0.5)
        return 1 - leaves[np.digitize(rows[:, 0], [0, 1], right=True)] >= (threshold or 0.5)

    session = make_session(make_model(nodes, [1], "label z"))
    labels = np.array(["no", "yes"])[LABELS]
    assert_exact_risks(attack(session, ROWS, labels, threshold=threshold, **OPTIONS), predict)


def test_threshold_is_rejected_for_two_independent_sigmoids(attack):
    nodes = [make_node("MatMul", "x w", "h"), make_node("Sigmoid", "h", "y")]
    session = make_session(make_model(nodes, [1], w=[[-1.0, 3]]))
    with pytest.raises(InputError, match=r"threshold= \(--threshold\) is a probability"):
        attack(session, ROWS, LABELS, threshold=THRESHOLD, **OPTIONS)


@pytest.mark.parametrize("kind", ["linear", "trees"])
def test_three_unsorted_class_labels_are_certified_exactly(attack, kind):
    names = [7, 9, 3]
    if kind == "linear":
        weights = {"coefficients": [-2.0, 0.0, 2.0], "intercepts": [0.0, 0.0, -2.0]}
        node = make_node("LinearClassifier", "x", "label y", classlabels_ints=names, **weights)
    else:
        node = make_tree([1.0] * 3, names, class_ids=[0, 1, 2])
    session = make_session(make_model([node], [1], "label y"))

    def predict(rows):
        return np.take(names, np.digitize(rows[:, 0], [0, 1], right=True))

    assert_exact_risks(attack(session, ROWS, predict(ROWS), **OPTIONS), predict, predict(ROWS))


def test_vote_that_rounds_above_one_is_still_probability():
    tree = make_tree([0.0, 0.5, float(np.nextafter(np.float32(1), 2))])
    session = make_session(make_model([tree], [1], "label y"))
    rows = np.float32([[-1], [0.5], [2]])
    assert session.run(["y"], {"x": rows})[0].min() < 0
    assert adapted(session).with_chances().answers(rows).tolist() == [[1, 0], [0.5, 0.5], [0, 1]]


@pytest.mark.parametrize("class_count", [2, 3])
def test_catboost_export_is_certified_exactly(attack, class_count, tmp_path):
    labels = LABELS + (class_count == 3) * (ROWS[:, 0] > 0.8)
    model = CatBoostClassifier(4, depth=2, verbose=0, thread_count=1, allow_writing_files=False)
    model.fit(ROWS, labels).save_model(str(tmp_path / "model.onnx"), format="onnx")
    result = attack(tmp_path / "model.onnx", ROWS, labels, **OPTIONS)
    assert_exact_risks(result, lambda rows: model.predict(rows).ravel(), labels)


def test_trees_compare_double_input_in_double_precision(attack):
    tree = make_tree([0.0, 0.0, 1.0], cuts=(0.0, 2.0**24))
    session = make_session(make_model([tree], [1], "label y", TensorProto.DOUBLE))
    rows = 2.0**24 + np.array([[-0.25], [-9.5], [9.5]])
    result = attack(session, rows, np.array([0, 0, 1]), metric="linf", eps=0.5)
    np.testing.assert_allclose(result.certified_distances, [0.25, 9.5, 9.5], rtol=1e-4)
