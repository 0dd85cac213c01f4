"""Which of a published model's classes a label means: by name, synonym, index or WordNet id."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from difflib import get_close_matches

from isoperim.support.errors import InputError
from isoperim.support.text import listed, quoted

WORDNET_ID = re.compile(r"n\d{8}(?!\d)", re.I)


def short_names(descriptions: Sequence[str]) -> list[str]:
    """One name for each class, no two alike.

    >>> short_names(["tench, Tinca tinca", "crane", "crane"])
    ['tench', 'crane (1)', 'crane (2)']
    """
    names = [own.partition(",")[0].strip() for own in descriptions]
    counts = Counter(map(_plain, names))
    return [own if counts[_plain(own)] == 1 else f"{own} ({n})" for n, own in enumerate(names)]


def matched(
    labels: Sequence[str],
    descriptions: Sequence[str],
    wordnet_ids: Callable[[], Sequence[str]],
    identifiers: Sequence[str] = (),
) -> dict[str, str]:
    """Each label's short name. A description is a class's names, with commas between them.

    Each of `identifiers` counts as a synonym of the class at its index.
    """
    names, ranks = short_names(descriptions), [defaultdict[str, set[int]](set) for _ in range(4)]
    for number, (name, description) in enumerate(zip(names, descriptions, strict=True)):
        synonyms = [*description.split(","), *identifiers[number : number + 1]]
        for rank, spellings in zip(
            ranks, ([description, name], synonyms[:1], synonyms, [str(number)]), strict=True
        ):
            for spelling in spellings:
                rank[_plain(spelling)].add(number)
    if any(WORDNET_ID.match(label) and _plain(label) not in ranks[0] for label in labels):
        ranks[-1] |= {own: {number} for number, own in enumerate(wordnet_ids())}
    found: dict[str, str] = {}
    for label in labels:
        start = WORDNET_ID.match(label)
        keys = map(_plain, (label, start[0] if start else label.lstrip("0") or "0"))
        numbers = next((rank[key] for key in keys for rank in ranks if key in rank), set())
        if len(numbers) > 1:
            raise InputError(
                f"The label {label!r} may be any of the model's classes "
                f"{listed(names[n] for n in sorted(numbers))}. Use its index instead, or "
                "map it with classes={label: class} (--map-label LABEL CLASS)."
            )
        if numbers:
            found[label] = names[min(numbers)]
    if unknown := [label for label in labels if label not in found]:
        near = [name for label in unknown[:3] for name in get_close_matches(label, names)]
        raise InputError(
            f"The model has no class {quoted(unknown)}; it has {listed(near or names)}. Label "
            "the images by class name, WordNet id or index from 0, or map each such label with "
            "classes={label: class} (--map-label LABEL CLASS)."
        )
    return found


def _plain(name: str) -> str:
    return " ".join(re.sub(r"[_,-]", " ", name).casefold().split())
