"""How far is your model from the limits that its data sets? Is the data to blame, or the model?"""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from isoperim.cli.console import INTERRUPTED, tell
from isoperim.cli.data import (
    add_data_arguments,
    add_search_arguments,
    add_threat_arguments,
    call,
    names,
)
from isoperim.cli.numbers import number, numbers
from isoperim.cli.objects import imported
from isoperim.commands.result import Result
from isoperim.support.errors import InputError

if TYPE_CHECKING:
    from isoperim.commands.audit.comparison import Comparison
    from isoperim.commands.audit.result import Audit, AuditCurve

FOR_A_MODEL = {
    "target",
    "source",
    "threshold",
    "classes",
    "map_label",
    "sample",
    "limits",
    "prove",
    "minimal",
    "preprocess",
    "examples",
    "allow_pickle",
}
FOR_RESULTS = {"distances", "risk", "adversarial_risk"}
STARTS = {"model", *FOR_RESULTS}
FAILED, UNDECIDED = 1, 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the model").add_argument
    add(
        "--model",
        type=_named,
        action="append",
        metavar="[NAME=]MODEL",
        help="hf:NAME, module:name, file.py:name, or a file: .onnx, .skops, .json, .ubj, .txt, "
        ".cbm, .npz or .pt2. Repeat it to compare models",
    )
    add(
        "--allow-pickle-to-run-code",
        dest="allow_pickle",
        action="store_const",
        const=True,
        help="trust a .pkl, .joblib, .pt, .pt2 or .skops file, which may then run any code",
    )
    add("--classes", type=names, metavar="A,B", help="the data's label for each of its classes")
    add(
        "--map-label",
        nargs=2,
        action="append",
        metavar=("LABEL", "CLASS"),
        help="take a label in the data as a class of the model; repeat it for more",
    )
    add(
        "--preprocess",
        nargs=2,
        type=numbers,
        metavar=("MEAN", "STD"),
        help="normalise pixels inside a PyTorch module; each is one number, or R,G,B",
    )
    add("--threshold", type=number, help="it answers its second class from this probability up")
    add = parser.add_argument_group("or the results of your own attack").add_argument
    add("--distances", metavar="FILE", help="one for each row: 0 for an error, inf if none found")
    add("--risk", type=number, help="the model's error rate")
    add("--adversarial-risk", type=number, metavar="RISK", help="its error rate under attack")
    add_threat_arguments(parser)
    add = parser.add_argument_group("auditing").add_argument
    add("--test", metavar="DATA", help="rows to audit (default: the test split, or all rows)")
    add("--sample", type=int, metavar="N", help="audit only this many, drawn at random")
    add("--target", metavar="LABEL", help="also search for examples with this label")
    add("--source", metavar="LABEL", help="audit only the rows of this class")
    add("--balanced", action="store_true", help="weigh every class equally")
    add(
        "--no-limits",
        dest="limits",
        action="store_false",
        default=None,
        help="skip the data's limits",
    )
    add("--no-prove", dest="prove", action="store_false", default=None, help="certify nothing")
    add(
        "--no-minimal",
        dest="minimal",
        action="store_false",
        default=None,
        help="stop at each row's first example within eps, which is much quicker",
    )
    add("--examples", metavar="FOLDER", help="write the examples as PNG files, or as a table")
    add("--fail-above", type=number, metavar="RISK", help="exit with 1 above this adversarial risk")
    add(
        "--require-proof",
        action=argparse.BooleanOptionalAction,
        help="whether --fail-above passes only on a certified figure (default: it does)",
    )
    add_search_arguments(add)
    add_data_arguments(parser)
    parser.set_defaults(conclude=_gate)


