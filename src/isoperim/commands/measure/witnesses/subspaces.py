"""Learning the distance to an affine subspace: where the search for a quadric begins.

With no directions, it is a ball with a free centre.
"""

import numpy as np

from isoperim.commands.measure.witnesses.base import unit_rows
from isoperim.commands.measure.witnesses.descent import Trainee
from isoperim.commands.measure.witnesses.starts import distinct
from isoperim.commands.measure.witnesses.task import Target, Task
from isoperim.geometry.distances import Anchors
from isoperim.geometry.metrics import L2
from isoperim.support.adam import Adam
from isoperim.support.arrays import Array, Floats, Indices

SCREENED_CENTRES = 512
BALLS = 8
CENTRE_RATE = 0.025
DIRECTION_RATE = 0.15


class Subspace(Trainee):
    """f(z) = sign * the distance from z to `centre` + the span of `directions`."""

    def __init__(self, points: Array, centre: Array, directions: Array, sign: int) -> None:
        self.points, self.sign = points, sign
        self.squares = np.vecdot(points, points)
        self.centre, self.directions = centre.astype(np.float32), directions.astype(np.float32)
        self.spread = float(np.sqrt(self.squares.mean()))
        self.centre_steps = Adam(self.centre, CENTRE_RATE * self.spread)
        self.direction_steps = Adam(self.directions, DIRECTION_RATE / points.shape[1] ** 0.5)

    def scores(self, rows: Indices | slice) -> Array:
        frame = np.vstack([self.centre, self.directions])
        products = self.points[rows] @ frame.T
        along = products[:, 1:] - self.directions @ self.centre
        squares = self.squares[rows] - 2 * products[:, 0] + self.centre @ self.centre
        return np.asarray(self.sign * np.sqrt(np.maximum(squares - np.vecdot(along, along), 0)))

    def step(self, rows: Indices, weights: Array, pace: float) -> None:
        offsets = self.points[rows] - self.centre
        along = offsets @ self.directions.T
        pulls = unit_rows(offsets - along @ self.directions) * (-self.sign * weights)[:, None]
        self.centre_steps.step(pulls.sum(axis=0), pace)
        if len(self.directions):
            self.direction_steps.step(along.T @ pulls, pace)
            self.directions[:] = orthonormal(self.directions)

    def resized(self, points: Array, directions: int, fitted: int, target: Target) -> Subspace:
        """The like of this among other `points`, with directions added from the `fitted` rows."""
        old = np.vstack([self.centre, self.directions])
        frame = np.zeros((len(old), points.shape[1]))
        shared = min(old.shape[1], points.shape[1]) - 1
        frame[:, :shared], frame[:, -1] = old[:, :shared], old[:, -1]
        # The best new directions spread the rows in the region more than the rows round it.
        order, count = np.argsort(self.scores(slice(fitted))), int(np.ceil(target.high * fitted))
        inside, around = (
            points[rows] - frame[0] for rows in (order[:count], order[count : 3 * count])
        )
        contrast = inside.T @ inside / len(inside) - around.T @ around / max(1, len(around))
        basis = np.vstack([frame[1:], np.linalg.eigh(-self.sign * contrast).eigenvectors.T])
        return Subspace(points, frame[0], orthonormal(basis[:directions]), self.sign)


def origins(task: Task, target: Target, points: Array) -> list[Subspace]:
    """Untrained starts that differ: good balls round rows, and a few shapes of other kinds."""
    sample = task.screening()
    centres = points[: min(task.scaled(SCREENED_CENTRES), len(task.fitting))]
    distances = Anchors(centres, L2).table(points[: len(sample)])
    ranked = np.argsort(sample.costs(distances, [target])[0], kind="stable")
    chosen = distinct(ranked, distances.__getitem__, target.risk, task.scaled(BALLS))
    # A distant centre stands for a half-space, the outside of a ball for the outliers, and the
    # principal subspace for the rows that have little else in them.
    axes = np.eye(points.shape[1])
    far = 6 * points[:, 0].std() * axes[0]
    return [
        *(Subspace(points, centre, axes[:0], 1) for centre in (*centres[chosen], far, -far)),
        Subspace(points, 0 * far, axes[:0], -1),
        Subspace(points, 0 * far, axes[: len(axes) // 4], 1),
    ]


def orthonormal(directions: Array) -> Floats:
    """Gram-Schmidt, which keeps each direction's sign and so Adam's memory of it."""
    q, r = np.linalg.qr(directions.T.astype(float))
    return np.asarray((q * np.where(np.diag(r) < 0, -1, 1)).T)
