"""Scoring witnesses on the held-out rows: the one place where those rows are used."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from isoperim.commands.measure.calibration import threshold, upper_bound
from isoperim.commands.measure.result import Measurement, MeasureSettings
from isoperim.commands.measure.scorer import Scorer
from isoperim.commands.measure.witnesses.base import Witness
from isoperim.commands.profile import DataProfile
from isoperim.data.splits import Split
from isoperim.data.streams import Stream, gather, visit
from isoperim.support.arrays import Array, Floats, Indices, spread
from isoperim.support.cluster import on_cluster
from isoperim.support.text import cell_text
from isoperim.support.threads import block_rows
from isoperim.threat.encoding import Encoding
from isoperim.threat.model import ThreatModel

EXAMPLES, MOST_LABELS = 12, 100
IMPORTANCE_ROWS = 256


class _Cut(NamedTuple):
    """Where a threshold falls among the held-out scores, and the rows to look at round it."""

    threshold: float
    inside: int
    reached: int
    upper_bound: float
    shown: Indices
    near: Indices


@dataclass(frozen=True, eq=False)
class HeldOut:
    split: Split
    encoding: Encoding
    data: DataProfile
    settings: MeasureSettings
    threat: ThreatModel
    uncertainty: Floats | None

    def measure(
        self, cells: list[tuple[float, float]], chosen: list[tuple[str, Witness]], client: Any
    ) -> tuple[Measurement, ...]:
        """Measure the witness chosen for each (risk, eps), on a cluster if there is a client."""
        witnesses = list(dict.fromkeys(witness for _, witness in chosen))
        scores = dict(zip(witnesses, self._scores(witnesses, client), strict=True))
        error = (1 - self.settings.confidence) / (len(cells) if self.settings.simultaneous else 1)
        cuts = [
            self._cut(scores[w], *cell, error) for cell, (_, w) in zip(cells, chosen, strict=True)
        ]
        wanted = np.unique(np.concatenate([rows for cut in cuts for rows in (cut.shown, cut.near)]))
        stored = gather(self.split.source.rows, wanted)

        results, doubts = [], self.uncertainty
        for (risk, eps), (method, witness), cut in zip(cells, chosen, cuts, strict=True):
            near = self.encoding.points(stored[wanted.searchsorted(cut.near)])
            importance = np.abs(witness.slopes(near)).mean(axis=0)
            region = scores[witness] <= cut.threshold
            results.append(
                Measurement(
                    eps=eps,
                    requested_risk=risk,
                    risk=cut.inside / len(region),
                    adversarial_risk=cut.reached / len(region),
                    upper_bound=max(cut.reached / len(region), cut.upper_bound),
                    method=method,
                    threshold=cut.threshold,
                    uncertainty=None if doubts is None else float(doubts[region].mean()),
                    witness=Scorer(witness, self.encoding, self.data),
                    scores=scores[witness],
                    held_out=self.split.held_out,
                    importance=importance / (importance.sum() or 1),
                    example_rows=cut.shown,
                    examples=stored[wanted.searchsorted(cut.shown)],
                    settings=self.settings,
                    threat=self.threat,
                    region_labels=self._labels_of(self.split.held_out[region]),
                )
            )
        return _never_decreasing(results)

    def _labels_of(self, numbers: Indices) -> dict[str, float]:
        if (labels := self.split.source.labels) is None:
            return {}
        counts = Counter(map(cell_text, labels[numbers].tolist()))
        return {label: count / len(numbers) for label, count in counts.most_common(MOST_LABELS)}

    def _scores(self, witnesses: list[Witness], client: Any) -> Floats:
        rows, numbers = self.split.source.rows, self.split.held_out
        work = partial(_block_scores, self.encoding, witnesses)
        if client is None:
            scored = visit(rows, work, "scoring", numbers)
        else:
            near = rows.on_workers() if isinstance(rows, Stream) and rows.on_workers else rows
            scored = visit(near, work, "scoring", numbers, partial(on_cluster, client))
        return np.hstack(list(scored))

    def _cut(self, scores: Floats, risk: float, eps: float, error: float) -> _Cut:
        order = np.argsort(scores, kind="stable")
        ordered = scores[order]
        radius = self.encoding.radius(eps)
        numbers = self.split.held_out[order]
        limit = threshold(ordered, risk)
        margin = self.encoding.margin(eps) + 1e-13 * abs(limit)
        limit += margin
        inside, reached = map(int, ordered.searchsorted([limit, limit + radius], "right"))
        shown = [_spread(part, EXAMPLES) for part in (numbers[:inside], numbers[inside:reached])]
        count = min(IMPORTANCE_ROWS, block_rows(self.split.source.rows.shape[1]))
        near = _spread(numbers[inside // 2 : reached], count)
        bound = upper_bound(ordered, radius + margin, risk, error, self.split.sampling)
        return _Cut(limit, inside, reached, bound, np.concatenate(shown), near)


def _block_scores(encoding: Encoding, witnesses: list[Witness], block: Array) -> Floats:
    points = encoding.points(block)
    return np.array([witness.block_scores(points) for witness in witnesses]) / encoding.unit


def _spread(numbers: Indices, most: int) -> Indices:
    return numbers[spread(len(numbers), most)]


def _never_decreasing(results: list[Measurement]) -> tuple[Measurement, ...]:
    """Raise any figure that noise put below that of a smaller eps or risk.

    A raised "at most" is still true. Lowering one would let held-out rows choose the witness.
    """

    def raised(result: Measurement) -> Measurement:
        easier = [
            r for r in results if r.eps <= result.eps and r.requested_risk <= result.requested_risk
        ]
        return replace(
            result,
            adversarial_risk=max(r.adversarial_risk for r in easier),
            upper_bound=max(r.upper_bound for r in easier),
        )

    return tuple(map(raised, results))
