"""Detect unadjusted splits and changes of units, using only each bar and earlier bars.

A split moves the whole bar by a round ratio between one close and the next open, and leaves its
range ordinary. A crash happens within the bar, or comes with a wide range.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

_ROUND_RATIOS = np.log([1.5, 2.5, *range(2, 21), 25, 30, 40, 50, *10.0 ** np.arange(2, 10)])
_MIN_JUMP = np.log(1.4)
_MIN_JUMP_DEVIATIONS = 8
# Above these, any ratio is a change of units: given an ordinary range, and regardless of the range.
_ANY_RATIO_JUMP, _IMPOSSIBLE_JUMP = np.log(4), np.log(19)
_MAX_RANGE_RATIO = 3  # over the median range of the reference bars; twice that for a large jump
_MAX_INTERVAL_RATIO = 10  # over a longer gap in the data, the price may really have moved that far
_MAX_OUTLIER_SHARE = 0.05
_MAX_STRAY_BARS, _INVERSE_TOLERANCE = 5, 0.12
_REFERENCE_BARS, _MIN_REFERENCE_BARS = 20, 3


class Splits(NamedTuple):
    """The detected splits and changes of units."""

    rows: np.ndarray  # the first row in the new units
    log_ratios: np.ndarray  # of the new prices over the old

    def compute_factors(self, series_codes: np.ndarray) -> np.ndarray:
        """Compute factors [rows] that restore the first units of each of `series_codes`."""
        steps = np.zeros(len(series_codes))
        steps[self.rows] = -self.log_ratios
        return np.exp(pd.Series(steps).groupby(series_codes).cumsum().to_numpy())


def find_outlier_closes(bars: dict[str, np.ndarray]) -> np.ndarray:
    """Find the rows of `bars` whose close is far from the other prices, as if in other units."""
    if not {"open", "high", "low"} <= set(bars):
        return np.empty(0, int)
    close, limit = bars["close"], np.exp(_MIN_JUMP)
    is_above = close > limit * np.maximum(bars["high"], bars["open"])
    is_below = close * limit < np.minimum(bars["low"], bars["open"])
    is_outlier = (is_above | is_below) & (close > 0) & (bars["low"] > 0)
    # If many are, the close is another measure, such as an adjusted price beside raw ones.
    return np.flatnonzero(is_outlier & (is_outlier.mean() < _MAX_OUTLIER_SHARE))


def find_splits(bars: dict[str, np.ndarray], series_codes: np.ndarray, times: np.ndarray) -> Splits:
    """Find splits and changes of units in rows sorted by series and time.

    Args:
        bars: Prices by field. `close` is required; `open`, `high` and `low` are optional.
        series_codes: The series code of each row.
        times: The time of each row.
    """
    priced_rows = np.flatnonzero(bars["close"] > 0)
    close, codes = bars["close"][priced_rows], series_codes[priced_rows]
    is_jump = np.abs(np.diff(np.log(close))) > _MIN_JUMP - 0.1  # the bar's own move may offset it
    candidates = 1 + np.flatnonzero(is_jump & (codes[1:] == codes[:-1]))
    # [candidates, reference bars + 1], with the candidate last
    window = candidates[:, None] + np.arange(-_REFERENCE_BARS, 1)
    is_valid = (window > 0) & (codes[(window - 1).clip(0)] == codes[candidates, None])
    rows, previous_rows = priced_rows[window.clip(0)], priced_rows[(window - 1).clip(0)]

    def take_log(field: str, indices: np.ndarray) -> np.ndarray:
        values = bars[field][indices] if field in bars else np.nan
        return np.log(np.where(is_valid & (values > 0), values, np.nan))

    def compute_reference(values: np.ndarray) -> np.ndarray:
        return pd.DataFrame(np.where(is_valid, values, np.nan)[:, :-1]).median(axis=1).to_numpy()

    opens, closes = take_log("open", rows), take_log("close", rows)
    gaps = np.where(np.isnan(opens), closes, opens) - take_log("close", previous_rows)
    ranges = take_log("high", rows) - take_log("low", rows)
    intervals = (times[rows] - times[previous_rows]).astype(np.int64)
    jump_size, deviation = np.abs(gaps[:, -1]), 1.48 * compute_reference(np.abs(gaps))

    nearest = _ROUND_RATIOS[np.abs(jump_size[:, None] - _ROUND_RATIOS).argmin(axis=1)]
    is_large = jump_size > _ANY_RATIO_JUMP - 0.1
    max_range = compute_reference(ranges) * _MAX_RANGE_RATIO * np.where(is_large, 2, 1)
    max_range[max_range == 0] = np.nan  # a source that repeats the close has no range
    is_wide, is_ordinary = ranges[:, -1] > max_range, ranges[:, -1] <= max_range  # False for NaN
    # Without a range to confirm it, a moderate move must be closer to its ratio. A fractional
    # ratio or a doubling then needs that range, because real moves of those sizes are not rare.
    is_confirmed = is_ordinary | is_large
    tolerance = (3 * deviation).clip(0.03, np.where(is_confirmed, 0.12, 0.05))
    is_three_for_two = nearest == _ROUND_RATIOS[0]
    is_round = np.abs(jump_size - nearest) <= np.where(is_three_for_two, 0.015, tolerance)
    needs_range = np.isin(nearest, _ROUND_RATIOS[:2]) | ((gaps[:, -1] > 0) & (nearest < 1))
    is_split = (
        (is_round & ~is_wide & (is_confirmed | ~needs_range))
        | (is_ordinary & (jump_size > _ANY_RATIO_JUMP))
        | (jump_size > _IMPOSSIBLE_JUMP)
    )
    is_split &= jump_size > np.maximum(_MIN_JUMP, _MIN_JUMP_DEVIATIONS * deviation)
    is_split &= is_valid[:, :-1].sum(axis=1) >= _MIN_REFERENCE_BARS
    is_split &= intervals[:, -1] <= _MAX_INTERVAL_RATIO * compute_reference(intervals)
    log_ratios = np.sign(gaps[:, -1]) * np.where(is_round, nearest, jump_size)
    # The return to the earlier units, after a few bars in others, needs no evidence of its own.
    for index in np.flatnonzero(is_split[:-1]):
        is_near = candidates[index + 1] - candidates[index] <= _MAX_STRAY_BARS
        is_inverse = abs(gaps[index + 1, -1] + log_ratios[index]) <= _INVERSE_TOLERANCE
        if is_near and is_inverse and codes[candidates[index + 1]] == codes[candidates[index]]:
            is_split[index + 1], log_ratios[index + 1] = True, -log_ratios[index]
    return Splits(priced_rows[candidates[is_split]], log_ratios[is_split])
