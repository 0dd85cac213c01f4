"""How few correctly labelled substitutions make a bad event likely (Section 4).

They hold for any deterministic learner on `train_size` independent examples. `probability` is the
chance of the bad event with no attack, and `goal` says what the event is:

- "confidence": the learner misses its accuracy goal, so `probability` is 1 - confidence.
- "instance": it errs on one chosen instance.
- "any": anything else that the training set decides.

Numbers broadcast, `train_size` included. An event of probability 0 has an infinite budget.
"""

import numpy as np
from numpy.typing import ArrayLike

from isoperim.support.arrays import Floats
from isoperim.theory.answer import Answer
from isoperim.theory.arguments import choice, counts, fraction, length, target
from isoperim.theory.inequalities.base import Inequality
from isoperim.theory.inequalities.choice import is_sharp
from isoperim.theory.inequalities.martingale import BoundedDifferences, Talagrand

_THEOREMS = {"any": "Remark 4.7", "confidence": "Theorem 4.5", "instance": "Theorem 4.8"}


def poisoning_budget(
    train_size: ArrayLike,
    *,
    probability: ArrayLike,
    target_probability: ArrayLike | None = None,
    miss: ArrayLike | None = None,
    goal: str = "any",
    form: str = "sharp",
) -> Answer:
    """A cap on substitutions that still lifts the event to `target_probability`, or 1 - `miss`.

    With m examples it is ceil(sqrt(m / 2) (sqrt(ln(1 / probability)) + sqrt(ln(1 / miss)))) - 1.
    The paper's form is sqrt(m ln(1 / (probability miss))).

    >>> poisoning_budget(1000, probability=0.5, miss=1e-6).value
    101.0
    """
    bound, source = _inequality(train_size, goal, form)
    changes = bound.budget(
        fraction("probability", probability), target("target_probability", target_probability, miss)
    )
    return Answer("changes", changes, "at most", source)


def poisoned_probability(
    train_size: ArrayLike,
    *,
    probability: ArrayLike,
    changes: ArrayLike,
    goal: str = "any",
    form: str = "sharp",
) -> Answer:
    """The probability that up to `changes` substitutions reach: the inverse of `poisoning_budget`.

    >>> f"{poisoned_probability(100, probability=0.01, changes=25):.3f}"
    '0.904'
    """
    bound, source = _inequality(train_size, goal, form)
    reached = bound.expansion(fraction("probability", probability), length("changes", changes))
    return Answer("poisoned_probability", reached, "at least", source)


def poisoning_mean_budget(
    train_size: ArrayLike, *, probability: ArrayLike, goal: str = "any", form: str = "sharp"
) -> Answer:
    """The mean number of substitutions that makes the event certain: sqrt(m ln(1/probability) / 2).

    The paper's form for a chosen instance lacks the division by 2.

    >>> poisoning_mean_budget(200, probability=np.exp(-1), goal="confidence")
    mean_changes: at most 10 (bound; Theorem 4.5 with Claim 4.6)
    """
    looseness = np.sqrt(2) if not is_sharp(form) and goal == "instance" else 1
    mean = _mean_changes(train_size, probability, looseness)
    return Answer("mean_changes", mean, "at most", f"{_theorem(goal)} with Claim 4.6")


def mucio_mean_budget(train_size: ArrayLike, *, probability: ArrayLike) -> Answer:
    """The mean number of substitutions of an online attacker: sqrt(2 m ln(1 / probability)).

    The attack is MUCIO, of Etesami, Mahloujifar and Mahmoody. The constant assumes that it knows
    the event's conditional probabilities exactly; with estimates it is a target, not a guarantee.

    >>> f"{mucio_mean_budget(200, probability=np.exp(-1)):.1f}"
    '20.0'
    """
    mean = _mean_changes(train_size, probability, looseness=2)
    return Answer("mean_changes", mean, "at most", "Hoeffding's lemma, applied to MUCIO")


def _theorem(goal: str) -> str:
    return _THEOREMS[choice("goal", goal, _THEOREMS)]


def _inequality(train_size: ArrayLike, goal: str, form: str) -> tuple[Inequality, str]:
    size = counts("train_size", train_size)
    bound = BoundedDifferences(size, diameter=size) if is_sharp(form) else Talagrand(size)
    return bound, f"{_theorem(goal)} with {bound.source}"


def _mean_changes(train_size: ArrayLike, probability: ArrayLike, looseness: float) -> Floats:
    size, mass = counts("train_size", train_size), fraction("probability", probability)
    mean = looseness * BoundedDifferences(size, diameter=size).mean_distance(mass)
    return np.where(mass > 0, np.minimum(mean, size), np.inf)
