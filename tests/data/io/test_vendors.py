"""The same five bars, as vendors and locales write them."""

import bz2
import gzip
import lzma
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.helpers import make_panel
from tsforecast import UserError
from tsforecast.data.io.raw_table import read_raw_table
from tsforecast.data.spec import DataSpec

FIELDS = ["open", "high", "low", "close", "volume"]
BARS = pd.DataFrame(
    {
        "date": pd.date_range("2024-03-11", periods=5),
        "open": [998.5, 1001.25, 1020.0, 1011.5, 1040.75],
        "high": [1005.5, 1030.0, 1025.25, 1050.5, 1044.0],
        "low": [990.25, 1000.5, 1002.0, 1010.75, 985.5],
        "close": [1001.0, 1021.5, 1012.25, 1041.0, 989.75],
        "volume": [1500.0, 251640.0, 2500000.0, 830.0, 47010.0],
    }
)


def format_export(header, row, newest_first=False, swap_marks=False):
    rows = []
    for bar in BARS.itertuples():
        short = f"{bar.volume / 1e6:g}M" if bar.volume > 1e6 else f"{bar.volume / 1e3:g}K"
        seconds = int(bar.date.timestamp())
        values = dict(zip("dohlcv", bar[1:], strict=True), short=short, s=seconds)
        text = row.format(**values)
        if swap_marks:
            text = text.translate(str.maketrans(",.", ".,"))
        rows.append(text.replace("|", ",").replace("_", "."))
    return "\n".join([*header.splitlines(), *(rows[::-1] if newest_first else rows)]) + "\n"


STANDARD_CSV = format_export("date,open,high,low,close,volume", "{d:%F},{o},{h},{l},{c},{v}")
EXPORTS = {
    "binance": format_export("", "{s}000,{o},{h},{l},{c},{v},{s}999,1.5,58,2.5,3.5,0"),
    "binance microseconds": format_export(
        "", "{s}000000,{o},{h},{l},{c},{v},{s}999999,1.5,58,2.5,3.5,0"
    ),
    "kraken": format_export("", "{s},{o},{h},{l},{c},{v},12"),
    "coinmarketcap": format_export(
        "\ufefftimeOpen;timeClose;name;open;high;low;close;volume;marketCap;timestamp",
        '"{d:%F}T00:00:00.000Z";"{d:%F}T23:59:59.999Z";"2781";{o};{h};{l};{c};{v};1.5;'
        '"{d:%F}T23:59:59.999Z"',
        newest_first=True,
    ),
    "cryptodatadownload": format_export(
        "https://www.example.com\nUnix,Date,Symbol,Open,High,Low,Close,Volume BTC,Volume USDT",
        "{s}000,{d:%F},BTCUSDT,{o},{h},{l},{c},{v},99.5",
        newest_first=True,
    ),
    "investing": format_export(
        '"Date","Price","Open","High","Low","Vol.","Change %"',
        '"{d:%m/%d/%Y}","{c:,}","{o:,}","{h:,}","{l:,}","{short}","-0.78%"',
        newest_first=True,
    ),
    "investing, German": format_export(
        '"Datum","Zuletzt","Eröffn.","Hoch","Tief","Vol.","+/- %"',
        '"{d:%d_%m_%Y}"|"{c:,}"|"{o:,}"|"{h:,}"|"{l:,}"|"{short}"|"-0.78%"',
        swap_marks=True,
    ),
    "French spreadsheet": format_export(
        "Date;Ouverture;Plus haut;Plus bas;Clôture;Volume",
        "{d:%d/%m/%Y};{o:,} €;{h:,} €;{l:,} €;{c:,} €;{v:,.0f}",
        swap_marks=True,
    ).replace(".", "\u202f"),
    "metatrader 4": format_export("", "{d:%Y.%m.%d},00:00,{o},{h},{l},{c},{v}"),
    "metatrader 5": format_export(
        "<DATE>\t<TIME>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<TICKVOL>\t<VOL>\t<SPREAD>",
        "{d:%Y.%m.%d}\t00:00:00\t{o}\t{h}\t{l}\t{c}\t{v}\t0\t2",
    ),
    "nasdaq": format_export(
        "Date,Close/Last,Volume,Open,High,Low", "{d:%m/%d/%Y},${c},{v:.0f},${o},${h},${l}", True
    ),
    "stooq": format_export(
        "<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>,<OPENINT>",
        "AAPL.US,D,{d:%Y%m%d},000000,{o},{h},{l},{c},{v},0",
    ),
    "alpha vantage": format_export(
        "date,1. open,2. high,3. low,4. close,5. volume", "{d:%F},{o},{h},{l},{c},{v}", True
    ),
    "tradingview": format_export("time,open,high,low,close,Volume", "{s},{o},{h},{l},{c},{v}"),
    "month names": format_export(
        "Date,Open,High,Low,Close,Volume", '"{d:%b %d, %Y}",{o},{h},{l},{c},{v}'
    ),
    "short years": format_export(
        "Date, Open, High, Low, Close, Volume", "{d:%D}, {o}, {h}, {l}, {c}, {v}"
    ),
    "india": format_export(
        "Date ,OPEN ,HIGH ,LOW ,close ,VOLUME ", "{d:%d-%b-%Y},{o},{h},{l},{c},{v}"
    ),
    "yfinance": format_export(
        "Price,Close,High,Low,Open,Volume\nTicker,X,X,X,X,X\nDate,,,,,",
        "{d:%F} 00:00:00-04:00,{c},{h},{l},{o},{v}",
    ),
}


