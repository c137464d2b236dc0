"""Loaders that yield row indices. A batch is gathered from arrays that stay on the device."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tsforecast.data.windows.panel_windows import Inputs, LabeledWindows
from tsforecast.utils.devices import send


class Batch(NamedTuple):
    """The tensors of one training or validation step."""

    inputs: Inputs
    labels: Tensor  # [batch, horizon], NaN where missing
    scales: Tensor  # [batch, 1]: see `LabeledWindows.compute_scale_weights`
    origins: np.ndarray
    weight: float = 1.0  # of this rank's gradient, relative to the other ranks'


@dataclass(eq=False)
class RankShard:
    """One rank's part of a batch.

    A rank with an empty part gets one window of weight 0, so that all ranks stay synchronized.
    """

    examples: LabeledWindows
    weight: float = 1.0


class BlockShuffleSampler:
    """Every example once per epoch, in batches made of short runs of consecutive origins.

    Ranks split each batch, so their number changes neither the steps nor the position in an epoch.

    Args:
        examples: The training windows.
        size: The number of windows per batch, over all ranks.
        run_length: The number of consecutive origins in a run.
        rank: This process's rank.
        ranks: The number of ranks.
    """

    def __init__(
        self, examples: LabeledWindows, size: int, run_length: int, rank: int = 0, ranks: int = 1
    ) -> None:
        self.examples, self.size, self.run_length = examples, size, run_length
        self.rank, self.ranks = rank, ranks
        self.first_batch = 0  # non-zero when resuming inside an epoch

    def __len__(self) -> int:
        return -(-len(self.examples) // self.size)

    def __iter__(self) -> Iterator[LabeledWindows | RankShard]:
        # Drawn at the first batch, so after the epoch has been reseeded.
        generator = np.random.default_rng(int(torch.randint(2**62, ())))
        count, length = len(self.examples), self.run_length
        starts = np.arange(-generator.integers(length), count, length, dtype=np.int32)
        generator.shuffle(starts)
        order = (starts[:, None] + np.arange(length, dtype=np.int32)).ravel()
        order = order[(order >= 0) & (order < count)]
        for start in range(self.first_batch * self.size, count, self.size):
            batch = self.examples[order[start : start + self.size]]
            yield batch if self.ranks == 1 else self._select_shard(batch)

    def _select_shard(self, batch: LabeledWindows) -> RankShard:
        indices = np.array_split(np.arange(len(batch)), self.ranks)[self.rank]
        if not len(indices):
            return RankShard(batch[:1], 0.0)
        label_counts = np.isfinite(batch.labels()).sum(axis=1)
        return RankShard(
            batch[indices],
            float(self.ranks * label_counts[indices].sum() / max(1, label_counts.sum())),
        )


class SequentialBatchSampler:
    """Consecutive chunks, assigned to the ranks round-robin.

    It is not a list, which Lightning would interpret as several loaders.

    Args:
        examples: The windows.
        device: The device type, which determines the chunk size.
        rank: This process's rank.
        ranks: The number of ranks.
    """

    def __init__(
        self,
        examples: LabeledWindows,
        device: torch.device | str = "cpu",
        rank: int = 0,
        ranks: int = 1,
    ) -> None:
        chunks: list[LabeledWindows | RankShard] = [*examples.chunks(device)]
        chunks += [RankShard(examples[:1], 0.0)] * (-len(chunks) % ranks)
        self.chunks = chunks[rank::ranks]

    def __len__(self) -> int:
        return len(self.chunks)

    def __iter__(self) -> Iterator[LabeledWindows | RankShard]:
        return iter(self.chunks)


def gather_batch(batch: LabeledWindows | RankShard, device: torch.device) -> Batch:
    """Convert the row indices of `batch` into tensors on `device`."""
    shard = batch if isinstance(batch, RankShard) else RankShard(batch)
    examples = shard.examples
    labels, scales = (
        torch.from_numpy(part.astype(np.float32))
        for part in (examples.labels(), examples.compute_scale_weights()[:, None])
    )
    if shard.weight == 0:
        labels.fill_(torch.nan)
    labels, scales = send(labels, device), send(scales, device)
    return Batch(examples.inputs(device), labels, scales, examples.origins, shard.weight)
