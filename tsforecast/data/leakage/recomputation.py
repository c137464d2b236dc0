"""A derived input must not change when later rows are removed."""

from dataclasses import replace

import numpy as np

from tsforecast.data.building import build_panel
from tsforecast.data.panel import Panel
from tsforecast.data.table import Table
from tsforecast.data.timeindex.parsing import format_location
from tsforecast.errors import UserError

_MAX_SERIES, _MAX_ROWS = 2, 5000
_CUT_FRACTIONS = np.array([0.37, 0.53, 0.71, 0.89])  # uneven, to avoid aligning with a season
_MIN_ROWS = 10
_MAX_GAP_CUTS = 8


def rows_to_recompute(table: Table) -> Table:
    """Select the first rows of the longest series of `table`."""
    series = sorted(table.get_series_rows().values(), key=lambda rows: rows.start - rows.stop)
    parts = [
        np.arange(rows.start, min(rows.stop, rows.start + _MAX_ROWS))
        for rows in series[:_MAX_SERIES]
    ]
    return table.select(np.sort(np.concatenate(parts)))


def recompute_on_less(table: Table, panel: Panel) -> None:
    """Raise a UserError if a derived input of `panel` changes when `table` is truncated."""
    float_columns = panel.inputs.select_dtypes("float").columns
    derived = [name for name in float_columns if name not in table.columns]
    if not derived:
        return
    for series, rows in table.get_series_rows().items():
        # Fewer rows might suggest another exchange, and so other gaps.
        spec = replace(panel.spec, calendar=panel.frequency.calendars.get(series))
        origins = _choose_cut_times(panel, series, table.times[rows.stop - 1])
        if spec.features and len(origins):
            origins = np.union1d(origins, _find_gap_times(table, rows, origins[0]))
        for origin in origins:
            kept = rows.start + np.flatnonzero(table.times[rows] <= origin)
            truncated = build_panel(table.select(kept), spec, panel.frequency, validate_times=False)
            for name in derived:
                _validate_unchanged(name, truncated, panel)


def _choose_cut_times(panel: Panel, series: str, last: np.generic) -> np.ndarray:
    """Choose the times at which to truncate the series."""
    if series not in panel.series.categories:
        return panel.times[:0]
    index = panel.series.categories.get_loc(series)
    rows = slice(panel.starts[index], panel.last_rows[index])
    times = panel.times[rows][~np.isnan(panel.target[rows]) & (panel.times[rows] < last)]
    return (
        times[(len(times) * _CUT_FRACTIONS).astype(int)] if len(times) >= _MIN_ROWS else times[:0]
    )


def _find_gap_times(table: Table, rows: slice, earliest: np.generic) -> np.ndarray:
    """Times at which a column is empty before a value, where a backward fill would look ahead."""
    times, is_empty = table.times[rows][:-1], table.columns.iloc[rows].isna().to_numpy()
    is_gap = is_empty[:-1] & ~is_empty[1:] & (times >= earliest)[:, None]  # [rows, columns]
    return np.unique(times[is_gap.argmax(axis=0)[is_gap.any(axis=0)]])[:_MAX_GAP_CUTS]


def _validate_unchanged(name: str, truncated: Panel, panel: Panel) -> None:
    series, is_known = truncated.series[0], name in panel.spec.known
    start = panel.starts[panel.series.categories.get_loc(series)]
    rows = slice(start, start + len(truncated.times))
    # After a gap or an unscheduled closure, the same row is another date.
    is_same_time = np.logical_and.accumulate(truncated.times == panel.times[rows])
    before, after = panel.inputs[name].to_numpy()[rows], truncated.inputs[name].to_numpy()
    is_same = np.isclose(after, before, rtol=1e-6, atol=1e-12, equal_nan=True)
    changed = is_same_time & (truncated.is_historical | is_known) & ~is_same
    if not changed.any():
        return
    usable = (
        f"values {panel.spec.horizon} or more rows earlier"
        if is_known
        else "that row and earlier ones only"
    )
    raise UserError(
        f"Leak: the feature '{name}' changes on "
        f"{format_location(series, truncated.times[changed.argmax()])} when the rows after "
        f"{format_location(series, truncated.times[truncated.last_rows[0]])} are removed. "
        f"Compute each row from {usable}."
    )
