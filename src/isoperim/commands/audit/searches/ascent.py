"""Any example within one radius, by projected gradients (Madry et al., 2018).

Cheap phases come first. Each later one takes only the rows that have come near enough, and in it
rival classes race. A row leaves at its first success.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from isoperim.commands.audit.searches.slopes import lead_weights
from isoperim.models.attack_task import AttackTask
from isoperim.support.arrays import Array, Floats, Indices, dots

Offer = Callable[[Indices, Floats], Array]
"""Hands over steps for some rows, and answers with the mask of all rows that are settled."""


@dataclass(frozen=True)
class Phase:
    need: float
    """Rows enter if what they still lack is at most this share of what they have gained."""
    rivals: int
    """0 for all at once, by cross-entropy."""
    rounds: int
    start: str = "row"
    """"row", "best" for each rival's best step so far, or "random"."""
    pace: float = 1.0
    """The first move, in radii. Adversarial training flattens a model nearby, so long ones pay."""


PHASES = (
    Phase(np.inf, 0, 8),
    Phase(np.inf, 0, 12, "random", 2.0),
    Phase(1.5, 9, 6, "random", 2.0),
    Phase(0.4, 3, 30, "random", 2.0),
    Phase(0.2, 2, 20, "best", 0.5),
    Phase(0.08, 4, 50, "random", 2.0),
    Phase(0.03, 2, 80, "best", 0.5),
)
EAGER_ROUNDS = 2
"""These end with a check, since on most models they succeed, and a gradient costs more."""
LAST_PACE = 0.04
INSIDE = 1 - 1e-5  # A sum of squares must stay within the radius when its terms are rounded.


class Ascent:
    def __init__(self, task: AttackTask, radius: float, offer: Offer) -> None:
        self.task, self.radius, self.offer = task, task.metric.stride(radius), offer
        self.settled = np.zeros(len(task), bool)
        self.first, self.best = np.full((2, len(task)), -np.inf)
        """Each row's margin with no attack, and the highest so far."""
        self.promise: Floats = np.empty(0)
        """The same for each row and rival."""
        self.steps: dict[tuple[int, int], Floats] = {}

    def run(self, effort: float, rng: np.random.Generator) -> Array:
        """Returns where gradients gained nothing, so that another search must try."""
        for phase in PHASES:
            gained = self.best - self.first if self.promise.size else np.ones(len(self.task))
            near = np.isinf(phase.need) or -self.best <= phase.need * effort * gained
            if (rows := np.flatnonzero(~self.settled & near)).size:
                self._phase(phase, rows, max(2, round(phase.rounds * effort)), rng)
        return np.asarray(~self.settled & ~(self.best > self.first))

    def _phase(self, phase: Phase, rows: Indices, rounds: int, rng: np.random.Generator) -> None:
        rivals = np.full(len(rows), -1)
        if phase.rivals and not self.task.targeted:
            count = min(phase.rivals, self.promise.shape[1] - 1)
            rivals = np.argsort(-self.promise[rows], kind="stable")[:, :count].ravel()
            rows = rows.repeat(count)
        task = self.task[rows]
        steps, room = np.zeros(task.rows.shape), task.room
        if phase.start == "random":
            steps = self._inside(steps, rng.normal(size=steps.shape), 1, room)
        for n, key in enumerate(zip(rows.tolist(), rivals.tolist(), strict=True)):
            steps[n] = self.steps.get(key, 0) if phase.start == "best" else steps[n]
        paces = phase.pace * (1 + np.cos(np.pi * np.arange(rounds) / rounds)) / 2 + LAST_PACE
        for number, pace in enumerate(paces):
            scores, slopes = _slopes(task, steps, rivals)
            self._note(task, rows, rivals, steps, scores)
            steps = self._inside(steps, slopes, pace, room)
            if phase.start == "row" and number < EAGER_ROUNDS:
                self.settled = self.offer(rows, steps)
            if not (left := ~self.settled[rows]).all():
                task, rows, rivals = task[left], rows[left], rivals[left]
                steps, room = steps[left], (room[0][left], room[1][left])
            if not rows.size:
                return
        self._note(task, rows, rivals, steps, task.classifier.scores(task.moved(steps)))

    def _inside(
        self, steps: Floats, normals: Floats, pace: float, room: tuple[Floats, Floats]
    ) -> Floats:
        """A move of `pace` radii along the normals, brought back into the allowed region."""
        metric, radius = self.task.metric, self.radius
        if not metric.adds_up:
            moved = np.clip(steps + pace * radius * np.sign(normals), -radius, radius)
            return np.clip(moved, *room, out=moved)
        free = normals * np.where(normals > 0, steps < room[1], steps > room[0])
        moved = steps + free * (pace * radius / (metric.length(free)[:, None] + 1e-300))
        return metric.steepest_steps(moved, radius * INSIDE, room)

    def _note(
        self, task: AttackTask, rows: Indices, rivals: Indices, steps: Floats, scores: Floats
    ) -> None:
        margins = task.margins(scores)
        leads = task.others(scores) - scores[np.arange(len(rows)), task.labels, None]
        if not self.promise.size:
            self.first, self.promise = margins, leads.copy()
        if (won := np.flatnonzero((margins > 0) & ~self.settled[rows])).size:
            self.settled = self.offer(rows[won], steps[won])
        own = margins if task.targeted else leads[np.arange(len(rows)), rivals]
        known = self.best[rows] if task.targeted else self.promise[rows, rivals]
        for n in np.flatnonzero((own >= known) & ((rivals >= 0) | task.targeted)):
            self.steps[int(rows[n]), int(rivals[n])] = steps[n].copy()
        np.maximum.at(self.promise, rows, leads)
        np.maximum.at(self.best, rows, margins)


def _slopes(task: AttackTask, steps: Floats, rivals: Indices) -> tuple[Floats, Floats]:
    def weigh(part: slice, scores: Floats) -> Floats:
        if rivals[0] >= 0:
            return lead_weights(task[part], scores, rivals[part])
        # Cross-entropy's direction, at a size that does not vanish when the model is sure.
        others = task.others(scores, part)
        chances = np.exp(others - others.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        chances[np.arange(len(scores)), task.labels[part]] = -1
        return np.asarray(-chances if task.targeted else chances)

    scores, slopes = task.classifier.gradients(task.moved(steps), weigh)
    slopes = task.slopes_in(steps, slopes)
    return scores, slopes if np.isfinite(dots(slopes, slopes)).all() else np.nan_to_num(
        slopes, False, 0, 0, 0
    )
