"""`measure` against closed forms, theorems and simulated coverage."""

import numpy as np
import pytest
from scipy.stats import norm

import isoperim
from isoperim import theory
from isoperim.commands.measure.calibration import upper_bound

COVARIANCE = np.array([[2.0, 1, 0], [1, 3, 0.5], [0, 0.5, 1]])


@pytest.mark.parametrize("metric", ["l2", "linf"])
@pytest.mark.parametrize("covariance", [np.eye(3), COVARIANCE])
def test_gaussians_land_on_the_closed_form(metric, covariance):
    rows = np.random.default_rng(0).multivariate_normal(np.zeros(3), covariance, 40_000)
    variance = np.linalg.eigvalsh(covariance)[-1] if metric == "l2" else covariance.diagonal().max()
    exact = norm.cdf(norm.ppf(0.05) + 1 / np.sqrt(variance))
    result = isoperim.measure(rows, metric=metric, eps=1, risk=0.05, effort=0.2)
    assert result.adversarial_risk == pytest.approx(exact, abs=0.012)
    assert exact < result.upper_bound < exact + 0.025


def test_nothing_beats_a_half_space_on_a_small_wide_gaussian():
    """Here a search can fit the noise, so any leak of held-out rows would show as a gain."""
    estimates = [
        isoperim.measure(rows, metric="l2", eps=1, risk=0.2, method="quadric", effort=0.2)
        for rows in np.random.default_rng(0).standard_normal((6, 1000, 100))
    ]
    assert np.mean([e.adversarial_risk for e in estimates]) > norm.cdf(norm.ppf(0.2) + 1) - 0.02


def test_the_sphere_lands_on_its_cap():
    sphere = theory.Sphere(30)
    exact = float(theory.adversarial_risk(sphere, risk=0.1, eps=0.15))
    result = isoperim.measure(sphere.sample(30_000), metric="l2", eps=0.15, risk=0.1, effort=0.3)
    assert result.adversarial_risk == pytest.approx(exact, abs=0.015)


@pytest.mark.parametrize(
    ("space", "metric", "eps"),
    [
        (theory.Ball(10), "l2", 0.2),
        (theory.Cube(10), "l2", 0.2),
        (theory.Cube(10, metric="linf"), "linf", 0.1),
        (theory.Rotations(4), "l2", 0.4),
        (theory.Gaussian(10, metric="l1"), "l1", 2),
        (theory.Hypercube(30), "l0", 2),
        (theory.Product(30, probabilities=[0.7, 0.2, 0.1]), "l0", 8),
        (theory.Permutations(8), "l0", 6),
    ],
)
def test_the_upper_bound_stays_above_each_theorem(space, metric, eps):
    result = isoperim.measure(space.sample(4000), metric=metric, eps=eps, risk=0.1, effort=0.2)
    assert result.upper_bound >= float(theory.adversarial_risk(space, risk=0.1, eps=eps)) > 0.1


def coverage(draw, reach, risk, truth):
    random = np.random.default_rng(0)
    bounds = np.array([upper_bound(np.sort(draw(random)), reach, risk, 0.05) for _ in range(1000)])
    return np.mean(bounds >= truth), np.median(bounds)


@pytest.mark.parametrize("count", [60, 400, 5000])
@pytest.mark.parametrize("eps", [0.05, 1])
def test_the_bound_covers_a_gaussian(count, eps):
    truth = norm.cdf(norm.ppf(0.05) + eps)
    covered, typical = coverage(lambda random: random.standard_normal(count), eps, 0.05, truth)
    assert covered >= 0.95
    assert typical < truth + 2.5 / np.sqrt(count)


@pytest.mark.parametrize(
    ("masses", "truth"),
    [
        ([0.099, 0.001, 0.3, 0.6], 0.4),
        ([0.098, 0.3, 0.3, 0.302], 0.698),
        ([0.102, 0.1, 0.5, 0.298], 0.202),
        ([0.5, 0.1, 0.1, 0.3], 0.6),
    ],
)
def test_the_bound_covers_heavy_ties(masses, truth):
    """The truth is the mass within 1 of the lowest atoms that together hold the risk of 0.1."""
    covered, _ = coverage(lambda random: random.choice(4, 500, p=masses) * 1.0, 1, 0.1, truth)
    assert covered >= 0.95
