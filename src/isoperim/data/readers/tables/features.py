"""From a Table to a Dataset."""

from dataclasses import replace

import numpy as np

from isoperim.data.conversion import check_size
from isoperim.data.dataset import Dataset
from isoperim.data.labels import with_labels
from isoperim.data.readers.arrays import native_numbers
from isoperim.data.readers.examples import from_examples, is_example
from isoperim.data.readers.options import Options
from isoperim.data.readers.tables import values
from isoperim.data.readers.tables.roles import Roles, assign_roles
from isoperim.data.readers.tables.table import Table, is_gap
from isoperim.support.errors import InputError
from isoperim.support.text import option, quoted
from isoperim.support.threads import parallel_map, row_blocks

TABLE_OPTIONS = ("label", "columns", "ignore", "categorical", "groups")


def from_table(table: Table, options: Options) -> Dataset:
    if not table.columns or not len(table.columns[0]):
        raise InputError(f"There are no rows in {table.source}. Give a table with data in it.")
    roles = assign_roles(table, options)
    nested = [place for place in roles.features if is_example(table.columns[place][0])]
    allowed = *TABLE_OPTIONS, *table.options, "resize" if nested else "decimal"
    options.allow_only(table.source, *allowed)
    if table.cut_short and table.cut_short[1] <= max(roles.features):
        raise InputError(  # If it lost a cell, the later ones are under the wrong names.
            f"{table.row_name(table.cut_short[0])} of {table.source} has fewer cells than the "
            "others. Write a separator for each empty cell, or remove the row."
        )
    if not nested:
        dataset = _flat(table, roles, options)
    elif len(roles.features) == 1:
        column, name = table.columns[nested[0]], f"column {table.names[nested[0]]!r}"
        dataset = from_examples(column, name, options, table.first_row)
    else:
        raise InputError(
            f"Column {table.names[nested[0]]!r} of {table.source} holds whole arrays or images. "
            f"Choose it alone with {option('columns')}, or leave it out with {option('ignore')}."
        )
    if roles.label is not None:
        column = table.columns[roles.label]
        labels = list(column) if is_example(column[0]) else values.labels(table, roles.label)
        dataset = with_labels(dataset, labels, table.source)
    if roles.groups is not None:
        dataset = replace(dataset, groups=values.labels(table, roles.groups))
    return dataset.noting(*table.notes, *roles.notes)


def _flat(table: Table, roles: Roles, options: Options) -> Dataset:
    features, categories, spellings, raw_spellings = roles.features, {}, {}, {}
    quantities = [place for place in features if place not in roles.categorical]
    columns = values.numbers(table, quantities, options.decimal or table.decimal)
    verbatim = options.verbatim or not table.typed
    apart, merged = verbatim or options.model.heeds_spelling, []
    for position, place in enumerate(features):
        if place in roles.categorical:
            found, columns[place] = values.categories(
                table, place, verbatim, apart, options.model.missing_markers
            )
            cells = table.distinct(place)[0]
            if table.typed:
                raw_spellings[position] = values.map_cells(table, place, found, columns[place])
            if len(found) < sum(not is_gap(cell) for cell in cells):
                merged.append(table.names[place])
            categories[position], spellings[position] = tuple(found), tuple(found.values())
    notes = [f"In {quoted(merged)}, spaces and letter case make no difference."] * bool(merged)
    ordered, types = [columns[place] for place in features], {c.dtype for c in columns.values()}
    if table.whole and [*map(id, ordered)] == [*map(id, table.columns)] and len(types) == 1:
        rows = table.whole()
    else:
        kind = np.result_type(*types)
        check_size(len(ordered[0]) * len(features) * kind.itemsize, table.source)
        rows = np.empty((len(ordered[0]), len(ordered)), kind, order="F")

        def fill(some: slice) -> None:
            np.stack(ordered[some], out=rows.T[some])

        parallel_map(fill, row_blocks(*rows.T.shape))
    names, shape = tuple(table.names[place] for place in features), (len(features),)
    truths = {p for p in quantities if values.holds_truths(table, p)}
    dtypes = {
        index: values.get_source_dtype(table, place, columns[place], place in truths)
        for index, place in enumerate(features)
        if not (table.typed and place in roles.categorical)
    }
    return Dataset(
        native_numbers(rows),
        shape,
        columns=names,
        categories=categories,
        spellings=spellings,
        typed=table.typed,
        notes=tuple(notes),
        table=True,
        truths=frozenset(n for n, place in enumerate(features) if place in truths),
        inert=frozenset(n for n, place in enumerate(features) if place in roles.inert),
        left_out=tuple(table.names[place] for place in roles.left_out),
        unused=tuple(table.names[place] for place in roles.unused),
        dtypes=dtypes,
        known_categories={
            index: table.known_categories[name]
            for index, name in enumerate(names)
            if name in table.known_categories
        },
        raw_spellings=raw_spellings,
        missing_values={
            index: table.find_missing_value(features[index])
            for index in categories
            if table.find_missing_value and np.isnan(columns[features[index]]).any()
        },
        frame_library=table.library,
        verbatim=bool(options.verbatim),
    )
