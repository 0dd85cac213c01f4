"""A model is called with as few input formats as possible, its declared ones first."""

from dataclasses import dataclass

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper
from sklearn.linear_model import LogisticRegression

from isoperim import InputError
from isoperim.models.adapters.loading import adapted
from isoperim.models.batches import Axes
from isoperim.models.connection import match

FAST = {"eps": 0, "minimal": False, "effort": 0.05}


class RecordingModel:
    """Scores the channels of an image by their mean, and records the shapes that it receives."""

    def __init__(self, row_shape, channel_axis):
        self.row_shape, self.channel_axis, self.received_shapes = row_shape, channel_axis, set()

    def predict(self, batch):
        self.received_shapes.add(batch.shape[1:])
        if batch.shape[1:] != self.row_shape:
            raise ValueError("unexpected shape")
        return np.moveaxis(batch, self.channel_axis, 1).mean(axis=(2, 3))


def corrupt_labels(labels, count):
    return np.where(np.arange(len(labels)) < count, (labels + 1) % 3, labels)


@pytest.mark.parametrize("error_count", [0, 16, None])
def test_probing_stops_at_first_adequate_format(attack, colours, error_count):
    images, labels = colours
    model = RecordingModel((4, 5, 3), 3)
    labels = None if error_count is None else corrupt_labels(labels, error_count)
    result = attack(model, images, labels, **FAST)
    assert model.received_shapes == {(4, 5, 3)}
    assert result.risk == (error_count or 0) / 48


@pytest.mark.parametrize("is_bound_method", [False, True])
@pytest.mark.parametrize("has_random_labels", [False, True])
def test_only_keras_input_shape_is_sent(attack, colours, is_bound_method, has_random_labels):
    images, labels = colours
    model = RecordingModel((3, 4, 5), 1)
    model.input_shape = (None, 3, None, 5)
    stated = np.random.default_rng(1).permutation(labels) if has_random_labels else labels
    result = attack(model.predict if is_bound_method else model, images, stated, **FAST)
    assert model.received_shapes == {(3, 4, 5)}
    assert result.risk == pytest.approx((stated != labels).mean())


def test_incompatible_input_shape_is_rejected_before_calling(attack, colours):
    model = RecordingModel((8, 8, 3), 3)
    model.input_shape = (None, 8, 8, 3)
    with pytest.raises(InputError, match=r"input_shape=\(None, 8, 8, 3\).*\(n, 4, 5, 3\).*resize="):
        attack(model, *colours)
    assert not model.received_shapes


def test_label_mismatch_does_not_trigger_undeclared_formats(attack, colours):
    model = RecordingModel((4, 5, 3), 3)
    model.input_shape = (None, 4, 5, 3)
    with pytest.raises(InputError, match="the model has 3 classes"):
        attack(model, *colours, classes=["a", "b"])
    assert model.received_shapes == {(4, 5, 3)}


def test_estimator_receives_only_n_features_in(attack, colours):
    images, labels = colours
    received_shapes = set()

    class RecordingEstimator(LogisticRegression):
        def predict(self, batch):
            received_shapes.add(batch.shape[1:])
            return super().predict(batch)

    model = RecordingEstimator().fit(images.reshape(48, -1) / 255, labels)
    assert attack(model, images, labels, **FAST).risk == 0
    assert received_shapes == {(60,)}


def test_onnx_session_receives_only_its_input_shape(attack, colours):
    received_shapes = set()

    class RecordingSession(onnxruntime.InferenceSession):
        def run(self, names, feed):
            received_shapes.add(feed["x"].shape[1:])
            return super().run(names, feed)

    graph = helper.make_graph(
        [helper.make_node("ReduceMean", ["x"], ["y"], axes=[2, 3], keepdims=0)],
        "channel_means",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 3, "height", "width"])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 3])],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    assert attack(RecordingSession(model.SerializeToString()), *colours, **FAST).risk == 0
    assert received_shapes == {(3, 4, 5)}


def test_first_layout_above_guessing_wins_and_alternatives_are_noted(attack, colours):
    images, labels = colours

    def predict(batch):
        if batch.shape[1:] == (3, 4, 5):
            return batch.mean(axis=(2, 3))
        means = batch.mean(axis=(1, 2))
        is_wrong = batch[:, 2].sum(axis=2).argmax(axis=1) < 2  # True for 17 of 48 rows.
        return np.where(is_wrong[:, None], np.roll(means, 1, axis=1), means)

    expected_risk = (predict(images / np.float32(255)).argmax(axis=1) != labels).mean()
    result = attack(predict, images, labels, **FAST)
    assert result.risk == expected_risk > 0.33
    assert "not called with arrays of shape (n, 3, 4, 5)" in " ".join(str(result).split())
    assert attack(predict, np.moveaxis(images, 3, 1), labels, **FAST).risk == 0


def test_error_lists_formats_tried(attack, colours):
    with pytest.raises(InputError, match=r"tried: .*4, 5, 3\); .*\(n, 60\).*transpose") as caught:
        attack(RecordingModel((9, 9, 3), 3), *colours)
    assert str(caught.value.__cause__) == "unexpected shape"


def test_first_working_dtype_wins_even_if_less_accurate():
    labels = np.arange(60) % 2
    received_dtypes = []

    def predict(batch):
        received_dtypes.append(batch.dtype.name)
        if batch.dtype == np.int8:
            raise TypeError("int8 is not supported")
        return np.c_[1 - batch, batch] * (batch.dtype == np.float64)

    @dataclass(frozen=True, eq=False)
    class CastAxes(Axes):
        cast_dtype: str = ""

        def __call__(self, rows):
            return super().__call__(rows).astype(self.cast_dtype)

    forms = [CastAxes((1,), {}, cast_dtype=name) for name in ("int8", "float32", "float64")]
    chosen = match(adapted(predict), forms, labels[:, None] * 1.0, labels, labels, None)
    assert chosen.classifier.form is forms[1]
    assert set(received_dtypes) == {"int8", "float32"}


def test_preprocess_uses_feature_order_of_flat_batch(attack, colours):
    images, labels = colours
    mean, std = np.array([0.9, 0.1, 0.5]), np.array([0.1, 0.5, 0.2])
    features = np.moveaxis((images / 255 - mean) / std, 3, 1).reshape(48, -1)
    model = LogisticRegression().fit(features, labels)
    result = attack(model, images, labels, preprocess=(mean, std), **FAST)
    assert result.risk == 0
    assert "channels moved first" in result.settings.model_input
