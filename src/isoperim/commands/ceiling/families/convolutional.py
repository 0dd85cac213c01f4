"""A convolutional network for images, trained with PyTorch on interval bounds.

Batch normalisation speeds such training up severalfold (Shi et al., 2021), and is folded into the
weights at the end.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from isoperim.commands.ceiling.cores import Fitted, Layers
from isoperim.commands.ceiling.families.descent import Course, Stage, loss_slopes
from isoperim.commands.ceiling.families.fronts import shared_cuts
from isoperim.commands.ceiling.families.lesson import Batch, Lesson, Recipe
from isoperim.models.front import Front
from isoperim.models.networks.network import MOST_PRODUCTS
from isoperim.support.arrays import Indices
from isoperim.support.errors import InputError
from isoperim.support.extras import extra
from isoperim.support.threads import blocks, parallel_map

CHANNELS, DEEPEST_SIDE, HIDDEN = (16, 32, 64), 8, 256
"""Convolutions halve the image, at least twice, until no side is longer than that."""
SMALLEST_SIDE = 4
MOST_CUTS = 4
WORK, SIZE, SHARD, MOST_EPOCHS = 1.2e13, 256, 128, 100
RATE, RAMP, HARDNESS = 5e-3, 0.3, 0.5
MOMENTUM = 0.02


def recipes(lesson: Lesson) -> list[Recipe]:
    _planes(lesson.shape, lesson.classes)
    if lesson.threat.metric.adds_up or lesson.threat.levels.any():
        raise InputError("The convolutional method is for linf. Choose another method= (--method).")
    extra("torch", "torch", "The convolutional method")
    return [trained]


@dataclass(frozen=True, eq=False)
class _Stratum:
    """One hidden layer's tensors."""

    weights: Any
    gains: Any
    biases: Any
    moments: Any
    """The running mean and deviation of each channel."""

    def __call__(self, middle: Any, half: Any) -> tuple[Any, Any, Any]:
        """The interval after this layer, and the batch's moments."""
        import torch
        from torch.nn import functional

        mix = partial(functional.conv2d, stride=2, padding=1)
        if self.weights.ndim == 2:
            middle, half, mix = middle.flatten(1), half.flatten(1), partial(functional.linear)
        sums, axes = mix(middle, self.weights), (0, *range(2, middle.ndim))
        sums = sums - (mean := sums.mean(axes, keepdim=True))
        deviation = (sums.square().mean(axes, keepdim=True) + 1e-5).sqrt()
        factors = self.gains.view_as(mean) / deviation
        sums = torch.addcmul(self.biases.view_as(mean), sums, factors)
        spread = mix(half, (self.weights * factors.view(-1, *[1] * (middle.ndim - 1))).abs())
        low, high = (sums - spread).relu() / 2, (sums + spread).relu() / 2
        return high + low, high - low, torch.stack([mean, deviation]).flatten(1).detach()

    def folded(self) -> tuple[Any, Any]:
        factors = self.gains / self.moments[1]
        weights = self.weights * factors.view(-1, *[1] * (self.weights.ndim - 1))
        return weights, self.biases - factors * self.moments[0]


