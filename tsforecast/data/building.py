"""Building a panel from a table: gaps, future rows and derived inputs."""

import numpy as np
import pandas as pd

from tsforecast.data import findings
from tsforecast.data.features.derivation import add_derived_inputs
from tsforecast.data.features.history import History
from tsforecast.data.features.registry import TARGET_OFFSETS
from tsforecast.data.panel import BLANK_CATEGORY, Panel
from tsforecast.data.prices.bars import without_faults
from tsforecast.data.row_sets import RowSet
from tsforecast.data.spec import DataSpec
from tsforecast.data.table import Table
from tsforecast.data.timeindex.continuation import (
    FrequencyGroups,
    assign_frequencies,
    compute_forecast_times,
)
from tsforecast.data.timeindex.frequency import Frequency
from tsforecast.data.timeindex.frequency_inference import infer_frequency
from tsforecast.data.timeindex.gaps import Gaps, find_gaps, with_calendars
from tsforecast.data.timeindex.live_rows import find_live_rows
from tsforecast.errors import UserError
from tsforecast.utils.threads import map_on_threads


def build_panel(
    table: Table,
    spec: DataSpec,
    frequency: Frequency | None = None,
    consume: bool = False,
    validate_times: bool = True,
) -> Panel:
    """Build the panel of all inputs, with `spec.horizon` future rows per series.

    Args:
        table: The parsed and sorted columns.
        spec: The column roles and the window shape.
        frequency: A trained model's frequency, which the table must match. Inferred if None.
        consume: Remove the columns from `table` one by one, so that none is in memory twice.
        validate_times: Reject a series whose last timestamps no frequency continues.
    """
    table, frequency, messages = _resolve_frequency(table, spec, frequency)
    gaps = find_gaps(table, frequency)
    frequencies = assign_frequencies(table, frequency, spec.calendar, validate_times)
    lengths = _count_observed_rows(table, spec)
    row_mapping = _RowMapping(table, lengths, spec.horizon)
    messages += findings.describe_gaps(table, gaps) + findings.describe_bad_bars(table)
    messages += findings.describe_rows_ahead(table, lengths)
    messages += findings.describe_empty_cells(table, row_mapping.is_historical, spec)

    future = np.flatnonzero(~row_mapping.is_historical)
    known_ahead = table.columns.filter(items=spec.known).iloc[future].copy()
    columns = dict(table.columns.items())
    for name in columns if consume else ():
        del table.columns[name]

    def expand_input(name: str) -> np.ndarray | pd.Categorical:
        if name in spec.static:
            return row_mapping.repeat_static(_get_static_values(columns.pop(name), table.series))
        return row_mapping.expand_column(columns.pop(name))

    names = list(columns)
    inputs = dict(zip(names, map_on_threads(expand_input, names), strict=True))
    prices = without_faults(table.bars).items()
    bars = row_mapping.build_frame(
        {name: row_mapping.expand_column(column) for name, column in prices}
    )
    series, segment_id = row_mapping.build_series(), row_mapping.compute_segment_ids(gaps)
    times = row_mapping.build_times(frequencies)
    if frequency.calendars:
        messages += findings.describe_expired_calendars(times.max(), frequency)
    history = History(times, segment_id, bars, frequency, spec.horizon)
    returns = history.log_return(1).to_numpy() if "close" in bars else None
    derived = set(spec.columns) - {*inputs, *spec.features}
    offsets = [name for name in TARGET_OFFSETS if name in derived]
    panel = Panel(
        spec,
        frequency,
        series,
        times,
        segment_id,
        row_mapping.build_frame(inputs),
        messages,
        returns,
        offsets,
    )
    if len(future):
        set_known_ahead(panel, table.series[future], table.times[future], known_ahead)
    _fill_shadowing_columns(panel)
    add_derived_inputs(panel, bars)
    if np.isnan(panel.target).all():
        raise _make_empty_target_error(spec)
    return panel


