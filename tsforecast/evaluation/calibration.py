"""Online conformal calibration: each quantile is adjusted toward its nominal miss rate."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, rel_entr

# At step 1. Later steps learn more slowly, because their misses come late and in runs.
_LEARNING_RATE = 0.1
_MAX_LOG_SCALE_FACTOR = 3.0  # bounds the recovery time after a long constant period
# The squared z-scores below which a last log scale factor counts as noise: of the raw quantile's
# miss rate over the whole test period, and of the factor itself.
_MISS_RATE_THRESHOLD, _STATE_THRESHOLD = 4.0, 9.0


class Schedule(NamedTuple):
    """Origins in time order, with the outcomes that become known at each.

    A row is one series' origin. Its step k is known k rows later, in the same series.
    """

    series: np.ndarray  # [origins], numbered from 0
    origin_times: np.ndarray  # [origins]
    outcome_times: np.ndarray  # [origins, horizon]
    actual: np.ndarray  # [origins, horizon], NaN where there is none

    def turns(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """List per time the origin and step of each new outcome, and the origins at that time."""
        times = np.union1d(self.origin_times, self.outcome_times)
        origin, step = np.nonzero(~np.isnan(self.actual))
        arrivals = _split_by_time(self.outcome_times[origin, step], times)
        due_origins = _split_by_time(self.origin_times, times)
        return [(origin[a], step[a], d) for a, d in zip(arrivals, due_origins, strict=True)]


def _split_by_time(event_times: np.ndarray, times: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(event_times, kind="stable")
    return np.split(order, np.searchsorted(event_times[order], times[1:]))


def calibrate_online(
    schedule: Schedule, quantiles: np.ndarray, levels: list[float], series_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the calibrated quantiles, and the log scale factors for later predictions.

    There is one factor per model, series, step and level, so no series affects another's interval.

    Args:
        schedule: The origins and the times at which their outcomes become known.
        quantiles: The uncalibrated forecasts, [models, origins, horizon, levels].
        levels: The quantile levels.
        series_count: The number of series.
    """
    model_count, _, horizon, _ = quantiles.shape
    offsets, side = _compute_normal_offsets(quantiles, levels), np.sign(np.subtract(levels, 0.5))
    tails = np.minimum(levels, np.subtract(1, levels))
    rates = _LEARNING_RATE / np.cbrt(np.arange(1, horizon + 1))[:, None] * np.abs(side)
    log_scale_factors = np.zeros((model_count, series_count, horizon, len(levels)))
    calibrated = quantiles.copy()
    for origin, step, due_origins in schedule.turns():
        is_miss = side * (schedule.actual[origin, step, None] - calibrated[:, origin, step]) > 0
        index = np.s_[:, schedule.series[origin], step]
        updated = log_scale_factors[index] + rates[step] * (is_miss - tails)
        log_scale_factors[index] = updated.clip(-_MAX_LOG_SCALE_FACTOR, _MAX_LOG_SCALE_FACTOR)
        calibrated[:, due_origins] += (
            np.expm1(log_scale_factors[:, schedule.series[due_origins]]) * offsets[:, due_origins]
        )
    evidence = _measure_evidence(schedule, quantiles, levels, log_scale_factors, rates)
    return _sort_quantiles(calibrated, levels), log_scale_factors * (1 - evidence.clip(1) ** -2)


def _measure_evidence(
    schedule: Schedule,
    quantiles: np.ndarray,
    levels: list[float],
    log_scale_factors: np.ndarray,
    rates: np.ndarray,
) -> np.ndarray:
    """Measure the evidence for each of `log_scale_factors`; 1 is the threshold of significance.

    A few misses change a factor substantially, and in `predict` no later outcome corrects it. So a
    factor is kept only if the miss rate of the whole test period deviates in its direction, or if
    it is too large for chance, as after a late regime change.
    """
    normal, side = np.abs(ndtri(levels)), np.sign(np.subtract(levels, 0.5))
    tails = np.minimum(levels, np.subtract(1, levels))
    overlap = (np.arange(quantiles.shape[2])[:, None] + 2) / 2  # step k's misses come in runs
    misses, counts = np.zeros_like(log_scale_factors), np.zeros((*log_scale_factors.shape[1:3], 1))
    is_miss = side * (schedule.actual[..., None] - quantiles) > 0
    np.add.at(misses, np.s_[:, schedule.series], is_miss)
    np.add.at(counts, schedule.series, ~np.isnan(schedule.actual[..., None]))
    miss_rate = misses / counts.clip(1)
    divergence = rel_entr(miss_rate, tails) + rel_entr(1 - miss_rate, 1 - tails)
    miss_statistic = (
        2 * counts / overlap * divergence * ((miss_rate - tails) * log_scale_factors > 0)
    )
    # Where the raw quantile is right, the factor is an AR(1) process around 0.
    restoring_slope = normal * np.exp(-(normal**2) / 2) / np.sqrt(2 * np.pi)
    variance = overlap * rates * tails * (1 - tails) / (2 * restoring_slope).clip(1e-9)
    factor_statistic = log_scale_factors**2 / variance.clip(1e-12)
    return np.maximum(miss_statistic / _MISS_RATE_THRESHOLD, factor_statistic / _STATE_THRESHOLD)


def apply_calibration(
    quantiles: np.ndarray, levels: list[float], log_scale_factors: np.ndarray
) -> np.ndarray:
    """Scale new `quantiles` [..., levels] at `levels` by the tracked `log_scale_factors`.

    One side narrows at most as much as the whole interval did. Narrowing beyond that reflects the
    bias of a fold's model, which the final model need not share.
    """
    is_tail = np.not_equal(levels, 0.5)
    overall_factor = np.log(np.exp(log_scale_factors[..., is_tail]).mean(axis=-1, keepdims=True))
    log_scale_factors = np.maximum(log_scale_factors, overall_factor.clip(max=0))
    return _sort_quantiles(
        quantiles + np.expm1(log_scale_factors) * _compute_normal_offsets(quantiles, levels), levels
    )


def _compute_normal_offsets(quantiles: np.ndarray, levels: list[float]) -> np.ndarray:
    """Return each quantile's distance from the center under normality, which a factor scales."""
    normal = ndtri(levels)
    return (quantiles[..., -1:] - quantiles[..., :1]) * normal / np.ptp(normal)


def _sort_quantiles(quantiles: np.ndarray, levels: list[float]) -> np.ndarray:
    """Sort the quantiles without changing the median, on which point losses are computed."""
    if 0.5 in levels:
        middle = levels.index(0.5)
        median = quantiles[..., middle, None]
        lower_levels, upper_levels = quantiles[..., :middle], quantiles[..., middle:]  # views
        np.minimum(lower_levels, median, out=lower_levels)
        np.maximum(upper_levels, median, out=upper_levels)
    return np.sort(quantiles)
