"""A small convolutional network for MNIST, trained plainly or against an attacker."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy, normalize

BATCH = 100
ATTACK_STEPS = 3


def trained_network(images, labels, epochs, eps=0.0, metric="linf"):
    """Train on 8-bit images. With eps, train on attacks, as Madry et al. (2018) do."""
    torch.manual_seed(0)
    network = nn.Sequential(
        *(nn.Conv2d(1, 16, 4, stride=2, padding=1), nn.ReLU()),
        *(nn.Conv2d(16, 32, 4, stride=2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 100), nn.ReLU(), nn.Linear(100, 10)),
    )
    inputs = torch.tensor(images).reshape(-1, 1, 28, 28) / 255
    targets = torch.tensor(labels).long()
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(inputs)).split(BATCH)]
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=len(batches))
    for step, rows in enumerate(batches):
        # A small network that meets the full eps at once learns a constant.
        radius = eps * min(1, 2 * step / len(batches))
        batch = inputs[rows]
        batch = _attacked(network, batch, targets[rows], radius, metric) if radius else batch
        optimiser.zero_grad()
        cross_entropy(network(batch), targets[rows]).backward()
        optimiser.step()
        schedule.step()
    return network.eval()


def _attacked(network, inputs, targets, eps, metric):
    lows, highs = (inputs - eps).clamp(min=0), (inputs + eps).clamp(max=1)
    moved = lows + torch.rand_like(inputs) * (highs - lows) if metric == "linf" else inputs.clone()
    for _ in range(ATTACK_STEPS):
        moved.requires_grad_()
        (slope,) = torch.autograd.grad(cross_entropy(network(moved), targets), moved)
        if metric == "linf":
            moved = moved.detach() + eps / 2 * slope.sign()
        else:
            unit = normalize(slope.flatten(1)).view_as(slope)
            moved = inputs + (moved.detach() - inputs + eps / 2 * unit).renorm(2, 0, eps)
        moved = moved.clamp(lows, highs)
    return moved
