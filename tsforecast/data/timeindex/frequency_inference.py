"""Select the frequency that best reproduces each timestamp from the one before it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from tsforecast.data.timeindex.frequency import ANCHOR_RULES, MEAN_MONTH, Frequency
from tsforecast.data.timeindex.month_rules import (
    build_schedule,
    compute_rule_dates,
    fit_month_rules,
)
from tsforecast.data.timeindex.sessions import (
    DAY,
    WEEK,
    align_to_latest_utc_offset,
    infer_week_offsets,
)
from tsforecast.errors import UserError

RECENT_ROW_COUNT = 120
RECENT_SESSION_SPAN = np.timedelta64(6, "W")
_MAX_PAIR_COUNT = 100_000
_MAX_SAMPLED_SERIES = 16
_MAX_SESSION_ROWS = 200_000
_MIN_SESSION_ERRORS = 3
_MIN_ANCHOR_SHARE = 0.6  # holidays move some dates
_MAX_ROWS_PER_MONTH = 6
_MAX_RULE_ERROR_SHARE = 0.6


def infer_frequency(times: np.ndarray, same_series: np.ndarray) -> Frequency:
    """Infer the frequency of a table's rows.

    Args:
        times: The time of each row, sorted by series and time.
        same_series: Element i is true if rows i and i + 1 belong to one series.
    """
    if not same_series.any():
        raise UserError("Every series has a single row. Check data.series, or add rows.")
    if np.count_nonzero(same_series) > _MAX_PAIR_COUNT:
        rows = np.sort(np.random.default_rng(0).integers(len(same_series), size=_MAX_PAIR_COUNT))
        rows = rows[same_series[rows]]
    else:
        rows = np.flatnonzero(same_series)
    before, after = times[rows], times[rows + 1]
    step = _compute_mode((after - before).astype("int64"))
    phase = _compute_mode(before.astype("int64") % step)
    if times.dtype.kind != "M":
        return Frequency("integer", step, phase)
    intervals = (after - before).astype("int64")
    if (
        step != DAY
        and abs(np.median(intervals) - DAY) < DAY / 8
        and (intervals == step).mean() < 0.3
    ):
        step, phase = DAY, int(np.median(before.astype("int64") % DAY))  # daily, at a varying time
    grid = Frequency("time", step, phase)
    if step < 28 * DAY and not (grid.find_irregular_steps(times) & same_series).any():
        return grid
    if step <= DAY and WEEK % step == 0:
        grid = replace(grid, open_slots=_infer_open_slots(grid, times))
    samples = _sample_series(times, same_series)
    if grid.is_intraday:
        return _refine_sessions(grid, samples)
    samples = [sample[-RECENT_ROW_COUNT:] for sample in samples]
    recent = np.concatenate(samples)
    best, min_error_count = grid, np.inf
    for candidate in _generate_candidates(grid, before, after, recent):
        error_count = _count_errors(candidate, samples)
        # Among so many rules, some match a part of any dates.
        is_overfitted = candidate.month_rules and error_count > _MAX_RULE_ERROR_SHARE * len(recent)
        if error_count < min_error_count and not is_overfitted:
            best, min_error_count = candidate, error_count
        if error_count == 0:
            break
    return best


def find_mispredictions(frequency: Frequency, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Mask the pairs where continuing `frequency` from `before` does not give `after`."""
    errors = np.abs((frequency.compute_next_times(before, 1)[:, 0] - after).astype("int64"))
    if frequency.unit == "integer":
        return errors > 0
    return errors > (frequency.step // 100 if frequency.is_intraday else DAY // 2)


def _generate_candidates(
    grid: Frequency, before: np.ndarray, after: np.ndarray, recent: np.ndarray
) -> Iterator[Frequency]:
    """Frequencies for daily or rarer rows, in order of preference."""
    if grid.step >= 28 * DAY:
        month_step = _compute_mode(np.rint((after - before).astype("int64") / MEAN_MONTH))
        month_phase = _compute_mode(before.astype("datetime64[M]").astype("int64") % month_step)
        yield Frequency("month", month_step, month_phase, anchor=_find_anchor(before))
    yield grid
    if DAY < grid.step < WEEK:  # such as Monday, Wednesday and Friday
        daily = Frequency("time", DAY, grid.phase % DAY)
        if open_slots := _infer_open_slots(daily, recent):
            yield replace(daily, open_slots=open_slots)
    median_step = np.median((after - before).astype("int64"))
    rows_per_month = round(MEAN_MONTH / median_step)
    if rows_per_month > _MAX_ROWS_PER_MONTH:
        return
    days = recent.astype("datetime64[D]")
    month_step = max(1, round(median_step / MEAN_MONTH))
    # With unevenly spaced rules, such as the 5th and the 15th, the median misjudges their count.
    for rule_count in range(1, rows_per_month + 2 if month_step == 1 else 2):
        rules = fit_month_rules(days, rule_count)
        if np.diff(build_schedule(rules, days)).astype("int64").all():
            yield Frequency("month", month_step, 0, month_rules=rules)


def _refine_sessions(grid: Frequency, samples: list[np.ndarray]) -> Frequency:
    """Replace `grid` by the session pattern of the last weeks, if that has far fewer errors."""
    recent = []
    for sample in samples:
        rows = sample[-_MAX_SESSION_ROWS // len(samples) :]
        rows = rows[rows > rows[-1] - RECENT_SESSION_SPAN]
        if _count_errors(grid, [rows]):
            rows = align_to_latest_utc_offset(rows.view("int64")).view(rows.dtype)
        recent.append(rows)
    error_count = _count_errors(grid, recent)
    if error_count < _MIN_SESSION_ERRORS:
        return grid
    offsets = infer_week_offsets(np.concatenate(recent).view("int64"))
    if not len(offsets):
        return grid
    slots, remainders = np.divmod(offsets, grid.step)
    if DAY % grid.step == 0 and np.ptp(remainders) == 0:
        session = Frequency("time", grid.step, int(remainders[0]), tuple(slots.tolist()))
    else:
        session = Frequency("time", grid.step, grid.phase, session_offsets=tuple(offsets.tolist()))
    return session if 2 * _count_errors(session, recent) < error_count else grid


def _infer_open_slots(grid: Frequency, times: np.ndarray) -> tuple[int, ...]:
    """The ticks of a week that usually have a row; none if all do, or if `times` is too short."""
    numbers = times.view("int64")
    if np.ptp(numbers) < 2 * WEEK:
        return ()
    counts = pd.Series(grid.compute_ticks(times) % (WEEK // grid.step), copy=False).value_counts()
    open_slots = np.sort(counts.index[counts >= counts.max() / 4])
    if len(open_slots) == WEEK // grid.step:
        return ()
    if grid.is_intraday and DAY % grid.step == 0:
        # In UTC a session's hours move with daylight saving time. Keep the latest ones.
        latest = grid.compute_ticks(times[numbers > numbers.max() - WEEK])
        ticks_per_day = DAY // grid.step
        is_current = np.isin(open_slots % ticks_per_day, latest % ticks_per_day)
        open_slots = open_slots[is_current] if is_current.mean() > 0.7 else open_slots
    return tuple(open_slots.tolist())


def _find_anchor(times: np.ndarray) -> str | None:
    days = np.unique(times.astype("datetime64[D]"))
    dates = compute_rule_dates([*ANCHOR_RULES.values()], days.astype("datetime64[M]"))
    shares = (dates == days[:, None]).mean(axis=0)  # [anchors]
    return [*ANCHOR_RULES][shares.argmax()] if shares.max() > _MIN_ANCHOR_SHARE else None


def _sample_series(times: np.ndarray, same_series: np.ndarray) -> list[np.ndarray]:
    """The times of evenly spaced series that have at least the median length."""
    edges = np.concatenate([[0], np.flatnonzero(~same_series) + 1, [len(times)]])
    lengths = np.diff(edges)
    eligible = np.flatnonzero(lengths >= max(2, np.median(lengths)))
    stride = -(-len(eligible) // _MAX_SAMPLED_SERIES)
    return [times[edges[index] : edges[index + 1]] for index in eligible[::stride]]


def _count_errors(frequency: Frequency, samples: list[np.ndarray]) -> int:
    before = np.concatenate([sample[:-1] for sample in samples])
    after = np.concatenate([sample[1:] for sample in samples])
    return int(find_mispredictions(frequency, before, after).sum())


def _compute_mode(values: np.ndarray) -> int:
    return int(pd.Series(values).mode().iloc[0])
