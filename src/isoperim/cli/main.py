"""The entry point. Command modules import their heavy parts inside `run`, to keep `--help` fast."""

import argparse
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

import isoperim
from isoperim.cli import console
from isoperim.cli.output import check_outputs, emit
from isoperim.cli.suggestions import format_suggestion, validate_suggestion
from isoperim.support.errors import Ambiguity, InputError
from isoperim.support.escaping import escape_control_characters

REFUSED, CRASHED = 2, 4
COMMANDS = {
    "measure": "at most how much adversarial risk your data's geometry forces",
    "bound": "at least how much adversarial risk a known space forces, by theorem",
    "floor": "the robust error that no classifier can beat on your labelled data",
    "ceiling": "a classifier that is trained on your data, and its proved robust error",
    "audit": "your model's adversarial risk, beside what the data explains",
    "poison": "how few correctly labelled substitutions break your learner",
    "demo": "a short tour on scikit-learn's digits",
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="isoperim", description="How robust can any classifier be on this data?"
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        module = import_module(f"isoperim.cli.{name}")
        command = commands.add_parser(name, help=purpose, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. Only a gate that fails gives 1."""
    parser, arguments = build_parser(), sys.argv[1:] if arguments is None else arguments
    options = parser.parse_args(arguments)
    if "run" not in options and not options.version:
        parser.error(f"name a command: {', '.join(COMMANDS)}")
    try:
        return _run(options, parser, arguments)
    except Ambiguity as error:
        status = _refuse(*error.lines)
        for line in format_suggestion(arguments, error.likely):
            console.tell(line)  # Unescaped, since a path may hold a no-break space.
        return status
    except InputError as error:
        return _refuse(str(error))
    except MemoryError:
        return _refuse("Out of memory. Use fewer rows or features, or a larger machine.")
    except SystemExit as error:
        return _refuse(f"Your code called sys.exit({error.code!r}). Remove that call.")
    except KeyboardInterrupt:
        return console.INTERRUPTED
    except Exception:
        stack_trace = escape_control_characters(traceback.format_exc())
        console.tell(f"{stack_trace}isoperim: this is our fault; please report it.")
        return CRASHED


def program() -> int:
    """`main` as a whole process."""
    console.take_over()
    status = main()
    console.hand_back()
    return status


def _run(
    options: argparse.Namespace, parser: argparse.ArgumentParser, arguments: Sequence[str]
) -> int:
    if options.version:
        console.show(f"isoperim {isoperim.__version__}")
        return 0
    check_outputs(options)
    with console.prints_diverted():
        try:
            result = options.run(options)
        except Ambiguity as ambiguity:
            raise validate_suggestion(ambiguity, parser, arguments) from None
    console.freeze_libraries()
    emit(result, options)
    return int(options.conclude(result, options) or 0) if "conclude" in options else 0


def _refuse(*lines: str) -> int:
    from isoperim.report.summary import printable

    console.tell("isoperim: " + "\n".join(map(printable, lines)))
    return REFUSED
