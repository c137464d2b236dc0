"""The as-of join of one side table: when each value is available, and which rows see it.

Times are int64 ticks here: microseconds for dates, or else steps.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from tsforecast.data.io.raw_table import SERIES, RawTable
from tsforecast.data.side_tables.periods import (
    DAY,
    Period,
    count_months,
    find_update_period,
    infer_period,
    is_dated_by_month_start,
)
from tsforecast.data.spec import SideTable, StoredSideTable
from tsforecast.data.timeindex.parsing import format_time
from tsforecast.errors import UserError

# A series with fewer values takes the period of the longest series.
_MIN_VALUES_FOR_PERIOD = 4
_MIN_UPDATES = 3


@dataclass(frozen=True, eq=False)
class Timeline:
    """A table's series and times. All arrays are [rows]."""

    series: pd.Categorical
    times: np.ndarray
    utc_offsets: np.ndarray  # local time minus `times`; 0 where unknown
    has_dates: bool
    date_offsets: np.ndarray | None = None  # the UTC offsets of dates such as 00:00-08:00

    @classmethod
    def from_raw_table(cls, raw_table: RawTable) -> "Timeline":
        """Create the timeline of `raw_table`."""
        times = raw_table.times.astype(np.int64, copy=False)
        offsets = np.broadcast_to(np.int64(0), times.shape)
        if raw_table.utc_offsets is not None:
            offsets = raw_table.utc_offsets.astype("timedelta64[us]").astype(np.int64)
        return cls(raw_table.series, times, offsets, raw_table.times.dtype.kind == "M")

    def select(self, rows: np.ndarray) -> "Timeline":
        """Return the timeline of the given `rows`."""
        return replace(
            self,
            series=self.series[rows],
            times=self.times[rows],
            utc_offsets=self.utc_offsets[rows],
            date_offsets=None if self.date_offsets is None else self.date_offsets[rows],
        )

    @cached_property
    def local_times(self) -> np.ndarray:
        """The local times. Dates are not shifted: a bar at midnight UTC belongs to that date."""
        return self.times if self.is_date_only else self.times + self.utc_offsets

    @cached_property
    def is_date_only(self) -> bool:
        """Whether no row has a time of day, except perhaps each series' live last row."""
        if not self.has_dates:
            return False
        has_clock = self.times % DAY != 0
        if not has_clock.any():
            # A close at 16:00-08:00 is at midnight in UTC by coincidence.
            return not (self.utc_offsets[0] < 0 and np.ptp(self.utc_offsets) == 0)
        if has_clock.mean() > 1 / 3:
            return False
        last_times = pd.Series(self.times).groupby(self.series.codes).transform("max").to_numpy()
        return bool((self.times == last_times)[has_clock].all())

    @property
    def resolution(self) -> int:
        """The ticks that one timestamp stands for."""
        return DAY if self.is_date_only else 1


class _Waits(NamedTuple):
    """From each value's timestamp to the last timestamp of its period. Arrays are [rows]."""

    applied: np.ndarray
    possible: np.ndarray  # if ambiguous timestamps are period starts
    periods: set[Period]


