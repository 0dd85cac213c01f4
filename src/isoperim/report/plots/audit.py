"""Plots for `audit`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from isoperim.commands.audit.result import Audit, AuditCurve
from isoperim.report.audit_curves import (
    compute_ceiling_curve,
    compute_certified_curve,
    compute_floor_curve,
)
from isoperim.report.plots import measure
from isoperim.report.plots.style import BLUE, GREEN, ORANGE, RED, along, finish, legend_below
from isoperim.support.arrays import Floats

SHADE = 0.3
NEGLIGIBLE = 1e-3
MODEL_ZORDER = 3  # Above the limits, which may coincide with a model.


def model_beside_the_limits(result: Audit | AuditCurve, ax: Axes) -> None:
    curve = result.results
    eps = along([one.eps for one in curve])
    least = draw_model(curve, eps, ax, RED, "the model")
    if (reached := draw_limits(curve, curve[-1:], eps, ax)) is not None:
        low = np.r_[reached[1:], reached[-1]]  # Between two radii, the larger one's ceiling holds.
        shade: Any = {"step": "post", "color": ORANGE, "alpha": SHADE, "lw": 0}
        ax.fill_between(eps, low, np.maximum(least, low), label="avoidable", **shade)
    elif not curve[0].floor and (found := [one.measure for one in curve if one.measure]):
        measure.draw_measurements(found, ax, BLUE, "the rows' spread forces at most")
    finish_along_eps(curve[-1], ax)


def draw_model(curve: Sequence[Audit], eps: Floats, ax: Axes, colour: str, name: str) -> Floats:
    """Returns what the model suffers at least."""
    last, radii = curve[-1], [one.eps for one in curve]
    shares = [one.adversarial_risk for one in curve]
    least = np.array([last.risk, *shares])[np.searchsorted(radii, eps, "right")]
    if errors := last.evidence.errors:
        least = np.maximum(least, errors.risk_at(eps))
    most = np.maximum(least, compute_certified_curve(last, eps))
    style: Any = {"color": colour, "zorder": MODEL_ZORDER}
    if np.mean(most - least) < NEGLIGIBLE and all(one.exact for one in curve):
        # The ceiling's step style, so that it does not protrude where the two coincide.
        ax.step(eps, most, where="pre", lw=2, label=f"{name}: exactly", **style)
    else:
        ax.step(eps, least, where="post", lw=2, label=f"{name}: at least", **style)
        if most[:2].max() < 1:
            ax.step(eps, most, "--", where="pre", label=f"{name}: provably at most", **style)
    gaps = np.abs(np.transpose([one.bracket() for one in curve]) - shares)
    ax.errorbar(radii, shares, gaps, fmt="o", capsize=3, markersize=5, **style)
    return np.asarray(least)


def draw_limits(
    curve: Sequence[Audit], models: Sequence[Audit], eps: Floats, ax: Axes
) -> Floats | None:
    """Returns the ceiling at each eps, if a classifier was trained. `models` may lower it."""
    radii, reached = [one.eps for one in curve], None
    if any(one.ceiling for one in curve):
        reached = compute_ceiling_curve(curve, models, eps)
        ax.step(eps, reached, where="pre", color=BLUE, label="ceiling: a classifier gets at most")
        ax.plot(radii, reached[eps.searchsorted(radii)], "s", color=BLUE, markersize=4)
    if floors := [one.floor for one in curve if one.floor]:
        forced = compute_floor_curve(floors, eps)
        ax.step(
            eps,
            forced,
            where="post",
            color=GREEN,
            label="floor: every classifier gets at least",
            clip_on=False,
        )
        ax.plot(radii, [own.loss for own in floors], "s", color=GREEN, markersize=4, clip_on=False)
        if forced.any():
            ax.fill_between(
                eps, 0, forced, step="post", color=GREEN, alpha=SHADE, lw=0, label="unavoidable"
            )
    return reached


def finish_along_eps(last: Audit, ax: Axes) -> None:
    height = "error under attack" if last.settings.labelled else "answers changed by attack"
    ax.set_title(f"On the audited rows; bars are {100 * last.settings.confidence:g}% intervals")
    finish(ax, f"eps ({last.settings.metric})", height)
    legend_below(ax, 2)


PLOTS = (model_beside_the_limits,)
