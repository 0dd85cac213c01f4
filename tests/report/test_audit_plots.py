"""An audit's plot agrees with its table, and orders the floor, the ceiling and the models."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression

import isoperim
from isoperim.report.summary import percent, summarise

RNG = np.random.default_rng(0)
LABELS = RNG.integers(2, size=400)
ROWS = RNG.normal(size=(400, 2)) + np.outer(3 * LABELS - 1.5, [1, 0])


@pytest.fixture(scope="module")
def comparison():
    models = {
        "tilted": LogisticRegression().fit([[-1, -1], [1, 1]], [0, 1]),
        "optimal": LogisticRegression().fit([[-1, 0], [1, 0]], [0, 1]),
    }
    return isoperim.audit(models, ROWS, LABELS, metric="l2", eps=[0.3, 0.9], effort=0.1)


def draw_result(result):
    return result.plot(Figure().add_subplot())


def get_line_data(axes, prefix):
    [line] = [line for line in axes.lines if line.get_label().startswith(prefix)]
    return line.get_data()


def get_table_column(result, header):
    summary = summarise(result)
    return [row[summary.headers.index(header)] for row in summary.rows]


def replace_ceilings(curve, certified_distance):
    """`curve`, with trained classifiers that have this certified distance on every row."""

    def replace_ceiling(result):
        distances = np.full(len(result.ceiling.wrong), certified_distance)
        ceiling = replace(result.ceiling, wrong=distances == 0, certified_distances=distances)
        return replace(result, ceiling=ceiling)

    return replace(curve, results=tuple(map(replace_ceiling, curve)))


def compute_optimal_risks(radii):
    margins = ROWS[:, 0] * (2 * LABELS - 1)
    return (margins <= np.array(radii)[:, None]).mean(axis=1)


def test_error_bars_equal_table_intervals_with_undecided_rows(comparison):
    result = comparison["optimal"][-1]
    errors = replace(result.errors, certified=result.errors.certified / 2)
    result = replace(result, evidence=replace(result.evidence, errors=errors))
    assert result.certified_risk > result.adversarial_risk + 0.1
    [container] = draw_result(result).containers
    [((_, low), (_, high))] = container.lines[2][0].get_segments()
    assert get_table_column(result, "95% interval") == [f"{100 * low:.1f} to {high:.1%}"]


def test_ceiling_curve_takes_minimum_with_certified_model(comparison):
    curve = replace_ceilings(comparison["optimal"], 0.0)
    radii, ceiling = get_line_data(draw_result(curve), "ceiling")
    np.testing.assert_allclose(ceiling, compute_optimal_risks(radii))
    expected = list(map(percent, compute_optimal_risks([0.3, 0.9])))
    assert get_table_column(curve, "reachable: at most") == expected
    assert f"model itself is provably wrong on at most {expected[1]}" in curve._repr_html_()


def test_comparison_ceiling_is_at_most_every_certified_model(comparison):
    audits = tuple(replace_ceilings(curve, 0.0) for curve in comparison.audits)
    axes = draw_result(replace(comparison, audits=audits))
    models = [get_line_data(axes, name)[1] for name in comparison]
    np.testing.assert_array_equal(get_line_data(axes, "ceiling")[1], np.min(models, axis=0))


def test_ceiling_curve_takes_maximum_with_floor(comparison):
    curve = replace_ceilings(comparison["tilted"], np.inf)
    axes = draw_result(curve)
    floor = get_line_data(axes, "floor")[1]
    assert floor[-1] > 0.1
    np.testing.assert_array_equal(get_line_data(axes, "ceiling")[1], floor)
    expected = [percent(result.floor.loss) for result in curve]
    assert get_table_column(curve, "reachable: at most") == expected
