"""The callbacks that make a job reproducible, resumable and observable."""

import math
import random
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, override

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from tsforecast.models.neural.callbacks import EarlyStoppingWithRestore

_SHORT_EPOCH_SECONDS = 2


def reseed(*keys: int, device: torch.device | None = None) -> None:
    """Seed all generators from `keys`, including that of `device`.

    Unlike `seed_everything`, it is fast enough to call at every step.
    """
    seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device and device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


class PerStepSeeding(Callback):
    """Reseeds before every step, so that a resumed job reproduces it exactly.

    All ranks use the same shuffle order, and each draws different noise.
    """

    state_key = "RepeatableSteps"  # stored in checkpoints

    def __init__(self, *keys: int) -> None:
        self.keys, self.batches_done = keys, 0

    @override
    def state_dict(self) -> dict[str, Any]:
        return {"batches_done": self.batches_done}

    @override
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.batches_done = state_dict["batches_done"]

    @override
    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Given max_steps, Lightning would re-enter a finished epoch and count steps twice.
        vars(trainer.fit_loop)["_iteration_based_training"] = lambda: False

    @override
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_train_epoch_start(trainer, pl_module)  # not called on resuming inside an epoch

    @override
    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        reseed(*self.keys, trainer.current_epoch + 1)
        loader: Any = trainer.train_dataloader
        loader.first_batch = self.batches_done

    @override
    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        self.batches_done = batch_idx + 1
        step = trainer.current_epoch + 1, self.batches_done, trainer.global_rank
        reseed(*self.keys, *step, device=pl_module.device)

    @override
    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.batches_done = 0


class SigtermRestorer(Callback):
    """Undoes Lightning's SIGTERM handler, which exits with code 0 as if the run had finished."""

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    @override
    def on_sanity_check_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_train_start(trainer, pl_module)

    @override
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)


class ResumeCheckpoint(Checkpoint):
    """Saves after every epoch except a short last one, and periodically within an epoch."""

    def __init__(self, path: Path, interval_seconds: float, on_saved: Callable[[], None]) -> None:
        self.path, self.interval_seconds, self.on_saved = path, interval_seconds, on_saved

    @override
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.last_save_time = time.monotonic()

    @override
    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        # A resumed job would lack partially accumulated gradients, and skip a due validation.
        completed = batch_idx + 1
        is_validation_due = completed % (trainer.val_check_batch or math.inf) == 0
        if (
            completed % trainer.accumulate_grad_batches
            or is_validation_due
            or trainer.is_last_batch
        ):
            return
        is_due = time.monotonic() - self.last_save_time >= self.interval_seconds
        if trainer.strategy.reduce_boolean_decision(is_due, all=False):
            self._save(trainer)

    @override
    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        is_short = time.monotonic() - self.last_save_time < _SHORT_EPOCH_SECONDS
        # The job's result is written immediately after its last epoch.
        if not (trainer.should_stop and is_short and trainer.world_size == 1):
            self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        for logger in trainer.loggers:
            logger.save()  # first, so that a kill leaves no gap in the logged metrics
        trainer.save_checkpoint(self.path, weights_only=False)
        self.on_saved()
        self.last_save_time = time.monotonic()


class ProgressReporter(Callback):
    """Reports the completed epochs, and an estimate of the total."""

    def __init__(
        self, report: Callable[[float, float], None], stopper: EarlyStoppingWithRestore
    ) -> None:
        self.report, self.stopper = report, stopper

    @override
    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        completed = trainer.current_epoch + (batch_idx + 1) / trainer.num_training_batches
        expected = trainer.current_epoch + self.stopper.patience - self.stopper.wait_count
        if trainer.max_epochs is not None and trainer.max_epochs > 0:
            expected = min(expected, trainer.max_epochs)
        self.report(completed, max(completed, expected))
