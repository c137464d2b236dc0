"""The messages that a local or remote worker sends to the run's main process."""

import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, override

from tsforecast.errors import UserError
from tsforecast.observer import Observer
from tsforecast.training.job import FitJob
from tsforecast.training.job_runner import JobRunner

_SECONDS_BETWEEN_REPORTS = 0.25


class WorkerLostError(Exception):
    """A worker's process or machine died, not necessarily because of its job."""


class JobOutcome(NamedTuple):
    """A job that has ended, and its error if it failed."""

    job: FitJob
    error: Exception | None


class ProgressEvent(NamedTuple):
    """A serialized method call on the run's observer."""

    method: str
    arguments: tuple[Any, ...]

    def dispatch(self, observer: Observer) -> None:
        """Call the method on `observer`."""
        getattr(observer, self.method)(*self.arguments)


class RemoteReporter(Observer):
    """A worker's observer, which sends each call to the main process as a `ProgressEvent`."""

    def __init__(self, send: Callable[[Any], None]) -> None:
        self.send, self.last_report_time = send, 0.0

    @override
    def log_info(self, text: str) -> None:
        self.send(ProgressEvent("log_info", (text,)))

    @override
    def log_warning(self, text: str) -> None:
        self.send(ProgressEvent("log_warning", (text,)))

    @override
    def on_job_progress(self, job_name: str, epochs: float, expected_epochs: float) -> None:
        if time.monotonic() - self.last_report_time > _SECONDS_BETWEEN_REPORTS:
            self.last_report_time = time.monotonic()
            self.send(ProgressEvent("on_job_progress", (job_name, epochs, expected_epochs)))

    @override
    def on_job_finished(self, job_name: str, summary: str) -> None:
        self.send(ProgressEvent("on_job_finished", (job_name, summary)))


def run_job_in_worker(
    job_runner: JobRunner, job: FitJob, reporter: RemoteReporter
) -> Exception | None:
    """Run a job, and return its error, if any, as a type that any process can unpickle.

    Args:
        job_runner: The worker's runner.
        job: The job to run.
        reporter: Sends progress events to the main process.
    """
    try:
        job_runner.run(job, reporter)
    except UserError as error:
        return UserError(str(error))
    except OSError as error:
        return OSError(str(error))
    except Exception as error:
        picklable_error = RuntimeError(f"{type(error).__name__}: {error}")
        picklable_error.add_note(f"In the worker: {traceback.format_exc()}")
        return picklable_error
    return None
