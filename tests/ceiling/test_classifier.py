"""The classifier as its user keeps it, and the command around it."""

import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn.base import is_classifier
from sklearn.inspection import permutation_importance

import isoperim
from isoperim import InputError
from isoperim.cli.main import main
from isoperim.commands.ceiling import schedule

METHODS = ["constant", "linear", "trees", "network", "prototypes"]
QUICK = {"metric": "linf", "eps": 0.1, "effort": 0.15}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 80, 300),
            "town": rng.choice(["Oslo", "Lima", "Pune"], 300),
            "income": rng.normal(50, 10, 300),
            "colour": rng.choice(["red", "green", "blue"], 300),
        }
    )
    merit = frame["income"] + 10 * (frame["town"] == "Lima") + 8 * (frame["colour"] == "red")
    frame.loc[::9, "income"] = frame.loc[::31, "town"] = np.nan
    labels = np.array(["low", "mid", "top"])[np.digitize(merit + frame["age"] / 5, [60, 70])]
    return pd.get_dummies(frame, columns=["colour"]), labels


@pytest.fixture(scope="module")
def stripes():
    """8-bit colour images with a bright row or a bright column."""
    rng = np.random.default_rng(0)
    labels, images = rng.integers(2, size=200), rng.integers(0, 40, (200, 6, 8, 3), np.uint8)
    for image, label, place in zip(images, labels, rng.integers(2, 4, size=200), strict=True):
        image[(place,) if label else (slice(None), place)] += 200
    return images, labels


@pytest.fixture(scope="module", params=METHODS)
def on_table(request, table):
    return isoperim.ceiling(*table, budget="std", method=request.param, **QUICK)


def test_it_predicts_as_scikit_learn_s_do(on_table, table):
    (frame, labels), classifier = table, on_table.classifier
    answers, held_out = classifier.predict(frame), on_table.held_out
    assert 1 - classifier.score(frame.iloc[held_out], labels[held_out]) == pytest.approx(
        on_table.risk
    )
    for scores in (classifier.predict_proba(frame), classifier.decision_function(frame)):
        assert (classifier.classes_[scores.argmax(axis=1)] == answers).all()
    assert is_classifier(classifier) and list(classifier.feature_names_in_) == list(frame)
    shouted = frame.iloc[:, ::-1].assign(town=frame["town"].str.upper(), more=1)
    assert (classifier.predict(shouted) == answers).all()
    assert [classifier.predict(frame.iloc[[n]])[0] for n in range(3)] == answers[:3].tolist()
    assert classifier.predict(frame.assign(town="Bern")).shape == (300,)


def test_it_is_saved_alone_or_with_its_result(on_table, table, tmp_path):
    on_table.save(tmp_path / "result.npz")
    on_table.classifier.save(tmp_path / "alone.npz")
    loaded, expected = (
        isoperim.load(tmp_path / "result.npz"),
        on_table.classifier.predict_proba(table[0]),
    )
    for classifier in (loaded.classifier, isoperim.load(tmp_path / "alone.npz")):
        np.testing.assert_array_equal(classifier.predict_proba(table[0]), expected)
    assert str(loaded) == str(on_table)


def test_onnx_gives_the_same_scores_on_a_table(on_table, table, tmp_path):
    frame, path = table[0], tmp_path / "model.onnx"
    on_table.classifier.export_onnx(path)
    onnx.checker.check_model(path, full_check=True)
    feed = {name: frame[[name]].to_numpy(float) for name in frame.drop(columns="town")}
    feed["town"] = frame[["town"]].fillna("").to_numpy(object)
    labels, scores = onnxruntime.InferenceSession(path).run(None, feed)
    np.testing.assert_allclose(scores, on_table.classifier.decision_function(frame), atol=1e-9)
    assert (labels == on_table.classifier.predict(frame)).all()


