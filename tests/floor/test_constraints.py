"""`floor` under whole numbers, directions, gaps, priced categories and weights, by brute force."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from grids import ORDERS, Grid
from scipy.optimize import LinearConstraint, milp
from scipy.stats import norm

import isoperim
from isoperim.threat import meeting


def least_loss(conflicts, weights):
    """The lightest set of rows that touches every conflict."""
    pairs = np.argwhere(np.triu(conflicts))
    if not pairs.size:
        return 0.0
    rule = LinearConstraint(np.eye(len(weights))[pairs].sum(axis=1), lb=1)
    return milp(weights, constraints=rule, integrality=1, bounds=(0, 1)).fun / weights.sum()


@pytest.mark.parametrize("metric", ORDERS)
@pytest.mark.parametrize("seed", range(8))
def test_conflicts_and_losses_match_brute_force(metric, seed):
    grid, balanced = Grid(seed, metric, classes=2 + seed // 6), seed % 4 > 1
    labels = np.where(np.arange(grid.count) < 6, 0, grid.labels)
    radii = np.where(labels != labels[:, None], grid.radii(), np.inf)
    weights = 1 / np.bincount(labels)[labels] ** balanced
    curve = isoperim.floor(
        grid.frame, labels, eps=[0, 1, 1.5, 2, 3], balanced=balanced, **grid.threat
    )
    for one in curve:
        truth = least_loss(radii <= one.eps, weights)
        assert one.complete and one.conflicts == (radii <= one.eps).sum() // 2
        assert one.loss - 1e-6 <= truth <= one.achievable_loss + 1e-6
        assert grid.classes > 2 or one.loss == pytest.approx(truth, abs=1e-6)
        assert one.separation == pytest.approx(radii.min())
        assert one.verify(grid.frame, labels)


@pytest.mark.parametrize("metric", ["l1", "l2", "linf"])
def test_a_meeting_with_one_continuous_feature_matches_a_fine_grid(metric):
    rng = np.random.default_rng(0)
    for _ in range(12):
        rows = np.c_[rng.integers(4, size=(2, 3)), rng.uniform(0, 3, 2)]
        points = np.array(list(product(*[range(4)] * 3, np.linspace(*rows[:, 3], 101))))
        costs = np.linalg.norm(points - rows[:, None], ORDERS[metric], axis=2)
        found = isoperim.floor(rows, [0, 1], metric=metric, eps=1, whole=[0, 1, 2]).separation
        assert -1e-9 <= costs.max(axis=0).min() - found <= 0.03


def test_an_undecided_pair_counts_against_achievable_loss_alone():
    """Sharing out these gaps evenly is a partition problem, too long for the search to refute."""
    budgets = np.random.default_rng(0).uniform(1, 2, 40)
    rows, half = np.array([np.zeros(40), np.ones(40)]), (1 / budgets).sum() / 2
    result = isoperim.floor(
        rows, [0, 1], metric="l1", eps=half * (1 + 1e-11), budget=budgets, whole=True
    )
    assert meeting.MOST_NODES < 2**40
    assert (result.loss, result.achievable_loss, result.complete) == (0, 0.5, False)
    assert result.undecided == 1 and result.separation <= half * (1 + 1e-11)


def test_a_certificate_fails_under_a_threat_that_keeps_its_rows_apart():
    table = pd.DataFrame({"products": [1, 2], "label": [0, 1]})
    loose = isoperim.floor(table, metric="linf", eps=0.5, whole=False, columns=["products"])
    assert loose.loss == 0.5
    assert isoperim.floor(table, metric="linf", eps=0.5, columns=["products"], whole=True).loss == 0
    assert not loose.verify(table, columns=["products"], whole=True)


def test_the_balanced_bound_covers_the_best_classifiers_loss():
    """For two unit Gaussians 2 apart, that loss is the tail beyond 1 - eps."""
    rng, bounds = np.random.default_rng(0), []
    for _ in range(40):
        labels = (rng.random(400) < 0.1).astype(int)
        rows = rng.normal(size=(400, 1)) + 2 * labels[:, None]
        bounds.append(
            isoperim.floor(rows, labels, metric="linf", eps=0.5, balanced=True).lower_bound
        )
    assert np.mean(np.array(bounds) > norm.sf(0.5)) <= 0.05 and np.median(bounds) > 0.1
