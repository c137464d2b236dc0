"""Intraday bars as daily ones, with their realized variance and semivariances."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tsforecast.data.io.cells import holds_numbers
from tsforecast.data.io.raw_table import RawTable
from tsforecast.data.prices.bars import OHLC, without_faults
from tsforecast.data.timeindex.parsing import format_location
from tsforecast.errors import UserError, format_list

# Any other column keeps its last value.
_AGGREGATIONS = {"open": "first", "high": "max", "low": "min"}
_AGGREGATIONS |= dict.fromkeys(["volume", "rv", "rv_down", "rv_up"], "sum")


def to_daily(raw_table: RawTable, column_names: list[str]) -> RawTable:
    """Aggregate intraday bars to daily ones, and add `rv`, `rv_down` and `rv_up`.

    These are the sums of all, the negative and the positive squared returns. A day's first return
    starts at its open, so the overnight return is excluded.

    Args:
        raw_table: The intraday bars.
        column_names: The columns to keep in addition to prices and volume.
    """
    if raw_table.times.dtype.kind != "M" or not raw_table.has_column("close"):
        raise UserError("data.resample needs bars with dates, times and a close. Leave it out.")
    canonical_names = (
        raw_table.renamed.get(name, name)
        for name in (*OHLC, "volume", "adjusted_close", *column_names)
    )
    names = [name for name in dict.fromkeys(canonical_names) if name in raw_table.cells]
    rows = pd.DataFrame(
        {
            name: raw_table.parse_column(name, not holds_numbers(raw_table.get_column(name)))
            for name in names
        }
    )
    rows = _mask_invalid_prices(rows).set_axis(
        pd.MultiIndex.from_arrays([raw_table.series, raw_table.times])
    )
    rows = rows.sort_index()
    day = [rows.index.get_level_values(0), rows.index.get_level_values(1).normalize()]
    rows = rows.assign(**_compute_squared_returns(rows, day))
    by_day = rows.groupby(day, observed=True)
    days = by_day.agg({name: _AGGREGATIONS.get(name, "last") for name in rows})

    is_partial = _find_partial_days(by_day["close"].count())
    findings = [f"{len(rows):,} bars make {len(days):,} days."]
    if is_partial.any():
        locations = (
            format_location(name, day.to_datetime64()) for name, day in days.index[is_partial]
        )
        findings.append(f"Unfinished or mostly missing days, left out: {format_list(locations)}.")
    days = days[~is_partial]
    return replace(
        raw_table,
        series=pd.Categorical(days.index.get_level_values(0)).remove_unused_categories(),
        times=days.index.get_level_values(1).to_numpy("datetime64[us]"),
        utc_offsets=None,  # the days are those of UTC
        cells=days.reset_index(drop=True),
        findings=raw_table.findings + findings,
    )


def _mask_invalid_prices(rows: pd.DataFrame) -> pd.DataFrame:
    prices = list(rows.filter(items=OHLC))
    rows[prices] = rows[prices].astype("float64").where(rows[prices] > 0)
    if set(OHLC) <= set(rows):  # an erroneous tick must not become the day's high or low
        is_flat = rows["high"] == rows["low"]
        rows.loc[~is_flat, prices] = without_faults(rows[prices])[~is_flat]
    return rows


def _compute_squared_returns(rows: pd.DataFrame, day: list[pd.Index]) -> dict[str, pd.Series]:
    latest = rows["close"].groupby(day, observed=True).ffill()
    earlier = latest.groupby(day, observed=True).shift().fillna(rows.get("open", np.nan))
    log_returns = np.log(rows["close"] / earlier)
    return {
        "rv": log_returns**2,
        "rv_down": log_returns.clip(upper=0) ** 2,
        "rv_up": log_returns.clip(lower=0) ** 2,
    }


def _find_partial_days(bar_counts: pd.Series) -> pd.Series:
    """Mask a short first or last day, and any day with under half the expected bar count."""
    by_series = bar_counts.groupby(level=0, observed=True)
    if bar_counts.median() <= 1:
        raise UserError("data.resample needs several bars a day, but there is one. Leave it out.")
    is_first, is_last = by_series.cumcount() == 0, by_series.cumcount(ascending=False) == 0
    expected_counts = by_series.transform(
        lambda counts: counts.shift().rolling(10, min_periods=1).median()
    )
    expected_counts = expected_counts.mask(is_first, by_series.shift(-1)).fillna(
        np.inf
    )  # a single day has no reference
    is_partial = bar_counts < expected_counts.where(is_first | is_last, expected_counts / 2)
    if is_partial.all():
        raise UserError("data.resample finds no whole day in the data. Add rows.")
    return is_partial
