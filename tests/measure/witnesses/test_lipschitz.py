"""Every method's witness, under the perturbations that should move it most."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits

import isoperim
from isoperim.commands.measure.witnesses.base import check_lipschitz
from isoperim.commands.measure.witnesses.halfspace import Halfspace
from isoperim.commands.measure.witnesses.methods import METHODS
from isoperim.geometry.metrics import METRICS

ROWS = load_digits().data
EPS = {"linf": 2, "l2": 8, "l1": 20, "l0": 3}
CASES = [
    (name, metric) for name, method in METHODS.items() for metric in method.metrics if metric in EPS
]


@cache
def witness_for(method, metric):
    options = {"metric": metric, "eps": EPS[metric], "risk": 0.1, "method": method}
    return isoperim.measure(ROWS, effort=0.3, **options).witness


def worst_perturbations(witness, row, metric, size, random):
    if metric in ("l0", "l1"):  # The corners of these balls change one feature.
        return np.r_[np.eye(64), -np.eye(64)] * size
    slope = witness(row + 1e-5 * np.eye(64)) - witness(row - 1e-5 * np.eye(64))
    steps = np.r_[[slope, -slope], random.standard_normal((30, 64))]
    steps = np.sign(steps) if metric == "linf" else steps
    lengths = METRICS[metric].length(steps)
    return size * steps[lengths > 0] / lengths[lengths > 0, None]


@pytest.mark.parametrize(("method", "metric"), CASES)
@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    number=st.integers(0, len(ROWS) - 1), size=st.floats(1e-3, 40), jitter=st.sampled_from([0, 3])
)
def test_no_perturbation_moves_a_score_more_than_its_length(method, metric, number, size, jitter):
    witness, random = witness_for(method, metric), np.random.default_rng(number)
    row = ROWS[number] + jitter * random.standard_normal(64)
    steps = worst_perturbations(witness, row, metric, size, random)
    moved = np.abs(witness(row + steps) - witness(row))
    assert (moved <= METRICS[metric].length(steps) + 1e-9).all()


@pytest.mark.parametrize(("method", "metric"), CASES)
def test_witnesses_waste_little_of_their_slope(method, metric):
    witness, random = witness_for(method, metric), np.random.default_rng(0)
    size = 16 if metric == "l0" else 0.01
    ratios = [
        np.abs(witness(row + steps) - witness(row)) / METRICS[metric].length(steps)
        for row in ROWS[:10] + 0.1 * random.random((10, 64))
        for steps in [worst_perturbations(witness, row, metric, size, random)]
    ]
    assert np.concatenate(ratios).max() > 0.9


def test_the_check_refuses_a_steep_or_unsuitable_witness():
    witness = Halfspace(np.array([0.8, 0.6]))
    check_lipschitz(witness, METRICS["l2"])
    for metric in ("linf", "l0"):
        with pytest.raises(ValueError, match="Lipschitz"):
            check_lipschitz(witness, METRICS[metric])
