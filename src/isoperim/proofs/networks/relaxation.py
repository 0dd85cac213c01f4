"""Backward linear bounds on a network whose stable ReLUs have been folded away.

Within a region, the inputs z of the unstable ReLUs and every lead are affine in the step x and in
those ReLUs' outputs h. A bound replaces each h by a line below or above it, from the last layer to
the first (CROWN: Zhang et al., 2018). Any slope from 0 to 1 gives a line below, and any price from
0 up enforces a ReLU's assumed side (Xu et al., 2021; Wang et al., 2021). So tuning them can only
make a bound better or worse, never false.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from isoperim.geometry.metrics import Metric, Room
from isoperim.support.arrays import Array, Floats, dots

RATE, DECAY = 0.15, 0.93
"""The first move of a slope, and the share of its length that each next move has."""
CALL_WORK = 1_000_000
"""What Python's own work on one bound is worth, in multiplications."""


@dataclass(frozen=True, eq=False)
class Region:
    metric: Metric
    radius: float
    room: Room

    def lowest(self, slopes: Floats) -> Floats:
        if not slopes.size:
            return slopes
        return self.metric.steepest_steps(-slopes, self.radius, self.room)


@dataclass(frozen=True, eq=False)
class Forms:
    """Affine functions of x and h, a row each."""

    of_steps: Floats
    of_relus: Floats
    constants: Floats

    def __getitem__(self, which: Array | slice) -> Forms:
        return Forms(self.of_steps[which], self.of_relus[which], self.constants[which])

    def __len__(self) -> int:
        return len(self.constants)

    @classmethod
    def joined(cls, parts: Sequence[Forms]) -> Forms:
        return cls(*map(np.concatenate, zip(*(vars(own).values() for own in parts), strict=True)))

    def both_ways(self) -> Forms:
        return Forms(*(np.concatenate([part, -part]) for part in vars(self).values()))


@dataclass(frozen=True, eq=False)
class Bound:
    values: Floats
    steps: Floats
    """Where each bound is reached."""
    pulls: Floats
    """The weight that each h had when it was replaced."""
    slopes: Floats
    lifts: Floats
    """The lines that replaced them."""


