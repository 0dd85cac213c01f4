"""Splits an image processor of transformers into its geometry and its per-pixel normalization.

The geometry (resize, crop, pad) runs once, when an image is read. Everything else belongs inside
the attacked function, so that rows and written examples are ordinary RGB images.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from isoperim.data.framing import Framing
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.errors import InputError

PROBE_SIZES = ((96, 64), (64, 128))
"""Height and width of two images whose aspect ratios differ."""
LEVEL_TOLERANCE = 0.01
"""In 8-bit levels. Float32 rounding in a processor is about a hundred times smaller."""
UNSUPPORTED_PROCESSOR = (
    "The model's processor does more than resize, crop, reorder channels and normalise. Load the "
    "model yourself, and give a module that takes pixels on [0, 1]."
)


@dataclass(frozen=True, eq=False)
class Normalization:
    """The model's input is `(pixels[channel_order] - mean) / std`, for pixels on [0, 1]."""

    mean: Floats
    std: Floats
    channel_order: Indices

    def recover_pixels(self, model_input: Array) -> Array:
        """The 8-bit image, channels first, that normalizes to `model_input`."""
        levels = 255 * (model_input * self.std[:, None, None] + self.mean[:, None, None])
        pixels = levels.round().clip(0, 255)
        if not np.abs(levels - pixels).max() <= LEVEL_TOLERANCE:
            raise InputError(UNSUPPORTED_PROCESSOR)
        return np.asarray(pixels[np.argsort(self.channel_order)], np.uint8)


def split_processor(processor: Any, channel_count: int) -> tuple[Framing, Normalization]:
    """Subclasses add steps that no common option disables, so the normalization is measured."""

    def run_processor(image: Image.Image, **options: bool) -> Array:
        outputs = processor(image, **options)
        if np.ndim(model_input := outputs.get("pixel_values", [None])[0]) != 3:
            raise InputError(UNSUPPORTED_PROCESSOR)  # It returns tokens or patches.
        return np.asarray(model_input)

    shape = infer_image_shape(run_processor, channel_count)
    image = _make_noise_image(*shape[:2], channel_count)
    normalization = _fit_normalization(
        np.moveaxis(np.atleast_3d(image), 2, 0),
        run_processor(image, do_resize=False, do_center_crop=False),
    )
    framing = Framing(shape, lambda image: normalization.recover_pixels(run_processor(image)))
    for size in PROBE_SIZES:  # Padding after normalization has no 8-bit equivalent.
        framing.transform(_make_noise_image(*size, channel_count))
    return framing, normalization


def infer_image_shape(
    transform: Callable[[Image.Image], Any], channel_count: int
) -> tuple[int, int, int]:
    """Height, width and channels of the images that `transform` returns channels first."""
    shapes = {np.shape(transform(_make_noise_image(*size, channel_count))) for size in PROBE_SIZES}
    if len(shapes) > 1:
        raise InputError(
            "The model takes images of many sizes. Load it yourself, and give the module with "
            "resize= (--resize) and preprocess= (--preprocess)."
        )
    channel_count, height, width = shapes.pop()
    return height, width, channel_count


def _make_noise_image(height: int, width: int, channel_count: int) -> Image.Image:
    shape = (height, width) if channel_count == 1 else (height, width, 3)
    return Image.fromarray(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))


def _fit_normalization(pixels: Array, model_input: Array) -> Normalization:
    """Fit by least squares, and check that the fit reproduces every pixel."""
    if pixels.shape != model_input.shape:
        raise InputError(UNSUPPORTED_PROCESSOR)
    channels = np.arange(len(pixels))
    design = np.vstack([pixels.reshape(len(pixels), -1) / 255, np.ones(pixels[0].size)])
    targets = model_input.reshape(len(pixels), -1).astype(float)
    coefficients = np.linalg.solve(design @ design.T, design @ targets.T)
    channel_order = np.abs(coefficients[:-1]).argmax(axis=0)
    std = 1 / coefficients[channel_order, channels]
    normalization = Normalization(-coefficients[-1] * std, std, channel_order)
    if not np.array_equal(normalization.recover_pixels(model_input), pixels):
        raise InputError(UNSUPPORTED_PROCESSOR)
    return normalization
