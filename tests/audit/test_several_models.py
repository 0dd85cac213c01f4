"""Several models in one audit."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import isoperim
from isoperim import InputError
from isoperim.cli.main import main
from isoperim.commands.audit import batches, limits
from isoperim.commands.audit.comparison import Difference

RANDOM = np.random.default_rng(0)
LABELS = RANDOM.integers(2, size=400)
ROWS = (2 * LABELS - 1)[:, None] * [1.5, 0.1] + RANDOM.normal(size=(400, 2)) * [1, 0.03]
TABLE = pd.DataFrame(ROWS, columns=["sturdy", "frail"]).assign(grade=np.arange(400) % 3)
MODELS = {
    "tree": DecisionTreeClassifier(max_depth=1).fit(ROWS, LABELS),
    "linear": LogisticRegression(C=0.01).fit(ROWS, LABELS),
    "opaque": lambda rows: rows[:, 0] > 0.5,
}
THREAT = {"metric": "linf", "eps": [0.05, 0.3], "effort": 0.1}


@pytest.fixture(scope="module")
def compared():
    return isoperim.audit(MODELS, ROWS, LABELS, **THREAT)


@pytest.mark.parametrize("name", MODELS)
def test_each_model_gets_the_figures_that_it_gets_alone(compared, name):
    alone = isoperim.audit(MODELS[name], ROWS, LABELS, **THREAT)
    np.testing.assert_array_equal(compared[name].distances, alone.distances)
    for ours, theirs in zip(compared[name], alone, strict=True):
        assert (ours.avoidable, ours.floor.loss) == (theirs.avoidable, theirs.floor.loss)
        assert ours.measure.requested_risk == theirs.measure.requested_risk


def test_the_limits_are_computed_once(monkeypatch):
    calls = []

    def counted(name, plain):
        return lambda *given, **named: calls.append(name) or plain(*given, **named)

    for name in ("floors_of", "light_ceilings", "measured"):
        monkeypatch.setattr(limits, name, counted(name, getattr(limits, name)))
    isoperim.audit(MODELS, ROWS, LABELS, **THREAT)
    assert sorted(calls) == ["floors_of", "light_ceilings", "measured"]


def test_differences_are_paired_and_say_whether_they_are_proved(compared):
    gap, back = compared.difference("tree", "linear"), compared.difference("linear", "tree")
    tree, linear = compared["tree"][-1], compared["linear"][-1]
    assert gap.adversarial_risk == tree.adversarial_risk - linear.adversarial_risk
    assert 0 < gap.interval[0] < gap.adversarial_risk < gap.interval[1]
    assert back.interval == (-gap.interval[1], -gap.interval[0])
    assert gap.exact and gap.proved_interval == gap.interval
    assert compared.difference("opaque", "tree", 0.05).proved_interval is None
    same = compared.difference("linear", "linear").interval
    assert -same[0] == same[1] < np.ptp(linear.interval()) / 5
    assert len(compared.differences) == 6
    text = " ".join(str(compared).split())
    assert "linear is wrong on exactly" in text and "a stronger attack could change" in text


@pytest.mark.parametrize(("only_first", "only_second"), [(0.01, 0), (0.05, 0.03), (0.45, 0.45)])
def test_paired_intervals_cover_the_truth(compared, only_first, only_second):
    one, random, misses = compared["opaque"][-1], np.random.default_rng(0), 0

    def failing(marks):
        errors = replace(one.errors, distances=np.where(marks, 0.1, 1.0))
        return replace(one, evidence=replace(one.evidence, errors=errors))

    for _ in range(200):
        shares = [only_first, only_second, 0.1, 0.9 - only_first - only_second]
        kinds = random.choice(4, 400, p=np.clip(shares, 0, 1))
        pair = failing(np.isin(kinds, [0, 2])), failing(np.isin(kinds, [1, 2]))
        low, high = Difference.between(("a", "b"), *pair).interval
        misses += not low <= only_first - only_second <= high
    assert misses <= 10


def test_it_has_the_shape_of_every_result(compared, tmp_path):
    compared.save(tmp_path / "r.npz")
    loaded = isoperim.load(tmp_path / "r.npz")
    assert str(loaded) == str(compared) and list(dict(loaded)) == list(MODELS)
    assert loaded["tree"][0].floor is loaded["linear"][0].floor
    assert json.loads(json.dumps(loaded.to_dict(), allow_nan=False))["differences"]
    frame = loaded.to_frame()
    assert frame["model"].tolist() == [name for name in MODELS for _ in range(2)]
    assert frame["difference.interval.low"][3] == loaded.difference("linear", "tree").interval[0]
    labels = loaded.plot().get_legend_handles_labels()[1]
    assert {"tree: exactly", "opaque: at least"} <= set(labels)


def test_models_on_other_columns_face_one_threat_and_the_same_radii():
    narrow = LogisticRegression().fit(TABLE[["sturdy"]], LABELS)
    models = {"narrow": narrow, "wide": LogisticRegression().fit(TABLE, LABELS)}
    options = {"metric": "linf", "effort": 0.1}
    result = isoperim.audit(models, TABLE, LABELS, budget={"sturdy": 1, "frail": 1}, **options)
    assert [own.data.shape for own in result.values()] == [(1,), (3,)] and result.data.shape == (3,)
    assert "each has limits of its own" in " ".join(str(result).split())
    result = isoperim.audit(models, TABLE, LABELS, limits=False, **options)
    assert len({tuple(one.eps for one in own) for own in result.values()}) == 1


def test_a_column_must_be_a_category_for_all_models_or_for_none():
    encoder = make_column_transformer((OneHotEncoder(), ["grade"]), remainder="passthrough")
    models = {"coded": make_pipeline(encoder, LogisticRegression()), "plain": LogisticRegression()}
    models = {name: own.fit(TABLE, LABELS) for name, own in models.items()}
    with pytest.raises(InputError, match="'grade' as categories"):
        isoperim.audit(models, TABLE, LABELS, **THREAT)
    result = isoperim.audit(models, TABLE, LABELS, categorical=["grade"], **THREAT)
    assert result["coded"][0].floor is result["plain"][0].floor


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ({}, "at least one model"),
        ({1: len, "1": len}, "a name of its own"),
        (torch.nn.Linear(2, 2).state_dict(), "state dict"),
        ({"good": MODELS["tree"], "bad": "missing.onnx"}, "For the model 'bad': There is no"),
    ],
)
def test_refusals(models, message):
    with pytest.raises(InputError, match=message):
        isoperim.audit(models, ROWS, LABELS, **THREAT)


def test_ctrl_c_keeps_the_models_that_are_finished(monkeypatch):
    plain = batches.Batches._batch

    def stopping(self, numbered):
        if not self.examiner.prover:
            raise KeyboardInterrupt
        return plain(self, numbered)

    monkeypatch.setattr(batches.Batches, "_batch", stopping)
    with pytest.raises(KeyboardInterrupt) as interrupt:
        isoperim.audit(MODELS, ROWS, LABELS, **THREAT)
    result = interrupt.value.partial_result
    assert result.partial and result.names == ("tree", "linear")
    assert "before it finished opaque" in " ".join(str(result).split())


def test_the_command_line_gates_every_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", x=ROWS, y=LABELS)
    (tmp_path / "pair.py").write_text("good = lambda x: x[:, 0] > 0\nbad = lambda x: x[:, 1] > 0")
    command = "audit data.npz --model pair.py:good --model new=pair.py:bad --metric linf --eps 0.3"
    command = [*command.split(), "--no-limits", "--no-require-proof", "--json"]
    assert main([*command, "--fail-above", "0.5", "--examples", "found"]) == 1
    printed = capsys.readouterr()
    assert printed.err.startswith("isoperim: new: adversarial risk is at least")
    assert [own["model"] for own in json.loads(printed.out)["results"]] == ["pair.py:good", "new"]
    assert len(list(tmp_path.glob("found/*/examples.csv"))) == 2
    assert main([*command, "--fail-above", "1"]) == 0
    assert main([*command, "--model", "pair.py:good"]) == 2
    assert main([*command, "--save", "pair.py"]) == 2
