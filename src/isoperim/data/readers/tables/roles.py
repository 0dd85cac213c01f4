"""Which columns are features, which is the label, and which only name their rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from isoperim.data.columns import by_name
from isoperim.data.extent import MIN_INFERENCE_VALUES
from isoperim.data.readers.options import ModelColumns, Options
from isoperim.data.readers.tables.kinds import (
    MAX_CLASSES,
    Kind,
    first_word,
    is_marked_as_identifier,
    kind_of,
    kind_of_cells,
    resembles_classes,
)
from isoperim.data.readers.tables.table import Table
from isoperim.support.errors import Ambiguity, InputError
from isoperim.support.text import cell_text, is_numbering, masked_places, option, quoted

LABEL_NAME = re.compile(r"((class|fine)[ _]?)?labels?|targets?|class|y", re.I)
DOUBTFUL = (Kind.MAYBE_NAMES, Kind.MAYBE_COUNTING)
NAMING = (Kind.NAMES, *DOUBTFUL)
MAX_ALTERNATIVE_GUESSES = 4  # Each one reads the data again.


class Roles(NamedTuple):
    features: list[int]
    label: int | None
    groups: int | None
    categorical: set[int]
    inert: set[int]
    left_out: list[int]
    unused: list[int]
    notes: list[str]


def assign_roles(table: Table, options: Options) -> Roles:
    """The user decides first, and then the model. The obvious is noted, and the unclear asked."""
    find, kind = partial(_places, table, options.for_test), cache(partial(kind_of, table))
    label = next(iter(find("label", [options.label] if options.label else [])), None)
    groups = next(iter(find("groups", [options.groups] if options.groups else [])), None)
    ignored, declared = find("ignore", options.ignore), find("categorical", options.categorical)
    chosen = None if options.columns is None else find("columns", options.columns)
    if label in (chosen or ()) or label in declared:
        raise InputError(f"Column {options.label!r} cannot be both the label and a feature.")
    places, model, notes = range(len(table.names)), options.model, []
    inputs = _inputs_by_name(table, model)
    spoken_for = {label, groups, *ignored, *declared, *(chosen or ()), *inputs}
    free = [place for place in places if place not in spoken_for]

    candidates = [] if options.label == "" else _label_candidates(table, free)
    if label is None and len(candidates) == 1:
        label = candidates.pop()
        notes.append(f"Column {table.names[label]!r} is a label, not a feature.")
    if candidates and chosen is None and not (inputs and label is not None):
        raise _which_label(table, label, candidates, ignored)
    if label is None and options.label is None and not options.labels_apart:
        unnamed = [p for p in free if kind(p) not in NAMING]
        notes += _doubt_label(table, unnamed, options.needs_labels, bool(inputs or chosen))

    unused = {label, *ignored, *({groups} - {*declared, *inputs, *(chosen or ())})}
    usable = [p for p in (places if chosen is None else dict.fromkeys(chosen)) if p not in unused]
    naming = [p for p in usable if chosen is None and p not in declared and kind(p) in NAMING]
    inputs = inputs or _inputs_by_position(table, model, usable, naming)
    others: list[int] = []
    if chosen is None and inputs:
        dropped = {inputs[n] for n in model.dropped}.intersection(naming)
        features = sorted(set(inputs).intersection(usable) - dropped)
        if others := sorted(set(usable) - set(features)):
            notes.append(f"Left out {_names(table, others)}, which the model does not use.")
        left_out = []
    else:
        left_out = [p for p in naming if kind(p) == Kind.NAMES and not model.takes_all]
        features = [place for place in usable if place not in left_out]
        if left_out:
            names = _names(table, left_out)
            notes.append(f"Left out {names}: row numbers, identifiers, names, remarks or dates.")
    _check_features(table, features)

    categorical = {*declared, *(inputs[n] for n in model.encoded if n < len(inputs))}
    categorical |= {place for place in features if table.names[place] in table.categorical}
    if options.for_test and chosen is not None:
        return Roles(features, label, groups, categorical, set(), left_out, others, notes)
    kinds = {p: kind_of_cells(table, p) for p in features if p not in categorical}
    inert = {p for p in features if p in naming and kind(p) != Kind.MAYBE_COUNTING} | {groups}
    inert |= {place for place, own in kinds.items() if own == Kind.NAMES}
    if len(table.columns[0]) < MIN_INFERENCE_VALUES:  # So few rows may all differ by chance.
        inert -= {p for p in inputs if p != groups and not is_marked_as_identifier(table, p)}
    doubts = [p for p in naming if kind(p) in DOUBTFUL and not (inputs or model.takes_all)]
    _ask_kinds(table, features, doubts, kinds, ignored, declared, needed=bool(inputs or chosen))
    categorical |= {place for place, own in kinds.items() if own != Kind.NUMBERS}
    inert_features = {p for p in features if p in inert and p not in declared}
    return Roles(features, label, groups, categorical, inert_features, left_out, others, notes)


def only_label(table: Table) -> int:
    """The label column of a table that holds labels, and at most row numbers beside them."""
    places = list(range(len(table.names)))
    if len(places) > 1:
        named = _label_candidates(table, places)
        places = named or [place for place in places if kind_of(table, place) not in NAMING]
    if len(places) != 1:
        raise InputError(
            f"Cannot tell which column of {table.source} holds the labels: {quoted(table.names)}. "
            "Name it 'label'."
        )
    return places[0]


def _names(table: Table, places: Collection[int]) -> str:
    return quoted(table.names[place] or "(unnamed)" for place in places)


def _inputs_by_name(table: Table, model: ModelColumns) -> list[int]:
    """The place of each of the model's inputs; nothing unless the table has them all."""
    places = by_name(model.names or (), table.names)
    return [] if None in places else [place for place in places if place is not None]