def set_known_ahead(
    panel: Panel, series: pd.Categorical, times: np.ndarray, values: pd.DataFrame
) -> int:
    """Write known inputs into the future rows, and return the number of rows that matched.

    Args:
        panel: The panel to modify in place.
        series: The series of each row of `values`.
        times: The timestamp of each row of `values`.
        values: One column per known input.
    """
    future = np.flatnonzero(~panel.is_historical)
    given = pd.MultiIndex.from_arrays([np.asarray(series, object), times])
    expected = pd.MultiIndex.from_arrays(
        [np.asarray(panel.series[future], object), panel.times[future]]
    )
    indices = given.get_indexer(expected)
    for name in values:
        column = panel.inputs[name]
        supplied = values[name].iloc[indices[indices >= 0]].set_axis(future[indices >= 0])
        if isinstance(column.dtype, pd.CategoricalDtype):
            if supplied.hasnans:
                supplied = supplied.cat.add_categories(BLANK_CATEGORY).fillna(BLANK_CATEGORY)
            column = column.cat.set_categories(column.cat.categories.union(supplied.cat.categories))
            supplied = supplied.cat.set_categories(column.cat.categories)
        panel.inputs[name] = supplied.reindex(column.index).fillna(column)
    return int((indices >= 0).sum())


def _fill_shadowing_columns(panel: Panel) -> None:
    """Forward-fill file columns that only share the name of an expiring derived input."""
    spec, inputs = panel.spec, panel.inputs
    for name in set(spec.expiring) & set(inputs) - {spec.target, *spec.side_columns}:
        filled = inputs[name].groupby(panel.series_index).ffill()
        inputs[name] = filled.where(panel.is_historical, inputs[name])


class _RowMapping:
    """Maps table rows to panel rows: each series' observed rows, then `horizon` future rows."""

    def __init__(self, table: Table, lengths: np.ndarray, horizon: int) -> None:
        self._table, self._horizon, self._is_kept = table, horizon, lengths > 0
        self._names = table.series.categories[self._is_kept]
        self._sizes = lengths[self._is_kept] + horizon
        self._source = _select_first_rows(table, lengths)
        stops = self._sizes.cumsum()
        self._destination = RowSet(stops - self._sizes, stops - horizon)
        self._slices = list(zip(self._source.slices(), self._destination.slices(), strict=True))
        self._future, self._row_count = RowSet(stops - horizon, stops).rows(), stops[-1]
        self.is_historical = self._source.mask(len(table.times))  # [table rows]

    def build_series(self) -> pd.Categorical:
        return pd.Categorical(self._names, self._names).repeat(self._sizes)

    def build_times(self, frequencies: FrequencyGroups) -> np.ndarray:
        table = self._table
        last = table.times[table.starts[:-1]]  # [table series]
        last[self._is_kept] = table.times[self._source.stops - 1]
        future_times = compute_forecast_times(
            last, table.series.categories, frequencies, self._horizon
        )
        return self._scatter(table.times, future_times[self._is_kept].ravel())

    def compute_segment_ids(self, gaps: Gaps) -> np.ndarray:
        segment_starts = gaps.after + 1
        if self._table.is_split is not None:  # no label may span a split either
            segment_starts = np.union1d(segment_starts, np.flatnonzero(self._table.is_split))
        segment_starts = segment_starts[self.is_historical[segment_starts]]
        series = np.searchsorted(self._source.starts, segment_starts, side="right") - 1
        segment_starts += (self._destination.starts - self._source.starts)[series]
        starts = np.union1d(self._destination.starts, segment_starts)
        sizes = np.diff(starts, append=self._row_count)
        return np.arange(len(starts), dtype=np.int32).repeat(sizes)

    def expand_column(self, column: pd.Series) -> np.ndarray | pd.Categorical:
        if isinstance(column.dtype, pd.CategoricalDtype):
            codes = self._scatter(column.array.codes, -1)
            return pd.Categorical.from_codes(codes, dtype=column.dtype)
        return self._scatter(column.to_numpy(), np.nan)

    def repeat_static(self, by_series: pd.Series) -> np.ndarray | pd.Categorical:
        return by_series[self._is_kept].values.repeat(self._sizes)

    def build_frame(self, columns: dict[str, np.ndarray | pd.Categorical]) -> pd.DataFrame:
        return pd.DataFrame(columns, pd.RangeIndex(self._row_count), copy=False)

    def _scatter(self, values: np.ndarray, future: np.ndarray | float) -> np.ndarray:
        result = np.empty(self._row_count, values.dtype)
        for source, destination in self._slices:
            result[destination] = values[source]
        result[self._future] = future
        return result


