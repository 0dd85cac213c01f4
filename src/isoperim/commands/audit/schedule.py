"""Which searches a model gets, in which order, and on which rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from isoperim.commands.audit.searches.ascent import Ascent
from isoperim.commands.audit.searches.boundary import walk
from isoperim.commands.audit.searches.coordinates import climb, trim
from isoperim.commands.audit.searches.descent import Stages, descend
from isoperim.commands.audit.searches.hops import hop
from isoperim.commands.audit.searches.masking import examine, leads_uphill, outclimbs
from isoperim.commands.audit.searches.slopes import by_autograd, by_differences
from isoperim.commands.audit.searches.starts import StartingRows
from isoperim.models.attack_task import AttackTask
from isoperim.models.classifier import Classifier
from isoperim.models.steps import shortened
from isoperim.models.structure import Opaque
from isoperim.proofs.solving import Prover, solved
from isoperim.proofs.verification import VerifiedExamples
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.progress import progress
from isoperim.support.threads import blocks, parallel_iter, row_blocks

GRADIENT_STAGES = ((9, 4), (2, 8), (1, 24))
LARGE_STAGES = ((6, 3), (2, 8), (1, 22))
DIFFERENCE_STAGES = ((3, 2), (1, 14))  # Fewer: a slope costs a call a feature.
RESTART_STAGES = ((4, 6), (1, 16))
LARGE = 1 << 14
"""Rows of more values are dear to ask about, and too wide for queries to add to gradients."""
CLOSE_CALL = 1.1
"""A row whose distance exceeds an eps by less than this factor gets restarts."""
LAGGING = 0.9
"""A search has failed on a row unless it beats the walk towards other data by this factor."""
CLIMB_ROUNDS = 16
WALK_ROUNDS = 30
HOP_ROUNDS = 16
FEW_FEATURES = 64
"""With no more than this many free, whole steps are too coarse for slopes or a walk to settle."""
STRETCHES = (1.001, 1.01, 1.03, 1.1, 1.3)
"""A step that ends on the boundary may fail its check, where a slightly longer one would not."""
VALUES_IN_BLOCK, LEAST_BLOCK, MOST_BLOCK = 25_000, 8, 256  # Fixed, so that threads change nothing.

Search = Callable[[AttackTask, Floats], Floats]
"""From the best steps so far, where zero stands for none, to proposed ones."""
Meetings = Iterable[tuple[float, Indices, Array]]
"""An eps, some rows, and for each a point that a row with another label can reach too."""


@dataclass(frozen=True, eq=False)
class _Block:
    """The rows that one thread works on."""

    verified: VerifiedExamples
    which: Indices
    task: AttackTask
    enough: float
    """A row with an example this near needs no more work."""

    @property
    def distances(self) -> Floats:
        return self.verified.distances[self.which]

    @property
    def has_room(self) -> bool:
        return bool(np.any(self.task.room[1] > self.task.room[0]))

    def use(self, source: str, search: Search, chosen: Array | bool = True) -> None:
        chosen = chosen & (self.distances > self.enough)
        which, task = self.which[chosen], self.task[chosen]
        if which.size:
            steps = search(task, self.verified.steps(which))
            for stretch in (1, *STRETCHES):
                longer = np.where(task.levels, steps, stretch * steps)
                failed = self.verified.consider(which, task.moved(longer), source) & steps.any(1)
                if not failed.any():
                    break
                which, task, steps = which[failed], task[failed], steps[failed]

    def ascend(self, eps: float, chosen: Array, effort: float, rng: np.random.Generator) -> Array:
        """Look for any example within eps. Returns where gradients gained nothing."""
        chosen, stuck = chosen & (self.distances > eps), np.zeros(len(self.which), bool)
        which, task = self.which[chosen], self.task[chosen]

        def offer(rows: Indices, steps: Floats) -> Array:
            self.verified.consider(which[rows], task[rows].moved(steps), "gradients", eps)
            return np.asarray(self.verified.distances[which] <= eps)

        if which.size:
            stuck[chosen] = Ascent(task, eps, offer).run(effort, rng)
        return stuck


@dataclass(frozen=True, eq=False)
class Request:
    radii: list[float]
    effort: float
    seed: int
    minimal: bool
    prove: bool
    aim: int | None
    tidy: bool


@dataclass(frozen=True, eq=False)
class Attacker:
    pool: StartingRows
    smooth: bool
    """Scores change gradually, so differences of scores give slopes."""
    true_gradients: bool
    guide: Classifier | None
    """Whose gradients lead uphill: the model's own, or those that pass its masking steps."""
    asked: Request
    size: int
    """The rows in a block."""

    @classmethod
    def on(cls, some: AttackTask, pool: Array, asked: Request, count: int) -> Attacker:
        """`some` are a few of the `count` rows, which show the model's traits."""
        classifier, smooth, true, guide = some.classifier, False, False, None
        if classifier.scoring:
            smooth, true = examine(some, np.random.default_rng(asked.seed))
        stock = true and classifier.adapter.framing  # A published model hides no such path.
        if not stock and (bridged := classifier.passing_through(some.rows)):
            through = replace(some, classifier=bridged)
            if outclimbs(through, some) if true else leads_uphill(through):
                smooth, true, guide = smooth and not true, False, bridged
        guide = classifier if true else guide
        width, wider = some.rows.shape[1], 4 if guide and not asked.minimal else 1
        size = int(np.clip(wider * VALUES_IN_BLOCK // width, LEAST_BLOCK, MOST_BLOCK))
        if width > LARGE:
            size = min(classifier.adapter.rows_at_once(width), 32, -(-count // 4))
            size = -(-size // 2) if asked.minimal else size
        return cls(StartingRows(some, pool), smooth, true, guide, asked, size)

    def run(
        self, verified: VerifiedExamples, prover: Prover | None, batch: int, meetings: Meetings = ()
    ) -> None:
        """`batch` tells these rows from the others of the audit."""
        task = verified.task
        for eps, which, points in meetings:
            # A model gives a meeting point one label, and so errs there for one of the two rows.
            verified.consider(which, points, "conflicts", eps)
        try:
            self._search(verified, prover if prover and prover.solver_for(task) else None, batch)
        except Opaque:
            verified.withdraw()
        if verified.contradicted:
            self.run_without_solver(verified, batch)
        for eps in self.asked.radii if task.lumpy else ():
            _settle_ties(verified, eps)

    def run_without_solver(self, verified: VerifiedExamples, batch: int) -> None:
        """Revoke the certificates, and attack the rows that they had settled."""
        verified.withdraw()
        self._search(verified, None, batch)

    def retry(self, verified: VerifiedExamples, eps: float, chosen: Array) -> None:
        """Seek examples within eps by gradients alone, if the model has them."""
        task = verified.task
        if self.guide and _is_dense(task) and chosen.any():
            block = _Block(
                verified, np.arange(len(task)), replace(task, classifier=self.guide), eps
            )
            block.ascend(eps, chosen, self.asked.effort, np.random.default_rng(self.asked.seed))

    def _search(self, verified: VerifiedExamples, prover: Prover | None, batch: int) -> None:
        """Blocks depend on the data alone, and each has its own random stream and its own rows."""
        task, pending = verified.task, np.flatnonzero(verified.distances > 0)
        parts = [pending[part] for part in blocks(len(pending), self.size * (8 if prover else 1))]
        each = parallel_iter if task.classifier.adapter.concurrent else map
        work = partial(self._block, verified, prover, batch)
        list(progress(each(work, parts), "attacking", len(parts)))

    def _block(
        self, verified: VerifiedExamples, prover: Prover | None, batch: int, which: Indices
    ) -> None:
        asked = self.asked
        rng = np.random.default_rng([asked.seed, batch, which[0]])
        if prover:
            which = solved(verified, which, prover, asked.radii)
        if not asked.minimal:
            which = which[np.any([verified.undecided(eps, which) for eps in asked.radii], axis=0)]
        if not which.size:
            return
        block = _Block(
            verified, which, verified.task[which], 0 if asked.minimal else asked.radii[0]
        )
        guided = replace(
            block, task=replace(block.task, classifier=self.guide or block.task.classifier)
        )
        # With few features, queries are cheap, and they find what a misleading gradient hides.
        if not asked.minimal and self._ascends(block) and block.task.rows.shape[1] > FEW_FEATURES:
            stuck = self._decide(guided, rng)
            verified.withstood[which] = ~stuck
            if not stuck.any():
                return
            block, guided = (
                replace(b, which=which[stuck], task=b.task[stuck]) for b in (block, guided)
            )
        task = block.task
        trusting = bool(self.guide) and task.rows.shape[1] > LARGE
        block.use("queries", lambda part, _: self.pool.starts(part, rng), not trusting)
        first = block.distances
        if block.has_room:
            self._follow_slopes(block, guided, rng)
        lagging = np.isinf(block.distances) | (block.distances > LAGGING * first)
        if trusting:
            block.use("queries", lambda part, _: self.pool.starts(part, rng), lagging)
        # Slopes say nothing of a model's jumps, or of categories.
        jumps = not self.smooth or (
            (task.classifier.alone or task.lumpy) and not self.true_gradients
        )
        self._query(block, lagging | (jumps and not trusting) | _is_coarse(task), rng)

    def _ascends(self, block: _Block) -> bool:
        """Whether steps of a fixed length suit: they must be dense, and survive rounding."""
        task = block.task
        rounded = block.verified.unrounded is not None or task.lumpy
        return bool(self.guide) and _is_dense(task) and not rounded and block.has_room

    def _decide(self, block: _Block, rng: np.random.Generator) -> Array:
        """A row that withstands one eps is not tried at a smaller. Returns where gradients fail."""
        chosen, stuck = np.ones(len(block.which), bool), np.zeros(len(block.which), bool)
        for eps in filter(None, reversed(self.asked.radii)):
            stuck |= block.ascend(eps, chosen, self.asked.effort, rng)
            chosen = block.distances <= eps
        return stuck

    def _follow_slopes(self, block: _Block, guided: _Block, rng: np.random.Generator) -> None:
        classifier, large = block.task.classifier, block.task.rows.shape[1] > LARGE
        if classifier.scoring and classifier.differentiable:
            stages = self._scaled(LARGE_STAGES if large else GRADIENT_STAGES)
            guided.use("gradients", partial(descend, slopes_at=by_autograd, stages=stages))
        if self.guide:
            self._second_looks(guided, rng)
        if self.true_gradients or (self.guide and large):
            return
        if self.smooth or (classifier.alone and classifier.scoring):
            stages = self._scaled(DIFFERENCE_STAGES)
            block.use("queries", partial(descend, slopes_at=by_differences(rng), stages=stages))

    def _second_looks(self, block: _Block, rng: np.random.Generator) -> None:
        """Only close calls get them, since only those can change the risk."""
        large, ascends = block.task.rows.shape[1] > LARGE, self._ascends(block)
        if large or not ascends:
            restart = partial(self._restart, rng)
            for _ in range(1 if large else 2):
                block.use("gradients", restart, self._close_calls(block.distances))
        # Where scores move in steps, a plane through them misjudges the distance by more.
        factor = np.inf if not self.true_gradients else 0 if large else CLOSE_CALL
        for eps in filter(None, self.asked.radii) if ascends else ():
            block.ascend(eps, block.distances <= factor * eps, self.asked.effort, rng)

    def _query(self, block: _Block, chosen: Array, rng: np.random.Generator) -> None:
        sparse, adds_up = block.task.metric.counts, block.task.metric.adds_up
        trimming = partial(trim, rng=rng)
        chosen = chosen & (block.distances > sparse)  # One changed feature cannot be bettered.
        if block.task.classifier.scoring:
            block.use("queries", partial(climb, rounds=self._rounds(CLIMB_ROUNDS), rng=rng), chosen)
        found = np.isfinite(block.distances)
        block.use("queries", trimming, found & (chosen | sparse) & adds_up)
        before, task = block.distances, block.task
        coarse = _is_coarse(task)
        if block.has_room and not (coarse and task.classifier.scoring):
            rounds = self._rounds(WALK_ROUNDS)
            block.use("queries", partial(walk, rounds=rounds, rng=rng), found & chosen)
        if coarse:
            block.use(
                "queries", partial(hop, rounds=self._rounds(HOP_ROUNDS), rng=rng), found & chosen
            )
        block.use("queries", trimming, (block.distances < before) & adds_up)

    def _close_calls(self, distances: Floats) -> Array:
        radii = np.array(self.asked.radii)[:, None]
        return np.asarray(((distances > radii) & (distances <= CLOSE_CALL * radii)).any(axis=0))

    def _restart(self, rng: np.random.Generator, task: AttackTask, known: Floats) -> Floats:
        noise = rng.permuted(known, axis=1) * rng.choice([-1, 1], known.shape)
        return descend(
            task, known, by_autograd, self._scaled(RESTART_STAGES), np.clip(noise, *task.room)
        )

    def _rounds(self, usual: int) -> int:
        return max(2, round(usual * self.asked.effort))

    def _scaled(self, stages: Stages) -> Stages:
        return [(rivals, self._rounds(rounds)) for rivals, rounds in stages]


def _is_dense(task: AttackTask) -> bool:
    """Whether the best step moves every feature, as under linf and l2."""
    return task.metric.by_product or not task.metric.adds_up


def _is_coarse(task: AttackTask) -> bool:
    few = np.count_nonzero(~task.threat.fixed) <= FEW_FEATURES
    return bool(task.threat.changing_categories.any() or (task.lumpy and few))


def _settle_ties(verified: VerifiedExamples, eps: float) -> None:
    """A whole step may cost just eps, and the other features then end a little beyond it."""
    close = np.flatnonzero((verified.distances > eps) & (verified.distances <= CLOSE_CALL * eps))
    for which in (close[part] for part in row_blocks(len(close), verified.examples.shape[1])):
        task = verified.task[which]
        steps = shortened(task, verified.steps(which), eps / verified.distances[which])
        verified.consider(which, task.moved(steps), "queries", eps)
