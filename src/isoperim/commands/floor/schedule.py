"""The order of work: one pass over the pairs, then a certificate for each eps."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, triu

from isoperim.commands.floor.certificate import Certificate, conflict_distances, holds, prices_hold
from isoperim.commands.floor.cover import cover_size
from isoperim.commands.floor.cross_entropy import CrossEntropy, least_cross_entropy
from isoperim.commands.floor.graph import Graph, conflict_graph
from isoperim.commands.floor.labelled_rows import LabelledRows, labelled_rows
from isoperim.commands.floor.packing import pack, two_class_matching
from isoperim.commands.floor.result import Floor, FloorCurve, FloorFacts, FloorSettings
from isoperim.commands.floor.weighted import share_out
from isoperim.commands.inputs import Inputs
from isoperim.data.labels import row_weights
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.binomial import Sampling
from isoperim.support.errors import InputError
from isoperim.support.progress import progress

MOST_RADII = 250
"""An edge's level is stored in a byte."""
MOST_CLASS_COUNTS = 250_000_000
"""Conflicts are counted for each eps and pair of classes, and this many counts take 2 GB."""
EXAMPLES = 8


def floors_of(
    inputs: Inputs, eps: Any, confidence: float, balanced: bool, client: Any = None, *notes: str
) -> FloorCurve:
    sample, distances = labelled_rows(inputs), inputs.neighbour_distances()
    radii, defaults = inputs.radii(eps, distances)
    inputs.check_integer_inference(radii)
    if len(radii) > MOST_RADII or len(radii) * len(sample.classes) ** 2 > MOST_CLASS_COUNTS:
        raise InputError(
            f"{len(sample.classes):,} classes at {len(radii):,} values of eps is too many. Check "
            "that the labels are classes, not quantities, or give fewer eps."
        )

    metric = inputs.threat.metric
    limits = np.array([0, *map(metric.conflict_distance, radii)])  # Level 0 finds the duplicates.
    graph = conflict_graph(sample, limits, client=client)
    distance, *closest = graph.closest
    facts = FloorFacts(
        settings=FloorSettings(metric.name, confidence, balanced),
        threat=inputs.threat.model,
        data=inputs.profile(distances, *notes, *defaults),
        labels=sample.classes[sample.codes],
        classes=sample.classes,
        sampling=Sampling.of(
            inputs.clusters, row_weights(sample.codes, True) if balanced else None
        ),
        separation=metric.first_conflict(distance),
        closest_pair=(int(min(closest)), int(max(closest))) if distance < np.inf else None,
        duplicate_count=int(graph.class_counts[0].sum()),
        duplicates=np.column_stack(triu(graph.at(0)[0]).nonzero()).astype(np.intp),
    )
    return FloorCurve(_floors(graph, sample, radii, facts, inputs.dataset.rows))


def _floors(
    graph: Graph, sample: LabelledRows, radii: list[float], facts: FloorFacts, rows: Array
) -> tuple[Floor, ...]:
    floors: list[Floor] = []
    weights, first_conflicts = (
        facts.weights,
        np.vectorize(sample.threat.metric.first_conflict, [float]),
    )
    for level, eps in enumerate(progress(radii, "matching"), start=1):
        adjacency, incomplete = graph.at(level)
        pairs, certificate, achievable = _bounds(adjacency, incomplete, sample, weights, eps)
        if floors and floors[-1].certificate.weight(weights) > certificate.weight(weights):
            certificate = floors[-1].certificate  # A conflict stays one as eps grows.
        if not holds(certificate, sample, eps, weights):
            raise RuntimeError("floor's certificate failed its own check; please report this.")
        counts = graph.class_counts[: level + 1].sum(axis=0)
        class_pairs = np.c_[np.argwhere(counts), counts[counts > 0]]
        shown = pairs[:: max(1, len(pairs) // EXAMPLES)][:EXAMPLES]
        floors.append(
            Floor(
                eps=eps,
                conflicts=int(counts.sum()),
                achievable_loss=achievable / len(rows),
                complete=not incomplete.any(),
                pairs=pairs,
                certificate=certificate,
                class_pairs=class_pairs[np.argsort(-class_pairs[:, 2], kind="stable")],
                example_pairs=shown,
                examples=np.asarray(rows[shown]),
                facts=facts,
                undecided=int(graph.undecided[level]),
                onsets=first_conflicts(conflict_distances(pairs, sample)),
            )
        )
    # A classifier that is robust at one eps is robust at any smaller one.
    return tuple(
        replace(
            one, achievable_loss=min(later.achievable_loss for later in floors[place:])
        ).solving_by(partial(_cross_entropy, graph, place + 1, sample, one.eps, weights))
        for place, one in enumerate(floors)
    )


def _cross_entropy(
    graph: Graph, level: int, sample: LabelledRows, eps: float, weights: Floats
) -> CrossEntropy:
    found = least_cross_entropy(graph.at(level)[0], sample.codes, weights)
    if not prices_hold(found, sample, eps):
        raise RuntimeError("floor's prices failed their own check; please report this.")
    return found


def _bounds(
    adjacency: csr_array, incomplete: Array, sample: LabelledRows, weights: Floats, eps: float
) -> tuple[Indices, Certificate, float]:
    """Disjoint pairs, a certificate, and a weight of errors that some classifier achieves."""
    codes, two = sample.codes, len(sample.classes) == 2 or not adjacency.nnz
    if two:
        pairs = two_class_matching(adjacency, codes)
        certificate, achievable = Certificate((pairs,), ()), float(len(pairs))
    else:
        (pairs, certificate), achievable = pack(adjacency), np.inf
    if (weights != 1).any() and adjacency.nnz:
        shared, given_up = share_out(adjacency, codes, weights)
        certificate = max(shared, certificate, key=lambda own: own.weight(weights))
        achievable = float(weights @ given_up)
    if incomplete.any():  # The edges that the graph lacks join such rows of different classes.
        by_class = np.bincount(codes, weights * incomplete)
        achievable += by_class.sum() - by_class.max()

    def rescan(rows: Indices) -> tuple[csr_array, Array]:
        if not rows.size:
            return csr_array((0, 0), dtype=np.uint8), np.empty(0, bool)
        limit = sample.threat.metric.conflict_distance(eps)
        return conflict_graph(sample[rows], np.array([limit], float)).at(0)

    forced = certificate.weight(weights)
    if incomplete.any() or not two:
        achievable = min(achievable, cover_size(adjacency, codes, incomplete, weights, rescan))
    # The two are summed differently, and must not part by rounding alone.
    return pairs, certificate, forced if math.isclose(achievable, forced) else achievable
