"""HAR with extra regressors and weekday terms."""

from typing import Any, override

import numpy as np
import pandas as pd

from tsforecast.data.preprocessing.preprocessor import InputSchema
from tsforecast.data.windows.panel_windows import Windows
from tsforecast.models.base import validate_hyperparameter
from tsforecast.models.statistical.least_squares import LeastSquares
from tsforecast.models.summaries import (
    build_known_regressors,
    encode_regressors,
    get_regressor_names,
)


class HARX(LeastSquares):
    """HAR plus static inputs, observed inputs at the origin, and each step's known inputs.

    Args:
        regressors: The inputs to use. By default all.
        weekday: Add the origin's weekday, where the times are dates.
    """

    def __init__(
        self, regressors: list[str] | None = None, weekday: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.regressors, self.weekday = regressors, weekday

    @override
    def check(self, layout: InputSchema) -> None:
        unknown = set(self.regressors or []) - {*layout.past.names, *layout.static.names}
        validate_hyperparameter(
            not unknown, self, "regressors that are inputs", regressors=sorted(unknown)
        )

    @override
    def get_unused_inputs(self, layout: InputSchema) -> list[str]:
        usable = get_regressor_names(layout.past) + get_regressor_names(layout.static)
        names = super().get_unused_inputs(layout)
        return [name for name in names if name not in usable or not self._is_selected(name)]

    @override
    def build_extra_terms(self, windows: Windows) -> list[np.ndarray]:
        layout, inputs = windows.layout, windows.inputs()
        origin = encode_regressors(inputs.past.values.take(inputs.past.lookup[:, -1]), layout.past)
        static = encode_regressors(inputs.static.windows(), layout.static)
        not_observed = [layout.past.reals[0], *layout.future.names]
        terms = [
            values.numpy()[
                ...,
                [
                    self._is_selected(name) and name not in skipped
                    for name in get_regressor_names(group)
                ],
            ]
            for values, group, skipped in (
                (origin[:, None], layout.past, not_observed),
                (static[:, None], layout.static, []),
                (build_known_regressors(inputs, layout), layout.future, []),
            )
        ]
        if self.weekday and windows.times.dtype.kind == "M":
            terms.append(np.eye(7)[pd.DatetimeIndex(windows.times).day_of_week][:, None])
        return terms

    def _is_selected(self, name: str) -> bool:
        return self.regressors is None or name in self.regressors
