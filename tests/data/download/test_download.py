import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tests.helpers import make_panel
from tsforecast import UserError
from tsforecast.cli.download import execute
from tsforecast.cli.main import main
from tsforecast.data.download import sources as price_sources

NOW = pd.Timestamp("2024-06-12 15:10", tz="UTC")
HOUR = 3_600_000
OUTPUT_DIRECTORY = Path("data")
DAILY_PATH = OUTPUT_DIRECTORY / "yahoo_abc_1d.csv"
HOURLY_PATH = OUTPUT_DIRECTORY / "yahoo_abc_1h.csv"
PAIR_PATH = OUTPUT_DIRECTORY / "venue_btc_usdt_1h.csv"
PRICES = ["Open", "High", "Low", "Close", "Adj Close"]


class RateLimitError(Exception):
    pass


class BaseError(Exception):
    pass


class NetworkError(BaseError):
    pass


def make_history(rows=60, freq="D", zone="America/New_York"):
    """Build a yfinance response with an unfinished last bar."""
    times = pd.date_range(end=NOW.tz_convert(zone).floor(freq), periods=rows, freq=freq)
    close = 100 + np.arange(rows) + np.random.default_rng(0).random(rows)
    prices = dict(zip(PRICES, [close - 1, close + 2, close - 2, close, 0.9 * close], strict=True))
    return pd.DataFrame(prices | {"Volume": 1000, "Dividends": 0.0, "Stock Splits": 0.0}, times)


class FakeExchange:
    """A fake exchange that returns one time window per request, shorter than its declared limit."""

    def __init__(self):
        self.has, self.timeframes = {"fetchOHLCV": True}, {"1h": "60", "1M": "month"}
        self.requests, self.fails_after = [], np.inf
        self.rows = [
            [int(time.timestamp() * 1000), *bar]
            for time, *bar in make_history(1000, "h")[[*PRICES[:4], "Volume"]].itertuples()
        ]

    def __call__(self, settings):
        self.settings = settings
        return self

    def load_markets(self):
        return {"BTC/USDT": {}}

    def parse_timeframe(self, timeframe):
        return 3600

    def feature_value(self, symbol, method, name):
        return 300

    def fetch_ohlcv(self, symbol, timeframe, since, limit):
        self.requests.append(since)
        if len(self.requests) > self.fails_after:
            raise NetworkError("timed out")
        return [row for row in self.rows if since <= row[0] < since + 100 * HOUR]


@pytest.fixture(autouse=True)
def fixed_clock(monkeypatch):
    monkeypatch.setattr(price_sources, "_get_current_time", lambda: NOW)


@pytest.fixture
def yahoo(monkeypatch):
    """Download ABC from a fake Yahoo that returns or raises `response`."""

    def download(response, interval="1d", start=None, symbols=("ABC",)):
        def get_history(period, interval, auto_adjust, actions):
            assert (period, auto_adjust, actions) == ("max", False, True)
            if isinstance(response, Exception):
                assert module.config.debug.hide_exceptions is False
                raise response
            return response

        module = SimpleNamespace(
            Ticker=lambda symbol: SimpleNamespace(history=get_history),
            config=SimpleNamespace(debug=SimpleNamespace(), network=SimpleNamespace()),
            exceptions=SimpleNamespace(YFRateLimitError=RateLimitError),
        )
        monkeypatch.setitem(sys.modules, "yfinance", module)
        execute(list(symbols), None, interval, start, OUTPUT_DIRECTORY)

    return download


@pytest.fixture
def venue(monkeypatch):
    venue = FakeExchange()
    module = SimpleNamespace(
        exchanges=["venue"], venue=venue, BaseError=BaseError, NetworkError=NetworkError
    )
    monkeypatch.setitem(sys.modules, "ccxt", module)
    return venue


def download_pair(symbols=("BTC/USDT",), exchange="venue", interval="1h", start=None):
    execute(list(symbols), exchange, interval, start, OUTPUT_DIRECTORY)


def test_the_command_line_passes_its_options_on(venue, capsys):
    command = ["download", "BTC/USDT", "--exchange=venue", "--interval=1h", "--folder=prices"]
    assert main([*command, "--start=2024-06-10"]) == 0
    assert pd.read_csv(Path("prices") / PAIR_PATH.name)["date"][0].startswith("2024-06-10")
    assert main([*command, "--start=soon"]) == 2
    assert "--start is 'soon'" in capsys.readouterr().err


def test_a_download_is_a_file_that_fit_reads(yahoo, capsys):
    yahoo(make_history())
    assert DAILY_PATH.read_text().startswith(
        "date,open,high,low,close,volume,adj_close\n2024-04-14,"
    )
    assert "59 bars (59 new) from 2024-04-14 to 2024-06-11" in capsys.readouterr().out
    returns = np.log(make_history()["Close"]).diff()
    assert make_panel(str(DAILY_PATH), target="log_return").target[5] == pytest.approx(
        returns.iloc[5]
    )


