"""Device memory limits, and host-to-device copies."""

import torch
from torch import Tensor

_MAX_MEMORY_FRACTION = 0.25  # the rest is for the network, and for other fits on the device


def fits_on_device(device: torch.device, size: int) -> bool:
    """Return whether `size` bytes fit on `device`, based on its total memory.

    A trial allocation could hang a machine with unified memory.
    """
    return device.type == "cpu" or size <= _MAX_MEMORY_FRACTION * get_total_memory(device)


def get_total_memory(device: torch.device) -> int:
    """Return the total memory of `device` in bytes."""
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    return torch.get_device_module(device).get_device_properties(device).get_total_memory


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy `tensor` to `device`; for CUDA asynchronously, through pinned memory."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
