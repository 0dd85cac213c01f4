"""A model is asked what its owner asks it, and its answer is read as its owner reads it."""

from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from types import SimpleNamespace

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
import xgboost
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import isoperim
from isoperim import InputError

RANDOM = np.random.default_rng(0)
LABELS = RANDOM.integers(2, size=200)
ROWS = RANDOM.normal(size=(200, 4)) + 2.0 * LABELS[:, None]
GAPS = np.abs((ROWS - 1).sum(axis=1)) / 2
RISK = (((ROWS - 1).sum(axis=1) > 0) != LABELS).mean()
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def plane():
    layer = nn.Linear(4, 2)
    layer.weight.data, layer.bias.data = (
        torch.tensor([[0.0] * 4, [1.0] * 4]),
        torch.tensor([0.0, -4]),
    )
    return nn.Sequential(layer, nn.LeakyReLU())


class Wrapped(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.plane, self.wrap = plane(), wrap

    def forward(self, batch):
        return self.wrap(batch[:, :2] * 0.3, self.plane(batch))


@pytest.mark.parametrize("stored_zeros", [False, True])
def test_a_booster_gets_sparse_rows(attack, stored_zeros):
    present = RANDOM.random(ROWS.shape) < 0.6
    rows = scipy.sparse.csr_array(ROWS * present)
    rows.data[::3] *= not stored_zeros
    model = xgboost.XGBClassifier(n_estimators=5, max_depth=2).fit(rows, present[:, 0])
    assert (model.predict(rows.toarray()) != present[:, 0]).any()
    for given in (model, model.get_booster(), model.predict):
        result = attack(given, rows, present[:, 0], effort=0.1, sample=40)
        assert result.risk == 0
        fooled = model.predict(result.adversarial_examples) != present[result.rows, 0]
        assert np.array_equal(fooled, result.errors.found)


@pytest.mark.parametrize("ends", [(0, 1), (-1, 1), (1, 2)])
def test_a_booster_fitted_to_two_numbers_is_cut_between_them(attack, ends):
    labels = np.array(ends)[LABELS]
    native = xgboost.train({"max_depth": 2}, xgboost.DMatrix(ROWS, labels), 10)
    light = lightgbm.train({"verbose": -1}, lightgbm.Dataset(ROWS, labels), 30)
    for model, numbers in ((native, native.inplace_predict(ROWS)), (light, light.predict(ROWS))):
        result = attack(model, ROWS, labels, effort=0.05)
        assert result.risk == ((numbers > np.mean(ends)) != LABELS).mean() < 0.05


def test_a_booster_that_has_barely_learned_keeps_its_cut(attack):
    signs = xgboost.DMatrix(ROWS, 2 * LABELS - 1)
    fitted = xgboost.train({"eta": 0.05}, signs, 3)
    raw = {"objective": "binary:logitraw", "eta": 0.02, "base_score": 0.5}
    for model in (fitted, xgboost.train(raw, xgboost.DMatrix(ROWS, LABELS), 3)):
        risk = ((model.inplace_predict(ROWS) > 0) != LABELS).mean()
        assert attack(model, ROWS, LABELS, effort=0.05, sample=200).risk == risk


@pytest.mark.parametrize("far", [-np.inf, np.inf])
def test_a_tie_at_infinity_is_no_answer(attack, far):
    def model(rows):
        inside = np.abs(rows).max(axis=1, keepdims=True) < 6
        return np.where(inside, [[0.0, 1.0]], far)

    assert not attack(model, ROWS, np.ones(200, int), classes=[0, 1], effort=0.1).errors.found.any()


def test_the_spelling_that_the_model_heeds_wins_though_it_errs_more(attack, tmp_path):
    path, jobs = tmp_path / "t.csv", np.array(["clerk", "pilot"])[np.arange(200) % 2]
    path.write_text("size,job\n" + "".join(f"{n % 7}.5, {job}\n" for n, job in enumerate(jobs)))
    frame, labels = pd.read_csv(path), (np.arange(200) % 7 > 2).astype(int)
    model = encoded(["job"]).fit(frame, labels | (jobs == "pilot") & (frame["size"] > 2))
    result = attack(model.predict, path, labels, categorical="job", effort=0.05)
    assert result.risk == (model.predict(frame) != labels).mean() > 0


def test_other_fits_to_numbers_are_refused(attack):
    prices = xgboost.train({}, xgboost.DMatrix(ROWS, 100 + ROWS[:, 0]), 5)
    with pytest.raises(InputError, match="fitted to numbers"):
        attack(prices, ROWS, LABELS)
    with pytest.raises(InputError, match=r"cut at 0\.5"):
        attack(lambda rows: 0.5 + 0.6 * np.tanh((rows - 1).sum(axis=1) / 4), ROWS, LABELS)


def encoded(columns, encoder=None):
    encoder = encoder or OneHotEncoder(handle_unknown="ignore")
    return make_pipeline(
        make_column_transformer((encoder, columns), remainder="passthrough"), LogisticRegression()
    )


@pytest.mark.parametrize("opaque", [False, True])
@pytest.mark.parametrize("stripped", [False, True])
def test_categories_are_spelt_as_the_model_learned_them(attack, tmp_path, opaque, stripped):
    path, jobs = tmp_path / "t.csv", np.array(["clerk", "pilot"])[LABELS]
    path.write_text("size,job\n" + "".join(f"{n % 7}.5, {job}\n" for n, job in enumerate(jobs)))
    model = encoded(["job"]).fit(pd.read_csv(path, skipinitialspace=stripped), LABELS)
    given = model.predict if opaque else model
    assert attack(given, path, LABELS, categorical="job", sample=40, effort=0.05).risk == 0


def test_categories_that_the_model_tells_apart_stay_apart(attack, tmp_path):
    frame = pd.DataFrame(
        {"size": ROWS[:, 0] * 0 + np.arange(200) % 7, "code": np.array(["7", " 7"])[LABELS]}
    )
    frame.to_parquet(tmp_path / "t.parquet")
    words = frame.assign(code=frame["code"] + "a")
    words.to_csv(tmp_path / "t.csv", index=False)
    for data, own in ((frame, frame), (tmp_path / "t.parquet", frame), (tmp_path / "t.csv", words)):
        model = encoded(["code"]).fit(own, LABELS)
        assert attack(model, data, LABELS, categorical="code", whole=False).risk == 0


@pytest.mark.parametrize("names", [["no", "yes", "No", "Yes"], ["n", "y", "N", "Y"]])
@pytest.mark.parametrize("apart", [False, True])
def test_the_models_classes_decide_whether_case_matters(tmp_path, names, apart):
    labels = np.array(names)[LABELS + 2 * (np.arange(200) % 3 > 0)]
    pd.DataFrame(ROWS, columns=[*"abcd"]).assign(label=labels).to_csv(
        tmp_path / "t.csv", index=False
    )
    model = DecisionTreeClassifier().fit(ROWS, labels if apart else np.char.lower(labels))
    result = isoperim.audit(model, tmp_path / "t.csv", metric="l2", eps=0.3, effort=0.05)
    assert (result.risk, len(result.floor.facts.classes)) == (0, 4 if apart else 2)


@pytest.mark.parametrize(
    "model",
    [
        encoded(np.array([1])),
        encoded(pd.Index(["grade"])),
        encoded(slice("grade", "grade")),
        encoded(slice(1, 2)),
        encoded([False, True]),
        encoded(make_column_selector("gr")),
        make_pipeline(
            SimpleImputer(), encoded([1], make_pipeline(SimpleImputer(), OneHotEncoder()))
        ),
        CalibratedClassifierCV(encoded(["grade"])),
        HistGradientBoostingClassifier(max_iter=2, categorical_features=[1]),
        xgboost.XGBClassifier(n_estimators=2, enable_categorical=True),
        lightgbm.LGBMClassifier(n_estimators=2, verbose=-1),
    ],
)
def test_a_column_that_the_model_encodes_is_a_category(attack, model):
    frame = pd.DataFrame({"size": ROWS[:, 0], "grade": np.arange(200) % 3})
    native = isinstance(model, xgboost.XGBClassifier | lightgbm.LGBMClassifier)
    model.fit(frame.astype({"grade": "category"}) if native else frame, LABELS)
    result = attack(model, frame, LABELS, sample=20, effort=0.1)
    assert result.threat.categorical == ("grade",)
    assert result.adversarial_examples["grade"].tolist() == frame["grade"][result.rows].tolist()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda features, scores: (features, scores),
        lambda features, scores: [scores, features, None],
        lambda features, scores: (scores.argmax(dim=1), scores),
        lambda features, scores: {"hidden": features, "out": scores},
        lambda features, scores: SimpleNamespace(hidden=features, logits=scores),
        namedtuple("Both", "features logits"),
    ],
)
def test_the_answer_is_found_among_several_outputs(attack, wrap):
    module = Wrapped(wrap)
    for model in (module, torch.no_grad()(lambda rows: module(torch.tensor(rows).float()))):
        result = attack(model, ROWS, LABELS, effort=0.5)
        assert result.risk == RISK
        np.testing.assert_allclose(result.prediction_change.distances, GAPS, rtol=0.05, atol=1e-3)


