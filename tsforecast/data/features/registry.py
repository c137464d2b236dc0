"""Inputs derived from prices, the target and the calendar. A row's value uses no later row."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from tsforecast.data.features import indicators
from tsforecast.data.features.history import (
    _MONTH_OF_BARS,
    _PROFILE_HALF_LIFE,
    History,
    recent_mean,
)
from tsforecast.data.prices.bars import OHLC
from tsforecast.target_kinds import TargetKind

REQUIRED_HALF_LIVES = 3  # an exponential average then lacks an eighth of its weight


class Memory(NamedTuple):
    """How far back one value of a feature reads, in rows."""

    window: int = 1
    half_life: float = 0
    half_life_in_seasons: float = 0

    def count_required_rows(self, lookback: int, season: int | None) -> int:
        """Count the rows after which a window's values are close to those from unlimited history.

        Args:
            lookback: The window's length in rows.
            season: The rows per seasonal cycle, if there is one.
        """
        half_life = max(self.half_life, self.half_life_in_seasons * (season or 0))
        # A return is missing only in a window's oldest row, which is handled like any empty cell.
        window_rows = lookback + self.window - 1 if self.window > 2 else 0
        return max(window_rows, math.ceil(REQUIRED_HALF_LIVES * half_life))


@dataclass(frozen=True)
class Feature:
    """A derived input. `compute` takes a History, then the number in the name if there is one."""

    compute: Callable[..., pd.Series]
    prices: tuple[str, ...] = ()
    known_ahead: bool = False
    uses_target: bool = False
    uses_dates: bool = False
    # It is scaled like the target and not centered. As a known input, the linear path subtracts
    # it from the target's history and adds it to the forecast.
    is_target_offset: bool = False
    kind: TargetKind | None = None  # what it measures as a target
    memory: Callable[..., Memory] = Memory  # takes the number in the name if there is one


def _scale_by_volatility(history: History, move: pd.Series) -> pd.Series:
    """Divide `move` by the recent volatility; asinh keeps outliers from dominating a regression."""
    return np.arcsinh(move / history.recent_volatility)


def _compute_scaled_return(history: History, row_count: int) -> pd.Series:
    return _scale_by_volatility(history, history.log_return(row_count) / np.sqrt(row_count))


def _compute_distance(history: History, upper: str, lower: str) -> pd.Series:
    return _scale_by_volatility(history, np.log(history.bars[upper] / history.bars[lower]))


def _compute_trend_strength(history: History, half_life: int) -> pd.Series:
    """Measure the close's unsigned distance from its average, which a bar's range misses."""
    price = history.log_close
    deviation = (price - price.ewm(halflife=half_life).mean()) / np.sqrt(half_life)
    return np.log1p((deviation / history.recent_volatility) ** 2)


def _compute_drawdown(history: History, row_count: int) -> pd.Series:
    peak = history.adjusted("high").rolling(row_count, min_periods=1).max()
    return _scale_by_volatility(
        history, np.log(peak / history.adjusted("close")) / np.sqrt(row_count)
    )


def _compute_move_over_range(history: History, half_life: int) -> pd.Series:
    """Compare close-to-close moves, which include overnight gaps, with the intrabar volatility."""
    moves = history.log_return(1).abs().ewm(halflife=half_life).mean()
    return np.log(moves.where(moves > 0)) - history.log_volatility.ewm(halflife=half_life).mean()


def _compute_relative_volume(history: History) -> pd.Series:
    volume = np.log(history.bars["volume"])
    return volume - recent_mean(volume)


def _compute_implied_over_historical(history: History) -> pd.Series:
    frequency = history.frequency
    days, season = 252 if frequency.skips_weekends else 365, frequency.season or 1
    # The season is a day of intraday rows, and a year of rows that are rarer than daily.
    rows_per_year = (
        days * season if frequency.is_intraday else days if frequency.is_daily else season
    )
    historical = np.sqrt(rows_per_year * recent_mean(history.log_return(1) ** 2))
    return history.bars["atm_iv"] / historical


def _compute_target_trend(history: History, half_life: int) -> pd.Series:
    smooth = history.deseasonalised.ewm(halflife=half_life).mean()
    return smooth - history.recent_target


def _describe_rolling(row_count: int = 0) -> Memory:
    """Return the memory of `row_count` changes that are scaled by a one-month rolling mean."""
    return Memory(max(row_count + 1, _MONTH_OF_BARS))


def _describe_changes(row_count: int) -> Memory:
    return Memory(row_count + 1)


def _describe_average(half_life: int) -> Memory:
    return Memory(_MONTH_OF_BARS, half_life)


def _describe_wilder_average(row_count: int) -> Memory:
    return Memory(row_count + 1, row_count)  # it starts from a plain mean of `row_count` values


def _describe_macd() -> Memory:
    return Memory(34, 20)


def _describe_seasonal(half_life: int = 0) -> Memory:
    return Memory(_MONTH_OF_BARS, half_life, _PROFILE_HALF_LIFE)


# A trailing N stands for any positive integer number of rows.
FEATURES = {
    "log_return": Feature(lambda history: history.log_return(1), ("close",), kind="return"),
    "log_return_N": Feature(History.log_return, ("close",), memory=_describe_changes),
    "log_volatility": Feature(lambda history: history.log_volatility, OHLC, kind="log_volatility"),
    "log_realized_volatility": Feature(
        lambda history: 0.5 * np.log(history.bars["rv"]), ("rv",), kind="log_volatility"
    ),
    "scaled_return_N": Feature(_compute_scaled_return, OHLC, memory=_describe_rolling),
    "distance_to_high": Feature(
        lambda history: _compute_distance(history, "high", "close"), OHLC, memory=_describe_rolling
    ),
    "distance_to_low": Feature(
        lambda history: _compute_distance(history, "close", "low"), OHLC, memory=_describe_rolling
    ),
    "trend_strength_N": Feature(_compute_trend_strength, OHLC, memory=_describe_average),
    "drawdown_N": Feature(_compute_drawdown, OHLC, memory=_describe_rolling),
    "move_over_range_N": Feature(_compute_move_over_range, OHLC, memory=_describe_average),
    "relative_volume": Feature(_compute_relative_volume, ("volume",), memory=_describe_rolling),
    "return_deviation_N": Feature(
        indicators.compute_return_deviation, ("close",), memory=_describe_changes
    ),
    "close_to_average_N": Feature(
        indicators.compute_close_to_average, ("close",), memory=_describe_changes
    ),
    "rsi_N": Feature(indicators.compute_rsi, ("close",), memory=_describe_wilder_average),
    "macd": Feature(indicators.compute_macd, ("close",), memory=_describe_macd),
    "macd_histogram": Feature(indicators.compute_macd_histogram, ("close",), memory=_describe_macd),
    "bollinger_N": Feature(
        indicators.compute_bollinger_position, ("close",), memory=_describe_changes
    ),
    "true_range": Feature(lambda history: indicators.compute_average_true_range(history, 1), OHLC),
    "atr_N": Feature(indicators.compute_average_true_range, OHLC, memory=_describe_wilder_average),
    "obv_N": Feature(
        indicators.compute_on_balance_volume, ("close", "volume"), memory=_describe_changes
    ),
    "implied_over_historical": Feature(
        _compute_implied_over_historical,
        ("close", "atm_iv"),
        uses_dates=True,
        memory=_describe_rolling,
    ),
    "target_trend_N": Feature(_compute_target_trend, uses_target=True, memory=_describe_seasonal),
    "seasonal_profile": Feature(
        lambda history: history.compute_seasonal_profile(history.horizon),
        known_ahead=True,
        uses_target=True,
        uses_dates=True,
        memory=_describe_seasonal,
        is_target_offset=True,
    ),
}
# Categorical and known ahead; the values are DatetimeIndex attributes.
CALENDAR = {"hour": "hour", "day_of_week": "day_of_week", "day_of_month": "day", "month": "month"}
TARGET_OFFSETS = [name for name, feature in FEATURES.items() if feature.is_target_offset]


def find_feature(name: str) -> Feature | None:
    """Return the feature called `name` with its numeric suffix bound, or None."""
    match = re.fullmatch(r"(.+)_([1-9]\d{0,3})", name)
    if match and (family := FEATURES.get(f"{match[1]}_N")):
        number = int(match[2])
        return replace(
            family,
            compute=lambda history: family.compute(history, number),
            memory=lambda: family.memory(number),
        )
    return None if name.endswith("_N") else FEATURES.get(name)
