"""A side value that covers a period is unknown until that period ends."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsforecast import UserError
from tsforecast.data.io.raw_table import read_raw_table
from tsforecast.data.side_tables.loading import join_side
from tsforecast.data.spec import DataSpec, SideTable

ONE_DAY = pd.Timedelta(days=1)
DAILY = pd.date_range("2021-01-01", "2023-12-31")
HOURLY = pd.date_range("2021-03-01", periods=24 * 20, freq="h")


def make_dates(frequency, start="2021-01-01", end="2025-01-10"):
    return pd.date_range(start, end, freq=frequency)


def shift_holidays(dates, day_count):
    return dates + pd.to_timedelta((np.arange(len(dates)) % 7 == 3) * day_count, unit="D")


def join_times(data_times, side_times, values=None, is_stored=False, **options):
    """The joined column, by default each side row's number, indexed by `data_times`."""
    values = np.arange(len(side_times)) if values is None else values
    pd.DataFrame({"time": side_times, "x": values}).to_parquet("side.parquet", index=False)
    side = SideTable(**{"path": "side.parquet", "columns": ["x"], "delay": 0} | options)
    if is_stored:
        (side,) = DataSpec(side=[side]).replace_paths(None, ["side.parquet"]).side
    raw_table = read_raw_table(pd.DataFrame({"time": data_times, "y": 1.0}), DataSpec())
    join_side(raw_table, side, None)
    column = raw_table.cells["x"].set_axis(data_times)
    column.attrs["findings"] = " ".join(raw_table.findings)
    return column


def get_first_times(column):
    """The first time at which each value is seen."""
    first_rows = column.dropna().drop_duplicates()
    return pd.Series(first_rows.index, first_rows.astype(int))


MONDAYS = make_dates("W-MON")
MID_MONTHS = make_dates("MS") + 14 * ONE_DAY
# The dates as a file has them, and the true starts of their periods.
PERIOD_STARTS = {
    "Mondays": (MONDAYS, MONDAYS),
    "Mondays and holidays": (shift_holidays(MONDAYS, 1), MONDAYS),
    "first weekdays": (make_dates("BMS"), make_dates("MS")),
    "first trading days": (shift_holidays(make_dates("BMS"), 1), make_dates("MS")),
    "quarters": (make_dates("BQS"), make_dates("QS")),
    "years": (make_dates("BYS"), make_dates("YS")),
    "mid-month": (MID_MONTHS, MID_MONTHS),
    "mid-month weekdays": (MID_MONTHS.map(pd.offsets.BDay().rollforward), MID_MONTHS),
} | {
    frequency: (make_dates(frequency),) * 2
    for frequency in ("W-SUN", "W-THU", "2W-MON", "SMS", "SMS-16", "WOM-1MON", "3D", "30D")
}


@pytest.mark.parametrize(("dates", "starts"), PERIOD_STARTS.values(), ids=PERIOD_STARTS)
def test_ambiguous_dates_require_dated_by(dates, starts):
    with pytest.raises(UserError, match=r"'x' at 2021-01.*delay=1.*Set dated_by"):
        join_times(DAILY, dates, delay=1)
    seen = get_first_times(join_times(DAILY, dates, delay=1, dated_by="period_start"))
    assert seen.tolist() == [start for start in starts[1:] if start <= DAILY[-1]]
    for dated_by in ("period_end", "instant"):
        seen = get_first_times(join_times(DAILY, dates, delay=1, dated_by=dated_by))
        assert seen.tolist() == (dates[: len(seen)] + ONE_DAY).tolist()


RELEASES = pd.Timestamp("2021-01-11") + pd.to_timedelta(
    np.cumsum(np.random.default_rng(0).integers(15, 50, 40)), unit="D"
)
PERIOD_ENDS = {
    "Fridays and holidays": shift_holidays(make_dates("W-FRI"), -1),
    "releases": RELEASES,
} | {name: make_dates(name) for name in ("B", "ME", "BME", "QE", "YE", "SME", "WOM-1FRI")}


@pytest.mark.parametrize("dates", PERIOD_ENDS.values(), ids=PERIOD_ENDS)
def test_period_ends_and_release_dates_join_on_their_date(dates):
    assert get_first_times(join_times(DAILY, dates)).tolist() == [*dates[dates <= DAILY[-1]]]


@pytest.mark.parametrize(("frequency", "delay"), [("W-MON", 6), ("W-SUN", 7), ("BMS", 30)])
def test_a_delay_that_spans_the_period_needs_no_setting(frequency, delay):
    dates = make_dates(frequency)
    seen = get_first_times(join_times(DAILY, dates, delay=delay))
    assert seen.tolist() == (dates[: len(seen)] + delay * ONE_DAY).tolist()


