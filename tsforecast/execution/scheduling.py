"""Execution of the pending jobs: in this process, on workers, on Ray, or on several ranks."""

from collections import Counter
from collections.abc import Generator
from functools import partial
from importlib.util import find_spec
from typing import Protocol, Self

from tsforecast.config.run_config import RunConfig
from tsforecast.data.panel import Panel
from tsforecast.errors import UserError, format_list
from tsforecast.execution.outcomes import JobOutcome, WorkerLostError
from tsforecast.execution.ranks import execute_on_ranks
from tsforecast.execution.resources import limit_threads, plan_resources
from tsforecast.execution.workers import execute_on_workers
from tsforecast.observer import Observer
from tsforecast.training.job import FitJob
from tsforecast.training.job_runner import JobRunner
from tsforecast.training.strategy import Rank

_MAX_WORKER_LOSSES = 3  # per job


class Executor(Protocol):
    """An execution backend. The caller may add to `pending` between two outcomes."""

    def __call__(
        self, pending: list[FitJob], panel: Panel, settings: RunConfig, observer: Observer
    ) -> Generator[JobOutcome, None, None]:
        """Yield the outcome of each job of `pending`, until none is left."""


class Scheduler:
    """Runs jobs in order. Workers continue while the caller processes earlier results."""

    def __init__(
        self,
        jobs: list[FitJob],
        panel: Panel,
        settings: RunConfig,
        observer: Observer,
        rank: Rank | None = None,
    ) -> None:
        self._pending, self._observer = [job for job in jobs if not job.is_done], observer
        self._unfinished = set(self._pending)
        self._errors: dict[FitJob, Exception] = {}
        self._worker_losses: Counter[FitJob] = Counter()
        execute = _select_executor(jobs, settings, rank)
        self._outcomes = execute(self._pending, panel, settings, observer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._outcomes.close()

    def run_jobs(self, jobs: list[FitJob]) -> None:
        """Wait until all `jobs` have ended, then raise the first error, naming the failed jobs."""
        if not (failures := self.try_jobs(jobs)):
            return
        error = next(iter(failures.values()))
        names = format_list(job.full_name for job in failures)
        saved_note = " The other fits are saved." * any(job.is_done for job in jobs)
        if isinstance(error, UserError):
            raise UserError(f"{names} failed. {error}{saved_note}") from error
        error.add_note(f"{names} failed.{saved_note}")
        raise error

    def try_jobs(self, jobs: list[FitJob]) -> dict[FitJob, Exception]:
        """Wait until all `jobs` have ended, and return the errors of those that failed."""
        while not self._unfinished.isdisjoint(jobs):
            self._record_outcome(*next(self._outcomes))
        return {job: self._errors[job] for job in jobs if job in self._errors}

    def _record_outcome(self, job: FitJob, error: Exception | None) -> None:
        if error is not None and not job.is_done:
            self._observer.on_job_stopped(job.full_name)
            if isinstance(error, WorkerLostError):
                self._worker_losses[job] += 1
                if self._worker_losses[job] < _MAX_WORKER_LOSSES:
                    self._observer.log_warning(
                        f"The worker on {job.full_name} died. Retrying on another worker."
                    )
                    self._pending.insert(0, job)
                    return
                error = UserError(
                    f"Its worker died {_MAX_WORKER_LOSSES} times, most likely because it ran out "
                    "of memory. Lower workers or data.batch_size."
                )
            self._observer.log_warning(f"{job.full_name} failed: {error}")
            self._errors[job] = error
        self._unfinished.remove(job)


def _select_executor(jobs: list[FitJob], settings: RunConfig, rank: Rank | None) -> Executor:
    if rank:
        return partial(execute_on_ranks, rank=rank)
    if not settings.ray_address:
        return partial(_execute_locally, all_jobs=jobs)
    if not find_spec("ray"):
        raise UserError("ray_address needs Ray. In the project's directory: pip install '.[ray]'")
    from tsforecast.execution.ray_cluster import execute_on_ray

    return execute_on_ray


def _execute_locally(
    pending: list[FitJob],
    panel: Panel,
    settings: RunConfig,
    observer: Observer,
    *,
    all_jobs: list[FitJob],
) -> Generator[JobOutcome, None, None]:
    resources = plan_resources(all_jobs, panel, settings)
    if resources.workers > 1:
        observer.on_resources_planned(str(resources))
        yield from execute_on_workers(pending, panel, settings, resources, observer)
    else:
        with limit_threads(resources.threads):
            yield from _execute_in_process(pending, JobRunner(panel, settings), observer)


def _execute_in_process(
    pending: list[FitJob], job_runner: JobRunner, observer: Observer
) -> Generator[JobOutcome, None, None]:
    for job in pending:
        try:
            job_runner.run(job, observer)
        except BrokenPipeError:  # stdout is closed
            raise
        except Exception as error:
            yield JobOutcome(job, error)
        else:
            yield JobOutcome(job, None)
