"""`poison`: estimate a bad event's probability, attack fresh training sets, and verify."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from isoperim.commands.inputs import Inputs, read_data
from isoperim.commands.poison import questions
from isoperim.commands.poison.result import Poisoning, PoisonSettings
from isoperim.commands.poison.retraining import Problem
from isoperim.commands.poison.schedule import SEARCHES, attack_all
from isoperim.models.batches import Frame
from isoperim.models.classifier import label_text
from isoperim.models.learner import Learner, name_of, resolved
from isoperim.models.presentation import learner_form
from isoperim.support import checks
from isoperim.support.docstrings import documented
from isoperim.support.errors import InputError
from isoperim.support.threads import serial_blas
from isoperim.theory.arguments import choice
from isoperim.threat.model import ThreatModel

TRIALS = 50
RANKING_TRIALS = 10  # Fewer, since every ranked row has its own.


@documented
@serial_blas()
def poison(
    learner: Any,
    data: Any,
    labels: Any = None,
    *,
    train_size: int,
    target: Any = None,
    max_error: float | None = None,
    event: Callable[[Any], Any] | None = None,
    trials: int | None = None,
    max_changes: int | None = None,
    mean_budget: float | None = None,
    search: str = "greedy",
    draws: int = 200,
    rank: int = 8,
    test: Any = None,
    confidence: float = 0.95,
    effort: float = 1.0,
    seed: int = 0,
    categorical: Any = None,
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
) -> Poisoning:
    """How few correctly labelled substitutions in a training set bring about a bad event?

    Training sets are drawn from the rows with replacement. If the event has probability p, at most
    sqrt(train_size ln(1/p) / 2) substitutions on average make it certain (Theorems 4.5 and 4.8).
    Name the event with one of `target`, `max_error` and `event`, or with none to rank rows.

    Parameters
    ----------
    learner : estimator or function
        An estimator, a function that returns one, or a function from (rows, labels) to a
        predictor. It receives 8-bit images on [0, 1], and tables as they are stored.
    train_size : int
        The number of rows in a training set.
    target : (row, label) or int, optional
        A row with its label, or a row's number. The event is that it is misclassified.
    max_error : float, optional
        The event is that the error on held-out rows exceeds this.
    event : function, optional
        The event is that this gives True, or more than 0, for the trained model.
    trials : int, optional
        How many training sets to attack: 50 by default, or 10 for each ranked row.
    max_changes : int, optional
        A hard cap on each trial's substitutions.
    mean_budget : float, optional
        A cap on their mean over all trials.
    search : {"greedy", "exact", "online"}
        The last two are for tiny problems.
    draws : int, default 200
        How many clean training sets estimate p.
    rank : int, default 8
        How many held-out rows to rank, if no event is named.

    Returns
    -------
    Poisoning
        An attack for each event, with the substitutions that retraining confirmed.

    Examples
    --------
    >>> def majority(rows, labels):
    ...     return lambda rows: [np.bincount(labels).argmax()] * len(rows)
    >>> rows, labels = [[0], [1], [2], [3]], [0, 0, 0, 1]
    >>> result = poison(majority, rows, labels, train_size=9, target=([-1], 0), trials=5)
    >>> result.success_rate, result.mean_changes < result.theorem_budget
    (1.0, True)
    """
    given = dict(locals())
    named = [value is not None for value in (target, max_error, event)]
    if sum(named) > 1:
        raise InputError("Name one event: target= (--target), max_error= (--max-error) or event=.")
    if trials is None:
        trials = TRIALS if any(named) else RANKING_TRIALS
    seed = checks.whole("seed", seed, 0)
    if mean_budget is not None:
        mean_budget = checks.within("mean_budget", mean_budget, 0, 1e9)
    source = resolved(learner, seed)
    settings = PoisonSettings(
        learner=name_of(source),
        train_size=checks.whole("train_size", train_size, 1),
        search=choice("search", search, SEARCHES),
        trials=checks.whole("trials", trials, 1),
        draws=checks.whole("draws", draws, 1),
        max_changes=None if max_changes is None else checks.whole("max_changes", max_changes, 0),
        mean_budget=mean_budget,
        **checks.common(confidence, effort, seed),
    )

    # Two training sets are as far apart as the number of rows in which they differ.
    model = ThreatModel("l0", categorical=categorical)
    as_stored = replace(model, whole=False, one_hot=False)
    inputs = Inputs.of(read_data(given, model, needs_labels=True), as_stored, show_rows=show_rows)
    dataset, clusters = inputs.dataset, inputs.clusters
    classes, form = questions.classes_of(dataset), learner_form(source, dataset, data)
    if target is not None:
        question = questions.about_target(dataset, clusters, classes, target)
    elif max_error is not None:
        limit = checks.within("max_error", max_error, 0, 1)
        question = questions.about_error(dataset, clusters, classes, limit, seed)
    elif event is not None:
        question = questions.about_predicate(dataset, event)
    else:
        count = checks.whole("rank", rank, 1)
        question = questions.about_sample(dataset, clusters, classes, count, seed)
    if len(question.pool) < 2:
        raise InputError(
            "Fewer than 2 rows are left beside the held-out ones and their copies. Give more rows."
        )

    codes = classes.searchsorted(np.asarray(dataset.labels))
    learning = Learner(source, form, classes, seed)
    problem = Problem(learning, dataset.rows, codes, question.pool, settings.train_size)
    coded = bool(dataset.categories) and not isinstance(form, Frame)
    notes = ["Categories reach the learner as codes; a pipeline gets their values."] * coded
    if learning.names != [label_text(label) for label in classes]:
        notes.append("Labels reach XGBoost as 0, 1 and so on, in sorted order.")
    profile = inputs.profile(None, *notes)
    model = replace(model, categorical=inputs.threat.model.categorical)
    return attack_all(problem, question, settings, model, profile)
