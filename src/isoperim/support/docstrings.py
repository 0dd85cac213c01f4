"""The arguments that several public functions share, described once."""

import inspect
import re
from collections.abc import Callable
from typing import Any

SHARED = """
data : array, data frame, dataset or path
    Rows first. docs/data.md lists the formats.
labels : array, str or path, optional
    One label a row, a file of them or a column's name, unless `data` has its own.
test : array, data frame, dataset or path, optional
    A second source, read in the same way. It replaces the data's own test split.
eps : float or sequence of float, optional
    One radius gives one result. Several give a curve, as does the default range.
threat : ThreatModel or path, optional
    What an attacker may do, in place of `metric` and the keywords that go with it. A TOML file
    holds those keywords, and may hold `eps`.
metric : {"linf", "l2", "l1", "l0", "angular"}
    How a perturbation's size is measured.
scale : float or sequence, optional
    The stored units in one unit of eps: one number, or one a feature.
budget : mapping, sequence or "std", optional
    How far eps 1 moves each feature. Features with no budget are fixed. A category that a mapping
    names changes at a cost of 1 / its budget.
fixed : sequence, optional
    The features that cannot change, by name, position or mask.
categorical : sequence, optional
    The columns whose numbers are categories, not quantities. Text is so by default.
bounds : (low, high) or mapping, optional
    The range that all features, or the named ones, stay in.
normalized : (mean, std), optional
    How the images were normalised, so that eps is in pixels.
whole : sequence or bool, optional
    The features that stay whole numbers. True stands for all whose values are whole, and is the
    default for tables.
increasing : sequence, optional
    The features that can only rise.
decreasing : sequence, optional
    The features that can only fall.
one_hot : sequence of sequences, or False, optional
    Groups of 0/1 columns that change as one category. By default, those of `pandas.get_dummies`.
categories : mapping, optional
    For each named feature, the only values that an attacker may choose. By default, all that the
    model, the column's dtype or the data has.
balanced : bool, default False
    Weigh every class equally, and not every row.
label : str, optional
    The label column, or "" if there is none.
columns : sequence, optional
    The feature columns, in order. By default, all but labels, identifiers, names and dates.
ignore : sequence, optional
    Columns to leave out.
groups : array, str or path, optional
    Who each row belongs to, such as a patient: a column, a file or one value a row, with any test
    rows last. By default, copies of a row belong together; "" says that no rows do.
verbatim : bool, optional
    Whether labels that differ only in letter case are different classes.
resize : (height, width), optional
    The size to give to every image.
sheet : str, optional
    The sheet of a workbook.
header : bool, optional
    Whether a file's first row names its columns, where that is unclear.
separator : str, optional
    What separates the cells of a text file, where that is unclear.
decimal : {".", ","}, optional
    The decimal mark, where that is unclear.
encoding : str, optional
    That of a text file. By default UTF-8, or else the likeliest of UTF-16 and Windows' code pages.
show_rows : bool, default False
    Whether text, JSON and the page hold cells and images of the rows.
confidence : float, default 0.95
    The probability that each bound or interval holds.
effort : float, default 1
    A multiplier on the searches' work. It counts steps and not time, so results repeat.
seed : int, default 0
    Fixes every random choice, at any number of threads.
scheduler : str, optional
    The address of a Dask cluster to pass over the rows on.
"""
ENTRY = re.compile(r"^(\w+) : .*\n(?:    .*\n)+", re.MULTILINE)
HEADING = "Parameters\n----------\n"


def documented[Documented: Callable[..., Any]](
    function: Documented, *others: Callable[..., Any]
) -> Documented:
    """Complete the docstring's parameters from `SHARED` and `others`, in the signature's order."""
    before, _, rest = f"{inspect.getdoc(function) or ''}\n".partition(HEADING)
    own, _, after = f"\n{rest}".partition("\n\n")
    sources = "\n".join([SHARED, *(inspect.getdoc(other) or "" for other in others), own, ""])
    entries = {entry[1]: entry[0] for entry in ENTRY.finditer(sources)}
    listed = "".join(entries.get(name, "") for name in inspect.signature(function).parameters)
    function.__doc__ = f"{before}{HEADING}{listed}\n{after}"
    return function
