"""Sliding windows: row indices into arrays that are stored once."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tsforecast.data.panel import Panel
from tsforecast.data.preprocessing.preprocessor import Group, InputSchema, Preprocessor
from tsforecast.utils.devices import fits_on_device, send
from tsforecast.utils.threads import map_on_threads

# Window positions: few enough to stay in a processor's cache, and enough to keep a GPU busy.
_POSITIONS_PER_CHUNK, _POSITIONS_PER_GPU_CHUNK = 2**15, 2**18
_CONSTANT_SERIES_WEIGHT = 1e-6  # not 0, for which a batch of them has no weighted mean
_MAX_MEAN_SQUARE = 25  # of a scaled target, which is 1 in the rows that its scaler saw


class Variables(NamedTuple):
    """The encoded real and categorical variables of an input group."""

    reals: Tensor  # [..., reals] float32
    codes: Tensor  # [..., categoricals] int64

    def take(self, index: Tensor) -> "Variables":
        """Return the rows at `index`."""
        # Faster than part[index]. A whole panel stores its codes as int32.
        return Variables(
            torch.embedding(self.reals, index), torch.embedding(self.codes, index).long()
        )


class Rows(NamedTuple):
    """One input group of a batch. Windows that overlap share their rows."""

    values: Variables  # [rows, variables]
    series: Tensor  # [rows] -> a row of the static group
    lookup: Tensor  # [batch, positions] -> rows; [batch] for the static group

    def windows(self) -> Variables:
        """Gather the shared rows into one window per origin."""
        return self.values.take(self.lookup)  # [batch, positions, variables]


class Runs(NamedTuple):
    """The past of consecutive origins as one sequence, for a recurrent pass that they share."""

    lookup: Tensor  # [runs, positions] -> past rows; a short run repeats its last row
    origin: Tensor  # [batch, 2]: each window's run, and its last position in that run


class Inputs(NamedTuple):
    """The inputs available at each origin of a batch. They exclude the future target."""

    static: Rows
    past: Rows  # target, observed and known inputs up to the origin
    future: Rows  # known inputs over the horizon
    runs: Runs
    series_indices: Tensor  # [batch]: the index of each series among the trained ones, or -1


class SeriesRows(NamedTuple):
    """One series' part of some windows, with its rows up to their last origin."""

    name: str
    series_index: int  # its index among the trained series, or -1
    windows: slice
    origins: np.ndarray  # as rows of `values`
    values: np.ndarray  # [rows, columns] unscaled, NaN where missing


class Forecast(NamedTuple):
    """Mean and quantile forecasts, in scaled units."""

    mean: np.ndarray  # [origins, horizon]
    quantiles: np.ndarray  # [origins, horizon, quantiles], ascending


