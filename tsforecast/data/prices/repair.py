"""Exclude splits and changes of price units from returns and targets, and report them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tsforecast.data.prices.bars import OHLC
from tsforecast.data.prices.splits import Splits, find_outlier_closes, find_splits
from tsforecast.data.timeindex.parsing import format_location
from tsforecast.errors import format_list

_OPT_OUT_HINT = "If these are real price moves, set data.adjust_splits to false."


class PriceRepair(NamedTuple):
    """The repaired prices, the rows at which a split occurs, and findings."""

    bars: dict[str, np.ndarray]
    price_columns: dict[str, np.ndarray]
    is_split: np.ndarray | None  # see `Table.is_split`
    findings: list[str]


def repair_prices(
    all_prices: dict[str, np.ndarray],
    bars: dict[str, np.ndarray],
    price_columns: dict[str, np.ndarray],
    series: pd.Categorical,
    times: np.ndarray,
) -> PriceRepair:
    """Mask outlier closes, and adjust for splits.

    Prices are keyed by field. All arrays are [rows], sorted by series and time.

    Args:
        all_prices: Every price column of the file, used for detection.
        bars: The prices behind derived features. Those are scale-invariant, so later bars are
            converted to the earlier units, and no past value changes.
        price_columns: The prices that are themselves a target or an input. They keep their units.
        series: Each row's series.
        times: Each row's time.
    """

    def describe_rows(rows: np.ndarray, log_ratios: np.ndarray | None = None) -> str:
        locations = [format_location(series[row], times[row]) for row in rows]
        if log_ratios is None:
            return format_list(locations)
        return format_list(
            f"{location} (×{ratio:.4g})"
            for location, ratio in zip(locations, np.exp(log_ratios), strict=True)
        )

    findings = []
    if len(outlier_rows := find_outlier_closes(all_prices)):
        findings.append(f"Closes far outside their bar, masked: {describe_rows(outlier_rows)}.")
        all_prices, bars, price_columns = (
            _mask_closes(prices, outlier_rows) for prices in (all_prices, bars, price_columns)
        )
    if "close" in bars and len((splits := _find_unadjusted_splits(all_prices, series, times)).rows):
        factors = splits.compute_factors(series.codes)
        bars = bars | {
            field: bars[field] * factors for field in (*OHLC, "adjusted_close") if field in bars
        }
        findings.append(
            "Splits or changes of units, taken out of returns and derived features: "
            f"{describe_rows(*splits)}. {_OPT_OUT_HINT}"
        )
    is_split = None
    if price_columns:
        if list(price_columns) == ["adjusted_close"]:
            splits = _find_unadjusted_splits(all_prices, series, times)
        else:
            splits = find_splits(all_prices, series.codes, times)
        if len(splits.rows):
            is_split = np.isin(np.arange(len(times)), splits.rows)
            findings.append(
                f"Splits or changes of units in {format_list(price_columns)}, which no target "
                f"window spans: {describe_rows(*splits)}. Adjusted prices forecast better. "
                f"{_OPT_OUT_HINT}"
            )
    return PriceRepair(bars, price_columns, is_split, findings)


def _find_unadjusted_splits(
    all_prices: dict[str, np.ndarray], series: pd.Categorical, times: np.ndarray
) -> Splits:
    """The splits that the file's adjusted close, where it has one, does not account for."""
    if "adjusted_close" in all_prices:
        close = np.where(all_prices["close"] > 0, all_prices["close"], np.nan)
        is_adjusted = np.bincount(series.codes, ~np.isnan(all_prices["adjusted_close"])) > 0
        factors = np.where(is_adjusted[series.codes], all_prices["adjusted_close"] / close, 1)
        all_prices = {field: all_prices[field] * factors for field in OHLC if field in all_prices}
    return find_splits(all_prices, series.codes, times)


def _mask_closes(prices: dict[str, np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
    masked = {
        field: prices[field].copy() for field in ("close", "adjusted_close") if field in prices
    }
    for values in masked.values():
        values[rows] = np.nan
    return prices | masked
