import io
from dataclasses import asdict

import exchange_calendars
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas import offsets

from tsforecast import UserError
from tsforecast.data.building import build_panel
from tsforecast.data.spec import DataSpec
from tsforecast.data.table import read_table
from tsforecast.data.timeindex.frequency import Frequency

HORIZON = 5
LUNCH_BREAK = ["10:30", "11:30", "14:00", "15:00"]
CLOSING_BAR = [*(f"{hour}:30" for hour in range(9, 16)), "16:00"]
OFFSETS = [
    *("7min", "5h", "D", "3D", "10D", "30D", "B", "W-WED", "2W-FRI", "4W-SUN", "5W", "13W", "52W"),
    *("SMS", "SME", "SMS-16", "SMS-10", "MS", "ME", "BMS", "BME", "2MS", "6ME"),
    *("WOM-3FRI", "WOM-1MON", "WOM-2WED", "LWOM-THU", "3WOM-3FRI", "3LWOM-SAT"),
    *("QS", "QE", "QE-JAN", "BQS", "BQE", "YS", "YE", "YE-JUN", "BYE", "BYS"),
    offsets.FY5253Quarter(weekday=5, startingMonth=1, qtr_with_extra_week=4, variation="last"),
    offsets.FY5253(weekday=5, startingMonth=1, variation="nearest"),
    offsets.CDay(weekmask="Sun Mon Tue Wed Thu"),
    offsets.CDay(weekmask="Mon Wed Fri"),
    offsets.CDay(weekmask="Tue Sat"),
    offsets.BusinessHour(start=["09:00", "13:30"], end=["12:00", "15:30"]),
]


def make_table(times, name="a"):
    return pd.DataFrame({"id": name, "date": times, "y": 1.0})


def build_test_panel(table, frequency=None, **arguments):
    spec = DataSpec(target="y", series="id", lookback=2, horizon=HORIZON, **arguments)
    return build_panel(read_table(table, spec), spec, frequency)


def get_forecast_times(panel):
    return pd.DatetimeIndex(panel.times[~panel.is_historical]).tolist()


def assert_continued(times, frequency=None, **arguments):
    """The last HORIZON of `times` are forecast from the others, without findings."""
    panel = build_test_panel(make_table(times[:-HORIZON]), frequency, **arguments)
    assert get_forecast_times(panel) == list(times[-HORIZON:].tz_localize(None))
    assert panel.findings == []
    return panel


def make_sessions(times_of_day, days):
    return pd.DatetimeIndex(
        [f"{day.date()} {time_of_day}" for day in days for time_of_day in times_of_day]
    )


def make_month_days(days, end="2024-06"):
    months = pd.period_range(end=end, periods=48, freq="M")
    return pd.DatetimeIndex([f"{m}-{min(day, m.days_in_month)}" for m in months for day in days])


def get_nyse_sessions(start, end):
    return exchange_calendars.get_calendar("XNYS", start=start, end=end).sessions


@pytest.mark.parametrize("offset", OFFSETS, ids=str)
@settings(max_examples=1)
@given(start_day=st.integers(0, 9000), row_count=st.integers(45, 90))
def test_pandas_offsets_are_continued(offset, start_day, row_count):
    start = pd.Timestamp("1975-01-01") + pd.Timedelta(days=start_day)
    assert_continued(pd.date_range(start, periods=row_count, freq=offset))


@pytest.mark.parametrize(
    "days", [(30,), (15, 30), (5, 20), (1, 11, 21), (10, 20, 31), (1, 8, 15, 22)]
)
def test_days_of_the_month_are_continued(days):
    panel = assert_continued(make_month_days(days))
    assert panel.frequency.season == 12 * len(days)


@pytest.mark.parametrize("days", [(15, 31), (1, 15), (25,)])
@pytest.mark.parametrize("roll", ["preceding", "following"])
def test_days_of_the_month_moved_off_weekends_are_continued(days, roll):
    nominal = make_month_days(days, "2024-09").to_numpy("datetime64[D]")
    assert_continued(pd.DatetimeIndex(np.busday_offset(nominal, 0, roll)))


