"""Diagnostic statistics of a model's forecasts."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tsforecast.evaluation.backtest import Backtest
from tsforecast.evaluation.metrics import directions, has_direction
from tsforecast.evaluation.significance import (
    compute_long_run_error,
    find_mean_shift,
    run_long_run_test,
)

_MIN_SERIES_TO_RANK = 3
_ROUNDING_VARIANCE = 1e-10  # a fraction of the outcome's variance that is only rounding error
_BREAK_LEVEL = 0.005  # strict, since the position of a break is fitted too
_MIN_REGIME_FRACTION = 0.1  # of the origins


def compute_step_diagnostics(backtest: Backtest, model: str) -> pd.DataFrame:
    """Compute the diagnostic columns of `scores.csv` for `model` in `backtest`."""
    table = backtest.table(model)
    parts = [mincer_zarnowitz(backtest, table), compute_spread(backtest, table["mean"])]
    if has_direction(table, backtest.kind):
        parts.append(pesaran_timmermann(backtest, table))
    if "last" in table:
        moves = pd.DataFrame(
            {name: (table[name] - table["last"]) ** 2 for name in ("mean", "actual")}
        )
        sizes = moves.groupby(table["step"]).sum()
        parts.append(np.sqrt(sizes["mean"] / sizes["actual"]).rename("move_from_last"))
    if backtest.series_count >= _MIN_SERIES_TO_RANK:
        parts.append(rank_correlation(backtest, table["mean"]))
    return pd.concat(parts, axis=1)


def mincer_zarnowitz(backtest: Backtest, table: pd.DataFrame) -> pd.DataFrame:
    """Regress the outcome on the forecast in `table`, with a HAC test that the slope is 1.

    Each series of `backtest` has its own intercept; otherwise level differences would count as
    skill.
    """
    x, y = backtest.centred(table["mean"]), backtest.centred(table["actual"])
    xx, xy, yy = (backtest.by_origin(product) for product in (x * x, x * y, y * y))
    means = table.groupby("step")[["actual", "mean"]].mean()
    rows = {}
    for step, actual, forecast in means.itertuples():
        if xx[step].sum() <= _ROUNDING_VARIANCE * yy[step].sum():
            continue
        slope = xy[step].sum() / xx[step].sum()
        influence = (xy[step] - slope * xx[step]) / xx[step].mean()
        error = compute_long_run_error(influence, backtest.reach(step))
        rows[step] = actual - slope * forecast, slope, error.size, error.test(slope - 1).p
    columns = ["mz_intercept", "mz_slope", "mz_slope_error", "mz_p"]
    return pd.DataFrame.from_dict(rows, "index", float, columns).reindex(backtest.steps)


def compute_spread(backtest: Backtest, forecast: pd.Series) -> pd.DataFrame:
    """Compute the standard deviation ratio and correlation of `forecast` and the outcome.

    Both are within each series and fold of `backtest`, since even a constant forecast changes when
    it is refitted.
    """
    x, y = (backtest.centred(v, by_fold=True) for v in (forecast, backtest.rows["actual"]))
    products = pd.DataFrame({"xx": x * x, "xy": x * y, "yy": y * y})
    sums = products.groupby(backtest.rows["step"]).sum()
    outcome_variation = sums["yy"].where(sums["yy"] > 0)
    correlation = (sums["xy"] / np.sqrt(sums["xx"] * outcome_variation)).mask(
        sums["xx"] < _ROUNDING_VARIANCE * outcome_variation, 0
    )
    return pd.DataFrame(
        {"spread_ratio": np.sqrt(sums["xx"] / outcome_variation), "correlation": correlation}
    )


def is_collapsed(spread_ratio: float, correlation: float, independent: float) -> bool:
    """Whether a forecast varies far less than the predictable signal does.

    An optimal forecast's spread ratio equals its correlation with the outcome. So it has collapsed
    only if a much higher correlation is attainable, and that is significant.

    Args:
        spread_ratio: The forecast's standard deviation divided by the outcome's.
        correlation: The highest correlation with the outcome that any predictor attains.
        independent: The number of independent outcomes.
    """
    return correlation > max(0.15, 3 / np.sqrt(independent)) and spread_ratio < correlation / 3


def pesaran_timmermann(backtest: Backtest, table: pd.DataFrame) -> pd.DataFrame:
    """Test if predicted and actual directions in `table` covary, with `backtest`'s overlap."""
    is_up, is_predicted_up = map(backtest.centred, directions(table, backtest.kind))
    products = backtest.by_origin(is_up * is_predicted_up)
    tests = {
        step: run_long_run_test(step_products, backtest.reach(step))
        for step, step_products in products.items()
    }
    return pd.DataFrame.from_dict(tests, "index", float, ["pt_statistic", "pt_p"])


def rank_correlation(backtest: Backtest, forecast: pd.Series) -> pd.Series:
    """Average Spearman's correlation of `forecast` across series over the origins of `backtest`."""
    x, y = backtest.compute_ranks(forecast), backtest.outcome_ranks
    xx, xy, yy, counts = map(backtest.by_origin, (x * x, x * y, y * y, np.ones(len(x))))
    means = {}
    for step in backtest.steps:
        correlations = pd.Series(xy[step]) / np.sqrt(xx[step] * yy[step])
        means[step] = correlations[counts[step] >= _MIN_SERIES_TO_RANK].mean()
    return pd.Series(means, name="rank_correlation")


def by_decile(backtest: Backtest, model: str) -> pd.DataFrame:
    """Average forecast and outcome per forecast decile of `model` in a one-step `backtest`.

    In a panel both are centered, as in `mincer_zarnowitz`.
    """
    values = backtest.table(model)[["mean", "actual"]]
    if backtest.series_count > 1:
        values = values.apply(backtest.centred)
    decile = (values["mean"].rank(method="first") - 1) * 10 // len(values)
    return values.groupby(decile).mean()


class Break(NamedTuple):
    """A structural break: `measure` shifts from `before` to `after` at `time`."""

    measure: str
    time: np.generic
    before: float
    after: float
    p: float


def find_breaks(backtest: Backtest, model: str) -> list[Break]:
    """Find shifts in the mean and absolute error of `model` in a one-step `backtest`."""
    (step,) = backtest.steps
    errors = backtest.rows["actual"] - backtest.values[model, None]["mean"]
    counts = backtest.by_origin(np.ones(len(errors)))[step]
    breaks = []
    for measure, values in (("mean error", errors), ("mean absolute error", errors.abs())):
        means = backtest.by_origin(values)[step] / counts
        index, p = find_mean_shift(means, backtest.reach(step))
        if p < _BREAK_LEVEL and min(index, len(means) - index) >= _MIN_REGIME_FRACTION * len(means):
            before, after = means[:index].mean(), means[index:].mean()
            breaks.append(Break(measure, backtest.get_origins(step)[index], before, after, p))
    return breaks
