"""A threat in a TOML file, which a team can review and keep under version control."""

import os
import tomllib
from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from isoperim.support import checks
from isoperim.support.errors import InputError
from isoperim.support.quotients import quotient
from isoperim.support.text import listed
from isoperim.threat.model import ThreatModel

KEYS = (*(own.name for own in fields(ThreatModel)), "eps")
MOST_BYTES = 1 << 24


def read_threat(path: str | os.PathLike[str]) -> tuple[ThreatModel, Any]:
    """The file's threat model, and its eps if it has one."""
    try:
        with Path(path).expanduser().open("rb") as stream:
            stored = stream.read(MOST_BYTES + 1)
        if len(stored) > MOST_BYTES:
            raise ValueError(f"it is larger than {MOST_BYTES >> 20} MiB")
        settings = tomllib.loads(stored.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the threat {path}: {error.strerror or error}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"Cannot read the threat {path}: {error}. Give TOML in UTF-8, with lines such as "
            'metric = "linf" and eps = "8/255".'
        ) from error
    try:
        _check_keys(settings)
        eps = _eps(settings.pop("eps", None))
        return ThreatModel(**settings), eps
    except InputError as error:
        raise InputError(f"In {path}: {error}") from error


def _check_keys(settings: dict[str, Any]) -> None:
    """A misspelt or misplaced line must not leave the threat other than it reads."""
    for key, value in settings.items():
        if key not in KEYS:
            close = get_close_matches(key.lower(), KEYS, 1)
            remedy = f"Write {close[0]}" if close else f"The settings are {listed(KEYS, len(KEYS))}"
            raise InputError(f"there is no setting {key!r}. {remedy}.")
        if key == "categories":
            _check_categories_table(value)
            continue
        if isinstance(value, dict) and key not in ("budget", "bounds", "scale", "deviations"):
            raise InputError(f"{key} is a table; write it as a line above every [heading].")
        for name, own in value.items() if isinstance(value, dict) else ():
            ends = own if key == "bounds" and isinstance(own, list) else [own]
            if any(type(end) not in (int, float) for end in ends):
                remedy = "Give [low, high]" if key == "bounds" else "Give a number"
                if isinstance(own, dict):
                    remedy = "Put a name that has a full stop in double quotes"
                elif name in KEYS:
                    remedy = f"If it is the setting, move it above [{key}]"
                raise InputError(f"{name!r} under [{key}] is {own!r:.60}. {remedy}.")
    if "metric" not in settings:
        raise InputError('there is no metric. Add a line such as metric = "linf" at the top.')


def _check_categories_table(table: Any) -> None:
    for name, values in table.items() if isinstance(table, dict) else ():
        if not isinstance(values, list):
            hint = (
                "If it is the setting, move it above [categories]"
                if name in KEYS
                else "Give a list"
            )
            raise InputError(f"{name!r} under [categories] is {values!r:.60}. {hint}.")


def _eps(given: Any) -> Any:
    """
    >>> _eps("51/255"), _eps([1, "1/2"])
    (0.2, [0.5, 1.0])
    """
    if given is None:
        return None
    several = isinstance(given, list)
    try:
        values = [quotient(str(own)) for own in (given if several else [given])]
    except ValueError, ArithmeticError:
        raise InputError(f'eps is {given!r:.60}; give a number, "8/255", or a list.') from None
    radii = checks.radii(values)
    return radii if several else radii[0]
