"""Losses per row of a forecast table."""

import re
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import ndtri

from tsforecast.target_kinds import VARIANCE_SCALES, TargetKind, VarianceScale

LossName = Literal["squared", "absolute", "pinball", "qlike", "direction"]
RAW = "raw_"  # column name prefix of an uncalibrated quantile


def format_quantile_column(level: float) -> str:
    """Return the column name of the quantile at `level`, such as `q0.1`."""
    return f"q{np.format_float_positional(level)}"


def quantile_levels(table: pd.DataFrame) -> list[float]:
    """Return the sorted levels of the quantile columns of `table`."""
    return sorted(float(name[1:]) for name in table if re.fullmatch(r"q0\.\d+", name))


def with_raw_quantiles(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with its quantiles as they were before calibration."""
    names = map(format_quantile_column, quantile_levels(table))
    return table.assign(**{name: table[RAW + name] for name in names if RAW + name in table})


def median(table: pd.DataFrame) -> pd.Series:
    """Return the median column of `table`, or the mean if it has none."""
    return table["q0.5" if "q0.5" in table else "mean"]


def interval(table: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Return the lowest and the highest quantile column of `table`."""
    levels = quantile_levels(table)
    return table[format_quantile_column(levels[0])], table[format_quantile_column(levels[-1])]


def implied_deviation(table: pd.DataFrame) -> np.ndarray:
    """Return the normal standard deviation that the outer quantiles of `table` imply, or 0."""
    levels = quantile_levels(table)
    if len(levels) < 2:
        return np.zeros(len(table))
    lower, upper = interval(table)
    return (upper - lower).to_numpy() / np.ptp(ndtri(levels))


def compute_squared_error(table: pd.DataFrame) -> pd.Series:
    """Compute the squared error of the mean, per row of `table`."""
    return (table["actual"] - table["mean"]) ** 2


def compute_absolute_error(table: pd.DataFrame) -> pd.Series:
    """Compute the absolute error of the median, which minimizes it, per row of `table`."""
    return (table["actual"] - median(table)).abs()


def pinball_at(table: pd.DataFrame, level: float) -> pd.Series:
    """Compute the pinball loss of the quantile at `level`, per row of `table`."""
    error = table["actual"] - table[format_quantile_column(level)]
    return np.maximum(level * error, (level - 1) * error)


def compute_pinball_loss(table: pd.DataFrame) -> pd.Series:
    """Compute the mean pinball loss over all quantiles, per row of `table`."""
    levels = quantile_levels(table)
    return sum(pinball_at(table, level) for level in levels) / len(levels)


def quantile_crps(table: pd.DataFrame) -> pd.Series:
    """Approximate the CRPS per row of `table` from its quantiles.

    This is twice the pinball loss integrated over all levels, each using its nearest quantile.
    """
    levels = quantile_levels(table)
    weights = np.diff([0, *((low + high) / 2 for low, high in pairwise(levels)), 1])
    pairs = zip(levels, weights, strict=True)
    return 2 * sum(weight * pinball_at(table, level) for level, weight in pairs)


def is_covered(table: pd.DataFrame) -> pd.Series:
    """Return 1.0 for the rows of `table` whose outcome is inside the interval, or else 0.0."""
    return table["actual"].between(*interval(table)).astype(float)


def log_variance_forecast(table: pd.DataFrame, scale: VarianceScale) -> np.ndarray:
    """Convert forecasts in `table` from `scale` to the log expected variance; NaN if undefined.

    A forecast of a volatility or a logarithm becomes one of the variance as if it were normal,
    with the spread that the model's own outer quantiles imply.
    """
    mean, deviation = table["mean"].to_numpy(), implied_deviation(with_raw_quantiles(table))
    if scale.is_log:
        return scale.to_log_variance(mean) + 0.5 * (deviation / scale.power) ** 2
    return scale.to_log_variance(mean if scale.power == 1 else np.hypot(mean, deviation))


def compute_qlike(table: pd.DataFrame, scale: VarianceScale) -> pd.Series:
    """Compute QLIKE (Patton 2011) per row of `table`, whose values are on `scale`.

    It is r - ln r - 1, where r is the outcome's variance divided by the forecast's.
    """
    outcome = scale.to_log_variance(table["actual"].to_numpy())
    forecast = log_variance_forecast(table, scale)
    # A variance of zero or less has no loss, so it is charged as the smallest outcome.
    excess = outcome - np.where(np.isnan(forecast), np.nanmin(outcome), forecast)
    return pd.Series(np.expm1(excess) - excess, table.index)


def directions(table: pd.DataFrame, kind: TargetKind | None) -> tuple[pd.Series, pd.Series]:
    """Return whether the outcome and the median in `table` are up.

    The reference is 0 if `kind` is "return", or else the column `last`.
    """
    start = 0 if kind == "return" else table["last"]
    return table["actual"] > start, median(table) > start


def has_direction(table: pd.DataFrame, kind: TargetKind | None) -> bool:
    """Whether `directions` is defined for `table` and a target of this `kind`."""
    return kind == "return" or "last" in table


def crps(paths: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Compute the CRPS of the sampled `paths` [..., samples] against `actual` [...]."""
    count = paths.shape[-1]
    weights = (2 * np.arange(1, count + 1) - count - 1) / count**2
    errors = paths - actual[..., None]
    mean_error, spread = np.abs(errors).mean(-1), np.sort(paths) @ weights
    return mean_error - spread


METRIC_OF_LOSS: dict[LossName, str] = {
    "squared": "mse",
    "absolute": "mae",
    "pinball": "pinball",
    "qlike": "qlike",
    "direction": "wrong_direction",
}


def compute_row_metrics(table: pd.DataFrame, kind: TargetKind | None) -> pd.DataFrame:
    """Compute each metric that applies to `table` and `kind`, per row; NaN without an outcome."""
    metrics = {"mse": compute_squared_error(table), "mae": compute_absolute_error(table)}
    if "naive_error" in table:
        metrics["mase"] = metrics["mae"] / table["naive_error"].where(table["naive_error"] > 0)
    if len(levels := quantile_levels(table)) > 1:
        lower, upper = interval(table)
        metrics["pinball"], metrics["crps"] = compute_pinball_loss(table), quantile_crps(table)
        metrics["coverage"], metrics["width"] = is_covered(table), upper - lower
        if RAW + format_quantile_column(levels[0]) in table:
            raw = with_raw_quantiles(table)
            metrics["raw_pinball"], metrics["raw_coverage"] = (
                compute_pinball_loss(raw),
                is_covered(raw),
            )
    if kind in VARIANCE_SCALES:
        metrics["qlike"] = compute_qlike(table, VARIANCE_SCALES[kind])
    if has_direction(table, kind):
        is_up, is_predicted_up = directions(table, kind)
        metrics["wrong_direction"] = (is_up != is_predicted_up).astype(float)
    return pd.DataFrame(metrics).where(table["actual"].notna(), axis=0)
