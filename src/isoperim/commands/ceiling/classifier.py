"""The classifier as its user keeps it."""

import os
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from isoperim.commands.ceiling.cores import Fitted
from isoperim.commands.new_rows import read_like, with_codes_of
from isoperim.commands.profile import DataProfile
from isoperim.models.classifier import class_number, label_text
from isoperim.support.arrays import Array, Floats
from isoperim.support.errors import InputError
from isoperim.support.threads import serial_blas


@dataclass(frozen=True, eq=False, repr=False)
class RobustClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """What `ceiling` trained. It takes rows that are stored as the data was."""

    fitted: Fitted
    classes_: Array
    data: DataProfile
    largest: float
    """The greatest stored value in the data."""

    @property
    def n_features_in_(self) -> int:
        return int(np.prod(self.data.shape))

    @property
    def feature_names_in_(self) -> Array:
        if self.data.columns is None:
            raise AttributeError("the data had no column names")
        return np.array(self.data.columns, object)

    def predict(self, rows: Any) -> Array:
        """The label of each row."""
        return np.asarray(self.classes_[self._scores(rows).argmax(axis=1)])

    def decision_function(self, rows: Any) -> Floats:
        """A score for each class, or with two classes, the second's lead."""
        scores = self._scores(rows)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, rows: Any) -> Floats:
        """The softmax of the scores. It ranks the classes, but is not calibrated."""
        return np.asarray(softmax(self._scores(rows), axis=1))

    def score(self, rows: Any, labels: Any, sample_weight: Any = None) -> float:
        """The accuracy. Labels may be spelt as in the data's file, with its spaces and stops."""
        names, (values, places) = (
            [*map(label_text, self.classes_)],
            np.unique(labels, return_inverse=True),
        )
        truth = np.array([class_number(own, names) for own in values])[places.ravel()]
        return float(np.average(self._scores(rows).argmax(axis=1) == truth, weights=sample_weight))

    def fit(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("This classifier is trained already. For another, call isoperim.ceiling.")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the classifier alone, for `isoperim.load` and `isoperim audit --model`."""
        from isoperim.commands.storage import save

        save(self, path)

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX graph with the outputs "label" and "scores"; see docs/ceiling.md."""
        from isoperim.commands.ceiling.export import write_onnx

        write_onnx(self.fitted, self.classes_, self.data, path)

    def __repr__(self, *_: Any) -> str:
        return f"<classifier: {self.fitted.core.describe()}>"

    def _scores(self, rows: Any) -> Floats:
        given = read_like(self.data, rows, "training")
        if given.white and not self.data.white and given.rows.max() > 10 * self.largest:
            raise InputError(
                f"These images run from 0 to {given.white}, and the training ones did not. "
                "Scale them in the same way."
            )
        with serial_blas():
            return self.fitted.scores(with_codes_of(self.data, given))
