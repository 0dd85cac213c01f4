"""The one place where a classifier gets its figures: `audit`'s proofs, without its attack."""

from dataclasses import dataclass, replace

import numpy as np

from isoperim.commands.ceiling.adapter import OnStoredRows
from isoperim.commands.ceiling.cores import Fitted
from isoperim.models.attack_task import AttackTask
from isoperim.models.batches import Axes
from isoperim.models.classifier import Classifier, Reading
from isoperim.models.structure import Opaque
from isoperim.proofs.bounding import Bounder
from isoperim.proofs.falsification import falsify_certificates
from isoperim.proofs.networks.prover import NetworkProver
from isoperim.proofs.solving import Prover
from isoperim.proofs.verification import VerifiedExamples
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.threat.applied import Threat

TREE_EFFORT = 0.01
"""Trees that were trained on a bound seldom need a long search."""


@dataclass(frozen=True, eq=False)
class Verdicts:
    """One entry a row."""

    wrong: Array
    certified: Floats

    def failing(self, eps: float) -> Array:
        return np.asarray(self.certified <= eps if eps else self.wrong)


@dataclass(eq=False)
class Certifier:
    """It reads the classifier's structure once, and then takes any number of blocks of rows."""

    fitted: Fitted
    classes: int
    threat: Threat
    eps: float
    effort: float = 1.0
    patience: float = 0.0
    """As for a `Bounder`. At 0, a network gets interval bounds alone."""
    rng: np.random.Generator | None = None
    """For the falsification pass, which certificates that are reported must get."""
    unproved_reason: str | None = None
    """Why its certificates were revoked, those of earlier blocks included."""
    _prover: Prover | None = None
    _bounds: NetworkProver | None = None

    def __call__(self, rows: Array, codes: Indices) -> Verdicts:
        reading, names = Reading("scores", self.classes), tuple(map(str, range(self.classes)))
        adapter, rows = OnStoredRows(self.fitted), rows.astype(float)
        classifier = Classifier(adapter, Axes(rows.shape[1:], {}), float, reading, reading, names)
        wrong, certified = classifier.decide(rows) != codes, np.zeros(len(rows))
        if not (wrong.all() or self.unproved_reason):
            task = AttackTask(classifier, self.threat, rows[~wrong], codes[~wrong], targeted=False)
            try:
                certified[~wrong] = self._distances(task)
            except Opaque as reason:
                self.unproved_reason = str(reason)
        return Verdicts(wrong, certified)

    def _distances(self, task: AttackTask) -> Floats:
        verified = VerifiedExamples(task, task.labels, None)
        effort = TREE_EFFORT * self.effort
        prover = self._prover or Prover.of(task, [self.eps], effort, prove=True, closes=False)
        self._prover = prover
        if solver := prover.solver_for(task):
            verified.least[:] = solver(task)[0]
        elif prover.twin:
            bounder = Bounder.of(prover.twin, verified, self.eps, self.effort)
            bounder = replace(
                bounder, prover=self._bounds or bounder.prover, patience=self.patience
            )
            self._bounds = bounder.prover
            bounder.run(np.ones(len(task), bool), [self.eps])
        if self.rng:
            falsify_certificates(verified, np.arange(len(task)), [self.eps], self.rng)
        if verified.contradicted:
            raise Opaque("a verified example contradicts its structure")
        return verified.certified()
