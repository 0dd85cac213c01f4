"""The plot for `bound`."""

from collections import defaultdict
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes

from isoperim.commands.bound import BoundTable
from isoperim.report.bound import FRACTION_ENDINGS
from isoperim.report.plots.style import COLOURS, finish


def answers(result: BoundTable, ax: Axes) -> None:
    """The answer against the quantity that takes the most values, a line for each other case."""
    cases: list[dict[str, Any]] = [
        {k: v for k, v in row.given.items() if k != "label_masses"}
        | ({"dim": row.space.dim} if row.space else {})
        for row in result.rows
    ]
    variety = {name: len({case[name] for case in cases}) for name in cases[0]}
    across = max(variety, key=lambda name: (variety[name], name == "eps"))
    lines, answer = defaultdict(list), result.rows[0].answer
    for case, row in zip(cases, result.rows, strict=True):
        label = ", ".join(
            f"{name.replace('_', ' ')} {case[name]:g}" for name in case if name != across
        )
        lines[label].append((case[across], float(row.answer)))
    for (label, points), colour in zip(lines.items(), cycle(COLOURS)):
        places, values = zip(*sorted(points), strict=True)
        # A line between two answers may claim more than either, so keep to the weaker one.
        left_is_weaker = (values[0] <= values[-1]) == (answer.direction == "at least")
        where: Any = "post" if left_is_weaker else "pre"
        ax.step(places, values, "o-", where=where, color=colour, label=label)
    if across in ("dim", "train_size"):
        ax.set_xscale("log")
    height = f"{answer.quantity}, {answer.direction}".replace("_", " ")
    finish(ax, across.replace("_", " "), height, answer.quantity.endswith(FRACTION_ENDINGS))


PLOTS = (answers,)
