from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.helpers import RETAIL_ROLES, SAMPLE, bars, make_panel, make_retail_panel, make_series
from tsforecast import UserError
from tsforecast.data.spec import DataSpec
from tsforecast.data.table import read_table
from tsforecast.data.timeindex.parsing import parse_times

CLEAN = "\n".join(SAMPLE.read_text().splitlines()[:60]) + "\n"
HEADER, *ROWS = CLEAN.splitlines()


def compute_fingerprint(content, name="prices.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(name, DataSpec(observed=["relative_volume"])).fingerprint()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.upper(),
        CLEAN + ",,,,,\n\n",
        "Prices of Bitcoin\n" + CLEAN,
        "Prices,,,,,\n,,,,,\n" + CLEAN,
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n  \n", 2),
        "\n".join([HEADER, *ROWS[::-1]]),
    ],
    ids=[
        *("crlf", ";", "tab", "spaces", "bom", "utf16", "upper", "empty rows", "title"),
        *("padded title", "trailing comma", "blank lines", "reversed"),
    ],
)
def test_a_file_saved_another_way_reads_the_same(content):
    assert compute_fingerprint(content) == compute_fingerprint(CLEAN)


def test_parquet_and_a_dataframe_read_like_the_csv():
    expected = compute_fingerprint(CLEAN)
    frame = pd.read_csv("prices.csv", index_col="date", parse_dates=True)
    frame.to_parquet("prices.parquet")
    for source in (frame, "prices.parquet"):
        assert read_table(source, DataSpec(observed=["relative_volume"])).fingerprint() == expected


def test_one_changed_price_changes_the_fingerprint():
    assert compute_fingerprint(CLEAN.replace("233.79", "233.78")) != compute_fingerprint(CLEAN)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["03/04/2020", "13/04/2020"], ["2020-04-03", "2020-04-13"]),
        (["03/04/2020", "03/13/2020"], ["2020-03-04", "2020-03-13"]),
        (["20200403", "20200404"], ["2020-04-03", "2020-04-04"]),
        (["2020040323", "2020040400"], ["2020-04-03 23:00", "2020-04-04 00:00"]),
        (["202004032359", "202004040000"], ["2020-04-03 23:59", "2020-04-04 00:00"]),
        (["20200403235959", "20200404000000"], ["2020-04-03 23:59:59", "2020-04-04 00:00:00"]),
        (["1585872000", "1585958400"], ["2020-04-03", "2020-04-04"]),
        (["1585872000000", "1585958400000"], ["2020-04-03", "2020-04-04"]),
        (["2020-04-03 00:00:00+09:00", "2020-04-04 00:00:00+09:00"], ["2020-04-03", "2020-04-04"]),
        (["2020-10-25 02:00+02:00", "2020-10-25 02:00+01:00"], ["2020-10-25 00", "2020-10-25 01"]),
    ],
)
def test_time_formats_are_parsed(cells, expected):
    assert (parse_times(pd.Series(cells)) == pd.to_datetime(expected)).all()


@pytest.mark.parametrize("time_format", [None, "%m/%d/%y"])
def test_two_digit_years_are_contiguous_across_1969(time_format):
    months = pd.date_range("1950-01-31", "2024-12-31", freq="ME")
    assert (parse_times(pd.Series(months.strftime("%m/%d/%y")), time_format) == months).all()


def test_ambiguous_dates_require_a_format():
    cells = pd.Series(["01/02/2020", "01/03/2020"], name="date")
    with pytest.raises(UserError, match=r"day or the month first.*time_format"):
        parse_times(cells)
    assert parse_times(cells, "%d/%m/%Y")[1] == np.datetime64("2020-03-01")


@pytest.mark.parametrize("cell", ["oops", "1,5", "inf"])
def test_an_invalid_cell_does_not_make_a_numeric_column_categorical(cell):
    table = make_series(np.arange(9.0), x=[*"123", cell, *"56789"])
    with pytest.raises(UserError, match=f"'x' holds '{cell}' in data row 4"):
        make_panel(table, observed=["x"])


def test_column_names_are_preserved():
    names = ["Adj. Close", "Vol.", "température moyenne"]
    make_series(np.arange(30.0), **dict.fromkeys(names, 1.0)).to_csv("table.csv", index=False)
    panel = make_panel("table.csv", target=names[0], observed=names[1:])
    assert list(panel.inputs) == names


def test_ids_from_several_columns_do_not_collide():
    table = pd.concat(
        [make_series([1.0, 2], a="x/y", b="z"), make_series([1.0, 2], a="x", b="y/z")]
    )
    assert len(make_panel(table, series=["a", "b"]).series.categories) == 2


@pytest.mark.parametrize(
    ("lines", "number"),
    [
        ([HEADER, *ROWS[:-1], ROWS[-1][:25]], 60),
        ([HEADER, *ROWS[:9], ROWS[9] + ",3", *ROWS[10:]], 11),
        ([HEADER, *ROWS[:9], *(row + ",3" for row in ROWS[9:])], 10),
        ([HEADER, *ROWS[:-1], ROWS[-1] + ",3"], 60),
        ([HEADER, *ROWS[:40], *(row + ",x" for row in [HEADER, *ROWS[40:]])], 42),
    ],
    ids=[
        "cut off",
        "extra cell",
        "extra column from there on",
        "extra cell at the end",
        "two files",
    ],
)
def test_a_line_of_another_width_is_reported_and_not_silently_dropped(lines, number):
    with pytest.raises(UserError, match=f"Line {number} has"):
        compute_fingerprint("\n".join(lines))


def test_an_id_may_start_with_a_hash():
    table = pd.concat([make_series(np.ones(9), id=name) for name in ("a", "#1", "b")])
    table[["id", "date", "y"]].to_csv("table.csv", index=False)
    assert make_panel("table.csv", series="id").series.categories.tolist() == ["#1", "a", "b"]


def test_float32_prices_give_the_features_of_their_exact_values():
    float32_bars = bars(60).set_index("date").astype("float32")
    roles = {"target": "log_return", "observed": ["rsi_14", "obv_14"]}
    actual, expected = (
        make_panel(table, **roles).inputs for table in (float32_bars, float32_bars.astype(float))
    )
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


def test_a_workbook_keeps_categories_that_look_like_nulls():
    table = make_series([1.5, "NA", 2.5, "#N/A N/A"], region=["NA", "EU", "None", None])
    table.to_excel("table.xlsx", index=False)
    columns = read_table("table.xlsx", DataSpec(target="y", observed=["region"])).columns
    assert columns["region"].dropna().tolist() == ["NA", "EU", "None"]
    np.testing.assert_array_equal(columns["y"], [1.5, np.nan, 2.5, np.nan])


def test_stored_numbers_are_not_read_by_the_decimal_comma_of_text_beside_them():
    Path("files").mkdir()
    make_series(["1,5", "2,25"]).to_csv("files/a.csv", sep=";", index=False)
    make_series([1.125, 2.375]).to_parquet("files/b.parquet")
    values = read_table("files", DataSpec(target="y")).columns["y"]
    assert values.tolist() == [1.5, 2.25, 1.125, 2.375]


@pytest.mark.parametrize(
    ("encoding", "town"),
    [("utf-8", "Łódź"), ("utf-8", "北京"), ("cp1252", "Århus"), ("cp1252", "Café Crème")],
)
def test_a_few_accents_among_numbers_are_read_as_written(encoding, town):
    table = make_retail_panel().replace({"shop": {"shop1": town}})
    table.to_csv("towns.csv", index=False, encoding=encoding)
    assert town in make_panel("towns.csv", **RETAIL_ROLES).series.categories
