"""A run's terminal output."""

import time
from datetime import timedelta
from typing import IO, Self, override

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from tsforecast.cli.score_table import build_score_table
from tsforecast.evaluation.saved_run import SavedRun
from tsforecast.observer import Observer

_SECONDS_BETWEEN_LOG_LINES = 60


class Terminal(Observer):
    """Shows a progress bar if interactive, or else logs a line per job and one per minute."""

    def __init__(self, stream: IO[str] | None = None, logs_jobs: bool = True) -> None:
        self.logs_jobs = logs_jobs
        # Without markup, so that names from the user's file are printed literally.
        self.console = Console(file=stream, markup=False, highlight=False, emoji=False)
        self.progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[time_left]}"),
            console=self.console,
            transient=True,
            refresh_per_second=2,
            disable=not self.console.is_interactive,
        )
        self.task = self.progress.add_task("", time_left="", visible=False)
        self.has_logged_resources = False
        self.on_jobs_planned(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.progress.live.is_started:
            self.progress.stop()

    @override
    def log_info(self, text: str) -> None:
        self.console.print(text, soft_wrap=True)

    @override
    def log_warning(self, text: str) -> None:
        self.console.print(f"  {text}", style="yellow", soft_wrap=True)

    @override
    def on_jobs_planned(self, count: int) -> None:
        self.planned_count, self.finished_count = count, 0
        self.job_progress: dict[str, float] = {}  # the completed fraction of each job
        self.start_time = self.last_log_time = time.monotonic()
        if count:
            self.progress.reset(self.task, total=count, visible=True, time_left="")
            self.progress.start()

    @override
    def on_resources_planned(self, description: str) -> None:
        if not self.has_logged_resources:
            self.log_info(f"Fitting with {description}.")
        self.has_logged_resources = True

    @override
    def on_job_progress(self, job_name: str, epochs: float, expected_epochs: float) -> None:
        self.job_progress[job_name] = epochs / expected_epochs
        if job_name != next(iter(self.job_progress)):  # only the oldest running job is displayed
            return
        epoch = int(epochs - 1e-9) + 1
        description = f"[{self.finished_count + 1}/{self.planned_count}] {job_name}, epoch {epoch}"
        if len(self.job_progress) > 1:
            description += f", and {len(self.job_progress) - 1} more"
        time_left = self._update_progress(description=description)
        if time.monotonic() - self.last_log_time > _SECONDS_BETWEEN_LOG_LINES:
            self._log_line(f"{description}; {time_left}")

    @override
    def on_job_stopped(self, job_name: str) -> None:
        self.job_progress.pop(job_name, None)

    @override
    def on_job_finished(self, job_name: str, summary: str) -> None:
        self.finished_count += 1
        self.on_job_stopped(job_name)
        time_left = self._update_progress()
        if self.logs_jobs:
            self._log_line(
                f"[{self.finished_count}/{self.planned_count}] {job_name}: {summary}; {time_left}"
            )

    @override
    def on_run_scored(self, run: SavedRun, band: float) -> None:
        metadata = run.metadata
        self.console.print(
            build_score_table(run.scorecard.scores, metadata.model, metadata.evaluation, band)
        )
        self.print_verdict(run)

    def print_verdict(self, run: SavedRun) -> None:
        """Print the verdict of `run`, followed by its caveats."""
        headline, *caveats = run.verdict
        self.console.print(headline, style="bold", soft_wrap=True)
        for caveat in caveats:
            self.log_warning(caveat)

    def _update_progress(self, description: str | None = None) -> str:
        """Update the progress bar, and return the estimated remaining time as text."""
        done = self.finished_count + sum(self.job_progress.values())
        seconds = (time.monotonic() - self.start_time) * max(0, self.planned_count - done) / done
        time_left = f"about {timedelta(seconds=round(seconds))} left"
        self.progress.update(
            self.task, description=description, completed=done, time_left=time_left
        )
        return time_left

    def _log_line(self, text: str) -> None:
        self.last_log_time = time.monotonic()
        if not self.console.is_interactive:
            self.log_info(text)
