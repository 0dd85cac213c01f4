"""Reference values, computed separately from this package."""

import pytest

from isoperim import theory
from isoperim.theory import (
    Ball,
    Cube,
    Gaussian,
    Hypercube,
    Levy,
    Permutations,
    Product,
    Rotations,
    Sphere,
)

COVARIANCE = [[2, 1], [1, 3]]


def close(expected):
    return expected if isinstance(expected, int) else pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    "space, risk, eps, expected",
    [
        (Gaussian(1), 0.01, 1, 0.09236224807369393),
        (Gaussian(1, sigma=0.5), 1e-12, 3, 0.15045501725897456),
        (Gaussian(1), 1e-30, 1, 6.318559858994033e-26),
        (Gaussian(covariance=COVARIANCE), 0.01, 2, 0.10117485951136637),
        (Gaussian(covariance=COVARIANCE, metric="linf"), 0.01, 2, 0.12066933755221008),
        (Gaussian(784, metric="l1"), 0.01, 56, 0.3720805854354943),
        (Sphere(2, metric="geodesic"), 0.1, 0.5, 0.25915494309189535),
        (Sphere(3, metric="geodesic"), 0.01, 0.5, 0.11768678346764305),
        (Sphere(500, metric="geodesic"), 0.01, 0.1, 0.46353535086527864),
        (Sphere(150528, metric="geodesic"), 1e-12, 0.015, 0.11225354587677949),
        (Sphere(1000000, metric="geodesic"), 1e-12, 0.001, 7.974071178490249e-10),
        (Sphere(3), 0.01, 1, 0.3411684396980704),
        (Ball(1), 0.1, 0.5, 0.2927946368251118),
        (Ball(150528), 1e-12, 0.02, 0.7658689401272663),
        (Cube(784), 0.01, 1, 0.5715337791813954),
        (Cube(150528), 1e-12, 2, 0.02162812169189827),
        (Cube(1, metric="linf"), 0.1, 0.3, 0.39999999999999997),
        (Cube(2, metric="linf"), 0.01, 0.2, 0.09000000000000001),
        (Cube(784, metric="linf"), 0.01, 0.3, 0.13145720243208905),
        (Cube(150528, metric="linf"), 1e-12, 0.03137254901960784, 9.571859436033065e-12),
        (Rotations(3), 0.01, 1, 0.07082613879080836),
        (Rotations(100), 1e-12, 1.5, 0.6540850896702863),
        (Rotations(2), 0.1, 1, 0.3300534561626159),
        (Product(100), 0.01, 5, 0.01),
        (Product(100), 0.01, 25.9, 0.9040499984508048),
        (Product(1000000), 1e-12, 5000, 0.9630323343652571),
        (Permutations(1000), 0.01, 150, 0.7809121811219826),
        (Hypercube(100), 0.01, 10.7, 0.3741322907073269),
        (Hypercube(150528), 1e-12, 1000, 0.030095656538589886),
        (Hypercube(1000000), 1e-12, 4000, 0.8328631510867678),
    ],
    ids=repr,
)
def test_adversarial_risk(space, risk, eps, expected):
    assert theory.adversarial_risk(space, risk=risk, eps=eps).value == close(expected)


@pytest.mark.parametrize(
    "space, risk, eps, expected",
    [
        (Gaussian(1), 1e-12, 60, -1407.5618875681052),
        (Sphere(150528, metric="geodesic"), 0.01, 0.5, -19173.016859222967),
    ],
    ids=repr,
)
def test_log_robust_accuracy(space, risk, eps, expected):
    assert theory.log_robust_accuracy(space, risk=risk, eps=eps).value == close(expected)


@pytest.mark.parametrize(
    "space, risk, miss, expected",
    [
        (Gaussian(1), 0.01, 0.01, 4.652695748081682),
        (Gaussian(1), 1e-12, 1e-20, 16.29682391509954),
        (Sphere(150528, metric="geodesic"), 1e-12, 1e-12, 0.03626134022605966),
    ],
    ids=repr,
)
def test_budget(space, risk, miss, expected):
    assert theory.budget(space, risk=risk, miss=miss).value == close(expected)


