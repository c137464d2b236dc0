"""Pre-norm transformer layers."""

import math
from typing import cast

import torch
from torch import Tensor, nn

from tsforecast.nn.attention import Memory, MultiHeadAttention
from tsforecast.nn.dropout import Dropout


def compute_sinusoids(positions: Tensor, width: int) -> Tensor:
    """Encode `positions` [...] as [..., `width`] interleaved sines and cosines.

    Their frequencies are geometrically spaced.
    """
    pairs = torch.arange(0, width, 2, device=positions.device)
    angles = positions[..., None] * torch.exp(pairs * (-math.log(10_000) / width))
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)[..., :width]


class TransformerLayer(nn.Module):
    """Self-attention, optional cross-attention, and a feed-forward network.

    Args:
        width: The size of the input and output vectors.
        heads: The number of attention heads.
        dropout: The dropout rate in each residual branch.
        has_cross_attention: Whether the layer attends to an encoder memory.
    """

    def __init__(
        self, width: int, heads: int, dropout: float, has_cross_attention: bool = False
    ) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.attention = MultiHeadAttention(width, heads)
        if has_cross_attention:
            self.reading_norm = nn.LayerNorm(width)
            self.reading = MultiHeadAttention(width, heads)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 2 * width),
            nn.ReLU(),
            nn.Linear(2 * width, width),
        )
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, memory: Memory | None = None) -> Tensor:
        """Transform `x` [batch, positions, width], or [batch * copies, ...] sharing a `memory`."""
        normed = self.attention_norm(x)
        x = x + self.dropout(self.attention(normed, self.attention.project_memory(normed)))
        if memory is not None:
            queries = self.reading_norm(x).reshape(len(memory[0]), -1, x.shape[-1])
            x = x + self.dropout(self.reading(queries, memory)).view_as(x)
        return x + self.dropout(self.feed_forward(x))


class EncoderDecoder(nn.Module):
    """An encoder over the past, and a decoder that attends to it for all steps in one pass.

    Args:
        width: The size of every layer.
        heads: The number of attention heads.
        encoder_layers: The number of encoder layers.
        decoder_layers: The number of decoder layers.
        dropout: The dropout rate in each residual branch.
    """

    def __init__(
        self, width: int, heads: int, encoder_layers: int, decoder_layers: int, dropout: float
    ) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            *(TransformerLayer(width, heads, dropout) for _ in range(encoder_layers)),
            nn.LayerNorm(width),
        )
        self.decoder = nn.ModuleList(
            TransformerLayer(width, heads, dropout, has_cross_attention=True)
            for _ in range(decoder_layers)
        )
        self.norm = nn.LayerNorm(width)

    def encode(self, past: Tensor) -> tuple[Tensor, list[Memory]]:
        """Return the encoded `past` [batch, lookback, width], and each decoder layer's memory."""
        encoded = self.encoder(past)
        return encoded, [
            cast(TransformerLayer, layer).reading.project_memory(encoded) for layer in self.decoder
        ]

    def decode(self, steps: Tensor, memories: list[Memory]) -> Tensor:
        """Decode `steps` [batch, horizon, width], attending to the `memories` from `encode`."""
        for layer, memory in zip(self.decoder, memories, strict=True):
            steps = layer(steps, memory)
        return self.norm(steps)
