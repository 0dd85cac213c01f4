"""Folders of images, with or without class folders and train/ and test/."""

import os
import re
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np

from isoperim.data.alignment import with_test
from isoperim.data.dataset import Dataset
from isoperim.data.readers.images import decode_files, from_images, image_stream, stack_images
from isoperim.data.readers.options import STREAMED_IMAGE_BYTES, TEST_NAMES, Options
from isoperim.data.readers.refusals import parsing
from isoperim.support.errors import InputError
from isoperim.support.progress import progress
from isoperim.support.text import quoted

IMAGE_NAME = re.compile(r".*\.(png|jpe?g|jfif|bmp|gif|tiff?|webp|p[pgb]m)", re.I | re.S)
SAMPLED_FILES = 32  # They show a stream's size, and whether it has colour.
TRAIN_NAMES = ("train", "training")


@dataclass
class Folder:
    """A folder's visible contents, sorted by name."""

    path: str
    images: list[str] = field(default_factory=list)
    folders: dict[str, Folder] = field(default_factory=dict)
    """Only those that hold an image at some depth."""
    strays: list[str] = field(default_factory=list)
    """Other files, at any depth."""

    def all_images(self) -> list[str]:
        return [*self.images, *chain.from_iterable(f.all_images() for f in self.folders.values())]


def read_image_folder(path: Path, options: Options) -> Dataset:
    options.allow_only("an image folder", "resize")
    with parsing(path, "a folder"):
        root = _scan(str(path), frozenset())
    if not root.images and not root.folders:
        found = f"It holds {quoted(root.strays)}. " if root.strays else ""
        raise InputError(
            f"There are no images, IDX, CIFAR or SVHN files in {path}. {found}"
            "Give another folder, or the path of one file."
        )
    notes = [f"Skipped files that are not images: {quoted(root.strays, 3)}."] * bool(root.strays)
    parts, labels = zip(*(_labelled(folder, notes) for folder in _splits(root, notes)), strict=True)
    files, resize = list(chain.from_iterable(parts)), options.sizing
    lazy = options.memory or options.streams_images
    sample = files[:: len(files) // SAMPLED_FILES + 1] if lazy else files[:1]
    decoded = zip(sample, decode_files(sample, resize), strict=True)
    name, model = max(decoded, key=lambda pair: pair[1].ndim)
    size = len(files) * model.nbytes
    if options.streams(size) or (options.streams_images and size > STREAMED_IMAGE_BYTES):
        stacks: list[Any] = [image_stream(part, resize, name, model) for part in parts]
    else:
        images = progress(decode_files(files, resize), "images", len(files))
        stack, more = stack_images(images, files)
        stacks, notes = np.split(stack, [len(parts[0])]), notes + more
    named = zip(map(from_images, stacks, repeat(path), labels, strict=False), parts, strict=False)
    return reduce(with_test, (replace(own, files=names) for own, names in named)).noting(*notes)


def _scan(path: str, ancestors: frozenset[str]) -> Folder:
    folder, real = Folder(path), os.path.realpath(path)
    if real in ancestors:  # A link back up the tree.
        return folder
    with os.scandir(path) as entries:
        visible = [e for e in entries if not e.name.startswith((".", "__MACOSX"))]
    for entry in sorted(visible, key=lambda entry: entry.name):
        if entry.is_dir():
            inner = _scan(entry.path, ancestors | {real})
            folder.strays += inner.strays
            if inner.images or inner.folders:
                folder.folders[entry.name] = inner
        elif IMAGE_NAME.fullmatch(entry.name) and entry.is_file():
            folder.images.append(entry.path)
        else:
            folder.strays.append(entry.name)
    return folder


def _unwrapped(folder: Folder) -> Folder:
    """Step through the lone outer folder that unpacking an archive leaves."""
    inner = list(folder.folders.values())
    lone = not folder.images and len(inner) == 1 and inner[0].folders
    return _unwrapped(inner[0]) if lone else folder


def _splits(root: Folder, notes: list[str]) -> list[Folder]:
    """The training folder, and then the test folder if there is one."""
    root = _unwrapped(root)
    names = {name.lower(): name for name in root.folders}
    train = next(filter(None, map(names.get, TRAIN_NAMES)), None)
    test = next(filter(None, map(names.get, TEST_NAMES)), None)
    # Without a test folder, "train" beside other folders is a class, as in "car" and "train".
    if train is None or (test is None and len(names) > 1):
        return [root]
    if test and not test.lower().startswith("test"):
        notes.append(f"Took the folder {test!r} as the test split.")
    if unused := [n for n in root.folders if n not in (train, test)] + root.images:
        notes.append(f"Left out {quoted(Path(name).name for name in unused)}, beside {train!r}.")
    return [_unwrapped(root.folders[name]) for name in (train, test) if name]


def _labelled(folder: Folder, notes: list[str]) -> tuple[list[str], list[str] | None]:
    """Files and their classes. Of loose images and those in class folders, the more are read."""
    classes = {name: inner.all_images() for name, inner in folder.folders.items()}
    if len(folder.images) >= sum(map(len, classes.values())):
        if classes:
            notes.append(f"Read the images in {folder.path}, not its folders {quoted(classes)}.")
        return folder.images, None
    if folder.images:
        loose = (Path(file).name for file in folder.images)
        notes.append(f"Left out images in no class folder: {quoted(loose, 3)}.")
    labels = [name for name, files in classes.items() for _ in files]
    return list(chain.from_iterable(classes.values())), labels
