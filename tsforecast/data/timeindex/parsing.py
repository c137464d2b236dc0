"""Finding and parsing the time column. Times are datetime64[us] without a zone, or int64 steps."""

import re
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from tsforecast.data.timeindex.integer_times import parse_integer_times
from tsforecast.data.timeindex.period_labels import (
    extract_interval_starts,
    is_period_label,
    parse_period_labels,
)
from tsforecast.errors import UserError, format_list

# In descending order of priority. A bar's timestamp is its opening time.
_TIME_NAMES = (
    "date datum fecha data quotedate ds",
    "timeopen opentime",
    "datetime timestamp time quotetime quotedatetime observationdate",
)
_STEP_NAMES = "unix timeidx step t"
TIME_OF_DAY_PATTERN = r"\d{1,2}:\d\d(?P<seconds>:\d\d(?P<fraction>\.\d+)?)?(?P<noon> ?[AaPp][Mm])?"
_TWO_DIGIT_YEAR_FORMATS = ("%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%b-%y")
# Groups: the time of day, then its UTC offset. Without lookbehind, Arrow evaluates it natively.
_TIME_WITH_OFFSET = (
    r"(\d:\d\d(?::\d\d)?(?:\.\d+)?(?: ?[AaPp][Mm])?) ?"
    r"(Z|UTC|GMT|(?:UTC|GMT) ?[+-]\d(?::?\d\d)?|(?:UTC|GMT)? ?[+-]\d\d(?::?\d\d){0,2})"
    r"(?: \([A-Za-z ]+\))?$"
)
_OFFSET_DIRECTIVE = r" ?(UTC|GMT)? ?%:?[zZ]$"
# R writes a round number as 1.08e+09. Excel's 1.60946E+12 has lost digits, and is rejected.
_INTEGER_PATTERN = r"-?([0-9]{1,19}(\.0*)?|[0-9]{9,16}\.[0-9]+|[0-9](\.[0-9]+)?e\+[01][0-9])"
# Below 1, as daily bars may end with a live row, and a clock change may skip midnight.
_MIN_MIDNIGHT_SHARE = 0.8
_SHORT_DAY = pd.Timedelta(hours=23)  # when clocks go forward


def find_time_column(raw_frame: pd.DataFrame) -> str:
    """Return the name of the time column of `raw_frame`, by its name or its first value."""

    def find_columns_named(words: str) -> list[str]:
        return [
            name for name in raw_frame if re.sub("[^a-z0-9]", "", name.lower()) in words.split()
        ]

    date_columns = [name for name in raw_frame if _resembles_date(str(raw_frame[name].iloc[0]))]
    candidates = next(
        filter(
            None,
            [*map(find_columns_named, _TIME_NAMES), date_columns, find_columns_named(_STEP_NAMES)],
        ),
        [],
    )
    if len(candidates) != 1:
        raise UserError(
            "Cannot tell which column holds the time among "
            f"{format_list(candidates or raw_frame, 12)}. Name it with --data.time, or count the "
            "rows with --data.time row_number."
        )
    return candidates[0]


def parse_times(column: pd.Series, time_format: str | None = None) -> np.ndarray:
    """Parse a time column as UTC times or integer steps. Daily rows keep their local date.

    Args:
        column: The raw time column.
        time_format: The value of `data.time_format`, or None to infer the format.
    """
    if column.isna().any():
        raise UserError(
            f"Column '{column.name}' has no time in data row {column.isna().idxmax() + 1}. "
            "Fill it in or remove the row."
        )
    local, offsets = parse_local_times(column, time_format)
    # A daily bar belongs to its local date, which in UTC may be the day before.
    if offsets is None or (local == local.astype("datetime64[D]")).mean() >= _MIN_MIDNIGHT_SHARE:
        return local
    return local - offsets


def compute_utc_offsets(
    column: pd.Series, times: np.ndarray, time_format: str | None = None
) -> np.ndarray | None:
    """Compute each row's local time minus `times`, or None if `column` has no UTC offsets.

    Args:
        column: The raw time column.
        times: The result of `parse_times`.
        time_format: The value of `data.time_format`, or None to infer the format.
    """
    if times.dtype.kind != "M" or not _may_have_offsets(column, time_format):
        return None
    local, offsets = parse_local_times(column, time_format)
    return None if offsets is None else local - times