@pytest.mark.parametrize(
    ("frequency", "layout"), [("W", "%G-W%V"), ("W", None), ("M", None), ("Q", None)]
)
def test_a_period_label_waits_for_its_last_day(frequency, layout):
    periods = pd.period_range("2021-01-04", periods=8, freq=frequency)
    labels = periods.start_time.strftime(layout) if layout else periods.astype(str)
    seen = get_first_times(join_times(DAILY, labels))
    assert seen.tolist() == periods.end_time.normalize().tolist()


def test_a_stored_model_joins_ambiguous_dates_as_in_training():
    column = join_times(DAILY, MONDAYS, is_stored=True)
    assert column[MONDAYS[5]] == 5
    assert "dated_by: period_start" in column.attrs["findings"]


@pytest.mark.parametrize("frequency", ["W-MON", "W-SUN", "BMS", "SMS"])
def test_data_on_the_same_dates_gets_the_value_of_the_same_row(frequency):
    dates = make_dates(frequency)
    assert join_times(dates, dates).tolist() == list(range(len(dates)))


@pytest.mark.parametrize(
    ("frequency", "delay", "lag"),
    [("MS", 0, 0), ("MS", 16, 1), ("W-MON", 0, 0), ("W-SUN", 0, 1), ("4h", 0, 0)],
)
def test_data_dated_by_the_same_period_starts_sees_a_value_by_its_periods_end(
    frequency, delay, lag
):
    times = pd.date_range("2021-01-01", periods=30, freq=frequency)
    column = join_times(times, times, delay=delay, dated_by="period_start")
    assert column[lag:].tolist() == list(range(30 - lag))


def test_a_month_end_row_does_not_see_the_week_that_reaches_into_the_next_month():
    with pytest.raises(UserError, match="Set dated_by"):
        join_times(make_dates("ME"), MONDAYS)
    column = join_times(make_dates("ME"), MONDAYS, dated_by="period_start")
    assert MONDAYS[int(column["2021-03-31"])] == pd.Timestamp("2021-03-22")


@pytest.mark.parametrize(
    ("table", "period"), [("B", "M"), ("D", "W"), ("D", "Q"), ("MS", "Q"), ("W-FRI", "M")]
)
@pytest.mark.parametrize("is_repeated", [True, False])
def test_a_slower_column_waits_for_the_end_of_its_period(table, period, is_repeated):
    dates = make_dates(table, "2021-04-01" if period == "Q" else "2021-02-01")
    numbers, periods = dates.to_period(period).factorize()
    values = pd.Series(numbers, dtype=float)
    values = values if is_repeated else values.mask(values.duplicated())
    if is_repeated or not dates[values.notna()].is_month_start.all():
        with pytest.raises(UserError, match="Set dated_by"):
            join_times(DAILY, dates, values)
    column = join_times(DAILY, dates, values, dated_by="period_start")
    seen = get_first_times(column)
    expected = periods.end_time.normalize()[: len(seen)]
    if table == "W-FRI":  # the week that starts on a month's last Friday ends in the next month
        assert ((seen - expected).dt.days.between(0, 6)).all()
    else:
        assert seen.tolist() == expected.tolist()
    assert column[seen[0] :].notna().all()


def test_a_value_repeated_from_its_release_date_is_no_slower_column():
    values = np.searchsorted(RELEASES, DAILY, side="right")
    assert join_times(DAILY, DAILY, values).tolist() == values.tolist()


def test_the_period_is_inferred_per_series():
    dates = {"monthly": make_dates("MS"), "quarterly": make_dates("QS"), "daily": DAILY}
    side = pd.concat(
        pd.DataFrame({"id": name, "date": times, "x": 1.0}) for name, times in dates.items()
    )
    side.to_parquet("side.parquet", index=False)
    data = pd.concat(pd.DataFrame({"id": name, "date": DAILY, "y": 1.0}) for name in dates)
    raw_table = read_raw_table(data, DataSpec(series="id"))
    join_side(raw_table, SideTable(["x"], 0, "side.parquet", series="id"), None)
    first_days = data[raw_table.cells["x"].notna().to_numpy()].groupby("id")["date"].min()
    assert first_days.astype(str).tolist() == ["2021-01-01", "2021-01-31", "2021-03-31"]


def test_integer_steps_have_periods_too():
    steps, starts = np.arange(60), np.arange(0, 60, 5)
    with pytest.raises(UserError, match="'x' at 0 may cover the period up to 4"):
        join_times(steps, starts)
    for options in ({"delay": 4}, {"dated_by": "period_start"}):
        assert get_first_times(join_times(steps, starts, **options)).tolist() == [*starts + 4]


