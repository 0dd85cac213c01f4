"""One ThreatModel serves every command, and a new metric or constraint is one class."""

import pickle
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression

import isoperim
from isoperim import InputError, ThreatModel
from isoperim.commands import inputs
from isoperim.geometry.metrics import METRICS, Metric
from isoperim.threat.constraints import Constraint
from isoperim.threat.resolution import applied

ROWS = np.random.default_rng(0).normal(size=(200, 3))
LABELS = (ROWS @ [1, -2, 0.5] > 0).astype(int)
MODEL = LogisticRegression().fit(ROWS, LABELS)


def test_it_is_frozen_and_compares_by_value():
    budget = {"a": 2}
    threat = ThreatModel("L_inf", budget=budget, fixed=["b"])
    budget["a"] = 3
    same = ThreatModel("linf", budget={"a": 2}, fixed=("b",))
    assert len({threat, same, pickle.loads(pickle.dumps(threat))}) == 1
    assert threat != replace(threat, metric="l2")
    with pytest.raises(FrozenInstanceError):
        threat.metric = "l2"
    with pytest.raises(TypeError, match="frozen"):
        threat.budget["a"] = 1


@pytest.mark.parametrize(
    "command",
    [
        lambda **threat: isoperim.measure(ROWS, LABELS, eps=0.3, risk=0.2, effort=0.1, **threat),
        lambda **threat: isoperim.floor(ROWS, LABELS, eps=0.3, **threat),
        lambda **threat: isoperim.audit(MODEL, ROWS, LABELS, eps=0.3, limits=False, **threat),
    ],
)
def test_it_stands_for_the_keywords(command):
    keywords = {"metric": "l1", "scale": [1, 2, 3], "fixed": [2], "bounds": (-9, 9)}
    result = command(**keywords)
    assert result.threat == ThreatModel(**keywords)
    assert command(threat=result.threat).to_frame().equals(result.to_frame())
    with pytest.raises(InputError, match="not both"):
        command(threat=result.threat, metric="l2")
    with pytest.raises(InputError, match="Give metric="):
        command()


def test_a_results_threat_keeps_its_deviations_on_other_rows():
    threat = isoperim.floor(ROWS, LABELS, metric="l2", eps=0.2, budget="std").threat
    again = isoperim.floor(3 * ROWS, LABELS, threat=threat, eps=0.6)
    assert again.loss == isoperim.floor(ROWS, LABELS, threat=threat, eps=0.2).loss > 0


@pytest.fixture
def cubic():
    class Cubic(Metric):
        name, order = "l3", 3

    yield Cubic.name
    del METRICS[Cubic.name]


def test_a_new_metric_is_one_class(cubic):
    result = isoperim.audit(MODEL, ROWS, LABELS, metric=cubic, eps=0.2, effort=0.1)
    right = MODEL.predict(ROWS) == LABELS
    truth = np.abs(MODEL.decision_function(ROWS)) / np.linalg.norm(MODEL.coef_[0], 1.5)
    np.testing.assert_allclose(result.distances[right], truth[right], rtol=1e-3, atol=1e-6)
    pairs = cdist(ROWS[LABELS == 0], ROWS[LABELS == 1], "minkowski", p=3)
    assert result.floor.conflicts == (pairs <= 0.4).sum() > 0
    assert result.measure.method == "halfspace"


def test_a_new_constraint_is_one_class(monkeypatch):
    class Increasing(Constraint):
        def box(self, rows, features):
            return rows, np.inf

    def with_it(*arguments):
        threat = applied(*arguments)
        return replace(threat, constraints=(*threat.constraints, Increasing()))

    monkeypatch.setattr(inputs, "applied", with_it)
    result = isoperim.audit(MODEL, ROWS, LABELS, metric="linf", eps=0.2, limits=False)
    scores, weights = MODEL.decision_function(ROWS), MODEL.coef_[0]
    truth = np.abs(scores) / np.where(scores > 0, -weights[1], weights[0] + weights[2])
    right = MODEL.predict(ROWS) == LABELS
    np.testing.assert_allclose(result.distances[right], truth[right], rtol=1e-3, atol=1e-6)
    assert (result.adversarial_examples >= ROWS).all()
