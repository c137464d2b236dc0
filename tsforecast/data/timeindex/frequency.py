"""The frequency of rows: count missing timestamps, and compute future ones."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from tsforecast.data.timeindex import sessions
from tsforecast.data.timeindex.calendars import get_holidays, has_holiday_records
from tsforecast.data.timeindex.month_rules import (
    MonthRule,
    build_schedule,
    compute_rule_dates,
    find_nearest,
)
from tsforecast.data.timeindex.sessions import DAY, HOUR, WEEK, WEEKDAYS
from tsforecast.errors import format_list

MEAN_MONTH = 2_629_746_000_000  # microseconds
ANCHOR_RULES: dict[str, MonthRule] = {
    "first day": (1, ""),
    "last day": (31, ""),
    "first weekday": (1, "B"),
    "last weekday": (31, "-1B"),
}
_ONE_DAY = np.timedelta64(1, "D")
_MAX_CLOSURE = 11 * DAY  # a national holiday week between two weekends


@dataclass(frozen=True)
class Frequency:
    """A grid of ticks, one per possible row.

    Attributes:
        unit: What `step` counts: integer steps, microseconds or months.
        step: The distance between two ticks.
        phase: The position of tick 0, in `unit`.
        open_slots: For a market that closes, the ticks of a week on which it is open.
        calendars: The exchange calendar code by series id, for the series that have one.
        anchor: For months, the day that dates them: a key of ANCHOR_RULES. Without it and without
            `month_rules`, each series keeps its day of the month.
        month_rules: For months that no `anchor` describes, one rule per row of a month.
        session_offsets: For intraday rows that are off the grid, their offsets from the start of
            the week in microseconds. `step` is then only their most common distance.
    """

    unit: Literal["integer", "time", "month"]
    step: int
    phase: int
    open_slots: tuple[int, ...] = ()
    calendars: dict[str, str] = field(default_factory=dict)
    anchor: str | None = None
    month_rules: tuple[MonthRule, ...] = ()
    session_offsets: tuple[int, ...] = ()

    def __str__(self) -> str:
        if len(self.month_rules) > 1:
            return f"{len(self.month_rules)} times a month"
        if self.session_offsets:
            return f"{self.season} times a day" + self._describe_exchanges()
        if self.unit != "time":
            return f"every {self.step} {'month' if self.unit == 'month' else 'step'}(s)"
        interval = pd.tseries.frequencies.to_offset(pd.Timedelta(microseconds=self.step)).freqstr
        name = {DAY: "daily", WEEK: "weekly", HOUR: "hourly"}.get(self.step)
        closures = self._describe_exchanges() or " with closures"
        return (name or f"every {interval}") + (closures if self.open_slots else "")

    def _describe_exchanges(self) -> str:
        exchanges = format_list(sorted(set(self.calendars.values())))
        return f" in sessions of {exchanges}" if exchanges else ""

    @property
    def is_intraday(self) -> bool:
        """Whether rows are less than a day apart."""
        return self.unit == "time" and self.step < DAY

    @property
    def is_daily(self) -> bool:
        """Whether rows are one day apart."""
        return self.unit == "time" and self.step == DAY

    @property
    def weekmask(self) -> list[bool]:
        """From Monday on, whether each day has open slots; all false if the market never closes."""
        offsets = self.session_offsets or [self.phase + s * self.step for s in self.open_slots]
        weekdays = {(offset // DAY + 3) % 7 for offset in offsets}  # day 0 was a Thursday
        return [weekday in weekdays for weekday in range(7)]

    @property
    def skips_weekends(self) -> bool:
        """Whether the schedule has open slots, but none on Saturday or Sunday."""
        return any(self.weekmask) and not any(self.weekmask[5:])

    @property
    def uses_calendars(self) -> bool:
        """Whether an exchange's holidays can remove or move scheduled rows."""
        return self.skips_weekends or any(alias for _, alias in self.day_rules)

    @property
    def day_rules(self) -> tuple[MonthRule, ...]:
        """The rules that date monthly rows; empty if each series keeps its day of the month."""
        return (ANCHOR_RULES[self.anchor],) if self.anchor else self.month_rules

    @property
    def nominal_step(self) -> float:
        """The typical distance between two rows, in microseconds or integer steps."""
        if self.unit == "month":
            return self.step * MEAN_MONTH / max(1, len(self.month_rules))
        return self.step

    @property
    def season(self) -> int | None:
        """The rows in a day of intraday data, a week of daily data, or else a year."""
        if self.unit == "integer":
            return None
        if self.unit == "month":
            return max(1, 12 // self.step) * max(1, len(self.month_rules))
        if self.session_offsets:
            return len({offset % DAY for offset in self.session_offsets})
        rows_per_week = len(self.open_slots) or WEEK // self.step
        if self.is_intraday:
            return len(
                {slot % (DAY // self.step) for slot in self.open_slots or range(rows_per_week)}
            )
        return rows_per_week if self.step == DAY else max(1, round(52 * WEEK / self.step))

    def group_by_exchange(self, series: pd.Index) -> dict[str, np.ndarray]:
        """Map each exchange to a mask of the `series` ids that use its calendar."""
        codes = np.array(
            [self.calendars.get(name, "") for name in series] if self.calendars else []
        )
        return {str(exchange): codes == exchange for exchange in np.unique(codes) if exchange}

    def find_irregular_steps(self, times: np.ndarray) -> np.ndarray:
        """Mask the consecutive pairs of `times` that may not be exactly one step apart."""
        if self.unit == "month" or self.session_offsets:
            return np.ones(len(times) - 1, bool)
        return np.diff(times.view("int64")) != self.step

    def count_missing_rows(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Count the rows missing between `before` and `after`; -1 where both are on one tick."""
        start, end = before.view("int64"), after.view("int64")
        if len(self.month_rules) == 1:  # by distance, as the series of a panel may differ in day
            return np.rint((end - start) / self.nominal_step).astype("int64") - 1
        if self.month_rules and len(before):
            schedule = build_schedule(self.month_rules, np.append(before, after))
            return (
                find_nearest(schedule, _truncate_to_days(after))
                - find_nearest(schedule, _truncate_to_days(before))
                - 1
            )
        if self.session_offsets:
            missing = sessions.count_missing_slots(start, end, self.session_offsets)
            is_closure = (_truncate_to_days(after) > _truncate_to_days(before)) & (
                end - start <= _MAX_CLOSURE
            )
            return np.where(is_closure, 0, missing)
        first, last = self.compute_ticks(before), self.compute_ticks(after)
        if self.is_intraday and self.step == 2 * HOUR:  # a clock change is half a step
            first = np.where(np.abs(end - start - self.step) == HOUR, last - 1, first)
        if not self.open_slots:
            return last - first - 1
        missing = self._count_open_ticks(last - 1) - self._count_open_ticks(first)
        is_closure = (_truncate_to_days(after) > _truncate_to_days(before)) & (
            (last - first) * self.step <= _MAX_CLOSURE
        )
        return np.where(last == first, -1, np.where(is_closure, 0, missing))

    def count_missing_session_rows(
        self, before: np.ndarray, after: np.ndarray, exchange: str
    ) -> np.ndarray:
        """Like `count_missing_rows`, but only the exchange's holidays are closures.

        Args:
            before: The earlier time of each pair.
            after: The later time of each pair.
            exchange: The exchange's calendar code, such as XNYS.
        """
        missing = self.count_missing_rows(before, after)
        if self.unit == "month" or not len(before):
            return missing
        first, last = _truncate_to_days(before), _truncate_to_days(after)
        holidays = get_holidays(exchange, first.min())
        skipped = np.busday_count(first + _ONE_DAY, last, self.weekmask, holidays).clip(0)
        rows_per_day = (self.season or 1) if self.is_intraday else 1
        is_recorded = has_holiday_records(exchange, first) & has_holiday_records(exchange, last)
        return np.where((last > first) & is_recorded, skipped * rows_per_day, missing)

    def compute_next_session_times(self, last: np.ndarray, count: int, exchange: str) -> np.ndarray:
        """Like `compute_next_times`, but skip the exchange's holidays.

        Args:
            last: The last time of each series.
            count: The number of times per series.
            exchange: The exchange's calendar code, such as XNYS.
        """
        holidays = get_holidays(exchange, last.min())
        if self.unit == "month":
            return self._compute_following_months(last, count, holidays)
        extra_count = 20 * (self.season or 1)  # more than any run of holidays
        distinct, inverse_indices = np.unique(last, return_inverse=True)
        times = self.compute_next_times(distinct, 2 * count + extra_count)
        is_holiday = np.isin(_truncate_to_days(times), holidays)
        kept_indices = is_holiday.argsort(axis=1, kind="stable")[:, :count]
        return np.take_along_axis(times, kept_indices, axis=1)[inverse_indices]

    def compute_next_times(self, last: np.ndarray, count: int) -> np.ndarray:
        """Compute the `count` times after each of `last`: [len(last), count]."""
        if not len(last):
            return np.empty((0, count), last.dtype)
        if self.unit == "month":
            return self._compute_following_months(last, count)
        start = last.astype("int64")
        if self.session_offsets:
            return sessions.compute_next_slots(start, count, self.session_offsets).astype(
                last.dtype
            )
        step_counts, ticks = np.arange(1, count + 1), self.compute_ticks(last)
        if self.open_slots:
            next_ticks = sessions.compute_next_slots(
                ticks, count, self.open_slots, WEEK // self.step
            )
            step_counts = next_ticks - ticks[:, None]
        if self.unit == "time" and self.step > DAY:  # a holiday may have moved the last row
            start = start - self.compute_deviations(last)
        return (start[:, None] + step_counts * self.step).astype(last.dtype)

    def compute_deviations(self, times: np.ndarray, exchange: str | None = None) -> np.ndarray:
        """Compute each time minus the nearest scheduled time, in whole days' microseconds.

        Only for rows that are rarer than daily, and for months only if there are `day_rules`.

        Args:
            times: The times to compare with the schedule.
            exchange: The exchange whose holidays move monthly dates, if any.
        """
        if self.unit == "month":
            holidays = get_holidays(exchange, times.min()) if exchange else None
            schedule = build_schedule(self.day_rules, times, holidays=holidays)
            days = _truncate_to_days(times)
            return (days - schedule[find_nearest(schedule, days)]).astype("int64") * DAY
        deviations = times.view("int64") - (self.compute_ticks(times) * self.step + self.phase)
        # A time of day that differs from the phase, as after a clock change, is not a deviation.
        return deviations if self.step % DAY else (deviations + DAY // 2) // DAY * DAY

    def is_in_unscheduled_month(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Mask where the months from `before` to `after` are not a multiple of `step`."""
        return np.rint((after - before).astype("int64") / MEAN_MONTH) % self.step != 0

    def compute_ticks(self, times: np.ndarray) -> np.ndarray:
        """Return the index of the nearest tick for each of `times`."""
        numbers = (times.astype("datetime64[M]") if self.unit == "month" else times).view("int64")
        # The nearest tick, so that a clock change does not move a daily row to another day.
        ticks = (numbers - self.phase + self.step // 2) // self.step
        weekday = (self.phase // DAY + 3) % 7
        if self.unit == "time" and self.step == WEEK and weekday in (0, 4):
            # Holidays can move a week's first or last session by four days within that week.
            calendar_weeks = (numbers // DAY - self.phase // DAY + weekday) // 7
            return np.where(np.is_busday(_truncate_to_days(times)), calendar_weeks, ticks)
        return ticks

    def on_weekdays(self, times: np.ndarray) -> Self:
        """Restrict a daily frequency to weekdays, unless one of `times` is on a weekend.

        This is for daily data with too few rows to infer `open_slots`.
        """
        has_no_closures = self.is_daily and not self.open_slots
        if has_no_closures and np.is_busday(_truncate_to_days(times)).all():
            return replace(self, open_slots=WEEKDAYS)
        return self

    def _compute_following_months(
        self, last: np.ndarray, count: int, holidays: np.ndarray | None = None
    ) -> np.ndarray:
        distances = self.step * np.arange(1, count + 1)
        if not self.day_rules:
            later = [pd.DatetimeIndex(last) + pd.DateOffset(months=int(k)) for k in distances]
            return np.stack(later, axis=1).astype(last.dtype)
        schedule = build_schedule(self.day_rules, last, self.step * count, holidays)
        if self.anchor:  # any day of a month represents that month
            months = last.astype("datetime64[M]")
            current = find_nearest(schedule, compute_rule_dates(self.day_rules, months)[:, 0])
        else:
            current = find_nearest(schedule, _truncate_to_days(last))
        return schedule[current[:, None] + distances] + (last - _truncate_to_days(last))[:, None]

    def _count_open_ticks(self, ticks: np.ndarray) -> np.ndarray:
        """How many open ticks there are up to and including each tick."""
        return sessions.count_slots_until(ticks, self.open_slots, WEEK // self.step)


def _truncate_to_days(times: np.ndarray) -> np.ndarray:
    return times.astype("datetime64[D]")
