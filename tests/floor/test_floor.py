from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching, maximum_flow
from scipy.spatial import KDTree
from scipy.stats import norm

import isoperim
from isoperim import InputError
from isoperim.commands.floor import graph
from isoperim.commands.floor import schedule as api
from isoperim.commands.floor.bipartite import maximum_matching
from isoperim.commands.floor.certificate import Certificate

ORDERS = {"linf": np.inf, "l2": 2, "l1": 1, "l0": 0}


def slow_conflicts(rows, labels, metric, eps):
    distances = np.linalg.norm(rows[:, None].astype(float) - rows, ORDERS[metric], axis=2)
    reach = 2 * (np.floor(eps) if metric == "l0" else eps)
    return np.argwhere(np.triu((distances <= reach) & (labels[:, None] != labels)))


def least_errors(count, edges):
    wrong = np.array(list(product([False, True], repeat=count)))
    return wrong[wrong[:, edges].any(axis=2).all(axis=1)].sum(axis=1).min()


def fractional_cover(count, edges):
    covers = np.eye(count)[edges].sum(axis=1)
    return linprog(np.ones(count), -covers, -np.ones(len(edges))).fun if len(edges) else 0


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    metric=st.sampled_from(list(ORDERS)),
    dtype=st.sampled_from([np.uint8, np.float32, np.float64]),
    count=st.integers(4, 11),
    classes=st.integers(2, 4),
    seed=st.integers(0, 10_000),
)
def test_brute_force_and_a_linear_program_agree(metric, dtype, count, classes, seed):
    random = np.random.default_rng(seed)
    rows = (random.integers(4, size=(count, 3)) - (dtype != np.uint8)).astype(dtype)
    labels = random.permutation(np.arange(count) % classes)
    for floor in isoperim.floor(rows, labels, metric=metric, eps=[0, 0.5, 1, 1.5]):
        edges = slow_conflicts(rows, labels, metric, floor.eps)
        truth, errors = least_errors(count, edges), round(floor.loss * count)
        assert floor.conflicts == len(edges)
        assert fractional_cover(count, edges) - 1e-9 <= errors <= truth
        assert truth == round(floor.achievable_loss * count)
        assert classes > 2 or floor.loss == floor.achievable_loss
        assert {tuple(sorted(pair)) for pair in floor.pairs} <= set(map(tuple, edges))
        assert (floor.conflicts > 0) == (floor.eps >= floor.separation)
        assert np.array_equal(floor.duplicates, slow_conflicts(rows, labels, metric, 0))


@pytest.mark.parametrize("metric", ORDERS)
def test_blocks_and_fixed_features_miss_no_pair(monkeypatch, metric):
    monkeypatch.setattr(graph, "BLOCK_ROWS", 16)
    random = np.random.default_rng(0)
    rows = np.c_[random.standard_normal((300, 4)).round(1) * 7, random.integers(2, size=300)]
    labels = random.choice(["x", "y", "z"], 300, p=[0.7, 0.25, 0.05])
    eps = 1 if metric == "l0" else 3.3
    edges = slow_conflicts(rows[:, :4], labels, metric, eps)
    edges = edges[rows[edges[:, 0], 4] == rows[edges[:, 1], 4]]
    floor = isoperim.floor(rows, labels, metric=metric, eps=eps, fixed=[4])
    names, counts = np.unique(np.sort(labels[edges]), axis=0, return_counts=True)
    assert floor.conflicts_by_class() == dict(zip(map(tuple, names), counts, strict=True))
    assert floor.conflicts > 0


def test_cliques_and_odd_cycles_beat_the_fractional_cover():
    assert isoperim.floor(np.eye(6), np.arange(6), metric="l2", eps=1).loss == 5 / 6
    angles = np.arange(5) * 2 * np.pi / 5
    ring = isoperim.floor(np.c_[np.cos(angles), np.sin(angles)], np.arange(5), metric="l2", eps=0.6)
    assert (ring.conflicts, ring.loss, ring.achievable_loss) == (5, 0.6, 0.6)


def test_two_gaussians_approach_the_closed_form():
    labels = np.arange(20_000) % 2
    rows = np.random.default_rng(0).standard_normal((20_000, 1)) + 4 * labels[:, None]
    floor = isoperim.floor(rows, labels, metric="l2", eps=0.5)
    assert floor.loss == pytest.approx(norm.cdf(-1.5), abs=0.005)
    assert floor.loss - 0.004 < floor.lower_bound < norm.cdf(-1.5)


@pytest.mark.parametrize("metric", ["linf", "l2", "l1"])
@pytest.mark.parametrize("offset", [0, 2.0**20, 2.0**40])
def test_rounding_neither_invents_nor_loses_a_conflict(metric, offset):
    rows = np.array([[0, 0], [1, 0], [offset + 9, 5], [offset + 10, 5], [-offset, 77]])
    below, at = isoperim.floor(
        rows, [0, 1, 0, 1, 1], metric=metric, eps=[np.nextafter(0.5, 0), 0.5]
    )
    assert (below.conflicts, at.conflicts, at.separation) == (0, 2, 0.5)


@pytest.mark.parametrize("metric", ["linf", "l2", "l1"])
def test_grey_levels_meet_exactly(metric):
    for level in range(1, 256, 7):
        images = np.array([[[0]], [[level]]], np.uint8)
        curve = isoperim.floor(
            images, [0, 1], metric=metric, eps=[level / 510 - 1e-12, level / 510]
        )
        assert [floor.conflicts for floor in curve] == [0, 1]


