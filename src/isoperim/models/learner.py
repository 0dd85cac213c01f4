"""Any estimator or training function as one deterministic learner."""

import inspect
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from isoperim.models.adapters.base import Adapter
from isoperim.models.adapters.loading import adapted
from isoperim.models.adapters.pipelines import last_step
from isoperim.models.batches import Form
from isoperim.models.classifier import Reading, label_text, outputs_of
from isoperim.models.label_matching import OUTLIER_CLASSES, is_outlier_detector
from isoperim.support.arrays import Array, Floats, Indices
from isoperim.support.errors import InputError
from isoperim.support.extras import is_instance
from isoperim.support.text import listed


def resolved(learner: Any, seed: int) -> Any:
    """An unfitted estimator on one thread with every open seed fixed, or a training function."""
    if (inspect.isclass(learner) or not hasattr(learner, "fit")) and _accepts(learner):
        try:
            learner = learner()
        except (Exception, SystemExit) as error:
            raise InputError(
                f"Calling {name_of(learner)}() raised {error!r}. Make it return an estimator."
            ) from error
    if inspect.isclass(learner) or not (hasattr(learner, "fit") or _accepts(learner, "X", "y")):
        raise InputError(
            f"The learner is {learner!r}. Give an estimator with fit and predict, a function that "
            "returns one, or a function from (rows, labels) to a predictor."
        )
    if not hasattr(learner, "get_params"):
        return learner
    estimator = clone(learner)
    unset = [name for name, value in estimator.get_params().items() if value is None]
    open_seeds = [name for name in unset if name.rpartition("__")[2] == "random_state"]
    estimator.set_params(**dict.fromkeys(open_seeds, seed % 2**32))
    for part in (estimator, *estimator.get_params().values()):
        _hold_to_one_thread(part)
    return estimator


def _hold_to_one_thread(part: Any) -> None:
    """These settings override the process's limit. Left open, two libraries take every core."""
    if is_instance(part, "catboost", "CatBoost"):
        part.set_params(thread_count=1)
    elif isinstance(part, BaseEstimator):
        jobs = part.get_params(deep=False).get("n_jobs")
        if jobs is not None or is_instance(part, "lightgbm", "LGBMModel"):
            part.set_params(n_jobs=1)


def name_of(learner: Any) -> str:
    if hasattr(learner, "get_params") and not inspect.isclass(learner):
        return " ".join(repr(learner).split())
    return getattr(learner, "__name__", type(learner).__name__)


def _accepts(function: Any, *arguments: object) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError, ValueError:
        return False
    return True


@contextmanager
def global_randomness_restored() -> Iterator[None]:
    """Undo the seeding that `Learner.train` does."""
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    torch_states = [(generator, generator.get_state()) for generator in _torch_generators()]
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
        for generator, state in torch_states:
            generator.set_state(state)


def _torch_generators() -> list[Any]:
    torch = sys.modules.get("torch")
    return [torch.default_generator, *torch.cuda.default_generators] if torch else []


@dataclass(frozen=True, eq=False)
class Learner:
    source: Any
    """What `resolved` returned."""
    form: Form
    classes: Array
    """The sorted labels. Elsewhere a label is its position here, called its code."""
    seed: int
    output: str | int | None = None
    """Which of its predictor's several outputs holds the answer."""
    reading: Reading | None = None
    """What its predictor's answers stand for."""

    def __post_init__(self) -> None:
        self._check_detector_labels(self.source)

    def _check_detector_labels(self, model: Any) -> None:
        if is_outlier_detector(model) and set(self.names) != set(OUTLIER_CLASSES):
            raise InputError(
                "The learner is an outlier detector, which predicts -1 for an outlier and 1 for an "
                f"inlier, but the data has the labels {listed(self.names)}. Relabel the rows with "
                "-1 and 1."
            )

    @cached_property
    def taught(self) -> Array:
        """The labels as the learner receives them. XGBoost's classifiers take only codes."""
        last = last_step(self.source)
        parts = last, getattr(last, "estimator", None)
        coded = any(is_instance(part, "xgboost", "XGBClassifier") for part in parts)
        return np.arange(len(self.classes)) if coded else self.classes

    @cached_property
    def names(self) -> list[str]:
        return [label_text(label) for label in self.taught]

    def train(self, rows: Array, codes: Indices) -> Model:
        # Learners with no random_state draw from the global generators.
        random.seed(self.seed)
        np.random.seed(self.seed % 2**32)  # noqa: NPY002
        seeded = [generator.manual_seed(self.seed % 2**63) for generator in _torch_generators()]
        examples = self.form(rows), self.taught[codes]
        if hasattr(self.source, "fit"):
            predictor = deepcopy(self.source)
            predictor.fit(*examples)
        else:
            predictor = self.source(*examples)
            self._check_detector_labels(predictor)
        if len(_torch_generators()) > len(seeded):  # This fit was the one to start PyTorch.
            return self.train(rows, codes)
        return Model(predictor, self, np.flatnonzero(np.bincount(codes)))


