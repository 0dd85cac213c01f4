"""At a given error rate, at most how much adversarial risk does the data's geometry force?"""

import argparse

from isoperim.cli.data import add_data_arguments, add_search_arguments, add_threat_arguments, call
from isoperim.cli.numbers import number, numbers
from isoperim.commands.result import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_threat_arguments(parser)
    add = parser.add_argument_group("measuring").add_argument
    add("--risk", type=numbers, help="error rates, such as 0.01,5%% (default: 0.05)")
    add("--method", help="auto (the default), halfspace, boxes, balls, trees, quadric or additive")
    add("--test", metavar="DATA", help="rows to hold out (default: the test split, or half)")
    add_search_arguments(add)
    add("--simultaneous", action="store_true", help="make the bounds hold all together")
    add("--soft-labels", metavar="FILE", help="class probabilities for each row")
    add("--min-uncertainty", type=number, metavar="GAMMA", help="for the region's mean")
    add("--neighbours", type=int, metavar="K", help="fix k for boxes")
    add("--dense-share", type=number, metavar="Q", help="fix q for boxes")
    add("--shapes", type=int, metavar="T", help="fix the number of boxes or balls")
    add("--memory", metavar="SIZE", help="a limit on memory (default: 4GiB)")
    add("--scheduler", metavar="ADDRESS", help="score held-out rows on this Dask cluster")
    add_data_arguments(parser)


def run(options: argparse.Namespace) -> Result:
    from isoperim.commands.measure.entry import curve

    return call(curve, options)
