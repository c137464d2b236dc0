"""Variable selection (Lim et al. 2021, equations 6 to 8)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tsforecast.nn.embedding import Embedded
from tsforecast.nn.gating import GatedSkip, StackedGatedResidualNetworks


class VariableSelection(nn.Module):
    """A softmax-weighted sum of one gated residual network per variable.

    Args:
        variable_count: The number of variables.
        width: The size of each variable's vector.
        dropout: The dropout rate before each gate.
    """

    def __init__(self, variable_count: int, width: int, dropout: float) -> None:
        super().__init__()
        self.first = nn.Linear(variable_count * width, width)
        self.second = nn.Linear(width, width)
        self.shortcut = nn.Linear(variable_count * width, variable_count)
        self.skip = GatedSkip(width, variable_count, dropout)
        self.per_variable = StackedGatedResidualNetworks(variable_count, width, dropout)

    def forward(self, embedded: Embedded, context: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
        """Return selected vectors [rows, width] and weights [rows, variables].

        Args:
            embedded: The variables' embeddings.
            context: The projected static context, [rows, width].
        """
        hidden = self.second(functional.elu(embedded.project_concatenated(self.first) + context))
        weights = self.skip(hidden, embedded.project_concatenated(self.shortcut)).softmax(-1)
        first = self.per_variable.first
        projected = embedded.project_each(first.weight, first.bias)
        return self.per_variable.compute_weighted_sum(
            embedded.stack_vectors(), projected, weights
        ), weights


class EmptySelection(nn.Module):
    """The selection network of an empty group: one learned vector of size `width`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.vector = nn.Parameter(torch.randn(width))

    def forward(self, embedded: Embedded, context: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
        """Return the vector plus `context` for each row of `embedded`, and empty weights."""
        rows = embedded.values.shape[1]
        return self.vector.expand(rows, -1) + context, self.vector.new_zeros(rows, 0)


def build_selection_network(variable_count: int, width: int, dropout: float) -> nn.Module:
    """Build the selection network for a group, which may be empty.

    Args:
        variable_count: The number of variables.
        width: The size of each variable's vector.
        dropout: The dropout rate before each gate.
    """
    return (
        VariableSelection(variable_count, width, dropout)
        if variable_count
        else EmptySelection(width)
    )
