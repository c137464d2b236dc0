"""Check a frequency against each series' last timestamps, and compute the forecast times."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tsforecast.data.row_sets import RowSet
from tsforecast.data.table import Table
from tsforecast.data.timeindex.frequency import Frequency
from tsforecast.data.timeindex.frequency_inference import (
    RECENT_ROW_COUNT,
    RECENT_SESSION_SPAN,
    find_mispredictions,
    infer_frequency,
)
from tsforecast.data.timeindex.gaps import with_calendars
from tsforecast.data.timeindex.parsing import format_time
from tsforecast.data.timeindex.sessions import DAY, DST_SHIFTS, is_session_time
from tsforecast.errors import UserError, format_list

_MIN_CHECKED_PAIRS = 40  # per series
_MAX_TOTAL_PAIRS = 300_000
_MAX_OFF_SCHEDULE_SHARE = 1 / 3  # holidays move some dates
_MAX_OFF_SCHEDULE_RUN = 3  # rows at the end of a series
_SHORT_ROW_COUNT = 8
_MAX_FAILED_REFITS = 4

type FrequencyGroups = list[tuple[Frequency, np.ndarray]]  # each with the indices of its series


@dataclass(frozen=True)
class _FrequencyCheck:
    """How well a frequency reproduces the last timestamps of some series. Arrays are [series]."""

    pair_counts: np.ndarray
    error_counts: np.ndarray  # timestamps that are not the next scheduled one, for any reason
    is_violated: np.ndarray  # too many timestamps that no gap or holiday explains


def assign_frequencies(
    table: Table, frequency: Frequency, calendar: str | None, validate: bool = True
) -> FrequencyGroups:
    """Group the series by the frequency that continues them.

    A series keeps `frequency` unless a variant of it reproduces its last timestamps far better,
    as when its weekday, day of the month or session hours differ from the others' or the model's.

    Args:
        table: The rows, sorted by series and time.
        frequency: The frequency of the whole table, or of the trained model.
        calendar: The value of `data.calendar`.
        validate: Raise a UserError for a series that no frequency continues.
    """
    indices = np.arange(len(table.series.categories))
    check = _check_frequency(table, indices, frequency)
    is_assigned = np.zeros(len(indices), bool)
    is_pending = check.is_violated | (check.error_counts >= 2)
    groups, failure_count = [], 0
    for index in np.lexsort((-check.error_counts, ~check.is_violated))[: is_pending.sum()]:
        if is_assigned[index]:
            continue
        for variant in _infer_variants(table, index, frequency, check.is_violated[index]):
            pending = np.flatnonzero(is_pending & ~is_assigned)
            variant = with_calendars(variant, table, calendar, False, pending[pending == index])
            is_better = _is_better(table, pending, variant, check)
            if is_better[pending == index].all():
                is_assigned[pending[is_better]] = True
                variant = with_calendars(variant, table, calendar, False, pending[is_better])
                groups.append((variant, pending[is_better]))
                break
        else:
            if validate and check.is_violated[index]:
                raise _build_error(table, index, frequency)
            failure_count += 1
            if failure_count >= _MAX_FAILED_REFITS and not check.is_violated[index]:
                break
    remaining = np.flatnonzero(~is_assigned)
    if validate:
        _validate_gaps_are_irregular(table, remaining, frequency, check)
    return [(frequency, remaining), *groups]


def compute_forecast_times(
    last: np.ndarray, names: pd.Index, groups: FrequencyGroups, horizon: int
) -> np.ndarray:
    """Compute the times [series, horizon] after the end of each series.

    Args:
        last: The last time of each series.
        names: The series ids.
        groups: The result of `assign_frequencies`.
        horizon: The number of times per series.
    """
    times = np.empty((len(last), horizon), last.dtype)
    for frequency, indices in groups:
        times[indices] = frequency.compute_next_times(last[indices], horizon)
        for exchange, is_member in frequency.group_by_exchange(names[indices]).items():
            members = indices[is_member]
            times[members] = frequency.compute_next_session_times(last[members], horizon, exchange)
    return times


def _check_frequency(
    table: Table, indices: np.ndarray, frequency: Frequency, max_pairs: int | None = None
) -> _FrequencyCheck:
    if max_pairs is None:
        session_pairs = 3 * (frequency.season or 0) if frequency.is_intraday else 0
        pair_budget = _MAX_TOTAL_PAIRS // len(table.series.categories)
        max_pairs = max(_MIN_CHECKED_PAIRS, min(session_pairs, pair_budget))
    stops = table.starts[indices + 1] - 1
    starts = np.maximum(table.starts[indices], stops - max_pairs)
    rows = RowSet.between(starts, stops).rows()  # [pairs]: the first row of each
    pair_series = np.arange(len(indices)).repeat(stops - starts)  # [pairs]
    is_error = find_mispredictions(frequency, table.times[rows], table.times[rows + 1])
    rows, pair_series = rows[is_error], pair_series[is_error]
    before, after = table.times[rows], table.times[rows + 1]
    is_off_schedule = _is_off_schedule(frequency, before, after)
    if frequency.unit == "month":
        for exchange, is_member in frequency.group_by_exchange(
            table.series.categories[indices]
        ).items():
            if (needs_holiday_check := is_off_schedule & is_member[pair_series]).any():
                is_off_schedule[needs_holiday_check] = (
                    frequency.compute_deviations(after[needs_holiday_check], exchange) != 0
                )
        is_off_schedule |= frequency.is_in_unscheduled_month(before, after)
    is_at_end = rows >= stops[pair_series] - _MAX_OFF_SCHEDULE_RUN - 1
    error_counts, off_counts, end_counts = (
        np.bincount(pair_series[mask], minlength=len(indices))
        for mask in (slice(None), is_off_schedule, is_off_schedule & is_at_end)
    )
    is_violated = off_counts > np.maximum(2, _MAX_OFF_SCHEDULE_SHARE * (stops - starts))
    is_violated |= end_counts > _MAX_OFF_SCHEDULE_RUN
    return _FrequencyCheck(stops - starts, error_counts, is_violated)


def _is_off_schedule(frequency: Frequency, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """True where `after` is not a scheduled time at all, however many rows are missing."""
    distances = (after - before).astype("int64")
    if frequency.unit == "integer":
        return distances % frequency.step != 0
    if frequency.is_daily or not len(after):
        return np.zeros(len(after), bool)
    if frequency.session_offsets:
        return ~is_session_time(after.view("int64"), frequency.session_offsets).any(axis=0)
    if frequency.unit == "month" and not frequency.day_rules:
        return pd.DatetimeIndex(before).day != pd.DatetimeIndex(after).day
    if frequency.unit == "month" or frequency.step % DAY == 0:
        return frequency.compute_deviations(after) != 0
    tolerance = frequency.step // 10
    remainders = [(distances + shift + tolerance) % frequency.step for shift in DST_SHIFTS]
    return np.min(remainders, axis=0) > 2 * tolerance


def _infer_variants(
    table: Table, index: int, frequency: Frequency, is_violated: bool
) -> list[Frequency]:
    """The frequencies of one series' recent rows that have the step of `frequency`."""
    times = table.times[table.starts[index] : table.starts[index + 1]]
    row_counts = [RECENT_ROW_COUNT // 2, _SHORT_ROW_COUNT][: 1 + int(is_violated)]
    if frequency.is_intraday:
        row_counts = [len(times) - int(np.searchsorted(times, times[-1] - RECENT_SESSION_SPAN))]
    samples = [times[-max(2, row_count) :] for row_count in row_counts]
    variants = [infer_frequency(sample, np.ones(len(sample) - 1, bool)) for sample in samples]
    return [
        variant
        for variant in variants
        if abs(np.log(variant.nominal_step / frequency.nominal_step)) < 0.15
        or (variant.session_offsets and variant.season == frequency.season)
    ]


def _is_better(
    table: Table, indices: np.ndarray, variant: Frequency, baseline: _FrequencyCheck
) -> np.ndarray:
    """For each of `indices`, whether `variant` continues the series far better than `baseline`."""
    check = _check_frequency(table, indices, variant, baseline.pair_counts.max())
    latest = _check_frequency(table, indices, variant, _SHORT_ROW_COUNT - 1)
    has_fewer_errors = 3 * check.error_counts <= baseline.error_counts[indices]
    return np.where(
        baseline.is_violated[indices],
        ~check.is_violated | (latest.error_counts == 0),
        ~check.is_violated & has_fewer_errors,
    )


def _validate_gaps_are_irregular(
    table: Table, indices: np.ndarray, frequency: Frequency, check: _FrequencyCheck
) -> None:
    """Gaps that recur in a cycle at the end of most series indicate another frequency."""
    series_count = len(table.series.categories)
    candidates = indices[check.error_counts[indices] >= _SHORT_ROW_COUNT]
    if 2 * len(candidates) <= series_count:
        return
    cyclic = []
    for index in candidates:
        times = table.times[table.starts[index] : table.starts[index + 1]][-_MIN_CHECKED_PAIRS:]
        is_error = find_mispredictions(frequency, times[:-1], times[1:])
        missing = frequency.count_missing_rows(times[:-1], times[1:])
        has_new_step = is_error[-_SHORT_ROW_COUNT:].all() and (
            np.ptp(np.diff(times)[-_SHORT_ROW_COUNT:].astype("int64")) <= frequency.nominal_step / 2
            or np.ptp(missing[-_SHORT_ROW_COUNT:]) < missing[-1] / 4
        )
        has_cycle = is_error.mean() > 0.25 and any(
            (missing[lag:] == missing[:-lag]).all() for lag in range(1, len(missing) // 3)
        )
        if has_new_step or (has_cycle and missing.any()):
            cyclic.append(index)
    if 2 * len(cyclic) > series_count:
        raise _build_error(table, cyclic[0], frequency)


def _build_error(table: Table, index: int, frequency: Frequency) -> UserError:
    times = table.times[table.starts[index] : table.starts[index + 1]]
    is_error = find_mispredictions(frequency, times[:-1], times[1:])
    row = np.flatnonzero(is_error)[-1]
    expected = frequency.compute_next_times(times[row : row + 1], 1)[0, 0]
    return UserError(
        f"Cannot continue the timestamps {format_list(map(format_time, times[-5:]))}: rows should "
        f"come {frequency}, so {table.describe_row(table.starts[index] + row)} should be followed "
        f"by {format_time(expected)}, not {format_time(times[row + 1])}. Resample the data to one "
        "regular frequency, or count the rows with --data.time row_number."
    )
