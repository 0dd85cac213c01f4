"""Time and memory of `measure`, as ratios to yardsticks from the same run."""

from functools import cache

import numpy as np
from common import (
    BEST_KNOWN,
    NAMES,
    RISKS,
    images,
    in_fresh_process,
    parser_for,
    pooled,
    show,
    timed,
    yardstick,
)

import isoperim
from isoperim.geometry.neighbours import kth_neighbour_distances

FAISS_QUERIES = 2000
product_seconds = cache(yardstick)


@cache
def faiss_seconds(folder):
    """Exact l1 search for all of MNIST's training rows, scaled up from a sample of queries."""
    import faiss

    rows = isoperim.read(folder / "mnist").rows.astype(np.float32)
    index = faiss.IndexFlat(rows.shape[1], faiss.METRIC_L1)
    index.add(rows)
    return timed(index.search, rows[:FAISS_QUERIES], 51) * len(rows) / FAISS_QUERIES


def neighbours(folder):
    rows, table = isoperim.read(folder / "mnist").rows, []
    for values in (rows, rows.astype(np.float32)):
        kth_neighbour_distances(values[:1000], 50)
        seconds = timed(kth_neighbour_distances, values, 50)
        table.append([values.dtype.name, seconds, faiss_seconds(folder) / seconds])
    title = f"l1 distance to the 50th neighbour (FAISS: {faiss_seconds(folder):.0f} s)"
    show(title, ["rows", "seconds", "times as fast as FAISS"], table)


def _curve_seconds(folder, pool, options):
    """Timed after a small run, so that compilation is left out."""
    data = pooled(folder) if pool else isoperim.read(folder)
    small = (data if pool else images(data))[:1000]
    isoperim.curve(small, effort=0.1, **options)
    return timed(isoperim.curve, data, **options)


def published_methods(folder):
    table = []
    for name in ("mnist", "cifar10-jpeg"):
        for method, metric, more in (
            ("boxes", "linf", {}),
            ("balls", "l2", {"shapes": 20}),
            ("halfspace", "linf", {}),
            ("halfspace", "l2", {}),
        ):
            eps = list(BEST_KNOWN[name, metric])[-2]
            options = {"method": method, "metric": metric, "eps": eps, "risk": RISKS[name], **more}
            seconds, peak = in_fresh_process(_curve_seconds, folder / name, False, options)
            ratios = seconds / product_seconds(folder), seconds / faiss_seconds(folder)
            table.append(
                [NAMES[name], method, metric, seconds, *(f"{r:.3f}" for r in ratios), peak]
            )
    headers = ["data", "method", "metric", "seconds", "G", "of FAISS's one step", "GiB"]
    show(f"The published methods (G: {product_seconds(folder):.1f} s)", headers, table)


def auto_speed(folder):
    table, unit = [], product_seconds(folder)
    for (name, metric), known in BEST_KNOWN.items():
        if name != "fashion-mnist":
            (one, _), (every, peak) = (
                in_fresh_process(
                    _curve_seconds,
                    folder / name,
                    True,
                    {"metric": metric, "eps": eps, "risk": RISKS[name]},
                )
                for eps in (max(known), list(known))
            )
            table.append(
                [NAMES[name], metric, one / unit, (every - one) / (len(known) - 1) / unit, peak]
            )
    headers = ["data", "metric", "one cell, G", "each further eps, G", "GiB"]
    show(f"auto, on pooled data split in half (G: {unit:.1f} s)", headers, table)


if __name__ == "__main__":
    parts = {
        "neighbours": neighbours,
        "published": published_methods,
        "auto": auto_speed,
    }
    options = parser_for(__doc__, parts).parse_args()
    for part in options.only:
        parts[part](options.data)
