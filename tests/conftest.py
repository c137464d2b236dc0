import gc
import importlib
import os
import signal

import pytest
import torch
from hypothesis import settings

os.environ["TSFORECAST_WORKERS"] = "1"  # jobs run in the test's process, where it can patch them
os.environ["OMP_NUM_THREADS"] = "1"  # more threads only contend on a busy machine
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it

RUNNER = "tsforecast.backtest.runner"  # imported late, after the environment above is set

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def freeze_imported_objects():
    """Each full garbage collection would otherwise traverse a million objects of the libraries."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def isolate_test(tmp_path, monkeypatch):
    """Give each test a separate working directory, one thread, and the same random state."""
    monkeypatch.chdir(tmp_path)
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def disable_figures(monkeypatch):
    """Skip the explanation and TensorBoard's figures, for tests that read neither."""
    runner = importlib.import_module(RUNNER)
    write_explanation = runner._write_explanation
    monkeypatch.setattr(
        runner, "_write_explanation", lambda run, models, _: write_explanation(run, models, False)
    )
    for name in (
        "tsforecast.training.job_runner.plot_forecasts",
        "tsforecast.training.callbacks.diffusion_monitor.DiffusionMonitor.log_samples",
        "torch.utils.tensorboard.SummaryWriter.add_figure",
    ):
        monkeypatch.setattr(name, lambda *arguments: None)


@pytest.fixture
def disable_plots(disable_figures, monkeypatch):
    """Also skip the report, for tests of training alone."""
    for name in ("_write_explanation", "_write_report_files"):
        monkeypatch.setattr(f"{RUNNER}.{name}", lambda *arguments: None)
