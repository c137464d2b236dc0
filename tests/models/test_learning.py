"""Networks learn a signal where one exists, and report no skill on noise."""

import numpy as np
import pytest

import tsforecast
from tests.helpers import make_model_config, make_quick_config, make_series, select_ensemble_rows
from tests.models.test_contract import MODELS
from tsforecast import UserError, models

pytestmark = pytest.mark.usefixtures("disable_figures")

NETWORKS = [
    name
    for name in MODELS
    if issubclass(getattr(models, name), models.Network) and name != "DLinear"
]
DATA = {"target": "y", "lookback": 12, "horizon": 2}


@pytest.mark.parametrize("name", NETWORKS)
def test_with_default_settings_it_learns_a_signal_that_no_linear_model_can(name):
    rng = np.random.default_rng(0)
    driver = rng.normal(size=2000)
    table = make_series(np.abs(np.roll(driver, 2)) + 0.2 * rng.normal(size=2000), x=driver)
    config = make_quick_config(
        name,
        DATA | {"observed": ["x"]},
        baselines=[make_model_config("Ridge")],
        trainer={"max_epochs": 20},
    )
    scores = tsforecast.fit(config, data=table).scores.set_index(["model", "step"])
    assert (scores.loc[name.lower(), "verdict"] == "BEATS").all()
    assert (scores.loc[name.lower(), "mse"] < 0.4 * scores.loc["ridge", "mse"]).all()
    assert scores.loc[name.lower(), "coverage"].between(0.7, 0.9).all()


@pytest.mark.parametrize("linear_path", [True, False])
def test_a_tiny_sine_is_learned(linear_path):
    table = make_series(1e-4 * np.sin(np.arange(800) / 3))
    config = make_quick_config(
        make_model_config("TFT", linear_path=linear_path), DATA, trainer={"max_epochs": 15}
    )
    assert tsforecast.fit(config, data=table).scores["rmse"].max() < 2e-5


def test_on_noise_the_run_says_that_it_learned_nothing():
    config = make_quick_config(
        "TFT", DATA, baselines=[make_model_config("Mean"), make_model_config("LastValue")]
    )
    run = tsforecast.fit(config, data=make_series(np.random.default_rng(0).normal(size=600)))
    assert "learned nothing" in run.verdict
    assert "BEATS" not in run.verdict


def test_integers_and_floats_give_the_same_forecasts():
    counts = np.random.default_rng(0).poisson(4, 200)
    from_integers, from_floats = (
        tsforecast.fit(
            make_quick_config("TFT", DATA, fresh=True), data=make_series(values)
        ).forecasts
        for values in (counts, counts.astype(float))
    )
    assert select_ensemble_rows(from_integers).equals(select_ensemble_rows(from_floats))


def test_a_diverging_loss_is_reported():
    config = make_quick_config(make_model_config("TFT", learning_rate=1e30), DATA)
    with pytest.raises(UserError, match="diverged"):
        tsforecast.fit(config, data=make_series(np.random.default_rng(0).normal(size=400)))
