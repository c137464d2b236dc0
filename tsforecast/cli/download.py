"""`tsforecast download`"""

from datetime import date
from pathlib import Path

import pandas as pd

from tsforecast.cli.shell import quote_argument
from tsforecast.data.download.sources import Exchange, Yahoo
from tsforecast.data.download.writing import file_name, update_file
from tsforecast.data.timeindex.parsing import format_time
from tsforecast.errors import UserError


def execute(
    symbols: list[str],
    exchange: str | None,
    interval: str,
    start: str | None,
    output_directory: Path,
) -> None:
    """Download or extend one price file per symbol.

    Args:
        symbols: The ticker symbols.
        exchange: A ccxt exchange, or None for Yahoo.
        interval: The bar length, such as `1d`.
        start: The first date, in ISO format.
        output_directory: Where the files are written.
    """
    try:
        first_day = None if start is None else pd.Timestamp(date.fromisoformat(start))
    except ValueError:
        raise UserError(f"--start is '{start}'. Write a date like 2020-01-31.") from None
    source = Yahoo(interval) if exchange is None else Exchange(exchange, interval)
    for symbol in symbols:
        path = output_directory / file_name(source, symbol)
        times, added_count, warnings = update_file(path, source, symbol, first_day)
        first, last = map(format_time, times.to_numpy()[[0, -1]])
        print(f"{symbol}: {len(times):,} bars ({added_count:,} new) from {first} to {last}.")
        for warning in warnings:
            print(f"  Warning: {warning}")
        print(f"  To train on them, give fit: --data.path {quote_argument(path)}")