class EncodedPanel:
    """A panel in scaled units. A summed target is scaled like the mean of its steps.

    Args:
        panel: The data.
        preprocessor: The fitted preprocessor.
        quantiles: The quantile levels.
    """

    def __init__(self, panel: Panel, preprocessor: Preprocessor, quantiles: list[float]) -> None:
        self.panel, self.preprocessor = panel, preprocessor
        self.layout = preprocessor.layout(panel, quantiles)
        self._target = preprocessor.scaler(panel, panel.spec.target)
        self._series_indices = preprocessor.get_series_indices(panel)  # [series]
        self.series_weights = np.ones(len(self._series_indices))  # see `fit_series_weights`
        steps = np.arange(1, panel.spec.horizon + 1)
        self._term_counts = steps if panel.spec.aggregate == "sum" else np.ones_like(steps)
        self._host_variables = self._encode_static(), self._encode_past()
        self._device_variables: dict[torch.device, tuple[Variables, ...]] = {}

    def fit_series_weights(self, origins: np.ndarray) -> None:
        """Lower the weight of the series whose scale does not describe their labels at `origins`.

        That is a constant series, and one with an outlier or a new level after the rows that its
        scaler saw. Either would otherwise set the pooled fit, and so the other series' forecasts.
        """
        series = self.panel.series_index[origins]
        labels = self._host_variables[1].reals[:, 0].numpy()[origins + self.layout.horizon]
        series_count = len(self.series_weights)
        sums = np.bincount(series, np.square(labels, dtype=np.float64), series_count)
        counts = np.bincount(series, minlength=series_count)
        weights = (sums / counts.clip(1) / _MAX_MEAN_SQUARE).clip(1) ** -2.0
        if self.preprocessor.is_constant is not None:
            is_constant = self.preprocessor.is_constant[self._series_indices]
            weights[is_constant & (self._series_indices >= 0)] *= _CONSTANT_SERIES_WEIGHT
        self.series_weights = weights / weights[counts > 0].max()

    def with_input(self, name: str, values: np.ndarray | pd.Categorical) -> Self:
        """Return a copy whose column `name` holds `values`. Only that column is encoded again."""
        changed, inputs = copy(self), self.panel.inputs.copy(deep=False)
        inputs[name] = pd.Series(values, inputs.index, inputs[name].dtype)
        changed.panel, changed._device_variables = replace(self.panel, inputs=inputs), {}
        if name == self.panel.spec.target:
            changed._target = self.preprocessor.scaler(changed.panel, name)
        static, past = self._host_variables
        if name in self.layout.static.names:
            static = changed._encode_static()
        elif name in self.layout.past.names:
            past = changed._reencode_column(past, name)
        changed._host_variables = static, past
        return changed

    def gather(self, origins: np.ndarray, device: torch.device) -> Inputs:
        """Gather the inputs of `origins` on `device`.

        Row indices are computed on the host, which avoids device synchronization.
        """
        static, past = self._get_variables_for(device)
        future = Variables(
            past.reals[:, past.reals.shape[1] - len(self.layout.future.reals) :],
            past.codes[:, past.codes.shape[1] - len(self.layout.future.categoricals) :],
        )
        origins = origins.astype(np.int64)
        origin_series = self.panel.series_index[origins].astype(np.int64)
        series, window_series = np.unique(origin_series, return_inverse=True)

        def to_device(indices: np.ndarray) -> Tensor:
            return send(torch.from_numpy(indices), device)

        def take(variables: Variables, rows: np.ndarray) -> Variables:
            taken = variables.take(send(torch.from_numpy(rows), variables.reals.device))
            return Variables(*(send(part, device) for part in taken))

        def gather_rows(
            variables: Variables, last: np.ndarray, length: int
        ) -> tuple[Rows, np.ndarray]:
            rows, lookup = _deduplicate_rows(last, length, self.panel.starts[series][window_series])
            row_series = np.searchsorted(series, self.panel.series_index[rows])
            return Rows(take(variables, rows), to_device(row_series), to_device(lookup)), lookup

        past_rows, lookup = gather_rows(past, origins, self.layout.lookback)
        return Inputs(
            Rows(take(static, series), to_device(np.arange(len(series))), to_device(window_series)),
            past_rows,
            gather_rows(future, origins + self.layout.horizon, self.layout.horizon)[0],
            Runs(*map(to_device, _join_runs(origins, lookup, self.panel.spec.run_length))),
            to_device(self._series_indices[origin_series]),
        )

    def target_history(self, origins: np.ndarray, rows: int) -> np.ndarray:
        """Return the scaled target over the last `rows` rows up to each of `origins`."""
        target = self._host_variables[1].reals[:, 0].numpy()
        return target[self._compute_past_rows(origins, rows)]  # [origins, rows]

    def get_column_history(self, name: str, origins: np.ndarray, rows: int) -> np.ndarray:
        """Return the unscaled column `name` over the last `rows` rows up to each of `origins`."""
        values = self.panel.inputs[name].to_numpy()[self._compute_past_rows(origins, rows)]
        return values.astype(np.float64, copy=False)

    def labels(self, origins: np.ndarray) -> np.ndarray:
        """Return the scaled labels of `origins`: [origins, horizon]."""
        center, scale = (part[:, None] for part in self._target.at(origins))
        return (self.panel.labels(origins) / self._term_counts - center) / scale

    def to_target_units(self, origins: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Undo the scaling of `values` [origins, horizon, any] at `origins`."""
        center, scale = (part[:, None, None] for part in self._target.at(origins))
        return (values * scale + center) * self._term_counts[:, None]

    def scales(self, origins: np.ndarray) -> np.ndarray:
        """Return the target's scale at each of `origins`."""
        return self._target.at(origins)[1]

    def get_series_indices(self, origins: np.ndarray) -> np.ndarray:
        """Return the index among the trained series for each of `origins`, or -1."""
        return self._series_indices[self.panel.series_index[origins]]

    def _compute_past_rows(self, origins: np.ndarray, rows: int) -> np.ndarray:
        """Return row indices. A series with fewer than `rows` rows repeats its first row."""
        first = self.panel.starts[self.panel.series_index[origins]]
        return np.maximum(origins[:, None] + np.arange(1 - rows, 1), first[:, None])

    def _get_variables_for(self, device: torch.device) -> tuple[Variables, ...]:
        """Return the static and past variables: on `device` if they fit, otherwise on the host."""
        if device not in self._device_variables:
            size = sum(part.nbytes for group in self._host_variables for part in group)
            storage_device = device if fits_on_device(device, size) else torch.device("cpu")
            self._device_variables[device] = tuple(
                Variables(*(part.to(storage_device) for part in group))
                for group in self._host_variables
            )
        return self._device_variables[device]

    def _encode_static(self) -> Variables:
        panel, group, rows = self.panel, self.layout.static, self.panel.starts[:-1]
        reals = np.empty((len(rows), len(group.reals)), np.float32)
        for column, name in enumerate(group.reals):
            reals[:, column] = self.preprocessor.scaler(panel, name).encode(rows)
        return Variables(torch.from_numpy(reals), self._encode_categories(group, rows))

    def _encode_past(self) -> Variables:
        panel, group = self.panel, self.layout.past
        scalers = [self.preprocessor.scaler(panel, name) for name in group.reals]
        reals, sizes = np.empty((len(panel.times), len(scalers)), np.float32), np.diff(panel.starts)

        def encode_block(block: tuple[slice, slice]) -> None:
            series, rows = block
            for column, scaler in enumerate(scalers):
                reals[rows, column] = scaler.encode_block(series, rows, sizes[series])

        map_on_threads(encode_block, panel.blocks())
        for column, scaler in enumerate(scalers):
            scaler.correct_block(reals[:, column])
        return Variables(torch.from_numpy(reals), self._encode_categories(group, slice(None)))

    def _reencode_column(self, past: Variables, name: str) -> Variables:
        panel, group = self.panel, self.layout.past
        if name in group.categoricals:
            codes = past.codes.clone()
            column = list(group.categoricals).index(name)
            codes.numpy()[:, column] = self.preprocessor.encode_category(panel, name)
            return past._replace(codes=codes)
        reals, scaler = past.reals.clone(), self.preprocessor.scaler(panel, name)
        encoded = reals.numpy()[:, group.reals.index(name)]
        encoded[:] = scaler.encode_block(slice(None), slice(None), np.diff(panel.starts))
        scaler.correct_block(encoded)
        return past._replace(reals=reals)

    def _encode_categories(self, group: Group, rows: np.ndarray | slice) -> Tensor:
        codes = np.empty((len(self.panel.times[rows]), len(group.categoricals)), np.int32)
        for column, name in enumerate(group.categoricals):
            codes[:, column] = self.preprocessor.encode_category(self.panel, name)[rows]
        return torch.from_numpy(codes)


def _deduplicate_rows(
    last: np.ndarray, length: int, first: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of windows that end at `last`, and each window's indices into them.

    Equivalent to np.unique with its inverse, but sorts the windows rather than all their rows.
    """
    order = last.argsort()
    row_counts = np.minimum(length, last - first + 1)
    row_gaps = np.diff(last[order], prepend=-1)
    new_row_counts = np.minimum(row_counts[order], row_gaps)
    total = new_row_counts.cumsum()
    rows = np.arange(total[-1]) + (last[order] + 1 - total).repeat(new_row_counts)
    end = np.empty_like(total)
    end[order] = total - 1
    return rows, end[:, None] + np.maximum(np.arange(1 - length, 1), 1 - row_counts[:, None])


def _join_runs(
    origins: np.ndarray, lookup: np.ndarray, max_run_length: int
) -> tuple[np.ndarray, np.ndarray]:
    """See `Runs`. The rows of consecutive origins are also adjacent among the shared rows."""
    position = np.arange(len(origins))
    breaks = np.diff(origins, prepend=-2) != 1
    offset = (position - np.maximum.accumulate(position * breaks)) % max_run_length
    run = (offset == 0).cumsum() - 1
    heads = lookup[offset == 0]
    extensions = np.minimum(np.arange(1, offset.max() + 1), np.bincount(run)[:, None] - 1)
    joined = np.concatenate([heads, heads[:, -1:] + extensions], axis=1)
    return joined, np.stack([run, lookup.shape[1] - 1 + offset], axis=1)


@dataclass(frozen=True, eq=False)
class Windows:
    """Origins to forecast from."""

    _data: EncodedPanel
    origins: np.ndarray

    def __len__(self) -> int:
        return len(self.origins)

    def __getitem__(self, selection: np.ndarray | slice) -> Self:
        return replace(self, origins=self.origins[selection])

    @property
    def layout(self) -> InputSchema:
        """The input schema."""
        return self._data.layout

    @property
    def times(self) -> np.ndarray:
        """The time of each origin."""
        return self._data.panel.times[self.origins]

    def inputs(self, device: torch.device | str = "cpu") -> Inputs:
        """Gather the windows' inputs on `device`."""
        return self._data.gather(self.origins, torch.device(device))

    def target_history(self, rows: int) -> np.ndarray:
        """The scaled target over the last `rows` rows, oldest first: [origins, rows]."""
        return self._data.target_history(self.origins, rows)

    def scales(self) -> np.ndarray:
        """The size of one scaled unit of the target at each origin: [origins]."""
        return self._data.scales(self.origins)

    def get_series_indices(self) -> np.ndarray:
        """The index of each origin's series among the trained ones, or -1: [origins]."""
        return self._data.get_series_indices(self.origins)

    @property
    def trained_series_count(self) -> int:
        """The number of series that the preprocessor was fitted on."""
        return len(self._data.preprocessor.series)

    def get_column_history(self, name: str, rows: int) -> np.ndarray:
        """Return the last `rows` rows of the numeric column `name`, unscaled, NaN where missing."""
        return self._data.get_column_history(name, self.origins, rows)

    def split_by_series(self, columns: list[str]) -> Iterator[SeriesRows]:
        """Yield each series' `columns`, for filters. The origins must be sorted."""
        panel = self._data.panel
        series_indices = self._data.preprocessor.get_series_indices(panel)
        arrays = [panel.inputs[name].to_numpy() for name in columns]
        for index, (start, stop) in enumerate(
            pairwise(np.searchsorted(self.origins, panel.starts))
        ):
            if start < stop:
                rows = slice(panel.starts[index], self.origins[stop - 1] + 1)
                values = np.stack([array[rows] for array in arrays], axis=1, dtype=np.float64)
                origins = self.origins[start:stop] - rows.start
                name = panel.series.categories[index]
                yield SeriesRows(name, series_indices[index], slice(start, stop), origins, values)

    def chunks(self, device: torch.device | str = "cpu") -> Iterator[Self]:
        """Yield consecutive chunks sized for `device`, which bounds memory use."""
        positions = (
            _POSITIONS_PER_CHUNK if torch.device(device).type == "cpu" else _POSITIONS_PER_GPU_CHUNK
        )
        size = max(1, positions // (self.layout.lookback + self.layout.horizon))
        return (self[start : start + size] for start in range(0, len(self), size))


class LabeledWindows(Windows):
    """Training origins: windows whose labels are known."""

    @cached_property
    def cache(self) -> dict[str, Any]:
        """Results that models which are fitted on these same windows can share."""
        return {}

    def labels(self) -> np.ndarray:
        """Return the scaled labels, NaN where missing: [origins, horizon]."""
        return self._data.labels(self.origins)

    def compute_equal_weights(self) -> np.ndarray:
        """Return 1 per origin, or less for the series that `fit_series_weights` discounts."""
        return self._data.series_weights[self._data.panel.series_index[self.origins]]

    def compute_scale_weights(self) -> np.ndarray:
        """Weight each window by its series' scale, as its errors are in the target's units.

        Otherwise a nearly constant series, which has a tiny scale, dominates a pooled fit.
        """
        return self.scales() * self.compute_equal_weights()  # [origins]

    def filter_by_history(self, rows: int) -> Self:
        """Return the windows with at least `rows` rows of history, or all if under 10% qualify."""
        has_history = self._data.panel.count_history_rows(self.origins) >= rows
        return self[has_history] if 0.1 <= has_history.mean() < 1 else self

    def subsample(self, max_count: int) -> Self:
        """Return at most `max_count` windows, drawn uniformly over the series and their history."""
        if len(self) <= max_count:
            return self
        # Not a fixed stride, which could alias with a season.
        return self[np.sort(np.random.default_rng(0).choice(len(self), max_count, replace=False))]
