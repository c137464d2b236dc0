"""Regressors that summarize a window, for the models that are not networks."""

from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from tsforecast.data.preprocessing.preprocessor import Group, InputSchema
from tsforecast.data.windows.panel_windows import Inputs, Variables

MAX_CATEGORIES = 100  # a categorical with more is left out
_LEVEL_SPANS = (1, 5, 22)


def build_level_weights(lookback: int) -> Tensor:
    """Build columns that average the last 1, 5, 22 and all `lookback` rows."""
    spans = torch.tensor([*(span for span in _LEVEL_SPANS if span < lookback), lookback])
    return (torch.arange(lookback).flip(0)[:, None] < spans) / spans  # [lookback, spans]


def build_span_weights(lookback: int) -> Tensor:
    """Build columns that average lags 1, 2, 3, 4 to 7, 8 to 15 and so on, within `lookback`."""
    edges = [edge for edge in (1, 2, 3, *(2**power for power in range(2, 12))) if edge < lookback]
    weights = torch.zeros(lookback, len(edges))
    for column, (first_lag, stop_lag) in enumerate(pairwise([*edges, lookback])):
        weights[lookback - stop_lag : lookback - first_lag, column] = 1 / (stop_lag - first_lag)
    return weights


def build_season_weights(layout: InputSchema) -> Tensor:
    """Build columns that give each step's seasonal deviation: [lookback, horizon] of `layout`.

    The deviation is measured over the complete seasons in the window.
    """
    season = layout.season or layout.lookback + 1
    rows = layout.lookback // season * season
    weights = torch.zeros(layout.horizon, layout.lookback)
    if rows:
        is_same_phase = (torch.arange(layout.horizon)[:, None] - torch.arange(rows)) % season == 0
        weights[:, -rows:] = (is_same_phase * season - 1) / rows
    return aggregate_steps(weights[None], layout)[0].T


def encode_regressors(variables: Variables, group: Group) -> Tensor:
    """Return the reals of `variables`, then the one-hot encoded categoricals of their `group`.

    An unseen category is all zeros.
    """
    dummies = [
        functional.one_hot(variables.codes[:, column], size)[:, 1:]
        for column, size in enumerate(group.categoricals.values())
        if size - 1 <= MAX_CATEGORIES
    ]
    return torch.cat([variables.reals, *dummies], dim=1)


def get_regressor_names(group: Group) -> list[str]:
    """Return the input name for each column that `encode_regressors` gives for `group`."""
    counts = {
        name: size - 1 for name, size in group.categoricals.items() if size - 1 <= MAX_CATEGORIES
    }
    return group.reals + [name for name, count in counts.items() for _ in range(count)]


def build_known_regressors(inputs: Inputs, layout: InputSchema) -> Tensor:
    """Return each step's known `inputs` as regressors, aggregated as `layout` specifies."""
    regressors = encode_regressors(inputs.future.values, layout.future)
    return aggregate_steps(regressors[inputs.future.lookup], layout)  # [batch, horizon, columns]


def aggregate_steps(values: Tensor, layout: InputSchema) -> Tensor:
    """Aggregate `values` [batch, horizon, any] over the steps like the labels of `layout`."""
    if not layout.is_aggregated:
        return values
    return values.cumsum(1) / torch.arange(1, layout.horizon + 1, device=values.device)[:, None]
