"""Relations that must hold on every space, in the tails too."""

import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.stats
from scipy import integrate

from isoperim import theory


def spaces(dim):
    return [
        theory.Gaussian(dim, metric="l1", sigma=0.3),
        theory.Sphere(dim),
        theory.Sphere(dim, metric="geodesic"),
        theory.Ball(dim),
        theory.Cube(dim),
        theory.Cube(dim, metric="linf"),
        theory.Rotations(dim),
        theory.Product(dim),
        theory.Hypercube(dim),
        theory.Permutations(dim),
        theory.Levy(dim, k1=2, k2=1),
    ]


SPACES = [*spaces(2), *spaces(51), *spaces(1_000_000), theory.Custom(lambda eps: np.exp(-eps))]
every_space = pytest.mark.parametrize("space", SPACES, ids=repr)
RISKS = np.array([1e-12, 1e-5, 0.01, 0.3, 0.5, 0.8])[:, None]
TARGETS = np.array([1e-9, 0.02, 0.4, 0.5, 0.6, 0.9, 0.999])


def forms(space):
    return ["sharp", "paper"] if space.levy or isinstance(space, theory.Custom) else ["sharp"]


@every_space
def test_the_budget_is_the_least_eps_that_reaches_the_target(space):
    for form in forms(space):
        eps = theory.budget(space, risk=RISKS, target_risk=TARGETS, form=form)
        reached = theory.adversarial_risk(space, risk=RISKS, eps=eps, form=form)
        short = theory.adversarial_risk(space, risk=RISKS, eps=eps * (1 - 1e-5), form=form)
        assert np.all(reached >= TARGETS * (1 - 1e-6))
        assert np.all((short < TARGETS) | (eps == 0))


@every_space
def test_the_tolerable_risk_is_where_the_target_is_reached(space):
    for form in forms(space):
        eps = theory.budget(space, risk=RISKS, target_risk=0.95, form=form) * 0.99
        risk = theory.tolerable_risk(space, eps=eps, target_risk=TARGETS, form=form)
        above = np.maximum(risk * (1 + 1e-4), 1e-300)
        reached = theory.adversarial_risk(space, risk=above, eps=eps, form=form)
        short = theory.adversarial_risk(space, risk=risk * (1 - 1e-4), eps=eps, form=form)
        assert np.all(reached >= TARGETS * (1 - 1e-9))
        assert np.all(short < TARGETS)


@every_space
def test_risk_rises_with_eps_and_matches_its_logarithm(space):
    eps = np.linspace(0, 1, 40) * theory.budget(space, risk=RISKS, miss=1e-30)
    reached = theory.adversarial_risk(space, risk=RISKS, eps=eps).value
    assert np.all(np.diff(reached) >= 0)
    assert np.all((reached >= RISKS) & (reached <= 1))
    log_rest = theory.log_robust_accuracy(space, risk=RISKS, eps=eps)
    assert -np.expm1(log_rest) == pytest.approx(reached, rel=1e-9, abs=0)


@pytest.mark.parametrize("space", [s for s in SPACES if len(forms(s)) == 2], ids=repr)
def test_the_default_is_never_weaker_than_the_paper(space):
    eps = theory.budget(space, risk=0.01, target_risk=TARGETS)
    for theorem, given in [
        (theory.concentration, {"eps": eps}),
        (theory.adversarial_risk, {"risk": RISKS, "eps": eps}),
        (theory.budget, {"risk": RISKS, "target_risk": TARGETS}),
        (theory.robustness, {"risk": 0.01, "target_error": 0.9}),
        (theory.target_label_robustness, {"target_mass": 0.1}),
        (theory.prediction_change_risk, {"label_masses": [0.1, 0.2, 0.7], "eps": 2 * eps}),
        (theory.prediction_change_robustness, {"label_masses": [0.5, 0.5]}),
    ]:
        sharp, paper = theorem(space, **given), theorem(space, **given, form="paper")
        gain = sharp - paper if sharp.direction == "at least" else paper - sharp
        assert np.all(gain >= -1e-9), theorem.__name__
        assert not paper.exact


