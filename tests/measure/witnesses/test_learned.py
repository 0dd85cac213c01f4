"""Each learned family finds a region that was planted for it."""

import numpy as np
import pytest

import isoperim
from isoperim.commands.measure.witnesses.task import Target
from isoperim.commands.measure.witnesses.tree_moves import MOVES, RISKS, LeafPool


def test_quadric_finds_rows_on_a_plane():
    random = np.random.default_rng(0)
    rows = random.standard_normal((6000, 40))
    rows[:, :3] *= 4
    rows[:900, 3:] *= 0.05
    rows = rows @ np.linalg.qr(random.standard_normal((40, 40))).Q
    options = {"metric": "l2", "eps": 3, "risk": 0.1, "effort": 0.5}
    result = isoperim.measure(rows, method="quadric", **options)
    assert result.adversarial_risk < 0.17
    assert (result.region_rows < 900).all()
    assert isoperim.measure(rows, method="halfspace", **options).adversarial_risk > 0.25


def test_trees_find_the_brightest_of_a_patch():
    """Each feature alone is bright too rarely to fill the region, but one of six often is."""
    random = np.random.default_rng(0)
    rows = random.uniform(0, 0.2, (8000, 30))
    rows[:1200, :6] += 0.1
    rows[np.arange(1200), random.integers(6, size=1200)] += random.uniform(1, 9, 1200)
    options = {"metric": "linf", "eps": 0.5, "risk": 0.1, "effort": 0.5}
    result = isoperim.measure(rows, method="trees", **options)
    assert result.adversarial_risk < 0.12
    assert result.importance[:6].sum() > 0.9
    assert isoperim.measure(rows, method="halfspace", **options).adversarial_risk > 0.2


@pytest.mark.parametrize(("metric", "eps"), [("l0", 8), ("l1", 6)])
def test_additive_finds_a_cluster_in_the_middle_of_every_feature(metric, eps):
    random = np.random.default_rng(0)
    rows = random.integers(5, size=(5000, 40))
    rows[:750] = np.where(random.random((750, 40)) < 0.9, 2, rows[:750])
    result = isoperim.measure(rows, metric=metric, eps=eps, risk=0.1, effort=0.5)
    assert result.method == "additive"
    assert result.adversarial_risk < 0.17


def test_estimated_moves_agree_with_making_them():
    random = np.random.default_rng(0)
    scores = random.standard_normal(20_000)
    leaves = 0.6 * scores + random.standard_normal((3, 20_000))
    target = Target(0.3, 0.1, 0.08, 0.12)
    estimates, shifts = LeafPool(leaves).moves(scores, target)
    for (leaf, move), estimate in np.ndenumerate(estimates):
        sign, union = MOVES[move]
        joined = (np.minimum if union else np.maximum)(
            scores, sign * leaves[leaf] - shifts[leaf, move]
        )
        truth = target.costs(np.sort(joined)[None])[0] + 0.1
        assert estimate / RISKS / 20_000 == pytest.approx(truth, abs=0.003)


def test_a_cliff_near_the_risk_and_a_constant_both_cost_dearly():
    target = Target.around(0.4, 0.01, 30_000, 30_000)
    cliff = np.r_[np.full(303, -1.0), np.zeros(29_697)]
    gentle = np.linspace(-10, 0, 30_000)
    costs = target.costs(np.array([gentle, cliff, np.zeros(30_000)]))
    assert costs[0] == pytest.approx(0.04, abs=1e-3)
    assert costs[1] > 0.4
    assert costs[2] > 0.98
