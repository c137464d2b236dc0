"""Parallel jobs in worker processes."""

import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from lightning.pytorch import Callback

import tsforecast
from tests.helpers import RETAIL_ROLES, make_model_config, make_panel, make_quick_config
from tests.training.processes import fork_command, list_live_processes, start_python, wait_until
from tests.training.studies import make_retail_panel
from tsforecast import UserError
from tsforecast.config.parser import parse_config
from tsforecast.data.folds import WalkForward, plan_folds
from tsforecast.execution import resources
from tsforecast.models import Mean
from tsforecast.storage.tensor_files import load_tensors
from tsforecast.training.job import FitJob

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and expects forks"),
    pytest.mark.usefixtures("disable_plots"),
]

NOTEBOOK = """
import os, sys, tsforecast
from tsforecast.models import LSTM
from tsforecast.execution import processes
from tsforecast.execution import workers

class UserLSTM(LSTM):
    def on_train_start(self):
        open(f"pid{os.getpid()}", "w").close()

print("top of the script")
model = {"class_path": "__main__.UserLSTM", "init_args": {"d_model": 8}}
processes.can_fork = workers.can_fork = lambda threads: False  # as on a GPU or on macOS
for count in (1, 2):
    tsforecast.fit("config.yaml", {"model": model, "workers": count, "run_dir": f"run{count}"})
"""


class FaultInjector(Callback):
    """Records each job's process and thread count, and stalls or kills it if a flag file exists."""

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        if (trainer.current_epoch, batch_idx) == (0, 0):
            Path(f"pid{os.getpid()}_threads{torch.get_num_threads()}").touch()
        if (trainer.current_epoch, batch_idx) == (1, 1):
            if Path("stall").exists():
                Path(f"stalled{os.getpid()}").touch()
                time.sleep(300)
            if Path(trainer.logger.save_dir).name == "fold0_seed1" and Path("kill").exists():
                Path("kill").unlink()
                os.kill(os.getpid(), signal.SIGKILL)


class Faulty(Mean):
    is_stochastic, is_low_cost = True, False

    def forecast(self, windows):
        if windows.origins[0] < 100 and Path("fault").exists():  # the first of two folds
            fault = Path("fault").read_text()
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise UserError("Invalid window.") if fault == "user error" else KeyError("a bug")
        return super().forecast(windows)


def write_config(**changes):
    make_retail_panel().to_csv("shops.csv", index=False)
    model = make_model_config("LSTM", d_model=8, linear_path=False)
    config = make_quick_config(model, RETAIL_ROLES | {"path": "shops.csv"}, seeds=[0, 1])
    config["trainer"]["callbacks"] = [{"class_path": f"{__name__}.FaultInjector"}]
    Path("config.yaml").write_text(yaml.safe_dump(config | changes))


def test_forecasts_depend_neither_on_the_workers_nor_on_their_deaths(caplog):
    caplog.set_level("INFO", "tsforecast")
    write_config(baselines=[make_model_config("Ridge")], walk_forward={"folds": 2})
    torch.set_num_threads(2)
    sequential = tsforecast.fit("config.yaml", {"run_dir": "alone"})
    assert torch.get_num_threads() == 2
    assert [path.name for path in Path().glob("pid*")] == [f"pid{os.getpid()}_threads1"]

    Path("kill").touch()
    parallel = tsforecast.fit("config.yaml", {"workers": 3})
    assert len(list(Path().glob("pid*_threads1"))) == len(list(Path().glob("pid*"))) >= 4
    assert "The worker on lstm/fold0_seed1 died" in caplog.text
    assert "Continuing lstm/fold0_seed1 after epoch 1" in caplog.text
    assert parallel.forecasts.equals(sequential.forecasts)
    finals = [
        load_tensors(run.path / "fits/lstm/final_seed1/result.pt") for run in (sequential, parallel)
    ]
    torch.testing.assert_close(finals[0]["state"], finals[1]["state"], rtol=0, atol=0)
    assert not multiprocessing.active_children()
    assert tsforecast.fit("config.yaml", {"workers": 2}).path == parallel.path


