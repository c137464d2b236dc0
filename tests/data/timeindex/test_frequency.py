import exchange_calendars
import numpy as np
import pandas as pd
import pytest

from tests.helpers import make_panel, make_series
from tsforecast import UserError


def get_forecast_times(table):
    panel = make_panel(table)
    return [str(time).removesuffix(" 00:00:00") for time in pd.Series(panel.times[-2:])]


@pytest.mark.parametrize(
    ("freq", "end", "expected"),
    [
        ("D", "2024-07-03", ["2024-07-04", "2024-07-05"]),
        ("B", "2024-06-06", ["2024-06-07", "2024-06-10"]),
        ("W-FRI", "2024-06-28", ["2024-07-05", "2024-07-12"]),
        ("ME", "2024-01-31", ["2024-02-29", "2024-03-31"]),
        ("ME", "2024-04-30", ["2024-05-31", "2024-06-30"]),
        ("MS", "2024-12-01", ["2025-01-01", "2025-02-01"]),
        ("QS", "2024-10-01", ["2025-01-01", "2025-04-01"]),
        ("h", "2024-07-03 22:00", ["2024-07-03 23:00:00", "2024-07-04"]),
        ("bh", "2024-06-07 15:00", ["2024-06-07 16:00:00", "2024-06-10 09:00:00"]),
    ],
)
def test_forecast_times_keep_the_frequency(freq, end, expected):
    table = pd.DataFrame({"date": pd.date_range(end=end, periods=120, freq=freq), "y": 1.0})
    assert get_forecast_times(table) == expected
    assert make_panel(table).findings == []


def test_integer_steps_continue():
    assert get_forecast_times(pd.DataFrame({"step": np.arange(0, 50, 5), "y": 1.0})) == ["50", "55"]


def test_a_missing_day_is_a_gap_in_daily_data_and_a_closure_in_weekday_data():
    daily, weekdays = (make_series(np.ones(60), freq=freq).drop(30) for freq in "DB")
    assert "1 after 2020-01-30" in make_panel(daily).findings[0]
    assert make_panel(weekdays).findings == []
    assert make_panel(weekdays).is_historical.sum() == 59


def test_a_missing_month_of_sessions_is_a_gap():
    table = make_series(np.ones(120), freq="B").drop(range(50, 70))
    assert "Missing rows: 20 after" in make_panel(table).findings[0]


def test_irregular_times_are_rejected():
    seconds = np.random.default_rng(0).integers(1, 10_000, 200).cumsum()
    with pytest.raises(UserError, match="regular frequency"):
        make_panel(pd.DataFrame({"date": pd.to_datetime(seconds, unit="s"), "y": 1.0}))


def make_session_table(exchange, end):
    days = exchange_calendars.get_calendar(exchange).sessions_in_range("2022-01-03", end)
    return pd.DataFrame({"date": days, "y": 1.0})


def test_forecasts_skip_the_exchange_holidays_of_each_series():
    table = pd.concat(
        [make_session_table(name, "2024-07-03").assign(id=name) for name in ("XLON", "XNYS")]
    )
    panel = make_panel(table, series="id")
    assert panel.frequency.calendars == {"XLON": "XLON", "XNYS": "XNYS"}
    assert pd.DatetimeIndex(panel.times[~panel.is_historical]).day.tolist() == [4, 5, 5, 8]
    assert (panel.is_historical.sum(), panel.findings) == (len(table), [])


def test_a_missing_session_is_a_gap_once_the_exchange_is_known():
    table = make_session_table("XNYS", "2024-07-03")
    panel = make_panel(table[table["date"] != "2024-03-12"])
    assert panel.findings[0].startswith("Missing rows: 1 after 2024-03-11.")


@pytest.mark.parametrize("rows", [5, 15])
def test_a_configured_calendar_applies_to_a_file_too_short_for_inference(rows):
    table = make_session_table("XNYS", "2024-07-03")[-rows:]
    panel = make_panel(table, calendar="XNYS")
    assert (pd.DatetimeIndex(panel.times[-2:]).day.tolist(), panel.findings) == ([5, 8], [])
    with pytest.raises(UserError, match="Did you mean 'XNYS'"):
        make_panel(table, calendar="xnys")


@pytest.mark.parametrize("as_text", [False, True])
def test_the_day_that_clocks_go_back_has_25_hours(as_text):
    times = pd.date_range("2023-10-29", "2023-10-29 23:00", freq="h", tz="Europe/Berlin")
    panel = make_panel(pd.DataFrame({"date": times.astype(str) if as_text else times, "y": 1.0}))
    assert (panel.is_historical.sum(), panel.findings) == (25, [])
    assert (np.diff(panel.times) == np.timedelta64(1, "h")).all()


def test_session_hours_in_utc_follow_the_clock_change():
    days = pd.bdate_range("2024-02-01", "2024-04-10")
    local = [day + pd.Timedelta(hours=hour + 0.5) for day in days for hour in range(9, 16)]
    table = pd.DataFrame({"date": pd.DatetimeIndex(local, tz="America/New_York"), "y": 1.0})
    assert get_forecast_times(table) == ["2024-04-11 13:30:00", "2024-04-11 14:30:00"]
    assert (make_panel(table).frequency.season, make_panel(table).findings) == (7, [])


def test_weeks_dated_by_their_last_session_keep_their_weekday():
    days = pd.date_range(end="2024-03-29", periods=30, freq="W-FRI").to_series()
    table = pd.DataFrame(
        {"date": days.replace(days.iloc[-1], pd.Timestamp("2024-03-28")), "y": 1.0}
    )
    assert get_forecast_times(table.reset_index(drop=True)) == ["2024-04-05", "2024-04-12"]


def test_months_dated_by_their_last_weekday_keep_that():
    table = pd.DataFrame(
        {"date": pd.date_range(end="2024-06-28", periods=30, freq="BME"), "y": 1.0}
    )
    assert get_forecast_times(table) == ["2024-07-31", "2024-08-30"]
