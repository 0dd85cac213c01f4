"""A sequence of whole examples, each an array or an image, as one Dataset."""

import io
from typing import Any

import numpy as np

from isoperim.data.conversion import as_array
from isoperim.data.dataset import Dataset
from isoperim.data.readers.arrays import from_array
from isoperim.data.readers.options import Options
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError
from isoperim.support.extras import is_instance
from isoperim.support.text import option


def is_image(cell: Any) -> bool:
    """Pillow's image, or a file's bytes or path in the record that Hugging Face stores."""
    return is_instance(cell, "PIL.Image", "Image") or (isinstance(cell, dict) and "bytes" in cell)


def is_example(cell: Any) -> bool:
    is_array = isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) > 0
    return is_array or is_image(cell)


def from_examples(examples: Any, source: object, options: Options, first_row: int = 0) -> Dataset:
    if not is_image(examples[0]):
        if options.resize and not options.for_test:
            raise InputError(f"{option('resize')} applies to images, not to arrays. Leave it out.")
        return from_array(_unnested(examples, source), source, first_row=first_row)

    from isoperim.data.readers.images import decode_file, from_images, pixels, stack_images

    names = [f"image {place} of {source}" for place in range(len(examples))]

    def decode(place: int) -> Array:
        image = examples[place]
        if not is_image(image):
            raise InputError(f"There is no {names[place]}. Remove the row.")
        if not isinstance(image, dict):
            return pixels(image, options.sizing, names[place])
        file = io.BytesIO(image["bytes"]) if image["bytes"] else image.get("path")
        return decode_file(file, options.sizing, names[place])

    stack, notes = stack_images(map(decode, range(len(examples))), names)
    return from_images(stack, source).noting(*notes)


def _unnested(values: Any, source: object) -> Array:
    """Arrow and DuckDB give lists of lists as arrays of arrays."""
    loose = getattr(values, "dtype", object) == np.dtype(object) and is_example(values)
    nested = loose and len(values) and is_example(values[0])
    return as_array([_unnested(value, source) for value in values] if nested else values, source)
