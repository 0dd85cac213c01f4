"""The quick run of the fuzz test. Reproduce a failure with `benchmarks/fuzz.py --kind --seed`."""

import numpy as np
import pytest

from fuzz.cases import Case
from fuzz.checks import Outcome, check_certificates, run_case
from fuzz.models import KINDS, FittedModel
from fuzz.tables import NumericFeature, Schema
from fuzz.threats import NORM_ORDERS, FeatureConstraint, Threat

CERTIFIED_CASE_COUNT = 2
MAX_CASE_COUNT = 8


@pytest.mark.parametrize("kind", KINDS)
def test_certificates_hold_on_exhaustive_grid(kind):
    outcomes = []
    for seed in range(MAX_CASE_COUNT):
        outcomes.append(outcome := run_case(kind, seed))
        assert not outcome.failures, f"--kind {kind} --seed {seed}: {outcome.failures}"
        if sum(outcome.certified_row_count > 0 for outcome in outcomes) == CERTIFIED_CASE_COUNT:
            return
    pytest.fail(f"Too few cases have certified rows: {[outcome.reason for outcome in outcomes]}")


@pytest.mark.parametrize("metric", NORM_ORDERS)
def test_oracle_rejects_inflated_certified_distance(metric):
    features = tuple(NumericFeature(index, "float64", 0, 1, False, 0) for index in range(2))
    threat = Threat(metric, 0.1, (FeatureConstraint(budget=1),) * 2, keywords={})
    fitted = FittedModel(None, predict=lambda rows: rows.sum(axis=1) > 0.5)
    case = Case(Schema("array", features), threat, fitted, np.zeros((1, 2)), np.zeros(1))
    exact_distance = {"linf": 0.25, "l2": 0.5**1.5, "l1": 0.5, "l0": 1}[metric]
    for factor, expected in ((1, []), (1.0001, ["false certificate"])):
        outcome = Outcome("linear", 0)
        check_certificates(case, np.array([factor * exact_distance]), 0, outcome)
        assert list(outcome.failures) == expected
