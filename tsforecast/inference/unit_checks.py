"""Rejects new data in which a trained series has other units, since its scaler is fixed."""

from functools import cached_property

import numpy as np
import pandas as pd

from tsforecast.data.panel import Panel
from tsforecast.data.row_sets import RowSet
from tsforecast.data.table import Table
from tsforecast.errors import UserError
from tsforecast.inference.history_checks import describe_series, match_rows
from tsforecast.inference.stored_model import StoredModel
from tsforecast.observer import Observer
from tsforecast.target_kinds import VARIANCE_SCALES

# On the rows that the data shares with training. Vendors' figures for one asset stay within these.
_MAX_SHARED_RATIO, _MAX_SHARED_DEVIATIONS = 1.25, 3
_SAME_DEVIATIONS, _MAX_FEATURE_DEVIATIONS = 0.25, 0.5
# On other rows, over the range of training: for a smooth level such as a price, and for the rest.
_MAX_LEVEL_RATIO, _MAX_SIZE_RATIO = 5, 12
# A step between two rows: of a level, as a ratio, and of a noisy column, in standard deviations.
_MAX_LEVEL_JUMP, _MAX_JUMP_DEVIATIONS = 8, 10
# A step is lasting once this many rows follow it, or at once if it is of this ratio.
_MIN_LASTING_ROWS, _CERTAIN_LEVEL_JUMP = 5, 50
_RECENT_ROWS = 500
_REMEDY = (
    "Convert it to the units of training, or fit again on this data. If it is another series, "
    "give it another id. If the move is real, include the last training rows."
)


def validate_units(model: StoredModel, panel: Panel, table: Table, observer: Observer) -> None:
    """Raise a UserError that names the column and the series.

    Args:
        model: The stored model.
        panel: The new data.
        table: The table that `panel` was built from.
        observer: Is warned of a jump in a minority of the series, which may be a real move.
    """
    stored, matched = model.panel, match_rows(model.panel, panel)
    trained_series = pd.Index(model.preprocessor.series)
    series_count = panel.series.categories.isin(trained_series).sum()
    with_units = {*model.is_categorical_by_column, *panel.spec.features, "log_realized_volatility"}
    for name in (n for n in model.preprocessor.reals if n in with_units and n in model.used_inputs):
        comparison = _ColumnComparison(model, panel, name, matched)
        ratios = comparison.compare_shared_rows().dropna()
        is_certain = len(ratios) > 0
        if not is_certain:
            ratios = comparison.compare_new_rows()
        if not len(ratios):
            continue
        problem = (
            f"'{name}'{describe_series(trained_series[ratios.index])} is about "
            f"{ratios.iloc[0]:.3g} times its size in training, as if in other units."
        )
        if is_certain or len(ratios) >= series_count / 2 or _is_power_of_ten(ratios).any():
            raise UserError(f"{problem} {_REMEDY}")
        observer.log_warning(f"{problem} If so, convert it. If the move is real, fit again soon.")
    training_ends = pd.Series(stored.times[stored.last_rows], stored.series.categories)
    for row in [] if table.is_split is None else np.flatnonzero(table.is_split):
        name = table.series[row]
        if name in model.preprocessor.series and table.times[row] > training_ends[name]:
            raise UserError(
                f"A price changes its units on {table.describe_row(row)}, after training. {_REMEDY}"
            )


def _is_power_of_ten(ratios: pd.Series) -> pd.Series:
    """Within a quarter of 100, 1,000 and so on, or of their inverses."""
    exponents = np.log10(ratios).abs()
    return (exponents > 1.5) & ((exponents - exponents.round()).abs() < 0.1)


