"""The exit status of `audit --fail-above`."""

import sys

import numpy as np
import pytest

from isoperim.cli.main import main


@pytest.fixture(autouse=True)
def data_files(tmp_path, monkeypatch):
    """Both models have a true adversarial risk of 25% at eps 0.5."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    rows = np.tile([-3.5, -2.5, -1.5, -0.25, 0.25, 1.5, 2.5, 3.5], 2)[:, None]
    np.savez("data.npz", x=rows, y=(rows[:, 0] > 0) * 1)
    np.save("distances.npy", np.abs(rows[:, 0]))
    (tmp_path / "gate_models.py").write_text(
        "from sklearn.linear_model import LogisticRegression\n"
        "linear = LogisticRegression().fit([[-1], [1]], [0, 1])\n"
        "def opaque(rows): return (rows[:, 0] > 0) * 1\n"
    )
    yield
    sys.modules.pop("gate_models", None)


def run_audit(arguments):
    return main(f"audit data.npz --metric linf --eps 0.5 --effort 0.1 {arguments}".split())


@pytest.mark.parametrize(
    ("arguments", "expected_reason"),
    [
        ("--model gate_models:opaque --no-limits", "finds no proof"),
        ("--model gate_models:linear --model gate_models:opaque --no-limits", "opaque: "),
        ("--model gate_models:linear --no-prove --no-limits", "--no-prove was given"),
        ("--distances distances.npy", "results of an attack"),
        ("--risk 0 --adversarial-risk 0.25", "results of an attack"),
    ],
)
def test_gate_without_certificate_is_undecided_by_default(arguments, expected_reason, capsys):
    assert run_audit(f"{arguments} --fail-above 30%") == 3
    message = capsys.readouterr().err
    assert expected_reason in message and "--no-require-proof" in message
    assert run_audit(f"{arguments} --fail-above 30% --no-require-proof") == 0
    assert run_audit(f"{arguments} --fail-above 20%") == 1


def test_gate_passes_certified_model():
    assert run_audit("--model gate_models:linear --no-limits --fail-above 25%") == 0


@pytest.mark.parametrize(
    "arguments",
    [
        "--model gate_models:linear --no-require-proof",
        "--model gate_models:linear --fail-above 1 --require-proof --no-prove",
        "--distances distances.npy --fail-above 1 --require-proof",
    ],
)
def test_gate_rejects_conflicting_flags(arguments, capsys):
    assert run_audit(arguments) == 2
    assert "--no-require-proof" in capsys.readouterr().err
