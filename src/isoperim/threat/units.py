"""From stored values to the scale that eps is quoted on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from isoperim.data.dataset import Dataset
from isoperim.data.extent import Extent, whole_numbers
from isoperim.data.streams import gather
from isoperim.support.arrays import Array, Floats, spread
from isoperim.support.errors import Ambiguity, InputError

PIXEL_TOLERANCE = 2e-3  # Half a grey level, for means and deviations quoted roughly.
SAMPLED_VALUES = 1 << 16
LEAST_LEVELS = 48
"""So many values do not fall on one even grid by chance."""
FLAT_IMAGE_WIDTH = 64  # Narrower flat rows are tables.
USUAL_BLACKS = (-2.118, -0.4242, -1.989, -2.429, -1.0)
"""Black under the usual means and deviations: ImageNet's, MNIST's, two for CIFAR-10, and 0.5."""


@dataclass(frozen=True, eq=False)
class Units:
    """A stored value x stands for (x - offset) / scale. Both are one number, or one a feature."""

    scale: Floats
    offset: Floats
    pixels: bool
    """The values are pixels, which cannot leave [0, 1] on this scale."""


def units_of(
    dataset: Dataset,
    extent: Extent,
    scale: ArrayLike | None,
    normalized: tuple[ArrayLike, ArrayLike] | None,
    strict: bool,
) -> Units:
    """Refuses what may be pixels on another scale if `strict`."""
    if normalized is not None:
        if scale is not None:
            raise InputError("Give scale= (--scale) or normalized= (--mean, --std), not both.")
        return _normalized_units(dataset, extent, normalized)
    zero = np.zeros(())
    low, high = extent.lows.min(), extent.highs.max()
    if scale is None and dataset.white:
        return Units(np.array(float(dataset.white)), zero, pixels=True)
    if scale is None and strict and 0 <= low <= 5 and 250 <= high <= 255 and whole_numbers(dataset):
        raise Ambiguity(
            f"The data is whole numbers from {low:g} to {high:g}, so the unit of eps is unclear. "
            "Give scale=255 (--scale 255) for pixels on the usual [0, 1] scale, or scale=1 "
            "(--scale 1) to keep the numbers as they are.",
            scale=255 if dataset.rows.shape[1] >= FLAT_IMAGE_WIDTH else 1,
        )
    if scale is None and strict and low < 0 and _like_normalised_images(dataset, low):
        raise InputError(
            f"The values run from {low:.4g} to {high:.4g} and look like normalised 8-bit images, "
            "so the unit of eps is unclear. Give normalized=(mean, std) (--mean, --std) for eps "
            "in pixels, or scale=1 (--scale 1) to keep the numbers as they are."
        )
    divisor = per_feature("scale= (--scale)", 1 if scale is None else scale, dataset)
    if not (divisor > 0).all():
        raise InputError(f"scale= (--scale) must be above 0, but has {divisor.min():g}.")
    like_images = len(dataset.shape) > 1 or bool((divisor == 255).all())
    return Units(
        divisor, zero, bool(like_images and not divisor.ndim and 0 <= low <= high <= divisor)
    )


def _like_normalised_images(dataset: Dataset, low: float) -> bool:
    """Whether the rows may be 8-bit images after a shift and a stretch."""
    count, width = dataset.rows.shape
    if dataset.rows.dtype.kind != "f" or (len(dataset.shape) < 2 and width < FLAT_IMAGE_WIDTH):
        return False
    rows = gather(dataset.rows, spread(count, 8 + SAMPLED_VALUES // width))
    if np.isnan(rows).any():
        return False
    # Resizing takes pixels off their grid, but keeps black, and keeps neighbours alike.
    usual = sum(side >= 8 for side in dataset.shape) == 2 and np.isclose(low, USUAL_BLACKS, 2e-3)
    if np.any(usual) and np.diff(rows).std() < rows.std():
        return True
    layouts = [[rows]]
    if width % 3 == 0:
        layouts += [np.split(rows, 3, axis=1), [rows[:, start::3] for start in range(3)]]
    return any(all(map(_on_grid, channels)) for channels in layouts)


def _on_grid(values: Array) -> bool:
    """Whether a grid of up to 256 levels holds the values, and is not decimal."""
    levels = np.unique(values.ravel()[:SAMPLED_VALUES]).astype(float)
    if not LEAST_LEVELS <= len(levels) <= 1024:  # One level may be rounded in a few ways.
        return False
    places = (levels - levels[0]) / np.ptp(levels) * np.arange(LEAST_LEVELS - 1, 256)[:, None]
    fits = np.abs(places - places.round()).max(axis=1) < 0.15  # Half precision needs this much.
    # Whole numbers, halves, tenths and the like are just measurements that were rounded.
    rounded = np.allclose(levels * 1000, (levels * 1000).round(), rtol=1e-6, atol=1e-3)
    return bool(fits.any()) and not rounded


def per_feature(name: str, values: Any, dataset: Dataset, finite: bool = True) -> Floats:
    """One number, or a flat array with one for each feature. A mapping goes by name."""
    if isinstance(values, dict):
        columns = dataset.columns or ()
        numbered = all(key.isdecimal() and key not in columns for key in values)
        keys = columns if columns and not numbered else tuple(values)
        if missing := [key for key in keys if key not in values]:
            raise InputError(f"{name} has no number for the column {missing[0]!r}. Give one.")
        values = [values[key] for key in keys]
    try:
        array = np.asarray(values, dtype=float)
        if array.size > 1 and array.shape != dataset.rows.shape[1:]:
            array = np.broadcast_to(array, dataset.shape)
    except TypeError, ValueError:
        raise InputError(
            f"{name} must be one number, or one for each of the {dataset.rows.shape[1]} features."
        ) from None
    if not array.size or np.isnan(array).any() or (finite and np.isinf(array).any()):
        raise InputError(f"{name} must hold finite numbers.")
    return array.reshape(()) if array.size == 1 else array.ravel()


def _normalized_units(
    dataset: Dataset, extent: Extent, normalized: tuple[ArrayLike, ArrayLike]
) -> Units:
    name = "normalized= (--mean, --std)"
    if not is_pair(normalized) or any(part is None for part in normalized):
        raise InputError(f"{name} takes both a mean and a standard deviation.")
    mean, std = (per_feature(name, _on_channels(part, dataset), dataset) for part in normalized)
    if not (std > 0).all():
        raise InputError(f"{name} needs standard deviations above 0.")
    low, high = (extent.lows * std + mean).min(), (extent.highs * std + mean).max()
    if low < -PIXEL_TOLERANCE or high > 1 + PIXEL_TOLERANCE:
        raise InputError(
            f"Undoing {name} gives pixels from {low:.3g} to {high:.3g}, not within [0, 1]. Give "
            "the mean and standard deviation that the images were normalised with, on that scale."
        )
    return Units(1 / std, -mean / std, pixels=True)


def is_pair(value: object) -> bool:
    return isinstance(value, tuple | list | np.ndarray) and len(value) == 2


def _on_channels(values: ArrayLike, dataset: Dataset) -> ArrayLike:
    """Stand one value a channel on the first axis, if that is where the channels are."""
    shape = dataset.shape
    if np.ndim(values) == 1 and len(shape) == 3 and shape[0] == np.size(values) > 1:
        if shape[0] == shape[2]:
            raise InputError(
                f"Rows of shape {shape} may have their channels first or last. Give the mean and "
                f"standard deviation with shape ({shape[0]}, 1, 1) or (1, 1, {shape[0]})."
            )
        return np.reshape(values, (-1, 1, 1))
    return values