class _ColumnComparison:
    """One column in the stored rows and in the new data. Results are per trained series."""

    def __init__(
        self, model: StoredModel, panel: Panel, name: str, matched: tuple[np.ndarray, np.ndarray]
    ) -> None:
        self.preprocessor, self.stored, self.panel, self.name = (
            model.preprocessor,
            model.panel,
            panel,
            name,
        )
        variance_scale = (
            VARIANCE_SCALES.get(panel.target_kind) if name == panel.spec.target else None
        )
        # Other units shift a logarithm, so it is compared after exp.
        self.is_log = name == "log_realized_volatility" or (
            variance_scale and variance_scale.is_log
        )
        column = self.preprocessor.reals.index(name)
        center, scale = self.preprocessor.center[:, column], self.preprocessor.scale[:, column]
        if self.is_log:
            center, scale = np.exp(center), np.exp(center) * np.expm1(scale)
        self.center, self.scale = pd.Series(np.abs(center)), pd.Series(scale)
        self.before, self.after = self._read(self.stored, matched[0]), self._read(panel, matched[1])
        self.stored_sizes = _compute_sizes(self._read_recent(self.stored))

    def compare_new_rows(self) -> pd.Series:
        """For the series that are far from their training values, their size over those."""
        ratios = self._compare_ranges().combine_first(self._find_lasting_jumps())
        return ratios.combine_first(self._find_lasting_shifts()).dropna()

    def compare_shared_rows(self) -> pd.Series:
        """For the series whose training rows now have other values, the ratio of the two."""
        log_ratios = np.log(_compute_sizes(self.after) / _compute_sizes(self.before))
        by_slot = log_ratios.groupby(level=0)
        scatter = self._reduce((log_ratios - by_slot.transform("median")).abs(), "median")
        typical = self._reduce(log_ratios, "median")
        is_proportional = (scatter < 0.1) & (self._reduce(log_ratios, "count") >= 3)
        is_rescaled = is_proportional & (typical.abs() > np.log(_MAX_SHARED_RATIO))
        shift = self._reduce(self.after - self.before, "median").abs()
        # A user's function may also depend on where the history starts, as a running total does.
        limit = (
            _MAX_FEATURE_DEVIATIONS
            if self.name in self.panel.spec.features
            else _MAX_SHARED_DEVIATIONS
        )
        return np.exp(typical[is_rescaled | (shift > limit * self.scale)])

    def _compare_ranges(self) -> pd.Series:
        """Unless the shared rows agree, which shows that a later move is real."""
        distance = self._reduce((self.after - self.before).abs(), "median")
        is_same = distance <= _SAME_DEVIATIONS * self.scale
        usual, largest = (self._reduce(self.stored_sizes, how) for how in ("median", "max"))
        sizes = _compute_sizes(self._read_recent(self.panel))
        size, limit = (
            self._reduce(sizes, "median"),
            np.where(self._is_level, _MAX_LEVEL_RATIO, _MAX_SIZE_RATIO),
        )
        is_large = size > limit * np.fmax(largest, self.center + 3 * self.scale)
        is_small = limit * self._reduce(sizes, "quantile", 0.9) < np.fmin(
            usual, self.center + self.scale
        )
        return (size / usual)[(is_large | is_small) & ~is_same]

    def _find_lasting_jumps(self) -> pd.Series:
        """Huge steps of a smooth level after training, unless they cancel each other."""
        sizes = _compute_sizes(self._new_values).dropna()
        steps = np.log(sizes).groupby(level=0).diff()
        is_lasting = sizes.groupby(level=0).cumcount(ascending=False) >= _MIN_LASTING_ROWS - 1
        is_jump = steps.abs() > np.log(_MAX_LEVEL_JUMP)
        totals = self._reduce(steps[is_jump], "sum")
        limit = np.where(
            self._reduce(is_jump & is_lasting, "sum") > 0, _MAX_LEVEL_JUMP, _CERTAIN_LEVEL_JUMP
        )
        return np.exp(totals[self._is_level & (totals.abs() > np.log(limit))])

    def _find_lasting_shifts(self) -> pd.Series:
        """A noisy column that has stepped far out of its training range, as from °C to kelvin."""
        stored = self._read_recent(self.stored)
        last_stored = self._reduce(stored, "last")
        values = pd.concat([last_stored, self._new_values]).dropna()
        largest_step = self._reduce(values.groupby(level=0).diff().abs(), "max")
        newest = self._new_values.dropna().groupby(level=0).tail(_MIN_LASTING_ROWS)
        distances = (newest - last_stored.reindex(newest.index)).abs()
        limit = _MAX_JUMP_DEVIATIONS * self.scale
        is_shifted = (self._reduce(distances, "min") > limit) & (largest_step > limit)
        is_shifted &= self._reduce(newest, "count") == _MIN_LASTING_ROWS
        # Not a trend or a random walk, which leaves its range by itself.
        usual_step = self._reduce(stored.groupby(level=0).diff().abs(), "median")
        is_noisy = usual_step > 0.1 * self.scale
        ratios = self._reduce(newest.abs(), "median") / self._reduce(self.stored_sizes, "median")
        return ratios[is_shifted & is_noisy & (not self.is_log)]

    @cached_property
    def _new_values(self) -> pd.Series:
        """From the last training row on."""
        panel, training_end = self.panel, self.stored.times[self.stored.last_rows].min()
        return self._read(
            panel, np.flatnonzero(panel.is_historical & (panel.times >= training_end))
        )

    @cached_property
    def _is_level(self) -> pd.Series:
        """Whether the column stayed far from zero, and within a factor of 2, in the stored rows."""
        smallest, largest = (self._reduce(self.stored_sizes, how) for how in ("min", "max"))
        is_complete = self._reduce(self.stored_sizes.notna(), "mean") >= 0.9
        return is_complete & (largest < 2 * smallest) & (self.center > self.scale)

    def _read_recent(self, panel: Panel) -> pd.Series:
        stops = panel.last_rows + 1
        return self._read(
            panel, RowSet(np.maximum(panel.starts[:-1], stops - _RECENT_ROWS), stops).rows()
        )

    def _read(self, panel: Panel, rows: np.ndarray) -> pd.Series:
        values = panel.inputs[self.name].to_numpy()[rows].astype(np.float64)
        series_indices = self.preprocessor.get_series_indices(panel)[panel.series_index[rows]]
        return pd.Series(np.exp(values) if self.is_log else values, series_indices)

    def _reduce(self, values: pd.Series, how: str, *arguments: float) -> pd.Series:
        """One value per trained series, NaN where it has no rows."""
        return values.groupby(level=0).agg(how, *arguments).reindex(self.center.index)


def _compute_sizes(values: pd.Series) -> pd.Series:
    """Absolute values, with NaN for zero, which is the same in all units."""
    return values.abs().where(values != 0)
