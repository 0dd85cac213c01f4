"""The threat in the opening sentence, in the user's own units."""

import numpy as np
import pandas as pd
import pytest

import isoperim
from isoperim.report.summary import summarise

RANDOM, LABELS = np.random.default_rng(0), np.arange(12) % 2
TABLE = pd.DataFrame(
    {"age": np.arange(12) * 7 % 40, "pay": RANDOM.random(12), "plan": [*"abc"] * 4}
)
WIDE = pd.DataFrame(np.outer([-1.3, 2.7] * 18, range(1, 9)), columns=[*"abcdefgh"])
IMAGES = RANDOM.integers(256, size=(12, 3, 3), dtype=np.uint8)
RULES = {"budget": {"age": 5, "pay": 2000, "plan": 1}, "increasing": ["age"]}


@pytest.mark.parametrize(
    ("rows", "metric", "eps", "options", "words"),
    [
        (IMAGES, "linf", 8 / 255, {}, "change every pixel of an image by up to 8 levels of 255"),
        (IMAGES, "l2", 1.5, {}, "change an image by a Euclidean distance of up to 1.5, with pixels "
         "from 0 to 1"),
        (IMAGES, "l0", 2.5, {}, "change any 2 of the pixels in an image"),
        (IMAGES / 16, "linf", 0.5, {"scale": 16}, "change every value of a row by up to 8"),
        (TABLE, "linf", 0.5, RULES, "move pay by up to 1,000 and raise age by up to 2"),
        (TABLE, "linf", 1, RULES, "move pay by up to 2,000, raise age by up to 5 and switch plan"),
        (TABLE, "linf", 0.5, {"fixed": ["pay"], "whole": ["age"]}, "change nothing, as one whole "
         "step costs more"),
        (WIDE, "linf", 0.5, {"budget": "std"}, "move a by up to 1, b by up to 2 and the other "
         "columns by up to 0.5 standard deviations"),
        (WIDE, "l2", 0.5, {"budget": "std"}, "change a row by a Euclidean distance of up to 0.5 "
         "standard deviations, enough to move a by up to 1 alone"),
        (WIDE, "linf", 0.5, {"fixed": ["a"]}, "change every free column of a row by up to 0.5"),
        (WIDE, "angular", np.pi / 4, {}, "turn a row's direction by up to 45 degrees"),
    ],
)  # fmt: skip
def test_the_threat_is_in_the_users_units(rows, metric, eps, options, words):
    labels = np.resize(LABELS, len(rows))
    answer = summarise(isoperim.floor(rows, labels, metric=metric, eps=eps, **options)).answer
    assert answer.startswith(f"If an attacker can {words} ({metric} eps ")


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("metric", ["linf", "l2", "l0", "angular"])
def test_the_floor_that_is_drawn_at_smaller_radii_is_true_there(metric, balanced):
    rows, labels = RANDOM.normal(size=(90, 4)).round(), np.arange(90) % 3 == 0
    rows[:, 0] += 0.5
    radii = np.linspace(0, 2 if metric == "l0" else 0.8, 9)
    curve = isoperim.floor(rows, labels, metric=metric, eps=radii, balanced=balanced)
    drawn = curve[-1].loss_at(radii)
    assert (drawn <= [one.loss + 1e-12 for one in curve]).all() and drawn[-1] == curve[-1].loss
    assert drawn[-2] > 0


def test_a_single_row_is_named_in_the_singular():
    options = {"metric": "l2", "eps": 1, "limits": False}
    result = isoperim.audit(lambda rows: rows[:, 0] > 0, np.array([[0.5, 0.5]]), [True], **options)
    text = " ".join(str(result).split())
    assert "100.00% of 1 row," in text
    assert "1 rows" not in text
