"""`audit` on published image models beside PGD, and on robust ones beside AutoAttack's APGD.

The peers are those of torchattacks, whose old pins conflict: pip install --no-deps torchattacks
"""

import sys
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import torchattacks
from common import NAMES, parser_for, show
from PIL import Image
from skimage import data as photographs
from sklearn.datasets import load_sample_images

import isoperim
from isoperim.models.adapters.loading import adapter_for
from isoperim.models.adapters.pytorch import Module

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from networks import trained_network

MODELS = ("microsoft/resnet-50", "google/vit-base-patch16-224", "timm/resnet18.a1_in1k")
ROBUST = [("mnist", "linf", 0.3), ("mnist", "l2", 1.5), ("fashion-mnist", "linf", 0.1)]
ROBUST += [("fashion-mnist", "l2", 1.0)]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def clocked(work, *arguments, **options):
    start = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - start


def crops(count):
    """Random parts of the photographs that scikit-learn and scikit-image ship, at 224 by 224."""
    names, random = ("astronaut", "chelsea", "coffee", "rocket"), np.random.default_rng(0)
    wholes = [*load_sample_images().images, *(getattr(photographs, name)() for name in names)]
    parts = []
    for whole in (wholes[number % len(wholes)] for number in range(count)):
        side = int(random.uniform(0.6, 1) * min(whole.shape[:2]))
        top, left = (random.integers(own - side + 1) for own in whole.shape[:2])
        parts.append(Image.fromarray(whole[top:][:side, left:][:, :side]).resize((224, 224)))
    return np.array(parts)


class Bare(torch.nn.Module):
    """A published model as its user would wrap it for an attack library."""

    def __init__(self, adapter):
        super().__init__()
        self.model, (self.mean, self.std) = adapter.model, adapter._moments

    def forward(self, pixels):
        outputs = self.model((pixels - self.mean[:, None, None]) / self.std[:, None, None])
        return getattr(outputs, "logits", outputs)


def broken(model, attacks, rows, labels, batch):
    """The share of rows that fail, when each attack gets those that withstood the earlier."""
    failed = 0
    for images, own in zip(rows.to(DEVICE).split(batch), labels.split(batch), strict=True):
        with torch.no_grad():
            answers = model(images).argmax(1)
        own = torch.where(own.to(DEVICE) < 0, answers, own.to(DEVICE))
        left = answers == own
        for attack in (attack for attack in attacks if left.any()):
            examples = attack(images[left], own[left])
            with torch.no_grad():
                left[left.clone()] = model(examples).argmax(1) == own[left]
        failed += int((~left).sum())
    return failed / len(rows)


@contextmanager
def counting():
    counts, plain = Counter(), Module.traced_scores

    def traced(self, batch):
        counts["gradients"] += len(batch)
        return plain(self, batch)

    with patch.object(Module, "traced_scores", traced):
        yield counts


def published(options):
    images, lines = crops(options.images), []
    rows, unknown = torch.tensor(images).permute(0, 3, 1, 2) / 255, torch.full([len(images)], -1)
    for name in options.models:
        adapter = adapter_for(f"hf:{name}", allow_pickle=False)
        model, audit = Bare(adapter).eval(), partial(isoperim.audit, adapter, metric="linf")
        audit(images[:1], eps=4 / 255, minimal=False)  # Libraries load here.
        for levels in options.levels:
            attack = torchattacks.PGD(model, levels / 255, levels / 255 / 4, steps=10)
            theirs, their_time = clocked(broken, model, [attack], rows, unknown, options.batch)
            ours, our_time = clocked(audit, images, eps=levels / 255, minimal=False)
            risks = 100 * np.array([theirs, ours.adversarial_risk, ours.grid_risk])
            lines.append([name, f"{levels}/255", *risks, their_time, our_time / their_time])
        with counting() as counts:
            _, spent = clocked(audit, images[:2], eps=4 / 255)
        lines[-len(options.levels)] += [counts["gradients"] / 2, spent / 2]
    headers = ["model", "eps", "PGD", "ours", "whole pixels", "PGD's seconds", "our time over it"]
    show("Published models", [*headers, "minimal: gradients", "seconds an image"], lines)


def robust(options):
    lines = []
    for name, metric, eps in ROBUST:
        data = isoperim.read(options.data / name)
        model = trained_network(data.rows, data.labels, 1, eps, metric).eval().to(DEVICE)
        images, labels = data.test.rows[:1000].reshape(-1, 28, 28), data.test.labels[:1000]
        common = {"norm": metric.capitalize(), "eps": eps, "steps": 100}
        attacks = [torchattacks.APGD(model, **common), torchattacks.APGDT(model, **common)]
        rows = torch.tensor(images)[:, None] / 255
        theirs, their_time = clocked(broken, model, attacks, rows, torch.tensor(labels).long(), 250)
        lines.append([NAMES[name], metric, eps, 100 * theirs, their_time])
        audit = partial(isoperim.audit, model, metric=metric, eps=eps, limits=False, prove=False)
        audit(images[:2], labels[:2], minimal=False)
        for minimal in (False, True):
            ours, our_time = clocked(audit, images, labels, minimal=minimal)
            lines[-1] += [100 * ours.adversarial_risk, our_time / their_time]
    headers = ["data", "metric", "eps", "APGD", "its seconds", "minimal=False", "time over it"]
    show("Adversarially trained networks", [*headers, "default", "time over it"], lines)


PARTS = {"published": published, "robust": robust}

if __name__ == "__main__":
    parser = parser_for(__doc__, PARTS)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--images", type=int, default=16)
    parser.add_argument("--levels", nargs="+", type=int, default=[4])
    parser.add_argument("--batch", type=int, default=8, help="the images in a batch of PGD")
    chosen = parser.parse_args()
    for part in chosen.only:
        PARTS[part](chosen)
