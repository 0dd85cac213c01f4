"""Labels that match a model's outputs only in part need `classes=`, and `classes=` works."""

import ast
import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM

import isoperim
from isoperim import InputError
from isoperim.cli.main import main

FAST = {"eps": 0, "minimal": False, "effort": 0.05}
IS_OUTLIER = (np.arange(80) >= 68).astype(int)
ROWS = np.random.default_rng(0).normal(size=(80, 2)) + 2.5 * IS_OUTLIER[:, None]
INLIERS = ROWS[IS_OUTLIER == 0]
SVM = OneClassSVM(nu=0.1, gamma=0.1).fit(INLIERS)
THREE_LABELS = np.digitize(ROWS[:, 0], [-0.4, 0.6])


def parse_suggested_mappings(error):
    return [ast.literal_eval(text) for text in re.findall(r"classes=(\{.*?\})", str(error))]


@pytest.mark.parametrize(
    "detector",
    [
        IsolationForest(n_estimators=3, contamination=0.1, random_state=0),
        OneClassSVM(nu=0.1, gamma=0.1),
        make_pipeline(StandardScaler(), LocalOutlierFactor(novelty=True)),
    ],
    ids=["IsolationForest", "OneClassSVM", "LocalOutlierFactor"],
)
def test_outlier_detector_requires_and_applies_classes(attack, detector):
    errors = (detector.fit(INLIERS).predict(ROWS) == -1) != IS_OUTLIER
    with pytest.raises(InputError, match="-1 for an outlier") as caught:
        attack(detector, ROWS, IS_OUTLIER)
    [mapping] = parse_suggested_mappings(caught.value)
    assert mapping == {0: 1, 1: -1}
    assert attack(detector, ROWS, IS_OUTLIER, classes=mapping, **FAST).risk == errors.mean()
    result = attack(detector, ROWS, IS_OUTLIER, classes=[1, 0], source=1, **FAST)
    assert result.risk == errors[IS_OUTLIER == 1].mean()


@pytest.mark.parametrize("classes", [[1, 0], {0: 1, 1: -1}])
def test_detector_examples_are_reported_with_data_labels(attack, classes, tmp_path):
    options = {"source": 1, "eps": 9, "effort": 0.05, "examples": tmp_path / "out"}
    result = attack(SVM, ROWS, IS_OUTLIER, classes=classes, **options)
    assert result.adversarial_risk == 1 and (SVM.predict(result.adversarial_examples) == 1).all()
    table = pd.read_csv(tmp_path / "out" / "examples.csv")
    assert (set(table.label), set(table.answer)) == ({1}, {0})


def test_suggested_flags_run(tmp_path, monkeypatch, capsys):
    np.savez(tmp_path / "rows.npz", x=ROWS, y=IS_OUTLIER)
    monkeypatch.setattr(np, "detector_under_test", SVM, raising=False)
    command = ["audit", str(tmp_path / "rows.npz"), "--model", "numpy:detector_under_test"]
    command += shlex.split("--metric l2 --eps 0 --no-minimal --no-limits --json")
    assert main(command) == 2
    flags = re.search(r"\((--map-label.*?)\)", " ".join(capsys.readouterr().err.split()))[1]
    assert main(command + shlex.split(flags)) == 0
    assert json.loads(capsys.readouterr().out)["results"][0]["risk"] == np.mean(
        (SVM.predict(ROWS) == -1) != IS_OUTLIER
    )


@pytest.mark.parametrize("classes", [None, [-1, 1], {1: -1}])
def test_detector_rejects_partial_classes(attack, classes):
    with pytest.raises(InputError, match=r"classes=\{0: 1, 1: -1\}"):
        attack(SVM, ROWS, IS_OUTLIER, classes=classes)


def test_detector_requires_classes_for_single_label(attack):
    rows, labels = ROWS[IS_OUTLIER == 1], np.ones(12, int)
    with pytest.raises(InputError, match=r"classes=\{1: -1\}"):
        attack(SVM, rows, labels)
    for output in (-1, 1):
        result = attack(SVM, rows, labels, classes={1: output}, **FAST)
        assert result.risk == (SVM.predict(rows) != output).mean()


