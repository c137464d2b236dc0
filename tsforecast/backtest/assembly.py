"""The jobs' forecasts as one table, with ensembles, blend, calibration and scoring context."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tsforecast.data.folds import Fold
from tsforecast.data.panel import Panel
from tsforecast.evaluation.blend import BLEND, blend_weights, mix
from tsforecast.evaluation.calibration import Schedule, calibrate_online
from tsforecast.evaluation.scores import Evaluation
from tsforecast.models.forecast_table import build_forecast_rows, build_key_rows, compute_fold_floor
from tsforecast.training.job import Results

_MAX_LABELS_PER_CHUNK = 2**21


@dataclass(frozen=True, eq=False)
class AssembledForecasts:
    """The forecast table, and the calibration and blend state after the last outcome."""

    forecasts: pd.DataFrame
    log_scale_factors: dict[str, np.ndarray]  # per model: [series, horizon, quantiles]
    blend_weights: dict[str, np.ndarray]  # per member: [horizon]


def assemble_forecasts(
    results: Results,
    folds: list[Fold],
    panel: Panel,
    quantiles: list[float],
    evaluation: Evaluation,
) -> AssembledForecasts:
    """Build the forecast table, adding the seed ensembles, the blend and calibration.

    Args:
        results: The result of each job.
        folds: The walk-forward folds.
        panel: The data of all series.
        quantiles: The quantile levels.
        evaluation: Selects the blend's members and enables calibration.
    """
    origins = np.concatenate([fold.test for fold in folds])
    outcome_times = panel.times[panel.get_future_rows(origins)]
    schedule = Schedule(
        panel.series_index[origins], panel.times[origins], outcome_times, panel.labels(origins)
    )
    values, last_weights = _add_ensembles(results), {}
    if evaluation.blend:
        members = np.stack([values[name, None] for name in evaluation.blend])
        weights, final_weights = blend_weights(schedule, members[..., 0])
        values[BLEND, None] = mix(members, weights)
        last_weights = dict(zip(evaluation.blend, final_weights, strict=True))

    calibrated, log_scale_factors = {}, {}
    if evaluation.calibrate:
        raw = np.stack([model_values[..., 1:] for model_values in values.values()])
        adjusted, final_factors = calibrate_online(
            schedule, raw, quantiles, len(panel.series.categories)
        )
        floor = np.concatenate([compute_fold_floor(panel, fold.test) for fold in folds])
        calibrated = dict(zip(values, np.maximum(adjusted, floor, out=adjusted), strict=True))
        log_scale_factors = {
            name: factors
            for (name, seed), factors in zip(values, final_factors, strict=True)
            if seed is None
        }

    names = pd.CategoricalDtype(list(dict.fromkeys(name for name, _ in values)))
    fold_of_row = np.repeat(
        [fold.index for fold in folds], [len(fold.test) * panel.spec.horizon for fold in folds]
    )
    parts = []
    for (name, seed), model_values in values.items():
        rows = build_forecast_rows(
            panel, origins, model_values, quantiles, calibrated.get((name, seed))
        )
        rows.insert(0, "model", pd.Series(name, rows.index, names))
        rows.insert(1, "seed", pd.Series(seed, rows.index, "Int64"))
        rows.insert(2, "fold", fold_of_row)
        parts.append(rows)
    return AssembledForecasts(pd.concat(parts, ignore_index=True), log_scale_factors, last_weights)


def _add_ensembles(results: Results) -> dict[tuple[str, int | None], np.ndarray]:
    """Return [origins of all folds, horizon, 1 + quantiles] by model and seed (None: the mean)."""
    by_fold: dict[str, dict[int | None, list[np.ndarray]]] = {}
    for job, result in results.items():
        forecast = result["forecast"].numpy()
        by_fold.setdefault(job.name, {}).setdefault(job.seed, []).append(forecast)
    values: dict[tuple[str, int | None], np.ndarray] = {}
    for name, seeds in by_fold.items():
        values |= {(name, seed): np.concatenate(folds) for seed, folds in seeds.items()}
        values[name, None] = np.mean([values[name, seed] for seed in seeds], axis=0)
    return values


def build_context_rows(panel: Panel, folds: list[Fold]) -> pd.DataFrame:
    """Build the reference columns for scoring `folds` of `panel`, in each model's row order."""
    last = panel.filled(panel.spec.target).to_numpy(float)
    return pd.concat([_build_fold_context(panel, fold, last) for fold in folds], ignore_index=True)


def _build_fold_context(panel: Panel, fold: Fold, last: np.ndarray) -> pd.DataFrame:
    test, history = fold.test, fold.history
    horizon, series = panel.spec.horizon, panel.series_index[test]
    terms = np.arange(1, horizon + 1) if panel.spec.aggregate == "sum" else np.ones(horizon)
    unchanged = last[test, None] * terms

    # Per series and step in training: the target count, their sum, and the number of increases.
    totals = np.zeros((3, len(panel.series.categories), horizon))
    for origins in np.array_split(history, 1 + len(history) * horizon // _MAX_LABELS_PER_CHUNK):
        labels = panel.labels(origins)
        start = 0 if panel.target_kind == "return" else last[origins, None] * terms
        present, first_indices = np.unique(panel.series_index[origins], return_index=True)
        parts = np.stack([~np.isnan(labels), np.nan_to_num(labels), labels > start])
        totals[:, present] += np.add.reduceat(parts, first_indices, axis=1)
    counts, sums, increases = totals[:, series]
    is_new = counts == 0
    all_counts, _, all_increases = totals.sum(axis=1)

    changes = np.abs(panel.target[history + 1] - panel.target[history])
    naive_error = pd.Series(changes).groupby(panel.series_index[history]).mean()
    context = build_key_rows(panel, test).assign(
        last=unchanged.ravel(),
        naive_error=naive_error.reindex(series).to_numpy().repeat(horizon),
        training_mean=np.where(is_new, unchanged, sums / counts.clip(1)).ravel(),
        usually_up=np.where(is_new, 2 * all_increases > all_counts, 2 * increases > counts).ravel(),
    )
    if panel.returns is not None:
        context["next_return"] = panel.returns[test + 1].repeat(horizon)
    return context
