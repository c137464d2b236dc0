"""Default diffusion sampling against the reference algorithm, with one trained network.

python benchmarks/sampling_speed.py RUN --data FILE

RUN is a finished diffusion run, and FILE has rows that it did not train on. The reference takes
100 DDPM steps and, as a network without a separate context does, encodes the past again for every
sample at every step. It is scored with one encoding per origin, which draws the same paths faster.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

from tsforecast.data.windows.panel_windows import Windows
from tsforecast.evaluation.metrics import crps
from tsforecast.inference.prediction import prepare_prediction
from tsforecast.inference.scenarios import convert_paths_to_units
from tsforecast.inference.stored_model import StoredModel
from tsforecast.nn.samplers import build_noise_levels, sample_ddpm
from tsforecast.observer import Observer


def sample_default(network, windows: Windows) -> torch.Tensor:
    samples = network.sampling.samples
    parts = network.split_context(network.transformer.context(windows.inputs()), samples)
    return torch.cat([network.sample_quasi_random(part, samples) for part in parts])


def sample_with_random_noise(network, windows: Windows) -> torch.Tensor:
    """As `tsforecast sample` draws. A forecast uses quasi-random noise, which scores better."""
    samples, paths = network.sampling.samples, []
    for part in network.split_context(network.transformer.context(windows.inputs()), samples):
        noise = torch.randn(len(part.steps), samples, windows.layout.horizon)
        paths.append(network.denoise(part, noise, torch.default_generator))
    return torch.cat(paths)


def sample_reference(network, windows: Windows, copies: int = 1) -> torch.Tensor:
    """`copies` of the context per origin: one for each sample, or one that they share."""
    shape = copies, network.sampling.samples // copies, windows.layout.horizon
    paths = []
    for index in range(len(windows)):
        inputs = windows[np.full(copies, index)].inputs()

        def denoise(noisy, level, inputs=inputs):
            output = network(network.transformer.context(inputs), noisy, level)
            return network.objective.to_clean(output, noisy, level)

        levels = build_noise_levels(network.schedule, 100)
        white = sample_ddpm(denoise, torch.randn(shape), levels, lambda: torch.randn(shape))
        paths.append(network.correlate_steps(white).flatten(0, 1))
    return torch.stack(paths)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--origins", type=int, default=400, help="to score; every tenth is timed")
    args = parser.parse_args()
    model = StoredModel.load(args.run)
    network = model.members()[0].eval()
    data, _ = prepare_prediction(model, args.data, None, Observer())
    unseen = data.panel.origins[data.panel.times[data.panel.origins] > model.panel.times.max()]
    windows = Windows(data, unseen[np.linspace(0, len(unseen) - 1, args.origins).astype(int)])
    torch.manual_seed(0)
    sample_default(network, windows[:2])  # warm up
    speeds = []
    for name, timed_sampler, scored_sampler in (
        ("default", sample_default, sample_default),
        ("random noise", sample_with_random_noise, sample_with_random_noise),
        ("reference", partial(sample_reference, copies=network.sampling.samples), sample_reference),
    ):
        started = time.perf_counter()
        timed_sampler(network, windows[::10])
        speeds.append(len(windows[::10]) / (time.perf_counter() - started))
        paths = convert_paths_to_units(network, data, windows, scored_sampler(network, windows))
        score = np.nanmean(crps(paths.mT, data.panel.labels(windows.origins)))
        print(f"{name:12} {speeds[-1]:7.2f} origins/s   CRPS {score:.4f}", flush=True)
    print(f"{speeds[0] / speeds[-1]:.1f} times as fast")


if __name__ == "__main__":
    main()