def _inputs_by_position(
    table: Table, model: ModelColumns, usable: list[int], naming: list[int]
) -> list[int]:
    """The same where one side has no names, so that the number of columns must tell."""
    names = model.names or ()
    if not (is_numbering(names) or is_numbering(table.names)):
        return []
    for places in (usable, [place for place in usable if place not in naming]):
        if len(places) == model.count:
            return places
    # pandas numbers the columns of a file with no header, and the model has some of those.
    numbered = not table.has_header and all(name.isdecimal() for name in names)
    return list(map(int, names)) if numbered and set(map(int, names)) <= set(usable) else []


def _places(table: Table, tolerant: bool, argument: str, names: Sequence[str]) -> list[int]:
    """Columns by name: exactly if possible, or else whatever the letter case and spacing."""
    if (marked := masked_places(names, len(table.names), argument)) is not None:
        return marked
    folded, found = defaultdict(list), []
    for place, name in enumerate(table.names if names else ()):
        folded[cell_text(name).casefold()].append(place)
    for name in names:
        alike = folded[cell_text(name).casefold()]
        places = [place for place in alike if table.names[place] == name] or alike
        if not (places or table.has_header) and name.isdecimal() and int(name) < len(table.names):
            places = [int(name)]  # As pandas names them.
        if len(places) > 1 and argument != "ignore":
            raise InputError(f"Several columns of {table.source} are {name!r}. Rename one.")
        if not places and (argument == "columns" or not tolerant):
            asker = "The training rows have" if tolerant else f"{option(argument)} names"
            known = f"{table.source} has only {quoted(table.names, 20)}"
            raise InputError(f"{asker} the column {name!r}, but {known}.")
        found += places
    return found


def _label_candidates(table: Table, free: list[int]) -> list[int]:
    if table.label is not None:
        return [place for place in free if table.names[place] == table.label]
    found = [place for place in free if LABEL_NAME.fullmatch(table.names[place])]
    # Beside an x that holds one number, y is a coordinate.
    xs = [table.columns[p][0] for p, name in enumerate(table.names) if name.lower() == "x"]
    if not all(map(np.ndim, xs)):
        return [place for place in found if table.names[place].lower() != "y"]
    return found


