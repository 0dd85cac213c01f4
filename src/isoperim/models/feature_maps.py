"""Affine maps of the data's features, and the rows on which they are compared with the model."""

import numpy as np

from isoperim.models.affine_map import AffineMap, get_magnitudes
from isoperim.models.attack_task import AttackTask
from isoperim.models.batches import Frame, WithDummies
from isoperim.models.networks.network import picking
from isoperim.support.arrays import Array, Floats, Indices, spread, zeroed

PROBE_COUNT = 32
MIN_PROBE_EFFECT, MAX_PROBE_EFFECT = 2.0**-4, 2.0**10
"""The range of the limits, one for each probe, on the output change that one feature causes."""
FLOAT16 = np.finfo(np.float16)


def get_input_features(task: AttackTask) -> Indices:
    """The feature index of each model input, or -1 for a dropped column that the data lacks."""
    form, names = task.classifier.form, task.classifier.adapter.columns
    form = form.form if isinstance(form, WithDummies) else form
    if isinstance(form, Frame) and names:
        return np.array([form.places.get(name, -1) for name in names])
    return np.arange(task.rows.shape[1]) if form.order is None else np.asarray(form.order)


def map_to_features(input_map: AffineMap, task: AttackTask) -> AffineMap:
    """Convert a map of the model's inputs to a map of the data's numeric features.

    Categorical features get weight 0, and their largest value is added to the error bound.
    """
    form, features = task.classifier.form, get_input_features(task)
    is_numeric = task.levels == 0
    # Below the smallest normal number, float16 has an absolute error and no relative one.
    minimum = float(FLOAT16.smallest_normal) * (task.precision >= FLOAT16.eps)
    magnitudes = np.where(is_numeric, minimum, task.levels)
    for feature, values in form.values.items():
        is_numeric[feature], magnitudes[feature] = False, get_magnitudes(values).max(initial=0)
    for members in map(list, form.groups.values() if isinstance(form, WithDummies) else ()):
        is_numeric[members], magnitudes[members] = False, 1
    indices = np.where(is_numeric[features], features, -1)
    selection = picking(indices, np.ones(len(indices)), len(is_numeric))
    return input_map.prepend_stage(selection, magnitudes[features], task.precision)


def make_probes(feature_map: AffineMap, task: AttackTask) -> tuple[Array, Array]:
    """Rows of the task, and the same rows with every free numeric feature perturbed.

    A perturbation is at least one unit of eps, however small the feature's range is, unless its
    effect would hide that of the other features.
    """
    sample = task[np.resize(spread(len(task), PROBE_COUNT), PROBE_COUNT)]
    gains = abs(feature_map.weights).max(axis=0).toarray() * task.scale
    effects = np.geomspace(MIN_PROBE_EFFECT, MAX_PROBE_EFFECT, PROBE_COUNT)[:, None]
    sizes = np.minimum(np.maximum(task.spans, 1), effects / np.maximum(gains, 1e-300))
    signs = np.random.default_rng(0).choice([-1, 1], sizes.shape)
    steps = signs * np.maximum(sizes, task.grains)
    return sample.rows, sample.moved(np.clip(steps, *sample.room))


def predict_changes(feature_map: AffineMap, rows: Array, probes: Array) -> tuple[Floats, Floats]:
    """The change of each output from `rows` to `probes`, and the tolerance for rounding."""
    before, after = zeroed(rows.astype(float)), zeroed(probes.astype(float))
    changes = (feature_map.weights @ (after - before).T).T
    return changes, feature_map.bound_errors(before) + feature_map.bound_errors(after)
