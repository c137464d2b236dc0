"""The layouts in which market data vendors export their tables."""

import re
from collections.abc import Iterator
from itertools import pairwise

import pandas as pd

from tsforecast.data.io.cells import holds_numbers, to_numbers
from tsforecast.data.prices.bars import OHLC, price_candidates
from tsforecast.data.timeindex.parsing import TIME_OF_DAY_PATTERN

_DATE = r"(\d+[-./]\d+[-./]\d+|\d{8})( 00:00:00)?"
# Names of a time-of-day column: optionally with a time zone, or generated for a headerless file.
_TIME_OF_DAY_NAME = (
    r"(local|utc|gmt)?"
    r"(time|timeofday|timestamp|clock|hour|zeit|uhrzeit|heure|hora|horario|ora|orario)"
    r"(local|utc|[a-z]{1,3}t)?|(column)?\d+"
)


def normalize_vendor_layout(
    raw_frame: pd.DataFrame, id_columns: list[str], time_format: str | None
) -> pd.DataFrame:
    """Convert a table to one header row and one time column.

    Args:
        raw_frame: The table as read, with unparsed cells.
        id_columns: The columns that may hold series ids.
        time_format: The value of `data.time_format`, or None to infer the format.
    """
    return _name_headerless_bars(
        _join_date_and_time(_unstack_tickers(raw_frame), id_columns, time_format)
    )


def find_date_time_pairs(raw_frame: pd.DataFrame) -> Iterator[tuple[str, str]]:
    """Yield each date column of `raw_frame` with the time-of-day column that follows it."""
    for date_column, time_column in pairwise(raw_frame.columns):
        first_date, first_time = (
            str(raw_frame[date_column].iloc[0]),
            str(raw_frame[time_column].iloc[0]),
        )
        is_packed = time_column.upper() == "<TIME>" and re.fullmatch(
            r"\d{6}", first_time
        )  # Stooq's
        if re.fullmatch(_DATE, first_date) and (
            re.fullmatch(TIME_OF_DAY_PATTERN, first_time) or is_packed
        ):
            yield date_column, time_column


def stack_tickers(raw_frame: pd.DataFrame) -> pd.DataFrame:
    """Stack the (field, ticker) columns of `raw_frame`, in either order, into rows by `series`."""
    fields_come_last = bool(price_candidates("close", [*map(str, raw_frame.columns.unique(1))]))
    by_field = raw_frame.swaplevel(axis=1) if fields_come_last else raw_frame
    rows = by_field.rename_axis(columns=[None, "series"]).stack(future_stack=True).dropna(how="all")
    return rows if len(by_field.columns.unique(1)) > 1 else rows.droplevel("series")


def _unstack_tickers(raw_frame: pd.DataFrame) -> pd.DataFrame:
    """yfinance saves a row of fields, a row of tickers, and a row that holds only 'Date'."""
    if len(raw_frame) < 3 or str(raw_frame.iloc[0, 0]).lower() not in ("ticker", "price"):
        return raw_frame
    upper_level = raw_frame.columns[1:].str.replace(
        r"_\d+$", "", regex=True
    )  # numbered as duplicates
    rows = raw_frame[2 if raw_frame.iloc[1, 1:].isna().all() else 1 :]
    rows = rows.set_index(raw_frame.columns[0]).rename_axis("date")
    names = pd.MultiIndex.from_arrays([upper_level, raw_frame.iloc[0, 1:]])
    return stack_tickers(rows.set_axis(names, axis=1)).reset_index()


def _join_date_and_time(
    raw_frame: pd.DataFrame, id_columns: list[str], time_format: str | None
) -> pd.DataFrame:
    """Join date and time-of-day columns. With unique dates, the latter may be data (sunrise)."""
    for date_column, time_column in find_date_time_pairs(raw_frame):
        if (
            re.fullmatch(_TIME_OF_DAY_NAME, re.sub("[^a-z0-9]", "", time_column.lower()))
            or re.search("%[HIX]", time_format or "")
            or raw_frame.duplicated(
                [date_column, *raw_frame.columns.intersection(id_columns)]
            ).any()
        ):
            days = raw_frame[date_column].astype("string").str.removesuffix(" 00:00:00")
            hours = raw_frame[time_column].astype("string")
            hours = hours.str.replace(r"^(\d\d)(\d\d)(\d\d)$", r"\1:\2:\3", regex=True)
            times = days + " " + hours
            if times.hasnans:  # the text of a footer row is kept
                times = times.fillna(days.mask(days.str.match(_DATE, na=False)))
            return raw_frame.assign(**{date_column: times}).drop(columns=time_column)
    return raw_frame


def _name_headerless_bars(raw_frame: pd.DataFrame) -> pd.DataFrame:
    """Binance and MetaTrader write time, open, high, low, close and volume with no header."""
    if len(raw_frame.columns) < 5 or not all(
        re.fullmatch(r"(column)?\d+", name) for name in raw_frame
    ):
        return raw_frame
    head = raw_frame.iloc[:100, 1:5].dropna(how="all")
    if not all(holds_numbers(column) for _, column in head.items()):
        return raw_frame
    bars = head.apply(to_numbers, decimal=".").set_axis(OHLC, axis=1)
    is_bar = (bars["high"] == bars.max(axis=1)) & (bars["low"] == bars.min(axis=1))
    if is_bar.mean() < 0.95:
        return raw_frame
    return raw_frame.rename(
        columns=dict(zip(raw_frame.columns, ("date", *OHLC, "volume"), strict=False))
    )
