"""The categories that an attacker may choose, against enumeration through the model."""

import json

import numpy as np
import pandas as pd
import polars
import pytest
from grids import ORDERS, TOWNS, Grid, framed
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import isoperim
from isoperim import InputError
from isoperim.cli.main import main

THREAT = {"metric": "linf", "eps": 1, "budget": {"x": 0.1, "town": 1}}


def make_table(towns=("Bern", "Oslo", "Rome"), row_count=400):
    """The label is 1 in the last town, and elsewhere where x > 0."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=row_count), "town": rng.choice(towns, row_count)})
    return table, ((table.x > 0) | (table.town == towns[-1])).to_numpy(int)


def fit_pipeline(estimator, table, labels, **encoder_options):
    encoder = OneHotEncoder(sparse_output=False, **encoder_options)
    steps = make_column_transformer((encoder, ["town"]), remainder=SimpleImputer())
    return make_pipeline(steps, estimator).fit(table, labels)


def compute_exact_risk(predict, rows, labels, towns):
    """These models are monotone in x, so the two ends of its interval decide."""
    variants = [rows.assign(x=rows.x + step) for step in (-0.1, 0.1)]
    variants += [variant.assign(town=town) for variant in variants for town in towns]
    return np.any([predict(variant) != labels for variant in variants], axis=0).mean()


TABLE, LABELS = make_table()
IS_AUDITED = (TABLE.town != "Rome").to_numpy()
ROWS, ROW_LABELS = TABLE[IS_AUDITED], LABELS[IS_AUDITED]
ESTIMATORS = [
    LogisticRegression(alpha=1e-4),
    DecisionTreeClassifier(random_state=0, min_samples_leaf=5),
]


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("drop", [None, ["Rome"]])
def test_audit_searches_model_categories(attack, estimator, drop, tmp_path):
    model = fit_pipeline(estimator, TABLE, LABELS, drop=drop)
    expected = compute_exact_risk(model.predict, ROWS, ROW_LABELS, ["Bern", "Oslo", "Rome"])
    ROWS.assign(label=ROW_LABELS).to_csv(path := tmp_path / "rows.csv", index=False)
    for data in ((ROWS, ROW_LABELS), (path,)):
        result = attack(model, *data, **THREAT)
        assert result.adversarial_risk == result.certified_risk == expected > 0.4
        assert "Categories searched: town ('Bern', 'Oslo', 'Rome')." in result.data.notes


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_audit_searches_dtype_categories(attack, library):
    towns = ["Bern", "Oslo", "Rome"]
    rows = ROWS.astype({"town": pd.CategoricalDtype(towns)})
    if library == "polars":
        rows = polars.DataFrame(ROWS.to_dict("list"), {"x": float, "town": polars.Enum(towns)})

    def predict(frame):
        return ((frame["x"] > 0) | (frame["town"] == "Rome")).to_numpy(int)

    result = attack(predict, rows, ROW_LABELS, **THREAT)
    assert result.adversarial_risk == compute_exact_risk(predict, ROWS, ROW_LABELS, towns) > 0.4


def test_audit_skips_categories_that_model_rejects(attack):
    model = fit_pipeline(LogisticRegression(), TABLE, LABELS)
    rows = ROWS.astype({"town": pd.CategoricalDtype(["Bern", "Kyiv", "Oslo"])})
    result = attack(model, rows, ROW_LABELS, **THREAT)
    assert result.certified_risk == attack(model, ROWS, ROW_LABELS, **THREAT).certified_risk
    assert any("Not searched" in note and "'Kyiv'" in note for note in result.data.notes)
    with pytest.raises(InputError, match=r"'Kyiv' in town.*categories="):
        attack(model, ROWS, ROW_LABELS, categories={"town": ["Kyiv"]}, **THREAT)


def test_comparison_unites_model_categories(attack):
    models = {
        "all": fit_pipeline(LogisticRegression(), TABLE, LABELS),
        "two": fit_pipeline(LogisticRegression(), ROWS, ROW_LABELS, handle_unknown="ignore"),
    }
    result = attack(models, ROWS, ROW_LABELS, **THREAT)
    assert result["all"].data.categories == result["two"].data.categories
    assert result["two"].data.categories == {1: ("Bern", "Oslo", "Rome")}


def test_reader_keeps_na_if_model_lists_it(attack, tmp_path):
    table, labels = make_table(("EU", "NA", "SA"), row_count=90)
    model = fit_pipeline(DecisionTreeClassifier(random_state=0), table, labels)
    table.assign(label=labels).to_csv(path := tmp_path / "rows.csv", index=False)
    expected = compute_exact_risk(model.predict, table, labels, ["EU", "NA", "SA"])
    assert attack(model, path, **THREAT).certified_risk == expected


def test_small_table_of_distinct_categories_stays_mutable(attack):
    towns = [f"town {letter}" for letter in "abcdefghij"]
    table, labels = make_table(towns)
    model = fit_pipeline(DecisionTreeClassifier(random_state=0), table, labels)
    rows = pd.DataFrame({"x": np.full(9, -1.0), "town": towns[:9]})
    result = attack(model, rows, np.zeros(9, int), metric="l0", eps=1, fixed=["x"])
    assert result.adversarial_risk == 1


def restrict_grid(grid, allowed_codes):
    """Make the grid's enumeration honour `categories=`."""
    unrestricted_reach = grid.reach

    def reach(row):
        points, costs = unrestricted_reach(row)
        return points, np.where(np.isin(points[:, 3], [*allowed_codes, row[3]]), costs, np.inf)

    if grid.metric != "l0":
        grid.budgets[3] = grid.threat["budget"]["town"] = 1
    grid.reach = reach
    grid.threat["categories"] = {"town": TOWNS[allowed_codes]}
    return grid


