import os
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
    make_series,
    select_ensemble_rows,
)
from tests.training.studies import make_retail_panel
from tsforecast import UserError, models
from tsforecast.cli.main import main
from tsforecast.config.components import build_model
from tsforecast.config.parser import parse_config
from tsforecast.config.search_space import Search
from tsforecast.observer import Observer
from tsforecast.tuning.search import run_search

pytestmark = pytest.mark.usefixtures("disable_figures")

pytest.importorskip("optuna")


class Damped(models.PointForecaster):
    """An AR(1) whose coefficient is a hyperparameter, so that the best trial is known."""

    is_low_cost = False

    def __init__(self, factor: float = 0.0):
        super().__init__()
        if factor > 0.97:
            raise UserError("Too large.")
        self.factor = factor

    def mean(self, windows):
        if os.environ.get("STOP_AFTER") == str(len(list(Path().rglob("result.pt")))):
            raise KeyboardInterrupt
        return self.factor * windows.target_history(1)


def make_autoregression():
    values = np.random.default_rng(0).normal(size=5000)
    for row in range(1, len(values)):
        values[row] += 0.7 * values[row - 1]
    return make_series(values)


def run_tuning(table, **changes):
    search = {"trials": 12, "round_size": 6, "folds": 2, "space": {"factor": {"low": 0, "high": 1}}}
    data = {"target": "y", "lookback": 2, "horizon": 1}
    config = make_quick_config(f"{__name__}.Damped", data, tune=search, walk_forward={"gap": 3})
    Path("damped.yaml").write_text(yaml.safe_dump(config | changes))
    return run_search(parse_config(["--config=damped.yaml"], "tune"), Observer(), table)


def test_search_finds_the_optimum_regardless_of_test_period_workers_and_interruptions(monkeypatch):
    table = make_autoregression()
    changed = table.assign(y=table["y"].where(table.index < 2998, -5 * table["y"]))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("STOP_AFTER", "8")
        run_tuning(changed)
    saved = {path: path.stat().st_mtime_ns for path in Path().rglob("result.pt")}
    resumed, uninterrupted = run_tuning(changed, workers=2), run_tuning(table, run_dir="whole")
    assert saved == {path: path.stat().st_mtime_ns for path in saved} != {}
    assert resumed.path in next(iter(saved)).parents
    assert resumed.trials.equals(uninterrupted.trials)

    trials = uninterrupted.trials
    assert uninterrupted.best["factor"] == pytest.approx(0.7, abs=0.1)
    assert trials.loc[0, ["factor", "state"]].tolist() == [0, "complete"]
    pruned = trials[trials["state"] == "pruned"]
    assert len(pruned) >= 3
    assert (pruned["factor"] - 0.7).abs().min() > abs(uninterrupted.best["factor"] - 0.7)
    assert all(
        len(list((uninterrupted.path / "fits" / name).iterdir())) == 1 for name in pruned["fits"]
    )

    # The score is what `fit` gives on those rows, and the test period is unchanged.
    trial_folds = {"walk_forward": {"folds": 2, "test_start": None}}
    assert tsforecast.fit(uninterrupted.config, trial_folds, data=table[:2998]).scores["mse"][
        0
    ] == pytest.approx(trials["mse"].min())
    tested = select_ensemble_rows(tsforecast.fit(uninterrupted.config, data=table).forecasts)
    assert tested["origin"].min() == table["date"][3000]


def test_the_command_searches_a_network_and_its_windows_and_writes_a_config_for_fit(capsys):
    make_retail_panel().to_csv("shops.csv", index=False)
    space = {"model.init_args.d_model": [4], "data.lookback": [6, 900], "data.batch_size": [50]}
    config = make_quick_config(
        make_model_config("LSTM", d_model=8), RETAIL_ROLES | {"path": "shops.csv"}
    )
    config["tune"] = {"trials": 5, "folds": 1, "space": space}
    Path("config.yaml").write_text(yaml.safe_dump(config))
    assert main(["tune", "--config=config.yaml", "--output=best.yaml"]) == 0
    assert "Too few rows" in capsys.readouterr().out

    (directory,) = Path("lightning_logs/config").iterdir()
    trials = pd.read_csv(directory / "trials.csv")
    assert set(trials.loc[trials["data.lookback"] == 900, "state"]) == {"failed"}
    assert trials.groupby("data.lookback")["mse"].min().dropna().nunique() == 2
    best, written = trials.loc[trials["mse"].idxmin()], parse_config(["--config=best.yaml"])
    assert written.data.lookback == best["data.lookback"]
    assert written.model["init_args"]["d_model"] == best["d_model"]
    assert main(["fit", "--config=best.yaml"]) == 0
    assert main(["tune", "--config=config.yaml", "--output=best.yaml"]) == 2


@pytest.mark.parametrize("name", ["TFT", "Transformer", "Diffusion", "LSTM", "DLinear", "LightGBM"])
def test_each_default_space_contains_only_values_that_its_model_accepts(name):
    config = parse_config([f"--model={name}"]).model
    space = Search().resolve_space(build_model(config), config["init_args"])
    assert len(space) >= 3
    for key, values in space.items():
        for value in values if isinstance(values, list) else (values["low"], values["high"]):
            build_model(make_model_config(name, **{key: value}))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"tune": {"space": {"factr": [1]}}}, "Did you mean 'factor'"),
        ({"tune": {"space": {"factor": 0.5}}}, "a list of choices, or a range"),
        ({"tune": {"space": {"factor": {"low": 0, "high": 1, "log": True}}}}, "above 0"),
        ({"tune": {}}, "no default search space"),
        ({"tune": {"trials": 1}}, "Choose 2 or more"),
    ],
)
def test_an_invalid_search_config_is_rejected(changes, expected):
    with pytest.raises(UserError, match=expected):
        run_tuning(make_autoregression(), **changes)