def test_audit_proves_it_on_a_table_laid_out_otherwise(on_table, table):
    frame, labels = table[0].iloc[on_table.held_out], table[1][on_table.held_out]
    kept = (frame["town"] != "Lima").to_numpy()  # The other towns get new codes.
    frame, labels = frame.loc[kept, [*frame.columns[2:], "town", "age"]], labels[kept]
    result = isoperim.audit(on_table, frame, labels, threat=on_table.threat, eps=0.1, limits=False)
    assert result.settings.proof and result.risk == pytest.approx(on_table.wrong[kept].mean())
    assert result.certified_risk <= on_table.failing[kept].mean() + 1e-12
    assert (result.distances >= on_table.certified_distances[kept]).all()
    answers = on_table.classifier.predict(result.adversarial_examples)
    assert (answers != labels)[np.isfinite(result.distances)].all()


def test_with_other_groups_it_is_attacked_but_not_certified(table):
    trained = isoperim.ceiling(*table, budget="std", method="linear", **QUICK)
    result = isoperim.audit(trained, *table, one_hot=False, sample=8, limits=False, **QUICK)
    assert result.certified_risk is None and "one-hot groups" in result.settings.unproved


@pytest.mark.parametrize("method", ["linear", "trees", "network", "convolutional"])
def test_on_8_bit_images(method, stripes, tmp_path):
    result = isoperim.ceiling(*stripes, method=method, **QUICK | {"effort": 0.5})
    images, labels = (own[result.held_out] for own in stripes)
    assert result.adversarial_risk < 0.1
    result.classifier.export_onnx(path := tmp_path / "model.onnx")
    feed = {"rows": (images / 255).astype(np.float32)}
    scores = onnxruntime.InferenceSession(path).run(None, feed)[1]
    expected = result.classifier.decision_function(images)
    np.testing.assert_allclose(scores[:, 1] - scores[:, 0], expected, atol=1e-3)
    for model in (result.classifier, path):
        attack = isoperim.audit(model, images, labels, sample=12, limits=False, **QUICK)
        assert (attack.distances >= result.certified_distances[attack.rows] - 1e-6).all()
        assert np.isfinite(attack.distances).all()
        assert model is path or attack.certified_risk <= result.failing[attack.rows].mean()
    for call in (
        result.classifier.predict,
        lambda rows: isoperim.audit(result, rows, labels, **QUICK),
    ):
        with pytest.raises(InputError, match="Multiply them by 255"):
            call(images / 255)


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU adds in no fixed order")
def test_threads_do_not_change_a_convolutional_network(stripes, monkeypatch):
    images, labels = np.concatenate([stripes[0], stripes[0] + 1]), np.tile(stripes[1], 2)
    found, before = [], torch.get_num_threads()
    for threads in "12":
        monkeypatch.setenv("ISOPERIM_THREADS", threads)
        result = isoperim.ceiling(images, labels, method="convolutional", **QUICK)
        found.append(result.classifier.decision_function(images))
    np.testing.assert_array_equal(*found)
    assert torch.get_num_threads() == before


