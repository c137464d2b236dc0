"""One job on several CPU ranks."""

import json
import multiprocessing
import os
import signal
import socket
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback

import tsforecast
from tests.execution.test_workers import write_config
from tests.helpers import (
    RETAIL_ROLES,
    make_first_fold,
    make_model_config,
    make_quick_config,
    make_series,
)
from tests.training.processes import fork_command, list_live_processes, start_python, wait_until
from tests.training.studies import (
    NETWORKS,
    make_deterministic_config,
    make_retail_panel,
    read_scalar_events,
)
from tsforecast import UserError

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and expects forks"),
    pytest.mark.usefixtures("disable_plots"),
]


class BatchRecorder(Callback):
    """Records each rank's batches, and kills the rank at the batch that KILL_AT names."""

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        if (
            os.environ.get("KILL_AT")
            == f"{trainer.global_rank} {trainer.current_epoch} {batch_idx}"
        ):
            os.kill(os.getpid(), signal.SIGKILL)
        self.record_batch(trainer, "train", batch, float(torch.rand(())))

    def on_validation_batch_start(self, trainer, pl_module, batch, *_):
        if not trainer.sanity_checking:
            self.record_batch(trainer, "validation", batch, None)

    def record_batch(self, trainer, stage, batch, noise):
        entry = {
            "job": "/".join(Path(trainer.logger.save_dir).parts[-2:]),
            "stage": stage,
            "epoch": trainer.current_epoch,
            "origins": batch.origins[~batch.labels.isnan().all(1).numpy()].tolist(),
            "noise": noise,
        }
        with Path(f"batches_{trainer.global_rank}_of_{trainer.world_size}").open("a") as stream:
            print(json.dumps(entry), file=stream)


@pytest.fixture(autouse=True)
def use_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def make_rank_config(ranks, run=None, **trainer):
    trainer |= {"devices": ranks, "callbacks": [{"class_path": f"{__name__}.BatchRecorder"}]}
    return {"trainer": trainer, "threads": 1, "run_dir": run or f"run{ranks}"}


def read_batch_records(ranks):
    paths = Path().glob(f"batches_*_of_{ranks}")
    return pd.concat(pd.read_json(path, lines=True) for path in paths)


def assert_close(one, other):
    np.testing.assert_allclose(one["mean"], other["mean"], rtol=1e-3)


def test_every_network_on_three_ranks_sees_each_window_once_and_learns_as_on_one():
    data = make_first_fold(make_retail_panel(), **RETAIL_ROLES)
    size = next(size for size in range(40, 200) if len(data.train) % size == 1 and size % 3)
    config = make_quick_config(
        make_deterministic_config("TFT"), RETAIL_ROLES | {"batch_size": size}
    )
    config["baselines"] = [
        *map(make_deterministic_config, NETWORKS[1:]),
        make_model_config("Ridge"),
    ]
    one, three = (
        tsforecast.fit(config, make_rank_config(ranks), data=make_retail_panel())
        for ranks in (1, 3)
    )
    assert not multiprocessing.active_children()

    entries = read_batch_records(3).query("job.str.contains('fold0')")
    assert entries["job"].nunique() == len(NETWORKS)
    for (_, stage, _), part in entries.groupby(["job", "stage", "epoch"]):
        assert sorted(part["origins"].sum()) == getattr(data, stage).origins.tolist()
        assert stage == "validation" or part["noise"].is_unique

    assert three.forecasts.iloc[:, :8].equals(one.forecasts.iloc[:, :8])
    assert_close(*(run.forecasts.query("model != 'diffusion'") for run in (one, three)))
    for name in NETWORKS:
        job_name = f"{name.lower()}/fold0_seed0"
        assert len(list((three.path / "fits" / job_name).iterdir())) == 2  # one writer
        losses = [read_scalar_events(run.path, job_name, "val_loss") for run in (one, three)]
        np.testing.assert_allclose(*losses, rtol=0.05 if name == "Diffusion" else 1e-4)


