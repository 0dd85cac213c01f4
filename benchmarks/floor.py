"""`floor`: its two bounds, its time on images and on a tall table, and its cross-entropy."""

import time

import numpy as np
from common import images, in_fresh_process, parser_for, show, timed, yardstick
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import isoperim

CASES = [
    ("l2", [2.5, 3, 3.5, 4]),
    ("l2", [4]),
    ("l2", np.linspace(0.3, 3, 10)),
    ("linf", np.linspace(0.04, 0.49, 10)),
    ("linf", [0.5]),
]


def _on_mnist(folder, metric, eps):
    data = isoperim.read(folder / "mnist")
    isoperim.floor(images(data)[:2000], data.labels[:2000], metric=metric, eps=eps)  # Compiles.
    start, curve = time.perf_counter(), isoperim.floor(data, metric=metric, eps=eps)
    bounds = [f"{one.eps:g}: {one.loss:.2%} to {one.achievable_loss:.2%}" for one in curve]
    return "; ".join(bounds[-4:]), time.perf_counter() - start


def mnist(folder):
    lines, unit = [], yardstick(folder)
    for metric, eps in CASES:
        (bounds, seconds), peak = in_fresh_process(_on_mnist, folder, metric, eps)
        lines.append([metric, len(eps), seconds / unit, peak, bounds])
    show(f"MNIST (G: {unit:.1f} s)", ["metric", "radii", "G", "GiB", "bounds"], lines)


def _tall_table():
    random = np.random.default_rng(0)
    rows = random.normal(size=(1_000_000, 8))
    return rows, rows[:, 0] + random.normal(size=len(rows)) > 0


def _on_tall_table():
    rows, labels = _tall_table()
    isoperim.floor(rows[:40_000], labels[:40_000], metric="l2", eps=0.3)  # Compiles.
    start = time.perf_counter()
    return isoperim.floor(rows, labels, metric="l2", eps=0.3).conflicts, time.perf_counter() - start


def tall(_):
    (conflicts, seconds), peak = in_fresh_process(_on_tall_table)
    rows, labels = _tall_table()
    tree, start = KDTree(rows), time.perf_counter()
    pairs, theirs = tree.query_pairs(0.6, output_type="ndarray"), time.perf_counter() - start
    counts = conflicts, np.count_nonzero(np.diff(labels[pairs]))
    headers = ["conflicts", "the k-d tree's", "seconds", "times as fast", "GiB"]
    show("1,000,000 rows of 8 values", headers, [[*counts, seconds, theirs / seconds, peak]])


def two_digits(folder):
    data = isoperim.read(folder / "mnist")
    threes, sevens = (np.flatnonzero(data.labels == digit) for digit in (3, 7))

    def ours(count):
        chosen = np.r_[threes[:count], sevens[:count]]
        return isoperim.floor(images(data)[chosen], data.labels[chosen], metric="l2", eps=3.8)

    def with_scipy(count):
        distances = cdist(data.rows[threes[:count]] / 255, data.rows[sevens[:count]] / 255)
        return maximum_bipartite_matching(csr_array(distances <= 7.6))

    known = ours(2000)
    print(f"\n2,000 threes and sevens: {known.conflicts:,} conflicts, {len(known.pairs)} matched")
    print(
        f"5,000 of each: {timed(with_scipy, 5000) / timed(ours, 5000):.1f} times as fast as SciPy"
    )
    print(f"Their cross-entropy: {known.log_loss:.6f} nats")
    spent = timed(lambda: ours(None).log_loss) / yardstick(folder)
    print(f"All threes and sevens, with their cross-entropy: {spent:.3f} G")
    separation = isoperim.floor(data, metric="linf", eps=0).separation
    print(f"Least l_inf distance between classes: {2 * 255 * separation:g}/255")


PARTS = {"mnist": mnist, "tall": tall, "digits": two_digits}

if __name__ == "__main__":
    options = parser_for(__doc__, PARTS).parse_args()
    for part in options.only:
        PARTS[part](options.data)
