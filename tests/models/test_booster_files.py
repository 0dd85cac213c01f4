"""Empty, truncated and corrupt model files raise InputError, and never crash the process."""

import json
from contextlib import suppress

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skl2onnx
import skops.io
import xgboost
from sklearn.linear_model import LogisticRegression

from isoperim.models.adapters.booster_files import sanitize_lightgbm_text, validate_xgboost_file
from isoperim.models.adapters.loading import adapter_for
from isoperim.support.errors import InputError

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"amount": RNG.normal(size=200), "city": pd.Categorical(RNG.choice(["Genf", "Zürich"], 200))}
)
LABELS = (FRAME.amount + FRAME.city.cat.codes > 0.5).astype(int)
ARRAY = np.float32(FRAME[["amount"]])


@pytest.fixture(scope="module")
def lightgbm_booster():
    options = {"n_estimators": 2, "num_leaves": 4, "min_data_per_group": 1}
    return lightgbm.LGBMClassifier(**options, n_jobs=1, verbose=-1).fit(FRAME, LABELS).booster_


@pytest.fixture(scope="module")
def xgboost_booster():
    model = xgboost.XGBClassifier(n_estimators=1, max_depth=2, n_jobs=1)
    return model.fit(FRAME, LABELS).get_booster()


def load_model(path, content):
    path.write_bytes(content)
    return adapter_for(path, allow_pickle=False)


def find_accepted_prefixes(validate, content, step=1):
    """The lengths of the proper prefixes of `content` on which `validate` raises no ValueError."""
    validate(content)
    lengths = []
    for length in range(0, len(content), step):
        with suppress(ValueError):
            validate(content[:length])
            lengths.append(length)
    return lengths


@pytest.mark.parametrize(("file_format", "step"), [("json", 1), ("ubj", 3)])
def test_validation_rejects_prefixes_of_xgboost_file(xgboost_booster, file_format, step):
    content = xgboost_booster.save_raw(file_format)
    assert find_accepted_prefixes(validate_xgboost_file, content, step) == []


def test_validation_rejects_incomplete_prefixes_of_lightgbm_file(lightgbm_booster):
    text = lightgbm_booster.model_to_string()
    # The first is exactly what LightGBM's C API writes. The second lacks only the last newline.
    complete = [text.index("\npandas_categorical"), len(text) - 1]
    assert find_accepted_prefixes(sanitize_lightgbm_text, text) == complete


def test_load_rejects_prefixes_of_each_format(tmp_path, lightgbm_booster, xgboost_booster):
    linear = LogisticRegression().fit(ARRAY, LABELS)
    booster = catboost.CatBoostClassifier(
        iterations=2, depth=1, thread_count=1, verbose=0, allow_writing_files=False
    )
    booster.fit(ARRAY, LABELS).save_model(tmp_path / "complete.cbm")
    contents = {
        "model.txt": lightgbm_booster.model_to_string().encode(),
        "model.json": xgboost_booster.save_raw("json"),
        "model.ubj": xgboost_booster.save_raw("ubj"),
        "model.cbm": (tmp_path / "complete.cbm").read_bytes(),
        "model.onnx": skl2onnx.to_onnx(linear, ARRAY).SerializeToString(),
        "model.skops": skops.io.dumps(linear),
    }
    for name, content in contents.items():
        load_model(tmp_path / name, content)
        for eighths in range(8):
            with pytest.raises(InputError, match="Cannot load"):
                load_model(tmp_path / name, content[: len(content) * eighths // 8])


def test_load_accepts_crlf_line_ends(tmp_path, lightgbm_booster, xgboost_booster):
    indented = json.dumps(json.loads(xgboost_booster.save_raw("json")), indent=1)
    for name, text, expected in (
        ("model.txt", lightgbm_booster.model_to_string(), lightgbm_booster.predict(FRAME)),
        ("model.json", indented, xgboost_booster.inplace_predict(FRAME)),
    ):
        adapter = load_model(tmp_path / name, text.replace("\n", "\r\n").encode())
        reordered = FRAME.assign(city=FRAME.city.cat.reorder_categories(["Zürich", "Genf"]))
        np.testing.assert_array_equal(adapter.call(reordered), expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("num_leaves=4", "num_leaves=9", "leaf_value"),
        ("split_feature=0", "split_feature=7", "split_feature"),
        ("right_child=", "right_chilt=", "right_child"),
        ("num_cat=1", "num_cat=0", "categorical threshold"),
        ("num_tree_per_iteration=1", "num_tree_per_iteration=0", "num_tree_per_iteration"),
        ("leaf_value=", "leaf_value=1", "tree_sizes"),
        ("[boosting: gbdt]", "[boosting]", "truncated or corrupt"),
    ],
)
def test_load_rejects_corrupt_lightgbm_field(tmp_path, lightgbm_booster, old, new, message):
    content = lightgbm_booster.model_to_string().replace(old, new).encode()
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "model.txt", content)


@pytest.mark.parametrize(
    ("field", "value"),
    [("left_children", 0), ("right_children", 99), ("split_indices", 99), ("categories_sizes", 99)],
)
def test_load_rejects_xgboost_index_out_of_range(tmp_path, xgboost_booster, field, value):
    document = json.loads(xgboost_booster.save_raw("json"))
    document["learner"]["gradient_booster"]["model"]["trees"][0][field][0] = value
    with pytest.raises(InputError, match="out of range"):
        load_model(tmp_path / "model.json", json.dumps(document).encode())
