"""The searches that are not exact: how near they come, and what they never return."""

import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from isoperim.commands.audit import schedule as plan

ORDERS = {"linf": np.inf, "l2": 2, "l1": 1, "l0": 0}


class Hidden(torch.nn.Module):
    """A linear model that the audit cannot recognise as one."""

    def __init__(self, model, before=lambda x: x, after=lambda x: x):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.tensor(model.coef_.T).float())
        self.offsets = torch.tensor(model.intercept_).float()
        self.before, self.after = before, after

    def forward(self, rows):
        return self.after(self.before(rows) @ self.weights + self.offsets)


@pytest.fixture
def linear(blobs):
    rows, labels = blobs(3, count=30, width=8)
    return LogisticRegression(alpha=0.05).fit(rows, labels), rows, labels


def ratios(found, exact):
    return found.prediction_change.distances / exact.prediction_change.distances


@pytest.mark.parametrize("metric", ORDERS)
@pytest.mark.parametrize(
    ("disguise", "slack"),
    [
        (Hidden, 1.005),
        (lambda model: Hidden(model, after=lambda z: z.softmax(1)), 1.005),
        (lambda model: model.predict_proba, 1.005),
        (lambda model: model.predict, 1.05),
    ],
    ids=["logits", "softmax", "scores", "labels"],
)
def test_a_disguised_linear_model_is_nearly_solved(attack, linear, metric, disguise, slack):
    model, *data = linear
    exact, found = (
        attack(m, *data, metric=metric, bounds=(0, 1)) for m in (model, disguise(model))
    )
    assert ratios(found, exact).min() >= 1 - 1e-4
    assert np.median(ratios(found, exact)) <= slack


@pytest.mark.parametrize("disguise", [Hidden, lambda model: model.predict])
def test_a_target_is_reached_by_gradients_or_by_labels(attack, linear, disguise):
    model, *data = linear
    exact, found = (attack(m, *data, target=1).target_label for m in (model, disguise(model)))
    assert found.distances.mean() <= 1.05 * exact.distances.mean()
    assert (model.predict(found.examples) == 1).all()


@pytest.mark.parametrize("metric", ORDERS)
def test_a_disguised_tree_is_nearly_solved(attack, blobs, metric):
    rows, labels = blobs(3, count=40)
    model = DecisionTreeClassifier(random_state=0).fit(rows, labels)
    exact, found = (attack(m, rows, labels, metric=metric) for m in (model, model.predict_proba))
    assert np.median(ratios(found, exact)) <= 1.05


@pytest.mark.parametrize(
    "mask",
    [
        {"before": lambda x: (x * 64).round() / 64},
        {"before": lambda x: x.detach()},
        {"before": lambda x: torch.from_numpy(x.numpy())},
        {"before": lambda x: 2 * x.detach() - x},
        {"after": lambda z: (z * 1e6).softmax(1)},
    ],
    ids=["rounded", "detached", "through NumPy", "reversed", "saturated"],
)
def test_masked_gradients_fall_back_on_queries(attack, linear, mask):
    model, *data = linear
    exact, found = attack(model, *data), attack(Hidden(model, **mask), *data)
    assert np.median(ratios(found, exact)) <= 1.1
    assert found.evidence.settings.masked_gradients
    assert "masked" in str(found)


@pytest.mark.parametrize("metric", ORDERS)
def test_examples_are_errors_at_their_distance_and_in_bounds(attack, blobs, metric):
    rows, labels = blobs(3, count=24)
    rows = rows * 40 - 30  # Far outside [0, 1].
    rows.flags.writeable = False
    model = RandomForestClassifier(5, max_depth=2, random_state=0).fit(rows, labels)
    labels[:2] = (labels[:2] + 1) % 3
    result = attack(
        model, rows, labels, metric=metric, eps=3, bounds=(-30, 10), fixed=[4], effort=0.3
    )
    examples, found = result.adversarial_examples, result.errors.found
    lengths = np.linalg.norm(examples - rows, ORDERS[metric], axis=1)
    assert found.mean() > 0.9
    assert (model.predict(examples) != labels)[found].all()
    assert ((examples >= -30) & (examples <= 10)).all()
    np.testing.assert_array_equal(examples[:, 4], rows[:, 4])
    np.testing.assert_allclose(lengths[found], result.distances[found])
    assert result.adversarial_risk == np.mean(found & (lengths <= 3))
    wrong = model.predict(rows) != labels
    assert wrong.any()
    np.testing.assert_array_equal(lengths == 0, wrong | ~found)


def test_a_failed_search_is_not_reported_as_robustness(attack, blobs):
    rows, labels = blobs(2, count=20)
    result = attack(lambda x: np.zeros(len(x), int), rows, labels, effort=0.1)
    assert result.not_found == (labels == 0).sum()
    assert result.adversarial_risk == result.risk
    np.testing.assert_array_equal(result.adversarial_examples, rows)
    assert "failed search" in " ".join(str(result).split())
    assert result.to_dict()["errors"]["robustness"]["1"] is None


def test_nan_from_the_model_is_never_an_example(attack, blobs):
    rows, _ = blobs(2, count=20)

    def model(x):
        return np.where((x > 1).any(axis=1, keepdims=True), np.nan, np.c_[x[:, 0], 1 - x[:, 0]])

    result = attack(model, rows, model(rows).argmax(axis=1))
    np.testing.assert_allclose(result.distances, np.abs(rows[:, 0] - 0.5), rtol=0.05)


@pytest.mark.parametrize(
    "cheat",
    [
        lambda goal: goal.rows + np.eye(5)[0] * 1e-9,
        lambda goal: np.where(np.arange(5) == 0, 2 - 3.0 * goal.labels[:, None], goal.rows),
        lambda goal: 1 - goal.rows,
        lambda goal: goal.rows * np.nan,
    ],
    ids=["same label", "out of bounds", "fixed feature", "NaN"],
)
def test_proposals_are_verified(attack, blobs, monkeypatch, cheat):
    rows, _ = blobs(2, count=20)
    for method in ("moved", "move_within"):
        monkeypatch.setattr(plan.AttackTask, method, lambda goal, steps: cheat(goal))
    labels = (rows[:, 0] > 0.5).astype(int)
    result = attack(lambda x: x[:, 0] > 0.5, rows, labels, bounds=(0, 1), fixed=[1])
    assert result.not_found == 20


@pytest.mark.parametrize("kind", ["neighbours", "network"])
def test_a_seed_gives_one_answer_at_any_thread_count(attack, linear, monkeypatch, kind):
    model, rows, labels = linear
    model = Hidden(model) if kind == "network" else KNeighborsClassifier(3).fit(rows, labels)
    monkeypatch.setattr(plan, "MOST_BLOCK", 16)
    runs = []
    for threads in "13":
        monkeypatch.setenv("ISOPERIM_THREADS", threads)
        runs.append(attack(model, rows, labels, seed=5, effort=0.1).adversarial_examples)
    np.testing.assert_array_equal(*runs)
