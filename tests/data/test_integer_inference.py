"""Which columns are taken to be integers, and the other inferences that need enough rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import isoperim
from isoperim import InputError


def make_table(row_count, dtype):
    index = np.arange(row_count)
    table = pd.DataFrame({"count": index % 3, "size": np.sin(index + 1), "label": index % 2})
    return table.astype({"count": dtype})


def get_integer_columns(data, **options):
    return isoperim.floor(data, metric="linf", eps=1, **options).threat.whole or ()


@pytest.mark.parametrize(
    ("row_count", "dtype", "expected"),
    [
        (2, "int8", ("count",)),
        (2, "Int64", ("count",)),
        (2, "bool", ("count",)),
        (99, "float64", ()),
        (100, "float64", ("count",)),
    ],
)
def test_integrality_needs_integer_dtype_or_100_values(row_count, dtype, expected):
    assert get_integer_columns(make_table(row_count, dtype)) == expected


def test_missing_cells_are_no_evidence_of_integrality():
    table = make_table(150, "float64")
    table.loc[99:, "count"] = np.nan
    assert get_integer_columns(table) == ()


@pytest.mark.parametrize(
    ("row_count", "dtype", "expected"),
    [(29, int, ()), (30, int, ("count",)), (99, float, ()), (100, float, ("count",))],
)
def test_integer_literals_in_text_file_imply_dtype(row_count, dtype, expected, tmp_path):
    make_table(row_count, dtype).to_csv(path := tmp_path / "rows.csv", index=False)
    assert get_integer_columns(path, label="label") == expected


@pytest.mark.parametrize("options", [{}, {"whole": True}])
def test_one_integer_value_does_not_cancel_budget(attack, options):
    rows = pd.DataFrame({"ratio": np.linspace(0, 1, 41), "visits": np.arange(41) % 5})
    model = DecisionTreeClassifier(random_state=0).fit(rows, rows.ratio > 0.7)
    budget = {"ratio": 0.5, "visits": 1}
    result = attack(model, rows[-1:], [True], metric="linf", eps=1, budget=budget, **options)
    assert result.certified_risk == result.adversarial_risk == 1


def audit_constant_model(table, **options):
    return isoperim.audit(lambda rows: rows["count"] > 0, table, limits=False, **options)


@pytest.mark.parametrize("command", [isoperim.floor, isoperim.ceiling, audit_constant_model])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": 0.9, "fixed": ["size"]}, "no feature can move at eps 0.9"),
        ({"eps": 4, "budget": {"count": 0.5, "size": 1}}, "a budget below 1"),
    ],
)
def test_inferred_integrality_that_cancels_threat_is_rejected(command, options, message):
    with pytest.raises(InputError, match=f"count were taken.*{message}.*whole=False"):
        command(make_table(60, int), metric="linf", **options)


def test_declared_integrality_may_freeze_all_features():
    table = pd.DataFrame({"count": [1, 2], "label": [0, 1]})
    options = {"metric": "linf", "eps": 0.9, "columns": ["count"]}
    assert isoperim.floor(table, whole=["count"], **options).loss == 0
    assert isoperim.floor(table, whole=False, **options).loss == 0.5


def test_std_budget_needs_30_rows_unless_deviations_are_known():
    threat = isoperim.floor(make_table(30, float), metric="l2", eps=1, budget="std").threat
    assert threat.deviations["count"] == pytest.approx(np.std(np.arange(30) % 3))
    with pytest.raises(InputError, match="29 rows are too few"):
        isoperim.floor(make_table(29, float), metric="l2", eps=1, budget="std")
    reused = isoperim.floor(make_table(4, float), threat=threat, eps=1)
    assert reused.threat.deviations == threat.deviations
