"""An audit's examples, as changed cells or as pictures."""

from dataclasses import replace

import numpy as np

from isoperim.commands.audit.result import Audit, Exhibit
from isoperim.commands.profile import DataProfile
from isoperim.report import floor, measure
from isoperim.report.data import SHOW_ROWS, cell, format_row_caption, radius
from isoperim.report.summary import Gallery, Listing
from isoperim.support.arrays import Array, picture

CELLS_SHOWN, EXAMPLES_IN_TEXT = 30, 3


def changed_cells(last: Audit) -> list[Listing]:
    groups, show_rows = [], last.data.show_rows
    title = f"Examples within eps {radius(last.eps)}"
    headers = ["row", "label", "answer", "distance", "cell", "before", "after"]
    if not show_rows:
        title += f"; {SHOW_ROWS} adds their values"
        headers = ["row", "distance", "cell", "size of change"]
    for one in last.shown_examples:
        cells = _format_changes(one, last.data)
        if len(cells) > CELLS_SHOWN:
            padding = [""] * (len(cells[0]) - 1)
            cells[CELLS_SHOWN:] = [[f"and {len(cells) - CELLS_SHOWN:,} more", *padding]]
        start = [str(one.number), *(one.labels if show_rows else ()), f"{one.distance:.3g}"]
        blank = [""] * len(start)
        groups.append([[*(blank if n else start), *line] for n, line in enumerate(cells)])
    return [Listing(title, headers, groups, EXAMPLES_IN_TEXT)] * bool(groups)


def _format_changes(example: Exhibit, data: DataProfile) -> list[list[str]]:
    if data.show_rows:
        changes = example.changes(data)
        return [[name, cell(old, new), cell(new, old)] for name, (old, new) in changes.items()]
    return [
        [name, "another category" if size is None else cell(float(f"{size:.4g}"))]
        for name, size in example.compute_change_sizes(data).items()
    ]


def _distance(value: float) -> str:
    return radius(value) if "/" in radius(value) else f"{value:.2g}"


def _magnified(shown: Exhibit, last: Audit) -> list[tuple[str, Array]]:
    """An image's change, on a grey that stands for none."""
    if picture(shown.rows[0].reshape(last.data.shape)) is None:
        return []
    every = [row for one in last.evidence.exhibits for row in one.rows]
    black, white = (0, last.data.white) if last.data.white else (np.min(every), np.max(every))
    change = shown.rows[1].astype(float) - shown.rows[0]
    factor = (white - black) / 2 / np.abs(change).max()
    return [(f"the change, times {factor:.3g}", (white + black) / 2 + factor * change)]


def _build_example_group(example: Exhibit, result: Audit) -> list[tuple[str, Array]]:
    caption = format_row_caption(result.data, example.number, example.labels[0])
    distance = _distance(example.distance)
    if not result.data.show_rows:
        return [(f"{caption} at {distance}", example.rows[1])]
    return [
        (caption, example.rows[0]),
        (f"{example.labels[1]} at {distance}", example.rows[1]),
        *_magnified(example, result),
    ]


def pictured(last: Audit) -> list[Gallery]:
    examples = () if last.shown_examples else last.evidence.exhibits
    pairs = [_build_example_group(example, last) for example in examples]
    title = "Adversarial examples, from the nearest to the farthest"
    title += ". In a change, grey is none" * any(len(own) > 2 for own in pairs)
    return [Gallery(title, last.evidence.data, pairs)]


def behind_limits(last: Audit) -> list[Gallery]:
    galleries = []
    if last.floor:
        sampled = ", numbered within the sample" * bool(last.limit_rows[-1] >= len(last.limit_rows))
        conflicts = floor.summarise(last.floor).galleries
        galleries += [replace(gallery, title=gallery.title + sampled) for gallery in conflicts]
    if last.measure:
        galleries += measure.summarise(last.measure).galleries
    return galleries
