"""Writing downloaded bars to a file, or joining them to the bars that it holds."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

from tsforecast.data.download.sources import Exchange, FetchResult, Yahoo
from tsforecast.data.prices.bars import OHLC
from tsforecast.errors import UserError, format_list
from tsforecast.utils.files import write_table

_OVERLAP_BARS = 20
_PRICE_TOLERANCE = 1e-4
# Below 1, because sources occasionally revise a bar.
_MIN_AGREEMENT = 0.8
_REMEDY = "It is unchanged. Move it away, or choose another --folder."


def file_name(source: Yahoo | Exchange, symbol: str) -> str:
    """Build the CSV file name for the bars of `symbol` from `source`."""
    safe_symbol = re.sub(r"[^\w.-]", "_", symbol.lower())
    return f"{source.name}_{safe_symbol}_{source.interval}.csv"


def update_file(
    path: Path, source: Yahoo | Exchange, symbol: str, start: pd.Timestamp | None
) -> tuple[pd.DatetimeIndex, int, tuple[str, ...]]:
    """Write or extend the file. Return its times, how many of them are new, and any warnings.

    Args:
        path: The CSV file.
        source: The source of the bars.
        symbol: The ticker symbol or trading pair.
        start: The earliest time to fetch. Stored bars before it are kept.
    """
    stored = _read_bars(path) if path.exists() else None
    since = start
    if stored is not None and (start is None or start >= stored.index[0]):
        start, since = stored.index[0], stored.index[-_OVERLAP_BARS:][0]
    result = source.fetch(symbol, since)
    if result.bars.empty or (bars := result.bars.loc[start:]).empty:
        raise UserError(
            f"{source.name} has no finished {source.interval} bars of '{symbol}'"
            f"{f' since {start}' if start else ''}. Check the symbol and --start."
        )
    if stored is not None:
        older = _adjust_stored_bars(result, stored, path).drop(bars.index, errors="ignore")
        bars = pd.concat([older, bars]).sort_index() if len(older) else bars
    # Two downloads of one symbol would otherwise write into the same partial file.
    with FileLock(path.with_name(".download.lock")):
        write_table(path, [bars.rename_axis("date").reset_index()])
    return bars.index, len(bars) - (0 if stored is None else len(stored)), result.warnings


def _read_bars(path: Path) -> pd.DataFrame:
    try:
        # As text first, because the CSV parser may change the last digit of a price.
        table = pd.read_csv(path, index_col="date", dtype=str).astype(float)
        table.index = pd.to_datetime(table.index, format="ISO8601", utc=True).tz_localize(None)
    except (ValueError, TypeError) as error:
        raise UserError(f"'{path}' is not a table of dates and prices. {_REMEDY}") from error
    if table.empty or table.index.hasnans or table.index.has_duplicates:
        raise UserError(f"'{path}' has no bars, or a missing or repeated date. {_REMEDY}")
    return table.sort_index()


def _adjust_stored_bars(result: FetchResult, stored: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Validate that `stored` and `result` are the same series, and rescale `stored` to match."""
    fetched = result.bars
    if list(stored) != list(fetched):
        raise UserError(
            f"'{path}' has the columns {format_list(stored, 8)}, not {format_list(fetched, 8)}. "
            f"{_REMEDY}"
        )
    span = slice(max(stored.index[0], fetched.index[0]), min(stored.index[-1], fetched.index[-1]))
    old, new = stored.loc[span, list(OHLC)], fetched.loc[span, list(OHLC)]
    # A time that only one side has counts as a disagreement, which exposes another interval. But
    # in a file of the same interval, it is a gap that the new bars fill.
    has_same_interval = stored.index.diff().min() == fetched.index.diff().min()
    old, new = old.align(new, join="left" if has_same_interval else "outer", axis=0)
    if old.empty:
        raise UserError(
            f"'{path}' ends at {stored.index[-1]}, and shares no time with the {len(fetched):,} "
            f"bars that are served, from {fetched.index[0]} to {fetched.index[-1]}. Joining them "
            f"would leave a gap, or could not be verified. {_REMEDY} Where the history is capped, "
            "download again before it has moved past the end of the file."
        )
    # The file predates none of the splits, or the latest one, or the latest two, and so on.
    for split in np.cumprod([1.0, *reversed(result.splits)]):
        agrees = np.isclose(old / split, new, rtol=_PRICE_TOLERANCE, atol=0).all(axis=1)
        if agrees.mean() >= _MIN_AGREEMENT:
            break
    else:
        raise UserError(
            f"The bars in '{path}' differ from the downloaded ones, so it may hold another symbol "
            f"or interval. {_REMEDY}"
        )
    adjusted = stored / split
    adjusted["volume"] = stored["volume"] * split
    if "adj_close" in stored:
        # A dividend scales all earlier days alike, so the next shared day gives the factor.
        factor = (fetched["adj_close"] / stored["adj_close"]).bfill().ffill()
        adjusted["adj_close"] = stored["adj_close"] * factor
    return adjusted
