"""The hyperparameter search: a small backtest for each trial, before the test period.

Trials are sampled in rounds by a seeded sampler, so a search is resumed by replaying it over the
saved jobs, and its result does not depend on which worker finishes first.
"""

import hashlib
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, override

import numpy as np
import pandas as pd
import yaml

from tsforecast.backtest.preparation import BacktestPlan, plan_backtest
from tsforecast.config.components import build_model
from tsforecast.config.run_config import RunConfig
from tsforecast.config.search_space import DATA_KEYS, Search
from tsforecast.data.folds import Fold, plan_folds
from tsforecast.data.io.reading import Source
from tsforecast.data.timeindex.parsing import format_time
from tsforecast.errors import UserError
from tsforecast.evaluation.metrics import compute_row_metrics
from tsforecast.execution.ranks import join_ranks
from tsforecast.execution.scheduling import Scheduler
from tsforecast.models.forecast_table import build_forecast_rows
from tsforecast.observer import Observer, SilentObserver
from tsforecast.storage.identity import build_run_identity, find_differences
from tsforecast.storage.run_directory import RECORD, open_run
from tsforecast.training.job import FitJob
from tsforecast.training.strategy import Rank
from tsforecast.tuning.proposals import TrialSampler
from tsforecast.utils.files import write_table, write_text

TRIALS = "trials.csv"


@dataclass(frozen=True, eq=False)
class Tuned:
    """A finished search."""

    config: Path  # the config file to pass to `fit`
    best: dict[str, Any]  # the searched settings, as that config has them
    trials: pd.DataFrame
    path: Path


@dataclass(eq=False)
class _Trial:
    number: int
    parameters: dict[str, Any]
    jobs: list[list[FitJob]] = field(default_factory=list)  # by fold, then seed
    losses: list[float] = field(default_factory=list)  # the mean up to each fold
    loss_sum: float = 0.0
    row_count: int = 0
    state: str = "complete"
    error: Exception | None = None


def run_search(
    settings: RunConfig,
    observer: Observer,
    source: Source | None = None,
    output: Path | None = None,
) -> Tuned:
    """Run or resume a search, and write the best settings as a config.

    Args:
        settings: The run's config.
        observer: Receives messages and progress events.
        source: A table or file that replaces `data.path`.
        output: The config file to write. By default one in the search's directory.
    """
    search, model = settings.tune, settings.model
    space = search.resolve_space(build_model(model), model.get("init_args", {}))
    sampler = TrialSampler(space, settings.seeds[0])
    with join_ranks(settings) as rank:
        test_start, end = _find_time_limits(settings, source)
        observer.log_info(
            f"The test period starts at {test_start}. The search sees rows up to {end}."
        )
        trial_settings = _build_trial_settings(settings, search, end)
        plan = plan_backtest(trial_settings, _WarningsOnlyObserver(observer), source)
        identity = build_run_identity(trial_settings, plan.fingerprint) | {
            "tune.space": space,
            "tune.round_size": search.round_size,
            "trainer.precision": settings.precision,
        }
        with open_run(_assign_run_directory(trial_settings, settings, identity), identity) as run:
            saved_count = len(list(run.path.glob("fits/*/*/result.pt")))
            observer.log_info(
                f"Search: {run.path}" + (f" (reusing {saved_count} fits)." if saved_count else ".")
            )
            trials = _TrialRunner(plan, trial_settings, run.path, observer, rank).run(
                search, sampler
            )
            table = _build_trial_table(trials, settings.evaluation.metric)
            write_table(run.path / TRIALS, [table])
            best = _select_best_trial(trials, settings.evaluation.metric, observer)
            config = output or run.path / f"{_get_config_name(settings)}_tuned.yaml"
            text = _format_tuned_config(settings, best.parameters, test_start)
            if config.exists() and config.read_text(encoding="utf-8") != text:
                observer.log_warning(f"Replacing {config}.")
            write_text(config, text)
    return Tuned(config, best.parameters, table, run.path)


