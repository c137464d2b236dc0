"""One leaderboard over several runs and forecast tables, on the rows that they share."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import override

import numpy as np
import pandas as pd

from tsforecast.data.io.reading import read_content
from tsforecast.errors import UserError, format_list
from tsforecast.evaluation.backtest import KEYS, Backtest
from tsforecast.evaluation.findings import format_origin
from tsforecast.evaluation.metrics import METRIC_OF_LOSS, LossName, quantile_levels
from tsforecast.evaluation.saved_run import SavedRun
from tsforecast.evaluation.scores import Evaluation, Scorecard
from tsforecast.evaluation.suspicion import Suspicion
from tsforecast.evaluation.verdict import describe_suspicions
from tsforecast.report.foreign_tables import standardize_table
from tsforecast.target_kinds import TargetKind

_OUTCOME_TOLERANCE = 1e-3  # of the outcomes' spread, which allows for a table that was rounded


@dataclass(eq=False)
class ForecastSet:
    """One run or table to compare. Its frames are indexed by KEYS."""

    name: str
    rows: pd.DataFrame  # `actual`, and a run's context
    values: dict[tuple[str, int | None], pd.DataFrame]
    run: SavedRun | None = None

    @override
    def __str__(self) -> str:
        return f"'{self.name}'" + (f" ({self.run.metadata.label})" if self.run else "")


def compare(
    sources: Sequence[Path | pd.DataFrame],
    log_info: Callable[[str], None],
    loss: LossName | None = None,
    steps: list[int] | None = None,
) -> pd.DataFrame:
    """Return scores with a `rank` per step. Each model's verdict is against the best other.

    Args:
        sources: Run directories, forecast files or data frames.
        log_info: Called with each message.
        loss: The loss to rank by. By default the runs' common loss, or else squared error.
        steps: The steps to score. By default all common ones.
    """
    if not sources:
        raise UserError("Name the runs or forecast tables to compare.")
    forecast_sets = [
        _read_source(*named, log_info)
        for named in zip(sources, _make_short_names(sources), strict=True)
    ]
    shared = _find_shared_rows(forecast_sets)
    rows = _merge_outcomes(forecast_sets, shared)
    _log_shared_rows(forecast_sets, shared, log_info)
    runs = [forecast_set.run.metadata for forecast_set in forecast_sets if forecast_set.run]
    kind: TargetKind | None = next((metadata.kind for metadata in runs if metadata.kind), None)
    overlap = max((metadata.overlap for metadata in runs), default=1)
    values, names = _merge_models(forecast_sets, shared, log_info)
    backtest, suspicions = (
        Backtest(rows, values, kind, overlap),
        _map_suspicions(forecast_sets, names),
    )
    for sentence in describe_suspicions(suspicions):
        log_info(sentence)

    losses = {metadata.evaluation.loss for metadata in runs}
    loss = loss or (losses.pop() if len(losses) == 1 else "squared")
    if loss not in METRIC_OF_LOSS:
        raise UserError(f"The loss is '{loss}'. Choose from {format_list(METRIC_OF_LOSS)}.")
    if loss == "pinball" and len(quantile_levels(backtest.table(backtest.models[0]))) < 2:
        raise UserError("Pinball loss needs two quantiles that all models have. Choose another.")
    if steps and not set(steps) <= set(backtest.steps):
        raise UserError(
            f"Got steps={steps}. Choose steps that all have in common: "
            f"{format_list(backtest.steps, 12)}."
        )
    settings = Evaluation(loss, steps)
    settings.check(max(backtest.steps), kind)

    scores = Scorecard(backtest, backtest.models, settings, suspicions).scores
    ranks = scores.groupby("step")[settings.metric].rank(method="min")
    scores.insert(0, "rank", ranks.astype("Int64"))
    return scores.sort_values(["step", "rank"], ignore_index=True)


def _make_short_names(sources: Sequence[Path | pd.DataFrame]) -> list[str]:
    """A file's stem, or a run's config and version; numbered if two are the same."""
    names = []
    for source in sources:
        if isinstance(source, pd.DataFrame):
            names.append("table")
        elif source.resolve().name.startswith("version_"):
            names.append("/".join(source.resolve().parts[-2:]))
        else:
            names.append(source.resolve().name if source.is_dir() else source.stem)
    return [f"{n}_{i + 1}" if names.count(n) > 1 else n for i, n in enumerate(names)]


def _read_source(
    source: Path | pd.DataFrame, name: str, log_info: Callable[[str], None]
) -> ForecastSet:
    if isinstance(source, Path) and source.is_dir():
        run = SavedRun.load(source)
        rows = run.backtest.rows.astype({"series": str}).set_index(KEYS)
        values = {key: frame.set_axis(rows.index) for key, frame in run.backtest.values.items()}
        return ForecastSet(name, rows, values, run)
    if isinstance(source, Path) and not source.is_file():
        raise UserError(f"There is no run directory or table '{source}'. Check the path.")
    content = read_content(source)
    for finding in content.findings:
        log_info(f"In '{name}': {finding}")
    table = standardize_table(content.cells, name)
    if (is_repeat := table.duplicated(["model", "seed", *KEYS])).any():
        row = table[is_repeat].iloc[0]
        raise UserError(
            f"'{name}' repeats step {row['step']} from {format_origin(row['origin'])}. Keep one "
            "row per model, series, origin and step."
        )
    table = table.set_index(KEYS)
    values = {}
    for model, frame in table.groupby("model", sort=False):
        columns = frame.filter(regex=r"^mean$|q0\.").dropna(axis=1, how="all")
        if "mean" not in columns:
            raise UserError(f"'{name}' has no forecast by {model}. Take that model out.")
        for seed, part in columns.groupby(frame["seed"].to_numpy(), dropna=False):
            values[model, None if pd.isna(seed) else int(seed)] = part.dropna()
        if (model, None) not in values:  # only seeds: their average is scored
            values[model, None] = columns.groupby(level=KEYS).mean().dropna()
    return ForecastSet(name, table.filter(["time", "actual"]).groupby(level=KEYS).first(), values)


def _find_shared_rows(forecast_sets: list[ForecastSet]) -> pd.MultiIndex:
    names = [forecast_set.rows.index.unique("series") for forecast_set in forecast_sets]
    if all(
        len(series_names) == 1 for series_names in names
    ):  # one series each, whatever it is called
        for forecast_set, series_names in zip(forecast_sets, names, strict=True):
            renamed = {series_names[0]: "series"}
            forecast_set.rows = forecast_set.rows.rename(renamed, level="series")
            forecast_set.values = {
                k: v.rename(renamed, level="series") for k, v in forecast_set.values.items()
            }

    outcomes = pd.concat([forecast_set.rows["actual"].dropna() for forecast_set in forecast_sets])
    if outcomes.empty:
        raise UserError("No table holds the outcomes. Add a column named actual, or add a run.")
    shared = outcomes.index.unique()
    for forecast_set in forecast_sets:
        for values in forecast_set.values.values():
            if not values.index.equals(shared):
                shared = shared[shared.isin(values.index)]
    if shared.empty:
        spans = (_describe_rows(forecast_set) for forecast_set in forecast_sets)
        raise UserError(
            f"No series, origin and step is common to all: {format_list(spans)}. Test them on the "
            "same period. An origin is the time of the last row that a forecast saw."
        )
    return shared.sort_values()


def _log_shared_rows(
    forecast_sets: list[ForecastSet], shared: pd.MultiIndex, log_info: Callable[[str], None]
) -> None:
    origins = shared.unique("origin")
    log_info(
        f"Compared on {len(shared):,} rows from {len(origins):,} common origin(s), "
        f"{format_origin(origins.min())} to {format_origin(origins.max())}."
    )
    for forecast_set in forecast_sets:
        if dropped_count := len(forecast_set.rows) - len(shared):
            log_info(
                f"Left out {dropped_count:,} rows of '{forecast_set.name}' that are not common to "
                "all."
            )


def _describe_rows(forecast_set: ForecastSet) -> str:
    origins, series = (forecast_set.rows.index.unique(level) for level in ("origin", "series"))
    span = f"{format_origin(origins.min())} to {format_origin(origins.max())}"
    return f"'{forecast_set.name}' has {format_list(series, 2)} from {span}"


def _merge_outcomes(forecast_sets: list[ForecastSet], shared: pd.MultiIndex) -> pd.DataFrame:
    """Return the first run's rows, after validating that all sources have the same outcomes.

    Column names alone cannot identify a target.
    """
    first, *others = sorted(forecast_sets, key=lambda forecast_set: forecast_set.run is None)
    rows = first.rows.reindex(shared)
    for other in others:
        _validate_times(first, other, shared)
        actual = other.rows["actual"].reindex(shared)
        rows["actual"] = rows["actual"].fillna(actual)
        spread = rows["actual"].groupby(level="series").transform("std").fillna(0)
        tolerance = _OUTCOME_TOLERANCE * spread + 1e-5 * rows["actual"].abs()
        if (differs := (actual - rows["actual"]).abs() > tolerance).any():
            row = differs.idxmax()
            raise UserError(
                f"{first} and {other} have different targets: step {row[2]} from "
                f"{format_origin(row[1])} came out as {rows['actual'][row]:.6g} in one and "
                f"{actual[row]:.6g} in the other. Compare forecasts of one target on the same data."
            )
    if first.run is None or rows["last"].hasnans:
        rows = rows[["actual"]]
    return rows.assign(fold=0).reset_index()


def _validate_times(first: ForecastSet, other: ForecastSet, shared: pd.MultiIndex) -> None:
    if "time" not in first.rows or "time" not in other.rows:
        return
    first_times, other_times = (
        forecast_set.rows["time"].reindex(shared) for forecast_set in (first, other)
    )
    if (differs := first_times.notna() & other_times.notna() & (first_times != other_times)).any():
        row = differs.idxmax()
        raise UserError(
            f"{first} and {other} have different targets: step {row[2]} from "
            f"{format_origin(row[1])} is {format_origin(first_times[row])} in one and "
            f"{format_origin(other_times[row])} in the other. An origin is the time of the last "
            "row that a forecast saw, and step 1 the row after it."
        )


def _merge_models(
    forecast_sets: list[ForecastSet], shared: pd.MultiIndex, log_info: Callable[[str], None]
) -> tuple[dict[tuple[str, int | None], pd.DataFrame], dict[tuple[ForecastSet, str], str]]:
    """The forecasts, and the leaderboard name of each source's models.

    A baseline that several runs share enters once; other duplicate names get a source suffix.
    """
    frames = [frame for forecast_set in forecast_sets for frame in forecast_set.values.values()]
    columns = [name for name in frames[0] if all(name in frame for frame in frames)]
    if missing := sorted({n for frame in frames for n in frame if n[0] == "q"} - set(columns)):
        log_info(f"Not scored, as some models lack them: {format_list(missing, 12)}.")

    def align_rows(values: pd.DataFrame) -> pd.DataFrame:
        return values.reindex(shared)[columns].reset_index(drop=True)

    kept: dict[tuple[ForecastSet, str], pd.DataFrame] = {}
    first_sources: dict[
        tuple[ForecastSet, str], ForecastSet
    ] = {}  # the first source with the same forecasts
    for forecast_set in forecast_sets:
        for model in (model for model, seed in forecast_set.values if seed is None):
            frame = align_rows(forecast_set.values[model, None])
            duplicates = (
                first_source
                for (first_source, name), other in kept.items()
                if name == model and np.allclose(frame, other, rtol=1e-6, atol=0)
            )
            first_sources[forecast_set, model] = next(duplicates, forecast_set)
            kept.setdefault((first_sources[forecast_set, model], model), frame)
    name_counts = Counter(model for _, model in kept)
    names = {
        (forecast_set, model): model
        if name_counts[model] == 1
        else f"{model} ({first_source.name})"
        for (forecast_set, model), first_source in first_sources.items()
    }
    forecasts = {
        (names[forecast_set, model], seed): align_rows(values)
        for forecast_set, model in kept
        for (name, seed), values in forecast_set.values.items()
        if name == model
    }
    return forecasts, names


def _map_suspicions(
    forecast_sets: list[ForecastSet], names: dict[tuple[ForecastSet, str], str]
) -> list[Suspicion]:
    """The runs' suspicions, with their models under the leaderboard's `names`."""
    return [
        replace(suspicion, models=[names[forecast_set, model] for model in suspicion.models])
        for forecast_set in forecast_sets
        if forecast_set.run
        for suspicion in forecast_set.run.metadata.suspicions
    ]
