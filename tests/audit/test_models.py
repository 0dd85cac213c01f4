"""Each kind of model gets the rows that it expects, and is left as it was."""

import copy

import lightgbm
import numpy as np
import onnxruntime
import pytest
import torch
import xgboost
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn

from isoperim import InputError


def brightest(images):
    return images.mean(axis=(1, 2))


def colour_distances(images):
    """Under l_inf, half the gap between the two brightest channels, if no bound is met."""
    means = np.sort(brightest(images / 255), axis=1)
    return (means[:, 2] - means[:, 1]) / 2


def colour_network():
    network = nn.Sequential(nn.Conv2d(3, 3, 1), nn.AdaptiveAvgPool2d(1))
    network[0].weight.data, network[0].bias.data = torch.eye(3)[..., None, None], torch.zeros(3)
    return network


@pytest.fixture
def loan_model(loans):
    columns = make_column_transformer(
        (OneHotEncoder(), ["home town", "grade"]), remainder=StandardScaler()
    )
    return make_pipeline(columns, LogisticRegression()).fit(*loans)


def test_bytes_reach_the_model_on_the_unit_scale(attack, colours):
    images, labels = colours
    result = attack(brightest, images, labels, metric="linf")
    examples = result.adversarial_examples
    assert (examples.shape, examples.dtype) == (images.shape, np.float32)
    assert 0 <= examples.min() <= examples.max() <= 1
    np.testing.assert_allclose(result.distances, colour_distances(images), rtol=0.01)


def test_eps_is_in_pixels_although_the_images_are_normalised(attack, colours):
    images, labels = colours
    mean, std = np.array([0.5, 0.4, 0.3]), np.array([0.2, 0.1, 0.4])
    normalised = (images / 255 - mean) / std
    result = attack(
        lambda x: brightest(x * std + mean),
        normalised,
        labels,
        metric="linf",
        normalized=(mean, std),
    )
    np.testing.assert_allclose(result.distances, colour_distances(images), rtol=0.01)
    moved = np.abs(result.adversarial_examples - normalised) * std
    np.testing.assert_allclose(moved.max(axis=(1, 2, 3)), result.distances)


def test_channels_move_to_where_the_model_takes_them(attack, colours):
    images, labels = colours
    result = attack(colour_network(), images, labels, metric="linf")
    assert result.adversarial_examples.shape == (48, 3, 4, 5)
    np.testing.assert_allclose(result.distances, colour_distances(images), rtol=0.01)


def test_a_flattening_model_gets_the_order_that_it_was_trained_on(attack, colours):
    images, labels = colours
    model = LogisticRegression().fit(np.moveaxis(images / 255, 3, 1).reshape(48, -1), labels)
    result = attack(model, images, labels)
    assert result.risk == 0
    assert "channels moved first" in result.evidence.settings.model_input


def test_the_wrong_scale_or_colours_are_refused(attack, colours):
    images, labels = colours

    def on_bytes(x):
        return np.c_[np.full(len(x), 110), brightest(x)[:, 1:]]

    with pytest.raises(InputError, match="scale=255"):
        attack(on_bytes, images, labels)
    assert attack(on_bytes, images, labels, scale=255, effort=0.1).risk == 0
    with pytest.raises(InputError, match="divided by 255"):
        attack(lambda x: on_bytes(x * 255), images, labels, scale=255)
    with pytest.raises(InputError, match="red and blue swapped"):
        attack(lambda x: brightest(x)[:, ::-1], images, labels)


def test_a_model_that_only_guesses_is_flagged(attack, blobs):
    rows, _ = blobs(2)
    result = attack(lambda x: x[:, :2], rows, np.arange(60) % 5 == 0, effort=0.1)
    assert "no better than" in " ".join(str(result).split())


def test_a_module_is_audited_in_evaluation_mode_and_left_unchanged(attack, blobs):
    rows, _ = blobs()
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))
    network[3].eval()
    twin, stream, threads = (
        copy.deepcopy(network).eval(),
        torch.get_rng_state(),
        torch.get_num_threads(),
    )
    labels = twin(torch.tensor(rows).float()).argmax(1)
    with torch.inference_mode():
        result = attack(network, rows, labels, effort=0.2)
    assert result.risk == 0
    assert not result.evidence.settings.masked_gradients
    assert (twin(torch.tensor(result.adversarial_examples)).argmax(1) != labels).all()
    assert [part.training for part in network] == [True, True, True, False]
    assert all(parameter.grad is None for parameter in network.parameters())
    torch.testing.assert_close(network.state_dict(), twin.state_dict(), rtol=0, atol=0)
    assert torch.equal(stream, torch.get_rng_state())
    assert threads == torch.get_num_threads()


@pytest.mark.parametrize("ending", [nn.Identity(), nn.Sigmoid()])
def test_one_output_stands_for_two_classes(attack, blobs, ending):
    rows, _ = blobs()
    network = nn.Sequential(nn.Linear(5, 1), ending).double()
    network[0].weight.data, network[0].bias.data = (
        4 * torch.eye(5)[:1].double(),
        torch.tensor([-2.0]).double(),
    )
    result = attack(network, rows, np.where(rows[:, 0] > 0.5, 1, -1))
    np.testing.assert_allclose(result.distances, np.abs(rows[:, 0] - 0.5), rtol=5e-3)


