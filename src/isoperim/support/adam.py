"""Kingma and Ba's optimiser."""

import numpy as np

from isoperim.support.arrays import Array


class Adam:
    """It updates one array in place."""

    def __init__(self, values: Array, rate: float) -> None:
        self.values, self.rate, self.steps = values, rate, 0
        self.mean, self.square, self._spare = (np.zeros_like(values) for _ in range(3))

    def step(self, gradient: Array, pace: float) -> None:
        self.steps += 1
        spare = np.subtract(gradient, self.mean, out=self._spare)
        spare *= max(0.1, 1 / self.steps)
        self.mean += spare
        np.square(gradient, out=spare)
        spare -= self.square
        spare *= max(0.01, 1 / self.steps)
        self.square += spare
        np.sqrt(self.square, out=spare)
        # The floor keeps coordinates that hold only rounding noise from moving at full speed.
        spare += 1e-3 * spare.mean() + 1e-30
        np.divide(self.mean, spare, out=spare)
        spare *= pace * self.rate
        self.values -= spare
