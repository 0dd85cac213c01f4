"""The query attack finds an example that only one vertex and one category hold."""

import numpy as np
import pandas as pd
import pytest

OFFSETS = {
    "linf": [1, -1, 1, 1, -1, 1, -1],
    "l2": np.array([1, -1, 1, 1, -1, 1, -1]) * (0.75 / 7) ** 0.5,
    "l1": [0, 0, 0, -0.5, 0, 0, 0],
}


@pytest.mark.parametrize("metric", OFFSETS)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("minimal", [True, False])
def test_audit_finds_isolated_vertex(attack, metric, dtype, minimal):
    names = list("abcdefg")
    rows = pd.DataFrame(np.full((2, 7), [[10.1], [50.1]], dtype), columns=names)
    rows["town"] = pd.Categorical(["t0", "t0"], [f"t{index}" for index in range(20)])
    vertex = 10.1 + np.array(OFFSETS[metric])

    def predict(frame):
        is_near = np.abs(frame[names].to_numpy() - vertex).max(axis=1) < 1e-3
        return is_near & (frame["town"] == "t17").to_numpy()

    budget = dict.fromkeys(names, 1) | {"town": 2}
    options = {"classes": [0, 1], "minimal": minimal, "effort": 0.1}
    result = attack(predict, rows, [0, 0], metric=metric, eps=1, budget=budget, **options)
    assert (result.distances <= 1).tolist() == [True, False]


def test_audit_finds_isolated_vertex_of_bounds_under_l0(attack):
    def predict(batch):
        return (batch[:, 2] == 0) & (batch[:, 5] == 9) & ((batch == 4.5).sum(axis=1) == 10)

    options = {"metric": "l0", "eps": 2, "bounds": (0, 9), "classes": [0, 1], "effort": 0.1}
    assert attack(predict, np.full((1, 12), 4.5), [0], **options).distances.tolist() == [2]
