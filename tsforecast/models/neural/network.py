"""The common base of the networks: linear path, scaling, steps and optimizer."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, override

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.cli import LightningCLI, instantiate_class
from lightning.pytorch.plugins import Precision
from lightning.pytorch.utilities import GradClipAlgorithmType
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torchmetrics import MeanMetric

from tsforecast.data.datamodule import ForecastDataModule
from tsforecast.data.preprocessing.preprocessor import InputSchema, Preprocessor
from tsforecast.data.serialization import unpack_panel, unpack_preprocessor
from tsforecast.data.windows.loaders import Batch
from tsforecast.data.windows.panel_windows import Forecast, Inputs, LabeledWindows, Windows
from tsforecast.errors import UserError
from tsforecast.evaluation.metrics import compute_row_metrics
from tsforecast.models.base import (
    MAX_RESIDUALS,
    Forecaster,
    compute_window_weights,
    validate_hyperparameter,
)
from tsforecast.models.forecast_table import tabulate_forecasts
from tsforecast.models.linear_path import LinearPath
from tsforecast.models.neural.callbacks import (
    EarlyStoppingWithRestore,
    ShardWeighting,
    TrainingLogger,
    ValidationWeightAveraging,
)
from tsforecast.nn.ridge import compute_effective_sample_size
from tsforecast.utils.devices import send
from tsforecast.utils.formats import FORMAT_VERSION, check_format

# The entry of a Lightning checkpoint that holds everything a forecast needs besides weights.
CHECKPOINT_KEY = "tsforecast"
_MIN_ERROR_SCALE = 1e-4
_MAX_MARGIN = 0.05
_PLACEHOLDER = nn.Parameter(torch.zeros(()))


class Network(LightningModule, Forecaster):
    """A network that models the residuals of a linear path, which is fitted first.

    Args:
        linear_path: Start from the ridge baseline. Without it, start from the training mean.
        learning_rate: AdamW's initial rate, which follows a cosine schedule.
        weight_decay: AdamW's decay.
        patience: Epochs without a better validation loss before training stops. By default 5,
            and more if 5 epochs have too few steps to detect a signal.
        averaging: The decay, per step, of the running average of the weights that is validated
            and kept. 0 disables averaging.
    """

    is_stochastic = True
    needs_trainer = True
    min_patience_steps = 144  # the minimum length of the default patience, in steps
    error_scale: Tensor
    levels: Tensor
    path: LinearPath

    def __init__(
        self,
        linear_path: bool = True,
        learning_rate: float = 3e-3,
        weight_decay: float = 0.01,
        patience: int | None = None,
        averaging: float = 0.95,
    ) -> None:
        super().__init__()
        validate_hyperparameter(
            learning_rate > 0 and weight_decay >= 0,
            self,
            "learning_rate > 0 and weight_decay >= 0",
            learning_rate=learning_rate,
            weight_decay=weight_decay,
        )
        validate_hyperparameter(
            patience is None or patience >= 1, self, "patience >= 1", patience=patience
        )
        validate_hyperparameter(0 <= averaging < 1, self, "0 <= averaging < 1", averaging=averaging)
        self.has_linear_path, self.averaging = linear_path, averaging
        self.learning_rate, self.weight_decay, self.patience = learning_rate, weight_decay, patience
        self.save_hyperparameters()
        self.is_built = False  # the layers depend on the data
        self._optimization: dict[str, Any] = {}
        self._serving_state: dict[str, Any] | None = None  # see `get_serving_state`
        self._preprocessor: Preprocessor | None = None
        # The windows that `_base_forecasts` and `_mean_scale` were computed from.
        self._history: LabeledWindows | None = None
        self._base_forecasts: tuple[np.ndarray, np.ndarray] | None = None

    @abstractmethod
    def build(self, layout: InputSchema) -> None:
        """Create the layers for the input schema `layout`."""

    @abstractmethod
    def fit_errors(self, residuals: np.ndarray, weights: np.ndarray) -> None:
        """Initialize the untrained network to the distribution of the residuals.

        Args:
            residuals: [origins, horizon], scaled to a unit root mean square.
            weights: The weight of each origin.
        """

    def fit_series_errors(self, residuals: np.ndarray, examples: LabeledWindows) -> None:
        """In a panel, after `fit_errors`: fit per-series terms to the `residuals` of `examples`."""

    @abstractmethod
    def loss(self, inputs: Inputs, residuals: Tensor, weights: Tensor) -> Tensor:
        """Return the training loss.

        Args:
            inputs: The batch's inputs.
            residuals: [batch, horizon], NaN where the label is missing.
            weights: [batch, 1], from `compute_batch_weights`.
        """

    @abstractmethod
    def forecast_residuals(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Forecast the residuals from `inputs`.

        Returns their mean [batch, horizon] and ascending quantiles [batch, horizon, quantiles].
        """

    @override
    def fit(self, examples: LabeledWindows) -> None:
        # Fit only the closed-form parts. A Trainer then takes the gradient steps.
        self._initialize_modules(examples.layout)
        self._history = examples
        if self.has_linear_path:
            self.path.fit(examples)
        examples = examples.filter_by_history(self.layout.lookback)
        sample = examples.subsample(MAX_RESIDUALS)
        labels = sample.labels()
        if not self.has_linear_path:
            self.path.shared[:, 0] = torch.from_numpy(np.nanmean(labels, axis=0))
        base_forecasts = torch.cat(
            [self.compute_base_forecast(chunk.inputs()) for chunk in sample.chunks()]
        ).numpy()
        if sample is examples:  # they are constant, so cache them for training
            self._base_forecasts = examples.origins, base_forecasts
        self._mean_scale = float(sample.compute_scale_weights().mean())
        errors, weights = labels - base_forecasts, compute_window_weights(sample)
        scale = np.sqrt(np.nanmean(weights[:, None] * errors**2, 0)).clip(_MIN_ERROR_SCALE)
        self.error_scale.copy_(torch.from_numpy(scale))
        self.fit_errors(errors / scale, weights)
        if sample.trained_series_count > 1:
            self.fit_series_errors(errors / scale, sample)

    @torch.no_grad()
    @override
    def forecast(self, windows: Windows) -> Forecast:
        was_training = self.training
        self.eval()
        means, quantiles = [], []
        for chunk in windows.chunks(self.device):
            inputs = chunk.inputs(self.device)
            start = self.compute_base_forecast(inputs)
            mean, residual_quantiles = self.forecast_residuals(inputs)
            means.append(start + mean * self.error_scale)
            quantiles.append(start[..., None] + residual_quantiles * self.error_scale[:, None])
        self.train(was_training)
        return Forecast(*(torch.cat(parts).cpu().numpy() for parts in (means, quantiles)))

    @override
    def save(self) -> dict[str, Tensor]:
        return {key: value.cpu() for key, value in self.state_dict().items()}

    @override
    def load(self, layout: InputSchema, state: dict[str, Tensor]) -> None:
        self._initialize_modules(layout)
        try:
            self.load_state_dict(state)
        except RuntimeError as error:
            raise UserError(
                f"The stored weights do not fit {type(self).__name__}, whose layers have changed. "
                "Restore its code, or fit again."
            ) from error

    @override
    def training_step(self, batch: Batch) -> Tensor:
        return self.loss(
            batch.inputs, self.compute_residuals(batch), self.compute_batch_weights(batch)
        )

    @override
    def test_step(self, windows: Windows) -> None:
        # The metrics of the test period, in the target's units.
        table = tabulate_forecasts(self, windows)
        metrics = compute_row_metrics(table, self.layout.target_kind).mean().add_prefix("test_")
        self.log_dict(metrics.to_dict(), batch_size=len(windows))

    @override
    def predict_step(self, windows: Windows) -> pd.DataFrame:
        # Dated forecasts, in the target's units.
        return tabulate_forecasts(self, windows).drop(columns="actual")

    @override
    def setup(self, stage: str) -> None:
        data = self._get_datamodule()
        if self.is_built:
            self._attach_data(data)
        elif stage == "fit":
            data.use_preprocessor(None)  # another model's may have seen this fold's test period
            self.check(data.encoded.layout)
            self.fit(data.history)
            self._attach_data(data)
        if stage == "fit":
            self._serving_state = None  # checkpoints now take it from `data`

    @override
    def on_test_start(self) -> None:
        if not self.is_built:
            raise UserError(f"{type(self).__name__} is not trained. Call fit, or pass ckpt_path.")

    on_predict_start = on_validation_start = on_test_start

    @override
    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        state = self._serving_state or self._get_datamodule().get_serving_state()
        model = {"format_version": FORMAT_VERSION, "name": self.name, "model": self.get_config()}
        checkpoint[CHECKPOINT_KEY] = state | model

    @override
    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not (state := checkpoint.get(CHECKPOINT_KEY)):
            return  # a format 1 checkpoint, which can only resume the run that wrote it
        check_format(state, Path("the checkpoint"))
        self._serving_state, self._preprocessor = state, unpack_preprocessor(state["encoding"])
        if not self.is_built:
            panel = unpack_panel(state["panel"])
            self._initialize_modules(self._preprocessor.layout(panel, state["quantiles"]))
        if self._trainer:
            self._attach_data(self._get_datamodule())
            if self.trainer.state.fn == "fit":  # later checkpoints describe this data
                self._serving_state = None

    @override
    def configure_callbacks(self) -> list[Callback]:
        existing = vars(self.trainer)["callbacks"]
        if self.trainer.state.fn != "fit" or any(
            isinstance(c, ValidationWeightAveraging) for c in existing
        ):
            return []
        data = self._get_datamodule()
        data.setup()
        stopping, averaging = (
            self.build_early_stopping(data),
            ValidationWeightAveraging(self.averaging),
        )
        return [ShardWeighting(), TrainingLogger(), stopping, averaging]

    def build_early_stopping(self, data: ForecastDataModule) -> EarlyStoppingWithRestore:
        """Build the callback, whose default patience and margin depend on the size of `data`."""
        steps_per_epoch = len(data.train_dataloader())
        patience = self.patience or max(5, math.ceil(self.min_patience_steps / steps_per_epoch))
        # The fraction of the linear path's validation loss that an epoch may gain by chance.
        effective_sample_size = compute_effective_sample_size(
            len(data.validation), data.spec.horizon
        )
        margin = min(1 / effective_sample_size, _MAX_MARGIN) if self.has_linear_path else 0.0
        return EarlyStoppingWithRestore(patience, margin)

    @override
    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        # LightningCLI builds its --optimizer before `setup`, and rejects an empty list.
        return super().parameters(recurse) if self.is_built else iter([_PLACEHOLDER])

    @override
    def on_fit_start(self) -> None:
        for group in self.trainer.optimizers[0].param_groups:
            if group["params"][0] is _PLACEHOLDER:
                group["params"] = list(self.parameters())

    @override
    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: Any = None,
    ) -> None:
        # Under mixed precision Lightning rejects clipping for a fused optimizer, which unscales
        # only in its step. So the gradients are unscaled here.
        plugin = self.trainer.precision_plugin
        scaler = getattr(plugin, "scaler", None)
        if scaler is not None and getattr(optimizer, "_step_supports_amp_scaling", False):
            scaler.unscale_(optimizer)
        algorithm = GradClipAlgorithmType(gradient_clip_algorithm or "norm")
        Precision.clip_gradients(plugin, optimizer, gradient_clip_val or 0.0, algorithm)

    def set_optimization(
        self, optimizer: dict[str, Any] | None, lr_scheduler: dict[str, Any] | None
    ) -> None:
        """Replace AdamW and its cosine schedule, as LightningCLI's options of these names do.

        Args:
            optimizer: A `class_path` and `init_args`. Without `lr_scheduler`, its rate is constant.
            lr_scheduler: Likewise. It steps once per epoch.
        """
        self._optimization = {"optimizer": optimizer, "lr_scheduler": lr_scheduler}

    @override
    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer_config, scheduler_config = map(
            self._optimization.get, ("optimizer", "lr_scheduler")
        )
        if optimizer_config:
            optimizer = instantiate_class(self.parameters(), optimizer_config)
        else:
            optimizer = torch.optim.AdamW(
                self.parameters(), self.learning_rate, weight_decay=self.weight_decay, fused=True
            )
        if optimizer_config or scheduler_config:
            custom_scheduler = scheduler_config and instantiate_class(optimizer, scheduler_config)
            return LightningCLI.configure_optimizers(self, optimizer, custom_scheduler)
        steps = self.trainer.estimated_stepping_batches

        def compute_cosine_factor(step: int) -> float:
            return 0.5 + 0.5 * math.cos(math.pi * step / steps) if steps > 0 else 1.0

        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, compute_cosine_factor)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }

    def _get_datamodule(self) -> ForecastDataModule:
        data = vars(self.trainer).get("datamodule")
        if not isinstance(data, ForecastDataModule):
            raise UserError(f"{type(self).__name__} needs a ForecastDataModule as its datamodule.")
        return data

    def _attach_data(self, data: ForecastDataModule) -> None:
        """Make `data` use the scalers that the weights were trained with."""
        if self._preprocessor is None:
            self._preprocessor = data.encoded.preprocessor
        else:
            data.use_preprocessor(self._preprocessor)
        if data.encoded.layout != self.layout:
            raise UserError(
                f"{type(self).__name__} was built for other inputs, lookback, horizon or quantiles "
                "than this datamodule has. Use the settings of its training, or a new model."
            )
        if self._history is not data.history:
            self._history, self._base_forecasts = data.history, None
            sample = data.history.filter_by_history(self.layout.lookback).subsample(MAX_RESIDUALS)
            self._mean_scale = float(sample.compute_scale_weights().mean())

    def _initialize_modules(self, layout: InputSchema) -> None:
        self.layout, self.is_built, self._base_forecasts = layout, True, None
        self.path = LinearPath(layout)
        self.register_buffer("error_scale", torch.ones(layout.horizon))
        self.register_buffer("levels", torch.tensor(layout.quantiles), persistent=False)
        self.val_loss = MeanMetric(nan_strategy="disable")
        self.build(layout)

    def compute_base_forecast(self, inputs: Inputs) -> Tensor:
        """Return the base forecast for `inputs`, to which residuals are added: [batch, horizon]."""
        if self.has_linear_path:
            return self.path(inputs)
        return self.path.shared[:, 0].expand(len(inputs.past.lookup), -1)

    def compute_residuals(self, batch: Batch) -> Tensor:
        """Return the labels of `batch` minus the base forecast, in units of `error_scale`."""
        if self._base_forecasts is None:
            start = self.compute_base_forecast(batch.inputs)
        else:
            origins, base_forecasts = self._base_forecasts
            start = send(
                torch.from_numpy(base_forecasts[origins.searchsorted(batch.origins)]), self.device
            )
        return (batch.labels - start) / self.error_scale

    def compute_batch_weights(self, batch: Batch) -> Tensor:
        """Return the loss weights of `batch`, as in `compute_window_weights`: [batch, 1]."""
        return batch.scales / self._mean_scale


def compute_masked_mean(present: Tensor, losses: Tensor) -> Tensor:
    """Average `losses` where `present`, without indexing, which would synchronize with a GPU."""
    return (losses * present).sum() / present.sum().clamp_min(1)


def validate_sizes(
    model: Network, width: int, heads: int, dropout: float, **layer_counts: int
) -> None:
    """Raise a UserError if a size hyperparameter is invalid.

    Args:
        model: The network being configured.
        width: Its `d_model`.
        heads: Its `n_heads`.
        dropout: Its dropout rate.
        **layer_counts: Its numbers of layers, by hyperparameter name.
    """
    validate_hyperparameter(
        min(layer_counts.values(), default=1) >= 1, model, "1 or more layers", **layer_counts
    )
    validate_hyperparameter(width >= 1, model, "d_model >= 1", d_model=width)
    validate_hyperparameter(
        heads >= 1 and width % heads == 0,
        model,
        "n_heads to divide d_model",
        n_heads=heads,
        d_model=width,
    )
    validate_hyperparameter(0 <= dropout < 1, model, "0 <= dropout < 1", dropout=dropout)