def test_two_ranks_share_a_single_validation_window():
    table = make_series(np.random.default_rng(0).normal(size=80))
    data, folds = {"target": "y", "lookback": 5, "horizon": 2}, {"folds": 1, "validation": 0.01}
    config = make_quick_config(make_deterministic_config("TFT"), data, walk_forward=folds)
    runs = [tsforecast.fit(config, make_rank_config(ranks), data=table) for ranks in (1, 2)]
    scored = read_batch_records(2).query(
        "job == 'tft/fold0_seed0' and stage == 'validation' and epoch == 0"
    )
    assert sorted(map(len, scored["origins"])) == [0, 1]
    np.testing.assert_allclose(
        *(read_scalar_events(run.path, "tft/fold0_seed0", "val_loss") for run in runs), rtol=1e-4
    )


def test_a_run_that_loses_a_rank_inside_an_epoch_resumes_on_another_number(monkeypatch, caplog):
    caplog.set_level("INFO", "tsforecast")
    config = make_quick_config(make_deterministic_config("LSTM"), checkpoint_seconds=0)
    uninterrupted = tsforecast.fit(config, make_rank_config(1), data=make_retail_panel())
    with monkeypatch.context() as patch, pytest.raises(UserError, match="A rank has stopped"):
        patch.setenv("KILL_AT", "1 1 2")
        tsforecast.fit(config, make_rank_config(2, "broken"), data=make_retail_panel())
    resumed = tsforecast.fit(config, make_rank_config(3, "broken"), data=make_retail_panel())
    assert "Continuing lstm/fold0_seed0 after batch 2 of epoch 2" in caplog.text
    assert_close(resumed.forecasts, uninterrupted.forecasts)


@pytest.mark.parametrize("launcher", ["torchrun", "one command per node"])
def test_only_one_launched_process_prints_and_writes(launcher):
    write_config(
        model=make_deterministic_config("LSTM"),
        seeds=[0],
        trainer=make_rank_config(1, max_epochs=2)["trainer"],
    )
    single_process = tsforecast.fit("config.yaml", {"run_dir": "alone"})
    arguments = ["fit", "--config=config.yaml", "--trainer.accelerator=cpu"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
    if launcher == "torchrun":
        options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
        with start_python(
            "-m", "torch.distributed.run", *options, "-m", "tsforecast", *arguments
        ) as first:
            output, errors = first.communicate()
        assert first.returncode == 0, errors
    else:
        arguments += ["--trainer.num_nodes=2", "--trainer.devices=2", "--threads=1"]
        rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        with (
            fork_command("0", arguments, NODE_RANK="0", **rendezvous) as first,
            fork_command(
                "1", [*arguments, "--data.path=none.csv"], NODE_RANK="1", **rendezvous
            ) as second,
        ):
            wait_until(
                lambda: (
                    Path("0.out").exists()
                    and not list_live_processes(first.pid) + list_live_processes(second.pid)
                )
            )
        output, *other_outputs = (
            Path(name).read_text() for name in ("0.out", "0.err", "1.out", "1.err")
        )
        assert (first.exitcode, second.exitcode, other_outputs) == (0, 0, ["", "", ""])
    ranks = 2 if launcher == "torchrun" else 4
    assert len(list(Path().glob(f"batches_*_of_{ranks}"))) == ranks
    assert output.count("Data: ") == output.count("Files in") == 1
    (run,) = Path("lightning_logs/config").iterdir()
    assert_close(pd.read_parquet(run / "forecasts.parquet"), single_process.forecasts)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"trainer": {"num_nodes": 2}}, "under torchrun, or with MASTER_ADDR"),
        ({"trainer": {"devices": 2}, "workers": 2}, "Choose one way"),
        ({"trainer": {"devices": 2}, "threads": 1, "data": {"target": "absent"}}, "absent"),
    ],
)
def test_an_invalid_config_is_rejected_and_leaves_no_rank_running(changes, expected):
    with pytest.raises(UserError, match=expected):
        tsforecast.fit(make_quick_config("LSTM"), changes, data=make_retail_panel())
    assert not multiprocessing.active_children()
    assert not torch.distributed.is_initialized()
