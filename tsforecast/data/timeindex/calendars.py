"""Infer the exchange calendar of a series, and load its holidays."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from tsforecast.errors import UserError, format_suggestion

# The larger exchanges; any other can be named in data.calendar. A calendar takes up to seconds to
# load, so each lists its fixed holidays (MM-DD): a row on one excludes it without loading.
CANDIDATE_EXCHANGES = {
    "XNYS": "01-01 07-04 12-25",
    "XLON": "01-01 12-25 12-26",
    "XETR": "05-01 12-24 12-26 12-31",
    "XTKS": "01-02 01-03 05-03 11-03",
    "XPAR": "01-01 05-01 12-25 12-26",
    "XHKG": "05-01 07-01 10-01 12-25",
    "XSHG": "05-01 10-01 10-02 10-03",
    "XTSE": "01-01 07-01 12-25 12-26",
    "XASX": "01-26 04-25 12-25 12-26",
    "XBOM": "01-26 08-15 10-02",
    "XKRX": "03-01 05-05 08-15 10-03",
    "XSWX": "01-02 05-01 08-01 12-24",
    "XSTO": "01-06 05-01 12-24 12-31",
    "XMAD": "01-01 05-01 12-25 12-26",
    "XMIL": "05-01 08-15 12-24 12-31",
    "BVMF": "04-21 09-07 10-12 11-15",
}
_INFERENCE_SPAN = np.timedelta64(3 * 365, "D")
_MIN_AGREEMENT, _SUFFICIENT_AGREEMENT = 0.75, 0.95
# A calendar's default holiday list has the recurring holidays only from this date on.
_DEFAULT_START = np.datetime64("1970-01-01")
_EARLIEST_START = pd.Timestamp("1885-01-01")


def infer_calendar(times: np.ndarray, weekmask: list[bool]) -> str | None:
    """Infer the exchange whose holidays match the `weekmask` days absent from recent `times`."""
    days = np.unique(times.astype("datetime64[D]"))
    span = np.arange(max(days[0], days[-1] - _INFERENCE_SPAN), days[-1])
    weekdays = span[np.is_busday(span, weekmask)]
    return match_calendar(weekdays, np.isin(weekdays, days))


def match_calendar(weekdays: np.ndarray, has_row: np.ndarray) -> str | None:
    """Return the exchange whose holidays best match the sorted `weekdays` with false `has_row`."""
    if has_row.all():
        return None
    dates = np.array([day[5:] for day in np.datetime_as_string(weekdays)])
    best, best_agreement = None, _MIN_AGREEMENT
    for name, closed_dates in CANDIDATE_EXCHANGES.items():
        is_fixed_holiday = np.isin(dates, closed_dates.split())
        # Always try XNYS: it loads quickly, and has half a year without a fixed holiday.
        if has_row[is_fixed_holiday].any() or not (is_fixed_holiday.any() or name == "XNYS"):
            continue
        is_holiday = np.isin(weekdays, get_holidays(name, weekdays[0]))
        if not is_holiday.any() or has_row[is_holiday].mean() > 0.1:
            continue
        agreement = (is_holiday & ~has_row).sum() / (is_holiday | ~has_row).sum()
        if agreement > best_agreement:
            best, best_agreement = name, agreement
        if agreement > _SUFFICIENT_AGREEMENT:
            break
    return best


def is_possible_closure(days: np.ndarray) -> bool:
    """Whether all `days` are on a weekend, a large exchange's fixed holiday or an NYSE holiday."""
    fixed_dates = " ".join(CANDIDATE_EXCHANGES.values()).split()
    weekdays = days[np.is_busday(days)]
    movable = [day for day in weekdays if str(day)[5:] not in fixed_dates]
    if len(movable) != 1:
        return not movable
    return movable[0] in get_holidays("XNYS", movable[0])


def get_holidays(name: str, start: np.datetime64) -> np.ndarray:
    """Return the non-weekend closures of the exchange `name`, complete from `start` on."""
    return _load_all_holidays(name) if start < _DEFAULT_START else _load_default_holidays(name)


def has_holiday_records(name: str, days: np.ndarray) -> np.ndarray:
    """Return whether each of `days` is within the bounds of the calendar `name`."""
    calendar = _load_calendar(name)
    first, last = calendar.bound_min() or _EARLIEST_START, calendar.bound_max() or pd.Timestamp.max
    return (days >= np.datetime64(first.date())) & (days <= np.datetime64(last.date()))


@cache
def _load_default_holidays(name: str) -> np.ndarray:
    return np.array(_load_calendar(name).day.holidays, "datetime64[D]")


@cache
def _load_all_holidays(name: str) -> np.ndarray:
    start = _load_calendar(name).bound_min() or _EARLIEST_START
    if start >= _DEFAULT_START:
        return _load_default_holidays(name)
    early = _load_calendar(name, start=start, end=pd.Timestamp(_DEFAULT_START))
    days = np.arange(start.date(), _DEFAULT_START, dtype="datetime64[D]")
    closed_days = np.setdiff1d(days[np.is_busday(days)], early.sessions.to_numpy(days.dtype))
    return np.union1d(closed_days, _load_default_holidays(name))


@cache
def _load_calendar(name: str, **bounds: pd.Timestamp) -> Any:
    import exchange_calendars  # slow to import

    names = exchange_calendars.get_calendar_names()
    if name not in names:
        raise UserError(
            f"data.calendar is '{name}'.{format_suggestion(name.upper(), names)} Choose auto, "
            "none, or an exchange's code such as XNYS."
        )
    return exchange_calendars.get_calendar(name, **bounds)
