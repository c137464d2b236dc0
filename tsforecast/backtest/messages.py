"""A backtest's messages about its data, models and jobs."""

from collections import Counter
from pathlib import Path

import numpy as np

from tsforecast.data.folds import Fold
from tsforecast.data.messages import span
from tsforecast.data.panel import Panel
from tsforecast.data.preprocessing.preprocessor import InputSchema
from tsforecast.errors import format_list
from tsforecast.models import Forecaster
from tsforecast.observer import Observer
from tsforecast.training.job import FitJob


def log_test_period(panel: Panel, folds: list[Fold], observer: Observer) -> None:
    """Log to `observer` the number and time range of the test origins of `folds` in `panel`."""
    test = np.concatenate([fold.test for fold in folds])
    observer.log_info(
        f"Test: {len(test):,} origins in {len(folds) - 1} fold(s), {span(panel, test)}."
    )


def log_unused_inputs(
    models: dict[str, Forecaster], schema: InputSchema, observer: Observer
) -> None:
    """Log to `observer` the inputs of `schema` that each of `models` ignores."""
    models_by_unused: dict[tuple[str, ...], list[str]] = {}
    for name, model in models.items():
        if unused := model.get_unused_inputs(schema):
            models_by_unused.setdefault(tuple(unused), []).append(name)
    inputs = schema.past.names[1:] + schema.static.names
    for unused_by_all, names in models_by_unused.items():
        if len(unused_by_all) > len(inputs) / 2:
            used = [schema.past.names[0], *(name for name in inputs if name not in unused_by_all)]
            observer.log_info(
                f"All inputs except {format_list(used, 20)} are ignored by "
                f"{format_list(names, 20)}."
            )
        else:
            observer.log_info(
                f"Not used by {format_list(names, 20)}: {format_list(unused_by_all, 20)}."
            )


def log_run_start(run_directory: Path, jobs: list[FitJob], observer: Observer) -> None:
    """Report to `observer` the `run_directory`, and how many of `jobs` are reused or pending."""
    done_count = sum(job.is_done for job in jobs)
    status = (
        f"reusing {done_count} of {len(jobs)} fits" if done_count else f"{len(jobs)} fits to do"
    )
    observer.log_info(f"Run: {run_directory} ({status}).")
    observer.on_jobs_planned(sum(not (job.is_low_cost or job.is_done) for job in jobs))


def warn_about_problems(jobs: list[FitJob], observer: Observer) -> None:
    """Pass the problems stored in the results of `jobs` to `observer` as warnings."""
    for job in jobs:
        for problem in job.load_result()["problems"]:
            observer.log_warning(f"{job.full_name} {problem}.")


def warn_about_training(jobs: list[FitJob], observer: Observer) -> None:
    """Warn `observer` if training did not improve some `jobs`, or their precisions differ."""
    trained = [(job.name, result) for job in jobs if "epochs" in (result := job.load_result())]
    for name in dict.fromkeys(name for name, _ in trained):
        epochs = [result["best_epoch"] for model, result in trained if model == name]
        if 0 in epochs:
            observer.log_warning(
                f"In {epochs.count(0)} of {len(epochs)} fits, training never clearly improved "
                f"{name} on validation data, so it kept its starting point (the linear path, if "
                "that is on)."
            )
    precisions = Counter(result["precision"] for _, result in trained)
    if len(precisions) > 1:
        counts = format_list(f"{count} in {precision}" for precision, count in precisions.items())
        observer.log_warning(f"The fits ended in different precisions: {counts}.")
