import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import tsforecast
from tests.helpers import RETAIL_ROLES, make_quick_config, make_retail_panel, make_series

pytestmark = pytest.mark.usefixtures("disable_figures")

Y = np.convolve(np.random.default_rng(0).normal(size=400), 0.9 ** np.arange(40))[:400] + 5


def fit_and_forecast(model, aggregate="none"):
    data = {"target": "y", "lookback": 30, "horizon": 5, "aggregate": aggregate}
    config = make_quick_config(model, data, walk_forward={"folds": 1, "gap": 10})
    table = tsforecast.fit(config, data=make_series(Y)).forecasts
    return table[table["step"] == 5]  # origins are rows 240 to 394


def test_har_equals_ordinary_least_squares():
    y = pd.Series(Y)
    x = sm.add_constant(pd.concat([y, y.rolling(5).mean(), y.rolling(22).mean()], axis=1))
    label = y.rolling(5).mean().shift(-5)
    reference = sm.OLS(label.loc[21:225], x.loc[21:225]).fit()
    table = fit_and_forecast("HAR", "mean")
    np.testing.assert_allclose(table["mean"], reference.predict(x.loc[240:394]), rtol=1e-5)
    np.testing.assert_allclose(table["actual"], label.loc[240:394])
    upper = np.quantile(reference.resid, 0.9, method="inverted_cdf")
    np.testing.assert_allclose(table["raw_q0.9"] - table["mean"], upper, rtol=1e-4)


@pytest.mark.parametrize(("aggregate", "terms"), [("none", 1), ("sum", 5)])
def test_last_value(aggregate, terms):
    np.testing.assert_allclose(
        fit_and_forecast("LastValue", aggregate)["mean"], terms * Y[240:395], atol=1e-4
    )


def test_training_mean():
    np.testing.assert_allclose(fit_and_forecast("Mean")["mean"], Y[5:231].mean())


def test_ridge_uses_known_and_observed_inputs():
    table = tsforecast.fit(
        make_quick_config("Ridge", RETAIL_ROLES), data=make_retail_panel(400)
    ).forecasts
    first = table[(table["step"] == 1) & (table["series"] == "shop0")]
    assert (first["actual"] - first["mean"]).std() == pytest.approx(0.3, abs=0.05)  # the noise
