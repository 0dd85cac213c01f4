import json

import pytest


@pytest.fixture
def render_outputs(tmp_path, monkeypatch):
    """Every textual output of a result, by name. The page's plots are skipped, for speed."""
    monkeypatch.setattr("isoperim.report.page.plots_of", lambda result: ())

    def render_result(result):
        outputs = {
            "text": str(result),
            "notebook": result._repr_html_(),
            "json": json.dumps([result.to_dict(), result.record()]),
        }
        result.report(tmp_path / "page.html")
        for name in ("table.csv", "table.md", "table.tex"):
            result.table(tmp_path / name)
        paths = [tmp_path / "page.html", *tmp_path.glob("table.*")]
        return outputs | {path.name: path.read_bytes().decode() for path in paths}

    return render_result
