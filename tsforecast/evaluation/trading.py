"""A simple trading simulation on the forecasts, and value-at-risk tests."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tsforecast.evaluation.backtest import Backtest
from tsforecast.evaluation.metrics import (
    format_quantile_column,
    log_variance_forecast,
    quantile_levels,
)
from tsforecast.evaluation.significance import estimate_block_length
from tsforecast.target_kinds import VARIANCE_SCALES

BUY_AND_HOLD = "buy and hold"
MAX_LEVERAGE = 2.0
_MIN_PERIODS = 30
_BOOTSTRAP_DRAWS = 500


@dataclass(frozen=True, eq=False)
class Trading:
    """A position is taken at the origin's close and earns the next row's return, less costs.

    Attributes:
        returns: Per origin and strategy, averaged over the series.
        summary: One row per strategy.
    """

    returns: pd.DataFrame
    summary: pd.DataFrame

    @classmethod
    def from_backtest(cls, backtest: Backtest, cost_bps: float) -> Self | None:
        """Simulate trading on each model of `backtest`, at a cost of `cost_bps` basis points.

        Return None unless these are dated forecasts of the returns or volatility of prices.
        """
        is_tradable = backtest.kind == "return" or backtest.kind in VARIANCE_SCALES
        rows = backtest.rows
        if not (is_tradable and "next_return" in rows and rows["origin"].dtype.kind == "M"):
            return None
        backtest = backtest.select((rows["step"] == 1) & rows["next_return"].notna())
        rows = backtest.rows
        if rows["origin"].nunique() < _MIN_PERIODS:
            return None
        positions = pd.DataFrame(
            {model: _compute_positions(backtest, model) for model in backtest.models}
        )
        positions[BUY_AND_HOLD] = 1.0
        simple_returns = np.expm1(rows["next_return"])
        gross = positions.mul(simple_returns, axis=0)
        # The previous position after its return, as a fraction of the resulting wealth.
        drifted = positions.mul(1 + simple_returns, axis=0) / (1 + gross).clip(lower=1e-3)
        traded = (
            positions - drifted.groupby(rows["series"], observed=True).shift(fill_value=0)
        ).abs()
        returns = (gross - cost_bps / 1e4 * traded).groupby(rows["origin"]).mean()
        summary = _summarize_returns(returns)
        summary["turnover"] = traded.groupby(
            rows["origin"]
        ).mean().mean() * _count_periods_per_year(returns)
        return cls(returns, summary.rename_axis("model").reset_index())

    def describe_result(self, model: str) -> str:
        """Compare the Sharpe ratio of `model` with that of buy and hold, in words."""
        strategy, holding = (self.summary.set_index("model").loc[n] for n in (model, BUY_AND_HOLD))
        if strategy["over_holding_low"] > 0:
            conclusion = "That lead is beyond chance in this sample"
        elif strategy["over_holding_high"] < 0:
            conclusion = "It is clearly worse than holding"
        else:
            conclusion = "The difference may be chance"
        return (
            f"After costs, trading on {model} has a Sharpe ratio of {strategy['sharpe']:z.2f}, and "
            f"buying and holding {holding['sharpe']:z.2f}. {conclusion}."
        )


def compute_wealth(returns: pd.DataFrame) -> pd.DataFrame:
    """Compound `returns` on one unit invested. Wealth stays at zero once it reaches it."""
    return (1 + returns).clip(lower=0).cumprod()


def _compute_positions(backtest: Backtest, model: str) -> pd.Series:
    """Return the forecast's sign, or the mean past volatility forecast over the current one."""
    table = backtest.table(model)
    if backtest.kind == "return":
        return np.sign(table["mean"])
    log_variance = log_variance_forecast(table, VARIANCE_SCALES[backtest.kind])
    volatility = pd.Series(np.exp(0.5 * log_variance))
    expanding_mean = (
        volatility.groupby(table["series"], observed=True).expanding().mean().droplevel(0)
    )
    # Without a positive forecast, hold a position of 1.
    return (expanding_mean / volatility).clip(upper=MAX_LEVERAGE).fillna(1.0)


def _count_periods_per_year(returns: pd.DataFrame) -> float:
    return (len(returns) - 1) / ((returns.index[-1] - returns.index[0]) / pd.Timedelta(days=365.25))


def _summarize_returns(returns: pd.DataFrame) -> pd.DataFrame:
    from arch.bootstrap import StationaryBootstrap  # slow to import

    per_year = _count_periods_per_year(returns)

    def compute_sharpe(values: np.ndarray) -> np.ndarray:
        deviation = values.std(axis=0, ddof=1)
        return np.sqrt(per_year) * values.mean(axis=0) / np.where(deviation > 0, deviation, np.inf)

    bootstrap = StationaryBootstrap(
        estimate_block_length(len(returns), 1), returns.to_numpy(), seed=0
    )
    draws = bootstrap.apply(
        compute_sharpe, _BOOTSTRAP_DRAWS
    )  # [draws, strategies], buy and hold last
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    edge_low, edge_high = np.quantile(draws - draws[:, -1:], [0.025, 0.975], axis=0)
    wealth_curves = compute_wealth(returns)
    columns = {
        "sharpe": compute_sharpe(returns.to_numpy()),
        "sharpe_low": low,
        "sharpe_high": high,
        "over_holding_low": edge_low,
        "over_holding_high": edge_high,
        "annual_return": returns.mean() * per_year,
        "annual_volatility": returns.std() * np.sqrt(per_year),
        "worst_drawdown": (1 - wealth_curves / wealth_curves.cummax().clip(lower=1)).max(),
    }
    return pd.DataFrame(columns, returns.columns)


def backtest_value_at_risk(backtest: Backtest) -> pd.DataFrame | None:
    """Run Kupiec's and Christoffersen's tests per series and lower quantile in `backtest`.

    Only at step 1, since the tests take labels that do not overlap.
    """
    if backtest.kind != "return" or backtest.overlap > 1:
        return None
    from arch.univariate import backtest as tests  # slow to import

    backtest, results = backtest.at_steps([1]), []
    for model in backtest.models:
        table = backtest.table(model)
        levels = [level for level in quantile_levels(table) if level < 0.5]
        for series, rows in table.groupby("series", observed=True):
            for level in levels if len(rows) >= _MIN_PERIODS else []:
                returns, risk = (
                    rows["actual"].to_numpy(),
                    -rows[format_quantile_column(level)].to_numpy(),
                )
                result = {
                    "breach_rate": tests.var_exceptions(returns, risk).mean(),
                    "kupiec_p": tests.kupiec_pof(returns, risk, level).pval,
                    "independence_p": tests.christoffersen_independence(returns, risk).pval,
                    "christoffersen_p": tests.christoffersen_conditional_coverage(
                        returns, risk, level
                    ).pval,
                }
                results.append({"model": model, "series": series, "level": level} | result)
    return pd.DataFrame(results) if results else None