@pytest.mark.parametrize(
    ("zone", "last"),
    [("UTC", "2024-06-11"), ("Australia/Sydney", "2024-06-12"), ("Asia/Tokyo", "2024-06-11")],
)
def test_a_day_keeps_its_local_date_and_is_final_after_local_midnight(yahoo, zone, last):
    yahoo(make_history(zone=zone))
    assert pd.read_csv(DAILY_PATH)["date"].iloc[-1] == last


def test_intraday_bars_are_in_utc_and_exclude_delayed_ones(yahoo):
    yahoo(make_history(freq="h"), "1h")
    table = pd.read_csv(HOURLY_PATH)
    assert table["date"].iloc[-1] == "2024-06-12 13:00:00"
    assert "adj_close" not in table


def test_rows_without_a_price_and_repeated_rows_are_dropped(yahoo):
    response = make_history()
    response.loc[response.index[3], PRICES] = np.nan
    yahoo(pd.concat([response, response[5:7]]))
    assert len(pd.read_csv(DAILY_PATH)) == 58


def test_start_extends_but_never_truncates_a_file(yahoo):
    for start, first in [("06-01", "06-01"), ("05-01", "05-01"), ("06-05", "05-01")]:
        yahoo(make_history(), start=f"2024-{start}")
        assert pd.read_csv(DAILY_PATH)["date"][0] == f"2024-{first}"


@pytest.mark.parametrize(
    ("interval", "freq", "path"),
    [("1d", "D", DAILY_PATH), ("1h", "h", HOURLY_PATH)],
    ids=["day", "hour"],
)
@pytest.mark.parametrize("split", [1, 4, 0.1])
def test_old_bars_follow_a_split_and_a_dividend(yahoo, interval, freq, path, split):
    before, after = make_history(freq=freq), make_history(freq=freq)
    for response in (before, after):
        response.loc[response.index[30], "Stock Splits"] = 2  # one that the file already has
    after[PRICES] /= split
    after["Volume"] = after["Volume"] * split
    after.loc[after.index[:50], "Adj Close"] *= 0.98
    after.loc[after.index[-1], "Stock Splits"] = split
    yahoo(after, interval)
    expected = pd.read_csv(path)
    path.unlink()
    yahoo(before[:40], interval)
    yahoo(after[20:], interval)
    pd.testing.assert_frame_equal(pd.read_csv(path), expected, check_dtype=False)


def test_a_corrected_bar_replaces_the_stored_one(yahoo):
    response = make_history()
    yahoo(response[:40])
    response.loc[response.index[39], "Close"] = 140.5
    yahoo(response)
    assert pd.read_csv(DAILY_PATH)["close"][39] == 140.5


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (make_history() * 2, "another symbol"),
        (make_history()[::2], "or interval"),
        (make_history()[45:], "leave a gap"),
        (make_history()[-1:], "no finished 1d bars"),
        (pd.DataFrame(), "no finished 1d bars"),
        (RateLimitError(), "few minutes"),
        (OSError("no route"), "no route. Check the symbol and the connection"),
    ],
)
def test_an_invalid_response_leaves_the_file_unchanged(yahoo, response, message):
    yahoo(make_history()[:40])
    before = DAILY_PATH.read_bytes()
    with pytest.raises(UserError, match=message):
        yahoo(response)
    assert DAILY_PATH.read_bytes() == before


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a table"),
        (b"\xff\xfe\x00", "not a table"),
        (b"day,close\n2024-06-01,1\n", "not a table"),
        (b"date,close\nyesterday,1\n", "not a table"),
        (b"date,note\n2024-06-01,mine\n", "not a table"),
        (b"date,close\n", "no bars"),
        (b"date,close\n2024-06-01,1\n2024-06-01,2\n", "repeated date"),
        (b"date,close,signal\n2024-06-01,1,2\n", "has the columns close, signal"),
    ],
)
def test_a_file_of_another_schema_is_left_unchanged(yahoo, content, message):
    OUTPUT_DIRECTORY.mkdir()
    DAILY_PATH.write_bytes(content)
    with pytest.raises(UserError, match=message):
        yahoo(make_history())
    assert DAILY_PATH.read_bytes() == content


def test_symbols_become_sanitized_names_inside_the_output_directory(yahoo):
    yahoo(make_history(), symbols=["^GSPC", "GSPC", "EURUSD=X", "..\\up"])
    names = {f"yahoo_{name}_1d.csv" for name in ["_gspc", "gspc", "eurusd_x", ".._up"]}
    assert set(Path().rglob("*.csv")) == {OUTPUT_DIRECTORY / name for name in names}


