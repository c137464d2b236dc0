"""Timestamps, file names and filled columns in less common forms."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tsforecast
from tests.helpers import make_model_config, make_panel, make_quick_config, make_series
from tsforecast.data.leakage.filled_columns import find_filled_columns

RNG = np.random.default_rng(0)
PRICE = pd.Series(100 * np.exp(0.01 * RNG.normal(size=1200).cumsum()))
WEEKLY = PRICE.where(PRICE.index % 7 == 0)


@pytest.mark.parametrize("max_seconds", [300, 7200])
def test_daily_rows_at_a_varying_time_are_daily(max_seconds):
    delays = pd.to_timedelta(np.random.default_rng(0).integers(max_seconds, size=200), "s")
    table = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=200) + delays, "y": 1.0})
    days = make_panel(table).times[-2:].astype("datetime64[D]").astype(str)
    assert days.tolist() == ["2020-07-19", "2020-07-20"]


@pytest.mark.parametrize("name", ["X_{0:%Y-%m-01}_{0:%Y-%m-%d}", "X-{0:%m}", "X ({0.month})"])
def test_monthly_files_are_one_series(name):
    table = make_series(np.arange(366.0))
    for _, rows in table.groupby(table["date"].dt.month):
        rows.to_csv(f"{name.format(rows['date'].max())}.csv", index=False)
    panel = make_panel(Path.cwd())
    assert panel.last_rows.tolist() == [365]


@pytest.mark.parametrize(
    ("column", "is_suspected"),
    [
        (WEEKLY.interpolate() - PRICE, True),
        (WEEKLY.bfill() / PRICE, True),
        (WEEKLY.ffill() / PRICE, False),
        (PRICE.rolling(5).mean() - PRICE, False),
    ],
)
def test_a_filled_column_is_suspected_as_a_spread_or_a_ratio(column, is_suspected):
    panel = make_panel(make_series(PRICE.to_numpy(), x=column), observed=["x"])
    assert bool(find_filled_columns(panel, ["x"])) == is_suspected


@pytest.mark.parametrize(("season", "is_withheld"), [(0, True), (20, False)])
def test_skill_on_a_price_is_withheld_only_for_a_random_walk(season, is_withheld, disable_plots):
    price = PRICE + season * (PRICE.index % 7 == 3)
    noise = np.random.default_rng(1).normal(0, 0.015, len(PRICE))
    table = make_series(price.to_numpy(), x=np.log(PRICE).diff().shift(-1) + noise)
    data = {"target": "price", "observed": ["x"], "lookback": 7, "horizon": 1}
    config = make_quick_config("Ridge", data, baselines=[make_model_config("LastValue")])
    run = tsforecast.fit(config, data=table.rename(columns={"y": "price"}))
    assert ("BEATS" not in run.verdict) == is_withheld
