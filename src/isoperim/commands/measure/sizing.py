"""How many rows a search needs, and how many fit in the memory limit."""

import math
from dataclasses import dataclass

from isoperim.data.dataset import Dataset
from isoperim.data.splits import Split, split
from isoperim.data.streams import Stream
from isoperim.geometry.components import component_count
from isoperim.support.arrays import Indices
from isoperim.support.errors import InputError
from isoperim.support.sizes import gibibytes
from isoperim.support.threads import block_rows

LEAST_ROWS = 20
LEAST_REGION_ROWS = 3
SEARCH_ROWS = 65_536  # Further rows are held out, where they narrow the bound.
SEARCH_REGION_ROWS = 300  # A small risk needs more rows, to have this many inside.

# Generous estimates of what measure holds, beside data that is loaded whole.
LIBRARY_BYTES = 400 << 20
COPIES_OF_SAMPLE = 4
BYTES_PER_SEARCHED_ROW = 10_000
COPIES_OF_AXES = 8
COPIES_OF_BLOCK = 6
BYTES_PER_ROW = 64
BYTES_PER_SCORE = 32


def least_rows(risk: float) -> int:
    """What the training part and the held-out part each need."""
    return max(LEAST_ROWS, math.ceil(LEAST_REGION_ROWS / max(1e-18, min(risk, 1 - risk)) - 1e-9))


def split_for(dataset: Dataset, clusters: Indices, risks: list[float], seed: int) -> Split:
    hardest = max(risks, key=least_rows)
    needed = least_rows(hardest)
    most = max(SEARCH_ROWS, needed * SEARCH_REGION_ROWS // LEAST_REGION_ROWS)
    parts = split(dataset, clusters, seed, most)
    if min(len(parts.training), len(parts.held_out)) < needed:
        need = f"{2 * needed:,} rows, and the data has {len(dataset.rows):,}"
        if dataset.test is not None:
            have = f"{len(dataset.rows):,} and {len(dataset.test.rows):,}"
            need = f"{needed:,} training rows and as many test rows, and the data has {have}"
        if parts.overlap or (dataset.test is None and len(dataset.rows) >= 2 * needed):
            raise InputError(
                f"Risk {hardest:g} needs {needed:,} rows on each side of the split. With copies "
                f"and groups kept on one side, there are {len(parts.training):,} to search and "
                f"{len(parts.held_out):,} to hold out. Add other rows, give a test split that "
                "shares none, or say that all are independent with groups='' (--groups '')."
            )
        raise InputError(
            f"Risk {hardest:g} needs at least {need}. Add rows, or choose a risk nearer 0.5."
        )
    return parts


@dataclass(frozen=True)
class Allowance:
    """The memory that is left for the search's rows, after what does not shrink with them."""

    limit: int
    width: int
    fixed_bytes: int
    needed_rows: int
    threads: int

    @classmethod
    def of(cls, dataset: Dataset, limit: int, risks: list[float], cells: int) -> Allowance:
        parts, width = [part.rows for part in dataset.parts], dataset.rows.shape[1]
        per_thread = COPIES_OF_BLOCK * 8 * block_rows(width) * width
        threads = max(1, limit // 8 // per_thread)
        fixed_bytes = (
            LIBRARY_BYTES
            + threads * per_thread
            + COPIES_OF_AXES * 8 * component_count(width) * width
            + sum(map(len, parts)) * (BYTES_PER_ROW + cells * BYTES_PER_SCORE)
            + max(rows.held if isinstance(rows, Stream) else 0 for rows in parts)
        )
        allowance = cls(limit, width, fixed_bytes, max(map(least_rows, risks)), threads)
        allowance.search_rows(itemsize=1)  # Refuse what is hopeless before reading anything.
        return allowance

    def search_rows(self, itemsize: int) -> int:
        per_row = COPIES_OF_SAMPLE * self.width * itemsize + BYTES_PER_SEARCHED_ROW
        rows = (self.limit - self.fixed_bytes) // per_row
        if rows < self.needed_rows:
            enough = (self.fixed_bytes + self.needed_rows * per_row) * 8 / 7
            raise InputError(
                f"This needs about {gibibytes(enough)} of memory, and the limit is "
                f"{gibibytes(self.limit)}. Raise memory= (--memory), or use fewer features, "
                "fewer eps, a higher risk or a file with smaller chunks."
            )
        return rows
