"""DLinear of Zeng et al. (2023), extended to every input role."""

from typing import Any, override

import torch
from torch import Tensor, nn

from tsforecast.data.preprocessing.preprocessor import Group, InputSchema
from tsforecast.data.windows.panel_windows import Inputs
from tsforecast.models.base import validate_hyperparameter
from tsforecast.models.neural.quantile_network import QuantileNetwork
from tsforecast.models.neural.tokens import build_row_embedding
from tsforecast.nn.embedding import take, zero_parameters


class DLinear(QuantileNetwork):
    """One linear map from each past real's trend, and another from its remainder.

    Static inputs, each step's known inputs and the origin's categories add linear terms.

    Args:
        kernel_size: Rows in the moving average that defines the trend. An odd number.
        learning_rate: AdamW's initial rate. Low, because each output sums thousands of weights.
    """

    averager: Tensor

    def __init__(self, kernel_size: int = 25, learning_rate: float = 3e-4, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        validate_hyperparameter(
            kernel_size > 0 and kernel_size % 2 == 1,
            self,
            "an odd, positive kernel_size",
            kernel_size=kernel_size,
        )
        self.kernel_size = kernel_size

    @override
    def build(self, layout: InputSchema) -> None:
        super().build(layout)
        self.register_buffer(
            "averager", _build_moving_average(layout.lookback, self.kernel_size), persistent=False
        )
        outputs = layout.horizon * self.outputs
        shape = layout.lookback, len(layout.past.reals) * outputs
        self.from_trend = nn.Parameter(torch.zeros(shape))
        self.from_remainder = nn.Parameter(torch.zeros(shape))
        # Terms that are constant over the window: static inputs and the origin's categories.
        categoricals = layout.static.categoricals | layout.past.categoricals
        self.from_origin = zero_parameters(
            build_row_embedding(Group(layout.static.reals, categoricals), outputs)
        )
        self.from_known = zero_parameters(build_row_embedding(layout.future, self.outputs))

    @override
    def forward(self, inputs: Inputs) -> Tensor:
        # With A the moving average, T A x + R (x - A x) = (R + (T - R) A) x: one product, not two.
        from_past = self.from_remainder + self.averager.T @ (self.from_trend - self.from_remainder)
        window = take(inputs.past.values.reals, inputs.past.lookup)  # [batch, lookback, reals]
        static = inputs.static.windows()
        codes = torch.cat([static.codes, inputs.past.values.codes[inputs.past.lookup[:, -1]]], 1)
        raw = torch.addmm(
            self.from_origin(static.reals, codes),
            window.flatten(1),
            from_past.view(window[0].numel(), -1),
        )
        raw = raw.unflatten(1, (-1, self.outputs))
        return raw + take(self.from_known(*inputs.future.values), inputs.future.lookup)


def _build_moving_average(length: int, kernel_size: int) -> Tensor:
    """Build a centered moving average with edge padding: [length, length]."""
    offsets = torch.arange(kernel_size) - kernel_size // 2
    rows = (torch.arange(length)[:, None] + offsets).clamp(0, length - 1)
    return torch.zeros(length, length).scatter_add(1, rows, torch.ones(rows.shape)) / kernel_size
