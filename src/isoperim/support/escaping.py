"""Escaping of control characters in text that comes from a user's files."""

import re

CONTROL_CHARACTER = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"
)
"""C0 except tab and line feed, DEL, C1, Unicode line separators and bidirectional controls."""


def escape_control_characters(text: str) -> str:
    r"""Replace each control character with its Python escape sequence.

    >>> escape_control_characters("a\x1b[2J\u202e\nb")
    'a\\x1b[2J\\u202e\nb'
    """
    return CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
