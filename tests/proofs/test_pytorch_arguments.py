"""PyTorch's operators are read as they compute, or refused with the cause."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from isoperim.models.adapters.loading import adapted
from isoperim.models.structure import Opaque

IMAGES = np.random.default_rng(0).normal(size=(3, 2, 5, 6))
WEIGHTS = torch.tensor(np.random.default_rng(1).normal(size=(4, 2, 2, 3)))
MATRIX = WEIGHTS.reshape(8, 6)
MOMENTS = torch.tensor([[1.0, 2], [3, 4], [0.5, -1], [2, 0]], dtype=torch.float64).unbind()


class FunctionModule(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("dtype_marker", torch.zeros(1, dtype=torch.float64))

    def forward(self, x):
        return self.function(x).flatten(1)


LIBRARY = torch.library.Library("isoperim_tests", "DEF")
LIBRARY.define("relu(Tensor x) -> Tensor")
LIBRARY.impl("relu", lambda x: x.clamp(0, 9), "CPU")


def add_through_alias(x):
    base = torch.zeros(x.shape, dtype=x.dtype)
    base.view(x.shape).add_(x)
    return x + base


def accumulate_in_place(x):
    total = torch.ones(x.shape, dtype=x.dtype)
    total += x
    return total.relu_().sub_(x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.conv2d(x, WEIGHTS, None, 1, "same", (2, 1)),
        lambda x: functional.conv2d(x, WEIGHTS[:, :1], WEIGHTS[:, 0, 0, 0], (2, 1), 1, 1, 2),
        lambda x: functional.max_pool2d(x, (2, 3), padding=1, dilation=(2, 1)),
        lambda x: torch.max_pool2d(x, 2, [], 1),
        lambda x: functional.avg_pool2d(x, 3, 2, 1, False, False),
        lambda x: functional.avg_pool1d(x.flatten(2), 4, padding=2),
        lambda x: functional.adaptive_avg_pool2d(x, (5, 2)),
        lambda x: functional.batch_norm(x, *MOMENTS, eps=0.5),
        lambda x: torch.batch_norm(x, *MOMENTS[2:], *MOMENTS[:2], False, 0.1, 0.5, False),
        lambda x: x.mean(axis=(1, -1), keepdims=True),
        lambda x: torch.add(x, other=x, alpha=1).div(2, rounding_mode=None),
        lambda x: (-(1 - x)).permute(0, 2, 1, 3) @ MATRIX.T,
        lambda x: functional.dropout(x.to("cpu", torch.float64, copy=True), training=False),
        accumulate_in_place,
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_operator_matches_pytorch(function):
    module = FunctionModule(function)
    network = adapted(module).parts(IMAGES[:1])
    outputs = network.values(network.received(IMAGES))[-1].T
    np.testing.assert_allclose(outputs, module(torch.tensor(IMAGES)), atol=1e-12)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: torch.sub(x, 1, alpha=2), "alpha=2"),
        (lambda x: torch.ops.aten.rsub.Scalar(x, 1, 2), "alpha=2"),
        (lambda x: x.div(2, rounding_mode="floor"), "rounding_mode=floor"),
        (lambda x: functional.max_pool2d(x, 2, ceil_mode=True), "ceil_mode=True"),
        (lambda x: functional.avg_pool2d(x, 2, divisor_override=1), "divisor_override=1"),
        (lambda x: functional.dropout(x), "train=True"),
        (lambda x: torch.neg(x, out=torch.empty(x.shape, dtype=x.dtype)), "argument out"),
        (lambda x: x.float().double(), "gives torch.float32"),
        (lambda x: x.mean(2, dtype=torch.float32), "gives torch.float32"),
        (lambda x: x - x.mean(0, keepdim=True), "rows of a batch"),
        (lambda x: x.flatten(1)[:, None], "getitem"),
        (lambda x: functional.softmax(x.reshape(-1, 1, 60)), "softmax"),
        (lambda x: x + 1e-9 * torch.rand(6), "from one call to the next"),
        (add_through_alias, "another view"),
        (torch.ops.isoperim_tests.relu, "isoperim_tests"),
    ],
)
@pytest.mark.filterwarnings("ignore:Implicit dimension choice")
def test_unsupported_argument_is_opaque(function, reason):
    with pytest.raises(Opaque, match=reason):
        adapted(FunctionModule(function)).parts(IMAGES[:1])
