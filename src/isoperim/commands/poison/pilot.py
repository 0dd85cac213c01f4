"""A few fits before the work: what the predictor's outputs mean, and whether fits repeat."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from isoperim.commands.poison.events import Event
from isoperim.commands.poison.retraining import Problem, Retrainer
from isoperim.commands.poison.workers import Workers
from isoperim.models.classifier import Reading, output_names
from isoperim.models.learner import Learner, Model
from isoperim.models.outputs import answering_output, with_cut
from isoperim.support.arrays import Array, Indices
from isoperim.support.errors import InputError
from isoperim.support.text import listed

PROBE_ROWS = 256
REPEATED_FITS = 2
MOST_TRIES = 8  # A fit may fail on a draw that lacks a class.
NOISE = 1e-4
"""Probabilities may differ by this much where only the order of sums does."""


def piloted(workers: Workers, events: Sequence[Event], trainings: Indices) -> Problem:
    """The problem, with a learner that knows how to read its predictor. Refuses a random one."""
    [settings] = workers.map(partial(_pilot, events), [trainings[:MOST_TRIES]], "first fits")
    return replace(workers.problem, learner=replace(workers.problem.learner, **settings))


def _pilot(events: Sequence[Event], retrainer: Retrainer, trainings: Indices) -> dict[str, Any]:
    problem, repeated = retrainer.problem, 0
    probes = np.random.default_rng(0).permutation(problem.pool)[:PROBE_ROWS]
    learner = None
    for training in trainings:
        if learner is None and (model := retrainer.fitted(training)):
            # The predictor may fail on other rows, as an encoder does on a new category.
            for numbers in (probes, training[:PROBE_ROWS]):
                learner = learner or _read(model, problem.rows[numbers], problem.codes[numbers])
            retrainer.problem = replace(problem, learner=learner or problem.learner)
        first, second = (_signature(retrainer, training, events, probes) for _ in range(2))
        if first.shape != second.shape or not np.allclose(first, second, rtol=NOISE, atol=NOISE):
            raise InputError(
                "Two fits on the same rows gave different answers, but the theorem and the checks "
                "need a learner and an event that repeat. Seed their randomness in each call."
            )
        repeated += bool(first.size)
        if repeated == REPEATED_FITS:
            break
    return {"output": learner.output, "reading": learner.reading} if learner else {}


def _signature(
    retrainer: Retrainer, training: Indices, events: Sequence[Event], probes: Indices
) -> Array:
    """All that one fit shows, as numbers; none if it fails."""
    outcomes = retrainer.outcomes(training, events)
    if (model := outcomes[0].model) is None:
        return np.empty(0)
    shown: list[Any] = [[outcome.bad, outcome.closeness] for outcome in outcomes]
    with suppress(Exception):
        rows = retrainer.problem.rows[probes]
        shown += [model.predict(rows), model.chances(rows)]
    return np.concatenate([np.ravel(part) for part in shown])


def _read(model: Model, rows: Array, codes: Indices) -> Learner | None:
    """The learner, set to read the output that holds its answers; None if it gives none."""
    learner, options, right, names = model.learner, {}, {}, []
    with suppress(InputError), model.adapter.in_use():
        names = output_names(model.adapter, model.form, rows)
    for name in names:
        with suppress(ValueError):
            outputs = replace(model, learner=replace(learner, output=name)).ask(rows)
            reading = Reading.of(outputs, learner.taught if len(learner.taught) == 2 else None)
            options[name] = outputs, reading
    for name, (outputs, reading) in options.items():
        reading = with_cut(reading, outputs, learner.taught[codes], learner.names, model.adapter)
        is_label_output = len(options) == 1 and reading.kind == "labels"
        if is_label_output and (is_unknown := reading.numbers(outputs, learner.names) == -1).any():
            # Otherwise only these predictions would fail, and the rest would match the wrong label.
            raise InputError(
                f"The predictor returns {outputs[is_unknown][0, 0]}, which is not one of the "
                f"labels {listed(learner.names)}. Make it return the labels that it was trained on."
            )
        own = replace(learner, output=name, reading=reading)
        with suppress(ValueError):
            right[own] = replace(model, learner=own).predict(rows) == codes
    named = {own.output: own for own in right}
    return named[answering_output({own.output: right[own] for own in right})] if right else None