@pytest.mark.parametrize(
    "space, risk, target, expected",
    [
        (Gaussian(1), 0.01, 1, 2.3297365375038908),
        (Gaussian(1, sigma=2), 1e-12, 0.5, 6.23659926449854),
    ],
    ids=repr,
)
def test_robustness(space, risk, target, expected):
    assert theory.robustness(space, risk=risk, target_error=target).value == close(expected)


@pytest.mark.parametrize(
    "space, size, eps, expected",
    [
        (Hypercube(4), 2, 1, 8),
        (Hypercube(10), 100, 2, 557),
        (Hypercube(50), 1000000000, 5, 770167970984),
    ],
    ids=repr,
)
def test_smallest_expansion(space, size, eps, expected):
    assert space.smallest_expansion(size, eps) == close(expected)


@pytest.mark.parametrize(
    "space, risk, miss, expected",
    [
        (Levy(1, k1=0.5, k2=0.5), 0.01, 0.01, 5.594299245073074),
        (Levy(1000000, k1=2, k2=1), 1e-200, 1e-200, 0.042951608388015886),
        (Levy(100, k1=0.5, k2=0.5), 0.75, 0.01, 0.2797149622536537),
    ],
    ids=repr,
)
def test_levy_budget(space, risk, miss, expected):
    assert theory.budget(space, risk=risk, miss=miss, form="paper").value == close(expected)


@pytest.mark.parametrize(
    "space, risk, target, expected",
    [
        (Levy(100, k1=2, k2=1), 0.01, 0.9, 0.40257637005345304),
        (Levy(150528, k1=0.5, k2=0.5), 1e-12, 1, 0.020533738476502295),
    ],
    ids=repr,
)
def test_levy_robustness(space, risk, target, expected):
    assert theory.robustness(space, risk=risk, target_error=target, form="paper").value == close(
        expected
    )


@pytest.mark.parametrize(
    "size, chance, miss, expected",
    [
        (1000, 0.01, 0.01, 95.97051824376162),
        (1000000, 1e-200, 1e-200, 30348.542587702927),
    ],
    ids=repr,
)
def test_published_poisoning_budget(size, chance, miss, expected):
    assert theory.poisoning_budget(
        size, probability=chance, miss=miss, form="paper"
    ).value == close(expected)


@pytest.mark.parametrize(
    "size, chance, miss, expected",
    [
        (1000, 0.5, 1e-06, 101),
        (1000000, 1e-12, 0.01, 5234),
    ],
    ids=repr,
)
def test_poisoning_budget(size, chance, miss, expected):
    assert theory.poisoning_budget(size, probability=chance, miss=miss).value == close(expected)


def test_concentration():
    mass = theory.concentration(Sphere(1_000_000, metric="geodesic"), eps=0.01)
    assert mass.value == close(7.614020024649541e-24)


def test_talagrand():
    mass = theory.adversarial_risk(Product(100), risk=0.01, eps=25, form="paper")
    assert mass.value == close(0.806954586377229)


def test_mean_budgets():
    assert theory.poisoning_mean_budget(1_000_000, probability=1e-12).value == close(
        3716.922188849838
    )
    assert theory.mucio_mean_budget(101, probability=0.5).value == close(11.832824281341667)


def test_the_printed_theorem_3_7_is_false_and_never_an_answer():
    printed = 3.9557669321779545
    assert theory.adversarial_risk(Gaussian(1), risk=0.01, eps=printed) < 0.95
    for space in Gaussian(1), Gaussian(1).levy:
        for form in "sharp", "paper":
            eps = theory.budget(space, risk=0.01, target_risk=0.99, form=form)
            assert theory.adversarial_risk(Gaussian(1), risk=0.01, eps=eps) >= 0.99 - 1e-15
