"""A contradiction revokes all certificates. Each test plants a fault in a verifier."""

import numpy as np
import pandas as pd
import pytest
from grids import ORDERS
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import isoperim
from isoperim.commands.audit import both_ends, limits
from isoperim.proofs import solving

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(120, 3))
LABELS = (ROWS.sum(axis=1) + RNG.normal(size=120) > 0).astype(int)
MODEL = LogisticRegression().fit(ROWS, LABELS)


@pytest.fixture
def unsound_verifier(monkeypatch):
    """The linear verifier certifies every row at any radius, and proposes nothing."""
    monkeypatch.setattr(
        solving, "solve_linear", lambda task, model: (np.full(len(task), np.inf), [])
    )


@pytest.mark.parametrize("metric", ORDERS)
def test_sampled_point_revokes_certificates(attack, metric, unsound_verifier):
    result = attack(MODEL, ROWS, LABELS, metric=metric, eps=1, effort=0.1)
    assert result.certified_risk is None and not result.certified_distances.any()
    assert "contradicts" in " ".join(str(result).split())
    assert result.adversarial_risk > result.risk + 0.2


def test_change_of_category_revokes_certificates(attack, unsound_verifier):
    table = pd.DataFrame({"x": ROWS[:, 0], "town": np.where(LABELS, "Oslo", "Lima")})
    steps = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    model = make_pipeline(steps, LogisticRegression()).fit(table, LABELS)
    result = attack(model, table[:1], LABELS[:1], metric="l2", eps=1, budget={"town": 1})
    assert result.certified_risk is None and result.adversarial_risk == 1


def test_injected_fault_is_undetected_without_falsification(attack, unsound_verifier, monkeypatch):
    monkeypatch.setattr(both_ends, "falsify_certificates", lambda *arguments: None)
    result = attack(MODEL, ROWS, LABELS, eps=1)
    assert result.certified_risk == result.risk


def test_floor_revokes_certificates(unsound_verifier, monkeypatch):
    monkeypatch.setattr(both_ends, "falsify_certificates", lambda *arguments: None)
    monkeypatch.setattr(limits.Limits, "conflicts", [])
    result = isoperim.audit(MODEL, ROWS[:39], LABELS[:39], metric="l2", eps=2, effort=0.1)
    assert result.adversarial_risk == result.floor.loss > result.found_risk
    assert result.certified_risk is None and not result.exact
    assert "the floor contradicts" in result.settings.unproved


def test_slightly_overstated_bound_is_not_clamped(attack, monkeypatch):
    solve_linear = solving.solve_linear

    def overstate(task, model):
        lower_bounds, proposals = solve_linear(task, model)
        return lower_bounds * (1 + 1e-5), proposals

    monkeypatch.setattr(solving, "solve_linear", overstate)
    assert attack(MODEL, ROWS, LABELS, effort=0.1).certified_risk is None


def test_ceiling_revokes_contradicted_certificates(unsound_verifier):
    result = isoperim.ceiling(ROWS, LABELS, metric="l2", eps=0.3, method="linear", effort=0.1)
    assert result.adversarial_risk == 1 and not result.certified_distances.any()
    assert "Nothing is certified at eps 0.3" in " ".join(str(result).split())