def test_two_outputs_that_could_both_be_the_answer_are_refused(attack):
    with pytest.raises(InputError, match="several outputs"):
        attack(Wrapped(lambda _, scores: (scores + torch.tensor([0, 0.015]), scores)), ROWS, LABELS)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "export",
    [
        lambda model, x: torch.export.export(model, (x,)),
        lambda model, x: torch.export.export(
            model, (x,), dynamic_shapes=[{0: torch.export.Dim("n", max=64)}]
        ).module(),
    ],
)
def test_exported_modules_are_attacked_by_gradients(attack, export, device):
    model = export(plane().eval().to(device), torch.zeros(8, 4, device=device))
    result = attack(model, ROWS[:50], LABELS[:50], effort=0.5)
    np.testing.assert_allclose(result.prediction_change.distances, GAPS[:50], rtol=0.05, atol=1e-3)
    assert not result.evidence.settings.masked_gradients


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", [torch.bfloat16, torch.float16])
def test_distances_hold_after_the_models_rounding(attack, kind, device):
    model, rows = plane()[0].to(device, kind), ROWS[:40]
    outcome = attack(model, rows, LABELS[:40], metric="linf", effort=0.2).prediction_change
    seen, moved = (torch.tensor(x).to(device, kind) for x in (rows, outcome.examples))
    assert (model(seen).argmax(1) != model(moved).argmax(1)).all()
    for origin in (seen.double().cpu().numpy(), rows):
        changes = np.where((seen != moved).cpu(), moved.double().cpu().numpy() - origin, 0)
        assert (np.abs(changes).max(axis=1) <= outcome.distances).all()
    assert not outcome.exact.any()


