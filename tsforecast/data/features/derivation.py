"""Computing a panel's derived inputs, one series at a time."""

from itertools import pairwise
from pkgutil import resolve_name

import numpy as np
import pandas as pd

from tsforecast.data.features.history import History
from tsforecast.data.features.registry import CALENDAR, Feature, find_feature
from tsforecast.data.io.cells import to_labels
from tsforecast.data.panel import Panel
from tsforecast.data.spec import DataSpec
from tsforecast.errors import UserError


def add_derived_inputs(panel: Panel, bars: pd.DataFrame) -> None:
    """Add the calendar inputs and features that `panel.inputs` lacks, computed from `bars`."""
    spec, inputs = panel.spec, panel.inputs
    missing = [name for name in spec.columns if name not in inputs]
    for name in (name for name in missing if name in CALENDAR and name not in spec.features):
        inputs[name] = to_labels(pd.Series(getattr(pd.DatetimeIndex(panel.times), CALENDAR[name])))
    features = {
        name: feature
        for name in missing
        if (feature := _find_user_feature(name, spec) or find_feature(name))
    }
    if not features:
        return
    values = {name: np.empty(len(inputs)) for name in features}
    target = values[spec.target] if spec.target in values else inputs[spec.target].to_numpy()
    for start, stop in pairwise(panel.starts):
        rows = slice(start, stop)
        series_bars = bars.iloc[rows].reset_index(drop=True)
        history = History(
            panel.times[rows], panel.segment_id[rows], series_bars, panel.frequency, spec.horizon
        )
        if spec.features:
            history.columns = inputs.iloc[rows].select_dtypes("float").set_axis(history.times)
        for name, feature in features.items():  # a derived target comes first
            history.target = pd.Series(target[rows], copy=False)
            values[name][rows] = feature.compute(history)
    for name, column in values.items():
        is_usable = np.isfinite(column) & (panel.is_historical | (name in spec.known))
        inputs[name] = np.where(is_usable, column, np.nan)


def _find_user_feature(name: str, spec: DataSpec) -> Feature | None:
    """Wrap the user-defined function `spec.features[name]` as a Feature, if there is one."""
    if name not in spec.features:
        return None
    return Feature(lambda history: pd.Series(compute_user_feature(name, spec, history.columns)))


def compute_user_feature(name: str, spec: DataSpec, columns: pd.DataFrame) -> np.ndarray:
    """Call the function `spec.features[name]` on one series' numeric `columns`: [rows]."""
    try:
        function = resolve_name(spec.features[name])
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"Cannot import {spec.features[name]}: {error}. Write it as module.function."
        ) from error
    values = np.asarray(function(columns.copy()), dtype=float)
    if values.shape != (len(columns),):
        raise UserError(
            f"The feature '{name}' must give one number for each row that it is given: expected "
            f"shape {(len(columns),)}, got {values.shape}."
        )
    return values
