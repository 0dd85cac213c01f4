"""Copies and groups count once; rows that are equal by chance count in full."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.neighbors import KNeighborsClassifier

import isoperim
from isoperim import InputError
from isoperim.support.binomial import Sampling, interval

QUICK = {"metric": "l2", "eps": 0.5, "risk": 0.2, "method": "halfspace"}


def independent_rows(rows, **options):
    labels = np.arange(len(rows)) % 2
    result = isoperim.floor(np.asarray(rows, float), labels, metric="l0", eps=0, **options)
    return result.facts.sampling.effective_rows(0.5)


def one_hot(random, sizes):
    return np.hstack([np.eye(size)[random.integers(size, size=2000)] for size in sizes])


@pytest.mark.parametrize(
    "draw",
    [
        lambda r: r.integers(2, size=(2000, 1)),
        lambda r: r.integers(2, size=(2000, 7)),
        lambda r: r.random((2000, 60)) < 0.02,
        lambda r: r.poisson(r.gamma(1, 2, (2000, 1)), (2000, 4)),
        lambda r: np.log1p(r.poisson(3, (2000, 2))),
        lambda r: np.log1p(r.poisson(30, (2000, 1))),
        lambda r: np.eye(8, 2)[r.integers(8, size=2000)] * r.choice(r.gamma(1, 9, 60), (2000, 1)),
        lambda r: r.normal(size=(2000, 2)).round(1),
        lambda r: one_hot(r, [3, 4, 2, 5]),
        lambda r: (
            (r.random((8, 20)) < 0.5)[r.integers(8, size=2000)] ^ (r.random((2000, 20)) < 0.05)
        ),
        lambda r: np.where(r.random((2000, 1)) < 0.3, -0.78, r.normal(size=(2000, 6))),
    ],
)
def test_rows_that_are_equal_by_chance_stay_evidence(draw):
    assert independent_rows(draw(np.random.default_rng(1))) > 1000


@pytest.mark.parametrize("evenly", [False, True])
@pytest.mark.parametrize(
    "draw",
    [
        lambda r: r.normal(size=(100, 1)),
        lambda r: r.normal(size=(100, 3)).round(1),
        lambda r: r.integers(2, size=(100, 20)),
        lambda r: r.integers(100, size=(100, 4)),
    ],
)
def test_copies_count_once(draw, evenly):
    random = np.random.default_rng(1)
    chosen = np.arange(2000) % 100 if evenly else random.integers(100, size=2000)
    rows = draw(random)[chosen]
    assert 70 < independent_rows(rows) < 110
    assert independent_rows(rows, groups="") == 2000


def test_a_copied_table_of_few_bits_keeps_its_true_size():
    assert (
        independent_rows(np.random.default_rng(0).integers(2, size=(100, 4)).repeat(20, 0)) == 100
    )


@pytest.mark.parametrize("kind", ["even", "uneven", "groups"])
def test_the_upper_bound_covers(kind):
    truth, bounds = norm.cdf(norm.ppf(0.2) + 0.5), []
    for seed in range(60):
        random = np.random.default_rng(seed)
        owners = np.arange(100).repeat(random.geometric(0.05, 100) if kind == "uneven" else 20)
        rows, groups = random.normal(size=(100, 2))[owners], None
        if kind == "groups":
            rows, groups = rows + random.normal(0, 0.01, rows.shape), owners
        result = isoperim.measure(rows, groups=groups, seed=seed, **QUICK)
        others = np.delete(owners, result.held_out)
        assert len(set(owners[result.held_out]) & set(others)) <= 3 * (kind == "uneven")
        bounds.append(result.upper_bound)
    assert truth <= np.quantile(bounds, 0.05) < np.median(bounds) < 0.85


def test_limits_cover_when_the_event_favours_large_clusters():
    random, sizes = np.random.default_rng(0), np.r_[np.full(20, 50), np.ones(1000, int)]
    sampling = Sampling.of(np.arange(1020).repeat(sizes))
    for rate in (0.05, 0.1, 0.3):
        counts = 50 * random.binomial(20, rate, 1000)
        assert np.mean([sampling.upper(count, 0.05) < rate / 2 for count in counts]) <= 0.05
        assert np.mean([sampling.lower(count, 0.05) > rate / 2 for count in counts]) <= 0.05


def test_floor_and_audit_give_copied_rows_the_bounds_of_the_originals():
    random = np.random.default_rng(0)
    rows, labels = random.normal(size=(80, 2)), random.integers(2, size=80)
    threat, copies = {"metric": "l2", "eps": 0.1}, (rows.repeat(9, 0), labels.repeat(9))
    plain, copied = (isoperim.floor(*data, **threat) for data in ((rows, labels), copies))
    assert copied.lower_bound == pytest.approx(plain.lower_bound)
    assert "720 rows as 80 independent" in " ".join(str(copied).split())
    result = isoperim.audit(lambda x: x[:, 0] > 0, *copies, effort=0.1, **threat)
    assert result.interval() == pytest.approx(interval(80 * result.adversarial_risk, 80, 0.95))
    assert result.floor.lower_bound == pytest.approx(plain.lower_bound)


def test_a_test_split_that_repeats_the_data_is_shared_out():
    rows = np.random.default_rng(0).normal(size=(400, 3))
    settings = isoperim.measure(rows, test=rows[::-1], **QUICK).settings
    assert (settings.training_rows, settings.held_out_rows, settings.overlap) == (200, 200, 400)


def test_groups_come_from_a_column_a_file_or_values(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["a", "b"])
    names = pd.Series([f"p{n // 3}" for n in range(300)], name="Patient")
    frame.join(names).to_csv(tmp_path / "t.csv", index=False)
    names.to_csv(tmp_path / "g.csv", index=False)
    found = [
        isoperim.measure(data, groups=groups, **QUICK)
        for data, groups in [
            (tmp_path / "t.csv", "patient"),
            (frame, tmp_path / "g.csv"),
            (frame, names),
        ]
    ]
    assert {(one.data.columns, tuple(one.held_out)) for one in found} == {
        (("a", "b"), tuple(found[0].held_out))
    }
    assert set(np.bincount(found[0].held_out // 3)) == {0, 3}
    with pytest.raises(InputError, match="each of the 350 rows"):
        isoperim.read(frame, test=frame[:50], groups=names)
    with pytest.raises(InputError, match="test rows lack their groups"):
        isoperim.read(tmp_path / "t.csv", test=frame, groups="patient")
    with pytest.raises(InputError, match="copies and groups kept on one side"):
        isoperim.measure(frame, groups=np.zeros(300), **QUICK)


@pytest.mark.parametrize("event", [{"max_error": 0.5}, {"target": 7}])
def test_poison_keeps_a_held_out_group_out_of_the_pool(event, monkeypatch):
    monkeypatch.setenv("ISOPERIM_THREADS", "1")
    rows, groups = np.random.default_rng(0).normal(size=(90, 2)), np.arange(90) // 3
    small = {"train_size": 10, "trials": 1, "draws": 5, "effort": 0.05}
    result = isoperim.poison(
        KNeighborsClassifier(1), rows, groups % 2, groups=groups, **small, **event
    )
    held_out = set(groups[result.attacks[0].goal.held_out])
    assert set(groups[result.pool]) == set(range(30)) - held_out
