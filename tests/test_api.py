"""Objects in place of a config's text, and the objects that the Python functions return."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import tsforecast
from tests.helpers import bars, make_model_config, make_quick_config, make_series
from tsforecast import UserError
from tsforecast.models import HAR, PointForecaster, Ridge

pytestmark = pytest.mark.usefixtures("disable_plots")

NOISE = np.random.default_rng(0).normal(size=(2, 200))
TABLE = make_series(NOISE[0] / 4 + np.roll(NOISE[1], 1), x=NOISE[1])
WINDOW = {"target": "y", "lookback": 4, "horizon": 1}


def test_model_instances_are_the_same_run_as_their_configs():
    texts = make_quick_config("Ridge", WINDOW, baselines=[make_model_config("HAR", spans=[1, 3])])
    objects = make_quick_config(Ridge(), WINDOW | {"path": TABLE}, baselines=[HAR((1, 3))])
    assert tsforecast.fit(objects).path == tsforecast.fit(texts, data=TABLE).path


def test_a_local_model_class_needs_no_allow_with_its_result():
    class Constant(PointForecaster):
        def __init__(self, level: float = 0.0):
            super().__init__()
            self.level = level

        def mean(self, windows):
            return np.full((len(windows), 1), self.level)

    run = tsforecast.fit(make_quick_config(Constant(level=50.0), WINDOW), data=TABLE)
    forecast = tsforecast.predict(run)
    assert (forecast["model"][0], forecast["mean"][0] > 30) == ("constant", True)
    with pytest.raises(UserError, match="--allow"):
        tsforecast.predict(run.path)


def test_feature_functions_that_differ_only_in_a_captured_value_are_different_runs():
    def fit(lag):
        data = WINDOW | {"features": {"f": lambda rows: rows["x"].shift(lag)}, "observed": ["f"]}
        return tsforecast.fit(make_quick_config("Ridge", data), data=TABLE)

    current, late, again = fit(0), fit(1), fit(0)
    assert again.path == current.path != late.path
    assert current.scores["mse"][0] < 0.2 < late.scores["mse"][0]
    assert tsforecast.predict(current, TABLE)["mean"][0] == pytest.approx(NOISE[1, -1], abs=0.2)


def test_a_side_table_may_be_a_frame():
    side, main = TABLE[["date", "x"]], TABLE[["date", "y"]]
    data = WINDOW | {"side": [{"path": side, "columns": ["x"], "delay": 0}], "observed": ["x"]}
    run = tsforecast.fit(make_quick_config("Ridge", data), data=main)
    assert run.scores["mse"][0] < 0.2
    pd.testing.assert_frame_equal(
        tsforecast.predict(run, main, side=[side]), tsforecast.predict(run)
    )


def test_a_loaded_model_needs_no_file_and_keeps_no_plan():
    table = make_series(NOISE[0] / 10 + NOISE[1], x=NOISE[1].round())
    run = tsforecast.fit(make_quick_config("Ridge", WINDOW | {"known": ["x"]}), data=table[:-1])
    predictor = tsforecast.load(run.path)
    (run.path / "model.ckpt").unlink()
    assert predictor.predict(future=table[-1:].assign(x=2))["mean"][0] == pytest.approx(2, abs=0.3)
    with pytest.raises(UserError, match="x have no value"):
        predictor.predict()
    assert repr(predictor) == "Predictor(model='ridge', target='y', horizon=1, series=1)"


def test_results_and_forecasts_plot_their_values_and_stay_plain_frames():
    run = tsforecast.fit(make_quick_config("Ridge", WINDOW, baselines=[HAR()]), data=TABLE)
    forecast = tsforecast.predict(run)
    for figure, expected in (
        (forecast.plot(), forecast["mean"].iloc[-1]),
        (run.plot(), run.forecasts.query("model == 'ridge'")["mean"].iloc[-1]),
    ):
        assert expected in [line.get_ydata()[-1] for line in figure.axes[0].lines]
    assert forecast.plot(x="step", y="q0.9").lines[0].get_ydata()[0] == forecast["q0.9"][0]
    pyplot.close("all")
    assert pickle.loads(pickle.dumps(forecast)).equals(forecast)
    assert "\n" not in repr(run) and "Verdict on ridge" in repr(run)


def test_check_gives_the_derived_columns():
    table = tsforecast.check(make_quick_config("Ridge", {"target": "log_return"}), data=bars())
    np.testing.assert_allclose(table["log_return"], np.log(bars()["close"]).diff())
