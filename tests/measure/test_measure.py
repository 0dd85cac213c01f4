import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from sklearn.datasets import load_digits

import isoperim
from isoperim import InputError
from isoperim.commands.measure.uncertainty import label_uncertainty
from isoperim.commands.measure.witnesses.base import Candidate, unit_rows
from isoperim.commands.measure.witnesses.halfspace import Halfspace
from isoperim.commands.measure.witnesses.methods import METHODS

ROWS = np.random.default_rng(0).standard_normal((600, 5)) * [1, 1, 3, 1, 1]
QUICK = {"metric": "l2", "eps": 0.5, "risk": 0.1, "method": "halfspace"}


def test_counts_follow_from_the_witness():
    result = isoperim.measure(ROWS[:300], test=ROWS[300:], **QUICK)
    scores = result.witness(ROWS[300:])
    assert result.risk == np.mean(scores <= result.threshold) == 0.1
    assert result.adversarial_risk == np.mean(scores <= result.threshold + 0.5)
    assert np.array_equal(result.region_rows, np.flatnonzero(scores <= result.threshold))
    assert len(result.band_rows) == round(300 * result.excess)
    assert result.adversarial_risk_at([0, 0.5, 99]).tolist() == [0.1, result.adversarial_risk, 1]
    assert float(result.robustness()) == pytest.approx(
        np.maximum(scores - result.threshold, 0).mean()
    )
    assert next(iter(result.leading_features())) == "[2]"
    with pytest.raises(FrozenInstanceError):
        result.risk = 0


@pytest.mark.parametrize("metric", ["linf", "l2", "l1", "l0"])
def test_held_out_rows_never_steer_the_search(metric):
    options = {"metric": metric, "risk": 0.1, "effort": 0.1}
    one = isoperim.curve(ROWS[:300], test=ROWS[300:], **options)
    other = isoperim.curve(ROWS[:300], test=ROWS[300:, ::-1] * 7 + 1, **options)
    for a, b in zip(one, other, strict=True):
        assert a.eps == b.eps
        assert np.array_equal(a.witness(ROWS), b.witness(ROWS))


@pytest.mark.parametrize(("metric", "eps"), [("linf", 2), ("l2", 8), ("l0", 3)])
def test_a_seed_gives_one_answer_at_any_thread_count(monkeypatch, metric, eps):
    def scores(threads, seed):
        monkeypatch.setenv("ISOPERIM_THREADS", threads)
        options = {"metric": metric, "eps": eps, "risk": 0.1, "effort": 0.1, "seed": seed}
        return isoperim.measure(load_digits().data, **options).scores

    assert np.array_equal(scores("1", 3), scores("5", 3))
    assert not np.array_equal(scores("1", 3), scores("1", 4))


