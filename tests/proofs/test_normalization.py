"""preprocess= for models other than PyTorch modules."""

import numpy as np
import pytest
from onnx_graphs import make_model, make_node, make_session
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from isoperim import InputError

GENERATOR = np.random.default_rng(0)
MOMENTS = np.float32([[0.2, 0.5, 0.7], [0.1, 0.25, 0.5]])
IMAGES = GENERATOR.integers(40, 216, (40, 3, 4, 5), dtype=np.uint8)
WEIGHTS = GENERATOR.normal(size=(60, 1))
EPS = 4 / 255
OPTIONS = {"metric": "linf", "eps": EPS, "effort": 0.1}


def normalize_images(moments, is_last):
    """The images, their flat normalised pixels, and each pixel's standard deviation."""
    mean, std = np.broadcast_to(np.reshape(moments, (2, 1, -1, 1, 1)), (2, *IMAGES.shape))
    arrays = IMAGES, (IMAGES / np.float32(255) - mean) / std, std
    images, inputs, std = (np.moveaxis(array, 1, -1) if is_last else array for array in arrays)
    return images, inputs.reshape(len(images), -1), std[0].ravel()


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("moments", [MOMENTS, MOMENTS[:, 1]])
def test_onnx_network_keeps_its_gradients_and_certificate(attack, moments, is_last):
    images, inputs, std = normalize_images(moments, is_last)
    bias = -np.mean(inputs @ WEIGHTS)
    nodes = [make_node("Flatten", "x", "h"), make_node("Gemm", "h w b", "y")]
    session = make_session(make_model(nodes, images.shape[1:], w=WEIGHTS, b=[bias]))
    margins = inputs @ WEIGHTS[:, 0] + bias
    result = attack(session, images, margins > 0, preprocess=moments, **OPTIONS)
    expected = np.mean(np.abs(margins) <= EPS * np.abs(WEIGHTS[:, 0] / std).sum())
    assert result.risk == 0 and "gradients" in result.settings.searches
    assert 0 < result.adversarial_risk == result.certified_risk == expected < 1


def test_function_receives_pixels_normalised_in_float32(attack):
    images, inputs, _ = normalize_images(MOMENTS, is_last=True)
    received = set()

    def predict(batch):
        if batch.shape[1:] != images.shape[1:]:
            raise ValueError("channels must be last")
        received.update(row.tobytes() for row in batch)
        return (batch[:, 0, 0, 1] > 0).astype(int)

    result = attack(predict, images, inputs[:, 1] > 0, preprocess=MOMENTS, **OPTIONS)
    assert result.risk == 0 and received >= {row.tobytes() for row in inputs}


def test_linear_estimator_of_flat_rows_has_exact_distances(attack):
    images, inputs, std = normalize_images(MOMENTS, is_last=True)
    model = LogisticRegression().fit(inputs, IMAGES[:, 0, 0, 0] > 128)
    result = attack(model, images, model.predict(inputs), preprocess=MOMENTS, **OPTIONS)
    expected = np.abs(model.decision_function(inputs)) / np.abs(model.coef_ / std).sum()
    np.testing.assert_allclose(result.certified_distances, expected, rtol=1e-3)


def test_flat_rows_with_channels_moved_are_normalised_by_channel(attack):
    inputs = normalize_images(MOMENTS, is_last=False)[1]
    model = LogisticRegression().fit(inputs, IMAGES[:, 2, 0, 0] > 128)
    images, labels = np.moveaxis(IMAGES, 1, -1), model.predict(inputs)
    result = attack(model, images, labels, preprocess=MOMENTS, threshold=0.5, **OPTIONS)
    std = MOMENTS[1].repeat(20)
    expected = np.abs(model.decision_function(inputs)) / np.abs(model.coef_ / std).sum()
    np.testing.assert_allclose(result.certified_distances, expected, rtol=1e-3)


def test_tree_with_threshold_has_exact_distances(attack):
    images, inputs, std = normalize_images(MOMENTS, is_last=False)
    labels = IMAGES[:, 2, 0, 0] > 128
    model = DecisionTreeClassifier(max_depth=1).fit(inputs, labels)
    result = attack(model, images, labels, preprocess=MOMENTS, threshold=0.3, **OPTIONS)
    expected = np.abs(inputs[:, 40] - model.tree_.threshold[0]) * std[40]
    np.testing.assert_allclose(result.certified_distances, expected, rtol=1e-3)


def test_wrong_channel_count_is_input_error(attack):
    with pytest.raises(InputError, match=r"has 2 values, but rows have shape \(3, 4, 5\)"):
        attack(np.sum, IMAGES, np.arange(40) % 2, preprocess=MOMENTS[:, :2], **OPTIONS)
