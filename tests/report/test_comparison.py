import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import tsforecast
from tests.helpers import ROOT, make_model_config, make_quick_config, make_series
from tsforecast import UserError
from tsforecast.cli.main import main

TABLE = make_series(
    np.convolve(np.random.default_rng(0).normal(size=400), 0.8 ** np.arange(30))[:400]
)
DATA = {"target": "y", "lookback": 10, "horizon": 2}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Both have the mean as their baseline; the second tests a shorter period and horizon."""
    folder = tmp_path_factory.mktemp("runs")
    shared = {"baselines": [make_model_config("Mean")]}
    later = {"walk_forward": {"test_start": "2020-10-01"}, "data": {"horizon": 1}}
    return [
        tsforecast.fit(make_quick_config("HAR", DATA, run_dir=folder / "a"), shared, data=TABLE),
        tsforecast.fit(
            make_quick_config("LastValue", DATA, run_dir=folder / "b"), shared, later, data=TABLE
        ),
    ]


def foreign(run, noise=0.1):
    rows = run.forecasts.query("model == 'har'")[["origin", "step", "time", "actual"]]
    return rows.assign(
        mean=rows["actual"] + noise * np.random.default_rng(0).normal(size=len(rows))
    )


def test_runs_are_ranked_on_their_common_rows(runs, caplog):
    scores = tsforecast.compare(*runs).set_index("model")
    assert set(scores.index) == {"har", "last_value", "mean (a)", "mean (b)"}
    common = runs[0].forecasts.query("model == 'har' and step == 1 and origin >= '2020-10-01'")
    assert set(scores["n"]) == {len(common)}
    assert scores.loc["har", "mse"] == pytest.approx(
        ((common["actual"] - common["mean"]) ** 2).mean()
    )
    assert scores["mse"].is_monotonic_increasing and scores["rank"].tolist() == [1, 2, 3, 4]
    assert "Left out" in caplog.text


def test_a_model_that_two_sources_share_enters_once(runs):
    scores = tsforecast.compare(runs[0], runs[0].path / "forecasts.parquet")
    assert scores["model"].tolist() == ["har", "mean"] * 2


@pytest.mark.parametrize("dropped", [["step"], ["time", "actual"]])
def test_another_tools_rounded_and_shuffled_csv_can_win(runs, dropped, capsys):
    table = (
        foreign(runs[0]).drop(columns=dropped).assign(series="BTC").sample(frac=1, random_state=0)
    )
    table.to_csv("[bold]seer.csv", index=False, float_format="%.4f")
    assert main(["compare", str(runs[0].path), "[bold]seer.csv", "--output", "all.csv"]) == 0
    assert "[bold]seer" in capsys.readouterr().out
    best = pd.read_csv("all.csv").query("rank == 1")
    assert best[["model", "verdict"]].to_numpy().tolist() == [["[bold]seer", "BEATS"]] * 2


def test_a_nixtla_cross_validation_is_read_with_its_intervals(runs):
    names = {"origin": "cutoff", "time": "ds", "actual": "y", "mean": "NHITS"}
    table = foreign(runs[0], noise=1).drop(columns="step").rename(columns=names).assign(unique_id=1)
    table = table.assign(**{"NHITS-lo-80": table["NHITS"] - 1, "NHITS-hi-80": table["NHITS"] + 1})
    model_scores = tsforecast.compare(runs[0], table, loss="pinball").query("model == 'NHITS'")
    assert model_scores["coverage"].mean() == pytest.approx(
        ((table["y"] - table["NHITS"]).abs() <= 1).mean()
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda t: t.assign(actual=np.exp(t["actual"])), "different targets"),
        (lambda t: t.assign(origin=t["origin"] + pd.Timedelta(days=1)), "different targets"),
        (lambda t: t.assign(origin=t["origin"] + pd.Timedelta(days=999)), "is common to all"),
        (lambda t: t.assign(origin=np.arange(len(t))), "is common to all"),
        (lambda t: t.query("step == 2").drop(columns=["step", "actual"]), "step 1 the row after"),
        (lambda t: pd.concat([t, t[:1]]), "repeats step 1"),
        (lambda t: t.drop(columns="mean"), "needs origin, step or time, and mean"),
        (lambda t: t.assign(step=t["step"] - 1), "whole numbers from 1"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(runs, change, words):
    with pytest.raises(UserError, match=words):
        tsforecast.compare(runs[0], change(foreign(runs[0])))


def test_compare_and_report_import_no_torch(runs):
    script = (
        "import sys; from tsforecast.cli.main import main\n"
        "codes = [main([command, sys.argv[1]]) for command in ('compare', 'report')]\n"
        "sys.exit(codes != [0, 0] or 'torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, runs[0].path], check=True, cwd=ROOT)
