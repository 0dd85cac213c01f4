"""The XGBoost and LightGBM readers against each library's own predictions."""

import json
from itertools import product

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline

from isoperim.models.adapters.boosters import booster_categories, read_booster_categories
from isoperim.models.forests.of_lightgbm import of_lightgbm
from isoperim.models.forests.of_xgboost import of_xgboost
from isoperim.models.structure import Opaque

CITIES, GRADES, CODES = ["東京", "Bern", "Zürich", "Åre"], ["low", "mid", "high"], [0, 3, 7]
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "amount": RNG.integers(10, 20, 300),
        "city": pd.Categorical(RNG.choice(CITIES, 300), CITIES),
        "grade": pd.Categorical(RNG.choice(GRADES, 300), GRADES, ordered=True),
        "code": RNG.choice(CODES, 300),
    }
)
LABELS = np.int64(
    FRAME.amount + 3 * (FRAME.city == "Zürich") + FRAME.grade.cat.codes + 2 * (FRAME.code == 3) > 17
)
ARRAY = FRAME[["amount", "code"]].to_numpy()


def make_xgboost(**parameters):
    return xgboost.XGBClassifier(**{"n_estimators": 5, "max_depth": 4, "n_jobs": 1} | parameters)


def make_lightgbm(**parameters):
    defaults = {"n_estimators": 5, "learning_rate": 0.5, "min_child_samples": 3, "num_leaves": 12}
    return lightgbm.LGBMClassifier(
        **defaults | parameters, min_data_per_group=1, n_jobs=1, verbose=-1
    )


def evaluate_ensemble(ensemble, batch):
    """The second class's score, by walking the extracted trees in plain Python."""
    rows = ensemble.compared(ensemble.received(batch, np.arange(batch.shape[1]), True)[0])
    scores = np.full(len(rows), ensemble.offsets[1])
    for (index, row), tree in product(enumerate(rows), ensemble.trees):
        node = 0
        while tree.children[node, 0] >= 0:
            value = row[tree.inputs[node]]
            if np.isnan(value):
                is_left = tree.missing_left[node]
            elif node in tree.sets:
                is_left = value >= 0 and int(value) in tree.sets[node]
            else:
                is_left = value <= tree.thresholds[node]
            node = tree.children[node, 0 if is_left else 1]
        scores[index] += tree.values[node, 0]
    return scores


def assert_same_margins(model, batch):
    if isinstance(model, xgboost.XGBClassifier):
        ensemble, expected = of_xgboost(model), model.predict(batch, output_margin=True)
    else:
        ensemble, expected = of_lightgbm(model), model.predict(batch, raw_score=True)
    np.testing.assert_allclose(evaluate_ensemble(ensemble, batch), expected, atol=1e-5)


@pytest.mark.parametrize("make_model", [make_xgboost, make_lightgbm])
@pytest.mark.parametrize("source", ["frame", "csv"])
def test_audit_is_exact_for_non_ascii_and_ordered_categories(attack, tmp_path, make_model, source):
    model, rows, labels = make_model().fit(FRAME, LABELS), FRAME[:40], LABELS[:40]
    expected = np.any(
        [
            model.predict(
                rows.assign(
                    amount=rows.amount + change,
                    city=pd.Categorical([city] * len(rows), CITIES),
                )
            )
            != labels
            for change, city in product((-1, 0, 1), CITIES)
        ],
        axis=0,
    )
    options = {"metric": "linf", "eps": 1, "budget": {"amount": 1, "city": 1}, "whole": True}
    if source == "csv":
        rows.assign(label=labels).to_csv(tmp_path / "rows.csv", index=False)
        result = attack(model, tmp_path / "rows.csv", label="label", **options)
    else:
        reordered = rows.assign(city=rows.city.cat.reorder_categories(sorted(CITIES)))
        result = attack(model, reordered, labels, **options)
    assert 0 < expected.mean() < 1
    np.testing.assert_array_equal(result.certified_distances <= 1, expected)


def test_booster_categories_lists_named_and_integer_coded_values():
    named = {1: CITIES, 2: GRADES}
    assert booster_categories(make_xgboost().fit(FRAME, LABELS)) == (named, True)
    assert booster_categories(make_lightgbm().fit(FRAME, LABELS)) == (named, True)
    mixed = make_lightgbm().fit(FRAME, LABELS, categorical_feature=["city", "code"])
    assert read_booster_categories(mixed) == (named | {3: CODES}, {1, 2})
    coded = make_lightgbm().fit(ARRAY, LABELS, categorical_feature=[1])
    assert booster_categories(coded) == ({1: CODES}, False)
    codes = np.arange(300) % 3
    coded = make_xgboost(feature_types=["c"]).fit(codes[:, None], codes == 1)
    assert booster_categories(coded) == ({0: [0, 1]}, False)