def test_string_labels_with_a_class_missing_from_the_sample(attack, blobs):
    rows, numbers = blobs()
    labels = np.array(["ant", "bee", "cat"])[numbers]
    model, kept = LogisticRegression(alpha=0.05).fit(rows, labels), labels != "ant"
    whole, part = attack(model, rows, labels), attack(model, rows[kept], labels[kept])
    np.testing.assert_allclose(part.distances, whole.distances[kept], atol=1e-9)
    with pytest.raises(InputError, match="classes="):
        attack(model.decision_function, rows[kept], labels[kept])
    named = attack(model.decision_function, rows[kept], labels[kept], classes=model.classes_)
    np.testing.assert_allclose(named.distances, part.distances, rtol=5e-3)


def test_labels_that_do_not_match_the_model_are_refused(attack, blobs):
    rows, labels = blobs()
    model = LogisticRegression(alpha=0.05).fit(rows, labels)
    with pytest.raises(InputError, match="name its classes otherwise"):
        attack(model.predict_proba, rows, (labels + 1) % 3)
    assert attack(model, rows, (labels + 1) % 3).risk > 0.8  # It has names of its own.
    assert attack(model, rows, (labels + 1) % 3, classes=[1, 2, 0]).risk < 0.2
    with pytest.raises(InputError, match=r"classes=\{1: 0, 2: 1, 3: 2\}"):
        attack(model, rows, labels + 1)
    assert attack(model.predict_proba, rows, labels + 1).risk < 0.2  # Columns have no names.
    with pytest.raises(InputError, match="choose one of 0, 1, 2"):
        attack(model, rows, labels, target="dog")


@pytest.mark.parametrize("metric", ["l2", "l0"])
def test_a_frame_keeps_its_names_and_whole_categories(attack, loans, loan_model, metric):
    frame, labels = loans
    result = attack(
        loan_model,
        frame[frame.columns[::-1]],
        labels,
        metric=metric,
        categorical=["home town", "grade"],
        fixed=["age", "income"] if metric == "l0" else None,
        effort=0.2,
    )
    examples, found = result.adversarial_examples, result.errors.found
    assert examples.dtypes.equals(frame.dtypes)
    assert set(examples["grade"]) <= {10, 20, 40}
    assert found.mean() > 0.5
    assert (loan_model.predict(examples) != labels)[found].all()
    if metric == "l0":
        np.testing.assert_array_equal(
            (examples != frame).sum(axis=1)[found], result.distances[found]
        )
    else:
        assert result.errors.exact.all()
        assert examples[["home town", "grade"]].equals(frame[["home town", "grade"]])


def test_the_model_says_which_columns_it_needs_and_encodes(attack, loans, loan_model):
    assert attack(loan_model, *loans).threat.categorical == ("home town", "grade")
    with pytest.raises(InputError, match="fitted on the columns"):
        attack(loan_model, *loans, categorical=["grade"], ignore=["home town"])


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
@pytest.mark.parametrize("native", [False, True])
def test_boosted_trees_on_a_frame_with_categories(attack, loans, library, native):
    frame, labels = loans[0].astype({"home town": "category"}), loans[1]
    if library == "xgboost":
        model = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1)
    else:
        model = lightgbm.LGBMClassifier(n_estimators=5, min_child_samples=5, n_jobs=1, verbose=-1)
    model.fit(frame, (labels == "yes").astype(int))
    booster = model.get_booster() if library == "xgboost" else model.booster_
    result = attack(booster if native else model, frame, labels, sample=16, effort=0.1)
    assert result.risk < 0.3
    assert (model.predict(result.adversarial_examples) != (labels == "yes")[result.rows]).all()


@pytest.mark.parametrize("batch", [None, 7])
def test_onnx_agrees_with_the_model_that_it_came_from(attack, blobs, batch):
    rows, numbers = blobs(count=20)
    labels = np.array(["ant", "bee", "cat"])[numbers]
    model = LogisticRegression(alpha=0.05).fit(rows, labels)
    graph = to_onnx(model, rows[:1].astype(np.float32))
    if batch:
        graph.graph.input[0].type.tensor_type.shape.dim[0].dim_value = batch
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    found, exact = attack(session, rows, labels), attack(model, rows, labels)
    np.testing.assert_allclose(found.distances, exact.distances, rtol=0.01)


def test_predict_decides_where_scores_disagree(attack, blobs):
    rows, labels = blobs(2, count=30)
    model = FixedThresholdClassifier(LogisticRegression(alpha=0.05), threshold=0.8).fit(
        rows, labels
    )
    inner = model.estimator_
    expected = np.abs(inner.decision_function(rows) - np.log(4)) / np.linalg.norm(inner.coef_)
    found = attack(model, rows, labels).prediction_change.distances
    assert 1 <= np.median(found / expected) <= 1.05


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LinearRegression(), "regressor"),
        (LogisticRegression(), "NotFittedError"),
        (LogisticRegression, "cannot predict"),
        ({"weight": 1}, "cannot predict"),
        (lambda x: x[:3], "returns shape"),
        (lambda x: x[:, :3] * np.nan, "NaN"),
        (lambda x: np.random.default_rng().random((len(x), 3)), "different labels"),
    ],
)
def test_an_unusable_model_is_refused(attack, blobs, model, message):
    with pytest.raises(InputError, match=message):
        attack(model, *blobs())
