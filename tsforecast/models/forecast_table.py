"""Conversion of forecasts to rows of the forecast table."""

import numpy as np
import pandas as pd

from tsforecast.data.panel import Panel
from tsforecast.data.training_profile import is_non_negative
from tsforecast.data.windows.panel_windows import EncodedPanel, Forecast, Windows
from tsforecast.errors import UserError
from tsforecast.evaluation.metrics import RAW, format_quantile_column
from tsforecast.models import Forecaster


def forecast_in_units(
    model: Forecaster, data: EncodedPanel, origins: np.ndarray, floor: np.ndarray | None = None
) -> np.ndarray:
    """Return the mean, then the quantiles, in target units: [origins, horizon, 1 + quantiles].

    Args:
        model: The fitted model.
        data: The panel, encoded with the model's preprocessor.
        origins: The row indices to forecast from.
        floor: The lower bound. By default, that of a model fitted just before the earliest origin.
    """
    forecast: Forecast = model.forecast(Windows(data, origins))
    values = np.concatenate([forecast.mean[..., None], forecast.quantiles], axis=-1)
    if not np.isfinite(values).all():
        raise UserError(
            f"{model.name} gave forecasts that are not finite. Look for extreme values in the "
            "data, and for a target that is mostly empty."
        )
    floor = compute_fold_floor(data.panel, origins) if floor is None else floor
    return np.maximum(data.to_target_units(origins, values), floor)


def tabulate_forecasts(model: Forecaster, windows: Windows) -> pd.DataFrame:
    """Return the uncalibrated forecasts of `model` from `windows` as forecast table rows."""
    data, origins = windows._data, windows.origins
    values = forecast_in_units(model, data, origins)
    table = build_forecast_rows(data.panel, origins, values, data.layout.quantiles)
    table.insert(0, "model", model.name)
    return table


def compute_floor(panel: Panel, origins: np.ndarray, was_non_negative: bool) -> np.ndarray:
    """Return the forecasts' lower bound [origins, 1, 1]: 0 until a series has been negative.

    Args:
        panel: The data.
        origins: The row indices to forecast from.
        was_non_negative: Whether the target was non-negative in training. If not, there is no
            bound.
    """
    negative = np.flatnonzero(panel.target < 0)
    first = panel.starts[panel.series_index[origins]]
    has_been_negative = negative.searchsorted(origins, "right") > negative.searchsorted(first)
    return np.where(has_been_negative | (not was_non_negative), -np.inf, 0.0)[:, None, None]


def compute_fold_floor(panel: Panel, test: np.ndarray) -> np.ndarray:
    """Return `compute_floor` for the `test` origins of `panel`, for a model fitted before them."""
    return compute_floor(
        panel, test, is_non_negative(panel, panel.times <= panel.times[test].min())
    )


def build_forecast_rows(
    panel: Panel,
    origins: np.ndarray,
    values: np.ndarray,
    quantiles: list[float],
    calibrated: np.ndarray | None = None,
) -> pd.DataFrame:
    """Build the forecast table, with one row per origin and step.

    Args:
        panel: The data.
        origins: The row indices of the forecast origins.
        values: The mean, then the quantiles: [origins, horizon, 1 + quantiles].
        quantiles: The quantile levels.
        calibrated: Calibrated quantiles [origins, horizon, quantiles]. If given, they take the
            quantile column names, and the uncalibrated ones get the `RAW` prefix.
    """
    names = [format_quantile_column(level) for level in quantiles]
    if calibrated is not None:
        values = np.concatenate([values[..., :1], calibrated, values[..., 1:]], axis=-1)
        names += [RAW + name for name in names]
    return build_key_rows(panel, origins).assign(
        time=panel.times[panel.get_future_rows(origins).ravel()],
        actual=panel.labels(origins).ravel(),
        **dict(zip(["mean", *names], values.reshape(-1, values.shape[-1]).T, strict=True)),
    )


def build_key_rows(panel: Panel, origins: np.ndarray) -> pd.DataFrame:
    """Build the `series`, `origin` and `step` columns for these `origins` of `panel`."""
    horizon = panel.spec.horizon
    origin_rows = origins.repeat(horizon)
    return pd.DataFrame(
        {
            "series": panel.series[origin_rows],
            "origin": panel.times[origin_rows],
            "step": np.tile(np.arange(1, horizon + 1), len(origins)),
        }
    )
