"""The period that each value of a side table may cover, inferred from its timestamps."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

DAY = 86_400_000_000  # in ticks, which are microseconds for dates and 1 for integer steps
_MONTH_DAYS = 30.4
_MONDAY, _FRIDAY, _SUNDAY = 0, 4, 6
# The share of rows that must follow a pattern. Holidays and weekends shift the others.
_MIN_PATTERN_SHARE = 0.6
# Bars in sessions have an overnight gap after as few as two rows.
_MIN_INTRADAY_SHARE = 0.4
_MIN_REGULAR_GAPS = 3
_LAST_OPENING_DAY = 4  # of a month that begins with a holiday and a weekend
_FIRST_CLOSING_DAY = 26


@dataclass(frozen=True)
class Period:
    """`length` months from day `anchor`, weeks from weekday `anchor`, or ticks.

    An irregular period lasts until the next timestamp, and the last one `length` ticks.
    `is_ambiguous` says that the timestamps follow a pattern that period starts have.
    """

    unit: Literal["month", "week", "tick", "irregular"]
    length: int
    anchor: int = 0
    is_ambiguous: bool = field(default=False, compare=False)

    @property
    def ticks(self) -> float:
        """The approximate length."""
        return self.length * {"month": _MONTH_DAYS * DAY, "week": 7 * DAY}.get(self.unit, 1)

    @property
    def is_calendar_aligned(self) -> bool:
        """Whether the period starts on the 1st of a month or on a Monday."""
        return (self.unit, self.anchor) in (("month", 1), ("week", _MONDAY))

    def compute_ends(self, times: np.ndarray) -> np.ndarray:
        """Return the exclusive end, in ticks, of the period that starts at each of `times`."""
        if self.unit == "month":
            # A date that a weekend moved across the turn of a month belongs to its anchor's month.
            months = _get_months(times + (0 if self.anchor == 1 else (16 - self.anchor) * DAY))
            return _get_month_starts(months + self.length) + (self.anchor - 1) * DAY + times % DAY
        if self.unit == "week":
            days_late = (_get_weekdays(times) - self.anchor + 2) % 7 - 2
            return times + (7 * self.length - days_late) * DAY
        if self.unit == "tick":
            return times + self.length
        return np.append(times[1:], times[-1] + self.length)


_CALENDAR_PERIODS = (
    *(Period("month", month_count, 1, True) for month_count in (12, 6, 3, 1)),
    *(Period("week", 1, weekday, True) for weekday in (_MONDAY, _SUNDAY)),
    Period("tick", DAY, 0, True),
)


def infer_period(times: np.ndarray, has_dates: bool) -> Period | None:
    """Infer the period of one series, or None for a single row.

    Args:
        times: Its sorted local times in ticks, [rows].
        has_dates: Whether the ticks are microseconds, and not integer steps.
    """
    gaps = np.diff(times)
    if not len(gaps):
        return None
    if len(gaps) >= _MIN_REGULAR_GAPS and gaps[-1] < gaps[:-1].min():  # a live last row
        times, gaps = times[:-1], gaps[:-1]
    median_gap = np.median(gaps)
    has_clock = has_dates and bool((times % DAY).any())
    if has_dates and median_gap >= 5 * DAY and (period := _match_calendar(times, has_clock)):
        return period
    longest_gap = int(gaps[gaps <= 2 * median_gap].max())
    if has_dates and 8 * DAY <= median_gap < 27 * DAY and _divides_months(times):
        return Period("irregular", longest_gap, 0, True)
    gap, share = _find_mode(gaps)
    is_intraday = has_dates and gap < DAY
    if share < (_MIN_INTRADAY_SHARE if is_intraday else _MIN_PATTERN_SHARE):
        return Period("irregular", longest_gap)
    if has_dates and not has_clock and np.mean(gaps % gap == 0) < 0.9:
        return Period("irregular", longest_gap)  # such as the 15th and the end of each month
    # A daily row in the afternoon is stamped by a close, and one in the morning may be an open.
    is_close = has_clock and not is_intraday and np.median(times % DAY) >= DAY / 2
    return Period("tick", gap, 0, share * len(gaps) >= _MIN_REGULAR_GAPS and not is_close)


def _match_calendar(times: np.ndarray, has_clock: bool) -> Period | None:
    gaps = np.diff(times // DAY)
    median_gap, days = np.median(gaps), _get_days_of_month(times)
    day, day_share = _find_mode(days)
    weekday, weekday_share = _find_mode(_get_weekdays(times))
    has_weekday = weekday_share >= _MIN_PATTERN_SHARE and len(times) > 2
    starts_week = has_weekday and weekday in (_MONDAY, _SUNDAY)
    longest_gap = int(gaps[gaps <= 2 * median_gap].max()) * DAY
    if median_gap >= 27:
        month_count = round((gaps.min() if day_share == 1 else median_gap) / _MONTH_DAYS)
        if np.mean(days >= _FIRST_CLOSING_DAY) >= _MIN_PATTERN_SHARE and (
            day_share < 1 or day >= 28
        ):
            return Period("irregular", longest_gap)
        if day_share == 1 and (len(times) > 2 or day == 1):
            return Period("month", month_count, day, True)
        if np.mean(days <= _LAST_OPENING_DAY) > 0.8:
            return Period("month", month_count, 1, True)
        if day_share >= _MIN_PATTERN_SHARE and len(times) > 2:
            return Period("month", month_count, day, True)
    week_count = round(median_gap / 7)
    is_weekly = weekday_share >= _MIN_PATTERN_SHARE and abs(median_gap - 7 * week_count) <= 1
    if is_weekly and (week_count <= 2 or len(np.unique(gaps)) == 1):
        # Friday ends a week, and a time of day in midweek is that of a release.
        may_start = weekday in (_MONDAY, _SUNDAY) or not (weekday == _FRIDAY or has_clock)
        return Period("week", week_count, weekday, may_start)
    if has_weekday:  # such as first Mondays, or the months of a 4-4-5 calendar
        return Period("irregular", longest_gap, 0, starts_week)
    return None


def _divides_months(times: np.ndarray) -> bool:
    """Whether each month has a row at its start, as with rows on the 1st and the 16th."""
    is_first = np.diff(_get_months(times)) > 0
    days = _get_days_of_month(times[1:][is_first])
    return len(days) > 1 and bool(np.mean(days <= _LAST_OPENING_DAY) > 0.8)


def find_update_period(
    times: np.ndarray, values: np.ndarray, min_update_count: int
) -> tuple[Period, np.ndarray] | None:
    """Find the calendar period at whose starts alone a column changes, and each row's period end.

    Such a column has a lower frequency than its table: it repeats its value, or is empty, in the
    other rows.

    Args:
        times: One series' local times in ticks, [rows].
        values: The column, [rows].
        min_update_count: The minimum number of changes required.
    """
    rows = np.flatnonzero(~np.isnan(values))
    updates = rows[1:][np.diff(values[rows]) != 0]
    if not min_update_count <= len(updates) <= 0.5 * len(times):
        return None
    for period in _CALENDAR_PERIODS:
        before, after = (_compute_calendar_ends(period, times[updates - lag]) for lag in (1, 0))
        if (before == after).any():
            continue
        ends = _compute_calendar_ends(period, times)
        boundary_count = np.count_nonzero(np.diff(ends[rows[0] : rows[-1] + 1]))
        row_count = rows[-1] - rows[0] + 1
        if boundary_count <= 2 * len(updates) and row_count >= 2 * boundary_count:
            return period, ends
    return None


def _compute_calendar_ends(period: Period, times: np.ndarray) -> np.ndarray:
    """The exclusive end of the calendar period that contains each time."""
    if period.unit == "month":
        return _get_month_starts((_get_months(times) // period.length + 1) * period.length)
    day_count = 7 - (_get_weekdays(times) - period.anchor) % 7 if period.unit == "week" else 1
    return (times // DAY + day_count) * DAY


def is_dated_by_month_start(times: np.ndarray) -> bool:
    """Whether all `times` are on the 1st of a month, except perhaps a live last one."""
    return bool((_get_days_of_month(times[:-1] if len(times) > 2 else times) == 1).all())


def _find_mode(values: np.ndarray) -> tuple[int, float]:
    """The most frequent value, the least of them in a tie, and its share."""
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()]), counts.max() / len(values)


def _get_months(times: np.ndarray) -> np.ndarray:
    return times.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)


def _get_month_starts(months: np.ndarray) -> np.ndarray:
    return months.astype("datetime64[M]").astype("datetime64[us]").astype(np.int64)


def _get_days_of_month(times: np.ndarray) -> np.ndarray:
    return (times - _get_month_starts(_get_months(times))) // DAY + 1


def _get_weekdays(times: np.ndarray) -> np.ndarray:
    return (times // DAY + 3) % 7  # 1970-01-01 was a Thursday


def count_months(ticks: float) -> int:
    """Convert `ticks` to the nearest number of months."""
    return round(ticks / DAY / _MONTH_DAYS)
