"""Every command's page, as a browser shows it."""

import io
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image
from playwright.sync_api import sync_playwright
from sklearn.linear_model import LogisticRegression

import isoperim
from isoperim.cli.main import main
from isoperim.report.galleries import pictures
from isoperim.report.summary import summarise

HOSTILE = r"<img src=x onerror=alert(1)></pre>$\frac{$"
QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")
THREAT = "--metric l2 --eps 0.2,0.8"
COMMANDS = {
    "bound": "bound gaussian --dim 784 --metric l2 --risk 0.01 --eps 1,2",
    "measure": f"measure table.csv {THREAT} --risk 0.1 --method halfspace --effort 0.1",
    "floor": f"floor table.csv {THREAT}",
    "audit": f"audit table.csv {THREAT} --risk 0.1 --adversarial-risk 0.5 --eps 1 --effort 0.1",
    "poison": "poison table.csv --learner sklearn.neighbors:NearestCentroid --train-size 20 "
    "--trials 3 --target 0",
    "demo": "demo",
}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as driver:
        flags = [f"--disable-{part}" for part in QUIET]
        yield driver.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def table():
    rows = np.random.default_rng(0).standard_normal((200, 3))
    frame = pd.DataFrame(rows, columns=[HOSTILE, "b", "c" * 200])
    return frame.assign(label=np.where(rows[:, 0] + rows[:, 1] / 2 > 0, HOSTILE, "plain"))


def opened(browser, path):
    """The page, once it has shown itself whole at a desktop's width and at a phone's."""
    page, events = browser.new_page(offline=True), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(path.as_uri())
    assert [event for event in events if not event.startswith("data:")] == [path.as_uri()]
    assert page.evaluate("[...document.images].every(i => i.naturalWidth > 0)")
    assert page.locator("body > *").nth(1).get_attribute("id") == "verdict"
    page.click("summary")
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_writes_a_page_that_works_offline(
    browser, table, command, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ISOPERIM_THREADS", "1")  # Spares `poison` its worker processes.
    table.to_csv("table.csv", index=False)
    assert main([*COMMANDS[command].split(), "--report", "out.html"]) == 0
    page, printed = (
        opened(browser, tmp_path / "out.html"),
        " ".join(capsys.readouterr().out.replace("`", "").split()),
    )
    answer = page.locator("#verdict p").first.inner_text()
    assert printed.startswith(answer) and len(re.findall(r"\.(?: |$)", answer)) <= 2
    assert re.search("attacker (who )?can .* (at least|at most|exactly|fewer) ", answer)
    assert page.locator(".plots img").count() >= 1
    assert '"numpy"' in page.inner_text("pre")
    assert command == "bound" or '"fingerprint"' in page.inner_text("pre")
    if command == "demo":
        assert page.locator("figure img").count() >= 24


def test_names_stay_text_and_plots_are_written(browser, table, tmp_path):
    rows, labels = table.drop(columns="label"), table["label"]
    model = LogisticRegression().fit(rows, labels)
    result = isoperim.audit(
        model, rows, labels, metric="l2", eps=0.5, target=HOSTILE, effort=0.1, show_rows=True
    )
    result.report(tmp_path / "out.html")
    page = opened(browser, tmp_path / "out.html")
    assert HOSTILE in page.locator("th").all_inner_texts()
    assert page.locator("img").count() == page.locator(".plots img").count() == 1
    assert {"Examples within", "Conflicting pairs", "Held-out rows"} <= {
        " ".join(title.replace(",", "").split()[:2])
        for title in page.locator("h2").all_inner_texts()
    }
    assert "<img" not in result._repr_html_()
    ax = Figure().add_subplot()
    assert result.plot(ax) is ax
    assert ax.lines[0].get_ydata()[-1] == result.adversarial_risk


@pytest.mark.parametrize(
    ("name", "start"), [("a.png", b"\x89PNG"), ("a.svg", b"<?xml"), ("a.pdf", b"%PDF")]
)
def test_plot_formats(name, start, tmp_path):
    assert main([*COMMANDS["bound"].split(), "--plot", str(tmp_path / name)]) == 0
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize("channels_first", [False, True])
def test_pictures_show_the_stored_pixels(channels_first):
    images = np.random.default_rng(0).integers(256, size=(2, 4, 5, 3), dtype=np.uint8)
    stored = np.moveaxis(images, 3, 1) if channels_first else images
    (gallery,) = summarise(isoperim.floor(stored, [0, 1], metric="linf", eps=1)).galleries
    shown = [np.asarray(Image.open(io.BytesIO(png))) for _, png in pictures(gallery)[0]]
    np.testing.assert_array_equal(shown, images)
