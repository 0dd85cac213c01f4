"""The published methods' figures beside ours."""

import numpy as np
from common import BEST_KNOWN, NAMES, RISKS, curves_for, parser_for, points, pooled, show

import isoperim
from isoperim.report.data import radius

# Test risk and test adversarial risk in percent, from Mahloujifar, Zhang, Mahmoody and Evans,
# "Empirically Measuring Concentration" (2019). Their CIFAR-10 is the original, not a JPEG copy.
PUBLISHED = {
    ("mnist", "boxes"): [(1.23, 3.64), (1.11, 5.89), (1.15, 7.24), (1.21, 9.92)],
    ("fashion-mnist", "boxes"): [(5.92, 11.56), (6.00, 14.82), (6.13, 18.87)],
    ("cifar10-jpeg", "boxes"): [(5.72, 8.13), (6.05, 13.66), (5.94, 18.13), (5.28, 28.83)],
    ("mnist", "balls"): [(1.07, 2.19), (1.02, 4.15), (1.07, 10.09)],
    ("fashion-mnist", "balls"): [(5.07, 7.77), (4.99, 16.23), (5.21, 20.10)],
    ("cifar10-jpeg", "balls"): [(5.16, 5.53), (5.14, 5.83), (5.12, 6.56)],
}


def boxes_and_balls(folder):
    rows = []
    for (name, method), figures in PUBLISHED.items():
        metric = "linf" if method == "boxes" else "l2"
        eps = list(BEST_KNOWN[name, metric])
        paper = {"neighbours": 50} if method == "boxes" else {}  # Ranks by density alone.
        curve = isoperim.curve(
            folder / name, metric=metric, eps=eps, risk=RISKS[name], method=method, **paper
        )
        for (risk, adversarial), ours in zip(figures, curve, strict=True):
            excess = adversarial - risk
            allowed = (
                1.25 * excess if "cifar" in name else excess + (0.8 if method == "boxes" else 0.4)
            )
            pairs = (
                f"{risk:.2f}/{adversarial:.2f}",
                f"{100 * ours.risk:.2f}/{100 * ours.adversarial_risk:.2f}",
            )
            rows.append(
                [NAMES[name], method, radius(ours.eps), *pairs, excess, 100 * ours.excess, allowed]
            )
    headers = ["data", "method", "eps", "published", "ours", "published excess", "ours", "allowed"]
    show("Risk/adversarial risk in percent, on each data set's own split", headers, rows)


def halfspaces(folder):
    rows = []
    for (name, metric), known in BEST_KNOWN.items():
        if metric == "linf" or "cifar" in name:
            curves = curves_for(
                pooled(folder / name), metric, list(known), RISKS[name], 3, method="halfspace"
            )
            for (eps, best), ours in zip(known.items(), points(curves, "excess"), strict=True):
                rows.append([NAMES[name], metric, radius(eps), best, ours, ours / best])
    headers = ["data", "metric", "eps", "known excess", "ours", "ratio"]
    show("Half-spaces, on pooled data split in half, mean of three seeds", headers, rows)
    print(f"\nMean ratio: {np.mean([row[-1] for row in rows]):.2f}")


if __name__ == "__main__":
    parts = {"published": boxes_and_balls, "halfspaces": halfspaces}
    options = parser_for(__doc__, parts).parse_args()
    for part in options.only:
        parts[part](options.data)
