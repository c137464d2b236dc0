"""Permutation importance: how much a model's error rises when one input is shuffled."""

import numpy as np
import pandas as pd

from tsforecast.data.panel import Panel
from tsforecast.data.preprocessing.preprocessor import Preprocessor
from tsforecast.data.windows.panel_windows import EncodedPanel
from tsforecast.models import Forecaster
from tsforecast.models.forecast_table import compute_fold_floor, forecast_in_units

_ORIGINS_PER_RUN = 16  # consecutive origins share most of a network's computation
_MAX_SERIES_SAMPLED = 64
_MIN_WINDOWS = 5  # to permute among; with fewer, a window could receive its original rows


def sample_origins(panel: Panel, test: np.ndarray, max_count: int) -> np.ndarray:
    """Return all test origins, or short consecutive runs sampled over time and series.

    Args:
        panel: The data.
        test: The test origins.
        max_count: The maximum number of origins.
    """
    if len(test) <= max_count:
        return test
    generator, series = np.random.default_rng(0), panel.series_index[test]
    present = np.unique(series)
    count = max(_MAX_SERIES_SAMPLED, max_count * len(present) // len(test) + 1)
    test = test[np.isin(series, generator.permutation(present)[:count])]
    runs = generator.permutation(np.arange(0, len(test), _ORIGINS_PER_RUN))
    indices = (runs[:, None] + np.arange(_ORIGINS_PER_RUN)).ravel()
    return test[np.sort(indices[indices < len(test)][:max_count])]


def compute_permutation_errors(
    models: list[Forecaster],
    panel: Panel,
    preprocessor: Preprocessor,
    quantiles: list[float],
    test: np.ndarray,
    origins: np.ndarray,
) -> tuple[float, pd.Series]:
    """Return the ensemble's summed squared error, unpermuted and with each input permuted.

    Args:
        models: The ensemble.
        panel: The data.
        preprocessor: The preprocessor that `models` were fitted with.
        quantiles: The quantile levels.
        test: All test origins of the fold.
        origins: The subset of `test` to evaluate.
    """
    labels, floor = (
        panel.labels(origins),
        compute_fold_floor(panel, test)[test.searchsorted(origins)],
    )
    # Only these series are scaled again for each input.
    rows = np.flatnonzero(np.isin(panel.series_index, panel.series_index[origins]))
    subset, subset_origins = panel.select(rows), rows.searchsorted(origins)
    time_sources, series_sources = (
        _permute_times(panel, test)[rows],
        _permute_series(panel, test)[rows],
    )
    data = EncodedPanel(subset, preprocessor, quantiles)

    def compute_error(encoded: EncodedPanel) -> float:
        means = [
            forecast_in_units(model, encoded, subset_origins, floor)[..., 0] for model in models
        ]
        return float(np.nansum((np.mean(means, axis=0) - labels) ** 2))

    errors = {}
    for name in panel.spec.inputs:
        sources = series_sources if name in panel.spec.static else time_sources
        errors[name] = compute_error(data.with_input(name, panel.inputs[name].array[sources]))
    return compute_error(data), pd.Series(errors)


def _permute_times(panel: Panel, test: np.ndarray) -> np.ndarray:
    """For each row that `test` reads, return another row of its series from a similar period.

    Rows move in blocks, so that an input keeps its autocorrelation and loses only its alignment.
    """
    lookback, horizon, sources = (
        panel.spec.lookback,
        panel.spec.horizon,
        np.arange(len(panel.times)),
    )
    block = max(lookback, _ORIGINS_PER_RUN)
    for series_origins in np.split(test, np.flatnonzero(np.diff(panel.series_index[test])) + 1):
        stop = series_origins[-1] + horizon + 1
        first = min(series_origins[0] - lookback + 1, stop - _MIN_WINDOWS * (lookback + horizon))
        series = int(panel.series_index[series_origins[0]])
        first = max(first, int(panel.starts[series]))
        span = np.arange(stop - first)
        # The same draws for every series, so that none depends on the other series.
        fractions = np.random.default_rng(0).uniform(0.2, 0.8, len(span) // block + 1)
        shifts = (fractions * len(span)).astype(int)[span // block]
        sources[first + span] = first + (span + shifts) % len(span)
    return sources


def _permute_series(panel: Panel, test: np.ndarray) -> np.ndarray:
    """For each row, return the first row of another tested series, if there is one."""
    order = np.random.default_rng(0).permutation(np.unique(panel.series_index[test]))
    sources = np.arange(len(panel.series.categories))
    sources[order] = np.roll(order, 1)
    return panel.starts[sources[panel.series_index]]
