"""Recognizing a column that was interpolated between sparser observations.

Between two knots, a linear interpolant's second differences vanish, as do a cubic one's fourth
differences. Observed data has no such excess of zeros.
"""

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

_MAX_DECIMALS = 8
_RELATIVE_PRECISION = 1.2e-7  # of float32
_MIN_ZERO_SHARE, _MIN_EXCESS = 0.1, 5
_MIN_KNOTS = 8
_STRIDE = 4  # in rows, for slopes that rounding hides from one row to the next


def find_interpolated_series(
    values: np.ndarray, times: np.ndarray, series: np.ndarray
) -> np.ndarray:
    """Return the codes of the `series` in which `values` is piecewise polynomial.

    The polynomial may be in the row index or in `times`. All arguments are [rows].
    """
    is_present = np.isfinite(values)
    values, times, series = values[is_present], times[is_present], series[is_present]
    # A daily value that is repeated over intraday rows counts once.
    distinct = np.flatnonzero(np.diff(values, prepend=np.nan) != 0)
    if len(distinct) < 3 * _MIN_KNOTS:
        return series[:0]
    resolution, found = _estimate_resolution(values), []
    for rows, max_degree in ((distinct, 3), (np.arange(0, len(values), _STRIDE), 1)):
        intervals = np.diff(times[rows].astype(np.int64))
        intervals = intervals / np.median(intervals).clip(1)
        elapsed = np.append(0, np.where(intervals > 0, intervals, 1).cumsum())
        positions = np.stack([np.arange(len(rows)), elapsed])  # [2 axes, rows]
        derivatives = values[rows]
        for degree in range(1, max_degree + 1):  # Newton's divided differences, times degree!
            spans = positions[:, degree:] - positions[:, :-degree]
            derivatives = degree * np.diff(derivatives) / spans
            found.append(_find_zero_excess(derivatives, resolution[rows], series[rows], degree))
    return np.unique(np.concatenate(found))


def _estimate_resolution(values: np.ndarray) -> np.ndarray:
    """Per row, the unit of the last decimal that it and its neighbors use."""
    units = np.zeros(len(values))
    for decimals in range(_MAX_DECIMALS, -1, -1):
        scaled = values * 10.0**decimals
        is_rounded = np.abs(scaled - scaled.round()) <= _RELATIVE_PRECISION * np.abs(scaled)
        if not is_rounded.any():
            break
        units[is_rounded] = 10.0**-decimals
    units = minimum_filter1d(units, 9)  # a value may end in zeros by chance
    return np.maximum(units, maximum_filter1d(_RELATIVE_PRECISION * np.abs(values), 5))


def _find_zero_excess(
    derivatives: np.ndarray, resolution: np.ndarray, series: np.ndarray, degree: int
) -> np.ndarray:
    """The series whose derivative of that `degree` repeats far more often than by chance.

    `derivatives` are by row and by time. Each window uses the smoother of the two, so that a
    weekend is not taken for a knot.
    """
    by_row, by_time = np.abs(np.diff(derivatives))
    before, after = (
        np.where(by_row <= by_time, *part) for part in (derivatives[:, :-1], derivatives[:, 1:])
    )
    codes = series[degree + 1 :]  # [windows]
    # Rounding moves each value by half a unit, and so `after - before` by up to 2 ** degree units.
    tolerance = 1.01 * 2**degree * resolution[1:-degree]
    is_inside = codes == series[: -degree - 1]
    is_informative = is_inside & (np.minimum(np.abs(before), np.abs(after)) > tolerance)
    size = np.abs(after - before)
    is_zero = is_informative & (size <= tolerance)
    if is_zero.sum() < _MIN_KNOTS:
        return series[:0]

    def count_windows(mask: np.ndarray) -> np.ndarray:
        """Per series, and last for all series together."""
        counts = np.bincount(codes[mask], minlength=int(series.max()) + 1)
        return np.append(counts, counts.sum())

    # Smooth data is nearly zero about as often as zero, and data on a tick grid reverses or
    # doubles a change about as often as it repeats one.
    controls = (
        (size > tolerance) & (size <= 2 * tolerance),
        np.abs(after + before) <= tolerance,
        ~is_zero & (np.abs(after - 2 * before) <= tolerance),
    )
    chance = np.max([count_windows(is_informative & control) for control in controls], axis=0)
    # A counter has one slope throughout, and an interpolant a new one after each knot.
    is_new_slope = is_zero.copy()
    is_new_slope[is_zero] = np.abs(np.diff(np.abs(after[is_zero]), prepend=0)) > tolerance[is_zero]
    # An interpolant leaves zero abruptly at a knot, and smooth data gradually.
    is_exit = is_informative & (size > tolerance) & np.append(False, is_zero[:-1])
    knot_counts = count_windows(is_exit & (size > 2 * tolerance))
    is_interpolated = (
        (count_windows(is_zero) >= _MIN_EXCESS * (chance + 2))
        & (count_windows(is_zero) >= _MIN_ZERO_SHARE * count_windows(is_inside))
        & (count_windows(is_new_slope) >= _MIN_KNOTS)
        & (knot_counts >= np.maximum(_MIN_KNOTS, count_windows(is_exit) / 2))
    )
    found = np.flatnonzero(is_interpolated[:-1])
    return np.unique(series) if is_interpolated[-1] and not len(found) else found
