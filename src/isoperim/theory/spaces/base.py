"""What every space offers."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from isoperim.support.arrays import Array, Floats
from isoperim.theory import arguments
from isoperim.theory.inequalities.base import Inequality

if TYPE_CHECKING:
    from isoperim.theory.spaces.abstract import Levy


class Space:
    """A probability distribution and a metric. Distances are in raw units, never normalised."""

    description: str
    inequality: Inequality
    levy: Levy | None = None
    """Its constants as a normal Levy family (Definition 3.6), if it is one."""

    @property
    def exact(self) -> bool:
        """Whether its least adversarial risk is known exactly, and not only bounded."""
        return self.inequality.exact

    @property
    def diameter(self) -> float:
        return float(self.inequality.diameter)

    def __repr__(self) -> str:
        return f"<{self.description}>"


class ConcreteSpace(Space, ABC):
    """A space whose points can be drawn and compared."""

    dim: int
    metric: str

    def sample(self, count: int, seed: int | np.random.Generator = 0) -> Array:
        """`count` independent points, along the first axis."""
        return self._draw(arguments.count("count", count, least=0), np.random.default_rng(seed))

    def distance(self, a: ArrayLike, b: ArrayLike) -> Floats:
        """The distance between points, which broadcast along their leading axes."""
        first, second = np.asarray(a, dtype=np.float64), np.asarray(b, dtype=np.float64)
        arguments.common_shape(first, second)
        return self._distance(first, second)

    @abstractmethod
    def _draw(self, count: int, random: np.random.Generator) -> Array: ...

    def _distance(self, a: Floats, b: Floats) -> Floats:
        order = {"l0": 0, "l1": 1, "l2": 2, "linf": np.inf}[self.metric]
        distance: Floats = np.linalg.norm(a - b, order, axis=-1)
        return distance
