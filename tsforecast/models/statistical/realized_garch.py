"""The log-linear Realized GARCH(1, 2) of Hansen, Huang and Shek (2012).

log h[t] = omega + beta log h[t-1] + gamma1 log x[t-1] + gamma2 log x[t-2]
log x[t] = xi + phi log h[t] + tau1 z[t] + tau2 (z[t]² - 1) + u[t],  where z = return / sqrt(h)
"""

from typing import NamedTuple, override

import numpy as np
from scipy.optimize import minimize

from tsforecast.data.preprocessing.preprocessor import InputSchema
from tsforecast.models.statistical.filters import Estimate, VarianceModel, run_linear_recursion
from tsforecast.target_kinds import VARIANCE_SCALES


class Likelihood(NamedTuple):
    """The joint and returns-only log-likelihoods, and the measurement equation's parameters."""

    joint: float
    returns: float
    measurement: np.ndarray  # xi, phi, tau1, tau2 and the variance of u


class RealizedGARCH(VarianceModel):
    """Realized GARCH by quasi-likelihood. Its realized measure is the target, as a variance."""

    @override
    def select_filter_inputs(self, columns: np.ndarray, layout: InputSchema) -> np.ndarray:
        log_measure = VARIANCE_SCALES[layout.target_kind].to_log_variance(columns[:, 0])
        return np.column_stack([columns[:, 1], log_measure])

    @override
    def estimate(self, values: np.ndarray) -> Estimate:
        # The parameters: omega, beta, gamma1, gamma2, log h[0], xi and phi.
        returns, log_x = values.T
        # Centered, because omega is otherwise strongly correlated with every other parameter.
        level, center = np.log(returns.var()), log_x.mean()

        def uncenter_parameters(free: np.ndarray) -> np.ndarray:
            shift, beta, gamma1, gamma2, initial = free
            omega = shift + (1 - beta) * level - (gamma1 + gamma2) * center
            return np.array([omega, beta, gamma1, gamma2, initial + level])

        def compute_cost(free: np.ndarray) -> float:
            return -compute_log_likelihood(uncenter_parameters(free), returns, log_x).joint / len(
                returns
            )

        bounds = [(-1, 1), (0, 0.999), (-1, 2), (-1, 1), (-5, 5)]
        result = minimize(
            compute_cost, [0, 0.6, 0.35, 0, 0], method="SLSQP", bounds=bounds, tol=1e-12
        )
        dynamics = uncenter_parameters(result.x)
        xi_and_phi = compute_log_likelihood(dynamics, returns, log_x).measurement[:2]
        return Estimate(np.concatenate([dynamics, xi_and_phi]), result.success)

    @override
    def forecast_log_variances(
        self, parameters: np.ndarray, values: np.ndarray, origins: np.ndarray, horizon: int
    ) -> np.ndarray:
        omega, beta, gamma1, gamma2, _, xi, phi = parameters
        path = [filter_log_variance(parameters[:5], values[:, 1])[origins + 1]]
        previous = values[origins, 1]
        for _ in range(1, horizon):
            expected = xi + phi * path[-1]
            path.append(omega + beta * path[-1] + gamma1 * expected + gamma2 * previous)
            previous = expected
        return np.column_stack(path)


def filter_log_variance(dynamics: np.ndarray, log_x: np.ndarray) -> np.ndarray:
    """Return log h for each row and for the row after the last.

    Args:
        dynamics: omega, beta, gamma1, gamma2, and the initial log h of the first two rows.
        log_x: The log realized measure.
    """
    omega, beta, gamma1, gamma2, initial = dynamics
    innovations = omega + gamma1 * log_x[1:] + gamma2 * log_x[:-1]
    return np.concatenate([[initial, initial], run_linear_recursion(innovations, beta, initial)])


def compute_log_likelihood(
    dynamics: np.ndarray, returns: np.ndarray, log_x: np.ndarray
) -> Likelihood:
    """Return the Gaussian log-likelihood, with the measurement equation fitted by least squares.

    Args:
        dynamics: See `filter_log_variance`.
        returns: The returns. The first row serves only as a lag.
        log_x: The log realized measure.
    """
    log_h = filter_log_variance(dynamics, log_x)[1:-1].clip(-100, 100)
    returns, log_x = returns[1:], log_x[1:]
    z = returns * np.exp(-log_h / 2)
    terms = np.column_stack([np.ones_like(z), log_h, z, z**2 - 1])
    coefficients = np.linalg.lstsq(terms, log_x)[0]
    variance = np.mean((log_x - terms @ coefficients) ** 2)
    returns_term = -0.5 * np.sum(np.log(2 * np.pi) + log_h + z**2)
    measurement_term = -0.5 * len(z) * (np.log(2 * np.pi * variance) + 1)
    return Likelihood(
        returns_term + measurement_term, returns_term, np.append(coefficients, variance)
    )
