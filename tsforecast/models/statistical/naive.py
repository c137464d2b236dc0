"""Forecasts that any useful model must beat."""

from typing import override

import numpy as np

from tsforecast.data.panel import compute_running_mean
from tsforecast.data.preprocessing.preprocessor import InputSchema
from tsforecast.data.windows.panel_windows import LabeledWindows, Windows
from tsforecast.models.base import PointForecaster, validate_hyperparameter


class LastValue(PointForecaster):
    """Repeats the target's value at the origin."""

    @override
    def rows_needed(self, layout: InputSchema) -> int:
        return 1

    @override
    def mean(self, windows: Windows) -> np.ndarray:
        return windows.target_history(1).repeat(windows.layout.horizon, axis=1)


class Mean(PointForecaster):
    """Each step's mean label in training, in each series' scaled units."""

    @override
    def rows_needed(self, layout: InputSchema) -> int:
        return 1

    @override
    def fit_mean(self, examples: LabeledWindows) -> None:
        totals, counts = np.zeros((2, examples.layout.horizon))
        for chunk in examples.chunks():
            labels, weights = chunk.labels(), chunk.compute_equal_weights()[:, None]
            totals += np.nansum(weights * labels, axis=0)
            counts += (weights * np.isfinite(labels)).sum(axis=0)
        self.learned["mean"] = totals / counts

    @override
    def mean(self, windows: Windows) -> np.ndarray:
        return np.tile(self.learned["mean"], (len(windows), 1))


class Majority(Mean):
    """The baseline for direction. Its median is the training median, so has the majority sign."""


class SeasonalNaive(PointForecaster):
    """The last season repeats.

    Args:
        period: Rows in a season. By default a day of intraday data, a week of days, or a year.
    """

    def __init__(self, period: int | None = None) -> None:
        super().__init__()
        self.period = period

    @override
    def check(self, layout: InputSchema) -> None:
        validate_hyperparameter(
            self.rows_needed(layout) >= 1,
            self,
            "a period of 1 or more where times are integer steps",
            period=self.period,
        )

    @override
    def rows_needed(self, layout: InputSchema) -> int:
        return self.period or layout.season or 0

    @override
    def mean(self, windows: Windows) -> np.ndarray:
        layout = windows.layout
        period = self.rows_needed(layout)
        values = windows.target_history(period)[:, np.arange(layout.horizon) % period]
        return compute_running_mean(values) if layout.is_aggregated else values