def run(options: argparse.Namespace) -> Result:
    from isoperim.commands.audit.entry import audit, compare
    from isoperim.support import checks

    if options.fail_above is not None:
        checks.within("--fail-above", options.fail_above, 0, 1)
    given = {name for name, value in vars(options).items() if value is not None}
    if given & (FOR_RESULTS if options.model else FOR_A_MODEL) or not given & STARTS:
        raise InputError(
            "Give --model and its options, or else the results of your own attack: --distances, "
            "or --risk with --adversarial-risk."
        )
    if options.require_proof is not None and options.fail_above is None:
        raise InputError("--require-proof and --no-require-proof need --fail-above. Give a limit.")
    if options.require_proof and (options.prove is False or not options.model):
        raise InputError(
            "--require-proof needs --model, and does not go with --no-prove. To gate on an attack "
            "alone, give --no-require-proof."
        )
    if options.classes and options.map_label:
        raise InputError("Give --classes or --map-label, not both.")
    if options.model:
        classes = dict(options.map_label) if options.map_label else options.classes
        try:
            return call(audit, options, model=_models(options.model), classes=classes)
        except KeyboardInterrupt as interrupt:
            partial_result: Result | None = getattr(interrupt, "partial_result", None)
            if partial_result is None:
                raise
            return partial_result
    return call(compare, options)


def _named(text: str) -> tuple[str | None, str]:
    """
    >>> _named("old=a.onnx"), _named("runs/lr=1/a.onnx")
    (('old', 'a.onnx'), (None, 'runs/lr=1/a.onnx'))
    """
    name, _, source = text.partition("=")
    is_name = name and source and "/" not in name and not os.path.exists(text.partition(":")[0])  # noqa: PTH110
    return (name, source) if is_name else (None, text)


def _models(given: list[tuple[str | None, str]]) -> object:
    if len(given) == 1:
        return _model(given[0][1])
    sources = {name or source: source for name, source in given}
    if len(sources) < len(given):
        raise InputError("Two models have the same name. Name each, as in --model old=a.onnx.")
    return {name: _model(source) for name, source in sources.items()}


def _model(name: str) -> object:
    is_object = name.rpartition(":")[2].replace(".", "_").isidentifier() and ":" in name
    is_object &= not (name.startswith("hf:") or Path(name).is_file())
    return imported(name) if is_object else name


def _gate(result: Audit | AuditCurve | Comparison, options: argparse.Namespace) -> int:
    """Every model must pass. A failure outweighs an open case."""
    from isoperim.commands.audit.comparison import Comparison
    from isoperim.report.summary import printable

    if result.partial:
        tell("isoperim: interrupted, so the figures are partial and pass no gate.")
        return INTERRUPTED
    if options.fail_above is None:
        return 0
    statuses = []
    for name, own in result.items() if isinstance(result, Comparison) else [("", result)]:
        if objection := _objection(own.results[-1], options):
            tell(printable(f"isoperim: {f'{name}: ' * bool(name)}{objection[1]}."))
            statuses.append(objection[0])
    return min(statuses, default=0)


def _objection(last: Audit, options: argparse.Namespace) -> tuple[int, str] | None:
    """A row on which the search failed is not known to be safe, so it cannot help a model pass."""
    from isoperim.report.summary import percent

    limit = options.fail_above
    errors, certified = last.evidence.errors, last.certified_risk
    lost = errors.not_found & ~errors.proved_at(last.eps) if errors else False
    worst = errors.share((errors.distances <= last.eps) | lost) if errors else 0
    above = f"above --fail-above {percent(limit)}"
    if last.adversarial_risk > limit:
        return FAILED, f"adversarial risk is at least {percent(last.adversarial_risk)}, {above}"
    if options.require_proof is not False and (certified is None or certified > limit):
        if certified is None:
            reason = f"--fail-above finds no proof, since {_explain_missing_proof(last, options)}"
        else:
            reason = f"adversarial risk is proved only to be at most {percent(certified)}, {above}"
        return UNDECIDED, f"{reason}. To gate on the attack alone, give --no-require-proof"
    if worst > limit:
        reason = f"with the rows that have no example, risk may be {percent(worst)}, {above}"
        return UNDECIDED, f"{reason}. Even with --no-require-proof, those rows count as unsafe"
    return None


def _explain_missing_proof(result: Audit, options: argparse.Namespace) -> str:
    if not options.model:
        return "--distances and --adversarial-risk are results of an attack"
    if options.prove is False:
        return "--no-prove was given"
    return result.data.redact_text(str(result.settings.unproved), result.threat)