@pytest.mark.parametrize("classes", [2, 3])
def test_a_thinned_graph_keeps_exact_counts_and_valid_bounds(monkeypatch, classes):
    random = np.random.default_rng(0)
    rows, labels = random.standard_normal((400, 2)), random.integers(classes, size=400)
    whole = isoperim.floor(rows, labels, metric="l2", eps=[0.01, 0.3])
    monkeypatch.setattr(api, "conflict_graph", partial(graph.conflict_graph, most_edges=800))
    small, large = isoperim.floor(rows, labels, metric="l2", eps=[0.01, 0.3])
    assert (small.complete, large.complete) == (True, False)
    assert (small.loss, large.conflicts) == (whole[0].loss, whole[1].conflicts)
    assert 0.7 * whole[1].loss < large.loss <= whole[1].achievable_loss
    assert large.achievable_loss >= whole[1].loss
    assert "may be loose" in " ".join(str(large).split())


def test_a_small_eps_stays_whole_beside_a_thinned_one(monkeypatch):
    """One row has more conflicts at the small eps than an equal share would leave it."""
    rows = np.r_[np.zeros(30), np.linspace(1, 2, 370)][:, None]
    monkeypatch.setattr(api, "conflict_graph", partial(graph.conflict_graph, most_edges=800))
    curve = isoperim.floor(rows, np.arange(400) % 3, metric="l2", eps=[0.001, 0.3])
    assert [(one.complete, one.conflicts > 0) for one in curve] == [(True, True), (False, True)]
    assert "From eps 0.3," in " ".join(str(curve).split())


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("most_edges", [150, 600, 10**6])
@pytest.mark.parametrize("seed", range(3))
def test_an_integer_program_lies_between_the_bounds(monkeypatch, seed, most_edges, balanced):
    random = np.random.default_rng(seed)
    labels = random.choice(4, 150, p=[0.4, 0.3, 0.2, 0.1])
    rows = random.normal(size=(150, 3)) + np.eye(4)[labels, :3]
    monkeypatch.setattr(api, "conflict_graph", partial(graph.conflict_graph, most_edges=most_edges))
    floor = isoperim.floor(rows, labels, metric="l2", eps=0.7, balanced=balanced)
    covers = np.eye(150)[slow_conflicts(rows, labels, "l2", 0.7)].sum(axis=1)
    least = linprog(floor.facts.weights / 150, -covers, -np.ones(len(covers)), integrality=1).fun
    assert floor.complete == (most_edges > 600)
    assert floor.loss - 1e-9 <= least <= floor.achievable_loss + 1e-4
    assert floor.achievable_loss <= least + (
        (0.02 if balanced else 0.01) if floor.complete else 0.15
    )


def test_the_check_refuses_false_certificates():
    rows, labels = np.array([[0.0], [1], [2], [9]]), np.array([0, 1, 0, 1])
    floor = isoperim.floor(rows, labels, metric="l2", eps=0.5)
    assert floor.verify(rows, labels)
    assert not floor.verify(rows * 1.001, labels)
    assert not floor.verify(rows, [0, 0, 0, 1])
    for cliques in ([[0, 1], [1, 2]], [[2, 3]], [[0, 1, 2]], [[0, 7]]):
        forged = replace(floor, certificate=Certificate((np.array(cliques),), ()))
        assert not forged.verify(rows, labels)


def test_equal_rows_with_different_labels_conflict_at_eps_0():
    floor = isoperim.floor(np.ones((2, 3)), ["cat", "dog"], metric="l1", eps=0)
    assert (floor.loss, floor.duplicates.tolist()) == (0.5, [[0, 1]])
    assert "equal rows with different labels: 1" in str(floor)


@pytest.mark.parametrize(("labels", "message"), [(None, "needs labels"), ([7] * 3, "two classes")])
def test_labels_are_required(labels, message):
    with pytest.raises(InputError, match=message):
        isoperim.floor(np.eye(3), labels, metric="l2", eps=1)


def test_values_near_grey_levels_stay_apart():
    for rows in ([[0, 1], [5e-7, 1]], [[1 - 1e-9, 0], [1, 0]]):
        assert isoperim.floor(rows, [0, 1], metric="linf", eps=0).conflicts == 0


@pytest.mark.parametrize("seed", range(30))
def test_the_matching_is_as_large_as_scipys(seed):
    random = np.random.default_rng(seed)
    edges = csr_array(random.random(random.integers(1, 60, 2)) < random.uniform(0, 0.15))
    partners = maximum_matching(edges)
    rows = np.flatnonzero(partners >= 0)
    assert edges.toarray()[rows, partners[rows]].all()
    assert len(set(partners[rows])) == len(rows) == (maximum_bipartite_matching(edges) >= 0).sum()


def test_dense_conflicts_in_two_dimensions_match_a_maximum_flow():
    """SciPy's own matching stalls on this graph."""
    random, count = np.random.default_rng(0), 10_000
    labels = random.integers(3, size=count)
    rows = random.normal(size=(count, 2)) + np.c_[labels, 0 * labels]
    pairs = KDTree(rows).query_pairs(0.2, output_type="ndarray")
    pairs = pairs[labels[pairs[:, 0]] != labels[pairs[:, 1]]]
    ends, source, sink = np.arange(count), 2 * count, 2 * count + 1
    tails = np.r_[pairs.ravel(), np.full(count, source), ends + count]
    heads = np.r_[pairs[:, ::-1].ravel() + count, ends, np.full(count, sink)]
    network = csr_array((np.ones(len(tails), np.int32), (tails, heads)), (sink + 1, sink + 1))
    result = isoperim.floor(rows, labels, metric="l2", eps=0.1)
    assert result.conflicts == len(pairs)
    assert result.loss >= maximum_flow(network, source, sink).flow_value / 2 / count > 0.3
