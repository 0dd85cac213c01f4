"""Sums of trees against every cell, asked of the model itself."""

from itertools import product

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import skl2onnx
import xgboost
from grids import ORDERS, TOWNS, Grid, framed
from hypothesis import given, settings
from hypothesis import strategies as st
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import isoperim
from isoperim.proofs.trees import solver


def xgb(**options):
    return xgboost.XGBClassifier(
        **{"n_estimators": 8, "min_child_weight": 0, "n_jobs": 1} | options
    )


def lgb(**options):
    small = {"min_child_samples": 2, "min_data_in_bin": 1, "min_data_per_group": 1, "cat_smooth": 0}
    return lightgbm.LGBMClassifier(
        n_estimators=8, learning_rate=0.4, n_jobs=1, verbose=-1, **small, **options
    )


def histogram(**options):
    return HistGradientBoostingClassifier(
        max_iter=6, learning_rate=0.5, min_samples_leaf=2, **options
    )


def behind(last, *numbers, encoder=OneHotEncoder, **options):
    steps = (make_pipeline(*numbers) if numbers else "passthrough", [0, 1, 2]), (encoder(), [3])
    return make_pipeline(make_column_transformer(*steps, **options), last)


def native(frame):
    return frame.astype({"town": pd.CategoricalDtype(TOWNS)})


ON_TABLES = {
    "xgboost": xgb(enable_categorical=True, max_cat_to_onehot=1),
    "xgboost, sparse": behind(xgb(), sparse_threshold=1),
    "xgboost, dart": behind(xgb(rate_drop=0.3), StandardScaler()),
    "lightgbm": lgb(),
    "lightgbm, zero is missing": behind(lgb(zero_as_missing=True)),
    "lightgbm, no missing": behind(
        lgb(use_missing=False), StandardScaler(), encoder=OrdinalEncoder
    ),
    "histogram": histogram(),
    "boosting": behind(
        GradientBoostingClassifier(n_estimators=8, learning_rate=0.5),
        SimpleImputer(add_indicator=True),
    ),
    "forest": behind(RandomForestClassifier(6, random_state=0), MinMaxScaler(clip=True)),
    "extra trees": behind(ExtraTreesClassifier(7, max_depth=3, random_state=0), SimpleImputer()),
    "tree": behind(DecisionTreeClassifier(max_depth=4, random_state=0), encoder=OrdinalEncoder),
}


def assert_exact(result, truth, wrong):
    assert result.settings.proof == "trees", result.settings.unproved
    np.testing.assert_allclose(result.prediction_change.distances, truth, rtol=1e-6, atol=1e-8)
    assert (result.certified_distances <= np.where(wrong, 0, truth)).all()
    assert result.prediction_change.exact.mean() >= 0.9


# Each model gets every metric, and two or three classes, with and without missing cells.
GRID_SETTINGS = list(enumerate([*ORDERS, "l2", "linf", "l0", "l1"]))
GRID_CASES = [
    (name, *GRID_SETTINGS[seed])
    for index, name in enumerate(ON_TABLES)
    for seed in ((0, 1, 6, 7), (2, 3, 4, 5))[index % 2]
]


@pytest.mark.parametrize(("name", "seed", "metric"), GRID_CASES)
def test_gaps_categories_and_constraints_match_every_point(attack, name, seed, metric):
    grid = Grid(seed, metric, count=40, classes=2 + seed // 5)
    model = clone(ON_TABLES[name]).fit(native(grid.frame), grid.labels)
    result = attack(model, grid.frame, grid.labels, eps=1, **grid.threat)
    truth = grid.distances(lambda rows: model.predict(native(framed(rows))))
    wrong = model.predict(native(grid.frame)) != grid.labels
    assert_exact(result, truth, wrong)
    assert result.certified_risk >= np.mean(wrong | (truth <= 1)) == result.adversarial_risk


def by_cells(predict, rows, axes, metric):
    """Distances to another answer, among the points whose values are the row's or on `axes`."""
    found = []
    for row, own in zip(rows, predict(rows), strict=True):
        points = np.array(
            list(
                product(
                    *[np.r_[x, axis] if x == x else [x] for x, axis in zip(row, axes, strict=True)]
                )
            )
        )
        changes = np.nan_to_num(points - row)[predict(points) != own]
        found.append(np.linalg.norm(changes, ORDERS[metric], axis=1).min(initial=np.inf))
    return np.array(found)


def both_sides(cuts):
    """The float64 values round each cut, and round where float32 rounds to its neighbours."""
    cuts = np.unique(np.asarray(cuts, float))
    cuts = cuts[np.abs(cuts) < 1e38]
    single = cuts.astype(np.float32)
    halves = [
        (single.astype(float) + np.nextafter(single, np.float32(far))) / 2
        for far in (-np.inf, np.inf)
    ]
    edges = np.concatenate([cuts, *halves])
    return np.unique([edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)])


