"""An audit's model beside the data's limits, in words."""

import math
from collections.abc import Mapping, Sequence

from isoperim.commands.audit.result import Audit
from isoperim.report.data import radius
from isoperim.report.summary import Listing, percent

MOSTLY = 0.8
"""With so much of its figure forced by the labels, the model is not the thing to mend."""


def next_step(last: Audit) -> str:
    """What is unavoidable, what is avoidable, and what to do about it."""
    forced = "None of that is shown to be unavoidable"
    if last.floor and last.floor.loss:
        sampled = last.evidence.limit_rows is not None
        where = f" on a sample of {len(last.limit_rows):,} rows" * sampled
        forced = f"At least {percent(last.floor.loss)} is unavoidable{where}"
    points, ceiling = math.floor(1000 * (last.avoidable or 0)) / 10, last.ceiling
    if points and ceiling:
        gain = f"{forced}, and at least {points:g} points are avoidable"
        if not ceiling.beats_guessing:
            return (
                f"{gain}, if only by always answering the commonest label: see whether `ceiling` "
                "trains a better classifier, or narrow the threat."
            )
        cost = 100 * (last.clean_cost or 0)
        price = f", at {cost:.1f} points more error with no attack" * (cost >= 0.05)
        return f"{gain}{price}: run `ceiling` to get a classifier that avoids them."
    if (last.explained_by_labels or 0) >= MOSTLY:
        return f"{forced}, so narrow the threat, or mend the conflicting labels that `floor` lists."
    if ceiling:
        return f"{forced}; to learn whether any is avoidable, run `ceiling`, which tries harder."
    if last.floor:
        return f"{forced}; to learn how much is avoidable, run `ceiling` on more rows."
    return "To learn how much of that is avoidable, run `floor` and `ceiling` on labelled rows."


def paragraphs(last: Audit, models: Mapping[str, Audit]) -> list[str]:
    """`models` holds every audited model's result at the same eps, by name."""
    parts = _floor(last), _ceiling(last, models), _geometry(last)
    return [" ".join(sentences) for sentences in parts if sentences]


def _floor(last: Audit) -> list[str]:
    sentences, sampled = [], last.evidence.limit_rows is not None
    rows = f"a sample of {len(last.limit_rows):,} rows" if sampled else "these rows"
    if last.floor and last.floor.conflicts:
        sentences.append(
            "Unavoidable: an attacker can make rows with different labels the same, so every "
            f"classifier is wrong on at least {percent(last.floor.loss)} of {rows}."
        )
    elif last.floor:
        sentences.append(f"Unavoidable: nothing that {rows} can show, as no two of them conflict.")
    if last.full_floor and last.full_floor.conflicts:
        count, loss = len(last.full_floor.facts.labels), percent(last.full_floor.loss)
        sentences.append(
            f"On all {count:,} rows, and not only the sample, that is at least {loss}."
        )
    return sentences


def _ceiling(last: Audit, models: Mapping[str, Audit]) -> list[str]:
    if not (ceiling := last.ceiling):
        return []
    who = f"a briefly trained classifier ({ceiling.description})"
    if ceiling.method == "constant":
        who = "always answering the commonest label"
    sentence = (
        f"{who} is provably wrong on at most {percent(ceiling.adversarial_risk)} under attack, and "
        f"on {percent(ceiling.risk)} without."
    )
    certified_risks = {
        name: risk for name, model in models.items() if (risk := model.certified_risk) is not None
    }
    best_name = min(certified_risks, key=certified_risks.__getitem__, default=None)
    if best_name is not None and certified_risks[best_name] < ceiling.adversarial_risk:
        sentence = (
            f"{best_name} is provably wrong on at most {percent(certified_risks[best_name])} under "
            f"attack, whereas {sentence}"
        )
    elif last.floor and ceiling.adversarial_risk < last.floor.loss * (1 - 1e-12):
        sentence += (
            f" That is on {len(ceiling.held_out):,} held-out rows only, so the ceiling is raised "
            "to the floor."
        )
    return [
        f"Reachable: {sentence} Avoidable is that classifier's lead over a model, row by row, with "
        f"{100 * last.settings.confidence:g}% confidence."
    ]


def _geometry(last: Audit) -> list[str]:
    if not last.measure or (share := last.explained_by_geometry) is None:
        return []
    found = (
        "High dimensions can put most rows near an error, however few the errors are. Here, a set "
        f"of errors as large as the model's exists that an attack grows to at most "
        f"{percent(last.measure.upper_bound)}"
    )
    if share == 1:
        return [f"{found}, so that may account for all of the model's rise under attack."]
    sentences = [
        f"{found}, so that accounts for at most {math.ceil(100 * share)}% of the model's rise."
    ]
    forced = max(one.loss if one else 0 for one in (last.floor, last.full_floor))
    if last.interval()[0] <= max(last.measure.upper_bound, forced):
        sentences.append("The confidence bounds overlap, so the model's own part is uncertain.")
    return sentences


def assumptions(last: Audit) -> list[str]:
    text = "The limits assume that true labels do not change within eps"
    if last.floor and last.floor.conflicts:
        text += ", though the conflicts show that some do"
    text += ", and that no model was trained on the audited rows."
    return [text] * bool(last.measure or last.floor)


def listings(curve: Sequence[Audit]) -> list[Listing]:
    if not (ceiling := curve[-1].ceiling):
        return _forced(curve)
    lines = [
        [radius(one.eps), *map(percent, (*one.compared, own.risk, own.adversarial_risk))]
        for one in curve
        if (own := one.ceiling) and one.compared
    ]
    headers = ["model: no attack", "under attack: at least", "trained: no attack"]
    title = (
        f"The model beside the trained classifier, on {len(ceiling.held_out):,} rows where the "
        f"commonest label errs on {percent(ceiling.guessing_risk)}"
    )
    return [Listing(title, ["eps", *headers, "under attack: at most"], [lines]), *_forced(curve)]


def _forced(curve: Sequence[Audit]) -> list[Listing]:
    confidence, lines = f"{100 * curve[0].settings.confidence:g}%", []
    for one in curve:
        shares = {}
        if one.floor:
            shares["by conflicting labels: at least"] = one.floor.loss
            shares[f"population, {confidence}: at least"] = one.floor.lower_bound
        if one.full_floor:
            shares["on all rows: at least"] = one.full_floor.loss
        if one.measure:
            shares[f"by the rows' spread: at most ({confidence})"] = one.measure.upper_bound
            shares["its estimate"] = one.measure.adversarial_risk
        lines.append([radius(one.eps), *map(percent, shares.values())])
    return [Listing("Error under attack that the data forces", ["eps", *shares], [lines])] * bool(
        shares
    )
