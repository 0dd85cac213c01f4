"""A fuzz case is a model, rows and a threat. It is a pure function of a kind and a seed."""

import inspect
from dataclasses import dataclass, replace

import numpy as np

import isoperim
from fuzz.models import KINDS, FittedModel, TrainingSet
from fuzz.tables import Schema, choose, generate_audited_rows, generate_labels, generate_schema
from fuzz.threats import Threat, generate_threat

TRAINING_ROW_COUNT = 90
AUDITED_ROW_COUNTS = (1, 2, 4, 6, 8, 8, 12, 12, 20, 40)


class UnsupportedKeywordError(Exception):
    """The installed version of isoperim predates a keyword of the case."""


@dataclass(frozen=True)
class Case:
    schema: Schema
    threat: Threat
    fitted: FittedModel
    rows: np.ndarray
    labels: np.ndarray
    threshold: float | None = None
    limits: bool = False

    def predict(self, data):
        if self.threshold is None:
            return np.asarray(self.fitted.predict(data), int)
        return (self.fitted.predict_proba(data)[:, 1] >= self.threshold).astype(int)


def generate_case(kind_name, seed):
    kind, rng = KINDS[kind_name], np.random.default_rng([seed, *kind_name.encode()])
    schema = generate_schema(rng, kind.table_config)
    class_count = choose(rng, kind.table_config.class_counts)
    training_rows = schema.sample_rows(rng, TRAINING_ROW_COUNT)
    training_labels = generate_labels(rng, schema, training_rows, class_count)
    rows = generate_audited_rows(rng, schema, choose(rng, AUDITED_ROW_COUNTS))
    bounded_rows = np.vstack([training_rows, rows]) if kind.trains_on_threat else rows
    threat = generate_threat(rng, schema, bounded_rows, not kind.trains_on_threat, kind.is_network)
    if unsupported := threat.keywords.keys() - inspect.signature(isoperim.audit).parameters:
        raise UnsupportedKeywordError(", ".join(sorted(unsupported)))

    training_data = schema.encode_rows(training_rows)
    training = TrainingSet(schema, training_data, training_labels, class_count, threat.keywords)
    fitted = kind.fit(rng, training)
    if fitted.ceiling_result is not None:
        held_out = fitted.ceiling_result.held_out
        return Case(schema, threat, fitted, training_rows[held_out], training_labels[held_out])

    if rng.random() < 0.3:
        schema = schema.replace_dtype_categories(rows)
    threshold = None
    if class_count == 2 and fitted.predict_proba and rng.random() < kind.threshold_rate:
        threshold = choose(rng, [0.1, 0.25, 0.3, 0.5, 0.6, 0.8])
    random_labels = rng.integers(class_count, size=len(rows))
    case = Case(schema, threat, fitted, rows, random_labels, threshold, bool(rng.random() < 0.03))
    # Most labels are the model's own, since only a correctly classified row can be certified.
    predictions = case.predict(schema.encode_rows(rows))
    return replace(case, labels=np.where(rng.random(len(rows)) < 0.85, predictions, random_labels))