@pytest.mark.parametrize("metric", ORDERS)
@pytest.mark.parametrize("allowed_codes", [[1], [0, 2]])
@pytest.mark.parametrize(
    "estimator", [LogisticRegression(), RandomForestClassifier(3, random_state=0)]
)
def test_audit_is_exact_under_restricted_categories(attack, metric, allowed_codes, estimator):
    grid = restrict_grid(Grid(len(allowed_codes), metric), allowed_codes)
    model = fit_pipeline(estimator, grid.frame, grid.labels)
    expected = grid.distances(lambda rows: model.predict(framed(rows)))
    result = attack(model, grid.frame, model.predict(grid.frame), eps=1, **grid.threat)
    np.testing.assert_allclose(result.distances, expected, rtol=1e-6)
    np.testing.assert_allclose(result.certified_distances, expected, rtol=1e-4)


@pytest.mark.parametrize("metric", ORDERS)
@pytest.mark.parametrize("allowed_codes", [[1], [0, 2]])
def test_floor_counts_conflicts_under_restricted_categories(metric, allowed_codes):
    grid = restrict_grid(Grid(len(allowed_codes), metric), allowed_codes)
    radii = np.where(grid.labels != grid.labels[:, None], grid.radii(), np.inf)
    for result in isoperim.floor(grid.frame, grid.labels, eps=[1, 1.5, 2, 3], **grid.threat):
        assert result.conflicts == (radii <= result.eps).sum() // 2
        assert result.verify(grid.frame, grid.labels)


def test_categories_flag_and_toml_key_imply_categorical(tmp_path, capsys):
    table = pd.DataFrame(
        {"grade": [10, 20, 10, 20], "x": [0.5, 0.5, 3.5, 7.5], "label": [0, 1] * 2}
    )
    table.to_csv(data := tmp_path / "rows.csv", index=False)
    (threat := tmp_path / "threat.toml").write_text(
        'metric = "l1"\neps = 1\n[budget]\ngrade = 1\n[categories]\ngrade = [30]'
    )
    flags = "--metric l1 --eps 1 --budget grade=1 --categories grade=30"
    for options in (["--threat", str(threat)], flags.split()):
        assert main(["floor", str(data), *options]) == 0
        text = " ".join(capsys.readouterr().out.split())
        assert "Categories searched: grade ('30')." in text and "25.00%" in text


def test_repeated_threat_flags_add_up(tmp_path, capsys):
    TABLE.assign(z=TABLE.x, label=LABELS).to_csv(path := tmp_path / "rows.csv", index=False)
    flags = "--budget x=1 --budget town=1,z=2 --increasing x --increasing z --metric linf --json"
    assert main(["floor", str(path), *flags.split()]) == 0
    threat = json.loads(capsys.readouterr().out)["threat"]
    assert (threat["budget"], threat["increasing"]) == ({"x": 1, "town": 1, "z": 2}, ["x", "z"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"categories": {"town": "Oslo"}}, "a list of one or more values"),
        ({"categories": {"town": []}}, "a list of one or more values"),
        ({"categories": {"city": ["Oslo"]}}, "names 'city'"),
        ({"categories": {"town": ["Oslo"]}, "budget": {"x": 1}}, "town, which cannot change"),
    ],
)
def test_invalid_categories_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        isoperim.floor(ROWS, ROW_LABELS, **THREAT | options)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_certificates_cover_dropped_dummy_level(attack, estimator):
    dummies = pd.get_dummies(TABLE).drop(columns="town_Rome")
    model, rows = estimator.fit(dummies, LABELS), dummies[IS_AUDITED]

    def predict(table):
        return model.predict(pd.get_dummies(table).reindex(columns=[*dummies], fill_value=False))

    def compute_risk(towns, row_count=None):
        return compute_exact_risk(predict, ROWS[:row_count], ROW_LABELS[:row_count], towns)

    small_result = attack(model, rows[:20], ROW_LABELS[:20], **THREAT)
    assert small_result.exact and small_result.certified_risk == compute_risk(
        ["Bern", "Oslo", "Rome"], 20
    )
    # Many rows without the level leave it open whether it exists.
    large_result = attack(model, rows, ROW_LABELS, **THREAT)
    assert large_result.adversarial_risk == compute_risk(["Bern", "Oslo"]) < 0.2
    assert large_result.certified_risk == compute_risk(["Bern", "Oslo", "Rome"]) > 0.4
    for levels, towns in ((["Bern", "(none)"], ["Bern", "Rome"]), (["Oslo"], ["Oslo"])):
        declared = attack(model, rows, ROW_LABELS, categories={"town": levels}, **THREAT)
        assert declared.exact and declared.certified_risk == compute_risk(towns)


def test_one_hot_recognition_needs_enough_rows_if_it_matters():
    rows, labels = pd.get_dummies(TABLE)[:10], LABELS[:10]
    with pytest.raises(InputError, match=r"one category or separate flags.*one_hot="):
        isoperim.floor(rows, labels, metric="l0", eps=1)
    assert isoperim.floor(rows, labels, metric="linf", budget={"x": 1}).threat.one_hot
