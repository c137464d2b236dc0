"""A job, which fits one model on one fold with one seed, and its files."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypedDict, cast

from torch import Tensor

from tsforecast.config.components import ClassConfig
from tsforecast.data.folds import Fold
from tsforecast.data.panel import Panel
from tsforecast.errors import UserError
from tsforecast.storage.tensor_files import load_tensors

RESULT, CHECKPOINT = "result.pt", "last.ckpt"


class JobResult(TypedDict, total=False):
    """The content of `result.pt`. Its keys are the stored format."""

    state: dict[str, Tensor]
    forecast: Tensor  # [test origins, horizon, 1 + quantiles]; absent from a final job
    problems: list[str]
    seconds: float
    parameters: int
    # Of a network only:
    epochs: int
    best_epoch: int
    steps: int
    precision: str


@dataclass(frozen=True, eq=False, kw_only=True)
class FitJob:
    """One model on one fold with one seed."""

    name: str
    config: ClassConfig
    is_main: bool = False
    is_low_cost: bool = False
    fold: Fold
    seed: int | None  # None for a model without randomness
    run: Path
    is_categorical_by_column: dict[str, bool] = field(default_factory=dict)  # see `Dataset`
    # In a run that continues another: the same job's result there, and that run's max_epochs.
    parent_result: JobResult | None = None
    parent_epochs: int = 0
    data_changes: dict[str, Any] = field(default_factory=dict)  # a trial's `data` overrides

    @property
    def full_name(self) -> str:
        """The model, fold and seed, such as `tft/fold0_seed1`."""
        return f"{self.name}/{self.fold.name}" + ("" if self.seed is None else f"_seed{self.seed}")

    @property
    def directory(self) -> Path:
        """The directory of the job's result, checkpoint and events."""
        return self.run / "fits" / self.full_name

    @property
    def is_done(self) -> bool:
        """Whether the result has been saved."""
        return (self.directory / RESULT).exists()

    @property
    def is_final(self) -> bool:
        """Whether the job trains on all data, with no test period."""
        return self.fold.index is None

    @property
    def seed_keys(self) -> tuple[int, int]:
        """The seed and the fold number, from which all random state derives."""
        return self.seed or 0, 0 if self.fold.index is None else self.fold.index + 1

    @property
    def data_key(self) -> tuple[object, ...]:
        """A key that is equal for jobs that can share their windows."""
        return self.fold.name, *self.data_changes.items()

    def apply_data_changes(self, panel: Panel) -> Panel:
        """Return `panel` with `data_changes` applied to its spec."""
        if not self.data_changes:
            return panel
        return replace(panel, spec=replace(panel.spec, **self.data_changes))

    def load_result(self) -> JobResult:
        """Load the result of a job that is done."""
        return cast(JobResult, load_tensors(self.directory / RESULT))

    def load_checkpoint(self) -> dict[str, Any]:
        """Load the checkpoint of interrupted training, or return an empty dict."""
        path = self.directory / CHECKPOINT
        return load_tensors(path) if path.exists() else {}


type Results = dict[FitJob, JobResult]


def read_results(jobs: list[FitJob]) -> Results:
    """Load the results of `jobs` without their weights, to save memory."""
    results = {job: job.load_result() | {"state": {}} for job in jobs}
    for job, result in results.items():
        if len(result.get("forecast", ())) != len(job.fold.test):
            raise UserError(
                f"The stored fit '{job.directory}' has other test origins, because an earlier "
                "release found other gaps in these timestamps. Start a new run with --fresh."
            )
    return results
