"""Audit a linear model on the 1,797 handwritten digits that come with scikit-learn, offline."""

import argparse

from isoperim.cli.console import freeze_libraries, tell
from isoperim.cli.output import OutputPath, add_output_arguments
from isoperim.commands.result import Result

REPORT = "isoperim-demo.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output_arguments(parser)
    parser.set_defaults(report=OutputPath(REPORT), conclude=_point_to_report)


def run(options: argparse.Namespace) -> Result:
    from sklearn.datasets import load_digits
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import train_test_split

    from isoperim.commands.audit.entry import audit
    from isoperim.support.threads import serial_blas

    freeze_libraries()
    digits = load_digits()
    images, test_images, labels, test_labels = train_test_split(
        digits.images / 16, digits.target, test_size=0.5, random_state=0
    )
    with serial_blas():
        model = LogisticRegression().fit(images.reshape(len(images), -1), labels)
    test, radii = (test_images, test_labels), [0.4, 0.8, 0.95]
    return audit(
        model, images, labels, test=test, metric="l2", eps=radii, effort=0.4, show_rows=True
    )


def _point_to_report(_: Result, options: argparse.Namespace) -> None:
    tell(f"\nWrote {options.report}; open it in a browser.")
