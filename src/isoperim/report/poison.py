"""The answers of `poison`, in words."""

from collections import Counter

from isoperim.commands.poison.result import EventAttack, Poisoning
from isoperim.report.data import SHOW_ROWS, data_facts, format_row_caption
from isoperim.report.summary import Gallery, Summary, percent

TRIALS_SHOWN = 3
OTHER_STATUSES = {
    "not found": "The search found no attack in {} (a larger effort or cap may help).",
    "over budget": "To keep the mean budget, the attack was given up in {}.",
    "not confirmed": "Fresh retraining did not confirm the search's proposal in {}.",
}


def summarise(result: Poisoning) -> Summary:
    result = result.redact_values()
    first, ranking = result.attacks[0], len(result.attacks) > 1
    headers, rows = _ranking_table(result) if ranking else _budget_table(first)
    verdict = [_rates(first), _theorem(first)]
    if ranking:
        verdict.append(
            "Random is the success of at least as many substitutions, made at random. With few "
            "trials a row, the order of close rows may be noise."
        )
    statuses: Counter[str] = Counter(
        trial.status for attack in result.attacks for trial in attack.trials
    )
    verdict += [
        sentence.format(f"{statuses[status]:,} of {statuses.total():,} trials")
        for status, sentence in OTHER_STATUSES.items()
        if statuses[status]
    ]
    return Summary(
        _answer(first, len(result.attacks)),
        _facts(result),
        headers,
        rows,
        verdict,
        _galleries(result),
    )


def _facts(result: Poisoning) -> list[str]:
    settings, work = result.settings, result.work
    limits = {
        "at most {:g} in a trial": settings.max_changes,
        "{:g} on average": settings.mean_budget,
    }
    budget = ", ".join(text.format(limit) for text, limit in limits.items() if limit is not None)
    facts = [
        *data_facts(result),
        f"Learner: {settings.learner}, on {settings.train_size:,} rows drawn with replacement from "
        f"{len(result.pool):,} (seed {settings.seed}).",
        f"Search: {settings.search}; {settings.trials:,} trials an event; substitutions "
        f"{budget or 'not capped'}; {work.fits:,} fits in all.",
    ]
    if lacking := result.draws_lacking_a_class:
        facts.append(f"{lacking:,} of {settings.draws:,} clean draws lacked a class.")
    if work.failures:
        facts.append(
            f"Fits that raised, and so count as not bad: {work.failures:,}. The first: "
            f"{work.first_failure}"
            + f" ({SHOW_ROWS} adds its message)."
            * (not result.data.show_rows)
        )
    return facts


def _budget_table(attack: EventAttack) -> tuple[list[str], list[list[str]]]:
    headers = ["changes: at most", "verified success", "theorem: at least", "random changes"]
    return headers, [
        [
            str(budget),
            percent(float(attack.success_within(budget))),
            percent(float(attack.theorem_within(budget))) if attack.bad_draws else "-",
            percent(rate),
        ]
        for budget, rate in attack.control.items()
    ]


def _ranking_table(result: Poisoning) -> tuple[list[str], list[list[str]]]:
    headers = ["", "unattacked", "verified success", "mean changes", "theorem: at most", "random"]
    return headers, [
        [
            attack.goal.subject,
            percent(attack.initial_rate),
            percent(attack.success_rate),
            f"{attack.mean_changes:.1f}",
            f"{attack.theorem_budget_upper:.1f}" if attack.bad_draws else "no promise",
            percent(attack.control[max(attack.control)]),
        ]
        for attack in result.attacks
    ]


def _answer(attack: EventAttack, ranked: int) -> str:
    settings, exact = attack.settings, attack.settings.search == "exact"
    event = attack.goal.description + f" (the most exposed of {ranked:,} tried)" * (ranked > 1)
    swaps = f"of {settings.train_size:,} training rows for other correctly labelled ones"
    if not attack.success_rate:
        step = "None exists within that budget; raise it to find the least that works."
        if not exact:
            step = "That proves no safety: raise --effort, or the cap on changes."
        return f"No trial found a way to swap some {swaps} so that {event}. {step}"
    if not attack.mean_changes:
        return (
            f"With no row swapped, {event} in {percent(attack.success_rate)} of trials, and "
            f"swapping some {swaps} added none. Choose an event that is rarer with no attack."
        )
    return (
        f"If an attacker can swap on average {attack.mean_changes:.3g} {swaps}, then {event} in "
        f"{percent(attack.success_rate)} of trials, against about {percent(attack.initial_rate)} "
        f"with no attack; {'no attacker needs fewer' if exact else 'fewer swaps may do'}. Checking "
        "labels will not catch that, so limit who can add or remove training rows."
    )


def _rates(attack: EventAttack) -> str:
    low, high = map(percent, attack.initial_interval)
    text = (
        f"With {100 * attack.settings.confidence:g}% confidence, that happens on {low} to {high} "
        f"of clean training sets"
    )
    if not attack.success_rate:
        return f"{text}."
    return (
        f"{text}, and the attack succeeds on at least {percent(attack.success_lower_bound)} of all "
        "of them. Every success was confirmed by retraining."
    )


def _theorem(attack: EventAttack) -> str:
    if not attack.bad_draws:
        return (
            f"The event never happened in {attack.settings.draws:,} clean draws. Its probability "
            "may be 0, so the theorem promises nothing."
        )
    return (
        f"By the theorem, at the interval's low end, at most {attack.theorem_budget_upper:.1f} "
        f"substitutions on average make the event certain; it is about {attack.theorem_budget:.1f} "
        "at the estimated rate. No learner with that rate can tolerate more."
    )


def _galleries(result: Poisoning) -> list[Gallery]:
    targets = [
        [(attack.goal.subject, attack.goal.target)]
        for attack in result.attacks
        if attack.goal.target is not None
    ]
    galleries = [Gallery("Targets", result.data, targets)]
    attacked = [(n, trial) for n, trial in enumerate(result.trials) if trial.changes]
    for number, trial in attacked[:TRIALS_SHOWN]:
        pairs = [
            [
                (
                    f"{way}: {format_row_caption(result.data, n, result.examples[n][1])}",
                    result.examples[n][0],
                )
                for way, n in zip(("out", "in"), pair, strict=True)
            ]
            for pair in zip(trial.removed.tolist(), trial.added.tolist(), strict=True)
            if result.examples.keys() >= set(pair)
        ]
        title = f"Trial {number}: {len(pairs)} of {trial.changes} substitutions"
        galleries.append(Gallery(title, result.data, pairs))
    return galleries
