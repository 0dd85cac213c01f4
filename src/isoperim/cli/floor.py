"""Given the labels, what robust error can no classifier beat?"""

import argparse

from isoperim.cli.data import add_data_arguments, add_threat_arguments, call
from isoperim.cli.numbers import number
from isoperim.cli.output import OutputPath
from isoperim.commands.result import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_threat_arguments(parser)
    add = parser.add_argument
    add("--balanced", action="store_true", help="weigh every class equally")
    add("--log-loss", action="store_true", help="also give the floor on cross-entropy")
    add("--confidence", type=number, help="of the lower bounds (default: 0.95)")
    add("--scheduler", metavar="ADDRESS", help="compare rows on this Dask cluster")
    add("--certificate", type=OutputPath, metavar="FILE", help="write the conflicting rows as CSV")
    add_data_arguments(parser)


def run(options: argparse.Namespace) -> Result:
    from isoperim.commands.floor.entry import floor

    return call(floor, options)
