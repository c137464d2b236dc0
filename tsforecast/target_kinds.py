"""What a target measures, and how volatility targets relate to a variance."""

from typing import Literal, NamedTuple

import numpy as np

TargetKind = Literal["log_volatility", "log_variance", "volatility", "variance", "return"]


class VarianceScale(NamedTuple):
    """A target that is variance ** power, or the logarithm of that."""

    power: float
    is_log: bool

    def from_log_variance(self, log_variance: np.ndarray) -> np.ndarray:
        """Convert `log_variance` to the target's scale."""
        return self.power * log_variance if self.is_log else np.exp(self.power * log_variance)

    def to_log_variance(self, values: np.ndarray) -> np.ndarray:
        """Convert `values` to log variance; NaN for a non-positive variance or volatility."""
        return (
            values if self.is_log else np.log(np.where(values > 0, values, np.nan))
        ) / self.power


VARIANCE_SCALES: dict[TargetKind | None, VarianceScale] = {
    "log_volatility": VarianceScale(0.5, is_log=True),
    "log_variance": VarianceScale(1.0, is_log=True),
    "volatility": VarianceScale(0.5, is_log=False),
    "variance": VarianceScale(1.0, is_log=False),
}
NEEDS_VOLATILITY = (
    "a volatility target that is not summed. If it is one, set data.target_kind to "
    "log_volatility, log_variance, volatility or variance"
)
