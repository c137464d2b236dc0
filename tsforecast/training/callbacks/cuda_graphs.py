"""A step's forward and backward pass as two CUDA graphs.

These networks are many small kernels, and the host launches them more slowly than a GPU runs them.
"""

from collections.abc import Callable
from operator import gt
from typing import Any, override

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from tsforecast.data.windows.panel_windows import Inputs

Arguments = tuple[Inputs, Tensor, Tensor]  # of Network.loss

_PADDING_FRACTION = 1 / 8


class Buffers:
    """Static tensors for any batch up to a size, because a graph has fixed shapes and addresses.

    Padding rows belong to no window, and padding windows have no target, so neither adds to the
    loss.
    """

    def __init__(self, arguments: Arguments, previous_buffers: "Buffers | None" = None) -> None:
        windows = len(arguments[1])

        def allocate(part: Tensor, previous: Tensor) -> Tensor:
            # The number of rows that the windows share differs between batches.
            padding = 0 if len(part) == windows else int(len(part) * _PADDING_FRACTION)
            return part.new_zeros(*map(max, (len(part) + padding, *part.shape[1:]), previous.shape))

        minimum: Arguments = previous_buffers.arguments if previous_buffers else arguments
        self.arguments: Arguments = tree_map(allocate, arguments, minimum)
        self._parts = tree_leaves(self.arguments)

    def fill(self, arguments: Arguments) -> bool:
        """Copy `arguments` into the buffers. Return False if they do not fit."""
        pairs = list(zip(tree_leaves(arguments), self._parts, strict=True))
        if any(any(map(gt, new.shape, buffer.shape)) for new, buffer in pairs):
            return False
        self.arguments[1].fill_(torch.nan)
        for new, buffer in pairs:
            buffer[*map(slice, new.shape)].copy_(new)
        return True


class _Graphs:
    """Not torch's make_graphed_callables, whose gradients the next replay overwrites."""

    def __init__(
        self, loss: Callable[[], Tensor], weights: list[Tensor], stream: torch.cuda.Stream
    ) -> None:
        self.scale = weights[0].new_ones(())  # the upstream gradient, which fp16 scaling increases

        def differentiate(value: Tensor) -> dict[Tensor, Tensor]:
            with torch.autocast("cuda", enabled=False):
                gradients = torch.autograd.grad(value, weights, self.scale, allow_unused=True)
            pairs = zip(weights, gradients, strict=True)
            return {weight: grad.contiguous() for weight, grad in pairs if grad is not None}

        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            differentiate(loss())  # warm-up: libraries initialize lazily
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.forward, stream=stream):
            value = loss()
        with torch.cuda.graph(self.backward, self.forward.pool(), stream):
            gradients = differentiate(value)
        self.loss = value.detach()
        self.weights, self.gradients = list(gradients), list(gradients.values())


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graphs: _Graphs, *weights: Tensor) -> Tensor:
        ctx.graphs = graphs
        graphs.forward.replay()
        return graphs.loss.clone()

    @staticmethod
    def backward(ctx: Any, *loss_gradients: Tensor) -> tuple[Tensor | None, ...]:
        ctx.graphs.scale.copy_(loss_gradients[0])
        ctx.graphs.backward.replay()
        return None, *torch._foreach_mul(ctx.graphs.gradients, 1.0)  # copies, in one launch


class CudaGraphReplay(Callback):
    """Replaces the network's `loss` during training, and recaptures for a larger batch."""

    @override
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A user-defined network may read a value on the host, which a graph cannot replay.
        is_built_in = type(pl_module).__module__.startswith("tsforecast.")
        if not is_built_in or pl_module.device.type != "cuda" or trainer.world_size > 1:
            return
        self.loss: Any = pl_module.loss
        self.weights: list[Tensor] = [w for w in pl_module.parameters() if w.requires_grad]
        self.stream = torch.cuda.Stream(pl_module.device)
        self.recorded: tuple[Buffers, _Graphs] | None = None
        vars(pl_module)["loss"] = self._replay

    @override
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        vars(pl_module).pop("loss", None)
        self.recorded = None

    def _replay(self, *arguments: Any) -> Tensor:
        if not (self.recorded and self.recorded[0].fill(arguments)):
            buffers = Buffers(arguments, self.recorded[0] if self.recorded else None)
            buffers.fill(arguments)
            self.recorded = None  # frees the old graphs' memory first
            graphs = _Graphs(lambda: self.loss(*buffers.arguments), self.weights, self.stream)
            self.recorded = buffers, graphs
        return _Replay.apply(self.recorded[1], *self.recorded[1].weights)