def trained(lesson: Lesson) -> Fitted:
    import torch

    from isoperim.models.adapters.pytorch import serial_torch, use_one_thread

    pixels, cuts = _planes(lesson.shape, lesson.classes), shared_cuts(lesson, MOST_CUTS)
    front = Front(steps=np.tile(pixels.ravel(), len(cuts)), thresholds=cuts.repeat(pixels.size))
    shape, random = (len(cuts) * len(pixels), *pixels.shape[1:]), lesson.random("convolutional")
    device, size = "cuda" if torch.cuda.is_available() else "cpu", min(SIZE, len(lesson))
    tensor = partial(torch.tensor, dtype=torch.float32, device=device)
    sizes, products = _sizes(shape, lesson.classes)

    def gradients(stage: Stage, batch: Batch) -> tuple[Any, list[Any]]:
        use_one_thread()
        middle, lows, highs = (
            torch.from_numpy(own).to(device).view(-1, *shape) for own in (batch.inputs, *batch.room)
        )
        middle = middle.add(highs + lows, alpha=stage.reach / 2)
        middle, half = (
            own.contiguous(memory_format=torch.channels_last)
            for own in (middle, (highs - lows) * (stage.reach / 2))
        )
        moments, owned = [], tensor(batch.codes[:, None] == np.arange(lesson.classes))
        for layer in strata:
            middle, half, seen = layer(middle, half)
            moments.append(seen)
        gaps = (last - (owned @ last)[:, None]).abs()
        scores = middle @ last.T + offsets + (gaps * half[:, None]).sum(2)
        pulls = loss_slopes(scores.numpy(force=True), batch.codes, batch.weights, stage.hardness)
        return torch.autograd.grad(scores, values, tensor(pulls)), moments

    with serial_torch(), torch.inference_mode(False), torch.enable_grad():
        use_one_thread()
        starts = [tensor(random.normal(0, 0.5 / math.prod(own[1:]) ** 0.5, own)) for own in sizes]
        strata = [
            _Stratum(
                own, own.new_ones(len(own)), own.new_zeros(len(own)), own.new_ones(2, len(own))
            )
            for own in starts[:-1]
        ]
        last, offsets = starts[-1], tensor(np.log(lesson.shares))
        values = [last, offsets, *(t for s in strata for t in (s.weights, s.gains, s.biases))]
        adam = torch.optim.Adam([own.requires_grad_() for own in values], betas=(0.9, 0.99))
        steps = lesson.steps(WORK / (6 * size * products), MOST_EPOCHS, size)
        batches = lesson.batches(lesson.reach(front), size, "convolutional", steps)
        shards, seen = blocks(size, SHARD if device == "cpu" and size == SIZE else size), 0
        for stage, batch in Course(steps, RATE, RAMP, HARDNESS).stages(batches):
            found = parallel_map(partial(gradients, stage), [batch[part] for part in shards])
            for value, *parts in zip(values, *(slopes for slopes, _ in found), strict=True):
                value.grad = sum(parts[1:], parts[0])
            for _, moments in found:
                seen += 1
                for layer, own in zip(strata, moments, strict=True):
                    layer.moments.lerp_(own, max(MOMENTUM, 2 / (seen + 1)))
            adam.param_groups[0]["lr"] = stage.rate
            adam.step()
        folded = zip(*(layer.folded() for layer in strata), (last, offsets), strict=True)
        weights, biases = (tuple(own.numpy(force=True) for own in kind) for kind in folded)
    return Fitted(front, Layers(weights, biases, shape, (2,) * (len(sizes) - 2)))


def _planes(shape: tuple[int, ...], classes: int) -> Indices:
    """The features by channel, row and column."""
    numbers = np.arange(math.prod(shape)).reshape(shape)
    if len(shape) == 3 and shape[2] <= 4 < shape[0]:
        numbers = np.moveaxis(numbers, 2, 0)
    numbers = numbers[None] if len(shape) == 2 else numbers
    images = numbers.ndim == 3 and min(numbers.shape[1:]) >= SMALLEST_SIDE
    widest = (MOST_CUTS * len(numbers), *numbers.shape[1:])
    if not images or _sizes(widest, classes)[1] > MOST_PRODUCTS:
        raise InputError(
            f"The convolutional method needs images from {SMALLEST_SIDE} pixels a side up to "
            f"about 96 in colour, but a row has shape {shape}. Reshape or resize them, or "
            "choose another method= (--method)."
        )
    return numbers


def _sizes(shape: tuple[int, ...], classes: int) -> tuple[list[tuple[int, ...]], int]:
    """The shape of each layer's weights, and the multiplications for one row."""
    channels, *sides = shape
    sizes: list[tuple[int, ...]] = []
    products = 0
    while len(sizes) < 2 or max(sides) > DEEPEST_SIDE:
        wider, sides = CHANNELS[min(len(sizes), 2)], [side // 2 for side in sides]
        sizes.append((wider, channels, 4, 4))
        channels, products = wider, products + math.prod((*sizes[-1], *sides))
        if min(sides) < 2:
            break
    sizes += [(HIDDEN, channels * math.prod(sides)), (classes, HIDDEN)]
    return sizes, products + sum(map(math.prod, sizes[-2:]))
