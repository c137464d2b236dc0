"""Times training steps from inside any Lightning Trainer."""

import time
from itertools import pairwise
from statistics import median
from timeit import repeat

from workloads import ORIGINS

STEPS_PER_INTERVAL = 5  # the first interval is a warm-up


class StepTimer:
    """Mixed into a Callback, because the peers use two different Lightning packages.

    An interval runs from the end of one batch to the end of a later one, so it includes loading.
    """

    ends: list[float] = []  # noqa: RUF012 - on the class, because some libraries copy callbacks
    parameters = 0
    forecast_seconds = float("nan")

    def on_train_batch_end(self, trainer, module, outputs, *rest) -> None:
        if trainer.global_step % STEPS_PER_INTERVAL == 0:
            next(module.parameters()).sum().item()  # waits for a GPU
            StepTimer.ends.append(time.perf_counter())
        if not StepTimer.parameters:
            StepTimer.parameters = sum(weight.numel() for weight in module.parameters())

    @classmethod
    def summarize(cls, batch: int) -> dict[str, float]:
        seconds = median(b - a for a, b in pairwise(cls.ends)) / STEPS_PER_INTERVAL
        speeds = {"train": batch / seconds, "forecast": ORIGINS / cls.forecast_seconds}
        return speeds | {"parameters": cls.parameters}


def time_forecast(forecast) -> None:
    StepTimer.forecast_seconds = min(repeat(forecast, number=1, repeat=2))
