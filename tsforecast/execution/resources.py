"""The number of jobs that this machine runs concurrently, and their threads and GPUs."""

import multiprocessing
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from joblib import cpu_count  # type: ignore[import-untyped]
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from tsforecast.config.run_config import RunConfig
from tsforecast.data.panel import Panel
from tsforecast.training.job import FitJob
from tsforecast.training.trainer import build_trainer

_BYTES_PER_WORKER = 2**30  # libraries, activations and the linear path's design matrix
_BYTES_PER_GPU_WORKER = 3 * 2**30  # with CUDA's libraries
_PANELS_PER_WORKER = 2  # a fold's scaled copy, and the temporaries that build it
_MAX_SMALL_BATCH = 2**15  # window positions; such a job is bound by the host, not the GPU
_MAX_SMALL_PANEL = 2**30  # bytes; each job keeps a copy on its GPU
_SMALL_JOBS_PER_GPU = 4
_MIN_THREADED_POSITIONS = 2**23  # below it, threads gain little and suffer under load
_MIN_WINDOWS_TO_SPAWN = 5000  # fewer are trained before a new interpreter has imported torch


@dataclass(frozen=True)
class ResourcePlan:
    """The worker count, and each worker's threads and GPU."""

    workers: int
    threads: int | None  # per job; None keeps the process's thread count
    gpus: list[int]  # assigned to the workers round-robin

    def __str__(self) -> str:
        return f"{self.workers} workers" + (f" on {len(self.gpus)} GPU(s)" if self.gpus else "")


def plan_resources(jobs: list[FitJob], panel: Panel, settings: RunConfig) -> ResourcePlan:
    """Plan the workers that run `jobs` on `panel`, within the limits of `settings`.

    The thread count affects floating-point rounding, so it depends on the jobs and not on the
    worker count.
    """
    costly_jobs, spec = [job for job in jobs if not job.is_low_cost], panel.spec
    fold_jobs = [job for job in costly_jobs if not job.is_final]
    positions = sum(len(job.fold.train) for job in fold_jobs) * (spec.lookback + spec.horizon)
    is_single_large_job = len(fold_jobs) < 2 and positions > _MIN_THREADED_POSITIONS
    threads = settings.threads or (None if is_single_large_job else 1)
    pending = [job for job in costly_jobs if not job.is_done]
    is_daemon = multiprocessing.current_process().daemon  # a daemon cannot start processes
    if not threads or len(pending) < 2 or settings.worker_count == 1 or is_daemon:
        return ResourcePlan(1, threads, [])

    gpus = _list_gpus(settings)
    if settings.worker_count:
        return ResourcePlan(min(settings.worker_count, len(pending)), threads, gpus)
    windows = (len(job.fold.train) for job in pending)
    if not can_fork(threads) and sum(windows) < _MIN_WINDOWS_TO_SPAWN:
        return ResourcePlan(1, threads, [])
    worker_bytes = _BYTES_PER_GPU_WORKER if gpus else _BYTES_PER_WORKER
    worker_bytes += _PANELS_PER_WORKER * _get_panel_bytes(panel)
    limits = [
        len(pending),
        cpu_count() // threads,
        *(n // worker_bytes for n in _read_free_bytes()),
    ]
    if gpus:
        limits.append(len(gpus) * compute_jobs_per_gpu(panel))
    return ResourcePlan(max(1, min(limits)), threads, gpus)


def compute_jobs_per_gpu(panel: Panel) -> int:
    """Return how many jobs on `panel` may share one GPU."""
    spec = panel.spec
    is_small = spec.batch_size * (spec.lookback + spec.horizon) <= _MAX_SMALL_BATCH
    return _SMALL_JOBS_PER_GPU if is_small and _get_panel_bytes(panel) <= _MAX_SMALL_PANEL else 1


def can_fork(threads: int | None) -> bool:
    """Return whether a child with `threads` threads can be forked, which is faster than spawning.

    OpenMP's threads, CUDA and macOS's system libraries are not fork-safe.
    """
    return sys.platform == "linux" and threads == 1 and not torch.accelerator.device_count()


@contextmanager
def limit_threads(count: int | None) -> Iterator[None]:
    """Limit torch and the native thread pools to `count` threads. None sets no limit."""
    if count is None:
        yield
        return
    previous_count = torch.get_num_threads()
    try:
        with threadpool_limits(count):
            torch.set_num_threads(count)
            yield
    finally:
        torch.set_num_threads(previous_count)


def _get_panel_bytes(panel: Panel) -> int:
    return int(panel.inputs.memory_usage().sum())


def _list_gpus(settings: RunConfig) -> list[int]:
    """Return the indices of all GPUs, unless trainer.devices selects one."""
    trainer = build_trainer(settings)
    if trainer.strategy.root_device.type == "cpu":
        return []
    if settings.trainer["devices"] == 1:
        return list(range(trainer.accelerator.auto_device_count()))
    return trainer.device_ids


def _read_free_bytes(root: Path = Path("/")) -> Iterator[int]:
    """Yield Linux's available memory, and the remainder under each cgroup version's limit."""
    cgroups = root / "sys/fs/cgroup"
    if available := _read_integer(root / "proc/meminfo", "MemAvailable:"):
        yield 1024 * available
    if limit := _read_integer(cgroups / "memory.max"):
        yield limit - _read_integer(cgroups / "memory.stat", "anon")
    if limit := _read_integer(cgroups / "memory/memory.limit_in_bytes"):
        yield limit - _read_integer(cgroups / "memory/memory.stat", "total_rss")


def _read_integer(path: Path, prefix: str = "") -> int:
    """Return the integer after `prefix` at the start of a line, or 0."""
    match = path.exists() and re.search(rf"^{prefix}\s*(\d+)", path.read_text(), re.MULTILINE)
    return int(match[1]) if match else 0
