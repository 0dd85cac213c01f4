"""Samplers and distances, against the theorems on natural sets."""

import numpy as np
import pytest
from scipy import stats

from isoperim import theory

COUNT = 40_000
NOISE = 4 * 0.5 / np.sqrt(COUNT)
COVARIANCE = np.array([[2, -1, 0], [-1, 3, 1], [0, 1, 1]])
MAIN_AXIS = np.linalg.eigh(COVARIANCE)[1][:, -1]


def expansion(scores, eps, risk=0.05):
    """The mass of a sublevel set of a 1-Lipschitz score, and that of the band that it reaches."""
    level = np.quantile(scores, risk, method="lower")
    return np.mean(scores <= level), np.mean(scores <= level + eps)


@pytest.mark.parametrize(
    "space, score, eps",
    [
        (theory.Gaussian(5, sigma=2), lambda x: x[:, 0], 2),
        (theory.Gaussian(sigma=[1, 2, 3], metric="l1"), lambda x: x.sum(axis=1), 4),
        (theory.Gaussian(covariance=COVARIANCE), lambda x: x @ MAIN_AXIS, 2),
        (theory.Gaussian(covariance=COVARIANCE, metric="linf"), lambda x: x[:, 1], 2),
        (theory.Gaussian(covariance=COVARIANCE, metric="l1"), lambda x: x @ [-1, 1, 1], 3),
        (theory.Sphere(10, metric="geodesic"), lambda x: np.arccos(x[:, 0]), 0.4),
    ],
    ids=lambda value: getattr(value, "description", ""),
)
def test_extremal_sets_attain_the_exact_values(space, score, eps):
    scores = score(space.sample(COUNT))
    risk, reached = expansion(scores, eps)
    answer = theory.adversarial_risk(space, risk=risk, eps=eps)
    assert answer.exact
    assert answer.value == pytest.approx(reached, abs=2 * NOISE)
    distances = np.maximum(scores - np.quantile(scores, risk), 0)
    assert theory.sample_robustness(distances, [0.5, 1]).value == pytest.approx(
        theory.robustness(space, risk=risk, target_error=[0.5, 1]).value, rel=0.04
    )


@pytest.mark.parametrize("space", [theory.Sphere(4), theory.Rotations(2)], ids=repr)
def test_caps_attain_the_exact_values_in_chord_distance(space):
    points = space.sample(COUNT)
    radius = space.diameter / 2
    angles = 2 * np.arcsin(space.distance(points, points[0]) / space.diameter)
    chords = 2 * radius * np.sin(np.maximum(angles - np.quantile(angles, 0.05), 0) / 2)
    answer = theory.adversarial_risk(space, risk=0.05, eps=radius)
    assert answer.value == pytest.approx(np.mean(chords <= radius), abs=2 * NOISE)
    assert theory.robustness(space, risk=0.05).value == pytest.approx(chords.mean(), rel=0.03)


@pytest.mark.parametrize(
    "space, eps",
    [
        (theory.Gaussian(6, metric="linf"), 1),
        (theory.Ball(6), 0.4),
        (theory.Cube(6), 0.4),
        (theory.Cube(6, metric="linf"), 0.2),
        (theory.Rotations(3), 1),
        (theory.Rotations(4), 1),
        (theory.Product(30, probabilities=[0.5, 0.3, 0.2]), 8),
        (theory.Hypercube(30), 3),
        (theory.Permutations(60), 25),
    ],
    ids=repr,
)
def test_metric_balls_expand_at_least_as_the_bound_says(space, eps):
    points = space.sample(COUNT)
    for sign in 1, -1:
        risk, reached = expansion(sign * space.distance(points, points[0]), eps)
        assert risk < theory.adversarial_risk(space, risk=risk, eps=eps) <= reached + NOISE


def test_an_unsolved_l1_covariance_is_called_a_bound_and_is_one():
    frustrated = np.array([[3, 1, 1], [1, 2, -1], [1, -1, 2]])
    space = theory.Gaussian(covariance=frustrated, metric="l1")
    assert not space.exact
    assert space.spread**2 >= max(w @ frustrated @ w for w in 1 - 2 * np.eye(4, 3))


@pytest.mark.parametrize(
    "space, statistic, cdf",
    [
        (theory.Ball(5), lambda x: np.linalg.norm(x, axis=1) ** 5, stats.uniform.cdf),
        (theory.Cube(3), lambda x: x.max(axis=1) ** 3, stats.uniform.cdf),
        (theory.Rotations(3), lambda x: x[:, 0, 0], stats.uniform(-1, 2).cdf),
    ],
    ids=["ball", "cube", "rotations"],
)
def test_samplers_follow_their_laws(space, statistic, cdf):
    assert stats.kstest(statistic(space.sample(5000)), cdf).pvalue > 0.001


def test_rotations_are_rotations():
    frames = theory.Rotations(4).sample(50)
    assert np.allclose(frames @ frames.mT, np.eye(4))
    assert np.allclose(np.linalg.det(frames), 1)


def test_permutations_are_uniform():
    orders, counts = np.unique(theory.Permutations(3).sample(6000), axis=0, return_counts=True)
    assert len(orders) == 6
    assert stats.chisquare(counts).pvalue > 0.001


def test_the_seed_decides_the_sample():
    space = theory.Sphere(3)
    assert np.array_equal(space.sample(4, seed=1), space.sample(4, seed=1))
    assert not np.array_equal(space.sample(4, seed=1), space.sample(4, seed=2))


def test_geodesic_distance_is_the_angle():
    space = theory.Sphere(5, metric="geodesic")
    a, b = space.sample(20, seed=1), space.sample(20, seed=2)
    assert space.distance(a, b) == pytest.approx(np.arccos((a * b).sum(axis=1)))
