"""Plots for `poison`."""

from textwrap import shorten

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from isoperim.commands.poison.result import Poisoning
from isoperim.report.plots.style import BLUE, GREY, ORANGE, finish, legend_below, literal


def success_against_budget(result: Poisoning, ax: Axes) -> None:
    attack = result.redact_values().attacks[0]
    budgets = np.arange(max(attack.control) + 1)
    found = "verified, in these trials"
    ax.step(budgets, attack.success_within(budgets), where="post", color=BLUE, label=found)
    if attack.bad_draws:
        promised = attack.theorem_within(budgets)
        ax.step(budgets, promised, "--", where="post", color=ORANGE, label="theorem: at least")
    control = list(attack.control), list(attack.control.values())
    ax.plot(*control, "o:", color=GREY, label="random substitutions")
    ax.set_title(f"Bad event: {literal(attack.goal.description)}", wrap=True)
    ax.set_ylim(0, 1.02)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    finish(ax, f"most substitutions, among {result.settings.train_size:,} rows", "success rate")
    legend_below(ax, 2)


def changes_in_each_trial(result: Poisoning, ax: Axes) -> None:
    for place, attack in enumerate(result.attacks):
        changes = [trial.changes for trial in attack.trials if trial.success]
        costs, counts = np.unique(changes, return_counts=True)
        areas = 400 * counts / len(attack.trials)
        labels = ["successful trials, by area", "theorem: at most this on average"]
        ax.scatter(costs, [place] * len(costs), areas, c=BLUE, alpha=0.6, label=labels[0])
        if attack.bad_draws:
            ax.scatter(
                attack.theorem_budget_upper, place, 200, c=ORANGE, marker="|", label=labels[1]
            )
    goals = [attack.goal for attack in result.redact_values().attacks]
    subjects = [literal(shorten(goal.subject, 30)) for goal in goals]
    ax.set_yticks(range(len(subjects)), subjects)
    ax.set_ylim(len(result.attacks) - 0.5, -0.5)
    ax.set_title("Substitutions that sufficed")
    finish(ax, "substitutions", "", fractions=False)
    legend_below(ax, 1)


PLOTS = (success_against_budget, changes_in_each_trial)