def test_monthly_sessions_move_off_exchange_holidays():
    sessions = get_nyse_sessions("2015-01-01", "2025-05-31")
    third_fridays = pd.date_range("2015", sessions[-1], freq="WOM-3FRI")
    expiries = sessions[sessions.get_indexer(third_fridays, "ffill")]
    assert expiries[-2] == pd.Timestamp("2025-04-17")  # the day before Good Friday
    assert_continued(expiries)
    assert_continued(sessions[~sessions.to_period("M").duplicated()])


@pytest.mark.parametrize(("offset", "shift"), [("W-FRI", -4), ("W-MON", 4)])
def test_a_week_with_one_session_is_not_a_gap(offset, shift):
    times = pd.date_range("2023", periods=40, freq=offset)
    assert_continued(times.where(times != times[20], times + pd.Timedelta(days=shift)))


def test_two_hour_bars_in_local_time_span_clock_changes():
    local = pd.date_range("2024-03-01 05:00", "2024-11-10", freq="2h")
    times = local.tz_localize("America/New_York", ambiguous=True)
    assert_continued(times.tz_convert("UTC"))


def test_a_missing_semi_monthly_row_is_a_gap():
    times = pd.date_range("2020-01-15", periods=60, freq="SME")
    (finding,) = build_test_panel(make_table(times.delete([50, 51, 52]))).findings
    assert f"3 after {times[49].date()}" in finding


@pytest.mark.parametrize(
    "times_of_day", [LUNCH_BREAK, CLOSING_BAR, ["9:30", "13:30"], ["9:00", "9:45"]]
)
@pytest.mark.parametrize("day_count", [8, 60])
def test_session_patterns_are_continued(times_of_day, day_count):
    times = make_sessions(times_of_day, pd.bdate_range(end="2024-08-26", periods=day_count))
    assert assert_continued(times).frequency.season == len(times_of_day)


def test_sessions_skip_holidays_and_report_a_missing_bar():
    times = make_sessions(LUNCH_BREAK, get_nyse_sessions("2024-01-01", "2024-07-05"))
    assert_continued(times)
    assert "1 after 2024-01-02 10:30" in build_test_panel(make_table(times.delete(1))).findings[0]


@pytest.mark.parametrize("times_of_day", [CLOSING_BAR, CLOSING_BAR[:-1]])
@pytest.mark.parametrize("end", ["2024-03-13", "2024-04-10", "2024-11-06"])
def test_sessions_in_utc_follow_the_latest_clock_change(times_of_day, end):
    local = make_sessions(times_of_day, pd.bdate_range(end=end, periods=70))[
        : -len(times_of_day) + 3
    ]
    panel = assert_continued(local.tz_localize("America/New_York").tz_convert("UTC"))
    assert panel.frequency.season == len(times_of_day)


@pytest.mark.parametrize(
    ("offset", "delay"),
    [
        ("W-MON", "4D 20:41:00"),
        ("W-MON", "1D 10:00:00"),
        ("W-MON", "4D"),
        ("W-FRI", "5D"),
        ("W-SUN", "5D"),
        ("MS", "16D"),
        ("QE", "61D"),
        ("YE", "304D"),
        ("ME", "9D 15:00:00"),
        ("SME", "6D"),
        ("WOM-3FRI", "20D"),
        ("B", "14:41:07"),
        ("D", "1D 02:41:07"),
        ("h", "00:41:07"),
        ("h", "00:11:00"),
    ],
)
def test_a_live_last_row_is_reported_and_dropped(offset, delay):
    times = pd.date_range("2021-02-02", periods=65, freq=offset)
    history = times[:-HORIZON]
    live_time = history[-1] + pd.Timedelta(delay.replace("D ", " days "))
    table = pd.concat([make_table([*history, live_time]), make_table(history, "b")])
    for frequency in (None, build_test_panel(make_table(history)).frequency):
        panel = build_test_panel(table, frequency)
        assert get_forecast_times(panel) == 2 * times[-HORIZON:].tolist()
        (finding,) = panel.findings
        assert "Unfinished" in finding
        assert f"{live_time}".removesuffix(" 00:00:00") + " in 'a'" in finding


