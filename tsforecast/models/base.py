"""The interface that the fold loop requires of every model."""

import inspect
import re
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self, override

import numpy as np
import torch
from torch import Tensor

from tsforecast.data.preprocessing.preprocessor import InputSchema
from tsforecast.data.windows.panel_windows import Forecast, LabeledWindows, Windows
from tsforecast.errors import UserError, format_list
from tsforecast.models.error_distribution import compute_series_quantiles, select_series_rows
from tsforecast.utils.import_paths import register_import_path

MAX_RESIDUALS = 100_000


class Forecaster(ABC):
    """A model. Its constructor takes hyperparameters only; sizes come from the input schema.

    Labels and forecasts are in scaled units.
    """

    is_stochastic: ClassVar[bool] = False  # if so, it is fitted once per seed
    is_low_cost: ClassVar[bool] = False  # if so, its fits are left out of the progress display
    filter_warmup_rows: ClassVar[int] = (
        0  # for a filter: rows until its initial state has no effect
    )
    needs_trainer: ClassVar[bool] = False  # if so, a Lightning Trainer fits it
    is_explained: ClassVar[bool] = False  # if so, `fit` also computes its feature importance
    can_sample: ClassVar[bool] = False  # if so, it draws scenario paths
    has_attention: ClassVar[bool] = False  # if so, `explain` shows its selection weights too
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Record the constructor's arguments, so that an instance can serve as a config."""
        model = super().__new__(cls)
        vars(model)["_arguments"] = args, kwargs
        return model

    def get_config(self) -> dict[str, Any]:
        """Return the `class_path` and `init_args` that build an unfitted copy of this model."""
        cls, (args, kwargs) = type(self), self._arguments
        names = list(inspect.signature(cls.__init__).parameters)[1:]
        is_built_in = cls.__module__.startswith("tsforecast.models.")
        path = f"tsforecast.models.{cls.__name__}" if is_built_in else register_import_path(cls)
        return {"class_path": path, "init_args": dict(zip(names, args, strict=False)) | kwargs}

    def configure_sampling(self, **choices: Any) -> None:
        """Override how a model that `can_sample` draws its paths, by these `choices`."""
        raise UserError(
            f"Only a diffusion model takes {format_list(choices)}, and this is {self.name}."
        )

    @property
    def name(self) -> str:
        """The class name in snake case, as shown in tables."""
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(self).__name__).lower()

    @abstractmethod
    def fit(self, examples: LabeledWindows) -> None:
        """Fit the model on the training windows `examples`."""

    @abstractmethod
    def forecast(self, windows: Windows) -> Forecast:
        """Return the mean and quantile forecasts for `windows`."""

    @abstractmethod
    def save(self) -> dict[str, Tensor]:
        """Return the fitted state as tensors, which load without executing code."""

    @abstractmethod
    def load(self, layout: InputSchema, state: dict[str, Tensor]) -> None:
        """Restore the `state` from `save`, for data with the input schema `layout`."""

    def rows_needed(self, layout: InputSchema) -> int:
        """Return the number of history rows that a forecast reads, given `layout`."""
        return layout.lookback

    def get_unused_inputs(self, layout: InputSchema) -> list[str]:
        """Return the inputs in `layout` that this model ignores, so that the run can list them."""
        return []

    def get_extra_columns(self) -> list[str]:
        """Return the columns that the model reads by name, whether or not they are inputs."""
        return []

    def check(self, layout: InputSchema) -> None:  # noqa: B027 - optional hook
        """Raise a UserError before fitting if this model does not support `layout`."""

    def problems(self) -> list[str]:
        """Return warnings from the fit, such as a failure to converge."""
        return []


class PointForecaster(Forecaster):
    """A model of the mean. Its quantiles are those of its errors on the training examples."""

    is_low_cost = True

    def __init__(self) -> None:
        self.learned: dict[str, np.ndarray] = {}

    def fit_mean(self, examples: LabeledWindows) -> None:
        """Fit on `examples`, and store the arrays that `mean` needs in `self.learned`."""

    @abstractmethod
    def mean(self, windows: Windows) -> np.ndarray:
        """Return the mean forecast for `windows`: [origins, horizon]."""

    @override
    def fit(self, examples: LabeledWindows) -> None:
        self.fit_mean(examples)
        examples = examples.filter_by_history(self.rows_needed(examples.layout)).subsample(
            MAX_RESIDUALS
        )
        errors = examples.labels() - self.compute_mean_in_chunks(examples)
        self.learned["error_quantiles"] = compute_series_quantiles(errors, examples)

    @override
    def forecast(self, windows: Windows) -> Forecast:
        mean = self.compute_mean_in_chunks(windows)
        table = np.array(self.learned["error_quantiles"], ndmin=3)  # 0.2.0 has no series axis
        return Forecast(
            mean, mean[..., None] + select_series_rows(table, windows.get_series_indices())
        )

    @override
    def save(self) -> dict[str, Tensor]:
        return {key: torch.from_numpy(np.array(value)) for key, value in self.learned.items()}

    @override
    def load(self, layout: InputSchema, state: dict[str, Tensor]) -> None:
        self.learned = {key: value.numpy() for key, value in state.items()}

    @override
    def get_unused_inputs(self, layout: InputSchema) -> list[str]:
        names = layout.past.names[1:] + layout.static.names
        return [name for name in names if name not in self.get_extra_columns()]

    def compute_mean_in_chunks(self, windows: Windows) -> np.ndarray:
        """Compute `mean` for all `windows`, in chunks to bound memory."""
        return np.concatenate([self.mean(chunk) for chunk in windows.chunks()])


def compute_window_weights(examples: LabeledWindows) -> np.ndarray:
    """Return the scale weights of `examples`, normalized to a mean of 1."""
    weights = examples.compute_scale_weights()
    return weights / weights.mean()  # [origins]


def validate_hyperparameter(
    condition: bool, model: Forecaster, requirement: str, **values: object
) -> None:
    """Raise a UserError for an invalid hyperparameter.

    Args:
        condition: Whether the hyperparameter is valid.
        model: The model being configured.
        requirement: The constraint, worded to follow "needs".
        **values: The hyperparameters that `condition` tests, by name.
    """
    if not condition:
        actual = ", ".join(f"{name}={value!r}" for name, value in values.items())
        raise UserError(
            f"{type(model).__name__} needs {requirement}, got {actual}. Change its init_args."
        )
