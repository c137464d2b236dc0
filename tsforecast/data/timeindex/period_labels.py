"""Reduce period labels (1990Q1, 2018-W01) and time intervals to their start."""

import re

import pandas as pd

_YEAR, _SEPARATOR = r"(?P<year>[12]\d{3})", "[-_ /.:]?"
_PERIOD = r"(?P<kind>[QWMHS])(?P<number>\d\d?)"
_LABEL_PATTERNS = (
    rf"{_YEAR}{_SEPARATOR}{_PERIOD}(?:-?(?P<weekday>[1-7]))?",
    rf"{_PERIOD}{_SEPARATOR}{_YEAR}",
    rf"(?P<number>\d)(?P<kind>[QH]){_SEPARATOR}{_YEAR}",
)
_MONTHS_PER_PERIOD = {"M": 1, "Q": 3, "H": 6, "S": 6}
_INTERVAL_SEPARATOR = r"\s*(?:[-\u2013\u2014/_]|\bto\b|\bbis\b)\s*"
_ZONE_LABEL = r" ?\([A-Z/]{3,9}\)"  # ENTSO-E appends (CET) or (CET/CEST)
_TIME_RANGE = r"(\d\d:\d\d)-(\d\d:\d\d)$"
_SAMPLE_SIZE = 1000


def is_period_label(cell: str) -> bool:
    """Return whether `cell` names a period, such as 1990Q1 or 2018-W01."""
    return _find_label_pattern(cell) is not None


def parse_period_labels(text: pd.Series) -> pd.Series:
    """Return the first day of each period in `text`; NaT if invalid. Weeks are ISO weeks."""
    codes, labels = pd.factorize(text)
    pattern = _find_label_pattern(text.iloc[0])
    parts = pd.Series(labels).str.strip().str.upper().str.extract(f"^{pattern}$")
    month = (pd.to_numeric(parts["number"]) - 1) * parts["kind"].map(_MONTHS_PER_PERIOD) + 1
    months = parts["year"] + "-" + month.astype("Int64").astype(str)
    weekday = parts["weekday"].fillna("1") if "weekday" in parts else "1"
    weeks = parts["year"] + "-" + parts["number"] + "-" + weekday
    starts = pd.to_datetime(months, format="%Y-%m", errors="coerce").astype("datetime64[us]")
    week_starts = pd.to_datetime(weeks, format="%G-%V-%u", errors="coerce")
    return starts.mask(parts["kind"] == "W", week_starts).iloc[codes].set_axis(text.index)


def extract_interval_starts(
    text: pd.Series, time_format: str | None
) -> tuple[pd.Series, str | None]:
    """Cut "start - end" cells, and a `time_format` that spells both ends, to the start.

    Any other `text` is returned unchanged.
    """
    first = re.sub(_ZONE_LABEL, "", text.iloc[0])
    for match in re.finditer(_INTERVAL_SEPARATOR, first):
        start, separator, end = first[: match.start()], match[0], first[match.end() :]
        if _is_interval(start, separator, end, text):
            escaped = re.escape(separator).replace("\\ ", " ")
            pattern = rf"^((?:.*?{escaped}){{{start.count(separator)}}}.*?){escaped}.*$"
            starts = text.str.replace(_ZONE_LABEL, "", regex=True)
            start_format = time_format and re.sub(
                pattern, r"\1", re.sub(_ZONE_LABEL, "", time_format)
            )
            return starts.str.replace(pattern, r"\1", regex=True), start_format
    return text, time_format


def _find_label_pattern(cell: str) -> str | None:
    label = cell.strip().upper()
    return next((pattern for pattern in _LABEL_PATTERNS if re.fullmatch(pattern, label)), None)


def _is_interval(start: str, separator: str, end: str, text: pd.Series) -> bool:
    start_shape, end_shape = (
        re.sub("[A-Za-z]+", "a", re.sub(r"\d+", "0", part)) for part in (start, end)
    )
    if start_shape == end_shape:
        return len(start) >= len("1/1/22")
    if not (end_shape.startswith("0:0") and start_shape.endswith(end_shape)):
        return False
    if separator != "-":
        return True
    # In "00:00-01:00" the end resembles a UTC offset, but an offset does not vary by row.
    time_ranges = text.iloc[:_SAMPLE_SIZE].str.extract(_TIME_RANGE).dropna().drop_duplicates()
    starts, ends = (
        pd.to_timedelta(time_ranges[side] + ":00", errors="coerce") for side in time_ranges
    )
    return len(time_ranges) > 2 and ((ends - starts) % pd.Timedelta(days=1)).nunique() == 1
