"""Images decoded with their full depth, and stacked into one array."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from isoperim.data.conversion import check_size
from isoperim.data.dataset import Dataset
from isoperim.data.framing import Framing, Sizing
from isoperim.data.readers.arrays import from_array
from isoperim.data.readers.refusals import parsing
from isoperim.data.streams import Stream
from isoperim.support.arrays import Array, Indices
from isoperim.support.errors import InputError
from isoperim.support.text import option
from isoperim.support.threads import blocks, parallel_iter, thread_count

# Pillow goes by content, not by name, and hands some other formats to outside programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
MAX_IMAGE_PIXELS = 80_000_000
"""Just under the size at which Pillow starts to warn."""
# Pillow parses headers in Python, under the GIL. That is most of the work on a small file, which
# threads therefore slow down. Processes help there, once the files repay starting them.
SMALL_FILE_BYTES = 8_000
FILES_TO_REPAY_PROCESSES = 8_000


def decode_files(files: list[str], resize: Sizing) -> Iterator[Array]:
    """Work goes out in rounds, so that little waits in memory and a refusal comes early."""
    workers, sample = thread_count(), files[:: len(files) // 16 + 1]
    # A worker that joblib kept from an earlier call may have another working folder.
    decode = partial(_decode_in, Path.cwd(), resize)
    size = sum(Path(file).stat().st_size for file in sample) / len(sample)
    if size > SMALL_FILE_BYTES or isinstance(resize, Framing):
        yield from parallel_iter(decode, files)
    elif len(files) < FILES_TO_REPAY_PROCESSES or workers == 1:
        yield from map(decode, files)
    else:
        from joblib import Parallel, delayed

        with Parallel(workers, batch_size=250, idle_worker_timeout=5) as pool:
            for part in blocks(len(files), 4000 * workers):
                yield from pool(map(delayed(decode), files[part]))


def _decode_in(folder: Path, resize: Sizing, file: str) -> Array:
    return decode_file(os.path.join(folder, file), resize, file)  # noqa: PTH118


def decode_file(file: Any, resize: Sizing, source: object) -> Array:
    with parsing(source, "an image"), Image.open(file, formats=FORMATS) as image:
        return pixels(image, resize, source)


def pixels(image: Image.Image, resize: Sizing, source: object) -> Array:
    """Shape (H, W) for grey and (H, W, 3) for colour, as uint8 or uint16, without alpha."""
    if image.width * image.height > MAX_IMAGE_PIXELS:
        raise InputError(f"{source} is too large: the limit is {MAX_IMAGE_PIXELS:,} pixels.")
    if image.format != "MPO" and getattr(image, "is_animated", False):  # MPO: a camera's JPEG.
        raise InputError(f"{source} holds several frames. Save each as an image of its own.")
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        if isinstance(resize, Framing):
            raise InputError(f"{source} has 16 bits, and the model takes 8. Convert it.")
        image = Image.fromarray(np.asarray(image, np.float32)) if resize else image
        return _resized(image, resize).round().astype(np.uint16)
    if image.mode in ("I", "F") or _would_lose_depth(image):
        raise InputError(
            f"{source} has more than 8 bits a channel, which can be read in full only from 16-bit "
            "grey images. Save the images as one .npy array, and give scale= (--scale)."
        )
    if image.mode in ("P", "PA"):
        image = image.convert("RGBA")  # Straight to RGB, Pillow warns of transparent entries.
        colours = np.asarray(image)[..., :3]
        image = image.convert("L" if (colours == colours[..., :1]).all() else "RGB")
    elif image.mode not in ("L", "RGB"):
        image = image.convert("L" if image.mode in ("1", "LA") else "RGB")
    return _resized(image, resize)


def _resized(image: Image.Image, size: Sizing) -> Array:
    if isinstance(size, Framing):
        return size(image)
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR) if size else image)


def _would_lose_depth(image: Image.Image) -> bool:
    """Pillow opens 16-bit colour as 8-bit; only the decoder's arguments show the true depth."""
    if image.format == "TIFF":
        return bool(np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 1)) > 8)
    for decoder, _, _, arguments in getattr(image, "tile", ()):
        if image.format == "PNG":
            return ";16" in arguments
        if decoder.startswith("ppm") and image.mode == "RGB":
            return bool(arguments[-1] > 255)
    return False


def stack_images(images: Iterable[Array], names: Sequence[object]) -> tuple[Array, list[str]]:
    """The images in one array, all in colour if any is, and notes for the user."""
    stack: Array = np.empty(0)
    grey = 0
    for place, image in enumerate(images):
        if place and image.shape[:2] != stack.shape[1:3]:
            raise InputError(
                f"The images differ in size: {names[0]} is {stack.shape[1]} by {stack.shape[2]} "
                f"pixels, and {names[place]} is {image.shape[0]} by {image.shape[1]}. "
                f"Give them one height and width with {option('resize')}."
            )
        if place and image.dtype != stack.dtype:
            raise InputError(
                f"The images differ in depth: {names[0]} has {8 * stack.itemsize} bits, and "
                f"{names[place]} has {8 * image.itemsize}. Save them all with one depth."
            )
        if image.ndim >= stack.ndim:  # The first image, or the first in colour.
            many = f"Unless {option('resize')} shrinks them, a set of {len(names):,} images"
            check_size(len(names) * image.nbytes, many)
            earlier, stack = stack[:place], np.empty((len(names), *image.shape), image.dtype)
            stack[:place] = earlier[..., None] if place else 0
        grey += image.ndim == 2
        stack[place] = image[..., None] if image.ndim < stack.ndim - 1 else image
    mixed = 0 < grey < len(names)
    return stack, [f"Read {grey:,} grey images as colour, like the others."] if mixed else []


def from_images(stack: Array, source: object, labels: Any = None) -> Dataset:
    return replace(from_array(stack, source, labels), white=int(np.iinfo(stack.dtype).max))


def image_stream(files: list[str], resize: Any, name: str, model: Array) -> Stream:
    """Files that are decoded again on each pass, and must match the pixels of the file `name`."""

    def pieces(groups: list[Indices]) -> Iterator[Array]:
        images = decode_files([files[n] for n in np.concatenate(groups)], resize)
        for group in groups:
            names = [name, *(files[n] for n in group)]
            stack, _ = stack_images(chain([model], islice(images, len(group))), names)
            if stack.shape[1:] != model.shape:
                raise InputError(
                    f"Most images are grey, but one near {names[1]} is in colour. Convert it, "
                    "or convert the others."
                )
            yield stack[1:].reshape(len(group), -1)

    return Stream.of((len(files), *model.shape), model.dtype, pieces)
