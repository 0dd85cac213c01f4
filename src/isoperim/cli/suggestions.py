"""The command line that is suggested after ambiguous input."""

import argparse
import shlex
from collections.abc import Sequence
from contextlib import suppress

from isoperim.cli.data import DryRunComplete, as_arguments
from isoperim.support.errors import Ambiguity, Guesses, InputError, validate_guesses
from isoperim.support.escaping import CONTROL_CHARACTER


def validate_suggestion(
    ambiguity: Ambiguity, parser: argparse.ArgumentParser, arguments: Sequence[str]
) -> Ambiguity:
    """Keep only guesses with which `arguments` pass a dry run of their command."""

    def run_validation(guesses: Guesses) -> None:
        options, unknown_flags = parser.parse_known_args(_add_guesses(arguments, guesses))
        if unknown_flags:
            raise InputError(f"This command has no option {unknown_flags[0]}.")
        options.dry_run = True
        with suppress(DryRunComplete):
            options.run(options)

    return validate_guesses(ambiguity, run_validation)


def format_suggestion(arguments: Sequence[str], guesses: Guesses) -> list[str]:
    """The lines that suggest a command; none if it could not be pasted as it is printed."""
    command = shlex.join(["isoperim", *_add_guesses(arguments, guesses)])
    if not guesses or CONTROL_CHARACTER.search(command):
        return []
    return ["If these guesses are right, run:", command]


def _add_guesses(arguments: Sequence[str], guesses: Guesses) -> list[str]:
    """The last occurrence of a flag wins, and flags cannot follow `--`."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return [*arguments[:end], *as_arguments(guesses), *arguments[end:]]
