"""Which files of a directory form one series, and how each file's numbers are read."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import bars, make_series
from tsforecast import UserError
from tsforecast.data.io.partitions import strip_period
from tsforecast.data.io.raw_table import read_raw_table
from tsforecast.data.spec import DataSpec
from tsforecast.data.table import read_table

SPEC = DataSpec(target="y")
QUARTER = make_series(np.arange(90) + 0.5, "2025-01-01")
JANUARY, FEBRUARY, MARCH = QUARTER[:31], QUARTER[31:59], QUARTER[59:]


def write_files(tables, **options):
    for name, table in tables.items():
        path = Path("files", f"{name}.csv")
        path.parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(path, index=False, **options)


def count_rows(source="files", spec=SPEC, trained_series=()):
    return read_raw_table(source, spec, trained_series).series.value_counts().to_dict()


@pytest.mark.parametrize(
    ("name", "first", "last", "expected"),
    [
        ("BTCUSDT-1h-2025-01", "2025-01-01", "2025-01-31", "BTCUSDT-1h"),
        ("BTC-2025-1h", "2025-01-01", "2025-12-31", "BTC-1h"),
        ("2025-01-15_meter_7", "2025-01-15", "2025-01-15", "meter_7"),
        ("DAT_EURUSD_M1_202501", "2025-01-02", "2025-01-31", "DAT_EURUSD_M1"),
        ("load_20250101_20250131", "2025-01-01", "2025-01-31", "load"),
        ("load 2025-01-01 to 2025-01-31", "2025-01-01", "2025-01-31", "load"),
        ("load_01.01.2025-31.01.2025", "2025-01-01", "2025-01-31", "load"),
        ("export_2025-01-03", "2024-12-01", "2024-12-31", "export"),
        ("sales March 2025", "2025-03-01", "2025-03-31", "sales"),
        ("sales_Mar25", "2025-03-01", "2025-03-31", "sales"),
        ("sales_03-2025", "2025-03-01", "2025-03-31", "sales"),
        ("sales (2025)", "2025-01-01", "2025-12-31", "sales"),
        ("sales_Q2_2025", "2025-04-01", "2025-06-30", "sales"),
        ("sales_2025-W01", "2024-12-30", "2025-01-05", "sales"),
        ("sales_part2", "2025-01-01", "2025-01-31", "sales"),
        ("store_01_2025", "2025-01-01", "2025-12-31", "store_01"),
        ("7203_2025", "2025-01-01", "2025-12-31", "7203"),
        ("03", "2025-03-01", "2025-03-31", ""),
        ("store_03", "2025-03-01", "2025-03-31", "store_03"),
        ("store_2019", "2025-01-01", "2025-12-31", "store_2019"),
        ("marseille", "2025-03-01", "2025-03-31", "marseille"),
    ],
)
def test_only_the_period_of_the_rows_is_stripped_from_a_name(name, first, last, expected):
    assert strip_period(name, np.array([first, last], "datetime64[us]")) == expected


@given(
    day=st.dates(pd.Timestamp("1990-01-01").date(), pd.Timestamp("2060-01-01").date()),
    date_format=st.sampled_from(["%Y-%m-%d", "%Y%m%d", "%Y_%m", "%Y%m", "%Y", "%d.%m.%Y", "%b-%Y"]),
    prefix=st.sampled_from(["BTC-6h", "store_7", "7203", "Zürich Nord"]),
)
def test_any_period_format_leaves_the_prefix(day, date_format, prefix):
    assert (
        strip_period(f"{prefix}_{day:{date_format}}", np.array([day], "datetime64[us]")) == prefix
    )


@pytest.mark.parametrize("date_format", ["load-%Y-%m", "%Y%m", "%B"])
def test_monthly_files_read_like_one_file(date_format):
    write_files({f"{m['date'].iloc[0]:{date_format}}": m for m in (JANUARY, FEBRUARY, MARCH)})
    table = read_table("files", SPEC)
    assert table.fingerprint() == read_table(QUARTER, SPEC).fingerprint()
    assert "joined in one series: 3 files from" in table.findings[0]


def test_each_asset_is_joined_and_keeps_its_name_with_only_the_newest_files():
    write_files({"a-2025-01": JANUARY, "a-2025-02": FEBRUARY, "a-2025-03": MARCH})
    write_files({"b-2025-02": FEBRUARY, "b-2025-03": MARCH, "c-2025-03": MARCH})
    assert count_rows() == {"a": 90, "b": 59, "c": 31}
    trained = ["a", "b", "c"]
    assert count_rows("files/*-03.csv", SPEC, trained) == {"a": 31, "b": 31, "c": 31}
    assert count_rows("files/b-*.csv", SPEC, trained) == {"b": 59}
    assert count_rows("files/a-2025-03.csv", SPEC, trained) == {"a": 31}
    assert count_rows("files/a-*-03.csv", SPEC, ["series"]) == {"series": 31}


def test_a_model_trained_on_a_series_per_file_keeps_them():
    write_files({"a-2025-01": JANUARY, "a-2025-02": FEBRUARY})
    expected = {"a-2025-01": 31, "a-2025-02": 28}
    assert count_rows(trained_series=list(expected)) == expected


def test_files_named_only_by_period_take_the_name_of_their_directory():
    write_files({"a/2025-01": JANUARY, "a/2025-02": FEBRUARY, "b/2025-01": JANUARY})
    assert count_rows("files/*/*.csv") == {"a": 59, "b": 31}


def test_headerless_archives_with_different_epoch_units_are_one_series():
    table = bars(60)
    Path("files").mkdir()
    for month, unit in ((1, "ms"), (2, "us")):
        part = table[table["date"].dt.month == month]
        part = part.assign(date=part["date"].dt.as_unit(unit).astype("int64"))
        part.to_csv(f"files/XUSDT-1d-2020-0{month}.zip", header=False, index=False)
    Path("files/XUSDT-1d-2020-01.zip.CHECKSUM").write_text("0")
    assert (
        read_table("files", DataSpec()).fingerprint() == read_table(table, DataSpec()).fingerprint()
    )


@pytest.mark.parametrize("ids", [{}, {"series": "a"}])
def test_a_repeated_boundary_row_is_dropped_with_a_finding(ids):
    table = QUARTER.assign(**ids)
    write_files({"x-2025-01": table[:32], "x-2025-02": table[31:60], "x-2025-03": table[59:]})
    result = read_table("files", SPEC)
    assert result.columns["y"].tolist() == QUARTER["y"].tolist()
    assert "Dropped 2 row(s)" in result.findings[-1]


def test_a_boundary_row_with_another_value_is_rejected():
    write_files({"x-2025-01": QUARTER[:32], "x-2025-02": FEBRUARY.assign(y=7.5)})
    with pytest.raises(UserError, match=r"x-2025-01.*x-2025-02.*different values for 2025-02-01"):
        count_rows()


@pytest.mark.parametrize(
    "tables",
    [
        {"7203": JANUARY, "6758": FEBRUARY},
        {"store_1": JANUARY, "store_2": FEBRUARY},
        {"north_2025": JANUARY, "south_2025": FEBRUARY},
        {"store_2024": QUARTER, "store_2025": QUARTER},
        {"oil_2025-03": QUARTER[:60], "oil_2025-04": QUARTER[20:].assign(y=7.5)},
        {"part_1": QUARTER, "part_2": QUARTER.assign(y=7.5)},
    ],
    ids=lambda tables: "+".join(tables),
)
def test_other_files_stay_a_series_each(tables):
    write_files(tables)
    assert count_rows() == {name: len(table) for name, table in tables.items()}


@pytest.mark.parametrize(
    ("unambiguous_cell", "separator", "ambiguous_separator"),
    [("9,5", ";", ","), ("9,5", ",", ","), ("9,5", "\t", "\t"), ("9.5", ",", ";")],
)
def test_a_comma_is_not_resolved_by_a_file_of_another_locale(
    unambiguous_cell, separator, ambiguous_separator
):
    write_files({"a": make_series([unambiguous_cell] * 2)}, sep=separator)
    write_files({"b": make_series(["1,785", "2,100"])}, sep=ambiguous_separator)
    with pytest.raises(UserError, match=r"b\.csv.*'1,785' in data row 1.*data\.decimal"):
        read_table("files", SPEC)
    table = read_table("files", DataSpec(target="y", decimal="."))
    assert table.columns["y"].tolist() == [9.5, 9.5, 1785, 2100]


def test_comma_separated_files_with_decimal_points_resolve_a_comma():
    write_files({"a": make_series(["9.5"] * 2), "b": make_series(["1,785", "2,100"])})
    assert read_table("files", SPEC).columns["y"].tolist() == [9.5, 9.5, 1785, 2100]


def test_a_point_is_ambiguous_beside_files_of_both_locales():
    write_files({"a": make_series(["9.5"] * 2)})
    write_files({"b": make_series(["9,5"] * 2), "c": make_series(["1.785", "2.100"])}, sep=";")
    with pytest.raises(UserError, match=r"c\.csv.*'1\.785'"):
        read_table("files", SPEC)
