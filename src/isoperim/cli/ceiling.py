"""What robust error can a classifier provably achieve? This trains one, and proves it."""

import argparse

from isoperim.cli.data import add_data_arguments, add_search_arguments, add_threat_arguments, call
from isoperim.cli.output import OutputPath
from isoperim.commands.result import Result
from isoperim.support.extras import extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_threat_arguments(parser)
    add = parser.add_argument_group("training").add_argument
    methods = "auto (the default), constant, linear, trees, network, prototypes or convolutional"
    add("--method", help=methods)
    add("--test", metavar="DATA", help="rows to hold out (default: the test split, or 30%%)")
    add("--balanced", action="store_true", help="weigh every class equally")
    add_search_arguments(add)
    add("--memory", metavar="SIZE", help="stream files above an eighth of this (default: 4GiB)")
    add("--onnx", type=OutputPath, metavar="FILE", help="export the largest eps's classifier")
    add_data_arguments(parser)


def run(options: argparse.Namespace) -> Result:
    from isoperim.commands.ceiling.entry import ceiling

    if options.onnx:
        extra("onnx", "onnx", "--onnx")  # Before the training, and not after it.
    return call(ceiling, options)
