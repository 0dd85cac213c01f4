"""With `whole=`, `categories=` and numeric budgets stated, other rows do not affect a row."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import isoperim

TOWNS = ["Bern", "Lima", "Oslo"]
ESTIMATORS = {
    "linear": LogisticRegression(),
    "tree": DecisionTreeClassifier(max_depth=4, random_state=0),
    "boosting": GradientBoostingClassifier(n_estimators=4, learning_rate=0.5, random_state=0),
}

# Integer-valued and tiny floats are the values from which a wrong domain could be inferred.
ratios = st.sampled_from([0.0, 1.0, 1e-20]) | st.integers(-200, 200).map(lambda value: value / 100)
records = st.tuples(ratios, st.integers(0, 9), st.sampled_from(TOWNS))
threats = st.fixed_dictionaries(
    {
        "metric": st.sampled_from(["linf", "l2", "l1"]),
        "budget": st.fixed_dictionaries(
            {
                "ratio": st.sampled_from([0.2, 0.5, 2]),
                "visits": st.sampled_from([1, 2.5]),
                "town": st.sampled_from([0.5, 1, 2]),
            }
        ),
        "whole": st.sampled_from([False, ["visits"]]),
        "categories": st.fixed_dictionaries(
            {"town": st.lists(st.sampled_from(TOWNS), min_size=1, unique=True)}
        ),
    }
)


def create_frame(rows):
    return pd.DataFrame(rows, columns=["ratio", "visits", "town"])


@cache
def fit_model(name):
    rng = np.random.default_rng(0)
    columns = rng.normal(size=200), rng.integers(10, size=200), rng.choice(TOWNS, 200)
    frame = create_frame(zip(*columns, strict=True))
    labels = frame["ratio"] + frame["visits"] / 4 + 2 * (frame["town"] == "Oslo") > 1.8
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    return make_pipeline(encoder, ESTIMATORS[name]).fit(frame, labels.astype(int))


def audit_rows(model, rows, threat):
    frame = create_frame(rows)
    return isoperim.audit(model, frame, model.predict(frame), eps=1, limits=False, **threat)


@pytest.mark.parametrize("name", ESTIMATORS)
@settings(max_examples=3, derandomize=True, deadline=None, phases=[Phase.explicit, Phase.generate])
@given(row=records, other_rows=st.lists(records, min_size=1, max_size=6), threat=threats)
@example(
    row=(0.0, 2, "Bern"),
    other_rows=[(0.37, 8, "Oslo"), (-1.5, 0, "Lima")],
    threat={
        "metric": "linf",
        "budget": {"ratio": 0.5, "visits": 1, "town": 2},
        "whole": ["visits"],
        "categories": {"town": TOWNS},
    },
)
def test_certificate_is_independent_of_other_rows(name, row, other_rows, threat):
    model = fit_model(name)
    single_result = audit_rows(model, [row], threat)
    batch_result = audit_rows(model, [*other_rows, row], threat)
    assert single_result.exact and batch_result.exact
    assert (single_result.distances[0] <= 1) == (batch_result.distances[-1] <= 1)
    expected_distance = pytest.approx(single_result.certified_distances[0], rel=1e-6)
    assert batch_result.certified_distances[-1] == expected_distance
