"""Which rows a network's bounds are spent on: the likeliest first, and only while they succeed."""

import math
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from isoperim.models.networks.twin import Twin
from isoperim.proofs.networks.prover import Attempt, NetworkProver
from isoperim.proofs.verification import VerifiedExamples
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.progress import progress
from isoperim.support.threads import blocks, parallel_map, row_blocks, thread_limit

PLAIN_WORK, LEAST_PLAIN_WORK = 2e10, 8e9
"""Multiplications for one row's plain bounds, at most and whatever the pilot's share."""
PILOT_WORK = 2
"""Until a row is proved, each try may cost so many passes through the network for every row."""
SPLITTING_WORKS = (1e9, 2e10)
"""For one row: a brief try, and then a long one."""
SHARED_WORK, WORK_A_ROW = 2e11, 2e8
"""For all rows together in each of those two."""
SMALL_NETWORK = 20_000
"""With fewer multiplications, the time goes to Python, and threads only wait for each other."""
PILOT_ROWS, MOST_IN_WAVE, ROWS_AT_ONCE = 4, 128, 16


@dataclass(frozen=True, eq=False)
class Bounder:
    prover: NetworkProver
    verified: VerifiedExamples
    effort: float
    patience: float = 1.0
    """A factor on the number of rows that get a closer look than intervals give."""

    @classmethod
    def of(cls, twin: Twin, verified: VerifiedExamples, eps: float, effort: float) -> Bounder:
        """One for radii up to eps. Raises `Opaque` if the network cannot be bounded."""
        radius = float(verified.reach(eps, np.arange(len(verified.task))).max())
        return cls(NetworkProver.of(twin, verified.task, radius), verified, effort)

    def run(self, wanted: Array, radii: list[float]) -> list[float]:
        """Certify what can be of those rows. Returns the radii at which bounds were useless."""
        positive = [
            eps for eps in reversed(radii) if eps >= max(self.verified.task.metric.counts, 1e-300)
        ]
        return [eps for eps in positive if not self._at(eps, wanted)]

    def _at(self, eps: float, wanted: Array) -> bool:
        verified, leads = self.verified, np.full(len(wanted), -np.inf)
        rows = np.flatnonzero(wanted & verified.undecided(eps))
        margins = self._screened(rows, eps)
        if self.prover.twin.network.contenders > 1:
            return True
        order = np.lexsort((-np.nan_to_num(margins), -verified.distances[rows]))
        rows = rows[order[~(margins[order] > 0)]]
        rows = rows[: math.ceil(self.patience * len(wanted))]
        pilot = PILOT_WORK * self.prover.twin.network.products * len(wanted)
        trial = self.effort * min(max(pilot, LEAST_PLAIN_WORK), PLAIN_WORK)
        if rows.size and not self._waves(
            rows[:PILOT_ROWS], eps, (trial, self.effort * SPLITTING_WORKS[0]), leads
        ):
            return bool((verified.certified() > eps).any())
        plain = self.effort * PLAIN_WORK
        self._waves(rows[PILOT_ROWS:], eps, (plain, 0), leads)
        for work in SPLITTING_WORKS:
            rows = np.flatnonzero(verified.undecided(eps) & np.isfinite(leads))
            most = int(self.patience * (SHARED_WORK + WORK_A_ROW * len(wanted)) / work)
            rows = rows[np.argsort(-leads[rows], kind="stable")][:most]
            self._waves(rows, eps, (plain, self.effort * work), leads)
        return True

    def _screened(self, rows: Indices, eps: float) -> Floats:
        """Bound those rows together, and certify the ones whose margin is above 0."""
        verified, screen = self.verified, self.prover.screen

        def margins(part: slice) -> Floats:
            return screen.margins(verified.task[rows[part]], verified.reach(eps, rows[part]).max())

        parts = row_blocks(len(rows), sum(self.prover.twin.network.sizes))
        found = np.concatenate([np.empty(0), *parallel_map(margins, parts)])
        verified.least[rows[found > 0]] = verified.reach(eps, rows[found > 0])
        return found

    def _waves(self, rows: Indices, eps: float, works: tuple[float, float], leads: Floats) -> bool:
        """Go on until a whole wave of rows stays undecided. Returns whether any row was proved."""
        verified, proved = self.verified, False
        size, at_once = (2 * PILOT_ROWS, 1) if works[1] else (MOST_IN_WAVE, ROWS_AT_ONCE)

        def attempt(which: Indices) -> list[Attempt]:
            return self.prover.attempts(verified.task[which], verified.reach(eps, which), works)

        small = self.prover.twin.network.products < SMALL_NETWORK
        waves = blocks(len(rows), size)
        for wave in (rows[part] for part in progress(waves, "proving", len(waves))):
            with thread_limit(1) if small else nullcontext():
                parts = parallel_map(attempt, [wave[part] for part in blocks(len(wave), at_once)])
            for row, own in zip(wave, (own for part in parts for own in part), strict=True):
                which, leads[row] = np.array([row]), own.lead
                if own.proved:
                    verified.least[which], proved = verified.reach(eps, which), True
                elif own.step is not None:
                    task = verified.task[which]
                    step = task.metric.shortened(
                        own.step[None], eps / verified.reach(eps, which), task.spans
                    )
                    verified.consider(which, task.moved(step), "bounds", eps)
            if verified.undecided(eps, wave).all():
                break
        return proved
