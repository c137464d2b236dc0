"""A job's TensorBoard events."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self, override

from lightning.pytorch.loggers import TensorBoardLogger


class EventLogger(TensorBoardLogger):
    """Writes events into `directory`, and purges earlier ones from `first_step` on."""

    def __init__(self, directory: Path, first_step: int) -> None:
        # Purging hides what an interrupted epoch had logged, so that no step shows twice.
        super().__init__(
            directory, name="", version="", default_hp_metric=False, purge_step=first_step
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._experiment is not None:
            self._experiment.close()

    @override
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        try:
            super().log_metrics(metrics, step)
        except ValueError as error:  # Lightning wraps the OSError of a full disk
            raise error.__cause__ if isinstance(error.__cause__, OSError) else error from None

    @override
    def save(self) -> None:
        # Only flush: Lightning would write an empty hparams.yaml.
        self.experiment.flush()

    @override
    def finalize(self, status: str) -> None:
        # Stay open after training: a reopened file would purge all earlier events.
        self.save()
