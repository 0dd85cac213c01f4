"""Train a plain and an adversarially trained network on MNIST, and audit both.

Usage: python examples/mnist.py MNIST_FOLDER [--epochs 2] [--sample 1000]

Writes plain.html and robust.html to the current folder.
"""

import argparse

from networks import trained_network

import isoperim

RADII = [0.1, 0.2, 0.3]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("mnist", help="a folder with MNIST's IDX files")
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--sample", type=int, default=1000, help="how many test rows to attack")
options = parser.parse_args()

data = isoperim.read(options.mnist)
for name, training_eps in {"plain": 0, "robust": RADII[-1]}.items():
    network = trained_network(data.rows, data.labels, options.epochs, training_eps)
    result = isoperim.audit(
        network, data, metric="linf", eps=RADII, sample=options.sample, show_rows=True
    )
    result.report(f"{name}.html")
    print(f"== The {name} network ==\n\n{result}\n", flush=True)
