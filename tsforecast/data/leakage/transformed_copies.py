"""Detecting a shifted, rescaled, smoothed or slightly noisy copy of a column.

Correlation is insufficient, because any two trending columns are correlated. The test measures how
much of the reference's innovation (the residual given its own past) the candidate explains.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import fft

_MAX_LEAD = 1100
_MAX_LAGS = 130
_MIN_CORRELATION = 0.25  # for a lead to be tested
_MAX_TESTED_LEADS = 3  # for each kind of correlation
_MIN_EXPLAINED = 0.97  # of the innovation's variance
_MIN_EXPLAINED_BY_NOISY_COPY = 0.3  # of the innovation's variance, if the levels match as well
_MIN_LEVEL_R2 = 0.98  # R²
_COPY_THRESHOLD = 0.9
_MAX_FLAG_VALUES = 10
_MAX_WINDOW_SIZE = 300


class StandardizedColumn:
    """A column over several series, standardized within each.

    Args:
        values: The raw values, [rows].
        series: Each row's series index.
        segment_id: Equal for rows with no gap between them.
    """

    def __init__(self, values: np.ndarray, series: np.ndarray, segment_id: np.ndarray) -> None:
        self.raw, self.series, self.segment_id = values.astype(np.float64), series, segment_id
        is_present = ~np.isnan(self.raw)

        def compute_series_means(terms: np.ndarray) -> np.ndarray:
            sums = np.bincount(series, np.where(is_present, terms, 0))
            return (sums / np.bincount(series, is_present).clip(1))[series]

        center = compute_series_means(self.raw)
        deviation = np.sqrt(compute_series_means((self.raw - center) ** 2))
        self.deviation = np.where(deviation > 1e-12 * np.abs(center), deviation, np.nan)
        self.levels = (self.raw - center) / self.deviation
        self.changes = self.compute_differences(self.levels)

    def replace_values(self, values: np.ndarray) -> "StandardizedColumn":
        """Standardize other `values` over the same rows."""
        return StandardizedColumn(values, self.series, self.segment_id)

    def shift(self, values: np.ndarray, lead: int) -> np.ndarray:
        """Move row t + `lead` of `values` to row t; NaN across a gap or a series boundary."""
        is_present = np.roll(self.segment_id, -lead) == self.segment_id
        is_present[slice(max(0, len(values) - lead), None) if lead >= 0 else slice(-lead)] = False
        return np.where(is_present, np.roll(values, -lead), np.nan)

    def compute_differences(self, values: np.ndarray) -> np.ndarray:
        """Compute the first differences of `values` within each segment."""
        return values - self.shift(values, -1)

    @cached_property
    def ranks(self) -> "StandardizedColumn":
        """The ranks within each series, which are invariant to increasing transformations."""
        ends = pairwise([0, *np.flatnonzero(np.diff(self.series)) + 1, len(self.raw)])
        return self.replace_values(
            np.concatenate([compute_ranks(self.raw[start:stop]) for start, stop in ends])
        )

    @cached_property
    def direction(self) -> "StandardizedColumn":
        """Whether it rose; or whether it is above zero, if it takes both signs as a return does."""
        below, above = (self.raw < 0).sum(), (self.raw > 0).sum()
        is_signed = min(below, above) > (below + above) / 4
        moves = self.raw if is_signed else self.changes
        return self.replace_values(np.where(np.isnan(moves), np.nan, moves > 0))

    @cached_property
    def spectra(self) -> np.ndarray:
        """The FFT of the levels and of their first and second differences."""
        return _compute_spectra(
            np.array([self.levels, self.changes, self.compute_differences(self.changes)])
        )

    @cached_property
    def has_few_values(self) -> bool:
        """Whether the column has as few distinct values as a flag."""
        return len(np.unique(self.raw)) <= _MAX_FLAG_VALUES

    @cached_property
    def max_segment_length(self) -> int:
        """The number of rows in the longest gap-free segment."""
        return int(np.unique_counts(self.segment_id).counts.max())


def find_lead(
    candidate: StandardizedColumn, reference: StandardizedColumn, first_lead: int
) -> int | None:
    """Find k >= `first_lead` such that row t of `candidate` holds row t + k of `reference`."""
    if candidate.has_few_values and not reference.has_few_values:
        return None  # a flag may explain most of a jump in sales, but it is no copy of them
    lead = _find_linear_lead(candidate, reference, first_lead)
    return _find_linear_lead(candidate.ranks, reference.ranks, first_lead) if lead is None else lead


def is_old_copy(
    candidate: StandardizedColumn, reference: StandardizedColumn, first_lead: int
) -> bool:
    """Whether `candidate` copies `reference` at a lead below `first_lead`."""
    leads, correlations = _compute_correlations(candidate, reference)
    best = correlations[1].argmax()
    return bool(leads[best] < first_lead and correlations[1, best] > _COPY_THRESHOLD)


def _compute_correlations(
    candidate: StandardizedColumn, reference: StandardizedColumn
) -> tuple[np.ndarray, np.ndarray]:
    """Return the leads, and three kinds of absolute correlation at each: [kinds, leads]."""
    max_lead = min(_MAX_LEAD, reference.max_segment_length)
    leads = np.arange(-max_lead, max_lead + 1)
    # Levels with levels, changes with changes, and for moving averages one difference more.
    products = candidate.spectra.conj() * reference.spectra[[0, 1, 1]]
    return leads, np.abs(fft.irfft(products)[:, leads])


def _find_linear_lead(
    candidate: StandardizedColumn, reference: StandardizedColumn, first_lead: int
) -> int | None:
    leads, correlations = _compute_correlations(candidate, reference)
    is_forbidden = leads >= first_lead
    forbidden, allowed = correlations * is_forbidden, (correlations * ~is_forbidden).max(axis=1)
    if allowed[1] > max(_COPY_THRESHOLD, forbidden[1].max()):
        return None
    lead_indices = [
        index
        for kind_correlations, best_allowed in zip(forbidden, allowed, strict=True)
        for index in np.argsort(-kind_correlations)[:_MAX_TESTED_LEADS]
        if kind_correlations[index] >= max(_MIN_CORRELATION, 0.7 * best_allowed)
    ]
    for index in dict.fromkeys(lead_indices):
        innovation_r2, level = _compute_explained_variance(candidate, reference, int(leads[index]))
        if candidate.has_few_values and level < _COPY_THRESHOLD:
            continue  # two rare flags can coincide by chance
        is_noisy_copy = level >= _MIN_LEVEL_R2 and correlations[0, index] > allowed[0]
        if innovation_r2 >= (_MIN_EXPLAINED_BY_NOISY_COPY if is_noisy_copy else _MIN_EXPLAINED):
            return int(leads[index])
    return None


def _compute_explained_variance(
    candidate: StandardizedColumn, reference: StandardizedColumn, lead: int
) -> tuple[float, float]:
    """Return the R² of `candidate` with the innovation and the level of `reference` at `lead`."""
    lags = min(max(8, 2 * lead + 3), _MAX_LAGS, len(candidate.raw) // 10)
    lags = min(lags, reference.max_segment_length // 2)  # or few rows of each series would be left
    outcome, *past = (reference.shift(reference.levels, lead - lag) for lag in range(lags + 1))
    views = [candidate.levels]
    if candidate.series[0] != candidate.series[-1]:  # rescaled per series, or globally
        views.append(candidate.levels * candidate.deviation / reference.deviation)
    return max(
        _compute_partial_r2(view, outcome, [*past, candidate.shift(view, -1)]) for view in views
    )


def _compute_partial_r2(
    first: np.ndarray, second: np.ndarray, given: list[np.ndarray]
) -> tuple[float, float]:
    """Return the squared correlation of two columns with and without controlling for `given`."""
    data = np.array([*given, first, second])
    data = data[:, np.isfinite(data).all(axis=0)]
    if data.shape[1] < 3 * (len(data) + 1):
        return 0.0, 0.0
    moments = np.cov(data)
    cross, pair = moments[:-2, -2:], moments[-2:, -2:]
    residual_moments = pair - cross.T @ np.linalg.lstsq(moments[:-2, :-2], cross)[0]
    if (residual_moments.diagonal() <= 1e-10 * pair.diagonal()).any():
        return 0.0, 0.0  # one of them is deterministic given the others
    return residual_moments[0, 1] ** 2 / residual_moments.diagonal().prod(), pair[
        0, 1
    ] ** 2 / pair.diagonal().prod()


def find_overlap(target: StandardizedColumn) -> int:
    """Return the window size if `target` is a rolling statistic, or else 1.

    A value leaves the window w rows after it enters, so the first differences have a single
    negative autocorrelation, near -0.5 at lag w. If the averaged values are persistent, the second
    differences have it.
    """
    max_lag = min(_MAX_WINDOW_SIZE, target.max_segment_length // 3)
    if max_lag < 8:
        return 1
    lags = np.arange(max_lag)
    for changes in (target.changes, target.compute_differences(target.changes)):
        ranks = target.replace_values(changes).ranks.levels  # so that no outlier dominates
        correlations = fft.irfft(np.abs(_compute_spectra(ranks)) ** 2)[lags]
        window = 2 + int(correlations[2:].argmin())
        # Any dependence from one row to the next shows at lag 1, and beside the window's lag.
        is_other = (lags > 1) & (np.abs(lags - window) > 1) if window > 3 else lags % window > 0
        if correlations[window] < -max(0.25, 1.5 * np.abs(correlations[is_other]).max()):
            return window
    return 1


def _compute_spectra(parts: np.ndarray) -> np.ndarray:
    """Compute the FFT of the rows at unit norm, padded so that no lead wraps around."""
    parts = np.where(np.isnan(parts), 0, parts)
    parts /= np.linalg.norm(parts, axis=-1, keepdims=True).clip(1e-12)
    return fft.rfft(parts, 2 * fft.next_fast_len(parts.shape[-1] // 2 + _MAX_LEAD + 1))


def compute_ranks(values: np.ndarray) -> np.ndarray:
    """Rank `values`. Ties get their mean rank, and NaN stays NaN."""
    _, position, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.where(np.isnan(values), np.nan, (counts.cumsum() - counts / 2)[position])
