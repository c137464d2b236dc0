"""The run metadata that the report shows."""

from typing import Any, override

import numpy as np

from tsforecast.data.folds import Fold
from tsforecast.data.panel import Panel
from tsforecast.data.timeindex.parsing import format_time
from tsforecast.observer import Observer
from tsforecast.training.job import Results


class RecordingObserver(Observer):
    """Forwards messages to another observer, and records each as (text, is_warning)."""

    def __init__(self, observer: Observer) -> None:
        self.observer = observer
        self.messages: list[tuple[str, bool]] = []

    @override
    def log_info(self, text: str) -> None:
        self.messages.append((text, False))
        self.observer.log_info(text)

    @override
    def log_warning(self, text: str) -> None:
        self.messages.append((text, True))
        self.observer.log_warning(text)


def describe_folds(panel: Panel, folds: list[Fold]) -> list[dict[str, Any]]:
    """Return the window count and the time ranges in `panel` of each of `folds`."""

    def format_range(origins: np.ndarray) -> list[str]:
        times = panel.times[origins]
        return [format_time(times.min()), format_time(times.max())]

    return [
        {
            "windows": len(fold.history),
            "train": format_range(fold.train),
            "validation": format_range(fold.validation),
            "test": format_range(fold.test),
        }
        for fold in folds
    ]


def describe_costs(results: Results) -> list[dict[str, Any]]:
    """Return each model's job count, seconds, epochs and parameter count from `results`."""
    costs: dict[str, dict[str, Any]] = {}
    for job, result in results.items():
        cost = costs.setdefault(job.name, {"model": job.name, "fits": 0, "seconds": 0, "epochs": 0})
        cost["fits"] += 1
        cost["seconds"] += result["seconds"]
        cost["epochs"] += result.get("epochs", 0)
        cost["parameters"] = result["parameters"]
    return list(costs.values())
