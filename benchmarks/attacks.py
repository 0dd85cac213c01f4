"""`audit`'s searches beside the Adversarial Robustness Toolbox (ART) at its defaults, on MNIST.

Usage: python benchmarks/attacks.py MNIST_FOLDER [--size 1] [--only cnn,forest,mlp,fixed,robust]
"""

import argparse
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from art.attacks import evasion
from art.estimators.classification import PyTorchClassifier, SklearnClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from tabulate import tabulate

import isoperim

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from networks import trained_network

ORDERS = {"l2": 2, "linf": np.inf}


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def wrapped(model):
    if isinstance(model, torch.nn.Module):
        loss = torch.nn.CrossEntropyLoss()
        return PyTorchClassifier(model, loss, (1, 28, 28), 10, clip_values=(0, 1))
    return SklearnClassifier(model, clip_values=(0, 1))


def both(model, attack, metric, eps, images, labels):
    """Our distances and seconds, then ART's. An example that is no error is infinitely far."""
    audit = partial(isoperim.audit, model, metric=metric, eps=eps, limits=False)
    audit(images[:2], labels[:2], effort=0.01)  # Imports and compiled kernels load here.
    ours, our_time = timed(lambda: audit(images, labels))
    target = wrapped(model)
    rows = (images / np.float32(255)).reshape(-1, *target.input_shape)
    right = target.predict(rows).argmax(axis=1) == labels
    examples, their_time = timed(lambda: attack(target, verbose=False).generate(rows[right]))
    lengths = np.linalg.norm((examples - rows[right]).reshape(right.sum(), -1), ORDERS[metric], 1)
    theirs = np.zeros(len(rows))
    theirs[right] = np.where(target.predict(examples).argmax(1) != labels[right], lengths, np.inf)
    return ours.distances, our_time, theirs, their_time


def cases(data, parts):
    """Lines of (name, model, ART's attack, metric, a fixed eps or None, rows)."""
    images, labels = data.rows[:20_000], data.labels[:20_000]
    if parts & {"cnn", "fixed"}:
        plain = trained_network(images, labels, epochs=2)
    if "cnn" in parts:
        yield "CNN", plain, partial(evasion.DeepFool), "l2", None, 100
        yield "CNN", plain, partial(evasion.CarliniL2Method), "l2", None, 4
    estimators = {
        "forest": (RandomForestClassifier(random_state=0), 4),
        "mlp": (MLPClassifier(max_iter=20, random_state=0), 12),
    }
    for name in sorted(parts & estimators.keys()):
        model, count = estimators[name]
        model.fit(images[:10_000] / 255, labels[:10_000])
        for metric, order in ORDERS.items():
            yield name, model, partial(evasion.HopSkipJump, norm=order), metric, None, count
    fixed = partial(partial, evasion.AutoProjectedGradientDescent)
    if "fixed" in parts:
        yield "CNN", plain, fixed(eps=0.1), "linf", 0.1, 400
    if "robust" in parts:
        robust = trained_network(data.rows, data.labels, epochs=1, eps=0.3)
        yield "robust CNN", robust, fixed(eps=0.3), "linf", 0.3, 400


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", help="a folder with MNIST's IDX files")
    parser.add_argument("--size", type=float, default=1, help="a multiplier on the counts of rows")
    parser.add_argument("--only", default="cnn,forest,mlp,fixed,robust")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    data, lines = isoperim.read(options.mnist), []
    for name, model, attack, metric, eps, count in cases(data, set(options.only.split(","))):
        count = max(2, round(count * options.size))
        images, labels = data.test.rows[:count].reshape(-1, 28, 28), data.test.labels[:count]
        ours, our_time, theirs, their_time = both(model, attack, metric, eps or 0, images, labels)
        # ART's examples may overshoot eps by rounding; they are given the benefit of that.
        figures = (
            [
                f"risk at {eps}",
                f"{np.mean(ours <= eps):.2%}",
                f"{np.mean(theirs <= eps + 1e-6):.2%}",
            ]
            if eps
            else ["median distance", f"{np.median(ours):.4g}", f"{np.median(theirs):.4g}"]
        )
        times = [f"{our_time:.1f}", f"{their_time:.1f}", f"{our_time / their_time:.2f}"]
        lines.append([name, attack.func.__name__, metric, count, *figures, *times])
        print(*lines[-1], file=sys.stderr)
    headers = ["model", "ART's attack", "metric", "rows", "figure", "ours", "ART's"]
    headers += ["our seconds", "ART's seconds", "time ratio"]
    print(tabulate(lines, headers, tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
