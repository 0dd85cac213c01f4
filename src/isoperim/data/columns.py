"""Which of a table's columns each input of a model is."""

import re
from collections.abc import Sequence

from isoperim.support.text import cell_text


def by_name(wanted: Sequence[str], columns: Sequence[str]) -> list[int | None]:
    """Each wanted name's place among `columns`: exactly if possible, or else by its letters.

    LightGBM and skl2onnx write underscores for spaces and signs.

    >>> by_name(["home_town", "AGE", "x"], ["age", "home town"])
    [1, 0, None]
    """
    exact = {name: place for place, name in enumerate(columns)}
    alike: dict[str, int | None] = {}
    for place, name in enumerate(columns if exact.keys() < {*exact, *wanted} else ()):
        alike[_plain(name)] = None if _plain(name) in alike else place
    return [exact[name] if name in exact else alike.get(_plain(name)) for name in wanted]


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", cell_text(name)).strip("_").casefold()
