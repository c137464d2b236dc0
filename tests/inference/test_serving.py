"""Calibration, the floor and the blend, through `fit` and `predict`."""

import numpy as np
import pandas as pd
import pytest

import tsforecast
from tests.helpers import make_model_config, make_quick_config, make_series
from tsforecast import UserError

pytestmark = pytest.mark.usefixtures("disable_figures")

VALUES = ["mean", "q0.1", "q0.5", "q0.9"]
DATA = {"target": "y", "lookback": 10, "horizon": 2}
NOISE = np.random.default_rng(0).normal(size=500)


def test_predict_keeps_the_width_that_the_backtest_learned_unless_calibration_is_off():
    table = make_series(NOISE * np.where(np.arange(500) < 350, 1, 3))
    forecast = tsforecast.predict(tsforecast.fit(make_quick_config("Mean", DATA), data=table))
    widths, raw_widths = (forecast[f"{raw}q0.9"] - forecast[f"{raw}q0.1"] for raw in ("", "raw_"))
    assert (widths > 1.5 * raw_widths).all()

    run = tsforecast.fit(
        make_quick_config("Mean", DATA, evaluation={"calibrate": False}), data=table
    )
    assert "raw_q0.9" not in run.forecasts
    np.testing.assert_allclose(tsforecast.predict(run)["q0.9"], forecast["raw_q0.9"])


def test_a_non_negative_target_has_no_negative_forecast_until_it_goes_negative_itself():
    sales = np.random.default_rng(0).poisson(0.4, 500).astype(float)
    run = tsforecast.fit(make_quick_config("LastValue", DATA), data=make_series(sales))
    for table in (run.forecasts, tsforecast.predict(run, make_series([*sales, 0]))):
        assert table.filter(regex="mean|q0").min(axis=None) == 0

    sales[400] = -1
    later = tsforecast.fit(make_quick_config("LastValue", DATA), data=make_series(sales))
    is_before = run.forecasts["origin"] < make_series(sales)["date"][400]
    pd.testing.assert_frame_equal(*(r.forecasts.loc[is_before, VALUES] for r in (run, later)))
    assert later.forecasts.loc[~is_before, "raw_q0.1"].min() < 0
    assert tsforecast.predict(later, make_series([*sales, 0]))["raw_q0.1"].max() < 0


def test_a_blend_is_judged_and_served():
    table = make_series(np.convolve(NOISE, 0.55 ** np.arange(20))[:500])
    config = make_quick_config("LastValue", DATA, baselines=[make_model_config("Mean")])
    run = tsforecast.fit(config, {"evaluation": {"blend": ["last_value", "mean"]}}, data=table)
    assert "Verdict on blend" in run.verdict
    errors = run.scores.pivot(index="step", columns="model", values="mse")
    assert errors.loc[1, "blend"] < errors.loc[1, ["last_value", "mean"]].min()

    sums = run.scores.query("model != 'blend'").set_index(["model", "step"])["mse"]
    weights = sums ** -np.sqrt(run.scores["n"][0] / sums.index.get_level_values("step"))
    share = (weights["last_value"] / weights.groupby("step").sum()).to_numpy()
    expected = share * table["y"].iloc[-1] + (1 - share) * table["y"].mean()
    served = tsforecast.predict(run.path / "model.ckpt", blend=True)
    assert set(served["model"]) == {"blend"}
    np.testing.assert_allclose(served["mean"], expected, atol=0.01)
    assert set(tsforecast.predict(run)["model"]) == {"last_value"}


def test_a_blend_needs_two_of_the_configs_models():
    config = make_quick_config("Mean", DATA, evaluation={"blend": ["mean", "tft"]})
    with pytest.raises(UserError, match="this config's models: mean"):
        tsforecast.fit(config, data=make_series(NOISE))
