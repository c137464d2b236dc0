"""Detecting forecasts of market returns that are too accurate to be free of leakage."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from tsforecast.evaluation.backtest import Backtest
from tsforecast.evaluation.model_comparison import SIGNIFICANCE
from tsforecast.evaluation.significance import compute_error_of_mean, is_testable

# A correlation of 0.2 with daily returns implies an annual Sharpe ratio of 0.2 * sqrt(252) = 3.2.
MAX_CORRELATION = 0.2
_MAX_CUMULATIVE_CORRELATION = 0.5


class ExcessSkill(NamedTuple):
    """A correlation between forecasts and returns at `step` that exceeds the plausible `bound`."""

    step: int
    correlation: float
    bound: float
    series: list[str]  # empty if the correlation is that of all series together


def compute_returns(values: pd.Series, last: pd.Series, is_price: bool) -> pd.Series:
    """Return `values`, or their relative change from `last` if `is_price`."""
    return values / last.where(last > 0) - 1 if is_price else values


def find_excess_skill(
    backtest: Backtest, model: str, is_price: bool, is_aggregated: bool
) -> ExcessSkill | None:
    """Find the step at which the forecasts' correlation with the returns most exceeds its bound.

    The excess must be significant after a Bonferroni correction over steps and, for a single
    series, over series.

    Args:
        backtest: The forecasts and outcomes.
        model: The model to check.
        is_price: Whether the target is a price, and not a return.
        is_aggregated: Whether a label is a mean or a sum over the steps.
    """
    rows, found = backtest.rows, []
    columns = {"forecast": backtest.values[model, None]["mean"], "actual": rows["actual"]}
    returns = pd.DataFrame(
        {name: compute_returns(values, rows["last"], is_price) for name, values in columns.items()}
    )
    level = SIGNIFICANCE / len(backtest.steps)
    for step, pairs in returns.dropna().groupby(rows["step"]):
        # A persistent signal predicts a return over several rows better than that of one row.
        span = step if is_price or is_aggregated else 1
        bound = min(MAX_CORRELATION * span**0.25, _MAX_CUMULATIVE_CORRELATION)
        series, origins = rows["series"][pairs.index], rows["origin"][pairs.index]
        ranks = _standardize(pairs.groupby(series, observed=True).rank(), series)
        overlap_length = backtest.reach(step)
        for scores in (ranks, _standardize(pairs, series)):
            correlation, error = _estimate_correlation(scores, origins, overlap_length)
            if correlation + ndtri(level) * error > bound:
                found.append(ExcessSkill(step, correlation, bound, []))
        if backtest.series_count > 1:
            by_series = (ranks["forecast"] * ranks["actual"]).groupby(series, observed=True)
            correlations, counts = by_series.mean(), by_series.size()
            margins = -ndtri(level / len(counts)) * np.sqrt(overlap_length / counts)
            if len(high := correlations[correlations > np.tanh(np.arctanh(bound) + margins)]):
                found.append(ExcessSkill(step, high.mean(), bound, high.index.tolist()))
    return max(found, key=lambda x: (not x.series, x.correlation - x.bound), default=None)


def _standardize(pairs: pd.DataFrame, series: pd.Series) -> pd.DataFrame:
    """Z-scores within each series; 0 for a series that is constant up to rounding error."""
    groups = pairs.groupby(series, observed=True)
    means, deviations = groups.transform("mean"), groups.transform("std", ddof=0)
    return ((pairs - means) / deviations.where(deviations > 1e-9 * means.abs())).fillna(0)


def _estimate_correlation(
    scores: pd.DataFrame, origins: pd.Series, overlap_length: int
) -> tuple[float, float]:
    """The correlation of two columns of z-scores, and its HAC standard error over origins."""
    products = scores["forecast"] * scores["actual"]
    correlation = float(products.mean())
    influence = (products - correlation * (scores**2).mean(axis=1)).groupby(origins).sum()
    if not is_testable(len(influence), overlap_length):
        return correlation, np.inf
    error = compute_error_of_mean(influence.to_numpy(), overlap_length).size
    return correlation, error * len(influence) / len(scores)
