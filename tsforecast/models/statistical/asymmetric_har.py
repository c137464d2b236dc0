"""HAR with separate effects of negative and positive returns."""

from typing import Any, override

import numpy as np

from tsforecast.data.windows.panel_windows import Windows
from tsforecast.models.statistical.least_squares import LeastSquares


class AsymmetricHAR(LeastSquares):
    """HAR with an asymmetry term per span.

    It is a leverage term (Corsi and Renò 2012) or the signed fraction of the variance (after Patton
    and Sheppard 2015).

    Args:
        returns: The column of returns. The leverage term is the negative part of their mean.
        semivariances: The columns of downside and upside variance, to use instead of returns.
    """

    def __init__(
        self,
        returns: str = "log_return",
        semivariances: tuple[str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.returns, self.semivariances = returns, semivariances

    @override
    def get_extra_columns(self) -> list[str]:
        return list(self.semivariances or [self.returns])

    @override
    def build_extra_terms(self, windows: Windows) -> list[np.ndarray]:
        means = [
            self.compute_span_means(
                np.nan_to_num(windows.get_column_history(name, max(self.spans)))
            )
            for name in self.get_extra_columns()
        ]
        if not self.semivariances:
            return [means[0].clip(max=0)]
        down, up = means
        return [np.divide(down - up, down + up, out=np.zeros_like(up), where=down + up > 0)]
