"""What every search does with its steps."""

from collections.abc import Callable

import numpy as np

from isoperim.models.attack_task import AttackTask
from isoperim.support.arrays import Array, Floats

HALVINGS = 12


def shortened(task: AttackTask, steps: Floats, shares: Floats) -> Floats:
    if task.metric.counts or not task.lumpy:
        return task.metric.shortened(steps, shares, task.spans)
    # A category changes wholly or not at all. It goes back once it alone makes the step too long.
    sizes = task.sizes(steps)
    cut = task.metric.shortened(sizes, shares, task.spans)
    return np.where(task.levels, steps * ((cut == sizes) | task.metric.adds_up), cut)


def boxed(task: AttackTask, steps: Floats, radii: Floats) -> Floats:
    """Steps none of whose entries costs more than its row's radius."""
    return np.where(task.levels, steps * (task.grains <= radii), np.clip(steps, -radii, radii))


def tightened(
    task: AttackTask,
    steps: Floats,
    halvings: int = HALVINGS,
    cut: Callable[[AttackTask, Floats, Floats], Floats] = shortened,
) -> Floats:
    """Cut steps that reach the goal back to the boundary, by bisection."""
    low, high = np.zeros(len(task)), np.ones(len(task))
    for _ in range(halvings):
        middle = (low + high) / 2
        reached = task.reached(cut(task, steps, middle))
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    # A point on the very boundary may fall on its other side in a batch of another size.
    spare = 0 if task.metric.counts else 1e-4
    return cut(task, steps, np.minimum(high + spare, 1))


def to_the_ends(task: AttackTask, steps: Floats) -> Floats:
    """The same features moved the same ways, to their bounds or by the data's whole range."""
    return np.asarray(np.clip(np.sign(steps) * np.maximum(np.abs(steps), task.spans), *task.room))


def best_of(candidates: Floats, merits: Floats) -> tuple[Floats, Floats]:
    """Of each row's candidates, with shape (rows, candidates, features), the one of most merit."""
    merits = merits.reshape(candidates.shape[:2])
    return candidates[np.arange(len(merits)), merits.argmax(axis=1)], merits.max(axis=1)


class Shortest:
    """The shortest step so far that seemed to reach the goal, for each row."""

    def __init__(self, task: AttackTask, steps: Floats | None = None) -> None:
        """Start from nothing, or from `steps`, where a step of zero stands for none."""
        self.task = task
        self.steps = np.zeros(task.rows.shape) if steps is None else steps.copy()
        self.lengths = np.where(self.steps.any(axis=1), task.lengths(self.steps), np.inf)

    def offer(self, candidates: Floats, reached: Array) -> None:
        """Take the same number of candidates for each row, one row's after another's."""
        candidates = candidates.reshape(len(self.steps), -1, self.steps.shape[1])
        lengths = np.where(reached, self.task.lengths(candidates).ravel(), np.inf)
        steps, merits = best_of(candidates, -lengths)
        better = -merits < self.lengths
        self.steps[better], self.lengths[better] = steps[better], -merits[better]

    def try_out(self, candidates: Floats) -> None:
        flat = candidates.reshape(-1, self.steps.shape[1])
        self.offer(flat, self.task.repeated(len(flat) // len(self.steps)).reached(flat))
