"""The callbacks that a network adds to any Trainer."""

import math
import time
from typing import Any, override

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from tsforecast.errors import UserError


def _is_fitting(trainer: Trainer) -> bool:
    return trainer.state.fn == "fit"


def count_completed_epochs(trainer: Trainer) -> int:
    """Return the number of epochs that `trainer` has completed, when called during validation."""
    return 0 if trainer.sanity_checking else trainer.current_epoch + 1


class EarlyStoppingWithRestore(Callback):
    """Early stopping that restores the best weights, which may be the untrained ones.

    They are stored in each epoch's checkpoint, so they stay consistent with it after a kill.

    Args:
        patience: Epochs without a lower validation loss before training stops.
        margin: The fraction by which trained weights must improve on the untrained loss.
    """

    state_key = "StopEarlyAndKeepBest"  # stored in checkpoints

    def __init__(self, patience: int, margin: float) -> None:
        self.patience, self.margin, self.loss_threshold = patience, margin, math.inf
        self.best_loss, self.best_epoch, self.wait_count = math.inf, 0, 0
        self.best_weights: dict[str, Tensor] = {}

    @override
    def state_dict(self) -> dict[str, Any]:
        return {
            "loss_to_beat": self.loss_threshold,
            "best_loss": self.best_loss,
            "best_epoch": self.best_epoch,
            "waited": self.wait_count,
            "best_weights": self.best_weights,
        }

    @override
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.loss_threshold, self.best_loss = state_dict["loss_to_beat"], state_dict["best_loss"]
        self.best_epoch, self.wait_count = state_dict["best_epoch"], state_dict["waited"]
        self.best_weights = state_dict["best_weights"]

    @override
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and trainer.num_sanity_val_steps:
            trainer.num_sanity_val_steps = math.inf  # the untrained loss must cover the same rows

    @override
    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.best_weights:
            pl_module.load_state_dict(self.best_weights)

    @override
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop |= self.wait_count >= self.patience  # Lightning does not restore it

    @override
    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not _is_fitting(trainer) or (trainer.sanity_checking and trainer.global_step):
            return  # Lightning repeats the sanity check when it resumes
        loss = float(trainer.callback_metrics["val_loss"])
        if not math.isfinite(loss):
            raise UserError(
                f"The loss diverged in epoch {trainer.current_epoch + 1}. Lower "
                "model.init_args.learning_rate, or look for extreme values in the data."
            )
        self.wait_count = 0 if loss < self.best_loss else self.wait_count + 1
        if loss < min(self.best_loss, self.loss_threshold):
            self.best_epoch = count_completed_epochs(trainer)
            weights = pl_module.state_dict().items()
            self.best_weights = {key: value.to("cpu", copy=True) for key, value in weights}
        if trainer.sanity_checking:
            self.loss_threshold = loss - self.margin * abs(loss)
        self.best_loss = min(self.best_loss, loss)
        trainer.should_stop |= self.wait_count >= self.patience


class ValidationWeightAveraging(Callback):
    """An exponential moving average of the weights, which replaces them during validation.

    Args:
        decay: The decay of the average per step.
    """

    state_key = "AverageWeights"  # stored in checkpoints

    def __init__(self, decay: float) -> None:
        self.decay = decay
        self.average: list[Tensor] = []
        self.weights: list[Tensor] = []  # the live parameters, during a fit
        self.trained: list[Tensor] = []  # their values, while the average replaces them

    @override
    def state_dict(self) -> dict[str, Any]:
        return {"average": self.average, "trained": self.trained or self.weights}

    @override
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # In format 1, the checkpoint's `state_dict` weights are the trained ones.
        self.average, self.trained = state_dict["average"], state_dict.get("trained", [])

    @override
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.weights = [weight.data for weight in pl_module.parameters()]
        for weight, trained in zip(self.weights, self.trained, strict=False):  # on resuming
            weight.copy_(trained)
        self.trained = []
        self.average = [x.to(pl_module.device, copy=True) for x in self.average or self.weights]

    @override
    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # A lower decay in early steps, so that the random initialization soon has no effect.
        decay = min(self.decay, trainer.global_step / (trainer.global_step + 9))
        torch._foreach_lerp_(self.average, self.weights, 1 - decay)

    @override
    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if _is_fitting(trainer) and not trainer.sanity_checking:
            self.trained = [weight.clone() for weight in self.weights]
            torch._foreach_copy_(self.weights, self.average)

    @override
    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if _is_fitting(trainer) and not trainer.sanity_checking:
            torch._foreach_copy_(self.weights, self.trained)
            self.trained = []

    @override
    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.weights = []

    @override
    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self.weights:  # a checkpoint forecasts with the weights that were validated
            names = [name for name, _ in pl_module.named_parameters()]
            checkpoint["state_dict"].update(zip(names, self.average, strict=True))


class TrainingLogger(Callback):
    """Logs the loss, learning rate and throughput, and synchronizes the device only to log."""

    state_key = "LogTraining"  # stored in checkpoints

    def __init__(self) -> None:
        self.losses: list[Tensor] = []

    @override
    def state_dict(self) -> dict[str, Any]:
        return {"losses": self.losses}

    @override
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.losses = state_dict["losses"]

    @override
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.losses = [loss.to(pl_module.device) for loss in self.losses]
        self._reset_timer()

    @override
    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._reset_timer()

    @override
    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self.losses.append(outputs["loss"] * trainer.accumulate_grad_batches)
        self.window_count += len(batch.labels) * trainer.world_size
        is_due = len(self.losses) >= vars(trainer)["log_every_n_steps"]
        has_stepped = (batch_idx + 1) % trainer.accumulate_grad_batches == 0
        if (is_due and has_stepped) or trainer.is_last_batch:
            values = {
                "train_loss": float(torch.stack(self.losses).mean()),
                "learning_rate": trainer.optimizers[0].param_groups[0]["lr"],
                "windows_per_second": self.window_count / (time.perf_counter() - self.start_time),
            }
            for logger in trainer.loggers:
                logger.log_metrics(values, step=max(0, trainer.global_step - 1))
            self.losses = []
            self._reset_timer()

    def _reset_timer(self) -> None:
        self.window_count, self.start_time = 0, time.perf_counter()


class ShardWeighting(Callback):
    """Weights each rank's gradient so that DDP's average equals the full batch's gradient."""

    @override
    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        self.weight = batch.weight

    @override
    def on_before_backward(
        self, trainer: Trainer, pl_module: LightningModule, loss: Tensor
    ) -> None:
        if self.weight != 1:
            loss.register_hook(lambda gradient: gradient * self.weight)
