"""`ThreatModel`: what an attacker may do, as the user says it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any, NoReturn

import numpy as np

from isoperim.geometry.metrics import metric_named
from isoperim.support.docstrings import documented
from isoperim.support.errors import InputError
from isoperim.support.text import cell_text, column_names, option

LISTS = ("fixed", "categorical", "increasing", "decreasing")


@documented
@dataclass(frozen=True, repr=False)
class ThreatModel:
    """What an attacker may change, and how a change is measured.

    Every command takes one as `threat`, or takes the same keywords. Every result has the one that
    it was for. It keeps its own frozen copy of each argument.

    Parameters
    ----------
    deviations : sequence or mapping, optional
        What ``budget="std"`` stands for, in stored units. A result's threat has those of its data,
        so that it means the same on other rows.

    Examples
    --------
    >>> ThreatModel("L_inf", budget={"age": 2}, fixed=["town"])
    ThreatModel('linf', budget={'age': 2}, fixed=('town',))
    """

    metric: str
    _: KW_ONLY
    scale: Any = None
    budget: Any = None
    fixed: Any = None
    categorical: Any = None
    bounds: Any = None
    normalized: Any = None
    whole: Any = None
    increasing: Any = None
    decreasing: Any = None
    one_hot: Any = None
    categories: Any = None
    deviations: Any = field(default=None, compare=False)

    def __post_init__(self) -> None:
        values = {name: _frozen(value) for name, value in vars(self).items()}
        names: dict[str, Any] = {name: column_names(vars(self)[name]) or None for name in LISTS}
        if not isinstance(values["whole"], bool | None):
            names["whole"] = column_names(self.whole) or False
        names["categories"] = _validate_categories(values["categories"])
        vars(self).update(values, **names, metric=metric_named(self.metric).name)
        given = [name for name in KEYWORDS[1:] if vars(self)[name] not in (None, False, ())]
        if given and (surface := metric_named(self.metric).surface):
            raise InputError(
                f"The {self.metric} metric moves rows on {surface}, where no feature has units or "
                f"rules of its own. Leave {option(given[0])} out, or choose another metric."
            )

    def without(self, unused: Collection[str], used: Collection[str]) -> ThreatModel:
        """The same for a model that leaves some columns of a table unused."""
        if not unused:
            return self
        gone = {name.casefold() for name in unused} - {name.casefold() for name in used}

        def kept(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {name: own for name, own in value.items() if name.casefold() not in gone}
            if not isinstance(value, tuple) or len(set(value)) < len(value):  # Or it is a mask.
                return value
            rest = (kept(own) for own in value if str(own).casefold() not in gone)
            return [own for own in rest if own != []]

        named = {n for n, value in vars(self).items() if isinstance(value, Mapping)}
        return replace(
            self, **{n: kept(vars(self)[n]) for n in {*named, *LISTS, "whole", "one_hot"}}
        )

    @property
    def named_features(self) -> list[str]:
        """The features that `budget` and `categories` name."""
        return [*(self.budget if isinstance(self.budget, dict) else ()), *(self.categories or ())]

    def may_change(self, name: str) -> bool:
        """Whether `fixed` and `budget` leave the feature of this name free to change."""
        name = name.casefold()
        if name in map(str.casefold, self.fixed or ()):
            return False
        return not isinstance(self.budget, dict) or name in map(str.casefold, self.budget)

    def to_dict(self) -> dict[str, Any]:
        """The fields that are set, as plain values that JSON can hold."""
        return {name: _plain(value) for name, value in vars(self).items() if value is not None}

    def __repr__(self) -> str:
        given = [f"{n}={vars(self)[n]!r:.200}" for n in KEYWORDS[1:] if vars(self)[n] is not None]
        return f"ThreatModel({', '.join([repr(self.metric), *given])})"


KEYWORDS = tuple(f.name for f in fields(ThreatModel) if f.compare)


class _FrozenDict(dict[Any, Any]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return _FrozenDict, (dict(self),)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a ThreatModel is frozen; make another with dataclasses.replace")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


def _validate_categories(categories: Any) -> Any:
    """Each feature's values as a tuple of strings and numbers, which JSON can hold."""
    if categories is None:
        return None
    if not isinstance(categories, dict) or not all(
        isinstance(values, tuple) and values for values in categories.values()
    ):
        raise InputError(
            f"{option('categories')} is {categories!r:.60}; give each feature a list of one or "
            "more values, as in {'town': ['Oslo', 'Lima']}."
        )
    serializable = {
        name: tuple(v if isinstance(v, str | int | float) else cell_text(v) for v in values)
        for name, values in categories.items()
    }
    return _FrozenDict(serializable) or None


def _frozen(value: Any) -> Any:
    if hasattr(value, "items"):  # A pandas Series too, whose order need not be the columns'.
        return _FrozenDict({str(key): _frozen(part) for key, part in value.items()})
    value = value.tolist() if hasattr(value, "tolist") else value
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(map(_frozen, value)) if several else value


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and np.isinf(value) else value
