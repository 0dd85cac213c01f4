"""One self-contained HTML page for any result."""

import base64
import json
import os

from jinja2 import Environment, PackageLoader, StrictUndefined

from isoperim.commands.result import Result
from isoperim.report.data import SHOW_ROWS
from isoperim.report.figures import plots_of, rendered
from isoperim.report.galleries import pictures, table
from isoperim.report.summary import format_html_text, printable, summarise
from isoperim.support.escaping import CONTROL_CHARACTER
from isoperim.support.files import atomic_write
from isoperim.support.versions import versions


def write_page(result: Result, path: str | os.PathLike[str]) -> None:
    templates = Environment(
        loader=PackageLoader("isoperim.report", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    templates.filters |= {"prose": format_html_text, "printable": printable}
    record = json.dumps({"versions": versions(), **result.record()}, indent=2, ensure_ascii=False)
    page = templates.get_template("page.html").render(
        command=result.command,
        summary=summarise(result),
        plots={
            draw.__name__.replace("_", " "): rendered(draw, result, "png")
            for draw in plots_of(result)
        },
        pictures=pictures,
        table=table,
        show_rows_option=SHOW_ROWS,
        record=CONTROL_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", record),
    )
    with atomic_write(path) as stream:
        stream.write(page.encode(errors="replace"))
