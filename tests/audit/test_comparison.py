"""The figures beside the limits, in Python and on the command line."""

import copy
import json
import pickle
import sys

import numpy as np
import pytest
import skops.io
from scipy.stats import binomtest, norm
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import isoperim
from isoperim import InputError
from isoperim.cli.main import main
from isoperim.commands.audit.entry import compare


@pytest.fixture(scope="module")
def gaussians():
    """Two unit normals, 4 apart, with the best model: all three curves have closed forms."""
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=2000)
    rows = rng.standard_normal((2000, 2)) + np.outer(4 * labels - 2, [1, 0])
    model = LogisticRegression().fit([[-1, 0], [1, 0]], [0, 1])
    return model, rows, labels


@pytest.fixture(scope="module")
def audited(gaussians):
    return isoperim.audit(*gaussians, metric="l2", eps=[0.5, 1], effort=0.1)


@pytest.fixture
def command(blobs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    rows, labels = blobs(2, count=30)
    np.savez("data.npz", x=rows, y=labels)

    def run(*arguments):
        status = main(["audit", "data.npz", "--metric", "l2", "--eps", "0.2", *arguments])
        return status, *capsys.readouterr()

    run.model, run.rows = LogisticRegression(alpha=0.05).fit(rows, labels), rows
    return run


def test_the_best_model_meets_its_closed_form_and_the_floor(audited):
    for one in audited:
        low, high = one.interval()
        assert low <= norm.cdf(one.eps - 2) <= high
        exact = binomtest(round(2000 * one.adversarial_risk), 2000).proportion_ci()
        assert (low, high) == pytest.approx(tuple(exact))
        assert one.measure.requested_risk == one.risk
        assert one.floor.loss <= one.adversarial_risk
        assert 0.8 < one.explained_by_labels <= 1
    assert "true labels do not change within eps" in " ".join(str(audited).split())


def test_robustness_is_the_mean_of_the_smallest_distances(audited, gaussians):
    _, rows, labels = gaussians
    distances = np.sort(np.maximum(rows[:, 0] * (2 * labels - 1), 0))
    expected = [distances[:1000].sum() / 2000, distances.mean()]
    np.testing.assert_allclose(audited[0].robustness([0.5, 1]), expected, atol=1e-6)
    change = audited[0].prediction_change.robustness()
    assert float(change) == pytest.approx(np.abs(rows[:, 0]).mean())


def test_distances_or_two_rates_give_the_same_comparison(audited, gaussians):
    last, shared = audited[-1], {"metric": "l2", "effort": 0.1}
    given = compare(*gaussians[1:], eps=[0.5, 1], distances=last.distances, **shared)[-1]
    rates = compare(
        *gaussians[1:], eps=1, risk=last.risk, adversarial_risk=last.adversarial_risk, **shared
    )
    for other in (given, rates):
        assert (other.risk, other.adversarial_risk) == (last.risk, last.adversarial_risk)
        assert other.floor.loss == last.floor.loss
        assert other.measure.requested_risk == last.risk
        assert "not verified" in str(other)
    assert given.explained_by_geometry == last.explained_by_geometry


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "Give distances"),
        ({"risk": 0.1}, "Give distances"),
        ({"risk": 0.3, "adversarial_risk": 0.2}, "includes risk"),
        ({"risk": 0.1, "adversarial_risk": 0.2, "eps": [1, 2]}, "one radius"),
        ({"distances": [1, 2]}, "one for each row"),
        ({"distances": -np.ones(60)}, "0 or more"),
    ],
)
def test_unusable_results_are_refused(blobs, given, message):
    with pytest.raises(InputError, match=message):
        compare(*blobs(), **{"metric": "l2", "eps": 1} | given)


def test_the_test_split_is_audited_and_may_be_sampled(gaussians, attack):
    model, rows, labels = gaussians
    result = attack(
        model, rows[:50], labels[:50], test=(rows[50:], labels[50:]), sample=30, eps=None
    )
    chosen = rows[50:][result[0].rows]
    np.testing.assert_allclose(
        result[0].prediction_change.distances, np.abs(chosen[:, 0]), atol=1e-6
    )
    assert (len(result), len(chosen)) == (4, 30)


def test_a_model_with_no_errors_still_gets_its_limits(gaussians):
    model, rows, _ = gaussians
    result = isoperim.audit(
        model, rows[:100], model.predict(rows[:100]), metric="linf", eps=1, budget="std", effort=0.1
    )
    assert result.risk == 0
    assert result.measure.requested_risk == 3 / 50
    assert result.measure.upper_bound > result.interval()[0]
    assert result.explained_by_geometry == 1
    assert result.floor.loss <= result.adversarial_risk


def test_each_kind_of_model_file_gives_the_same_answer(command, tmp_path):
    skops.io.dump(command.model, "m.skops")
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(command.model))
    graph = to_onnx(command.model, command.rows[:1].astype(np.float32))
    (tmp_path / "m.onnx").write_bytes(graph.SerializeToString())
    (tmp_path / "chatty.py").write_text("import joblib\nprint('hi')\nmodel = joblib.load('m.pkl')")
    answers = set()
    for given in ("m.skops", "m.onnx", "chatty:model", "m.pkl --allow-pickle-to-run-code"):
        status, out, _ = command("--no-limits", "--json", "--model", *given.split())
        answers.add((status, json.loads(out)["results"][0]["adversarial_risk"]))
    assert len(answers) == 1
    assert answers.pop()[0] == 0


def test_a_pickle_runs_no_code_unless_allowed(command, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    for name in ("m.pkl", "m.skops", "m.onnx"):
        (tmp_path / name).write_bytes(pickle.dumps(Trap()))
        assert command("--model", name)[0] == 2
    assert "--allow-pickle-to-run-code" in command("--model", "m.pkl")[2]
    assert not (tmp_path / "ran").exists()


def test_skops_loads_an_untrusted_type_only_if_allowed(command):
    model = make_pipeline(FunctionTransformer(copy.copy), command.model)
    skops.io.dump(model, "m.skops")
    status, _, complaint = command("--model", "m.skops")
    assert status == 2
    assert "copy.copy" in complaint
    assert command("--model", "m.skops", "--no-limits", "--allow-pickle-to-run-code")[0] == 0


def test_fail_above_sets_the_exit_status(command):
    np.savetxt("found.txt", np.r_[np.zeros(3), np.full(3, 0.1), np.ones(24)])
    np.save("lost.npy", np.r_[np.zeros(3), np.full(27, np.nan)])
    assert command("--distances", "found.txt", "--fail-above", "20%", "--no-require-proof")[0] == 0
    assert command("--distances", "found.txt", "--fail-above", "19%")[0] == 1
    assert command("--distances", "lost.npy", "--fail-above", "20%", "--no-require-proof")[0] == 3
    assert command("--distances", "found.txt", "--fail-above", "20")[0] == 2
    assert command("--distances", "found.txt", "--model", "m.onnx")[0] == 2
    assert command()[0] == 2
