"""The backtest: a job per model, fold and seed, then the verdict, final model and report."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from tsforecast.backtest import messages
from tsforecast.backtest.assembly import AssembledForecasts, assemble_forecasts, build_context_rows
from tsforecast.backtest.metadata import RecordingObserver, describe_costs, describe_folds
from tsforecast.backtest.preparation import BacktestPlan, add_extra_columns, plan_backtest
from tsforecast.backtest.suspicions import collect_suspicions
from tsforecast.config.components import find_class_paths
from tsforecast.config.run_config import RunConfig
from tsforecast.data.io.reading import Source
from tsforecast.data.training_profile import is_non_negative
from tsforecast.evaluation.backtest import Backtest
from tsforecast.evaluation.blend import BLEND, validate_blend_members
from tsforecast.evaluation.saved_run import (
    CONTEXT,
    EXPLANATION,
    FORECASTS,
    METADATA,
    REPORT,
    SCORES,
    RunMetadata,
    SavedRun,
)
from tsforecast.execution.ranks import join_ranks
from tsforecast.execution.resources import limit_threads
from tsforecast.execution.scheduling import Scheduler
from tsforecast.inference.stored_model import StoredModel
from tsforecast.interpretation.explaining import explain_subsample
from tsforecast.interpretation.fold_models import FOLD_DATA, FoldModels
from tsforecast.observer import Observer
from tsforecast.report.figures import plot_forecasts
from tsforecast.report.forecast_plot import attach_plot
from tsforecast.report.page import write_report
from tsforecast.storage.code_hash import compute_code_hash
from tsforecast.storage.continuation import ParentRun
from tsforecast.storage.identity import build_run_identity
from tsforecast.storage.run_directory import MODEL, RunDirectory, open_run
from tsforecast.storage.tensor_files import load_tensors
from tsforecast.training.job import RESULT, FitJob, JobResult, Results, read_results
from tsforecast.training.strategy import Rank
from tsforecast.utils.files import write_table


@dataclass(frozen=True, eq=False)
class Result:
    """A finished run.

    Attributes:
        details: The tables of the run's `details` directory: `by_fold`, `by_series`, and where they
            apply `by_seed`, `trading` and `value_at_risk`.
        findings: The main model's diagnostics, as text.
        code_paths: The models and features of the config, which need no `allow` with this result.
    """

    path: Path
    verdict: str
    scores: pd.DataFrame
    forecasts: pd.DataFrame
    details: dict[str, pd.DataFrame]
    findings: list[str]
    code_paths: list[str]

    def __repr__(self) -> str:
        return f"Result({str(self.path)!r}: {self.verdict.partition('. ')[0].rstrip('.')})"

    def plot(self) -> Figure:
        """Draw the main model's forecasts of the first series against the outcomes."""
        return self.forecasts.plot()


def run_backtest(settings: RunConfig, observer: Observer, source: Source | None = None) -> Result:
    """Validate the config and data, then compute the outputs that the run directory lacks.

    Args:
        settings: The run's config.
        observer: Receives messages and progress events.
        source: A table or file that replaces `data.path`.
    """
    with join_ranks(settings) as rank:
        return _run_backtest(settings, observer, source, rank)


def _run_backtest(
    settings: RunConfig, observer: Observer, source: Source | None, rank: Rank | None
) -> Result:
    recorder = RecordingObserver(observer)
    plan = plan_backtest(settings, recorder, source)
    panel, evaluation, main = plan.panel, settings.evaluation, next(iter(plan.configs))
    validate_blend_members(evaluation.blend, list(plan.configs))
    with open_run(settings, build_run_identity(settings, plan.fingerprint)) as run:
        jobs = _plan_jobs(plan, settings, run.path)
        if parent := run.parent:
            observer.log_info(f"Training continues from the weights of {parent.path}.")
            jobs = [_continue_job(job, plan, parent) for job in jobs]
        fold_jobs, final_jobs = (
            [job for job in jobs if job.is_final == flag] for flag in (False, True)
        )
        messages.log_run_start(run.path, jobs, observer)

        with Scheduler(jobs, panel, settings, observer, rank) as scheduler:
            scheduler.run_jobs(fold_jobs)
            results = read_results(fold_jobs)
            assembly = assemble_forecasts(
                results, plan.folds[:-1], panel, settings.quantiles, evaluation
            )
            saved = _score_run(run, plan, settings, assembly, results)
            findings = saved.findings  # computed while workers run the final fits
            messages.warn_about_training(fold_jobs, recorder)
            messages.warn_about_problems(fold_jobs, recorder)
            fold_models = FoldModels.of(panel, settings.quantiles, results)
            _write_explanation(run, fold_models, plan.unfitted[main].is_explained)
            scheduler.run_jobs(final_jobs)

        messages.warn_about_problems(final_jobs, recorder)
        if run.needs_output(MODEL):
            _build_stored_model(plan, final_jobs, settings, assembly).save(run.path / MODEL)
        saved.metadata.messages.extend(recorder.messages)
        saved.metadata.costs.extend(describe_costs(results | read_results(final_jobs)))
        _write_report_files(run, saved)
        run.finish(settings.precision)
    for finding in (finding for finding in findings if finding.is_warning):
        observer.log_warning(finding.text)
    observer.on_run_scored(saved, float(np.ptp(settings.quantiles)))
    verdict, texts = " ".join(saved.verdict), [finding.text for finding in findings]
    draw = partial(_plot_backtest, model=main, target=panel.spec.target)
    return Result(
        path=run.path,
        verdict=verdict,
        scores=saved.scorecard.scores,
        forecasts=attach_plot(assembly.forecasts, draw),
        details=saved.details,
        findings=texts,
        code_paths=settings.code_paths,
    )


