"""`audit`'s proofs for tree ensembles, beside Veritas and an integer program."""

import json
import os
import time
from functools import cache, partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import veritas
import xgboost
from common import parser_for, show
from integer_program import IntegerProgram
from sklearn.ensemble import RandomForestClassifier

import isoperim
from isoperim.proofs.trees.solver import TreeSolver

WINE, MAMMOGRAPHY, PAIR, DIGITS = "White wine", "Mammography", "MNIST, 2 against 6", "MNIST"
MODELS = {
    "100 trees of depth 6": xgboost.XGBClassifier,
    "500 trees of depth 8": partial(
        xgboost.XGBClassifier, n_estimators=500, max_depth=8, learning_rate=0.1
    ),
    "random forest": partial(RandomForestClassifier, random_state=0),
}
USUAL, LARGE, FOREST = MODELS
ORDERS = {"l2": 2, "l1": 1, "l0": 0}


@cache
def split(folder, name):
    """Tables in standard deviations, pixels on [0, 1], and 70% of the rows for training."""
    if name in (WINE, MAMMOGRAPHY):
        file = folder / "tables" / ("winequality-white.csv" if name == WINE else "mammography.csv")
        rows = pd.read_csv(file, header=None).drop_duplicates()
        labels = rows.pop(rows.columns[-1])
        rows, labels = (
            ((rows - rows.mean()) / rows.std()).to_numpy(),
            (labels >= 6 if name == WINE else labels == "'1'").to_numpy(int),
        )
    else:
        data = isoperim.read(folder / "mnist")
        kept = np.isin(data.labels, [2, 6]) if name == PAIR else slice(10_000)
        rows, labels = data.rows[kept] / 255, np.unique(data.labels[kept], return_inverse=True)[1]
    parts = np.split(np.random.default_rng(0).permutation(len(rows)), [len(rows) * 7 // 10])
    return [(rows[part], labels[part]) for part in parts]


@cache
def fitted(folder, name, kind):
    return MODELS[kind]().fit(*split(folder, name)[0])


def audited(folder, name, kind, metric, eps, count):
    """The result, and the seconds of its search and of the whole audit."""
    model, (rows, labels), spent = fitted(folder, name, kind), split(folder, name)[1], []
    audit = partial(isoperim.audit, model, metric=metric, eps=eps, limits=False)
    audit(rows[:2], labels[:2])  # Kernels load here.
    plain = TreeSolver.search

    def search(*arguments):
        start, answers = time.perf_counter(), plain(*arguments)
        spent.append(time.perf_counter() - start)
        return answers

    with patch.object(TreeSolver, "search", search):
        start, result = time.perf_counter(), audit(rows[:count], labels[:count])
    return result, sum(spent), time.perf_counter() - start


def veritas_wins(trees, box):
    """With the settings of Veritas's own robustness search."""
    config = veritas.Config(veritas.HeuristicType.MAX_OUTPUT)
    config.ignore_state_when_worse_than, config.stop_when_num_solutions_exceeds = 0.0, 1
    config.max_focal_size, config.focal_eps = 1000, 0.2
    search = config.get_search(trees, box)
    while search.steps(100) == veritas.StopReason.NONE:
        pass
    return search.num_solutions() and search.get_solution(0).output >= 0


def convert_to_veritas(model, rows):
    """Veritas reads leaves from `base_weights`, which XGBoost 3.5 stores without the learning rate.

    The leaf values that XGBoost predicts with are in `split_conditions`.
    """
    document = json.loads(model.get_booster().save_raw("json"))
    for tree in document["learner"]["gradient_booster"]["model"]["trees"]:
        tree["base_weights"] = tree["split_conditions"]
    booster = xgboost.Booster(model_file=bytearray(json.dumps(document), "utf-8"))
    trees = veritas.get_addtree(booster, silent=True)
    margins = trees.eval(np.float32(rows).astype(float)).ravel()
    np.testing.assert_allclose(margins, model.predict(rows, output_margin=True), atol=1e-4)
    return trees


def by_veritas(model, rows):
    """Exact l_inf distances, by doubling and then bisecting over the distances to the cuts."""
    trees = convert_to_veritas(model, rows)
    signed, cuts, found = (trees, trees.negate_leaf_values()), trees.get_splits(), []
    start = time.perf_counter()
    for row, answer in zip(np.float32(rows).astype(float), model.predict(rows), strict=True):
        radii = np.unique(
            np.concatenate([np.abs(own - row[n]) for n, own in cuts.items()]).round(6)
        )
        low, high = 0, len(radii)
        while low < high:
            middle = min((low + high) // 2, 2 * low + 8)
            reach = radii[middle] + 1e-6
            box = {n: veritas.Interval(row[n] - reach, row[n] + reach) for n in cuts}
            low, high = (low, middle) if veritas_wins(signed[answer], box) else (middle + 1, high)
        found.append(np.r_[radii, np.inf][low])
    return np.array(found), time.perf_counter() - start


def beside_veritas(folder, count=60):
    lines = []
    for name, eps in {WINE: 0.1, MAMMOGRAPHY: 0.25, PAIR: 0.05}.items():
        with patch.dict(os.environ, ISOPERIM_THREADS="1"):
            alone = audited(folder, name, USUAL, "linf", eps, count)[1]
        result, search, whole = audited(folder, name, USUAL, "linf", eps, count)
        truth, seconds = by_veritas(fitted(folder, name, USUAL), split(folder, name)[1][0][:count])
        found = result.prediction_change
        agree = np.isclose(found.distances, truth, rtol=1e-4, atol=1e-5).sum()
        lines.append([name, found.exact.sum(), agree, seconds / search, seconds / alone, whole])
    headers = ["data", "exact", "as Veritas", "times as fast", "on one thread", "whole audit, s"]
    show(f"linf, {USUAL}, {count} rows", headers, lines)


def harder(folder, count=200):
    cases = [
        (name, kind, eps)
        for kind in (LARGE, FOREST)
        for name, eps in ((WINE, 0.1), (MAMMOGRAPHY, 0.25), (PAIR, 0.05))
    ]
    lines = []
    for name, kind, eps in [*cases, (DIGITS, USUAL, 0.01), (DIGITS, FOREST, 0.01)]:
        result, _, seconds = audited(folder, name, kind, "linf", eps, count)
        settled = 1 - (result.certified_risk - result.adversarial_risk)
        shares = 100 * np.array([result.adversarial_risk, settled, result.errors.exact.mean()])
        lines.append([name, kind, eps, *shares, seconds])
    show(
        f"linf, {count} rows", ["data", "model", "eps", "at least", "settled", "exact", "s"], lines
    )


def beside_highs(folder, count=200, solved=3, limit=60):
    lines = []
    for name in (WINE, MAMMOGRAPHY):
        model, rows = fitted(folder, name, USUAL), split(folder, name)[1][0][:solved]
        program = IntegerProgram(model)
        for metric, order in ORDERS.items():
            result, _, seconds = audited(folder, name, USUAL, metric, 0.25 if order else 1, count)
            found, start = result.prediction_change, time.perf_counter()
            truth = [
                program.distance(*own, order, limit)
                for own in zip(rows, model.predict(rows), strict=True)
            ]
            ratio = (time.perf_counter() - start) / solved / (seconds / count)
            agree = np.isclose(found.distances[:solved], truth, rtol=1e-3, atol=1e-4).sum()
            lines.append(
                [
                    name,
                    metric,
                    100 * found.exact.mean(),
                    f"{agree} of {np.isfinite(truth).sum()}",
                    ratio,
                ]
            )
    show(
        f"{USUAL}, {count} rows",
        ["data", "metric", "exact", "as HiGHS", "times as fast a row"],
        lines,
    )


PARTS = {"veritas": beside_veritas, "harder": harder, "highs": beside_highs}

if __name__ == "__main__":
    options = parser_for(__doc__, PARTS).parse_args()
    for part in options.only:
        PARTS[part](options.data)
