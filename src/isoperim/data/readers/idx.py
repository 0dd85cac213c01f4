"""The IDX files of MNIST and its relatives, plain or gzipped.

A file is two zero bytes, a type code, the number of axes, each axis's length and then the values,
all big-endian.
"""

import gzip
import math
import re
import struct
from pathlib import Path

import numpy as np

from isoperim.data.alignment import with_test
from isoperim.data.conversion import check_size
from isoperim.data.dataset import Dataset
from isoperim.data.readers.arrays import from_array
from isoperim.data.readers.options import Options
from isoperim.data.readers.refusals import parsing
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError
from isoperim.support.text import quoted
from isoperim.support.threads import parallel_map

FILE_NAME = re.compile(r".*(\.idx\d?|idx\d[-_.](u?byte|short|int|float|double)|ubyte)(\.gz)?", re.I)
IMAGES_NAME = re.compile(r"(.*)images[-_.]idx\d[-_.]\w+(\.gz)?", re.I)
TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
CHUNK_BYTES = 1 << 20


def load_idx(path: Path) -> Array:
    with parsing(path, "an IDX file"), path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        zeros, code, axes = struct.unpack(">HBB", stream.read(4))
        if zeros or code not in TYPES:
            raise ValueError("it does not start with an IDX header")
        shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
        size = math.prod(shape) * np.dtype(TYPES[code]).itemsize
        most = min(size, path.stat().st_size) if stream is file else size
        check_size(most, f"By its header, {path}")
        values, filled = np.empty(most, np.uint8), 0
        # In chunks, since gzip's readinto makes a copy of all that it is asked for.
        while count := stream.readinto(values[filled : filled + CHUNK_BYTES].data):
            filled += count
        if filled < size:
            claim = f"its header claims {size:,} bytes of data, and it holds {filled:,}"
            raise ValueError(f"it is cut short: {claim}")
        if stream.read(1):
            raise ValueError("it holds more than its header claims")
        return values.view(TYPES[code]).reshape(shape)


def read_idx(path: Path, options: Options) -> Dataset:
    """One file, with the labels that lie beside it under the matching name."""
    options.allow_only("IDX files")
    labels = None
    if named := IMAGES_NAME.fullmatch(path.name):
        pattern = re.compile(rf"{re.escape(named[1])}labels[-_.]idx\d[-_.]\w+(\.gz)?", re.I)
        if found := [p for p in path.parent.iterdir() if pattern.fullmatch(p.name) and p.is_file()]:
            labels = load_idx(min(found))
            if "qmnist" in path.name.lower() and labels.ndim == 2:
                labels = labels[:, 0]  # The other columns describe the writer.
    return from_array(load_idx(path), path, labels)


def read_idx_folder(folder: Path, options: Options) -> Dataset:
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):  # An unpacked file sorts before its .gz, and wins.
        if (named := IMAGES_NAME.fullmatch(path.name)) and path.is_file():
            files.setdefault(named[1].lower(), path)
    train = [path for prefix, path in files.items() if "train" in prefix] or list(files.values())
    test = [path for prefix, path in files.items() if re.search("t10k|test", prefix)]
    if len(train) != 1 or len(test) > 1:
        names = quoted(path.name for path in files.values())
        raise InputError(
            f"Cannot choose among the IDX files in {folder}: {names}. "
            "Give one file as the data, and another as test= (--test)."
        )
    if test in ([], train):
        return read_idx(train[0], options)
    return with_test(*parallel_map(lambda path: read_idx(path, options), train + test))
