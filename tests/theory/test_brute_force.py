"""Every subset of some small spaces, against every bound."""

from functools import cache
from itertools import permutations, product

import numpy as np
import pytest

from isoperim import theory

SLACK = 1e-12
FORMS = ("sharp", "paper")
SPACES = {
    **{f"{dim} bits": theory.Hypercube(dim) for dim in (1, 2, 3, 4)},
    "fair product": theory.Product(4),
    "biased bits": theory.Product(3, probabilities=[0.9, 0.1]),
    "three letters": theory.Product(2, probabilities=[0.6, 0.3, 0.1]),
    "2 items": theory.Permutations(2),
    "3 items": theory.Permutations(3),
}


def points_and_weights(space):
    if isinstance(space, theory.Permutations):
        points = np.array(list(permutations(range(space.dim))))
        return points, np.full(len(points), 1 / len(points))
    points = np.array(list(product(range(len(space.probabilities)), repeat=space.dim)))
    return points, space.probabilities[points].prod(axis=1)


@cache
def all_subsets(space):
    """Each point's distance to each non-empty subset, and the points' weights."""
    points, weights = points_and_weights(space)
    distances = np.full((1, len(points)), np.inf)
    for point in points:
        with_point = np.minimum(distances, (points != point).sum(axis=1))
        distances = np.concatenate([distances, with_point])
    return distances[1:], weights


def least_by_risk(space, values):
    """The distinct risks, and the least of `values` among the subsets with each."""
    distances, weights = all_subsets(space)
    risks, groups = np.unique(((distances == 0) @ weights).round(14), return_inverse=True)
    least = np.full(len(risks), np.inf)
    np.minimum.at(least, groups, values)
    return risks, least


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_no_subset_expands_less_than_the_bound(space, form):
    distances, weights = all_subsets(space)
    for eps in np.arange(0, space.dim + 0.6, 0.5):
        risks, least = least_by_risk(space, (distances <= eps) @ weights)
        assert np.all(
            theory.adversarial_risk(space, risk=risks, eps=eps, form=form) <= least + SLACK
        )
        worst_half = 1 - least[risks >= 0.5].min()
        assert theory.concentration(space, eps=eps, form=form) >= worst_half - SLACK


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_no_subset_is_more_robust_than_the_bound(space, form):
    distances, weights = all_subsets(space)
    for target in 0.5, 0.8, 1:
        shortfalls = (target - (distances <= eps) @ weights for eps in range(space.dim))
        risks, least = least_by_risk(space, -sum(np.maximum(gap, 0) for gap in shortfalls))
        bound = theory.robustness(space, risk=risks, target_error=target, form=form)
        assert np.all(bound >= -least - SLACK)


@pytest.mark.parametrize("dim", [1, 2, 3, 4])
def test_smallest_expansion_is_exact(dim):
    space = SPACES[f"{dim} bits"]
    distances, _ = all_subsets(space)
    for eps in range(dim + 2):
        _, least = least_by_risk(space, (distances <= eps).sum(axis=1))
        assert [space.smallest_expansion(size, eps) for size in range(2**dim + 1)] == [0, *least]


def test_hamming_balls_attain_the_hypercube_bound():
    balls = np.array([1, 5, 11, 15, 16]) / 16
    assert theory.adversarial_risk(theory.Hypercube(4), risk=balls[:-1], eps=1).value == (
        pytest.approx(balls[1:])
    )
    assert theory.budget(theory.Hypercube(4), risk=1 / 16, target_risk=balls).value.tolist() == (
        [0, 1, 2, 3, 4]
    )


def test_no_union_of_grid_cells_beats_the_cube_bound():
    cells = np.array(list(product(range(4), repeat=2)))
    subsets = (np.arange(1, 1 << 16)[:, None] >> np.arange(16)) & 1
    for steps in 1, 2, 3:
        near = np.abs(cells[:, None] - cells).max(axis=2) <= steps
        bound = theory.adversarial_risk(
            theory.Cube(2, metric="linf"), risk=subsets.mean(axis=1), eps=steps / 4
        )
        assert -SLACK <= np.min((subsets @ near > 0).mean(axis=1) - bound) <= SLACK


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["3 bits", "biased bits", "3 items"])
def test_no_classifier_with_three_labels_beats_appendix_a(name, form):
    space = SPACES[name]
    points, weights = points_and_weights(space)
    labels = np.array(list(product(range(3), repeat=len(points))))
    apart = (points[:, None] != points).sum(axis=2)
    to_change = np.where(labels[:, :, None] != labels[:, None], apart, np.inf).min(axis=2)
    to_target = np.where(labels[:, None] == 0, apart, np.inf).min(axis=2)
    masses = np.stack([(labels == label) @ weights for label in range(3)], axis=1).round(12)
    eps = np.arange(space.dim + 1)

    target = {"target_mass": masses[:, 0], "form": form}
    assert np.all(theory.target_label_robustness(space, **target) >= to_target @ weights - 1e-9)
    reached = (to_target <= eps[:, None, None]) @ weights
    assert np.all(theory.target_label_risk(space, eps=eps[:, None], **target) <= reached + 1e-9)

    splits, groups = np.unique(np.sort(masses), axis=0, return_inverse=True)
    for group, split in enumerate(splits):
        distances, given = to_change[groups.ravel() == group], {"label_masses": split, "form": form}
        changed = ((distances <= eps[:, None, None]) @ weights).min(axis=1)
        assert np.all(theory.prediction_change_risk(space, eps=eps, **given) <= changed + 1e-9)
        most_robust = (distances @ weights).max()
        assert theory.prediction_change_robustness(space, **given) >= most_robust - 1e-9


@pytest.mark.parametrize("form", FORMS)
def test_poisoning_budgets_suffice_for_every_event(form):
    distances, weights = all_subsets(SPACES["biased bits"])
    given = {"probability": np.minimum((distances == 0) @ weights, 1), "form": form}
    assert np.all(theory.poisoning_mean_budget(3, **given) >= distances @ weights - SLACK)
    for target in 0.3, 0.9, 1:
        changes = theory.poisoning_budget(3, target_probability=target, **given).value
        assert np.all((distances <= changes[:, None]) @ weights >= target - SLACK)