def _resolve_frequency(
    table: Table, spec: DataSpec, trained_frequency: Frequency | None
) -> tuple[Table, Frequency, list[str]]:
    """Return the table without live rows and closed days, its frequency, and the findings."""
    frequency = trained_frequency or infer_frequency(table.times, table.same_series())
    if (table.times.dtype.kind == "M") == (frequency.unit == "integer"):
        raise UserError(f"The model was trained on rows that come {frequency}. Give it such times.")
    messages = list(table.findings)
    observed_rows = _select_first_rows(table, _count_observed_rows(table, spec))
    if len(live_rows := find_live_rows(table.times, observed_rows, frequency)):
        complete_table = table.select(np.delete(np.arange(len(table.times)), live_rows))
        frequency = trained_frequency or infer_frequency(
            complete_table.times, complete_table.same_series()
        )
        messages += findings.describe_live_rows(table, live_rows, frequency)
        table = complete_table
    names_exchange = spec.calendar not in (None, "none", "auto")
    if names_exchange and trained_frequency is None:
        frequency = frequency.on_weekdays(table.times)
    if names_exchange and not frequency.uses_calendars:
        messages.append(f"data.calendar is not used, as rows come {frequency} with no weekend off.")
    if not frequency.skips_weekends:
        return (
            table,
            with_calendars(frequency, table, spec.calendar, trained_frequency is not None),
            messages,
        )
    # Vendors write a row of nulls for a holiday. It counts as neither a step nor a session.
    is_historical = _select_first_rows(table, _count_observed_rows(table, spec)).mask(
        len(table.times)
    )
    is_closed = is_historical & ~_is_observed(table, spec)
    if is_closed.any():
        messages.append(
            f"{is_closed.sum():,} rows without any value count as days without trading."
        )
        table = table.select(np.flatnonzero(~is_closed))
    return (
        table,
        with_calendars(frequency, table, spec.calendar, trained_frequency is not None),
        messages,
    )


def _is_observed(table: Table, spec: DataSpec) -> np.ndarray:
    """False for rows that hold nothing but known, static and joined inputs."""
    excluded = spec.known + spec.static + spec.side_columns
    columns = [table.columns[name] for name in table.columns if name not in excluded]
    columns += [table.bars[name] for name in table.bars if name not in spec.side_columns]
    is_observed = np.zeros(len(table.times), bool)
    for column in columns:
        if not is_observed.all():
            is_observed |= column.notna().to_numpy()
    return is_observed


def _count_observed_rows(table: Table, spec: DataSpec) -> np.ndarray:
    """Count each series' rows up to its last observation."""
    runs = RowSet.where(_is_observed(table, spec))
    if not len(runs):
        raise _make_empty_target_error(spec)
    starts, stops = table.starts[:-1], table.starts[1:]
    last_stop = np.append(0, runs.stops)[np.searchsorted(runs.starts, stops)]
    return last_stop.clip(starts, stops) - starts


def _select_first_rows(table: Table, lengths: np.ndarray) -> RowSet:
    return RowSet.between(table.starts[:-1], table.starts[:-1] + lengths)


def _get_static_values(column: pd.Series, series: pd.Categorical) -> pd.Series:
    by_series = column.groupby(series.codes)
    changing = by_series.nunique() > 1
    if changing.any():
        raise UserError(
            f"The static input '{column.name}' changes within "
            f"'{series.categories[changing.idxmax()]}'. List it in data.observed or data.known."
        )
    return by_series.first()


def _make_empty_target_error(spec: DataSpec) -> UserError:
    remedy = "Choose another."
    if spec.target == "log_volatility":
        remedy = "It needs bars whose high is above their low. Choose another, such as log_return."
    return UserError(f"The target '{spec.target}' has no value in any row. {remedy}")
