"""Plots for `measure`."""

from itertools import cycle, groupby

import numpy as np
from matplotlib.axes import Axes

from isoperim.commands.measure.result import Curve, Measurement
from isoperim.report.data import radius
from isoperim.report.plots.style import BLUE, COLOURS, GREY, ORANGE, draw_steps, finish


def risk_against_eps(result: Measurement | Curve, ax: Axes) -> None:
    curve = result.results
    for (risk, group), colour in zip(groupby(curve, lambda r: r.requested_risk), cycle(COLOURS)):
        draw_measurements(list(group), ax, colour, f"at most, at risk {100 * risk:.3g}%")
    ax.set_title("What the data's geometry forces")
    finish(ax, f"eps ({result.settings.metric})", "adversarial risk")


def draw_measurements(results: list[Measurement], ax: Axes, colour: str, label: str) -> None:
    """The upper bounds for one risk, with a band down to their estimates."""
    points = [results[0], *results]  # The first bound holds back to 0.
    eps = [0, *(r.eps for r in results)]
    ends = [(r.adversarial_risk, r.upper_bound) for r in points]
    bounds = [r.upper_bound for r in points]
    label += f" ({100 * results[0].settings.confidence:g}% bound; dots are estimates)"
    draw_steps(ax, eps, bounds, ends, "at most", color=colour, label=label)
    ax.plot(eps[1:], [r.adversarial_risk for r in results], "o", color=colour)


def score_histogram(result: Measurement | Curve, ax: Axes) -> None:
    last = result.results[-1]
    scores = last.scores - last.threshold
    parts = np.digitize(scores, [0, last.witness.encoding.radius(last.eps)], right=True)
    ax.hist(
        [scores[parts == part] for part in range(3)],
        np.histogram_bin_edges(scores, min(80, len(scores) // 8 + 5)).tolist(),
        stacked=True,
        log=True,
        color=[BLUE, ORANGE, GREY],
        label=["the region", f"the band, within eps {radius(last.eps)}", "out of reach"],
    )
    ax.set_title("Held-out scores")
    finish(ax, "score above the threshold, in the units of eps", "rows", fractions=False)


PLOTS = (risk_against_eps, score_histogram)
