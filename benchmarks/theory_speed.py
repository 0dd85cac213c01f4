"""Closed forms against the SciPy and NumPy calls inside them, and `isoperim bound` end to end.

python benchmarks/theory_speed.py
"""

import subprocess
import sys
import timeit
from functools import partial

import numpy as np
from scipy.special import betainc, betaincinv, log_ndtr, ndtr, ndtri
from tabulate import tabulate

from isoperim import theory

POINTS = 1_000_000
COMMANDS = [
    "gaussian --dim 784 --risk 0.01 --eps 1 --json",
    "sphere --dim 1e6 --risk 1e-12",
    "hypercube --dim 1e6 --label-masses 0.1,0.2,0.3,0.4",
    "poisoning --train-size 1e6 --probability 1e-12 --target-probability 0.99",
]


def seconds(*works, repeat=5):
    """The best time of each piece of work. They take turns, so that drift hits all alike."""
    return np.min(
        [[timeit.timeit(work, number=1) for work in works] for _ in range(repeat)], axis=0
    )


def closed_forms():
    random = np.random.default_rng(0)
    risk, target = random.uniform(0, 0.2, POINTS), random.uniform(0.2, 1, POINTS)
    eps, changes = random.uniform(0, 1, POINTS), random.uniform(0, 40, POINTS)
    gaussian, reach = theory.Gaussian(784), {"risk": risk, "eps": eps}

    def cap(shape=4.5):
        angle = 2 * np.arcsin(np.sqrt(betaincinv(shape, shape, risk)))
        return betainc(shape, shape, np.sin((angle + eps) / 2) ** 2)

    def product():
        past_mean = np.maximum(np.floor(changes) + 1 - np.sqrt(-50 * np.log(risk)), 0)
        return np.maximum(risk, -np.expm1(past_mean**2 / -50))

    def gaussian_robustness():
        low, high = ndtri(risk), ndtri(target)
        densities = (np.exp(-(low**2) / 2) - np.exp(-(high**2) / 2)) / np.sqrt(2 * np.pi)
        return densities - low * (target - risk)

    cases = {
        "Gaussian adversarial_risk": (
            lambda: theory.adversarial_risk(gaussian, **reach),
            lambda: ndtr(ndtri(risk) + eps),
        ),
        "Gaussian log_robust_accuracy": (
            lambda: theory.log_robust_accuracy(gaussian, **reach),
            lambda: log_ndtr(-ndtri(risk) - eps),
        ),
        "Gaussian budget": (
            lambda: theory.budget(gaussian, risk=risk, target_risk=target),
            lambda: ndtri(target) - ndtri(risk),
        ),
        "Gaussian tolerable_risk": (
            lambda: theory.tolerable_risk(gaussian, eps=eps, target_risk=target),
            lambda: ndtr(ndtri(target) - eps),
        ),
        "Gaussian robustness": (
            lambda: theory.robustness(gaussian, risk=risk, target_error=target),
            gaussian_robustness,
        ),
        "Cube adversarial_risk": (
            lambda: theory.adversarial_risk(theory.Cube(784), **reach),
            lambda: ndtr(ndtri(risk) + np.sqrt(2 * np.pi) * eps),
        ),
        "Product adversarial_risk": (
            lambda: theory.adversarial_risk(theory.Product(100), risk=risk, eps=changes),
            product,
        ),
        "poisoning_budget": (
            lambda: theory.poisoning_budget(100, probability=risk, target_probability=target),
            lambda: np.ceil(np.sqrt(-50 * np.log(risk)) + np.sqrt(-50 * np.log1p(-target))) - 1,
        ),
        "Sphere adversarial_risk": (
            lambda: theory.adversarial_risk(theory.Sphere(10, metric="geodesic"), **reach),
            cap,
        ),
    }
    for name, pair in cases.items():
        ours, bare = seconds(*pair, repeat=2 if "Sphere" in name else 7)
        yield name, ours, bare, ours / bare


def commands():
    python = partial(subprocess.run, check=True, capture_output=True)
    for line in COMMANDS:
        ours, bare = seconds(
            partial(python, [sys.executable, "-m", "isoperim", "bound", *line.split()]),
            partial(python, [sys.executable, "-c", "import scipy.special"]),
            repeat=3,
        )
        yield line, ours, bare, ours / bare


if __name__ == "__main__":
    print(tabulate(closed_forms(), ["1e6 points", "s", "bare formula", "ratio"], floatfmt=".3f"))
    print()
    print(tabulate(commands(), ["isoperim bound", "s", "import SciPy", "ratio"], floatfmt=".3f"))
