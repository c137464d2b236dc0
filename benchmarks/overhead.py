"""The fraction of a default `tsforecast fit` that is not training. Needs Linux, where workers fork.

    python benchmarks/overhead.py [--config configs/tft_btc.yaml]

Time spent in parallel workers is divided by the worker count.
"""

import gc
import multiprocessing
import sys
import tempfile
import time
from functools import wraps
from pkgutil import resolve_name

STARTED = time.perf_counter()
IN_WORKERS = {
    "validation": ["lightning.pytorch.loops.evaluation_loop:_EvaluationLoop.run"],
    "logging": [
        "tsforecast.models.neural.callbacks:TrainingLogger.on_train_batch_end",
        "tsforecast.training.callbacks.basic:ProgressReporter.on_train_batch_end",
        "tsforecast.training.event_logger:EventLogger.__exit__",
    ],
    "checkpoints": [
        "tsforecast.training.callbacks.basic:ResumeCheckpoint._save",
        "tsforecast.training.job_runner:save_tensors",
    ],
    "figures": [
        "tsforecast.training.job_runner:plot_forecasts",
        "torch.utils.tensorboard:SummaryWriter.add_figure",
    ],
    # On a core that a worker could have used.
    "scores and explanation": [
        "tsforecast.backtest.runner:assemble_forecasts",
        "tsforecast.backtest.runner:_score_run",
        "tsforecast.backtest.runner:_write_explanation",
    ],
}
IN_MAIN_PROCESS = {
    "checks": [
        "tsforecast.config.parser:_ParserCLI.__init__",
        "tsforecast.backtest.runner:plan_backtest",
    ],
    "report": ["tsforecast.backtest.runner:_write_report_files"],
}


def instrument_functions(paths: list[str]):
    """Time the functions at `paths`, and return their total in memory that forks share."""
    total = multiprocessing.Value("d")

    def add_timer(function):
        @wraps(function)
        def run_timed(*arguments, **keywords):
            started = time.perf_counter()
            result = function(*arguments, **keywords)
            with total.get_lock():
                total.value += time.perf_counter() - started
            return result

        return run_timed

    for path in paths:
        owner, _, name = path.replace(":", ".").rpartition(".")
        setattr(resolve_name(owner), name, add_timer(resolve_name(path)))
    return total


if __name__ == "__main__":
    gc.disable()  # as the command does
    import joblib

    from tsforecast.cli import fit

    gc.freeze()
    gc.enable()
    seconds = {"imports": time.perf_counter() - STARTED}
    totals = {
        name: instrument_functions(paths) for name, paths in (IN_MAIN_PROCESS | IN_WORKERS).items()
    }
    with tempfile.TemporaryDirectory() as directory:
        fit.execute(
            [*(sys.argv[1:] or ["--config=configs/tft_btc.yaml"]), f"--run_dir={directory}"]
        )
    run_seconds = time.perf_counter() - STARTED
    for name, total in totals.items():
        seconds[name] = total.value / (joblib.cpu_count() if name in IN_WORKERS else 1)
    for name, duration in [
        *seconds.items(),
        ("all of these", sum(seconds.values())),
        ("run", run_seconds),
    ]:
        print(f"{name:24}{duration:6.1f} s {duration / run_seconds:7.1%}")
