import numpy as np
import pandas as pd
import pytest

from tests.helpers import make_panel
from tsforecast import UserError
from tsforecast.data.timeindex.parsing import compute_utc_offsets, parse_times


def assert_parsed(column, expected, time_format=None):
    times = parse_times(pd.Series(column, name="time"), time_format)
    assert times.dtype == "datetime64[us]"
    assert pd.DatetimeIndex(times).tolist() == pd.DatetimeIndex(expected).tolist()


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize(
    ("start", "freq", "periods"),
    [
        ("1927-12-30", "B", 50),
        ("1969-12-01", "D", 60),
        ("1970-01-01", "D", 20),
        ("1970-02-01", "MS", 700),
        ("1971-05-01", "h", 50),
        ("1971-05-01", "5min", 50),
        ("1972-01-07", "W", 200),
        ("2025-01-01", "s", 50),
    ],
)
def test_epoch_times_of_any_year_and_unit(start, freq, periods, unit):
    expected = pd.date_range(start, periods=periods, freq=freq, unit=unit)
    assert_parsed(expected.asi8, expected)
    assert_parsed(expected.asi8.astype(str), expected)


@pytest.mark.parametrize("units", [("ms", "us"), ("s", "ms"), ("us", "ns")])
def test_the_epoch_unit_may_change_within_a_file(units):
    expected = pd.date_range("2024-12-29", periods=6)
    numbers = np.r_[expected[:3].as_unit(units[0]).asi8, expected[3:].as_unit(units[1]).asi8]
    assert_parsed(numbers, expected)


@pytest.mark.parametrize(
    ("name", "start", "step"),
    [
        ("t", -50, 1),
        ("time", 0, 60),
        ("time", 0, 3600),
        ("date", 1950, 1),
        ("time", 5_000_000, 1000),
        ("step", 0, 86_400),
        ("time", 0, 10**7),
    ],
)
def test_integer_steps_stay_steps(name, start, step):
    steps = start + step * np.arange(70)
    assert parse_times(pd.Series(steps, name=name)).tolist() == steps.tolist()


@pytest.mark.parametrize(
    ("cell_format", "time_format", "offset_minutes"),
    [
        ("%d.%m.%Y %H:%M:%S.000 GMT+0300", None, 180),
        ("%d.%m.%Y %H:%M:%S.000 GMT+0300", "%d.%m.%Y %H:%M:%S.%f GMT%z", 180),
        ("%Y-%m-%d %H:%M UTC+3", None, 180),
        ("%Y-%m-%d %H:%M GMT+5:30", None, 330),
        ("%Y-%m-%d %H:%M GMT+10", None, 600),
        ("%Y-%m-%d %H:%M:%S-03:30", "ISO8601", -210),
        ("%Y-%m-%d %H:%M-05:00", None, -300),
        ("%Y-%m-%dT%H:%M:%S+0900", "%Y-%m-%dT%H:%M:%S%z", 540),
        ("%Y-%m-%dT%H:%M:%SZ", None, 0),
        ("%m/%d/%Y %I:%M %p +02:00", None, 120),
        ("%a %b %d %Y %H:%M:%S GMT+0100 (Central European Standard Time)", None, 60),
        ("%b %d %H:%M +0300 %Y", "%b %d %H:%M %z %Y", 180),
        ("%Y-%m-%d %H:%M Asia/Tokyo", "%Y-%m-%d %H:%M %Z", 540),
    ],
)
def test_offsets_give_utc_but_daily_bars_keep_their_local_date(
    cell_format, time_format, offset_minutes
):
    for freq, minutes in (("D", 0), ("h", offset_minutes)):
        local = pd.date_range("2021-01-13", periods=5, freq=freq, unit="us")
        column = pd.Series(local.strftime(cell_format))
        assert_parsed(column, local - pd.Timedelta(minutes=minutes), time_format)
        offsets = compute_utc_offsets(column, parse_times(column, time_format), time_format)
        assert (offsets == np.timedelta64(minutes, "m")).all()


