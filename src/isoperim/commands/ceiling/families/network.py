"""ReLU networks with one hidden layer, trained on interval bounds (Gowal et al., 2018)."""

from functools import partial
from itertools import pairwise

import numpy as np

from isoperim.commands.ceiling.cores import Fitted, Layers
from isoperim.commands.ceiling.families.descent import Course, Parameters, Stage, loss_slopes
from isoperim.commands.ceiling.families.fronts import plain_front, stepped_front
from isoperim.commands.ceiling.families.lesson import Batch, Lesson, Recipe
from isoperim.models.front import Reach
from isoperim.support.arrays import Array, dots

SIZE, MOST_EPOCHS = 256, 80
RAMP = 0.3
LEAST_HIDDEN, MOST_HIDDEN, ROWS_FOR_EACH = 64, 256, 200
STEPS, RATE, HARDNESS, CUTS = 1200, 0.02, 1.0, 16
WIDE_WORK, WIDE_RATE, WIDE_HARDNESS, WIDE_CUTS = 1.2e12, 0.01, 0.4, 3
"""The same for wide rows, whose steps are counted in multiplications."""
LINE_DECAY, STEP_DECAY = 0.3, 3.0
"""The penalty on squared weights is as if so many rows asked for it. Steps overfit sooner."""
SORTING_WORK = 2000
"""Under l1 and l0, what finding the steepest steps costs for each weight."""


def recipes(lesson: Lesson) -> list[Recipe]:
    if lesson.threat.metric.adds_up:
        return [partial(trained, stepped=False)]
    return [partial(trained, stepped=own) for own in ((True,) if lesson.wide else (False, True))]


def trained(lesson: Lesson, stepped: bool) -> Fitted:
    wide, metric = lesson.wide, lesson.threat.metric
    front = stepped_front(lesson, WIDE_CUTS if wide else CUTS) if stepped else plain_front(lesson)
    reach, size, width = lesson.reach(front), min(SIZE, len(lesson)), len(front.features)
    hidden = int(np.clip(wide * len(lesson) / ROWS_FOR_EACH, LEAST_HIDDEN, MOST_HIDDEN))
    sizes, random = [width, hidden, lesson.classes], lesson.random("network")
    starts = [random.normal(0, 0.5 / a**0.5, (b, a)) for a, b in pairwise(sizes)]
    learnt = Parameters([*starts, np.zeros(hidden), np.log(lesson.shares)])
    centre = front(lesson.rows[:2048], np.float32).mean(axis=0)
    sorting = SORTING_WORK * (metric.adds_up and not metric.curved)
    work = hidden * (width * (5 * size + sorting) + 100 * size * lesson.classes)
    steps = lesson.steps(min(WIDE_WORK / work, 8 * STEPS if wide else STEPS), MOST_EPOCHS, size)
    course = Course(steps, WIDE_RATE if wide else RATE, RAMP, WIDE_HARDNESS if wide else HARDNESS)
    decay = (STEP_DECAY if stepped and not wide else LINE_DECAY) * size / len(lesson)
    for stage, batch in course.stages(lesson.batches(reach, size, "network", steps)):
        fill_slopes(learnt, reach, batch, centre, stage)
        for weights, slopes in zip(learnt.values[:2], learnt.slopes, strict=False):
            slopes += decay * weights
        learnt.step(stage.rate)
    first, last, biases, offsets = map(np.copy, learnt.values)
    return Fitted(front, Layers((first, last), (biases - first @ centre, offsets), (width,)))


def fill_slopes(
    learnt: Parameters, reach: Reach, batch: Batch, centre: Array, stage: Stage
) -> None:
    """Intervals go forward as middles and half widths, and the loss's gradient comes back."""
    first, last, biases, offsets = learnt.values
    lows, highs = batch.room
    widths: Array
    inputs = batch.inputs - centre
    if ball := reach.metric.adds_up:  # Each neuron meets its own worst step, whatever the row.
        rates: Array = reach.rates.astype(np.float32)
        widest = np.maximum(-lows, highs).max(axis=0)
        steps = reach.metric.steepest_steps(
            np.asarray(first * rates), reach.size or 1, (-widest, widest)
        )
        widths = (steps * (stage.reach * rates)).astype(np.float32)
        spread: Array = dots(first, widths)
    else:
        inputs += stage.reach / 2 * (highs + lows)
        widths = stage.reach / 2 * (highs - lows)
        spread = widths @ np.abs(first).T
    sums = inputs @ first.T + biases
    low, high = np.maximum(sums - spread, 0), np.maximum(sums + spread, 0)
    middle, half = (high + low) / 2, (high - low) / 2

    gaps = last - last[batch.codes, None]  # A rival's lead is bounded as one sum.
    sizes = np.abs(gaps)
    scores = middle @ last.T + offsets + (sizes @ half[..., None])[..., 0]
    pulls = loss_slopes(scores, batch.codes, batch.weights, stage.hardness)
    of_gaps = np.sign(gaps) * half[:, None]
    owned = (batch.codes == np.arange(len(last))[:, None]).astype(np.float32)
    learnt.slopes[1][:] = pulls.T @ middle + np.einsum("ij,ijk->jk", pulls, of_gaps)
    learnt.slopes[1] -= owned @ (pulls[:, None] @ of_gaps)[:, 0]
    learnt.slopes[3][:] = pulls.sum(axis=0)

    of_middle, of_half = pulls @ last / 2, (pulls[:, None] @ sizes)[:, 0] / 2
    of_high, of_low = (of_middle + of_half) * (high > 0), (of_middle - of_half) * (low > 0)
    of_sums, of_spread = of_high + of_low, of_high - of_low
    learnt.slopes[2][:] = of_sums.sum(axis=0)
    slopes = np.matmul(of_sums.T, inputs, out=learnt.slopes[0])
    if ball:
        slopes += of_spread.sum(axis=0)[:, None] * widths
    else:
        slopes += np.sign(first) * (of_spread.T @ widths)
