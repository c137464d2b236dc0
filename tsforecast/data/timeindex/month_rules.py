"""Rules that select one date in each month, such as the 15th or the third Friday."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

# A day of the month and a pandas offset alias. The day is clipped to the month's last; day 0 is
# the last of the previous month. The alias, if any, selects its nth date on or after that day, or
# on or before it if n is negative: (15, "W-FRI") is the third Friday, (31, "-1B") the last weekday.
type MonthRule = tuple[int, str]

_ONE_DAY = np.timedelta64(1, "D")
_WEEKDAY_CODES = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
_MAX_BUSINESS_DAY_COUNT = 15


def compute_rule_dates(
    rules: Sequence[MonthRule], months: np.ndarray, holidays: np.ndarray | None = None
) -> np.ndarray:
    """Compute the dates [months, rules] that `rules` select in `months`, avoiding `holidays`."""
    month_starts = months.astype("datetime64[D]")
    month_ends = (months + np.timedelta64(1, "M")).astype("datetime64[D]") - _ONE_DAY
    columns = []
    roll: Literal["following", "preceding"]
    for day, alias in rules:
        dates = base = np.minimum(month_starts + (day - 1) * _ONE_DAY, month_ends)
        if alias:
            offset = to_offset(alias)
            direction = int(np.sign(offset.n))
            dates = (pd.DatetimeIndex(base - direction * _ONE_DAY) + offset).to_numpy(base.dtype)
        if holidays is not None and alias.endswith("B"):
            roll = "following" if direction > 0 else "preceding"
            dates = np.busday_offset(base, offset.n - direction, roll, holidays=holidays)
        elif holidays is not None and alias.endswith(_WEEKDAY_CODES[:5]):
            roll = "following" if alias.endswith("MON") else "preceding"  # within the same week
            dates = np.busday_offset(dates, 0, roll, holidays=holidays)
        columns.append(dates)
    return np.stack(columns, axis=1)


def build_schedule(
    rules: Sequence[MonthRule],
    times: np.ndarray,
    months_ahead: int = 0,
    holidays: np.ndarray | None = None,
) -> np.ndarray:
    """List all dates that the rules select, in ascending order.

    Args:
        rules: The rules that select dates in each month.
        times: The times that the schedule must cover, with a margin on both sides.
        months_ahead: The number of additional months after `times`.
        holidays: The dates that are not business days.
    """
    months = _list_surrounding_months(times, months_ahead)
    return np.sort(compute_rule_dates(rules, months, holidays), axis=None)


def find_nearest(schedule: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each of `values`, the index of the nearest element of the ascending `schedule`."""
    later = np.searchsorted(schedule, values).clip(1, len(schedule) - 1)
    return later - (values - schedule[later - 1] <= schedule[later] - values)


def fit_month_rules(days: np.ndarray, rule_count: int) -> tuple[MonthRule, ...]:
    """Greedily select `rule_count` rules that match the most `days`; ties go to simpler rules."""
    weekdays = pd.Series(pd.DatetimeIndex(days).day_of_week).value_counts(normalize=True)
    candidates = list(_generate_candidates(weekdays.index[weekdays > 0.4]))
    dates = compute_rule_dates(candidates, _list_surrounding_months(days))  # [months, candidates]
    distinct_days, weights = np.unique(days, return_counts=True)
    matches = np.stack([np.isin(distinct_days, column) for column in dates.T])  # [candidates, days]
    rules = []
    for _ in range(rule_count):
        best = (matches @ weights).argmax()
        rules.append(candidates[best])
        weights[matches[best]] = 0
    return tuple(sorted(set(rules)))


def _generate_candidates(weekdays: pd.Index) -> Iterator[MonthRule]:
    days = (31, *range(1, 31))
    codes = [_WEEKDAY_CODES[weekday] for weekday in weekdays]
    yield from ((day, "") for day in days)
    yield from ((1, "B"), (31, "-1B"))
    for code in codes:
        yield from ((day, f"W-{code}") for day in (1, 8, 15, 22))
        yield 31, f"-1W-{code}"
    yield from ((day, alias) for day in days for alias in ("B", "-1B"))
    for count in range(2, _MAX_BUSINESS_DAY_COUNT + 1):
        yield from ((1, f"{count}B"), (31, f"-{count}B"))
    for code in codes:  # such as the Saturday nearest to the month's end, in fiscal calendars
        yield from ((day, f"W-{code}") for day in range(-6, 25))


def _list_surrounding_months(times: np.ndarray, months_ahead: int = 0) -> np.ndarray:
    first, last = times.min().astype("datetime64[M]"), times.max().astype("datetime64[M]")
    return np.arange(first - np.timedelta64(1, "M"), last + np.timedelta64(months_ahead + 3, "M"))
