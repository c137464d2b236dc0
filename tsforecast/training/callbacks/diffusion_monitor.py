"""TensorBoard logging of a diffusion model's samples during training."""

import time
from typing import override

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor

from tsforecast.data.datamodule import ForecastDataModule
from tsforecast.evaluation.metrics import crps
from tsforecast.inference.scenarios import build_fan, convert_paths_to_units, disaggregate_labels
from tsforecast.models import Diffusion
from tsforecast.report.figures import plot_fans, plot_trajectory

_MAX_TIME_FRACTION = 0.1
_WINDOW_COUNT, _SAMPLE_COUNT = 32, 32


class DiffusionMonitor(Callback):
    """Samples a few validation windows, using at most a tenth of the training time.

    It uses separate random generators, so its schedule has no effect on training.
    """

    def __init__(
        self, model: Diffusion, data: ForecastDataModule, events: TensorBoardLogger
    ) -> None:
        self.model, self.data, self.events = model, data.encoded, events
        self.windows = data.validation.subsample(_WINDOW_COUNT)
        self.cost, self.last_log_time = 0.5, time.perf_counter()  # seconds; an estimate at first

    @override
    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        is_due = _MAX_TIME_FRACTION * (time.perf_counter() - self.last_log_time) >= self.cost
        if is_due and not trainer.sanity_checking:
            self.log_samples(trainer.global_step - 1)

    @torch.no_grad()
    def log_samples(self, step: int) -> None:
        """Log CRPS, coverage, a fan chart and a denoising trajectory at `step`."""
        started = time.perf_counter()
        model, panel, origins = self.model.eval(), self.data.panel, self.windows.origins
        context = model.transformer.context(self.windows.inputs(model.device))
        residuals = torch.cat(
            [
                model.sample_quasi_random(part, _SAMPLE_COUNT)
                for part in model.split_context(context, _SAMPLE_COUNT)
            ]
        )
        paths, actual = (
            convert_paths_to_units(model, self.data, self.windows, residuals),
            panel.labels(origins),
        )
        levels = model.layout.quantiles
        lower, upper = np.quantile(paths, [levels[0], levels[-1]], axis=1, method="hazen")
        present = np.isfinite(actual)
        scores = {
            "val_crps": crps(paths.mT, actual)[present].mean(),
            "val_coverage": ((lower <= actual) & (actual <= upper))[present].mean(),
        }
        self.events.log_metrics(scores, step)

        fans = [build_fan(panel, origins[i], disaggregate_labels(panel, paths[i])) for i in (0, -1)]
        self.events.experiment.add_figure("val/fan_chart", plot_fans(fans, panel.spec.target), step)
        self.events.experiment.add_figure(
            "val/denoising", plot_trajectory(self._compute_stages()), step
        )
        self.last_log_time = time.perf_counter()
        self.cost = self.last_log_time - started

    def _compute_stages(self) -> list[np.ndarray]:
        """Return the denoiser's estimate of one window's paths at each step, in target units."""
        model, window = self.model, self.windows[-1:]
        generator = torch.Generator().manual_seed(0)
        noise = torch.randn(1, 8, model.layout.horizon, generator=generator)
        stages: list[Tensor] = []
        model.denoise(
            model.transformer.context(window.inputs(model.device)), noise, generator, stages.append
        )
        return [
            convert_paths_to_units(model, self.data, window, model.correlate_steps(stage))[0]
            for stage in stages
        ]