def find_date_shifted_timestamp(
    column: pd.Series, times: np.ndarray, series: np.ndarray
) -> str | None:
    """Among rows a day or more apart, find a cell whose local date differs from its UTC date.

    Args:
        column: The raw time column.
        times: The result of `parse_times`.
        series: The series code of each row.
    """
    if not _may_have_offsets(column, None):
        return None
    days = times.astype("datetime64[D]")
    # Bars that begin at midnight in UTC are that day's, in whatever zone they are shown.
    if (times == days).all() or pd.Series(times).groupby(series).diff().abs().median() < _SHORT_DAY:
        return None
    local = parse_local_times(column, None)[0].astype("datetime64[D]")
    is_daily = not pd.MultiIndex.from_arrays([series, local]).has_duplicates
    is_shifted = local != days
    return str(column.iloc[is_shifted.argmax()]) if is_daily and is_shifted.any() else None


def parse_setting(value: int | str, key: str, reference_times: np.ndarray) -> np.generic:
    """Parse a time from the config to the dtype of the data's times.

    Args:
        value: An ISO 8601 time or an integer step.
        key: The config key, for the error message.
        reference_times: The data's times.
    """
    try:
        if reference_times.dtype.kind != "M":
            return np.int64(value)
        timestamp = pd.to_datetime(str(value), format="ISO8601", utc=True)
    except ValueError:
        raise UserError(
            f"{key} is '{value}'. Write it like the data's first time, "
            f"{format_time(reference_times.min())}."
        ) from None
    return timestamp.tz_localize(None).to_datetime64().astype(reference_times.dtype)


def format_time(time: np.generic) -> str:
    """Format `time` for a message, omitting a time of day of midnight."""
    if time.dtype.kind != "M":
        return str(time)
    return str(pd.Timestamp(time)).removesuffix(" 00:00:00")


def format_location(series: str, time: np.generic) -> str:
    """Format `time` for a message, with the id `series` unless it is the default one."""
    return format_time(time) + ("" if series == "series" else f" in '{series}'")


def _resembles_date(cell: str) -> bool:
    return bool(re.match(r"\d{4}-\d\d|\d+[./]\d+[./]\d", cell)) or is_period_label(cell)


def _may_have_offsets(column: pd.Series, time_format: str | None) -> bool:
    first = column.iloc[0]
    cell = str(first.left if isinstance(first, pd.Interval) else first)
    return bool(re.search(_TIME_WITH_OFFSET, cell) or re.search("%:?[zZ]", time_format or ""))


