"""How an attack reaches a network: by variables within a ball and a box, which add to its input."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from isoperim.geometry.metrics import Metric, Room
from isoperim.models.attack_task import AttackTask
from isoperim.models.front import Reach
from isoperim.models.networks.twin import Twin
from isoperim.models.structure import Opaque
from isoperim.support.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Opening:
    """The variables are the steps of the free quantities."""

    metric: Metric
    features: Indices
    """The feature of each variable."""
    entrance: Any
    """What a unit of each variable adds to the network's input."""

    def room(self, task: AttackTask, radius: float) -> Room:
        ends = (np.broadcast_to(end, task.rows.shape) for end in task.room)
        reach = np.inf if task.metric.counts else task.snapped(np.full(task.rows.shape[1], radius))
        lows, highs = (np.clip(end, -reach, reach)[:, self.features] for end in ends)
        return lows, highs

    def size(self, radius: float) -> float:
        """The radius of the variables' ball."""
        return radius

    def step(self, task: AttackTask, variables: Floats, radius: float) -> Floats:
        """A step of the features that has about the effect of these variables."""
        return np.bincount(self.features, variables, task.rows.shape[1]).astype(float)


@dataclass(frozen=True, eq=False)
class FrontOpening(Opening):
    """The variables are the changes in a front's inputs. `reach` is for the largest radius."""

    reach: Reach

    def room(self, task: AttackTask, radius: float) -> Room:
        reach, rows = self.reach, task.rows.astype(float)
        inputs, own = reach.front(rows), reach.moving
        ends = Reach(reach.front, reach.threat, radius).ends(rows)
        lows, highs = ((end - inputs)[:, own] / reach.rates[own] for end in ends)
        return lows, highs

    def size(self, radius: float) -> float:
        return radius / self.reach.unit if self.metric.adds_up else np.inf

    def step(self, task: AttackTask, variables: Floats, radius: float) -> Floats:
        reach, units = self.reach, task.scale[self.features]
        rates = reach.front.rates(task.spans * task.scale)[reach.moving] * units
        steps = variables * reach.rates[reach.moving] / np.where(rates, rates, np.inf)
        far = reach.strides / task.scale if task.metric.counts else radius
        return np.clip(super().step(task, steps, radius), -far, far)


def opening_of(twin: Twin, task: AttackTask, radius: float) -> Opening:
    """One that holds up to `radius`."""
    threat = task.threat
    if front := twin.network.front:
        reach = Reach(front, threat, radius)
        own = reach.moving
        entrance = sparse.diags_array(reach.rates, format="csc")[:, own]
        opening: Opening = FrontOpening(reach.metric, front.features[own], entrance, reach)
    else:
        costs = np.ones(len(task.levels)) if task.metric.counts else task.grains
        if (threat.changing_categories & (costs <= radius)).any():
            raise Opaque("a network's proof cannot follow a change of category")
        free = np.flatnonzero(~threat.fixed & (task.levels == 0))
        opening = Opening(task.metric, free, twin.entrance[:, free] * task.scale[free])
    if not np.isfinite(opening.room(task[:1], radius)).all():
        raise Opaque("under l0, a network's proof needs bounds= (--bounds)")
    return opening
