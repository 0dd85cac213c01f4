"""The floor on cross-entropy, beside a general solver."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import Bounds, LinearConstraint, minimize
from scipy.spatial.distance import cdist

import isoperim
from isoperim import InputError
from isoperim.cli.main import main


def sample(count, classes, seed):
    rng = np.random.default_rng(seed)
    labels = np.r_[
        np.arange(classes),
        rng.integers(classes, size=count - classes) // (1 + seed % 2 * (classes > 2)),
    ]
    return rng.normal(size=(count, 2)), labels


def conflicts(rows, labels, eps):
    return np.argwhere(np.triu((cdist(rows, rows) <= 2 * eps) & (labels[:, None] != labels)))


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("classes", [2, 3, 5])
@pytest.mark.parametrize("seed", range(4))
def test_a_convex_solver_agrees(seed, classes, balanced):
    rows, labels = sample(24, classes, seed)
    floor = isoperim.floor(rows, labels, metric="l2", eps=0.4, balanced=balanced)
    weights = 1 / (classes * np.bincount(labels)[labels]) if balanced else np.full(24, 1 / 24)
    best = minimize(
        lambda q: (-weights @ np.log(q), -weights / q),
        np.full(24, 0.4),
        jac=True,
        method="SLSQP",
        bounds=Bounds(1e-4, 1),
        constraints=LinearConstraint(np.eye(24)[conflicts(rows, labels, 0.4)].sum(axis=1), ub=1),
        options={"ftol": 1e-13, "maxiter": 500},
    )
    assert floor.log_loss == pytest.approx(best.fun, abs=1e-7)
    np.testing.assert_allclose(floor.soft_labels, best.x, atol=1e-4)


@pytest.mark.parametrize(("classes", "balanced"), [(2, False), (2, True), (4, True)])
def test_the_soft_labels_are_allowed_and_attain_the_certificate(classes, balanced):
    rows, labels = sample(1500, classes, 0)
    rows[:, 0] += labels
    floor = isoperim.floor(rows, labels, metric="l2", eps=0.1, balanced=balanced)
    chances = floor.soft_labels
    assert chances[conflicts(rows, labels, 0.1)].sum(axis=1).max() <= 1 + 1e-9
    assert len(np.unique(chances.round(9))) > 20
    loss = np.average(-np.log(chances), weights=floor.facts.weights)
    assert floor.log_loss == pytest.approx(loss, rel=1e-9)


def test_closed_forms():
    apart, star = isoperim.floor([[0], [1], [1], [1]], [0, 1, 1, 1], metric="l2", eps=[0.1, 0.5])
    assert (apart.log_loss, apart.soft_labels.tolist()) == (0, [1] * 4)
    np.testing.assert_allclose(star.soft_labels, [0.25, 0.75, 0.75, 0.75])
    # Three rows that conflict in pairs need not share a point, so none is held to a third.
    triangle = isoperim.floor(np.eye(3), range(3), metric="l2", eps=0.71)
    assert triangle.log_loss == pytest.approx(np.log(2))


def test_the_check_refuses_false_prices():
    rows, labels = np.array([[0.0], [1], [2], [9]]), np.array([0, 1, 0, 1])
    floor = isoperim.floor(rows, labels, metric="l2", eps=0.5, log_loss=True)
    own = floor.cross_entropy
    assert floor.verify(rows, labels)
    for forged in (
        replace(own, prices=-own.prices),
        replace(own, pairs=np.array([[0, 1], [2, 3]])),
    ):
        assert not replace(floor, cross_entropy=forged).verify(rows, labels)
    assert (
        replace(floor, cross_entropy=replace(own, prices=3 * own.prices)).log_loss < floor.log_loss
    )


def test_it_is_found_only_when_asked_for_and_then_saved(tmp_path):
    floor = isoperim.floor(*sample(50, 2, 0), metric="l2", eps=0.3)
    assert floor.to_dict()["log_loss"] is None and "log loss" not in str(floor)
    floor.save(tmp_path / "before.npz")
    with pytest.raises(InputError, match="log_loss=True"):
        _ = isoperim.load(tmp_path / "before.npz").log_loss
    assert pickle.loads(pickle.dumps(floor)).log_loss == floor.log_loss > 0
    floor.save(tmp_path / "after.npz")
    assert isoperim.load(tmp_path / "after.npz").log_loss == floor.log_loss


def test_the_certificate_file_proves_the_printed_figure(tmp_path, capsys):
    rows, labels = sample(50, 3, 0)
    np.savez(tmp_path / "data.npz", x=rows, y=labels)
    command = f"floor {tmp_path}/data.npz --metric l2 --eps 0.3 --log-loss --json --certificate"
    assert main([*command.split(), str(tmp_path / "proof.csv")]) == 0
    [printed] = json.loads(capsys.readouterr().out)["results"]
    prices = pd.read_csv(tmp_path / "proof.csv").query("kind == 'price'")
    charges = np.bincount(prices.row, prices.share, 50)
    chances = 1 / np.maximum(50 * charges, 1)
    value = charges @ chances - np.log(chances).mean() - prices.share.sum() / 2
    assert value == pytest.approx(printed["log_loss"]) and len(printed["soft_labels"]) == 50