def test_timezone_aware_daily_bars_keep_their_date_before_a_live_row():
    local = pd.date_range("2024-03-20", periods=20).append(pd.DatetimeIndex(["2024-04-09 14:41"]))
    assert_parsed(local.tz_localize("Europe/Berlin"), local)


@pytest.mark.parametrize(
    ("labels", "time_format", "expected"),
    [
        (["1990Q4", "1991Q1"], None, ["1990-10-01", "1991-01-01"]),
        (["1990Q4", "1991Q1"], "%YQ%q", ["1990-10-01", "1991-01-01"]),
        (["1990-Q2", "1990-q3"], None, ["1990-04-01", "1990-07-01"]),
        (["Q2 1990", "Q3 1990"], None, ["1990-04-01", "1990-07-01"]),
        (["2Q1990", "3Q1990"], None, ["1990-04-01", "1990-07-01"]),
        (["1990M09", "1990M10"], None, ["1990-09-01", "1990-10-01"]),
        (["1990-H1", "1990-H2"], None, ["1990-01-01", "1990-07-01"]),
        (["2020-W01", "2020-W53"], None, ["2019-12-30", "2020-12-28"]),
        (["2020W9", "2020W10"], "%GW%V", ["2020-02-24", "2020-03-02"]),
        (["2020-W01-5", "2020-W02-5"], None, ["2020-01-03", "2020-01-10"]),
    ],
)
def test_period_labels_are_dated_by_their_start(labels, time_format, expected):
    assert_parsed(labels, expected, time_format)


@pytest.mark.parametrize(
    "labels", [["2021-W52", "2021-W53"], ["2021Q4", "2021Q5"], ["2021Q4", "x"]]
)
def test_an_invalid_period_label_is_named(labels):
    with pytest.raises(UserError, match=f"'{labels[1]}'.*row 2"):
        parse_times(pd.Series(labels))


@pytest.mark.parametrize("freq", ["Y", "Q", "Q-MAR", "M", "W", "D", "h"])
def test_period_columns_are_dated_by_their_start(freq):
    periods = pd.period_range("2001-01-01", periods=22, freq=freq)
    panel = make_panel(pd.DataFrame({"date": periods[:20], "y": 1.0}))
    assert pd.DatetimeIndex(panel.times).tolist() == periods.start_time.tolist()


def test_a_column_of_period_labels_is_found_under_any_name():
    labels = pd.period_range(end="2019Q4", periods=20, freq="Q").astype(str)
    assert make_panel(pd.DataFrame({"y": 1.0, "Quartal": labels})).times[-1] == np.datetime64(
        "2020-04"
    )


@pytest.mark.parametrize(
    ("start_format", "end_format", "time_format"),
    [
        ("%d.%m.%Y %H:%M", " - %d.%m.%Y %H:%M", None),
        ("%d.%m.%Y %H:%M", " - %d.%m.%Y %H:%M", "%d.%m.%Y %H:%M"),
        ("%d.%m.%Y %H:%M", " - %d.%m.%Y %H:%M", "%d.%m.%Y %H:%M - %d.%m.%Y %H:%M"),
        ("%d/%m/%Y %H:%M:%S", " - %d/%m/%Y %H:%M:%S (CET/CEST)", None),
        ("%Y-%m-%dT%H:%MZ", "/%Y-%m-%dT%H:%MZ", None),
        ("%Y-%m-%d %H:%M", " - %H:%M", "%Y-%m-%d %H:%M - %H:%M"),
        ("%Y-%m-%d %H:%M", "-%H:%M", None),
        ("%Y-%m-%d - %H:%M", "", "%Y-%m-%d - %H:%M"),
    ],
)
def test_intervals_are_dated_by_their_start(start_format, end_format, time_format):
    edges = pd.date_range("2022-01-13", periods=31, freq="h")
    cells = edges[:-1].strftime(start_format) + edges[1:].strftime(end_format)
    assert_parsed(cells, edges[:-1], time_format)


def test_a_repeated_format_code_outside_an_interval_is_rejected():
    with pytest.raises(UserError, match="'%Y-%m-%d %H:%m' repeats a code"):
        parse_times(pd.Series(["2022-01-13 10:05"]), "%Y-%m-%d %H:%m")
