"""Saved results: a NumPy `.npz` archive of plain arrays, and a JSON header that has a version.

The header lists records, each a type from `TYPES` with its fields, and the result is the last.
"""

import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from isoperim.commands.result import DataResult
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError
from isoperim.support.extras import is_instance
from isoperim.support.files import atomic_write
from isoperim.threat.model import ThreatModel

FORMAT = "isoperim measure"
"""The name of every version, so that an older release asks for an upgrade."""
VERSION = 6
_HOMES = {
    "commands.audit.comparison": "Comparison",
    "commands.audit.result": "Audit AuditCurve AuditSettings Evidence Exhibit SearchOutcome",
    "commands.ceiling.classifier": "RobustClassifier",
    "commands.ceiling.cores": "Fitted Layers Planes Rules",
    "commands.ceiling.result": "Ceiling CeilingCurve CeilingFacts CeilingSettings",
    "commands.floor.certificate": "Certificate",
    "commands.floor.cross_entropy": "CrossEntropy",
    "commands.floor.result": "Floor FloorCurve FloorFacts FloorSettings",
    "commands.measure.result": "Curve Measurement MeasureSettings",
    "commands.measure.scorer": "Scorer",
    "commands.measure.witnesses.additive": "Additive",
    "commands.measure.witnesses.balls": "Balls",
    "commands.measure.witnesses.boxes": "Boxes",
    "commands.measure.witnesses.caps": "Cap",
    "commands.measure.witnesses.halfspace": "Halfspace",
    "commands.measure.witnesses.quadric": "Quadric",
    "commands.measure.witnesses.trees": "Tree",
    "commands.poison.questions": "BadEvent",
    "commands.poison.result": "EventAttack Poisoning PoisonSettings Trial",
    "commands.poison.retraining": "Work",
    "commands.profile": "DataProfile Move",
    "models.batches": "Axes Frame Sparse WithDummies",
    "models.front": "Front",
    "support.binomial": "Sampling",
    "threat.encoding": "Encoding",
    "threat.model": "ThreatModel",
}
TYPES = {name: module for module, names in _HOMES.items() for name in names.split()}
"""The only types that a file can name. Changing one's name or fields takes a new version."""
SCALARS = {name: f"pandas:{name}" for name in ("Timestamp", "Timedelta", "Period", "Interval")}
"""What rebuilds a category or a column's name that JSON has no type for."""
SCALARS |= {name: f"datetime:{name}.fromisoformat" for name in ("date", "time", "datetime")}
SCALARS |= {"Decimal": "decimal:Decimal", "datetime64": "numpy:datetime64"}


def save(result: object, path: str | os.PathLike[str]) -> None:
    records: list[dict[str, Any]] = []
    arrays: dict[str, Array] = {}
    stored: dict[int, tuple[Any, Any]] = {}  # Results share parts, which are stored once.

    def plain(value: Any, name: str) -> Any:
        if isinstance(value, tuple | list):
            return [plain(part, name) for part in value]
        if isinstance(value, Mapping):
            return {"pairs": plain(list(value.items()), name)}
        if is_instance(value, "pandas", "Categorical"):
            return {"categories": plain([value.codes, list(value.categories), value.ordered], name)}
        if isinstance(value, np.ndarray) or is_dataclass(value):
            if id(value) not in stored:
                stored[id(value)] = value, entry(value, name)
            return stored[id(value)][1]
        if (kind := type(value).__name__) in SCALARS:
            parts = [value.left, value.right, value.closed] if kind == "Interval" else [str(value)]
            return {"scalar": kind, "parts": plain(parts, name)}
        value = value.item() if isinstance(value, np.generic) else value
        return value if isinstance(value, str | int | float | None) else str(value)

    def entry(value: Any, name: str) -> Any:
        if is_dataclass(value):
            own = {f.name: plain(getattr(value, f.name), f.name) for f in fields(value)}
            records.append({"type": type(value).__name__, "fields": own})
            return {"record": len(records) - 1}
        if value.dtype == object:
            return {"objects": plain(value.tolist(), name)}
        arrays[key := f"{len(arrays)}-{name}"] = value
        return {"array": key}

    plain(result, "")
    header = json.dumps({"format": FORMAT, "version": VERSION, "records": records})
    with atomic_write(path) as stream:
        np.savez(stream, header=header.encode(), **arrays)  # type: ignore[arg-type]


def load(path: str | os.PathLike[str]) -> Any:
    """Open a result that `save` or `--save` wrote, in this release or an earlier one.

    Parameters
    ----------
    path : str or path
        The file. Nothing in it is ever run.

    Returns
    -------
    result
        What was saved: a `Measurement`, `Floor`, `Ceiling` or `Audit`, a curve of them, a
        `Poisoning`, or the classifier of a ceiling.
    """
    try:
        with Path(path).expanduser().open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            # Saved results are not compressed, so nothing can unpack to more than the file's size.
            if any(entry.compress_type for entry in zipfile.ZipFile(stream).infolist()):
                raise ValueError("it is compressed")
            header = json.loads(archive["header"].item())
            if header["format"] != FORMAT:
                raise ValueError("it has another format")
            if header["version"] > VERSION:
                raise InputError(
                    f"{path} has format version {header['version']}, and this isoperim reads up "
                    f"to {VERSION}. Upgrade isoperim."
                )
            if header["version"] == 1:
                from isoperim.commands.storage_v1 import rebuild

                return rebuild(header, archive)
            return _rebuild(header, {name: archive[name] for name in archive})
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except Exception as error:  # A damaged file can make any constructor raise anything.
        raise InputError(
            f"{path} is not a whole saved result ({error}). Give a file from save() or --save."
        ) from error


def _rebuild(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> object:
    built: list[Any] = []

    def value(plain: Any) -> Any:
        match plain:
            case list():
                return tuple(map(value, plain))
            case {"record": number}:
                return built[number]
            case {"array": key}:
                return arrays[key]
            case {"objects": cells}:
                return np.fromiter(value(cells), object)
            case {"pairs": pairs}:
                return dict(value(pairs))
            case {"scalar": kind, "parts": parts}:
                return resolve_name(SCALARS[kind])(*value(parts))
            case {"categories": parts}:
                return resolve_name("pandas:Categorical.from_codes")(*value(parts))
        return plain

    for record in header["records"]:
        kind = resolve_name(f"isoperim.{TYPES[record['type']]}:{record['type']}")
        given = {name: value(plain) for name, plain in record["fields"].items()}
        # Earlier versions have fewer fields. Their defaults say what those meant, but for these.
        if header["version"] == 2 and kind is ThreatModel:
            given |= {"whole": False, "one_hot": False}
        built.append(kind(**given))
    if not (isinstance(built[-1], DataResult) or record["type"] == "RobustClassifier"):
        raise ValueError("it holds no result")
    return built[-1]
