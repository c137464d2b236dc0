"""Detection of a collapse toward the mean in a network's validation forecasts."""

from typing import Any, override

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer

from tsforecast.data.windows.loaders import Batch
from tsforecast.evaluation.diagnostics import is_collapsed
from tsforecast.models.neural.callbacks import EarlyStoppingWithRestore, count_completed_epochs


class CollapseMonitor(Callback):
    """Logs `val_spread_ratio` and `val_correlation` at step 1, and checks the best epoch's.

    It reads the mean forecast [batch, horizon] that `validation_step` returns, if it does.
    """

    state_key = "WatchCollapse"  # stored in checkpoints

    def __init__(self, stopper: EarlyStoppingWithRestore) -> None:
        self.stopper = stopper
        self.problems: list[str] = []

    @override
    def state_dict(self) -> dict[str, Any]:
        return {"problems": self.problems}

    @override
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.problems = state_dict["problems"]

    @override
    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.parts: list[np.ndarray] = []

    @override
    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, *_: Any
    ) -> None:
        if outputs is not None:
            past = batch.inputs.past
            columns = batch.labels[:, 0], outputs[:, 0], past.values.reals[past.lookup[:, -1], 0]
            self.parts.append(np.column_stack([part.float().cpu().numpy() for part in columns]))

    @override
    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.parts or (trainer.sanity_checking and trainer.global_step):
            return  # Lightning repeats the check when it resumes
        rows = np.concatenate(self.parts)  # [origins, (outcome, forecast, last value)]
        rows = rows[np.isfinite(rows).all(axis=1)].astype(float)
        if len(rows) < 2 or not rows[:, 0].std():
            return
        covariances = np.cov(rows.T)
        deviations = np.sqrt(covariances.diagonal()).clip(1e-9)
        ratio = deviations[1] / deviations[0]
        _, correlation, last_value_correlation = covariances[0] / (deviations[0] * deviations)
        for logger in trainer.loggers if not trainer.sanity_checking else []:
            values = {"val_spread_ratio": ratio, "val_correlation": correlation}
            logger.log_metrics(values, step=max(0, trainer.global_step - 1))

        if self.stopper.best_epoch == count_completed_epochs(trainer):
            attainable = max(correlation, last_value_correlation)
            text = (
                f"collapsed toward the mean: on validation data it varies {ratio:.0%} as much as "
                f"the outcome, though a correlation of {attainable:.2f} is within reach"
            )
            self.problems = [text] if is_collapsed(ratio, attainable, len(rows)) else []
