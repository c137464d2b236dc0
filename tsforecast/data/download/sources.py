"""Finished price bars from Yahoo Finance or an exchange, indexed by their opening time."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

import pandas as pd

from tsforecast.data.download.paging import DEFAULT_PAGE_SIZE, Bar, BarPager
from tsforecast.data.prices.bars import OHLC
from tsforecast.data.timeindex.parsing import format_time
from tsforecast.errors import UserError, format_list, format_suggestion

_COLUMNS = [*OHLC, "volume"]
_RETRIES = 3
# No weeks or months, because Yahoo adjusts bars of several days wrongly.
_YAHOO_INTERVALS = ("1m", "2m", "5m", "15m", "30m", "90m", "1h", "1d")
# Quotes can be delayed, so a bar still changes for a while after its end.
_YAHOO_DELAY = pd.Timedelta(minutes=30)
_MAX_CLOSURE = pd.Timedelta(days=5)
_DEFAULT_BAR_COUNT = 9000  # a year of hours
_EARLIEST_START = pd.Timestamp("2010-01-01")


@dataclass(frozen=True)
class FetchResult:
    """The bars that a source returned, with their splits and any warnings."""

    bars: pd.DataFrame
    # New shares per old share, oldest split first. The bars are already adjusted for them.
    splits: tuple[float, ...] = ()
    warnings: tuple[str, ...] = ()  # about requested bars that the source does not serve


class Yahoo:
    """Yahoo Finance as a source of bars of the length `interval`, such as "1d"."""

    name = "yahoo"

    def __init__(self, interval: str) -> None:
        _validate_interval(interval, _YAHOO_INTERVALS, self.name)
        self.interval = interval
        self._yfinance = _import_extra("yfinance")
        # By default a failure is only logged, and looks like an empty response.
        self._yfinance.config.debug.hide_exceptions = False
        self._yfinance.config.network.retries = _RETRIES

    def fetch(self, symbol: str, since: pd.Timestamp | None) -> FetchResult:
        """Fetch the full history, because any split or dividend changes past prices.

        Args:
            symbol: The ticker symbol.
            since: The requested start. It only determines whether to warn about a short history.
        """
        if "/" in symbol:
            raise UserError(f"'{symbol}' looks like a pair. Add --exchange, such as binance.")
        cutoff = _get_current_time() - _YAHOO_DELAY
        try:
            history = self._yfinance.Ticker(symbol).history(
                period="max", interval=self.interval, auto_adjust=False, actions=True
            )
        except self._yfinance.exceptions.YFRateLimitError as error:
            raise UserError("Yahoo is limiting requests. Try again in a few minutes.") from error
        except Exception as error:  # the errors of its HTTP and JSON libraries propagate unwrapped
            raise UserError(
                f"Yahoo gave no prices for '{symbol}': {error}. "
                "Check the symbol and the connection."
            ) from error
        if history.empty:
            return FetchResult(history)
        splits = tuple(ratio for ratio in history["Stock Splits"] if ratio > 0)
        bars = history.rename(columns=lambda name: name.lower().replace(" ", "_"))
        if self.interval == "1d":
            # A day belongs to its local date, which in UTC may be the day before.
            bars = bars[[*_COLUMNS, "adj_close"]]
            cutoff = cutoff.tz_convert(bars.index.tz)
            times = bars.index.tz_localize(None).normalize()
        else:
            # Here adj_close is only a copy of close, and the request may begin inside a bar.
            bars = bars[_COLUMNS].iloc[1:]
            times = bars.index.tz_convert(None)
        bars = _select_finished_bars(
            bars.set_axis(times), _parse_interval(self.interval), cutoff.tz_localize(None)
        )
        # A weekend with a holiday at --start does not count as missing history.
        is_short = since is not None and len(bars) and bars.index[0] - since > _MAX_CLOSURE
        return FetchResult(
            bars, splits, (_describe_late_start(self.name, bars),) if is_short else ()
        )


class Exchange:
    """The ccxt exchange `name` as a source of bars of the length `interval`, such as "1h"."""

    def __init__(self, name: str, interval: str) -> None:
        self.name, self.interval = name.lower(), interval
        self._ccxt = _import_extra("ccxt")
        if self.name not in self._ccxt.exchanges:
            hint = (
                format_suggestion(self.name, self._ccxt.exchanges) or " Use an id, such as binance."
            )
            raise UserError(f"ccxt knows no exchange '{name}'.{hint}")
        # One client serves every symbol, because the client enforces the rate limit.
        retries = {"maxRetriesOnFailure": _RETRIES, "maxRetriesOnFailureDelay": 5000}
        self._client = getattr(self._ccxt, self.name)({"enableRateLimit": True, "options": retries})
        if not self._client.has.get("fetchOHLCV"):
            raise UserError(f"{self.name} serves no price bars. Choose another exchange.")
        timeframes = self._client.timeframes or ()
        fixed_lengths = [frame for frame in timeframes if re.fullmatch(r"\d+[smhdw]", frame)]
        _validate_interval(interval, fixed_lengths, self.name)

    def fetch(self, symbol: str, since: pd.Timestamp | None) -> FetchResult:
        """Fetch the finished bars of a trading pair.

        Args:
            symbol: The pair, such as BTC/USDT.
            since: The earliest time in UTC, or None for the last `_DEFAULT_BAR_COUNT` bars.
        """
        # Taken first: a bar that ends during the download may have been sent unfinished.
        now, bar_duration = _get_current_time().tz_localize(None), _parse_interval(self.interval)
        if since is None:
            since = now - bar_duration * min(
                _DEFAULT_BAR_COUNT, (now - _EARLIEST_START) // bar_duration
            )
        since = max(since, _EARLIEST_START)
        try:
            markets = self._client.load_markets()
            if symbol not in markets:
                hint = format_suggestion(symbol.upper(), markets) or " Write it like BTC/USDT."
                raise UserError(f"{self.name} has no pair '{symbol}'.{hint}")
            rows = self._fetch_pages(symbol, since, now)
        except self._ccxt.BaseError as error:
            remedy = (
                "Check the connection, or try again later."
                if isinstance(error, self._ccxt.NetworkError)
                else "Try a later --start, or another exchange."
            )
            raise UserError(
                f"{self.name} gave no prices for '{symbol}': {str(error)[:300]}. {remedy}"
            ) from error
        times = pd.to_datetime([row[0] for row in rows], unit="ms")
        bars = pd.DataFrame([row[1:6] for row in rows], times, _COLUMNS, dtype=float)
        bars = _select_finished_bars(bars, bar_duration, now)
        warnings = _describe_gaps(self.name, bars, bar_duration)
        if len(bars) and bars.index[0] - since >= bar_duration:
            warnings = (_describe_late_start(self.name, bars), *warnings)
        return FetchResult(bars, warnings=warnings)

    def _fetch_pages(self, symbol: str, since: pd.Timestamp, until: pd.Timestamp) -> list[Bar]:
        def fetch_page(since: int, limit: int) -> list[Bar]:
            return self._client.fetch_ohlcv(symbol, self.interval, since=since, limit=limit)

        step = self._client.parse_timeframe(self.interval) * 1000
        limit = self._client.feature_value(symbol, "fetchOHLCV", "limit") or DEFAULT_PAGE_SIZE
        start, end = (int(time.timestamp() * 1000) for time in (since, until))
        return BarPager(fetch_page, step, limit).fetch_range(start, end)


def _describe_late_start(source: str, bars: pd.DataFrame) -> str:
    return (
        f"{source} serves no bars before {format_time(bars.index.to_numpy()[0])}: the symbol was "
        f"listed then, or the history is capped at the last {len(bars):,} bars. For older bars, "
        "use another source or a longer --interval."
    )


def _describe_gaps(source: str, bars: pd.DataFrame, bar_duration: pd.Timedelta) -> tuple[str, ...]:
    missing_counts = ((bars.index[1:] - bars.index[:-1]) // bar_duration - 1).to_numpy()
    if not (is_gap := missing_counts > 0).any():
        return ()
    gap_starts = bars.index.to_numpy()[:-1][is_gap]
    return (
        f"{source} lacks {missing_counts[is_gap].sum():,} bar(s), in gaps after "
        f"{format_list(map(format_time, gap_starts))}.",
    )


def _select_finished_bars(
    bars: pd.DataFrame, bar_duration: pd.Timedelta, now: pd.Timestamp
) -> pd.DataFrame:
    is_kept = (
        (bars.index + bar_duration <= now) & bars["close"].notna() & ~bars.index.duplicated("last")
    )
    return bars[is_kept].sort_index()


def _parse_interval(interval: str) -> pd.Timedelta:
    unit = {"m": "min", "d": "D", "w": "W"}.get(interval[-1], interval[-1])
    return pd.Timedelta(int(interval[:-1]), unit)


def _validate_interval(interval: str, supported: Collection[str], source: str) -> None:
    if interval not in supported:
        raise UserError(
            f"--interval is '{interval}'. For {source}, use: {format_list(supported, 20)}."
        )


def _import_extra(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise UserError(
            f"Downloading needs {name} ({error}). In the clone of tsforecast, run: "
            'pip install ".[download]"'
        ) from error


def _get_current_time() -> pd.Timestamp:
    return pd.Timestamp.now("UTC")
