import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from arch import arch_model
from arch.data import sp500

import tsforecast
from tests.helpers import (
    RETAIL_ROLES,
    bars,
    make_first_fold,
    make_model_config,
    make_quick_config,
    make_retail_panel,
    make_series,
)
from tsforecast import UserError, models
from tsforecast.models.statistical.filters import Estimate

pytestmark = pytest.mark.usefixtures("disable_figures")

RETURNS = 100 * np.diff(np.log(sp500.load()["Adj Close"].to_numpy()))[:2500]


def simulate_realized_garch(rows=4000):
    """omega 0.05, beta 0.6, gammas 0.45 and -0.1, xi -0.2, phi 1, taus -0.07 and 0.07."""
    z, u = np.random.default_rng(0).normal(size=(2, rows))
    log_h, log_x = np.zeros((2, rows))
    for t in range(2, rows):
        log_h[t] = 0.05 + 0.6 * log_h[t - 1] + 0.45 * log_x[t - 1] - 0.1 * log_x[t - 2]
        log_x[t] = -0.2 + log_h[t] - 0.07 * z[t] + 0.07 * (z[t] ** 2 - 1) + 0.4 * u[t]
    return z * np.exp(log_h / 2), log_x


@pytest.mark.parametrize("model", [models.GARCH(), models.GJR()], ids=["garch", "gjr"])
def test_garch_forecasts_equal_those_of_arch(model):
    parameters, has_converged = model.estimate(RETURNS[:, None] / 100)
    actual = np.exp(
        model.forecast_log_variances(parameters, RETURNS[:, None] / 100, np.arange(2000, 2500), 5)
    )
    reference = arch_model(RETURNS, o=model.asymmetric_terms, dist="t").fit(disp="off")
    expected = reference.forecast(horizon=5, start=2000).variance
    assert has_converged
    np.testing.assert_allclose(actual * RETURNS.var(), expected, rtol=5e-3)


def test_realized_garch_recovers_its_parameters_and_forecasts_their_recursion():
    values = np.column_stack(simulate_realized_garch())
    model = models.RealizedGARCH()
    parameters, has_converged = model.estimate(values)
    assert has_converged
    np.testing.assert_allclose(
        np.delete(parameters, 4), [0.05, 0.6, 0.45, -0.1, -0.2, 1], atol=0.06
    )
    omega, beta, gamma1, gamma2, _, xi, phi = parameters
    path = model.forecast_log_variances(parameters, values, np.array([3000]), 400)[0]
    assert path[-1] == pytest.approx(
        (omega + (gamma1 + gamma2) * xi) / (1 - beta - (gamma1 + gamma2) * phi)
    )


def test_stochastic_volatility_is_a_kalman_filter_that_finds_the_persistence():
    shocks, noise = np.random.default_rng(0).normal(size=(2, 5000))
    log_variance = np.convolve(0.3 * shocks, 0.96 ** np.arange(300))[:5000]
    returns = noise * np.exp(log_variance / 2)
    model = models.StochasticVolatility()
    parameters, _ = model.estimate(returns[:, None])
    mean, scale, level, persistence, noise_variance, state_variance = parameters
    assert persistence == pytest.approx(0.96, abs=0.015)

    state, variance = 0.0, state_variance / (1 - persistence**2)
    for square in ((returns[:100] - mean) / scale) ** 2 + 0.02:
        gain = variance / (variance + noise_variance)
        state = persistence * (state + gain * (np.log(square) - 0.02 / square - level - state))
        variance = persistence**2 * variance * (1 - gain) + state_variance
    assert model.forecast_log_variances(
        parameters, returns[:, None], np.array([99]), 1
    ).item() == pytest.approx(state, rel=1e-4)


