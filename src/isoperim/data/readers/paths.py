"""Which reader a file or folder needs."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from isoperim.data.dataset import Dataset
from isoperim.data.readers import chunked, cifar, idx
from isoperim.data.readers.numpy_files import map_npy, read_mat, read_npz, read_svhn_folder
from isoperim.data.readers.objects import read_object, read_splits
from isoperim.data.readers.options import Options
from isoperim.data.readers.refusals import parsing
from isoperim.data.readers.tables import values
from isoperim.data.readers.tables.features import from_table
from isoperim.data.readers.tables.parts import PARQUET, by_split, parts_in
from isoperim.data.readers.tables.roles import only_label
from isoperim.data.readers.tables.table import Table
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError
from isoperim.support.text import quoted

DELIMITED = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
LAYOUTS: dict[str, Callable[[Path, Options], Dataset]] = {
    r"zarr\.json|\.zarray|\.zgroup": chunked.read_zarr,
    f"(?i){idx.IMAGES_NAME.pattern}": idx.read_idx_folder,
    r"(data_batch_\d+|train)(\.bin)?": cifar.read_cifar_folder,
    r"train_32x32\.mat": read_svhn_folder,
}
"""The reader of a folder that holds a file with such a name."""


def local_path(name: str | os.PathLike[str]) -> Path:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - Path's own raises on an unknown user.
    if not os.fspath(name) or not os.path.exists(path):  # noqa: PTH110 - and so on a long name.
        remedy = "Download it first" if "://" in str(name) else "Check the path"
        raise InputError(f"There is no file or folder {str(name)[:200]!r}. {remedy}.")
    if not path.is_dir() and not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save the data to a file first.")
    return path


def read_path(path: Path, options: Options) -> Dataset:
    if path.is_dir():
        return _read_folder(path, options)
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return read_object(map_npy(path), path, options)
    if suffix == ".npz":
        return read_npz(path, options)
    if suffix == ".mat":
        return read_mat(path, options)
    if idx.FILE_NAME.fullmatch(path.name):
        return idx.read_idx(path, options)
    if cifar.FILE_NAME.fullmatch(path.name) or suffix in (".pkl", ".pickle"):
        return cifar.read_cifar([path], options)
    if suffix in PARQUET:
        return _read_parquet(path, [path], options)
    return from_table(read_table(path, options), options)


def read_table(path: Path, options: Options) -> Table:
    suffix = path.suffix.lower()
    if suffix in PARQUET:
        from isoperim.data.readers.tables.parquet import read_parquet

        return read_parquet(path, [path])
    if suffix in WORKBOOKS:
        from isoperim.data.readers.tables.workbooks import read_workbook

        return read_workbook(path, options)
    if (Path(path.stem).suffix.lower() if suffix in COMPRESSED else suffix) in DELIMITED:
        from isoperim.data.readers.tables.delimited import read_delimited

        return read_delimited(path, options)
    raise InputError(
        f"Cannot tell the format of {path} from its name. Give a .csv, .tsv, .xlsx, .parquet, "
        ".npy, .npz, .mat, IDX or CIFAR file, a Zarr or image folder; unpack an archive first."
    )


def is_label_file(text: str) -> bool:
    """Whether `labels` names a file, not a column. The name decides, so no stray file can."""
    name = Path(text).name.lower()
    suffixes = (".npy", *DELIMITED, *WORKBOOKS, *PARQUET, *COMPRESSED)
    return name.endswith(suffixes) or bool(idx.FILE_NAME.fullmatch(name))


def read_labels(path: Path, count: int) -> Array:
    if path.suffix.lower() == ".npy":
        return map_npy(path)
    if idx.FILE_NAME.fullmatch(path.name):
        return idx.load_idx(path)
    # A word above words could be a label or a header; only the number of rows tells.
    table = read_table(path, Options(header=False))
    if table.columns and len(table.columns[0]) != count:
        table = read_table(path, Options(header=True))
    return values.labels(table, only_label(table))


def _read_folder(folder: Path, options: Options) -> Dataset:
    with parsing(folder, "a folder"):
        if chunked.read_zarr in _readers(folder):  # Its inner folders are its own arrays.
            return chunked.read_zarr(folder, options)
        # torchvision keeps a data set in ROOT, ROOT/NAME or ROOT/NAME/raw.
        inner = sorted(path for path in folder.iterdir() if os.access(path, os.R_OK | os.X_OK))
        places = [folder, *inner, *(path / "raw" for path in inner)]
        found = [(place, read) for place in places if place.is_dir() for read in _readers(place)]
    if len(found) > 1 and (found[0][0] != folder or found[1][0] == folder):
        names = quoted(place for place, _ in found)
        raise InputError(f"{folder} holds several data sets: {names}. Give one folder or file.")
    if found:
        place, reader = found[0]
        dataset = reader(place, options)
        if len(found) > 1:
            others = quoted(other.relative_to(folder) for other, _ in found[1:])
            return dataset.noting(f"Read the files in {folder} itself, not those in {others}.")
        return dataset if place == folder else dataset.noting(f"Read the files in {place}.")
    if parts := parts_in(folder):
        return _read_parts(folder, parts, options)
    from isoperim.data.readers.image_folders import read_image_folder

    return read_image_folder(folder, options)


def _read_parts(folder: Path, parts: list[Path], options: Options) -> Dataset:
    splits = by_split(folder, parts)
    if len(splits) == 1:
        return _read_parquet(folder, parts, options)
    if "" in splits or "train" not in splits:
        raise InputError(f"{folder} mixes splits and other Parquet files. Give one file or folder.")
    return read_splits(splits, lambda name, own: _read_parquet(folder, splits[name], own), options)


def _read_parquet(path: Path, parts: list[Path], options: Options) -> Dataset:
    from isoperim.data.readers.tables.parquet import parquet_dataset

    return parquet_dataset(path, parts, options)


def _readers(folder: Path) -> list[Callable[[Path, Options], Dataset]]:
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.is_file()]
    return [read for name, read in LAYOUTS.items() if any(map(re.compile(name).fullmatch, names))]
