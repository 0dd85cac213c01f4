"""Several models' audits, in words and one table."""

from collections.abc import Iterator
from dataclasses import replace

from isoperim.commands.audit.comparison import Comparison, Difference
from isoperim.commands.audit.result import Audit
from isoperim.report import audit, audit_examples, audit_limits
from isoperim.report.audit_facts import limit_facts, model_facts
from isoperim.report.data import data_facts, radius
from isoperim.report.summary import Summary, percent
from isoperim.support.text import listed


def summarise(result: Comparison) -> Summary:
    lasts, widest = (
        {name: own.results[-1] for name, own in result.items()},
        result.widest.results[-1],
    )
    confidence = f"{100 * result.settings.confidence:g}%"
    lines = [line for n in range(len(result.widest.results)) for line in _lines(result, n)]
    headers = ["eps", "model", "error: no attack", "under attack"]
    headers += [f"points above the first: ({confidence} interval)", "avoidable: at least"]
    shown = [n for n in range(len(headers)) if any(line[n] for line in lines)]
    facts = [*data_facts(result, result.settings.metric), *limit_facts(widest)]
    verdict = [
        _pairing(result),
        *audit_limits.paragraphs(widest, lasts)[:2],
        *audit_limits.assumptions(widest),
    ]
    if any(own.floor is not widest.floor for own in lasts.values()):
        name = next(name for name, own in lasts.items() if own is widest)
        verdict.append(
            "The models read the data in different ways, so each has limits of its own. The floor "
            f"and the trained classifier here are those for {name}."
        )
    warnings = [f"{name}: {text}" for name, own in lasts.items() for text in audit.warnings(own)]
    if missing := result.asked[len(result) :]:
        warnings.insert(
            0, f"Partial: the audit was interrupted before it finished {listed(missing)}."
        )
    galleries, listings = [], []
    for name, own in lasts.items():
        facts.append(f"{name}: {' '.join(model_facts(own))}")
        galleries += [
            replace(one, title=f"{name}: {one.title}") for one in audit_examples.pictured(own)
        ]
        tables = *audit.by_class(own), *audit_examples.changed_cells(own)
        listings += [replace(one, title=f"{name}: {one.title}") for one in tables]
    return Summary(
        _answer(result, lasts),
        facts,
        [headers[n] for n in shown],
        [[line[n] for n in shown] for line in lines],
        verdict,
        [*galleries, *audit_examples.behind_limits(widest)],
        listings,
        warnings,
    )


def _answer(result: Comparison, lasts: dict[str, Audit]) -> str:
    best, *others = sorted(lasts, key=lambda name: lasts[name].found_risk)
    text = audit.finding(lasts[best], best)
    if others:
        gap = result.difference(others[0], best)
        low, high = (f"{100 * end:.1f}" for end in gap.interval)
        ends = f"{100 * result.settings.confidence:g}% interval {low} to {high}"
        rival = f"{others[0]}{', the next best,' * (len(others) > 1)}"
        if gap.interval[0] <= 0:
            text += f"; these rows do not tell it apart from {rival.rstrip(',')} ({ends} points)"
        else:
            proved = gap.proved_interval is not None and gap.proved_interval[0] > 0
            how = "does" if proved else "does, under this attack,"
            text += f"; {rival} {how} {100 * gap.adversarial_risk:.1f} points worse ({ends})"
    if result.partial:
        return f"{text}. The audit was interrupted, so let it finish before you decide."
    step = audit.next_step(lasts[best])
    return f"{text}. For {best}: {step[0].lower()}{step[1:]}"


def _lines(result: Comparison, place: int) -> Iterator[list[str]]:
    """The models at one eps, and then the limits."""
    widest = result.widest.results[place]
    eps, first = radius(widest.eps), result.names[0]
    for name, own in result.items():
        one = own.results[place]
        gap = "" if name == first else _points(result.difference(name, first, one.eps))
        avoidable = "" if one.avoidable is None else percent(one.avoidable)
        yield [eps, name, percent(one.risk) * one.settings.labelled, _bracket(one), gap, avoidable]
    if ceiling := widest.ceiling:
        most = f"at most {percent(ceiling.adversarial_risk)}"
        yield [eps, "(trained here)", percent(ceiling.risk), most, "", ""]
    if widest.floor:
        yield [eps, "(any classifier)", "", f"at least {percent(widest.floor.loss)}", "", ""]


def _bracket(one: Audit) -> str:
    least = percent(one.adversarial_risk)
    if one.exact:
        return f"exactly {least}"
    if one.certified_risk in (None, 1):
        return f"at least {least}"
    return f"{least} to {percent(one.certified_risk or 0)}"


def _points(gap: Difference) -> str:
    shares = gap.adversarial_risk, *gap.interval
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * share for share in shares))


def _pairing(result: Comparison) -> str:
    text = (
        "All models face the same rows, so each interval is paired: it rests on the rows where "
        "just one of the two fails. Each holds on its own."
    )
    if all(one.exact for own in result.values() for one in own.results):
        return text
    return (
        f"{text} Differences are between what the attacks found, so a stronger attack could change "
        "the order of models whose figures are not exact."
    )
