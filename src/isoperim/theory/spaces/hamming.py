"""Spaces under Hamming distance ("l0"), where eps counts the coordinates that change."""

from bisect import bisect_right
from math import comb

import numpy as np
from numpy.typing import ArrayLike

from isoperim.support.arrays import Array
from isoperim.support.errors import InputError
from isoperim.theory import arguments
from isoperim.theory.inequalities.laws import HammingBalls
from isoperim.theory.inequalities.martingale import BoundedDifferences
from isoperim.theory.inequalities.profile import IsoperimetricProfile
from isoperim.theory.spaces.abstract import Levy
from isoperim.theory.spaces.base import ConcreteSpace


class Product(ConcreteSpace):
    """`dim` independent coordinates. The bounds hold whatever the law of each coordinate.

    Only the sampler uses `probabilities`, those of the values 0, 1, 2, ... in every coordinate.
    """

    def __init__(
        self, dim: int, *, metric: str = "l0", probabilities: ArrayLike = (0.5, 0.5)
    ) -> None:
        self.dim = arguments.count("dim", dim)
        self.metric = arguments.choice("metric", metric, ("l0",))
        self.probabilities = arguments.distribution("probabilities", probabilities)
        self.description = f"any {self.dim} independent coordinates, Hamming distance"
        self.inequality = BoundedDifferences(self.dim, diameter=self.dim)
        self.levy = Levy(self.dim, k1=2, k2=1, scale=self.dim)

    def _draw(self, count: int, random: np.random.Generator) -> Array:
        return random.choice(len(self.probabilities), (count, self.dim), p=self.probabilities)


class Hypercube(Product):
    """`dim` fair bits. The bound is attained whenever `risk` is the mass of a Hamming ball."""

    def __init__(self, dim: int, *, metric: str = "l0") -> None:
        super().__init__(dim, metric=metric)
        self.description = f"Boolean hypercube of {self.dim} bits, Hamming distance"
        self.inequality = IsoperimetricProfile(
            HammingBalls(self.dim), "Harper's inequality", diameter=self.dim, whole_distances=True
        )

    def smallest_expansion(self, size: int, eps: int) -> int:
        """The exact least number of points within `eps` of `size` points (Harper; Katona).

        >>> Hypercube(4).smallest_expansion(size=2, eps=1)
        8
        """
        dim, eps = self.dim, arguments.count("eps", eps, least=0)
        if not isinstance(size, int | np.integer) or not 0 <= size <= 2**dim:
            raise InputError(f"size must be an integer from 0 to 2**{dim}, the number of points.")
        if size == 0:
            return 0
        layer, rest = dim, int(size)
        while layer >= 0 and rest >= comb(dim, layer):
            layer, rest = layer - 1, rest - comb(dim, layer)
        total = sum(comb(dim, ones) for ones in range(max(layer - eps + 1, 0), dim + 1))
        # The partial layer is a cascade of binomials, whose shadow is Kruskal and Katona's.
        while rest and layer >= eps:
            top = bisect_right(range(dim + 1), rest, key=lambda n: comb(n, layer)) - 1
            total += comb(top, layer - eps)
            layer, rest = layer - 1, rest - comb(top, layer)
        return total


class Permutations(ConcreteSpace):
    """Uniform permutations of `dim` items. They are a martingale of dim - 1 steps of range 2."""

    def __init__(self, dim: int, *, metric: str = "l0") -> None:
        self.dim = arguments.count("dim", dim, least=2)
        self.metric = arguments.choice("metric", metric, ("l0",))
        self.description = f"permutations of {self.dim} items, Hamming distance"
        self.inequality = BoundedDifferences(4 * (self.dim - 1), self.dim, "Maurey's inequality")
        self.levy = Levy(self.dim, k1=2, k2=0.25, scale=self.dim)

    def _draw(self, count: int, random: np.random.Generator) -> Array:
        return random.permuted(np.tile(np.arange(self.dim), (count, 1)), axis=1)