class _TrialRunner:
    """Runs a round's trials fold by fold, and prunes those above the median loss after each."""

    def __init__(
        self,
        plan: BacktestPlan,
        settings: RunConfig,
        directory: Path,
        observer: Observer,
        rank: Rank | None,
    ) -> None:
        self.rank = rank
        self.plan, self.settings, self.directory, self.observer = (
            plan,
            settings,
            directory,
            observer,
        )
        self.trials: list[_Trial] = []

    def run(self, search: Search, sampler: TrialSampler) -> list[_Trial]:
        for first in range(0, search.trials, search.round_size):
            numbers = range(first, min(first + search.round_size, search.trials))
            configured = self._get_config_parameters(sampler.space)
            round_trials = [_Trial(n, sampler.ask(n) if n else configured) for n in numbers]
            self.trials += round_trials
            for trial in round_trials:
                try:
                    trial.jobs = self._plan_jobs(trial.parameters)
                except UserError as error:
                    trial.state, trial.error = "failed", error
            for fold in range(search.folds):
                self._run_fold([trial for trial in round_trials if trial.state == "complete"], fold)
                if fold < search.folds - 1:
                    self._prune_trials(round_trials, fold)
            for trial in round_trials:
                if trial.number:
                    sampler.tell(trial.number, trial.state, trial.losses)
                self.observer.log_info(
                    _describe_trial(trial, search.trials, self.settings.evaluation.metric)
                )
        return self.trials

    def _get_config_parameters(self, space: dict[str, Any]) -> dict[str, Any]:
        configured = self.settings.model.get("init_args", {})
        configured = configured | {
            key: getattr(self.settings.data, key.removeprefix("data.")) for key in DATA_KEYS
        }
        return {key: configured[key] for key in space}

    def _plan_jobs(self, parameters: dict[str, Any]) -> list[list[FitJob]]:
        config, data_changes = _apply_parameters(self.settings.model, parameters)
        model = build_model(config)
        panel, folds = self.plan.panel, self.plan.folds
        if data_changes:
            panel = replace(panel, spec=replace(panel.spec, **data_changes))
            folds = plan_folds(panel, self.settings.walk_forward)
        model.check(self.plan.preprocessor.layout(panel, self.settings.quantiles))
        # The name includes a hash of the parameters, so that no other trial's job is reused.
        name = f"{model.name}_{_compute_hash(parameters)}"
        seeds: list[Any] = self.settings.seeds if model.is_stochastic else [None]

        def create_job(fold: Fold, seed: int | None) -> FitJob:
            return FitJob(
                name=name,
                config=config,
                is_low_cost=model.is_low_cost,
                fold=fold,
                seed=seed,
                run=self.directory,
                is_categorical_by_column=self.plan.is_categorical_by_column,
                data_changes=data_changes,
            )

        return [[create_job(fold, seed) for seed in seeds] for fold in folds[:-1]]

    def _run_fold(self, trials: list[_Trial], fold: int) -> None:
        # A small space proposes the same settings twice.
        jobs = list({job.full_name: job for trial in trials for job in trial.jobs[fold]}.values())
        self.observer.on_jobs_planned(sum(not (job.is_done or job.is_low_cost) for job in jobs))
        with Scheduler(jobs, self.plan.panel, self.settings, self.observer, self.rank) as scheduler:
            failures = scheduler.try_jobs(jobs)
        errors = {job.name: error for job, error in failures.items()}
        for error in errors.values():
            if not isinstance(error, UserError):  # a bug or a full disk, not a poor setting
                raise error
        for trial in trials:
            if trial.jobs[fold][0].name in errors:
                trial.state, trial.error = "failed", errors[trial.jobs[fold][0].name]
                continue
            losses = self._compute_row_losses(trial.jobs[fold])
            trial.loss_sum += float(losses.sum())
            trial.row_count += int(losses.count())
            trial.losses.append(trial.loss_sum / max(1, trial.row_count))

    def _compute_row_losses(self, jobs: list[FitJob]) -> pd.Series:
        """Return the seed ensemble's loss per row, in the metric that decides the verdict."""
        panel, evaluation = self.plan.panel, self.settings.evaluation
        values = np.mean([job.load_result()["forecast"].numpy() for job in jobs], axis=0)
        table = build_forecast_rows(panel, jobs[0].fold.test, values, self.settings.quantiles)
        if evaluation.steps:
            table = table[table["step"].isin(evaluation.steps)]
        return compute_row_metrics(table, panel.target_kind)[evaluation.metric]

    def _prune_trials(self, round_trials: list[_Trial], fold: int) -> None:
        fold_losses = [trial.losses[fold] for trial in self.trials if len(trial.losses) > fold]
        for trial in round_trials:
            # Trial 0 has the config's values, and is never pruned because it is the baseline.
            is_running = trial.number > 0 and trial.state == "complete"
            if is_running and trial.losses[fold] > np.median(fold_losses):
                trial.state = "pruned"


