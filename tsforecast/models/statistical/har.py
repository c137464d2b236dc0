"""Corsi's (2009) heterogeneous autoregression."""

from typing import override

import numpy as np

from tsforecast.data.windows.panel_windows import Windows
from tsforecast.models.statistical.least_squares import LeastSquares


class HAR(LeastSquares):
    """Least squares, per step, on a constant and the target's means over a few spans."""

    @override
    def build_extra_terms(self, windows: Windows) -> list[np.ndarray]:
        return []
