"""Real tables with their deployed models, and the answers that their owners need."""

import json
import shlex

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skl2onnx
import xgboost
from grids import ORDERS, TOWNS, Grid, framed
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import isoperim
from isoperim import InputError
from isoperim.cli.main import main

STD = {"metric": "linf", "budget": "std", "eps": 0.5}


def customers(count=300):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "customer": [f"{n * 7919 % 10007:05}-QX" for n in range(count)],
            "balance": rng.normal(50, 20, count).round(2),
            "products": rng.integers(1, 5, count),
            "age": rng.integers(18, 80, count),
            "town": rng.choice(["Oslo", "Lima", "Pune"], count),
        }
    )
    merit = table["balance"] / 10 + table["products"] + 2 * (table["town"] == "Lima")
    table.loc[::13, "balance"] = np.nan
    return table.assign(label=np.where(merit + rng.normal(size=count) > 10.5, "left", "stayed"))


TABLE = customers()
ROWS, LABELS = TABLE.drop(columns=["customer", "label"]), TABLE["label"]
CODES = (LABELS == "stayed").astype(int)


def one_hot(last, numbers=None):
    numbers = numbers or make_pipeline(SimpleImputer(), StandardScaler())
    texts = OneHotEncoder(handle_unknown="ignore")
    steps = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (texts, make_column_selector(dtype_exclude="number")),
    )
    return make_pipeline(steps, last)


LOGISTIC = one_hot(LogisticRegression()).fit(ROWS, LABELS)


def native(frame):
    return frame.astype({"town": pd.CategoricalDtype(["Lima", "Oslo", "Pune"])})


def saved_xgboost(path):
    model = xgboost.XGBClassifier(n_estimators=8, enable_categorical=True).fit(native(ROWS), CODES)
    model.save_model(path)
    return lambda frame: model.predict(native(frame))


def saved_lightgbm(path):
    model = lightgbm.LGBMClassifier(n_estimators=20, min_data_per_group=5, verbose=-1)
    model.fit(native(ROWS), CODES).booster_.save_model(path)
    return lambda frame: model.predict(native(frame))


def saved_catboost(path):
    model = catboost.CatBoostClassifier(
        30, cat_features=["town"], verbose=0, allow_writing_files=False
    )
    model.fit(ROWS, CODES).save_model(path)
    return model.predict


def saved_onnx(path):
    steps = make_column_transformer(
        (SimpleImputer(), ["balance"]),
        (StandardScaler(), ["products", "age"]),
        (OneHotEncoder(), ["town"]),
    )
    model = make_pipeline(steps, LogisticRegression(max_iter=999)).fit(ROWS, CODES)
    kinds = FloatTensorType, Int64TensorType, Int64TensorType, StringTensorType
    types = [(name, kind([None, 1])) for name, kind in zip(ROWS, kinds, strict=True)]
    path.write_bytes(skl2onnx.convert_sklearn(model, initial_types=types).SerializeToString())
    return lambda frame: (model.decision_function(frame) > 0).astype(int)


def saved_pickle(path):
    joblib.dump(model := one_hot(LogisticRegression()).fit(ROWS, CODES), path)
    return model.predict


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("m.json", saved_xgboost),
        ("m.ubj", saved_xgboost),
        ("m.txt", saved_lightgbm),
        ("m.cbm", saved_catboost),
        ("m.onnx", saved_onnx),
        ("m.joblib", saved_pickle),
    ],
)
def test_a_saved_model_is_audited_from_a_csv_file_the_first_time(name, save, tmp_path, capsys):
    predict = save(tmp_path / name)
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    options = "--metric linf --budget std --eps 0.5 --effort 0.2 --json --allow-pickle-to-run-code"
    files = [
        str(tmp_path / "t.csv"),
        "--model",
        str(tmp_path / name),
        "--save",
        str(tmp_path / "r.npz"),
    ]
    assert main(["audit", *files, *options.split()]) == 0
    [figures] = json.loads(capsys.readouterr().out)["results"]
    assert figures["risk"] == pytest.approx(np.mean(predict(ROWS) != CODES))
    assert figures["adversarial_risk"] > figures["risk"] + 0.05

    result = isoperim.load(tmp_path / "r.npz")
    result.adversarial_examples.to_csv(tmp_path / "examples.csv", index=False)
    examples, near = pd.read_csv(tmp_path / "examples.csv"), result.distances <= 0.5
    assert (predict(examples) != CODES)[near].mean() >= (0.5 if name == "m.onnx" else 1)
    assert examples["town"].equals(ROWS["town"]) and examples.isna().equals(ROWS.isna())
    assert (examples[["products", "age"]] % 1 == 0).all(axis=None)
    numbers = ROWS.columns[:3]
    sizes = ((examples[numbers] - ROWS[numbers]).abs() / ROWS[numbers].std(ddof=0)).max(axis=1)
    assert (sizes[near] <= 0.5 + 1e-6).all()


