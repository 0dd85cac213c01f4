"""The columns of an ONNX graph: their categories, their types and their preprocessing."""

import numpy as np
import pandas as pd
import pytest
from onnx import TensorProto, helper
from onnx_graphs import export_estimator, make_model, make_node, make_session, make_tree
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import isoperim
from isoperim.models.adapters.loading import adapted, adapter_for
from isoperim.models.structure import Opaque

GENERATOR = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "income": GENERATOR.normal(size=60).astype(np.float32),
        "count": GENERATOR.integers(0, 9, 60).astype(np.int32),
        "code": GENERATOR.choice([5, 7, 11], 60),
        "town": GENERATOR.choice(["Lima", "Oslo", "Pune"], 60).astype(object),
    }
)
LABELS = ((FRAME["income"] > 0) ^ (FRAME["code"] == 7) | (FRAME["count"] > 6)).astype(int)


def fit_pipeline(encoder, estimator):
    text_steps = make_pipeline(SimpleImputer(missing_values="", strategy="most_frequent"), encoder)
    steps = make_column_transformer(
        (text_steps, ["town"]), (encoder, ["code"]), (StandardScaler(), ["income", "count"])
    )
    return make_pipeline(steps, estimator).fit(FRAME, LABELS)


@pytest.mark.parametrize("encoder", [OneHotEncoder(drop="first"), OrdinalEncoder()])
def test_structure_lists_categories_of_each_input(encoder):
    session = export_estimator(fit_pipeline(encoder, LogisticRegression()), FRAME)
    encoded = adapted(session).structure.encoded
    assert encoded == {2: [5, 7, 11], 3: ["", "Lima", "Oslo", "Pune"]}


def test_structure_traces_categories_to_column_of_matrix():
    rows = FRAME[["income", "code"]].to_numpy(np.float32)
    steps = make_column_transformer((OneHotEncoder(), [1]), remainder="passthrough")
    session = export_estimator(make_pipeline(steps, LogisticRegression()).fit(rows, LABELS), rows)
    assert adapted(session).structure.encoded == {1: [5, 7, 11]}


def test_equality_split_lists_its_categories_and_matches_no_fraction(attack):
    tree = make_tree([1.0, 1.0, 0.0], modes=("BRANCH_EQ",) * 2, cuts=(1.0, 3.0))
    session = make_session(make_model([tree], [1], "label y"))
    assert adapted(session).structure.encoded == {0: [1, 3]}
    rows, labels = np.float32([[1], [1.5], [3], [4]]), np.array([1, 0, 1, 0])
    assert attack(session, rows, labels, metric="l0", eps=1).certified_risk == 1


def test_network_behind_encoders_has_logits_of_pipeline():
    pipeline = fit_pipeline(OneHotEncoder(), LogisticRegression())
    network = adapted(export_estimator(pipeline, FRAME)).parts(FRAME[:1])
    rows = FRAME.astype({"count": float})
    rows.loc[0, "count"] = 1e11  # The slope is read beyond the range of the int32 input too.
    logits = network.values(network.received(rows))[-1][0]
    np.testing.assert_allclose(logits, pipeline.decision_function(rows), rtol=1e-5, atol=1e-5)


def test_network_behind_scalers_of_matrix_columns_has_exact_risks(attack):
    rows = FRAME[["income", "count"]].to_numpy(np.float32) + np.float32(0.25)
    steps = make_column_transformer((StandardScaler(), [1]), remainder="passthrough")
    pipeline = make_pipeline(steps, LogisticRegression()).fit(rows, LABELS)
    session, labels = export_estimator(pipeline, rows), pipeline.predict(rows)
    result = attack(session, rows, labels, metric="linf", eps=2, effort=0.05)
    corners = np.float32([[-1, -1], [-1, 1], [1, -1], [1, 1]]) * 2
    errors = [pipeline.predict(rows + corner) != labels for corner in corners]
    assert 0 < result.certified_risk == result.adversarial_risk == np.any(errors, axis=0).mean()


def test_tree_behind_integer_encoder_is_certified_exactly(attack):
    pipeline = fit_pipeline(OneHotEncoder(), DecisionTreeClassifier(random_state=0))
    result = attack(
        export_estimator(pipeline, FRAME),
        FRAME,
        LABELS,
        metric="l0",
        eps=1,
        fixed=["income", "count", "town"],
    )
    errors = [pipeline.predict(FRAME.assign(code=code)) != LABELS for code in (5, 7, 11)]
    assert 0 < result.certified_risk == result.adversarial_risk == np.any(errors, axis=0).mean() < 1


