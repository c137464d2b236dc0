"""Attention layers."""

import torch
from torch import Tensor, nn
from torch.nn import functional

Memory = tuple[Tensor, Tensor]  # keys and values, each [batch, heads, positions, head width]


def split_heads(x: Tensor, heads: int) -> Tensor:
    """Reshape `x` [batch, positions, width] to [batch, `heads`, positions, head width]."""
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


class MultiHeadAttention(nn.Module):
    """Attention whose keys and values are projected separately, so that passes can share them.

    Args:
        width: The size of the input and output vectors.
        heads: The number of attention heads.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)  # a softmax would cancel its bias
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)

    def project_memory(self, x: Tensor) -> Memory:
        """Project `x` [batch, positions, width] to keys and values."""
        return split_heads(self.key(x), self.heads), split_heads(self.value(x), self.heads)

    def forward(self, x: Tensor, memory: Memory) -> Tensor:
        """Attend from the queries `x` to the keys and values in `memory`."""
        query = split_heads(self.query(x), self.heads)
        attended = functional.scaled_dot_product_attention(query, *memory)
        return self.output(attended.transpose(1, 2).flatten(2))  # [batch, queries, width]


class InterpretableAttention(nn.Module):
    """Causal attention whose heads share one value projection and are averaged.

    Lim et al. 2021, equations 13 to 16. Queries are computed only for the last `query_count`
    positions.

    Args:
        width: The size of the input and output vectors.
        heads: The number of attention heads.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.head_width = heads, width // heads
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, self.head_width, bias=False)
        self.output = nn.Linear(self.head_width, width, bias=False)

    def forward(self, x: Tensor, query_count: int) -> Tensor:
        """Map `x` [batch, positions, width] to [batch, `query_count`, width]."""
        query, key, causal_mask = self._project_and_mask(x, query_count)
        value = self.value(x)[:, None].expand_as(key)
        attended = functional.scaled_dot_product_attention(
            query, key, value, causal_mask.to(query.dtype)
        )
        return self.output(attended.mean(1))

    def compute_weights(self, x: Tensor, query_count: int) -> Tensor:
        """Return the mean attention over heads for `x`: [batch, `query_count`, positions].

        The fused kernel in `forward` does not materialize these weights.
        """
        query, key, causal_mask = self._project_and_mask(x, query_count)
        return (query @ key.mT * self.head_width**-0.5 + causal_mask).softmax(-1).mean(1)

    def _project_and_mask(self, x: Tensor, query_count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return queries and keys, each [batch, heads, any, head width], and the causal mask."""
        query = split_heads(self.query(x[:, -query_count:]), self.heads)
        key = split_heads(self.key(x), self.heads)
        positions = x.shape[1]
        causal_mask = x.new_full((query_count, positions), -torch.inf).triu(
            positions - query_count + 1
        )
        return query, key, causal_mask
