"""The answers of `floor`, in words."""

import math

from isoperim.commands.floor.result import Floor, FloorCurve, FloorFacts
from isoperim.report.attacker import supposing
from isoperim.report.data import BALANCED, WEIGHED, data_facts, format_row_caption, radius
from isoperim.report.summary import Gallery, Summary, percent


def summarise(result: Floor | FloorCurve) -> Summary:
    curve = result.results
    last, shared = curve[-1], curve[-1].facts
    confidence = f"{100 * result.settings.confidence:g}%"
    headers = ["eps", "conflicts", "unavoidable: at least", "best classifier: at most"]
    headers.append(f"population, {confidence}: at least")
    shares = {f: map(percent, (f.loss, f.achievable_loss, f.lower_bound)) for f in curve}
    rows = [[radius(f.eps), f"{f.conflicts:,}", *shares[f]] for f in curve]
    if priced := all(f.cross_entropy for f in curve):
        headers.append("log loss: at least")
        rows = [
            [*row, f"{math.floor(1e6 * f.log_loss) / 1e6:.6f}"]
            for row, f in zip(rows, curve, strict=True)
        ]
    facts = [*data_facts(result, result.threat.metric), *_class_facts(shared)]
    facts += [BALANCED] * result.settings.balanced
    if worst := last.conflicts_by_class(3) if len(shared.classes) > 2 else None:
        listing = ", ".join(f"{a} with {b} ({count:,})" for (a, b), count in worst.items())
        facts.append(f"Most conflicts at eps {radius(last.eps)}: {listing}.")

    verdict = []
    if last.conflicts:
        exact = f"On these rows, the best is wrong on at most {percent(last.achievable_loss)}."
        if last.loss >= last.achievable_loss:
            exact = "On these rows, the best classifier attains that floor."
        verdict.append(
            f"{exact} With {confidence} confidence, every classifier is wrong under attack on at "
            f"least {percent(last.lower_bound)} of the population that they were drawn from."
        )
    if priced and last.conflicts:
        tight = len(shared.classes) == 2 and last.complete
        verdict.append(
            f"Under attack, no classifier has a mean cross-entropy below {rows[-1][-1]} nats on "
            f"these rows. {'The best one attains that' if tight else 'Perhaps none attains that'}."
        )
    verdict.append(
        "This error counts against each row's own label, while `measure` counts against the true "
        "label of the perturbed row. The two agree when true labels never change within eps."
    )
    if unsure := [f for f in curve if f.undecided]:
        verdict.append(
            f"At eps {radius(unsure[-1].eps)}, whether two rows can meet stayed undecided for "
            f"{unsure[-1].undecided:,} pairs. They count as conflicts for the achievable figure "
            "alone, so both bounds hold."
        )
    elif loose := [f for f in curve if not f.complete and f.loss < f.achievable_loss]:
        verdict.append(
            f"From eps {radius(loose[0].eps)}, there were too many conflicts to keep them all. The "
            "counts are exact and the bounds hold, but they may be loose."
        )
    pairs = [
        [
            (format_row_caption(shared.data, n, shared.labels[n]), row)
            for n, row in zip(numbers, stored, strict=True)
        ]
        for numbers, stored in zip(last.example_pairs, last.examples, strict=True)
    ]
    gallery = Gallery(f"Conflicting pairs at eps {radius(last.eps)}", shared.data, pairs)
    return Summary(_answer(last), facts, headers, rows, verdict, [gallery])


def _answer(last: Floor) -> str:
    opening, rows = (
        supposing(last.threat, last.data, last.eps),
        f"these {len(last.facts.labels):,} rows",
    )
    if not last.conflicts:
        can = "are proved to" if last.undecided else "can"
        return (
            f"{opening}, no two of {rows} with different labels {can} "
            "become the same, so they rule out no target for robustness. More rows might; run "
            "`ceiling` to see what a classifier can reach."
        )
    return (
        f"{opening}, every classifier is wrong on at least {percent(last.loss)} of {rows}"
        f"{WEIGHED * last.settings.balanced}, since rows with different labels can be made the "
        "same. To aim lower, narrow the threat or mend those rows, which --certificate lists."
    )


def _class_facts(shared: FloorFacts) -> list[str]:
    classes = f"Classes: {len(shared.classes):,}."
    if shared.closest_pair is None:
        return [f"{classes} Fixed features or missing cells keep them apart at any eps."]
    rows = "rows {} and {}, counting from 0".format(*shared.closest_pair)
    if shared.duplicate_count:
        count = f"{shared.duplicate_count:,}"
        return [f"{classes} Pairs of equal rows with different labels: {count}, such as {rows}."]
    return [f"{classes} They first conflict at eps {radius(shared.separation)} ({rows})."]
