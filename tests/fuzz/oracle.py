"""Brute force: a grid of allowed points around each row, through the model's own predictions."""

import numpy as np

from fuzz.tables import NO_DUMMY_CODE, CategoricalFeature, NumericFeature, has_integer_dtype

# The number of grid values on each side of a cell, by the number of mutable features.
HALF_AXIS_LENGTHS = {2: 12, 3: 4, 4: 3}
INTERIOR_FACTOR = 1 - 1e-7  # The outermost points are at this fraction of a certified distance.
MAX_OFFSET = 200  # In units of max(feature.scale, 1). Larger offsets overflow float16 scalers.


def predict_points(case, points):
    """The model's labels, with each point in the user's dtypes if they can represent it."""
    schema = case.schema
    fits_integers, fits_categories = np.ones((2, len(points)), bool)
    for feature, values in zip(schema.features, points.T, strict=True):
        if has_integer_dtype(feature):
            fits_integers &= feature.can_represent(values)
        elif isinstance(feature, CategoricalFeature):
            fits_categories &= feature.can_represent(values)
    is_mutable = [constraint.budget > 0 for constraint in case.threat.constraints]
    labels = np.empty(len(points), int)
    for integer_mask, numeric_schema in (
        (fits_integers, schema),
        (~fits_integers, schema.widen_integers(is_mutable)),
    ):
        for mask, point_schema in (
            (integer_mask & fits_categories, numeric_schema),
            (integer_mask & ~fits_categories, numeric_schema.replace_dtype_categories()),
        ):
            if mask.any():
                labels[mask] = case.predict(point_schema.encode_rows(points[mask]))
    return labels


def build_axis(feature, constraint, value, radius, half_length, is_discrete):
    """The offsets of one cell, both end points included. `radius` is infinite under l0."""
    if constraint.budget == 0 or np.isnan(value):
        return np.zeros(1)
    if constraint.allowed_codes is not None:
        return np.array(sorted({value, *constraint.allowed_codes} - {NO_DUMMY_CODE})) - value
    if feature.dtype == "bool":
        return np.array([0, 1]) - value
    max_offset = min(radius * constraint.budget, MAX_OFFSET * max(feature.scale, 1))
    offsets = [0]
    for sign, bound in ((-1, constraint.lower_bound), (1, constraint.upper_bound)):
        if sign != -constraint.direction:
            end = min(max_offset, abs(bound - value))
            # Beyond the range of the training rows, only the end point is of interest.
            dense_end = min(end, 4 * feature.scale)
            lengths = [*np.linspace(0, dense_end, half_length + 1), end]
            if is_discrete:
                lengths += [*range(1, int(min(end, half_length + 1)) + 1)]
            offsets += [sign * length for length in lengths]
    return np.unique(np.trunc(offsets) if is_discrete else offsets)


def project_offsets(threat, offsets, radius, is_discrete):
    """Shrink the continuous part of each offset until its l1 or l2 cost is at most `radius`."""
    budgets = np.array([constraint.budget or 1 for constraint in threat.constraints])
    is_category = [constraint.allowed_codes is not None for constraint in threat.constraints]
    costs = np.where(is_category, offsets != 0, offsets) / budgets
    power = 1 if threat.metric == "l1" else 2
    remainders = radius**power - threat.compute_norms(costs * is_discrete) ** power
    lengths = threat.compute_norms(costs * ~is_discrete)
    factors = np.minimum(1, remainders.clip(0) ** (1 / power) / np.where(lengths > 0, lengths, 1))
    return np.where(is_discrete, offsets, offsets * factors[:, None])


def apply_offsets(schema, row, offsets):
    """Add `offsets`, rounding toward `row` in each column's floating-point dtype."""
    points = row + offsets
    for index, feature in enumerate(schema.features):
        if isinstance(feature, NumericFeature):
            dtype = np.dtype(float) if feature.has_integer_dtype else feature.numpy_dtype
            values = points[:, index].astype(dtype)
            is_overshoot = np.abs(values.astype(float) - row[index]) > np.abs(offsets[:, index])
            nearer_values = np.nextafter(values, dtype.type(row[index]))
            points[:, index] = np.where(is_overshoot, nearer_values, values)
    return points


def build_grid(schema, threat, row, radius, is_discrete):
    """Points that cover the ball of `radius` around `row`. Some may lie outside it."""
    half_length = HALF_AXIS_LENGTHS[sum(c.budget > 0 for c in threat.constraints)]
    axis_radius = np.inf if threat.metric == "l0" else radius
    axes = [
        build_axis(feature, constraint, value, axis_radius, half_length, discrete)
        for feature, constraint, value, discrete in zip(
            schema.features, threat.constraints, row, is_discrete, strict=True
        )
    ]
    offsets = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(row))
    if threat.metric in ("l1", "l2"):
        offsets = project_offsets(threat, offsets, radius, is_discrete)
    return apply_offsets(schema, row, offsets)


def generate_points(case, row, certified_distance):
    """The allowed grid points within eps or `certified_distance` of `row`, and their costs."""
    schema, threat = case.schema, case.threat
    is_discrete = np.array(
        [c.is_integer or c.allowed_codes is not None for c in threat.constraints]
    )
    # A continuous feature with an integer dtype reaches the model in two dtypes: cover both.
    is_stored_discrete = is_discrete | [has_integer_dtype(f) for f in schema.features]
    masks = [is_discrete] + [is_stored_discrete] * bool((is_stored_discrete != is_discrete).any())
    radii = [certified_distance * INTERIOR_FACTOR]
    if threat.metric == "l0" or certified_distance >= threat.eps * INTERIOR_FACTOR:
        radii.append(threat.eps)
    grid_radii = radii[:1] if threat.metric == "l0" else radii
    points = np.concatenate(
        [build_grid(schema, threat, row, radius, mask) for radius in grid_radii for mask in masks]
    )
    costs = threat.compute_costs(row, points)
    is_within = np.isfinite(costs) & (costs <= max(radii))
    return points[is_within], costs[is_within]


def find_counterexamples(case, certified_distances):
    """Each row's nearest misclassified grid point, its cost, and the number of points evaluated.

    The cost is infinite where there is no such point.
    """
    grids = [
        generate_points(case, row, distance) if distance > 0 else (row[None], np.zeros(1))
        for row, distance in zip(case.rows, certified_distances, strict=True)
    ]
    predictions = predict_points(case, np.concatenate([points for points, _ in grids]))
    row_predictions = np.split(predictions, np.cumsum([len(costs) for _, costs in grids])[:-1])
    nearest_points, nearest_costs = [], []
    for (points, costs), predicted, label in zip(grids, row_predictions, case.labels, strict=True):
        error_costs = np.where(predicted != label, costs, np.inf)
        nearest_points.append(points[error_costs.argmin()])
        nearest_costs.append(error_costs.min())
    return np.array(nearest_points), np.array(nearest_costs), len(predictions)