def read_frame(source, **spec):
    return read_raw_table(source, DataSpec(**spec)).as_frame()


def assert_bars(frame):
    np.testing.assert_array_equal(frame["time"], BARS["date"])
    np.testing.assert_array_equal(frame[FIELDS], BARS[FIELDS])


@pytest.mark.parametrize("vendor", EXPORTS)
def test_an_export_reads_with_only_its_path(vendor):
    Path("export.csv").write_text(EXPORTS[vendor], encoding="utf-8")
    assert_bars(read_frame("export.csv"))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("x.csv.gz", lambda path: path.write_bytes(gzip.compress(STANDARD_CSV.encode()))),
        ("x.csv.bz2", lambda path: path.write_bytes(bz2.compress(STANDARD_CSV.encode()))),
        ("x.csv.xz", lambda path: path.write_bytes(lzma.compress(STANDARD_CSV.encode()))),
        ("x.zip", lambda path: BARS.to_csv(path, index=False)),
        ("x.csv", BARS.to_csv),
        ("x.feather", BARS.to_feather),
        ("x.parquet", lambda path: BARS.to_parquet(path, row_group_size=2)),
        ("x.xlsx", lambda path: BARS.to_excel(path, index=False, startrow=2, startcol=1)),
    ],
)
def test_file_formats_are_read(name, write):
    write(Path(name))
    assert_bars(read_frame(name))


@pytest.mark.parametrize("name", ["x.csv.gz", "x.xz", "x.zip", "x.parquet", "x.feather", "x.xlsx"])
@pytest.mark.parametrize("content", [b"", STANDARD_CSV.encode()], ids=["empty", "misnamed"])
def test_a_file_that_does_not_match_its_extension_is_rejected(name, content):
    Path(name).write_bytes(content)
    with pytest.raises(UserError, match=r"Cannot read|no rows"):
        read_frame(name)


def test_yfinance_frames_with_several_tickers_become_a_panel():
    fields = BARS.set_index("date").rename(columns=str.title)
    frame = pd.concat({"A": fields, "B": 2 * fields}, axis=1, names=["Ticker", "Price"])
    by_field = frame.swaplevel(axis=1).sort_index(axis=1)
    by_field.to_csv("by_field.csv")
    by_field.to_parquet("by_field.parquet")
    frame.to_csv("by_ticker.csv")
    for source in (frame, by_field, "by_field.csv", "by_field.parquet", "by_ticker.csv"):
        table = read_frame(source)
        assert_bars(table[table["series"] == "A"])
        assert table["close"].iloc[-1] == 2 * BARS["close"].iloc[-1]


@pytest.mark.parametrize("path", ["coins", "coins/*.csv"])
def test_a_file_per_series(path):
    Path("coins").mkdir()
    Path("coins/README.md").write_text("Not data.")
    Path("coins/BRK.B.csv").write_text(EXPORTS["nasdaq"])
    Path("coins/btc.csv").write_text(EXPORTS["binance"])
    table = read_frame(path)
    assert table["series"].unique().tolist() == ["BRK.B", "btc"]
    for _, series_rows in table.groupby("series"):
        assert_bars(series_rows)


def test_each_file_is_parsed_in_its_locale():
    Path("a.csv").write_text(EXPORTS["investing"])
    Path("b.csv").write_text(EXPORTS["investing, German"], encoding="utf-8")
    for _, series_rows in read_frame("*.csv").groupby("series"):
        assert_bars(series_rows)


def test_a_wide_table_gives_each_column_its_own_span():
    table = BARS[["date"]].assign(a=[1, 2, 3, np.nan, np.nan], b=[np.nan, 5, 6, 7, 8], c=np.nan)
    panel = make_panel(table, wide=True)
    assert panel.target[panel.is_historical].tolist() == [1, 2, 3, 5, 6, 7, 8]
    assert panel.series.categories.tolist() == ["a", "b"]
    assert panel.findings == ["Empty columns, left out: c."]


@pytest.mark.parametrize("empty", [".", "null", ""])
def test_a_holiday_written_as_an_empty_row_is_no_step(empty):
    days = pd.bdate_range("2024-01-01", periods=30)
    levels = pd.Series(100 * 1.01 ** np.arange(30), dtype=object).mask(days == "2024-01-15", empty)
    pd.DataFrame({"DATE": days, "INDEX": levels}).to_csv("index.csv", index=False)
    panel = make_panel("index.csv", target="log_return", calendar="none")
    assert panel.is_historical.sum() == 29
    np.testing.assert_allclose(panel.target[9:12] / np.log(1.01), [1, 2, 1])


def test_two_close_candidates_require_the_prices_setting():
    table = BARS.assign(Last=2 * BARS["close"] ** 2).rename(columns={"close": "Close"})
    with pytest.raises(UserError, match=r"Close, Last could be the close.*data\.prices"):
        make_panel(table, target="log_return")
    chosen = make_panel(table, target="log_return", prices={"close": "Last"})
    np.testing.assert_allclose(chosen.target[1:5], 2 * np.diff(np.log(BARS["close"])))
