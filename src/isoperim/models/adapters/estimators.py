"""scikit-learn's classifiers and pipelines, and the boosters of XGBoost, LightGBM and CatBoost."""

import json
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from joblib import parallel_config
from scipy import sparse
from scipy.special import expit
from sklearn.base import BaseEstimator, is_regressor

from isoperim.data.columns import by_name
from isoperim.data.conversion import as_array
from isoperim.data.dataset import Dataset
from isoperim.models.adapters.base import Adapter
from isoperim.models.adapters.boosters import read_booster_categories
from isoperim.models.adapters.estimator_parts import parts_of
from isoperim.models.adapters.estimator_weights import read_linear_classifier
from isoperim.models.adapters.pipelines import LIBRARIES, last_step, own_name, structure_of
from isoperim.models.affine_map import AffineMap
from isoperim.models.forests.ensemble import Ensemble
from isoperim.models.networks.network import Network
from isoperim.models.structure import Opaque, Structure
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError
from isoperim.support.extras import is_instance
from isoperim.support.text import is_numbering
from isoperim.support.threads import shared

CLASSIFYING = ("binary", "multi", "reg:logistic", "cross_entropy", "custom")
"""How the names of the boosters' objectives begin, unless they fit numbers or ranks."""
LOGISTIC = ("LogisticRegression", "LogisticRegressionCV", "LinearDiscriminantAnalysis")
"""With two classes, their `predict_proba` is the sigmoid of their `decision_function`."""


class Estimator(Adapter):
    """Anything with `predict`, which alone decides the label."""

    decider = "predict"
    frame_library = "pandas"
    keeps_input_dtype = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        last = last_step(model)
        library = type(last).__module__.partition(".")[0]
        self.concurrent = library == "sklearn"
        self.dtype = np.float64 if library in LIBRARIES else None
        if isinstance(last, BaseEstimator) and is_regressor(last):
            raise InputError(f"The model is a regressor, {type(last).__name__}. Give a classifier.")
        self.classes = getattr(model, "classes_", None)
        self.columns = _names(getattr(model, "feature_names_in_", None))
        self.width = getattr(model, "n_features_in_", None)
        if is_instance(model, "catboost", "CatBoost") and (names := model.feature_names_):
            self.columns, self.width = None if is_numbering(names) else names, len(names)
        self.scorers = [n for n in ("decision_function", "predict_proba") if hasattr(model, n)]

    @cached_property
    def structure(self) -> Structure:
        return structure_of(self.model, self.width)

    def for_data(self, dataset: Dataset) -> Adapter:
        return _identify_lightgbm_categories(self, dataset)

    def parts(self, batch: Any) -> Ensemble | Network:
        if self.structure.affine and not self.scorers:
            name = type(last_step(self.model)).__name__
            raise Opaque(f"threshold= applies to {name}.predict_proba, whose link is not supported")
        extracted = parts_of(self.model, self.structure)
        if self.frame_library == "pandas" or not extracted.steps:
            return extracted
        return replace(extracted, steps=(self._convert_frame, *extracted.steps))

    def with_frame_library(self, library: str) -> Adapter | None:
        """scikit-learn computes in float32 on pandas' narrow columns, but not on other frames'."""
        is_sklearn = type(self.model).__module__.startswith("sklearn.")
        return self.with_(frame_library=library) if is_sklearn else None

    def _convert_frame(self, batch: Any) -> Any:
        if self.frame_library == "pandas" or not is_instance(batch, "pandas", "DataFrame"):
            return batch
        if self.frame_library == "polars":
            return sys.modules["polars"].from_pandas(batch)
        return sys.modules["pyarrow"].Table.from_pandas(batch, preserve_index=False)

    def read_affine_map(self, batch: Any, precision: float) -> AffineMap:
        return read_linear_classifier(self.model, batch, precision)

    def call(self, batch: Any, method: str | None = None) -> Any:
        with parallel_config("sequential"):  # A forest's threads add their votes in any order.
            return getattr(self.model, method or self.decider)(self._convert_frame(batch))

    def scores(self, batch: Any) -> Array:
        if not self.scorers:
            return self.answers(batch)
        scores = as_array(self.call(batch, self.scorers[0]), "the model's output")
        if self.structure.affine and scores.ndim == 1:
            # One column of margins that all lie in [0, 1] would be read as probabilities.
            return np.outer(scores, [-0.5, 0.5])
        return scores

    def convert_threshold(self, threshold: float) -> float | None:
        estimator = last_step(self.model)
        name, loss = own_name(estimator), getattr(estimator, "loss", None)
        if name in LOGISTIC or (name, loss) == ("SGDClassifier", "log_loss"):
            return threshold
        if (name, loss) == ("SGDClassifier", "modified_huber"):  # (clip(score, -1, 1) + 1) / 2
            return float(expit(2 * threshold - 1))
        return None

    def with_chances(self) -> Adapter:
        if "predict_proba" not in self.scorers:
            raise InputError(
                f"threshold= (--threshold) is a probability, and {self.name} has no predict_proba. "
                "Calibrate the model, or give a function that applies your own cut."
            )
        return self.with_(decider="predict_proba")

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with super().in_use(), shared("feature names", _without_name_warnings):
            yield


class Booster(Adapter):
    """The native model of XGBoost or LightGBM."""

    dtype = np.float64
    keeps_input_dtype = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._xgboost = is_instance(model, "xgboost", "Booster")
        if self._xgboost:
            objective = json.loads(model.save_config())["learner"]["objective"]["name"]
        else:
            objective = model.dump_model(num_iteration=1).get("objective", "custom")
        self.regression = not objective.startswith(CLASSIFYING)
        self.logits = objective == "binary:logitraw"
        self.name = "XGBoost's Booster" if self._xgboost else "LightGBM's Booster"
        self.columns = _names(model.feature_names if self._xgboost else model.feature_name())
        self.width = model.num_features() if self._xgboost else model.num_feature()

    @cached_property
    def structure(self) -> Structure:
        return structure_of(self.model, self.width)

    def for_data(self, dataset: Dataset) -> Adapter:
        return _identify_lightgbm_categories(self, dataset)

    def parts(self, batch: Any) -> Ensemble | Network:
        return parts_of(self.model, self.structure)

    def call(self, batch: Any) -> Any:
        batch = sparse.csr_matrix(batch) if sparse.issparse(batch) else batch  # Not an sparray.
        return (self.model.inplace_predict if self._xgboost else self.model.predict)(batch)


def _identify_lightgbm_categories(adapter: Adapter, dataset: Dataset) -> Adapter:
    """LightGBM stores no column index with its category lists, so match them with the data's."""
    if not is_instance(adapter.model, "lightgbm", "LGBMModel", "Booster"):
        return adapter
    features: Sequence[int | None] = range(dataset.rows.shape[1])
    if adapter.columns and dataset.columns:
        features = by_name(adapter.columns, dataset.columns)
    observed = {
        index: dataset.categories.get(feature, ())
        for index, feature in enumerate(features)
        if feature is not None
    }
    encoded, native = read_booster_categories(adapter.model, observed)
    return adapter.with_(structure=replace(adapter.structure, encoded=encoded, native=native))


def _names(names: Any) -> list[str] | None:
    # LightGBM invents "Column_0" and so on for an array.
    return None if names is None or names[0] == "Column_0" else list(map(str, names))


@contextmanager
def _without_name_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X (does not have valid|has) feature names")
        yield
