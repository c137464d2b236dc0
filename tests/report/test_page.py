import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tsforecast
from tests.helpers import RETAIL_ROLES, make_model_config, make_quick_config, make_retail_panel
from tsforecast.cli.main import main
from tsforecast.report.chart import Chart

SERIES, TARGET = '<img src="shop.png"> & Söhne', "</title><script>document.title=1</script> $x$"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    table = (
        make_retail_panel().replace({"shop": {"shop0": SERIES}}).rename(columns={"sales": TARGET})
    )
    config = make_quick_config(
        "Ridge", RETAIL_ROLES | {"target": TARGET}, baselines=[make_model_config("HAR")]
    )
    rest = {"run_dir": tmp_path_factory.mktemp("runs") / "run", "walk_forward": {"folds": 2}}
    return tsforecast.fit(config, rest, data=table)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_in_a_browser(run):
    playwright = pytest.importorskip("playwright.sync_api")
    address = (run.path / "report.html").as_uri()
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(address)
        assert page.inner_text(".headline") in run.verdict
        assert page.title() == f"ridge: {TARGET}"
        assert page.locator("#forecasts h3:visible").all_inner_texts().count(SERIES) == 1
        assert page.locator("script, img").count() == 0

        page.click("#leaderboard label:text('step 3')")
        expected = run.scores.query("model == 'ridge' and step == 3")["mase"].item()
        assert f"{expected:.3f}" in page.inner_text("#leaderboard tr.main:visible")
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert (requests, complaints) == ([address], [])


def test_the_saved_files_alone_give_the_same_page(run, capsys):
    copy = shutil.copytree(
        run.path, Path(*run.path.parts[-2:]), ignore=shutil.ignore_patterns("fits", "*.html")
    )
    assert tsforecast.write_report(copy).read_text() == (run.path / "report.html").read_text()
    (copy / "forecasts.parquet").write_bytes(b"half")
    assert [main(["report", str(folder)]) for folder in (copy, "nowhere")] == [2, 2]
    messages = capsys.readouterr().err
    assert "damaged" in messages and "Name a finished run" in messages


def test_the_page_of_a_thousand_series_is_small():
    series, time = np.indices((1000, 40)).reshape(2, -1)
    table = pd.DataFrame(
        {"id": series, "t": time, "y": np.random.default_rng(0).normal(size=40_000)}
    )
    data = {"series": "id", "time": "t", "target": "y", "lookback": 5, "horizon": 2}
    run = tsforecast.fit(
        make_quick_config("Mean", data, baselines=[make_model_config("LastValue")]), data=table
    )
    assert (run.path / "report.html").stat().st_size < 150_000
    assert len(pd.read_csv(run.path / "details/by_series.csv")) == 2 * 1000 * 2


def test_a_line_stops_at_an_empty_value_and_a_constant_has_room():
    box = Chart("").add("line", [0, 1, 2, 3, 4], [5, 5, np.nan, 5, 5]).draw()
    assert box["marks"][0]["path"].count("M") == 2
    assert {y for _, y in box["marks"][0]["dots"]} == {(box["top"] + box["bottom"]) / 2}
