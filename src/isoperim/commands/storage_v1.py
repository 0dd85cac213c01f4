"""Saved results of format version 1, which only `measure` wrote."""

from collections.abc import Mapping
from typing import Any

from isoperim.commands.measure.result import Curve, Measurement, MeasureSettings
from isoperim.commands.measure.scorer import Scorer
from isoperim.commands.measure.witnesses.methods import METHODS
from isoperim.commands.profile import DataProfile
from isoperim.support.arrays import Array
from isoperim.threat.encoding import Encoding
from isoperim.threat.model import ThreatModel


def rebuild(header: Mapping[str, Any], archive: Mapping[str, Array]) -> Measurement | Curve:
    def arrays(prefix: str) -> dict[str, Any]:
        names = (name for name in archive if name.startswith(f"{prefix}/"))
        return {name.partition("/")[2]: archive[name] for name in names}

    given: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in header["data"].items()}
    given["categories"] = {int(place): tuple(v) for place, v in given["categories"].items()}
    settings, data = MeasureSettings(**header["settings"]), DataProfile(**given)
    encoding = Encoding(**header["encoding"], **arrays("encoding"))
    shared: Any = {"settings": settings, "threat": _threat(settings.metric, encoding, data)}
    results = []
    for number, plain in enumerate(header["results"]):
        function = METHODS[plain["method"]].witness(**arrays(f"witness{number}"))
        own: Any = arrays(f"result{number}") | {"witness": Scorer(function, encoding, data)}
        results.append(Measurement(**plain, **own, **shared))
    return Curve(tuple(results)) if header["curve"] else results[0]


def _threat(metric: str, encoding: Encoding, data: DataProfile) -> ThreatModel:
    """Budgets become a scale. Bounds, which `measure` ignores, were not kept."""
    scale, units = encoding.unit / encoding.factor, dict[str, Any]()
    if encoding.offset.any():
        units["normalized"] = -encoding.offset / scale, 1 / scale
    elif not encoding.whole_steps and (scale != (data.white or 1)).any():
        units["scale"] = scale
    if data.columns:
        units |= {"whole": False, "one_hot": False}  # Every column of a table moved freely.
    fixed, coded = (
        [data.columns[n] if data.columns else n for n in p]
        for p in (encoding.fixed, data.categories)
    )
    return ThreatModel(metric, fixed=fixed, categorical=coded, **units)