def test_booster_categories_keeps_xgboost_integer_dtype():
    frame = FRAME[["code"]].astype("int16").astype("category")
    categories = pd.Index(booster_categories(make_xgboost().fit(frame, LABELS))[0][0])
    assert categories.dtype == np.int16 and categories.tolist() == CODES


def test_ambiguous_lightgbm_column_is_identified_by_observed_values():
    frame = FRAME[["grade", "code"]].assign(code=FRAME.code % 3)
    model = make_lightgbm().fit(frame, LABELS)
    assert read_booster_categories(model) == ({}, set())
    assert read_booster_categories(model, {0: ["mid"]}) == ({0: GRADES}, {0})
    assert_same_margins(model, frame[:30])
    with pytest.raises(Opaque, match="categories of grade"):
        assert_same_margins(model, frame.assign(grade=frame.grade.cat.remove_categories("low")))


def test_readers_route_unseen_negative_and_missing_codes():
    batch = np.array(list(product((14, 15, 16), (*CODES, -1, -0.5, 3.5, 2, 99, 1e10, np.nan))))
    labels = (ARRAY[:, 0] + 3 * (ARRAY[:, 1] == 0) - 2 * (ARRAY[:, 1] == 3)) > 16
    assert_same_margins(make_xgboost(feature_types=["q", "c"]).fit(ARRAY, labels), batch)
    assert_same_margins(make_lightgbm().fit(ARRAY, labels, categorical_feature=[1]), batch)


def test_readers_use_frame_codes_when_model_stores_no_categories():
    frame = pd.DataFrame(ARRAY[:40]).astype({1: "category"})
    assert_same_margins(make_xgboost().fit(ARRAY, LABELS), frame)
    assert_same_margins(make_lightgbm().fit(ARRAY, LABELS), frame)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64", "float64", "longdouble", "object"])
def test_readers_reproduce_conversion_of_large_integers(dtype):
    rows = 2**30 + 9 * np.arange(60)[:, None]
    labels = np.arange(60) // 5 % 2
    model = make_lightgbm(min_data_in_bin=1).fit(rows.astype(float), labels)
    for predictor in (model, model.booster_, make_xgboost().fit(rows, labels)):
        assert_same_margins(predictor, rows.astype(dtype))
    for frame_dtype in ("int32", "Int64", "Float32"):
        assert_same_margins(model, pd.DataFrame(rows).astype(frame_dtype))


def test_lightgbm_reader_has_no_steps_for_small_thresholds():
    assert of_lightgbm(make_lightgbm().fit(ARRAY, LABELS)).steps == ()


def test_audit_covers_integer_cast_behind_pipeline(attack):
    frame = pd.DataFrame({"time": 2**30 + 9 * np.arange(60)})
    labels = np.arange(60) // 20 % 2
    passthrough = make_column_transformer(("passthrough", ["time"]))
    model = make_pipeline(passthrough, make_lightgbm(min_data_in_bin=1))
    model.fit(frame.astype(float), labels)
    predictions = [model.predict(frame + change) for change in range(-20, 21)]
    result = attack(model, frame, labels, metric="linf", eps=20, whole=True)
    expected = (predictions != labels).any(axis=0)
    np.testing.assert_array_equal(result.certified_distances <= 20, expected)


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize(
    "model",
    [
        make_lightgbm(sigmoid=2.345678912),
        make_lightgbm(boosting_type="dart", skip_drop=0, drop_rate=0.5),
        make_lightgbm(boosting_type="rf", subsample=0.6, subsample_freq=1, sigmoid=0.5),
        make_lightgbm(objective="cross_entropy"),
        make_xgboost(booster="dart", rate_drop=0.5),
        make_xgboost(base_score=0.9999, max_delta_step=9, learning_rate=0.3, min_child_weight=0),
        xgboost.XGBRFClassifier(n_estimators=4, n_jobs=1),
    ],
)
def test_audit_with_threshold_matches_enumeration(attack, model):
    rows, labels = ARRAY[:40].astype(float), LABELS[:40]
    model.fit(ARRAY, LABELS)
    predictions = [
        model.predict_proba(rows + change)[:, 1] >= 0.7 for change in product((-1, 0, 1), repeat=2)
    ]
    result = attack(model, rows, labels, metric="linf", eps=1, whole=True, threshold=0.7)
    assert result.certified_risk == (predictions != labels).any(axis=0).mean()


