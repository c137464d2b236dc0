"""The base of the HAR family: ordinary least squares per step, pooled over a panel."""

from abc import abstractmethod
from typing import override

import numpy as np

from tsforecast.data.preprocessing.preprocessor import InputSchema
from tsforecast.data.windows.panel_windows import LabeledWindows, Windows
from tsforecast.models.base import PointForecaster, validate_hyperparameter


class LeastSquares(PointForecaster):
    """A regression on a constant, the target's means over a few spans, and any extra terms.

    Args:
        spans: Rows in each mean. The default is a day, a week and a month of trading days.
    """

    def __init__(self, spans: tuple[int, ...] = (1, 5, 22)) -> None:
        super().__init__()
        validate_hyperparameter(
            len(spans) > 0 and min(spans) >= 1, self, "spans of 1 or more", spans=spans
        )
        self.spans = spans

    @abstractmethod
    def build_extra_terms(self, windows: Windows) -> list[np.ndarray]:
        """Return the extra regressors for `windows`.

        Each is [origins, 1, terms], or [origins, horizon, terms] if it differs by step.
        """

    @override
    def rows_needed(self, layout: InputSchema) -> int:
        return max(self.spans)

    @override
    def fit_mean(self, examples: LabeledWindows) -> None:
        chunks = examples.filter_by_history(max(self.spans)).chunks()
        products = (
            build_normal_equations(
                self._build_regressors(chunk), chunk.labels(), chunk.compute_scale_weights()
            )
            for chunk in chunks
        )
        self.learned["coefficients"] = solve_normal_equations(sum(products, np.zeros(())))

    @override
    def mean(self, windows: Windows) -> np.ndarray:
        return (self._build_regressors(windows) * self.learned["coefficients"]).sum(-1)

    def compute_span_means(self, history: np.ndarray) -> np.ndarray:
        """Average the last rows of `history` [origins, rows] over each span."""
        means = [history[:, -span:].mean(axis=1, dtype=np.float64) for span in self.spans]
        return np.stack(means, axis=-1)[:, None]  # [origins, 1, spans]

    def _build_regressors(self, windows: Windows) -> np.ndarray:
        target_means = self.compute_span_means(windows.target_history(max(self.spans)))
        terms = [
            np.ones_like(target_means[..., :1]),
            target_means,
            *self.build_extra_terms(windows),
        ]
        shape = len(windows), windows.layout.horizon
        return np.concatenate([np.broadcast_to(x, (*shape, x.shape[-1])) for x in terms], axis=-1)


def build_normal_equations(
    regressors: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return Z'WZ per step for Z = [regressors, label]: [horizon, terms + 1, terms + 1].

    Args:
        regressors: [origins, horizon, terms].
        labels: [origins, horizon]. Origins with a missing label are excluded at that step.
        weights: [origins].
    """
    z = np.concatenate([regressors, labels[..., None]], axis=-1)
    z = np.where(np.isfinite(labels)[..., None], z, 0).transpose(1, 0, 2)
    return (z.mT * weights) @ z


def solve_normal_equations(products: np.ndarray) -> np.ndarray:
    """Solve the normal equations `products` for coefficients [horizon, terms].

    Terms may be collinear, and of any scale.
    """
    gram, moment = products[:, :-1, :-1], products[:, :-1, -1]
    norms = np.sqrt(gram.diagonal(axis1=1, axis2=2))
    norms = np.where(norms > 0, norms, 1)
    inverse = np.linalg.pinv(gram / (norms[:, None] * norms[..., None]), rtol=1e-12, hermitian=True)
    return (inverse @ (moment / norms)[..., None])[..., 0] / norms
