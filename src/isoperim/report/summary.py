"""A result in words and one table, for a terminal or a notebook."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from importlib import import_module
from typing import TYPE_CHECKING

from tabulate import tabulate

from isoperim.commands.result import Result

if TYPE_CHECKING:
    from isoperim.commands.profile import DataProfile
    from isoperim.support.arrays import Array

WIDTH = 100
FACTS = "What was analysed"
CODE_SPAN = re.compile(r"`([\w.]+)`")
WARNING_STYLE = "border-left: 4px solid #d55e00; padding-left: 1em"


@dataclass(frozen=True)
class Summary:
    """What `summarise(result)` in each command's report module returns. All of it is plain text."""

    answer: str
    """One or two sentences that stand alone: the threat, the figure, its direction, what to do."""
    facts: Sequence[str]
    """What was analysed, a line each."""
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    verdict: Sequence[str]
    """What the table shows and does not show, a paragraph each."""
    galleries: Sequence[Gallery] = ()
    """Evidence that only the HTML page has room for."""
    listings: Sequence[Listing] = ()
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Listing:
    """A further table, whose lines come in groups."""

    title: str
    headers: Sequence[str]
    groups: Sequence[Sequence[Sequence[str]]]
    brief: int = 1
    """How many of the groups a terminal or a notebook shows. The page has them all."""

    @property
    def rows(self) -> list[Sequence[str]]:
        shown = self.groups[:: max(1, len(self.groups) // self.brief)][: self.brief]
        return [row for group in shown for row in group]


@dataclass(frozen=True)
class Gallery:
    """Stored rows, as pictures or as a table. Without `data.show_rows`, only their captions."""

    title: str
    data: DataProfile
    groups: Sequence[Sequence[tuple[str, Array]]]
    """Rows with their captions. Those of one group, such as a pair, stay side by side."""


def summarise(result: Result) -> Summary:
    summary: Summary = import_module(f"isoperim.report.{result.topic}").summarise(result)
    return summary


def format_row_count(row_count: int) -> str:
    return "1 row" if row_count == 1 else f"{row_count:,} rows"


def percent(fraction: float) -> str:
    """A fraction as a percentage that never rounds to a false 0% or 100%.

    >>> percent(0.0123), percent(1e-7), percent(0.999999)
    ('1.23%', '1e-05%', '>99.99%')
    """
    if 0 < fraction < 1e-4:
        return f"{100 * fraction:.3g}%"
    return ">99.99%" if 0.9999 < fraction < 1 else f"{fraction:.2%}"


def printable(text: str) -> str:
    r"""Spell out control characters, so that a name from a file cannot drive the terminal.

    >>> printable("a\x1b[2Jb")
    'a\\x1b[2Jb'
    """
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def format_html_text(text: str) -> str:
    """Escape a sentence as HTML, with each name in backticks as a code element.

    >>> format_html_text("a < b: run `floor`")
    'a &lt; b: run <code>floor</code>'
    """
    return CODE_SPAN.sub(r"<code>\1</code>", escape(printable(text)))


def as_text(result: Result) -> str:
    summary = summarise(result)
    opening = map(_wrapped, (summary.answer, *summary.warnings))
    listings = [f"{_wrapped(own.title)}\n{_table(own, 'simple')}" for own in summary.listings]
    facts = [_wrapped(f"- {fact}", indent="  ") for fact in summary.facts]
    details = *map(_wrapped, summary.verdict), *listings, "\n".join([FACTS, *facts])
    return "\n\n".join([*opening, _table(summary, "simple"), *details])


def as_html(result: Result) -> str:
    summary = summarise(result)
    warnings = "".join(
        f'<p style="{WARNING_STYLE}">{format_html_text(text)}</p>' for text in summary.warnings
    )
    verdict = "".join(f"<p>{format_html_text(text)}</p>" for text in summary.verdict)
    listings = "".join(
        f"<p>{format_html_text(own.title)}</p>{_table(own, 'html')}" for own in summary.listings
    )
    facts = "<br>".join(map(format_html_text, summary.facts))
    opening = f"<p><b>{format_html_text(summary.answer)}</b></p>{warnings}"
    return f"{opening}{_table(summary, 'html')}{verdict}{listings}<p>{facts}</p>"


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(printable(text), WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def _table(summary: Summary | Listing, style: str) -> str:
    cells = [[printable(cell) for cell in row] for row in summary.rows]
    headers = [printable(header) for header in summary.headers]
    if style == "simple":  # Two lines keep a table within a terminal's width.
        headers = [header.replace(": ", "\n", 1) for header in headers]
    return str(tabulate(cells, headers, tablefmt=style, disable_numparse=True, stralign="right"))
