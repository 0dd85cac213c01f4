"""A network as one sparse matrix over all its neurons, and the kernels that walk it."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from isoperim.models.networks.network import Network
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.jit import kernel, summing_kernel
from isoperim.support.threads import blocks

PASSING, DEAD = -1, -2
"""A neuron's state in a region, unless that is its number among the unstable ReLUs."""
LANES = 32
"""So many sums go back through the network together."""


class Wiring(NamedTuple):
    """The features that may change are the first neurons, and each other has a row of weights."""

    starts: Indices
    sources: Array
    weights: Floats

    @classmethod
    def of(cls, network: Network, entrance: Any) -> Wiring:
        firsts = np.cumsum([0, entrance.shape[1], *network.sizes])

        def placed(matrix: Any, first: int) -> Any:
            own = matrix.tocsr()
            return sparse.csr_array(
                (own.data, own.indices + int(first), own.indptr), (own.shape[0], firsts[-1])
            )

        parts = [sparse.csr_array((firsts[1], firsts[-1])), placed(entrance, 0)]
        for layer, size in zip(network.layers, network.sizes[1:], strict=True):
            maps = zip(layer.maps or [sparse.eye_array(size)], layer.sources, strict=True)
            first, *others = (placed(own, firsts[source + 1]) for own, source in maps)
            parts.append(sum(others, first))
        whole = sparse.vstack(parts, "csr")
        return cls(whole.indptr.astype(np.intp), whole.indices.astype(np.uint32), whole.data)

    def grouped(self, relus: Indices) -> list[Indices]:
        """Rising runs of `LANES` ReLUs that draw on the same neurons, as a patch's channels do."""
        sums = self.sources[self.starts[relus]]
        order = relus[np.argsort(self.sources[self.starts[sums]], kind="stable")]
        return [np.sort(order[part]) for part in blocks(len(order), LANES)]


@summing_kernel
def _span(sources: Array, weights: Floats, ranges: Floats) -> tuple[float, float]:
    middle, half = 0.0, 0.0
    for n in range(len(sources)):
        middle += weights[n] * ranges[sources[n], 0]
        half += abs(weights[n]) * ranges[sources[n], 1]
    return middle, half


@kernel
def add_intervals(wiring: Wiring, first: int, last: int, ranges: Floats) -> None:
    """Set these neurons' ranges, each a middle and a half width, from those of their sources."""
    starts, sources, weights = wiring
    for neuron in range(first, last):
        start, end = starts[neuron], starts[neuron + 1]
        ranges[neuron, 0], ranges[neuron, 1] = _span(sources[start:end], weights[start:end], ranges)


@kernel
def trace_back(wiring: Wiring, neurons: Indices, states: Indices, width: int, found: Floats) -> int:
    """Write each neuron's input as a sum of the first `width` neurons and the unstable ReLUs.

    Returns the work done, in multiplications.
    """
    starts, sources, weights = wiring
    sums, touched, work = np.empty((neurons[-1] + 1, LANES)), np.zeros(len(states), np.bool_), 0
    own = np.empty(LANES)
    for first in range(0, len(neurons), LANES):
        count = min(LANES, len(neurons) - first)
        lane = count - 1
        for neuron in range(neurons[first + lane], -1, -1):
            if lane >= 0 and neuron == neurons[first + lane]:
                for n in range(LANES):
                    own[n] = n == lane
                lane -= 1
            elif not touched[neuron]:
                continue
            else:
                touched[neuron] = False
                if neuron < width or states[neuron] >= 0:
                    column = neuron if neuron < width else width + states[neuron]
                    for n in range(count):
                        found[first + n, column] = sums[neuron, n]
                    continue
                for n in range(LANES):
                    own[n] = sums[neuron, n]
            for place in range(starts[neuron], starts[neuron + 1]):
                source, weight = sources[place], weights[place]
                if states[source] == DEAD:
                    continue
                if not touched[source]:
                    touched[source] = True
                    for n in range(LANES):
                        sums[source, n] = 0.0
                for n in range(LANES):
                    sums[source, n] += weight * own[n]
                work += LANES
    return work
