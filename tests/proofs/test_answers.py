"""How certified figures reach the result, the text and the gate."""

import json
import shlex

import joblib
import numpy as np
import pytest
from scipy.stats import norm
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from isoperim.cli.main import main
from isoperim.proofs.trees.solver import TreeSolver

RANDOM = np.random.default_rng(0)
LABELS = RANDOM.integers(2, size=200)
ROWS = RANDOM.normal(size=(200, 3)) + 2 * LABELS[:, None]
LINEAR = LogisticRegression().fit(ROWS, LABELS)
FOREST = RandomForestClassifier(15, random_state=0).fit(ROWS, LABELS)


def words(result):
    return " ".join(str(result).split())


def weaken(monkeypatch, factor):
    """Make the solver's bounds looser than they are, or false."""
    plain = TreeSolver.__call__

    def solve(self, task):
        least, proposals = plain(self, task)
        return factor * least, proposals

    monkeypatch.setattr(TreeSolver, "__call__", solve)


@pytest.mark.parametrize("model", [LINEAR, FOREST])
def test_ends_that_meet_are_one_exact_number(attack, model):
    curve = attack(model, ROWS, LABELS, eps=[0, 0.5])
    assert [one.certified_risk for one in curve] == [curve.risk, curve[1].adversarial_risk]
    assert "wrong on exactly" in words(curve) and "proved at most" not in words(curve)
    assert all(own.certified_risk == own.adversarial_risk for own in curve.by_class().values())


def test_ends_that_differ_are_both_shown(attack, monkeypatch):
    weaken(monkeypatch, 0.5)
    result = attack(FOREST, ROWS, LABELS, effort=0.1)
    assert result.adversarial_risk < result.certified_risk < result.certified_bound
    assert f"provably at most {result.certified_risk:.2%}" in words(result)
    assert result.to_dict()["certified_risk"] == np.mean(result.certified_distances <= 0.5)
    [line] = [line for line in result.plot().lines if "provably" in line.get_label()]
    assert (line.get_drawstyle(), line.get_ydata()[-1]) == ("steps-pre", result.certified_risk)


def test_one_contradiction_withdraws_every_certificate(attack, monkeypatch):
    weaken(monkeypatch, 1.01)
    result = attack(FOREST, ROWS, LABELS, effort=0.1)
    assert result.certified_risk is None and not result.prediction_change.exact.any()
    assert "every certificate was withdrawn" in words(result)


def test_proofs_can_be_switched_off(attack):
    assert attack(FOREST, ROWS, LABELS, prove=False).certified_risk is None


def test_the_certified_bound_covers_the_population(attack):
    weights, offset = LINEAR.coef_[0], LINEAR.intercept_[0]
    margins = np.array([-offset, 2 * weights.sum() + offset]) / np.linalg.norm(weights)
    truth, bounds = norm.cdf(0.5 - margins).mean(), []
    for _ in range(100):
        labels = RANDOM.integers(2, size=60)
        bounds.append(
            attack(
                LINEAR, RANDOM.normal(size=(60, 3)) + 2 * labels[:, None], labels
            ).certified_bound
        )
    assert np.mean(np.array(bounds) < truth) <= 0.08 and np.median(bounds) < truth + 0.15


def test_the_gate_passes_on_a_proof_alone_if_asked_to(tmp_path, capsys, monkeypatch):
    np.savez(tmp_path / "d.npz", x=ROWS, y=LABELS)

    def gate(model, more):
        joblib.dump(model, tmp_path / "m.joblib")
        options = "--metric l2 --eps 0.5 --no-limits --effort 0.1 --json --allow-pickle-to-run-code"
        files = [str(tmp_path / "d.npz"), "--model", str(tmp_path / "m.joblib")]
        return main(["audit", *files, *shlex.split(f"{options} {more}")])

    assert gate(FOREST, "--fail-above 0.01 --require-proof") == 1
    limit = f"--fail-above {json.loads(capsys.readouterr().out)['results'][0]['certified_risk']}"
    assert gate(FOREST, f"{limit} --require-proof") == 0
    weaken(monkeypatch, 0.5)
    assert (gate(FOREST, f"{limit} --no-require-proof"), gate(FOREST, limit)) == (0, 3)
    assert gate(KNeighborsClassifier().fit(ROWS, LABELS), "--fail-above 1 --require-proof") == 3
    assert "no proof for KNeighborsClassifier" in capsys.readouterr().err
    assert gate(FOREST, "--require-proof") == 2
