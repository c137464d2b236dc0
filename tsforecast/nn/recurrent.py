"""An LSTM forward pass that supports every precision."""

import torch
from torch import Tensor, nn

State = tuple[Tensor, Tensor]  # hidden and cell, each [layers, batch, width]
_ELEMENTS_PER_CHUNK = 2**18


def run_lstm(lstm: nn.LSTM, x: Tensor, state: State | None = None) -> tuple[Tensor, State]:
    """Run `lstm` over the sequence `x` from the initial `state`; return outputs and final state."""
    if x.device.type != "cpu":
        return lstm(x, state)
    # Under bf16 autocast nn.LSTM crashes on CPUs without AVX-512.
    with torch.autocast("cpu", enabled=False):
        dtype = next(lstm.parameters()).dtype
        state = state and (state[0].to(dtype), state[1].to(dtype))
        # In chunks, because a workspace over 32 MB is reallocated from the kernel at every step.
        outputs, time_axis = [], int(lstm.batch_first)
        positions = max(16, _ELEMENTS_PER_CHUNK * x.shape[time_axis] // x.numel())
        for chunk in x.to(dtype).split(positions, time_axis):
            output, state = lstm(chunk, state)
            outputs.append(output)
    assert state is not None
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs, time_axis), state