@pytest.mark.parametrize("space", [*spaces(2), *spaces(51), SPACES[-1]], ids=repr)
def test_robustness_is_the_area_above_the_risk_curve(space):
    for risk, target in (1e-12, 1), (0.01, 0.3), (0.6, 0.9):
        end = theory.budget(space, risk=risk, miss=max(1 - target, 1e-14)).value
        whole = getattr(space, "metric", None) == "l0"
        edges = np.arange(end + 1) if whole else np.linspace(0, end, 20_001)
        gaps = target - theory.adversarial_risk(
            space, risk=risk, eps=edges[:-1] + np.diff(edges) / 2
        )
        area, answer = (
            gaps @ np.diff(edges),
            theory.robustness(space, risk=risk, target_error=target),
        )
        if whole or isinstance(space, theory.Cube):  # These have a second bound, and take the best.
            assert 0.4 * area <= answer <= area * (1 + 1e-4)
        else:
            assert answer.value == pytest.approx(area, rel=2e-4)


@every_space
def test_empty_and_full_error_regions(space):
    for form in forms(space):
        ends = {"risk": [0, 1], "form": form}
        assert theory.adversarial_risk(space, eps=1e7, **ends).value.tolist() == [0, 1]
        assert theory.budget(space, target_risk=1, **ends).value.tolist() == [np.inf, 0]
        assert theory.robustness(space, **ends).value.tolist() == [np.inf, 0]
    assert theory.budget(space, risk=1e-12, target_risk=1) <= space.diameter
    assert theory.adversarial_risk(space, risk=1e-12, eps=min(space.diameter, 1e9)) == 1
    assert theory.adversarial_risk(space, risk=[], eps=1).value.shape == (0,)


@pytest.mark.parametrize("function", [lambda e: np.exp(-9 * e**2), lambda e: math.exp(-9 * e * e)])
def test_a_users_function_matches_the_closed_forms(function):
    for form in "sharp", "paper":
        for theorem, given in [
            (theory.adversarial_risk, {"risk": RISKS, "eps": [0.5, 1, 2]}),
            (theory.budget, {"risk": RISKS, "target_risk": TARGETS}),
            (theory.robustness, {"risk": 0.01, "target_error": [0.7, 1]}),
        ]:
            expected = theorem(theory.Levy(9, k1=1, k2=1), **given, form=form).value
            answer = theorem(theory.Custom(function), **given, form=form)
            assert answer.value == pytest.approx(expected, rel=1e-7)


def test_heavy_tails_are_integrated_or_called_infinite():
    square = theory.Custom(lambda eps: 0.5 / (1 + eps) ** 2)
    assert theory.robustness(square, risk=0.5).value == pytest.approx(0.5)
    assert theory.robustness(theory.Custom(lambda eps: 0.5 / (1 + eps)), risk=0.5) == np.inf
    assert theory.budget(theory.Custom(lambda eps: 0.4), risk=0.1, target_risk=0.5) == np.inf


def test_the_cube_bound_solves_its_differential_equation():
    sides = np.arange(1, 9)
    path = integrate.solve_ivp(
        lambda _, v: np.min(sides * min(v[0], 1 - v[0]) ** (1 - 1 / sides)),
        (0, 0.99),
        [1e-3],
        rtol=1e-10,
        atol=1e-13,
    )
    answer = theory.adversarial_risk(theory.Cube(8, metric="linf"), risk=1e-3, eps=path.t)
    assert answer.value == pytest.approx(path.y[0], rel=1e-6)


def test_hypercube_tails_below_the_smallest_float():
    beyond = Fraction(sum(math.comb(3001, ones) for ones in range(301)), 2**3001)
    expected = math.log(beyond.numerator) - math.log(beyond.denominator)
    answer = theory.log_robust_accuracy(theory.Hypercube(3001), risk=0.5, eps=1200)
    assert answer.value == pytest.approx(expected, rel=1e-11)


def test_a_rescaled_whole_budget_is_not_rounded_down():
    reached = theory.adversarial_risk(theory.Product(100), risk=0.01, eps=[0.29 * 100, 29, 28.9])
    assert reached.value[0] == reached.value[1] > reached.value[2]


@pytest.mark.parametrize(
    "family, power", [(theory.Sphere, -0.5), (theory.Product, 0.5), (theory.Cube, 0)]
)
def test_growth_with_dimension(family, power):
    for theorem, given in [
        (theory.budget, {"risk": 0.01, "target_risk": 0.99}),
        (theory.target_label_robustness, {"target_mass": 0.1}),
    ]:
        small, large = theory.growth(theorem, family, [10**4, 10**6], **given).value
        assert large / small == pytest.approx(100**power, rel=0.01)


