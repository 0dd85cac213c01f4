"""Interval bounds on many rows at once. They settle most rows of a network trained for them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from isoperim.geometry.metrics import Room
from isoperim.models.attack_task import AttackTask
from isoperim.models.networks.network import Layer
from isoperim.models.networks.twin import Twin
from isoperim.proofs.networks.openings import Opening
from isoperim.support.arrays import Floats, dots

MOST_BALL_ENTRIES = 1 << 21
"""A first layer with more weights, spelt out, is bounded over the box alone."""


@dataclass(frozen=True, eq=False)
class Intervals:
    twin: Twin
    opening: Opening

    @cached_property
    def _widening(self) -> list[Layer]:
        layers = self.twin.network.layers
        return [replace(layer, maps=tuple(map(abs, layer.maps))) for layer in layers[:-1]]

    @cached_property
    def _first(self) -> Floats | None:
        """The first layer's slopes in the variables, if a ball confines them more than a box."""
        network, entrance = self.twin.network, self.opening.entrance
        small = 0 < network.sizes[1] * entrance.shape[1] <= MOST_BALL_ENTRIES
        maps = network.layers[0].maps
        if not (small and self.opening.metric.adds_up and len(maps) == 1):
            return None
        return np.asarray((maps[0].tocsr() @ entrance).toarray())

    def margins(self, task: AttackTask, radius: float) -> Floats:
        """For each row, a lower bound on its class's lead, less the allowance for rounding."""
        twin, entrance = self.twin, self.opening.entrance
        inputs, (lows, highs) = twin.inputs(task.rows), self.opening.room(task, radius)
        middles = [inputs + entrance @ (highs + lows).T / 2]
        halves = [abs(entrance) @ (highs - lows).T / 2]
        *hidden, last = twin.network.layers
        for layer, widening in zip(hidden, self._widening, strict=True):
            if layer.bias is None:
                middle, half = middles[layer.sources[0]], halves[layer.sources[0]]
                middle, half = _within(middle, half, 0.0, np.inf)
            else:
                middle, half = layer.mixed(middles) + layer.bias[:, None], widening.mixed(halves)
                if len(middles) == 1 and self._first is not None:
                    own = layer.mixed([inputs]) + layer.bias[:, None]
                    gains = self._gains(self._first, radius, (lows, highs))
                    middle, half = _within(middle, half, own - gains, own + gains)
            middles.append(middle)
            halves.append(half)
        assert last.bias is not None
        outputs = last.mixed(middles) + last.bias[:, None]
        scores, margins = twin.scores(outputs), np.empty(len(task))
        for label in np.unique(task.labels):
            # A lead is bounded as one sum, so that what two scores share cancels.
            own, rivals = task.labels == label, leads_of(label, scores.shape[1])
            slopes = zip(last.pulled_back(twin.weights(rivals).T), last.sources, strict=True)
            losses = sum(np.abs(slope.T) @ halves[source][:, own] for slope, source in slopes)
            margins[own] = (rivals @ scores[own].T - losses).min(axis=0)
        return np.asarray(margins - twin.allowance(outputs, task, radius))

    def _gains(self, slopes: Floats, radius: float, room: Room) -> Floats:
        widest = np.maximum(-room[0], room[1]).max(axis=0)
        steps = self.opening.metric.steepest_steps(
            slopes, self.opening.size(radius), (-widest, widest)
        )
        return dots(slopes, steps)[:, None]


def leads_of(label: int, classes: int) -> Floats:
    """Weights on the scores that give a class's lead over each other one."""
    return np.asarray(np.delete((np.arange(classes) == label) - np.eye(classes), label, 0))


def _within(
    middle: Floats, half: Floats, least: Floats | float, most: Floats | float
) -> tuple[Floats, Floats]:
    low, high = np.clip(middle - half, least, most), np.clip(middle + half, least, most)
    return (high + low) / 2, (high - low) / 2
