"""A ridge regression on every input: a baseline, and each network's initial forecast."""

import numpy as np
import torch
from torch import Tensor, nn

from tsforecast.data.preprocessing.preprocessor import InputSchema
from tsforecast.data.windows.panel_windows import Inputs, LabeledWindows
from tsforecast.models.base import compute_window_weights
from tsforecast.models.summaries import (
    build_known_regressors,
    build_level_weights,
    build_season_weights,
    build_span_weights,
    encode_regressors,
    get_regressor_names,
)
from tsforecast.nn.embedding import take
from tsforecast.nn.ridge import fit_grouped_ridge

_MAX_ELEMENTS = 2**25  # in the design matrix; above this the windows are subsampled
_WINDOWS_IN_SHORT_SERIES = 3
# For the four groups of the window, then the known inputs.
_DEFAULT_PENALTIES = (3, 30_000, 150, 15_000, 100)


class LinearPath(nn.Module):
    """Step k is linear in the window, the static inputs, and step k's season and known inputs.

    The whole window is used, in four groups with separate penalties: the target's recent levels,
    its single lags, the other inputs at the origin, and their means over doubling spans. A seasonal
    profile is subtracted from the window and added to the forecast with a prior coefficient of 1,
    because a coefficient estimated in weakly seasonal years does not transfer to strongly seasonal
    ones.

    Args:
        layout: The input schema.
    """

    level_weights: Tensor
    span_weights: Tensor
    season_weights: Tensor
    shared: Tensor
    ahead: Tensor

    def __init__(self, layout: InputSchema) -> None:
        super().__init__()
        self.layout = layout
        self.register_buffer(
            "level_weights", build_level_weights(layout.lookback), persistent=False
        )
        self.register_buffer("span_weights", build_span_weights(layout.lookback), persistent=False)
        self.group_sizes = [
            self.level_weights.shape[1],
            layout.lookback - 1,
            len(get_regressor_names(layout.past)) - 1 + len(get_regressor_names(layout.static)),
            (len(layout.past.reals) - 1) * self.span_weights.shape[1],
        ]
        self.register_buffer("shared", torch.zeros(layout.horizon, 1 + sum(self.group_sizes)))
        self.register_buffer("season_weights", build_season_weights(layout), persistent=False)
        ahead = len(get_regressor_names(layout.future)) + 1
        self.register_buffer("ahead", torch.zeros(layout.horizon, ahead))

    def forward(self, inputs: Inputs) -> Tensor:
        """Return the mean forecast for `inputs`."""
        with torch.autocast(self.shared.device.type, enabled=False):
            shared, ahead = self.build_regressors(inputs)
            return shared @ self.shared.T + (ahead * self.ahead).sum(-1)  # [batch, horizon]

    def build_regressors(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Return shared [batch, any] and per-step [batch, horizon, any] regressors of `inputs`."""
        layout, past = self.layout, inputs.past
        reals = take(past.values.reals, past.lookup)  # [batch, lookback, reals]
        target = reals[..., 0]
        for name in layout.target_offsets:
            target = target - reals[..., layout.past.reals.index(name)]
        levels = target @ self.level_weights
        shared = [
            torch.ones_like(target[:, :1]),
            levels,
            target[:, :-1] - levels[:, -1:],
            encode_regressors(past.values.take(past.lookup[:, -1]), layout.past)[:, 1:],
            encode_regressors(inputs.static.windows(), layout.static),
            (reals[..., 1:].transpose(1, 2) @ self.span_weights).flatten(1),
        ]
        ahead = [build_known_regressors(inputs, layout), (target @ self.season_weights)[..., None]]
        return torch.cat(shared, dim=1).to(self.shared.dtype), torch.cat(ahead, dim=2)

    def fit(self, examples: LabeledWindows) -> None:
        """Fit the coefficients on `examples`."""
        # The ridge baseline and every seed of a fold share one solution.
        if "linear_path" not in examples.cache:
            examples.cache["linear_path"] = _fit_coefficients(examples)
        shared, ahead = examples.cache["linear_path"]
        self.shared.copy_(shared)
        self.ahead.copy_(ahead)

    def get_unused_inputs(self) -> list[str]:
        """Return the categoricals that have too many categories to be one-hot encoded."""
        groups = self.layout.past, self.layout.static
        return [
            name
            for group in groups
            for name in group.names
            if name not in get_regressor_names(group)
        ]


def _fit_coefficients(history: LabeledWindows) -> tuple[Tensor, Tensor]:
    path = LinearPath(history.layout)
    examples = history.filter_by_history(history.layout.lookback)
    examples = examples.subsample(_MAX_ELEMENTS // (path.shared.shape[1] + path.ahead.numel()))
    parts = (path.build_regressors(chunk.inputs()) for chunk in examples.chunks())
    shared, ahead = map(torch.cat, zip(*parts, strict=True))
    labels = torch.from_numpy(examples.labels())

    centers = _compute_centers(history)[history.origins.searchsorted(examples.origins), None]
    shared[:, 1 : 1 + path.group_sizes[0]] -= centers
    labels -= centers
    prior = torch.zeros(ahead.shape[2])  # the coefficients are shrunk toward this
    if offsets := history.layout.target_offsets:
        prior[[history.layout.future.reals.index(name) for name in offsets]] = 1
        labels -= ahead @ prior
    sqrt_weights = torch.from_numpy(np.sqrt(compute_window_weights(examples)))[:, None].float()
    time_order = torch.from_numpy(np.argsort(examples.times, kind="stable"))
    shared_coefficients, ahead_coefficients = fit_grouped_ridge(
        shared.mul_(sqrt_weights)[time_order],
        ahead.mul_(sqrt_weights[..., None])[time_order],
        labels.mul_(sqrt_weights)[time_order],
        path.group_sizes,
        _DEFAULT_PENALTIES,
    )
    return shared_coefficients, ahead_coefficients + prior


def _compute_centers(history: LabeledWindows) -> Tensor:
    """Return the value that each window is centered on: for a short series, its expanding mean.

    The training mean includes the window's future, so a short series appears mean-reverting. That
    bias decreases with the series' length, and so does this correction.
    """
    layout, centers = history.layout, history.target_history(1)[:, 0]
    for series in history.split_by_series(layout.past.reals[:1]):
        values = centers[series.windows]
        fraction = min(
            1, _WINDOWS_IN_SHORT_SERIES * (layout.lookback + layout.horizon) / len(values)
        )
        values[:] = fraction * values.cumsum(dtype=np.float64) / np.arange(1, len(values) + 1)
    return torch.from_numpy(centers)  # [origins]
