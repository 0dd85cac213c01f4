"""Labels, identifiers and categories, through frames."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from isoperim.data.readers import read

SIZES = [0.5, 1.5, 0.25, 4.0, 2.5, 3.0, 0.75, 9.0]
KINDS = list("abababab")


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def frame(request):
    return lambda **columns: request.param({"size": SIZES, **columns})


def test_obvious_labels_and_identifiers_are_noted(frame):
    dataset = read(frame(PassengerId=[9, 3, 14, 1, 5, 92, 6, 53], Target=[10, 30] * 4))
    assert (dataset.columns, dataset.labels.tolist()) == (("size",), [10, 30] * 4)
    assert all(name in " ".join(dataset.notes) for name in ("PassengerId", "Target"))


def test_unclear_columns_are_asked_about(frame, refusal):
    assert "'label', 'class'" in refusal(frame(**{"label": KINDS, "class": KINDS}))
    assert "'shop_id' of the data looks like an identifier" in refusal(frame(shop_id=[1, 2] * 4))
    years = frame(year=[2003, 2001, 2002, 2000, 2004, 2005, 2006, 2007])
    assert "'year'" in refusal(years)
    assert read(years, columns=["YEAR", "size"]).rows[0].tolist() == [2003, 0.5]


def test_a_missing_cell(frame, refusal):
    np.testing.assert_equal(read(frame(n=[1] * 7 + [None]), columns=["n"]).rows[6:, 0], [1, np.nan])
    assert "column 'label' of the data has no value" in refusal(frame(label=[None, *KINDS[1:]]))


def test_a_test_table_follows_the_first(frame):
    test = pd.DataFrame({"extra": [1, 2], "Town": ["b", "A"], "size": [7.0, 8.0]})
    dataset = read(frame(town=KINDS, kind=KINDS), "kind", categorical=["town"], test=test)
    assert dataset.categories == dataset.test.categories == {1: ("A", "a", "b")}
    assert dataset.rows[:2].tolist() == [[0.5, 1], [1.5, 2]]
    assert (dataset.test.rows.tolist(), dataset.test.labels) == ([[7, 2], [8, 0]], None)


def test_names_that_are_not_there(refusal):
    table = pd.DataFrame({"size": SIZES, "mass": SIZES})
    assert "'kind', but the data has only 'size', 'mass'" in refusal(table, label="kind")
    assert "training rows have the column 'mass'" in refusal(table, test=table[["size"]])
    assert "Several columns" in refusal(table.set_axis(["a", "a"], axis=1))
    assert "both the label and a feature" in refusal(table, label="size", columns="size")


def test_y_beside_x_is_a_coordinate():
    assert read(pd.DataFrame({"x": SIZES, "y": SIZES})).columns == ("x", "y")
    assert read(pd.DataFrame({"x1": SIZES, "y": KINDS})).columns == ("x1",)


def test_a_feature_that_resembles_a_label_is_noted():
    dataset = read(pd.DataFrame({"size": SIZES, "survived": [0, 1] * 4}))
    assert "'survived' as a feature" in dataset.notes[0]


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"town": pd.Categorical(["z", "b", "z"], ["z", "unused", "b"])}),
        pl.DataFrame({"town": pl.Series(["z", "b", "z"], dtype=pl.Categorical)}),
        pa.table({"town": pa.array(["z", "b", "z"]).dictionary_encode()}),
    ],
)
def test_a_category_type_counts_as_declared(table):
    dataset = read(table)
    assert (dataset.categories, dataset.rows.tolist()) == ({0: ("b", "z")}, [[1], [0], [1]])


def test_dates_are_not_numbers(refusal):
    days = pd.date_range("2024-01-01", periods=3).as_unit("ns")
    for table in (pd.DataFrame({"day": days}), pl.DataFrame({"day": days - days[0]})):
        assert "left as a feature" in refusal(table)


def test_a_plain_frame_is_not_copied():
    table = pd.DataFrame(np.random.default_rng(0).random((9, 3), np.float32))
    assert np.shares_memory(read(table).rows, table.to_numpy())


def test_nullable_types_truths_and_series_of_labels():
    table = pd.DataFrame({"n": pd.array([5, 9], "Int64"), "on": ["TRUE", "false"]})
    dataset = read(table, pd.Series(["p", "q"], dtype="category"))
    assert (dataset.rows.tolist(), dataset.labels.tolist()) == ([[5, 1], [9, 0]], ["p", "q"])


def test_records_in_a_column_are_refused(frame, refusal):
    assert "holds several values" in refusal(frame(extra=[{"a": 1}] * 8))
