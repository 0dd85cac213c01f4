"""Every command's result has one shape, and opens whole after it is saved."""

import json
from dataclasses import fields, is_dataclass
from datetime import date
from decimal import Decimal
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import isoperim
from isoperim import InputError
from isoperim.cli.main import main
from isoperim.commands.storage import TYPES

STORED = Path(__file__).parent
ROWS = np.random.default_rng(0).normal(size=(120, 4))
LABELS = (ROWS[:, 0] + ROWS[:, 1] ** 2 > 0.8).astype(int)
TABLE = pd.DataFrame(ROWS, columns=list("abcd")).assign(town=pd.Categorical(["u", "v", "w"] * 40))
IMAGES = np.random.default_rng(0).integers(256, size=(120, 2, 3), dtype=np.uint8)
L2 = {"metric": "l2", "eps": 0.3}


def audit_of_a_frame():
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    model = make_pipeline(encoder, LogisticRegression()).fit(TABLE, LABELS)
    options = {"metric": "linf", "budget": "std", "sample": 40, "target": 1, "effort": 0.1}
    return isoperim.audit(model, TABLE, LABELS, eps=[0.1, 0.3], **options)


def audit_of(rows, **options):
    return isoperim.audit(LogisticRegression().fit(ROWS, LABELS), rows, LABELS, **L2, **options)


def poisoning(**event):
    learner = KNeighborsClassifier(1)
    return isoperim.poison(learner, ROWS, LABELS, train_size=20, trials=3, draws=30, **event)


MAKERS = {
    "measure": lambda: isoperim.measure(ROWS, LABELS, risk=0.3, method="halfspace", **L2),
    "curve": lambda: isoperim.curve(IMAGES, metric="linf", eps=[0.02, 0.1], risk=0.3, effort=0.1),
    "floor": lambda: isoperim.floor(ROWS, np.array(["no", "yes"])[LABELS], bounds=(-9, None), **L2),
    "floors": lambda: isoperim.floor(
        TABLE, np.arange(120) % 4, metric="l0", eps=[1, 2], log_loss=True
    ),
    "ceiling": lambda: isoperim.ceiling(TABLE, LABELS, effort=0.1, **L2),
    "ceilings": lambda: isoperim.ceiling(IMAGES, LABELS, metric="linf", eps=[0, 0.1], effort=0.1),
    "audit": lambda: audit_of(ROWS, effort=0.1),
    "sparse": lambda: audit_of(scipy.sparse.csr_array(ROWS), limits=False),
    "frame": audit_of_a_frame,
    "compare": lambda: isoperim.compare(ROWS, risk=0.2, adversarial_risk=0.5, effort=0.1, **L2),
    "target": lambda: poisoning(target=3),
    "error": lambda: poisoning(max_error=0.35),
    "ranking": lambda: poisoning(rank=2),
}


