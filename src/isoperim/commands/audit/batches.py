"""An audit's rows go through in batches, in random order, and a batch counts only when whole."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from isoperim.commands.audit.audited_model import AuditedModel
from isoperim.commands.audit.both_ends import WITHDRAWN, Examiner, Findings
from isoperim.commands.audit.changes import JUDGED_ROWS, exploitation
from isoperim.commands.audit.example_files import ExampleFolder
from isoperim.commands.audit.result import Evidence, Exhibit, SearchOutcome
from isoperim.commands.audit.schedule import Meetings
from isoperim.data.streams import Stream, gather
from isoperim.models.classifier import INVALID, label_text
from isoperim.proofs.verification import VerifiedExamples
from isoperim.support.arrays import Array, Floats, Indices, spread
from isoperim.support.errors import InputError
from isoperim.support.interrupts import salvaging
from isoperim.support.progress import progress_in_rows
from isoperim.support.threads import blocks, parallel_iter, row_blocks

Conflicts = Sequence[tuple[float, Indices]]
"""For each eps, pairs of rows with different labels whose balls meet."""

BLOCKS_FOR_A_PROOF, PROOF_VALUES = 64, 1 << 23
"""A proof shares its work among rows, so its batches have so many blocks, or values."""
KEPT_VALUES = 1 << 26
"""Of more values than this in large images, the result keeps no examples."""
EXHIBITS, EXHIBITING_BATCHES = 12, 24
ALONE = "The model's answers depend on the batch, so each row and example was judged alone."
LIBRARIES = ("torch", "onnxruntime", "xgboost", "lightgbm", "catboost", "transformers", "timm")


@dataclass(frozen=True, eq=False)
class _Finished:
    places: Indices
    outcomes: dict[str, SearchOutcome]
    """By their names in `Evidence`."""
    sources: Counter[str]
    exploitation: dict[float, tuple[int, Floats]]
    """For each eps, a number of examples within it, and each feature's mean share in them."""
    exhibits: list[Exhibit]
    for_files: list[Exhibit]
    unproved: str | None
    useless: list[float]