def cuts_of(model, feature):
    if isinstance(model, xgboost.XGBClassifier):
        table = model.get_booster().trees_to_dataframe()
        return table["Split"][table["Feature"] == f"f{feature}"].astype(np.float32)
    if isinstance(model, lightgbm.LGBMClassifier):
        table = model.booster_.trees_to_dataframe()
        return table["threshold"][table["split_feature"] == f"Column_{feature}"]
    return np.concatenate([own.tree_.threshold[own.tree_.feature == feature] for own in model])


@pytest.mark.filterwarnings("ignore:X does not have valid")
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 999),
    model=st.sampled_from([xgb(), lgb(), RandomForestClassifier(4, random_state=0)]),
    metric=st.sampled_from(list(ORDERS)),
    place=st.sampled_from([(0, 1), (0, 1e-12), (1.7e9, 100), (-1e30, 1e24), (0.1, 1e-8)]),
    threshold=st.sampled_from([None, 0.25, 0.5, 0.9]),
)
def test_no_certificate_is_false_with_ties_gaps_and_huge_values(
    seed, model, metric, place, threshold
):
    rng = np.random.default_rng(seed)
    rows, labels = place[0] + place[1] * rng.integers(-3, 4, (24, 2)), rng.permutation(24) % 2
    rows = np.where(rng.random(rows.shape) < 0.1, np.nan, rows)
    model = clone(model).fit(rows, labels)

    def predict(points):
        return (
            model.predict_proba(points)[:, 1] >= threshold if threshold else model.predict(points)
        )

    result = isoperim.audit(
        model,
        rows,
        labels,
        metric=metric,
        eps=place[1],
        threshold=threshold,
        limits=False,
        effort=0.1,
    )
    truth = by_cells(predict, rows, [both_sides(cuts_of(model, n)) for n in range(2)], metric)
    assert result.settings.proof == "trees", result.settings.unproved
    assert (result.certified_distances <= truth).all()
    found = result.prediction_change
    np.testing.assert_allclose(
        found.distances[found.exact], truth[found.exact], rtol=1e-4, atol=1e-8 * place[1]
    )
    assert found.exact.mean() > 0.5


@pytest.mark.parametrize("metric", ORDERS)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "last",
    [
        RandomForestClassifier(7, random_state=0),
        GradientBoostingClassifier(n_estimators=8, learning_rate=0.5),
    ],
)
def test_an_onnx_pipeline_matches_every_point(attack, metric, classes, last):
    grid = Grid(1, metric, count=40, classes=classes)
    model = behind(clone(last), SimpleImputer(), StandardScaler()).fit(grid.frame, grid.labels)
    types = [(name, FloatTensorType([None, 1])) for name in "abc"] + [
        ("town", StringTensorType([None, 1]))
    ]
    session = onnxruntime.InferenceSession(
        skl2onnx.convert_sklearn(model, initial_types=types).SerializeToString()
    )

    def predict(rows):
        feed = {name: np.float32(rows[:, [n]]) for n, name in enumerate("abc")}
        return session.run(None, feed | {"town": TOWNS[rows[:, [3]].astype(int)]})[0]

    result, truth = (
        attack(session, grid.frame, grid.labels, eps=1, **grid.threat),
        grid.distances(predict),
    )
    assert result.settings.proof == "trees", result.settings.unproved
    assert (result.certified_distances <= truth).all()
    exact = result.prediction_change.exact
    np.testing.assert_allclose(result.prediction_change.distances[exact], truth[exact])
    assert exact.mean() > 0.7


@pytest.mark.parametrize("classes", [2, 3])
def test_a_target_is_exact_where_it_says_so(attack, classes):
    grid = Grid(2, "l1", count=40, classes=classes)
    model = behind(xgb()).fit(grid.frame, grid.labels)
    found = attack(model, grid.frame, grid.labels, target=1, **grid.threat).target_label
    truth = grid.distances(lambda rows: model.predict(framed(rows)), target=1)
    np.testing.assert_allclose(found.distances[found.exact], truth[found.exact])
    assert found.exact.mean() > (0.99 if classes == 2 else 0.5)


def test_native_boosters_and_early_stopping_are_read_as_they_predict(attack, blobs):
    rows, labels = blobs(2, count=120)
    stopped = xgb(n_estimators=60, early_stopping_rounds=3)
    stopped.fit(
        rows[:60],
        labels[:60],
        eval_set=[(rows[60:], labels[60:] * (rows[60:, 0] > 0.5))],
        verbose=False,
    )
    assert stopped.best_iteration + 1 < stopped.get_booster().num_boosted_rounds()
    regressor = xgboost.train({"base_score": 0.4}, xgboost.DMatrix(rows, labels), 5)
    bagged = lgb(boosting_type="rf", subsample=0.7, subsample_freq=1).fit(rows, labels)
    for model in (
        stopped,
        stopped.get_booster(),
        regressor,
        lgb().fit(rows, labels).booster_,
        bagged,
    ):
        result = attack(model, rows, labels, eps=0.1)
        assert result.prediction_change.exact.mean() > (
            0.5 if model is bagged else 0.99
        )  # It ties.


