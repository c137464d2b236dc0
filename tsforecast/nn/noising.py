"""The forward process of a diffusion: noise schedules, and training objectives.

A noisy path is signal * clean + noise * epsilon, with signal² + noise² = 1. Time runs from 0
(clean) to 1 (pure noise) continuously, so a sampler may use any step count.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from torch import Tensor

ScheduleName = Literal["cosine", "linear"]
ObjectiveName = Literal["velocity", "noise", "clean"]

_MIN_COEFFICIENT = 0.01  # the noise coefficient at time 0, and the signal coefficient at time 1


class NoiseLevel(NamedTuple):
    """The signal and noise coefficients at a diffusion time."""

    signal: Tensor
    noise: Tensor

    @property
    def log_ratio(self) -> Tensor:
        """The logarithm of signal / noise."""
        return self.signal.log() - self.noise.log()

    @property
    def angle(self) -> Tensor:
        """The angle whose cosine is `signal` and whose sine is `noise`."""
        return torch.atan2(self.noise, self.signal)

    def mix(self, clean: Tensor, epsilon: Tensor) -> Tensor:
        """Return the noisy path for the `clean` path and the standard normal `epsilon`."""
        return self.signal * clean + self.noise * epsilon


def compute_cosine_level(time: Tensor) -> NoiseLevel:
    """Return the level at `time` under the cosine schedule of Nichol and Dhariwal 2021."""
    angle = _MIN_COEFFICIENT + time * (math.pi / 2 - 2 * _MIN_COEFFICIENT)
    return NoiseLevel(angle.cos(), angle.sin())


def compute_linear_level(time: Tensor) -> NoiseLevel:
    """Return the level at `time` under the linear betas of Ho et al. 2020.

    In continuous time they reach pure noise.
    """
    decay = _MIN_COEFFICIENT**2 + 0.1 * time + 0.5 * 19.9 * time**2
    return NoiseLevel(torch.exp(-decay / 2), torch.sqrt(-torch.expm1(-decay)))


class Objective(NamedTuple):
    """A training target, and the conversion of the network's output to a clean path."""

    target: Callable[[Tensor, Tensor, NoiseLevel], Tensor]  # from the clean path and epsilon
    to_clean: Callable[
        [Tensor, Tensor, NoiseLevel], Tensor
    ]  # from the network's output and its input


SCHEDULES: dict[ScheduleName, Callable[[Tensor], NoiseLevel]] = {
    "cosine": compute_cosine_level,
    "linear": compute_linear_level,
}
OBJECTIVES: dict[ObjectiveName, Objective] = {
    # Salimans and Ho 2022. An output of zero is exact for standard normal data.
    "velocity": Objective(
        lambda clean, epsilon, level: level.signal * epsilon - level.noise * clean,
        lambda output, noisy, level: level.signal * noisy - level.noise * output,
    ),
    "noise": Objective(
        lambda clean, epsilon, level: epsilon,
        lambda output, noisy, level: (noisy - level.noise * output) / level.signal,
    ),
    "clean": Objective(lambda clean, epsilon, level: clean, lambda output, noisy, level: output),
}
