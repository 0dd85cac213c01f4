"""The data sets, yardsticks and tables that the benchmarks share."""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from tabulate import tabulate

import isoperim

NAMES = {"mnist": "MNIST", "fashion-mnist": "Fashion-MNIST", "cifar10-jpeg": "CIFAR-10 (JPEG copy)"}
RISKS = {"mnist": 0.01, "fashion-mnist": 0.05, "cifar10-jpeg": 0.05}

# Excess in points at each eps. Under l2 on the two MNISTs, these are the balls of Mahloujifar,
# Zhang, Mahmoody and Evans. The others are the half-spaces of Prescott, Zhang and Evans,
# re-implemented and measured on pooled data split in half.
BEST_KNOWN = {
    ("mnist", "linf"): {0.1: 0.16, 0.2: 0.33, 0.3: 0.49, 0.4: 0.68},
    ("fashion-mnist", "linf"): {0.1: 0.64, 0.2: 1.36, 0.3: 2.78},
    ("cifar10-jpeg", "linf"): {2 / 255: 0.30, 4 / 255: 0.56, 8 / 255: 1.18, 16 / 255: 2.45},
    ("mnist", "l2"): {1.58: 1.12, 3.16: 3.13, 4.74: 9.02},
    ("fashion-mnist", "l2"): {1.58: 2.70, 3.16: 11.24, 4.74: 14.89},
    ("cifar10-jpeg", "l2"): {0.2453: 0.33, 0.4905: 0.63, 0.981: 1.24},
}


def parser_for(description, parts=()):
    """Arguments: the data folder, and which of `parts` to run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "data", type=Path, help=f"a folder that holds {', '.join(NAMES)}, tables and networks"
    )
    if parts:
        parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    return parser


def images(dataset):
    return dataset.rows.reshape(-1, *dataset.shape)


def pooled(folder):
    dataset = isoperim.read(folder)
    return np.concatenate([images(dataset), images(dataset.test)])


def curves_for(rows, metric, eps, risk, seeds, **options):
    """One curve for each seed."""
    return [
        isoperim.curve(rows, metric=metric, eps=eps, risk=risk, seed=seed, **options)
        for seed in range(seeds)
    ]


def points(curves, name):
    """The mean over seeds of one attribute, in percentage points, for each eps."""
    return 100 * np.mean([[getattr(result, name) for result in curve] for curve in curves], axis=0)


def timed(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def yardstick(folder):
    """G: the seconds for one blocked float32 product of MNIST's training rows with themselves."""
    rows = isoperim.read(folder / "mnist").rows.astype(np.float32)
    others, out = rows.copy(), np.empty((2000, len(rows)), np.float32)
    starts = range(0, len(rows), len(out))
    return sum(timed(np.matmul, rows[start : start + len(out)], others.T, out) for start in starts)


def in_fresh_process(work, *arguments):
    """`work(*arguments)`, and the peak memory of its process in GiB."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(_with_peak, work, *arguments).result()


def _with_peak(work, *arguments):
    answer, peak = work(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return answer, peak / (2**30 if sys.platform == "darwin" else 2**20)


def show(title, headers, rows):
    print(f"\n{title}\n\n{tabulate(rows, headers, 'github', floatfmt='.2f')}", flush=True)