def _plot_backtest(forecasts: pd.DataFrame, model: str, target: str) -> Figure:
    from matplotlib import pyplot  # selects a backend, which a command must not do

    rows = forecasts[(forecasts["model"] == model) & forecasts["seed"].isna()]
    return pyplot.figure(plot_forecasts(rows, target))


def _plan_jobs(plan: BacktestPlan, settings: RunConfig, run: Path) -> list[FitJob]:
    models, unfitted, folds = plan.configs, plan.unfitted, plan.folds
    main = next(iter(models))
    stored_names = [main, *(settings.evaluation.blend or [])]
    return [
        FitJob(
            name=name,
            config=config,
            is_main=name == main,
            is_low_cost=unfitted[name].is_low_cost,
            fold=fold,
            seed=seed,
            run=run,
            is_categorical_by_column=plan.is_categorical_by_column,
        )
        for fold in folds
        for name, config in models.items()
        if fold.index is not None or name in stored_names
        for seed in (settings.seeds if unfitted[name].is_stochastic else [None])
    ]


def _continue_job(job: FitJob, plan: BacktestPlan, parent: ParentRun) -> FitJob:
    if job.is_done or not plan.unfitted[job.name].needs_trainer:
        return job
    path = parent.get_result_path((job.directory / RESULT).relative_to(job.run))
    result = cast(JobResult, load_tensors(path))
    result.pop("forecast", None)
    return replace(job, parent_result=result, parent_epochs=parent.max_epochs)


def _score_run(
    run: RunDirectory,
    plan: BacktestPlan,
    settings: RunConfig,
    assembly: AssembledForecasts,
    results: Results,
) -> SavedRun:
    context = build_context_rows(plan.panel, plan.folds[:-1])
    kind = plan.panel.target_kind
    backtest = Backtest.from_table(assembly.forecasts, context, kind, plan.overlap)
    saved = SavedRun(run.path, _build_metadata(plan, settings, backtest, results), backtest)
    scores = saved.scorecard.scores
    tables = {FORECASTS: assembly.forecasts, SCORES: scores, CONTEXT: context}
    tables |= {f"details/{name}.csv": table for name, table in saved.details.items()}
    for name, table in tables.items():
        if run.needs_output(name) or (
            name == SCORES and saved.metadata.has_unsaved_caveats(run.path)
        ):
            write_table(run.path / name, [table])
    return saved


def _build_metadata(
    plan: BacktestPlan, settings: RunConfig, backtest: Backtest, results: Results
) -> RunMetadata:
    """Build the metadata. Messages and costs are added when all jobs are done."""
    panel, (main, *baselines) = plan.panel, plan.configs
    blend = settings.evaluation.blend or []
    return RunMetadata(
        main,
        baselines,
        panel.spec.label,
        panel.target_kind,
        plan.overlap,
        settings.evaluation,
        describe_folds(panel, plan.folds[:-1]),
        suspicions=collect_suspicions(plan, backtest, results, settings.quantiles, blend),
        untested_series=panel.series.categories.difference(
            backtest.rows["series"].unique()
        ).tolist(),
    )


def _build_stored_model(
    plan: BacktestPlan, jobs: list[FitJob], settings: RunConfig, assembly: AssembledForecasts
) -> StoredModel:
    main, panel = jobs[0].name, plan.panel
    states: dict[str, list[dict[str, torch.Tensor]]] = {}
    for job in jobs:
        states.setdefault(job.name, []).append(job.load_result()["state"])
    # `predict` must not require a column that only a baseline read.
    spec = add_extra_columns(settings.data, *(plan.unfitted[name] for name in states))
    is_categorical_by_column = {
        n: flag
        for n, flag in plan.is_categorical_by_column.items()
        if n in spec.columns or spec.features
    }
    log_scale_factors = {
        n: torch.tensor(factors)
        for n, factors in assembly.log_scale_factors.items()
        if n in (main, BLEND)
    }
    blend = {
        name: {
            "model": plan.configs[name],
            "states": states[name],
            "weights": torch.tensor(weights),
        }
        for name, weights in assembly.blend_weights.items()
    }
    code_paths = [
        *find_class_paths([plan.configs[name] for name in states]),
        *spec.features.values(),
    ]
    return StoredModel(
        name=main,
        config=plan.configs[main],
        states=states[main],
        quantiles=settings.quantiles,
        is_categorical_by_column=is_categorical_by_column,
        preprocessor=plan.preprocessor,
        panel=replace(panel, spec=spec),
        is_non_negative=is_non_negative(panel, panel.is_historical),
        tracked=panel.series.categories.tolist(),
        log_scale_factors=log_scale_factors,
        blend=blend,
        code={name: digest for name in code_paths if (digest := compute_code_hash(name))},
    )


def _write_explanation(run: RunDirectory, models: FoldModels, is_explained: bool) -> None:
    if run.needs_output(FOLD_DATA):
        models.save(run.path)
    if is_explained and run.needs_output(EXPLANATION):
        with limit_threads(1):  # more threads would contend with the workers
            explain_subsample(models).save(run.path / EXPLANATION)


def _write_report_files(run: RunDirectory, saved: SavedRun) -> None:
    # A run that an earlier release finished may claim a win that is now withheld.
    is_outdated = not run.needs_output(METADATA) and saved.metadata.has_unsaved_caveats(run.path)
    if is_outdated or run.needs_output(METADATA):
        saved.metadata.save(run.path)
    if is_outdated or run.needs_output(REPORT):
        write_report(saved)
