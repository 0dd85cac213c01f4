"""Small tables on which every allowed perturbation can be listed, with no code of the package."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

ORDERS = {"linf": np.inf, "l2": 2, "l1": 1, "l0": 0}
NAMES, TOWNS, SIDE = ["a", "b", "c", "town"], np.array(["Lima", "Oslo", "Pune"]), 5
POINTS = np.array(list(product(range(SIDE), range(SIDE), range(SIDE), range(3))), float)


def framed(rows):
    frame = pd.DataFrame(rows[:, :3], columns=NAMES[:3])
    return frame.assign(town=TOWNS[rows[:, 3].astype(int)])


@dataclass
class Grid:
    """Random rows of whole numbers with gaps and a category, and a random threat to them."""

    seed: int
    metric: str
    count: int = 24
    classes: int = 2

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self.rows = POINTS[rng.integers(len(POINTS), size=self.count)]
        self.rows[:3, 3] = 0, 1, 2
        merits = self.rows @ rng.normal(size=4) + rng.normal(size=self.count)
        self.labels = merits.argsort().argsort() * self.classes // self.count
        self.rows[rng.random(self.count) < 0.2 * (self.seed % 2), 1] = np.nan
        self.frame = framed(self.rows)
        self.ways = np.r_[rng.choice([0, 0, 1, -1], 3), 0]
        self.budgets = np.r_[rng.choice([0.5, 1, 2], 3), rng.choice([0, 0.5, 1])]
        self.threat = {
            "metric": self.metric,
            "budget": dict(zip(NAMES, self.budgets, strict=True)),
            "bounds": dict.fromkeys(NAMES[:3], (0, SIDE - 1)),
            "whole": NAMES[:3],
            "increasing": [n for n, way in zip(NAMES, self.ways, strict=True) if way > 0],
            "decreasing": [n for n, way in zip(NAMES, self.ways, strict=True) if way < 0],
        }
        if self.metric == "l0":
            self.budgets, self.threat["budget"] = np.ones(4), None

    def reach(self, row):
        """Every point with this row's gaps, and what it costs to get there."""
        points = np.where(np.isnan(row), np.nan, POINTS)
        changes = np.nan_to_num(points - row)
        changes[:, 3] = changes[:, 3] != 0
        allowed = ((changes * self.ways >= 0) & ((self.budgets > 0) | (changes == 0))).all(axis=1)
        sizes = changes / np.where(self.budgets, self.budgets, 1)
        return points, np.where(allowed, np.linalg.norm(sizes, ORDERS[self.metric], 1), np.inf)

    def distances(self, predict, target=None):
        """From each row to another answer, or to the target. `predict` takes plain rows."""
        found, answers = [], {}
        for row, own in zip(self.rows, predict(self.rows), strict=True):
            points, costs = self.reach(row)
            if (gaps := np.isnan(row).tobytes()) not in answers:
                answers[gaps] = predict(points)
            wanted = answers[gaps] != own if target is None else answers[gaps] == target
            found.append(costs[wanted].min(initial=np.inf))
        return np.array(found)

    def radii(self):
        """For each two rows, the least eps at which they meet."""
        costs, gaps = np.array([self.reach(row)[1] for row in self.rows]), np.isnan(self.rows[:, 1])
        return np.where(
            gaps == gaps[:, None], np.maximum(costs, costs[:, None]).min(axis=2), np.inf
        )
