"""Every input of every series, stored once as flat columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from tsforecast.data.features.registry import find_feature
from tsforecast.data.row_sets import RowSet, series_starts
from tsforecast.data.spec import DataSpec
from tsforecast.data.timeindex.frequency import Frequency
from tsforecast.target_kinds import TargetKind

BLANK_CATEGORY = ""  # a known input that the user left empty in a supplied future row
_ROWS_PER_BLOCK = 2**17


@dataclass(frozen=True, eq=False)
class Panel:
    """Rows sorted by series, then time.

    Each series ends in `horizon` rows that lie past its data. They hold only what is known ahead,
    so a forecast past the end is an ordinary window.
    """

    spec: DataSpec
    frequency: Frequency
    series: pd.Categorical  # [rows]
    times: np.ndarray  # [rows]
    segment_id: np.ndarray  # [rows], equal for rows with no gap between them
    inputs: pd.DataFrame  # [rows, inputs], float or category, NaN where empty
    findings: list[str]
    returns: np.ndarray | None = None  # [rows], each bar's log return, where a close was read
    target_offsets: Sequence[str] = ()  # the derived inputs with `Feature.is_target_offset`

    @property
    def series_index(self) -> np.ndarray:
        """Per row, in the smallest integer type that holds it."""
        return self.series.codes

    @cached_property
    def starts(self) -> np.ndarray:
        """Each series' first row, and at the end the number of rows."""
        return series_starts(self.series)

    @property
    def last_rows(self) -> np.ndarray:
        """Each series' last row of data: the origin of a forecast past the end."""
        return self.starts[1:] - self.spec.horizon - 1

    @cached_property
    def is_historical(self) -> np.ndarray:
        """Per row, False for the `horizon` future rows at the end of each series."""
        return RowSet(self.starts[:-1], self.last_rows + 1).mask(len(self.times))

    @cached_property
    def target(self) -> np.ndarray:
        """The target column, [rows]."""
        return self.inputs[self.spec.target].to_numpy()

    @property
    def origins(self) -> np.ndarray:
        """The row indices of `origin_set`."""
        return self.origin_set.rows()

    @cached_property
    def origin_set(self) -> RowSet:
        """Rows with a target value up to them, followed by a gap-free horizon with a label."""
        horizon, size = self.spec.horizon, len(self.times)
        is_present = ~np.isnan(self.target)
        present = RowSet.where(is_present)
        first = np.append(present.starts, size)[np.searchsorted(present.stops, self.starts[:-1])]
        is_origin = RowSet.between(first, self.last_rows - horizon + 1).mask(size)[:-horizon]
        is_origin &= self.segment_id[:-horizon] == self.segment_id[horizon:]
        # A run of empty targets excludes the origins whose whole label span lies within it.
        empty, label_span = RowSet.where(~is_present), 1 if self.spec.is_aggregated else horizon
        unlabeled = RowSet.between((empty.starts - 1).clip(0), empty.stops - label_span)
        return RowSet.where(is_origin & ~unlabeled.mask(size)[:-horizon])

    @property
    def target_kind(self) -> TargetKind | None:
        """What the labels measure, from `data.target_kind` or the target's feature."""
        feature = find_feature(self.spec.target)
        kind = self.spec.target_kind or (feature.kind if feature else None)
        # A sum of volatilities or logarithms is neither.
        return None if self.spec.aggregate == "sum" and kind not in ("variance", "return") else kind

    def filled(self, name: str) -> pd.Series:
        """Return the numeric input `name`, forward-filled within each series."""
        values = self.inputs[name].to_numpy(copy=True)
        rows, fillers = self.fillers(name)
        values[rows] = fillers
        return pd.Series(values, name=name, copy=False)

    def fillers(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the empty rows of input `name`, and their forward-fill values (NaN if none)."""
        values = self.inputs[name].to_numpy()
        empty = RowSet.where(np.isnan(values))
        rows, earlier = empty.rows(), (empty.starts - 1).repeat(empty.stops - empty.starts)
        is_same_series = earlier >= self.starts[self.series_index[rows]]
        return rows, np.where(
            is_same_series & (name not in self.spec.expiring), values[earlier], np.nan
        )

    def blocks(self) -> Iterator[tuple[slice, slice]]:
        """Yield slices of whole series and of their rows, small enough for the CPU cache."""
        _, first_series = np.unique(self.starts[:-1] // _ROWS_PER_BLOCK, return_index=True)
        for first, stop in pairwise([*first_series, len(self.starts) - 1]):
            yield slice(first, stop), slice(self.starts[first], self.starts[stop])

    def first_rows_after(self, time: np.generic) -> np.ndarray:
        """Return each series' first historical row after `time`, or else its first future row."""
        low, high = self.starts[:-1], self.last_rows + 1
        while (low < high).any():  # one bisection for all series
            middle = (low + high) // 2
            is_early = (self.times[middle] <= time) & (low < high)
            low, high = np.where(is_early, middle + 1, low), np.where(is_early, high, middle)
        return low

    def count_history_rows(self, origins: np.ndarray) -> np.ndarray:
        """Count the rows of its series up to and including each of `origins`."""
        return origins - self.starts[self.series_index[origins]] + 1

    def get_future_rows(self, origins: np.ndarray) -> np.ndarray:
        """Return the indices of the `horizon` rows after each of `origins`."""
        return origins[:, None] + np.arange(1, self.spec.horizon + 1)  # [origins, horizon]

    def labels(self, origins: np.ndarray) -> np.ndarray:
        """Return the labels of `origins`, in the target's units: [origins, horizon]."""
        values = self.target[self.get_future_rows(origins)].astype(np.float64)
        if self.spec.aggregate == "sum":
            return values.cumsum(axis=1)
        return compute_running_mean(values) if self.spec.aggregate == "mean" else values

    def select(self, rows: np.ndarray) -> "Panel":
        """Return a panel of the given `rows`, without `returns`."""
        return Panel(
            self.spec,
            self.frequency,
            self.series[rows].remove_unused_categories(),
            self.times[rows],
            self.segment_id[rows],
            self.inputs.iloc[rows].reset_index(drop=True),
            self.findings,
            target_offsets=self.target_offsets,
        )


def compute_running_mean(values: np.ndarray) -> np.ndarray:
    """Compute the mean of `values` over steps 1 to k, for each k: [origins, horizon]."""
    return values.cumsum(axis=1) / np.arange(1, values.shape[1] + 1)
