"""`audit` attacks and proves, `compare` takes an attack's results, and both add data's limits."""

from __future__ import annotations  # Or help() spells ArrayLike out in full.

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from isoperim.commands.audit.audited_data import AuditedData
from isoperim.commands.audit.comparison import Comparison
from isoperim.commands.audit.limits import Limits
from isoperim.commands.audit.lineup import audits_of
from isoperim.commands.audit.result import Audit, AuditCurve, SearchOutcome
from isoperim.commands.inputs import with_recorded_threat
from isoperim.data.conversion import as_array
from isoperim.support import checks
from isoperim.support.arrays import Floats
from isoperim.support.docstrings import documented
from isoperim.support.errors import InputError
from isoperim.support.extras import is_instance
from isoperim.support.threads import serial_blas
from isoperim.theory.arguments import within
from isoperim.threat.model import ThreatModel


@documented
@serial_blas()
def audit(
    model: Any,
    data: Any,
    labels: Any = None,
    *,
    metric: str | None = None,
    eps: ArrayLike | None = None,
    test: Any = None,
    target: Any = None,
    source: Any = None,
    balanced: bool = False,
    threshold: float | None = None,
    classes: Iterable[Any] | None = None,
    sample: int | None = None,
    effort: float = 1.0,
    limits: bool = True,
    prove: bool = True,
    minimal: bool = True,
    preprocess: tuple[ArrayLike, ArrayLike] | None = None,
    examples: str | os.PathLike[str] | None = None,
    allow_pickle: bool = False,
    confidence: float = 0.95,
    seed: int = 0,
    threat: ThreatModel | str | os.PathLike[str] | None = None,
    scale: Any = None,
    budget: Any = None,
    fixed: Any = None,
    bounds: Any = None,
    normalized: Any = None,
    categorical: Any = None,
    whole: Any = None,
    increasing: Any = None,
    decreasing: Any = None,
    one_hot: Any = None,
    categories: Any = None,
    label: str | int | None = None,
    columns: Any = None,
    ignore: Any = None,
    groups: Any = None,
    verbatim: bool | None = None,
    resize: tuple[int, int] | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    show_rows: bool = False,
) -> Audit | AuditCurve | Comparison:
    """Find each row's smallest adversarial perturbation, and compare with the data's limits.

    Parameters
    ----------
    model : classifier, module, session, function or path, or a mapping from names to those
        A classifier of scikit-learn, XGBoost, LightGBM or CatBoost, a PyTorch module, an ONNX
        session, a function from a batch of rows to labels or scores, or a saved model's path.
        Or a result of `ceiling`, or its classifier. Or "hf:NAME", for an image classifier of
        transformers or timm on the Hugging Face hub, or in a folder.
    data : array, data frame, dataset or path
        Rows first. Of data with a test split, that split is audited. With no labels, the model's
        own answers stand in for them.
    target : label, optional
        A label to aim for, in a second search.
    source : label, optional
        Audit only the rows of this class. No limits stand beside one class.
    threshold : float, optional
        The model answers the second of its two classes from this probability up.
    classes : sequence or mapping, optional
        The data's label for each of the model's classes, where their names differ. Or a mapping
        from labels in the data to the model's classes.
    sample : int, optional
        Audit only this many rows, drawn at random.
    limits : bool, default True
        Whether to run `measure`, `floor` and a light `ceiling`.
    prove : bool, default True
        Whether to certify rows, if the model is linear, a sum of trees or a ReLU network.
    minimal : bool, default True
        Seek each row's nearest example. If False, stop at the first within eps, which is quicker.
    preprocess : (mean, std), optional
        Normalise pixels on [0, 1] inside the attacked function, for any model but a published one.
    examples : path, optional
        A new folder for the examples within eps: PNG files for 8-bit images, and a table.
    allow_pickle : bool, default False
        Trust a pickle, or every type in a `.skops` file. It may then run any code.

    Returns
    -------
    Audit or AuditCurve
        The model's adversarial and certified risk at each eps, its examples, and the limits.
    Comparison
        For a mapping: such a result for each name, and the differences between them.

    Raises
    ------
    KeyboardInterrupt
        After Ctrl-C. Its `partial_result` holds the finished rows, or None if there are none.

    Examples
    --------
    >>> rows, labels = [[-2.0], [-1.0], [1.0], [3.0]], [0, 0, 1, 0]
    >>> result = audit(lambda x: x[:, 0] > 0, rows, labels, metric="l2", eps=1.5)
    >>> result.risk, result.adversarial_risk, result.distances.round(2)
    (0.25, 0.75, array([2., 1., 1., 0.]))
    """
    given = with_recorded_threat(locals())
    models = _checked_names(model) if isinstance(model, Mapping) else {"": model}
    try:
        audits = audits_of(models, given)
    except KeyboardInterrupt as interrupt:
        vars(interrupt)["partial_result"] = None
        raise
    result = Comparison(tuple(models), tuple(audits)) if isinstance(model, Mapping) else audits[0]
    if result.partial:
        # Not a subclass: the interpreter exits with SIGINT's status only for this exact type.
        partial_interrupt = KeyboardInterrupt()
        vars(partial_interrupt)["partial_result"] = result
        raise partial_interrupt
    return result


