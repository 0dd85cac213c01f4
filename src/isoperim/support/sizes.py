"""Amounts of memory, as people write them."""

import re

from isoperim.support.errors import InputError

PREFIXES = "kmgt"


def size_in_bytes(given: object) -> int:
    """A number of bytes, or text with a unit. G and GiB count in 1,024s, and GB in 1,000s.

    >>> size_in_bytes("1.5GiB"), size_in_bytes("2 gb"), size_in_bytes(4096)
    (1610612736, 2000000000, 4096)
    """
    match = re.fullmatch(rf"(\d+\.?\d*) ?(?:([{PREFIXES}])(i?b?)|b?)", str(given).strip().lower())
    if not match:
        raise InputError(f"memory= (--memory) is {given!r}; give an amount such as 800MiB or 8GiB.")
    number, prefix, ending = match.groups()
    base = 1000 if ending == "b" else 1024
    return int(float(number) * base ** (PREFIXES.index(prefix) + 1 if prefix else 0))


def gibibytes(size: float) -> str:
    return f"{size / 2**30:,.2f} GiB"