def test_paging_passes_the_time_before_the_listing_and_an_outage(venue, capsys):
    del venue.rows[300:650]
    download_pair()
    table = pd.read_csv(PAIR_PATH)
    np.testing.assert_allclose(table.drop(columns="date"), [row[1:] for row in venue.rows[:-1]])
    assert table["date"].iloc[-1] == "2024-06-12 14:00:00"
    assert venue.settings["enableRateLimit"]
    assert "venue lacks 350 bar(s), in gaps after 2024-05-14 11:00:00." in capsys.readouterr().out


def test_a_capped_history_is_reported_and_keeps_the_older_bars_of_the_file(venue, capsys):
    download_pair(start="2024-05-03")
    assert "Warning" not in capsys.readouterr().out
    lines = PAIR_PATH.read_text().splitlines(keepends=True)
    venue.fetch_ohlcv = lambda symbol, timeframe, since, limit: [
        row for row in venue.rows[-721:] if row[0] >= since
    ][:limit]
    PAIR_PATH.write_text("".join(lines[:300]))
    download_pair(start="2024-01-01")
    assert PAIR_PATH.read_text() == "".join(lines)
    output = capsys.readouterr().out
    assert "no bars before 2024-05-13 15:00:00" in output
    assert "capped at the last 720 bars" in output

    PAIR_PATH.write_text("".join(lines[:100]))
    with pytest.raises(UserError, match=r"ends at 2024-05-07 02:00:00.*720 bars.*leave a gap"):
        download_pair()
    assert PAIR_PATH.read_text() == "".join(lines[:100])


def test_an_earlier_start_fills_the_gaps_of_a_file(venue):
    download_pair()
    lines = PAIR_PATH.read_text().splitlines(keepends=True)
    PAIR_PATH.write_text("".join(lines[:100] + lines[600:]))
    download_pair(start="2024-01-01")
    assert PAIR_PATH.read_text() == "".join(lines)


def test_yahoo_reports_a_history_that_begins_after_start(yahoo, capsys):
    yahoo(make_history(), start="2024-04-12")
    assert "Warning" not in capsys.readouterr().out
    yahoo(make_history(), start="2020-01-01")
    assert "yahoo serves no bars before 2024-04-14" in capsys.readouterr().out


def test_paging_ends_when_an_exchange_repeats_itself(venue):
    venue.fetch_ohlcv = lambda *args, **kwargs: venue.rows[:10]
    download_pair()
    assert len(pd.read_csv(PAIR_PATH)) == 10


def test_extending_requests_only_the_end_and_equals_one_download(venue):
    download_pair()
    full_text = PAIR_PATH.read_text()
    PAIR_PATH.write_text("".join(full_text.splitlines(keepends=True)[:-30]))
    venue.requests.clear()
    download_pair()
    assert PAIR_PATH.read_text() == full_text
    assert len(venue.requests) == 1


def test_a_failure_between_pages_leaves_the_file_unchanged(venue):
    download_pair(start="2024-06-10")
    before = PAIR_PATH.read_bytes()
    venue.fails_after = len(venue.requests) + 2
    with pytest.raises(UserError, match=r"timed out\. Check the connection"):
        download_pair(start="2024-05-01")
    assert PAIR_PATH.read_bytes() == before


def test_symbols_before_a_failing_one_are_kept(venue):
    with pytest.raises(UserError, match="Did you mean 'BTC/USDT'"):
        download_pair(["BTC/USDT", "btc-usdt"])
    assert list(OUTPUT_DIRECTORY.glob("*.csv")) == [PAIR_PATH]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exchange": "venu"}, "Did you mean 'venue'"),
        ({"interval": "1M"}, r"use: 1h\."),
        ({"start": "01/02/2024"}, "Write a date like"),
        ({"start": "2030-01-01"}, "no finished 1h bars"),
        ({"exchange": None, "interval": "4h"}, "For yahoo, use: 1m"),
    ],
)
def test_an_invalid_option_is_explained(venue, options, message):
    with pytest.raises(UserError, match=message):
        download_pair(**options)
    assert not OUTPUT_DIRECTORY.exists()


def test_a_pair_needs_an_exchange(yahoo):
    with pytest.raises(UserError, match="Add --exchange"):
        yahoo(make_history(), symbols=["BTC/USDT"])


@pytest.mark.parametrize(("library", "exchange"), [("yfinance", None), ("ccxt", "venue")])
def test_a_missing_extra_gives_the_line_that_installs_it(monkeypatch, library, exchange):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(UserError, match=r'pip install "\.\[download\]"'):
        download_pair(exchange=exchange)


def test_the_command_does_not_import_torch():
    code = "import sys, tsforecast.cli.download; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
