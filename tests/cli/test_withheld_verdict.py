"""The caveats of a verdict, in every output that shows one."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import tsforecast
from tests.helpers import (
    RETAIL_ROLES,
    make_model_config,
    make_quick_config,
    make_retail_panel,
    make_series,
)
from tsforecast.cli.main import main

pytestmark = pytest.mark.usefixtures("disable_figures")

RETURNS = {"target": "log_return", "observed": ["x", "other"], "lookback": 5, "horizon": 2}
MEAN, RIDGE = make_model_config("Mean"), make_model_config("Ridge")


def make_prices(row_count=1500):
    """A random walk, the next row's return in units of its deviation, and three noise columns."""
    steps, *noise = np.random.default_rng(0).normal(size=(4, row_count))
    dates = pd.date_range("2015-01-01", periods=row_count)
    frame = pd.DataFrame({"date": dates, "close": 100 * np.exp(0.01 * steps.cumsum())})
    return frame.assign(other=noise[0]), np.roll(steps, -1), noise[1:]


def make_monthly_driver():
    """`x` changes on each 1st, so it may describe its month; it also drives `y`."""
    frame = make_series(np.random.default_rng(1).normal(size=900))
    months = frame["date"].dt.to_period("M").factorize()[0]
    frame["x"] = np.random.default_rng(2).normal(size=40)[months]
    data = {"target": "y", "observed": ["x"], "lookback": 1, "horizon": 1}
    return frame.assign(y=frame["y"] + 2 * frame["x"]), data


def run_fit_command(frame, config):
    frame.to_csv("data.csv", index=False)
    Path("config.yaml").write_text(yaml.safe_dump(config))
    assert main(["fit", "--config=config.yaml", "--data.path=data.csv", "--run_dir=run"]) == 0


def test_suspected_column_withholds_the_win_in_every_output(capsys):
    frame, data = make_monthly_driver()
    config = make_quick_config(data=data, baselines=[MEAN], evaluation={"blend": ["ridge", "mean"]})
    run_fit_command(frame, config)
    outputs = [capsys.readouterr().out, Path("run/report.html").read_text()]
    for command in ("report", "compare"):
        assert main([command, "run"]) == 0
        outputs.append(capsys.readouterr().out)
    outputs.append(Path("run/report.html").read_text().split('id="leaderboard"')[0])
    outputs.append(tsforecast.fit(config, data=frame).verdict)
    for output in outputs:
        assert "BEATS" not in output
        assert "data.vouch: [x]" in output
    scores = pd.read_csv("run/scores.csv", index_col="model").loc[["ridge", "blend"]]
    expected = ["INCONCLUSIVE", "INCONCLUSIVE", "suspected leak", "x"]
    columns = ["verdict", "verdict_vs_mean", "reason", "suspected_inputs"]
    assert scores[columns].to_numpy().tolist() == [expected] * 2

    vouched = tsforecast.fit(config, {"data": {"vouch": ["x"]}}, data=frame)
    assert "BEATS against mean at step 1" in vouched.verdict
    assert "leak" not in vouched.verdict


def test_suspected_baseline_cannot_win_and_other_models_can():
    frame, data = make_monthly_driver()
    config = make_quick_config("HAR", data | {"lookback": 22}, baselines=[RIDGE, MEAN])
    scores = tsforecast.fit(config, data=frame).scores.set_index("model")
    assert scores.loc["har", "verdict_vs_mean"] == "BEATS"
    assert scores.loc["ridge", "verdict_vs_mean"] == "INCONCLUSIVE"
    assert scores.loc["mean", "verdict_vs_ridge"] == "INCONCLUSIVE"
    assert scores.loc["mean", "comparison"] == "mean against ridge"


def test_run_of_an_earlier_release_with_a_leak_warning_is_withheld():
    frame, data = make_monthly_driver()
    config = make_quick_config(data=data, baselines=[MEAN])
    run = tsforecast.fit(config, data=frame).path
    metadata = json.loads((run / "details/facts.json").read_text())
    del metadata["suspicions"], metadata["untested_series"]
    metadata["format_version"] = 1
    metadata["remarks"] = [["Possible leak: 'x' (month) change(s) only when such a period", True]]
    (run / "details/facts.json").write_text(json.dumps(metadata))
    assert "BEATS" not in tsforecast.write_report(run).read_text()
    (run / "scores.csv").write_text("verdict\nBEATS")
    tsforecast.fit(config, data=frame)
    assert pd.read_csv(run / "scores.csv")["reason"][0] == "suspected leak"


