import csv
import json
import subprocess
import sys

import numpy as np
import pytest

import isoperim
from isoperim.cli.main import main


@pytest.fixture
def table(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    lines = [
        f"{n};{random.integers(18, 90)};{random.normal(5000, 900):.2f};{'yes' if n % 3 else 'no'}"
        for n in range(300)
    ]
    (tmp_path / "t.csv").write_text("\n".join(["id;age;income;label", *lines]))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "t.csv"


def test_measure_gives_the_same_answer_as_python(table, capsys):
    command = "measure t.csv --metric l2 --budget age=2,income=500 --risk 10% --effort 0.1 --json"
    assert main([*command.split(), "--save", "r.npz", "--plot", "p.svg"]) == 0
    printed = json.loads(capsys.readouterr().out)
    budget = {"age": 2, "income": 500}
    result = isoperim.measure(table, metric="l2", eps=1, risk=0.1, budget=budget, effort=0.1)
    assert printed["results"] == [result.to_dict()] == isoperim.load("r.npz").to_dict()["results"]
    assert printed["data"]["columns"] == ["age", "income"]
    assert printed["versions"]["numpy"] == np.__version__
    assert "<svg" in table.with_name("p.svg").read_text()


def test_floor_writes_a_certificate_that_the_file_bears_out(table, capsys):
    command = "floor t.csv --metric linf --budget age=1,income=50 --certificate c.csv --json"
    assert main(command.split()) == 0
    (result,) = json.loads(capsys.readouterr().out)["results"]
    rows = list(csv.DictReader(table.read_text().splitlines(), delimiter=";"))
    named = [
        rows[int(line["row"])]
        for line in csv.DictReader(table.with_name("c.csv").read_text().split())
    ]
    assert len(named) == round(2 * 300 * result["loss"]) > 0
    for a, b in zip(named[::2], named[1::2], strict=True):
        assert a["label"] != b["label"]
        assert abs(int(a["age"]) - int(b["age"])) <= 2
        assert abs(float(a["income"]) - float(b["income"])) <= 100


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.csv --eps 1", "missing.csv"),
        ("t.csv --eps -1", "not negative"),
        ("t.csv --save t.csv", "would replace"),
        ("t.csv --save r --report ./r", "would replace"),
        ("t.csv --report nowhere/r.html", "folder that exists"),
        ("t.csv --plot p.bmp", ".png"),
        (". --plot p.png", "could replace the data"),
        ("t.csv --fixed \x1b[2J", r"\x1b[2J"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(table, capsys, arguments, message):
    before = table.read_bytes()
    assert main(["measure", "--metric", "l2", *arguments.split()]) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert (printed.out, printed.err.count("\n"), table.read_bytes()) == ("", 1, before)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "isoperim", "measure", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--metric" in run.stdout
    assert "numpy" not in run.stderr


def test_every_public_name_loads():
    assert all(getattr(isoperim, name) is not None for name in isoperim.__all__)
    assert not hasattr(isoperim, "nothing")