def test_detector_accepts_signed_labels(attack):
    labels = 1 - 2 * IS_OUTLIER
    assert attack(SVM, ROWS, labels, **FAST).risk == (SVM.predict(ROWS) != labels).mean()


@pytest.mark.parametrize("is_function", [False, True])
@pytest.mark.parametrize(
    ("outputs", "labels"), [((-1, 1), (0, 1)), ((0, 1), (1, 2)), ((0, 1), (-1, 1)), ("ab", "bc")]
)
def test_partial_match_is_rejected_with_working_mapping(attack, outputs, labels, is_function):
    targets, labels = (np.array(list(values))[IS_OUTLIER] for values in (outputs, labels))
    estimator = LogisticRegression().fit(ROWS, targets)
    model = (lambda rows: estimator.predict(rows)) if is_function else estimator
    with pytest.raises(InputError) as caught:
        attack(model, ROWS, labels)
    expected_risk = (estimator.predict(ROWS) != targets).mean()
    for classes in (parse_suggested_mappings(caught.value)[0], np.unique(labels)):
        assert attack(model, ROWS, labels, classes=classes, **FAST).risk == expected_risk


def test_function_with_one_observed_output_requires_mapping(attack):
    def predict(rows):
        return np.where(rows[:, 0] > 50, -1, 1)

    for labels in (IS_OUTLIER, np.array(["normal", "outlier"])[IS_OUTLIER]):
        with pytest.raises(InputError, match="outputs only 1"):
            attack(predict, ROWS, labels)
    with pytest.raises(InputError, match="ambiguous"):
        attack(predict, ROWS, IS_OUTLIER, classes=[1, 0])
    assert attack(predict, ROWS, IS_OUTLIER, classes={0: 1, 1: -1}, **FAST).risk == 12 / 80
    for classes in ({0: 0, 1: 1}, [0, 1]):
        assert attack(predict, ROWS, IS_OUTLIER, classes=classes, **FAST).risk == 68 / 80


@pytest.mark.parametrize("is_function", [False, True])
def test_missing_class_or_extra_label_alone_is_accepted(attack, is_function):
    estimator = LogisticRegression().fit(ROWS, THREE_LABELS)
    model = (lambda rows: estimator.predict(rows)) if is_function else estimator
    predictions, mask = estimator.predict(ROWS), THREE_LABELS > 0
    result = attack(model, ROWS[mask], THREE_LABELS[mask], **FAST)
    assert result.risk == (predictions != THREE_LABELS)[mask].mean()
    labels = np.where(np.arange(80) < 8, 7, THREE_LABELS)
    result = attack(model, ROWS, labels, **FAST)
    assert result.risk == (predictions != labels).mean()
    assert ("never answers 7" in " ".join(str(result).split())) != is_function
    with pytest.raises(InputError, match="classes="):
        attack(model, ROWS, np.where(mask, THREE_LABELS, 7))


def test_rare_label_may_be_absent_from_function_outputs(attack):
    def predict(rows):
        return np.digitize(rows[:, 0], [-0.4, 0.6])

    labels = np.where(THREE_LABELS == 0, 1, THREE_LABELS)
    labels[0] = 7
    assert attack(predict, ROWS, labels, **FAST).risk == (predict(ROWS) != labels).mean()


def test_poison_rejects_detector_with_other_labels():
    with pytest.raises(InputError, match="Relabel the rows with -1 and 1"):
        isoperim.poison(OneClassSVM(), ROWS, IS_OUTLIER, target=0, train_size=20)


def test_poison_rejects_predictor_with_partial_labels():
    def train(rows, labels):
        return lambda queries: (queries[:, 0] > 1).astype(int)

    with pytest.raises(InputError, match="returns 0, which is not one of the labels 1, 2"):
        isoperim.poison(train, ROWS, IS_OUTLIER + 1, target=79, train_size=20)
