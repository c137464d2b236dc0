"""The Temporal Fusion Transformer of Lim, Arik, Loeff and Pfister (2021)."""

from typing import Any, NamedTuple, override

import torch
from torch import Tensor, nn

from tsforecast.data.preprocessing.preprocessor import Group, InputSchema
from tsforecast.data.windows.panel_windows import Inputs, Rows
from tsforecast.models.neural.network import validate_sizes
from tsforecast.models.neural.quantile_network import QuantileNetwork
from tsforecast.nn.attention import InterpretableAttention
from tsforecast.nn.embedding import VariableEmbedding, take
from tsforecast.nn.gating import GatedResidualNetwork, GatedSkip, StackedGatedResidualNetworks
from tsforecast.nn.recurrent import run_lstm
from tsforecast.nn.selection import build_selection_network


class TFTOutput(NamedTuple):
    """The raw output, with the attention and variable selection weights."""

    raw: Tensor  # [batch, horizon, 1 + quantiles]
    attention: Tensor  # [batch, horizon, lookback + horizon]
    # Selection weights per row of their group; `Rows.lookup` maps them to the windows.
    static_weights: Tensor
    past_weights: Tensor
    future_weights: Tensor


class TFT(QuantileNetwork):
    """Temporal Fusion Transformer.

    Args:
        d_model: The width of every layer.
        n_heads: Attention heads. They must divide d_model.
        dropout: The fraction of units dropped before each gate.
    """

    has_attention = True

    def __init__(self, d_model: int = 32, n_heads: int = 4, dropout: float = 0.1, **kwargs: Any):
        super().__init__(**kwargs)
        validate_sizes(self, d_model, n_heads, dropout)
        self.width, self.heads, self.dropout = d_model, n_heads, dropout

    @override
    def build(self, layout: InputSchema) -> None:
        super().build(layout)
        width, dropout = self.width, self.dropout

        def build_embedding(group: Group) -> VariableEmbedding:
            return VariableEmbedding(len(group.reals), list(group.categoricals.values()), width)

        self.static_embedding = build_embedding(layout.static)
        self.temporal_embedding = build_embedding(layout.past)  # also embeds future rows
        self.static_selection = build_selection_network(len(layout.static.names), width, dropout)
        self.past_selection = build_selection_network(len(layout.past.names), width, dropout)
        self.future_selection = build_selection_network(len(layout.future.names), width, dropout)
        self.static_contexts = StackedGatedResidualNetworks(4, width, dropout)
        self.past_context = nn.Linear(width, width, bias=False)
        self.future_context = nn.Linear(width, width, bias=False)
        self.enrichment_context = nn.Linear(width, width, bias=False)
        self.encoder = nn.LSTM(width, width)
        self.decoder = nn.LSTM(width, width)
        self.lstm_skip = GatedSkip(width, width, dropout)
        self.enrichment = GatedResidualNetwork(width, dropout)
        self.attention = InterpretableAttention(width, self.heads)
        self.attention_skip = GatedSkip(width, width, dropout)
        self.feed_forward = GatedResidualNetwork(width, dropout)
        self.block_skip = GatedSkip(width, width, 0.0)
        self.head = self.output_layer(width)

    @override
    def forward(self, inputs: Inputs) -> Tensor:
        return self._compute_outputs(inputs)[0]

    def explain(self, inputs: Inputs) -> TFTOutput:
        """Return the output for `inputs`, with its attention and variable selection weights."""
        raw, enriched, selection_weights = self._compute_outputs(inputs)
        attention = self.attention.compute_weights(enriched, self.layout.horizon)
        return TFTOutput(raw, attention, *selection_weights)

    def _compute_outputs(
        self, inputs: Inputs
    ) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor, Tensor]]:
        """Return the output, the attention input, and the three groups' selection weights."""
        horizon, series = self.layout.horizon, inputs.static.lookup
        static, static_weights = self.static_selection(self.static_embedding(*inputs.static.values))
        selection, hidden, cell, enrichment = self.static_contexts(static.expand(4, -1, -1))

        def select_variables(
            network: nn.Module, context: nn.Module, rows: Rows
        ) -> tuple[Tensor, Tensor]:
            """Run variable selection once per row, however many windows share it."""
            embedded = self.temporal_embedding(*rows.values)
            selected, weights = network(embedded, take(context(selection), rows.series))
            return take(selected, rows.lookup.T), weights  # [positions, batch, width]

        past, past_weights = select_variables(self.past_selection, self.past_context, inputs.past)
        future, future_weights = select_variables(
            self.future_selection, self.future_context, inputs.future
        )
        state = take(hidden, series)[None], take(cell, series)[None]
        encoded, state = run_lstm(self.encoder, past, state)
        decoded, _ = run_lstm(self.decoder, future, state)
        # [lookback + horizon, batch, width]
        temporal = self.lstm_skip(torch.cat([encoded, decoded]), torch.cat([past, future]))
        enriched = self.enrichment(temporal, take(self.enrichment_context(enrichment), series))

        # Only the `horizon` decoder positions are computed below: [batch, horizon, width]
        enriched = enriched.transpose(0, 1).contiguous()
        fused = self.attention_skip(self.attention(enriched, horizon), enriched[:, -horizon:])
        fused = self.block_skip(self.feed_forward(fused), temporal[-horizon:].transpose(0, 1))
        return self.head(fused), enriched, (static_weights, past_weights, future_weights)
