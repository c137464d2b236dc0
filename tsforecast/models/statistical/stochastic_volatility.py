"""Stochastic volatility by Kalman quasi-likelihood (Harvey, Ruiz and Shephard 1994)."""

from typing import Any, override

import numpy as np

from tsforecast.models.statistical.filters import Estimate, VarianceModel

_OFFSET = 0.02  # Fuller's, as a fraction of the variance


class StochasticVolatility(VarianceModel):
    """The log of a squared return is an AR(1) log variance plus noise."""

    @override
    def estimate(self, values: np.ndarray) -> Estimate:
        mean, scale = values[:, 0].mean(), values[:, 0].std()
        observed = _compute_log_squares(values[:, 0], mean, scale)
        start = [0.95, 0.9 * observed.var(), 0.01 * observed.var()]
        result = _build_state_space(observed - observed.mean()).fit(
            start, disp=False, cov_type="none"
        )
        parameters = np.array([mean, scale, observed.mean(), *result.params])
        return Estimate(parameters, result.mle_retvals["converged"])

    @override
    def forecast_log_variances(
        self, parameters: np.ndarray, values: np.ndarray, origins: np.ndarray, horizon: int
    ) -> np.ndarray:
        mean, scale, level, persistence = parameters[:4]
        model = _build_state_space(_compute_log_squares(values[:, 0], mean, scale) - level)
        state = model.filter(parameters[3:], return_ssm=True).filtered_state[0]
        return state[origins, None] * persistence ** np.arange(1, horizon + 1)


def _compute_log_squares(returns: np.ndarray, mean: float, scale: float) -> np.ndarray:
    """Apply Fuller's offset, without which a return near zero would be an extreme outlier."""
    squares = ((returns - mean) / scale) ** 2 + _OFFSET
    return np.log(squares) - _OFFSET / squares


def _build_state_space(observed: np.ndarray) -> Any:
    """Build the model, with parameters persistence, noise variance and state variance."""
    from statsmodels.tsa.statespace.sarimax import SARIMAX  # slow to import

    return SARIMAX(observed, order=(1, 0, 0), measurement_error=True)
