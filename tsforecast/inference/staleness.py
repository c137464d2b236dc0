"""Leaves out the series whose rows, target or inputs have stopped arriving."""

import numpy as np

from tsforecast.data.features.registry import find_feature
from tsforecast.data.panel import Panel
from tsforecast.data.row_sets import RowSet
from tsforecast.data.timeindex.parsing import format_location, format_time
from tsforecast.data.training_profile import TrainingProfile
from tsforecast.errors import UserError, format_list
from tsforecast.inference.stored_model import StoredModel
from tsforecast.observer import Observer

_MAX_LAG_ROWS = 5  # a holiday or a late delivery


def select_current_series(
    model: StoredModel, panel: Panel, has_target: np.ndarray, observer: Observer
) -> np.ndarray:
    """Which series to forecast: [series] bool. Names the others; raises if none is left."""
    is_current = has_target & ~_find_stale_series(panel, has_target, observer)
    profile = model.profile or TrainingProfile.summarize(model.panel)
    stored_index = model.panel.series.categories.get_indexer(panel.series.categories)
    # Not the other derived inputs: an indicator may be undefined, as on flat prices.
    spec = panel.spec
    of_volume = [n for n in spec.columns if "volume" in getattr(find_feature(n), "prices", ())]
    supplied = {
        *model.is_categorical_by_column,
        *spec.expiring,
        *spec.features,
        *of_volume,
        spec.target,
    }
    for name in (name for name in model.used_inputs if name in supplied & set(profile.max_gaps)):
        # A side table's value has already stood in for its max_age before it is empty.
        limit = max(profile.max_gaps[name], 0 if name in panel.spec.expiring else _MAX_LAG_ROWS)
        empty_rows = _count_trailing_empty_rows(panel, name)
        was_empty = _count_trailing_empty_rows(model.panel, name) > 0
        is_dead = is_current & (empty_rows > limit)
        # The backtest scored such forecasts if the input had stopped by the end of training.
        is_expected = np.where(stored_index >= 0, was_empty[stored_index], was_empty.any())
        for is_affected, is_fatal in (
            (is_dead & is_expected, False),
            (is_dead & ~is_expected, True),
        ):
            if not is_affected.any():
                continue
            rows = (panel.last_rows - empty_rows + 1)[is_affected]
            since = format_list(
                format_location(panel.series[row], panel.times[row]) for row in rows
            )
            problem = f"'{name}' has had no current value since {since}"
            if not is_fatal:
                observer.log_warning(f"{problem}, as at the end of training.")
                continue
            is_current &= ~is_affected
            remedy = "Update its source, or fit again without it."
            if not is_current.any():
                raise UserError(f"{problem}, and the model relies on it. {remedy}")
            observer.log_warning(f"Not forecast, because {problem}. {remedy}")
    return is_current


def _find_stale_series(panel: Panel, has_target: np.ndarray, observer: Observer) -> np.ndarray:
    """Those whose whole horizon has passed in another series, by more than a short delay."""
    last_times = panel.times[panel.last_rows]
    newest = np.flatnonzero(has_target)[last_times[has_target].argmax()]
    step = np.median(np.diff(panel.times[panel.starts[newest] : panel.starts[newest + 1]]))
    is_late = has_target & (last_times[newest] - last_times > _MAX_LAG_ROWS * step)
    is_stale = is_late & (panel.times[panel.starts[1:] - 1] <= last_times[newest])
    for is_affected, text in (
        (is_stale, "Stale, so not forecast"),
        (is_late & ~is_stale, "Stale, so the first steps of the forecast have passed"),
    ):
        if is_affected.any():
            ends = zip(panel.series.categories[is_affected], last_times[is_affected], strict=True)
            names = format_list((f"{name} (ends {format_time(time)})" for name, time in ends), 20)
            observer.log_warning(
                f"{text}: {names}. The newest row is of {format_time(last_times[newest])}."
            )
    return is_stale


def _count_trailing_empty_rows(panel: Panel, name: str) -> np.ndarray:
    """Up to each series' last row: [series]."""
    present = RowSet.where(panel.inputs[name].notna().to_numpy() & panel.is_historical)
    stops = panel.last_rows + 1
    last_stop = np.append(0, present.stops)[np.searchsorted(present.starts, stops)]
    return stops - np.maximum(last_stop, panel.starts[:-1])