def _which_label(
    table: Table, label: int | None, candidates: list[int], ignored: list[int]
) -> Ambiguity:
    likely = candidates[-1] if label is None else label
    return Ambiguity(
        f"Column {_names(table, candidates)} of {table.source} may hold labels. Name the label "
        f"with {option('label')}, and leave out other labels with {option('ignore')} or list the "
        f"features with {option('columns')}.",
        label=table.names[likely],
        ignore=[table.names[place] for place in (*ignored, *candidates) if place != likely],
    )


def _doubt_label(table: Table, places: list[int], needed: bool, chosen: bool) -> list[str]:
    """Labels under any name, or none, usually stand last or first.

    If the features are `chosen`, `places` are the columns that they leave over.
    """
    edges = dict.fromkeys((places[-1], places[0]) if len(places) > (not chosen) else ())
    suspects = [place for place in edges if resembles_classes(table, place)]
    if needed and (likely := suspects or [p for p in places[::-1] if resembles_classes(table, p)]):
        raise Ambiguity(
            f"The rows need labels, and {_names(table, likely[:4])} of {table.source} may hold "
            f"them. Name their column with {option('label')}, or give {option('labels')}. "
            "If the rows have none, give '' as their column.",
            label=table.names[likely[0]],
        )
    if chosen or not suspects:
        return []
    if not table.has_header:
        raise Ambiguity(
            f"{table.source} has no header, and {_names(table, suspects)} may hold labels. Name "
            f"the label with {option('label')}, or give '' there if every column is a feature.",
            label=table.names[suspects[0]],
        )
    advice = f"if it is the label, say so with {option('label')}"
    return [f"Took {_names(table, suspects)} as a feature, though it has few values; {advice}."]


def _ask_kinds(
    table: Table,
    features: list[int],
    doubts: list[int],
    kinds: Mapping[int, Kind],
    ignored: list[int],
    declared: list[int],
    needed: bool,
) -> None:
    """Refuse the columns that may be identifiers, and those that are only mostly numbers."""
    questions, ignore, categorical = [], list(doubts), list[int]()
    if doubts:
        questions.append(
            f"Column {_names(table, doubts)} of {table.source} looks like an identifier or a row "
            "number, but has repeats or starts elsewhere than at 0 or 1. "
            f"Leave it out with {option('ignore')}, or keep it with {option('columns')} "
            f"or {option('categorical')}."
        )
    for place in (p for p, kind in kinds.items() if kind == Kind.MIXED and p not in doubts):
        row = first_word(table, place)
        questions.append(
            f"{table.cell_name(row, place)} is {quoted([cell_text(table.columns[place][row])])}, "
            f"not a number. Correct it, or leave the column out with {option('ignore')}. If the "
            f"column holds categories, name it in {option('categorical')}."
        )
        many = len(table.distinct(place)[0]) > min(MAX_CLASSES, len(table.columns[place]) // 2)
        (ignore if many and not needed else categorical).append(place)
    lists = {"ignore": (ignored, ignore), "categorical": (declared, categorical)}
    likely = {k: [table.names[p] for p in old + new] for k, (old, new) in lists.items() if new}
    if not questions:
        return
    ambiguity = Ambiguity(*questions, **likely)
    # The threat may name a suspected identifier, which then cannot be ignored.
    ambiguity.alternatives = [
        likely
        | {
            "ignore": [table.names[p] for p in ignored + ignore if p != retained],
            "columns": [table.names[p] for p in features if p == retained or p not in ignore],
        }
        for retained in doubts[:MAX_ALTERNATIVE_GUESSES]
    ]
    raise ambiguity


def _check_features(table: Table, features: list[int]) -> None:
    if not features:
        raise InputError(
            f"No column of {table.source} is left as a feature; it has {quoted(table.names)}. "
            f"Labels and row numbers are left out unless {option('columns')} names them."
        )
    counts = Counter(table.names[place] for place in features)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"Several columns of {table.source} are {quoted(repeated)}. Rename one.")
