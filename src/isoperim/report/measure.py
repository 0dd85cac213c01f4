"""The answers of `measure`, in words."""

import numpy as np

from isoperim.commands.measure.result import Curve, Measurement, MeasureSettings
from isoperim.report.attacker import supposing
from isoperim.report.data import data_facts, radius
from isoperim.report.summary import Gallery, Summary, percent


def summarise(result: Measurement | Curve) -> Summary:
    curve = result.results
    settings, last = result.settings, curve[-1]
    confidence = f"{100 * settings.confidence:g}%"
    headers = ["eps", "risk", "adversarial risk", "excess", f"{confidence} upper bound", "method"]
    shares = {r: map(percent, (r.risk, r.adversarial_risk, r.excess, r.upper_bound)) for r in curve}
    rows = [[radius(r.eps), *shares[r], r.method] for r in curve]
    if last.uncertainty is not None:
        headers.append("label uncertainty")
        rows = [[*row, f"{r.uncertainty:.3f}"] for row, r in zip(rows, curve, strict=True)]
    facts = data_facts(result, settings.metric)
    facts.insert(1, split_fact(settings))
    facts.append(_region_fact(last))

    holding = (
        "All the bounds hold together." if settings.simultaneous else "Each bound holds on its own."
    )
    step = "If your model does worse, the rest has another cause: `audit` shows what is avoidable."
    if last.upper_bound >= 1:
        step = "That bound says nothing: give more rows, or raise --effort."
    answer = (
        f"{supposing(last.threat, last.data, last.eps)}, the way that these rows are spread forces "
        f"at most {percent(last.upper_bound)} error under attack on a classifier with "
        f"{percent(last.requested_risk)} error without one ({confidence} confidence). {step}"
    )
    verdict = [
        "The figures are those of a region that was found to hold that share of the rows, and to "
        "have few others within eps of it. A better region may exist, so this proves no "
        "impossibility." + (f" {holding}" if len(curve) > 1 else "")
    ]
    if any(r.adversarial_risk > r.adversarial_risk_at(r.eps) for r in curve):
        verdict.append(
            "A figure that noise put below that of a smaller eps or risk was raised to it."
        )
    if (least := settings.min_uncertainty) is not None:
        short = sum((r.uncertainty or 0) < least for r in curve)
        outcome = (
            f"{short} of {len(curve)} fall short on held-out rows, and so say nothing of that case."
            if short
            else "On held-out rows they do; the bounds leave out the error in that mean."
        )
        verdict.append(f"Regions were to have a mean label uncertainty of {least:g}. {outcome}")
    return Summary(answer, facts, headers, rows, verdict, _galleries(last))


def split_fact(settings: MeasureSettings) -> str:
    source = "from the test split" if settings.test_split else f"drawn with seed {settings.seed}"
    fact = (
        f"Searched {settings.training_rows:,} rows; measured on {settings.held_out_rows:,} "
        f"held out ({source})."
    )
    if settings.overlap:
        fact += f" Test rows with a copy or a group member in the data: {settings.overlap:,}."
    return fact


def _region_fact(result: Measurement) -> str:
    leading = ", ".join(
        f"{name} ({share:.0%})"
        for name, share in result.leading_features(3).items()
        if share >= 0.02
    )
    fact = f"Region at eps {radius(result.eps)}: {result.witness.function.describe()}"
    fact = f"{fact}, leaning most on {leading}." if leading else f"{fact}."
    labels = [f"{share:.0%} {label}" for label, share in list(result.region_labels.items())[:3]]
    return f"{fact} By label, its rows are {', '.join(labels)}." if labels else fact


def _galleries(result: Measurement) -> list[Gallery]:
    inside = np.isin(result.example_rows, result.region_rows)
    rows = [
        [(f"row {n}", row)] for n, row in zip(result.example_rows, result.examples, strict=True)
    ]
    titles = {
        "Held-out rows in the region": inside,
        f"Held-out rows in the band round it, at eps {radius(result.eps)}": ~inside,
    }
    return [
        Gallery(title, result.data, [rows[i] for i in np.flatnonzero(chosen)])
        for title, chosen in titles.items()
    ]
