"""A ceiling's figures, against brute force, closed forms, simulation, the floor and the attack."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from grids import Grid, framed
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

import isoperim

METHODS = ["linear", "trees", "network", "prototypes"]
METRICS = ["linf", "l2", "l1", "l0"]


def gaussians(count, means, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=count)
    return rng.normal(size=(count, len(means))) + np.outer(2 * labels - 1, means), labels


def rings(count, seed=0):
    rng = np.random.default_rng(seed)
    labels, angles = rng.integers(3, size=count), rng.uniform(0, 2 * np.pi, count)
    radii = labels + 0.1 * rng.normal(size=count)
    return radii[:, None] * np.c_[np.cos(angles), np.sin(angles)], labels


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("metric", METRICS)
def test_no_point_of_a_grid_breaks_a_certificate(metric, method):
    proved = 0
    for seed in range(4):
        grid = Grid(seed, metric, count=200, classes=2 + seed // 2)
        options = {"eps": 1 + seed % 2 * (metric != "l0"), "effort": 0.15, "groups": ""}
        result = isoperim.ceiling(grid.frame, grid.labels, method=method, **options, **grid.threat)
        labels, grid.rows = grid.labels[result.held_out], grid.rows[result.held_out]

        def predict(rows, result=result):
            return result.classifier.predict(framed(rows))

        right = predict(grid.rows) == labels
        truth = np.where(right, grid.distances(predict), 0)
        assert (result.certified_distances <= truth).all()
        assert result.risk == pytest.approx(1 - right.mean())
        assert result.adversarial_risk >= np.mean(truth <= result.eps)
        if method == "trees" or (method == "linear" and metric != "l0"):
            assert result.adversarial_risk == pytest.approx(np.mean(truth <= result.eps))
        proved += (~result.failing).mean() / 4
    assert proved > (0.05 if metric == "l0" else 0.25)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("metric", METRICS[:3])
def test_no_attack_breaks_a_certified_row(metric, method):
    (rows, labels), threat = rings(500), {"metric": metric, "eps": 0.2}
    result = isoperim.ceiling(rows, labels, method=method, effort=0.3, **threat)
    rows, labels = rows[result.held_out], labels[result.held_out]
    attack = isoperim.audit(
        result.classifier.predict, rows, labels, limits=False, effort=0.5, **threat
    )
    assert (attack.distances >= result.certified_distances).all()
    assert attack.risk == pytest.approx(result.risk)
    # The proof is close to the attack, too.
    assert 0 <= result.adversarial_risk - attack.adversarial_risk + 1e-9 < 0.12


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.integers(0, 999),
    st.sampled_from(METRICS),
    st.sampled_from(METHODS),
    st.sampled_from([0, 0.1, 0.5, 1, 2]),
    st.booleans(),
)
def test_no_ceiling_is_below_the_floor_of_its_rows(seed, metric, method, eps, balanced):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(120, 3)).round(seed % 3)
    labels = np.digitize(rows.sum(axis=1) + rng.normal(size=120), [0, 2][: 1 + seed % 2])
    options = {"metric": metric, "eps": eps, "balanced": balanced}
    result = isoperim.ceiling(rows, labels, method=method, effort=0.1, **options)
    floor = isoperim.floor(rows[result.held_out], labels[result.held_out], **options)
    assert floor.loss - 1e-12 <= result.adversarial_risk <= result.upper_bound
    assert result.risk <= result.adversarial_risk


@pytest.mark.parametrize(("metric", "eps"), [("l2", 0.6), ("linf", 0.35)])
def test_two_gaussians_come_within_a_point_of_the_optimum(metric, eps):
    means = np.array([1.2, 0.8, 0.5, 0.3, 0.1, 0])
    left = np.linalg.norm(means) - eps if metric == "l2" else np.linalg.norm((means - eps).clip(0))
    test = gaussians(40_000, means, 1)
    result = isoperim.ceiling(
        *gaussians(5000, means, 0), test=test, metric=metric, eps=eps, effort=0.3
    )
    assert result.adversarial_risk == pytest.approx(norm.cdf(-left), abs=0.01)


def test_the_upper_bound_covers_the_classifier_s_true_error():
    missed, eps = 0, 0.4
    for seed in range(100):
        options = {"method": "linear", "effort": 0.01, "confidence": 0.8, "seed": seed}
        result = isoperim.ceiling(*gaussians(150, [1.0], seed), metric="l2", eps=eps, **options)
        at_zero, at_one = result.classifier.decision_function([[0.0], [1.0]])
        cut = at_zero / (at_zero - at_one)
        truth = (norm.cdf(cut + eps - 1) + norm.sf(cut - eps + 1)) / 2
        missed += truth > result.upper_bound
    assert 3 <= missed <= 25


def test_the_bound_on_what_is_avoidable_covers():
    result = isoperim.ceiling(*gaussians(500, [1.0], 0), metric="l2", eps=1, method="constant")
    rng, leads = np.random.default_rng(0), []
    for _ in range(300):
        ours, chance = rng.random((2, len(result.held_out)))
        ceiling = replace(result, certified_distances=2.0 * (ours > 0.3))
        leads.append(ceiling.lead_over(np.where(ours <= 0.3, chance < 0.8, chance < 0.5)))
    truth = 0.3 * 0.8 + 0.7 * 0.5 - 0.3
    assert np.mean(np.array(leads) > truth) <= 0.05 and np.mean(leads) > truth - 0.15


@pytest.mark.parametrize("method", ["auto", "prototypes"])
def test_held_out_rows_steer_nothing(method):
    options = {"metric": "l2", "budget": "std", "eps": 0.2, "effort": 0.1, "method": method}
    rows, labels = rings(200)
    others = rings(60, 1), (5 * rings(90, 2)[0], np.arange(90) % 4)
    first, second = (isoperim.ceiling(rows, labels, test=own, **options) for own in others)
    scores = (own.classifier.decision_function(rows) for own in (first, second))
    np.testing.assert_array_equal(*scores)


def test_threads_change_nothing(monkeypatch):
    (rows, labels), found = gaussians(400, np.full(110, 0.3), 0), []
    for threads in "13":
        monkeypatch.setenv("ISOPERIM_THREADS", threads)
        result = isoperim.ceiling(rows, labels, metric="l2", eps=1.5, effort=0.1)
        found.append([result.validation, result.certified_distances.tolist()])
    assert found[0] == found[1]


def test_validation_finds_the_family_that_the_data_needs():
    result = isoperim.ceiling(*rings(900), metric="l2", eps=0.15, effort=0.3)
    assert result.method in METHODS[1:] and result.adversarial_risk < 0.1
    assert result.validation["linear"] > 0.4


@pytest.mark.parametrize(
    ("metric", "method"), [*product(["linf", "l2", "l0"], METHODS[:3]), ("l2", "prototypes")]
)
def test_fixed_features_and_gaps_are_free_information(metric, method):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=400)
    rows = rng.normal(size=(400, 3))
    rows[:, 0] += 9 * (labels == 1)
    rows[labels == 2, 1] = np.nan
    options = {"metric": metric, "eps": 3, "fixed": [0], "method": method, "effort": 0.4}
    assert isoperim.ceiling(rows, labels, **options).adversarial_risk < 0.1


def test_balanced_classes_are_not_given_up():
    rng = np.random.default_rng(0)
    labels = (rng.random(3000) < 0.05) * 1
    rows, options = rng.normal(size=(3000, 1)) + 1.6 * labels[:, None], {"effort": 0.2}
    plain, even = (
        isoperim.ceiling(rows, labels, metric="l2", eps=0.3, balanced=own, **options)
        for own in (False, True)
    )
    assert plain.by_class()[1].adversarial_risk > 0.8 and even.guessing_risk == pytest.approx(0.5)
    shares = [own.adversarial_risk for own in even.by_class().values()]
    assert even.adversarial_risk == pytest.approx(np.mean(shares))
    assert even.adversarial_risk == pytest.approx(norm.cdf(-0.5), abs=0.08)


def test_a_class_with_no_held_out_row_counts_as_lost_in_a_balanced_bound():
    rows, labels = np.arange(90.0)[:, None], np.arange(90) // 30
    test = rows[:20] + 0.5, labels[:20]
    options = {"metric": "l2", "eps": 0, "balanced": True, "method": "linear"}
    result = isoperim.ceiling(rows, labels, test=test, **options)
    assert result.risk == 0 and result.upper_bound > 2 / 3 and "wholly lost" in str(result)


def test_a_group_stays_on_one_side_and_counts_once():
    rows, labels = gaussians(600, [1.0], 0)
    groups, options = np.arange(600) // 10, {"metric": "l2", "eps": 0.1, "method": "constant"}
    grouped, plain = (isoperim.ceiling(rows, labels, groups=own, **options) for own in (groups, ""))
    assert set(np.bincount(groups[grouped.held_out])) <= {0, 10}
    widths = [own.upper_bound - own.adversarial_risk for own in (grouped, plain)]
    assert widths[0] > 2 * widths[1]
