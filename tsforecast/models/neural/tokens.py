"""Inputs as one vector per position, for networks that do not select variables."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tsforecast.data.preprocessing.preprocessor import Group, InputSchema
from tsforecast.data.windows.panel_windows import Inputs, Rows
from tsforecast.nn.attention import Memory
from tsforecast.nn.embedding import RowEmbedding, take
from tsforecast.nn.transformer import EncoderDecoder, compute_sinusoids


def build_row_embedding(group: Group, width: int) -> RowEmbedding:
    """Build an embedding of size `width` for the rows of `group`."""
    return RowEmbedding(len(group.reals), list(group.categoricals.values()), width)


class Tokens(nn.Module):
    """Embeds each row once, adds its series' static embedding, and gathers rows into windows.

    Args:
        layout: The input schema.
        width: The size of each token.
    """

    def __init__(self, layout: InputSchema, width: int) -> None:
        super().__init__()
        self.static = build_row_embedding(layout.static, width)
        self.past = build_row_embedding(layout.past, width)
        self.future = build_row_embedding(layout.future, width)

    def forward(self, inputs: Inputs, past_lookup: Tensor) -> tuple[Tensor, Tensor]:
        """Return past [*`past_lookup`.shape, width] and future [batch, horizon, width] tokens.

        Args:
            inputs: The batch's inputs.
            past_lookup: The indices of the past rows in each sequence.
        """
        static = self.static(*inputs.static.values)

        def embed_windows(embedding: RowEmbedding, rows: Rows, lookup: Tensor) -> Tensor:
            return take(embedding(*rows.values) + take(static, rows.series), lookup)

        future = embed_windows(self.future, inputs.future, inputs.future.lookup)
        return embed_windows(self.past, inputs.past, past_lookup), future


class Context(NamedTuple):
    """The encoder's output, which conditions the decoder."""

    steps: Tensor  # [batch, horizon, width]: the decoder's input
    memories: list[Memory]


class WindowTransformer(EncoderDecoder):
    """A transformer over a window's tokens.

    Args:
        layout: The input schema.
        width: The size of every layer.
        heads: The number of attention heads.
        layers: The numbers of encoder and decoder layers.
        dropout: The dropout rate in each residual branch.
        has_positions: Whether to add sinusoidal position encodings.
    """

    positions: Tensor

    def __init__(
        self,
        layout: InputSchema,
        width: int,
        heads: int,
        layers: tuple[int, int],
        dropout: float,
        has_positions: bool = True,
    ) -> None:
        super().__init__(width, heads, *layers, dropout)
        self.tokens, self.has_positions = Tokens(layout, width), has_positions
        positions = compute_sinusoids(torch.arange(1 - layout.lookback, layout.horizon + 1), width)
        self.register_buffer("positions", positions * has_positions, persistent=False)

    def context(self, inputs: Inputs) -> Context:
        """Encode the past of `inputs`, and return it with the decoder's input."""
        past, future = self.tokens(inputs, inputs.past.lookup)
        lookback = past.shape[1]
        encoded, memories = self.encode(past + self.positions[:lookback])
        if self.has_positions:
            # Add the origin's encoding to each step, which attention is slow to learn to select.
            future = future + self.positions[lookback:] + encoded[:, -1:]
        return Context(future, memories)