@pytest.mark.parametrize("form", [lambda x: x, lambda x: x / 255, lambda x: np.float32(x) / 255])
def test_exactly_eight_grey_levels_is_inside(form):
    levels = np.arange(256, dtype=np.uint8).repeat(4).reshape(-1, 1, 1)
    for risk in np.arange(5, 60, 6) / 256:
        options = {"metric": "linf", "eps": 8 / 255, "risk": risk, "method": "halfspace"}
        assert (
            isoperim.measure(form(levels), test=form(levels), groups="", **options).excess
            == 8 / 256
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exactly_eps_is_inside_for_decimals(dtype):
    values = (np.arange(500) / 100 + 3).astype(dtype)[:, None]
    for risk in np.arange(20, 200, 17) / 500:
        options = {"metric": "l2", "eps": 0.07, "risk": risk, "method": "halfspace"}
        assert isoperim.measure(values, test=values, groups="", **options).excess == pytest.approx(
            7 / 500
        )


def test_a_curve_never_decreases_and_can_hold_together():
    options = {"metric": "l2", "eps": [0.3, 0.1, 0.11, 0.12], "risk": [0.1, 0.105], "effort": 0.1}
    alone, together = (isoperim.curve(ROWS, simultaneous=s, **options) for s in (False, True))
    for name in ("adversarial_risk", "upper_bound"):
        table = np.reshape([getattr(result, name) for result in alone], (2, 4))
        assert (np.diff(table, axis=0) >= 0).all()
        assert (np.diff(table, axis=1) >= 0).all()
    assert all(a.upper_bound < b.upper_bound for a, b in zip(alone, together, strict=True))
    assert "on its own" in " ".join(str(alone).split())
    assert "together" in str(together)
    assert len(json.loads(json.dumps(alone.to_dict()))["results"]) == 8


def test_sorted_data_is_shuffled_and_copies_are_reported():
    rows = np.sort(ROWS, axis=0)
    assert 250 < np.median(isoperim.measure(rows, **QUICK).held_out) < 350
    result = isoperim.measure(rows[:400], test=rows[393:], **QUICK)
    assert result.settings.overlap == 7
    assert result.settings.training_rows == 393
    assert "a copy or a group member in the data: 7" in " ".join(str(result).split())


def test_defaults_are_stated():
    curve = isoperim.curve(ROWS, metric="l2", method="halfspace")
    assert curve[-1].eps == pytest.approx(curve.data.neighbour_distance / 2, rel=0.05)
    assert curve[0].requested_risk == 0.05
    assert "No eps was given" in str(curve)
    assert "No risk was given" in str(curve)


@pytest.mark.parametrize("method", ["halfspace", "quadric", "balls"])
def test_a_region_can_be_made_to_hold_uncertain_rows(method):
    rows = np.random.default_rng(1).standard_normal((6000, 4)) * [3, 1, 0.7, 0.5]
    first = 1 / (1 + np.exp(3 * (rows[:, 1] - 1.5)))
    options = {"metric": "l2", "eps": 0.5, "risk": 0.1, "method": method, "effort": 0.5}
    options |= {"soft_labels": np.c_[first, 1 - first], "labels": np.zeros(6000, int)}
    free, bound = (
        isoperim.measure(rows, **options),
        isoperim.measure(rows, min_uncertainty=0.6, **options),
    )
    assert bound.uncertainty == pytest.approx(2 * (1 - first[bound.region_rows]).mean())
    assert free.uncertainty < 0.4
    assert bound.uncertainty > 0.55
    assert bound.adversarial_risk > free.adversarial_risk


@pytest.mark.parametrize("metric", ["linf", "l2", "l1", "l0"])
@pytest.mark.parametrize(
    ("rows", "eps", "risk"),
    [
        (ROWS[:40, :1], 0.5, 0.2),
        (ROWS[:60].repeat(40, axis=1), 0, 0.9),
        (ROWS[:200] > 1, 1, 0.5),
        (np.eye(100)[:, :3], 1e9, 0.1),
        (ROWS[:100] * 1e30, 1e29, 0.1),
        (ROWS[:100] * 1e-30 + 1e-25, 1e-31, 0.1),
    ],
)
def test_awkward_data_gives_ordered_figures(metric, rows, eps, risk):
    result = isoperim.measure(rows, metric=metric, eps=eps, risk=risk, effort=0.05)
    assert risk <= result.risk <= result.adversarial_risk <= result.upper_bound <= 1


@pytest.mark.parametrize(
    ("rows", "change", "message"),
    [
        (np.where(ROWS > 8, np.inf, ROWS), {}, "inf"),
        (ROWS[:0], {}, "no values"),
        (np.ones((100, 3)), {}, "constant"),
        (ROWS, {"eps": -1}, "eps is -1"),
        (ROWS, {"eps": np.nan}, "eps is nan"),
        (ROWS, {"eps": [1, 2]}, "curve"),
        (ROWS, {"risk": 5}, "between 0 and 1"),
        (ROWS, {"risk": 0}, "between 0 and 1"),
        (ROWS, {"risk": 0.001}, "at least 6,000 rows"),
        (ROWS, {"method": "boxes"}, "does not suit the l2 metric"),
        (ROWS, {"method": "magic"}, "unknown"),
        (ROWS, {"metric": "l3"}, "Unknown metric"),
        (ROWS, {"shapes": 3}, "boxes or balls"),
        (ROWS, {"seed": -1}, "seed"),
        (ROWS, {"confidence": 95}, "confidence"),
        (ROWS, {"min_uncertainty": 0.5}, "needs soft_labels"),
        (ROWS, {"soft_labels": np.ones((600, 2))}, "add up to 1"),
        (ROWS, {"soft_labels": np.eye(2)}, "600 rows"),
    ],
)
def test_bad_input_names_its_cause(rows, change, message):
    with pytest.raises(InputError, match=message):
        isoperim.measure(rows, **QUICK | change)


def test_concurrent_calls_and_a_fork_give_the_same_answer():
    def answer(_=None):
        return isoperim.measure(ROWS, metric="l2", eps=0.5, risk=0.1, effort=0.1).threshold

    expected = answer()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(answer, range(4))) == {expected}
    if not (child := os.fork()):
        try:
            os._exit(answer() != expected)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_other_radii_count_exact_ties_too():
    rows = (np.random.default_rng(0).integers(60, size=(400, 1)) / 10).astype(np.float32)
    result = isoperim.measure(rows, **QUICK | {"eps": 0})
    tenths = np.round(10 * result.scores) - round(10 * result.threshold)
    for steps in range(9):
        assert result.adversarial_risk_at(steps / 10) == np.mean(tenths <= steps)


