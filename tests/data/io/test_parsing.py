"""Any cell is either parsed correctly or rejected."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsforecast import UserError
from tsforecast.data.io.cells import holds_numbers, to_numbers
from tsforecast.data.timeindex.parsing import parse_times

MARKS = [(",", "."), (".", ","), ("\xa0", ","), ("'", "."), ("", "."), ("", ",")]
DATE_FORMATS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%Y"),
    *("%d-%m-%Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%m/%d/%y", "%d/%m/%y", "%d-%b-%y"),
    *("%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M:%S"),
]
TIMESTAMPS = st.lists(
    st.datetimes(datetime(1975, 1, 1), datetime(2060, 1, 1)), min_size=1, max_size=6
)


@given(
    cents=st.lists(st.integers(-(10**12), 10**12), min_size=2, max_size=6),
    marks=st.sampled_from(MARKS),
    wrapping=st.sampled_from(["{}", "${}", "{} €", " {} "]),
)
def test_numbers_round_trip_in_any_locale(cents, marks, wrapping):
    swap = str.maketrans(dict(zip(",.", marks, strict=True)))
    cells = [wrapping.format(f"{cent / 100:,.2f}".translate(swap)) for cent in cents]
    np.testing.assert_array_equal(to_numbers(pd.Series(cells)), np.array(cents) / 100)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5K", "2M", "0.25B", "12%"], [1500, 2e6, 2.5e8, 0.12]),
        (["(1,200.50)", "\u22123.5", "-$4", "1e-3", "N/A"], [-1200.5, -3.5, -4, 0.001, np.nan]),
        (["12,34,567", "1,234"], [1234567, 1234]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["0,123", "1,234"], [0.123, 1.234]),
    ],
)
def test_number_notations_are_parsed(cells, expected):
    np.testing.assert_array_equal(to_numbers(pd.Series(cells)), expected)


def test_an_ambiguous_comma_requires_the_decimal_setting():
    cells = pd.Series(["1,234", "987"], name="x")
    with pytest.raises(UserError, match=r"'x' holds '1,234' in data row 1.*data\.decimal"):
        to_numbers(cells)
    assert (to_numbers(cells, ",")[0], to_numbers(cells, ".")[0]) == (1.234, 1234)


@pytest.mark.parametrize("cell", ["1 2", "(5", "5)", "1$2", "(-5)", "1e999"])
def test_a_malformed_number_is_rejected(cell):
    with pytest.raises(UserError, match="data row 2"):
        to_numbers(pd.Series(["1.5", cell, "2.5"]))


@settings(max_examples=100)
@given(st.lists(st.text("0123456789.,-+()eEKM%$ ٣", max_size=7), min_size=1, max_size=3))
def test_no_text_crashes_the_number_parser(cells):
    column = pd.Series(cells)
    holds_numbers(column)
    try:
        numbers = to_numbers(column)
    except UserError:
        return
    has_digit = column.str.contains("[0-9]")
    assert np.isfinite(numbers).tolist() == has_digit.tolist()


@settings(max_examples=150)
@given(timestamps=TIMESTAMPS, date_format=st.sampled_from(DATE_FORMATS))
def test_dates_are_parsed_correctly_or_rejected_as_ambiguous(timestamps, date_format):
    cells = [timestamp.strftime(date_format) for timestamp in timestamps]
    try:
        times = parse_times(pd.Series(cells))
    except UserError as error:
        assert "day or the month first" in str(error)
        assert all(timestamp.day <= 12 for timestamp in timestamps)
        return
    assert times.tolist() == [datetime.strptime(cell, date_format) for cell in cells]


@given(
    timestamps=TIMESTAMPS,
    per_second=st.sampled_from([1, 10**3, 10**6, 10**9]),
    as_text=st.booleans(),
)
def test_epoch_times_in_any_unit(timestamps, per_second, as_text):
    seconds = np.array(timestamps, "datetime64[s]")
    column = pd.Series(seconds.astype("int64") * per_second)
    np.testing.assert_array_equal(parse_times(column.astype(str) if as_text else column), seconds)


@settings(max_examples=100)
@given(st.lists(st.text("0123456789-/.:T Z+e", max_size=20), min_size=1, max_size=2))
def test_no_text_crashes_the_time_parser(cells):
    try:
        times = parse_times(pd.Series(cells))
    except UserError:
        return
    assert len(times) == len(cells)
    assert not pd.isna(times).any()


def test_epoch_seconds_as_r_writes_them_but_not_as_excel_rounds_them():
    assert parse_times(pd.Series(["1079913600", "1.08e+09"]))[1] == np.datetime64("2004-03-23")
    with pytest.raises(UserError, match="Cannot read"):
        parse_times(pd.Series(["1.60946E+12", "1.60955E+12"]))
