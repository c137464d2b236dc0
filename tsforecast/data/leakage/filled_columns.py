"""Finding the inputs that were filled from later rows, backward or by interpolation."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tsforecast.data.leakage.backfill import Runs
from tsforecast.data.leakage.interpolation import find_interpolated_series
from tsforecast.data.panel import Panel
from tsforecast.data.row_sets import RowSet
from tsforecast.errors import format_list

_MAX_ROWS, _MIN_ROWS_PER_SERIES = 2**18, 128
_REPEAT_TOLERANCE = 1e-7


def find_filled_columns(panel: Panel, names: list[str]) -> dict[str, str]:
    """Map the columns `names` of `panel` that look filled from later rows to the evidence."""
    stops = panel.last_rows + 1
    row_count = max(_MIN_ROWS_PER_SERIES, _MAX_ROWS // len(stops))
    rows = RowSet(np.maximum(panel.starts[:-1], stops - row_count), stops).rows()
    found = {}
    for name in names:
        for evidence, codes in _check_column(panel, name, rows):
            if len(codes):
                series = format_list(f"'{label}'" for label in panel.series.categories[codes])
                found[name] = evidence + f" in series {series}" * (len(codes) < len(stops))
                break
    return found


def _check_column(panel: Panel, name: str, rows: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each check's description, and the codes of the series that fail it."""
    column, series = panel.inputs[name].iloc[rows], panel.series_index[rows].astype(int)
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    values = (column.cat.codes.where(column.notna()) if is_categorical else column).to_numpy(float)
    # A known input may depend on its own later values, but not on later outcomes.
    is_observed = name not in panel.spec.known and not is_categorical
    if is_observed:
        codes = find_interpolated_series(values, panel.times[rows], series)
        yield "looks interpolated toward later values", codes
        yield from _check_spreads(panel, values, rows)
    runs = Runs(values, series)
    if not runs.is_testable:
        return

    target, label = panel.target[rows].astype(float), f"'{panel.spec.target}'"
    returns = target if panel.target_kind == "return" else None
    returns = returns if panel.returns is None else panel.returns[rows]
    evidence = "looks back-filled: its repeated values anticipate"
    yield f"{evidence} {label}", runs.find_copies(target)
    if returns is not None:
        yield f"{evidence} the return", runs.find_previews(np.nancumsum(returns))
    if is_observed and runs.is_continuous:
        yield f"{evidence} {label}", runs.find_previews(target)
        yield "looks back-filled: it is empty only after its last value", runs.find_unfilled_ends()


def _check_spreads(
    panel: Panel, values: np.ndarray, rows: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Check `values` as a filled column's difference from the target, or its ratio to it."""
    target, series = panel.target[rows].astype(float), panel.series_index[rows].astype(int)
    with np.errstate(all="ignore"):
        views = [target + values, target - values, target * values, target * (1 + values)]
    for view in views:
        is_repeat = np.isclose(view[1:], view[:-1], rtol=_REPEAT_TOLERANCE, atol=0)
        run_starts = np.maximum.accumulate(np.arange(len(view)) * np.append(True, ~is_repeat))
        runs = Runs(view[run_starts], series)
        relative = f"relative to '{panel.spec.target}'"
        # A value that repeats only where the target or the column does is checked by itself.
        is_moving = (np.diff(target) != 0) & (np.diff(values) != 0)
        if runs.is_testable and is_moving[is_repeat].mean() > 0.9 and runs.is_continuous:
            yield f"looks back-filled {relative}", runs.find_copies(target)
        if is_moving.mean() > 0.9:
            yield (
                f"looks interpolated {relative}",
                find_interpolated_series(view, panel.times[rows], series),
            )
