"""Gated skips and gated residual networks (Lim et al. 2021, equations 2 to 5)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tsforecast.nn.dropout import Dropout


def _compute_gated_sum(skip: Tensor, value: Tensor, gate: Tensor) -> Tensor:
    """Overwrite `gate` in place. Avoids addcmul, whose gradient takes two more passes."""
    return skip + value * gate.sigmoid_()


class GatedSkip(nn.Module):
    """LayerNorm(skip + GLU(x)). A gate of zero passes only the skip connection.

    Args:
        width: The size of x.
        out_width: The size of the skip connection and the output.
        dropout: The dropout rate applied to x.
    """

    def __init__(self, width: int, out_width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.value = nn.Linear(width, out_width)
        self.gate = nn.Linear(width, out_width)
        self.norm = nn.LayerNorm(out_width)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        """Add the gated `x` to `skip`, and normalize."""
        rows = self.dropout(x.flatten(0, -2))  # autograd copies a view that is modified in place
        gated = _compute_gated_sum(skip.flatten(0, -2), self.value(rows), self.gate(rows))
        return self.norm(gated).view(skip.shape)


class GatedResidualNetwork(nn.Module):
    """LayerNorm(x + GLU(W ELU(W x + context))).

    Args:
        width: The size of the input and output vectors.
        dropout: The dropout rate before the gate.
    """

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.first = nn.Linear(width, width)
        self.second = nn.Linear(width, width)
        self.skip = GatedSkip(width, width, dropout)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        """Transform `x`. The caller projects `context`, because it has far fewer rows than `x`."""
        hidden = self.first(x) if context is None else self.first(x) + context
        return self.skip(self.second(functional.elu_(hidden)), x)


class StackedLinear(nn.Module):
    """Independent linear layers in one batched product, initialized like nn.Linear.

    Args:
        count: The number of layers.
        width: The input and output size of each layer.
    """

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        bound = width**-0.5
        self.weight = nn.Parameter(torch.empty(count, width, width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(count, 1, width).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        """Apply layer j to `x`[j]."""
        return torch.baddbmm(self.bias, x, self.weight)  # [count, rows, width]


class StackedGatedResidualNetworks(nn.Module):
    """Independent gated residual networks, computed in one batch.

    Args:
        count: The number of networks.
        width: The input and output size of each network.
        dropout: The dropout rate before the gate.
    """

    def __init__(self, count: int, width: int, dropout: float) -> None:
        super().__init__()
        self.first = StackedLinear(count, width)
        self.second = StackedLinear(count, width)
        self.dropout = Dropout(dropout)
        self.value = StackedLinear(count, width)
        self.gate = StackedLinear(count, width)
        self.norm_weight = nn.Parameter(torch.ones(count, 1, width))
        self.norm_bias = nn.Parameter(torch.zeros(count, 1, width))

    def forward(self, x: Tensor) -> Tensor:
        """Apply network j to `x`[j]. Input and output are [count, rows, width]."""
        return torch.addcmul(
            self.norm_bias, self._gate_and_normalize(x, self.first(x)), self.norm_weight
        )

    def compute_weighted_sum(self, x: Tensor, hidden: Tensor, weights: Tensor) -> Tensor:
        """Sum the outputs for `x`, weighted by `weights` [rows, count]; `hidden` is first(x)."""
        scaled = self._gate_and_normalize(x, hidden) * self.norm_weight * weights.T[..., None]
        return torch.addmm(scaled.sum(0), weights, self.norm_bias[:, 0])  # [rows, width]

    def _gate_and_normalize(self, x: Tensor, hidden: Tensor) -> Tensor:
        hidden = self.dropout(self.second(functional.elu_(hidden)))
        gated = _compute_gated_sum(x, self.value(hidden), self.gate(hidden))
        return functional.layer_norm(gated, gated.shape[-1:])
