"""Ambiguous files are parsed correctly, or rejected with a remedy."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.data.side_tables.test_side_tables import DAYS, joined
from tests.data.test_options import chains
from tests.helpers import bars, make_panel, make_series
from tsforecast import UserError
from tsforecast.data.io.raw_table import read_raw_table
from tsforecast.data.spec import DataSpec, SideTable
from tsforecast.data.table import read_table

RATIO = "implied_over_historical"
SUNRISES = [f"06:{minute}" for minute in range(10, 30)]


def read_directory_columns(*tables, **spec):
    Path("files").mkdir(exist_ok=True)
    for number, table in enumerate(tables):
        table.to_csv(f"files/{number}.csv", sep=";", index=False)
    return read_table("files", DataSpec(target="y", **spec)).columns


def test_a_point_beside_files_with_decimal_commas_needs_a_setting():
    tables = make_series(["1,5", "2,25"], x="1.000"), make_series(["1.125", "2.375"], x="7")
    with pytest.raises(UserError, match=r"1\.csv.*'1\.125' in data row 1.*data\.decimal"):
        read_directory_columns(*tables)
    assert read_directory_columns(*tables, decimal=",")["y"].tolist() == [1.5, 2.25, 1125, 2375]
    columns = read_directory_columns(*tables, decimal=".", observed=["x"])
    assert columns["y"].tolist() == [1.5, 2.25, 1.125, 2.375]
    assert columns["x"].tolist() == [1000, 1000, 7, 7]


@pytest.mark.parametrize(
    ("cells", "expected"), [(["1,125", "7"], [1.125, 7]), (["1.125", "0.5"], [1.125, 0.5])]
)
def test_other_numbers_beside_files_with_decimal_commas_need_none(cells, expected):
    columns = read_directory_columns(make_series(["1,5", "2,25"]), make_series(cells))
    assert columns["y"].tolist() == [1.5, 2.25, *expected]


@pytest.mark.parametrize(
    ("cell", "decimal", "expected"),
    [("1,125", ",", 1.125), ("1,125", ".", 1125), ("1.125", ",", 1.125)],
)
def test_the_decimal_setting_resolves_a_side_tables_commas(cell, decimal, expected):
    assert (joined(DAYS[["date"]].assign(x=cell), spec={"decimal": decimal})["x"] == expected).all()


def test_the_decimal_setting_applies_to_option_quotes():
    quotes = chains(pd.DatetimeIndex(["2024-03-04"]), np.array([0.2]), (25, 35))
    quotes["volume"] = np.where(quotes["option_type"] == "call", "1,000", "10")
    values = joined(quotes, spec={"decimal": "."}, options=True, columns=["put_call_ratio"])
    assert values["put_call_ratio"]["2024-03-04"] == 0.01


@pytest.mark.parametrize("derived", [[], ["log_return"]])
def test_a_price_of_zero_is_masked_as_target_and_as_input(derived):
    table = bars(30).rename(columns=str.title)
    table.loc[9, ["Open", "Close", "Volume"]] = 0
    panel = make_panel(table, target="Close", observed=["Open", "Volume", *derived])
    assert np.isnan(panel.target[9])
    assert panel.filled("Open")[9] == table["Open"][8]
    assert panel.inputs["Volume"][9] == 0
    assert "1 price(s) of zero in 'Close', masked, first 2020-01-10." in panel.findings


def test_a_zero_that_is_no_missing_price_is_kept():
    shop = make_series(np.arange(4.0), Open=[1, 0, 1, 1], low=[3, 0, 1, 2])
    assert make_panel(shop, observed=["Open", "low"]).inputs[:4].notna().all(axis=None)
    spread = make_series(np.arange(4.0), close=[1, -1, 0, 2])
    assert make_panel(spread, target="close").target[:4].tolist() == [1, -1, 0, 2]


@pytest.mark.parametrize(("name", "freq"), [("month", "MS"), ("hour", "h")])
@pytest.mark.parametrize("wide", [False, True])
def test_a_time_column_with_a_calendar_name_gives_the_calendar(name, freq, wide):
    table = make_series(np.arange(30.0), freq=freq)
    table.rename(columns={"date": name}).to_csv("table.csv", index=False)
    actual, expected = (
        make_panel(source, known=[name], wide=wide) for source in ("table.csv", table)
    )
    pd.testing.assert_frame_equal(actual.inputs, expected.inputs)


def test_a_time_column_stays_an_input_as_steps_or_for_a_model_that_read_it():
    spec = DataSpec(target="y", time="month", known=["month"])
    assert "month" in read_table(pd.DataFrame({"month": [1, 2], "y": 1.0}), spec).columns
    dated = pd.DataFrame({"month": ["2020-01", "2020-02"], "y": 1.0})
    assert "month" in read_table(dated, spec, {"y": False, "month": True}).columns


def make_table_with_time_of_day(name, times_of_day=SUNRISES):
    return pd.DataFrame({"date": DAYS["date"].astype(str), name: times_of_day, "y": 1.0, "x": 2.0})


def test_a_time_of_day_is_not_joined_to_unique_dates():
    table = pd.concat([make_table_with_time_of_day("sunrise").assign(id=name) for name in "ab"])
    raw_table = read_raw_table(table, DataSpec(series="id"))
    np.testing.assert_array_equal(raw_table.times, np.tile(DAYS["date"], 2))
    assert raw_table.has_column("sunrise")


def test_a_time_of_day_is_joined_if_named_as_time_or_if_dates_repeat():
    hourly = pd.concat(
        [make_table_with_time_of_day("slot", time_of_day) for time_of_day in ("06:10", "07:10")]
    )
    for table in (make_table_with_time_of_day("Time (UTC)"), hourly):
        assert read_raw_table(table, DataSpec()).times[0] == np.datetime64("2024-03-01T06:10")


def test_a_side_tables_time_of_day_may_be_its_publication_time():
    with pytest.raises(UserError, match=r"'released'.*Rename it to 'time'"):
        joined(make_table_with_time_of_day("released"))
    assert joined(make_table_with_time_of_day("time"))["x"].first_valid_index() == pd.Timestamp(
        "2024-03-02"
    )


def make_zoned_table(start, zone, freq="D"):
    times = pd.date_range(start, periods=30, freq=freq, tz="UTC").tz_convert(zone)
    return pd.DataFrame({"date": times.astype(str), "y": 1.0})


def test_weekday_of_daily_rows_with_another_utc_date_requires_time_format():
    table = make_zoned_table("2024-01-07 23:00", "Australia/Sydney")
    with pytest.raises(UserError, match=r"2024-01-08 10:00:00\+11:00.*'day_of_week'.*ISO8601"):
        make_panel(table, known=["day_of_week"])
    for spec in ({}, {"known": ["day_of_week"], "time_format": "ISO8601"}):
        assert make_panel(table, **spec).times[0] == np.datetime64("2024-01-07T23:00")
    read_table(table, DataSpec(target="y", known=["day_of_week"]), {"y": False})  # a trained model


@pytest.mark.parametrize(
    "table",
    [
        make_zoned_table("2024-01-08 21:00", "America/New_York"),
        make_zoned_table("2024-01-08 00:00", "America/New_York"),
        make_zoned_table("2024-01-07 13:00", "Australia/Sydney"),
        make_zoned_table("2024-01-08 13:00", "Australia/Sydney", "h"),
    ],
    ids=["same day", "midnight in UTC", "local midnight", "hourly"],
)
def test_other_rows_with_an_offset_give_their_weekday(table):
    assert make_panel(table, known=["day_of_week"]).inputs["day_of_week"][0] == "0"


@pytest.mark.parametrize(("freq", "per_year"), [("D", 365), ("W", 52), ("MS", 12), ("QS", 4)])
def test_historical_volatility_is_annualized_by_the_frequency(freq, per_year):
    table = make_series(np.ones(30), freq=freq, close=np.exp(0.01 * np.arange(30)), atm_iv=0.2)
    ratio = make_panel(table, observed=[RATIO]).inputs[RATIO]
    assert ratio[25] == pytest.approx(0.2 / (0.01 * per_year**0.5))


@pytest.mark.parametrize("side", [[], [SideTable(["atm_iv"], 0, "side.csv")]])
def test_a_column_named_like_the_volatility_ratio_is_filled_from_the_past(side):
    make_series(np.arange(4.0), atm_iv=0.2).to_csv("side.csv", index=False)
    table = make_series(np.arange(4.0), **{RATIO: [1, 2, np.nan, 4]})
    assert make_panel(table, observed=[RATIO], side=side).filled(RATIO)[2] == 2


def test_the_volatility_ratio_expires_with_its_side_table():
    table = bars(30)
    table[["date"]][:5].assign(atm_iv=0.2).to_csv("side.csv", index=False)
    side = [SideTable(["atm_iv"], 0, "side.csv")]
    ratio = make_panel(table, target="close", observed=[RATIO], side=side).filled(RATIO)
    assert ratio[[4, 20]].isna().tolist() == [False, True]
