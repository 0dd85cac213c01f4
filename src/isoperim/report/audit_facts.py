"""What was audited, and what the searches and proofs did."""

import math

import numpy as np

from isoperim.commands.audit.result import TARGET_ERRORS, Audit, SearchOutcome
from isoperim.report import measure
from isoperim.report.data import BALANCED, radius
from isoperim.report.summary import format_row_count, percent

SEARCHES = {
    "exact": "from the model's structure",
    "gradients": "by gradients",
    "queries": "by queries",
    "bounds": "by splitting ReLUs",
    "rounding": "by rounding to whole pixels",
    "conflicts": "between conflicting rows",
}
PROOFS = {"linear": "a linear one", "trees": "a sum of trees", "network": "a ReLU network"}


def between(ends: tuple[float, float]) -> str:
    return f"{100 * ends[0]:.1f} to {ends[1]:.1%}"


def model_facts(last: Audit) -> list[str]:
    evidence, settings = last.evidence, last.settings
    rows = describe_rows(last, settings.audited_rows) + " of the test split" * settings.test_split
    error = f"Error on {rows}: {percent(last.risk)} ({between(last.interval(last.risk))})."
    if not settings.labelled:
        error = "There are no labels, so the model's own answers stand in, and no limit applies."
    if settings.model is None:
        facts = [f"The attack's results are yours, and were not verified. {error}"]
    else:
        facts = [f"Model: {settings.model}, given {settings.model_input}.", error]
    facts += [BALANCED] * settings.balanced
    if settings.searches:
        counts = ", ".join(
            f"{n:,} {SEARCHES[name]}" for name, n in sorted(settings.searches.items())
        )
        facts.append(f"Verified examples: {counts}.")
    if settings.unproved:
        reason = last.data.redact_text(settings.unproved, last.threat)
        facts.append(f"Nothing is proved of this model, since {reason}.")
    elif settings.proof:
        facts.append(
            f"Proofs: the model was read as {PROOFS[settings.proof]}, and checked against that."
        )
    if settings.masked_gradients:
        how = "every row was searched by queries too"
        if settings.straight_through:
            how = "they were passed straight through the steps that have none"
        facts.append(f"The model's gradients are masked, so {how}.")
    goals = {
        "an error": evidence.errors if settings.labelled else None,
        "another prediction": evidence.prediction_change,
    }
    if not settings.minimal:
        goals = {}
        facts.append("Each row's search stopped at its first example within eps.")
    facts += [_outcome_fact(goal, outcome, last.eps) for goal, outcome in goals.items() if outcome]
    if aimed := evidence.target_label:
        facts.append(_target_fact(f"{settings.target}", aimed, last.eps, settings.minimal))
    if leading := list(last.exploitation.items())[:5]:
        shares = [f"{name} ({share:.0%})" for name, share in leading if share >= 0.02]
        facts += [f"Most exploited at eps {radius(last.eps)}: {', '.join(shares)}."] * bool(shares)
    return facts


def limit_facts(last: Audit) -> list[str]:
    facts = []
    if last.evidence.limit_rows is not None:
        facts.append(f"The data's limits are for a random {len(last.limit_rows):,} of those rows.")
    if last.measure:
        asked = last.measure.requested_risk
        nearest = "" if asked == last.risk else ", the nearest that so many rows allow"
        facts.append(f"The spread of the rows is measured at {percent(asked)} error{nearest}.")
        facts[-1] += f" {measure.split_fact(last.measure.settings)}"
    elif last.floor:
        rows = "rows of the rarest class" if last.settings.balanced else "rows"
        facts.append(f"The spread of the rows is not measured: there are too few {rows}.")
    if ceiling := last.ceiling:
        count = len(ceiling.held_out)
        rows = "the audited ones" if count == len(last.rows) else f"{count:,} of the audited ones"
        trained = f"{ceiling.facts.training_rows:,} rows"
        facts.append(f"The ceiling's classifier is trained on {trained}, and proved on {rows}.")
    elif last.floor:
        facts.append("There is no ceiling: the rows are too few, or too few a class.")
    return facts


def _outcome_fact(goal: str, outcome: SearchOutcome, eps: float) -> str:
    exact = outcome.exact.all()
    fact = (
        f"Distance to {goal}{', exact' if exact else ', at most'}: within {radius(eps)} for "
        f"{percent(float(outcome.risk_at(eps)))}"
    )
    if math.isfinite(median := outcome.median):
        fact += f"; median {median:.3g}"
    means = np.asarray(outcome.robustness(TARGET_ERRORS))
    parts = [
        f"{mean:.3g} for {share:.0%}"
        for share, mean in zip(TARGET_ERRORS, means, strict=True)
        if math.isfinite(mean)
    ]
    fact += f"; robustness {' and '.join(parts)} of rows." if parts else "."
    if failed := outcome.not_found.sum():
        fact += f" Rows with no example found: {failed:,}."
    if safe := (~outcome.found & outcome.exact).sum():
        fact += f" Rows for which none exists: {safe:,}."
    return fact


def _target_fact(label: str, outcome: SearchOutcome, eps: float, minimal: bool) -> str:
    others = ~outcome.already
    fact = f"The model already answers {label} for {outcome.already.sum():,} rows."
    if not others.any():
        return fact
    if not minimal:
        moved = percent(outcome.moved_at(eps) or 0)
        return f"{fact} Within eps {radius(eps)}, at least {moved} of the others can get it."
    weights = None if outcome.weights is None else outcome.weights[others]
    rest = SearchOutcome(outcome.distances[others], outcome.exact[others], weights=weights)
    return f"{fact} {_outcome_fact(f'the label {label} for the other {others.sum():,}', rest, eps)}"


def describe_rows(last: Audit, row_count: int) -> str:
    rows = format_row_count(row_count)
    return rows if last.settings.source is None else f"{rows} labelled {last.settings.source}"
