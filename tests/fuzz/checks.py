"""Run isoperim on a case, and compare what it reports with the oracle."""

import traceback
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import isoperim
from fuzz.cases import UnsupportedKeywordError, generate_case
from fuzz.oracle import find_counterexamples, predict_points

AUDIT_EFFORT = 0.1  # Enough to prove these models, and it shortens the query attacks.
COST_TOLERANCE = 1e-9  # Relative rounding error of a cost.
DISTANCE_TOLERANCE = 1e-4  # Relative accuracy of `distances`, according to docs/audit.md.


@dataclass
class Outcome:
    kind: str
    seed: int
    status: str = "certified"  # Or "opaque", "refused", "skipped" or "crashed".
    reason: str | None = None  # Why there is no certificate, or none for some rows.
    certified_row_count: int = 0  # Rows with a positive certified distance.
    undecided_row_count: int = 0
    point_count: int = 0
    failures: dict = field(default_factory=dict)  # From the type of failure to its details.


def run_audit(case):
    """The case as the user sees it, and the result of `audit` on it."""
    keywords = case.threat.keywords | {
        "threshold": case.threshold,
        "limits": case.limits,
        "effort": AUDIT_EFFORT,
    }
    data = case.schema.encode_rows(case.rows)
    if case.schema.container != "csv":
        return case, isoperim.audit(case.fitted.model, data, case.labels, **keywords)
    with TemporaryDirectory() as directory:
        path = Path(directory, "rows.csv")
        data.assign(label=case.labels).to_csv(path, index=False)
        rows = case.schema.decode_rows(pd.read_csv(path, float_precision="round_trip"))
        return replace(case, rows=rows), isoperim.audit(case.fitted.model, path, **keywords)


def check_certificates(case, certified_distances, certified_risk, outcome):
    points, costs, outcome.point_count = find_counterexamples(case, certified_distances)
    outcome.certified_row_count = int((certified_distances > 0).sum())
    is_vulnerable = costs <= case.threat.eps
    # The rows counted as certified have the largest distances. Ties are resolved in their favour.
    certified_count = round((1 - certified_risk) * len(costs))
    certified_indices = np.lexsort((is_vulnerable, -certified_distances))[:certified_count]
    is_false = costs < certified_distances * (1 - COST_TOLERANCE)
    is_false[certified_indices] |= is_vulnerable[certified_indices]
    if is_false.any():
        index = is_false.argmax()
        outcome.failures["false certificate"] = (
            f"{is_false.sum()} rows. Row {index}, {case.rows[index].tolist()}, has certified "
            f"distance {certified_distances[index]}, but {points[index].tolist()} is "
            f"misclassified at cost {costs[index]}."
        )


def check_risk(case, risk, outcome):
    expected = np.mean(predict_points(case, case.rows) != case.labels)
    if not np.isclose(risk, expected):
        outcome.failures["wrong risk"] = f"risk={risk}, expected {expected}."


def check_examples(case, result, outcome):
    """Each example must be allowed, at its reported distance, and misclassified."""
    examples = case.schema.decode_rows(result.adversarial_examples)
    indices = np.flatnonzero(np.isfinite(result.distances) & (result.distances > 0))
    is_misclassified = predict_points(case, examples) != case.labels
    for index in indices:
        example, distance = examples[[index]], result.distances[index]
        cost = case.threat.compute_costs(case.rows[index], example)[0]
        details = (
            f"Row {index}, {case.rows[index].tolist()}, has example {example[0].tolist()} "
            f"with distance {distance} and cost {cost}."
        )
        if cost > distance * (1 + DISTANCE_TOLERANCE):
            outcome.failures.setdefault("disallowed example", details)
        # BLAS rounds by batch size, so an example on the boundary is also predicted alone.
        elif not is_misclassified[index] and predict_points(case, example) == case.labels[index]:
            outcome.failures.setdefault("correctly classified example", details)


def check_audit(case, result, outcome):
    check_risk(case, result.risk, outcome)
    check_examples(case, result, outcome)
    outcome.reason = result.settings.unproved
    if "contradicts" in (outcome.reason or ""):
        outcome.failures["revoked certificate"] = outcome.reason
    if result.certified_risk is None:
        outcome.status = "opaque"
        return
    check_certificates(case, result.certified_distances, result.certified_risk, outcome)
    gap = result.certified_risk - result.adversarial_risk
    outcome.undecided_row_count = round(max(gap, 0) * len(case.rows))
    if gap < -1e-12:
        outcome.failures["inverted bounds"] = (
            f"adversarial_risk={result.adversarial_risk} > certified_risk={result.certified_risk}."
        )


def check_case(outcome):
    case = generate_case(outcome.kind, outcome.seed)
    if (ceiling := case.fitted.ceiling_result) is None:
        check_audit(*run_audit(case), outcome)
    else:
        check_risk(case, ceiling.risk, outcome)
        check_certificates(case, ceiling.certified_distances, ceiling.adversarial_risk, outcome)


def run_case(kind, seed):
    """The `Outcome` of one case. Any exception but `InputError` is recorded as a failure."""
    outcome = Outcome(kind, seed)
    try:
        with warnings.catch_warnings(action="ignore"):
            check_case(outcome)
    except UnsupportedKeywordError as error:
        outcome.status, outcome.reason = "skipped", f"unsupported keywords: {error}"
    except isoperim.InputError as error:
        outcome.status, outcome.reason = "refused", str(error)
    except Exception:
        outcome.status, outcome.failures["exception"] = "crashed", traceback.format_exc()
    return outcome