@pytest.mark.parametrize(
    ("data_times", "starts", "first_seen"),
    [
        (HOURLY, HOURLY[::4], "2021-03-01 04:00"),
        (HOURLY, HOURLY[5::24], "2021-03-02 05:00"),
        (DAILY, MONDAYS + pd.Timedelta(hours=9.5), "2021-01-12"),
        (DAILY, make_dates("MS") + pd.Timedelta(hours=5), "2021-02-02"),
    ],
    ids=["4h bars", "days", "weeks", "months"],
)
def test_starts_with_a_time_of_day(data_times, starts, first_seen):
    with pytest.raises(UserError, match="Set dated_by"):
        join_times(data_times, starts)
    column = join_times(data_times, starts, dated_by="period_start")
    assert column.first_valid_index() == pd.Timestamp(first_seen)


def test_a_daily_close_joins_hourly_rows_at_its_time():
    assert join_times(HOURLY, HOURLY[16::24]).first_valid_index() == HOURLY[16]


def test_the_bar_that_opens_at_the_cutoff_is_not_seen():
    bars = pd.DataFrame({"time": HOURLY, "open": 1.0, "close": HOURLY.hour})
    bars.to_parquet("bars.parquet", index=False)
    options = {"path": "bars.parquet", "columns": {"x": "close"}, "cutoff": "16h"}
    with pytest.raises(UserError, match="Set dated_by"):
        join_times(DAILY, HOURLY, **options)
    assert join_times(DAILY, HOURLY, dated_by="period_start", **options)["2021-03-05"] == 15
    assert join_times(DAILY, HOURLY, **options | {"cutoff": "24h"})["2021-03-05"] == 23


def test_a_live_last_row_changes_no_earlier_row():
    months = make_dates("MS", end="2023-06-01")
    expected = join_times(DAILY, months)[:"2023-06-29"]
    live_months = months.append(pd.DatetimeIndex(["2023-06-12 14:30"]))
    assert join_times(DAILY, live_months)[:"2023-06-29"].equals(expected)
    live_days = DAILY[:-1].append(pd.DatetimeIndex(["2023-12-31 14:30"]))
    assert join_times(live_days, DAILY).tolist() == list(range(len(DAILY)))
    assert join_times(HOURLY, live_days).equals(join_times(HOURLY, DAILY))


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(st.sampled_from([*PERIOD_STARTS]), st.integers(0, 20), st.integers(6, 12))
def test_a_part_of_the_file_joins_like_the_whole(name, first_row, row_count):
    dates = PERIOD_STARTS[name][0]
    rows = np.arange(len(dates))[first_row * (len(dates) > 40) :][:row_count]
    days = pd.date_range(dates[rows[1]] + ONE_DAY, dates[rows[-1]])
    options = {"dated_by": "period_start", "max_age": 1000}
    whole, part = join_times(days, dates, **options), join_times(days, dates[rows], rows, **options)
    assert part.equals(whole)


def make_local_times(start, zone, frequency, count=480):
    return pd.date_range(start, periods=count, freq=frequency, tz=zone)


@pytest.mark.parametrize(
    ("zone", "local_hour"), [("America/Los_Angeles", 0), ("UTC", 0), ("Asia/Tokyo", 9)]
)
def test_a_date_waits_for_the_end_of_both_the_local_day_and_the_utc_day(zone, local_hour):
    times = make_local_times("2021-03-05", zone, "h")  # across a clock change
    seen = get_first_times(join_times(times.astype(str), DAILY))[2:]
    expected = DAILY[seen.index] + ONE_DAY + pd.Timedelta(hours=local_hour)
    assert seen.str[:19].tolist() == expected.strftime("%F %T").tolist()


@pytest.mark.parametrize("hour", [13, 16, 20])
def test_a_daily_row_with_a_local_time_does_not_see_the_same_day(hour):
    times = make_local_times(f"2021-01-05 {hour}:00", "America/Los_Angeles", "D", 30)
    assert join_times(times.astype(str), DAILY).tolist() == list(range(3, 33))


@pytest.mark.parametrize("time_format", [None, "ISO8601"])
def test_daily_side_rows_with_an_offset_wait_for_their_local_midnight(time_format):
    days = make_local_times("2021-11-01", "America/New_York", "D", 12)  # across a clock change
    hours = pd.date_range("2021-11-01", "2021-11-12 12:00", freq="h")
    seen = get_first_times(join_times(hours, days.astype(str), time_format=time_format))
    assert seen.tolist() == days[1:].tz_convert(None).tolist()


@pytest.mark.parametrize(("zone", "hour"), [("Asia/Tokyo", 15), ("America/New_York", 10)])
def test_the_cutoff_holds_in_both_local_time_and_utc(zone, hour):
    times = make_local_times("2021-01-04", zone, "h")
    column = join_times(DAILY, times.astype(str), cutoff="15h")
    assert times[int(column["2021-01-08"])] == pd.Timestamp(f"2021-01-08 {hour}:00", tz=zone)
