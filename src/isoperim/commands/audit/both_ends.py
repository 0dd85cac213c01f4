"""Attack and proof together: the order in which they run, and what each withdraws of the other."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from isoperim.commands.audit.changes import tidy
from isoperim.commands.audit.grid import on_grid
from isoperim.commands.audit.schedule import Attacker, Meetings, Request
from isoperim.commands.audit.searches.vertex_enumeration import enumerate_vertices
from isoperim.models.attack_task import AttackTask
from isoperim.models.structure import Opaque
from isoperim.proofs.bounding import Bounder
from isoperim.proofs.falsification import falsify_certificates
from isoperim.proofs.solving import Prover
from isoperim.proofs.verification import VerifiedExamples
from isoperim.support.arrays import Array
from isoperim.threat.applied import Threat

WITHDRAWN = "a verified example contradicts its structure, so every certificate was withdrawn"
REFERENCE_MISMATCH = (
    "its outputs for the rows as given contradict those for isoperim's copy of them"
)
EXAMINED_ROWS = 32  # Traits are the model's, so a few rows show them.
FALSIFICATION_STREAM = 1 << 31  # The attacks' random streams are numbered by row.


@dataclass(frozen=True, eq=False)
class Findings:
    changes: VerifiedExamples
    """Of the model's answer. A row that is labelled rightly becomes an error just then."""
    aimed: VerifiedExamples | None
    grid: VerifiedExamples | None
    unproved: str | None
    useless: list[float]
    """The radii at which a network's bounds proved nothing."""


@dataclass(frozen=True, eq=False)
class Examiner:
    """It reads the model once, and then takes any number of batches of rows."""

    task: AttackTask
    attacker: Attacker
    prover: Prover | None
    unproved: str | None
    whole: Threat | None
    """The threat with whole pixels, for images that are stored so."""

    @classmethod
    def of(
        cls,
        some: AttackTask,
        pool: Array,
        asked: Request,
        count: int,
        whole: Threat | None,
        reproduces_reference: bool,
    ) -> Examiner:
        """The structure is checked on `some` rows, of which the first show the model's traits."""
        try:
            if not reproduces_reference:
                raise Opaque(REFERENCE_MISMATCH)
            prover, unproved = Prover.of(some, asked.radii, asked.effort, asked.prove), None
        except Opaque as reason:
            prover, unproved = None, str(reason)
        if prover and prover.twin and not some.classifier.adapter.differentiable:
            classifier = replace(some.classifier, stand_in=prover.twin.gradients)
            some = replace(some, classifier=classifier)
        attacker = Attacker.on(some[:EXAMINED_ROWS], pool, asked, count)
        unproved = unproved if asked.prove else "proofs were switched off"
        return cls(some, attacker, prover, unproved, whole)

    @property
    def masked_gradients(self) -> bool:
        return self.task.classifier.adapter.differentiable and not self.attacker.true_gradients

    def findings(
        self,
        task: AttackTask,
        right: Array,
        unrounded: Array | None,
        meetings: Meetings,
        batch: int,
    ) -> Findings:
        attacker, asked, predicted = self.attacker, self.attacker.asked, task.labels
        twin, unproved, useless = self.prover and self.prover.twin, self.unproved, []
        changes, aimed = VerifiedExamples(task, predicted, unrounded), None
        if not asked.minimal:
            changes.distances[~right] = 0
        attacker.run(changes, self.prover, batch, meetings)
        if asked.aim is not None:
            towards = replace(task, labels=np.full(len(task), asked.aim), targeted=True)
            aimed = VerifiedExamples(towards, predicted, unrounded)
            attacker.run(aimed, self.prover, batch)
            moved = np.flatnonzero(predicted != asked.aim)
            changes.consider(moved, aimed.examples[moved], "queries")
        if twin and asked.prove:
            try:
                bounder = Bounder.of(twin, changes, asked.radii[-1], asked.effort)
                useless = bounder.run(right, asked.radii)
            except Opaque as reason:
                unproved = str(reason)
        searches = [changes, aimed] if aimed else [changes]
        if self.prover and not (unproved or changes.contradicted):
            rng = np.random.default_rng([asked.seed, batch, FALSIFICATION_STREAM])
            falsify_certificates(changes, np.flatnonzero(right), asked.radii, rng)
            if changes.contradicted:
                attacker.run_without_solver(changes, batch)
        # On a bare array, gradients find what the vertices would, with far fewer queries.
        if asked.tidy or not attacker.true_gradients:
            for search, eps in product(searches, asked.radii):
                enumerate_vertices(search, eps, asked.minimal)
        for own in searches if asked.tidy else ():
            tidy(own)
        grid = on_grid(changes, right, self.whole, attacker) if self.whole else None
        if any(own.contradicted for own in searches):
            unproved = WITHDRAWN
            for own in searches:
                own.withdraw()
        return Findings(changes, aimed, grid, unproved, useless)
