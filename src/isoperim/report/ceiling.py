"""The answers of `ceiling`, in words."""

from isoperim.commands.ceiling.result import Ceiling, CeilingCurve
from isoperim.report.attacker import supposing
from isoperim.report.classes import class_listing
from isoperim.report.data import BALANCED, WEIGHED, data_facts, radius
from isoperim.report.summary import Listing, Summary, percent

CLASS_GAP = 0.2
"""Classes are listed if one fares this much worse than all rows do."""


def summarise(result: Ceiling | CeilingCurve) -> Summary:
    curve, settings = result.results, result.settings
    last, confidence = curve[-1], f"{100 * settings.confidence:g}%"
    headers = [
        "eps",
        "error: no attack",
        "under attack: at most",
        f"population, {confidence}: at most",
    ]
    headers += ["commonest label", "method"]
    rows = [
        [
            radius(one.eps),
            *map(percent, (one.risk, one.adversarial_risk, one.upper_bound, one.guessing_risk)),
            one.method,
        ]
        for one in curve
    ]
    facts = [*data_facts(result, settings.metric), *[BALANCED] * settings.balanced]
    source = "from the test split" if settings.test_split else f"drawn with seed {settings.seed}"
    facts.insert(
        1,
        f"Trained on {last.facts.training_rows:,} rows; proved on {len(last.held_out):,} held out "
        f"({source}).",
    )
    if last.validation:
        each = ", ".join(f"{name} {percent(share)}" for name, share in last.validation.items())
        facts.append(f"Certified on validation rows at eps {radius(last.eps)}: {each}.")
    verdict = [
        f"With {confidence} confidence, the best classifier's robust error on all such rows is at "
        f"most {percent(last.upper_bound)}. A better one than this may exist; the floor is the "
        "figure that none can beat." + " Each bound holds on its own." * (len(curve) > 1),
    ]
    if last.facts.untested_classes and settings.balanced:
        verdict.append(
            f"Classes with no held-out row: {last.facts.untested_classes:,}. The upper bound "
            "counts them as wholly lost."
        )
    return Summary(_answer(last), facts, headers, rows, verdict, listings=_by_class(last))


def _answer(one: Ceiling) -> str:
    guessing = f"always answering the commonest label ({percent(one.guessing_risk)})"
    step = f"That beats {guessing}: keep it with --save, or `audit` your own model against it."
    if not one.beats_guessing:
        step = (
            f"That is no better than {guessing}: raise --effort, or run `floor` to see whether "
            "any classifier could be."
        )
    return (
        f"{supposing(one.threat, one.data, one.eps)}, a classifier trained here "
        f"({one.description}) is provably wrong on at most {percent(one.adversarial_risk)} of "
        f"{len(one.held_out):,} held-out rows{WEIGHED * one.settings.balanced}, against "
        f"{percent(one.risk)} with no attack. {step}"
    )


def _by_class(last: Ceiling) -> list[Listing]:
    """Shown where an overall figure would hide that a class is given up."""
    classes = last.by_class()
    worst = max(own.adversarial_risk for own in classes.values())
    if not (last.settings.balanced or worst - last.adversarial_risk > CLASS_GAP):
        return []
    return [class_listing(classes, last.eps, "under attack: at most")]
