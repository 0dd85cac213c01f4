"""Mutation tests: a wrong extracted tree is rejected, even if no label changes."""

from copy import deepcopy
from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.ensemble import RandomForestClassifier

import isoperim
from isoperim.commands.ceiling.adapter import OnStoredRows
from isoperim.commands.ceiling.cores import Fitted, Rules
from isoperim.models.front import Front
from isoperim.models.structure import Opaque
from isoperim.proofs.trees.solver import TreeSolver
from isoperim.proofs.trees.validation import TreeValidator

RNG = np.random.default_rng(0)
ROWS = np.c_[RNG.normal(size=(400, 2)), RNG.integers(4, size=400)]
LABELS = np.int64(ROWS[:, 0] + ROWS[:, 1] + 2 * (ROWS[:, 2] % 2) + RNG.normal(size=400) > 1)
ROWS[RNG.random(400) < 0.2, 1] = np.nan
MODELS = {
    "xgboost": xgboost.XGBClassifier(
        n_estimators=2, max_depth=3, feature_types=["q", "q", "c"], n_jobs=1
    ),
    "lightgbm": lightgbm.LGBMClassifier(
        n_estimators=2, num_leaves=7, min_data_per_group=1, n_jobs=1, verbose=-1
    ),
    "forest": RandomForestClassifier(2, max_depth=3, min_samples_leaf=15, random_state=0),
}


def extract_ensemble(model, rows, labels, **options):
    """The ensemble and the task that `audit` builds its solver from."""
    with pytest.MonkeyPatch.context() as patch:
        calls, create_solver = [], TreeSolver.of
        patch.setattr(TreeSolver, "of", lambda *args: calls.append(args) or create_solver(*args))
        result = isoperim.audit(
            model, rows, labels, metric="linf", eps=0.1, limits=False, **options
        )
    assert result.settings.proof == "trees", result.settings.unproved
    return calls[0][:2]


def create_solver(ensemble, task):
    return TreeSolver.of(ensemble, task, np.array([0.1]), 1.0)


@pytest.fixture(scope="module", params=MODELS)
def extracted(request):
    """The task has one complete row and one with a missing cell, so probes do nearly all work."""
    fit_options = {"categorical_feature": [2]} if request.param == "lightgbm" else {}
    model = MODELS[request.param].fit(ROWS, LABELS, **fit_options)
    budget = {0: 1, 1: 1, 2: 1}
    ensemble, task = extract_ensemble(model, ROWS[:40], LABELS[:40], categorical=[2], budget=budget)
    is_missing = np.isnan(task.rows[:, 1])
    return ensemble, task[[is_missing.argmin(), is_missing.argmax()]]


def mutate_tree(ensemble, field, node, mutate):
    """A copy in which one node of the last tree has `mutate` applied to `field`."""
    *trees, tree = ensemble.trees
    values = deepcopy(getattr(tree, field))
    values[node] = mutate(values[node])
    return replace(ensemble, trees=[*trees, replace(tree, **{field: values})])


def test_validator_rejects_small_error_in_any_leaf(extracted):
    ensemble, task = extracted
    create_solver(ensemble, task)
    leaves = np.flatnonzero(ensemble.trees[-1].children[:, 0] < 0)
    assert len(leaves) > 4
    for leaf in leaves:
        with pytest.raises(Opaque, match="scores differ"):
            create_solver(mutate_tree(ensemble, "values", leaf, lambda value: value + 1e-3), task)


@pytest.mark.parametrize("shift", [-1e-6, 1e-6])
def test_validator_rejects_small_error_in_any_threshold(extracted, shift):
    ensemble, task = extracted
    tree = ensemble.trees[-1]
    # A continuous feature's threshold is no multiple of 0.5, and a missing-only split's is huge.
    is_split = (tree.children[:, 0] >= 0) & (np.abs(tree.thresholds) < 3)
    candidates = np.flatnonzero(is_split & (tree.thresholds % 0.5 != 0))
    # A split that repeats an ancestor's threshold only separates missing values.
    nodes = set(candidates[np.unique(tree.thresholds[candidates], return_index=True)[1]])
    nodes -= set(tree.sets)
    assert nodes
    for node in nodes:
        with pytest.raises(Opaque, match="scores differ"):
            create_solver(mutate_tree(ensemble, "thresholds", node, lambda cut: cut + shift), task)


