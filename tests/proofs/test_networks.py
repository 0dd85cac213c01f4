"""ReLU networks: read as they compute, and certified only where an integer program agrees."""

import io
import subprocess
import sys
from itertools import product

import numpy as np
import onnxruntime
import pytest
import skl2onnx
import torch
from grids import ORDERS, Grid, framed
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import LinearConstraint, milp
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn
from torch.nn import functional

import isoperim
from isoperim.commands.audit.schedule import Attacker
from isoperim.geometry.metrics import METRICS
from isoperim.models.adapters.loading import adapted
from isoperim.models.structure import Opaque
from isoperim.proofs import bounding

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::DeprecationWarning"
)


def perceptron(*sizes):
    return MLPClassifier(sizes, solver="lbfgs", alpha=0.1, max_iter=60, random_state=0)


def exported(module, shape, **options):
    stream = io.BytesIO()
    torch.onnx.export(
        module,
        (torch.zeros(2, *shape),),
        stream,
        dynamo=False,
        input_names=["x"],
        dynamic_axes={"x": {0: "n"}},
        **options,
    )
    return onnxruntime.InferenceSession(stream.getvalue())


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.second, self.last = (
            nn.Conv2d(4, 4, 3, padding=2, dilation=2, groups=2),
            nn.Linear(4, 3),
        )
        for tensor in (
            self.norm.running_mean,
            self.norm.running_var,
            self.norm.weight.data,
            self.norm.bias.data,
        ):
            tensor.uniform_(0.2, 1)

    def forward(self, x):
        x = functional.relu(self.norm(self.first((0.5 - x.float()) / 0.25)), inplace=True)
        y = self.second(x)
        y += x
        y = functional.max_pool2d(y.relu(), 3, 2, 1).mean((2, 3), keepdim=True)
        return self.last(y.view(y.size(0), -1)).log_softmax(1)


def pooled():
    return nn.Sequential(
        *(
            nn.Conv2d(2, 3, (2, 3), (1, 2), (1, 0), bias=False),
            nn.MaxPool2d(2, 1),
            nn.ReLU(),
            nn.Dropout(),
        ),
        *(
            nn.AvgPool2d(2, 1, 1, count_include_pad=False),
            nn.AvgPool2d(3, 2, 1),
            nn.AdaptiveAvgPool2d(1),
        ),
        *(nn.Flatten(), nn.Linear(3, 1), nn.Sigmoid()),
    )


@pytest.mark.parametrize("make", [Residual, pooled])
@pytest.mark.parametrize("library", ["torch", "export", "onnx"])
def test_scores_and_gradients_are_those_of_autograd(make, library):
    torch.manual_seed(0)
    module, rows = make().eval(), torch.rand(5, 2, 6, 7, requires_grad=True)
    model = {
        "torch": lambda: module,
        "export": lambda: torch.export.export(module, (rows[:1].detach(),)),
        "onnx": lambda: exported(module, rows.shape[1:]),
    }[library]()
    if library == "export" and "batch_norm_legit" in str(model):
        pytest.skip("this release of PyTorch exports batch normalisation in a form that is opaque")
    network = adapted(model).parts(rows[:1].detach().numpy())
    values, scores = network.values(network.received(rows.detach().double())), module(rows)
    lead = scores.logit()[:, 0] if make is pooled else scores[:, 0] - scores[:, 1]
    weights = np.array([[1.0], [-1], [0]])[: len(values[-1])].repeat(5, axis=1)
    np.testing.assert_allclose((weights * values[-1]).sum(axis=0), lead.detach(), atol=1e-5)
    slopes = torch.autograd.grad(lead.sum(), rows)[0].flatten(1)
    np.testing.assert_allclose(network.pulled_back(values, weights).T, slopes, atol=1e-6)


class Doing(nn.Linear):
    def __init__(self, work):
        super().__init__(3, 2)
        self.work = work

    def forward(self, x):
        return super().forward(self.work(x))


def unseen(x):
    with torch._C.DisableTorchFunction():
        return (x - 9).relu()


def stale_view(x):
    view = x.view(-1, 3)
    x.relu_()
    return view


@pytest.mark.parametrize(
    "work",
    [
        torch.tanh,
        lambda x: x * x,
        lambda x: x if x.max() < 9 else -x,
        lambda x: x if x.tolist()[0][0] < 9 else -x,
        lambda x: torch.tensor(x.numpy()),
        lambda x: x.half().float(),
        lambda x: x.softmax(1),
        lambda x: torch.add(x, x, alpha=2),
        stale_view,
        lambda x: x + unseen(x),
    ],
)
def test_anything_else_in_a_module_makes_it_opaque(work):
    with pytest.raises(Opaque):
        adapted(Doing(work)).parts(np.ones((1, 3), np.float32))


