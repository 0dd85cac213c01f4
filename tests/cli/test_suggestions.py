"""A command that is suggested after ambiguous input must run."""

import json
import shlex
import sys

import numpy as np
import pandas as pd
import pytest

import isoperim
from isoperim.cli.main import main

ROW_COUNT = 120
FLOOR = "floor --metric linf --eps 1 --json"
AUDIT = "audit --metric linf --eps 1 --no-limits --effort 0.1 --json"


@pytest.fixture(autouse=True)
def data_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": rng.integers(20, 60, ROW_COUNT),
            "income": rng.uniform(1000, 2000, ROW_COUNT).round(2),
            "label": rng.choice(["a", "b"], ROW_COUNT),
        }
    )
    invalid = table.astype({"income": object})
    invalid.loc[0, "income"] = "#DIV/0!"
    invalid.to_csv("invalid.csv", index=False)
    shops = table.assign(shop_id=[1, 2, 3] * 40, till_id=[1, 2] * 60)
    for name in ("shops.csv", "my\u00a0shops.csv", "-shops.csv", "\x1b.csv"):
        shops.to_csv(name, index=False)
    table.assign(grade=[1, 2, 3] * 39 + [1, 2, "x"]).to_csv("grades.csv", index=False)
    pixels = np.r_[[[0] * 64, [255] * 64], rng.integers(256, size=(ROW_COUNT - 2, 64))]
    np.savez("pixels.npz", x=pixels, y=np.arange(ROW_COUNT) % 2)
    (tmp_path / "threat.toml").write_text('metric = "linf"\neps = 1')
    (tmp_path / "loan_models.py").write_text(
        "def by_age(rows): return (rows[:, 0] > 40) * 1\n"
        "def by_income(rows): return (rows[:, 1].astype(float) > 1500) * 1\n"
    )
    yield
    sys.modules.pop("loan_models", None)


@pytest.mark.parametrize(
    ("command", "expected_columns"),
    [
        (f"{FLOOR} invalid.csv --budget age=2", ["age"]),
        (f"{FLOOR} shops.csv", ["age", "income"]),
        (f"{FLOOR} my\u00a0shops.csv", ["age", "income"]),
        (f"{FLOOR} -- -shops.csv", ["age", "income"]),
        (f"{FLOOR} shops.csv --ignore income --ignore age", ["income"]),
        (f"{FLOOR} shops.csv --fixed till_id", ["age", "income", "till_id"]),
        (f"{FLOOR} shops.csv --budget shop_id=1", ["age", "income", "shop_id"]),
        (f"{FLOOR} grades.csv --categorical age", ["age", "income", "grade"]),
        (f"{FLOOR} pixels.npz", None),
        ("floor shops.csv --threat threat.toml --json", ["age", "income"]),
        (f"{AUDIT} invalid.csv --model loan_models:by_age", ["age"]),
        (f"{AUDIT} shops.csv --model loan_models:by_age", ["age", "income"]),
    ],
)
def test_suggested_command_runs(command, expected_columns, capsys):
    assert main(shlex.split(command)) == 2
    suggestion = capsys.readouterr().err.partition("run:\n")[2]
    assert main(shlex.split(suggestion)[1:]) == 0
    assert json.loads(capsys.readouterr().out)["data"]["columns"] == expected_columns


@pytest.mark.parametrize(
    ("command", "expected_reason"),
    [
        (f"{FLOOR} invalid.csv --budget age=2,income=500", "(--budget) names 'income'"),
        (f"{FLOOR} invalid.csv --bounds income=0:", "(--bounds) names 'income'"),
        (f"{FLOOR} invalid.csv --increasing income", "(--increasing) names 'income'"),
        (f"{FLOOR} invalid.csv --whole income", "(--whole) names 'income'"),
        (f"{FLOOR} invalid.csv --columns income", "No feature may change"),
        (f"{FLOOR} invalid.csv --budget 2,500", "one for each"),
        ("floor invalid.csv --metric linf --eps 0.5", "no feature can move"),
        ("floor grades.csv --threat threat.toml", "Put it in the threat"),
        ("floor pixels.npz --threat threat.toml", "Put it in the threat"),
        ("measure shops.csv --metric l2 --eps 1 --risk 1%", "needs at least"),
        ("ceiling shops.csv --metric l2 --eps 1 --label '' --ignore label", "needs labels"),
        (f"{AUDIT} invalid.csv --model loan_models:by_income", "IndexError"),
        (f"{FLOOR} \x1b.csv", r"\x1b.csv"),
    ],
)
def test_no_command_is_suggested_if_none_runs(command, expected_reason, capsys):
    assert main(shlex.split(command)) == 2
    message = capsys.readouterr().err
    assert expected_reason in message
    assert "run:" not in message


def test_python_error_suggests_only_valid_keywords():
    with pytest.raises(isoperim.InputError, match=r"call again with: ignore=\['income'\]$"):
        isoperim.floor("invalid.csv", metric="linf", budget={"age": 2})
    with pytest.raises(isoperim.InputError, match=r"#DIV/0!") as error:
        isoperim.floor("invalid.csv", metric="linf", budget={"income": 500})
    assert "call again" not in str(error.value)
