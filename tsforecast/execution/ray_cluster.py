"""Jobs on a Ray cluster. Each runs in a temporary directory, and uploads its files."""

import logging
import signal
import socket
import threading
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, override

import ray
from ray.exceptions import RayError, RayTaskError

from tsforecast.config.components import add_working_directory_to_path
from tsforecast.config.run_config import RunConfig
from tsforecast.data.panel import Panel
from tsforecast.errors import UserError
from tsforecast.execution.outcomes import (
    JobOutcome,
    ProgressEvent,
    RemoteReporter,
    WorkerLostError,
    run_job_in_worker,
)
from tsforecast.execution.resources import compute_jobs_per_gpu, limit_threads
from tsforecast.observer import Observer
from tsforecast.training.job import CHECKPOINT, RESULT, FitJob
from tsforecast.training.job_runner import JobRunner
from tsforecast.utils.files import atomic_write

_CONNECT_TIMEOUT_SECONDS = 10

_job_runners: dict[str, JobRunner] = {}  # per Ray worker; caches a fold's data between jobs


class _JobFiles(NamedTuple):
    contents: dict[str, bytes]

    @classmethod
    def read(cls, directory: Path, pattern: str = "*") -> "_JobFiles":
        return cls({path.name: path.read_bytes() for path in directory.glob(pattern)})

    def write(self, directory: Path) -> None:
        # Each file's existence implies that the preceding ones are complete.
        for name in sorted(self.contents):  # in order: events, checkpoint, result
            with atomic_write(directory / name) as stream:
                stream.write(self.contents[name])
        if RESULT in self.contents:
            (directory / CHECKPOINT).unlink(missing_ok=True)


class _ArtifactUploader(RemoteReporter):
    def __init__(self, send: Callable[[Any], None], directory: Path) -> None:
        super().__init__(send)
        self.directory = directory

    @override
    def on_checkpoint_saved(self, job_name: str) -> None:
        self.send(_JobFiles.read(self.directory))


def execute_on_ray(
    pending: list[FitJob], panel: Panel, settings: RunConfig, observer: Observer
) -> Generator[JobOutcome, None, None]:
    """Run the pending jobs as Ray tasks, and yield their outcomes.

    Args:
        pending: The job queue, to which the caller may add between outcomes.
        panel: The data of all series.
        settings: The run's config.
        observer: Receives messages and progress events.
    """
    _connect(str(settings.ray_address))
    resources, threads = ray.cluster_resources(), settings.threads or 1
    if threads > max(node["Resources"].get("CPU", 0) for node in ray.nodes()):
        observer.log_warning(
            f"No node of the cluster has {threads} CPU(s) yet, so the fits will wait."
        )
    has_gpus = settings.trainer["accelerator"] != "cpu" and "GPU" in resources
    gpu_fraction = 1 / compute_jobs_per_gpu(panel) if has_gpus else 0
    if gpu_fraction and settings.gpu_memory:
        settings = replace(settings, gpu_memory=gpu_fraction * settings.gpu_memory)
    # Not retried by Ray, which would start from the job's initial checkpoint.
    # Without max_calls=0, Ray restarts the worker after every task that asks for a GPU.
    task: Any = ray.remote(num_cpus=threads, num_gpus=gpu_fraction, max_retries=0, max_calls=0)(
        _run_task
    )
    shared = ray.put(JobRunner(panel, settings))
    running: dict[Any, FitJob] = {}
    try:
        while pending or running:
            while pending and len(running) != settings.worker_count:
                job = pending.pop(0)
                running[task.remote([shared], job, _JobFiles.read(job.directory, CHECKPOINT))] = job
            for stream in ray.wait(list(running), timeout=1)[0]:
                message = _receive_message(stream)
                if isinstance(message, ProgressEvent):
                    message.dispatch(observer)
                elif isinstance(message, _JobFiles):
                    message.write(running[stream].directory)
                else:
                    yield JobOutcome(running.pop(stream), message)
    finally:
        for stream in running:
            ray.cancel(stream, force=True)


def _connect(address: str) -> None:
    """Connect for the lifetime of this process, during which Ray reuses its workers."""
    if ray.is_initialized():
        return
    handler = signal.getsignal(signal.SIGTERM)
    try:
        if address != "auto":  # Ray itself would retry for minutes
            host, _, port = address.rpartition(":")
            socket.create_connection(
                (host.strip("[]"), int(port)), _CONNECT_TIMEOUT_SECONDS
            ).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, OverflowError) as error:
        raise UserError(
            f"Cannot join a Ray cluster at '{address}'. Give ray_address as the HOST:PORT that "
            "`ray start --head` printed, and run this on one of the cluster's machines, with its "
            "token if it has one."
        ) from error
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _receive_message(stream: Any) -> Any:
    try:
        return ray.get(next(stream))
    except RayTaskError as error:
        return UserError(
            f"A Ray worker cannot load the run: {str(error.cause).strip().splitlines()[-1]} "
            "Install this version of tsforecast, and your own modules, on every node."
        )
    except RayError:
        return WorkerLostError()


def _run_task(shared: list[Any], job: FitJob, checkpoint: _JobFiles) -> Iterator[object]:
    """Yield progress events and files as they are produced, and finally the error or None."""
    (reference,) = shared  # in a list, or Ray would deserialize it for every job
    if reference.hex() not in _job_runners:
        _job_runners.clear()
        add_working_directory_to_path()
        _job_runners[reference.hex()] = ray.get(reference)
    job_runner = _job_runners[reference.hex()]
    messages: SimpleQueue[object] = SimpleQueue()

    def run_job() -> None:
        error: Exception | None = WorkerLostError()
        try:
            with TemporaryDirectory() as temporary_directory:
                local_job = replace(job, run=Path(temporary_directory))
                checkpoint.write(local_job.directory)
                with limit_threads(job_runner.settings.threads or 1):
                    error = run_job_in_worker(
                        job_runner, local_job, _ArtifactUploader(messages.put, local_job.directory)
                    )
                messages.put(_JobFiles.read(local_job.directory))
        finally:
            messages.put(error)

    threading.Thread(target=run_job, daemon=True).start()
    while isinstance(message := messages.get(), ProgressEvent | _JobFiles):
        yield message
    yield message
