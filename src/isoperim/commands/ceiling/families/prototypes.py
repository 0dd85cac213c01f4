"""Learned prototypes: a row gets the class of the nearest one (after Voracek and Hein, 2022).

Each has a bias too. The loss counts how far the worst allowed point stays from each rival's
bisector, so a prototype learns to lean on bounds such as a pixel's.
"""

from functools import partial

import numpy as np
from scipy import sparse

from isoperim.commands.ceiling.cores import Fitted, Planes
from isoperim.commands.ceiling.families.descent import Course, Parameters
from isoperim.commands.ceiling.families.fronts import plain_front
from isoperim.commands.ceiling.families.lesson import Lesson, Recipe
from isoperim.commands.ceiling.families.linear import nearest_rivals, rival_pulls, worst_points
from isoperim.models.front import Reach
from isoperim.support.arrays import Array, dots
from isoperim.support.threads import blocks

MOST_PLANES, MOST_VALUES = 4096, 1 << 23
ROWS_FOR_EACH = 30
WORK = 1e12
"""Multiplications, with each rival's bound counted as `RIVAL_COST` prototypes."""
RIVALS, RIVAL_COST = 6, 120
SIZE, STEPS, MOST_EPOCHS = 256, 600, 60
RATE, SOFTNESS = 0.025, 0.02
"""Shares of an input's deviation, and of a row's distance from the mean."""
CLUSTERING_ROUNDS = 4
HARDNESS, RAMP, BIAS = 0.7, 0.15, 0.5
VALUES_AT_ONCE = 1 << 18


def recipes(lesson: Lesson) -> list[Recipe]:
    most = min(MOST_PLANES, MOST_VALUES // lesson.rows.shape[1], len(lesson) // ROWS_FOR_EACH)
    usual = 1000 * lesson.effort**0.5 if lesson.wide else 32 * lesson.classes
    count = max(2, int(min(most, usual)) // lesson.classes)
    return [partial(trained, count=count)] * (count * lesson.classes <= MOST_PLANES)


def trained(lesson: Lesson, count: int) -> Fitted:
    reach, size = lesson.reach(plain_front(lesson, isotropic=True)), min(SIZE, len(lesson))
    width, owners = len(reach.rates), np.arange(lesson.classes).repeat(count)
    length = float(np.sqrt(reach.front(lesson.rows[:1024]).var(axis=0).sum())) or 1.0
    starts = [_clustered(lesson, reach, label, count) / length for label in range(lesson.classes)]
    learnt = Parameters([np.concatenate(starts), np.zeros(len(owners))])
    (centres, biases), rivalry = learnt.values, min(RIVALS, len(owners) - count)
    # Prototypes are kept in units of `length`, so that the optimiser is free of the data's.
    usual = WORK / (size * width * (len(owners) + rivalry * RIVAL_COST)) if lesson.wide else STEPS
    course = Course(lesson.steps(usual, MOST_EPOCHS, size), RATE / width**0.5, RAMP, HARDNESS)
    lever = np.float32(BIAS * width**0.5 / 4)

    def offsets() -> Array:
        return np.asarray(lever * biases - dots(centres, centres) / 2)

    for stage, whole in course.stages(lesson.batches(reach, size, "prototypes", course.steps)):
        shifts = offsets()
        scores = whole.inputs @ centres.T / length + shifts
        own = scores.reshape(size, -1, count)[np.arange(size), whole.codes].argmax(axis=1)
        own += whole.codes * count
        rivals = nearest_rivals(scores, owners, whole.codes, rivalry)
        pulls, moves = np.empty(rivals.shape, np.float32), np.empty((*rivals.shape, width), "f")
        for part in blocks(size, 1 + VALUES_AT_ONCE // (rivalry * width)):
            falls = centres[rivals[part]]
            falls -= centres[own[part], None]
            points = worst_points(reach, whole[part], falls, stage.reach)
            norms = np.sqrt(np.einsum("ijk,ijk->ij", falls, falls)) + 1e-6
            leads = np.einsum("ijk,ijk->ij", falls, points) / length
            leads = (leads + shifts[rivals[part]] - shifts[own[part], None]) / norms
            pulls[part] = rival_pulls(leads / SOFTNESS, whole[part], stage.hardness) / norms
            falls *= (leads * length / norms)[..., None]
            np.subtract(points, falls, out=moves[part])
        ends = np.stack([rivals, np.broadcast_to(own[:, None], rivals.shape)], axis=2).ravel()
        signed = np.stack([pulls, -pulls], axis=2).ravel()
        shape = len(owners), rivals.size
        shares = sparse.csc_array((signed / length, ends, np.arange(0, len(ends) + 1, 2)), shape)
        totals = np.bincount(ends, signed, len(owners)).astype(np.float32)
        np.multiply(centres, -totals[:, None], out=learnt.slopes[0])
        learnt.slopes[0] += shares @ moves.reshape(-1, width)
        learnt.slopes[1][:] = lever * totals
        learnt.step(stage.rate)
    weights = centres.reshape(lesson.classes, count, width).astype(float) / (length * SOFTNESS)
    return Fitted(reach.front, Planes(weights, offsets().reshape(-1, count) / SOFTNESS))


def _clustered(lesson: Lesson, reach: Reach, label: int, count: int) -> Array:
    """A few rounds of k-means on a class's inputs, with each centre drawn towards their mean."""
    members = np.flatnonzero(lesson.codes == label)[: ROWS_FOR_EACH * count]
    inputs = reach.front(lesson.rows[members if members.size else [0]], np.float32)
    centres = inputs[np.arange(count) % len(inputs)]
    for _ in range(CLUSTERING_ROUNDS):
        nearest = (inputs @ centres.T - dots(centres, centres) / 2).argmax(axis=1)
        marks = (nearest == np.arange(count)[:, None]).astype(np.float32)
        centres = (marks @ inputs + inputs.mean(axis=0)) / (marks.sum(axis=1, keepdims=True) + 1)
    return centres
