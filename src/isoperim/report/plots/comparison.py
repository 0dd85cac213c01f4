"""The plot for several models."""

from itertools import cycle

from matplotlib.axes import Axes

from isoperim.commands.audit.comparison import Comparison
from isoperim.report.plots.audit import draw_limits, draw_model, finish_along_eps
from isoperim.report.plots.style import BLUE, COLOURS, GREEN, along, literal

LONGEST_NAME = 18


def models_beside_the_limits(result: Comparison, ax: Axes) -> None:
    widest = result.widest.results
    eps, colours = (
        along([one.eps for one in widest]),
        [own for own in COLOURS if own not in (BLUE, GREEN)],
    )
    for (name, own), colour in zip(result.items(), cycle([*colours, "black"])):
        short = name if len(name) <= LONGEST_NAME else f"...{name[-LONGEST_NAME:]}"
        draw_model(own.results, eps, ax, colour, literal(short))
    draw_limits(widest, [audit.results[-1] for audit in result.values()], eps, ax)
    finish_along_eps(widest[-1], ax)


PLOTS = (models_beside_the_limits,)