@pytest.mark.parametrize(
    ("input_type", "center"),
    [(TensorProto.DOUBLE, 2.0**24), (TensorProto.INT32, 2.0**25), (TensorProto.FLOAT16, 2.0**11)],
)
def test_certificate_covers_rounding_to_narrower_dtype(attack, input_type, center):
    """The graph answers 1 from `center` up, and rounding takes values just below it there."""
    nodes = [
        make_node("Cast", "x", "h", to=TensorProto.FLOAT),
        make_node("Sub", "h center", "shifted"),
        make_node("Gemm", "shifted w b", "scores"),
        make_node("ArgMax", "scores", "y", axis=1),
    ]
    constants = {"center": center, "w": [[0.0, 1], [0, 0]], "b": [0, 0.0625]}
    session = make_session(make_model(nodes, [2], input_type=input_type, **constants))
    gaps = np.r_[4.0, np.arange(1, 40) * 50]
    rows = np.c_[center - gaps, np.zeros(40)]
    eps = 3.0 if input_type == TensorProto.INT32 else 3.6
    dtype = helper.tensor_dtype_to_np_dtype(input_type)
    assert session.run(None, {"x": np.add(rows[:1], [eps, 0]).astype(dtype)})[0].item() == 1
    options = {"whole": input_type == TensorProto.INT32, "classes": [0, 1], "effort": 0.05}
    result = attack(session, rows, np.zeros(40, int), metric="linf", eps=eps, **options)
    assert result.certified_distances[0] <= eps < result.certified_distances[-1]


def test_imputer_of_number_is_opaque():
    nodes = [
        make_node("Imputer", "x", "h", imputed_value_floats=[9.0]),
        make_node("MatMul", "h w", "y"),
    ]
    session = make_session(make_model(nodes, [2], w=np.eye(2)))
    with pytest.raises(Opaque, match="nonlinear step to the numeric column 0"):
        adapted(session).parts(np.float32([[1, 2]]))


def test_integer_matrix_is_attacked_with_integers_only(attack):
    table = GENERATOR.normal(size=(6, 2))
    nodes = [make_node("Gather", "table x", "h"), make_node("ReduceSum", "h axes", "y", keepdims=0)]
    model = make_model(nodes, [3], input_type=TensorProto.INT64, table=table, axes=[1])
    session, tokens = make_session(model), GENERATOR.integers(6, size=(30, 3))
    labels = table[tokens].sum(axis=1).argmax(axis=1)
    options = {"metric": "l0", "eps": 1, "bounds": (0, 5), "effort": 0.2}
    result = attack(session, tokens, labels, whole=True, **options)
    gains = (table[:, 0] - table[:, 1])[None] * (1 - 2 * labels[:, None])
    expected_gains = np.take_along_axis(gains, tokens, axis=1)
    margins = expected_gains.sum(axis=1) - expected_gains.max(axis=1) + gains.min(axis=1)
    assert 0 < result.adversarial_risk <= np.mean(margins < 0)
    examples = np.asarray(result.adversarial_examples)[result.distances <= 1]
    assert (examples % 1 == 0).all()
    with pytest.raises(isoperim.InputError, match=r"gets fractions.* whole=.* categorical="):
        attack(session, tokens * 0.9, labels, **options)


def test_linear_export_of_ceiling_is_read_with_classifier_scores(tmp_path):
    frame = FRAME[["income", "town"]].astype({"income": float})
    frame.loc[:4, "income"] = np.nan
    options = {"metric": "linf", "eps": 0.1, "method": "linear", "effort": 0.01}
    classifier = isoperim.ceiling(frame, LABELS, **options).classifier
    classifier.export_onnx(tmp_path / "model.onnx")
    adapter = adapter_for(tmp_path / "model.onnx", allow_pickle=False)
    assert adapter.structure.encoded == {1: ["Lima", "Oslo", "Pune"]}
    network = adapter.parts(frame[:1])
    scores = network.values(network.received(frame))[-1].T
    np.testing.assert_allclose(scores, adapter.scores(frame), atol=1e-9)
