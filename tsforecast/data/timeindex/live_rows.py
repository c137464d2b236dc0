"""Detect a last row that a vendor timestamped with the download time, before its period ended."""

import math

import numpy as np
import pandas as pd

from tsforecast.data.row_sets import RowSet
from tsforecast.data.timeindex.calendars import is_possible_closure
from tsforecast.data.timeindex.frequency import Frequency
from tsforecast.data.timeindex.sessions import DAY, DST_SHIFTS, HOUR, WEEK, is_session_time

_HISTORY_LENGTH = 400  # rows; long enough to contain a half day or a date moved by a holiday
_MIN_ROW_COUNT = 4
_REGULAR_LENGTH = 5  # rows
_MAX_HOLIDAY_SHIFT = 4  # days
_MAX_JITTER = 5_000_000  # microseconds


def find_live_rows(times: np.ndarray, series_rows: RowSet, frequency: Frequency) -> np.ndarray:
    """Find the last rows that deviate from a schedule which the preceding rows follow.

    Args:
        times: The time of each row, sorted by series and time.
        series_rows: The row range of each series.
        frequency: The schedule.
    """
    has_history = series_rows.stops - series_rows.starts >= _MIN_ROW_COUNT
    starts, last = series_rows.starts[has_history], series_rows.stops[has_history] - 1
    if frequency.unit == "integer" or not len(last):
        return last[:0]
    if frequency.session_offsets:
        fits = [
            is_session_time(times[rows].view("int64"), frequency.session_offsets).any(axis=0)
            for rows in (last - 1, last)
        ]
        return last[fits[0] & ~fits[1]]
    live_rows = _find_by_time_of_day(times, starts, last, frequency)
    if frequency.nominal_step > DAY:
        live_rows = np.union1d(live_rows, _find_by_date(times, starts, last, frequency))
    if frequency.unit == "month":  # such as a year to date after yearly rows
        rows = last[:, None] - [2, 1, 0]
        is_off_schedule = frequency.is_in_unscheduled_month(
            times[rows - 1], times[rows]
        )  # [series, 3]
        live_rows = np.union1d(
            live_rows, last[(is_off_schedule == [False, False, True]).all(axis=1)]
        )
    return live_rows


def _find_by_time_of_day(
    times: np.ndarray, starts: np.ndarray, last: np.ndarray, frequency: Frequency
) -> np.ndarray:
    numbers = times.view("int64")
    period = DAY if frequency.unit == "month" or frequency.step % DAY == 0 else frequency.step
    differs = (numbers[last] - numbers[last - 1]) % period != 0
    starts, last = starts[differs], last[differs]
    distances = numbers[last, None] - numbers[_list_history_rows(starts, last)]  # [series, history]
    is_regular = np.ptp(distances[:, -_REGULAR_LENGTH:] % math.gcd(period, HOUR), axis=1) == 0
    tolerance = min(_MAX_JITTER, period // 100)
    has_precedent = np.any(
        [(distances + shift + tolerance) % period <= 2 * tolerance for shift in DST_SHIFTS],
        axis=(0, 2),
    )
    is_same_period = distances[:, -1] < period // 2
    return last[is_regular & (is_same_period | ~has_precedent)]


def _find_by_date(
    times: np.ndarray, starts: np.ndarray, last: np.ndarray, frequency: Frequency
) -> np.ndarray:
    latest = _compute_day_deviations(times[last[:, None] - [2, 1, 0]], frequency)
    differs = np.ptp(latest, axis=1) > 0
    starts, last = starts[differs], last[differs]
    if not len(last):
        return last
    history = _compute_day_deviations(times[_list_history_rows(starts, last)], frequency)
    median_deviation = np.median(history[:, -3 * _REGULAR_LENGTH :], axis=1)
    history = history - median_deviation[:, None]  # [series, history]
    deviations = (latest[differs, -1] - median_deviation).astype("int64")
    is_regular = (history[:, -3 * _REGULAR_LENGTH :] == 0).mean(axis=1) > 0.6
    is_same_period = frequency.count_missing_rows(times[last - 1], times[last]) < 0
    is_late_start = (deviations > 0) & (deviations <= _MAX_HOLIDAY_SHIFT)
    has_precedent = (history.min(axis=1) <= deviations) & (deviations <= history.max(axis=1))
    has_precedent &= np.abs(deviations) <= _MAX_HOLIDAY_SHIFT
    is_live = is_regular & (deviations != 0) & (is_same_period | ~(has_precedent | is_late_start))
    # Fiscal periods of 4 and 5 weeks alternate, so an interval that recurs is no deviation.
    intervals = np.diff(times[_list_history_rows(starts, last + 1)]).astype("int64")
    is_recurring = (intervals == intervals[:, -1:]).mean(axis=1) > 0.2
    is_live &= ~(is_recurring & (intervals % WEEK == 0).all(axis=1))
    for index in np.flatnonzero(is_live & ~is_same_period & (deviations < 0)):
        # A period's last session, or the end of February, may precede its scheduled date.
        day = times[last[index]].astype("datetime64[D]")
        skipped = day + np.arange(1, 1 - deviations[index]).astype("timedelta64[D]")
        if frequency.unit == "month":
            is_live[index] = not (pd.Timestamp(day).is_month_end or is_possible_closure(skipped))
        else:
            is_live[index] = not (np.is_busday(skipped[-1]) and is_possible_closure(skipped))
    return last[is_live]


def _compute_day_deviations(times: np.ndarray, frequency: Frequency) -> np.ndarray:
    """Days from the schedule, up to a constant per series. The result has the shape of `times`."""
    if frequency.unit == "month" and not frequency.day_rules:
        return (times.astype("datetime64[D]") - times.astype("datetime64[M]")).astype("int64")
    return frequency.compute_deviations(times.ravel()).reshape(times.shape) // DAY


def _list_history_rows(starts: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The rows before each of `last`, padded with the series' first: [series, history]."""
    length = min(_HISTORY_LENGTH, (last - starts).max(initial=1))
    return np.maximum(last[:, None] + np.arange(-length, 0), starts[:, None])
