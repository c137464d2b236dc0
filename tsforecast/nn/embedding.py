"""Variable embeddings: a linear map for each real, a lookup table for each categorical."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Embedded(NamedTuple):
    """Embeddings whose reals are kept in factored form.

    The vector of real j is [value, 1] @ lines[j]. A subsequent linear layer can be applied to the
    two rows of `lines` instead of every row of the batch.
    """

    values: Tensor  # [reals, rows, 2]: (value, 1)
    lines: Tensor  # [reals, 2, width]: slope and intercept
    categories: Tensor  # [categoricals, rows, width]

    def stack_vectors(self) -> Tensor:
        """Return the embedding vectors of all variables."""
        return _concatenate_variables(
            self.values @ self.lines, self.categories
        )  # [variables, rows, width]

    def project_each(self, weight: Tensor, bias: Tensor) -> Tensor:
        """Compute vector @ `weight`[j] + `bias`[j] for each variable j: [variables, rows, out]."""
        real_count = len(self.lines)
        lines = self.lines @ weight[:real_count] + functional.pad(bias[:real_count], (0, 0, 1, 0))
        return _concatenate_variables(
            self.values @ lines,
            torch.baddbmm(bias[real_count:], self.categories, weight[real_count:]),
        )

    def project_concatenated(self, layer: nn.Linear) -> Tensor:
        """Apply `layer` to the concatenated vectors: [rows, out]."""
        real_count, _, width = self.lines.shape
        weight = layer.weight.T.reshape(-1, width, layer.out_features)  # [variables, width, out]
        lines = (self.lines @ weight[:real_count]).flatten(0, 1)  # [reals * 2, out]
        result = torch.addmm(layer.bias, self.values.transpose(0, 1).flatten(1), lines)
        return (
            result + (self.categories @ weight[real_count:]).sum(0)
            if len(self.categories)
            else result
        )


class VariableEmbedding(nn.Module):
    """One embedding vector per variable.

    Args:
        real_count: The number of real variables.
        category_counts: The number of codes of each categorical variable.
        width: The size of each vector.
    """

    def __init__(self, real_count: int, category_counts: list[int], width: int) -> None:
        super().__init__()
        self.lines = nn.Parameter(torch.empty(real_count, 2, width).uniform_(-1, 1))
        self.tables = _build_lookup_tables(category_counts, width)

    def forward(self, reals: Tensor, codes: Tensor) -> Embedded:
        """Embed `reals` and `codes`, each [rows, variables].

        Inputs with fewer columns than variables correspond to the last variables.
        """
        lines = self.lines[len(self.lines) - reals.shape[1] :]
        tables = list(self.tables)[len(self.tables) - codes.shape[1] :]
        vectors = [table(column) for table, column in zip(tables, codes.T, strict=True)]
        categories = (
            torch.stack(vectors) if vectors else lines.new_zeros(0, len(reals), lines.shape[2])
        )
        return Embedded(functional.pad(reals.T[..., None], (0, 1), value=1.0), lines, categories)


def _concatenate_variables(reals: Tensor, categories: Tensor) -> Tensor:
    return torch.cat([reals, categories]) if len(categories) else reals


class RowEmbedding(nn.Module):
    """One vector per row: the sum of its variables' vectors.

    Args:
        real_count: The number of real variables.
        category_counts: The number of codes of each categorical variable.
        width: The size of each vector.
    """

    def __init__(self, real_count: int, category_counts: list[int], width: int) -> None:
        super().__init__()
        bound = (3 / max(1, real_count + len(category_counts))) ** 0.5  # the sum has unit variance
        self.weight = nn.Parameter(torch.empty(real_count, width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(width))
        self.tables = _build_lookup_tables(category_counts, width)
        for table in self.tables.parameters():
            table.data *= bound / 3**0.5

    def forward(self, reals: Tensor, codes: Tensor) -> Tensor:
        """Embed `reals` and `codes`, each [rows, variables], as [rows, width]."""
        vectors = torch.addmm(self.bias, reals, self.weight)  # [rows, width]
        for table, column in zip(self.tables, codes.T, strict=True):
            vectors = vectors + table(column)
        return vectors


def take(rows: Tensor, index: Tensor) -> Tensor:
    """Return `rows`[`index`], with a fast and deterministic backward pass."""
    return functional.embedding(index, rows)


def _build_lookup_tables(category_counts: list[int], width: int) -> nn.ModuleList:
    # Code 0 is for categories absent from the training rows; its vector stays zero.
    return nn.ModuleList(nn.Embedding(count, width, padding_idx=0) for count in category_counts)


def zero_parameters[Module: nn.Module](module: Module) -> Module:
    """Set all parameters of `module` to zero, and return it."""
    for weight in module.parameters():
        nn.init.zeros_(weight)
    return module
