import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification

import isoperim


@pytest.fixture
def attack():
    """`audit` without the limits, which most tests do not look at."""

    def run(model, *data, metric="l2", eps=0.5, **options):
        return isoperim.audit(model, *data, metric=metric, eps=eps, limits=False, **options)

    return run


@pytest.fixture
def blobs():
    """Rows within [0, 1], and their labels."""

    def make(classes=3, count=60, width=5):
        rows, labels = make_classification(
            count,
            width,
            n_informative=width,
            n_redundant=0,
            n_classes=classes,
            n_clusters_per_class=1,
            class_sep=1.5,
            flip_y=0.05,
            random_state=0,
        )
        return (rows - rows.min(axis=0)) / np.ptp(rows, axis=0), labels

    return make


@pytest.fixture
def loans():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": rng.uniform(18, 80, 80),
            "home town": rng.choice(["Oslo", "Lima", "Pune"], 80),
            "grade": rng.choice([10, 20, 40], 80),
            "income": rng.normal(50, 10, 80),
        }
    )
    merit = frame["income"] + frame["grade"] / 2 + 10 * (frame["home town"] == "Lima")
    return frame, np.where(merit + frame["age"] / 5 > 75, "yes", "no")


@pytest.fixture
def colours():
    """8-bit images, channels last, whose label is their brightest channel."""
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=48)
    images = rng.integers(0, 120, (48, 4, 5, 3)) + 100 * np.eye(3, dtype=int)[labels, None, None]
    return images.astype(np.uint8), labels
