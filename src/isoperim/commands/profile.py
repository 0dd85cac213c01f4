"""What every result says about its data, so that a wrong unit shows at a glance."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from isoperim.data.dataset import Dataset
from isoperim.data.readers.tables.kinds import IDENTIFIER_NAME, REMARK_NAME, ROW_NAME
from isoperim.support.arrays import Array
from isoperim.threat.applied import Threat
from isoperim.threat.model import ThreatModel

MOVES_KEPT = 6
MAX_LISTED_CATEGORIES, MIN_ROWS_PER_CATEGORY = 30, 5
"""Beyond these limits, a column's distinct values come close to being its cells."""
REDACTED = "(hidden)"
QUOTED_STRING = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")


@dataclass(frozen=True)
class Move:
    """How one feature may change, in the units that it is stored in."""

    feature: str
    step: float
    """What eps 1 allows. A change to a category counts as 1."""
    whole: bool
    category: bool
    direction: int
    """1 if it can only rise, and -1 if it can only fall."""


def moves_of(dataset: Dataset, threat: Threat) -> tuple[Move, ...]:
    """Those of the features that can move at the least eps."""
    steps, free = np.broadcast_to(threat.scale, threat.fixed.shape), np.flatnonzero(~threat.fixed)
    first = free[np.argsort((threat.grains / steps)[free], kind="stable")[:MOVES_KEPT]].tolist()
    return tuple(
        Move(
            name,
            float(steps[n]),
            bool(threat.grains[n]),
            bool(threat.levels[n]),
            int(threat.directions[n]),
        )
        for n, name in zip(first, dataset.feature_names(first), strict=True)
    )


@dataclass(frozen=True)
class DataProfile:
    rows: int
    """The test split included."""
    shape: tuple[int, ...]
    columns: tuple[str, ...] | None
    categories: Mapping[int, tuple[str, ...]]
    white: int | None
    low: float
    high: float
    """The range of the features that may change, in the units of eps."""
    neighbour_distance: float | None
    """The median distance to the nearest other row, on those features."""
    fingerprint: str
    notes: tuple[str, ...]
    dummies: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """As in a `Dataset`, whose rows those in a result are."""
    surface: str | None = None
    """The same."""
    moves: tuple[Move, ...] = ()
    """Enough of them to say in words what an attacker may do."""
    show_rows: bool = False
    """Whether text, JSON and the page may hold cells or images of the rows."""

    @property
    def named_categories(self) -> dict[int, tuple[str, ...]]:
        """The categories that one column holds, and not a one-hot group."""
        firsts = {members[0] for members in self.dummies.values()}
        return {place: values for place, values in self.categories.items() if place not in firsts}

    def feature_name(self, number: int) -> str:
        """A column's name, or else the feature's position in a row, such as "[3,14]"."""
        if self.columns or self.dummies:
            groups = (name for name, members in self.dummies.items() if members[0] == number)
            return next(groups, self.columns[number] if self.columns else f"[{number}]")
        return f"[{','.join(map(str, np.unravel_index(number, self.shape)))}]"

    def cell(self, row: Array, number: int) -> str | float | None:
        """A stored value as the user knows it: a category by its name, and None if missing."""
        if np.isnan(value := row[number]):
            return None
        return self.categories[number][int(value)] if number in self.categories else float(value)

    def find_private_categories(self, threat: ThreatModel) -> dict[int, tuple[str, ...]]:
        """The categorical columns whose values no output may list, by column index.

        Values are listed if `threat` names the column as one to change, or if they are few and
        repeated and are no identifiers. `threat.categorical` omits what a reader took for those.
        """
        if self.show_rows:
            return {}
        budgets = threat.budget if isinstance(threat.budget, Mapping) else {}
        mutable_names = {name.casefold() for name, budget in budgets.items() if budget}
        categorical_names = {name.casefold() for name in threat.categorical or ()}
        max_count = min(MAX_LISTED_CATEGORIES, self.rows // MIN_ROWS_PER_CATEGORY)

        def is_private(name: str, value_count: int) -> bool:
            is_identifier = name.casefold() not in categorical_names or any(
                pattern.fullmatch(name) for pattern in (ROW_NAME, IDENTIFIER_NAME, REMARK_NAME)
            )
            return name.casefold() not in mutable_names and (
                is_identifier or value_count > max_count
            )

        return {
            index: values
            for index, values in self.named_categories.items()
            if is_private(self.feature_name(index), len(values))
        }

    def redact_text(self, text: str, threat: ThreatModel) -> str:
        """Replace each value of a private column that `text` quotes."""
        columns = self.find_private_categories(threat).values()
        values = {value for column in columns for value in column} - {*(self.columns or ())}
        literals = set(map(repr, values))
        return QUOTED_STRING.sub(lambda match: REDACTED if match[0] in literals else match[0], text)

    def redact_values(self, threat: ThreatModel) -> DataProfile:
        """A copy for output, without the values of private columns."""
        private_indices = self.find_private_categories(threat).keys()
        return replace(
            self,
            categories={n: v for n, v in self.categories.items() if n not in private_indices},
            notes=tuple(self.redact_text(note, threat) for note in self.notes),
        )

    def to_dict(self) -> dict[str, Any]:
        plain = {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}
        mappings: dict[str, Mapping[Any, Any]] = {
            "categories": self.categories,
            "dummies": self.dummies,
        }
        return plain | {n: {str(k): list(v) for k, v in m.items()} for n, m in mappings.items()}
