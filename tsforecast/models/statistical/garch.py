"""GARCH(1, 1) and its asymmetric form, with Student-t errors."""

from typing import ClassVar, override

import numpy as np

from tsforecast.models.statistical.filters import Estimate, VarianceModel, run_linear_recursion


class GARCH(VarianceModel):
    """Bollerslev's (1987) GARCH(1, 1)-t, estimated by `arch`."""

    asymmetric_terms: ClassVar[int] = 0

    @override
    def estimate(self, values: np.ndarray) -> Estimate:
        from arch import arch_model  # slow to import

        scale = values[:, 0].std()  # the optimizer needs returns of about unit size
        model = arch_model(values[:, 0] / scale, p=1, o=self.asymmetric_terms, q=1, dist="t")
        result = model.fit(disp="off", show_warning=False)
        estimates = [
            result.params.get(name, 0.0)
            for name in ("mu", "omega", "alpha[1]", "gamma[1]", "beta[1]")
        ]
        return Estimate(np.array([scale, *estimates]), result.convergence_flag == 0)

    @override
    def forecast_log_variances(
        self, parameters: np.ndarray, values: np.ndarray, origins: np.ndarray, horizon: int
    ) -> np.ndarray:
        scale, mean, omega, alpha, gamma, beta = parameters
        shocks = values[:, 0] / scale - mean
        next_variances = run_linear_recursion(
            omega + (alpha + gamma * (shocks < 0)) * shocks**2, beta, 1.0
        )
        decay = (alpha + gamma / 2 + beta) ** np.arange(horizon)
        variances = next_variances[origins, None] * decay + omega * (decay.cumsum() - decay)
        return np.log(variances.clip(1e-12))


class GJR(GARCH):
    """GARCH-t in which a negative return adds more variance (Glosten et al. 1993)."""

    asymmetric_terms = 1
