"""The model receives the dtypes and the spellings that its owner sends."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import torch
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from torch import nn
from xgboost import XGBClassifier

import isoperim
from isoperim import InputError
from isoperim.models import batches
from isoperim.models.presentation import learner_form

DTYPES = ["int8", "uint16", "Int16", "int32[pyarrow]", "bool", "float16", "float32", "Float64"]


def make_table(row_count=300):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": rng.integers(18, 70, row_count).astype("int16"),
            "visits": rng.integers(0, 12, row_count).astype("uint8"),
            "income": rng.normal(50, 10, row_count).astype("float32"),
        }
    )
    score = table @ [0.1, 0.5, 0.05] + rng.normal(0, 0.4, row_count)
    return table, (score > 9.5).to_numpy(int)


TABLE, LABELS = make_table()
# XGBoost splits at values of the data, so the scaler's last bit decides where those rows go.
BOOSTER = make_pipeline(StandardScaler(), XGBClassifier(n_estimators=10, max_depth=3, n_jobs=1))
BOOSTER.fit(TABLE, LABELS)


@pytest.mark.parametrize("source", ["frame", "parquet", "test"])
def test_audit_preserves_column_dtypes(attack, source, tmp_path):
    table = pd.DataFrame({dtype: pd.Series([0, 1, 1, 0], dtype=dtype) for dtype in DTYPES})
    received = set()

    def predict(frame):
        received.add(tuple(map(str, frame.dtypes)))
        return frame["float32"].to_numpy() > 0.5

    labels, bounds = [0, 1, 1, 0], (0, 100)
    table.to_parquet(path := tmp_path / "rows.parquet")
    data, test = {"frame": (table, None), "parquet": (path, None)}.get(
        source, (table.astype(dict.fromkeys(DTYPES[:4], float)), (table, labels))
    )
    options = {"columns": DTYPES, "whole": DTYPES[:5], "bounds": bounds, "effort": 0.1}
    result = attack(predict, data, labels, test=test, metric="linf", eps=0.6, **options)
    assert received == {tuple(DTYPES)} and result.adversarial_risk == 1


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_audit_preserves_array_dtype(attack, dtype):
    rows, received = np.array([[1, 2], [5, 9]], dtype), set()

    def predict(batch):
        received.add(batch.dtype.name)
        return batch[:, 0] > 3

    result = attack(predict, rows, [0, 1], metric="linf", eps=2, whole=True, bounds=(0, 9))
    assert received == {dtype} and result.distances.tolist() == [3, 2]


def test_audit_falls_back_to_floats_if_integers_fail(attack):
    def predict(batch):
        batch /= 2
        return batch[:, 0] > 1.5

    result = attack(predict, np.array([[1, 2], [5, 9]]), [0, 1], metric="linf", eps=2)
    np.testing.assert_allclose(result.distances, 2, rtol=1e-2)


def test_certificate_is_exact_in_narrow_dtypes(attack):
    labels = BOOSTER.predict(TABLE)
    assert (BOOSTER.predict(TABLE.astype(float)) != labels).any()
    result = attack(BOOSTER, TABLE, labels, metric="linf", eps=1, budget={"age": 1})
    is_vulnerable = np.any(
        [BOOSTER.predict(TABLE.assign(age=TABLE.age + step)) != labels for step in (-1, 1)], axis=0
    )
    assert result.risk == 0 and result.exact
    np.testing.assert_array_equal(result.certified_distances <= 1, is_vulnerable)


def test_certificate_covers_fractions_and_integer_dtype(attack):
    labels = BOOSTER.predict(TABLE)
    result = attack(BOOSTER, TABLE, labels, metric="linf", eps=1, budget={"age": 1}, whole=False)
    ages = [TABLE.age + step for step in (-1, 1, -1.0, -1e-3, 1e-3, 1.0)]
    is_vulnerable = np.any([BOOSTER.predict(TABLE.assign(age=age)) != labels for age in ages], 0)
    np.testing.assert_array_equal(result.certified_distances <= 1, is_vulnerable)


def test_certificate_covers_values_beyond_dtype_range(attack):
    rows = pd.DataFrame({"visits": np.arange(-20, 20) // 2, "income": np.zeros(40)})
    model = make_pipeline(StandardScaler(), XGBClassifier(n_estimators=3, n_jobs=1))
    model.fit(rows, rows.visits < -2)
    audited = rows[20:26].astype({"visits": "uint8", "income": "float32"})
    result = attack(model, audited, np.zeros(6, int), metric="linf", eps=1, budget={"visits": 4})
    assert (4 * result.distances).tolist() == [3, 3, 4, 4, 5, 5] and result.exact


def test_half_precision_examples_are_representable_and_certificates_hold(attack):
    rows = TABLE.astype("float16")
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, LABELS)
    labels = model.predict(rows)
    result = attack(model, rows, labels, metric="linf", eps=0.5, whole=False)
    examples = result.adversarial_examples
    assert (examples.dtypes == "float16").all() and (model.predict(examples) != labels).all()
    for signs in product((-0.5, 0.5), repeat=3):
        is_changed = model.predict((rows + np.array(signs)).astype("float16")) != labels
        assert (result.certified_distances[is_changed] <= 0.5).all()
    assert result.certified_risk < result.adversarial_risk + 0.15


def test_reference_mismatch_prevents_certificates_or_is_rejected(attack, monkeypatch):
    monkeypatch.setattr(batches, "_cast", lambda values, dtype_name: values)
    options = {"metric": "linf", "eps": 1, "budget": {"income": 1}, "effort": 0.1}
    has_same_label = BOOSTER.predict(TABLE.astype(float)) == BOOSTER.predict(TABLE)
    result = attack(BOOSTER, TABLE[has_same_label], LABELS[has_same_label], **options)
    assert result.certified_risk is None and "rows as given" in result.settings.unproved
    with pytest.raises(InputError, match=f"labels row {has_same_label.argmin()} otherwise"):
        attack(BOOSTER, TABLE, LABELS, **options)


@pytest.mark.parametrize(
    "convert", [polars.from_pandas, pyarrow.table, pd.DataFrame.convert_dtypes]
)
@pytest.mark.parametrize("has_names", [True, False])
def test_certificate_is_exact_for_other_frame_types(attack, convert, has_names):
    model = clone(BOOSTER).fit(convert(TABLE) if has_names else TABLE.to_numpy(float), LABELS)
    with warnings.catch_warnings(action="ignore"):  # The model may have no feature names.
        variants = (TABLE.assign(age=TABLE.age + step) for step in (0, -1, 1))
        labels, *neighbours = (model.predict(convert(variant)) for variant in variants)
    result = attack(model, convert(TABLE), labels, metric="linf", eps=1, budget={"age": 1})
    assert result.risk == 0
    np.testing.assert_array_equal(result.certified_distances <= 1, (neighbours != labels).any(0))


def test_integer_frame_is_not_sent_as_integer_array(attack):
    """LightGBM casts an integer array to float32, and a frame to float64."""
    rows = pd.DataFrame({"time": 1_700_000_000 + np.arange(60), "count": np.arange(60) % 3})
    labels = (np.arange(60) >= 30).astype(int)
    model = LGBMClassifier(n_estimators=2, verbose=-1, n_jobs=1).fit(rows.to_numpy(float), labels)
    result = attack(model, rows, labels, metric="linf", eps=1, budget={"time": 5})
    assert result.risk == 0 and result.certified_risk == result.adversarial_risk == 10 / 60


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_token_indices_reach_embedding_as_integers(attack, precision):
    embedding = nn.Embedding.from_pretrained(torch.eye(2)[(torch.arange(1000) == 301).long()])
    model = nn.Sequential(embedding, nn.Flatten()).to(precision)
    tokens, options = np.array([[300], [303], [301]]), {"metric": "linf", "bounds": (298, 304)}
    result = attack(model, tokens, [0, 0, 1], eps=1, whole=True, **options)
    assert result.distances[[0, 2]].tolist() == [1, 1] and result.distances[1] >= 2
    with pytest.raises(InputError, match="integer indices, so give whole="):
        attack(model, tokens, [0, 0, 1], eps=1, **options)


def test_learner_form_preserves_column_dtypes():
    form = learner_form(BOOSTER, dataset := isoperim.read(TABLE), TABLE)
    pd.testing.assert_frame_equal(form(dataset.rows), TABLE)


@pytest.mark.parametrize(
    ("training_value", "audited_value", "expected_risk"),
    [(None, None, 0), (np.nan, None, 1), (None, np.nan, 1), ("z", "z ", 1), ("7", 7, 1)],
)
@pytest.mark.parametrize("source", ["frame", "read", "test"])
def test_audit_sends_category_cells_unchanged(
    attack, training_value, audited_value, expected_risk, source
):
    """The label is 1 where the cell is `training_value`, and unknown values give 0."""

    def make_frame(cells):
        return pd.DataFrame(
            {"x": np.arange(len(cells)) % 2 / 3, "c": pd.Series(cells, dtype=object)}
        )

    training, labels = make_frame(["a", "b", training_value] * 4), [0, 0, 1] * 4
    encoder = OneHotEncoder(handle_unknown="ignore")
    steps = make_column_transformer((encoder, ["c"]), remainder="passthrough")
    model = make_pipeline(steps, DecisionTreeClassifier()).fit(training, labels)
    rows, row_labels = make_frame(["a", audited_value]), [0, 1]
    data, options = {
        "frame": ((rows, row_labels), {"categorical": "c"}),
        "read": ((isoperim.read(rows, row_labels, categorical="c"),), {}),
        "test": ((training, labels), {"test": (rows, row_labels)}),
    }[source]
    result = attack(model, *data, **options)
    assert result.risk == result.certified_risk == expected_risk / 2


def test_audit_accepts_boolean_categorical(attack):
    rows = pd.DataFrame({"x": np.arange(8) / 9, "flag": pd.Categorical([True, False] * 4)})
    steps = make_column_transformer((OneHotEncoder(), ["flag"]), remainder="passthrough")
    model = make_pipeline(steps, DecisionTreeClassifier()).fit(rows, labels := [1, 0] * 4)
    result = attack(model, rows, labels, metric="linf", eps=1, budget={"flag": 1})
    assert (result.risk, result.adversarial_risk, result.exact) == (0, 1, True)


def fit_town_model(handle_unknown, town_weight=6):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=90), "town": rng.choice(["Bern", "Oslo"], 90)})
    labels = (table.x + 6 * (table.town == "Oslo") > 3).to_numpy(int)
    encoder = OneHotEncoder(handle_unknown=handle_unknown)
    steps = make_column_transformer((encoder, ["town"]), remainder="passthrough")
    model = make_pipeline(steps, LogisticRegression()).fit(table, labels)
    model[-1].coef_[0, :2], model[-1].intercept_[0] = (0, town_weight), -3
    return model, table, labels


def misspell_town(table, spelling):
    indices = table.index[table.town == "Oslo"][:5]
    return table.assign(town=table.town.mask(table.index.isin(indices), spelling))


@pytest.mark.parametrize("spelling", ["oslo", "Oslo "])
def test_audit_rejects_spelling_that_changes_outputs(attack, spelling, tmp_path):
    model, table, labels = fit_town_model("ignore")
    rows = misspell_town(table, spelling)
    rows.assign(label=labels).to_csv(path := tmp_path / "rows.csv", index=False)
    with pytest.raises(InputError, match=f"{spelling!r}.*verbatim"):
        attack(model, path)
    as_written, as_merged = (np.mean(model.predict(data) != labels) for data in (rows, table))
    assert attack(model, path, verbatim=True).risk == attack(model, rows, labels).risk == as_written
    assert attack(model, path, verbatim=False).risk == as_merged < as_written


@pytest.mark.parametrize(("handle_unknown", "town_weight"), [("error", 6), ("ignore", 0)])
def test_spellings_merge_if_only_one_reading_is_possible(
    attack, handle_unknown, town_weight, tmp_path
):
    model, table, labels = fit_town_model(handle_unknown, town_weight)
    path = tmp_path / "rows.csv"
    misspell_town(table, "OSLO").assign(label=labels).to_csv(path, index=False)
    expected = attack(model, table, labels).distances
    np.testing.assert_allclose(attack(model, path).distances, expected, rtol=1e-6)
