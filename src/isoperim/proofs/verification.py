"""The one place where a proposal becomes an adversarial example."""

import numpy as np

from isoperim.models.attack_task import AttackTask
from isoperim.support.arrays import Array, Floats, Indices, zeroed
from isoperim.support.threads import parallel_map, row_blocks

EXACT_WITHIN = 1e-4
"""A distance is exact if it exceeds the least possible by only this share, or by rounding."""
LAST_DIGITS = 1e-8  # What a solver's own arithmetic may have added to a bound.
ROUNDINGS = 128  # What a long sum may lose, in units of the model's precision.


class VerifiedExamples:
    """Each row's nearest verified example so far. A row with none is infinitely far from one."""

    def __init__(self, task: AttackTask, predicted: Indices, unrounded: Array | None) -> None:
        """`unrounded` are the rows before the model's precision changed them, if it did."""
        self.task, self.examples, self.unrounded = task, task.rows.copy(), unrounded
        self.distances: Floats = np.where(task.accepts(predicted), 0.0, np.inf)
        self.least = np.full(len(task), -np.inf)
        """By the model's structure, no example is nearer than this."""
        self.rounding_limits = np.full(len(task), -np.inf)
        """An example within this distance is the nearest, but for the model's rounding."""
        self.sources = np.full(len(task), "", object)
        """The search that found each example."""
        self.answers = predicted.copy()
        """The class that the model gives each example."""
        self.withstood = np.zeros(len(task), bool)
        """Where a search within eps made headway but ended short, and none went farther."""
        self._withdrawn = False
        parts = parallel_map(
            lambda part: self._sizes(task.rows[part]), row_blocks(*task.rows.shape)
        )
        spans = self._sizes(task.spans * task.scale)
        sizes = np.clip(np.concatenate(parts), 1e-12 * spans, spans)
        # Half precision would otherwise make any distance count as exact.
        precision = min(task.precision, float(np.finfo(np.float32).eps))
        self._rounding = ROUNDINGS * precision * sizes * (not task.metric.counts)
        self._rounding_lengths = self._measure_rounding(task.rows)

    def certified(self, which: Indices | slice = slice(None)) -> Floats:
        """No allowed example is nearer, even if row and example are rounded towards each other."""
        return np.asarray(np.minimum(self._get_claims(which), self.distances[which]))

    def reach(self, eps: float, which: Indices) -> Floats:
        """How far a proof must reach for `certified` to exceed eps."""
        if self.task.metric.counts:
            return np.full(len(which), np.floor(eps) + 0.5)
        rounding = self.task.rounding_errors.max() * eps + self._rounding_lengths[which]
        return np.asarray(eps * (1 + 10 * LAST_DIGITS) + 2 * rounding)

    def undecided(self, eps: float, which: Indices | slice = slice(None)) -> Array:
        """Where there is neither an example within eps, nor a proof that none exists."""
        return np.asarray((self.certified(which) <= eps) & (self.distances[which] > eps))

    def withdraw(self) -> None:
        """Forget all that the structure told, since it is not the model's."""
        self._withdrawn, self.least[:], self.rounding_limits[:] = True, -np.inf, -np.inf
        self.sources[self.sources == "exact"] = "queries"

    def exact(self, which: Indices | slice = slice(None)) -> Array:
        """Whether no nearer example exists, or for an infinite distance, none at all."""
        distances = self.distances[which]
        least = np.maximum(self.least[which], self.rounding_limits[which])
        near = distances <= least * (1 + EXACT_WITHIN) + self._rounding[which]
        return np.asarray(near | (distances == 0))

    @property
    def contradicted(self) -> bool:
        """Whether an example is nearer than the structure allows, so that it is not the model's."""
        claims, tolerance = self._get_claims(), self._rounding
        if self.task.targeted:  # These bounds come from iterative solvers, and are not reported.
            claims = claims * (1 - EXACT_WITHIN)
        else:  # An example may have been moved onto its radius by `consider`.
            tolerance = np.minimum(tolerance, EXACT_WITHIN * self.distances)
        is_nearer = (self.distances + tolerance < claims) & (self.distances > 0)
        return self._withdrawn or bool(is_nearer.any())

    def steps(self, which: Indices) -> Floats:
        changes: Floats = self.examples[which].astype(float) - self.task.rows[which]
        return zeroed(changes / self.task.scale)

    def consider(
        self, which: Indices, proposals: Array, source: str | None, radius: float | None = None
    ) -> Array:
        """Keep each proposal that is allowed, nearer than the last, and gets a wanted label.

        One that only rounding put beyond `radius` counts as at it. Returns where the label failed.
        With no `source`, the proposals only tidy the examples, and need not be nearer.
        """
        task = self.task[which]
        proposals = task.classifier.adapter.rounded(proposals.astype(task.rows.dtype))
        proposals = task.placed(proposals)
        distances = self._distances(which, proposals)
        if task.metric.surface:
            distances[~proposals.any(axis=1)] = np.inf
        if radius is not None:
            slack = 4 * task.precision * self._sizes(proposals)
            beyond = distances - radius
            distances[(beyond > 0) & (beyond <= np.minimum(slack, EXACT_WITHIN * radius))] = radius
        failed = (np.less if source else np.less_equal)(distances, self.distances[which])
        kept = np.flatnonzero(failed)
        answers = np.zeros(len(which), np.intp)
        if kept.size:
            answers[kept] = task.classifier.decide(proposals[kept])
            kept = kept[task.accepts(answers[kept], kept)]
        failed[kept] = False
        kept = kept[np.lexsort((distances[kept], which[kept]))]
        kept = kept[np.diff(which[kept], prepend=-1) > 0]  # A row may have several proposals.
        self.examples[which[kept]], self.distances[which[kept]] = proposals[kept], distances[kept]
        self.answers[which[kept]] = answers[kept]
        if source:
            self.sources[which[kept]] = source
        return np.asarray(failed)

    def _get_claims(self, which: Indices | slice = slice(None)) -> Floats:
        """The certified distances by the structure alone, whatever examples were found."""
        task, least = self.task, np.maximum(self.least[which], 0) * (1 - LAST_DIGITS)
        if task.metric.counts:
            return np.asarray(np.maximum(np.ceil(least), 1))
        shrunk = least * (1 - task.rounding_errors.max()) - self._rounding_lengths[which]
        return np.asarray(np.maximum(shrunk, 0))

    def _measure_rounding(self, rows: Array) -> Floats:
        """The most that rounding each row to the model's dtypes can move it, in units of eps."""
        errors = self.task.rounding_errors
        if not errors.any():
            return np.zeros(len(rows))
        parts = row_blocks(*rows.shape)
        return np.concatenate(parallel_map(lambda part: self._sizes(rows[part] * errors), parts))

    def _sizes(self, values: Array) -> Floats:
        """The lengths, from 0, of the values that rounding can affect."""
        task = self.task
        moving = ~task.threat.fixed & (task.levels == 0)
        return task.metric.length(zeroed(values * (moving / task.scale)))

    def _distances(self, which: Indices, proposals: Array) -> Floats:
        """A changed value counts from the row before or after rounding, whichever is farther."""
        rows = self.task.rows[which]
        if self.unrounded is not None:
            before = self.unrounded[which]
            farther = np.abs(proposals - before) > np.abs(proposals.astype(float) - rows)
            rows = np.where(farther & (proposals != rows), before, rows)
        return self.task.threat.cost(rows, proposals)
