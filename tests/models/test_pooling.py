"""Models that are pooled over many short series."""

import numpy as np
import pandas as pd
import pytest
import torch

from tests.helpers import make_first_fold, make_series
from tsforecast import models
from tsforecast.models.forecast_table import forecast_in_units


def make_panel_table(values, freq="D"):
    return pd.concat(make_series(row, freq=freq, id=index) for index, row in enumerate(values))


def compute_test_mse(model_class, table, **spec):
    data = make_first_fold(table, {"test_start": str(table["date"].iloc[-8])}, series="id", **spec)
    model = model_class()
    model.fit(data.history)
    forecast = forecast_in_units(model, data.encoded, data.fold.test)[..., 0]
    return np.mean((forecast - data.encoded.panel.labels(data.fold.test)) ** 2)


def test_short_random_walks_are_not_expected_to_return_to_their_mean():
    walks = make_panel_table(np.random.default_rng(0).normal(size=(300, 50)).cumsum(1))
    ridge, best = (
        compute_test_mse(model_class, walks, lookback=12, horizon=6)
        for model_class in (models.Ridge, models.LastValue)
    )
    assert ridge < 1.08 * best


def test_seasonality_is_estimated_per_series():
    rng = np.random.default_rng(0)
    values = np.tile(rng.normal(size=(30, 7)), 15) + 0.5 * rng.normal(size=(30, 105))
    assert (
        compute_test_mse(models.Ridge, make_panel_table(values), lookback=28, horizon=3)
        < 0.25 * 1.5
    )


@pytest.mark.parametrize("model_class", [models.Ridge, models.HAR, models.LightGBM])
def test_a_near_constant_series_with_an_outlier_does_not_dominate_the_fit(model_class):
    rng = np.random.default_rng(0)
    values = 100 + 10 * np.sin(np.arange(120) / 3 + rng.uniform(0, 6, (8, 1)))
    values += rng.normal(size=values.shape)
    near_constant = np.where(np.arange(120) < 100, 1e-2 * rng.normal(size=120), 0.0)
    near_constant[103] = 0.5
    alone = compute_test_mse(model_class, make_panel_table(values), lookback=22)
    assert (
        9
        / 8
        * compute_test_mse(model_class, make_panel_table([*values, near_constant]), lookback=22)
        < 1.2 * alone
    )


def test_a_new_series_profile_is_scaled_without_its_future():
    rng = np.random.default_rng(0)
    old = make_series(rng.normal(size=200), id="old")
    new = make_series(np.tile([0.0] * 6 + [3], 10) + rng.normal(size=70), "2020-05-10", id="new")
    corrupted = new.assign(y=new["y"].where(new.index <= 50, 1000))
    future_reals = []
    for new_series in (new, corrupted):
        data = make_first_fold(
            pd.concat([old, new_series]), series="id", known=["seasonal_profile"]
        )
        future_reals.append(data.test[50:51].inputs().future.windows().reals)
    assert future_reals[0].abs().min() > 0
    assert torch.equal(*future_reals)


def test_rare_spikes_contribute_to_the_mean_forecast_of_a_network():
    data = make_first_fold(make_series(5.0 * (np.random.default_rng(0).uniform(size=900) < 0.03)))
    network = models.DLinear(linear_path=False)
    network.fit(data.history)
    batch = data.transfer_batch_to_device(data.history.filter_by_history(5), torch.device("cpu"), 0)
    shift = torch.zeros((), requires_grad=True)
    quantiles = network.error_quantiles.expand(len(batch.labels), -1, -1)
    network.forecast_residuals = lambda inputs: (shift.expand_as(batch.labels), quantiles)
    network.training_step(batch).backward()
    assert abs(shift.grad) < 1e-5  # the training mean minimizes the loss
