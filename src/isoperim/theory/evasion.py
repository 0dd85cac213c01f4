"""What a space forces on every classifier with a given risk (Section 3).

Numbers broadcast. `form` is "sharp" for the best known inequality, or "paper" for the paper's own
with its errata applied. Give a target too near 1 for a float as `miss`, which is 1 - target.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from isoperim.support.errors import InputError
from isoperim.theory.answer import Answer
from isoperim.theory.arguments import fraction, length, target
from isoperim.theory.inequalities.choice import general_inequality, risk_inequality
from isoperim.theory.spaces.base import Space


def concentration(space: Space, *, eps: ArrayLike, form: str = "sharp") -> Answer:
    """The most mass that can lie farther than `eps` from a set of mass 1/2 (Definition 2.4).

    The paper's form is k1 exp(-k2 dim (eps / scale)^2), with the space's Levy constants.

    >>> from isoperim.theory import Sphere
    >>> concentration(Sphere(2, metric="geodesic"), eps=np.pi / 4)
    concentration: at most 0.25 (exact; the Levy-Schmidt inequality)
    """
    bound = general_inequality(space, form)
    mass = bound.concentration(length("eps", eps))
    return Answer("concentration", mass, "at most", bound.concentration_source, bound.exact)


def adversarial_risk(
    space: Space, *, risk: ArrayLike, eps: ArrayLike, form: str = "sharp"
) -> Answer:
    """The least mass within `eps` of an error region of mass `risk` (Theorems 3.2 and 3.7).

    >>> from isoperim.theory import Cube
    >>> adversarial_risk(Cube(2, metric="linf"), risk=0.01, eps=[0.1, 0.2])
    adversarial_risk: at least [0.04, 0.09] (bound; the Bollobas-Leader inequality)
    """
    bound = risk_inequality(space, form)
    mass = bound.expansion(fraction("risk", risk), length("eps", eps))
    return Answer("adversarial_risk", mass, "at least", bound.source, bound.exact)


def log_robust_accuracy(
    space: Space, *, risk: ArrayLike, eps: ArrayLike, form: str = "sharp"
) -> Answer:
    """ln(1 - adversarial risk), which stays accurate where adversarial risk rounds to 1.

    >>> from isoperim.theory import Gaussian
    >>> f"{log_robust_accuracy(Gaussian(1), risk=1e-12, eps=60):.1f}"
    '-1407.6'
    """
    bound = risk_inequality(space, form)
    log_mass = bound.log_miss(fraction("risk", risk), length("eps", eps))
    return Answer("log_robust_accuracy", log_mass, "at most", bound.source, bound.exact)


def budget(
    space: Space,
    *,
    risk: ArrayLike,
    target_risk: ArrayLike | None = None,
    miss: ArrayLike | None = None,
    form: str = "sharp",
) -> Answer:
    """The eps that lifts adversarial risk from `risk` to `target_risk` (Theorems 3.2 and 3.7).

    The paper's form is (sqrt(ln(k1 / risk)) + sqrt(ln(k1 / miss))) / sqrt(k2 dim), in raw units.

    >>> from isoperim.theory import Gaussian
    >>> f"{budget(Gaussian(784), risk=0.01, target_risk=0.99):.3f}"
    '4.653'
    >>> budget(Gaussian(784), risk=0.01, target_risk=0.99, form="paper")
    eps: at most 5.5943 (bound; Theorem 3.7, corrected)
    """
    bound = risk_inequality(space, form)
    eps = bound.budget(fraction("risk", risk), target("target_risk", target_risk, miss))
    return Answer("eps", eps, "at most", bound.source, bound.exact)


def tolerable_risk(
    space: Space,
    *,
    eps: ArrayLike,
    target_risk: ArrayLike | None = None,
    miss: ArrayLike | None = None,
    form: str = "sharp",
) -> Answer:
    """The risk that a classifier must not exceed to keep adversarial risk below `target_risk`.

    >>> from isoperim.theory import Cube
    >>> tolerable_risk(Cube(2, metric="linf"), eps=0.2, target_risk=0.09)
    risk: at most 0.01 (bound; the Bollobas-Leader inequality)
    """
    bound = risk_inequality(space, form)
    risk = bound.tolerable_risk(length("eps", eps), target("target_risk", target_risk, miss))
    return Answer("risk", risk, "at most", bound.source, bound.exact)


def robustness(
    space: Space, *, risk: ArrayLike, target_error: ArrayLike = 1.0, form: str = "sharp"
) -> Answer:
    """The mean perturbation that lifts the error to `target_error` (Theorems 3.5 and 3.7).

    It is the integral over eps of (target_error - adversarial risk)+. The mean is over all points,
    moved or not; at a target of 1 it is the mean distance to the error region.

    >>> from isoperim.theory import Cube
    >>> robustness(Cube(1, metric="linf"), risk=0.5)
    robustness: at most 0.125 (bound; Lemma 3.3 with the Bollobas-Leader inequality)
    """
    bound = general_inequality(space, form)
    mean = bound.robustness(fraction("risk", risk), target("target_error", target_error, None))
    return Answer("robustness", mean, "at most", bound.robustness_source, bound.exact)


def growth(
    theorem: Callable[..., Answer],
    family: Callable[[int], Space],
    dims: Iterable[int],
    **given: Any,
) -> Answer:
    """`theorem(family(dim), **given)` for each dimension, along the first axis.

    In a normal Levy family, budgets and robustness are proportional to `space.levy.width`, which
    is O(1 / sqrt(dim)) in the family's own metric (Corollaries 3.8 and A.3).

    >>> from isoperim.theory import Sphere
    >>> growth(budget, Sphere, [100, 10_000], risk=0.01, target_risk=0.5).value.round(3)
    array([0.233, 0.023])
    """
    answers = [theorem(family(dim), **given) for dim in dims]
    if not answers:
        raise InputError("dims is empty; give at least one dimension.")
    return Answer(
        answers[0].quantity,
        np.array([answer.value for answer in answers]),
        answers[0].direction,
        "; ".join(dict.fromkeys(answer.source for answer in answers)),
        all(answer.exact for answer in answers),
    )
