"""What a known space forces on every classifier, or a training size on every learner, by theorem.

The quantities that you give choose the question. Lists with commas give a table.
"""

import argparse
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

from isoperim.cli.numbers import number, numbers
from isoperim.cli.output import add_output_arguments
from isoperim.commands.result import Result
from isoperim.support.errors import InputError

# Each space in words, and its metrics with the default first.
SPACES = {
    "gaussian": ("a normal distribution, standard by default", ("l2", "linf", "l1")),
    "sphere": ("the unit sphere", ("l2", "geodesic")),
    "ball": ("the unit ball", ("l2",)),
    "cube": ("the cube [0, 1]^dim", ("l2", "linf")),
    "rotations": ("SO(dim), under Hilbert-Schmidt distance", ("l2",)),
    "product": ("any independent coordinates, under Hamming distance", ("l0",)),
    "hypercube": ("fair bits, under Hamming distance", ("l0",)),
    "permutations": ("permutations, under Hamming distance", ("l0",)),
    "levy": ("any space with concentration <= k1 exp(-k2 dim (eps / scale)^2)", ()),
}
SPACE_SETTINGS = ("metric", "sigma", "covariance", "k1", "k2", "scale")

EVASION_QUANTITIES = {
    "risk": "the mass of the error region",
    "eps": "the perturbation radius, in raw units",
    "target_risk": "the adversarial risk to reach",
    "miss": "1 - target risk, for a target too near 1 to type",
    "target_error": "the error to reach, for robustness (default: 1)",
    "target_mass": "the share of the space that is given the attacker's label",
    "label_masses": "the share of the space that is given each label; they add up to 1",
}
EVASION_QUESTIONS = """\
give                            to get
--risk --eps                    adversarial risk
--risk --target-risk            the eps that reaches it
--eps --target-risk             the risk that forces it
--risk [--target-error]         robustness
--eps                           the concentration function
--target-mass [--eps]           target-label robustness [or risk]
--label-masses [--eps]          prediction-change robustness [or risk]"""

POISONING_QUANTITIES = {
    "train_size": "the number of training examples",
    "probability": "the chance of the bad event with no attack",
    "target_probability": "the chance to reach",
    "miss": "1 - target probability, for a target too near 1 to type",
    "changes": "the most examples that the attacker may substitute",
}
POISONING_QUESTIONS = """\
give --train-size, --probability and    to get
--target-probability                    the substitutions that reach it
--changes                               the probability that they reach
nothing more                            the mean substitutions that make it certain"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subjects = parser.add_subparsers(title="spaces", metavar="SPACE", dest="space", required=True)
    for name, (purpose, metrics) in SPACES.items():
        space = _add_subject(subjects, name, purpose, EVASION_QUANTITIES, EVASION_QUESTIONS)
        add = space.add_argument_group("the space").add_argument
        add("--dim", type=numbers, required=name != "gaussian", help="the dimension, or several")
        if metrics:
            add("--metric", choices=metrics, default=metrics[0], help="default: %(default)s")
        if name == "gaussian":
            add("--sigma", type=_one_or_several, help="one standard deviation, or one a coordinate")
            add("--covariance", metavar="FILE", help="a matrix, as .npy or .csv")
        if name == "levy":
            add("--k1", type=number, required=True)
            add("--k2", type=number, required=True)
            add("--scale", type=number, default=1.0, help="default: 1")

    purpose = "training sets: correctly labelled substitutions against any learner"
    poisoning = _add_subject(
        subjects, "poisoning", purpose, POISONING_QUANTITIES, POISONING_QUESTIONS
    )
    poisoning.add_argument(
        "--goal",
        choices=("any", "confidence", "instance"),
        default="any",
        help="the bad event: any that the training set decides (the default), a missed accuracy "
        "goal, or an error on a chosen instance",
    )


def run(options: argparse.Namespace) -> Result:
    from isoperim.commands import bound as table

    settings = {"space": options.space, "form": options.form}
    if options.space == "poisoning":
        settings["goal"] = options.goal
        given = _given(options, POISONING_QUANTITIES, table.POISONING)
        rows = table.poisoning_rows(given, options.goal, options.form)
    else:
        shape = _present(options, SPACE_SETTINGS)
        settings |= shape
        given = _given(options, EVASION_QUANTITIES, table.EVASION)
        rows = table.evasion_rows(_spaces(options, shape), given, options.form)
    return table.BoundTable(settings, rows)


def _add_subject(
    subjects: Any, name: str, purpose: str, quantities: dict[str, str], questions: str
) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = subjects.add_parser(
        name,
        help=purpose,
        description=f"Theorems for {purpose}.\n\n{questions}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    group = parser.add_argument_group("quantities (such as 0.05, 5%, 8/255, or a list with commas)")
    for quantity, meaning in quantities.items():
        group.add_argument(_flag(quantity), type=numbers, metavar="X", help=meaning)
    parser.add_argument(
        "--form",
        choices=("sharp", "paper"),
        default="sharp",
        help="the sharpest known result (the default), or the paper's own with its errata applied",
    )
    add_output_arguments(parser)
    return parser


def _one_or_several(text: str) -> float | list[float]:
    return numbers(text) if "," in text else number(text)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _present(options: argparse.Namespace, names: Collection[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name, None)) is not None}


def _given(
    options: argparse.Namespace, names: Collection[str], questions: Collection[tuple[str, ...]]
) -> dict[str, list[Any]]:
    """The values of each quantity of the one question that the options ask."""
    given = _present(options, names)
    if "label_masses" in given:  # This list is a single value.
        given["label_masses"] = [given["label_masses"]]
    for question in questions:
        if set(question) == set(given):
            return {name: given[name] for name in question}
    asked = " ".join(map(_flag, given))
    cause = f"No question takes exactly {asked}" if asked else "No quantity was given"
    known = "; ".join(" ".join(map(_flag, names)) for names in questions if "miss" not in names)
    raise InputError(f"{cause}. Give one of these: {known}.")


def _spaces(options: argparse.Namespace, shape: dict[str, Any]) -> list[Any]:
    from isoperim import theory

    if "covariance" in shape:
        shape = shape | {"covariance": _read_matrix(Path(shape["covariance"]).expanduser())}
    family = getattr(theory, options.space.capitalize())
    return [family(dim, **shape) for dim in options.dim or [None]]


def _read_matrix(path: Path) -> Any:
    import numpy as np

    try:
        with warnings.catch_warnings(action="error"):  # NumPy only warns about an empty file.
            if path.suffix == ".npy":
                return np.load(path, allow_pickle=False)
            return np.loadtxt(path, delimiter=",", ndmin=2)
    except (OSError, ValueError, EOFError, UserWarning) as error:
        raise InputError(
            f"Cannot read {path}: {str(error).rstrip('.')}. "
            "Give the covariance as a .npy file, or as CSV with no header."
        ) from error
