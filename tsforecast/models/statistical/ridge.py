"""The linear baseline."""

from typing import override

import numpy as np
import torch

from tsforecast.data.preprocessing.preprocessor import InputSchema
from tsforecast.data.windows.panel_windows import LabeledWindows, Windows
from tsforecast.models.base import PointForecaster
from tsforecast.models.linear_path import LinearPath


class Ridge(PointForecaster):
    """Ridge regression on the same inputs as the networks. It is their linear path, alone."""

    @override
    def fit_mean(self, examples: LabeledWindows) -> None:
        path = LinearPath(examples.layout)
        path.fit(examples)
        self.learned = {key: value.numpy() for key, value in path.state_dict().items()}

    @override
    def mean(self, windows: Windows) -> np.ndarray:
        path = LinearPath(windows.layout)
        path.load_state_dict({key: torch.tensor(self.learned[key]) for key in path.state_dict()})
        return path(windows.inputs()).numpy()

    @override
    def get_unused_inputs(self, layout: InputSchema) -> list[str]:
        return LinearPath(layout).get_unused_inputs()