def test_lightgbm_reader_follows_early_stopping_and_unrounded_sigmoid():
    training = lightgbm.Dataset(ARRAY, LABELS)
    booster = lightgbm.train(
        {"objective": "binary", "sigmoid": 1.2345649, "verbose": -1, "num_threads": 1},
        training,
        valid_sets=[lightgbm.Dataset(ARRAY, 1 - LABELS, reference=training)],
        callbacks=[lightgbm.early_stopping(3, verbose=False)],
        keep_training_booster=True,
    )
    assert booster.best_iteration < booster.num_trees()
    scores = evaluate_ensemble(of_lightgbm(booster), ARRAY[:20])
    np.testing.assert_allclose(1 / (1 + np.exp(-scores)), booster.predict(ARRAY[:20]), rtol=1e-12)


def inject_field(document, path, value):
    *parents, name = path
    container = document
    for key in parents:
        container = container[key]
    container[name] = value
    return document


XGBOOST_FOREST = ("learner", "gradient_booster", "model")


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("save_raw", ("learner", "learner_model_param", "output_scale")),
        ("save_raw", (*XGBOOST_FOREST, "cats", "unknown_code")),
        ("save_raw", (*XGBOOST_FOREST, "trees", 1, "leaf_slopes")),
        ("save_raw", (*XGBOOST_FOREST, "trees", 1, "split_type")),
        ("save_config", ("learner", "generic_param", "prediction_mode")),
    ],
)
def test_xgboost_reader_rejects_unknown_field(monkeypatch, method, path):
    booster = make_xgboost().fit(ARRAY, LABELS).get_booster()
    content = booster.save_raw("json") if method == "save_raw" else booster.save_config()
    text = json.dumps(inject_field(json.loads(content), path, [2]))
    monkeypatch.setattr(booster, method, lambda *arguments: text)
    with pytest.raises(Opaque, match=path[-1]):
        of_xgboost(booster)


@pytest.mark.parametrize(
    "path",
    [
        ("output_scale",),
        ("version",),
        ("tree_info", 1, "tree_weight"),
        ("tree_info", 1, "tree_structure", "decision_type"),
        ("tree_info", 1, "tree_structure", "left_child", "soft_margin"),
    ],
)
def test_lightgbm_reader_rejects_unknown_field(monkeypatch, path):
    booster = make_lightgbm().fit(ARRAY, LABELS).booster_
    dump = inject_field(booster.dump_model(), path, "<")
    monkeypatch.setattr(booster, "dump_model", lambda **options: dump)
    with pytest.raises(Opaque, match=path[-1]):
        of_lightgbm(booster)


@pytest.mark.filterwarnings("ignore:(?s).*are not used")
def test_readers_accept_training_parameters_and_reject_others():
    training = {"feature_fraction": 0.9, "lambda_l2": 1, "silent": True, "pred_early_stop": False}
    assert_same_margins(make_lightgbm(**training).fit(ARRAY, LABELS), ARRAY[:9])
    training = {"eta": 0.2, "nthread": 1, "use_label_encoder": False}
    assert_same_margins(make_xgboost(**training).fit(ARRAY, LABELS), ARRAY[:9])
    for reader, make_model, name in (
        (of_lightgbm, make_lightgbm, "pred_early_stop"),
        (of_lightgbm, make_lightgbm, "output_scale"),
        (of_xgboost, make_xgboost, "output_scale"),
    ):
        with pytest.raises(Opaque, match=name):
            reader(make_model(**{name: True}).fit(ARRAY, LABELS))


@pytest.mark.parametrize("source", ["frame", "csv"])
@pytest.mark.parametrize(
    ("make_model", "dtype"),
    [
        (make_lightgbm, pd.CategoricalDtype(GRADES, ordered=True)),
        (make_xgboost, pd.CategoricalDtype(pd.Index(CODES, "int16"))),
    ],
)
def test_audit_searches_model_categories(attack, tmp_path, make_model, dtype, source):
    """To LightGBM, `flag` could hold the ordered codes too. XGBoost requires the int16 dtype."""
    codes, flags = np.arange(60) % 3, np.arange(60) % 2
    frame = pd.DataFrame({"flag": flags, "level": pd.Categorical.from_codes(codes, dtype=dtype)})
    model = make_model().fit(frame, codes == 2)
    rows = frame[codes < 2].assign(label=0)
    rows["level"] = rows.level.cat.remove_unused_categories()
    rows.to_csv(tmp_path / "rows.csv", index=False)
    data = tmp_path / "rows.csv" if source == "csv" else rows
    result = attack(model, data, label="label", metric="linf", eps=1, budget={"level": 1})
    assert (result.risk, result.adversarial_risk, result.certified_risk) == (0, 1, 1)
