"""The same fits on a real Ray cluster of two nodes, both on this machine's loopback address."""

import secrets
import socket
import sys
from pathlib import Path
from subprocess import PIPE
from tempfile import TemporaryDirectory

import pandas as pd
import pytest
from lightning.pytorch import Callback

import tsforecast
from tests.execution.test_workers import FaultInjector, write_config
from tests.helpers import make_model_config
from tests.training.processes import start_python
from tests.training.studies import read_scalar_events
from tsforecast import UserError

ray = pytest.importorskip("ray")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="kills process groups")

CLUSTER = """
import sys
from ray._private.node import Node
from ray.cluster_utils import Cluster

# Even with the dashboard and usage statistics off, Ray would start the process that hosts them,
# which asks the clouds' metadata addresses where it runs and reports that statistics are off.
assert Node.start_api_server
Node.start_api_server = lambda *arguments, **options: None

cluster = Cluster()
for _ in range(2):
    cluster.add_node(node_ip_address="127.0.0.1", include_dashboard=False, no_monitor=True)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


class NodeRecorder(Callback):
    def on_train_start(self, trainer, pl_module):
        if ray.is_initialized():
            with Path("nodes").open("a") as stream:
                print(ray.get_runtime_context().get_node_id(), trainer.logger.save_dir, file=stream)


@pytest.fixture
def cluster():
    """Yield the cluster's address, and the environment variables that keep Ray on this machine."""
    with TemporaryDirectory() as directory:  # short, as the names of Ray's sockets must be
        variables = {
            "HOME": directory,
            "TMPDIR": directory,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: use only loopback
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
        }
        with start_python("-c", CLUSTER, stdin=PIPE, **variables) as process:
            address = process.stdout.readline().strip()
            assert address.startswith("127.0.0.1:"), process.communicate()
            yield address, variables
            process.communicate()


def test_two_nodes_with_a_killed_worker_give_the_local_forecasts_and_send_all_files(cluster):
    address, variables = cluster
    callbacks = [
        {"class_path": f"{callback.__module__}.{callback.__name__}"}
        for callback in (FaultInjector, NodeRecorder)
    ]
    trainer = {"max_epochs": 3, "accelerator": "cpu", "callbacks": callbacks}
    write_config(baselines=[make_model_config("Ridge")], trainer=trainer)
    local = tsforecast.fit("config.yaml", {"run_dir": "local"})

    Path("kill").touch()
    command = ["-m", "tsforecast", "fit", "--config=config.yaml", "--run_dir=remote", "--workers=9"]
    with start_python(*command, f"--ray_address={address}", **variables) as process:
        output, errors = process.communicate()
    assert process.returncode == 0, errors
    assert "The worker on lstm/fold0_seed1 died" in output
    assert "Continuing lstm/fold0_seed1 after epoch 1" in output
    assert pd.read_parquet("remote/forecasts.parquet").equals(local.forecasts)
    for job_name in ("lstm/fold0_seed1", "lstm/final_seed0"):
        assert (
            read_scalar_events(Path("remote"), job_name, "val_loss")
            == read_scalar_events(local.path, job_name, "val_loss")
            != []
        )
    assert not list(Path("remote").rglob("last.ckpt"))

    nodes, directories = zip(*map(str.split, Path("nodes").read_text().splitlines()), strict=True)
    assert len(set(nodes)) == 2
    assert all(directory.startswith(variables["TMPDIR"]) for directory in directories)


def test_an_address_where_no_cluster_listens_is_rejected():
    write_config()
    with (
        socket.socket() as unlistening_socket,
        pytest.raises(UserError, match="Cannot join a Ray cluster"),
    ):
        unlistening_socket.bind(("127.0.0.1", 0))
        tsforecast.fit(
            "config.yaml", {"ray_address": f"127.0.0.1:{unlistening_socket.getsockname()[1]}"}
        )
