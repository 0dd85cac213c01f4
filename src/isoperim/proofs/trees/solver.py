"""Asks the branch and bound about rows, and the model about what that finds."""

from dataclasses import dataclass, field

import numpy as np

from isoperim.models.attack_task import AttackTask
from isoperim.models.forests.ensemble import Ensemble
from isoperim.models.structure import Opaque
from isoperim.proofs.trees.branching import Answers, Desk, Model, Questions, search
from isoperim.proofs.trees.cells import TreeInputs, cut_up, find_leaves, locate_cells
from isoperim.proofs.trees.sums import compute_margins, sums_of
from isoperim.proofs.trees.validation import DISAGREES, TreeValidator
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.threads import blocks, parallel_map

SETTLING, CLOSING = 100_000_000, 10_000_000
"""Work for one row, in visits to leaves: at each eps, and then for the exact distance."""
ROWS_AT_ONCE = 8
RETRIES = 6
"""How often the model may turn down a point whose lead is within its rounding."""
INSIDE = 1e-10
"""How far into its cell an example lies, relative to its value. A CSV reader may lose digits.

It is a thousandth of that where the step is tiny beside the value, as for a time in seconds.
"""
LEAST_STEP = 1e-30  # Of a feature's range. The square of a smaller step might vanish.


@dataclass(frozen=True, eq=False)
class TreeSolver:
    inputs: TreeInputs
    model: Model
    doubt: int
    radii: Floats
    effort: float
    validator: TreeValidator
    closes: bool = True
    """Whether to narrow each bracket once its row is settled at every radius."""
    desks: list[Desk] = field(default_factory=list)

    @classmethod
    def of(cls, ensemble: Ensemble, task: AttackTask, radii: Floats, effort: float) -> TreeSolver:
        if len(ensemble.offsets) != len(task.classifier.classes) or not ensemble.trees:
            raise Opaque(DISAGREES)
        inputs, cells, tests, nodes = cut_up(ensemble, task)
        sums, doubt = sums_of(ensemble, task.classifier.answers)
        model = cells, tests, nodes, sums
        validator = TreeValidator(inputs, model, doubt)
        validator.validate_rows(task.rows)
        return cls(inputs, model, doubt, radii, effort, validator)

    def __call__(self, task: AttackTask) -> tuple[Floats, list[Array]]:
        """A lower bound on each row's distance, and proposals to try in turn."""
        self.validator.validate_rows(task.rows)  # Their fixed values may reach other leaves.
        asked = self.questions(task)
        answers = self.search(task, asked)
        least, which = answers[0].copy(), np.arange(len(task))
        if task.targeted and len(task.classifier.classes) > 2:  # It was only to pass one class.
            return least, [self._points(task, answers[2], inside) for inside in (INSIDE, 0)]
        proving = np.ones(len(task), bool)
        for turn in range(RETRIES + 2):
            which = which[np.isfinite(answers[1][which])]
            points = self._points(task[which], answers[2][which], INSIDE)
            if (
                not which.size
                or not (failed := ~task[which].accepts(task.classifier.decide(points))).any()
            ):
                break
            which = which[failed]
            if not (self.doubt and proving[which].all()):
                raise Opaque(DISAGREES)
            proving[which] = turn < RETRIES and self._settled_by_leaves(task[which], points[failed])
            asked.excluded[which, turn] = answers[3][which]
            asked.demands[~proving] = 2 * self.doubt + 1
            self.search(task, asked, which, answers)
            least = np.where(proving, np.maximum(least, answers[0]), least)
        return least, [self._points(task, answers[2], inside) for inside in (INSIDE, 0)]

    def questions(self, task: AttackTask) -> Questions:
        features, homes = self.model[0].features, locate_cells(self.model[0], task.rows)
        values, inputs = task.rows[:, features], self.inputs(task.rows)
        lows, highs = (
            np.broadcast_to(end, task.rows.shape)[:, features] for end in task.threat.box(task.rows)
        )
        if task.targeted:
            owns, rivals = task.classifier.decide(task.rows), task.labels[:, None]
        else:
            owns = task.labels
            leads = compute_margins(self.model[3], find_leaves(self.model, homes, inputs))
            rivals = np.argsort(-task.others(leads), kind="stable")[:, :-1]
        values, lows, highs, inputs = (
            np.array(a, float, order="C") for a in (values, lows, highs, inputs)
        )
        owns, rivals = np.array(owns, np.intp), np.array(rivals, np.intp, order="C")
        demands, excluded = (
            np.zeros(len(task), np.int64),
            np.zeros((len(task), RETRIES + 1), np.int64),
        )
        return Questions(values, homes, lows, highs, inputs, owns, rivals, demands, excluded)

    def search(
        self,
        task: AttackTask,
        asked: Questions,
        which: Indices | None = None,
        answers: Answers | None = None,
    ) -> Answers:
        count, order = len(task), float(task.metric.order)
        rows = np.arange(count) if which is None else which
        found = answers or (
            np.zeros(count),
            np.zeros(count),
            asked.homes.copy(),
            np.zeros(count, np.int64),
        )
        found[2][rows] = asked.homes[rows]
        works = int(SETTLING * self.effort), int(CLOSING * self.effort * self.closes)

        def work(part: slice) -> None:
            try:  # Fresh memory costs more than an easy row does.
                desk = self.desks.pop()
            except IndexError:
                desk = Desk.of(self.model[0], self.model[2])
            search(self.model, asked, rows[part], order, self.radii, works, found, desk)
            self.desks.append(desk)

        parallel_map(work, blocks(len(rows), ROWS_AT_ONCE))
        return found

    def _points(self, task: AttackTask, chosen: Indices, inside: float) -> Array:
        cells, points = self.model[0], task.rows.copy()
        features = cells.features
        values, lows, highs = (
            points[:, features].astype(float),
            cells.lows[chosen],
            cells.highs[chosen],
        )
        edges = np.clip(values, lows, highs)
        nudges = np.maximum(
            inside * np.minimum(np.abs(edges), 1e-3 * np.abs(edges) + 1e3 * np.abs(edges - values)),
            LEAST_STEP * (task.spans * task.scale)[features],
        )
        moved = np.clip(edges + np.sign(edges - values) * nudges, lows, highs)
        points[:, features] = moved
        return task.threat.nearest(task.rows, points.astype(float)).astype(points.dtype)

    def _settled_by_leaves(self, task: AttackTask, points: Array) -> Array | bool:
        """Whether the answer at each point holds wherever the two classes score the same."""
        classifier = task.classifier
        if not self.inputs.ensemble.repeatable or len(classifier.classes) == 2:
            return self.inputs.ensemble.repeatable
        # The other classes' scores could tip a softmax that all but ties.
        gaps = (
            -np.diff(np.sort(classifier.scores(points))[:, :-3:-1])[:, 0]
            if classifier.scoring
            else 0
        )
        return np.asarray(gaps > 16 * np.finfo(self.inputs.ensemble.sum_type).eps)
