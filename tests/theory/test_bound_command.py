"""`isoperim bound`, from arguments to output."""

import json
import subprocess
import sys

import numpy as np
import pytest

from isoperim import theory
from isoperim.cli.bound import SPACES
from isoperim.cli.main import main

BALL = theory.Ball(50)


@pytest.fixture
def bound(capsys):
    def run(line, *more, status=0):
        assert main(["bound", *line.split(), *more]) == status
        output = capsys.readouterr()
        return " ".join((output.err if status else output.out).split())

    return run


@pytest.mark.parametrize(
    "line, answer",
    [
        ("--risk 1% --eps 1/4", theory.adversarial_risk(BALL, risk=0.01, eps=0.25)),
        ("--risk 0.1 --target-risk 0.9", theory.budget(BALL, risk=0.1, target_risk=0.9)),
        (
            "--risk 0.1 --miss 1e-20 --form paper",
            theory.budget(BALL, risk=0.1, miss=1e-20, form="paper"),
        ),
        ("--eps 0.3 --target-risk 0.5", theory.tolerable_risk(BALL, eps=0.3, target_risk=0.5)),
        ("--risk 0.1", theory.robustness(BALL, risk=0.1)),
        ("--risk 0.1 --target-error 0.5", theory.robustness(BALL, risk=0.1, target_error=0.5)),
        ("--eps 0.3", theory.concentration(BALL, eps=0.3)),
        ("--target-mass 0.1 --eps 0.3", theory.target_label_risk(BALL, target_mass=0.1, eps=0.3)),
        ("--target-mass 0.1", theory.target_label_robustness(BALL, target_mass=0.1)),
        (
            "--label-masses 0.3,0.7 --eps 0.3",
            theory.prediction_change_risk(BALL, label_masses=[0.3, 0.7], eps=0.3),
        ),
        (
            "--label-masses 0.3,0.7",
            theory.prediction_change_robustness(BALL, label_masses=[0.3, 0.7]),
        ),
        (
            "--probability 0.1 --target-probability 0.9",
            theory.poisoning_budget(400, probability=0.1, target_probability=0.9),
        ),
        (
            "--probability 0.1 --changes 30",
            theory.poisoned_probability(400, probability=0.1, changes=30),
        ),
        (
            "--probability 0.1 --goal instance",
            theory.poisoning_mean_budget(400, probability=0.1, goal="instance"),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_question_gives_the_librarys_answer(bound, line, answer):
    subject = "poisoning --train-size 400" if "probability" in line else "ball --dim 50"
    (row,) = json.loads(bound(f"{subject} {line} --json"))["results"]
    assert (row[answer.quantity], row["source"]) == (answer.value, answer.source)
    text = bound(f"{subject} {line}")
    assert f"{answer.quantity.replace('_', ' ')} {answer.direction}" in text
    assert answer.source in text


@pytest.mark.parametrize("space", SPACES)
def test_lists_give_a_row_for_each_combination(bound, space):
    line = f"{space} --dim 10,20 --risk 0.01,0.1 --eps 1" + " --k1 2 --k2 1" * (space == "levy")
    rows = json.loads(bound(f"{line} --json"))["results"]
    assert [(row["dim"], row["risk"]) for row in rows] == [
        (10, 0.01),
        (10, 0.1),
        (20, 0.01),
        (20, 0.1),
    ]
    assert "dim risk eps adversarial risk at least" in bound(line)


def test_the_text_says_whether_the_answer_is_exact(bound):
    text = bound("gaussian --dim 784 --metric l2 --risk 0.01 --eps 1")
    assert "1.00% 1 9.24%" in text
    assert "This is exact" in text
    assert "This is a bound" in bound("cube --dim 784 --risk 0.01 --eps 1")


def test_an_infinite_budget_is_null_in_json(bound):
    line = "gaussian --dim 2 --risk 0 --target-risk 0.5"
    assert json.loads(bound(f"{line} --json"))["results"][0]["eps"] is None
    assert "infinite" in bound(line)


def test_covariance_files(bound, tmp_path):
    np.save(tmp_path / "c.npy", [[2, 1], [1, 3]])
    (tmp_path / "c.csv").write_text("2,1\n1,3\n")
    (tmp_path / "empty.csv").touch()
    line = "gaussian --risk 0.01 --eps 2 --covariance"
    for name in "c.npy", "c.csv":
        assert "10.12%" in bound(line, str(tmp_path / name))
    for name in "empty.csv", "absent.npy":
        assert "Cannot read" in bound(line, str(tmp_path / name), status=2)


def test_too_many_quantities_lists_the_questions(bound):
    message = bound("ball --dim 3 --risk 0.1 --eps 1 --target-risk 0.5", status=2)
    assert "--risk --eps; --risk --target-risk" in message


def test_the_command_imports_nothing_slow():
    script = (
        "import sys; from isoperim.cli.main import main;"
        "main('bound sphere --dim 9 --risk 0.1'.split());"
        "assert not {'numba', 'sklearn', 'scipy.stats', 'scipy.integrate'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
