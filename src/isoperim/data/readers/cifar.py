"""CIFAR-10 and CIFAR-100, in their binary and Python layouts.

Both store an image as its red, green and blue planes. A binary record starts with one label byte in
CIFAR-10, and with a coarse and a fine one in CIFAR-100.
"""

import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from isoperim.data.alignment import with_test
from isoperim.data.conversion import check_size
from isoperim.data.dataset import Dataset
from isoperim.data.readers.arrays import from_array
from isoperim.data.readers.options import Options
from isoperim.data.readers.refusals import check_file_size, parsing
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError
from isoperim.support.text import cell_text, option, quoted
from isoperim.support.threads import blocks, parallel_map

FILE_NAME = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
PIXELS = 3 * 32 * 32


def read_cifar_folder(folder: Path, options: Options) -> Dataset:
    files = sorted(p for p in folder.iterdir() if FILE_NAME.fullmatch(p.name) and p.is_file())
    files = [path for path in files if path.suffix == files[0].suffix]  # One layout, if both.
    train = [path for path in files if not path.name.startswith("test")]
    dataset = read_cifar(train, options)
    if train[0].stem != "train" and len(train) < 5:
        dataset = dataset.noting(f"Found only {len(train)} of CIFAR-10's 5 training batches.")
    test = [path for path in files if path not in train]
    return with_test(dataset, read_cifar(test, options)) if test else dataset


def read_cifar(paths: list[Path], options: Options) -> Dataset:
    options.allow_only("CIFAR files", "label")
    check_size(sum(path.stat().st_size for path in paths), paths[0].parent)
    planes, labels = zip(*(_batch(path, options) for path in paths), strict=True)
    return from_array(channels_last(planes), paths[0], np.concatenate(labels))


def channels_last(batches: Sequence[Array]) -> Array:
    """Batches of shape (n, 3, 32, 32) as one array of images."""
    parts = [batch[block] for batch in batches for block in blocks(len(batch), 256)]
    images = np.empty((sum(map(len, parts)), 32, 32, 3), batches[0].dtype)
    places = np.split(images, np.cumsum([len(part) for part in parts])[:-1])
    # A plane at a time is several times faster than one copy whose innermost axis has length 3.
    pairs = list(zip(parts, places, strict=True))
    parallel_map(lambda pair: np.stack(list(pair[0].swapaxes(0, 1)), 3, out=pair[1]), pairs)
    return images


def _batch(path: Path, options: Options) -> tuple[Array, Array]:
    with parsing(path, "a CIFAR batch"):
        fields = _binary_fields(path) if path.suffix == ".bin" else _pickled_fields(path)
        names = [name for name in ("labels", "fine_labels", "coarse_labels") if name in fields]
        planes = np.asarray(fields.get("data"))
        if planes.dtype != np.uint8 or planes.shape[1:] != (PIXELS,) or not names:
            raise InputError(
                f"{path} is not a CIFAR batch, with 'data' of {PIXELS:,} bytes a row and 'labels'. "
                "Save other data as .npz."
            )
        if options.label and options.label not in names and not options.for_test:
            raise InputError(f"{option('label')} is {options.label!r}; {path} has {quoted(names)}.")
        labels = np.fromiter(fields[options.label if options.label in names else names[0]], int)
        if len(labels) != len(planes):
            raise ValueError(f"it has {len(planes):,} images and {len(labels):,} labels")
    return planes.reshape(-1, 3, 32, 32), labels


def _binary_fields(path: Path) -> dict[str, Any]:
    classes = {"labels": 10} if "batch" in path.name else {"coarse_labels": 20, "fine_labels": 100}
    record = np.dtype([*((name, "u1") for name in classes), ("data", "u1", PIXELS)])
    if path.stat().st_size % record.itemsize:
        raise ValueError(f"it is cut short, or not made of {record.itemsize:,}-byte records")
    records = np.fromfile(path, record)
    if any((records[name] >= count).any() for name, count in classes.items()):
        raise ValueError("its labels are out of range")
    return {name: records[name] for name in (*classes, "data")}


def _pickled_fields(path: Path) -> dict[str, Any]:
    check_file_size(path.stat().st_size, path)
    with path.open("rb") as stream:  # Python 2 wrote the files, and their strings are raw bytes.
        content = _PlainUnpickler(stream, encoding="bytes").load()
    return {cell_text(k): v.value if isinstance(v, _StandIn) else v for k, v in content.items()}


class _StandIn:
    """A type or an array. NumPy's own hooks would build object arrays from a file's raw bytes."""

    def __init__(self, value: Any = None) -> None:
        if isinstance(value, np.dtype) and value.kind not in "biufSU":
            raise ValueError(f"it holds an array of {value}, which is not plain data")
        self.value = value

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if isinstance(self.value, np.dtype):
            self.value = self.value.newbyteorder(cast(Any, cell_text(state[1])))
        else:
            shape, kind, fortran, data = state[-4:]
            self.value = _from_buffer(data, kind, shape, "F" if fortran else "C")


def _from_buffer(data: bytes, kind: _StandIn, shape: tuple[int, ...], order: Any) -> Any:
    return np.frombuffer(data, kind.value).reshape(shape, order=order)


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Each is made anew, since a pickle can set attributes on whatever it is handed.
        match module.replace("._core", ".core"), name:
            case ("numpy.core.multiarray", "_reconstruct") | ("numpy", "ndarray"):
                return lambda *_: _StandIn()
            case "numpy", "dtype":
                return lambda code, *_: _StandIn(np.dtype(cell_text(code)))
            case "numpy.core.numeric", "_frombuffer":
                return lambda *arguments: _StandIn(_from_buffer(*arguments))
            case "numpy.core.multiarray", "scalar":
                return lambda kind, data: _from_buffer(data, kind, (), "C").item()
            case "_codecs", "encode":  # How Python 3 writes bytes in the old protocols.
                return lambda text, _: str.encode(text, "latin-1")
        raise InputError(
            f"The pickle is not plain data: it refers to {module}.{name}, and loading that could "
            "run code. If you trust the file, load it yourself and pass the arrays."
        )
