import numpy as np
import pytest
from scipy import stats

import tsforecast
from tests.evaluation.tables import backtest_of
from tests.helpers import bars, make_quick_config
from tsforecast.evaluation.trading import BUY_AND_HOLD, Trading, backtest_value_at_risk

pytestmark = pytest.mark.usefixtures("disable_figures")

RETURNS = 0.01 * np.random.default_rng(0).normal(size=500)


def test_a_sign_strategy_matches_a_ledger():
    calls = np.roll(RETURNS, 1)
    backtest = backtest_of(RETURNS, {"net": calls}, "return", next_return=RETURNS)
    trading = Trading.from_backtest(backtest, cost_bps=20)
    held, expected = 0.0, []
    for call, move in zip(np.sign(calls), np.expm1(RETURNS), strict=True):
        expected.append(call * move - 0.002 * abs(call - held))
        held = call * (1 + move) / (1 + call * move)
    np.testing.assert_allclose(trading.returns["net"], expected)
    np.testing.assert_allclose(trading.returns[BUY_AND_HOLD][1:], np.expm1(RETURNS[1:]))

    strategy_summary = trading.summary.iloc[0]
    assert strategy_summary["sharpe"] == pytest.approx(
        np.sqrt(365.25) * np.mean(expected) / np.std(expected, ddof=1)
    )
    width = 2 * 1.96 * np.sqrt(365.25 / 500)  # for independent returns
    assert strategy_summary["sharpe_high"] - strategy_summary["sharpe_low"] == pytest.approx(
        width, rel=0.3
    )


def test_foresight_is_told_from_luck():
    means = {"seer": RETURNS, "fool": -RETURNS, "holder": 1.0}
    trading = Trading.from_backtest(backtest_of(RETURNS, means, "return", next_return=RETURNS), 10)
    for model, words in zip(
        means, ["beyond chance", "clearly worse", "may be chance"], strict=True
    ):
        assert words in trading.describe_result(model)


def test_volatility_targeting_sizes_by_earlier_forecasts_only():
    volatility = np.where(np.arange(500) < 100, 0.01, 0.04)
    backtest = backtest_of(
        RETURNS, {"net": np.log(volatility)}, "log_volatility", next_return=RETURNS
    )
    positions = Trading.from_backtest(backtest, 0).returns["net"] / np.expm1(RETURNS)
    np.testing.assert_allclose(positions, volatility.cumsum() / np.arange(1, 501) / volatility)


def test_a_run_trades_the_bar_after_each_origin():
    table = bars()
    config = make_quick_config("LastValue", {"target": "log_return", "lookback": 5, "horizon": 2})
    run = tsforecast.fit(config, {"evaluation": {"cost_bps": 0}}, data=table)
    moves = table.set_index("date")["close"].pct_change()
    origins = run.forecasts["origin"].unique()
    expected = (np.sign(moves) * moves.shift(-1))[origins].mean() * 365.25
    assert run.details["trading"]["annual_return"][0] == pytest.approx(expected, rel=1e-4)
    assert run.details["value_at_risk"]["level"].tolist() == [0.1]


def test_value_at_risk_tells_a_wrong_rate_from_clusters():
    breaches = {"fair": np.random.default_rng(1).uniform(size=500) < 0.1}
    breaches |= {"often": np.random.default_rng(1).uniform(size=500) < 0.2}
    breaches |= {"clustered": np.arange(500) % 100 < 10}
    means = {name: np.where(breach, 2.0, 0.0) for name, breach in breaches.items()}
    tests = backtest_value_at_risk(backtest_of(np.zeros(500), means, "return")).set_index("model")
    assert (tests["kupiec_p"] < 0.05).tolist() == [False, True, False]
    assert (tests["independence_p"] < 0.05).tolist() == [False, False, True]
    count = breaches["often"].sum()
    ratio = 2 * np.diff(stats.binom.logpmf(count, 500, [0.1, count / 500]))
    assert tests.loc["often", "kupiec_p"] == pytest.approx(stats.chi2.sf(ratio[0], 1), abs=1e-12)
