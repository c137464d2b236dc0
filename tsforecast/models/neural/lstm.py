"""An LSTM over the past, and a feed-forward network for each step."""

from typing import Any, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from tsforecast.data.preprocessing.preprocessor import InputSchema
from tsforecast.data.windows.panel_windows import Inputs
from tsforecast.models.neural.network import validate_sizes
from tsforecast.models.neural.quantile_network import QuantileNetwork
from tsforecast.models.neural.tokens import Tokens
from tsforecast.nn.dropout import Dropout
from tsforecast.nn.embedding import take
from tsforecast.nn.recurrent import run_lstm


class LSTM(QuantileNetwork):
    """Long short-term memory.

    Args:
        d_model: The width of the state.
        layers: Stacked LSTM layers.
        dropout: The fraction of units dropped before the output.
    """

    def __init__(
        self, d_model: int = 32, layers: int = 1, dropout: float = 0.1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        validate_sizes(self, d_model, 1, dropout, layers=layers)
        self.width, self.layers, self.dropout = d_model, layers, Dropout(dropout)

    @override
    def build(self, layout: InputSchema) -> None:
        super().build(layout)
        self.tokens = Tokens(layout, self.width)
        self.lstm = nn.LSTM(self.width, self.width, self.layers, batch_first=True)
        self.from_state = nn.Linear(self.width, self.width)
        # A separate elementwise gain on the state for each step.
        self.step_gain = nn.Parameter(torch.randn(layout.horizon, self.width))
        self.hidden = nn.Linear(self.width, self.width)
        self.head = self.output_layer(self.width)

    @override
    def forward(self, inputs: Inputs) -> Tensor:
        # In training, consecutive origins share one pass, so the later ones see a few more rows.
        lookup = inputs.runs.lookup if self.training else inputs.past.lookup
        past, future = self.tokens(inputs, lookup)
        states, _ = run_lstm(self.lstm, past)  # [sequences, positions, width]
        if self.training:
            run, position = inputs.runs.origin.T
            state = take(states.flatten(0, 1), position.add(run, alpha=states.shape[1]))
        else:
            state = states[:, -1]
        steps = torch.addcmul(future, self.from_state(state)[:, None], self.step_gain)
        return self.head(self.dropout(functional.gelu(self.hidden(steps))))
