"""Published models' error rates beside the limits that their data sets.

Usage: python examples/published.py [--mnist FOLDER] [--cifar FOLDER]

The first three lines of MODELS are as quoted by Mahloujifar, Zhang, Mahmoody and Evans,
"Empirically Measuring Concentration" (2019). The last two led RobustBench in March 2025.
"""

import argparse

from tabulate import tabulate

import isoperim

MODELS = [
    # Data, authors, metric, eps, error, and error under attack.
    ("mnist", "Madry et al.", "linf", 0.3, 0.0120, 0.1070),
    ("mnist", "Schott et al.", "l2", 1.5, 0.0100, 0.2000),
    ("cifar", "Madry et al.", "linf", 8 / 255, 0.1270, 0.5296),
    ("cifar", "Bartoldson et al.", "linf", 8 / 255, 0.0632, 0.2629),
    ("cifar", "Wang et al.", "l2", 0.5, 0.0446, 0.1503),
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--mnist", help="a folder with MNIST, test split included")
parser.add_argument("--cifar", help="a folder with CIFAR-10, test split included")
folders = {name: path for name, path in vars(parser.parse_args()).items() if path}
if not folders:
    parser.error("give --mnist, --cifar or both")

data, lines = {name: isoperim.read(path) for name, path in folders.items()}, []
for name, authors, metric, eps, risk, attacked in MODELS:
    if name in data:
        result = isoperim.compare(
            data[name], metric=metric, eps=eps, risk=risk, adversarial_risk=attacked
        )
        limits = result.measure.adversarial_risk, result.measure.upper_bound, result.floor.loss
        shares = risk, attacked, *limits, result.explained_by_geometry
        lines.append([name, authors, f"{metric} {eps:.3g}", *(f"{share:.2%}" for share in shares)])

headers = ["data", "model", "threat", "error", "under attack", "geometry: at most", "95% bound"]
print(tabulate(lines, [*headers, "labels: at least", "explained: at most"], tablefmt="github"))
