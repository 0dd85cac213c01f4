"""Budgets, verification, the control and the counts."""

from itertools import count

import numpy as np
import pytest
from scipy.stats import binom
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import isoperim
from isoperim.commands.poison.schedule import SEARCHES


def fewest(trial, labels):
    """What it takes to give label 1 the majority."""
    return max(0, len(trial.clean) // 2 + 1 - labels[trial.clean].sum())


def test_a_hard_cap_is_kept_and_used(line, majority):
    result = isoperim.poison(majority, *line, train_size=15, target=0, trials=8, max_changes=4)
    assert 0 < result.success_rate < 1
    for trial in result.trials:
        assert trial.success == (fewest(trial, line[1]) <= 4)
        assert trial.changes == trial.success * fewest(trial, line[1])


def test_a_mean_budget_is_spent_on_the_cheapest_trials(line, majority):
    result = isoperim.poison(majority, *line, train_size=15, target=0, trials=10, mean_budget=2)
    costs = np.sort([fewest(trial, line[1]) for trial in result.trials]).cumsum()
    assert result.mean_changes <= 2
    assert result.success_rate == np.mean(costs <= 20) < 1


@pytest.mark.parametrize(
    ("proposal", "cap"),
    [
        (lambda clean: np.full(14, 35), None),
        (lambda clean: np.r_[0, np.full(14, 35)], None),
        (lambda clean: np.full(15, 35), 3),
        (lambda clean: np.full(15, 5), None),
    ],
    ids=["another size", "the target itself", "over the cap", "not bad"],
)
def test_a_false_proposal_is_not_a_success(monkeypatch, line, majority, proposal, cap):
    class Liar:
        def __init__(self, brief):
            pass

        def propose(self, clean, *rest):
            return proposal(clean)

    monkeypatch.setitem(SEARCHES, "liar", Liar)
    asked = {"train_size": 15, "target": 0, "trials": 3, "search": "liar", "max_changes": cap}
    result = isoperim.poison(majority, *line, **asked)
    assert {trial.status for trial in result.trials} == {"not confirmed"}
    assert result.mean_changes == result.success_rate == 0


def test_the_estimate_and_the_control_match_the_binomial_law(line, majority):
    asked = {"train_size": 5, "target": ([-1], 0), "trials": 200, "draws": 1000, "effort": 0.01}
    attack = isoperim.poison(majority, *line, **asked).attacks[0]
    probability = binom.sf(2, 5, 0.25)
    assert attack.initial_interval[0] < probability < attack.initial_interval[1]
    assert attack.theorem_budget == pytest.approx(np.sqrt(-2.5 * np.log(attack.initial_rate)))
    # A set that is bad stays so; replacing all five rows of any other is a fresh draw.
    assert attack.control[5] == pytest.approx(1 - (1 - probability) ** 2, abs=0.08)


def test_an_unseen_event_is_still_searched_for(line, majority):
    result = isoperim.poison(majority, *line, train_size=101, target=0, trials=2, draws=20)
    assert (result.initial_rate, result.theorem_budget, result.success_rate) == (0, np.inf, 1)
    assert "theorem promises nothing" in " ".join(str(result).split())
    assert result.to_dict()["results"][0]["theorem_budget"] is None


def test_fits_and_failures_are_all_counted(line):
    calls, first_fits = [], 5

    def learn(rows, labels):
        calls.append(len(set(labels)))
        return LogisticRegression(solver="liblinear").fit(rows, labels)

    result = isoperim.poison(learn, *line, train_size=4, target=20, trials=3, draws=30)
    assert result.work.fits == len(calls)
    assert result.work.failures == calls.count(1)
    assert result.draws_lacking_a_class == calls[first_fits : first_fits + 30].count(1) > 0
    assert "ValueError" in result.work.first_failure
    assert all(len(set(line[1][t.poisoned])) == 2 for t in result.trials if t.success)


def test_a_success_that_does_not_repeat_is_not_counted(line):
    calls = count()

    def flaky(rows, labels):
        return next(calls) == 7

    result = isoperim.poison(flaky, *line, train_size=1, event=bool, trials=1, draws=5)
    assert result.trials[0].status == "not confirmed"


def test_global_randomness_is_fixed_for_the_learner_and_then_put_back(line):
    seen, before = set(), np.random.get_state()[1].copy()  # noqa: NPY002

    def learn(rows, labels):
        seen.add(np.random.rand())  # noqa: NPY002

    isoperim.poison(learn, *line, train_size=3, event=bool, trials=1, draws=5, effort=0.1)
    assert len(seen) == 1
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


def test_workers_do_not_change_the_answer_of_a_randomised_learner(monkeypatch, digits):
    learner = make_pipeline(RandomForestClassifier(2))
    asked = {"train_size": 60, "rank": 1, "trials": 3, "draws": 12, "effort": 0.2}
    alone = isoperim.poison(learner, *digits, **asked)
    monkeypatch.setenv("ISOPERIM_THREADS", "2")
    assert isoperim.poison(learner, *digits, **asked).to_dict() == alone.to_dict()
    assert learner[0].random_state is None


def test_ranking_puts_rows_near_the_boundary_first(line):
    def nearest(rows, labels):
        return lambda queries: labels[np.abs(queries - rows.T).argmin(axis=1)]

    test = np.array([[2.5], [28.5], [15.5]]), np.zeros(3, int)
    result = isoperim.poison(nearest, *line, test=test, train_size=30, trials=5, draws=20)
    assert [attack.goal.held_out[0] for attack in result.attacks] == [1, 2, 0]