def assert_same(first, second):
    if is_dataclass(first):
        assert type(first) is type(second)
        for field in fields(first):
            assert_same(getattr(first, field.name), getattr(second, field.name))
    elif isinstance(first, dict):
        assert_same(list(first.items()), list(second.items()))
    elif isinstance(first, tuple | list):
        for pair in zip(first, second, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(first, second, strict=isinstance(first, np.ndarray))


@pytest.mark.parametrize("name", MAKERS)
def test_a_result_opens_whole(name, tmp_path):
    result = MAKERS[name]()
    result.save(tmp_path / "r.npz")
    loaded = isoperim.load(tmp_path / "r.npz")
    assert_same(result, loaded)
    assert (str(loaded), loaded.threat) == (str(result), result.threat)
    assert json.dumps(loaded.to_dict(), allow_nan=False) == json.dumps(result.to_dict())
    assert loaded.settings.confidence == 0.95 and loaded.data.rows == 120
    pd.testing.assert_frame_equal(loaded.to_frame(), result.to_frame())
    entries = result.attacks if isinstance(result, isoperim.Poisoning) else result.results
    figure = next(n for n in ("adversarial_risk", "loss", "success_rate") if hasattr(entries[0], n))
    assert result.to_frame()[figure].tolist() == [getattr(entry, figure) for entry in entries]
    with np.load(tmp_path / "r.npz", allow_pickle=False) as archive:
        assert all(array.dtype != object for array in archive.values())


def test_a_loaded_audit_has_its_examples_and_its_proof(tmp_path):
    result = audit_of_a_frame()
    result.save(tmp_path / "r.npz")
    loaded = isoperim.load(tmp_path / "r.npz")
    pd.testing.assert_frame_equal(loaded[1].adversarial_examples, result[1].adversarial_examples)
    assert loaded[1].full_floor.verify(TABLE, LABELS)


@pytest.mark.parametrize(
    "values",
    [
        pd.to_datetime(["2020-01-01", "2021-06-01"], utc=True),
        [date(2020, 1, 1), date(2021, 6, 1)],
        [Decimal("1.5"), Decimal("2.5")],
        pd.interval_range(0, 2),
    ],
)
def test_categories_keep_their_type(values, tmp_path):
    frame = TABLE.assign(town=pd.Categorical.from_codes(LABELS, values))
    result = isoperim.audit(lambda rows: rows["a"] > 0, frame, LABELS, limits=False, sample=9, **L2)
    result.save(tmp_path / "r.npz")
    loaded = isoperim.load(tmp_path / "r.npz").adversarial_examples
    assert loaded["town"].tolist() == result.adversarial_examples["town"].tolist()


@pytest.mark.parametrize(
    "name",
    [
        *["2/curve", "2/floor", "2/frame", "2/target", "3/table", "4/table", "4/images"],
        *["5/models", "6/table"],
    ],
)
def test_stored_files_keep_opening(name, tmp_path):
    result = isoperim.load(STORED / f"version{name}.npz")
    assert str(result) and result.plot().has_data()
    result.report(tmp_path / "page.html")
    figures = pd.read_csv(STORED / f"version{name}.csv").select_dtypes("number")
    np.testing.assert_allclose(result.to_frame()[figures.columns].astype(float), figures)


@pytest.mark.parametrize("name", ["linear", "trees", "network", "prototypes"])
def test_stored_classifiers_keep_their_answers(name):
    scores = isoperim.load(STORED / f"version4/{name}.npz").decision_function(TABLE[:20])
    np.testing.assert_allclose(scores, pd.read_csv(STORED / "version4/scores.csv")[name])


def test_stored_types_change_only_with_the_version():
    kinds = {name: getattr(import_module(f"isoperim.{home}"), name) for name, home in TYPES.items()}
    found = {name: [field.name for field in fields(kind)] for name, kind in kinds.items()}
    assert found == json.loads((STORED / "fields.json").read_text())


def test_a_file_can_name_only_the_stored_types(tmp_path):
    records = [{"type": "Path", "fields": {}}]
    header = json.dumps({"format": "isoperim measure", "version": 2, "records": records})
    np.savez(tmp_path / "r.npz", header=header.encode())
    with pytest.raises(InputError, match="not a whole saved result"):
        isoperim.load(tmp_path / "r.npz")


@pytest.mark.parametrize(
    "command",
    [
        "floor --metric l2 --eps 0.3",
        "audit --metric l2 --eps 0.3 --risk 0.2 --adversarial-risk 0.5 --effort 0.1",
        "poison --learner sklearn.neighbors:KNeighborsClassifier --train-size 20 --trials 2 "
        "--draws 20 --max-error 0.3",
    ],
)
def test_each_command_saves(command, tmp_path, capsys):
    np.savez(data := tmp_path / "data.npz", x=ROWS, y=LABELS)
    name, *options = command.split()
    assert main([name, str(data), *options, "--json", "--save", str(tmp_path / "r.npz")]) == 0
    printed = json.loads(capsys.readouterr().out)["results"]
    saved = isoperim.load(tmp_path / "r.npz").to_dict()
    assert printed == json.loads(json.dumps(saved.get("results", [saved])))