def test_two_labels_on_a_gaussian_are_exact():
    answer = theory.prediction_change_robustness(theory.Gaussian(9), label_masses=[0.5, 0, 0.5])
    assert answer.exact
    assert answer.value == pytest.approx(math.sqrt(2 / math.pi))
    assert not theory.prediction_change_risk(
        theory.Gaussian(9), label_masses=[0.25] * 4, eps=1
    ).exact


def test_poisoning_budget_and_reach_invert_each_other():
    sizes = np.array([10, 1000, 10**6])[:, None, None]
    changes = theory.poisoning_budget(sizes, probability=RISKS, target_probability=TARGETS)
    reached = theory.poisoned_probability(sizes, probability=RISKS, changes=changes)
    short = theory.poisoned_probability(
        sizes, probability=RISKS, changes=np.maximum(changes - 1, 0)
    )
    assert np.all(reached >= TARGETS)
    assert np.all((short < TARGETS) | (changes == 0))


def test_the_published_mean_budget_for_an_instance_loses_root_two():
    given = {"probability": [0, 0.01], "goal": "instance"}
    paper = theory.poisoning_mean_budget(400, **given, form="paper")
    assert paper.value == pytest.approx([np.inf, math.sqrt(400 * math.log(100))])
    assert paper.value == pytest.approx(math.sqrt(2) * theory.poisoning_mean_budget(400, **given))
    assert "4.8" in paper.source


def test_sample_robustness_is_the_integral_of_lemma_3_3():
    distances = np.random.default_rng(0).integers(0, 6, 37)
    areas = sum(np.maximum(TARGETS - np.mean(distances <= eps), 0) for eps in range(6))
    assert theory.sample_robustness(distances, TARGETS).value == pytest.approx(areas)


def test_unreachable_points_count_only_when_the_target_needs_them():
    answer = theory.sample_robustness([1] * 7 + [np.inf] * 93, [0, 0.07, 0.071])
    assert answer.value.tolist() == [0, 0.07, np.inf]


@pytest.mark.parametrize("dim", [3, 7, 10, 20, 50, 10**9])
def test_caps_invert_down_to_the_smallest_risks(dim):
    risks = np.logspace(-300, -1, 200)
    eps = theory.budget(theory.Sphere(dim), risk=risks / 2, target_risk=risks)
    reached = theory.adversarial_risk(theory.Sphere(dim), risk=risks / 2, eps=eps)
    assert reached.value == pytest.approx(risks, rel=1e-8, abs=0)


def test_huge_spheres_continue_the_large_ones():
    given = {"risk": RISKS, "eps": [0, 1e-4, 1e-3, 1e-2, 0.5]}
    large, huge = theory.growth(
        theory.log_robust_accuracy, theory.Sphere, [10**8 - 1, 10**8], **given
    ).value
    assert huge == pytest.approx(large, rel=1e-7, abs=0)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("form", ["sharp", "paper"])
def test_at_most_holds_for_a_function_with_steps(seed, form):
    random = np.random.default_rng(seed)
    ends = np.sort(10 ** random.uniform(-3, 3, 4))
    heights = np.r_[0.5, np.sort(random.uniform(0, 0.5, 3))[::-1], 0]
    space = theory.Custom(lambda eps: heights[ends.searchsorted(eps, "right")])
    area = heights[:-1] @ np.diff(ends, prepend=0) + (form == "paper") * ends[0] / 2
    assert 0 <= theory.robustness(space, risk=0.5, form=form) / area - 1 + 1e-14 < 1e-8


@pytest.mark.parametrize("mass", [1e-20, 1e-12, 1e-7, 1e-5])
@pytest.mark.parametrize("eps", [0.1, 8])
def test_a_tiny_label_keeps_its_digits(mass, eps):
    space, masses, edge = theory.Gaussian(10), [mass, 1 - mass], scipy.stats.norm.ppf(mass)
    risk = theory.prediction_change_risk(space, label_masses=masses, eps=eps)
    truth = scipy.stats.norm.cdf(edge + eps) - scipy.stats.norm.cdf(edge - eps)
    assert risk.value == pytest.approx(truth, rel=1e-8, abs=0)
    mean = theory.prediction_change_robustness(space, label_masses=masses)
    assert mean.value == pytest.approx(-edge, rel=1e-4)
    assert theory.prediction_change_robustness(space, label_masses=masses, form="paper") < 20