class _WarningsOnlyObserver(SilentObserver):
    def __init__(self, observer: Observer) -> None:
        self.observer = observer

    @override
    def log_warning(self, text: str) -> None:
        if "data.end" not in text:  # the search set it, and has logged that
            self.observer.log_warning(text)


def _find_time_limits(settings: RunConfig, source: Source | None) -> tuple[str, str]:
    """Return the first test origin, and the last timestamp that the search may use."""
    plan = plan_backtest(settings, SilentObserver(), source)
    panel = plan.panel
    start = panel.times[plan.folds[0].test].min()
    earlier = np.unique(panel.times[panel.is_historical & (panel.times < start)])
    return format_time(start), format_time(earlier[-max(1, settings.walk_forward.gap)])


def _build_trial_settings(settings: RunConfig, search: Search, end: str) -> RunConfig:
    return replace(
        settings,
        baselines=[],
        seeds=settings.seeds[: search.seeds],
        data=replace(settings.data, end=end),
        walk_forward=replace(settings.walk_forward, folds=search.folds, test_start=None),
    )


def _assign_run_directory(
    trial_settings: RunConfig, settings: RunConfig, identity: dict[str, Any]
) -> RunConfig:
    root = Path(settings.trainer["default_root_dir"] or ".") / "lightning_logs"
    default = root / _get_config_name(settings) / f"tune_{_compute_hash(identity)}"
    # An earlier release's search has another digest if config keys were added since.
    for record in [] if default.exists() else sorted(default.parent.glob(f"tune_*/{RECORD}")):
        if not find_differences(
            json.loads(record.read_bytes())["identity"], identity, trial_settings
        ):
            default = record.parent
    return replace(trial_settings, run_dir=settings.run_dir or str(default))


def _get_config_name(settings: RunConfig) -> str:
    return settings.config_files[0].stem if settings.config_files else "default"


def _compute_hash(values: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:8]


def _apply_parameters(
    model: dict[str, Any], parameters: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the model config with `parameters` applied, and the `data` overrides."""
    arguments = {key: value for key, value in parameters.items() if key not in DATA_KEYS}
    data = {key.removeprefix("data."): parameters[key] for key in DATA_KEYS if key in parameters}
    return model | {"init_args": model.get("init_args", {}) | arguments}, data


def _select_best_trial(trials: list[_Trial], metric: str, observer: Observer) -> _Trial:
    complete = [trial for trial in trials if trial.state == "complete"]
    if not complete:
        raise UserError(f"No trial finished. The config's own settings failed: {trials[0].error}")
    best, baseline = min(complete, key=lambda trial: trial.losses[-1]), trials[0]
    if best is baseline:
        observer.log_info("No trial beat the config's own settings, so the new config keeps them.")
    else:
        baseline_text = f"{baseline.losses[-1]:.5g}" if baseline in complete else "a failure"
        observer.log_info(
            f"Best: trial {best.number + 1}, with {metric} {best.losses[-1]:.5g} against "
            f"{baseline_text} for the config's own settings. "
            "Selection makes this optimistic; `fit` tests it."
        )
    return best


def _describe_trial(trial: _Trial, count: int, metric: str) -> str:
    parameters = ", ".join(f"{key} {value}" for key, value in trial.parameters.items())
    if trial.state == "failed":
        return f"Trial {trial.number + 1}/{count} failed ({parameters}): {trial.error}"
    outcome = f"{metric} {trial.losses[-1]:.5g}"
    if trial.state == "pruned":
        outcome = f"pruned after {len(trial.losses)} fold(s)"
    return f"Trial {trial.number + 1}/{count}: {outcome} ({parameters})"


def _build_trial_table(trials: list[_Trial], metric: str) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "trial": trial.number + 1,
            "state": trial.state,
            metric: trial.losses[-1] if trial.state == "complete" else np.nan,
            "folds": len(trial.losses),
            **trial.parameters,
            "fits": trial.jobs[0][0].name if trial.jobs else None,
        }
        for trial in trials
    )


def _format_tuned_config(settings: RunConfig, parameters: dict[str, Any], test_start: str) -> str:
    values = yaml.safe_load(settings.to_yaml())
    values["model"], data_changes = _apply_parameters(values["model"], parameters)
    values["data"] |= data_changes
    values["walk_forward"]["test_start"] = test_start
    values["trainer"] = settings.trainer_overrides
    return (
        f"# Tuned: {', '.join(parameters)}.\n"
        "# The search saw the rows before walk_forward.test_start, so never move that earlier.\n"
    ) + yaml.safe_dump(values, sort_keys=False, allow_unicode=True)
