"""Tables as people have them: gaps, text, names, dates, other encodings and many parts."""

import shlex

import numpy as np
import pandas as pd
import pytest

import isoperim
from isoperim.cli.main import main
from isoperim.data.readers import read

TOWNS = ["Köln", "Zürich", "Besançon", "São Paulo"]


def people(count=40):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "größe": rng.normal(170, 9, count).round(1),
            "town": rng.choice(TOWNS, count),
            "children": rng.integers(4, size=count),
            "label": rng.choice(["für", "gegen"], count),
        }
    )


def assert_same(first, second):
    assert (first.columns, first.categories) == (second.columns, second.categories)
    np.testing.assert_equal(first.rows, second.rows)
    np.testing.assert_equal(first.labels, second.labels)


@pytest.mark.parametrize("mark", ["", " ", "?", "NA", "n/a", "NaN", "null", "None"])
@pytest.mark.parametrize("before", [1, 3000])
def test_a_gap_in_a_column_of_numbers_is_missing(csv, mark, before):
    data = read(csv("a,b\n" + "1.5,2\n" * before + f"{mark},3\n4,5\n"))
    np.testing.assert_equal(data.rows[-2:], [[np.nan, 3], [4, 5]])
    assert not data.categories


def test_text_is_a_category_and_names_and_dates_are_left_out(csv):
    table = people()
    more = table.assign(
        customer=[f"{n * 7919 % 1000:03}-QX" for n in range(40)],
        seen=pd.date_range("2024-01-01", periods=40, freq="37h"),
    )
    data = read(csv(more.to_csv(index=False)))
    assert_same(data, read(table))
    assert data.categories == {1: tuple(sorted(TOWNS))}
    assert "customer" in " ".join(data.notes) and "seen" in " ".join(data.notes)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_any_usual_encoding_gives_the_same_table(csv, encoding):
    path = csv(people().to_csv(index=False).encode(encoding))
    assert_same(read(path), read(people()))
    assert_same(read(path, encoding=encoding), read(people()))


def test_an_encoding_can_be_stated(csv, refusal):
    path = csv("цена,b\n1,2\n3,5\n".encode("koi8-r"))
    assert read(path, encoding="koi8-r").columns == ("цена", "b")
    assert "encoding" in refusal(path, encoding="utf-8")
    assert "encoding" in refusal(path, encoding="no-such")


def test_a_folder_of_parquet_parts_is_one_table(tmp_path):
    table = people()
    for number in range(4):
        table[10 * number : 10 * number + 10].to_parquet(
            tmp_path / f"part-{number}.parquet", index=False
        )
    (tmp_path / "_SUCCESS").touch()
    assert_same(read(tmp_path), read(table))


def test_a_partitioned_folder_keeps_its_key(tmp_path):
    people().to_parquet(tmp_path, partition_cols=["label"], index=False)
    assert_same(read(tmp_path), read(people().sort_values("label", kind="stable")))


def test_one_refusal_lists_every_decision_and_ends_with_a_command(csv, capsys):
    table = people().assign(target=[0, 1] * 20, shop_id=[1, 2, 3, 4] * 10)
    path = csv(table.to_csv(index=False), "my shops.csv")
    assert main(["floor", str(path), "--metric", "linf", "--eps", "1"]) == 2
    message = capsys.readouterr().err
    assert "'target'" in message and "'shop_id'" in message
    assert main(shlex.split(message.splitlines()[-1])[1:]) == 0


@pytest.mark.parametrize("options", [{}, {"dtype": int}, {"drop_first": True}])
def test_the_columns_of_get_dummies_are_one_category(options):
    table = people(200).drop(columns="größe")
    dummies = pd.get_dummies(table, columns=["town"], **options)
    found, truth = (isoperim.floor(own, metric="l0", eps=1) for own in (dummies, table))
    assert found.conflicts == truth.conflicts > 0
    assert len(found.threat.one_hot) == 1


def test_a_category_typed_in_two_ways_is_one(csv):
    text = people().to_csv(index=False)
    path = csv(text.replace("Köln", "KÖLN ", 2))
    assert_same(read(path), read(people()))
    assert len(read(path, verbatim=True).categories[1]) == 5


def test_names_that_differ_only_in_spaces_stay_apart(csv):
    assert read(csv("a_No,a_No ,b\n1,2,3.5\n4,6,5.5\n")).columns == ("a_No", "a_No ", "b")
