"""The weekly pattern of rows in a market or process that closes. Times are int64 microseconds."""

import numpy as np
import pandas as pd

HOUR = 3_600_000_000
DAY = 24 * HOUR
WEEK = 7 * DAY
WEEKDAYS = (0, 1, 4, 5, 6)  # day 0 was a Thursday
DST_SHIFTS = (0, HOUR, -HOUR)  # of a session in UTC, across daylight saving time changes
_DST_CHANGE_PHASE = 3 * DAY + 6 * HOUR  # Sunday morning in UTC


def align_to_latest_utc_offset(times: np.ndarray) -> np.ndarray:
    """Shift the `times` before a clock change by one hour, if that leaves fewer times of day."""
    weeks = (times - _DST_CHANGE_PHASE) // WEEK
    best, best_count = times, len(pd.unique(times % DAY))
    for week in np.unique(weeks)[1:]:
        for shift in DST_SHIFTS[1:]:
            shifted = times + shift * (weeks < week)
            if (count := len(pd.unique(shifted % DAY))) < best_count:
                best, best_count = shifted, count
    return best


def infer_week_offsets(times: np.ndarray) -> np.ndarray:
    """Infer the ascending offsets from the start of the week at which `times` recur."""
    times = np.unique(times)
    if np.ptp(times) >= 3 * WEEK:
        offsets, counts = np.unique(times % WEEK, return_counts=True)
        return offsets[counts > max(1, counts.max() / 3)]
    times_of_day, counts = np.unique(times % DAY, return_counts=True)
    days = np.unique(times // DAY % 7)
    if np.ptp(times) < WEEK:  # too short to show the closed days
        days = np.array(WEEKDAYS) if np.isin(days, WEEKDAYS).all() else np.arange(7)
    return (days[:, None] * DAY + times_of_day[counts > max(1, counts.max() / 2)]).ravel()


def count_slots_until(
    times: np.ndarray, offsets: tuple[int, ...], period: int = WEEK
) -> np.ndarray:
    """Count the slots, which recur at `offsets` in every `period`, up to each of `times`."""
    cycles, remainders = np.divmod(times, period)
    return cycles * len(offsets) + np.searchsorted(offsets, remainders, side="right")


def compute_next_slots(
    times: np.ndarray, count: int, offsets: tuple[int, ...], period: int = WEEK
) -> np.ndarray:
    """Compute the slots after each time: [len(times), count].

    Args:
        times: The times to continue from.
        count: The number of slots per time.
        offsets: The ascending offsets of the slots from the start of a period.
        period: The length of the period, in the unit of `times`.
    """
    ordinals = count_slots_until(times, offsets, period)[:, None] + np.arange(count)
    cycles, indices = np.divmod(ordinals, len(offsets))
    return cycles * period + np.array(offsets)[indices]


def is_session_time(times: np.ndarray, offsets: tuple[int, ...]) -> np.ndarray:
    """Mask the `times` with a time of day in `offsets`, under each of DST_SHIFTS: [3, times]."""
    times_of_day = np.unique(np.array(offsets) % DAY)
    return np.stack([np.isin((times + shift) % DAY, times_of_day) for shift in DST_SHIFTS])


def count_missing_slots(
    before: np.ndarray, after: np.ndarray, offsets: tuple[int, ...]
) -> np.ndarray:
    """Count the slots strictly between pairs of times, under the DST shift that fits both best.

    Args:
        before: The earlier time of each pair.
        after: The later time of each pair.
        offsets: The ascending offsets of the slots from the start of a period.
    """
    fits = is_session_time(before, offsets) & is_session_time(after, offsets)  # [3, pairs]
    fits[0] |= ~fits.any(axis=0)
    counts = [
        count_slots_until(after + shift - 1, offsets) - count_slots_until(before + shift, offsets)
        for shift in DST_SHIFTS
    ]
    return np.min(counts, axis=0, where=fits, initial=np.iinfo(np.int64).max)
