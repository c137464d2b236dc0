"""What every model must do, checked through `fit` and `predict`."""

import inspect

import numpy as np
import pandas as pd
import pytest

import tsforecast
from tests.helpers import (
    RETAIL_ROLES,
    make_model_config,
    make_quick_config,
    make_retail_panel,
    make_series,
    select_ensemble_rows,
)
from tsforecast import models
from tsforecast.inference.stored_model import StoredModel
from tsforecast.models.statistical.filters import VarianceModel
from tsforecast.storage.tensor_files import load_tensors

pytestmark = pytest.mark.usefixtures("disable_figures")

MODELS = [name for name in models.__all__ if not inspect.isabstract(getattr(models, name))]
VALUES = ["mean", "q0.1", "q0.5", "q0.9"]
RAW_VALUES = ["mean", "raw_q0.1", "raw_q0.5", "raw_q0.9"]  # the two runs calibrate on other rows
TEST_START, CHANGE_AFTER = "2020-04-20", pd.Timestamp("2020-05-05")


class LeakingModel(models.PointForecaster):
    """Reads the future target through the windows' private data."""

    def mean(self, windows):
        return np.nan_to_num(windows._data.labels(windows.origins))


def make_config(name, data=RETAIL_ROLES, **overrides):
    model_class = getattr(models, name, LeakingModel)
    init_args = {}
    if issubclass(model_class, models.Network):
        # Without the linear path, so that the forecasts surely come from trained layers.
        init_args = {"linear_path": False, "learning_rate": 0.01}
    if issubclass(model_class, VarianceModel | models.AsymmetricHAR):
        init_args = {"returns": "visits"}
    if model_class is models.Diffusion:
        init_args["samples"] = 8
    overrides = {"walk_forward": {"folds": 1, "test_start": TEST_START}} | overrides
    return make_quick_config(
        make_model_config(name, **init_args), data | {"target_kind": "variance"}, **overrides
    )


def has_leakage(name):
    """Return whether corrupting later rows changes a fold's weights or an earlier forecast."""
    table = make_retail_panel()
    corrupted = table.copy()
    later = corrupted["date"] > CHANGE_AFTER
    corrupted.loc[later, ["sales", "visits"]] *= 1000
    corrupted.loc[later, "weather"] = "hail"
    corrupted.loc[corrupted["date"] > CHANGE_AFTER + pd.Timedelta(days=3), "discount"] *= 1000
    outcomes = []
    for source in (table, corrupted):
        run = tsforecast.fit(make_config(name), data=source)
        state = load_tensors(next(run.path.glob("fits/*/fold0*/result.pt")))["state"]
        earlier = run.forecasts.loc[run.forecasts["origin"] <= CHANGE_AFTER, VALUES]
        assert len(earlier) > 100
        outcomes.append([earlier.to_numpy(), *(tensor.numpy() for tensor in state.values())])
    return not all(np.array_equal(*pair) for pair in zip(*outcomes, strict=True))


@pytest.mark.parametrize("name", MODELS)
def test_changing_later_rows_changes_no_weight_and_no_earlier_forecast(name):
    assert not has_leakage(name)


def test_a_model_that_leaks_fails_that_check():
    assert has_leakage(f"{__name__}.LeakingModel")


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_predicts_what_the_backtest_did_alone_or_in_a_panel(name):
    table = make_retail_panel()
    run = tsforecast.fit(make_config(name), data=table)
    # With no gap, a final model on the rows up to the test start is the first fold's model.
    final = StoredModel.load(
        tsforecast.fit(
            make_config(name, walk_forward={"folds": 1}), data=table[table["date"] <= TEST_START]
        ).path
    )
    state = load_tensors(next(run.path.glob("fits/*/fold0*/result.pt")))["state"]
    final.states[:] = [state]
    final.save(run.path / "fold0.ckpt")

    past, future = table[table["date"] <= CHANGE_AFTER], table[table["date"] > CHANGE_AFTER]
    backtest = select_ensemble_rows(run.forecasts).query("origin == @CHANGE_AFTER")
    assert (np.diff(backtest[VALUES[1:]]) >= 0).all()
    for selected_shops in (["shop0", "shop1", "shop2"], ["shop1"]):
        rows = past[past["shop"].isin(selected_shops)][::-1]
        predicted = tsforecast.predict(run.path / "fold0.ckpt", rows, future)
        expected = backtest[backtest["series"].isin(selected_shops)]
        assert predicted["time"].tolist() == expected["time"].tolist()
        np.testing.assert_allclose(predicted[RAW_VALUES], expected[RAW_VALUES], rtol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_degenerate_series_give_bounded_forecasts(name):
    """Integers, constant segments with a spike, missing values, a constant, and a new series."""
    spikes = make_series(np.tile([0] * 30 + [5], 5), id="spikes")
    gappy = make_series(np.where(np.arange(155) % 9 == 4, np.nan, np.arange(155) % 5), id="gappy")
    flat = make_series(np.full(155, 2), id="flat")
    new = make_series(np.arange(20) % 3, "2020-05-10", id="new")
    data = {"series": "id", "target": "y", "lookback": 12, "horizon": 3}
    table = pd.concat([spikes, gappy, flat, new])
    table["visits"] = np.random.default_rng(0).normal(size=len(table))
    run = tsforecast.fit(make_config(name, data), data=table)
    assert set(run.forecasts["series"]) == {"spikes", "gappy", "flat", "new"}
    assert run.forecasts[VALUES].abs().max(axis=None) < 30
    assert run.scores["mse"].notna().all()
