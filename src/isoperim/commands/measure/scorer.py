"""A witness as users call it: on their own rows, in the units of eps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from isoperim.commands.measure.witnesses.base import Witness
from isoperim.commands.new_rows import read_like, with_codes_of
from isoperim.commands.profile import DataProfile
from isoperim.support.arrays import Array, Floats
from isoperim.support.errors import InputError
from isoperim.support.threads import parallel_map, row_blocks, serial_blas
from isoperim.threat.encoding import Encoding


@dataclass(frozen=True, eq=False, repr=False)
class Scorer:
    """A 1-Lipschitz function: a perturbation of size eps moves a row's score by at most eps."""

    function: Witness
    encoding: Encoding
    data: DataProfile

    def __call__(self, rows: Any) -> Floats:
        """Score rows that are stored as the measured data was."""
        stored = self._stored(rows)

        def of_block(part: slice) -> Floats:
            return self.function.block_scores(self.encoding.exact_points(stored[part]))

        with serial_blas():
            scores = parallel_map(of_block, row_blocks(*stored.shape))
        return np.concatenate(scores) / self.encoding.unit

    def __repr__(self) -> str:
        return f"<witness: {self.function.describe()}>"

    def _stored(self, rows: Any) -> Array:
        data, given = self.data, read_like(self.data, rows, "measured")
        if given.white and not data.white:
            brightest = self.encoding.exact_points(given.rows.max(axis=0)[None]).max()
            if brightest / self.encoding.unit > 10 * max(abs(data.low), abs(data.high)):
                raise InputError(
                    f"These images run from 0 to {given.white}, and the measured ones did not. "
                    "Scale them in the same way."
                )
        if self.encoding.blanks is None and np.isnan(given.rows).any():
            raise InputError("These rows have missing cells, and the measured ones had none.")
        stored = with_codes_of(data, given)
        for place, values in () if self.encoding.whole_steps else data.categories.items():
            # A new category must lie no farther from the others than a change costs.
            stored[:, place] = stored[:, place].clip(0, len(values) - 1)
        return stored
