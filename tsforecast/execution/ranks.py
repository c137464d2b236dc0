"""One job on several devices. Rank 0 runs the backtest, and broadcasts each network's job."""

import os
import signal
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from joblib import cpu_count  # type: ignore[import-untyped]
from lightning.pytorch.utilities import rank_zero_only
from torch import distributed

from tsforecast.config.components import build_model
from tsforecast.config.run_config import RunConfig
from tsforecast.data.panel import Panel
from tsforecast.errors import UserError
from tsforecast.execution.outcomes import JobOutcome
from tsforecast.execution.processes import ChildProcess, ParentConnection
from tsforecast.execution.resources import limit_threads
from tsforecast.observer import Observer
from tsforecast.training.job import FitJob
from tsforecast.training.job_runner import JobRunner
from tsforecast.training.strategy import Rank
from tsforecast.training.trainer import build_trainer

_COMMAND_TIMEOUT = timedelta(days=30)  # for a command, while rank 0 fits baselines or forecasts
_RANK_LOST_MESSAGE = (
    "A rank has stopped, with its reason above if it gave one. Run the same command to resume."
)

_command_groups: list[Any] = []  # the process group that broadcasts commands, while it exists


@contextmanager
def join_ranks(settings: RunConfig) -> Iterator[Rank | None]:
    """Join the process group that `settings` ask for, if any, and yield this process's rank.

    Only rank 0 enters the block. The other ranks train replicas until it ends, and then exit.
    """
    rank = _resolve_rank(settings)
    if rank is None:
        yield None
        return
    cores = min(torch.get_num_threads(), cpu_count() // rank.per_node)
    threads = settings.threads or max(1, cores)
    with ExitStack() as stack:
        init_method = "env://"
        if not distributed.is_torchelastic_launched():
            if rank.nodes == 1:
                init_method = Path(stack.enter_context(TemporaryDirectory()), "ranks").as_uri()
            _start_local_ranks(stack, rank, threads, settings, init_method)
        stack.enter_context(limit_threads(threads))
        if rank.index:
            _run_replica(rank, settings, init_method)
        stack.enter_context(_join_process_group(rank, settings, init_method))
        yield rank
        _broadcast_command(None)


def execute_on_ranks(
    pending: list[FitJob], panel: Panel, settings: RunConfig, observer: Observer, *, rank: Rank
) -> Generator[JobOutcome, None, None]:
    """Run each pending job on all ranks, and yield its outcome.

    An error ends the run immediately, because it may leave the ranks unsynchronized.

    Args:
        pending: The job queue, to which the caller may add between outcomes.
        panel: The data of all series.
        settings: The run's config.
        observer: Receives messages and progress events.
        rank: This process's rank, whose index is 0.
    """
    job_runner = JobRunner(panel, settings, rank)
    try:
        _broadcast_command(panel)
        for job in pending:
            if build_model(job.config).needs_trainer:
                _broadcast_command((job, job.load_checkpoint()))
            job_runner.run(job, observer)
            yield JobOutcome(job, None)
    except RuntimeError as error:
        if _is_connection_error(error):
            raise UserError(_RANK_LOST_MESSAGE) from error
        raise


def _resolve_rank(settings: RunConfig) -> Rank | None:
    trainer_config, is_launched = settings.trainer, distributed.is_torchelastic_launched()
    if (trainer_config["devices"], trainer_config["num_nodes"]) == (1, 1) and not is_launched:
        return None
    trainer = build_trainer(settings)
    nodes, per_node = trainer.num_nodes, trainer.num_devices
    if is_launched:
        rank = _read_torchrun_rank(nodes, per_node)
    else:
        rank = Rank(_read_node_index(nodes), 0, nodes, per_node)
    if rank.count == 1:
        return None
    if not str(trainer_config["strategy"]).startswith(("auto", "ddp")):
        raise UserError("Several devices train with DDP. Leave trainer.strategy at auto.")
    if settings.ray_address or (settings.workers or 1) > 1:
        raise UserError(
            "Several trainer.devices share one fit, while workers and ray_address run many fits "
            "on one device each. Choose one way."
        )
    return rank


def _read_torchrun_rank(nodes: int, per_node: int) -> Rank:
    index, count, local = (int(os.environ[k]) for k in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"))
    rank = Rank(index // local, index % local, count // local, local)
    if per_node not in (1, rank.per_node) or nodes not in (1, rank.nodes):
        raise UserError(
            f"torchrun started {rank.per_node} process(es) on each of {rank.nodes} node(s). Make "
            "trainer.devices and trainer.num_nodes agree with that, or leave them out."
        )
    return rank


def _read_node_index(nodes: int) -> int:
    if nodes == 1:
        return 0
    index = os.environ.get("NODE_RANK", "")
    if index not in map(str, range(nodes)) or {"MASTER_ADDR", "MASTER_PORT"} - set(os.environ):
        raise UserError(
            f"trainer.num_nodes is {nodes}. Start the command on each node under torchrun, or "
            f"with MASTER_ADDR, MASTER_PORT and a NODE_RANK from 0 to {nodes - 1} set."
        )
    return int(index)


def _start_local_ranks(
    stack: ExitStack, first: Rank, threads: int, settings: RunConfig, init_method: str
) -> None:
    children = []
    for local in range(1, first.per_node):
        children.append(
            ChildProcess(
                threads, _start_replica, replace(first, local=local), settings, init_method
            )
        )
        stack.callback(children[-1].stop)
    try:
        for child in children:  # this wait is interruptible, unlike torch's
            child.connection.recv()
    except EOFError:
        raise UserError(_RANK_LOST_MESSAGE) from None


def _start_replica(
    parent: ParentConnection, rank: Rank, settings: RunConfig, init_method: str
) -> None:
    parent.send("ready")
    _run_replica(rank, settings, init_method)


def _run_replica(rank: Rank, settings: RunConfig, init_method: str) -> None:
    """Execute rank 0's commands, then raise SystemExit."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        if callable(
            signal.getsignal(signal_number)
        ):  # a Python handler would wait for the next command
            signal.signal(signal_number, signal.SIG_DFL)
    rank_zero_only.rank = rank.index  # type: ignore[attr-defined]
    try:
        with _join_process_group(rank, settings, init_method):
            while (command := _broadcast_command(None)) is not None:
                if isinstance(command, Panel):
                    job_runner = JobRunner(command, settings, rank)
                else:
                    job_runner.train_replica(*command)
    except (UserError, RuntimeError) as error:
        if isinstance(error, UserError) or _is_connection_error(error):
            raise SystemExit(1) from None  # rank 0 reports the error
        raise
    raise SystemExit(0)


@contextmanager
def _join_process_group(rank: Rank, settings: RunConfig, init_method: str) -> Iterator[None]:
    try:
        device = build_trainer(settings, rank).strategy.root_device
        if device.type == "cuda":
            torch.cuda.set_device(device)
        # Nothing reads the flight recorder, which warns when a process has had another rank before.
        os.environ.setdefault("TORCH_FR_BUFFER_SIZE", "0")
        backend = distributed.get_default_backend_for_device(device)
        distributed.init_process_group(backend, init_method, rank=rank.index, world_size=rank.count)
        _command_groups.append(distributed.new_group(backend="gloo", timeout=_COMMAND_TIMEOUT))
        yield
    finally:
        if _command_groups:
            _command_groups.clear()
            distributed.destroy_process_group()


def _broadcast_command(command: object) -> Any:
    """Return rank 0's `command` on every rank."""
    commands = [command]
    distributed.broadcast_object_list(commands, 0, *_command_groups)
    return commands[0]


def _is_connection_error(error: RuntimeError) -> bool:
    return isinstance(error, distributed.DistError) or "gloo" in str(error).lower()
