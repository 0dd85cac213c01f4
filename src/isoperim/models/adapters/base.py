"""What an audit needs of a model, and the adapter for a plain function."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import is_dataclass
from itertools import count
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from isoperim.data.conversion import as_array
from isoperim.data.dataset import Dataset
from isoperim.data.framing import Framing
from isoperim.models.affine_map import AffineMap
from isoperim.models.forests.ensemble import Ensemble
from isoperim.models.networks.network import Network
from isoperim.models.structure import Opaque, Structure
from isoperim.support.arrays import Array
from isoperim.support.threads import BLOCK_VALUES

PullBack = Callable[[Array], Array | None]
"""From weights on a batch's outputs to the gradient of their weighted sum, if there is one."""


class Adapter:
    """A function from a batch to labels or scores. Subclasses add what their library tells."""

    dtype: Any = None
    """The floating type of the model's input. By default, the data's."""
    keeps_input_dtype = False
    """It computes in whatever dtypes it is given, so `dtype` is only a default."""
    classes: Array | None = None
    """The label that each column of scores stands for."""
    columns: Sequence[str] | None = None
    """The names in the data frame that the model was fitted on."""
    width: int | None = None
    """The number of columns that it takes, if it says."""
    white: int | None = None
    """The value that it takes for white, where that is not 1."""
    output: str | int | None = None
    """Which of several outputs holds the answer."""
    regression = False
    """The model was fitted to numbers, and so its one score is no logit or probability."""
    logits = False
    """Its one score is a logit, even if all that are seen lie in [0, 1]."""
    differentiable = False
    concurrent = False
    """Several threads may call the model at once."""
    batch_rows, batch_values = 4096, 2 * BLOCK_VALUES
    normalises = False
    """It takes pixels on [0, 1], whatever the model inside it does."""
    framing: Framing | None = None
    """A published model's own resizing. It takes such images on [0, 1], with the channels first."""
    fixed_batch: int | None = None
    """The only number of rows that the model takes, if there is one."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.name: str = getattr(model, "__name__", type(model).__name__)

    @property
    def accepts_any_dtype(self) -> bool:
        return self.dtype is None or self.keeps_input_dtype

    @property
    def structure(self) -> Structure:
        return Structure()

    def parts(self, batch: Any) -> Ensemble | Network:
        """The trees or layers that answer for such batches. Raises `Opaque` if there are none."""
        raise Opaque(f"{self.name} is a function, whose workings cannot be read")

    def for_data(self, dataset: Dataset) -> Adapter:
        """The same model, with `parts` that suit these rows."""
        return self

    def with_frame_library(self, library: str) -> Adapter | None:
        """The same model, called with that library's frames, if they could change its outputs."""
        return None

    def sized_for(self, batch: Any) -> Adapter:
        """The same model, with `batch_rows` such that gradients of such rows fit its device."""
        return self

    def normalising(self, mean: Array, std: Array) -> Adapter:
        from isoperim.models.adapters.normalization import NormalizingAdapter

        return NormalizingAdapter(self, mean, std)

    def passing_through(self) -> Adapter | None:
        """A model with the same answers, whose gradients pass the steps that have none."""
        return None

    def classes_for(self, labels: Sequence[str]) -> dict[str, str] | None:
        """The class that each label stands for, if the model knows other names for its classes."""
        return None

    def read_affine_map(self, batch: Any, precision: float) -> AffineMap:
        """For an affine structure, the map from the model's flattened inputs to its `scores`.

        `precision` is the machine epsilon of the data.
        """
        network = self.parts(batch)
        assert isinstance(network, Network)
        return network.to_affine_map(precision)

    def call(self, batch: Any) -> Any:
        """What the model returns, as it is."""
        return self.model(batch)

    def answers(self, batch: Any) -> Array:
        """What decides the label: labels themselves, or scores whose largest wins."""
        return as_array(self.picked(self.call(batch)), "the model's output")

    def scores(self, batch: Any) -> Array:
        """Scores if the model has them, or else its labels."""
        return self.answers(batch)

    def with_chances(self) -> Adapter:
        """The same model, answering with what a decision threshold is applied to."""
        return self

    def convert_threshold(self, threshold: float) -> float | None:
        """The equivalent threshold on the sigmoid of `scores`, if the model states its link."""
        return None

    def traced_scores(self, batch: Any) -> tuple[Array, PullBack]:
        return self.scores(batch), lambda weights: None

    def rounded(self, values: Array) -> Array:
        """Values of `dtype` as the model will see them, where its own type is narrower."""
        return values

    def output_names(self, batch: Any) -> list[str | int | None]:
        """The values of `output` that may hold the answer. A model with one output has None."""
        returned = self.call(batch)
        parts = _parts(returned)
        several = (
            not isinstance(returned, tuple | list)
            or len(returned) != batch.shape[0]
            or any(getattr(part, "ndim", 0) > 1 for part in returned)
        )
        names = [name for name, part in parts.items() if several and getattr(part, "ndim", 0)]
        return [*([name for name in names if str(name).lower() == "logits"] or names)] or [None]

    def picked(self, returned: Any) -> Any:
        return returned if self.output is None else _parts(returned)[self.output]

    def rows_at_once(self, width: int) -> int:
        return min(self.batch_rows, 1 + self.batch_values // width)

    def batch_sizes(self) -> list[int | None]:
        """The values of `fixed_batch` to try in turn."""
        return [self.fixed_batch]

    def with_(self, **settings: Any) -> Self:
        changed = copy(self)
        vars(changed).update(settings)
        return changed

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Ready the model for prediction, and afterwards leave it as it was."""
        with np.errstate(over="ignore"):  # Far from the data, a sigmoid may saturate.
            yield


def _parts(returned: Any) -> Mapping[Any, Any]:
    if isinstance(returned, Mapping):
        return returned
    if isinstance(returned, tuple | list):
        return dict(zip(getattr(returned, "_fields", count()), returned, strict=False))
    return vars(returned) if is_dataclass(returned) or isinstance(returned, SimpleNamespace) else {}
