"""Significance tests. Every test takes one value per origin, in time order."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import fft, special

# Overlapping labels make about one independent observation per `overlap_length` origins.
_MIN_INDEPENDENT = 5
_MIN_COSINE_TERMS = 4
_EXCESS_POWER_LEVEL = 0.15  # significance level of the test for excess low-frequency power
_SPAN_COUNT = 12
_BOOTSTRAP_DRAWS = 500


class TestResult(NamedTuple):
    """A test statistic and its p-value."""

    statistic: float
    p: float


class StandardError(NamedTuple):
    """A standard error, with the degrees of freedom of its t distribution."""

    size: float
    degrees_of_freedom: int

    def test(self, estimate: float) -> TestResult:
        """Run the two-sided t-test of `estimate` against zero."""
        if estimate == 0 and self.size == 0:
            return TestResult(0.0, 1.0)
        with np.errstate(divide="ignore"):
            statistic = np.divide(estimate, self.size)
        p = 2 * special.stdtr(self.degrees_of_freedom, -abs(statistic))
        return TestResult(float(statistic), float(p))


def is_testable(origin_count: int, overlap_length: int) -> bool:
    """Whether `origin_count` origins hold enough independent labels of `overlap_length` rows."""
    return origin_count >= _MIN_INDEPENDENT * overlap_length


def compute_error_of_mean(values: np.ndarray, overlap_length: int) -> StandardError:
    """Estimate the HAC standard error of the mean of `values`; NaN if there are too few.

    It uses the autocovariances at lags below `overlap_length`, with Harvey, Leybourne and Newbold's
    correction.
    """
    count = len(values)
    if not is_testable(count, overlap_length):
        return StandardError(np.nan, 1)
    centered = values - values.mean()
    covariances = (
        np.array([centered[lag:] @ centered[: count - lag] for lag in range(overlap_length)])
        / count
    )
    variance = 2 * covariances.sum() - covariances[0]
    if variance <= 0:  # fall back to Bartlett's weights, which over-reject but are never negative
        variance = (
            2 * covariances @ (1 - np.arange(overlap_length) / overlap_length) - covariances[0]
        )
    variance /= (
        count + 1 - 2 * overlap_length + overlap_length * (overlap_length - 1) / count
    ) / count
    return StandardError(float(np.sqrt(variance / count)), count - 1)


def compute_long_run_error(values: np.ndarray, overlap_length: int) -> StandardError:
    """Estimate `compute_error_of_mean` for `values` that may be correlated beyond `overlap_length`.

    If the lowest-frequency cosine terms have too much power for that error, the equal-weighted
    cosine estimator is used instead (Lazarus, Lewis, Stock and Watson 2018).
    """
    count, error = len(values), compute_error_of_mean(values, overlap_length)
    power = fft.dct(values, norm="ortho")[1:] ** 2 / count
    default_term_count = int(0.4 * count ** (2 / 3))
    for term_count in (
        max(default_term_count, _MIN_COSINE_TERMS),
        max(default_term_count // 3, _MIN_COSINE_TERMS),
    ):
        if power[:term_count].sum() > error.size**2 * special.chdtri(
            term_count, _EXCESS_POWER_LEVEL
        ):
            error = StandardError(float(np.sqrt(power[:term_count].mean())), term_count)
    return error


def run_diebold_mariano_test(differences: np.ndarray, overlap_length: int) -> TestResult:
    """Test (two-sided) that loss `differences` with this `overlap_length` have mean zero."""
    return compute_error_of_mean(differences, overlap_length).test(differences.mean())


def run_long_run_test(values: np.ndarray, overlap_length: int) -> TestResult:
    """Test that `values` with this `overlap_length` have mean zero, by their long-run error."""
    return compute_long_run_error(values, overlap_length).test(values.mean())


def compute_steadiness_p(differences: np.ndarray, overlap_length: int) -> float:
    """Return the p-value of the mean loss differential, allowing for a persistent one.

    If the values are persistent, the origins are split into a few spans, and Wilcoxon's
    signed-rank test is applied to their sums. Unlike a t-test, it does not penalize a model for one
    very large gain if it also wins the other spans.

    Args:
        differences: The loss differential per origin.
        overlap_length: The number of consecutive origins whose labels overlap.
    """
    error = compute_long_run_error(differences, overlap_length)
    if error.degrees_of_freedom == len(differences) - 1 or np.isnan(error.size):
        return error.test(differences.mean()).p
    span_sums = np.array([span.sum() for span in np.array_split(differences, _SPAN_COUNT)])
    return min(1.0, 2 * signed_rank_p(span_sums * np.sign(differences.sum())))


def signed_rank_p(values: np.ndarray) -> float:
    """Return Wilcoxon's exact one-sided p for a few `values`. SciPy takes 0.1 s with ties."""
    values = values[values != 0]
    ranks = pd.Series(np.abs(values)).rank().to_numpy()
    sign_patterns = np.arange(2 ** len(values))[:, None] >> np.arange(len(values)) & 1
    return float(np.mean(sign_patterns @ ranks >= ranks[values > 0].sum()))


def run_one_sided_test(values: np.ndarray, overlap_length: int) -> TestResult:
    """Test (one-sided) that `values` with this `overlap_length` have a positive mean."""
    statistic, p = run_diebold_mariano_test(values, overlap_length)
    return TestResult(statistic, p / 2 if statistic > 0 else 1 - p / 2)


def apply_holm_correction(p: np.ndarray) -> np.ndarray:
    """Apply Holm's correction to the p-values `p`. A NaN counts as a test and stays NaN."""
    order = np.argsort(p)
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return adjusted.clip(max=1)


def estimate_block_length(origin_count: int, overlap_length: int) -> int:
    """Choose the stationary bootstrap's block length from `origin_count` and `overlap_length`."""
    return min(origin_count, max(int(np.sqrt(origin_count)), 2 * overlap_length))


def compute_confidence_set(losses: pd.DataFrame, overlap_length: int) -> pd.Series:
    """Compute each model's p-value in Hansen, Lunde and Nason's Model Confidence Set.

    Args:
        losses: The loss per origin, with one column per model. No two columns may be equal.
        overlap_length: The number of consecutive origins whose labels overlap.
    """
    from arch.bootstrap import MCS  # slow to import

    if not is_testable(len(losses), overlap_length):
        return pd.Series(np.nan, losses.columns)
    if losses.shape[1] == 1:
        return pd.Series(1.0, losses.columns)
    # The size decides only who is included, which callers read from the p-values.
    procedure = MCS(
        losses, 0.1, _BOOTSTRAP_DRAWS, estimate_block_length(len(losses), overlap_length), seed=0
    )
    with np.errstate(divide="ignore"):  # a constant difference has no variance
        procedure.compute()
    return procedure.pvalues["Pvalue"]


def find_mean_shift(values: np.ndarray, overlap_length: int) -> tuple[int, float]:
    """Return the first index after the likeliest break in `values`, and its CUSUM p-value.

    `overlap_length` is the number of consecutive origins whose labels overlap.
    """
    cusum = np.abs(np.cumsum(values - values.mean()))[:-1]
    if not is_testable(len(values), overlap_length) or not cusum.any():
        return 0, np.nan
    index = int(cusum.argmax()) + 1
    # Remove the break first: it would inflate the long-run variance and mask itself.
    demeaned = np.concatenate([part - part.mean() for part in np.split(values, [index])])
    scale = compute_long_run_error(demeaned, overlap_length).size * len(values)
    with np.errstate(divide="ignore"):
        return index, float(special.kolmogorov(cusum.max() / scale))