@dataclass(frozen=True, eq=False)
class Batches:
    model: AuditedModel
    examiner: Examiner
    conflicts: Conflicts
    folder: ExampleFolder | None

    def evidence(self) -> Evidence:
        """Attack every row, and prove what can be. After Ctrl-C, what is finished is the answer."""
        finished: list[_Finished] = []
        try:
            for batch in self._each():
                if self.folder:
                    self.folder.add(batch.for_files)
                finished.append(replace(batch, for_files=[]))
                salvaging.set()
        except KeyboardInterrupt:
            if not finished:
                raise
        else:
            salvaging.clear()
        if self.folder:
            self.folder.close()
        return self._joined(finished)

    def _each(self) -> Iterator[_Finished]:
        data, examiner = self.model.audited_data, self.examiner
        size, width = examiner.attacker.size, examiner.task.rows.shape[1]
        if examiner.prover:
            most = BLOCKS_FOR_A_PROOF * (8 if examiner.prover.solver else 1)
            size *= int(np.clip(PROOF_VALUES // (size * width), 1, most))
        # Another stream than the one that drew the sample, whose order favours rare classes.
        order = np.random.default_rng([data.settings.seed, 1]).permutation(len(data.rows))
        parts = [(n, np.sort(order[part])) for n, part in enumerate(blocks(len(order), size))]
        shared = examiner.task.classifier.adapter.concurrent and not examiner.prover
        found = (parallel_iter if shared else map)(self._batch, parts)
        try:
            yield from progress_in_rows(found, "auditing", [len(own) for _, own in parts])
        finally:
            getattr(found, "close", tuple)()

    def _batch(self, numbered: tuple[int, Indices]) -> _Finished:
        (number, places), model, examiner = numbered, self.model, self.examiner
        data = model.audited_data
        source, labels = data.audited.dataset.rows, data.audited.dataset.labels
        stored = gather(source, places) if isinstance(source, Stream) else source[places]
        rows, classifier = model.received(stored), examiner.task.classifier
        predicted = classifier.decide(rows)
        if (predicted == INVALID).any():
            row = data.rows[places[(predicted == INVALID).argmax()]]
            raise InputError(f"The model returns NaN on row {row}. Check its weights and the row.")
        wrong = np.zeros(len(rows), bool)
        if labels is not None:
            wrong = (predicted != model.match.numbers(labels[places])) | (predicted < 0)
        task = replace(examiner.task, rows=rows, labels=predicted)
        unrounded = model.unrounded(stored, rows)
        found = examiner.findings(task, ~wrong, unrounded, self._meetings(places), number)
        changes, outcomes = found.changes, self._outcomes(found, stored, wrong)
        saved, distances = (
            found.grid or changes,
            outcomes.get("on_grid", outcomes["errors"]).distances,
        )
        within = np.flatnonzero(~wrong & (distances <= data.radii[-1]))
        shown = np.flatnonzero(~wrong & np.isfinite(distances))
        shown = within if model.dataset.table and within.size else shown
        shown = shown[np.argsort(distances[shown], kind="stable")][spread(len(shown), EXHIBITS)]
        judged = {
            eps: np.flatnonzero(~wrong & (outcomes["errors"].distances <= eps))
            for eps in data.radii
        }
        judged = {} if model.large or number * len(rows) >= 4 * JUDGED_ROWS else judged

        def exhibit(n: int) -> Exhibit:
            return self._exhibit(saved, n, places[n], distances[n])

        return _Finished(
            places,
            outcomes,
            Counter(filter(None, changes.sources[~wrong])),
            {eps: (len(own), exploitation(changes, own)) for eps, own in judged.items()},
            [exhibit(n) for n in shown.tolist() if number < EXHIBITING_BATCHES],
            [exhibit(n) for n in within.tolist() if self.folder],
            found.unproved,
            found.useless,
        )

    def _meetings(self, places: Indices) -> Meetings:
        rows, threat = self.model.audited_data.audited.dataset.rows, self.examiner.task.threat
        for eps, every in self.conflicts:
            pairs, sides = np.nonzero(np.isin(every, places))
            for part in row_blocks(len(pairs), rows.shape[1]):
                points = threat.meeting_points(*self.model.received(rows[every[pairs[part]].T]))
                yield (
                    threat.metric.chord(eps),
                    places.searchsorted(every[pairs[part], sides[part]]),
                    points,
                )

    def _outcomes(self, found: Findings, stored: Array, wrong: Array) -> dict[str, SearchOutcome]:
        data, asked, task = (
            self.model.audited_data,
            self.examiner.attacker.asked,
            found.changes.task,
        )
        keeps = data.sampled is None or len(data.rows) * stored.shape[1] <= KEPT_VALUES

        def radii_of(lengths: Floats) -> Floats:
            """In the units of eps. Converting must not move what lies just at one."""
            ties = [lengths == chord for chord in asked.radii]
            return np.select(ties, data.radii, task.metric.arc(lengths))

        def outcome(own: VerifiedExamples, already: Array) -> SearchOutcome:
            examples = np.where(already[:, None], task.rows, own.examples) if keeps else None
            distances, form = np.where(already, 0, radii_of(own.distances)), task.classifier.form
            return SearchOutcome(distances, already | own.exact(), examples, form)

        outcomes = {"errors": outcome(found.changes, wrong)}
        if not asked.minimal:
            withstood = found.changes.withstood | (found.changes.certified() > asked.radii[-1])
            outcomes["errors"] = replace(outcomes["errors"], withstood=withstood)
        if self.examiner.prover:
            certified = np.where(wrong, 0, radii_of(found.changes.certified()))
            outcomes["errors"] = replace(outcomes["errors"], certified=certified)
        if data.labels is None:
            outcomes["prediction_change"] = replace(outcomes["errors"], certified=None)
        elif asked.minimal:
            outcomes["prediction_change"] = outcome(found.changes, wrong & False)
        if found.aimed:
            outcomes["target_label"] = outcome(found.aimed, wrong & False)
        if found.grid:
            # Counted in whole levels, 4 of them are 4/255 to the last bit.
            own, levels = (
                outcome(found.grid, wrong),
                (found.grid.examples * self.model.unit).round(),
            )
            sizes = self.model.threat.length(levels - stored.astype(float))
            sizes = np.where(own.found & ~wrong, sizes, own.distances)
            outcomes["on_grid"] = replace(own, distances=sizes)
        return outcomes

    def _exhibit(self, own: VerifiedExamples, n: int, place: int, distance: float) -> Exhibit:
        model, labels = self.model, self.model.audited_data.audited.dataset.labels
        names = (*model.match.names, "another")
        label = names[own.task.labels[n]] if labels is None else label_text(labels[place])
        rows = [row * model.unit for row in (own.task.rows[n], own.examples[n])]
        if white := model.dataset.white:
            rows = [row.round().astype(np.min_scalar_type(white)) for row in rows]
        number = int(model.audited_data.rows[place])
        return Exhibit(number, (label, names[own.answers[n]]), float(distance), (rows[0], rows[1]))

    def _joined(self, finished: list[_Finished]) -> Evidence:
        model, examiner = self.model, self.examiner
        data, asked, classifier = (
            model.audited_data,
            examiner.attacker.asked,
            examiner.task.classifier,
        )
        places = np.concatenate([own.places for own in finished])
        done, order = np.sort(places), np.argsort(places)
        reasons = {own.unproved for own in finished if own.unproved}
        unproved = WITHDRAWN if WITHDRAWN in reasons else min(reasons, default=None)
        outcomes = {}
        for name in list(finished[0].outcomes):
            joined = _concatenated([own.outcomes.pop(name) for own in finished], order)
            if WITHDRAWN in reasons:
                joined = replace(joined, exact=joined.already, withstood=None)
            certified = None if unproved else joined.certified
            outcomes[name] = replace(joined, weights=data.weights(done), certified=certified)
        settings = replace(
            data.settings,
            audited_rows=len(done),
            planned_rows=len(data.rows) if len(done) < len(data.rows) else None,
            model=classifier.adapter.name,
            model_input=model.input_description(),
            searches=dict(sum((own.sources for own in finished), Counter[str]())),
            masked_gradients=examiner.masked_gradients,
            straight_through=examiner.masked_gradients and bool(examiner.attacker.guide),
            libraries={n: sys.modules[n].__version__ for n in LIBRARIES if n in sys.modules},
            target=None if asked.aim is None else model.match.names[asked.aim],
            threshold=classifier.answers.threshold,
            proof=examiner.prover.kind if examiner.prover and not unproved else None,
            unproved=unproved,
            minimal=asked.minimal,
            labelled=data.labels is not None,
        )
        useless = set(finished[0].useless).intersection(*(own.useless for own in finished))
        notes = [
            f"From eps {eps:.6g}, bounds on this network proved none of the few likeliest rows, so "
            "the others were not tried. A higher effort allows them more work."
            for eps in data.threat.metric.arc(np.sort([*useless])[:1])
        ]
        exhibits = sorted(
            (one for own in finished for one in own.exhibits), key=lambda e: e.distance
        )
        near = [one for one in exhibits if one.distance <= data.radii[-1]]
        exhibits = near if model.dataset.table and near else exhibits
        return data.evidence(
            outcomes["errors"].share(outcomes["errors"].already),
            *model.notes,
            *notes,
            *[ALONE] * classifier.alone,
            done=done,
            settings=settings,
            exhibits=tuple(exhibits[n] for n in spread(len(exhibits), EXHIBITS)),
            exploitation={
                eps: _mean([own.exploitation[eps] for own in finished if own.exploitation])
                for eps in finished[0].exploitation
            },
            **outcomes,
        )


def _concatenated(parts: list[SearchOutcome], order: Indices) -> SearchOutcome:
    arrays = {name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray)}
    joined = {name: np.concatenate([vars(own)[name] for own in parts])[order] for name in arrays}
    return replace(parts[0], **joined)  # type: ignore[arg-type]


def _mean(parts: list[tuple[int, Floats]]) -> Floats:
    total = sum(count for count, _ in parts)
    return np.asarray(sum(count * shares for count, shares in parts) / max(total, 1))
