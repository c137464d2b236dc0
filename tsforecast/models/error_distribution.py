"""Per-series distributions of training errors, so that no series determines another's interval.

A per-series table has one row per trained series, and a last row for unseen series.
"""

import numpy as np
import pandas as pd

from tsforecast.data.windows.panel_windows import LabeledWindows
from tsforecast.nn.ridge import compute_effective_sample_size

# The weight of the pooled estimate, as an equivalent number of the series' windows.
_SCALE_PRIOR_WINDOWS, _QUANTILE_PRIOR_WINDOWS = 3, 20
_MIN_ERROR_SCALE = 1e-4


def compute_error_quantiles(
    errors: np.ndarray, weights: np.ndarray, levels: list[float]
) -> np.ndarray:
    """Return the weighted error quantiles of each step: [horizon, levels].

    Args:
        errors: [origins, horizon], NaN where the label is missing.
        weights: The weight of each origin.
        levels: The quantile levels.
    """
    by_step = [
        np.nanquantile(step, levels, method="inverted_cdf", weights=weights) for step in errors.T
    ]
    return np.stack(by_step)


def compute_series_scales(errors: np.ndarray, examples: LabeledWindows) -> np.ndarray:
    """Return each series' RMS error relative to the panel's, shrunk toward the median.

    Args:
        errors: [origins, horizon], NaN where the label is missing.
        examples: The windows that `errors` belong to.
    """
    squares = pd.DataFrame(errors**2)
    squares /= (
        squares[examples.compute_equal_weights() == 1].mean().clip(_MIN_ERROR_SCALE**2).fillna(1)
    )
    by_series = squares.mean(axis=1).groupby(_get_table_rows(examples))
    table_rows = range(examples.trained_series_count + 1)
    log_scales = np.log(by_series.mean().clip(_MIN_ERROR_SCALE**2)).reindex(table_rows) / 2
    counts = by_series.count().reindex(table_rows, fill_value=0)
    varying_rows = np.unique(_get_table_rows(examples)[examples.compute_equal_weights() == 1])
    median = log_scales[varying_rows].median() if len(varying_rows) else log_scales.median()
    shrunk = (log_scales - median) * counts / (counts + _SCALE_PRIOR_WINDOWS)
    return np.exp(median + shrunk.fillna(0).to_numpy())  # [series + 1]


def compute_series_quantiles(errors: np.ndarray, examples: LabeledWindows) -> np.ndarray:
    """Return error quantiles [series + 1, horizon, levels], or one row for a single series.

    A series with few windows is shrunk toward the pooled error distribution, at the series' scale.

    Args:
        errors: [origins, horizon], NaN where the label is missing.
        examples: The windows that `errors` belong to.
    """
    levels, weights = examples.layout.quantiles, examples.compute_equal_weights()
    if examples.trained_series_count == 1:
        return compute_error_quantiles(errors, weights, levels)[None]
    rows, scales = _get_table_rows(examples), compute_series_scales(errors, examples)
    pooled_quantiles = compute_error_quantiles(errors / scales[rows, None], weights, levels)
    table = scales[:, None, None] * pooled_quantiles
    table += _shrink_deviations(errors, examples, table)
    if 0.5 in levels[1:-1]:
        # The median is a point forecast for losses in the target's units, so it stays pooled.
        index = levels.index(0.5)
        median = compute_error_quantiles(errors, examples.compute_scale_weights(), [0.5])[:, 0]
        table[..., index] = median.clip(table[..., index - 1], table[..., index + 1])
    return table


def compute_series_offsets(errors: np.ndarray, examples: LabeledWindows) -> np.ndarray:
    """Return per-series offsets to pooled quantile forecasts: [series + 1, horizon, levels].

    Args:
        errors: Each label minus each forecast quantile, [origins, horizon, levels].
        examples: The windows that `errors` belong to.
    """
    zeros = np.zeros((examples.trained_series_count + 1, *errors.shape[1:]))
    by_level = [
        _shrink_deviations(errors[..., index], examples, zeros)[..., index]
        for index in range(errors.shape[-1])
    ]
    return np.stack(by_level, axis=-1)


def select_series_rows(table: np.ndarray, series_indices: np.ndarray) -> np.ndarray:
    """Return the rows of `table` at `series_indices`. A one-row table applies to all series."""
    return table[series_indices % len(table)]


def _shrink_deviations(
    errors: np.ndarray, examples: LabeledWindows, pooled: np.ndarray
) -> np.ndarray:
    """Return each series' error quantiles minus `pooled`, shrunk by effective sample size."""
    layout = examples.layout
    by_series = pd.DataFrame(errors).groupby(_get_table_rows(examples))
    counts = by_series.size()
    observed = by_series.quantile(layout.quantiles).to_numpy()
    observed = observed.reshape(len(counts), len(layout.quantiles), -1).mT
    effective_counts = counts.to_numpy() * compute_effective_sample_size(1, layout.horizon)
    shrinkage_weights = effective_counts / (effective_counts + _QUANTILE_PRIOR_WINDOWS)
    deviations = np.zeros_like(pooled)
    deviations[counts.index] = shrinkage_weights[:, None, None] * np.nan_to_num(
        observed - pooled[counts.index]
    )
    deviations[-1] = 0
    return deviations


def _get_table_rows(examples: LabeledWindows) -> np.ndarray:
    return examples.get_series_indices() % (examples.trained_series_count + 1)
