"""The route for tall tables, beside the one that compares every pair."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

import isoperim
from isoperim.commands.floor import graph, leaves


def table(kind, count=1500):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(count, 3)), columns=list("abc"))
    labels, options = rng.choice(3, count, p=[0.6, 0.3, 0.1]), {}
    match kind:
        case "ties":
            frame = (2 * frame).round() / 8
        case "far apart":
            frame["a"] += 50 * labels
        case "outliers":
            frame.iloc[::100] *= 1e12
            frame["b"] += 2.0**30
        case "groups":
            frame["town"] = rng.choice(
                ["u", "v", "w", *map(str, range(200))], count, p=[0.2] * 3 + [0.002] * 200
            )
            frame.loc[::7, "a"] = np.nan
            options = {"categorical": ["town"]}
        case "one class a group":
            frame["kind"], options = labels + 0.5, {"fixed": ["kind"]}
        case "meetings":
            frame["a"], frame["b"] = (5 * frame["a"]).round(), (5 * frame["b"]).round()
            options = {"budget": {"a": 5, "b": 8, "c": 1}, "increasing": ["c"]}
        case "meetings, far apart":
            frame["a"], options = (5 * frame["a"]).round() + 99 * labels, {"increasing": ["c"]}
        case "many classes":
            labels = rng.integers(40, size=count)
        case "float32":
            frame = frame.astype(np.float32)
    return frame, labels, options


@pytest.mark.parametrize("metric", ["linf", "l2", "l1"])
@pytest.mark.parametrize(
    "kind",
    [
        "ties",
        "far apart",
        "outliers",
        "groups",
        "one class a group",
        "meetings",
        "meetings, far apart",
        "many classes",
        "float32",
    ],
)
def test_leaves_find_the_graph_that_all_pairs_do(kind, metric, monkeypatch):
    frame, labels, options = table(kind)
    graphs = []
    monkeypatch.setattr(
        "isoperim.commands.floor.schedule.conflict_graph",
        lambda *given, **named: graphs.append(graph.conflict_graph(*given, **named)) or graphs[-1],
    )
    asked = {"metric": metric, "eps": [0, 0.0625, 0.125], **options}
    isoperim.floor(frame, labels, **asked)
    for name, value in {"LEAST_ROWS": 0, "ADVANTAGE": np.inf, "TASK_PAIRS": 1 << 16}.items():
        monkeypatch.setattr(leaves, name, value)
    monkeypatch.setattr(graph, "_by_blocks", None)
    isoperim.floor(frame, labels, **asked)
    plain, found = graphs
    assert (plain.adjacency != found.adjacency).nnz == 0
    assert plain.adjacency.nnz > 0 or "apart" in kind or "one class" in kind
    np.testing.assert_array_equal(plain.class_counts, found.class_counts)
    assert found.closest[0] == pytest.approx(plain.closest[0], rel=1e-12)


def test_a_tall_table_takes_that_route_and_counts_as_a_k_d_tree_does(monkeypatch):
    rng = np.random.default_rng(0)
    rows, labels = rng.normal(size=(40_000, 4)), rng.integers(2, size=40_000)
    pairs = KDTree(rows).query_pairs(0.1, output_type="ndarray")
    monkeypatch.setattr(graph, "_by_blocks", None)
    found = []
    for threads in "13":
        monkeypatch.setenv("ISOPERIM_THREADS", threads)
        found.append(isoperim.floor(rows, labels, metric="l2", eps=0.05).to_dict())
    assert found[0] == found[1]
    assert found[0]["conflicts"] == np.count_nonzero(np.diff(labels[pairs]))
