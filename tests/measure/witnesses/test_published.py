"""The published searches against slow twins."""

import math

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import isoperim
from isoperim.commands.measure.witnesses import balls
from isoperim.commands.measure.witnesses.boxes import Boxes


def exhaustive_balls(distances, needed, eps, count):
    covered, expanded = np.zeros((2, len(distances)), bool)
    for left in range(count, 0, -1):
        remaining, options = needed - covered.sum(), []
        if remaining <= 0:
            break
        for centre, row in enumerate(distances):
            for radius in row:
                new = ((row <= radius) & ~covered).sum()
                if math.ceil(remaining / left) <= new <= remaining:
                    options.append(
                        (((row <= radius + eps) & ~expanded).sum() - new, centre, radius)
                    )
        _, centre, radius = min(options)
        covered |= distances[centre] <= radius
        expanded |= distances[centre] <= radius + eps
    return covered, expanded


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("count", [1, 3, 6])
def test_greedy_balls_equal_the_exhaustive_search(seed, count):
    rows = np.random.default_rng(seed).standard_normal((50, 3))
    lists = balls.neighbourhoods(rows, np.arange(50), 12, 0.4, limit=10**6)
    scores = balls.place_balls(rows, lists, 12, 0.4, count).scores(rows)
    covered, expanded = exhaustive_balls(cdist(rows, rows), 12, 0.4, count)
    assert np.array_equal(scores <= 2e-3, covered)  # A lone centre's radius is float32's zero.
    assert (scores <= 0.4).sum() == expanded.sum()


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_box_scores_equal_plain_numpy(dtype):
    random = np.random.default_rng(0)
    lows, highs = np.sort(random.integers(256, size=(2, 5, 600)), axis=0)
    rows = np.r_[random.integers(256, size=(20, 600)), (lows + highs) // 2]
    truth = -np.maximum(lows - rows[:, None], rows[:, None] - highs).max(axis=2).min(axis=1)
    boxes = Boxes(lows.astype(dtype), highs.astype(dtype))
    assert np.array_equal(boxes.scores(rows.astype(dtype)), truth)


def test_fixed_settings_give_boxes_round_the_densest_rows():
    random = np.random.default_rng(0)
    rows = np.r_[random.uniform(0, 1, (900, 2)), random.uniform(50, 90, (100, 2))]
    result = isoperim.measure(
        rows,
        metric="linf",
        eps=1,
        risk=0.05,
        method="boxes",
        neighbours=5,
        dense_share=0.7,
        shapes=3,
    )
    boxes = result.witness.function
    assert len(boxes.lows) == 3
    assert boxes.highs.max() <= 1
    assert (result.region_rows >= 900).all()


def test_a_half_space_can_take_the_negative_sign_of_one_feature():
    rows = np.random.default_rng(0).standard_normal((8000, 6))
    rows[:, 4] = np.random.default_rng(1).exponential(size=8000)
    result = isoperim.measure(rows, metric="linf", eps=0.5, risk=0.05, method="halfspace")
    assert result.witness.function.normal[4] < -0.9
    assert result.adversarial_risk == pytest.approx(0.05 * np.exp(0.5), abs=0.01)
