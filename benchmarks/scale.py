"""`measure` on data past memory: time against G, and private memory. Linux only."""

import re
import tempfile
import threading
from pathlib import Path

import numpy as np
from common import in_fresh_process, parser_for, show, timed
from speed import product_seconds

import isoperim
from isoperim.commands.measure.witnesses.halfspace import Halfspace
from isoperim.commands.measure.witnesses.methods import METHODS
from isoperim.geometry.metrics import METRICS
from isoperim.support.threads import blocks, serial_blas

EMBEDDING_EPS = {"l2": 2, "linf": 0.2, "l1": 30, "l0": 10}
GROWTH_ROWS = (3000, 30_000, 300_000, 3_000_000)
IMAGE_EPS = {"l2": 3, "linf": 4 / 255}


def write(path, shape, dtype):
    """Clusters in a few latent directions, plus noise. Bytes are centred on grey."""
    random, width = np.random.default_rng(0), int(np.prod(shape[1:]))
    mixing = random.standard_normal((16, width), np.float32) / 5
    clusters = random.standard_normal((100, 16), np.float32)
    noise = random.standard_normal(1 << 24, np.float32) / 2
    rows = np.lib.format.open_memmap(path, "w+", dtype, shape).reshape(shape[0], -1)
    for part in blocks(len(rows), (1 << 22) // width):
        count, start = part.stop - part.start, random.integers(len(noise) // 2)
        latent = (
            random.choice(clusters, count) + random.standard_normal((count, 16), np.float32) / 2
        )
        block = latent @ mixing + noise[start : start + count * width].reshape(count, width)
        rows[part] = np.clip(128 + 40 * block, 0, 255) if dtype == np.uint8 else block
    return path


def private_gib():
    """Resident memory that no file backs."""
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20


def watched(path, options):
    done, peaks = threading.Event(), [0]

    def watch():
        while not done.wait(0.02):
            peaks[0] = max(peaks[0], private_gib())

    threading.Thread(target=watch, daemon=True).start()
    seconds = timed(isoperim.measure, path, risk=0.05, **options)
    done.set()
    return seconds, peaks[0]


def whole_runs(name, path, radii, unit):
    table = []
    for metric in ("l2", "linf"):
        seconds, peak = in_fresh_process(watched, path, {"metric": metric, "eps": radii[metric]})[0]
        table.append([metric, seconds, seconds / unit, peak])
    show(f"{name} (G: {unit:.1f} s)", ["metric", "seconds", "G", "private GiB"], table)


def embeddings(folder, scratch):
    path = write(scratch / "rows.npy", (1_000_000, 768), np.float32)
    whole_runs("1,000,000 x 768 float32", path, EMBEDDING_EPS, product_seconds(folder))
    rows = np.load(path, mmap_mode="r")
    normal = np.random.default_rng(0).standard_normal(768)
    with serial_blas():
        scoring = min(
            timed(Halfspace(normal / METRICS["l2"].length(normal)).scores, rows) for _ in range(3)
        )
    plain = min(timed(np.sum, rows) for _ in range(3))
    print(f"\nScoring with a half-space runs at {plain / scoring:.2f} of the speed of np.sum.")


def images(folder, scratch):
    path = write(scratch / "rows.npy", (20_000, 224, 224, 3), np.uint8)
    whole_runs("20,000 x 150,528 bytes", path, IMAGE_EPS, product_seconds(folder))
    rows = np.load(path, mmap_mode="r")
    options = {"metric": "l2", "eps": 3, "risk": 0.05, "method": "quadric", "effort": 0.1}
    few, many = (
        timed(isoperim.measure, rows[:1000], test=rows[n:], **options) for n in (19_000, 1000)
    )
    print(f"\nEach further held-out row takes {(many - few) / 18:.2f} ms to survey and score.")


def growth(folder, scratch):
    rows = np.load(write(scratch / "rows.npy", (GROWTH_ROWS[-1], 96), np.float32), mmap_mode="r")
    table = []
    for name, method in METHODS.items():
        if (metric := method.metrics[0]) not in EMBEDDING_EPS:
            continue
        options = {"metric": metric, "eps": EMBEDDING_EPS[metric] / 2, "risk": 0.05, "method": name}
        isoperim.measure(rows[:1000], effort=0.1, **options)
        used = [count for count in GROWTH_ROWS if count // 2 <= method.most_rows(rows.shape[1])]
        seconds = np.array([timed(isoperim.measure, rows[:count], **options) for count in used])
        table.append([name, max(seconds[1:] / seconds[:-1]), *seconds])
    headers = ["method", "worst ratio", *(f"{count:,} rows" for count in GROWTH_ROWS)]
    show("Seconds on rows of 96 floats, at the sizes where auto uses each method", headers, table)


if __name__ == "__main__":
    parts = {"embeddings": embeddings, "images": images, "growth": growth}
    options = parser_for(__doc__, parts).parse_args()
    for part in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](options.data, Path(scratch))
