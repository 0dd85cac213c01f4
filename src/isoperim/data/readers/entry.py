"""`read`: the data, its labels and its test split."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from isoperim.data.alignment import with_test
from isoperim.data.dataset import Dataset
from isoperim.data.framing import as_pictures, framed
from isoperim.data.labels import label_copies, with_groups, with_labels
from isoperim.data.letter_case import with_one_spelling
from isoperim.data.readers.objects import read_object
from isoperim.data.readers.options import Options
from isoperim.data.readers.paths import is_label_file, local_path, read_labels, read_path
from isoperim.support.docstrings import documented
from isoperim.support.errors import Guesses, InputError, asking_once
from isoperim.support.text import column_names, option, quoted


@documented
def read(
    data: Any,
    labels: Any = None,
    *,
    test: Any = None,
    label: str | int | None = None,
    columns: Iterable[str | int] | None = None,
    ignore: Iterable[str | int] | None = None,
    categorical: Iterable[str | int] | None = None,
    groups: Any = None,
    verbatim: bool | None = None,
    resize: tuple[int, int] | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    memory: int | None = None,
) -> Dataset:
    """Read rows from a file, a folder or a thing in memory.

    Parameters
    ----------
    memory : int, optional
        A limit in bytes. Sources that would take much of it stay on disk, for `measure`.

    Returns
    -------
    Dataset
        The `rows`, `labels` and `test` split. Any command takes it as `data`.

    Examples
    --------
    >>> read([[0.5, 1.0], [2.0, 3.0]], ["cat", "dog"]).rows.shape
    (2, 2)
    """
    return read_given(dict(locals()))


def read_given(
    given: Mapping[str, Any],
    check: Callable[[Dataset, Guesses], object] = lambda dataset, guesses: None,
    **internal: Any,
) -> Dataset:
    """`read`, from its arguments by name. `internal` are further `Options`.

    If the data is ambiguous, the questions of `check` are asked in the same message, and only
    guesses that it accepts are suggested.
    """
    return asking_once(partial(_read, internal), given, check)


def _read(internal: Mapping[str, Any], given: Mapping[str, Any]) -> Dataset:
    data, labels, test, label = map(given.get, ("data", "labels", "test", "label"))
    columns, groups, verbatim = map(given.get, ("columns", "groups", "verbatim"))
    resize, sheet, separator = map(given.get, ("resize", "sheet", "separator"))
    if _is_column(labels):
        if label not in (None, labels):
            raise InputError(f"labels= is {labels!r}, but label= is {label!r}. Give one.")
        label, labels = labels, None
    options = Options(
        label=None if label is None else str(label),
        columns=None if columns is None else column_names(columns),
        ignore=column_names(given.get("ignore")),
        categorical=column_names(given.get("categorical")),
        groups=str(groups) if _is_column(groups) else None,
        verbatim=verbatim,
        resize=None if resize is None else tuple(np.ravel(resize).tolist()),
        sheet=None if sheet is None else str(sheet),
        separator="\t" if separator == r"\t" else separator,
        labels_apart=labels is not None,
        header=given.get("header"),
        decimal=given.get("decimal"),
        encoding=given.get("encoding"),
        memory=given.get("memory"),
        **internal,
    )
    dataset = _read_source(data, "the data", options)
    in_table = bool(dataset.columns) if labels is None else isinstance(labels, str | os.PathLike)
    if isinstance(labels, str | os.PathLike):
        labels = read_labels(local_path(labels), len(dataset.rows))
    if labels is not None:
        dataset = with_labels(dataset, labels, "the data")
        copies = [] if columns is not None or isinstance(data, Dataset) else label_copies(dataset)
        if copies := [name for name in copies if name not in (options.model.names or ())]:
            options = replace(options, ignore=(*options.ignore, *copies))
            dataset = with_labels(_read_source(data, "the data", options), labels, "the data")
            dataset = dataset.noting(f"Left out {quoted(copies)}: the same as the labels.")
    if test is not None:
        held_out = _read_source(test, "the test data", options.following(dataset))
        if held_out.test is not None:
            held_out = held_out.test
            dataset = dataset.noting(f"{option('test')} has a test split of its own; used that.")
        dataset = with_test(dataset, held_out)
    if not (isinstance(data, Dataset) and labels is None and test is None and verbatim is None):
        dataset = with_one_spelling(dataset, verbatim, in_table)
    if groups is not None and not options.groups:
        if isinstance(groups, str | os.PathLike | bool):
            total = sum(len(part.rows) for part in dataset.parts)
            groups = read_labels(local_path(str(groups)), total) if groups else np.arange(total)
        dataset = with_groups(dataset, groups)
    if dataset.test is not None and dataset.groups is not None and dataset.test.groups is None:
        raise InputError(f"The test rows lack their {option('groups')}. Give them that column too.")
    return framed(dataset, options.framing) if options.framing else dataset


def _is_column(name: object) -> bool:
    return type(name) is int or (isinstance(name, str) and not is_label_file(name))


def _read_source(data: Any, name: str, options: Options) -> Dataset:
    if isinstance(data, str | os.PathLike):
        return read_path(local_path(data), options)
    return read_object(as_pictures(data) if options.framing else data, name, options)
