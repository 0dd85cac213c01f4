"""NumPy's .npy and .npz files, and MATLAB's up to version 7.2. None is ever unpickled."""

import math
import zipfile
from functools import reduce
from importlib import import_module
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from isoperim.data.alignment import with_test
from isoperim.data.conversion import check_size
from isoperim.data.dataset import Dataset
from isoperim.data.readers.arrays import from_array, from_named_arrays
from isoperim.data.readers.cifar import channels_last
from isoperim.data.readers.options import Options
from isoperim.data.readers.refusals import parsing
from isoperim.support.arrays import Array
from isoperim.support.threads import parallel_map

MATLAB_CLASSES = {"double": "f8", "single": "f4", "logical": "?"}
SVHN_FILES = "train_32x32.mat", "test_32x32.mat"


def map_npy(path: Path) -> Array:
    with parsing(path, "a .npy file of plain values"):
        return npy.open_memmap(path, mode="r")


def read_npz(path: Path, options: Options) -> Dataset:
    with parsing(path, "a .npz file of plain values"), zipfile.ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        if {"format", "shape", "data"} <= members.keys():  # SciPy's save_npz wrote it.
            check_size(sum(member.file_size for member in members.values()), path)
            matrix = import_module("scipy.sparse").load_npz(path)
            getattr(matrix, "check_format", bool)()
            options.allow_only("a sparse matrix")
            return from_array(matrix, path)

        def load(name: str) -> Array:
            check_size(members[name].file_size, f"{name!r} in {path}")
            with archive.open(members[name]) as stream:
                return np.asarray(npy.read_array(stream, allow_pickle=False))

        return from_named_arrays(members, load, path, options)


def read_mat(path: Path, options: Options) -> Dataset:
    from scipy.io import loadmat, whosmat

    with parsing(path, "a MATLAB file"), path.open("rb") as stream:
        contents = whosmat(stream)
        for name, shape, kind in contents:
            check_size(math.prod(shape) * (1 if kind == "uint8" else 8), f"{name!r} in {path}")
        arrays = {name: a for name, a in loadmat(stream).items() if not name.startswith("__")}
    # MATLAB saves whole numbers in the smallest type that holds them, whatever their class.
    # loadmat's `mat_dtype` undoes that too, but drops imaginary parts and spoils labels.
    for name, shape, kind in contents:
        array, is_vector = arrays[name], math.prod(shape) == max(shape)
        if array.dtype.kind in "iu" and not is_vector:
            arrays[name] = array.astype(MATLAB_CLASSES.get(kind, kind), copy=False)
        elif array.dtype.kind == "f" and is_vector and np.isin(array, np.arange(-1, 1 << 16)).all():
            arrays[name] = array.astype(np.int64)  # Class numbers.
    images = arrays.get("X")
    if images is None or images.ndim != 4 or images.shape[:3] != (32, 32, 3) or "y" not in arrays:
        return from_named_arrays(arrays, arrays.__getitem__, path, options)
    options.allow_only("SVHN files")
    dataset = from_array(channels_last([images.transpose(3, 2, 0, 1)]), path, arrays["y"] % 10)
    return dataset.noting("Read SVHN's label 10 as the digit 0.")


def read_svhn_folder(folder: Path, options: Options) -> Dataset:
    paths = [folder / name for name in SVHN_FILES if (folder / name).exists()]
    return reduce(with_test, parallel_map(lambda path: read_mat(path, options), paths))
