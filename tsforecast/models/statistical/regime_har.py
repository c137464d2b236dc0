"""HAR whose coefficients and noise switch with a hidden Markov state."""

from typing import Any, override

import numpy as np
import pandas as pd

from tsforecast.data.preprocessing.preprocessor import InputSchema
from tsforecast.models.base import validate_hyperparameter
from tsforecast.models.statistical.filters import Estimate, FilterModel

_SPANS = (1, 5, 22)


class RegimeHAR(FilterModel):
    """Each step is a HAR per regime, weighted by the regimes' probabilities at the origin.

    The probabilities are filtered from the rows up to the origin. Smoothing would read later rows.

    Args:
        regimes: The number of hidden states.
    """

    def __init__(self, regimes: int = 2) -> None:
        super().__init__()
        validate_hyperparameter(2 <= regimes <= 5, self, "2 to 5 regimes", regimes=regimes)
        self.regimes = regimes

    @override
    def select_filter_inputs(self, columns: np.ndarray, layout: InputSchema) -> np.ndarray:
        return columns

    @override
    def estimate(self, values: np.ndarray) -> Estimate:
        center, scale = values[:, 0].mean(), values[:, 0].std()
        model = self._build_switching_regression(
            _compute_har_terms((values[:, 0] - center) / scale)
        )
        try:
            result = model.fit(maxiter=200, cov_type="none")
        except (np.linalg.LinAlgError, RuntimeError):  # a regime was left without rows
            return Estimate(np.array([center, scale, *model.start_params]), has_converged=False)
        return Estimate(np.array([center, scale, *result.params]), result.mle_retvals["converged"])

    @override
    def compute_signals(
        self, parameters: np.ndarray, values: np.ndarray, origins: np.ndarray, layout: InputSchema
    ) -> np.ndarray:
        terms = _compute_har_terms((values[:, 0] - parameters[0]) / parameters[1])
        filtered = self._build_switching_regression(terms).filter(parameters[2:], return_raw=True)
        probabilities = filtered.filtered_marginal_probabilities.T[origins]  # [origins, regimes]
        signals = (probabilities[:, :, None] * terms[origins, None]).reshape(len(origins), 1, -1)
        return signals.repeat(layout.horizon, axis=1)

    def _build_switching_regression(self, terms: np.ndarray) -> Any:
        """Build the regression of each row's value on the previous row's `terms`."""
        from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression  # slow

        terms = terms.clip(-10, 10)  # beyond this, every regime's likelihood underflows
        lagged = np.vstack([terms[:1], terms[:-1]])
        return MarkovRegression(
            terms[:, 1], self.regimes, trend="n", exog=lagged, switching_variance=True
        )


def _compute_har_terms(target: np.ndarray) -> np.ndarray:
    means = [pd.Series(target).rolling(span, min_periods=1).mean() for span in _SPANS]
    return np.column_stack([np.ones_like(target), *means])  # [rows, 4]