@pytest.mark.parametrize(
    ("model", "settings", "make_columns", "expected"),
    [
        ("Ridge", {}, lambda future, noise: {"x": future + 1.5 * noise[0]}, "x"),
        ("Ridge", {}, lambda future, noise: {"x": np.roll(future, -3) + noise[0]}, "x"),
        ("Ridge", {"target": "close"}, lambda future, noise: {"x": future + noise[0]}, "x"),
        (
            "Ridge",
            {},
            lambda future, noise: {"x": future + 5 * noise[0], "mask": 5 * noise[0] + noise[1]},
            "x, mask",
        ),
        ("LightGBM", {}, lambda future, noise: {"x": np.sign(noise[0]) * (future + 5)}, "x"),
    ],
    ids=["noisy", "lagged", "price target", "mixed", "nonlinear"],
)
def test_implausible_skill_is_withheld_until_its_source_is_vouched_for(
    model, settings, make_columns, expected
):
    frame, future, noise = make_prices()
    columns = make_columns(future, noise)
    data = RETURNS | settings | {"observed": ["other", *columns]}
    config = make_quick_config(model, data, baselines=[MEAN])
    result = tsforecast.fit(config, data=frame.assign(**columns))
    assert "BEATS" not in result.verdict
    assert "markets allow" in result.verdict
    assert f"data.vouch: [{expected}]" in result.verdict
    vouched = tsforecast.fit(
        config, {"data": {"vouch": list(columns)}}, data=frame.assign(**columns)
    )
    assert "BEATS" in vouched.verdict


def test_noisy_leak_in_one_series_of_a_panel_is_withheld():
    y, x = np.random.default_rng(3).normal(size=(2, 8, 1000))
    x[5] = 3 * (np.roll(y[5], -1) + 0.5 * x[5])
    frame = pd.concat(make_series(y[i], x=x[i], series=f"s{i}") for i in range(8))
    data = {"target": "y", "target_kind": "return", "observed": ["x"], "lookback": 2, "horizon": 1}
    verdict = tsforecast.fit(make_quick_config(data=data, baselines=[MEAN]), data=frame).verdict
    assert "BEATS" not in verdict
    assert "in series s5," in verdict


def test_weak_signal_on_returns_and_strong_signal_on_other_targets_win():
    frame, future, noise = make_prices(12_000)
    config = make_quick_config(data=RETURNS | {"horizon": 1}, baselines=[MEAN])
    assert "BEATS" in tsforecast.fit(config, data=frame.assign(x=future + 6 * noise[0])).verdict
    sales = make_series(np.roll(future, 1), x=future + noise[0], other=noise[1])[:1000]
    assert "BEATS" in tsforecast.fit(config, {"data": {"target": "y"}}, data=sales).verdict


def test_fit_ends_with_the_verdict_its_untested_series_and_the_paths(capsys):
    frame = make_retail_panel()
    frame = frame[(frame["shop"] != "shop1") | (frame["date"] < "2020-03-01")]
    model = make_model_config("DLinear")
    run_fit_command(frame, make_quick_config(model, RETAIL_ROLES, baselines=[MEAN], seeds=[0]))
    before, after = capsys.readouterr().out.split("Verdict on dlinear")
    assert before.index("dlinear/final") < before.index("tsforecast predict") < before.index("DM p")
    assert "dlinear against it" in before
    qualifiers, paths = after.split("\nFiles in run:\n")
    untested = "Only 2 of 3 series were tested. Not tested: shop1,"
    assert untested in qualifiers.splitlines()[1]
    assert "fits, training" not in qualifiers
    assert [Path(line.strip()).is_file() for line in paths.splitlines()] == [True] * 5
    assert untested in Path("run/report.html").read_text().split('id="leaderboard"')[0]