def test_only_unlabelled_rows_take_their_likeliest_class():
    dataset = isoperim.read(ROWS[:2], [0, 1], test=ROWS[2:3])
    assert label_uncertainty([[0.1, 0.9]] * 3, dataset) == pytest.approx([1.8, 0.2, 0.2])


def test_labels_say_what_the_region_is_made_of():
    labels = np.array(["near"] * 900 + ["far"] * 100)
    rows = np.random.default_rng(0).normal(size=(1000, 2)) + 40 * (labels == "far")[:, None]
    asked = {"metric": "l2", "eps": 1, "risk": 0.15, "method": "halfspace"}
    result = isoperim.measure(rows, labels, **asked)
    share = np.mean(labels[result.region_rows] == "far")
    assert result.region_labels == pytest.approx({"far": share, "near": 1 - share})
    assert f"its rows are {share:.0%} far, {1 - share:.0%} near" in " ".join(str(result).split())
    assert isoperim.measure(rows, **asked).region_labels == {}


def test_more_effort_includes_the_candidates_of_less(monkeypatch):
    efforts, plain = [], METHODS["trees"]

    def search(task):
        efforts.append(task.effort)
        return plain.search(task)

    monkeypatch.setitem(METHODS, "trees", replace(plain, search=search))
    rows = np.random.default_rng(0).normal(size=(400, 3))
    isoperim.measure(rows, metric="linf", eps=0.2, risk=0.2, method="trees", effort=3)
    assert efforts == [1, 2, 3]


def test_folds_unmask_a_search_that_learns_its_validation_rows_by_heart(monkeypatch):
    def search(task):
        """The best of many directions on the very rows that will judge it."""
        normals = unit_rows(task.random("luck").normal(size=(3000, 30)))
        costs = task.validation.costs(normals @ task.validation.rows.T, task.targets)
        return [Candidate(Halfspace(normals[costs.argmin()]))]

    monkeypatch.setitem(METHODS, "quadric", replace(METHODS["quadric"], search=search))
    monkeypatch.delitem(METHODS, "balls")
    rows = np.random.default_rng(0).normal(size=(1600, 30)) * np.r_[2.5, np.ones(29)]
    asked = {"metric": "l2", "eps": 0.4, "risk": 0.2}
    fooled = [
        sum(
            isoperim.measure(rows, seed=s, effort=effort, **asked).method == "quadric"
            for s in range(6)
        )
        for effort in (0.99, 1)
    ]
    assert fooled[0] >= 2 and fooled[1] == 0


def test_a_refit_that_spoils_a_witness_for_its_target_is_dropped(monkeypatch):
    wide, flat = Halfspace(np.array([1.0, 0])), Halfspace(np.array([0, 1.0]))
    method = replace(METHODS["halfspace"], search=lambda _: [Candidate(wide, None, lambda: flat)])
    monkeypatch.setitem(METHODS, "halfspace", method)
    rows = np.random.default_rng(0).normal(size=(400, 2)) * [9, 1]
    result = isoperim.measure(rows, metric="l2", eps=1, risk=0.2, method="halfspace")
    assert result.witness.function is wide
