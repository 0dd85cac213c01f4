"""Random hops among whole numbers and categories, where no boundary can be followed.

Each candidate is an example with a few entries drawn anew, and cut to less than its length. Labels
are enough.
"""

import numpy as np

from isoperim.commands.audit.searches.coordinates import new_values
from isoperim.models.attack_task import AttackTask
from isoperim.models.steps import Shortest, shortened, tightened
from isoperim.support.arrays import Floats, ranks

CUTS = (0.999, 0.999, 0.99, 0.97, 0.9, 0.9, 0.7, 0.5)
REDRAWN = (1, 2, 4, 64)
"""Each candidate has one of these shares of the length, and one of these counts of new entries."""
PATIENCE = 4
"""A row stops after so many rounds on end that do not shorten its step."""


def hop(task: AttackTask, known: Floats, rounds: int, rng: np.random.Generator) -> Floats:
    steps, idle = known.copy(), np.zeros(len(task), int)
    cuts, counts = (grid.ravel() for grid in np.meshgrid(CUTS, REDRAWN))
    for _ in range(rounds):
        going = np.flatnonzero(idle < PATIENCE)
        if not going.size:
            break
        best = Shortest(task[going], steps[going])
        many, before = best.task.repeated(len(cuts)), best.lengths.copy()
        old, radii = many.snapped(best.steps.repeat(len(cuts), 0)), before.repeat(len(cuts))
        new = new_values(many, old, radii[:, None], rng)
        redrawn = ranks(rng.random(old.shape) * (new != old)) < np.tile(counts, len(going))[:, None]
        mixed = np.where(redrawn, new, old)
        wanted = np.minimum(radii * np.tile(cuts, len(going)), radii - task.metric.counts)
        best.try_out(
            shortened(many, mixed, wanted / np.maximum(many.lengths(mixed), wanted + 1e-300))
        )
        steps[going] = best.steps
        idle[going] = np.where(best.lengths < 0.995 * before, 0, idle[going] + 1)
    return tightened(task, steps)
