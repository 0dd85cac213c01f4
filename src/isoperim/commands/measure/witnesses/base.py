"""What a witness is, and what a search hands in."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from isoperim.geometry.metrics import Metric
from isoperim.support.arrays import Array, Floats
from isoperim.support.threads import parallel_map, row_blocks


class Witness(ABC):
    """A 1-Lipschitz function f. Everything within eps of {f <= t} lies in {f <= t + eps}.

    Subclasses are frozen dataclasses of arrays, which is all that saving needs.
    """

    @abstractmethod
    def block_scores(self, rows: Array) -> Floats:
        """f in float64, for a block of rows."""

    @abstractmethod
    def slopes(self, rows: Array) -> Floats:
        """How strongly f depends on each feature at each row: its gradient, where it has one."""

    @abstractmethod
    def lipschitz_constant(self, metric: Metric) -> float:
        """A bound that follows from the parameters alone; infinite in an unsuitable metric."""

    @abstractmethod
    def describe(self) -> str:
        """A few words, such as "10 boxes"."""

    def scores(self, rows: Array) -> Floats:
        """f for any number of rows, on all cores."""
        parts = parallel_map(lambda part: self.block_scores(rows[part]), row_blocks(*rows.shape))
        return np.concatenate([np.empty(0), *parts])


@dataclass(frozen=True, eq=False)
class Candidate:
    """A witness fitted without the validation rows."""

    witness: Witness
    fitting_scores: Array | None = None
    """Its scores on the fitting rows, up to a shift, where those look like any other rows' do."""
    finish: Callable[[], Witness] | None = None
    """Fits it again with the validation rows too; called only once it has been chosen."""


def unit_rows(vectors: Array) -> Array:
    """Each row scaled to l2 length 1; a zero row stays zero."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1))


def counted(count: int | np.integer, one: str, many: str) -> str:
    return f"{count} {one if count == 1 else many}"


def check_lipschitz(witness: Witness, metric: Metric) -> None:
    """Raise unless the parameters prove the witness 1-Lipschitz, to float64's precision."""
    if not (constant := witness.lipschitz_constant(metric)) <= 1 + 1e-10:
        raise ValueError(f"the witness has Lipschitz constant {constant} under {metric.name}")
