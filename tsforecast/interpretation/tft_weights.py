"""The TFT's selection weights and attention over many origins."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from tsforecast.data.windows.panel_windows import EncodedPanel, Windows
from tsforecast.models import TFT

GROUPS = ("static", "past", "future")


class Weights(NamedTuple):
    """The TFT's selection weights and attention in one fold."""

    by_row: dict[str, pd.DataFrame]  # per group: [rows that windows read, inputs]
    by_origin: pd.DataFrame  # `series`, `origin`, `distance`, then a column per `group:input`
    attention: np.ndarray  # [horizon, lookback + horizon], summed over origins


def compute_tft_weights(models: list[TFT], data: EncodedPanel, origins: np.ndarray) -> Weights:
    """Compute the weights averaged over the `models` of one fold, at these `origins` of `data`.

    It takes two passes, so that the attention of all origins is never in memory at once.
    """
    panel, layout, windows = data.panel, data.layout, Windows(data, origins)
    present, counts = np.unique(panel.series_index[origins], return_counts=True)
    totals = np.zeros((len(present), layout.horizon, layout.lookback + layout.horizon))
    rows: dict[str, list[np.ndarray]] = {group: [] for group in GROUPS}
    means: dict[str, list[np.ndarray]] = {group: [] for group in GROUPS}
    for chunk, attention, selection in _iterate_chunk_weights(models, windows):
        series, first_indices = np.unique(panel.series_index[chunk], return_index=True)
        totals[present.searchsorted(series)] += np.add.reduceat(attention, first_indices)
        for group, (weights, lookup) in selection.items():
            rows[group].append(weights)
            means[group].append(weights[lookup.reshape(len(chunk), -1)].mean(axis=1))

    mean_attention = totals / counts[:, None, None]
    distances = [
        compute_regime_distance(
            attention, mean_attention[present.searchsorted(panel.series_index[chunk])]
        )
        for chunk, attention, _ in _iterate_chunk_weights(models, windows)
    ]

    def build_frame(parts: list[np.ndarray], group: str) -> pd.DataFrame:
        return pd.DataFrame(np.concatenate(parts), columns=getattr(layout, group).names)

    keys = {"series": panel.series[origins], "origin": panel.times[origins]}
    by_origin = [pd.DataFrame(keys | {"distance": np.concatenate(distances)})]
    by_origin += [build_frame(means[group], group).add_prefix(f"{group}:") for group in GROUPS]
    by_row = {group: build_frame(rows[group], group) for group in GROUPS}
    return Weights(by_row, pd.concat(by_origin, axis=1), totals.sum(axis=0))


def compute_regime_distance(attention: np.ndarray, mean_attention: np.ndarray) -> np.ndarray:
    """Return each origin's distance of `attention` from `mean_attention`: [origins].

    Lim et al. 2021, equations 28 to 30. Both arguments are [origins, horizon, positions].
    """
    overlap = np.sqrt(attention * mean_attention).sum(axis=-1)
    return np.sqrt((1 - overlap).clip(0)).mean(axis=-1)


@torch.no_grad()
def _iterate_chunk_weights(
    models: list[TFT], windows: Windows
) -> Iterator[tuple[np.ndarray, np.ndarray, dict[str, tuple[np.ndarray, np.ndarray]]]]:
    """Yield each chunk's origins, attention, and each group's weights with their lookup."""
    for chunk in windows.chunks():
        inputs = chunk.inputs()
        outputs = [model.eval().explain(inputs) for model in models]
        mean = {
            field: np.mean([getattr(output, field).numpy() for output in outputs], axis=0)
            for field in ("attention", *(f"{group}_weights" for group in GROUPS))
        }
        selection = {
            group: (mean[f"{group}_weights"], getattr(inputs, group).lookup.numpy())
            for group in GROUPS
        }
        yield chunk.origins, mean["attention"], selection
