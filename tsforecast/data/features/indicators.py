"""Technical indicators that are invariant to the scale of price and volume."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import talib

from tsforecast.data.features.history import History


def compute_return_deviation(history: History, window_size: int) -> pd.Series:
    """Compute the standard deviation of the log returns of `history` over `window_size` rows."""
    return history.log_return(1).rolling(window_size, min_periods=min(window_size, 2)).std()


def compute_close_to_average(history: History, window_size: int) -> pd.Series:
    """Compute the log ratio of the close of `history` to its mean over `window_size` rows."""
    return _apply_per_segment(
        history, lambda bars: np.log(bars.close / bars.close.rolling(window_size).mean())
    )


def compute_rsi(history: History, window_size: int) -> pd.Series:
    """Compute the RSI of `history` over `window_size` rows, rescaled to [-0.5, 0.5]."""
    return _apply_per_segment(
        history, lambda bars: talib.RSI(bars.close, max(window_size, 2)) / 100 - 0.5
    )


def compute_macd(history: History) -> pd.Series:
    """Compute the MACD line of `history`, divided by the close."""
    return _apply_per_segment(history, lambda bars: talib.MACD(bars.close)[0] / bars.close)


def compute_macd_histogram(history: History) -> pd.Series:
    """Compute the MACD histogram of `history`, divided by the close."""
    return _apply_per_segment(history, lambda bars: talib.MACD(bars.close)[2] / bars.close)


def compute_bollinger_position(history: History, window_size: int) -> pd.Series:
    """Locate the close of `history` within the Bollinger bands over `window_size` rows.

    The result is -1 on the lower band and 1 on the upper, two standard deviations from the mean.
    """

    def compute_position(bars: pd.DataFrame) -> pd.Series:
        window = bars.close.rolling(window_size)
        return (bars.close - window.mean()) / (2 * window.std(ddof=0))

    return _apply_per_segment(history, compute_position)


def compute_average_true_range(history: History, window_size: int) -> pd.Series:
    """Compute the ATR of `history` over `window_size` rows, divided by the close."""

    def compute_relative_range(bars: pd.DataFrame) -> pd.Series:
        high, low = (
            history.adjusted(name)[bars.index].fillna(bars.close) for name in ("high", "low")
        )
        return talib.ATR(high, low, bars.close, window_size) / bars.close

    return _apply_per_segment(history, compute_relative_range)


def compute_on_balance_volume(history: History, window_size: int) -> pd.Series:
    """Compute the OBV change of `history` over `window_size` rows, divided by their volume."""

    def compute_volume_fraction(bars: pd.DataFrame) -> pd.Series:
        volume = history.bars["volume"][bars.index].fillna(0)
        return (
            pd.Series(talib.OBV(bars.close, volume)).diff(window_size)
            / volume.rolling(window_size).sum()
        )

    return _apply_per_segment(history, compute_volume_fraction)


def _apply_per_segment(history: History, compute: Callable[[pd.DataFrame], pd.Series]) -> pd.Series:
    """Call `compute` on each gap-free segment, without the NaN closes that TA-Lib cannot skip."""
    bars = history.adjusted("close").rename("close").to_frame()
    parts = [compute(part) for _, part in bars.dropna().groupby(pd.Series(history.segment_id))]
    return pd.concat(parts or [bars.close]).reindex(bars.index)