def test_regime_har_beats_har_where_the_dynamics_switch():
    noise, y = np.random.default_rng(0).normal(size=1600), np.zeros(1600)
    for t in range(1, 1600):
        y[t] = (0.8 if t // 100 % 2 else -0.8) * y[t - 1] + (0.7 if t // 100 % 2 else 1) * noise[t]
    config = make_quick_config(
        "RegimeHAR", {"target": "y", "horizon": 1}, baselines=[make_model_config("HAR")]
    )
    scores = tsforecast.fit(config, data=make_series(y)).scores.set_index("model")
    assert scores.loc["regime_har", "ratio_to_har"] < 0.7


@pytest.mark.parametrize("name", ["GARCH", "RealizedGARCH", "StochasticVolatility"])
def test_variance_models_are_unbiased_on_log_volatility_in_any_units(name):
    returns, log_x = simulate_realized_garch(1500)
    data = {"target": "y", "target_kind": "log_volatility", "horizon": 3, "aggregate": "mean"}
    config = make_quick_config(
        make_model_config(name, returns="r"), data, baselines=[make_model_config("Mean")]
    )
    runs = [
        tsforecast.fit(config, data=make_series(log_x / 2 - 4, r=returns * scale))
        for scale in (1, 0.01)
    ]
    first, second = (run.forecasts.query("model != 'mean'") for run in runs)
    np.testing.assert_allclose(first["mean"], second["mean"], atol=2e-3)
    assert abs((first["actual"] - first["mean"]).mean()) < 0.05
    errors = runs[0].scores.groupby("model")["mse"].mean()
    assert errors.drop("mean").item() < 0.9 * errors["mean"]


def test_a_variance_model_derives_returns_and_needs_a_volatility_target():
    config = make_quick_config("HAR", {"lookback": 22}, baselines=[make_model_config("GARCH")])
    assert "garch" in tsforecast.fit(config, data=bars()).verdict
    with pytest.raises(UserError, match=r"garch needs a volatility target.*target_kind"):
        tsforecast.fit(config, {"data": {"target": "close"}}, data=bars())


def test_a_fit_that_does_not_converge_is_reported_whenever_the_run_is(monkeypatch, caplog):
    unconverged = Estimate(np.array([0.01, 0, 0.1, 0.1, 0, 0.8]), has_converged=False)
    monkeypatch.setattr(models.GARCH, "estimate", lambda *_: unconverged)
    for _ in range(2):
        tsforecast.fit(make_quick_config("GARCH", {"lookback": 22}), data=bars())
    assert caplog.text.count("garch/fold0 did not converge") == 2


def forecast_one_step(model, table, **data):
    config = make_quick_config(model, {"target": "y", "lookback": 22, "horizon": 1} | data)
    return tsforecast.fit(config, data=table).forecasts["mean"]


@pytest.mark.parametrize("form", ["regressors", "leverage", "semivariances"])
def test_the_har_variants_equal_ordinary_least_squares(form):
    y, r, x, down, up = np.random.default_rng(0).uniform(-1, 1, size=(5, 300))
    table = make_series(y, r=r, x=x, down=down**2, up=up**2)

    def compute_span_means(name):
        return pd.concat([table[name].rolling(span).mean() for span in (1, 5, 22)], axis=1)

    if form == "regressors":
        actual = forecast_one_step(
            make_model_config("HARX", regressors=["r", "x"]),
            table,
            observed=["r", "up"],
            known=["x"],
        )
        weekdays = pd.get_dummies(table["date"].dt.day_of_week, drop_first=True, dtype=float)
        terms = pd.concat([table["r"], table["x"].shift(-1), weekdays], axis=1)
    elif form == "leverage":
        actual = forecast_one_step(make_model_config("AsymmetricHAR", returns="r"), table)
        terms = compute_span_means("r").clip(upper=0)
    else:
        actual = forecast_one_step(
            make_model_config("AsymmetricHAR", semivariances=["down", "up"]), table
        )
        terms = (compute_span_means("down") - compute_span_means("up").to_numpy()) / (
            compute_span_means("down") + compute_span_means("up").to_numpy()
        )
    design = np.column_stack([np.ones(300), compute_span_means("y"), terms])
    reference = sm.OLS(y[22:181], design[21:180]).fit()
    np.testing.assert_allclose(actual, reference.predict(design[180:299]), atol=1e-5)


@pytest.mark.parametrize(("freq", "period"), [("D", 7), ("B", 5), ("h", 24), ("MS", 12), ("W", 52)])
def test_seasonal_naive_finds_its_period(freq, period):
    table = make_series(np.arange(400) % period, freq=freq)
    config = make_quick_config("SeasonalNaive", {"target": "y", "horizon": 9, "aggregate": "sum"})
    assert tsforecast.fit(config, data=table).scores["rmse"].max() < 1e-4


def test_lightgbm_learns_a_known_input_that_acts_only_on_weekends():
    table = make_retail_panel(500)
    table["sales"] = 3 * table["discount"] * (table["date"].dt.day_of_week >= 5) + 0.1 * table[
        "visits"
    ].shift(-9, fill_value=0)
    config = make_quick_config("LightGBM", RETAIL_ROLES, baselines=[make_model_config("Ridge")])
    scores = tsforecast.fit(config, data=table).scores.set_index(["model", "step"])
    assert (scores.loc["lightgbm", "mse"] < 0.3 * scores.loc["ridge", "mse"]).all()
    assert scores.loc["lightgbm", "coverage"].between(0.65, 0.9).all()


def test_inputs_that_a_model_cannot_use_are_named():
    layout = make_first_fold(make_retail_panel(), **RETAIL_ROLES).encoded.layout
    all_inputs = {"visits", "weather", "discount", "day_of_week", "size", "region"}
    assert set(models.HAR().get_unused_inputs(layout)) == all_inputs
    assert set(models.GARCH(returns="visits").get_unused_inputs(layout)) == all_inputs - {"visits"}
    assert set(models.HARX(regressors=["size"]).get_unused_inputs(layout)) == all_inputs - {"size"}
    assert models.HARX().get_unused_inputs(layout) == models.Ridge().get_unused_inputs(layout) == []
