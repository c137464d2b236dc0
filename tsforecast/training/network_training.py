"""Training of one network, with a new Trainer."""

from functools import partial
from typing import Any, cast

import torch
from lightning.pytorch.loggers import TensorBoardLogger

from tsforecast.config.run_config import RunConfig
from tsforecast.data.datamodule import ForecastDataModule
from tsforecast.errors import UserError
from tsforecast.models import Diffusion, Network
from tsforecast.models.neural.callbacks import (
    ShardWeighting,
    TrainingLogger,
    ValidationWeightAveraging,
)
from tsforecast.nn.allocator import keep_freed_memory
from tsforecast.observer import Observer
from tsforecast.storage.tensor_files import AtomicCheckpointIO
from tsforecast.training.callbacks import basic as callbacks
from tsforecast.training.callbacks.collapse import CollapseMonitor
from tsforecast.training.callbacks.cuda_graphs import CudaGraphReplay
from tsforecast.training.callbacks.diffusion_monitor import DiffusionMonitor
from tsforecast.training.job import CHECKPOINT, FitJob, JobResult
from tsforecast.training.strategy import Rank
from tsforecast.training.trainer import build_trainer


def train_network(
    model: Network,
    job: FitJob,
    data: ForecastDataModule,
    settings: RunConfig,
    rank: Rank | None,
    checkpoint: dict[str, Any],
    events: TensorBoardLogger,
    observer: Observer,
) -> JobResult:
    """Train a network, and return its epochs, steps, precision, problems and parameter count.

    Args:
        model: The network, which is trained in place.
        job: The job to run.
        data: The fold's datamodule.
        settings: The run's config.
        rank: This process's rank, if it takes part in DDP.
        checkpoint: The state to resume from, or an empty dict.
        events: The job's TensorBoard logger.
        observer: Receives messages and progress events.
    """
    checkpoint_path = job.directory / CHECKPOINT
    keep_freed_memory()
    model.set_optimization(**settings.optimization)
    parent = job.parent_result or {}
    if parent:
        model.load(data.encoded.layout, parent["state"])
        settings = settings.override_trainer(
            max_epochs=settings.trainer["max_epochs"] - job.parent_epochs
        )
    # The network would configure its callbacks itself, but the monitors must run between them.
    stopper = model.build_early_stopping(data)
    logs_samples = model.can_sample and not (rank and rank.index)
    monitors = [DiffusionMonitor(cast(Diffusion, model), data, events)] if logs_samples else []
    collapse_monitor = CollapseMonitor(stopper)
    trainer = build_trainer(
        settings,
        rank,
        callbacks=[
            callbacks.PerStepSeeding(*job.seed_keys),
            callbacks.SigtermRestorer(),
            ShardWeighting(),
            *([CudaGraphReplay()] if settings.cuda_graphs else []),
            TrainingLogger(),
            callbacks.ProgressReporter(partial(observer.on_job_progress, job.full_name), stopper),
            stopper,
            collapse_monitor,
            *monitors,
            ValidationWeightAveraging(
                model.averaging
            ),  # after the monitors, so they see the average
            callbacks.ResumeCheckpoint(
                checkpoint_path,
                settings.checkpoint_seconds,
                partial(observer.on_checkpoint_saved, job.full_name),
            ),
        ],
        loggers=[events],
        plugins=[AtomicCheckpointIO(checkpoint)],
    )
    device = trainer.strategy.root_device
    if device.type == "cuda" and settings.gpu_memory:
        torch.cuda.set_per_process_memory_fraction(float(settings.gpu_memory), device)
    if settings.compile:
        model.compile(dynamic=True)  # the number of shared rows differs between batches
    if checkpoint:
        batches = checkpoint["callbacks"]["RepeatableSteps"]["batches_done"]
        batch_text = f"batch {batches} of " if batches else ""
        observer.log_info(
            f"Continuing {job.full_name} after {batch_text}epoch {checkpoint['epoch'] + 1}."
        )
    try:
        trainer.fit(
            model, data, ckpt_path=checkpoint_path if checkpoint else None, weights_only=True
        )
    except torch.OutOfMemoryError as error:
        raise UserError(
            "The GPU ran out of memory. Lower workers or data.batch_size, or raise gpu_memory."
        ) from error
    except SystemExit as exit_:
        # Lightning turns an interruption into exit code 1, which would end a notebook's kernel.
        if isinstance(exit_.__context__, KeyboardInterrupt):
            raise exit_.__context__ from None
        raise
    model.to(device)
    for monitor in monitors:
        monitor.log_samples(trainer.global_step)
    best_epoch = stopper.best_epoch if stopper.best_weights else trainer.current_epoch
    earlier_epochs = parent.get("epochs", 0)
    return {
        "epochs": earlier_epochs + trainer.current_epoch,
        "best_epoch": earlier_epochs + best_epoch if best_epoch else parent.get("best_epoch", 0),
        "steps": trainer.global_step,
        "precision": settings.precision,
        "problems": collapse_monitor.problems,
        "parameters": sum(weight.numel() for weight in model.parameters()),
    }
