"""Scenario paths past the end of the data, from a diffusion model."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tsforecast.data.io.reading import Source
from tsforecast.data.panel import Panel, compute_running_mean
from tsforecast.data.timeindex.parsing import format_location
from tsforecast.data.windows.panel_windows import EncodedPanel, Windows
from tsforecast.errors import UserError
from tsforecast.inference.prediction import prepare_prediction
from tsforecast.inference.stored_model import StoredModel
from tsforecast.models import Diffusion
from tsforecast.models.forecast_table import compute_floor
from tsforecast.observer import Observer
from tsforecast.report.figures import Fan

_MAX_ROWS = 10**9


class Scenarios:
    """Paths are independent between series, and each seed's model draws an equal share."""

    def __init__(
        self,
        model: StoredModel,
        data: Source | None,
        future: Source | None,
        observer: Observer,
        **sampling: Any,
    ) -> None:
        self.members = [
            cast(Diffusion, m).eval() for m in model.members(**sampling) if m.can_sample
        ]
        if not self.members:
            raise UserError(
                f"Only a diffusion model draws paths, and this is {model.name}. Fit "
                "configs/diffusion_btc.yaml, or use `tsforecast predict` for quantiles."
            )
        self.data, self.origins = prepare_prediction(model, data, future, observer)
        self.floors = compute_floor(self.data.panel, self.origins, model.is_non_negative).ravel()

    def draw(self, samples: int, seed: int) -> Iterator[pd.DataFrame]:
        """The table in parts of bounded size, one series after another."""
        if samples < 1 or seed < 0:
            raise UserError("Choose 1 or more samples, and a seed of 0 or more.")
        if (rows := samples * len(self.origins) * self.data.layout.horizon) > _MAX_ROWS:
            raise UserError(
                f"These paths would fill {rows:,} rows, and the limit is {_MAX_ROWS:,}. Choose "
                "fewer samples."
            )
        generator = torch.Generator().manual_seed(seed)
        size = self.members[0].paths_per_pass * len(self.members)
        for origin in self.origins:
            for first in range(0, samples, size):
                yield self._build_rows(
                    origin, first, self._draw_paths(origin, min(size, samples - first), generator)
                )

    @torch.no_grad()
    def _draw_paths(self, origin: int, count: int, generator: torch.Generator) -> np.ndarray:
        window = Windows(self.data, np.array([origin]))
        inputs = window.inputs()
        noise = torch.randn(1, count, window.layout.horizon, generator=generator)
        paths = np.empty(noise.shape[1:])
        for member_index, member in enumerate(self.members[:count]):
            path_indices = slice(member_index, None, len(self.members))
            residuals = member.denoise(
                member.transformer.context(inputs), noise[:, path_indices], generator
            )
            paths[path_indices] = convert_paths_to_units(member, self.data, window, residuals)[0]
        return paths  # [count, horizon]

    def _build_rows(self, origin: int, first: int, paths: np.ndarray) -> pd.DataFrame:
        panel, (count, horizon) = self.data.panel, paths.shape
        steps = np.tile(np.arange(1, horizon + 1), count)
        values = disaggregate_labels(panel, paths).clip(
            self.floors[self.origins.searchsorted(origin)]
        )
        columns = {
            "series": panel.series[origin],
            "origin": panel.times[origin],
            "path": np.arange(first, first + count).repeat(horizon),
            "step": steps,
            "time": panel.times[origin + steps],
            "value": values.ravel(),
        }
        if panel.spec.is_aggregated:
            running = (
                compute_running_mean(values) if panel.spec.aggregate == "mean" else values.cumsum(1)
            )
            columns[f"running_{panel.spec.aggregate}"] = running.ravel()
        return pd.DataFrame(columns)


def convert_paths_to_units(
    model: Diffusion, data: EncodedPanel, windows: Windows, residuals: Tensor
) -> np.ndarray:
    """Residual paths [origins, samples, horizon] as labels in the target's units."""
    inputs = windows.inputs(model.device)
    scales = model.series_scales(inputs.series_indices) * model.error_scale  # [origins, horizon]
    scaled = model.compute_base_forecast(inputs)[:, None] + residuals * scales[:, None]
    return data.to_target_units(windows.origins, scaled.cpu().numpy().mT).mT


def disaggregate_labels(panel: Panel, labels: np.ndarray) -> np.ndarray:
    """Undo the aggregation of [..., horizon] labels."""
    if not panel.spec.is_aggregated:
        return labels
    terms = np.arange(1, labels.shape[-1] + 1) if panel.spec.aggregate == "mean" else 1
    return np.diff(labels * terms, prepend=0)


def build_fan(panel: Panel, origin: int, values: np.ndarray) -> Fan:
    """The paths of single values [samples, horizon], with the target around them."""
    horizon = panel.spec.horizon
    shown = min(max(3 * horizon, 20), int(panel.count_history_rows(np.array([origin]))[0]))
    past, future = slice(origin - shown + 1, origin + 1), slice(origin + 1, origin + horizon + 1)
    actual = panel.target[future] if panel.is_historical[origin + 1] else None
    title = f"From {format_location(panel.series[origin], panel.times[origin])}"
    return Fan(title, panel.times[past], panel.target[past], panel.times[future], values, actual)
