"""Plots for `floor`."""

from matplotlib.axes import Axes

from isoperim.commands.floor.result import Floor, FloorCurve
from isoperim.report.audit_curves import compute_floor_curve
from isoperim.report.data import radius
from isoperim.report.plots.style import (
    GREEN,
    GREY,
    along,
    draw_steps,
    finish,
    legend_below,
    literal,
)

CLASS_PAIRS = 12


def error_against_eps(result: Floor | FloorCurve, ax: Axes) -> None:
    curve = result.results
    eps = [f.eps for f in curve]
    bounds = [f.lower_bound for f in curve]
    band = f"{100 * result.settings.confidence:g}% lower bound"
    achievable = [f.achievable_loss for f in curve]
    ax.step(eps, achievable, ".--", where="pre", color=GREY, label="achievable on these rows")
    ends, losses = [(f.lower_bound, f.loss) for f in curve], [f.loss for f in curve]
    style = {"color": GREEN, "marker": "o", "label": "at least, on these rows", "clip_on": False}
    draw_steps(ax, eps, losses, ends, "at least", **style)
    grid = along(eps)
    ax.step(grid, compute_floor_curve(curve, grid), where="post", color=GREEN, linewidth=1)
    ax.plot(eps, bounds, "_", color=GREEN, label=f"{band} for the population")
    ax.set_title("The robust error that no classifier can beat")
    finish(ax, f"eps ({result.threat.metric})", "robust error")
    legend_below(ax, 2)


def conflicts_by_class(result: Floor | FloorCurve, ax: Axes) -> None:
    last = result.results[-1]
    counts = last.conflicts_by_class(CLASS_PAIRS)
    names = [f"{literal(str(a)[:20])} with {literal(str(b)[:20])}" for a, b in counts]
    ax.barh(range(len(counts)), list(counts.values()), color=GREEN)
    ax.set_yticks(range(len(counts)), names)
    ax.set_ylim(max(len(counts), 4) - 0.5, -0.5)
    ax.set_title(f"Conflicts at eps {radius(last.eps)}" if counts else "No conflicts")
    finish(ax, "pairs of rows", "", fractions=False)


PLOTS = (error_against_eps, conflicts_by_class)
