"""Stored rows as small pictures, or as the cells of a table."""

import io

import numpy as np
from PIL import Image

from isoperim.report.data import cell
from isoperim.report.summary import Gallery
from isoperim.support.arrays import Array, picture

LARGEST_SIDE = 224
COLUMNS_SHOWN = 16


def pictures(gallery: Gallery) -> list[list[tuple[str, bytes]]] | None:
    """Each group's captions and PNG files, or None if the rows are not images."""
    shape = gallery.data.shape
    if picture(np.broadcast_to(0, shape)) is None:
        return None
    rows = [row for group in gallery.groups for _, row in group]
    black, white = (0, gallery.data.white) if gallery.data.white else (np.min(rows), np.max(rows))

    def png(row: Array) -> bytes:
        span = float(white) - float(black) or 1
        levels = np.asarray(picture((row.astype(float).reshape(shape) - black) * 255 / span))
        image, stream = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8)), io.BytesIO()
        image.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
        image.save(stream, "PNG")
        return stream.getvalue()

    return [[(caption, png(row)) for caption, row in group] for group in gallery.groups]


def table(gallery: Gallery) -> tuple[list[str], list[list[list[str]]]]:
    """Headers and each group's cells. Of many columns, those that differ within groups go first."""
    changes = sum(np.abs(group[0][1] - group[-1][1].astype(float)) > 0 for group in gallery.groups)
    hidden = {n for members in gallery.data.dummies.values() for n in members[1:]}
    order = np.argsort(-np.asarray(changes), kind="stable").tolist()
    shown = sorted([n for n in order if n not in hidden][:COLUMNS_SHOWN])
    headers = ["", *map(gallery.data.feature_name, shown)]
    groups = [
        [[caption, *(cell(gallery.data.cell(row, n)) for n in shown)] for caption, row in group]
        for group in gallery.groups
    ]
    return headers, groups