@pytest.mark.parametrize("extracted", ["xgboost", "lightgbm"], indirect=True)
def test_validator_rejects_wrong_category_set_and_missing_direction(extracted):
    ensemble, task = extracted
    tree = ensemble.trees[-1]
    set_node = min(tree.sets)
    split_node = np.flatnonzero((tree.inputs == 1) & (tree.children[:, 0] >= 0))[0]
    mutants = [mutate_tree(ensemble, "missing_left", split_node, np.logical_not)] + [
        mutate_tree(ensemble, "sets", set_node, lambda codes, code=code: [*{*codes} ^ {code}, 9])
        for code in range(4)
    ]
    for mutant in mutants:
        with pytest.raises(Opaque, match="scores differ"):
            create_solver(mutant, task)


def test_solver_validates_each_batch():
    rows = np.c_[np.arange(80) % 40, np.arange(80) // 40].astype(float)
    labels = np.int64((rows[:, 0] > 20) & (rows[:, 1] == 1))
    model = xgboost.XGBClassifier(n_estimators=1, n_jobs=1).fit(rows, labels)
    ensemble, task = extract_ensemble(model, rows, labels, fixed=[1])
    leaf = np.where(
        ensemble.trees[0].children[:, 0] < 0, ensemble.trees[0].values[:, 0], 0
    ).argmax()
    mutant = mutate_tree(ensemble, "values", leaf, lambda value: 1.01 * value)
    solver = create_solver(mutant, task[task.rows[:, 1] == 0])
    later_batch = task[(task.rows[:, 1] == 1) & (task.rows[:, 0] < 5)]
    for _ in range(2):
        with pytest.raises(Opaque, match="scores differ"):
            solver(later_batch)


def test_probes_cover_all_forest_leaves(monkeypatch):
    frame = pd.DataFrame(RNG.normal(size=(300, 4)))
    labels = RNG.integers(2, size=300)
    model = RandomForestClassifier(10, random_state=0).fit(frame, labels)
    ensemble, task = extract_ensemble(model, frame[:2], labels[:2], effort=0.01)
    batches = []
    monkeypatch.setattr(TreeValidator, "_compare_outputs", lambda _, rows: batches.append(rows))
    monkeypatch.setattr("isoperim.proofs.trees.validation.block_rows", lambda width: 50)
    create_solver(ensemble, task)
    probes = np.concatenate(batches)
    leaf_counts = [tree.get_n_leaves() for tree in model]
    assert [len(set(leaves)) for leaves in model.apply(probes).T] == leaf_counts
    assert len(probes) < sum(leaf_counts)  # Each probe covers several of the 2 sides per split.


def test_audit_applies_threshold_to_sigmoid_of_rule_scores(attack):
    """The score is -2, 0.75 and 3.5 on three intervals, and the logit of 0.7 is 0.85."""
    front = Front(np.array([0]), np.zeros(1), np.ones(1), np.array([np.inf]))
    splits = np.zeros((2, 1), int), np.array([[1.0], [2.0]]), np.ones((2, 1), bool)
    rules = Rules(*splits, np.ones(2, int), np.full(2, 2.75), np.array([0.0, -2.0]))
    rows = np.array([[0.25], [0.5], [2.25], [2.5]])
    result = attack(OnStoredRows(Fitted(front, rules)), rows, [0, 0, 1, 1], threshold=0.7)
    np.testing.assert_allclose(result.certified_distances, [1.75, 1.5, 0.25, 0.5], rtol=1e-6)