class SideJoin:
    """Joins the columns of a side table to the data's rows.

    Args:
        data: The timeline of the main table.
        table: The timeline of the side table, sorted by series and time.
        side: The join's settings.
        has_bars: Whether the side table has `open` and `close` columns.
    """

    def __init__(self, data: Timeline, table: Timeline, side: SideTable, has_bars: bool) -> None:
        self.data, self.table, self.side, self.has_bars = data, table, side, has_bars
        self.findings: list[str] = []
        self.delay = _parse_duration(side.delay, "delay", data.has_dates)
        self.cutoff = _parse_cutoff(side.cutoff) if data.is_date_only else 0
        is_same_series = np.diff(table.series.codes) == 0
        gaps = np.diff(table.times)[is_same_series]
        self.spacing = np.median(gaps) if len(gaps) else 0
        bounds = [0, *np.flatnonzero(~is_same_series) + 1, len(table.times)]
        self.series_rows = [slice(*pair) for pair in pairwise(bounds)]
        self.row_times, self.value_times = self._align_clocks()

    def _align_clocks(self) -> tuple[np.ndarray, np.ndarray]:
        """The data's and the table's times, such that a row sees the values up to its own.

        Where a date or `cutoff` could be local or in UTC, the reading that shows less applies.
        """
        data, table = self.data, self.table
        if data.is_date_only:
            positive_offsets = 0 if table.is_date_only else np.maximum(table.utc_offsets, 0)
            return data.times // DAY * DAY + self.cutoff, table.times + positive_offsets
        if not table.is_date_only:
            return data.times, table.times
        day_ends = (table.times // DAY + 1) * DAY
        if table.date_offsets is not None and table.date_offsets.any():
            return data.times, day_ends - np.minimum(table.date_offsets, 0)
        return data.times + np.minimum(data.utc_offsets, 0), day_ends

    @cached_property
    def _rows(self) -> pd.DataFrame:
        rows = pd.DataFrame({"time": self.row_times})
        if list(self.table.series.categories) != [SERIES]:
            names = self.table.series.categories.astype(str)
            codes = names.get_indexer(self.data.series.categories.astype(str))
            rows["series"] = codes[self.data.series.codes].astype(np.int64)
        return rows.sort_values("time")

    @cached_property
    def _data_period(self) -> Period | None:
        return infer_period(np.sort(pd.unique(self.data.local_times)), self.data.has_dates)

    def join_column(self, name: str, values: np.ndarray) -> np.ndarray:
        """Join column `name`: `values` [table rows] -> [data rows]; NaN if unpublished or stale."""
        waits = self._compute_waits(values)
        available = self.value_times + waits.applied
        if waits.applied.any():  # a live row must not overtake the period that it is in
            available = pd.Series(available).groupby(self.table.series.codes).cummax().to_numpy()
        candidates = pd.DataFrame({"time": available + self.delay, "row": np.arange(len(values))})
        rows, by = self._rows, "series" if "series" in self._rows else None
        if by:
            candidates[by] = self.table.series.codes.astype(np.int64)
        if self._shares_periods(waits.periods):
            if self.side.dated_by == "period_start":
                rows = self._move_to_period_ends(rows)
            elif waits.applied.any():
                self.findings.append(
                    f"Each row gets '{name}' of an earlier period. If a row of the data covers the "
                    "period that starts at its date, set dated_by: period_start in data.side to "
                    "join that period's value."
                )
        candidates = candidates[~np.isnan(values)].sort_values("time", kind="stable")
        max_age = self._get_max_age(waits.periods)
        matches = pd.merge_asof(rows, candidates, on="time", by=by, tolerance=max_age)
        sources = np.empty(len(rows), np.int64)  # [data rows]: the table's row, or -1
        sources[rows.index] = matches["row"].fillna(-1).to_numpy(np.int64)
        if (waits.possible > waits.applied).any():
            self._validate_not_early(name, sources, waits.possible)
        return np.where(sources >= 0, values[sources], np.nan)

    def _compute_waits(self, values: np.ndarray) -> _Waits:
        table, dated_by = self.table, self.side.dated_by
        applied, possible = np.zeros((2, len(values)), np.int64)
        waits = _Waits(applied, possible, set())
        has_value = ~np.isnan(values)
        if dated_by == "instant" or not has_value.any():
            return waits
        longest = max(self.series_rows, key=lambda rows: has_value[rows].sum())
        default_period = self._infer_period(table.local_times[longest], has_value[longest])
        if default_period is None and dated_by == "period_start":
            raise UserError(
                "dated_by is period_start, but a single row does not show the length of its "
                "period. Add the rows before it."
            )
        for rows in self.series_rows:
            times, is_given = table.local_times[rows], has_value[rows]
            period = default_period
            if rows != longest and is_given.sum() >= _MIN_VALUES_FOR_PERIOD:
                period = self._infer_period(times, is_given)
            if period and dated_by != "period_end" and is_given.any():
                given = np.flatnonzero(is_given) + rows.start
                starts = table.local_times[given]
                is_certain = dated_by == "period_start"
                if not is_certain and self._is_dated_by_month_start(period, starts):
                    month_count = max(period.length, count_months(self.spacing))
                    period, is_certain = replace(period, length=month_count), True
                if is_certain or period.is_ambiguous:
                    self._add_wait(waits, given, period, period.compute_ends(starts), is_certain)
            min_update_count = 1 if dated_by else _MIN_UPDATES
            if table.has_dates and (
                slower := find_update_period(times, values[rows], min_update_count)
            ):
                self._add_wait(waits, rows, *slower, is_certain=dated_by is not None)
        return waits

    def _infer_period(self, times: np.ndarray, is_given: np.ndarray) -> Period | None:
        has_dates = self.table.has_dates
        return infer_period(times[is_given], has_dates) or infer_period(times, has_dates)

    def _is_dated_by_month_start(self, period: Period, times: np.ndarray) -> bool:
        return self.table.is_date_only and period.unit == "month" and is_dated_by_month_start(times)

    def _add_wait(
        self,
        waits: _Waits,
        rows: slice | np.ndarray,
        period: Period,
        ends: np.ndarray,
        is_certain: bool,
    ) -> None:
        table = self.table
        if period.ticks <= table.resolution or not (is_certain or self._may_outlast_row(period)):
            return
        wait = ends - table.local_times[rows] - table.resolution
        target = waits.applied if is_certain else waits.possible
        current_wait: np.ndarray = target[rows]
        longest_wait = np.maximum(current_wait, wait)
        target[rows] = longest_wait
        if is_certain:
            waits.periods.add(period)

    def _may_outlast_row(self, period: Period) -> bool:
        """Whether a value that starts a `period` could reach past the row that first sees it."""
        if period == self._data_period:  # the same dates are taken to mean the same
            return False
        if self.data.has_dates and period.ticks <= DAY:
            if self.data.is_date_only:
                return self._has_bars_at_cutoff and period.ticks < DAY
            return self._data_period is None or self._data_period.ticks < period.ticks
        return True

    @property
    def _has_bars_at_cutoff(self) -> bool:
        return self.has_bars and self.cutoff > 0 and self.spacing < DAY

    def _shares_periods(self, periods: set[Period]) -> bool:
        """Whether the data's rows are dated by the starts of the same periods as the values."""
        if len(periods) != 1 or periods != {self._data_period}:
            return False
        (period,) = periods
        is_bar = period.unit == "tick" and (period.length < DAY or not self.data.has_dates)
        # Not Sundays or other days, by which the data may date the end of its periods.
        return self.data.resolution == self.table.resolution and (
            period.is_calendar_aligned or is_bar
        )

    def _move_to_period_ends(self, rows: pd.DataFrame) -> pd.DataFrame:
        assert self._data_period is not None
        starts = self.data.local_times[rows.index]
        waits = self._data_period.compute_ends(starts) - starts - self.data.resolution
        return rows.assign(time=rows["time"] + waits).sort_values("time")

    def _get_max_age(self, periods: set[Period]) -> int:
        if self.side.max_age is not None:
            return _parse_duration(self.side.max_age, "max_age", self.data.has_dates)
        lengths = [period.ticks for period in periods] if self.side.dated_by else []
        return int(max(3 * max([self.spacing, *lengths]), 5 * DAY * self.data.has_dates))

    def _validate_not_early(self, name: str, sources: np.ndarray, waits: np.ndarray) -> None:
        """Reject a join in which a row would see a value whose period may still be running."""
        row_times = self.row_times
        if self.data.is_date_only and not (self.table.is_date_only or self._has_bars_at_cutoff):
            row_times = row_times - self.cutoff + DAY - 1
        is_early = (sources >= 0) & (row_times < (self.value_times + waits)[sources])
        if not is_early.any():
            return
        row = is_early.argmax()
        start = self.table.local_times[sources[row]]
        end = start + waits[sources[row]] + (0 if self.table.is_date_only else self.data.has_dates)
        cause = (
            f"The value of '{name}' at {self._format_time(start)} may cover the period up to "
            f"{self._format_time(end)}, but with delay={self.side.delay} the row of "
            f"{self._format_time(self.data.local_times[row])} sees it."
        )
        if isinstance(self.side, StoredSideTable):
            self.findings.append(
                f"{cause} It is joined as in training. If it does cover that period, the model "
                "learned from a leak: set dated_by: period_start in data.side, and fit again."
            )
            return
        raise UserError(
            f"{cause} Set dated_by in its data.side entry: period_start if a value covers the "
            "period that starts at its timestamp, period_end if the period ends there, or instant "
            "if the value was observed or published then."
        )

    def _format_time(self, ticks: np.integer) -> str:
        return format_time(ticks.astype("datetime64[us]") if self.data.has_dates else ticks)


def _parse_cutoff(cutoff: str) -> int:
    ticks = _parse_duration(cutoff, "cutoff", has_dates=True)
    if ticks > DAY:
        raise UserError(f"cutoff is '{cutoff}'. Write a time of day, from 0h to 24h.")
    return min(ticks, DAY - 1)  # midnight dates the next day's value


def _parse_duration(value: int | str, key: str, has_dates: bool) -> int:
    """Convert `value` to ticks. A plain number counts days, or steps."""
    with suppress(ValueError):
        if has_dates:
            span = pd.Timedelta(f"{value}D" if str(value).isdigit() else value)
            ticks = int(span // pd.Timedelta(microseconds=1))
        else:
            ticks = int(value)
        if ticks >= 0 and (isinstance(value, str) or value >= 0):
            return ticks
    raise UserError(f"{key} is '{value}'. Write a number of days or steps, or a span like 16h.")
