"""Forecasts past the end of the data."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tsforecast.data.building import build_panel
from tsforecast.data.io.reading import Source
from tsforecast.data.io.spellings import match_labels
from tsforecast.data.panel import BLANK_CATEGORY, Panel
from tsforecast.data.row_sets import RowSet
from tsforecast.data.table import read_table
from tsforecast.data.timeindex.parsing import format_time
from tsforecast.data.windows.panel_windows import EncodedPanel
from tsforecast.errors import UserError, format_list
from tsforecast.evaluation.blend import BLEND, mix
from tsforecast.evaluation.calibration import apply_calibration
from tsforecast.inference.code_checks import validate_feature_code, validate_model_code
from tsforecast.inference.future_inputs import add_future, validate_future_inputs, warn_of_outliers
from tsforecast.inference.history_checks import validate_history_length
from tsforecast.inference.staleness import select_current_series
from tsforecast.inference.stored_model import StoredModel
from tsforecast.inference.unit_checks import validate_units
from tsforecast.models.forecast_table import build_forecast_rows, compute_floor, forecast_in_units
from tsforecast.observer import Observer
from tsforecast.report.forecast_plot import MAX_PLOTTED_SERIES, attach_plot, plot_forecast


def predict_past_end(
    model: StoredModel,
    data: Source | None,
    future: Source | None,
    observer: Observer,
    blend: bool = False,
    **sampling: Any,
) -> pd.DataFrame:
    """Forecast each series from its last row.

    Args:
        model: The stored model.
        data: The history, or None for the stored rows.
        future: The known inputs over the horizon.
        observer: Receives the warnings.
        blend: Forecast with the run's blend, in place of its main model.
        **sampling: For a diffusion model: `sampler`, `steps` and `samples`.
    """
    parts = model.get_blend_members() if blend else [(model, np.ones(model.layout.horizon))]
    # A blend's other members are baselines, which keep their own way of sampling.
    members = [part.members(**sampling if part.name == model.name else {}) for part, _ in parts]
    encoded, origins = prepare_prediction(model, data, future, observer)
    panel, name = encoded.panel, BLEND if blend else model.name
    floor = compute_floor(panel, origins, model.is_non_negative)
    ensembles = [
        np.mean([forecast_in_units(seed, encoded, origins, floor) for seed in seeds], axis=0)
        for seeds in members
    ]
    values = mix(np.stack(ensembles), np.stack([weights for _, weights in parts])[:, None])
    calibrated = None
    if name in model.log_scale_factors:
        position = pd.Index(model.tracked).get_indexer(panel.series[origins].astype(str))
        # A series that the backtest never saw keeps the model's own quantiles.
        log_scale_factors = (
            model.log_scale_factors[name].numpy()[position] * (position >= 0)[:, None, None]
        )
        calibrated = np.maximum(
            apply_calibration(values[..., 1:], model.quantiles, log_scale_factors), floor
        )
    table = build_forecast_rows(panel, origins, values, model.quantiles, calibrated)
    table.insert(0, "model", name)
    history = None if panel.spec.is_aggregated else _select_recent_target(panel, origins)
    draw = partial(plot_forecast, history=history, label=panel.spec.label)
    return attach_plot(table.drop(columns="actual"), draw)


def _select_recent_target(panel: Panel, origins: np.ndarray) -> pd.DataFrame:
    """The target's last rows, for the series that `plot()` draws."""
    stops = origins[:MAX_PLOTTED_SERIES] + 1
    counts = np.minimum(panel.count_history_rows(stops - 1), max(3 * panel.spec.horizon, 30))
    rows = RowSet(stops - counts, stops).rows()
    columns = {"series": panel.series[rows], "time": panel.times[rows]}
    return pd.DataFrame(columns).assign(actual=panel.target[rows])


def prepare_prediction(
    model: StoredModel, data: Source | None, future: Source | None, observer: Observer
) -> tuple[EncodedPanel, np.ndarray]:
    """The data in the model's units, and each series' last row as its origin."""
    panel = replace(model.panel, inputs=model.panel.inputs.copy())  # `future` is written into it
    validate_model_code(model, observer)
    if data is None:
        if any(side.path for side in panel.spec.side):
            raise UserError("Side tables are joined to the rows of --data. Pass that too.")
        observer.log_info(
            f"Forecasting from the rows stored with the model, which end on "
            f"{format_time(panel.times[panel.last_rows].max())}. Pass --data for newer ones."
        )
    else:
        trained_series = panel.series.categories.tolist()
        table = read_table(
            data, panel.spec, model.is_categorical_by_column, trained_series=trained_series
        )
        for name, labels in model.preprocessor.vocabulary.items():
            if name in table.columns:
                table.columns[name] = match_labels(table.columns[name].array, labels)
        panel = build_panel(table, panel.spec, panel.frequency)
        for finding in panel.findings:
            observer.log_warning(finding)
        validate_feature_code(model, panel)
        validate_history_length(model, panel)
        validate_units(model, panel, table, observer)
    supplied = {
        name: model.is_categorical_by_column[name]
        for name in panel.spec.known
        if name in model.is_categorical_by_column
    }
    if future is not None:
        add_future(panel, future, supplied, model.preprocessor.vocabulary, observer)

    has_target = pd.Series(panel.target).groupby(panel.series_index).count().to_numpy() > 0
    is_forecast = select_current_series(model, panel, has_target, observer)
    origins = panel.last_rows[is_forecast]
    validate_future_inputs(model, panel, origins, list(supplied))
    is_short = panel.count_history_rows(panel.last_rows) < model.rows_needed
    for is_affected, text in (
        (~has_target, "Not forecast, as the target is empty"),
        (
            is_forecast & model.preprocessor.get_unseen_series_mask(panel),
            "New, so forecast on their own scale",
        ),
        (is_forecast & is_short, f"Under {model.rows_needed} rows, so padded with their first"),
    ):
        if is_affected.any():
            observer.log_warning(
                f"{text}: {format_list(panel.series.categories[is_affected], 20)}."
            )
    for name, known in model.preprocessor.vocabulary.items():
        if unseen := set(panel.inputs[name].dropna().unique()) - {*known, BLANK_CATEGORY}:
            observer.log_warning(
                f"Training never saw these values of '{name}': {format_list(sorted(unseen))}. "
                f"They have none of the effects of {format_list(known, 12)}."
            )
    warn_of_outliers(panel, origins, list(supplied), model.preprocessor, observer)
    return EncodedPanel(panel, model.preprocessor, model.quantiles), origins