@dataclass(frozen=True, eq=False)
class Relaxation:
    region: Region
    inputs: Forms
    """Each z, which depends only on the h of earlier layers."""
    layers: tuple[slice, ...]
    lows: Floats
    highs: Floats

    @cached_property
    def chords(self) -> tuple[Floats, Floats]:
        """The slope and the lift of the line above each ReLU."""
        lows, highs = np.minimum(self.lows, 0), np.maximum(self.highs, 0)
        slopes = highs / np.maximum(highs - lows, 1e-300)
        return slopes, -lows * slopes

    def extended(self, inputs: Forms, lows: Floats, highs: Floats) -> Relaxation:
        """With one more layer of unstable ReLUs."""
        old, count = self.inputs, len(self.inputs) + len(inputs)
        of_relus = np.zeros((count, count))
        of_relus[:, : len(old)] = np.concatenate([old.of_relus, inputs.of_relus])
        joined = Forms(
            np.concatenate([old.of_steps, inputs.of_steps]),
            of_relus,
            np.r_[old.constants, inputs.constants],
        )
        layers = (*self.layers, *[slice(len(old), count)] * bool(len(inputs)))
        return Relaxation(
            self.region, joined, layers, np.r_[self.lows, lows], np.r_[self.highs, highs]
        )

    def work(self, count: int) -> int:
        """For one bound on so many forms, in multiplications."""
        relus, width = self.inputs.of_steps.shape
        return int(CALL_WORK + count * ((relus + 50) * (width + relus) + 400 * relus))

    def usual(self, count: int) -> Floats:
        """Slopes that leave the least area below each ReLU."""
        return np.tile((self.highs > -self.lows) * 1.0, (count, 1))

    def bound(self, forms: Forms, settings: Floats, sides: Array | None = None) -> Bound:
        """Lower bounds, with each ReLU assumed on (1), off (-1) or neither (0).

        `settings` has the price of an assumed ReLU, and the lower line's slope for any other.
        """
        inputs, (chords, raised) = self.inputs, self.chords
        pulls, weights = forms.of_relus.copy(), np.empty(settings.shape)
        slopes, lifts = np.empty(settings.shape), np.empty(settings.shape)
        for own in reversed(self.layers):
            below = pulls[:, own] >= 0
            slopes[:, own], lifts[:, own] = (
                np.where(below, settings[:, own], chords[own]),
                ~below * raised[own],
            )
            if sides is not None:
                slopes[:, own] = np.where(sides[:, own], sides[:, own] > 0, slopes[:, own])
                lifts[:, own] *= sides[:, own] == 0
            weights[:, own] = pulls[:, own] * slopes[:, own]
            if sides is not None:
                weights[:, own] -= sides[:, own] * settings[:, own]
            pulls[:, : own.start] += weights[:, own] @ inputs.of_relus[own, : own.start]
        of_steps = weights @ inputs.of_steps
        of_steps += forms.of_steps
        steps = self.region.lowest(of_steps)
        values = (
            forms.constants
            + weights @ inputs.constants
            + dots(pulls, lifts)
            + dots(of_steps, steps)
        )
        return Bound(values, steps, pulls, slopes, lifts)

    def forward(self, steps: Floats, lines: Bound | None = None) -> tuple[Floats, Floats]:
        """z and h after those steps, in the network itself or with a bound's lines for ReLUs."""
        inputs = self.inputs
        sums, outputs = (
            steps @ inputs.of_steps.T + inputs.constants,
            np.empty((len(steps), len(inputs))),
        )
        for own in self.layers:
            sums[:, own] += outputs[:, : own.start] @ inputs.of_relus[own, : own.start].T
            outputs[:, own] = (
                sums[:, own] * lines.slopes[:, own] + lines.lifts[:, own]
                if lines
                else np.maximum(sums[:, own], 0)
            )
        return sums, outputs

    def tuned(
        self, forms: Forms, settings: Floats, sides: Array, rounds: int
    ) -> tuple[Floats, Floats, Floats]:
        """The best bounds of an ascent like Adam's, their settings, and the mean of the z met."""
        best, kept = np.full(len(forms), -np.inf), settings.copy()
        drift, energy, typical = np.zeros((3, *settings.shape))
        ceilings = np.where(sides, np.inf, 1)
        for turn in range(rounds):
            bound = self.bound(forms, settings, sides)
            better = bound.values > best
            best[better], kept[better] = bound.values[better], settings[better]
            sums, sizes = self.forward(bound.steps, bound)[0], np.abs(bound.pulls)
            rises = sums * np.where(sides, -sides, bound.pulls > 0)
            drift, energy = 0.7 * drift + 0.3 * rises, 0.9 * energy + 0.1 * rises**2
            moves = (
                drift / (1 - 0.7 ** (turn + 1)) / np.sqrt(energy / (1 - 0.9 ** (turn + 1)) + 1e-300)
            )
            scales = np.where(
                sides, sizes + 0.2 * sizes.sum(axis=1, keepdims=True) / max(len(self.inputs), 1), 1
            )
            settings = np.clip(settings + RATE * DECAY**turn * scales * moves, 0, ceilings)
            typical += (sums - typical) * 2 / (turn + 2)
        return best, kept, typical

    def tightened(self, rounds: int) -> Relaxation:
        """The same with tuned bounds on each z, layer by layer."""
        tight = self
        for own in self.layers[1:]:
            forms = self.inputs[own].both_ways()
            settings, lows, highs = tight.usual(len(forms)), tight.lows.copy(), tight.highs.copy()
            low, high = np.split(
                tight.tuned(forms, settings, np.zeros(settings.shape, np.int8), rounds)[0], 2
            )
            lows[own], highs[own] = np.maximum(lows[own], low), np.minimum(highs[own], -high)
            tight = replace(tight, lows=lows, highs=highs)
        return tight
