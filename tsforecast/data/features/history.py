"""One series, and the quantities that several features share."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from tsforecast.data.prices.bars import garman_klass
from tsforecast.data.timeindex.frequency import Frequency

_MONTH_OF_BARS = 22
_PROFILE_HALF_LIFE = 13  # cycles
_CYCLES_AVERAGED = 2 * _PROFILE_HALF_LIFE / np.log(2)  # size of an equally noisy simple mean


@dataclass
class History:
    """One series in time order, with empty rows for the horizon past its end."""

    times: np.ndarray
    segment_id: np.ndarray  # equal for rows with no gap between them
    bars: pd.DataFrame
    frequency: Frequency
    horizon: int
    target: pd.Series = field(init=False)
    columns: pd.DataFrame = field(init=False)  # for user-defined features

    def adjusted(self, price: str) -> pd.Series:
        """Return the column `price`, split- and dividend-adjusted if `adjusted_close` exists."""
        if "adjusted_close" not in self.bars:
            return self.bars[price]
        return self.bars["adjusted_close"] * (self.bars[price] / self.bars["close"])

    def log_return(self, row_count: int) -> pd.Series:
        """Compute the log return over `row_count` rows; NaN where it would span a gap."""
        change = self.log_close.diff(row_count)
        return change.where(pd.Series(self.segment_id).diff(row_count) == 0)

    @cached_property
    def log_close(self) -> pd.Series:
        """The logarithm of the adjusted close."""
        return np.log(self.adjusted("close"))

    @cached_property
    def recent_target(self) -> pd.Series:
        """The target's rolling mean over one month of bars."""
        return recent_mean(self.target)

    @cached_property
    def log_volatility(self) -> pd.Series:
        """The logarithm of each bar's Garman-Klass volatility."""
        return 0.5 * np.log(garman_klass(self.bars))

    @cached_property
    def recent_volatility(self) -> pd.Series:
        """The volatility's rolling geometric mean over one month of bars."""
        return np.exp(recent_mean(self.log_volatility))

    @cached_property
    def season(self) -> tuple[np.ndarray, float]:
        """Each row's phase in the dominant calendar cycle, and the number of rows per phase."""
        times, step = pd.DatetimeIndex(self.times), pd.Timedelta(microseconds=self.frequency.step)
        if self.frequency.is_intraday:
            return times.hour.to_numpy(), max(1, pd.Timedelta(hours=1) / step)
        if self.frequency.unit == "month" or step >= pd.Timedelta(weeks=1):
            return times.month.to_numpy(), max(1, (self.frequency.season or 1) / 12)
        return times.day_of_week.to_numpy(), 1

    def compute_seasonal_profile(self, delay: int) -> pd.Series:
        """Compute the target's seasonal component for each row, as known `delay` rows earlier.

        It is shrunk by its estimated noise fraction, so it can be added directly to a forecast.
        """
        (season, rows_per_phase), cycle = self.season, self.frequency.season or 1
        excess = self.target - self.target.rolling(cycle, min_periods=cycle // 2).mean()
        present = np.flatnonzero(excess.notna())
        values, half_life = excess.to_numpy()[present], _PROFILE_HALF_LIFE * rows_per_phase
        profile, phase_counts, total, squares = np.zeros((4, len(season)))
        for phase in np.unique(season):
            is_in_phase = season[present] == phase
            average = _compute_zero_initialized_ewma(values[is_in_phase], half_life)
            known = _expand_step_function(average, present[is_in_phase] + delay, len(season))
            np.copyto(profile, known, where=season == phase)
            phase_counts += known != 0
            total += known
            squares += known**2
        level = total / phase_counts.clip(1)
        power = squares / phase_counts.clip(1) - level**2
        variance = pd.Series(values**2).ewm(halflife=_PROFILE_HALF_LIFE * cycle).mean().to_numpy()
        noise = (_expand_step_function(variance, present + delay, len(season)) - power).clip(0)
        noise /= _CYCLES_AVERAGED
        signal_share = 1 - np.divide(noise, power, out=np.ones_like(profile), where=power > noise)
        return pd.Series((profile - level) * signal_share)

    @cached_property
    def deseasonalised(self) -> pd.Series:
        """The target minus its seasonal profile."""
        return (
            self.target - self.compute_seasonal_profile(1)
            if self.frequency.unit != "integer"
            else self.target
        )


def _compute_zero_initialized_ewma(values: np.ndarray, half_life: float) -> np.ndarray:
    decay = 0.5 ** (1 / half_life)
    return lfilter([1 - decay], [1, -decay], values)


def _expand_step_function(values: np.ndarray, known_from: np.ndarray, row_count: int) -> np.ndarray:
    """Forward-fill each value from its row in `known_from`; zero before the first."""
    edges = np.concatenate([[0], known_from.clip(max=row_count), [row_count]])
    return np.append(0.0, values).repeat(np.diff(edges))


def recent_mean(values: pd.Series) -> pd.Series:
    """Compute the rolling mean of `values` over one month of bars."""
    return values.rolling(_MONTH_OF_BARS, min_periods=1).mean()