def nearest_example(model, row):
    """The l_inf distance within [0, 1] to another answer, by a big-M integer program."""
    hidden = sum(map(len, model.intercepts_[:-1]))
    unknowns = np.eye(1 + len(row) + 2 * hidden)
    radius, values, outputs, switches = np.split(unknowns, np.cumsum([1, len(row), hidden]))
    rules = [LinearConstraint(values - radius, ub=row), LinearConstraint(values + radius, lb=row)]
    largest = np.ones(len(row))
    for weights, bias in zip(model.coefs_[:-1], model.intercepts_, strict=False):
        sums, largest = weights.T @ values, np.abs(weights).T @ largest + np.abs(bias)
        (values, outputs), (on, switches) = (
            np.split(own, [len(bias)]) for own in (outputs, switches)
        )
        on = on * largest[:, None]
        rules += [LinearConstraint(values - sums, lb=bias), LinearConstraint(values - on, ub=0)]
        rules.append(LinearConstraint(values - sums + on, ub=bias + largest))
    scores, offsets, own = (
        model.coefs_[-1].T @ values,
        model.intercepts_[-1],
        model.predict([row])[0],
    )
    if len(scores) == 1:
        scores, offsets = np.r_[0 * scores, scores], np.r_[0, offsets]
    tops, whole = (
        np.r_[np.ones(1 + len(row)), [np.inf] * hidden, [1] * hidden],
        np.arange(len(unknowns)) >= len(unknowns) - hidden,
    )
    found = [
        milp(
            radius[0],
            integrality=whole,
            bounds=(0, tops),
            options={"mip_rel_gap": 0},
            constraints=[
                *rules,
                LinearConstraint(scores[k] - scores[own], lb=offsets[own] - offsets[k]),
            ],
        ).fun
        for k in range(len(scores))
        if k != own
    ]
    return min((distance for distance in found if distance is not None), default=np.inf)


@pytest.fixture
def unattacked(monkeypatch):
    """With no example to withdraw it, a false certificate would stand."""
    monkeypatch.setattr(Attacker, "_search", lambda *_: None)
    monkeypatch.setattr(bounding, "PILOT_ROWS", 99)


@pytest.mark.parametrize("classes", [2, 3])
def test_splitting_decides_rows_just_either_side_of_the_true_distance(
    attack, blobs, classes, unattacked
):
    rows, labels = blobs(classes, count=120, width=4)
    model = perceptron(7, 6).fit(4 * rows - 2, labels)
    model.intercepts_[0] -= 2 * model.coefs_[0].sum(axis=0)
    model.coefs_[0] *= 4
    rows, labels = rows[:6], model.predict(rows[:6])
    truth = np.array([nearest_example(model, row) for row in rows])
    radii = np.sort(np.outer([0.97, 1.0001], truth[np.isfinite(truth)]), None)
    result = attack(model, rows, labels, metric="linf", eps=radii, bounds=(0, 1), effort=0.3)
    assert (result.certified_distances <= truth).all()
    assert np.mean(result.certified_distances >= np.minimum(0.97 * truth, radii[-1])) > 0.8
    assert (result.distances >= truth - 1e-6).all() and np.isfinite(result.distances).mean() > 0.5


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 999),
    metric=st.sampled_from(list(ORDERS)),
    size=st.sampled_from([1e-6, 1, 1e6]),
)
def test_no_point_of_a_fine_grid_breaks_a_certificate(seed, metric, size):
    torch.manual_seed(seed)
    layers = (
        nn.Linear(2, 8),
        nn.Unflatten(1, (1, 8)),
        nn.MaxPool1d(2),
        nn.Flatten(),
        nn.Linear(4, 6),
        nn.ReLU(),
    )
    module = nn.Sequential(*layers, nn.Linear(6, 3)).double().requires_grad_(False)
    module[0].weight *= 4 / size
    grid = size * np.array(list(product(np.linspace(-1, 1, 81), repeat=2)))
    module[-1].bias -= module(torch.tensor(grid)).mean(0)
    answers, some = (
        module(torch.tensor(grid)).argmax(1).numpy(),
        np.random.default_rng(seed).integers(81**2, size=6),
    )
    radii = [1] if metric == "l0" else [0.1 * size, 0.4 * size]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Attacker, "_search", lambda *_: None)
        result = isoperim.audit(
            module,
            grid[some],
            answers[some],
            metric=metric,
            eps=radii,
            bounds=(-size, size),
            classes=[0, 1, 2],
            limits=False,
            effort=0.1,
        )
    lengths = np.linalg.norm(grid - grid[some, None], ORDERS[metric], axis=2)
    assert result.settings.proof == "network"
    assert (
        result.certified_distances
        <= np.where(answers != answers[some, None], lengths, np.inf).min(axis=1)
    ).all()


@pytest.mark.parametrize("metric", ["linf", "l2"])
@pytest.mark.parametrize("threshold", [None, 0.8])
def test_a_pipeline_with_gaps_and_constraints_matches_every_point(
    attack, metric, threshold, unattacked
):
    grid = Grid(1, metric, count=40)
    grid.budgets[3] = grid.threat["budget"]["town"] = 0
    steps = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), [0, 1, 2]), (OneHotEncoder(), [3])
    )
    model = make_pipeline(steps, perceptron(6)).fit(grid.frame, grid.labels)
    truth = grid.distances(
        lambda rows: model.predict_proba(framed(rows))[:, 1] >= (threshold or 0.5)
    )
    result = attack(
        model, grid.frame, grid.labels, eps=[1, 2], threshold=threshold, effort=0.1, **grid.threat
    )
    assert (result.certified_distances <= truth).all()
    assert np.mean(result.certified_distances[(truth > 1) & (result.distances > 0)] > 1) > 0.7


