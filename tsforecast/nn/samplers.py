"""Diffusion samplers. Each integrates a denoiser from noise to a path, without clipping."""

from collections.abc import Callable
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from tsforecast.nn.noising import NoiseLevel

SamplerName = Literal["adams", "dpm++", "ddim", "ddpm"]
Denoiser = Callable[[Tensor, NoiseLevel], Tensor]  # a noisy path -> the expected clean one
Sampler = Callable[[Denoiser, Tensor, list[NoiseLevel], Callable[[], Tensor]], Tensor]


def build_noise_levels(schedule: Callable[[Tensor], NoiseLevel], steps: int) -> list[NoiseLevel]:
    """Return `steps` levels of `schedule`, from pure noise to almost none.

    They are denser at low noise, which determines a narrow forecast distribution.
    """
    return [schedule(time) for time in torch.linspace(1, 0, steps + 1)[:-1] ** 1.5]


def sample_ddpm(
    denoise: Denoiser, x: Tensor, levels: list[NoiseLevel], draw_noise: Callable[[], Tensor]
) -> Tensor:
    """Sample as in Ho et al. 2020, with their larger variance, which is exact for normal data.

    Args:
        denoise: Maps a noisy path and its level to the expected clean path.
        x: The initial noise.
        levels: The noise levels, descending.
        draw_noise: Returns standard normal noise in the shape of `x`.
    """
    for level, next_level in pairwise(levels):
        signal_ratio = level.signal / next_level.signal
        added_variance = 1 - signal_ratio**2
        mean = (
            signal_ratio * next_level.noise** 2 * x
            + next_level.signal * added_variance * denoise(x, level)
        )
        x = mean / level.noise**2 + added_variance.sqrt() * draw_noise()
    return denoise(x, levels[-1])


def sample_ddim(
    denoise: Denoiser, x: Tensor, levels: list[NoiseLevel], draw_noise: Callable[[], Tensor]
) -> Tensor:
    """Sample as in Song et al. 2021. With few steps the paths are underdispersed.

    The arguments are those of `sample_ddpm`.
    """
    for level, next_level in pairwise(levels):
        x = _take_ddim_step(x, denoise(x, level), level, next_level)
    return denoise(x, levels[-1])


def sample_dpm_solver(
    denoise: Denoiser, x: Tensor, levels: list[NoiseLevel], draw_noise: Callable[[], Tensor]
) -> Tensor:
    """Sample with DPM-Solver++(2M) of Lu et al. 2022: DDIM with an extrapolated clean path.

    The arguments are those of `sample_ddpm`.
    """
    previous: tuple[Tensor, Tensor] | None = None
    for level, next_level in pairwise(levels):
        extrapolated = clean = denoise(x, level)
        step_size = next_level.log_ratio - level.log_ratio
        if previous is not None:
            extrapolated = clean + (clean - previous[0]) * step_size / (2 * previous[1])
        x, previous = _take_ddim_step(x, extrapolated, level, next_level), (clean, step_size)
    return denoise(x, levels[-1])


def sample_adams(
    denoise: Denoiser, x: Tensor, levels: list[NoiseLevel], draw_noise: Callable[[], Tensor]
) -> Tensor:
    """Sample with third-order Adams-Bashforth over the angle between signal and noise.

    A standard normal path is constant in that angle, so a nearly normal one needs few steps. The
    arguments are those of `sample_ddpm`.
    """
    angles = np.array([*(float(level.angle) for level in levels), 0.0])
    velocities: list[Tensor] = []
    for step, level in enumerate(levels):
        velocities = [*velocities[-2:], (level.signal * x - denoise(x, level)) / level.noise]
        # Integrate, over this step, the polynomial through those velocities.
        step_size, count = angles[step + 1] - angles[step], len(velocities)
        nodes = (angles[step + 1 - count : step + 1] - angles[step]) / step_size
        coefficients = np.linalg.solve(
            np.vander(nodes, increasing=True).T, 1 / np.arange(1, count + 1)
        )
        for coefficient, velocity in zip(coefficients, velocities, strict=True):
            x = x.add(velocity, alpha=step_size * coefficient)
    return x


def _take_ddim_step(x: Tensor, clean: Tensor, level: NoiseLevel, next_level: NoiseLevel) -> Tensor:
    return next_level.mix(clean, (x - level.signal * clean) / level.noise)


SAMPLERS: dict[SamplerName, Sampler] = {
    "adams": sample_adams,
    "dpm++": sample_dpm_solver,
    "ddim": sample_ddim,
    "ddpm": sample_ddpm,
}
# The step count at which each sampler's intervals reach their nominal coverage.
DEFAULT_STEPS: dict[SamplerName, int] = {"adams": 8, "dpm++": 12, "ddim": 100, "ddpm": 100}
