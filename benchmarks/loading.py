"""How long `read` takes, as a ratio to the underlying library's own call on the same file.

    python benchmarks/loading.py MNIST_FOLDER IMAGE_FOLDER [CASE ...]

MNIST_FOLDER holds the four gzipped IDX files. IMAGE_FOLDER holds class folders of 32 by 32 colour
images, such as CIFAR-10's. The other formats are written from those two. It needs the dev extra.
"""

import argparse
import gzip
import pickle
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pandas as pd
from PIL import Image
from python_calamine import CalamineWorkbook
from scipy.io import loadmat, savemat

from isoperim.data.readers import read

ROUNDS = 5


class Cases:
    """Each case writes its file and returns its path, the library's own call, and the step from
    that call's answer to one array of rows."""

    def __init__(self, mnist, images, scratch):
        self.mnist, self.images, self.scratch = mnist, images, scratch

    def idx(self):
        files = sorted(self.mnist.glob("*ubyte.gz"))
        return self.mnist, lambda _: [gzip.decompress(file.read_bytes()) for file in files], None

    def npy(self):
        path = self.scratch / "floats.npy"
        np.save(path, read(self.mnist).rows / np.float32(255))
        return path, np.load, None

    def npz(self):
        path, data = self.scratch / "keras.npz", read(self.mnist)
        np.savez_compressed(path, x_train=data.rows.reshape(-1, 28, 28), y_train=data.labels)
        return path, lambda path: dict(np.load(path)), None

    def wide_csv(self):
        path, data = self.scratch / "pixels.csv", read(self.mnist).test
        pd.DataFrame(data.rows).add_prefix("p").assign(label=data.labels).to_csv(path, index=False)
        return path, query, stack_features

    def tall_csv(self):
        path = self.scratch / "tall.csv"
        table(500_000).to_csv(path, index=False)
        return path, query, stack_features

    def parquet(self):
        path = self.scratch / "tall.parquet"
        table(1_000_000).to_parquet(path)
        return path, query, stack_features

    def workbook(self):
        path = self.scratch / "table.xlsx"
        table(20_000).to_excel(path, index=False)
        return path, first_sheet, lambda rows: np.array([row[:-1] for row in rows[1:]])

    def cifar(self):
        path = self.scratch / "data_batch_1"
        planes = self._pictures().transpose(0, 3, 1, 2).reshape(-1, 3072)
        path.write_bytes(pickle.dumps({"data": planes, "labels": [0] * len(planes)}))
        return path, unpickle, lambda batch: batch["data"].reshape(-1, 3, 1024).mT.copy()

    def svhn(self):
        path, pictures = self.scratch / "train_32x32.mat", self._pictures()
        arrays = {"X": pictures.transpose(1, 2, 3, 0), "y": np.ones((len(pictures), 1))}
        savemat(path, arrays, do_compression=True)
        return path, loadmat, lambda arrays: arrays["X"].transpose(3, 0, 1, 2).copy()

    def small_images(self):
        return self.images, decode, np.stack

    def large_images(self):
        folder = self.scratch / "large"
        (folder / "class").mkdir(parents=True)
        for number, picture in enumerate(self._pictures()[:400]):
            large = Image.fromarray(picture).resize((640, 480))
            large.save(folder / "class" / f"{number}.jpg", quality=95)
        return folder, decode, np.stack

    def _pictures(self):
        return read(self.images).rows.reshape(-1, 32, 32, 3)


def table(rows):
    random = np.random.default_rng(0)
    features = pd.DataFrame(random.random((rows, 20)).round(5)).add_prefix("f")
    return features.assign(label=random.choice(["yes", "no"], rows))


def query(path):
    with duckdb.connect() as connection:
        return connection.execute(f"FROM '{path}'").fetchnumpy()


def stack_features(columns):
    return np.stack([column for name, column in columns.items() if name != "label"]).T


def first_sheet(path):
    workbook = CalamineWorkbook.from_path(path)
    return workbook.get_sheet_by_index(0, load_merged_cells=False).to_python()


def unpickle(path):
    with path.open("rb") as stream:
        return pickle.load(stream)


def decode(folder):
    return [np.asarray(Image.open(file)) for file in sorted(folder.glob("*/*"))]


def timed(work, argument):
    start = time.perf_counter()
    answer = work(argument)
    return time.perf_counter() - start, answer


def one_round(path, call, arrange):
    """Seconds for the library's call, for that and its arranging, and for `read`."""
    calling, answer = timed(call, path)
    arranging = timed(arrange, answer)[0] if arrange else 0
    del answer
    return calling, calling + arranging, timed(read, path)[0]


def main():
    names = [name for name in vars(Cases) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mnist", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(names)}; all by default")
    options = parser.parse_args()
    print(f"{'case':14}{'read, s':>9}{'to the call':>13}{'to call + arranging':>21}")
    with TemporaryDirectory() as scratch:
        cases = Cases(options.mnist, options.images, Path(scratch))
        for name in options.cases or names:
            case = getattr(cases, name)()
            bare, arranged, ours = np.min([one_round(*case) for _ in range(ROUNDS)], axis=0)
            print(f"{name:14}{ours:9.3f}{ours / bare:13.2f}{ours / arranged:21.2f}", flush=True)


if __name__ == "__main__":
    main()
