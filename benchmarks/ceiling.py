"""`ceiling`: certified errors on tables, Gaussians and images, and what it adds to an audit."""

import time
from functools import cache, partial
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import NAMES, in_fresh_process, parser_for, show, yardstick
from scipy.stats import norm
from sklearn import datasets
from sklearn.linear_model import RidgeClassifier

import isoperim

SPLITS = 5
TABLE_THREAT = {"metric": "linf", "budget": "std", "whole": False}
# The points by which a small network trained on interval bounds beats the commonest label.
CELLS = {
    "White wine": {0.1: 5.1, 0.25: 1.0},
    "Adult": {0.1: 5.9, 0.25: 3.5},
    "Mammography": {0.1: 0.7, 0.25: 0.4},
}
QUICK = [("mnist", "linf", 0.3, "auto", 1), ("mnist", "l2", 1.58, "auto", 1)]
QUICK += [("fashion-mnist", "linf", 0.1, "auto", 1), ("fashion-mnist", "l2", 1.58, "auto", 1)]
THOROUGH = [("mnist", "linf", 0.3, "network", 3)]
THOROUGH += [("fashion-mnist", "linf", 0.1, "convolutional", 1)]
THOROUGH += [("mnist", "l2", 1.58, "prototypes", 4)]

measured_once = cache(yardstick)


def table(folder, name):
    def read(file):
        return pd.read_csv(folder / "tables" / file, header=None)

    if name == "White wine":
        rows = read("winequality-white.csv").drop_duplicates().to_numpy()
        return rows[:, :-1], rows[:, -1] >= 6
    rows = read({"Adult": "adult-train.csv", "Mammography": "mammography.csv"}[name])
    labels = rows.pop(rows.columns[-1]).to_numpy(str)
    return rows.select_dtypes("number").to_numpy(float), labels


def over_splits(rows, labels, **options):
    """The mean certified error and that of the commonest label, in percent, and the longest run."""
    found = []
    for seed in range(SPLITS):
        start, result = time.perf_counter(), isoperim.ceiling(rows, labels, seed=seed, **options)
        found.append((result.adversarial_risk, result.guessing_risk, time.perf_counter() - start))
    return *(100 * np.mean(found, axis=0)[:2]), np.max(found, axis=0)[2]


def tables(folder):
    isoperim.ceiling(*table(folder, "White wine"), eps=0.1, effort=0.1, **TABLE_THREAT)  # Compiles.
    lines = []
    for name, margins in CELLS.items():
        for eps, margin in margins.items():
            error, guess, seconds = over_splits(*table(folder, name), eps=eps, **TABLE_THREAT)
            lines.append([name, eps, guess, error, guess - error, margin, seconds])
    headers = ["data", "eps", "commonest label", "certified", "margin", "aim", "seconds"]
    show("Tables", headers, lines)


def small(folder):
    german = isoperim.read(folder / "tables" / "german.csv", label="column21")
    diabetes = datasets.load_diabetes(return_X_y=True)
    sources = {
        "iris": datasets.load_iris(return_X_y=True),
        "wine cultivars": datasets.load_wine(return_X_y=True),
        "diabetes, above the median": (diabetes[0], diabetes[1] > np.median(diabetes[1])),
        "breast cancer": datasets.load_breast_cancer(return_X_y=True),
        "German credit": (german, None),
    }
    lines = []
    for name, source in sources.items():
        auto, linear = (
            over_splits(*source, eps=0.25, method=own, **TABLE_THREAT) for own in ("auto", "linear")
        )
        lines.append([name, auto[1], linear[0], auto[0], auto[2]])
    show("Small tables", ["data", "commonest label", "linear", "auto", "seconds"], lines)


def gaussians(_):
    """The best classifier is linear (Bhagoji, Cullina and Mittal, 2019)."""
    random, lines = np.random.default_rng(0), []
    for width, metric, eps in ((2, "l2", 0.5), (20, "l2", 0.5), (20, "linf", 0.2), (200, "l2", 1)):
        mean = random.normal(size=width)
        mean *= 2 / np.linalg.norm(mean)
        gap = 2 - eps if metric == "l2" else np.linalg.norm(np.maximum(np.abs(mean) - eps, 0))
        signs = random.choice([-1, 1], 110_000)
        rows = random.normal(size=(len(signs), width)) + signs[:, None] * mean
        test = rows[10_000:], signs[10_000:]
        result = isoperim.ceiling(rows[:10_000], signs[:10_000], test=test, metric=metric, eps=eps)
        lines.append([width, metric, eps, 100 * norm.sf(gap), 100 * result.adversarial_risk])
    show("Two Gaussian classes", ["features", "metric", "eps", "optimum", "certified"], lines)


def _on_images(path, metric, eps, method, effort):
    start = time.perf_counter()
    result = isoperim.ceiling(path, metric=metric, eps=eps, method=method, effort=effort)
    return result.method, result.risk, result.adversarial_risk, time.perf_counter() - start


def images(runs, folder):
    lines = []
    for name, *asked in runs:
        (method, risk, certified, spent), peak = in_fresh_process(_on_images, folder / name, *asked)
        figures = [100 * risk, 100 * certified, spent / measured_once(folder), peak]
        lines.append([NAMES[name], *asked, method, *figures])
    headers = ["data", "metric", "eps", "method", "effort", "chosen", "risk", "certified"]
    show("Images", [*headers, "G", "GiB"], lines)


def in_audit(folder):
    from isoperim.commands.audit import limits

    plain, spent, lines = limits.light_ceilings, [], []

    def clocked(*arguments):
        start, curve = time.perf_counter(), plain(*arguments)
        spent.append(time.perf_counter() - start)
        return curve

    digits = isoperim.read(folder / "mnist")
    on_digits = RidgeClassifier().fit(digits.rows[:10_000] / 255, digits.labels[:10_000]), digits
    rows, labels = (own[:10_000] for own in table(folder, "Adult"))
    on_adult = RidgeClassifier().fit(rows, labels), rows, labels
    for name, given, options in (
        ("MNIST", on_digits, {"metric": "linf", "eps": 0.3}),
        ("MNIST", on_digits, {"metric": "l2", "eps": 1.58}),
        ("Adult, 10,000 rows", on_adult, TABLE_THREAT | {"eps": 0.25}),
    ):
        with patch.object(limits, "light_ceilings", clocked):
            result = isoperim.audit(*given, **options)
        figures = result.adversarial_risk, result.ceiling.adversarial_risk, result.avoidable
        cost = spent[-1], spent[-1] / measured_once(folder)
        lines.append([name, options["metric"], options["eps"], *(100 * np.array(figures)), *cost])
    headers = ["data", "metric", "eps", "model", "ceiling", "avoidable", "added seconds", "G"]
    show("Inside an audit of a linear model", headers, lines)


PARTS = {
    "tables": tables,
    "small": small,
    "gaussians": gaussians,
    "images": partial(images, QUICK),
    "audit": in_audit,
    "thorough": partial(images, THOROUGH),
}

if __name__ == "__main__":
    options = parser_for(__doc__, PARTS).parse_args()
    for part in options.only:
        PARTS[part](options.data)
