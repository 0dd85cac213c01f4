"""The answers of `audit`, in words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from isoperim.commands.audit.result import Audit, AuditCurve, Evidence
from isoperim.commands.classes import ClassRisk
from isoperim.report import audit_examples, audit_limits
from isoperim.report.attacker import supposing
from isoperim.report.audit_curves import compute_ceiling_curve
from isoperim.report.audit_facts import between, describe_rows, limit_facts, model_facts
from isoperim.report.classes import class_listing
from isoperim.report.data import WEIGHED, data_facts, radius
from isoperim.report.summary import Listing, Summary, percent
from isoperim.support.binomial import interval

CLASS_GAP = 0.1
"""Classes differ much if their figures lie this far apart, and by more than chance explains."""


def summarise(result: Audit | AuditCurve) -> Summary:
    curve = result.results
    last, exact = curve[-1], all(own.exact for own in curve)
    cells = [_cells(one, exact, curve) for one in curve]
    facts = [*data_facts(last, last.settings.metric), *model_facts(last), *limit_facts(last)]
    verdict = [
        *_population(last),
        *filter(None, [_on_grid(last)]),
        *audit_limits.paragraphs(last, {"the model itself": last}),
        *audit_limits.assumptions(last),
    ]
    return Summary(
        f"{finding(last, 'the model')}. {next_step(last)}",
        facts,
        list(cells[0]),
        [list(row.values()) for row in cells],
        verdict,
        [*audit_examples.pictured(last), *audit_examples.behind_limits(last)],
        [*by_class(last), *audit_examples.changed_cells(last), *audit_limits.listings(curve)],
        warnings(last),
    )


def finding(last: Audit, model: str) -> str:
    figure = f"{'exactly' if last.exact else 'at least'} {percent(last.adversarial_risk)}"
    if last.certified_risk not in (None, 1) and not last.exact:
        figure += f" and provably at most {percent(last.certified_risk or 0)}"
    opening = supposing(last.threat, last.data, last.eps)
    rows = f"{figure} of {describe_rows(last, len(last.rows))}"
    if not last.settings.labelled:
        return f"{opening}, {model} changes its answer on {rows}"
    hidden = [
        f" (for the class {label}, {percent(worst.adversarial_risk)} against {percent(worst.risk)})"
        for label, worst in _differing_classes(last)[:1]
        if worst.adversarial_risk - last.adversarial_risk >= CLASS_GAP
    ]
    return (
        f"{opening}, {model} is wrong on {rows}{WEIGHED * last.settings.balanced}, against "
        f"{percent(last.risk)} with no attack{''.join(hidden)}"
    )


def next_step(last: Audit) -> str:
    if last.partial:
        return "The audit was interrupted, so let it finish before you decide."
    if not last.settings.labelled:
        return "That is prediction change, and not error: give labels to learn what is avoidable."
    if _guesses(last.evidence):
        return (
            "Check the model's inputs first, since a constant answer does as well with no attack."
        )
    if last.exact and not last.excess:
        return "The attack provably gains nothing; try a larger eps to see where that ends."
    if not last.excess:
        return "That the attack gained nothing is no proof: raise --effort, or try a larger eps."
    if last.settings.source is not None:
        return (
            "The data sets no limit on one class alone; use --balanced to learn what is avoidable."
        )
    return audit_limits.next_step(last)


def _cells(one: Audit, exact: bool, curve: Sequence[Audit]) -> dict[str, str]:
    cells = {"eps": radius(one.eps)}
    if one.settings.labelled:
        cells["error: no attack"] = percent(one.risk)
    cells[f"under attack: {'exactly' if exact else 'at least'}"] = percent(one.adversarial_risk)
    if not exact and one.certified_risk is not None:
        cells["proved: at most"] = percent(one.certified_risk)
    cells[f"{100 * one.settings.confidence:g}% interval"] = between(one.bracket())
    if one.grid_risk is not None:
        cells["whole pixels: at least"] = percent(one.grid_risk)
    if one.floor:
        cells["unavoidable: at least"] = percent(one.floor.loss)
    if one.ceiling:
        [reachable] = compute_ceiling_curve(curve, [one], np.array([one.eps]))
        cells["reachable: at most"] = percent(reachable)
        cells["avoidable: at least"] = percent(one.avoidable or 0)
    return cells


def _population(last: Audit) -> list[str]:
    if last.certified_bound is None or last.certified_bound >= 1 or not last.settings.labelled:
        return []
    return [
        "If the model was not trained on these rows, it fails under attack on at most "
        f"{percent(last.certified_bound)} of all such rows, with "
        f"{100 * last.settings.confidence:g}% confidence."
    ]


def _differing_classes(last: Audit) -> list[tuple[Any, ClassRisk]]:
    """The classes from the worst to the best, if they differ much or were weighed equally."""
    if last.evidence.labels is None or last.evidence.errors is None:
        return []
    classes = sorted(last.by_class().items(), key=lambda pair: -pair[1].adversarial_risk)
    differ = last.settings.balanced
    for name in ("risk", "adversarial_risk"):
        shares = [(getattr(own, name), own.rows) for _, own in classes]
        ends = np.array([interval(share * rows, rows, 0.8) for share, rows in shares])
        differ |= (
            np.ptp([s for s, _ in shares]) >= CLASS_GAP and ends[:, 0].max() > ends[:, 1].min()
        )
    return classes if differ else []


def by_class(last: Audit) -> list[Listing]:
    classes, bracket = _differing_classes(last), last.certified_risk is not None and not last.exact
    attacked = "under attack: exactly" if last.exact else "under attack: at least"
    return [class_listing(dict(classes), last.eps, attacked, bracket)] * bool(classes)


def warnings(last: Audit) -> list[str]:
    found = []
    if "contradicts" in (reason := last.settings.unproved or ""):
        found.append(
            "Warning: this model has no certificate, since "
            f"{last.data.redact_text(reason, last.threat)}. The figures are the attack's alone. "
            "Check that the model is deterministic; if it is, please report this as a bug."
        )
    if last.partial:
        found.append(
            f"Partial: the audit was interrupted after a random {len(last.rows):,} of "
            f"{last.settings.planned_rows:,} rows. The figures are for those alone."
        )
    if _guesses(last.evidence):
        found.append(
            f"Warning: with {percent(last.risk)} error, the model does no better than always "
            "answering the commonest label. Check that it gets the scale, normalisation, channel "
            "order and labels that it was trained on."
        )
    if last.found_risk < last.adversarial_risk:
        found.append(
            f"Warning: the attack found only {percent(last.found_risk)}, less than the labels "
            "force on every classifier, so it missed examples. The figure is that floor."
        )
    errors = last.evidence.errors
    if errors and (lost := (errors.not_found & ~errors.proved_at(last.eps)).sum()):
        found.append(
            f"Warning: no example was found for {lost:,} of {len(last.rows):,} rows, at "
            "any distance. That is a failed search, not a sign of robustness."
        )
    return found


def _guesses(evidence: Evidence) -> bool:
    guessing = evidence.guessing_risk
    return guessing is not None and evidence.risk > 0 and evidence.risk >= guessing - 1e-12


def _on_grid(last: Audit) -> str:
    if last.grid_risk is None or last.found_risk == last.risk:
        return ""
    gap = 100 * (last.found_risk - last.grid_risk)
    figure = (
        f"at least {percent(last.grid_risk)}, or {gap:.2f} points less" if gap > 0 else "the same"
    )
    return (
        "The model's figure allows fractions of a pixel's level, as the literature does. With "
        f"whole pixels, which survive saving as PNG, it is {figure}."
    )
