"""The lines that every command prints about its data."""

import math

from isoperim.commands.profile import DataProfile
from isoperim.commands.result import DataResult
from isoperim.report.summary import format_row_count
from isoperim.support.text import listed

BALANCED = "Every class weighs the same in all figures, however many rows it has."
WEIGHED = ", with classes weighed equally"
SHOW_ROWS = "show_rows=True (--show-rows)"


def data_facts(result: DataResult, metric: str | None = None) -> list[str]:
    data = result.data.redact_values(result.threat)
    shape = " x ".join(f"{side:,}" for side in data.shape)
    rows = format_row_count(data.rows)
    facts = [f"Data: {rows} of {shape} values, from {data.low:.4g} to {data.high:.4g}."]
    if data.columns:
        facts.append(f"Columns: {listed(list(data.columns))}.")
    facts += data.notes
    if metric:
        facts.append(f"Metric: {metric}.")
    if data.neighbour_distance is not None:
        facts[-1] += (
            f" The median distance to a nearest neighbour is {data.neighbour_distance:.3g}."
        )
    return facts


def format_row_caption(data: DataProfile, row_index: int, label: object) -> str:
    """A row's label is one of its cells, so it needs `data.show_rows`."""
    return f"row {row_index}: {label}" if data.show_rows else f"row {row_index}"


def radius(eps: float) -> str:
    """eps as people write it.

    >>> radius(8 / 255), radius(0.2), radius(1.58)
    ('8/255', '0.2', '1.58')
    """
    levels = eps * 255
    if abs(levels - round(levels)) < 1e-9 and abs(eps - round(eps, 4)) > 1e-12:
        return f"{round(levels)}/255"
    return f"{eps:.6g}"


def cell(value: str | float | None, other: str | float | None = None) -> str:
    """A value, with enough digits to show how far it is from `other`.

    >>> cell(1234567.0), cell(0.123456789), cell(20.0000123456, 20.0), cell(None)
    ('1234567', '0.123457', '20.0000123', 'missing')
    """
    if value is None:
        return "missing"
    if isinstance(value, str):
        return value if value == value.strip() != "" else repr(value)
    if value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    gap = abs(value - other) if isinstance(other, float) else 0
    digits = 3 + math.floor(math.log10(abs(value))) - math.floor(math.log10(gap)) if gap else 0
    return f"{value:.{min(max(6, digits), 17)}g}"
