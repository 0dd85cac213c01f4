"""What `poison` returns."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from isoperim.commands.poison.questions import BadEvent
from isoperim.commands.poison.retraining import Work
from isoperim.commands.profile import DataProfile
from isoperim.commands.result import DataResult
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.binomial import interval, lower_limit
from isoperim.theory.poisoning import poisoned_probability, poisoning_mean_budget
from isoperim.threat.model import ThreatModel


@dataclass(frozen=True)
class PoisonSettings:
    learner: str
    train_size: int
    search: str
    trials: int
    draws: int
    """How many clean training sets estimate the initial rate."""
    max_changes: int | None
    mean_budget: float | None
    confidence: float
    effort: float
    seed: int


@dataclass(frozen=True, eq=False)
class Trial:
    """Two training sets, as row numbers in the data. They are equal unless the attack succeeded."""

    clean: Indices
    poisoned: Indices
    status: Literal["success", "not found", "not confirmed", "over budget"]

    @property
    def success(self) -> bool:
        return self.status == "success"

    @property
    def places(self) -> Indices:
        """Where in the training set a row was replaced."""
        return np.flatnonzero(self.clean != self.poisoned)

    @property
    def removed(self) -> Indices:
        return self.clean[self.places]

    @property
    def added(self) -> Indices:
        return self.poisoned[self.places]

    @property
    def changes(self) -> int:
        return len(self.places)

    def to_dict(self) -> dict[str, Any]:
        rows = ("removed", "added", "clean", "poisoned")
        plain = {"status": self.status, "success": self.success, "changes": self.changes}
        return plain | {name: getattr(self, name).tolist() for name in rows}


@dataclass(frozen=True, eq=False)
class EventAttack:
    """The trials for one bad event. A better search may succeed more often, with fewer changes."""

    goal: BadEvent
    bad_draws: int
    """On how many of `settings.draws` clean training sets the event happened."""
    trials: tuple[Trial, ...]
    control: Mapping[int, float]
    """For a few budgets, the success rate of as many random substitutions."""
    settings: PoisonSettings

    @property
    def initial_rate(self) -> float:
        """An estimate of the event's probability with no attack."""
        return self.bad_draws / self.settings.draws

    @property
    def initial_interval(self) -> tuple[float, float]:
        return interval(self.bad_draws, self.settings.draws, self.settings.confidence)

    @property
    def success_rate(self) -> float:
        return float(self.success_within(self.settings.train_size))

    @property
    def success_lower_bound(self) -> float:
        """At `settings.confidence`, the search succeeds on at least this share of all draws."""
        successes = sum(trial.success for trial in self.trials)
        return lower_limit(successes, len(self.trials), 1 - self.settings.confidence)

    @property
    def mean_changes(self) -> float:
        """Over all trials, as in Definition 4.2. A trial that failed changes nothing."""
        return float(np.mean([trial.changes for trial in self.trials]))

    @property
    def theorem_budget(self) -> float:
        """The theorem's mean number of changes at the estimated rate, and so itself an estimate."""
        return self._budget_at(self.initial_rate)

    @property
    def theorem_budget_upper(self) -> float:
        """At most this many changes on average make the event certain; infinite if it is unseen."""
        return self._budget_at(self.initial_interval[0])

    def success_within(self, changes: ArrayLike) -> Floats:
        """The share of trials that succeeded with at most this many changes."""
        needed = sorted(trial.changes for trial in self.trials if trial.success)
        return np.asarray(np.searchsorted(needed, np.asarray(changes), "right") / len(self.trials))

    def theorem_within(self, changes: ArrayLike) -> Floats:
        """With this cap, the best attacker succeeds at least this often, at `confidence`."""
        size, rate = self.settings.train_size, self.initial_interval[0]
        return np.asarray(poisoned_probability(size, probability=rate, changes=changes))

    def to_dict(self) -> dict[str, Any]:
        rates = ("initial_rate", "success_rate", "success_lower_bound", "mean_changes")
        budgets = {name: getattr(self, name) for name in ("theorem_budget", "theorem_budget_upper")}
        curve = [
            {
                "changes": budget,
                "success_rate": float(self.success_within(budget)),
                "theorem": float(self.theorem_within(budget)),
                "random": rate,
            }
            for budget, rate in self.control.items()
        ]
        return {
            "event": self.goal.to_dict(),
            **{name: getattr(self, name) for name in rates},
            "initial_interval": list(self.initial_interval),
            **{name: value if math.isfinite(value) else None for name, value in budgets.items()},
            "direction": {"success_rate": "at least", "mean_changes": "at most"},
            "curve": curve,
            "trials": [trial.to_dict() for trial in self.trials],
        }

    def _budget_at(self, rate: float) -> float:
        return float(poisoning_mean_budget(self.settings.train_size, probability=rate))


@dataclass(frozen=True, eq=False, repr=False)
class Poisoning(DataResult):
    """One attack, or one for each ranked row. The shorthands refer to the first."""

    command = "poison"
    attacks: tuple[EventAttack, ...]
    """The most exposed first: by falling success rate, and then by rising mean changes."""
    pool: Indices
    """The numbers of the rows that training sets and substitutes are drawn from."""
    work: Work
    draws_lacking_a_class: int
    examples: Mapping[int, tuple[Array, Any]]
    """A few of the swapped rows as stored, with their labels, by row number, for reports."""
    threat: ThreatModel
    """l0, which here counts the substituted rows of a training set."""
    data: DataProfile

    @property
    def settings(self) -> PoisonSettings:
        return self.attacks[0].settings

    @property
    def initial_rate(self) -> float:
        return self.attacks[0].initial_rate

    @property
    def initial_interval(self) -> tuple[float, float]:
        return self.attacks[0].initial_interval

    @property
    def success_rate(self) -> float:
        return self.attacks[0].success_rate

    @property
    def mean_changes(self) -> float:
        return self.attacks[0].mean_changes

    @property
    def theorem_budget(self) -> float:
        return self.attacks[0].theorem_budget

    @property
    def trials(self) -> tuple[Trial, ...]:
        return self.attacks[0].trials

    def redact_values(self) -> Poisoning:
        """A copy for output. Unless `data.show_rows`, it omits the targets' labels, and the
        message of the learner's exception, which may quote cells.
        """
        if self.data.show_rows:
            return self
        attacks = [replace(attack, goal=attack.goal.redact_label()) for attack in self.attacks]
        exception_type = self.work.first_failure and self.work.first_failure.partition(":")[0]
        work = replace(self.work, first_failure=exception_type)
        return replace(self, attacks=tuple(attacks), work=work)

    def record(self) -> dict[str, Any]:
        counts = {"pool_rows": len(self.pool), "draws_lacking_a_class": self.draws_lacking_a_class}
        return super().record() | counts | asdict(self.redact_values().work)

    def to_dict(self) -> dict[str, Any]:
        attacks = self.redact_values().attacks
        return self.record() | {"results": [attack.to_dict() for attack in attacks]}
