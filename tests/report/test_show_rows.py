"""Outputs hold cells, labels and images of rows only with `show_rows`."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import isoperim

ROW_COUNT = 120
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "salary": RNG.choice(np.arange(7_400_001, 7_499_999, 10), ROW_COUNT, replace=False),
        "town": RNG.choice(["Oslo", "Lima"], ROW_COUNT),
        "email": [f"private{index}@example.org" for index in range(ROW_COUNT)],
        "doctor": [f"private doctor {index % 40}" for index in range(ROW_COUNT)],
    }
)
SCORES = TABLE.salary + 10_000 * (TABLE.town == "Oslo") + RNG.normal(0, 9_000, ROW_COUNT)
LABELS = np.where(SCORES > 7_455_000, "sick", "well")
GROUPS = [f"private group {index // 2}" for index in range(ROW_COUNT)]
OPTIONS = {"metric": "linf", "budget": {"salary": 5000, "town": 1}, "columns": list(TABLE)}
CELL_PATTERN = re.compile("|".join(["private", *map(str, sorted(TABLE.salary)[1:-1])]))
ROW_LABEL_PATTERN = re.compile(r'row \d+(: | \(label )(sick|well)|"label": "(sick|well)')


def make_model():
    encoder = OneHotEncoder(handle_unknown="ignore")
    columns = make_column_transformer((StandardScaler(), ["salary"]), (encoder, ["town", "email"]))
    return make_pipeline(columns, LogisticRegression())


def run_audit(model_names=None, **options):
    model = make_model().fit(TABLE[:100], LABELS[:100])  # It has not seen the last addresses.
    model = dict.fromkeys(model_names, model) if model_names else model
    return isoperim.audit(model, TABLE, LABELS, groups=GROUPS, effort=0.1, **OPTIONS, **options)


def run_poison(**options):
    limits = {"train_size": 20, "trials": 2, "draws": 5, "effort": 0.1}
    target = int(np.abs(SCORES - 7_455_000).argmin())
    return isoperim.poison(
        NearestCentroid(), TABLE[["salary"]], LABELS, target=target, **limits, **options
    )


COMMANDS = {
    "audit": run_audit,
    "comparison": lambda: run_audit(["old", "new"], limits=False),
    "compare": lambda: isoperim.compare(
        TABLE, LABELS, eps=1, risk=0.1, adversarial_risk=0.5, effort=0.1, **OPTIONS
    ),
    "curve": lambda: isoperim.curve(TABLE, risk=0.2, method="halfspace", effort=0.1, **OPTIONS),
    "floor": lambda: isoperim.floor(TABLE[["salary"]], LABELS, metric="linf", eps=5000),
    "ceiling": lambda: isoperim.ceiling(TABLE, LABELS, method="constant", **OPTIONS),
    "poison": run_poison,
}


@pytest.fixture(autouse=True)
def use_one_process(monkeypatch):
    monkeypatch.setenv("ISOPERIM_THREADS", "1")


@pytest.fixture(scope="module")
def audit_result():
    return run_audit(eps=1, limits=False)


@pytest.mark.parametrize("command", COMMANDS)
def test_outputs_hold_cells_only_with_show_rows(command, render_outputs):
    result = COMMANDS[command]()
    for name, output in render_outputs(result).items():
        assert not CELL_PATTERN.findall(output.replace(",", "")), name
        assert not ROW_LABEL_PATTERN.findall(output), name
    assert CELL_PATTERN.search(render_outputs(result.copy(show_rows=True))["page.html"])
    assert not result.data.show_rows


def test_copy_of_loaded_result_equals_result_with_show_rows(audit_result, render_outputs, tmp_path):
    audit_result.save(tmp_path / "result.npz")
    loaded, shown = (
        isoperim.load(tmp_path / "result.npz"),
        run_audit(eps=1, limits=False, show_rows=True),
    )
    assert render_outputs(loaded.copy(show_rows=True)) == render_outputs(shown)
    assert render_outputs(shown.copy(show_rows=False)) == render_outputs(loaded)


def test_examples_report_row_indices_and_change_sizes(audit_result):
    examples, adversarial = audit_result.to_dict()["examples"], audit_result.adversarial_examples
    assert {name for example in examples for name in example["change_sizes"]} == {"salary", "town"}
    for example in examples:
        before, after = TABLE.iloc[example["row"]], adversarial.iloc[example["row"]]
        sizes = {"salary": abs(after.salary - before.salary), "town": None}
        assert example.keys() == {"row", "distance", "change_sizes"}
        assert example["change_sizes"] == {n: sizes[n] for n in sizes if before[n] != after[n]}


def test_record_lists_only_mutable_or_common_categories():
    table = TABLE.assign(ward=["north", "south", "east"] * 40, comment=["secret", "none"] * 60)
    result = isoperim.floor(table, LABELS, **OPTIONS | {"columns": list(table)})
    categories = result.record()["data"]["categories"]
    assert categories == {"1": ["Lima", "Oslo"], "4": ["east", "north", "south"]}


def test_page_holds_images_only_with_show_rows(attack, colours, render_outputs):
    images, labels = colours
    model = LogisticRegression().fit(images.reshape(len(images), -1) / 255, labels)
    result = attack(model, images, labels, metric="linf", eps=0.3, effort=0.1)
    page = render_outputs(result)["page.html"]
    assert "<img" not in page and "<td>row" not in page
    assert f"row {result.evidence.exhibits[0].number} at " in page
    assert "<figure><img" in render_outputs(result.copy(show_rows=True))["page.html"]


def test_poison_hides_learner_exception_message(render_outputs):
    result = run_poison()
    work = replace(result.work, failures=1, first_failure="ValueError: unknown value 'private'")
    result = replace(result, work=work)
    assert result.record()["first_failure"] == "ValueError"
    assert "private" not in "".join(render_outputs(result).values())
    assert "'private'" in str(result.copy(show_rows=True))
