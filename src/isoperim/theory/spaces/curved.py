"""The sphere, and the spaces that concentrate at least as much as some sphere."""

import math

import numpy as np

from isoperim.support.arrays import Array, Floats
from isoperim.theory import arguments
from isoperim.theory.inequalities.laws import caps
from isoperim.theory.inequalities.profile import IsoperimetricProfile
from isoperim.theory.spaces.abstract import Levy
from isoperim.theory.spaces.base import ConcreteSpace

_CAPS = "the Levy-Schmidt inequality"


class Sphere(ConcreteSpace):
    """The uniform unit sphere in `dim` coordinates, under "l2" or "geodesic". Caps are extremal.

    >>> float(Sphere(2, metric="geodesic").distance([1, 0], [-1, 0])) == np.pi
    True
    """

    def __init__(self, dim: int, *, metric: str = "l2") -> None:
        self.dim = arguments.count("dim", dim, least=2)
        self.metric = arguments.choice("metric", metric, ("l2", "geodesic"))
        self.description = f"unit sphere in {self.dim} dimensions, {metric}"
        chord = metric == "l2"
        self.inequality = IsoperimetricProfile(
            caps(self.dim), _CAPS, chord=chord, exact=True, diameter=2 if chord else np.pi
        )
        self.levy = Levy(self.dim - 1, k1=0.5, k2=0.5)

    def _draw(self, count: int, random: np.random.Generator) -> Array:
        return _directions(count, self.dim, random)

    def _distance(self, a: Floats, b: Floats) -> Floats:
        chord: Floats = np.linalg.norm(a - b, axis=-1)
        if self.metric == "l2":
            return chord
        angle: Floats = 2 * np.arctan2(chord, np.linalg.norm(a + b, axis=-1))
        return angle


class Ball(ConcreteSpace):
    """The uniform unit ball under "l2".

    It is a 1-Lipschitz image of the sphere with two more coordinates, whose bound it inherits.
    """

    def __init__(self, dim: int, *, metric: str = "l2") -> None:
        self.dim = arguments.count("dim", dim)
        self.metric = arguments.choice("metric", metric, ("l2",))
        self.description = f"unit ball in {self.dim} dimensions, l2"
        self.inequality = IsoperimetricProfile(
            caps(self.dim + 2), f"{_CAPS}, projected", diameter=2
        )
        self.levy = Levy(self.dim, k1=0.5, k2=0.5)

    def _draw(self, count: int, random: np.random.Generator) -> Array:
        return _directions(count, self.dim + 2, random)[:, 2:].copy()


class Rotations(ConcreteSpace):
    """Uniform rotations SO(dim), as matrices, under "l2": the Hilbert-Schmidt distance.

    SO(2) is a circle. Above that, the Ricci curvature (dim - 2) / 4 gives a sphere to compare with.
    """

    def __init__(self, dim: int, *, metric: str = "l2") -> None:
        self.dim = dim = arguments.count("dim", dim, least=2)
        self.metric = arguments.choice("metric", metric, ("l2",))
        self.description = f"rotations SO({dim}), Hilbert-Schmidt distance"
        circle = dim == 2
        self.inequality = IsoperimetricProfile(
            caps(dim * (dim - 1) // 2 + 1),
            _CAPS if circle else "the Levy-Gromov inequality",
            unit=math.sqrt(2 if circle else 2 * dim + 2),
            chord=circle,
            exact=circle,
            diameter=2 * math.sqrt(dim - dim % 2),
        )
        self.levy = Levy(dim, k1=0.5, k2=1 / 16)

    def _draw(self, count: int, random: np.random.Generator) -> Array:
        frames, triangles = np.linalg.qr(random.standard_normal((count, self.dim, self.dim)))
        frames *= np.sign(np.diagonal(triangles, axis1=1, axis2=2))[:, None, :]
        frames[:, :, 0] *= np.sign(np.linalg.det(frames))[:, None]
        return frames

    def _distance(self, a: Floats, b: Floats) -> Floats:
        distance: Floats = np.linalg.norm(a - b, axis=(-2, -1))
        return distance


def _directions(count: int, dim: int, random: np.random.Generator) -> Floats:
    points = random.standard_normal((count, dim))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return points
