import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.diagnostic import pesaran_timmermann

from tests.evaluation.tables import backtest_of, card_of, wander
from tsforecast.evaluation import diagnostics
from tsforecast.evaluation.findings import read_diagnostics

NOISE, SIGNAL, OTHER = np.random.default_rng(0).normal(size=(3, 800))


def warnings_about(actual, means, **context):
    findings = read_diagnostics(card_of(actual, means, **context), "net")
    return " ".join(finding.text for finding in findings if finding.is_warning)


def test_mincer_zarnowitz_matches_statsmodels_with_overlapping_errors():
    actual = 2 + 0.7 * SIGNAL + np.convolve(NOISE, np.ones(5), "same")
    step_diagnostics = diagnostics.compute_step_diagnostics(
        backtest_of(actual, {"net": SIGNAL}, step=5), "net"
    ).loc[5]
    options = {"maxlags": 4, "kernel": "uniform"}
    fit = sm.OLS(actual, sm.add_constant(SIGNAL)).fit(cov_type="HAC", cov_kwds=options)
    np.testing.assert_allclose(step_diagnostics[["mz_intercept", "mz_slope"]], fit.params)
    assert step_diagnostics["mz_slope_error"] == pytest.approx(fit.bse[1], rel=0.01)


def test_the_levels_of_a_panels_series_are_no_skill():
    levels = np.arange(4)[:, None] * 100
    backtest = backtest_of(levels + NOISE.reshape(4, -1), {"net": levels + OTHER.reshape(4, -1)})
    step_diagnostics = diagnostics.compute_step_diagnostics(backtest, "net").loc[1]
    assert abs(step_diagnostics["mz_slope"]) < 0.1 and abs(step_diagnostics["correlation"]) < 0.1


def test_pesaran_timmermann_matches_statsmodels_without_overlap():
    actual, forecast = 0.3 + NOISE + 0.15 * SIGNAL, SIGNAL + 0.2
    step_diagnostics = diagnostics.compute_step_diagnostics(
        backtest_of(actual, {"net": forecast}, "return"), "net"
    ).loc[1]
    assert step_diagnostics["pt_statistic"] == pytest.approx(
        pesaran_timmermann(actual, forecast)[0], rel=0.05
    )


def test_pesaran_timmermann_is_not_fooled_by_overlap():
    rng, p_values, plain = np.random.default_rng(0), [], []
    for _ in range(60):
        actual, forecast = (np.convolve(rng.normal(size=409), np.ones(10), "valid") for _ in "ab")
        backtest = backtest_of(actual, {"net": forecast}, "return", step=10)
        p_values.append(
            diagnostics.pesaran_timmermann(backtest, backtest.table("net"))["pt_p"].item()
        )
        plain.append(pesaran_timmermann(actual, forecast)[1])
    assert np.mean(np.less(p_values, 0.05)) <= 0.1 < 0.2 < np.mean(np.less(plain, 0.05))


def test_rank_correlation_matches_scipy_with_ties():
    actual, forecast = (NOISE + SIGNAL).round().reshape(20, -1), SIGNAL.reshape(20, -1)
    expected = np.mean(
        [stats.spearmanr(*pair)[0] for pair in zip(actual.T, forecast.T, strict=True)]
    )
    step_diagnostics = diagnostics.compute_step_diagnostics(
        backtest_of(actual, {"net": forecast}), "net"
    )
    assert step_diagnostics.loc[1, "rank_correlation"] == pytest.approx(expected)


def test_deciles_hold_the_means_of_sorted_tenths():
    deciles = diagnostics.by_decile(backtest_of(NOISE + SIGNAL, {"net": SIGNAL}), "net")
    expected = (NOISE + SIGNAL)[SIGNAL.argsort()].reshape(10, -1).mean(axis=1)
    np.testing.assert_allclose(deciles["actual"], expected)


def test_proper_shrinkage_and_flatness_on_noise_raise_no_warning():
    assert not warnings_about(NOISE + 0.3 * SIGNAL, {"net": 0.3 * SIGNAL, "mean": 0.0})
    assert not warnings_about(NOISE, {"net": 0.0, "other": OTHER})


@pytest.mark.parametrize(
    ("forecast", "words"),
    [(2 * SIGNAL, "over-reacts"), (0.5 * SIGNAL, "under-reacts"), (0.0, "collapsed toward")],
)
def test_a_fault_is_named(forecast, words):
    assert words in warnings_about(NOISE + SIGNAL, {"net": forecast, "ridge": SIGNAL})


def test_a_forecast_that_repeats_the_last_value_is_named():
    level = wander(np.random.default_rng(0), 0.99, 801)
    actual, last = level[1:], level[:-1]
    assert "only trails" in warnings_about(actual, {"net": last + 0.01 * OTHER}, last=last)
    assert "trails" not in warnings_about(actual, {"net": (last + actual) / 2}, last=last)


@pytest.mark.parametrize(
    ("errors", "measure"),
    [
        (lambda late: NOISE + late, "mean error"),
        (lambda late: NOISE * (1 + late), "mean absolute error"),
    ],
)
def test_a_break_is_dated(errors, measure):
    backtest = backtest_of(errors(np.arange(800) >= 500), {"net": 0.0})
    times = {found.measure: found.time for found in diagnostics.find_breaks(backtest, "net")}
    assert abs(times[measure] - backtest.get_origins(1)[500]) <= np.timedelta64(15, "D")


def test_steady_but_autocorrelated_errors_seldom_show_a_break():
    rng = np.random.default_rng(0)
    backtests = (backtest_of(wander(rng, 0.6, 500), {"net": 0.0}) for _ in range(40))
    assert sum(bool(diagnostics.find_breaks(backtest, "net")) for backtest in backtests) <= 3
