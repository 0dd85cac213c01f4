"""The arguments that say what the data is, and what an attacker may do to it."""

import argparse
import csv
import inspect
import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from isoperim.cli.console import freeze_libraries
from isoperim.cli.numbers import number, numbers
from isoperim.cli.output import OutputPath, add_output_arguments
from isoperim.commands.result import Result


class DryRunComplete(Exception):
    """Raised by `call` in place of a result, if `options.dry_run` finds the input valid."""


class MergeMappings(argparse.Action):
    """Repeated `A=1` values add up, since dropping one would silently change the threat."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        options: argparse.Namespace,
        value: Any,
        flag: str | None = None,
    ) -> None:
        previous = getattr(options, self.dest)
        are_mappings = isinstance(previous, dict) and isinstance(value, dict)
        setattr(options, self.dest, previous | value if are_mappings else value)


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    """What every command on data takes, its outputs included."""
    parser.add_argument("data", metavar="DATA", help="a file or a folder; see docs/data.md")
    add = add_output_arguments(parser).add_argument
    add("--save", type=OutputPath, metavar="FILE", help="write the result, for isoperim.load")
    add("--show-rows", action="store_true", help="include the rows' cells, labels and images")
    add = parser.add_argument_group("reading the data").add_argument
    add("--label", metavar="COLUMN", help="the label column, or '' if there is none")
    add("--labels", metavar="FILE", help="a file with one label a row")
    add("--columns", type=names, metavar="A,B", help="the feature columns")
    add("--ignore", type=names, metavar="A,B", help="columns to leave out")
    add("--categorical", type=names, metavar="A,B", help="columns that hold categories")
    add("--groups", metavar="COLUMN", help="who each row belongs to, or a file; '' for nobody")
    add("--verbatim", action=argparse.BooleanOptionalAction, help="whether labels' case matters")
    add("--resize", type=size, metavar="HxW", help="give every image this size")
    add("--sheet", help="the sheet of a workbook")
    add("--header", action=argparse.BooleanOptionalAction, help="whether columns have names")
    add("--separator", help="what separates cells, where that is unclear")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, where unclear")
    add("--encoding", help="of a text file, such as cp1252 (default: UTF-8, or the likeliest)")


def add_threat_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("threat model").add_argument
    add("--threat", metavar="FILE", help="a TOML file that holds these settings")
    add("--metric", help="linf, l2, l1, l0 or angular")
    add("--eps", type=numbers, help="radii, such as 0.1,8/255 (default: from neighbour distances)")
    add("--scale", type=numbers, help="divide the values by this: one number, or one a feature")
    add(
        "--budget",
        type=budgets,
        action=MergeMappings,
        metavar="A=2,B=500",
        help="what eps 1 allows, or 'std'",
    )
    add("--fixed", type=names, action="extend", metavar="A,B", help="features that cannot change")
    add(
        "--whole",
        type=names,
        nargs="?",
        const=True,
        metavar="A,B",
        help="features that stay whole numbers (default: all such in a table)",
    )
    add("--no-whole", dest="whole", action="store_false", default=None, help="allow fractions")
    add(
        "--increasing",
        type=names,
        action="extend",
        metavar="A,B",
        help="features that can only rise",
    )
    add(
        "--decreasing",
        type=names,
        action="extend",
        metavar="A,B",
        help="features that can only fall",
    )
    add(
        "--one-hot",
        type=names,
        action="append",
        metavar="A,B",
        help="0/1 columns that are one category; may be repeated (default: those of get_dummies)",
    )
    add(
        "--no-one-hot",
        dest="one_hot",
        action="store_const",
        const=[],
        help="take such columns singly",
    )
    add(
        "--categories",
        type=parse_categories,
        action="append",
        metavar="A=X,Y",
        help="the only values that an attacker may choose for a feature; may be repeated",
    )
    add(
        "--bounds",
        type=bounds,
        action=MergeMappings,
        metavar="LOW:HIGH",
        help="for all features, or as A=0:120,B=0:",
    )
    add("--mean", type=numbers, help="the mean that the images were normalised with, a channel")
    add("--std", type=numbers, help="their standard deviation; eps stays in pixel units")


def add_search_arguments(add: Callable[..., Any]) -> None:
    add("--confidence", type=number, help="of the bounds and intervals (default: 0.95)")
    add("--effort", type=number, help="a multiplier on the searches' work (default: 1)")
    add("--seed", type=int, help="fixes every random choice (default: 0)")


def call(command: Callable[..., Any], options: argparse.Namespace, **resolved: Any) -> Result:
    """Call a public function with the options that it has arguments for."""
    from isoperim.commands.inputs import with_recorded_threat

    freeze_libraries()
    given = with_recorded_threat(vars(options) | resolved)
    if isinstance(given.get("eps"), float):  # The command line always gives a curve.
        given["eps"] = [given["eps"]]
    if given.get("categories"):
        given["categories"] = dict(given["categories"])
    if given.get("mean") or given.get("std"):
        given["normalized"] = options.mean, options.std
    taken = inspect.signature(command).parameters
    keywords = {name: given[name] for name in taken if given.get(name) is not None}
    if given.get("dry_run"):
        from isoperim.cli.dry_run import validate_call

        validate_call(command, keywords)
        raise DryRunComplete
    result: Result = command(**keywords)
    return result


def as_arguments(keywords: Mapping[str, Any]) -> Iterator[str]:
    """
    >>> list(as_arguments({"header": False, "ignore": ["a", "b,c"], "scale": 1}))
    ['--no-header', '--ignore=a,"b,c"', '--scale=1']
    """
    for name, value in keywords.items():
        if isinstance(value, list):
            csv.writer(line := io.StringIO(), lineterminator="").writerow(value)
            value = line.getvalue()
        flag = name.replace("_", "-")
        yield f"--{'no-' * (not value)}{flag}" if isinstance(value, bool) else f"--{flag}={value}"


def names(text: str) -> list[str]:
    """Names between commas; one that holds a comma goes in double quotes."""
    return next(csv.reader([text], skipinitialspace=True), [])


def size(text: str) -> tuple[int, int]:
    """
    >>> size("32x48"), size("32")
    ((32, 48), (32, 32))
    """
    height, _, width = text.lower().replace(",", "x").partition("x")
    return int(height), int(width or height)


def budgets(text: str) -> dict[str, float] | list[float] | str:
    """
    >>> budgets("age=2, income=500")
    {'age': 2.0, 'income': 500.0}
    """
    if "=" in text:
        return {name: number(value) for name, value in _assignments(text)}
    return text if text.isalpha() else numbers(text)


def parse_categories(text: str) -> tuple[str, list[str]]:
    """
    >>> parse_categories('town=Oslo,"Paris, Texas"')
    ('town', ['Oslo', 'Paris, Texas'])
    """
    feature, separator, values = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"{text!r} is not FEATURE=VALUE,VALUE")
    return feature.strip(), names(values)


def bounds(text: str) -> Any:
    """
    >>> bounds("0:1"), bounds("age=18:")
    ((0.0, 1.0), {'age': (18.0, None)})
    """
    if "=" in text:
        return {name: bounds(value) for name, value in _assignments(text)}
    low, high = text.replace(",", ":").split(":")
    return tuple(number(end) if end.strip() else None for end in (low, high))


def _assignments(text: str) -> list[tuple[str, str]]:
    pairs = (part.rsplit("=", 1) for part in names(text))
    return [(name.strip(), value) for name, value in pairs]
