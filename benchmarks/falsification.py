"""What the falsification pass adds to an audit's time, for each kind of certified model."""

import argparse
import time
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import show, timed
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import isoperim
from isoperim.commands.audit import both_ends

TRAINING_ROW_COUNT = 2000
REPEAT_COUNT = 3
SHAPES = [(20, 10), (1000, 10), (10_000, 10), (1000, 200)]


def create_pipeline():
    steps = make_column_transformer((OneHotEncoder(), ["town"]), remainder=StandardScaler())
    return make_pipeline(steps, LogisticRegression())


MODELS = {
    "linear": LogisticRegression,
    "linear pipeline": create_pipeline,
    "XGBoost": lambda: XGBClassifier(n_estimators=50, max_depth=4),
    "random forest": lambda: RandomForestClassifier(30, max_depth=6, random_state=0),
    "MLP": lambda: MLPClassifier((16,), solver="lbfgs", max_iter=50, random_state=0),
}


def measure_overhead(name, row_count, feature_count):
    """The pass's time over the rest of the audit's, as the median of a few runs."""
    rows, labels = make_classification(
        TRAINING_ROW_COUNT + row_count, feature_count, class_sep=2, random_state=0
    )
    # A small radius certifies most rows, which is the worst case for the pass.
    options = {"metric": "linf", "eps": 0.02, "limits": False}
    if MODELS[name] is create_pipeline:
        rows = pd.DataFrame(rows).add_prefix("x")
        rows["town"] = np.random.default_rng(0).choice(["Lima", "Oslo", "Pune"], len(rows))
        options["budget"] = dict.fromkeys(rows, 1) | {"town": 50}
    model = MODELS[name]().fit(rows[row_count:], labels[row_count:])
    falsify_certificates, durations, overheads = both_ends.falsify_certificates, [], []

    def time_falsification(*arguments):
        start = time.perf_counter()
        falsify_certificates(*arguments)
        durations.append(time.perf_counter() - start)

    with patch.object(both_ends, "falsify_certificates", time_falsification):
        for _ in range(1 + REPEAT_COUNT):
            durations.clear()
            total = timed(isoperim.audit, model, rows[:row_count], labels[:row_count], **options)
            overheads.append(sum(durations) / (total - sum(durations)))
    return np.median(overheads[1:])  # The first run loads the kernels.


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows = [[name, *(100 * measure_overhead(name, *shape) for shape in SHAPES)] for name in MODELS]
    headers = [
        "model",
        *(f"{row_count:,} x {feature_count}" for row_count, feature_count in SHAPES),
    ]
    show("Added to an audit without limits, in percent", headers, rows)


if __name__ == "__main__":
    main()
