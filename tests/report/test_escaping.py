"""Control characters and markup in outputs."""

import json
import re
from dataclasses import replace
from html import unescape

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import isoperim
from isoperim.report.figures import write_plot

CONTROLS = "\x1b\x07\x7f\x9b\u202e\u2066"
ESCAPED_NAME = r"a\x1b\x07\x7f\x9b\u202e\u2066z"
NAME = f"a{CONTROLS}z"


def test_outputs_escape_control_characters(render_outputs, tmp_path):
    values = np.linspace(-1, 1, 40)
    table = pd.DataFrame({NAME: values, "kind": [NAME, "plain"] * 20})
    labels = np.where(values + np.tile([0.2, -0.2], 20) > 0, NAME, "other")
    result = isoperim.audit(
        {NAME: lambda rows: np.where(rows[NAME] > 0, NAME, "other")},
        table,
        labels,
        metric="l2",
        eps=0.3,
        effort=0.1,
        show_rows=True,
        examples=tmp_path / "examples",
    )
    write_plot(result, tmp_path / "plot.svg")
    outputs = render_outputs(result)
    outputs["svg"] = (tmp_path / "plot.svg").read_text()
    outputs["examples"] = next(tmp_path.glob("examples/*/examples.csv")).read_text()
    for name, output in outputs.items():
        assert not set(CONTROLS) & set(output), name
    for name in ("text", "notebook", "page.html", "table.csv", "examples"):
        assert ESCAPED_NAME in outputs[name], name
    record = re.search(r"<pre>(.*)</pre>", outputs["page.html"], re.DOTALL)[1]
    assert json.loads(unescape(record))["data"]["columns"] == [NAME, "kind"]


def test_input_error_escapes_control_characters():
    with pytest.raises(isoperim.InputError, match=re.escape(ESCAPED_NAME)):
        isoperim.floor(pd.DataFrame({NAME: [0.5, 1.5]}), [0, 1], metric="l2", eps=1, fixed="b")


@pytest.fixture
def linear_audit(attack, blobs):
    return attack(LogisticRegression().fit(*blobs()), *blobs(), eps=0.1)


def test_html_formats_command_names_as_code(linear_audit, render_outputs):
    outputs = render_outputs(linear_audit)
    for name in ("notebook", "page.html"):
        assert "run <code>floor</code> and <code>ceiling</code>" in outputs[name]
        assert "`" not in outputs[name]


def test_outputs_warn_of_revoked_certificates(linear_audit, render_outputs):
    settings = replace(linear_audit.settings, unproved="an example contradicts a certificate")
    revoked = replace(linear_audit, evidence=replace(linear_audit.evidence, settings=settings))
    outputs, warning = render_outputs(revoked), "Warning: this model has no certificate"
    assert outputs["text"].split("\n\n")[1].startswith(warning)
    assert f'<p class="warning">{warning}' in outputs["page.html"]
    assert warning in outputs["notebook"]
    assert warning not in str(linear_audit)
