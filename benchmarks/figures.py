"""Draw the docs' plots of `measure` against the theory, into docs/images."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import isoperim
from isoperim import theory
from isoperim.report.plots.style import BLUE, GREEN, ORANGE, RED, finish

IMAGES = Path(__file__).parents[1] / "docs" / "images"
RISK = 0.05
SEEDS = range(4)


def convergence():
    figure = Figure((11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    counts = [300, 1000, 3000, 10_000, 30_000, 100_000]

    def gaps(space, metric, eps, settings):
        exact = float(theory.adversarial_risk(space, risk=RISK, eps=eps))
        return [
            np.mean(
                [
                    isoperim.measure(
                        space.sample(count, seed=seed), metric=metric, eps=eps, risk=RISK, **options
                    ).adversarial_risk
                    - exact
                    for seed in SEEDS
                ]
            )
            * 100
            for count, options in zip(counts, settings, strict=True)
        ]

    spread = np.diag(np.linspace(0.5, 1.5, 20))
    correlated = spread @ (0.5 * np.eye(20) + 0.5) @ spread
    for metric, colour in (("l2", BLUE), ("linf", RED)):
        for name, covariance, style in (
            ("spherical", np.eye(20), "o-"),
            ("correlated", correlated, "s--"),
        ):
            space = theory.Gaussian(covariance=covariance, metric=metric)
            heights = gaps(space, metric, 0.5, [{"effort": 0.2}] * len(counts))
            left.plot(counts, heights, style, color=colour, label=f"{metric}, {name}")
    left.set_title("auto, on Gaussians in 20 dimensions")

    shapes = [round(count**0.25) for count in counts]
    for name, fixed, colour in (
        ("by default", {}, GREEN),
        ("ranked by density alone", {"neighbours": 50}, ORANGE),
    ):
        settings = [
            {"method": "boxes", "shapes": count, "effort": 0.25, **fixed} for count in shapes
        ]
        heights = gaps(theory.Gaussian(2, metric="linf"), "linf", 0.5, settings)
        right.plot(counts, heights, "o-", color=colour, label=name)
    right.set_title("T boxes on $T^4$ rows of a spherical Gaussian in 2 dimensions")
    for ax in (left, right):
        ax.axhline(0, color="black", linewidth=1)
        ax.set_xscale("log")
        finish(ax, "rows", "estimate less the exact value, in points", fractions=False)
    figure.savefig(IMAGES / "convergence.png", dpi=100)


def beside_the_theorems():
    cases = [
        ("Gaussian", theory.Gaussian(30), "l2", np.linspace(0.5, 2.5, 5)),
        ("sphere", theory.Sphere(30), "l2", np.linspace(0.1, 0.5, 5)),
        ("ball", theory.Ball(30), "l2", np.linspace(0.1, 0.5, 5)),
        ("cube", theory.Cube(30), "l2", np.linspace(0.15, 0.75, 5)),
        ("cube", theory.Cube(30, metric="linf"), "linf", np.linspace(0.1, 0.5, 5)),
        ("rotations", theory.Rotations(6), "l2", np.linspace(0.2, 1, 5)),
        ("hypercube", theory.Hypercube(60), "l0", [2, 4, 6, 8, 10]),
        ("permutations", theory.Permutations(12), "l0", [2, 4, 6, 8, 10]),
    ]
    figure = Figure((12, 6), layout="constrained")
    for ax, (name, space, metric, eps) in zip(figure.subplots(2, 4).flat, cases, strict=True):
        curve = isoperim.curve(space.sample(20_000), metric=metric, eps=eps, risk=RISK, effort=0.2)
        floor = theory.adversarial_risk(space, risk=RISK, eps=eps)
        ax.plot(
            eps,
            floor.value,
            color=GREEN,
            label="theorem: exact" if floor.exact else "theorem: at least",
        )
        ax.plot(eps, [r.upper_bound for r in curve], "v", color=BLUE, label="measure: at most")
        ax.set_title(name)
        finish(ax, f"eps ({metric})", "adversarial risk")
    figure.savefig(IMAGES / "theorems.png", dpi=90)


if __name__ == "__main__":
    IMAGES.mkdir(exist_ok=True)
    beside_the_theorems()
    convergence()