@pytest.mark.parametrize(
    ("fault", "workers", "error", "expected"),
    [
        ("user error", 1, UserError, "Invalid window"),
        ("user error", 2, UserError, "Invalid window"),
        ("bug", 2, RuntimeError, "KeyError: 'a bug'"),
        ("kill", 2, UserError, "died 3 times"),
    ],
)
def test_a_failed_job_is_named_and_the_others_are_kept(fault, workers, error, expected):
    Path("fault").write_text(fault)
    config = make_quick_config(f"{__name__}.Faulty", walk_forward={"folds": 2}, workers=workers)
    with pytest.raises(error, match=expected) as caught:
        tsforecast.fit(config | {"run_dir": "run"}, data=make_retail_panel())
    assert caught.match("faulty/fold0_seed0 failed")
    assert [path.parent.name for path in Path("run").rglob("fold*/result.pt")] == ["fold1_seed0"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_command(signal_number):
    write_config(workers=2)
    Path("stall").touch()
    with fork_command("fit", ["fit", "--config", "config.yaml"]) as process:
        wait_until(lambda: len(list(Path().glob("stalled*"))) == 2)
        assert len(list_live_processes(process.pid)) == 3
        send = os.killpg if signal_number == signal.SIGINT else os.kill  # as a terminal does
        send(process.pid, signal_number)
        wait_until(lambda: not list_live_processes(process.pid), 30)
    stopped = (
        "" if signal_number == signal.SIGKILL else "Stopped. Run the same command to resume.\n"
    )
    assert Path("fit.err").read_text() == stopped
    assert process.exitcode == (-9 if signal_number == signal.SIGKILL else 128 + signal_number)


def test_new_interpreters_get_a_notebooks_class_and_never_rerun_its_code():
    write_config(seeds=[0], walk_forward={"folds": 2}, trainer={"max_epochs": 1})
    with start_python("-c", NOTEBOOK) as process:
        output, errors = process.communicate()
        assert (output, process.returncode) == ("top of the script\n", 0), errors
        wait_until(lambda: not list_live_processes(process.pid), 30)
    assert len(list(Path().glob("pid*"))) >= 3
    assert pd.read_parquet("run1/forecasts.parquet").equals(
        pd.read_parquet("run2/forecasts.parquet")
    )
    assert not Path("run2/.panel").exists()


@pytest.mark.parametrize(
    ("cores", "free_gib", "gpus", "seeds", "options", "expected"),
    [
        (8, 99, 0, 20, [], (8, 1)),
        (8, 99, 0, 3, [], (3, 1)),
        (8, 99, 0, 1, [], (1, 1)),
        (8, 2.5, 0, 20, [], (2, 1)),
        (8, 0.1, 0, 20, [], (1, 1)),
        (8, 99, 0, 50, ["--threads=2"], (4, 2)),
        (8, 99, 0, 3, ["--threads=2"], (1, 2)),  # too few windows to spawn workers
        (32, 99, 2, 50, [], (8, 1)),
        (32, 99, 2, 50, ["--data.batch_size=4096"], (2, 1)),
    ],
)
def test_the_default_worker_count_respects_cores_memory_and_gpus(
    monkeypatch, cores, free_gib, gpus, seeds, options, expected
):
    monkeypatch.delenv("TSFORECAST_WORKERS")
    monkeypatch.setattr(resources, "cpu_count", lambda: cores)
    monkeypatch.setattr(resources, "_read_free_bytes", lambda: [int(free_gib * 2**30)])
    monkeypatch.setattr(resources, "_list_gpus", lambda settings: list(range(gpus)))
    settings = parse_config(["--model=LSTM", *options])
    panel = make_panel(make_retail_panel(), **RETAIL_ROLES, batch_size=settings.data.batch_size)
    fold = plan_folds(panel, WalkForward())[0]
    jobs = [
        FitJob(name="lstm", config={}, fold=fold, seed=seed, run=Path()) for seed in range(seeds)
    ]
    plan = resources.plan_resources(jobs, panel, settings)
    assert (plan.workers, plan.threads) == expected


def test_a_single_large_job_keeps_all_threads():
    panel = make_panel(make_retail_panel(10_000), **RETAIL_ROLES | {"lookback": 1000})
    folds = plan_folds(panel, WalkForward(folds=1))
    jobs = [FitJob(name="lstm", config={}, fold=fold, seed=0, run=Path()) for fold in folds]
    plan = resources.plan_resources(jobs, panel, parse_config(["--model=LSTM", "--workers=2"]))
    assert (plan.workers, plan.threads) == (1, None)


def test_free_memory_is_read_from_linux_and_from_a_containers_limit():
    files = {
        "proc/meminfo": "MemTotal:  9000 kB\nMemFree:  10 kB\nMemAvailable:  4000 kB\n",
        "sys/fs/cgroup/memory.max": "max\n",
        "sys/fs/cgroup/memory.stat": "inactive_anon 7\nanon 100\nanon_thp 5\nfile 800\n",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    assert list(resources._read_free_bytes(Path())) == [4000 * 1024]
    Path("sys/fs/cgroup/memory.max").write_text("1000\n")
    assert list(resources._read_free_bytes(Path())) == [4000 * 1024, 900]
