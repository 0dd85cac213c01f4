"""The theorem that some given quantities ask for, over every combination of their values."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from isoperim.commands.result import Result
from isoperim.theory import evasion, labels, poisoning
from isoperim.theory.answer import Answer
from isoperim.theory.spaces.abstract import Levy
from isoperim.theory.spaces.base import ConcreteSpace

Theorem = Callable[..., Answer]


# Keys are the names of the given quantities, in the order of the table's columns.
EVASION: Mapping[tuple[str, ...], Theorem] = {
    ("risk", "eps"): evasion.adversarial_risk,
    ("risk", "target_risk"): evasion.budget,
    ("risk", "miss"): evasion.budget,
    ("eps", "target_risk"): evasion.tolerable_risk,
    ("eps", "miss"): evasion.tolerable_risk,
    ("risk",): evasion.robustness,
    ("risk", "target_error"): evasion.robustness,
    ("eps",): evasion.concentration,
    ("target_mass", "eps"): labels.target_label_risk,
    ("target_mass",): labels.target_label_robustness,
    ("label_masses", "eps"): labels.prediction_change_risk,
    ("label_masses",): labels.prediction_change_robustness,
}
POISONING: Mapping[tuple[str, ...], Theorem] = {
    ("train_size", "probability", "target_probability"): poisoning.poisoning_budget,
    ("train_size", "probability", "miss"): poisoning.poisoning_budget,
    ("train_size", "probability", "changes"): poisoning.poisoned_probability,
    ("train_size", "probability"): poisoning.poisoning_mean_budget,
}


@dataclass(frozen=True)
class Row:
    given: Mapping[str, Any]
    answer: Answer
    space: ConcreteSpace | Levy | None = None

    def to_dict(self) -> dict[str, Any]:
        value = float(self.answer)
        entry = {
            **self.given,
            self.answer.quantity: value if math.isfinite(value) else None,
            "direction": self.answer.direction,
            "exact": self.answer.exact,
            "source": self.answer.source,
        }
        if self.space is None:
            return entry
        levy, names = self.space.levy, ("k1", "k2", "dim", "scale", "width")
        constants = levy and {name: getattr(levy, name) for name in names}
        return {"dim": self.space.dim, **entry, "levy": constants}


@dataclass(frozen=True, repr=False)
class BoundTable(Result):
    """The answers to one question."""

    command = "bound"
    settings: Mapping[str, Any]
    rows: Sequence[Row]

    def record(self) -> dict[str, Any]:
        return {**self.settings, "quantity": self.rows[0].answer.quantity}

    def to_dict(self) -> dict[str, Any]:
        return self.record() | {"results": [row.to_dict() for row in self.rows]}


def evasion_rows(
    spaces: Sequence[ConcreteSpace | Levy], given: Mapping[str, Sequence[Any]], form: str
) -> list[Row]:
    """`given` has a list of values for each name of one key of `EVASION`, in that order."""
    theorem = partial(EVASION[tuple(given)], form=form)
    return [Row(case, theorem(space, **case), space) for space in spaces for case in _cases(given)]


def poisoning_rows(given: Mapping[str, Sequence[Any]], goal: str, form: str) -> list[Row]:
    """`given` has a list of values for each name of one key of `POISONING`, in that order."""
    theorem = partial(POISONING[tuple(given)], goal=goal, form=form)
    return [Row(case, theorem(**case)) for case in _cases(given)]


def _cases(given: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(given, values, strict=True)) for values in product(*given.values())]
