"""A diffusion model over the whole horizon, with a transformer as its denoiser."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np
import torch
from torch import Tensor, nn

from tsforecast.data.preprocessing.preprocessor import InputSchema
from tsforecast.data.windows.loaders import Batch
from tsforecast.data.windows.panel_windows import Inputs, LabeledWindows
from tsforecast.errors import UserError, format_list
from tsforecast.models.error_distribution import compute_series_scales, select_series_rows
from tsforecast.models.neural.network import Network, compute_masked_mean, validate_sizes
from tsforecast.models.neural.tokens import Context, WindowTransformer
from tsforecast.nn.embedding import zero_parameters
from tsforecast.nn.noising import OBJECTIVES, SCHEDULES, NoiseLevel, ObjectiveName, ScheduleName
from tsforecast.nn.samplers import DEFAULT_STEPS, SAMPLERS, SamplerName, build_noise_levels
from tsforecast.nn.series_table import SeriesTable
from tsforecast.nn.transformer import compute_sinusoids
from tsforecast.utils.devices import send

MAX_STEPS = 1000
MAX_SAMPLES_PER_FORECAST = 100_000
_TOKENS_PER_PASS = {"cpu": 2**13, "other": 2**19}
_VALIDATION_TIMES = (0.1, 0.3, 0.5, 0.7, 0.9)


@dataclass(frozen=True)
class Sampling:
    """Sampling settings. They do not affect training."""

    sampler: SamplerName
    steps: int | None
    samples: int

    def __post_init__(self) -> None:
        if self.sampler not in SAMPLERS:
            raise UserError(
                f"There is no sampler '{self.sampler}'. Choose {format_list(SAMPLERS)}."
            )
        if self.steps is not None and not 2 <= self.steps <= MAX_STEPS:
            raise UserError(f"steps must be 2 to {MAX_STEPS:,}, got {self.steps}.")
        if not 2 <= self.samples <= MAX_SAMPLES_PER_FORECAST:
            raise UserError(
                f"samples must be 2 to {MAX_SAMPLES_PER_FORECAST:,}, got {self.samples:,}."
            )


class Diffusion(Network):
    """Temporal diffusion transformer.

    It diffuses the residuals after whitening them across the horizon steps. They are then nearly
    standard normal, which is what the untrained network generates.

    Args:
        d_model: The width of every layer.
        n_heads: Attention heads. They must divide d_model.
        encoder_layers: Layers over the past, run once per origin.
        decoder_layers: Layers of the denoiser, run for each sample and step.
        dropout: The fraction of units dropped in each residual branch.
        schedule: The noise schedule of the forward process.
        objective: What the denoiser predicts.
        sampler: The default sampling algorithm. If unset, one that suits the objective.
        steps: The default number of denoising steps. If unset, as many as the sampler needs.
        samples: The default number of paths from which the mean and quantiles are estimated.
        averaging: The decay, per step, of the running average of the weights.
    """

    can_sample = True
    min_patience_steps = 256  # its loss is noisier
    colouring: Tensor  # the Cholesky factor of the residuals' covariance across steps
    noise_seed: Tensor

    def __init__(
        self,
        d_model: int = 32,
        n_heads: int = 4,
        encoder_layers: int = 1,
        decoder_layers: int = 2,
        dropout: float = 0.0,
        schedule: ScheduleName = "cosine",
        objective: ObjectiveName = "velocity",
        sampler: SamplerName | None = None,
        steps: int | None = None,
        samples: int = 64,
        averaging: float = 0.98,
        **kwargs: Any,
    ) -> None:
        super().__init__(averaging=averaging, **kwargs)
        validate_sizes(
            self,
            d_model,
            n_heads,
            dropout,
            encoder_layers=encoder_layers,
            decoder_layers=decoder_layers,
        )
        self.sizes = d_model, n_heads, (encoder_layers, decoder_layers), dropout
        self.schedule, self.objective = SCHEDULES[schedule], OBJECTIVES[objective]
        # Near pure noise, a noise estimate barely constrains the path, so large steps diverge.
        default_sampler: SamplerName = "ddpm" if objective == "noise" else "adams"
        self.sampling = Sampling(sampler or default_sampler, steps, samples)

    @override
    def build(self, layout: InputSchema) -> None:
        width = self.sizes[0]
        self.transformer = WindowTransformer(layout, *self.sizes)
        self.from_path = nn.Linear(1, width)
        self.from_level = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
        # A shift and a factor on the noisy value: enough for any normal distribution.
        self.head = zero_parameters(nn.Linear(width, 2))
        self.register_buffer("colouring", torch.eye(layout.horizon))
        self.register_buffer("noise_seed", torch.randint(2**31, ()))
        self.series_scales = SeriesTable(torch.ones(1))  # residuals are diffused in these units

    @override
    def configure_sampling(self, **choices: Any) -> None:
        if choices.get("sampler", self.sampling.sampler) != self.sampling.sampler:
            choices = {"steps": None} | choices  # the stored steps suit the stored sampler
        self.sampling = replace(self.sampling, **choices)

    @override
    def fit_errors(self, residuals: np.ndarray, weights: np.ndarray) -> None:
        complete = (residuals * np.sqrt(weights)[:, None])[np.isfinite(residuals).all(axis=1)]
        horizon = residuals.shape[1]
        if len(complete) > 2 * horizon:
            covariance = complete.T @ complete / len(complete) + 1e-4 * np.eye(horizon)
            self.colouring.copy_(torch.from_numpy(np.linalg.cholesky(covariance)))

    @override
    def fit_series_errors(self, residuals: np.ndarray, examples: LabeledWindows) -> None:
        scales = compute_series_scales(residuals, examples)[:, None]
        self.series_scales.assign(scales)
        weights = examples.compute_equal_weights()
        standardized = residuals / select_series_rows(scales, examples.get_series_indices())
        self.fit_errors(standardized, weights / weights.mean())

    def forward(self, context: Context, noisy: Tensor, level: NoiseLevel) -> Tensor:
        """Return the objective's estimate, in the shape of `noisy`.

        Args:
            context: The encoded inputs.
            noisy: Noisy whitened paths, [batch, samples, horizon].
            level: Their noise level.
        """
        shift = self.from_level(
            compute_sinusoids(20 * send(level.angle, noisy.device), self.sizes[0])
        )
        steps = self.from_path(noisy[..., None]) + (context.steps[:, None] + shift)
        decoded = self.transformer.decode(steps.flatten(0, 1), context.memories)
        offset, factor = self.head(decoded).to(noisy.dtype).view(*noisy.shape, 2).unbind(-1)
        return torch.addcmul(offset, factor, noisy)

    @override
    def loss(self, inputs: Inputs, residuals: Tensor, weights: Tensor) -> Tensor:
        # A few noise levels per window share its encoding, which is most of the work.
        copies = 4
        jitter = torch.rand(len(residuals), 1, 1, device=self.device)
        times = (torch.arange(copies, device=self.device)[:, None] + jitter) / copies
        epsilon = torch.randn(len(residuals), copies, residuals.shape[1], device=self.device)
        present, errors = self._compute_squared_errors(inputs, residuals, times, epsilon)
        return compute_masked_mean(present, errors * weights[..., None])

    @override
    def validation_step(self, batch: Batch) -> None:
        # The same noise in every epoch, so that validation losses are comparable.
        residuals = self.compute_residuals(batch)
        shape = len(residuals), len(_VALIDATION_TIMES), residuals.shape[1]
        generator = torch.Generator().manual_seed(int(batch.origins[0]))
        epsilon = torch.randn(shape, generator=generator)
        times = torch.tensor(_VALIDATION_TIMES, device=self.device)[:, None]
        present, errors = self._compute_squared_errors(
            batch.inputs, residuals, times, epsilon.to(self.device)
        )
        errors = errors * self.compute_batch_weights(batch)[..., None]
        self.val_loss.update(errors[present])
        self.log("val_loss", self.val_loss, batch_size=len(residuals))
        for column, time in enumerate(_VALIDATION_TIMES):
            loss = compute_masked_mean(present[:, column], errors[:, column])
            self.log(f"val_loss_by_noise/{time}", loss, batch_size=len(residuals))

    @override
    def forecast_residuals(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        context, samples = self.transformer.context(inputs), self.sampling.samples
        levels = self.levels.to(self.colouring.dtype)
        means, quantiles = [], []
        for part in self.split_context(context, samples):
            paths = self.sample_quasi_random(part, samples)
            means.append(paths.mean(1))
            # Not torch.quantile, which rejects large inputs and biases tail quantiles inward.
            ranks = (levels * samples - 0.5).clamp(0, samples - 1)
            ordered = paths.sort(1).values.transpose(1, 2)
            below, above = ordered[..., ranks.floor().long()], ordered[..., ranks.ceil().long()]
            quantiles.append(below.lerp(above, ranks.frac()))
        scales = self.series_scales(inputs.series_indices)  # [batch, 1]
        return torch.cat(means) * scales, torch.cat(quantiles) * scales[..., None]

    def split_context(self, context: Context, samples: int) -> list[Context]:
        """Split `context` by origin, so that `samples` paths per origin fit in one pass."""
        size = max(1, self.paths_per_pass // samples)
        return [
            Context(context.steps[rows], [(k[rows], v[rows]) for k, v in context.memories])
            for rows in (slice(start, start + size) for start in range(0, len(context.steps), size))
        ]

    def sample_quasi_random(self, context: Context, samples: int) -> Tensor:
        """Draw `samples` residual paths per origin of `context` from antithetic Sobol noise.

        The result is [batch, samples, horizon]. Every origin gets the same noise, so a forecast
        does not depend on the other origins in its batch.
        """
        seed, horizon = int(self.noise_seed), self.layout.horizon
        uniform = torch.quasirandom.SobolEngine(horizon, True, seed).draw(-(-samples // 2))
        half = torch.special.ndtri(uniform.clamp(1e-6, 1 - 1e-6))
        noise = torch.stack([half, -half], dim=1).flatten(0, 1)[None, :samples]
        generator = torch.Generator().manual_seed(seed)
        passes = noise.split(self.paths_per_pass, dim=1)
        return torch.cat([self.denoise(context, part, generator) for part in passes], dim=1)

    def denoise(
        self,
        context: Context,
        noise: Tensor,
        generator: torch.Generator,
        on_step: Callable[[Tensor], object] = lambda path: None,
    ) -> Tensor:
        """Transform noise into residual paths.

        Args:
            context: The encoded inputs.
            noise: Standard normal noise, [batch or 1, samples, horizon].
            generator: The source of a stochastic sampler's additional noise.
            on_step: Called with each step's estimate of the clean path.
        """

        def estimate_clean(noisy: Tensor, level: NoiseLevel) -> Tensor:
            clean = self.objective.to_clean(self(context, noisy, level), noisy, level)
            on_step(clean)
            return clean

        def draw_noise() -> Tensor:
            return torch.randn(noise.shape, generator=generator).to(self.device)

        start = noise.to(self.device).expand(len(context.steps), -1, -1)
        sampler = self.sampling.sampler
        levels = build_noise_levels(self.schedule, self.sampling.steps or DEFAULT_STEPS[sampler])
        return self.correlate_steps(SAMPLERS[sampler](estimate_clean, start, levels, draw_noise))

    def correlate_steps(self, white: Tensor) -> Tensor:
        """Restore the correlation across steps to the whitened paths `white`."""
        with torch.autocast(white.device.type, enabled=False):
            return white @ self.colouring.T

    @property
    def paths_per_pass(self) -> int:
        """The maximum number of paths in one forward pass on this device."""
        tokens = _TOKENS_PER_PASS.get(self.device.type, _TOKENS_PER_PASS["other"])
        return max(1, tokens // self.layout.horizon)

    def _compute_squared_errors(
        self, inputs: Inputs, residuals: Tensor, times: Tensor, epsilon: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the validity mask and the squared errors, both [batch, copies, horizon]."""
        # Whitening a step needs all earlier steps, so a missing label masks all later ones.
        present = (~residuals.isnan()).cummin(1).values[:, None].expand_as(epsilon)
        scales = self.series_scales(inputs.series_indices)  # [batch, 1]
        standardized = residuals.nan_to_num() / scales
        white = torch.linalg.solve_triangular(self.colouring, standardized.T, upper=False)
        clean = white.T[:, None].where(present, epsilon.roll(1, dims=1))
        level = self.schedule(times)
        output = self(self.transformer.context(inputs), level.mix(clean, epsilon), level)
        errors = (output - self.objective.target(clean, epsilon, level)) ** 2
        return present, errors * scales[..., None]