def parse_local_times(
    column: pd.Series, time_format: str | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the wall-clock times [rows], and their UTC offsets [rows] if `column` has any.

    Args:
        column: The raw time column.
        time_format: The value of `data.time_format`, or None to infer the format.
    """
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    if isinstance(column.dtype, pd.IntervalDtype):
        column = pd.Series(column.array.left, column.index, name=column.name)
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        local = column.dt.tz_localize(None).to_numpy("datetime64[us]")
        return local, local - column.dt.tz_convert(None).to_numpy("datetime64[us]")
    if pd.api.types.is_datetime64_dtype(column):
        return column.to_numpy("datetime64[us]"), None
    if time_format is None and pd.api.types.is_integer_dtype(column):
        return parse_integer_times(column.to_numpy("int64"), str(column.name)), None
    text = column.astype(str)
    if time_format is None and text.str.fullmatch(_INTEGER_PATTERN).all():
        integers = np.array([int(Decimal(cell)) for cell in text])
        if integers.dtype == np.int64:
            return parse_integer_times(integers, str(column.name)), None
    text, time_format = extract_interval_starts(text, time_format)
    # strptime has no code for a quarter, and ignores a week number without a weekday.
    if is_period_label(text.iloc[0]) and not re.search("%[muwaA]", time_format or ""):
        starts = parse_period_labels(text)
        _validate_parsed(text, starts)
        return starts.to_numpy("datetime64[us]"), None
    return _parse_text_with_offsets(text, time_format)


def _parse_text_with_offsets(
    text: pd.Series, time_format: str | None
) -> tuple[np.ndarray, np.ndarray | None]:
    offsets = None
    allows_offset = time_format in (None, "ISO8601", "mixed") or re.search(
        _OFFSET_DIRECTIVE, time_format or ""
    )
    if allows_offset:
        local_text = text.str.replace(_TIME_WITH_OFFSET, r"\1", regex=True)
        if (has_offset := local_text != text).any():
            suffixes = text.str.replace(f"^.*?{_TIME_WITH_OFFSET}", r"\2", regex=True)
            codes, spellings = pd.factorize(suffixes.where(has_offset, "Z"))
            offsets = np.array([_parse_offset(spelling) for spelling in spellings])[codes]
            _validate_parsed(text, pd.Series(offsets, text.index))
            text, time_format = (
                local_text,
                time_format and re.sub(_OFFSET_DIRECTIVE, "", time_format),
            )
    formats = _guess_formats(text) if time_format is None else [time_format]
    times = _parse_text(text, formats).to_numpy("datetime64[us]")
    if time_format and re.search("%:?[zZ]", time_format):  # a zone name, or an offset mid-cell
        codes, cells = pd.factorize(text)
        timestamps = (pd.to_datetime(cell, format=time_format) for cell in cells)
        offsets = np.array([timestamp.utcoffset() for timestamp in timestamps], "timedelta64[us]")[
            codes
        ]
        return times + offsets, offsets
    return times, offsets


def _parse_offset(spelling: str) -> np.timedelta64:
    """Parse "Z", "+03:00", "GMT+0300" or "UTC+3"; NaT if the offset is out of range."""
    match = re.search(r"([+-])(\d\d??):?(\d\d)?(?::?(\d\d))??$", spelling)
    sign, *parts = match.groups("0") if match else ("+", "0", "0", "0")
    hours, minutes, seconds = map(int, parts)
    if hours > 23 or minutes > 59:
        return np.timedelta64("NaT", "us")
    return np.timedelta64(int(f"{sign}{3600 * hours + 60 * minutes + seconds}") * 10**6, "us")


def _guess_formats(text: pd.Series) -> list[str]:
    first = text.iloc[0]
    if first[:4].isdigit() and first[4:5] == "-":
        return ["ISO8601"]
    time_match = re.search(rf"(?P<space>,? +|T){TIME_OF_DAY_PATTERN}$", first)
    if time_match is None:
        return _guess_date_formats(first)
    return [
        date + _build_time_of_day_format(time_match)
        for date in _guess_date_formats(first[: time_match.start()])
    ]


def _guess_date_formats(date: str) -> list[str]:
    is_dotted = re.match(r"\d\d?\.\d\d?\.", date)  # no country puts the month first there
    day_first = [False] if date[:4].isdigit() else [True] if is_dotted else [False, True]
    with warnings.catch_warnings(action="ignore"):  # it warns when the other order fits
        guesses = [guess_datetime_format(date, dayfirst=order) for order in day_first]
    formats = [guess for guess in dict.fromkeys(guesses) if guess]
    formats += [guess.replace("%B", "%b") for guess in formats if "%B" in guess]  # 'May' is both
    return formats or [*_TWO_DIGIT_YEAR_FORMATS]


def _build_time_of_day_format(time_match: re.Match[str]) -> str:
    time_format = time_match["space"] + ("%I:%M" if time_match["noon"] else "%H:%M")
    codes = {"seconds": ":%S", "fraction": ".%f", "noon": "%p"}
    for part, code in codes.items():
        if matched_text := time_match[part]:
            time_format += " " * matched_text.startswith(" ") + code
    return time_format


def _parse_text(text: pd.Series, formats: list[str]) -> pd.Series:
    try:
        results = [pd.to_datetime(text, format=f, errors="coerce", utc=True) for f in formats]
    except re.error as error:
        raise UserError(
            f"data.time_format '{formats[0]}' repeats a code. Use each code once: %m is the month "
            "and %M the minute. For intervals, give the format of the start."
        ) from error
    except ValueError as error:
        raise UserError(f"data.time_format is not a strptime format: {error}") from error
    _validate_parsed(text, min(results, key=lambda times: times.isna().sum()))
    complete_results = [times for times in results if times.notna().all()]
    if not complete_results[0].equals(complete_results[-1]):
        raise UserError(
            f"Dates in column '{text.name}', such as '{text.iloc[0]}', could have the day or the "
            f"month first. Set --data.time_format to '{formats[0]}' or '{formats[1]}'."
        )
    times = complete_results[0].dt.tz_localize(None)
    return _fix_two_digit_years(times) if "%y" in formats[0] else times


def _validate_parsed(text: pd.Series, parsed_values: pd.Series) -> None:
    if parsed_values.hasnans:
        row = parsed_values.isna().idxmax()
        raise UserError(
            f"Cannot read '{text[row]}' in column '{text.name}', data row {row + 1}, as a time. "
            "Correct it, or give the format with --data.time_format, such as %d/%m/%y."
        )


def _fix_two_digit_years(times: pd.Series) -> pd.Series:
    """strptime reads 68 as 2068 but 69 as 1969. Data with both began before 1969."""
    years = np.sort(times.dt.year.unique())
    if (years[0], years[-1]) != (1969, 2068):
        return times
    is_early = times.dt.year > years[np.diff(years).argmax()]
    return times.mask(is_early, times - pd.DateOffset(years=100))
