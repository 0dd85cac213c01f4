"""What the learner receives, and what is refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import isoperim

SMALL = {"train_size": 12, "trials": 2, "draws": 5}
IMAGES = np.random.default_rng(0).integers(256, size=(30, 4, 4), dtype=np.uint8)
NAMES = np.array(["cat", "dog", "eel"] * 10)


@pytest.fixture
def people():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"age": random.normal(40, 9, 60), "town": random.choice(["a", "b"], 60)})
    return frame.assign(grade=pd.Categorical(random.choice([1, 10, 2], 60)), label=frame.age > 40)


def test_a_function_gets_images_on_the_unit_scale_without_copies_of_the_target():
    images, received = IMAGES.copy(), []
    images[7] = images[3]

    def learn(rows, labels):
        received.append((rows.copy(), labels))
        rows[:] = 0
        return lambda queries: labels[: len(queries)]

    result = isoperim.poison(learn, images, NAMES, target=(images[3], "cat"), **SMALL)
    assert len(result.pool) == 28
    for rows, labels in received:
        matches = (rows[:, None] == images / 255).all(axis=(2, 3))
        assert (matches.sum(axis=1) == 1).all()
        assert (NAMES[matches.argmax(axis=1)] == labels).all()


def scores_of_seen_classes(rows, labels):
    means = np.array([rows[labels == name].mean(axis=0) for name in np.unique(labels)])
    return lambda queries: -((queries[:, None] - means) ** 2).sum(axis=(2, 3))


@pytest.mark.parametrize("learner", [SVC, lambda: KNeighborsClassifier(1), scores_of_seen_classes])
def test_classes_factories_and_scoring_functions_are_learners(learner):
    result = isoperim.poison(learner, IMAGES, NAMES, target=0, **SMALL)
    assert result.success_rate == 1


@pytest.mark.parametrize("source", ["pandas", "polars", "csv"])
def test_a_pipeline_gets_names_and_category_values(people, source, tmp_path):
    steps = (StandardScaler(), ["age"]), (OneHotEncoder(categories=[["a", "b"]]), ["town"])
    pipeline = make_pipeline(make_column_transformer(*steps), DecisionTreeClassifier())
    people.to_csv(path := tmp_path / "people.csv", index=False)
    data = {"pandas": people, "polars": pl.read_csv(path), "csv": path}[source]
    row = {"pandas": people.iloc[0], "polars": pl.read_csv(path)[0]}.get(
        source, dict(people.loc[0])
    )
    asked = SMALL | {"trials": 1, "train_size": 6, "effort": 0.1, "categorical": ["town", "grade"]}
    result = isoperim.poison(pipeline, data, "label", target=(row, people.label[0]), **asked)
    assert (result.work.failures, len(result.pool)) == (0, 59)
    poisoned = people.iloc[result.trials[0].poisoned]
    pipeline.set_params(decisiontreeclassifier__random_state=0).fit(poisoned, poisoned.label)
    assert pipeline.predict(people[:1]) != people.label[0]


def test_a_function_gets_back_the_frame_that_was_given(people):
    frames = []
    features = people.drop(columns="label")
    asked = SMALL | {"event": lambda model: True, "categorical": ["town"]}
    isoperim.poison(lambda rows, labels: frames.append(rows), features, people.label, **asked)
    expected = features.set_index("age", drop=False).loc[frames[0].age].reset_index(drop=True)
    pd.testing.assert_frame_equal(frames[0], expected)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"learner": "svm"}, "Give an estimator"),
        ({"learner": LinearRegression(), "labels": np.arange(30) % 3}, "is a regressor"),
        ({"learner": lambda x, y: lambda rows: ["fox"] * len(rows)}, "not one of the labels"),
        ({"learner": KNeighborsClassifier(50)}, "failed on all 5 draws.*n_neighbors"),
        ({"labels": None}, "no labels"),
        ({"train_size": 0}, "train_size"),
        ({"target": 30}, "from 0 to 29"),
        ({"target": IMAGES[0]}, "pair"),
        ({"target": (IMAGES[0], "fox")}, "'cat', 'dog', 'eel'"),
        ({"target": (IMAGES[0, 0], "cat")}, "one row of 16"),
        ({"target": (IMAGES[0] / 255, "cat")}, "from 0 to 255"),
        ({"max_error": 0.1}, "Name one event"),
        ({"target": None, "max_error": 5}, "max_error"),
        ({"target": None, "event": 3}, "function"),
        ({"target": None, "test": IMAGES}, "test rows have no labels"),
        ({"target": None, "data": IMAGES[:2], "labels": NAMES[:2]}, "more rows"),
        ({"search": "fast"}, "greedy or exact"),
        ({"search": "exact"}, "exact search may need"),
        ({"search": "online", "train_size": 400}, "online search may need"),
        ({"mean_budget": -1}, "mean_budget"),
    ],
)
def test_bad_input_is_refused_with_its_cause(changed, message):
    given = {"learner": KNeighborsClassifier(1), "data": IMAGES, "labels": NAMES, "target": 0}
    with pytest.raises(isoperim.InputError, match=message):
        isoperim.poison(**given | SMALL | changed)
