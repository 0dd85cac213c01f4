"""The errors that bad input raises."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from isoperim.support.escaping import escape_control_characters

Guesses = Mapping[str, Any]
"""Keyword arguments that settle an `Ambiguity`."""


class InputError(ValueError):
    """Input that isoperim cannot use. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return escape_control_characters(super().__str__())


class Ambiguity(InputError):
    """Input that could mean several things, with the keywords that give the likeliest meaning."""

    alternatives: Sequence[Guesses] = ()
    """What to try in place of `likely`, if that conflicts with the other arguments."""
    guess_failure: str | None = None
    """Why `likely` is empty, if every guess was tried and failed."""

    def __init__(self, *questions: str, **likely: Any) -> None:
        super().__init__(*questions)
        self.likely = likely

    @property
    def lines(self) -> list[str]:
        lines = [*self.args]
        if len(lines) > 1:
            numbered = (f"{n}. {question}" for n, question in enumerate(lines, start=1))
            lines = [f"{len(lines)} things need your decision.", *numbered]
        return [*lines, self.guess_failure] if self.guess_failure else lines

    def __str__(self) -> str:
        hint = f"If these guesses are right, call again with: {_format_keywords(self.likely)}"
        return escape_control_characters("\n".join(self.lines + [hint] * bool(self.likely)))

    def joined(self, other: Ambiguity) -> Ambiguity:
        """Add `other`, which was raised with `self.likely` applied."""
        questions = dict.fromkeys((*self.args, *other.args))
        combined = Ambiguity(*questions, **(self.likely | other.likely if other.likely else {}))
        combined.alternatives = [{**self.likely, **guesses} for guesses in other.alternatives]
        combined.guess_failure = other.guess_failure
        return combined


def asking_once[Outcome](
    attempt: Callable[[Mapping[str, Any]], Outcome],
    given: Mapping[str, Any],
    check: Callable[[Outcome, Guesses], object],
) -> Outcome:
    """`attempt(given)`. If that is ambiguous, follow the guesses to learn what else is.

    `check` stands for the caller's next steps, which may have questions of their own.
    """
    try:
        return attempt(given)
    except Ambiguity as error:
        ambiguity = error
    raise validate_guesses(ambiguity, lambda guesses: check(attempt({**given, **guesses}), guesses))


def validate_guesses(ambiguity: Ambiguity, validate: Callable[[Guesses], object]) -> Ambiguity:
    """Complete `ambiguity` with any further questions, and with guesses that `validate` accepts.

    If it accepts none, the result has no guesses and reports the failure of the likeliest.
    """
    failures = []
    for guesses in filter(None, (ambiguity.likely, *ambiguity.alternatives)):
        outcome = _apply_guesses(Ambiguity(*ambiguity.args, **guesses), validate)
        if outcome.likely:
            return outcome
        failures.append(outcome)
    return next(iter(failures), ambiguity)


def _apply_guesses(ambiguity: Ambiguity, validate: Callable[[Guesses], object]) -> Ambiguity:
    try:
        validate(ambiguity.likely)
    except InputError as error:
        if isinstance(error, Ambiguity) and not set(error.args) <= set(ambiguity.args):
            return validate_guesses(ambiguity.joined(error), validate)
        failure = Ambiguity(*ambiguity.args)
        failure.guess_failure = (
            f"The likeliest guess ({_format_keywords(ambiguity.likely)}) fails too: "
            + " ".join(map(str, error.args))
        )
        return failure
    return ambiguity


def _format_keywords(keywords: Guesses) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in keywords.items())
