"""From a row and a radius to a relaxation of the network there, and a verdict."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from isoperim.models.attack_task import AttackTask
from isoperim.models.networks.network import check_provable
from isoperim.models.networks.twin import Twin
from isoperim.proofs.networks.contenders import Contenders
from isoperim.proofs.networks.intervals import Intervals, leads_of
from isoperim.proofs.networks.openings import Opening, opening_of
from isoperim.proofs.networks.relaxation import Forms, Region, Relaxation
from isoperim.proofs.networks.splitting import split
from isoperim.proofs.networks.wiring import DEAD, PASSING, Wiring, add_intervals, trace_back
from isoperim.support.arrays import Floats, Indices

MOST_ENTRIES = 1 << 23
"""The most numbers in one layer's forms, which bounds memory."""
SPARSE_COST = 4  # A multiplication in a sparse kernel, in those of a matrix product.


@dataclass(frozen=True, eq=False)
class Attempt:
    proved: bool = False
    lead: float = -np.inf
    """By plain bounds, the least lead of the row's class, as a share of the row's own."""
    step: Floats | None = None
    """One that seems to change the answer."""


@dataclass(frozen=True, eq=False)
class NetworkProver:
    twin: Twin
    opening: Opening

    @classmethod
    def of(cls, twin: Twin, task: AttackTask, radius: float) -> NetworkProver:
        check_provable(twin.network.products)
        return cls(twin, opening_of(twin, task, radius))

    @cached_property
    def screen(self) -> Contenders | Intervals:
        """What bounds many rows at once. `attempts` may then be spent on those that are left."""
        kind = Contenders if self.twin.network.contenders > 1 else Intervals
        return kind(self.twin, self.opening)

    @cached_property
    def _beginning(self) -> Wiring:
        """Up to the first ReLUs, where most large networks already prove too much work."""
        network = self.twin.network
        count = 1 + next((n for n, layer in enumerate(network.layers) if layer.bias is None), 0)
        layers, sizes = network.layers[:count], network.sizes[: count + 1]
        return Wiring.of(replace(network, layers=layers, sizes=sizes), self.opening.entrance)

    @cached_property
    def _whole(self) -> Wiring:
        return Wiring.of(self.twin.network, self.opening.entrance)

    def attempts(
        self, task: AttackTask, radii: Floats, works: tuple[float, float]
    ) -> list[Attempt]:
        """`works` are each row's limits for plain bounds and for splitting, in multiplications."""
        values = self.twin.network.values(self.twin.inputs(task.rows))
        width = self.opening.entrance.shape[1]
        centres = np.concatenate([np.zeros((width, len(task))), *values]).T
        scores, found = self.twin.scores(values[-1]), []
        allowances = self.twin.allowance(values[-1], task, radii)
        for n, (label, radius) in enumerate(zip(task.labels, radii, strict=True)):
            rivals, allowance = leads_of(label, scores.shape[1]), allowances[n]
            lows, highs = (end[0] for end in self.opening.room(task[[n]], radius))
            live = np.flatnonzero(lows < highs)
            room = lows[live], highs[live]
            region = Region(self.opening.metric, self.opening.size(radius), room)
            relaxed = self._relaxed(region, live, centres[n], works[0])
            if relaxed is None:
                found.append(Attempt())
                continue
            relaxation, outputs = relaxed
            weights, own = self.twin.weights(rivals), rivals @ scores[n]
            shift = weights @ (outputs.constants - values[-1][:, n])
            leads = Forms(weights @ outputs.of_steps, weights @ outputs.of_relus, own + shift)
            bounds = relaxation.bound(leads, relaxation.usual(len(leads))).values
            open_, step = ~(bounds > allowance), None
            proved = not open_.any()
            if works[1] and not proved:
                proved, step = split(relaxation, leads[open_], allowance, works[1])
            if step is not None:
                step = self.opening.step(task, np.bincount(live, step, width).astype(float), radius)
            found.append(Attempt(proved, bounds.min() / max(own.min(), 1e-300), step))
        return found

    def _relaxed(
        self, region: Region, live: Indices, centre: Floats, work: float
    ) -> tuple[Relaxation, Forms] | None:
        """The relaxation and the last layer's forms, or None if they take more than `work`.

        Intervals, which are about the centre, settle most ReLUs. Only the others are traced back.
        The region has only the `live` variables.
        """
        network, (lows, highs) = self.twin.network, region.room
        width = self.opening.entrance.shape[1]
        firsts = np.cumsum([width, *network.sizes])
        ranges, states = np.zeros((firsts[-1], 2)), np.full(firsts[-1], PASSING)
        ranges[live] = np.c_[highs + lows, highs - lows] / 2
        resting = np.zeros(0)  # Each h at the centre.
        relaxation = Relaxation(
            region, Forms(np.zeros((0, len(live))), np.zeros((0, 0)), resting), (), resting, resting
        )

        def forms_of(neurons: Indices, values: Floats) -> Forms:
            nonlocal work
            found = np.zeros((len(neurons), width + len(resting)))
            work -= SPARSE_COST * trace_back(self._whole, neurons, states, width, found)
            return Forms(found[:, live], found[:, width:], values - found[:, width:] @ resting)

        done = width
        for layer, first, last in zip(network.layers, firsts[1:], firsts[2:], strict=False):
            if layer.bias is not None:
                continue
            add_intervals(self._beginning if done == width else self._whole, done, last, ranges)
            states[done:first][ranges[done:first, 1] == 0] = DEAD  # They are constants.
            done, sums = last, centre[firsts[layer.sources[0]] :][: last - first]
            low, high = (
                sums + ranges[first:last, 0] + sign * ranges[first:last, 1] for sign in (-1, 1)
            )
            doubtful = np.flatnonzero((low < 0) & (high > 0))
            work -= relaxation.work(2 * len(doubtful))
            if work < 0 or len(doubtful) * (width + len(resting) + len(doubtful)) > MOST_ENTRIES:
                return None
            parts = []
            for group in self._whole.grouped(first + doubtful):
                own, forms = group - first, forms_of(group, sums[group - first])
                bounds = relaxation.bound(forms.both_ways(), relaxation.usual(2 * len(own))).values
                low[own] = np.fmax(low[own], bounds[: len(own)])
                high[own] = np.fmin(high[own], -bounds[len(own) :])
                kept = (low[own] < 0) & (high[own] > 0)
                parts.append((own[kept], forms[kept]))
            if parts:
                unstable = np.concatenate([own for own, _ in parts])
                states[first + unstable] = len(resting) + np.arange(len(unstable))
                forms = Forms.joined([own for _, own in parts])
                relaxation = relaxation.extended(forms, low[unstable], high[unstable])
                resting = np.r_[resting, centre[first + unstable]]
            if not np.isfinite(high - low).all():
                return None
            states[first:last][high <= 0] = DEAD
            low, high = np.maximum(low, 0), np.maximum(high, 0)
            ranges[first:last] = np.c_[(high + low) / 2 - centre[first:last], (high - low) / 2]
        return relaxation, forms_of(np.arange(firsts[-2], firsts[-1]), centre[firsts[-2] :])
