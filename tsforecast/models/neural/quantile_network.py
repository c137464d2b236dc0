"""The base of networks that give all steps' means and quantiles in one pass."""

from abc import abstractmethod
from typing import override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchmetrics import MeanAbsoluteError, MeanMetric, MeanSquaredError

from tsforecast.data.preprocessing.preprocessor import InputSchema
from tsforecast.data.windows.loaders import Batch
from tsforecast.data.windows.panel_windows import Inputs, LabeledWindows
from tsforecast.models.error_distribution import compute_error_quantiles, compute_series_quantiles
from tsforecast.models.neural.network import Network, compute_masked_mean
from tsforecast.nn.embedding import zero_parameters
from tsforecast.nn.quantiles import compute_ordered_quantiles, compute_pinball_loss
from tsforecast.nn.series_table import SeriesTable

_HUBER_DELTA = 2.0  # in root mean squared errors of the base forecast


class QuantileNetwork(Network):
    """`forward(inputs)` returns [batch, horizon, 1 + quantiles].

    Ending in `output_layer` makes that zero before training, so the network starts as its linear
    path, with the quantiles of that path's errors.
    """

    is_explained = True
    error_quantiles: Tensor
    spike_share: Tensor

    @abstractmethod
    def forward(self, inputs: Inputs) -> Tensor:
        """Return the raw outputs for `inputs`: [batch, horizon, 1 + quantiles]."""

    @override
    def build(self, layout: InputSchema) -> None:
        self.outputs = 1 + len(layout.quantiles)
        self.register_buffer("error_quantiles", torch.zeros(layout.horizon, len(layout.quantiles)))
        self.series_offsets = SeriesTable(torch.zeros_like(self.error_quantiles))
        self.register_buffer("spike_share", torch.zeros(layout.horizon))
        self.val_coverage = MeanMetric(nan_strategy="disable")
        self.val_mse, self.val_mae = MeanSquaredError(), MeanAbsoluteError()

    def output_layer(self, width: int, steps: int = 1) -> nn.Linear:
        """Build a zero-initialized layer from `width` features to the outputs of `steps` steps."""
        return zero_parameters(nn.Linear(width, steps * self.outputs))

    @override
    def fit_errors(self, residuals: np.ndarray, weights: np.ndarray) -> None:
        quantiles = compute_error_quantiles(residuals, weights, self.layout.quantiles)
        self.error_quantiles.copy_(torch.from_numpy(quantiles))
        excess = weights[:, None] * (residuals - residuals.clip(-_HUBER_DELTA, _HUBER_DELTA))
        self.spike_share.copy_(torch.from_numpy(np.nanmean(excess, axis=0)))

    @override
    def fit_series_errors(self, residuals: np.ndarray, examples: LabeledWindows) -> None:
        quantiles = compute_series_quantiles(residuals, examples)
        self.series_offsets.assign(quantiles - self.error_quantiles.numpy())

    @override
    def forecast_residuals(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        raw = self(inputs).to(self.error_scale.dtype)
        start = self.error_quantiles + self.series_offsets(
            inputs.series_indices
        )  # [batch, horizon, levels]
        return raw[..., 0], compute_ordered_quantiles(raw[..., 1:], start)

    @override
    def loss(self, inputs: Inputs, residuals: Tensor, weights: Tensor) -> Tensor:
        losses = self._compute_losses(*self.forecast_residuals(inputs), residuals.nan_to_num())
        return compute_masked_mean(~residuals.isnan(), losses * weights)

    @override
    def validation_step(self, batch: Batch) -> Tensor:
        # Returns the mean forecast in the labels' units, for callbacks: [batch, horizon].
        residuals = self.compute_residuals(batch)
        present = ~residuals.isnan()
        mean, quantiles = self.forecast_residuals(batch.inputs)
        losses = self._compute_losses(mean, quantiles, residuals) * self.compute_batch_weights(
            batch
        )
        self.val_loss.update(losses[present])
        is_covered = (quantiles[..., 0] <= residuals) & (residuals <= quantiles[..., -1])
        self.val_coverage.update(is_covered[present].float())
        for metric in (self.val_mse, self.val_mae):
            metric.update(*((x * self.error_scale)[present] for x in (mean, residuals)))
        for name in ("val_loss", "val_coverage", "val_mse", "val_mae"):
            self.log(name, getattr(self, name), batch_size=len(mean))
        return batch.labels + (mean - residuals) * self.error_scale

    def _compute_losses(self, mean: Tensor, quantiles: Tensor, residuals: Tensor) -> Tensor:
        """Return quantile loss plus Huber loss, weighted to similar size on Gaussian errors.

        Squared error is dominated by outliers. Huber loss alone omits their contribution to the
        mean, so the `spike_share` term restores it.
        """
        huber = functional.huber_loss(mean, residuals, reduction="none", delta=_HUBER_DELTA)
        mean_loss = torch.addcmul(huber, self.spike_share, mean, value=-1)
        return compute_pinball_loss(quantiles, residuals, self.levels).add(mean_loss, alpha=0.5)