@dataclass(eq=False)
class _EarlySteps:
    """Stored rows as a pipeline's last step takes them.

    The steps often cost half a fit, so a batch's labels and its scores share one pass.
    """

    form: Form
    steps: list[Any]
    latest: tuple[Array, Any] | None = None

    def __call__(self, rows: Array) -> Any:
        if self.latest is None or not np.array_equal(rows, self.latest[0], equal_nan=True):
            batch = self.form(rows)
            for step in self.steps:
                batch = step.transform(batch)
            self.latest = rows, batch
        return self.latest[1]

    def __str__(self) -> str:
        return str(self.form)


@dataclass(frozen=True, eq=False)
class Model:
    """A trained predictor that takes stored rows and answers in codes."""

    predictor: Any
    learner: Learner
    seen: Indices
    """The codes in its training set."""

    @cached_property
    def adapter(self) -> Adapter:
        return adapted(self._last if self._apart else self.predictor).with_(
            output=self.learner.output
        )

    @property
    def form(self) -> Any:
        """From stored rows to what `adapter` takes."""
        return self._early if self._apart else self.learner.form

    @property
    def _apart(self) -> bool:
        """A subclass of Pipeline may predict in a way of its own, so it is asked as a whole."""
        return type(self.predictor) is Pipeline

    @property
    def _last(self) -> Any:
        return self.predictor[-1] if isinstance(self.predictor, Pipeline) else self.predictor

    @cached_property
    def _early(self) -> _EarlySteps:
        steps = self.predictor.steps[:-1] if isinstance(self.predictor, Pipeline) else []
        return _EarlySteps(self.learner.form, [s for _, s in steps if hasattr(s, "transform")])

    def ask(self, rows: Array, scores: bool = False) -> Array:
        """The predictor's answers or its scores, a line a row."""
        adapter = self.adapter
        with adapter.in_use():
            method = adapter.scores if scores else adapter.answers
            outputs = outputs_of(method, adapter, self.form, rows)
        if outputs.dtype.kind == "f" and np.isnan(outputs).any():
            raise ValueError("it gave NaN")
        return outputs

    def predict(self, rows: Array) -> Indices:
        outputs = self.ask(rows)
        reading = self.learner.reading or Reading.of(outputs)
        numbers = reading.numbers(outputs, self.learner.names)
        if numbers.min() < 0:
            raise ValueError(
                f"it predicted {outputs[numbers.argmin()]}, which is not one of the labels"
            )
        if reading.kind == "labels":
            return numbers
        return self._classes_of(reading.columns(outputs))[numbers]

    def chances(self, rows: Array) -> Floats:
        """Each class's probability, or the nearest thing on offer. It only guides the search."""
        chances = np.zeros((len(rows), len(self.learner.classes)))
        scores = self.ask(rows, scores=True)
        reading = self.learner.reading
        if scores.shape[1] == 1 and hasattr(self.predictor, "decision_function"):
            scores = Reading("scores", 2).columns(scores)
        elif scores.shape[1] == 1 and reading and reading.kind != "labels":
            scores = reading.columns(scores)
        if scores.shape[1] in {len(self.seen), chances.shape[1]} - {1}:
            normalised = scores.min() >= 0 and abs(scores[0].sum() - 1) < 1e-3
            chances[:, self._classes_of(scores)] = scores if normalised else softmax(scores, axis=1)
        else:
            chances[np.arange(len(rows)), self.predict(rows)] = 1
        return np.fmax(chances, 0)  # Infinite scores leave NaN.

    @property
    def has_leaves(self) -> bool:
        """Whether it ends in trees that say where a row falls, as scikit-learn's do."""
        return hasattr(self._last, "apply")

    def leaves(self, rows: Array) -> Array:
        """Each row's leaf in each tree."""
        return np.reshape(self._last.apply(self._early(rows)), (len(rows), -1))

    @property
    def is_one_tree(self) -> bool:
        return hasattr(self._last, "tree_")

    def shared_nodes(self, row: Array, others: Array) -> Array:
        """For one tree, whether each of `others` passes each node from the root to `row`'s leaf."""
        paths = self._last.decision_path(self._early(np.vstack([row, others])))
        return np.asarray(paths[1:, np.sort(paths[:1].indices)].toarray(), bool)

    def _classes_of(self, scores: Array) -> Indices:
        """Scores have a column for each class in the training set, or else for each of all."""
        count = len(self.learner.classes)
        if scores.shape[1] not in (len(self.seen), count):
            raise ValueError(f"it gave {scores.shape[1]} scores a row for {count} classes")
        return self.seen if scores.shape[1] == len(self.seen) else np.arange(count)