@documented
@serial_blas()
def compare(
    data: Any,
    labels: Any = None,
    *,
    metric: str | None = None,
    eps: ArrayLike | None = None,
    distances: ArrayLike | os.PathLike[str] | None = None,
    risk: float | None = None,
    adversarial_risk: float | None = None,
    test: Any = None,
    balanced: bool = False,
    effort: float = 1.0,
    confidence: float = 0.95,
    seed: int = 0,
    threat: ThreatModel | str | os.PathLike[str] | None = None,
    scale: Any = None,
    budget: Any = None,
    fixed: Any = None,
    bounds: Any = None,
    normalized: Any = None,
    categorical: Any = None,
    whole: Any = None,
    increasing: Any = None,
    decreasing: Any = None,
    one_hot: Any = None,
    categories: Any = None,
    label: str | int | None = None,
    columns: Any = None,
    ignore: Any = None,
    groups: Any = None,
    verbatim: bool | None = None,
    resize: tuple[int, int] | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    show_rows: bool = False,
) -> Audit | AuditCurve:
    """The comparison of `audit`, for a model that you have attacked yourself.

    Parameters
    ----------
    distances : array or path, optional
        For each row, of the test split if there is one, the size of its smallest known
        perturbation: 0 if it is misclassified, and infinity or NaN if none was found.
    risk : float, optional
        Instead of distances, the model's error rate on those rows.
    adversarial_risk : float, optional
        With `risk`, its error rate under attack at the one `eps`.

    Returns
    -------
    Audit or AuditCurve
        Your figures, unverified, beside the data's limits. Without labels, there is no floor.
    """
    given = with_recorded_threat(locals())
    rates = (risk is not None, adversarial_risk is not None)
    if rates != (distances is None,) * 2:
        raise InputError(
            "Give distances= (--distances), or else both risk= (--risk) and adversarial_risk= "
            "(--adversarial-risk)."
        )
    if distances is None and (given["eps"] is None or np.size(given["eps"]) != 1):
        raise InputError("Two error rates belong to one radius. Give it as eps= (--eps).")
    audited = AuditedData(given)
    limits = Limits(audited)
    if distances is None:
        risk = checks.within("risk", risk, 0, 1)
        found = checks.within("adversarial_risk, which includes risk,", adversarial_risk, risk, 1)
        return limits.beside([(audited.evidence(risk), [found])])[0]
    lengths = _checked_distances(distances, len(audited.rows))
    errors = SearchOutcome(lengths, exact=lengths == 0, weights=audited.weights())
    evidence = audited.evidence(float(errors.risk_at(0)), errors=errors)
    return limits.beside([(evidence, errors.risk_at(audited.radii))])[0]


def _checked_names(models: Mapping[Any, Any]) -> dict[str, Any]:
    named = {str(name): model for name, model in models.items()}
    if not models or len(named) < len(models) or "" in named:
        raise InputError("Give at least one model, and each a name of its own.")
    if any(is_instance(own, "torch", "Tensor") for own in models.values()):
        raise InputError(
            "The model is a state dict, which cannot predict. Load it into its PyTorch module, "
            "and give the whole module."
        )
    return named


def _checked_distances(given: Any, count: int) -> Floats:
    try:
        if isinstance(given, str | os.PathLike):
            given = np.load(given) if os.fspath(given).endswith(".npy") else np.loadtxt(given)
        distances = as_array(given, "distances").astype(float)
    except (OSError, EOFError, TypeError, ValueError) as error:
        raise InputError(f"Cannot read the distances: {error}. Give one number a row.") from error
    if distances.shape not in ((count,), (count, 1)):
        raise InputError(
            f"There are {count:,} rows to audit, but the distances have shape {distances.shape}. "
            "Give one for each row, of the test split if there is one."
        )
    distances = np.where(np.isnan(distances), np.inf, distances).ravel()
    return within("distances", distances, 0, np.inf, "0 or more, with 0 for an error")
