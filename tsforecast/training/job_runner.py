"""Execution of one job, from its data to its saved result."""

import time
from itertools import compress
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch.loggers import TensorBoardLogger

from tsforecast.config.components import build_model
from tsforecast.config.run_config import RunConfig
from tsforecast.data.datamodule import ForecastDataModule
from tsforecast.data.panel import Panel
from tsforecast.errors import format_list, translate_memory_errors
from tsforecast.evaluation.metrics import compute_row_metrics
from tsforecast.models import Forecaster, Network
from tsforecast.models.forecast_table import build_forecast_rows, forecast_in_units
from tsforecast.observer import Observer, SilentObserver
from tsforecast.report.figures import plot_forecasts
from tsforecast.storage.tensor_files import save_tensors
from tsforecast.training.callbacks import basic as callbacks
from tsforecast.training.event_logger import EventLogger
from tsforecast.training.job import CHECKPOINT, RESULT, FitJob, JobResult
from tsforecast.training.network_training import train_network
from tsforecast.training.strategy import Rank
from tsforecast.training.trainer import silence_lightning


class JobRunner:
    """Runs jobs in this process. Jobs of one fold share its data, and so its linear path."""

    def __init__(self, panel: Panel, settings: RunConfig, rank: Rank | None = None) -> None:
        self.panel, self.settings, self.rank = panel, settings, rank
        self._datamodules: dict[object, ForecastDataModule] = {}

    @translate_memory_errors(
        "Lower workers, data.batch_size, data.lookback, data.horizon or the model's size."
    )
    def run(self, job: FitJob, observer: Observer) -> None:
        """Run `job`, or resume it from its checkpoint, and report to `observer`.

        The result file marks the job as done.
        """
        started = time.perf_counter()
        data, checkpoint = self._get_datamodule(job), job.load_checkpoint()
        if self._is_fold_reporter(job):
            _warn_about_unseen_data(data, observer)
        with EventLogger(job.directory, checkpoint.get("global_step", 0)) as events:
            model, result = self._train(job, data, checkpoint, events, observer)
            if len(job.fold.test):
                result["forecast"] = self._evaluate_model(
                    model, job, data, events, result.get("steps", 0)
                )
        result |= {
            "state": model.save(),
            "problems": result.get("problems", []) + model.problems(),
            "seconds": time.perf_counter() - started,
        }
        save_tensors(job.directory / RESULT, dict(result))
        (job.directory / CHECKPOINT).unlink(missing_ok=True)
        if not job.is_low_cost:
            summary = f"{result['seconds']:.1f} s"
            if "epochs" in result:
                summary = f"kept epoch {result['best_epoch']} of {result['epochs']}, {summary}"
            observer.on_job_finished(job.full_name, summary)

    def train_replica(self, job: FitJob, checkpoint: dict[str, Any]) -> None:
        """Run `job` from `checkpoint` on a non-zero rank, without logging or writing files."""
        self._train(
            job,
            self._get_datamodule(job),
            checkpoint,
            EventLogger(job.directory, 0),
            SilentObserver(),
        )

    def _is_fold_reporter(self, job: FitJob) -> bool:
        return job.is_main and job.seed in (None, self.settings.seeds[0])

    def _get_datamodule(self, job: FitJob) -> ForecastDataModule:
        if job.data_key not in self._datamodules:
            self._datamodules.clear()
            data = ForecastDataModule.from_fold(
                job.apply_data_changes(self.panel),
                job.fold,
                self.settings.quantiles,
                job.is_categorical_by_column,
            )
            self._datamodules[job.data_key] = data
        return self._datamodules[job.data_key]

    def _train(
        self,
        job: FitJob,
        data: ForecastDataModule,
        checkpoint: dict[str, Any],
        events: TensorBoardLogger,
        observer: Observer,
    ) -> tuple[Forecaster, JobResult]:
        callbacks.reseed(*job.seed_keys, 0)
        model = build_model(job.config)
        if model.needs_trainer:
            network = cast(Network, model)
            with silence_lightning():
                return model, train_network(
                    network, job, data, self.settings, self.rank, checkpoint, events, observer
                )
        model.fit(data.history)
        return model, {"parameters": sum(value.numel() for value in model.save().values())}

    def _evaluate_model(
        self,
        model: Forecaster,
        job: FitJob,
        data: ForecastDataModule,
        events: TensorBoardLogger,
        step: int,
    ) -> torch.Tensor:
        forecast = forecast_in_units(model, data.encoded, job.fold.test)
        table = build_forecast_rows(
            data.encoded.panel, job.fold.test, forecast, self.settings.quantiles
        )
        metrics = compute_row_metrics(table, data.encoded.layout.target_kind).mean()
        events.log_metrics(metrics.add_prefix("test/").to_dict(), step)
        if self._is_fold_reporter(job):
            figure = plot_forecasts(table.assign(model=job.full_name), self.settings.data.target)
            events.experiment.add_figure("test/forecast", figure, step)
        return torch.from_numpy(forecast)


def _warn_about_unseen_data(data: ForecastDataModule, observer: Observer) -> None:
    panel = data.encoded.panel
    tested = np.unique(panel.series_index[data.fold.test])
    if len(unseen := tested[data.encoded.preprocessor.get_unseen_series_mask(panel)[tested]]):
        names = format_list(panel.series.categories[unseen])
        observer.log_warning(f"New in {data.fold.name}, so forecast on their own scale: {names}.")
    preprocessor = data.encoded.preprocessor
    if empty := [*compress(preprocessor.reals, np.isinf(preprocessor.scale).all(axis=0))]:
        observer.log_warning(
            f"Empty in the training rows of {data.fold.name}, so unused: {format_list(empty)}."
        )
