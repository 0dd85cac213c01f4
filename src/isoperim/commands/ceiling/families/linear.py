"""The commonest label, and a linear model trained on its exact worst case."""

from functools import partial

import numpy as np

from isoperim.commands.ceiling.cores import Fitted, Planes
from isoperim.commands.ceiling.families.descent import Course, Parameters, loss_slopes
from isoperim.commands.ceiling.families.fronts import plain_front
from isoperim.commands.ceiling.families.lesson import Batch, Lesson, Recipe
from isoperim.models.front import Front, Reach
from isoperim.support.arrays import Array, Indices
from isoperim.support.threads import BLOCK_VALUES

STEPS, MOST_VALUES = 500, 5e8
"""The usual number of steps, and the most rows times rivals times inputs in all of them."""
RATE, DECAY = 0.4, 0.3
"""The rate is for one input. The penalty on squared weights is as if DECAY rows asked for it."""
MOST_RIVALS = 3


def constant_recipes(_: Lesson) -> list[Recipe]:
    return [constant]


def constant(lesson: Lesson) -> Fitted:
    biases, nothing = np.log(lesson.shares)[:, None], np.zeros(1)
    biases[biases.argmax()] += 1e-3  # A tie would prove nothing.
    return Fitted(Front(gaps=nothing.astype(np.intp)), Planes(0 * biases[..., None], biases))


def recipes(lesson: Lesson) -> list[Recipe]:
    return [partial(trained, hardness=own) for own in ((0.5,) if lesson.wide else (0.0, 1.0))]


def trained(lesson: Lesson, hardness: float) -> Fitted:
    reach = lesson.reach(plain_front(lesson))
    width = len(reach.rates)
    size = min(len(lesson), max(8, min(128, BLOCK_VALUES // width)) if lesson.wide else 512)
    learnt = Parameters([np.zeros((lesson.classes, width)), np.log(lesson.shares)])
    (weights, biases), count = learnt.values, min(lesson.classes - 1, MOST_RIVALS)
    steps = min(STEPS, MOST_VALUES / (size * count * width))
    steps = max(8, round(steps * min(lesson.effort, 1) ** 0.5 * max(lesson.effort, 1)))
    course = Course(steps, RATE / width**0.5, 0.25, hardness)
    classes = np.arange(lesson.classes)
    for stage, batch in course.stages(lesson.batches(reach, size, "linear", 0)):
        rivals = nearest_rivals(batch.inputs @ weights.T + biases, classes, batch.codes, count)
        falls = weights[rivals] - weights[batch.codes, None]
        points = worst_points(reach, batch, falls, stage.reach)
        scores = (
            np.einsum("ijk,ijk->ij", falls, points) + biases[rivals] - biases[batch.codes, None]
        )
        pulls = rival_pulls(scores, batch, stage.hardness)[..., None]
        pulls = pulls * (
            np.subtract(
                rivals[..., None] == classes,
                batch.codes[:, None, None] == classes,
                dtype=np.float32,
            )
        )
        learnt.slopes[0][:] = pulls.reshape(-1, len(classes)).T @ points.reshape(-1, width)
        learnt.slopes[0] += DECAY * size / len(lesson) * weights
        learnt.slopes[1][:] = pulls.sum(axis=(0, 1))
        learnt.step(stage.rate)
    return Fitted(reach.front, Planes(weights[:, None].copy(), biases[:, None].copy()))


def nearest_rivals(scores: Array, owners: Indices, codes: Indices, count: int) -> Indices:
    """For each row, the planes of other classes that score highest. It overwrites the scores."""
    np.copyto(scores, -np.inf, where=owners == codes[:, None])
    rows, rivals = np.arange(len(scores)), np.empty((len(scores), count), np.intp)
    for place in range(count):  # A few passes are quicker than a partial sort.
        rivals[:, place] = scores.argmax(axis=1)
        scores[rows, rivals[:, place]] = -np.inf
    return rivals


def worst_points(reach: Reach, batch: Batch, falls: Array, share: float) -> Array:
    """For each row and rival, the inputs within a share of the attack at which it gains most."""
    room, rates = (batch.room[0][:, None], batch.room[1][:, None]), reach.rates.astype(np.float32)
    if not reach.radius:
        return np.zeros_like(falls) + batch.inputs[:, None]
    even = bool(np.ptp(rates) < 1e-6 * rates[0])
    points = reach.metric.steepest_steps(falls if even else falls * rates, reach.size, room)
    points *= share * rates
    points += batch.inputs[:, None]
    return points


def rival_pulls(leads: Array, batch: Batch, hardness: float) -> Array:
    """The slope of the loss in each rival's lead over the row's own class."""
    scores = np.concatenate([np.zeros_like(leads[:, :1]), leads], axis=1)
    return loss_slopes(scores, np.zeros(len(leads), np.intp), batch.weights, hardness)[:, 1:]
