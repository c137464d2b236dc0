"""Dropout with fast mask generation on a CPU."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_LEVELS = 2**16


class Dropout(nn.Module):
    """Dropout that derives four mask values from each 64 random bits.

    On a CPU, torch draws one random number per mask value.

    Args:
        rate: The fraction of units that are dropped.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        """Apply dropout to `x` in training mode."""
        if not self.training or self.rate == 0:
            return x
        if x.device.type != "cpu":
            return functional.dropout(x, self.rate)
        seed = int(torch.randint(2**62, ()))  # so that torch's seed determines the mask
        bits = np.random.SFC64(seed).random_raw(-(-x.numel() // 4)).view(np.uint16)[: x.numel()]
        threshold = min(round(self.rate * _LEVELS), _LEVELS - 1)
        mask = (bits >= threshold) * np.float32(_LEVELS / (_LEVELS - threshold))
        return x * torch.from_numpy(mask).view(x.shape).to(x.dtype)
