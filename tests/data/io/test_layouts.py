"""Footers, irregular headers, late quotes and extra sheets do not change the table."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.helpers import make_series
from tsforecast import UserError
from tsforecast.data.io.raw_table import read_raw_table
from tsforecast.data.spec import DataSpec

TABLE = make_series(np.arange(40) + 0.5, id="north")
TEXT = TABLE.to_csv(index=False)
HEADER, *ROWS = TEXT.splitlines()


def read_layout(text=None, path="table.csv", **spec):
    if text is not None:
        Path(path).write_text(text, encoding="utf-8")
    return read_raw_table(path, DataSpec(**{"target": "y"} | spec))


def assert_table(raw_table):
    np.testing.assert_array_equal(raw_table.times, TABLE["date"])
    np.testing.assert_array_equal(raw_table.parse_column("y"), TABLE["y"])


@pytest.mark.parametrize(
    "footer",
    [
        "Source: Statistics Office",
        '"Downloaded from example.com as of 01-08-2025 11:45am CST"',
        "\nNotes: revised, rounded, weighted, provisional\n1) See the annex\n\n© 2025",
        '"Note: a remark\nover two lines"',
        "Total,800.0,",
        "Total,800.0\nAverage,20.0",
        ",,\nSource: Statistics Office,,",
        "(40 rows)",
    ],
)
def test_a_footer_is_skipped_and_reported(footer):
    raw_table = read_layout(TEXT + footer + "\n")
    assert_table(raw_table)
    assert footer.strip('\n",').split(",")[0].split("\n")[0] in raw_table.findings[0]


def test_a_footer_with_commas_under_a_table_with_decimal_commas():
    assert_table(read_layout(TEXT.replace(",", ";").replace(".", ",") + "Quelle: Amt, Berlin\n"))


def test_a_total_under_a_panel_is_a_footer_only_without_a_time():
    text = TABLE[["id", "date", "y"]].to_csv(index=False)
    assert_table(read_layout(text + "Total,,800.0\n", series="id"))
    assert read_layout(text + "Total,2020-01-01,800.0\n", series="id").series[-1] == "Total"


@pytest.mark.parametrize(
    "row", ["2020-02-10,4", "2020-02", "2020-02-10,1,5,north", ",40.5,north", "oops,40.5,north"]
)
@pytest.mark.parametrize("footer", ["", "\nSource: Statistics Office"])
def test_a_malformed_last_row_is_not_a_footer(row, footer):
    with pytest.raises(UserError, match=r"Line 42|data row 41"):
        read_layout(TEXT + row + footer)


def test_a_long_file_may_have_a_late_quote_a_footer_or_a_malformed_row():
    rows = "".join(f"{step},1.5,a\n" for step in range(21_000))
    text = f'step,y,id\n{rows}0,2.5,"a"\n0,3.5,"b, ""c"""\n'
    raw_table = read_layout(text + "Source: Statistics Office\n", series="id")
    assert raw_table.series.value_counts().to_dict() == {"a": 21_001, 'b, "c"': 1}
    with pytest.raises(UserError, match="Line 21,004 has 2 cell"):
        read_layout(text + "1,4.5\n", series="id")


@pytest.mark.parametrize("title", ["", "Daily sales\n"])
def test_extra_header_names_are_empty_columns(title):
    rows = [*ROWS[:5], ROWS[5] + ",holiday", *ROWS[6:]]
    raw_table = read_layout(title + "\n".join([HEADER + ",event,note", *rows]))
    assert_table(raw_table)
    assert raw_table.get_column("event").dropna().to_dict() == {5: "holiday"}
    assert raw_table.get_column("note").isna().all()
    assert "'event', 'note'" in raw_table.findings[0]


@pytest.mark.parametrize(("header_end", "row_end"), [(",", ""), ("", ",")])
def test_a_trailing_separator_in_only_the_header_or_the_rows(header_end, row_end):
    raw_table = read_layout("\n".join([HEADER + header_end, *(row + row_end for row in ROWS)]))
    assert_table(raw_table)
    assert list(raw_table.cells) == ["y", "id"]


@pytest.mark.parametrize("row", ["2020-01-06,5.5", "2020-01-06,5,5,7"])
def test_an_extra_header_name_does_not_hide_a_malformed_row(row):
    with pytest.raises(UserError, match="Line 7 has"):
        read_layout("\n".join([HEADER + ",event", *ROWS[:5], row, *ROWS[6:]]))


def write_workbook(**sheets):
    with pd.ExcelWriter("table.xlsx", engine="openpyxl") as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, index=False)


def test_a_workbook_with_notes_padded_headers_and_a_total():
    notes = pd.DataFrame({"key": ["Source", "Rows", "Unit"], "value": ["Office", 40, "kg"]})
    table = pd.concat([TABLE.astype(object), pd.DataFrame({"date": ["Total"], "y": [800]})])
    write_workbook(Notes=notes, Data=table.rename(columns=" {} ".format))
    raw_table = read_layout(path="table.xlsx", series="id")
    assert_table(raw_table)
    assert raw_table.findings == [
        "Read the sheet 'Data', and skipped 'Notes'.",
        "Skipped 1 footer row(s) under the table: 'Total, 800.0'.",
    ]


def test_a_workbook_with_two_tables_needs_the_target_in_only_one():
    write_workbook(Rates=TABLE.rename(columns={"y": "rate"})[:9], Data=TABLE)
    assert_table(read_layout(path="table.xlsx"))
    write_workbook(North=TABLE, South=TABLE[:9])
    with pytest.raises(UserError, match="2 sheets with data: 'North', 'South'"):
        read_layout(path="table.xlsx")
