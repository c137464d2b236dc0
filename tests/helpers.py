"""Small synthetic tables, and factories for panels, windows and run configs."""

from pathlib import Path

import numpy as np
import pandas as pd

from tsforecast.data.building import build_panel
from tsforecast.data.datamodule import ForecastDataModule
from tsforecast.data.folds import WalkForward, plan_folds
from tsforecast.data.spec import DataSpec
from tsforecast.data.table import read_table

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "data" / "btc_usd_daily.csv"
QUANTILES = [0.1, 0.5, 0.9]

# Every role, each with a real and a categorical input.
RETAIL_ROLES = {
    "series": "shop",
    "target": "sales",
    "static": ["size", "region"],
    "known": ["discount", "day_of_week"],
    "observed": ["visits", "weather"],
    "lookback": 12,
    "horizon": 3,
}


def make_retail_panel(rows=160, count=3, seed=0):
    rng = np.random.default_rng(seed)
    parts = []
    for index in range(count):
        discount, visits = rng.uniform(size=rows), rng.normal(size=rows)
        sales = 10 + 2 * discount + np.roll(visits, 1) + 0.3 * rng.normal(size=rows)
        columns = {
            "shop": f"shop{index}",
            "date": pd.date_range("2020-01-01", periods=rows),
            "sales": sales * 10**index,
            "size": 1.0 + index,
            "region": ["north", "south"][index % 2],
            "discount": discount,
            "visits": visits,
            "weather": rng.choice(["sun", "rain", "snow"], rows),
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


def make_series(values, start="2020-01-01", freq="D", **columns):
    dates = pd.date_range(start, periods=len(values), freq=freq)
    return pd.DataFrame({"date": dates, "y": values, **columns})


def bars(rows=300, seed=0):
    """OHLCV bars from a random walk with time-varying volatility."""
    rng = np.random.default_rng(seed)
    volatility = 0.003 * np.exp(np.convolve(rng.normal(size=rows), 0.9 ** np.arange(30))[:rows] / 5)
    returns = rng.normal(size=(rows, 24)) * volatility[:, None]
    prices = 100 * np.exp(returns.cumsum().reshape(rows, 24))
    columns = {"open": prices[:, 0], "high": prices.max(1), "low": prices.min(1)}
    columns |= {"close": prices[:, -1], "volume": rng.uniform(1, 9, rows)}
    return pd.DataFrame({"date": pd.date_range("2020-01-01", periods=rows), **columns})


def make_panel(source, **spec):
    spec = DataSpec(**{"target": "y", "lookback": 5, "horizon": 2} | spec)
    return build_panel(read_table(source, spec), spec)


def make_first_fold(source, walk_forward=None, **spec):
    panel = make_panel(source, **spec)
    fold = plan_folds(panel, WalkForward(**{"folds": 1} | (walk_forward or {})))[0]
    return ForecastDataModule.from_fold(panel, fold, QUANTILES, {})


def make_model_config(name, **init_args):
    return {
        "class_path": name if "." in name else f"tsforecast.models.{name}",
        "init_args": init_args,
    }


def make_quick_config(model="Ridge", data=None, **overrides):
    """Return the config of a backtest that runs quickly."""
    return {
        "model": make_model_config(model) if isinstance(model, str) else model,
        "baselines": [],
        "data": RETAIL_ROLES if data is None else data,
        "walk_forward": {"folds": 1},
        "trainer": {"max_epochs": 2, "accelerator": "cpu"},
    } | overrides


def select_ensemble_rows(forecasts):
    return forecasts[forecasts["seed"].isna()]
