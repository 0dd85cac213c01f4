"""Which solver a model's structure earns, and how a solver's examples are verified."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from isoperim.models.attack_task import AttackTask
from isoperim.models.networks.network import Network
from isoperim.models.networks.twin import Twin
from isoperim.models.structure import Opaque
from isoperim.proofs.domain_solvers import (
    DtypeSolver,
    RestrictedCategorySolver,
    Solver,
    UnconfirmedLevelSolver,
    widen_task,
)
from isoperim.proofs.linear import Affine, compute_rounding_limits, solve_linear
from isoperim.proofs.trees.solver import TreeSolver
from isoperim.proofs.verification import VerifiedExamples
from isoperim.support.arrays import Array, Indices

NEAR_ENOUGH = 1.02
"""No search is likely to better a solver's example that is within this factor of its bound."""
MAX_ROUNDING_FRACTION = 0.1
"""Of the larger of a bound and eps. A wider gap is not exact, even if rounding explains it."""
SHORT_OF = 0.99
"""The share of an exact step that is tried too, and must fail if the structure is the model's."""


@dataclass(frozen=True, eq=False)
class Prover:
    kind: str
    solver: Solver | None = None
    twin: Twin | None = None
    affine: Affine | None = None

    @classmethod
    def of(
        cls, task: AttackTask, radii: list[float], effort: float, prove: bool, closes: bool = True
    ) -> Prover:
        """Raises `Opaque` unless the model has a structure that gives its answers.

        `effort` and `closes` are as for a `TreeSolver`.
        """
        classifier = task.classifier
        adapter, scoring = classifier.adapter, classifier.scoring
        if adapter.structure.affine and scoring and scoring.kind == "scores":
            model = Affine.of(task)
            if model.predicts_scores(task):
                return cls("linear", partial(solve_linear, model=model), affine=model)
        if adapter.differentiable and not prove:
            raise Opaque("it need not be read")
        try:
            parts = adapter.parts(classifier.form(task.rows[:1]))
        except Opaque:
            raise
        except Exception as error:  # A model that cannot be read can still be attacked.
            raise Opaque(
                f"reading it failed with {type(error).__name__}: {error!s:.100}"
            ) from error
        if isinstance(parts, Network):
            return cls("network", twin=Twin.of(parts, task))
        # A proof must reach a little beyond eps, to outlast the allowance for rounding.
        beyond = np.array(radii) * (1 + max(1e-7, 1000 * task.precision))

        def build_solver(sample: AttackTask) -> Solver:
            solver = TreeSolver.of(parts, sample, beyond, effort)
            return RestrictedCategorySolver(replace(solver, closes=closes))

        if task.integer_masks and parts.steps:
            return cls("trees", DtypeSolver.build(build_solver, task))
        return cls("trees", build_solver(widen_task(task)))

    def solver_for(self, task: AttackTask) -> Solver | None:
        choices = task.metric.counts or task.threat.changing_categories.any()
        several = task.targeted and len(task.classifier.classes) > 2
        if not self.solver or (self.kind == "linear" and choices and several):
            return None
        return (
            UnconfirmedLevelSolver(self.solver) if task.threat.unconfirmed_levels else self.solver
        )


def solved(
    verified: VerifiedExamples, which: Indices, prover: Prover, radii: list[float]
) -> Indices:
    """Verify a solver's examples, and return the rows that it did not settle."""
    task = verified.task[which]
    if not (solver := prover.solver_for(task)):
        return which
    verified.least[which], attempts = solver(task)
    least = verified.least[which]

    def unsettled() -> Array:
        near = task.lumpy & (verified.distances[which] <= NEAR_ENOUGH * least)
        return np.asarray(~verified.exact(which) & ~near)

    left = np.ones(len(which), bool)
    for proposals in attempts:
        verified.consider(which[left], proposals[left], "exact")
        left = unsettled()
        for eps in radii:  # An example may lie just at eps, but for rounding.
            tied = verified.undecided(eps, which)
            verified.consider(which[tied], proposals[tied], "exact", eps)
            left |= verified.undecided(eps, which)
        if not left.any():
            break
    if prover.affine and (inexact := np.flatnonzero(~verified.exact(which))).size:
        whole_domain = replace(task[inexact], threat=task.threat.with_unconfirmed_levels())
        limits = compute_rounding_limits(whole_domain, prover.affine)
        max_gaps = MAX_ROUNDING_FRACTION * np.maximum(least[inexact], radii[-1])
        verified.rounding_limits[which[inexact]] = np.minimum(limits, least[inexact] + max_gaps)
    short = np.where(task.levels, 1, SHORT_OF) * verified.steps(which)
    verified.consider(which, task.moved(short), "exact")
    return which.compress(unsettled())
