"""Interpret an integer time column as packed dates, Excel serial dates, Unix times or steps."""

import re

import numpy as np
import pandas as pd

_EXCEL_EPOCH = np.datetime64("1899-12-30", "us")
# Digit count -> format and earliest year. From 10 digits on, earlier years collide with Unix times.
_PACKED_DATES = {
    6: ("%Y%m", "1700"),
    8: ("%Y%m%d", "1700"),
    10: ("%Y%m%d%H", "1900"),
    12: ("%Y%m%d%H%M", "1900"),
    14: ("%Y%m%d%H%M%S", "1900"),
}
_EPOCH_UNITS = ("s", "ms", "us", "ns")
_UNIT_THRESHOLDS = np.array([10**11, 10**14, 10**17])  # March 1973 in ms, us and ns
_MIN_UNAMBIGUOUS_SECONDS = 10**8  # March 1973; a smaller value may be a step index
_MAX_EPOCH_SECONDS = 2 * 10**10  # the year 2603
_MAX_COUNTER_START = 10**6  # elapsed seconds start near zero
_DAY_SECONDS = 86_400
_SPACING_SAMPLE_SIZE = 10_000


def parse_integer_times(numbers: np.ndarray, column_name: str) -> np.ndarray:
    """Return datetime64[us] values, or `numbers` itself if they are step indices.

    Args:
        numbers: The values of the time column.
        column_name: Its name, which resolves ambiguous values.
    """
    minimum, maximum = int(numbers.min()), int(numbers.max())
    if column_name.lower() == "date" and minimum > 20_000 and maximum < 80_000:
        return _EXCEL_EPOCH + numbers.astype("timedelta64[D]")
    first, last = str(minimum), str(maximum)
    date_format, min_year = _PACKED_DATES.get(len(first), (None, ""))
    if date_format and len(first) == len(last) and min_year <= first[:4] <= last[:4] <= "2100":
        dates = pd.to_datetime(pd.Series(numbers.astype(str)), format=date_format, errors="coerce")
        if dates.notna().all():
            return dates.to_numpy("datetime64[us]")
    differences = np.diff(np.unique(numbers[:_SPACING_SAMPLE_SIZE]))
    spacing = int(pd.Series(differences).mode().iloc[0]) if len(differences) else 1
    if minimum < _MIN_UNAMBIGUOUS_SECONDS and not _is_early_epoch(minimum, spacing, column_name):
        return numbers
    if minimum >= _MIN_UNAMBIGUOUS_SECONDS and maximum > 100 * minimum:
        # Binance changed its unit from ms to us within files.
        units = np.searchsorted(_UNIT_THRESHOLDS, numbers, side="right")  # [rows]
        if (numbers // 1000**units < _MAX_EPOCH_SECONDS).all() and units.min() < units.max():
            times = np.empty(len(numbers), "datetime64[us]")
            for power, unit in enumerate(_EPOCH_UNITS):
                times[units == power] = numbers[units == power].astype(f"datetime64[{unit}]")
            return times
    unit = _infer_epoch_unit(max(maximum, -minimum), spacing)
    return numbers.astype(f"datetime64[{unit}]").astype("datetime64[us]")


def _is_early_epoch(minimum: int, spacing: int, column_name: str) -> bool:
    """Whether integers that start before March 1973 are Unix times rather than step indices."""
    name = re.sub("[^a-z]", "", column_name.lower())
    if re.search("step|idx|index", name) or spacing % 60:
        return False
    if spacing % _DAY_SECONDS == 0:
        return True
    divides_day = any(_DAY_SECONDS * 1000**power % spacing == 0 for power in range(4))
    if abs(minimum) > _MAX_COUNTER_START:
        return divides_day
    return divides_day and bool(re.search("date|unix|epoch", name))


def _infer_epoch_unit(magnitude: int, spacing: int) -> str:
    """The coarsest unit in which the largest absolute value and the spacing are plausible."""
    for power, unit in enumerate(_EPOCH_UNITS):
        # A spacing of 1,000 hours or 1,000 days is one hour or one day in the next unit.
        if magnitude < _MAX_EPOCH_SECONDS * 1000**power and spacing % (3_600_000 * 1000**power):
            return unit
    return "ns"
