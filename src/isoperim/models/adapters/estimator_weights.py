"""The affine map of a scikit-learn pipeline, composed from its steps' fitted parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from isoperim.models.adapters.pipelines import (
    ENCODERS,
    SCALERS,
    SELECTORS,
    get_branches,
    get_imputed_mask,
    get_scaler_coefficients,
    iterate_steps,
    own_name,
    walk_steps,
)
from isoperim.models.affine_map import MIN_PRECISION, AffineMap, get_magnitudes, get_precision
from isoperim.models.networks.network import picking
from isoperim.support.arrays import Indices

PARAMETER_ARRAYS = ("coef_", "components_", "scale_")


def read_linear_classifier(model: Any, batch: Any, precision: float) -> AffineMap:
    """The map from the inputs of `model` to its `decision_function`."""
    *_, classifier = iterate_steps(model)
    class_count = len(classifier.classes_)
    # See Estimator.scores.
    scores = [[-0.5], [0.5]] if class_count == 2 else np.eye(class_count)
    return read_steps([model], AffineMap.from_weights(scores), batch, precision)


def read_steps(steps: Sequence[Any], outer: AffineMap, batch: Any, precision: float) -> AffineMap:
    """`outer` composed with affine `steps`, for batches of the same dtypes as `batch`.

    `precision` is the machine epsilon of the data. Encoded inputs get weight 0.
    """
    parts = [part for step in steps for part in walk_steps(step)]
    encoded_dtypes = [getattr(part, "dtype", float) for part in parts if own_name(part) in ENCODERS]
    dtypes = [*getattr(batch, "dtypes", ()), getattr(batch, "dtype", None), *encoded_dtypes]
    # float32 parameters give float32 arithmetic unless the inputs promote it to float64.
    if precision > MIN_PRECISION or any(map(_is_narrow, dtypes)):
        attributes = (vars(part).get(name) for part in parts for name in PARAMETER_ARRAYS)
        parameter_dtypes = [array.dtype for array in attributes if array is not None]
        precision = max(precision, get_precision([*encoded_dtypes, *parameter_dtypes]))
    return _PipelineReader(precision).prepend_steps(steps, outer)


def _is_narrow(dtype: Any) -> bool:
    dtype = np.dtype(dtype) if isinstance(dtype, type | str) else dtype
    return getattr(dtype, "kind", "O") in "biuf" and getattr(dtype, "itemsize", 1) < 8


@dataclass(frozen=True)
class _PipelineReader:
    """Composes from the last step to the first, so that the cost is linear in the width."""

    precision: float
    """The largest machine epsilon that the input of any step may have."""

    def prepend_steps(self, steps: Sequence[Any], outer: AffineMap) -> AffineMap:
        for step in reversed([*chain.from_iterable(map(iterate_steps, steps))]):
            outer = self._prepend_step(step, outer)
        return outer

    def _prepend_step(self, step: Any, outer: AffineMap) -> AffineMap:
        name, width = own_name(step), step.n_features_in_
        if name == "ColumnTransformer":
            return self._prepend_branches(step, outer)
        if name in SCALERS:
            scales, offsets = get_scaler_coefficients(step)
            dtypes = [] if step.scale_ is None else [step.scale_.dtype]
            # On sparse input, a scaler inverts `scale_` in that array's own dtype.
            precision = max(self.precision, get_precision(dtypes) * (name != "MinMaxScaler"))
            return outer.prepend_stage(sparse.diags_array(scales), offsets, precision)
        if name in SELECTORS:
            return outer.prepend_stage(_make_selection(step.get_support(indices=True), width))
        if name == "SimpleImputer":
            indices = np.flatnonzero(get_imputed_mask(step))
            padding = (0, outer.weights.shape[1] - len(indices))  # The missing indicators.
            selection = _make_selection(np.pad(indices, padding, constant_values=-1), width)
            fill_values = get_magnitudes(step.statistics_[indices])
            return outer.prepend_stage(selection, np.pad(fill_values, padding, constant_values=1))
        if name in ENCODERS:
            constants = sparse.csr_array((outer.weights.shape[1], width))
            return outer.prepend_stage(constants, _bound_encoded_values(step))
        if name == "PCA":
            return self._prepend_pca(step, outer)
        if name == "TruncatedSVD":
            return self._prepend_product(outer, step.components_)
        if name in ("SVC", "NuSVC"):  # libsvm sums over the support vectors, in float64.
            outer = outer.prepend_stage(step.dual_coef_, step.intercept_)
            return outer.prepend_stage(step.support_vectors_)
        return self._prepend_product(outer, step.coef_.reshape(-1, width), step.intercept_)

    def _prepend_product(self, outer: AffineMap, matrix: Any, offsets: Any = 0.0) -> AffineMap:
        # A matrix product is computed in the wider of its operands' dtypes.
        precision = min(self.precision, get_precision([matrix.dtype]))
        return outer.prepend_stage(matrix, offsets, precision)

    def _prepend_pca(self, step: Any, outer: AffineMap) -> AffineMap:
        if step.whiten:
            deviations = np.sqrt(step.explained_variance_)
            deviations = np.maximum(deviations, np.finfo(deviations.dtype).eps).astype(float)
            outer = outer.prepend_stage(sparse.diags_array(1 / deviations), 0.0, self.precision)
        return self._prepend_product(outer, step.components_, step.components_ @ step.mean_)

    def _prepend_branches(self, step: Any, outer: AffineMap) -> AffineMap:
        weights, errors = outer.weights.tocsc(), outer.error_weights.tocsc()
        error_offsets, maps, input_indices = outer.error_offsets, [], []
        for branch, indices, outputs, factor in get_branches(step):
            inner = AffineMap(weights[:, outputs], errors[:, outputs], np.zeros(len(error_offsets)))
            if factor != 1:
                scaling = factor * sparse.eye_array(inner.weights.shape[1])
                inner = inner.prepend_stage(scaling, 0.0, self.precision)
            maps.append(self.prepend_steps([branch], inner))
            input_indices.append(indices)
            error_offsets = error_offsets + maps[-1].error_offsets
        stacked = AffineMap(
            sparse.hstack([part.weights for part in maps], "csr"),
            sparse.hstack([part.error_weights for part in maps], "csr"),
            error_offsets,
        )
        selection = _make_selection(np.concatenate(input_indices), step.n_features_in_)
        return stacked.prepend_stage(selection)


def _make_selection(indices: Indices, width: int) -> Any:
    return picking(indices, np.ones(len(indices)), width)


def _bound_encoded_values(encoder: Any) -> float:
    """The largest absolute value that the encoder can output."""
    match own_name(encoder):
        case "OrdinalEncoder":
            special_codes = get_magnitudes([encoder.unknown_value, encoder.encoded_missing_value])
            values = np.r_[special_codes, [len(levels) for levels in encoder.categories_]]
        case "TargetEncoder":
            values = np.hstack([encoder.target_mean_, *encoder.encodings_])
        case _:
            values = np.ones(1)
    return float(np.abs(values).max())
