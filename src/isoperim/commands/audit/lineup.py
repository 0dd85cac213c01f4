"""Models are audited in turn, on the same rows, and share the data's limits."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from isoperim.commands.audit.audited_data import AuditedData
from isoperim.commands.audit.audited_model import AuditedModel
from isoperim.commands.audit.batches import Batches
from isoperim.commands.audit.connecting import Connector
from isoperim.commands.audit.example_files import ExampleFolder, checked_folder, folder_name
from isoperim.commands.audit.limits import Limits
from isoperim.commands.audit.result import Audit, AuditCurve, Evidence
from isoperim.commands.inputs import Arguments
from isoperim.support.errors import InputError
from isoperim.support.interrupts import salvaging
from isoperim.support.text import option, quoted


def audits_of(models: Mapping[str, Any], given: Arguments) -> list[Audit | AuditCurve]:
    """A lone model has the name "". After Ctrl-C, the last models may have no result."""
    connector, path = Connector(given), given["examples"]
    path = None if path is None else checked_folder(path, given["data"], given["test"])
    with ExitStack() as in_use:
        adapters, checked = {}, {}
        for name, model in models.items():
            with _blaming(name):
                adapters[name] = connector.adapter(model)
        for name, adapter in adapters.items():  # A fault in the last must not wait for the attacks.
            with _blaming(name):
                in_use.enter_context(adapter.in_use())
                checked[name] = connector.connected(adapter)
        views = [own.audited_data for own in checked.values()]
        _check_one_threat(views)
        limits = _shared_limits(views, bool(given["limits"]) and given["source"] is None)
        found = _attacked(checked, limits, path, given)
    curves = [(own, own.errors.risk_at(views[0].radii)) for own in found if own.errors]
    if len(found) < len(models) or found[0].settings.planned_rows:
        return Limits(views[0], wanted=False).beside(curves)
    audits: dict[int, Audit | AuditCurve] = {}
    for shared in dict.fromkeys(limits):
        places = [n for n, own in enumerate(limits) if own is shared]
        audits.update(zip(places, shared.beside([curves[n] for n in places]), strict=True))
    return [audits[n] for n in range(len(found))]


def _attacked(
    checked: Mapping[str, AuditedModel], limits: list[Limits], path: Path | None, given: Arguments
) -> list[Evidence]:
    """Only whole audits can be compared, so a partial one counts only if it is the first."""
    found: list[Evidence] = []
    for (name, model), own in zip(checked.items(), limits, strict=True):
        data, folder = model.audited_data, None
        if path:
            place = path / f"{len(found) + 1}-{folder_name(name)}" if name else path
            folder = ExampleFolder(place, data.profile, data.files)
        if found:
            salvaging.set()
        try:
            with _blaming(name):
                examiner = model.examiner(
                    given["target"], bool(given["minimal"]), bool(given["prove"])
                )
                evidence = Batches(model, examiner, own.conflicts, folder).evidence()
        except KeyboardInterrupt:
            if not found:
                raise
            break
        if evidence.settings.planned_rows:
            return found or [evidence]
        found.append(evidence)
    return found


def _shared_limits(views: list[AuditedData], wanted: bool) -> list[Limits]:
    """Models that see other columns, or images of another size, have other limits."""
    limits: list[Limits] = []
    for view in views:
        known = next((own for own in limits if own.data.same_as(view)), None)
        limits.append(known or Limits(view, wanted and view.labels is not None))
    return limits


def _check_one_threat(views: list[AuditedData]) -> None:
    """A category does not move as a number does, and each model says which columns are which."""
    categories, numbers = set[str](), set[str]()
    for data in (view.profile for view in views):
        for place, name in enumerate(data.columns or ()):
            (categories if place in data.named_categories else numbers).add(name)
    if disputed := sorted(categories & numbers):
        raise InputError(
            f"Only some of the models take {quoted(disputed)} as categories, so they would face "
            f"different attackers. Name those columns in {option('categorical')}."
        )


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if name:
            error.args = (f"For the model {quoted([name])}: {error.args[0]}", *error.args[1:])
        raise
