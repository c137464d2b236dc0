"""Non-crossing quantiles, and the quantile loss."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_SOFTPLUS_OF_ONE = math.log(math.e - 1)


def compute_ordered_quantiles(raw: Tensor, start: Tensor) -> Tensor:
    """Adjust the ascending quantiles `start` [..., quantiles]; `raw` = 0 leaves them unchanged.

    The first raw value shifts all quantiles, and each other one scales a gap between adjacent ones.
    """
    middle = start.shape[-1] // 2
    gaps = start.diff(dim=-1).clamp_min(0) * functional.softplus(raw[..., 1:] + _SOFTPLUS_OF_ONE)
    offsets = functional.pad(gaps.cumsum(-1), (1, 0))
    return (offsets - offsets[..., middle, None]) + (start[..., middle, None] + raw[..., :1])


def compute_pinball_loss(quantiles: Tensor, labels: Tensor, levels: Tensor) -> Tensor:
    """Return the loss of `quantiles` [..., levels] for `labels` [...], averaged over `levels`."""
    errors = labels[..., None] - quantiles
    return (errors * torch.where(errors < 0, levels - 1, levels)).mean(-1)