def test_a_model_that_wants_normalised_pixels_is_refused(attack):
    images = (RANDOM.integers(0, 100, (200, 4, 4)) + 150 * LABELS[:, None, None]).astype(np.uint8)
    with pytest.raises(InputError, match="pixels from -1 to 1"):
        attack(lambda x: x.reshape(len(x), -1).mean(axis=1) > 0, images, LABELS)


@pytest.mark.parametrize("labels_only", [False, True])
def test_a_slightly_random_model_is_refused(attack, labels_only):
    rows, labels = ROWS[GAPS > 0.2], LABELS[GAPS > 0.2]

    def noisy(batch):
        scores = (batch - 1).sum(axis=1) + RANDOM.normal(0, 0.02, len(batch))
        return scores > 0 if labels_only else scores

    with pytest.raises(InputError, match="randomness"):
        attack(noisy, rows, labels)


@pytest.mark.parametrize("labels_only", [False, True])
def test_a_model_that_quantises_by_the_batch_is_judged_a_row_at_a_time(attack, labels_only):
    def quantised(batch):
        step = np.abs(batch).max() / 127
        scores = ((batch / step).round() * step - 1).sum(axis=1)
        return scores > 0 if labels_only else scores

    result = attack(quantised, ROWS[:60], LABELS[:60])
    outcome = result.prediction_change
    for row, example in zip(ROWS[:60], outcome.examples, strict=True):
        assert (quantised(row[None]) > 0) != (quantised(example[None]) > 0)
    assert (outcome.distances <= 1.15 * GAPS[:60] + 0.05).all()
    assert "judged alone" in " ".join(str(result).split())


def test_a_model_that_centres_its_batch_is_refused(attack):
    with pytest.raises(InputError, match="other rows in its batch"):
        attack(lambda batch: (batch - batch.mean(axis=0)).sum(axis=1), ROWS, LABELS)


def test_two_audits_at_once_keep_a_module_in_evaluation_mode(attack):
    started, finished, modes = Event(), Event(), set()

    class Waiting(nn.Module):
        def forward(self, batch):
            if not started.is_set():
                started.set()
                finished.wait(60)
            modes.add(self.training)
            return batch

    model = nn.Sequential(Waiting(), plane())
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(attack, model, ROWS[:20], LABELS[:20])
        started.wait(60)
        quick = attack(model, ROWS[:20], LABELS[:20])
        finished.set()
    assert np.array_equal(slow.result().distances, quick.distances)
    assert (modes, model.training) == ({False}, True)
