"""Parallel jobs in worker processes on this machine."""

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path

import joblib  # type: ignore[import-untyped]

from tsforecast.config.run_config import RunConfig
from tsforecast.data.panel import Panel
from tsforecast.execution.outcomes import (
    JobOutcome,
    ProgressEvent,
    RemoteReporter,
    WorkerLostError,
    run_job_in_worker,
)
from tsforecast.execution.processes import ChildProcess, ParentConnection
from tsforecast.execution.resources import ResourcePlan, can_fork
from tsforecast.observer import Observer
from tsforecast.training.job import FitJob
from tsforecast.training.job_runner import JobRunner


def execute_on_workers(
    pending: list[FitJob],
    panel: Panel,
    settings: RunConfig,
    resources: ResourcePlan,
    observer: Observer,
) -> Generator[JobOutcome, None, None]:
    """Run the pending jobs in worker processes, and yield their outcomes.

    Args:
        pending: The job queue, to which the caller may add between outcomes.
        panel: The data of all series.
        settings: The run's config.
        resources: The number of workers, their threads and their GPUs.
        observer: Receives messages and progress events.
    """
    worker_indices = range(resources.workers)
    children: dict[int, ChildProcess] = {}
    running: dict[int, FitJob] = {}
    loaded_keys: dict[int, object] = {}
    with _share_panel(panel, resources, pending[0].run) as source:
        try:
            while pending or running:
                for worker_index in worker_indices:
                    if not pending or worker_index in running:
                        continue
                    if worker_index not in children:
                        worker_settings = _build_worker_settings(settings, resources, worker_index)
                        children[worker_index] = ChildProcess(
                            resources.threads or 1, _run_worker, source, worker_settings
                        )
                    job = running[worker_index] = _pop_next_job(
                        pending, loaded_keys.get(worker_index), running
                    )
                    loaded_keys[worker_index] = job.data_key
                    with suppress(OSError):  # a dead worker is detected by recv
                        children[worker_index].connection.send(job)

                indices = {children[index].connection: index for index in running}
                ready = wait(list(indices))
                for worker_index in (index for pipe, index in indices.items() if pipe in ready):
                    try:
                        message = children[worker_index].connection.recv()
                    except (EOFError, OSError):
                        children.pop(worker_index).stop()
                        message = WorkerLostError()
                    if isinstance(message, ProgressEvent):
                        message.dispatch(observer)
                    else:
                        yield JobOutcome(running.pop(worker_index), message)
        finally:
            for child in children.values():
                child.stop()


def _pop_next_job(pending: list[FitJob], loaded_key: object, running: dict[int, FitJob]) -> FitJob:
    """Prefer test folds, then the fold that is loaded, then the fold with the fewest workers."""
    worker_counts = Counter(job.data_key for job in running.values())

    def get_priority(job: FitJob) -> tuple[int, ...]:
        is_other = job.data_key != loaded_key
        fold_index = job.fold.index or 0  # a later fold is larger
        return job.is_final, is_other, job.is_low_cost, worker_counts[job.data_key], -fold_index

    next_job = min(pending, key=get_priority)
    pending.remove(next_job)
    return next_job


def _build_worker_settings(
    settings: RunConfig, resources: ResourcePlan, worker_index: int
) -> RunConfig:
    gpus, memory_fraction = resources.gpus, settings.gpu_memory
    if not gpus:
        return settings
    workers_per_gpu = -(-resources.workers // len(gpus))
    settings = settings.override_trainer(devices=[gpus[worker_index % len(gpus)]])
    return replace(settings, gpu_memory=memory_fraction and memory_fraction / workers_per_gpu)


@contextmanager
def _share_panel(panel: Panel, resources: ResourcePlan, run: Path) -> Iterator[Panel | Path]:
    """Share one copy: a fork inherits it, and a new interpreter memory-maps it from a file."""
    if can_fork(resources.threads):
        yield panel
        return
    path = run / ".panel"
    try:
        joblib.dump(panel, path)
        yield path
    finally:
        path.unlink(missing_ok=True)


def _run_worker(parent: ParentConnection, source: Panel | Path, settings: RunConfig) -> None:
    panel = joblib.load(source, mmap_mode="c") if isinstance(source, Path) else source
    job_runner = JobRunner(panel, settings)
    while True:
        parent.send(run_job_in_worker(job_runner, parent.receive(), RemoteReporter(parent.send)))
