"""The solid cube."""

import math

import numpy as np

from isoperim.support.arrays import Array
from isoperim.theory import arguments
from isoperim.theory.inequalities.laws import CubeCorners, HalfSpaces
from isoperim.theory.inequalities.profile import IsoperimetricProfile
from isoperim.theory.spaces.abstract import Levy
from isoperim.theory.spaces.base import ConcreteSpace


class Cube(ConcreteSpace):
    """The uniform cube [0, 1]^dim, under "l2" or "linf".

    Under l2 the bound is Phi(Phi^-1(risk) + sqrt(2 pi) eps). Under l_inf a set grows at least as
    fast as the slowest box in a corner. That is no Levy family: a slab gains just eps at any dim.
    """

    def __init__(self, dim: int, *, metric: str = "l2") -> None:
        self.dim = arguments.count("dim", dim)
        self.metric = arguments.choice("metric", metric, ("l2", "linf"))
        self.description = f"unit cube in {self.dim} dimensions, {metric}"
        if metric == "linf":
            self.inequality = IsoperimetricProfile(
                CubeCorners(self.dim), "the Bollobas-Leader inequality", diameter=1
            )
            return
        self.inequality = IsoperimetricProfile(
            HalfSpaces(),
            "the Gaussian isoperimetric inequality, mapped onto the cube",
            unit=1 / math.sqrt(2 * math.pi),
            diameter=math.sqrt(self.dim),
        )
        self.levy = Levy(self.dim, k1=0.5, k2=math.pi, scale=math.sqrt(self.dim))

    def _draw(self, count: int, random: np.random.Generator) -> Array:
        return random.random((count, self.dim))
