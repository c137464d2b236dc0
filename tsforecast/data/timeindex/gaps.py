"""Distinguish gaps (missing rows) from market closures."""

import hashlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tsforecast.data.table import Table
from tsforecast.data.timeindex.calendars import infer_calendar, match_calendar
from tsforecast.data.timeindex.frequency import Frequency
from tsforecast.data.timeindex.frequency_inference import RECENT_ROW_COUNT
from tsforecast.errors import UserError

_YEAR = np.timedelta64(365, "D")


class Gaps(NamedTuple):
    """The position and the size of each run of missing rows."""

    after: np.ndarray  # the table's row before each gap
    sizes: np.ndarray  # in rows


def with_calendars(
    frequency: Frequency,
    table: Table,
    calendar: str | None,
    is_trained: bool,
    indices: np.ndarray | None = None,
) -> Frequency:
    """Return `frequency` with a configured or inferred exchange calendar for each series.

    Args:
        frequency: The frequency of the series.
        table: The rows, sorted by series and time.
        calendar: The value of `data.calendar`.
        is_trained: Whether `frequency` is a trained model's, whose calendars short series keep.
        indices: The series to infer a calendar for; all by default.
    """
    names = table.series.categories
    if calendar in (None, "none") or not frequency.uses_calendars:
        return replace(frequency, calendars={})
    if calendar != "auto":
        return replace(frequency, calendars=dict.fromkeys(names, str(calendar)))
    calendars: dict[str, str] = {}
    inferred: dict[bytes, str | None] = {}  # by digest, as the series of a panel often share times
    deviations = frequency.compute_deviations(table.times) if frequency.unit == "month" else None
    for index in range(len(names)) if indices is None else indices:
        rows = slice(table.starts[index], table.starts[index + 1])
        times = table.times[rows]
        # A short series cannot identify a calendar, so it keeps the trained one. A long one is
        # inferred again, because another file with the same series id may have other holidays.
        is_short = times[-1] - times[0] < _YEAR or frequency.unit == "month"
        exchange = frequency.calendars.get(names[index]) if is_trained and is_short else None
        if exchange is None:
            key = hashlib.sha256(times.tobytes()).digest()
            if key not in inferred:
                inferred[key] = (
                    infer_calendar(times, frequency.weekmask)
                    if deviations is None
                    else _infer_monthly_calendar(times, deviations[rows])
                )
            exchange = inferred[key]
        if exchange:
            calendars[names[index]] = exchange
    return replace(frequency, calendars=calendars)


def _infer_monthly_calendar(times: np.ndarray, deviations: np.ndarray) -> str | None:
    """The exchange whose holidays explain the `deviations` of `times` from their schedule."""
    days = times[-RECENT_ROW_COUNT:].astype("datetime64[D]")
    deviations = deviations[-RECENT_ROW_COUNT:]
    moved_share = np.mean(deviations != 0)
    # Holidays move the dates of one rule in one direction.
    max_moved_share = 0.5 if deviations.min() < 0 < deviations.max() else 0.9
    if not 0 < moved_share <= max_moved_share:
        return None
    scheduled = (days - deviations.astype("timedelta64[us]")).astype(days.dtype)
    weekdays = np.union1d(days, scheduled)
    weekdays = weekdays[np.is_busday(weekdays)]
    return match_calendar(weekdays, np.isin(weekdays, days))


def find_gaps(table: Table, frequency: Frequency) -> Gaps:
    """Find the missing rows of `table`. Raise a UserError if its rows do not fit `frequency`."""
    same_series = table.same_series()
    rows = np.flatnonzero(same_series & frequency.find_irregular_steps(table.times))
    before, after = table.times[rows], table.times[rows + 1]
    missing = frequency.count_missing_rows(before, after)
    if (missing < 0).any() or (missing > 0).sum() > same_series.sum() / 2:
        row = rows[(missing < 0).argmax() if (missing < 0).any() else (missing > 0).argmax()]
        raise UserError(
            f"Rows should come {frequency}, but {table.describe_row(row)} is followed by "
            f"{table.describe_row(row + 1)}. Resample the data to one regular frequency."
        )
    for exchange, is_member in frequency.group_by_exchange(table.series.categories).items():
        is_exchange_row = is_member[table.series.codes[rows]]
        missing[is_exchange_row] = frequency.count_missing_session_rows(
            before[is_exchange_row], after[is_exchange_row], exchange
        )
    return Gaps(rows[missing > 0], missing[missing > 0])
