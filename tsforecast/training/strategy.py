"""Lightning's plugins, adapted: DDP over ranks that exist already, and mixed precision."""

from dataclasses import dataclass
from typing import Any, override

import torch
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch import nn

# Losses are of order 1. With the default of 2**16, a short job's first steps would overflow.
_INITIAL_LOSS_SCALE = 2.0**10


@dataclass(frozen=True)
class Rank:
    """A process's position in the group that trains one network."""

    node: int
    local: int
    nodes: int
    per_node: int

    @property
    def index(self) -> int:
        """The global rank."""
        return self.node * self.per_node + self.local

    @property
    def count(self) -> int:
        """The world size."""
        return self.nodes * self.per_node


class _Environment(LightningEnvironment):
    def __init__(self, rank: Rank) -> None:
        super().__init__()
        self.rank = rank

    @override
    def local_rank(self) -> int:
        return self.rank.local

    @override
    def node_rank(self) -> int:
        return self.rank.node

    @override
    def teardown(self) -> None:
        pass  # the ranks outlive a Trainer


class JoinedDDP(DDPStrategy):
    """DDP that starts no process. Lightning would run the user's whole script again for each."""

    def __init__(self, rank: Rank) -> None:
        # Which layers a network uses depends on the data. Its buffers are the same on every rank.
        super().__init__(
            cluster_environment=_Environment(rank),
            find_unused_parameters=True,
            broadcast_buffers=False,
        )

    @override
    def _configure_launcher(self) -> None: ...

    @override
    def _setup_model(self, model: nn.Module) -> Any:
        # Unless it finds an unused parameter, torch prints a warning that no filter suppresses.
        model.register_parameter("spare", nn.Parameter(torch.zeros(1, device=self.root_device)))
        wrapped = super()._setup_model(model)
        del model.spare
        return wrapped


def build_mixed_precision(precision: Any, device_type: str) -> MixedPrecision:
    """Build the plugin for `precision` on `device_type`. Lightning would reject fp16 on a CPU."""
    scaler = torch.GradScaler(device_type, _INITIAL_LOSS_SCALE) if precision == "16-mixed" else None
    return MixedPrecision(precision, device_type, scaler)