def test_a_live_row_in_a_session_is_dropped():
    times = make_sessions(LUNCH_BREAK, pd.bdate_range("2024-02-01", periods=30))
    panel = build_test_panel(
        make_table([*times[:-HORIZON], times[-HORIZON - 1] + pd.Timedelta("13min")])
    )
    assert get_forecast_times(panel) == times[-HORIZON:].tolist()


def test_a_last_row_moved_by_a_clock_change_or_by_jitter_is_kept():
    closes = pd.date_range(end="2024-03-10 16:00", periods=30, tz="America/New_York")
    readings = pd.date_range("2024", periods=30, freq="h") + pd.to_timedelta([0] * 29 + [2], "s")
    for times in (closes, readings):
        assert build_test_panel(make_table(times)).is_historical.sum() == 30


@pytest.mark.parametrize("pair", [("W-MON", "W-WED"), ("ME", "MS"), ("ME", "WOM-3FRI"), ("D", "B")])
def test_each_series_keeps_its_schedule_in_a_panel_and_under_a_trained_frequency(pair):
    first, second = (pd.date_range(end="2024-08-20", periods=65, freq=offset) for offset in pair)
    tables = [make_table(first[:-HORIZON], name) for name in "ab"]
    tables.append(make_table(second[:-HORIZON], "c"))
    panel = build_test_panel(pd.concat(tables))
    assert get_forecast_times(panel) == [*first[-HORIZON:], *first[-HORIZON:], *second[-HORIZON:]]
    assert (
        get_forecast_times(build_test_panel(tables[2], panel.frequency))
        == second[-HORIZON:].tolist()
    )


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2015", periods=60, freq="MS")
        + pd.to_timedelta(np.random.default_rng(0).integers(8, 16, 60), "D"),
        pd.date_range("2015", periods=60, freq="2B"),
        pd.date_range(end="2020", periods=99).append(
            pd.date_range("2020-01-05", periods=9, freq="W")
        ),
    ],
    ids=["release dates", "every second weekday", "daily, then weekly"],
)
def test_timestamps_that_cannot_be_continued_are_rejected(times):
    with pytest.raises(UserError, match=f"Cannot continue .*{times[-1].date()}"):
        build_test_panel(make_table(times))


@pytest.mark.parametrize("offset", ["h", "D", "W", "ME", "SME", "WOM-3FRI"])
def test_random_gaps_do_not_change_the_forecast_times(offset):
    times = pd.date_range("2001", periods=205, freq=offset)
    history = times[:-HORIZON].delete(np.random.default_rng(0).choice(199, 30, replace=False))
    assert get_forecast_times(build_test_panel(make_table(history))) == times[-HORIZON:].tolist()


def test_nyse_holidays_before_1970_are_closures():
    sessions = get_nyse_sessions("1962-01-01", "1973-12-31")
    for end in ("1966-12-30", "1973-12-31"):
        assert assert_continued(sessions[sessions <= end]).frequency.calendars == {"a": "XNYS"}


def test_closures_outside_the_bounds_of_a_calendar_are_not_gaps():
    times = pd.bdate_range("2080-01-01", periods=60).delete([20, 21])
    (finding,) = build_test_panel(make_table(times), calendar="XSHG").findings
    assert "XSHG are not on record" in finding


def test_a_frequency_stored_without_the_newer_fields_gives_the_same_times():
    stored = {"unit": "month", "step": 3, "phase": 2, "open_slots": (), "calendars": {}}
    frequency = Frequency(**stored, anchor="last weekday")
    panel = assert_continued(pd.date_range("2010", periods=30, freq="BQE"), frequency)
    assert panel.frequency.season == 4


def test_new_frequencies_load_without_running_code():
    sessions = make_sessions(LUNCH_BREAK, pd.bdate_range("2024", periods=30))
    for times in (make_month_days((15, 31)), sessions):
        frequency, stream = build_test_panel(make_table(times)).frequency, io.BytesIO()
        torch.save(asdict(frequency), stream)
        stream.seek(0)
        assert Frequency(**torch.load(stream, weights_only=True)) == frequency
