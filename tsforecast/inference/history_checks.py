"""Rejects new data whose history is too short for the slow derived inputs."""

import numpy as np
import pandas as pd

from tsforecast.data.features.registry import find_feature
from tsforecast.data.panel import Panel
from tsforecast.errors import UserError, format_list
from tsforecast.inference.stored_model import StoredModel

_MIN_SHARE_OF_TRAINING_ROWS = 0.9
_MIN_LONG_GAP = 30  # in rows


def match_rows(stored: Panel, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """The rows of data with the same series and time, as row numbers of each panel."""
    stored_rows = np.flatnonzero(stored.is_historical)
    times = stored.times[stored_rows]
    rows = np.flatnonzero(
        panel.is_historical & (panel.times >= times.min()) & (panel.times <= times.max())
    )
    series = panel.series.categories.get_indexer(stored.series.categories)
    keys = pd.MultiIndex.from_arrays([panel.series_index[rows], panel.times[rows]])
    index = keys.get_indexer(
        pd.MultiIndex.from_arrays([series[stored.series_index[stored_rows]], times])
    )
    return stored_rows[index >= 0], rows[index[index >= 0]]


def validate_history_length(model: StoredModel, panel: Panel) -> None:
    """Raise a UserError if a series' history was cut too short for a derived input."""
    spec, profile = panel.spec, model.profile
    required: dict[str, int] = {}
    for name in model.used_inputs:
        if profile and name in profile.feature_rows:
            required[name] = profile.feature_rows[name]
        elif name not in (*model.is_categorical_by_column, *spec.features) and (
            feature := find_feature(name)
        ):
            required[name] = feature.memory().count_required_rows(
                spec.lookback, panel.frequency.season
            )
    if not required:
        return
    slowest, names = max(required, key=required.__getitem__), panel.series.categories
    max_gap = max(_MIN_LONG_GAP, required[slowest] // 4)
    row_counts = pd.Series(_count_rows_since_gap(panel, max_gap), names)
    needed = pd.Series(required[slowest], names)
    if profile:  # no more than training itself had
        trained = pd.Series(profile.series_rows)
        trained = trained.reindex(names, fill_value=trained.max())
        needed = np.minimum(needed, (_MIN_SHARE_OF_TRAINING_ROWS * trained).astype(int))
    # A new series that starts after another is young and not cut, as some were in the backtest.
    first_times = panel.times[panel.starts[:-1]]
    is_young = ~names.isin(model.panel.series.categories) & (first_times > first_times.min())
    is_short = (row_counts < needed) & ~is_young
    if is_short.any():  # training may have had the same short history, or the same gap
        is_short &= ~names.isin(_find_reproduced_series(model.panel, panel, list(required)))
    if is_short.any():
        first = is_short.idxmax()
        raise UserError(
            f"The data has {row_counts[first]:,} rows{describe_series(names[is_short])} without a "
            f"long gap, but '{slowest}' needs {needed[first]:,} to take the values that it had in "
            "training. Pass a longer history."
        )


def _count_rows_since_gap(panel: Panel, max_gap: int) -> np.ndarray:
    """Each series' rows after its last gap of more than `max_gap` typical steps: [series]."""
    steps = np.diff(panel.times.view("int64"))
    is_same_series = np.diff(panel.series_index) == 0
    is_gap = (np.diff(panel.segment_id) > 0) & (steps > max_gap * np.median(steps[is_same_series]))
    starts = np.union1d(panel.starts[:-1], 1 + np.flatnonzero(is_gap))
    last_starts = np.searchsorted(starts, panel.last_rows, side="right") - 1
    return panel.last_rows - starts[last_starts] + 1


def _find_reproduced_series(stored: Panel, panel: Panel, names: list[str]) -> list[str]:
    """The series whose inputs `names` equal the stored ones on the rows that they share."""
    stored_rows, rows = match_rows(stored, panel)
    old, new = (np.column_stack([part.filled(name) for name in names]) for part in (stored, panel))
    is_same = np.isclose(old[stored_rows], new[rows], rtol=1e-3, atol=1e-6, equal_nan=True)
    by_series = pd.Series(is_same.all(axis=1)).groupby(np.asarray(panel.series[rows])).all()
    return by_series.index[by_series].tolist()


def describe_series(names: pd.Index) -> str:
    """Return " in A, B" for the series `names`, or nothing for a single unnamed series."""
    return "" if list(names) == ["series"] else f" in {format_list(names)}"
