"""Attacks on a classifier's own predictions, which need no ground truth (Appendix A).

A label's mass is the share of the space that the classifier gives that label.
"""

import numpy as np
from numpy.typing import ArrayLike

from isoperim.support.arrays import Floats
from isoperim.theory.answer import Answer
from isoperim.theory.arguments import TargetMass, distribution, fraction, length
from isoperim.theory.inequalities.base import Inequality, quietly
from isoperim.theory.inequalities.choice import general_inequality, is_sharp, published
from isoperim.theory.spaces.base import Space

_EVERYTHING = TargetMass(np.ones(()), np.zeros(()))
_TINY = 1e-6


def target_label_risk(
    space: Space, *, target_mass: ArrayLike, eps: ArrayLike, form: str = "sharp"
) -> Answer:
    """The mass within `eps` of a label whose own mass is `target_mass` (Theorem A.2(2)).

    >>> from isoperim.theory import Sphere
    >>> f"{target_label_risk(Sphere(2, metric='geodesic'), target_mass=0.1, eps=np.pi / 2):.3f}"
    '0.600'
    """
    bound = general_inequality(space, form)
    mass = bound.expansion(fraction("target_mass", target_mass), length("eps", eps))
    source = f"Theorem A.2(2) with {bound.source}"
    return Answer("target_label_risk", mass, "at least", source, bound.exact)


@quietly
def target_label_robustness(space: Space, *, target_mass: ArrayLike, form: str = "sharp") -> Answer:
    """The mean distance to a label of mass `target_mass` (Theorem A.2(4)).

    The paper's form is the radius at which the concentration function falls below `target_mass`,
    plus the area under that function.

    >>> from isoperim.theory import Cube
    >>> f"{target_label_robustness(Cube(1, metric='linf'), target_mass=0.5):.3f}"
    '0.125'
    """
    bound, mass = general_inequality(space, form), fraction("target_mass", target_mass)
    if is_sharp(form):
        mean, source = bound.robustness(mass, _EVERYTHING), f"Theorem A.2(4) with {bound.source}"
    else:
        decay = published(space).decay
        mean = np.where(mass > 0, decay.radius(mass) + decay.area(_EVERYTHING.miss), np.inf)
        source = "Theorem A.2(4)"
    return Answer("target_label_robustness", mean, "at most", source, bound.exact)


@quietly
def prediction_change_risk(
    space: Space, *, label_masses: ArrayLike, eps: ArrayLike, form: str = "sharp"
) -> Answer:
    """The mass of the points whose prediction can change within `eps` (Theorem A.2(1)).

    However the labels are grouped, a point changes if the other groups' expansion reaches it. So
    the sum over groups of adversarial_risk(1 - mass, eps) - (1 - mass) is a lower bound.

    >>> from isoperim.theory import Gaussian
    >>> f"{prediction_change_risk(Gaussian(784), label_masses=[0.5, 0.5], eps=1):.4f}"
    '0.6827'
    """
    bound, masses = general_inequality(space, form), distribution("label_masses", label_masses)
    eps = length("eps", eps)
    if is_sharp(form):
        by_grouping = [
            sum(repeats * _changed(bound, own, rest, eps) for own, rest, repeats in grouping)
            for grouping in _groupings(masses)
        ]
        mass, source = np.array(by_grouping).max(axis=0), f"Theorem A.2(1) with {bound.source}"
    else:
        mass = 2 * bound.expansion(_minority(masses) / 2, eps) - 1
        source = "Theorem A.2(1)"
    exact = bound.exact and int(np.count_nonzero(masses)) <= 2
    return Answer("prediction_change_risk", np.clip(mass, 0, 1), "at least", source, exact)


@quietly
def prediction_change_robustness(
    space: Space, *, label_masses: ArrayLike, form: str = "sharp"
) -> Answer:
    """The mean distance to a point with another prediction (Theorem A.2(3)).

    However the labels are grouped, it is at most the sum over groups of robustness(1 - mass).

    >>> from isoperim.theory import Cube
    >>> f"{prediction_change_robustness(Cube(1, metric='linf'), label_masses=[0.5, 0.5]):.3f}"
    '0.250'
    """
    bound, masses = general_inequality(space, form), distribution("label_masses", label_masses)
    if is_sharp(form):
        by_grouping = [
            sum(repeats * bound.robustness(rest, _EVERYTHING) for _, rest, repeats in grouping)
            for grouping in _groupings(masses)
        ]
        mean, source = np.array(by_grouping).min(), f"Theorem A.2(3) with {bound.source}"
    else:
        # Part 1 makes half of the points change once each side has grown to three quarters.
        half_change = bound.budget(
            _minority(masses) / 2, TargetMass(np.array(0.75), np.array(0.25))
        )
        mean = half_change + published(space).decay.area(_EVERYTHING.miss)
        source = "Theorem A.2(3)"
    exact = bound.exact and int(np.count_nonzero(masses)) <= 2
    return Answer("prediction_change_robustness", mean, "at most", source, exact)


def _changed(bound: Inequality, mass: Floats, rest: Floats, eps: Floats) -> Floats:
    """The mass of the points of one group that lie within `eps` of the other groups."""
    if bound.exact and mass < _TINY:  # The rest rounds to 1, so start from the group's own side.
        return np.asarray(mass - bound.tolerable_risk(eps, TargetMass(mass, rest)))
    return np.asarray(bound.expansion(rest, eps) - rest)


def _minority(masses: Floats) -> Floats:
    return np.asarray(min(np.sort(masses)[:-1].sum(), 0.5))


def _groupings(masses: Floats) -> list[list[tuple[Floats, Floats, int]]]:
    """Each label alone, and two balanced groups, as (a group's mass, the rest, how many such)."""
    halves = np.zeros(2)
    for mass in np.sort(masses)[::-1]:
        halves[halves.argmin()] += mass
    groupings = []
    for groups in (masses, halves):
        sizes, repeats = np.unique(groups, return_counts=True)
        # Beside a group of nearly 1, only adding the others keeps their digits.
        rests = np.where(sizes > 0.5, np.sort(groups)[:-1].sum(), 1 - sizes)
        groupings.append(list(zip(sizes, rests, repeats, strict=True)))
    return groupings
