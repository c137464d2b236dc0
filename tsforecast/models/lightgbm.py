"""Boosted trees on lags and calendar features, pooled over a panel."""

import sys
from typing import Any, override

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tsforecast.data.preprocessing.preprocessor import InputSchema
from tsforecast.data.windows.panel_windows import Forecast, LabeledWindows, Windows
from tsforecast.models.base import Forecaster, compute_window_weights, validate_hyperparameter
from tsforecast.models.error_distribution import compute_series_offsets, select_series_rows
from tsforecast.models.summaries import aggregate_steps, build_level_weights, build_span_weights

_MAX_ELEMENTS = 2**25  # in the feature matrix; above this the windows are subsampled
_SINGLE_LAGS = 14
_VALIDATION_FRACTION = 0.15
_PATIENCE = 30
_MAX_OFFSET_ROWS = 200_000
_OFFSETS_KEY = "series_offsets"
# On macOS, LightGBM and torch load two OpenMP libraries, which can crash if both start threads.
_THREAD_OPTIONS: dict[str, Any] = {"num_threads": 1} if sys.platform == "darwin" else {}


class LightGBM(Forecaster):
    """One booster for the mean and one per quantile, each over all steps and series.

    Trees cannot extrapolate, so the target and its lags are taken relative to its recent level.
    The number of trees is chosen on the newest training rows, then refitted on all.

    Args:
        max_trees: The maximum number of trees per booster.
        learning_rate: The weight of each tree.
        num_leaves: The maximum number of leaves per tree.
        min_windows_per_leaf: The minimum windows in a leaf, each counted with all its steps.
        feature_fraction: The fraction of features that each tree may use.
    """

    def __init__(
        self,
        max_trees: int = 1000,
        learning_rate: float = 0.05,
        num_leaves: int = 15,
        min_windows_per_leaf: int = 20,
        feature_fraction: float = 0.5,
    ) -> None:
        validate_hyperparameter(
            min(max_trees, min_windows_per_leaf, num_leaves - 1) >= 1,
            self,
            "max_trees >= 1, min_windows_per_leaf >= 1 and num_leaves >= 2",
            max_trees=max_trees,
            min_windows_per_leaf=min_windows_per_leaf,
            num_leaves=num_leaves,
        )
        validate_hyperparameter(
            learning_rate > 0 and 0 < feature_fraction <= 1,
            self,
            "learning_rate > 0 and 0 < feature_fraction <= 1",
            learning_rate=learning_rate,
            feature_fraction=feature_fraction,
        )
        self.max_trees, self.min_windows_per_leaf = max_trees, min_windows_per_leaf
        self.options: dict[str, Any] = {
            "learning_rate": learning_rate,
            "num_leaves": num_leaves,
            "feature_fraction": feature_fraction,
            "max_bin": 63,
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        } | _THREAD_OPTIONS

    @property
    @override
    def name(self) -> str:
        return "lightgbm"

    @override
    def rows_needed(self, layout: InputSchema) -> int:
        return max(layout.lookback, layout.season or 0)

    @override
    def fit(self, examples: LabeledWindows) -> None:
        import lightgbm  # slow to import

        layout = examples.layout
        examples = examples.filter_by_history(layout.lookback)
        feature_count = _build_features(examples[:1])[0].shape[1]
        examples = examples.subsample(_MAX_ELEMENTS // (feature_count * layout.horizon))
        features, levels = map(
            np.concatenate, zip(*map(_build_features, examples.chunks()), strict=True)
        )
        labels = (examples.labels() - levels).ravel()
        has_label = np.isfinite(labels)
        options = self.options | {"min_data_in_leaf": self.min_windows_per_leaf * layout.horizon}
        categorical_count = len(layout.static.categoricals | layout.past.categoricals) + len(
            layout.future.categoricals
        )

        def build_datasets(weights: np.ndarray) -> list[lightgbm.Dataset]:
            full_set = lightgbm.Dataset(
                features[has_label],
                labels[has_label],
                weight=weights.repeat(layout.horizon)[has_label],
                categorical_feature=list(range(categorical_count)),
                params=options,
            )
            parts = (part.repeat(layout.horizon)[has_label] for part in _split_validation(examples))
            return [full_set, *(full_set.subset(np.flatnonzero(part).tolist()) for part in parts)]

        # The mean and the median minimize losses in the target's units. Tail quantiles use equal
        # weights, so that a large series does not determine the others' intervals.
        is_panel = examples.trained_series_count > 1
        by_scale = build_datasets(compute_window_weights(examples))
        by_window = build_datasets(examples.compute_equal_weights()) if is_panel else by_scale
        objectives: list[dict[str, Any]] = [{"objective": "l2"}]
        objectives += [{"objective": "quantile", "alpha": level} for level in layout.quantiles]
        self.boosters = []
        for objective in objectives:
            full_set, train_set, validation_set = (
                by_scale if objective.get("alpha", 0.5) == 0.5 else by_window
            )
            early_stopping: list[Any] = [lightgbm.early_stopping(_PATIENCE, verbose=False)]
            trial = lightgbm.train(
                options | objective,
                train_set,
                self.max_trees,
                [validation_set],
                callbacks=early_stopping,
            )
            self.boosters.append(
                lightgbm.train(options | objective, full_set, max(1, trial.best_iteration))
            )
        self.series_offsets = np.zeros((1, 1, 1))
        if is_panel:
            sample = examples.subsample(_MAX_OFFSET_ROWS // layout.horizon)
            errors = sample.labels()[..., None] - self.forecast(sample).quantiles
            is_tail = np.not_equal(layout.quantiles, 0.5)
            self.series_offsets = compute_series_offsets(errors, sample) * is_tail

    @override
    def forecast(self, windows: Windows) -> Forecast:
        parts = []
        for features, levels in map(_build_features, windows.chunks()):
            changes = np.stack(
                [
                    np.asarray(booster.predict(features, **_THREAD_OPTIONS))
                    for booster in self.boosters
                ],
                axis=-1,
            )
            parts.append(levels[..., None] + changes.reshape(len(levels), -1, len(self.boosters)))
        values = np.concatenate(parts)
        offsets = select_series_rows(self.series_offsets, windows.get_series_indices())
        return Forecast(values[..., 0], np.sort(np.sort(values[..., 1:]) + offsets))

    @override
    def save(self) -> dict[str, Tensor]:
        texts = (bytearray(booster.model_to_string().encode()) for booster in self.boosters)
        state = {str(n): torch.frombuffer(text, dtype=torch.uint8) for n, text in enumerate(texts)}
        return state | {_OFFSETS_KEY: torch.from_numpy(self.series_offsets)}

    @override
    def load(self, layout: InputSchema, state: dict[str, Tensor]) -> None:
        from lightgbm import Booster

        self.boosters = [
            Booster(_THREAD_OPTIONS, model_str=text.numpy().tobytes().decode())
            for key, text in state.items()
            if key != _OFFSETS_KEY
        ]
        self.series_offsets = state.get(_OFFSETS_KEY, torch.zeros(1, 1, 1)).numpy()  # none in 0.2.0


def _split_validation(examples: LabeledWindows) -> tuple[np.ndarray, np.ndarray]:
    """Return training and validation masks of `examples`, separated by a gap of one horizon."""
    times, rank = np.unique(examples.times, return_inverse=True)
    first = int((1 - _VALIDATION_FRACTION) * len(times))
    return rank <= max(first - examples.layout.horizon, first // 2), rank >= first


def _build_features(windows: Windows) -> tuple[np.ndarray, np.ndarray]:
    """Return a row per origin and step, with categoricals first, and the levels [origins, 1]."""
    layout, inputs = windows.layout, windows.inputs()
    static, past, future = (
        group.windows() for group in (inputs.static, inputs.past, inputs.future)
    )
    target, covariates = past.reals[..., 0], past.reals[..., 1:].transpose(1, 2)
    levels = target @ build_level_weights(layout.lookback)
    level = levels[:, :3].mean(1, keepdim=True)
    spans = build_span_weights(layout.lookback)
    steps = torch.arange(layout.horizon).expand(len(target), -1)
    columns = [
        static.codes,
        past.codes[:, -1],
        future.codes,
        steps[..., None],
        static.reals,
        level,
        torch.cat([levels, target[:, -_SINGLE_LAGS:], target @ spans], dim=1) - level,
        covariates[..., -1],
        (covariates @ spans).flatten(1),
        aggregate_steps(future.reals, layout),
    ]
    if layout.season:
        last_season = torch.from_numpy(windows.target_history(layout.season))
        repeated = last_season[:, steps[0] % layout.season] - level
        columns.append(aggregate_steps(repeated[..., None], layout))
        times = pd.DatetimeIndex(windows.times)
        # The month is used for quarterly, monthly and weekly data. On daily data it overfits.
        calendar = [times.hour, times.day_of_week, times.month * (layout.season in (4, 12, 52))]
        columns.append(torch.tensor(np.column_stack(calendar)))
    by_step = [x if x.ndim == 3 else x[:, None].expand(-1, layout.horizon, -1) for x in columns]
    return torch.cat(by_step, dim=-1).flatten(0, 1).numpy(), level.numpy()