@pytest.mark.parametrize("metric", ORDERS)
@pytest.mark.parametrize("seed", range(6))
def test_a_linear_model_is_solved_on_whole_numbers_and_categories(attack, metric, seed):
    grid = Grid(seed, metric, classes=2 + seed // 4)
    model = one_hot(LogisticRegression()).fit(grid.frame, grid.labels)
    outcome = attack(model, grid.frame, grid.labels, **grid.threat).prediction_change
    truth = grid.distances(lambda rows: model.predict(framed(rows)))
    np.testing.assert_allclose(outcome.distances, truth, rtol=1e-9)
    assert outcome.exact.all()


@pytest.mark.parametrize("metric", ORDERS)
@pytest.mark.parametrize("answer", ["predict", "predict_proba"])
def test_a_search_obeys_every_constraint_and_comes_near(attack, metric, answer):
    grid = Grid(5, metric)
    model = xgboost.XGBClassifier(n_estimators=8, min_child_weight=0, n_jobs=1).fit(
        grid.rows, grid.labels
    )

    def function(frame):
        return getattr(model, answer)(np.c_[frame.iloc[:, :3], TOWNS.searchsorted(frame["town"])])

    found = attack(function, grid.frame, grid.labels, **grid.threat).prediction_change
    truth = grid.distances(model.predict)
    assert (found.distances >= truth - 1e-9).all()
    assert np.isclose(found.distances, truth).mean() >= 0.9


def test_whole_numbers_stay_whole_in_a_table_unless_asked_otherwise(attack):
    whole, loose = (attack(LOGISTIC, TABLE, whole=own, **STD) for own in (None, False))
    assert (loose.adversarial_examples["products"] % 1 != 0).any()
    assert whole.adversarial_risk < loose.adversarial_risk
    text = " ".join(str(whole).split())
    assert (
        "Whole numbers: products, age" in text
        and "Cannot move at eps 0.5, since one step costs more: products" in text
    )


def test_a_one_hot_group_changes_as_its_category_would(attack):
    dummies = pd.get_dummies(ROWS.fillna(50))
    model = LogisticRegression(max_iter=999).fit(dummies, LABELS)
    threat = {"metric": "l2", "eps": 1, "budget": {"balance": 10, "town": 1}}
    found = attack(model, dummies, LABELS, **threat)
    towns = found.adversarial_examples.filter(like="town")
    assert (towns.sum(axis=1) == 1).all() and (towns != dummies.filter(like="town")).any(axis=None)
    worths, gaps = model.coef_[0], model.decision_function(dummies)
    shifts = worths[3:] - (dummies.to_numpy(float)[:, 3:] @ worths[3:])[:, None]
    rests = np.maximum(np.sign(gaps)[:, None] * (gaps[:, None] + shifts), 0) / abs(10 * worths[0])
    truth = np.hypot(rests, shifts != 0).min(axis=1)
    np.testing.assert_allclose(found.prediction_change.distances, truth, rtol=1e-4)


def test_an_identifier_that_the_model_uses_reaches_it_and_is_fixed_for_the_floor():
    rows = TABLE.drop(columns="label")
    model = one_hot(LogisticRegression(alpha=1e-06, max_iter=999)).fit(rows, LABELS)
    result = isoperim.audit(model, TABLE, effort=0.1, **STD)
    assert result.risk == 0 == result.floor.loss < isoperim.floor(TABLE, **STD).loss
    assert result.adversarial_examples["customer"].tolist() == rows["customer"].tolist()


@pytest.mark.parametrize("threshold", [0.2, 0.9])
def test_a_threshold_moves_the_decision(attack, threshold):
    result = attack(LOGISTIC, TABLE, threshold=threshold, **STD)
    assert result.risk == np.mean((LOGISTIC.predict_proba(ROWS)[:, 1] >= threshold) != CODES)
    chances = LOGISTIC.predict_proba(result.adversarial_examples)[:, 1]
    assert ((chances >= threshold) != CODES)[np.isfinite(result.distances)].all()
    assert result.errors.exact.all()


def test_classes_are_reported_apart_and_can_weigh_the_same():
    plain, balanced = (
        isoperim.audit(LOGISTIC, TABLE, balanced=b, effort=0.1, **STD) for b in (False, True)
    )
    classes, wrong = plain.by_class(), LOGISTIC.predict(ROWS) != LABELS
    for label, own in classes.items():
        assert (own.rows, own.risk) == ((label == LABELS).sum(), wrong[label == LABELS].mean())
    assert "By class" in str(plain)
    assert balanced.adversarial_risk == pytest.approx(
        np.mean([c.adversarial_risk for c in classes.values()])
    )
    assert (
        balanced.floor.loss == isoperim.floor(TABLE, balanced=True, **STD).loss > plain.floor.loss
    )


def test_one_class_can_be_audited_and_has_no_limits(tmp_path):
    result = isoperim.audit(LOGISTIC, TABLE, source="left", target="stayed", **STD)
    own = isoperim.audit(LOGISTIC, TABLE, limits=False, **STD).by_class()["left"]
    assert (len(result.rows), result.adversarial_risk) == (own.rows, own.adversarial_risk)
    assert result.floor is result.measure is None
    assert result.target_label.already.mean() == own.risk
    joblib.dump(LOGISTIC, tmp_path / "m.joblib")
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    command = [
        "audit",
        str(tmp_path / "t.csv"),
        "--model",
        str(tmp_path / "m.joblib"),
        "--no-limits",
    ]
    command += shlex.split(
        "--metric linf --budget std --eps 0.5 --allow-pickle-to-run-code --fail-above 0.5"
    )
    assert (main(command), main([*command, "--source", "left"])) == (0, 1)


def test_examples_show_the_cells_that_they_change(attack):
    result = attack(LOGISTIC, TABLE, show_rows=True, **STD)
    assert result.exploited_features(1) == ["balance"]
    assert result.shown_examples
    for one in result.to_dict()["examples"]:
        for name, (before, after) in one["changes"].items():
            assert (
                before
                == ROWS[name][one["row"]]
                != after
                == result.adversarial_examples[name][one["row"]]
            )


def test_labels_that_the_model_does_not_know_can_be_mapped(attack):
    risk = attack(LOGISTIC, TABLE, **STD).risk
    assert attack(LOGISTIC, ROWS, LABELS + ".", **STD).risk == risk
    renamed = LABELS.map({"left": "gone", "stayed": "here"})
    with pytest.raises(InputError, match="--map-label"):
        attack(LOGISTIC, ROWS, renamed, **STD)
    assert (
        attack(LOGISTIC, ROWS, renamed, classes={"gone": "left", "here": "stayed"}, **STD).risk
        == risk
    )


@pytest.mark.parametrize("metric", ["linf", "l2", "l1"])
def test_a_witness_is_lipschitz_with_gaps_and_priced_categories(metric):
    budget = {"balance": 10, "products": 1, "age": 9, "town": 2}
    data = isoperim.read(TABLE)
    result = isoperim.measure(data, metric=metric, eps=0.5, risk=0.2, budget=budget, effort=0.2)
    rows = data.rows[np.random.default_rng(0).integers(300, size=3000)]
    for feature in range(4):
        moved = rows.copy()
        moved[:, feature] = (rows[:, feature] + 2) % 3 if feature == 3 else rows[:, feature] + 1
        cost = 1 / list(budget.values())[feature]
        assert np.abs(result.witness(moved) - result.witness(rows)).max() <= cost * (1 + 1e-5)


def test_poison_takes_a_table_with_gaps_and_text():
    result = isoperim.poison(
        one_hot(LogisticRegression()), TABLE, train_size=40, rank=1, trials=2, draws=20
    )
    assert result.attacks[0].success_rate > 0


@pytest.mark.parametrize("other", ["Oslo ", "OSLO", "None"])
@pytest.mark.parametrize("opaque", [False, True])
def test_a_model_gets_the_spellings_that_pandas_gave_it(attack, tmp_path, other, opaque):
    TABLE.drop(columns="customer").replace("Lima", other).to_csv(
        path := tmp_path / "t.csv", index=False
    )
    rows = pd.read_csv(path, keep_default_na=not opaque, na_values=[""]).drop(columns="label")
    model = one_hot(LogisticRegression()).fit(rows, LABELS)
    result = attack((lambda own: model.predict(own)) if opaque else model, path, effort=0.01, **STD)
    assert result.risk == np.mean(model.predict(rows) != LABELS)


def test_a_model_that_fails_on_gaps_is_told_where_they_are(attack):
    model = one_hot(LogisticRegression(), StandardScaler()).fit(ROWS.fillna(0), LABELS)
    with pytest.raises(InputError, match="missing cells in balance"):
        attack(model, TABLE, **STD)