def test_auto_imports_no_extra():
    script = (
        "import sys, numpy, isoperim; x = numpy.random.default_rng(0).random((60, 5, 5));"
        "isoperim.ceiling(x, x[:, 0, 0] > 0.5, metric='l2', eps=0.1, effort=0.01);"
        "assert not {'torch', 'onnx', 'xgboost'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_scikit_learn_s_tools_take_it(blobs):
    rows, labels = blobs(2, 200)
    classifier = isoperim.ceiling(rows, labels, method="linear", **QUICK | {"eps": 0.01}).classifier
    assert (
        permutation_importance(classifier, rows, labels, random_state=0).importances_mean.max()
        > 0.1
    )
    assert ((classifier.decision_function(rows) > 0) == classifier.predict(rows)).all()
    with pytest.raises(InputError, match="trained already"):
        classifier.fit(rows, labels)


@pytest.mark.parametrize("suffix", ["npy", "parquet"])
def test_a_large_file_is_sampled_and_streamed(suffix, tmp_path, monkeypatch):
    rows = np.random.default_rng(0).normal(size=(5000, 6))
    labels, path = (rows[:, 0] > 0) * 1, tmp_path / f"rows.{suffix}"
    np.save(tmp_path / "rows.npy", rows)
    pd.DataFrame(rows, columns=list("abcdef")).assign(label=labels).to_parquet(
        tmp_path / "rows.parquet"
    )
    monkeypatch.setattr(schedule, "MOST_ROWS", 500)
    given, options = labels if suffix == "npy" else None, QUICK | {"method": "linear"}
    streamed, loaded = (
        isoperim.ceiling(path, given, memory=own, **options) for own in ("1MiB", "1GiB")
    )
    assert streamed.facts.training_rows == 500 and len(streamed.held_out) == 4500
    np.testing.assert_array_equal(streamed.certified_distances, loaded.certified_distances)


def test_it_says_when_it_is_no_better_than_guessing(blobs):
    text = " ".join(str(isoperim.ceiling(*blobs(2, 200), **QUICK | {"eps": 2})).split())
    assert "no better than always answering the commonest label" in text


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (None, {}, "needs labels"),
        (np.zeros(60), {}, "Every training row has the label"),
        (np.arange(60), {}, "different labels"),
        (np.arange(60) % 2, {"groups": np.arange(60) // 55}, "each part needs"),
        (np.arange(60) % 2, {"method": "magic"}, "Unknown method"),
        (np.arange(60) % 2, {"method": "convolutional"}, "needs images"),
        (np.arange(60) % 2, {"test": np.ones((20, 5))}, "needs labels"),
    ],
)
def test_refusals(blobs, labels, options, message):
    with pytest.raises(InputError, match=message):
        isoperim.ceiling(blobs()[0], labels, **QUICK, **options)


def test_the_command_line_hands_the_classifier_to_audit(table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table[0].assign(label=table[1]).to_csv("data.csv", index=False)
    common = "data.csv --metric linf --budget std --eps 0.05,0.1 --effort 0.1 --json"
    outputs = "--save c.npz --onnx c.onnx --report c.html --plot c.png"
    assert main(f"ceiling {common} {outputs}".split()) == 0
    printed = json.loads(capsys.readouterr().out)["results"]
    assert printed[1]["upper_bound"] == isoperim.load("c.npz")[1].upper_bound
    risks = []
    for model in ("c.npz", "c.onnx"):
        assert main(f"audit {common} --no-limits --sample 60 --model {model}".split()) == 0
        risks.append(json.loads(capsys.readouterr().out)["results"][0]["risk"])
    assert risks[0] == risks[1] < printed[0]["guessing_risk"]


def test_a_file_s_own_spellings_get_the_answers_that_were_proved(tmp_path):
    rng = np.random.default_rng(0)
    towns = rng.choice([" Oslo", "oslo ", "Oslo", " Lima", "LIMA"], 200)
    labels = np.where(np.char.find(np.char.lower(towns), "oslo") < 0, " no", " yes")
    frame = pd.DataFrame({0: rng.normal(size=200), 1: towns, 2: labels})
    frame.to_csv(tmp_path / "data.csv", header=False, index=False)
    asked = {"metric": "l2", "eps": [0.1], "method": "linear", "label": "column3"}
    classifier = isoperim.ceiling(tmp_path / "data.csv", **asked).classifier
    assert classifier.score(frame, frame[2]) == 1
    classifier.export_onnx(tmp_path / "c.onnx")
    feed = {"column1": frame[[0]].to_numpy(), "column2": towns.astype(object)[:, None]}
    answers = onnxruntime.InferenceSession(tmp_path / "c.onnx").run(["label"], feed)[0]
    assert answers.tolist() == np.char.strip(labels).tolist()
    with pytest.raises(InputError, match="lack the columns 'column2'"):
        classifier.predict(frame[[0]])
