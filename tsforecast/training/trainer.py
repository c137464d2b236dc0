"""A new Trainer for each job, because a reused Trainer or callback keeps stale state."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers import Logger

from tsforecast.config.components import instantiate_trainer_arguments
from tsforecast.config.run_config import RunConfig
from tsforecast.errors import UserError
from tsforecast.training.strategy import JoinedDDP, Rank, build_mixed_precision


def build_trainer(
    settings: RunConfig,
    rank: Rank | None = None,
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
    plugins: Sequence[Any] = (),
) -> Trainer:
    """Build a Trainer with new instances of the config's callbacks, loggers and plugins.

    Args:
        settings: The run's config.
        rank: This process's rank, if it takes part in DDP.
        callbacks: Added before those of the config.
        loggers: Likewise.
        plugins: Likewise.
    """
    options = instantiate_trainer_arguments(settings.trainer)
    for key, added in (("callbacks", callbacks), ("logger", loggers), ("plugins", plugins)):
        configured = options[key]
        configured = [] if configured is None or isinstance(configured, bool) else configured
        options[key] = [*added, *(configured if isinstance(configured, list) else [configured])]
    options["callbacks"] += deepcopy(settings.callbacks)
    options["precision"] = settings.precision
    options["use_distributed_sampler"] = False  # the loaders shard the windows themselves
    if str(options["strategy"]).startswith("ddp"):
        options["strategy"] = "auto"
    if rank:
        options |= {"strategy": JoinedDDP(rank), "num_nodes": rank.nodes}
        if options["devices"] == 1:  # as under torchrun, which sets the process count
            options["devices"] = rank.per_node
    options["enable_model_summary"] = bool(options["enable_model_summary"])
    options["enable_progress_bar"] = bool(options["enable_progress_bar"])
    options["enable_checkpointing"] = any(
        isinstance(callback, Checkpoint) for callback in options["callbacks"]
    )
    try:
        with silence_lightning():
            if settings.precision != "32-true":
                device_type = _get_device_type(options["accelerator"])
                options["plugins"].append(
                    build_mixed_precision(options.pop("precision"), device_type)
                )
            return Trainer(**options)
    except (MisconfigurationException, ValueError, RuntimeError, ImportError) as error:
        raise UserError(f"The trainer settings cannot run here: {error}") from error


@contextmanager
def silence_lightning() -> Iterator[None]:
    """Silence Lightning's banners and its advice about settings that the runner controls."""
    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", "Grad strides do not match")  # along a size of 1
        warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
        try:
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


def _get_device_type(accelerator: object) -> str:
    device = torch.accelerator.current_accelerator(check_available=True)
    return "cpu" if accelerator == "cpu" or device is None else device.type
