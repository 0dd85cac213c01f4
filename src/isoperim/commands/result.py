"""What the results of all commands have in common."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

    from isoperim.commands.profile import DataProfile
    from isoperim.threat.model import ThreatModel


class Result(ABC):
    """A frozen answer. Subclasses are dataclasses with `repr=False`, so that they print in full."""

    command: ClassVar[str]
    """The command that gives this result."""

    @property
    def topic(self) -> str:
        """The module in `report/` that has its words, and in `report/plots/` its plots."""
        return self.command

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The result as plain values that JSON can hold."""

    @abstractmethod
    def record(self) -> dict[str, Any]:
        """What it takes to repeat the result."""

    def to_frame(self) -> DataFrame:
        """The figures as a pandas data frame, with a row for each eps, risk or attack."""
        import pandas

        entries = self.to_dict().get("results") or [self.to_dict()]
        frame = pandas.json_normalize([_figures(entry) for entry in entries])
        return frame.dropna(axis=1, how="all")

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the result's main plot, on `ax` or on a new figure."""
        from isoperim.report.figures import plot

        return plot(self, ax)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page."""
        from isoperim.report.page import write_page

        write_page(self, path)

    def table(self, path: str | os.PathLike[str]) -> None:
        """Write the figures: all of `to_frame` as .csv, or the printed table as .md or .tex."""
        from isoperim.report.tables import write_table

        write_table(self, path)

    def __repr__(self) -> str:
        from isoperim.report.summary import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from isoperim.report.summary import as_html

        return as_html(self)


class DataResult(Result):
    """The answer of a command on data."""

    if TYPE_CHECKING:  # Each subclass has these, as fields or as properties.

        @property
        def settings(self) -> Any: ...
        @property
        def threat(self) -> ThreatModel: ...
        @property
        def data(self) -> DataProfile: ...

    def record(self) -> dict[str, Any]:
        settings, data = self.serialize_settings(), self.data.redact_values(self.threat)
        parts = {"settings": settings, "threat": self.threat.to_dict(), "data": data.to_dict()}
        return settings | parts

    def serialize_settings(self) -> dict[str, Any]:
        """`settings` as plain values, for output."""
        return asdict(self.settings)

    def copy(self, *, show_rows: bool) -> Self:
        """A shallow copy whose text, JSON and page do, or do not, hold cells of the rows."""
        result: Self = _replace_show_rows(self, bool(show_rows), {})
        return result

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole result, for `isoperim.load`. It holds rows of the data."""
        from isoperim.commands.storage import save

        save(self, path)


class AtOneEps(DataResult):
    """One entry of a curve."""

    @abstractmethod
    def figures(self) -> dict[str, Any]: ...

    def to_dict(self) -> dict[str, Any]:
        return self.figures() | {"threat": self.threat.to_dict()}

    @property
    def results(self) -> tuple[Self, ...]:
        """Itself, so that it reads as a curve of one."""
        return (self,)


@dataclass(frozen=True, eq=False, repr=False)
class Results[One: AtOneEps](DataResult):
    """The results of one call, for several eps or risks."""

    results: tuple[One, ...]

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[One]:
        return iter(self.results)

    def __getitem__(self, index: int) -> One:
        return self.results[index]

    @property
    def settings(self) -> Any:
        return self[0].settings

    @property
    def threat(self) -> ThreatModel:
        return self[0].threat

    @property
    def data(self) -> DataProfile:
        return self[0].data

    def record(self) -> dict[str, Any]:
        return self[0].record()

    def serialize_settings(self) -> dict[str, Any]:
        return self[0].serialize_settings()

    def to_dict(self) -> dict[str, Any]:
        return self.record() | {"results": [result.to_dict() for result in self]}


def _replace_show_rows(value: Any, show_rows: bool, copies: dict[int, Any]) -> Any:
    """Set `show_rows` in every nested `DataProfile`. `copies` keeps shared objects shared."""
    from isoperim.commands.profile import DataProfile

    if isinstance(value, DataProfile):
        return replace(value, show_rows=show_rows)
    if type(value) is tuple:
        return tuple(_replace_show_rows(element, show_rows, copies) for element in value)
    if not is_dataclass(value):
        return value
    if id(value) not in copies:
        copies[id(value)] = copy.copy(value)  # Unlike replace, this keeps a Floor's lazy solver.
        vars(copies[id(value)]).update(
            (field.name, _replace_show_rows(getattr(value, field.name), show_rows, copies))
            for field in fields(value)
        )
    return copies[id(value)]


def _figures(entry: dict[str, Any]) -> dict[str, Any]:
    """The single values of an entry and of the entries inside it, and the ends of its intervals."""
    kept = {}
    for name, value in entry.items():
        if name.endswith("interval") and value:
            value = dict(zip(("low", "high"), value, strict=True))
        if not isinstance(value, list) and name not in ("threat", "leading_features"):
            kept[name] = _figures(value) if isinstance(value, dict) else value
    return kept
