import numpy as np
import pandas as pd
import pytest

import tsforecast
from tests.helpers import make_model_config, make_quick_config, make_series

RNG = np.random.default_rng(3)
NOISY = [make_series(RNG.normal(50, 5, 250), id=f"noisy{number}") for number in range(4)]
OTHERS = {
    "constant": np.full(250, 2e4),
    "predictable": 2e4 + 5e3 * np.sin(np.arange(250) * 2 * np.pi / 7) + RNG.normal(size=250),
}
MODELS = ["Ridge", "HAR", "Mean", "LSTM", "Diffusion", make_model_config("LightGBM", max_trees=30)]


@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_a_large_series_does_not_set_the_intervals_of_the_others(model, other, disable_plots):
    table = pd.concat([*NOISY, make_series(OTHERS[other], id="large")])
    data = {"target": "y", "series": "id", "lookback": 7, "horizon": 1}
    run = tsforecast.fit(make_quick_config(model, data), {"trainer": {"max_steps": 3}}, data=table)
    rows = run.forecasts.query("series != 'large'")
    covered = rows["actual"].between(rows["raw_q0.1"], rows["raw_q0.9"])
    assert covered.mean() == pytest.approx(0.8, abs=0.07)
    if other == "constant":
        forecast = tsforecast.predict(run).set_index("series")
        widths = forecast["q0.9"] - forecast["q0.1"]
        np.testing.assert_allclose(widths.drop("large"), 2 * 1.28 * 5, rtol=0.3)
        np.testing.assert_allclose(forecast.loc["large", ["mean", "q0.1", "q0.9"]], 2e4, atol=3)


@pytest.mark.parametrize("model", ["Ridge", "HAR", "Mean", "LSTM"])
@pytest.mark.parametrize("late_rows", [slice(240, 241), slice(225, None)], ids=["outlier", "level"])
def test_a_late_jump_in_one_series_moves_no_other_forecast(model, late_rows, disable_plots):
    values = np.random.default_rng(4).normal(50, 5, 250)
    values[late_rows] = 1e6
    table = pd.concat([*NOISY, make_series(values, id="large")])
    data = {"target": "y", "series": "id", "lookback": 7, "horizon": 1}
    run = tsforecast.fit(make_quick_config(model, data), {"trainer": {"max_steps": 3}}, data=table)
    forecast = tsforecast.predict(run).query("series != 'large'")
    np.testing.assert_allclose(forecast[["q0.1", "mean", "q0.9"]], [[43.6, 50, 56.4]] * 4, atol=3)
