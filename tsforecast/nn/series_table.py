"""Values that are estimated per series before training."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


class SeriesTable(nn.Module):
    """One row per trained series and a last one for unseen series, or a single row for all.

    Args:
        neutral_row: The single row before `assign`, and for weights stored without a table.
    """

    values: Tensor

    def __init__(self, neutral_row: Tensor) -> None:
        super().__init__()
        self.neutral_row = neutral_row
        self.register_buffer("values", neutral_row[None].clone())
        self.register_load_state_dict_pre_hook(SeriesTable._resize_for_state)

    def assign(self, values: np.ndarray) -> None:
        """Replace the table with `values` [rows, ...]."""
        self.values = torch.from_numpy(values).to(self.values)

    def forward(self, series_indices: Tensor) -> Tensor:
        """Return the row for each of `series_indices`; -1 selects the row for unseen series."""
        return self.values[series_indices % len(self.values)]  # [batch, ...]

    def _resize_for_state(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        stored = state.setdefault(f"{prefix}values", self.neutral_row[None])
        if stored.shape != self.values.shape:
            self.values = self.values.new_empty(stored.shape)
