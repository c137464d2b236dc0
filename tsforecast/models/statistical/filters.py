"""The base of models that run a filter along each series."""

import warnings
from abc import abstractmethod
from typing import NamedTuple, override

import numpy as np
from scipy.signal import lfilter

from tsforecast.data.panel import compute_running_mean
from tsforecast.data.preprocessing.preprocessor import InputSchema
from tsforecast.data.windows.panel_windows import LabeledWindows, SeriesRows, Windows
from tsforecast.errors import UserError, format_list
from tsforecast.models.base import PointForecaster
from tsforecast.models.statistical.least_squares import (
    build_normal_equations,
    solve_normal_equations,
)
from tsforecast.target_kinds import NEEDS_VOLATILITY, VARIANCE_SCALES

MIN_ROWS = 60
_RECENT_ROWS = 22


class Estimate(NamedTuple):
    """The estimated parameters of a filter, and whether the optimizer converged."""

    parameters: np.ndarray
    has_converged: bool


class FilterModel(PointForecaster):
    """Per series: estimate a filter, then regress each step's label on the filter's output.

    A row with a missing value is skipped. A series that cannot be estimated, or that is new, is
    forecast by its recent mean, and the run reports it.
    """

    is_low_cost = False
    filter_warmup_rows = 4096

    def __init__(self) -> None:
        super().__init__()
        self._problems: list[str] = []

    @abstractmethod
    def estimate(self, values: np.ndarray) -> Estimate:
        """Estimate the parameters from `values` [rows, columns] of one series."""

    @abstractmethod
    def compute_signals(
        self, parameters: np.ndarray, values: np.ndarray, origins: np.ndarray, layout: InputSchema
    ) -> np.ndarray:
        """Return regressors [origins, horizon, terms], each from the rows up to its origin.

        Args:
            parameters: The result of `estimate`.
            values: [rows, columns] of one series.
            origins: Row indices into `values`.
            layout: The input schema.
        """

    def select_filter_inputs(self, columns: np.ndarray, layout: InputSchema) -> np.ndarray:
        """Return the filter's input columns.

        Args:
            columns: [rows, 1 + extra columns], with the target first.
            layout: The input schema.
        """
        return columns[:, 1:]

    @override
    def rows_needed(self, layout: InputSchema) -> int:
        return _RECENT_ROWS

    @override
    def problems(self) -> list[str]:
        return self._problems

    @override
    def fit_mean(self, examples: LabeledWindows) -> None:
        unconverged, failed = [], []
        for series in self._split_by_series(examples):
            values, origins = self._select_complete_rows(series, examples.layout)
            fitted = values[max(origins[0], 0) :]  # a rolling fold starts late
            if series.series_index < 0 or len(fitted) < MIN_ROWS or not fitted.std(axis=0).all():
                failed.append(series.name)
                continue
            with warnings.catch_warnings(action="ignore"):  # failures are reported below
                parameters, has_converged = self.estimate(fitted)
                regressors = self._build_regressors(parameters, values, origins, examples.layout)
            if not np.isfinite(regressors).all():
                failed.append(series.name)
                continue
            unconverged += [] if has_converged else [series.name]
            labels = examples[series.windows].labels()
            products = build_normal_equations(regressors, labels, np.ones(len(labels)))
            self.learned[f"parameters.{series.series_index}"] = parameters
            self.learned[f"mapping.{series.series_index}"] = solve_normal_equations(products)
        if not self.learned:
            raise UserError(
                f"{self.name} could be estimated on no series. It needs {MIN_ROWS} training "
                "rows that are complete and not constant. Add data, or leave this model out."
            )
        for names, text in (
            (unconverged, "did not converge, and uses its last estimate"),
            (failed, "could not be estimated, and gives the recent mean"),
        ):
            if names:
                self._problems.append(f"{text}, for {format_list(names)}")

    @override
    def mean(self, windows: Windows) -> np.ndarray:
        layout = windows.layout
        recent = windows.target_history(_RECENT_ROWS).mean(axis=1, keepdims=True, dtype=np.float64)
        mean = recent.repeat(layout.horizon, axis=1)
        for series in self._split_by_series(windows):
            values, origins = self._select_complete_rows(series, layout)
            parameters = self.learned.get(f"parameters.{series.series_index}")
            if parameters is not None and len(values):
                regressors = self._build_regressors(parameters, values, origins, layout)
                filtered = (regressors * self.learned[f"mapping.{series.series_index}"]).sum(-1)
                mean[series.windows] = np.where(
                    origins[:, None] >= 0, filtered, mean[series.windows]
                )
        return mean

    @override
    def compute_mean_in_chunks(self, windows: Windows) -> np.ndarray:
        return self.mean(windows)  # in chunks, each would filter the whole past again

    def _split_by_series(self, windows: Windows) -> list[SeriesRows]:
        return list(
            windows.split_by_series([windows.layout.past.reals[0], *self.get_extra_columns()])
        )

    def _select_complete_rows(
        self, series: SeriesRows, layout: InputSchema
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows without missing values, and each origin's last such row, or -1."""
        values = self.select_filter_inputs(series.values, layout)
        is_complete = np.isfinite(values).all(axis=1)
        return values[is_complete], is_complete.cumsum()[series.origins] - 1

    def _build_regressors(
        self, parameters: np.ndarray, values: np.ndarray, origins: np.ndarray, layout: InputSchema
    ) -> np.ndarray:
        signals = self.compute_signals(parameters, values, origins.clip(0), layout)
        return np.concatenate([np.ones_like(signals[..., :1]), signals], axis=-1)


class VarianceModel(FilterModel):
    """A model of the variance of returns, mapped to the target by a linear regression.

    The regression absorbs the units, the gap between the log of a mean and the mean of logs, and
    any bias of the target as a measure of close-to-close variance.

    Args:
        returns: The column of returns, in any unit.
    """

    def __init__(self, returns: str = "log_return") -> None:
        super().__init__()
        self.returns = returns

    @abstractmethod
    def forecast_log_variances(
        self, parameters: np.ndarray, values: np.ndarray, origins: np.ndarray, horizon: int
    ) -> np.ndarray:
        """Forecast the log variance, up to a constant: [origins, horizon].

        Args:
            parameters: The result of `estimate`.
            values: [rows, columns] of one series.
            origins: Row indices into `values`.
            horizon: The number of steps.
        """

    @override
    def get_extra_columns(self) -> list[str]:
        return [self.returns]

    @override
    def check(self, layout: InputSchema) -> None:
        if layout.target_kind not in VARIANCE_SCALES:
            raise UserError(f"{self.name} needs {NEEDS_VOLATILITY}.")

    @override
    def compute_signals(
        self, parameters: np.ndarray, values: np.ndarray, origins: np.ndarray, layout: InputSchema
    ) -> np.ndarray:
        log_variances = self.forecast_log_variances(parameters, values, origins, layout.horizon)
        path = VARIANCE_SCALES[layout.target_kind].from_log_variance(log_variances)
        return (compute_running_mean(path) if layout.is_aggregated else path)[..., None]


def run_linear_recursion(innovations: np.ndarray, decay: float, initial: float) -> np.ndarray:
    """Compute x[t] = `innovations`[t] + `decay` * x[t - 1], where x[-1] = `initial`."""
    return lfilter([1.0], [1.0, -decay], innovations, zi=[decay * initial])[0]
