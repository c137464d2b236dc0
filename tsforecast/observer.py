"""The interface through which a run reports messages and progress."""

import logging
from typing import TYPE_CHECKING, override

if TYPE_CHECKING:
    from tsforecast.evaluation.saved_run import SavedRun


class Observer:
    """Writes to the `tsforecast` logger, for scripts and notebooks. The CLI uses `Terminal`."""

    _log = logging.getLogger("tsforecast")

    def log_info(self, text: str) -> None:
        """Report the informational message `text`."""
        self._log.info(text)

    def log_warning(self, text: str) -> None:
        """Report `text`, a warning about the data or the result."""
        self._log.warning(text)

    def on_jobs_planned(self, count: int) -> None:
        """Receive the `count` of pending jobs, excluding low-cost ones."""

    def on_resources_planned(self, description: str) -> None:
        """Receive a `description` of the workers that will run the jobs."""

    def on_job_progress(self, job_name: str, epochs: float, expected_epochs: float) -> None:
        """Receive a job's training progress.

        Args:
            job_name: The job's model, fold and seed.
            epochs: The epochs completed, including a fraction of the current one.
            expected_epochs: The estimated total.
        """

    def on_checkpoint_saved(self, job_name: str) -> None:
        """Called after the job `job_name` has written a checkpoint."""

    def on_job_stopped(self, job_name: str) -> None:
        """Called when `job_name` fails or loses its worker. `log_warning` gets the cause."""

    def on_job_finished(self, job_name: str, summary: str) -> None:
        """Called when `job_name` has finished, with a `summary` of its epochs and duration."""
        self.log_info(f"{job_name}: {summary}")

    def on_run_scored(self, run: "SavedRun", band: float) -> None:
        """Receive the scored `run`, and `band`, the outer quantiles' nominal coverage.

        This is a run's last event.
        """


class SilentObserver(Observer):
    """Discards all messages."""

    @override
    def log_info(self, text: str) -> None: ...

    @override
    def log_warning(self, text: str) -> None: ...
