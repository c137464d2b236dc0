import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import tsforecast
from tests.helpers import RETAIL_ROLES, ROOT, SAMPLE, make_quick_config, make_retail_panel
from tsforecast.cli.main import main

FIT = ["fit", "--config", "configs/tft_btc.yaml"]
SHORT_RUN = ["--seeds=[0]", "--walk_forward.folds=1", "--trainer.max_steps=2"]


@pytest.fixture
def demo_project(capsys):
    assert main(["init", "."]) == 0
    capsys.readouterr()


def test_help_imports_no_large_library():
    command = [sys.executable, "-X", "importtime", "-m", "tsforecast", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "predict" in process.stdout
    assert not any(name in process.stderr for name in ("torch", "pandas", "numpy"))


def test_init_overwrites_nothing(demo_project, capsys):
    Path("configs/tft_btc.yaml").write_text("mine")
    assert main(["init", "."]) == 2
    assert Path("configs/tft_btc.yaml").read_text() == "mine"


# These need other tables or are overlays, and have tests of their own.
SKIPPED_CONFIGS = {"tft_stallion.yaml", "tft_side_tables.yaml", "gb10.yaml"}


@pytest.mark.parametrize(
    "config", sorted({x.name for x in ROOT.glob("configs/*.yaml")} - SKIPPED_CONFIGS)
)
def test_a_shipped_config_gives_a_verdict_and_a_forecast(demo_project, config, capsys, recwarn):
    # One file that suits every config: real bars, with a synthetic realized variance.
    table = pd.read_csv(SAMPLE)[:500].assign(date=pd.date_range(end="2011-06-02", periods=500))
    table["return"] = table["close"].pct_change()
    table["rv"] = (table["high"] / table["low"] - 1) ** 2
    table.to_csv("mine.csv", index=False)
    has_data = config not in ("transformer_sp500_rv.yaml", "variance_race.yaml")
    start = "2018-11-01" if config == "tft_sp500.yaml" else "2019-11-01"
    data = [f"--walk_forward.test_start={start}"] if has_data else ["--data.path=mine.csv"]
    data += ["--model.max_trees=20"] * config.startswith("lightgbm")
    assert main(["fit", "--config", f"configs/{config}", *data, *SHORT_RUN]) == 0
    output = capsys.readouterr()
    assert all(expected in output.out for expected in ("DM p", "Verdict on", "left", "Files in"))
    # One library's deprecations within another are hidden from users.
    visible_warnings = [
        w
        for w in recwarn
        if w.category is not DeprecationWarning or str(ROOT / "tsforecast") in w.filename
    ]
    assert (output.err, [str(warning.message) for warning in visible_warnings]) == ("", [])

    run = f"lightning_logs/{Path(config).stem}/version_0"
    assert main(["predict", f"{run}/model.ckpt", "--data", "mine.csv", "--output", "a.csv"]) == 0
    assert pd.read_csv("a.csv")["time"][0] == "2011-06-03"
    for resume in (["--ckpt_path", f"{run}/model.ckpt"], ["--config", f"{run}/config.yaml"]):
        assert main(["fit", *resume]) == 0
        assert f"{run} (reusing" in capsys.readouterr().out


def test_the_retail_forecast_responds_to_a_known_input(demo_project):
    rng = np.random.default_rng(0)
    months = pd.date_range("2013-01-01", "2018-06-01", freq="MS")
    keys = pd.MultiIndex.from_product([list("ABC"), list("xy"), months])
    table = keys.to_frame(index=False, name=["agency", "sku", "date"]).assign(
        avg_population_2017=1e5,
        avg_yearly_household_income_2017=9e4,
        avg_max_temp=rng.normal(25, 3, len(keys)),
        discount_in_percent=rng.uniform(0, 20, len(keys)),
    )
    table["volume"] = 100 + 2 * table["discount_in_percent"] + rng.normal(0, 8, len(table))
    past, future = table[table["date"] < "2018"], table[table["date"] >= "2018"]
    short_run = {"baselines": [], "trainer": {"max_epochs": 1}}
    run = tsforecast.fit("configs/tft_stallion.yaml", short_run, data=past)
    low, high = (
        tsforecast.predict(run, future=future.assign(discount_in_percent=percent))["mean"]
        for percent in (5, 15)
    )
    np.testing.assert_allclose(high - low, 20, rtol=0.3)


def test_print_config_shows_overrides(demo_project, capsys):
    Path("overlay.yaml").write_text("walk_forward: {test_start: 2019-01-01}")
    with pytest.raises(SystemExit):
        main([*FIT, "--config", "overlay.yaml", "--model.d_model=16", "--print_config"])
    config = yaml.safe_load(capsys.readouterr().out)
    assert config["model"]["init_args"]["d_model"] == 16
    assert str(config["walk_forward"]["test_start"]) == "2019-01-01"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--data.path", "nowhere.csv"], "no data file 'nowhere.csv'"),
        (["--config", "nowhere.yaml"], "nowhere.yaml"),
        (["--data.target", "clos"], "Did you mean 'close'?"),
        (["--data.lookbak", "5"], "Did you mean 'data.lookback'?"),
        (["--config", "typo.yaml"], "Did you mean 'folds'?"),
        (["--config", "broken.yaml"], "not valid YAML"),
        (["--model.init_args.width", "5"], "width"),
        (["--model.n_heads", "5"], "n_heads to divide d_model"),
        (["--data.horizon", "ten"], "data.horizon"),
        (["--data.lookback", "999999"], "1 to 2,048"),
        (["--data.known", "[log_volatility]"], "leak the labels to the model"),
        (["--data.path", "short.csv"], "Too few rows"),
        (["--data.path", "twice.csv"], "repeat a time, first 2015-02-01"),
        (["--data.path", "closes.csv"], "column named 'open'"),
        (["--data.path", "empty.csv"], "no rows"),
        (["--walk_forward.test_start", "soon"], "walk_forward.test_start is 'soon'"),
        (["--quantiles", "[0.5, 1.5]"], "quantiles"),
        (["--trainer.accelerator", "tpu"], "cannot run here"),
    ],
)
def test_invalid_input_gets_a_short_message_and_writes_nothing(
    demo_project, capsys, arguments, expected
):
    sample = pd.read_csv(SAMPLE)
    sample[:90].to_csv("short.csv", index=False)
    pd.concat([sample, sample[:1]]).to_csv("twice.csv", index=False)
    sample[["date", "close"]].to_csv("closes.csv", index=False)
    Path("empty.csv").touch()
    Path("typo.yaml").write_text("walk_forward: {fold: 3}")
    Path("broken.yaml").write_text("data: [")
    assert main([*FIT, *arguments]) == 2
    message = capsys.readouterr().err
    assert expected in message
    assert message.count("\n") == 1
    assert len(message) < 400
    assert not Path("lightning_logs").exists()


def test_predict_keeps_its_input_and_keeps_names_as_text(capsys):
    table = make_retail_panel().replace({"shop": {"shop0": "=1+1", "shop1": "[bold]x"}})
    table.to_csv("shops.csv", index=False)
    run = str(
        tsforecast.fit(make_quick_config("Mean", RETAIL_ROLES | {"known": []}), data=table).path
    )
    assert main(["predict", run, "--data", "shops.csv", "--output", "./shops.csv"]) == 2
    assert len(pd.read_csv("shops.csv")) == len(table)
    for name in ("out.csv", "out.parquet", "out.csv"):
        assert main(["predict", run, "--output", name]) == 0
    assert "Replaced out.csv" in capsys.readouterr().err
    assert set(pd.read_csv("out.csv")["series"]) == {"'=1+1", "[bold]x", "shop2"}
    assert set(pd.read_parquet("out.parquet")["series"]) == {"=1+1", "[bold]x", "shop2"}