@pytest.mark.parametrize("metric", ORDERS)
def test_a_row_that_runs_out_of_work_keeps_a_true_bracket(attack, blobs, metric, monkeypatch):
    rows, labels = blobs(3, count=200, width=8)
    model = xgb(n_estimators=20).fit(rows, labels)
    options = {"metric": metric, "eps": 1 if metric == "l0" else 0.1, "sample": 30}
    full = attack(model, rows, labels, effort=10, **options)
    monkeypatch.setattr(solver, "CLOSING", 20_000)
    brief = attack(model, rows, labels, effort=0.05, **options)
    assert full.errors.exact.all() and not brief.errors.exact.all()
    assert (brief.certified_distances <= full.distances).all()
    assert (brief.distances >= full.certified_distances).all()
    assert brief.exact and brief.adversarial_risk == full.adversarial_risk


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (make_pipeline(PCA(), xgb()), "pass through PCA"),
        (make_pipeline(SimpleImputer(missing_values=0), xgb()), "pass through SimpleImputer"),
        (xgb(missing=0.5), "for a missing value"),
        (xgb(booster="gblinear"), "gblinear"),
        (lgb(linear_tree=True), "linear models"),
        (type("Own", (RandomForestClassifier,), {})(3), "no proof for Own"),
    ],
)
def test_what_cannot_be_read_is_attacked_and_never_certified(attack, blobs, model, reason):
    rows, labels = blobs(2, count=30)
    result = attack(model.fit(rows, labels), rows, labels, effort=0.1)
    assert result.certified_risk is None and not result.certified_distances.any()
    assert reason in " ".join(str(result).split())


def test_the_thread_count_changes_nothing(attack, blobs, monkeypatch):
    rows, labels = blobs(3, count=100)
    model, found = xgb(n_estimators=20).fit(rows, labels), []
    for threads in "13":
        monkeypatch.setenv("ISOPERIM_THREADS", threads)
        result = attack(model, rows, labels, effort=0.01)
        found.append((result.certified_distances, result.adversarial_examples))
    np.testing.assert_equal(*found)


def test_an_onnx_column_of_integers_keeps_its_cuts(attack):
    grid = Grid(0, "linf", count=40)
    frame = grid.frame.astype({"a": int, "b": int, "c": int})
    model = behind(RandomForestClassifier(7, random_state=0), StandardScaler()).fit(
        frame, grid.labels
    )
    session = onnxruntime.InferenceSession(skl2onnx.to_onnx(model, frame).SerializeToString())

    def predict(rows):
        feed = {name: rows[:, [n]].astype(int) for n, name in enumerate("abc")}
        return session.run(None, feed | {"town": TOWNS[rows[:, [3]].astype(int)]})[0]

    result = attack(session, frame, grid.labels, **grid.threat)
    assert_exact(result, grid.distances(predict), predict(grid.rows) != grid.labels)


@pytest.mark.parametrize("kind", ["array", "frame"])
@pytest.mark.parametrize("seed", range(3))
def test_a_scaler_gets_float32_data_as_its_owner_gives_it(attack, kind, seed):
    """XGBoost's cuts lie on scaled values of the data, so one rounding turns a whole level."""
    grid = Grid(2 * seed, "linf", count=60)
    grid.budgets[:], grid.ways[:] = [1, 1, 1, 0], 0

    def given(rows):
        return (
            np.float32(rows[:, :3])
            if kind == "array"
            else framed(rows).astype(dict.fromkeys("abc", np.float32))
        )

    model = (
        make_pipeline(StandardScaler(), xgb())
        if kind == "array"
        else behind(xgb(), StandardScaler())
    )
    model.fit(given(grid.rows), grid.labels)
    result = attack(
        model, given(grid.rows), grid.labels, metric="linf", eps=1, whole=True, bounds=(0, 4)
    )
    truth = grid.distances(lambda rows: model.predict(given(rows)))
    assert_exact(result, truth, model.predict(given(grid.rows)) != grid.labels)


def test_an_example_lies_close_to_its_cut_however_large_the_value(attack):
    rows = 1.7e9 + np.arange(0, 4000.0, 50)[:, None]
    labels = rows[:, 0] > 1.7e9 + 2000
    result = attack(DecisionTreeClassifier().fit(rows, labels), rows, labels)
    assert (result.distances - result.certified_distances).max() < 1e-3
