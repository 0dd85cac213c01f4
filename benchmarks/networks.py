"""`audit`'s proofs and attacks on ReLU networks, on MNIST's test rows."""

import io
import time
import warnings
from functools import partial
from unittest.mock import patch

import numpy as np
import onnxruntime
import torch
from common import images, parser_for, show, yardstick
from torch import nn

import isoperim
from isoperim.proofs import bounding


def wong_and_kolter(folder):
    layers = (
        nn.Conv2d(1, 16, 4, 2, 1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 4, 2, 1),
        nn.ReLU(),
        nn.Flatten(),
    )
    module = nn.Sequential(*layers, nn.Linear(1568, 100), nn.ReLU(), nn.Linear(100, 10))
    weights = np.load(folder / "networks" / "wong-kolter-mnist.npz")
    module.load_state_dict({name: torch.tensor(own) for name, own in weights.items()})
    return module


def as_onnx(module):
    stream, settings = io.BytesIO(), onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (torch.zeros(2, 1, 28, 28),),
            stream,
            dynamo=False,
            input_names=["x"],
            dynamic_axes={"x": {0: "rows"}},
        )
    return onnxruntime.InferenceSession(stream.getvalue(), settings)


def audited(folder, model, count, **options):
    data = isoperim.read(folder / "mnist").test
    audit = partial(isoperim.audit, model, metric="linf", eps=0.1, limits=False, **options)
    audit(images(data)[:2], data.labels[:2])  # Kernels load here.
    start, result = time.perf_counter(), audit(images(data)[:count], data.labels[:count])
    return result, time.perf_counter() - start


def certified(folder):
    unit, module = yardstick(folder), wong_and_kolter(folder)
    with patch.object(bounding, "SPLITTING_WORKS", (1e-9,)):
        runs = [("plain bounds only", *audited(folder, module, 1000))]
    runs += [("default", *audited(folder, module, count)) for count in (1000, 10_000)]
    lines = [
        [
            name,
            len(own.rows),
            *100 * np.array([own.risk, own.adversarial_risk, own.certified_risk]),
            seconds / unit,
        ]
        for name, own, seconds in runs
    ]
    show(
        f"Wong and Kolter's network at linf 0.1; G is {unit:.0f} s",
        ["proof", "rows", "risk", "at least", "at most", "G"],
        lines,
    )


def large_network(folder):
    """A usual network of 12 million multiplications a row, trained with no care for robustness."""
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)
    module = nn.Sequential(
        *layers, nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), nn.Linear(128, 10)
    )
    data, optimiser = isoperim.read(folder / "mnist"), torch.optim.Adam(module.parameters())
    rows, labels = (
        torch.tensor(images(data)[:10_000, None]) / 255,
        torch.tensor(data.labels[:10_000]).long(),
    )
    for batch, own in zip(rows.split(50), labels.split(50), strict=True):
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(batch), own).backward()
        optimiser.step()
    return module


def twins(folder):
    lines = []
    for name, module, count in (
        ("Wong and Kolter's", wong_and_kolter(folder), 500),
        ("large", large_network(folder), 100),
    ):
        (first, base), (second, seconds) = (
            audited(folder, own, count, prove=False) for own in (module, as_onnx(module))
        )
        proved, longer = audited(folder, module, count)
        farther = np.median(second.distances) / np.median(first.distances)
        lines.append(
            [
                name,
                count,
                seconds / base,
                farther,
                longer / base,
                100 * (proved.certified_risk or 1),
            ]
        )
    headers = [
        "network",
        "rows",
        "ONNX's time",
        "ONNX's median distance",
        "time with proofs",
        "at most",
    ]
    show("Over the attack on the PyTorch module", headers, lines)


PARTS = {"certified": certified, "twins": twins}

if __name__ == "__main__":
    options = parser_for(__doc__, PARTS).parse_args()
    for part in options.only:
        PARTS[part](options.data)
