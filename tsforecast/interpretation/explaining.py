"""Explaining the main model over the test set, each origin by the model that forecast it."""

from typing import cast

import numpy as np
import pandas as pd

from tsforecast.data.windows.panel_windows import EncodedPanel
from tsforecast.errors import UserError
from tsforecast.evaluation.explanation import Explanation
from tsforecast.interpretation.fold_models import FoldModels
from tsforecast.interpretation.permutation import compute_permutation_errors, sample_origins
from tsforecast.interpretation.tft_weights import GROUPS, Weights, compute_tft_weights
from tsforecast.models import TFT

_DEFAULT_IMPORTANCE_ORIGINS = 5000
# The budget of `fit`'s report: window positions over all permutations, the minimum origins for
# importance, and the maximum origins for the TFT's weights.
_REPORT_POSITIONS, _MIN_REPORT_ORIGINS, _MAX_REPORT_WEIGHT_ORIGINS = 250_000, 200, 1500


def explain_subsample(models: FoldModels) -> Explanation:
    """Explain `models` on a sample, with one seed per fold, at low cost relative to training."""
    spec = models.panel.spec
    origin_budget = _REPORT_POSITIONS // ((spec.lookback + spec.horizon) * (len(spec.inputs) + 1))
    return explain(
        models, max(origin_budget, _MIN_REPORT_ORIGINS), _MAX_REPORT_WEIGHT_ORIGINS, max_seeds=1
    )


def explain(
    models: FoldModels,
    max_importance_origins: int | None = None,
    max_weight_origins: int | None = None,
    max_seeds: int | None = None,
) -> Explanation:
    """Compute feature importance and, for a TFT, selection weights and attention.

    Args:
        models: The main model of every fold.
        max_importance_origins: The maximum origins for permutation importance. By default 5,000.
        max_weight_origins: The maximum origins for the TFT's weights. By default all.
        max_seeds: The maximum seeds per fold. By default all.
    """
    max_importance_origins = (
        _DEFAULT_IMPORTANCE_ORIGINS if max_importance_origins is None else max_importance_origins
    )
    if max_importance_origins < 1:
        raise UserError(f"--origins is {max_importance_origins}. Choose 1 or more.")
    panel, folds = models.panel, models.folds
    total = sum(len(fold.test) for fold in folds)
    base_errors, errors, importance_origin_count = [], [], 0
    weights: list[tuple[int | None, bool, Weights]] = []
    for fold in folds:
        preprocessor, members = models.load_fold(fold, max_seeds)
        fraction = len(fold.test) / total
        origins = sample_origins(panel, fold.test, int(np.ceil(max_importance_origins * fraction)))
        ensemble = [member.model for member in members]
        base_error, by_input = compute_permutation_errors(
            ensemble, panel, preprocessor, models.quantiles, fold.test, origins
        )
        base_errors.append(base_error)
        errors.append(by_input)
        importance_origin_count += len(origins)

        is_trained = members[0].is_trained
        networks = [
            cast(TFT, m.model)
            for m in members
            if m.model.has_attention and m.is_trained == is_trained
        ]
        if networks:
            origins = sample_origins(
                panel, fold.test, int(np.ceil((max_weight_origins or total) * fraction))
            )
            data = EncodedPanel(panel, preprocessor, models.quantiles)
            weights.append((fold.index, is_trained, compute_tft_weights(networks, data, origins)))

    seeds = ", with one seed per fold" if len(ensemble) * len(folds) < len(models.fits) else ""
    is_network = ensemble[0].needs_trainer
    notes = [
        f"Importance is that of the whole model{', linear path and network together' * is_network}"
        f", on {_format_sample_size(importance_origin_count, total)} test origins{seeds}. "
        "It shows what the model used, not what causes the target. Inputs that can stand in for "
        "each other share the credit."
    ]
    if importance_origin_count < min(total, _DEFAULT_IMPORTANCE_ORIGINS):
        notes.append("So small a sample ranks the lesser inputs only roughly.")
    importance = _build_importance_table(np.array(base_errors), pd.DataFrame(errors), models)
    if not weights:
        return Explanation(importance, notes)
    return Explanation(
        importance, notes + _build_weight_notes(weights, total), *_build_weight_tables(weights)
    )


def _format_sample_size(count: int, total: int) -> str:
    return f"all {total:,}" if count == total else f"a sample of {count:,} of the {total:,}"


def _build_importance_table(
    base_errors: np.ndarray, errors: pd.DataFrame, models: FoldModels
) -> pd.DataFrame:
    spec = models.panel.spec
    roles = dict.fromkeys(spec.observed, "observed") | {spec.target: "target"}
    roles |= dict.fromkeys(spec.known, "known") | dict.fromkeys(spec.static, "static")
    by_fold = errors.div(base_errors, axis=0) - 1
    columns = {
        "role": errors.columns.map(roles),
        "error_increase": errors.sum() / base_errors.sum() - 1,
        "lowest_fold": by_fold.min(),
        "highest_fold": by_fold.max(),
    }
    table = pd.DataFrame(columns).rename_axis("input").reset_index()
    return table.sort_values(
        ["error_increase", "input"], ascending=[False, True], ignore_index=True
    )


def _build_weight_tables(weights: list[tuple[int | None, bool, Weights]]) -> list[pd.DataFrame]:
    """Build the selection, weights, attention and regime tables.

    The summaries exclude untrained networks.
    """
    included = [fold_weights for _, is_trained, fold_weights in weights if is_trained] or [
        fold_weights for *_, fold_weights in weights
    ]
    percentiles = {
        group: pd.concat([fold_weights.by_row[group] for fold_weights in included])
        .quantile([0.1, 0.5, 0.9])
        .T
        for group in GROUPS
        if len(included[0].by_row[group].columns)
    }
    selection = pd.concat(percentiles, names=["group", "input"]).set_axis(
        ["p10", "p50", "p90"], axis=1
    )

    mean = sum(fold_weights.attention for fold_weights in included) / sum(
        len(fold_weights.by_origin) for fold_weights in included
    )
    horizon, positions = np.shape(mean)
    step, position = np.indices((horizon, positions)).reshape(2, -1)
    attention = pd.DataFrame(
        {"step": step + 1, "lag": positions - horizon - 1 - position, "attention": np.ravel(mean)}
    )

    by_origin = pd.concat(
        [
            fold_weights.by_origin.assign(fold=fold, is_trained=is_trained)
            for fold, is_trained, fold_weights in weights
        ],
        ignore_index=True,
    )
    keys = by_origin[["fold", "is_trained", "series", "origin"]]
    return [
        selection.reset_index(),
        keys.join(by_origin.filter(like=":")),
        attention[attention["lag"] >= -attention["step"]].reset_index(drop=True),
        keys.join(by_origin["distance"]),
    ]


def _build_weight_notes(weights: list[tuple[int | None, bool, Weights]], total: int) -> list[str]:
    untrained_count = sum(not is_trained for _, is_trained, _ in weights)
    if untrained_count == len(weights):
        return [
            "Selection weights and attention are those of the network alone. Training improved it "
            "in no fold, so it adds nothing to its starting point, and they mean nothing."
        ]
    count = sum(len(fold_weights.by_origin) for *_, fold_weights in weights)
    notes = [
        "Selection weights and attention are those of the network alone, which models what the "
        "linear path leaves over: an input that the path already uses may get little weight. They "
        f"rest on {_format_sample_size(count, total)} test origins."
    ]
    if untrained_count:
        notes.append(
            f"In {untrained_count} of {len(weights)} folds training never clearly improved the "
            "network, so their weights are random, and are left out of the summaries."
        )
    return notes