@pytest.mark.parametrize("classes", [2, 3])
def test_twins_in_three_libraries_are_attacked_and_proved_alike(attack, blobs, classes):
    rows, labels = blobs(classes, count=40, width=8)
    model = perceptron(12).fit(rows, labels)
    module = nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, model.n_outputs_))
    for layer, weights, bias in zip(module[::2], model.coefs_, model.intercepts_, strict=True):
        layer.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
    session = onnxruntime.InferenceSession(
        skl2onnx.to_onnx(model, np.float32(rows)).SerializeToString()
    )
    first, *others = (
        attack(own, rows, labels, eps=0.15)
        for own in (module, model, session, exported(module, [8]))
    )
    assert first.risk < first.adversarial_risk == first.certified_risk < 1
    for other in others:
        assert (
            other.certified_risk == first.certified_risk and "gradients" in other.settings.searches
        )
        assert other.distances.mean() == pytest.approx(first.distances.mean(), rel=0.01)


def test_a_proof_does_not_import_pytorch():
    code = """
import sys, isoperim, numpy
from sklearn.neural_network import MLPClassifier
rows = numpy.random.default_rng(0).normal(size=(20, 2))
model = MLPClassifier(4, solver="lbfgs", random_state=0).fit(rows, rows[:, 0] > 0)
result = isoperim.audit(model, rows, rows[:, 0] > 0, metric="l2", eps=0.1, limits=False)
assert result.certified_risk < 1 and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_useless_bounds_stop_after_a_few_rows(attack, monkeypatch):
    torch.manual_seed(0)
    module = nn.Sequential(
        *[part for _ in range(8) for part in (nn.Linear(40, 40), nn.ReLU())], nn.Linear(40, 2)
    )
    for layer in module[::2]:
        nn.init.kaiming_normal_(layer.weight)
    rows, tried, plain = torch.randn(60, 40), [], bounding.NetworkProver.attempts
    monkeypatch.setattr(
        bounding.NetworkProver,
        "attempts",
        lambda *given: tried.append(len(given[1])) or plain(*given),
    )
    monkeypatch.setattr(Attacker, "_search", lambda *_: None)
    result = attack(module, rows, module(rows).argmax(1), metric="linf", eps=0.5, effort=0.2)
    assert result.certified_risk == 1 and sum(tried) == bounding.PILOT_ROWS
    assert "the others were not tried" in " ".join(str(result).split())


@pytest.mark.parametrize("metric", ORDERS)
def test_no_allowed_step_gains_more_than_the_steepest(metric):
    rng, radius = np.random.default_rng(0), 2 if metric == "l0" else 0.8
    slopes, room = (
        rng.normal(size=(30, 3)) * rng.integers(3, size=(30, 3)),
        (np.array([-1, -0.2, 0]), np.array([0.4, 1, 0.6])),
    )
    grid = np.array(
        list(
            product(
                *(np.arange(low * 40, high * 40 + 1) / 40 for low, high in zip(*room, strict=True))
            )
        )
    )
    best = (slopes @ grid[np.linalg.norm(grid, ORDERS[metric], axis=1) <= radius + 1e-12].T).max(
        axis=1
    )
    gains = (slopes * METRICS[metric].steepest_steps(slopes, radius, room)).sum(axis=1)
    assert (gains >= best - 1e-9).all() and (gains <= best + 0.05).all()


@pytest.mark.parametrize("last", [LogisticRegression(), perceptron(6)])
@pytest.mark.parametrize("classes", [2, 3])
def test_an_onnx_pipeline_with_one_input_a_column_matches_every_point(attack, last, classes):
    grid = Grid(1, "linf", count=40, classes=classes)
    grid.budgets[3] = grid.threat["budget"]["town"] = 0
    steps = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), [0, 1, 2]), (OneHotEncoder(), [3])
    )
    model = make_pipeline(steps, clone(last)).fit(grid.frame, grid.labels)
    graph = skl2onnx.to_onnx(model, grid.frame.astype(dict.fromkeys("abc", np.float32)))
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    result = attack(session, grid.frame, grid.labels, eps=1, effort=0.2, **grid.threat)
    truth = grid.distances(lambda rows: model.predict(framed(rows)))
    assert (result.certified_distances <= truth).all()
    assert result.certified_risk <= np.mean((truth <= 1) | (result.distances == 0)) + 0.1


def test_a_network_past_the_size_limit_is_not_read_to_its_end():
    module = nn.Sequential(nn.Conv2d(64, 64, 3), nn.Tanh())
    with pytest.raises(Opaque, match="too many for bounds"):
        adapted(module).parts(np.zeros((1, 64, 32, 32), np.float32))
