"""Checks that the known inputs have values over the horizon of a forecast."""

import numpy as np

from tsforecast.data.panel import BLANK_CATEGORY, Panel
from tsforecast.data.timeindex.parsing import format_location
from tsforecast.errors import UserError, format_list


def validate_known_inputs(
    panel: Panel, origins: np.ndarray, names: list[str], blank_categoricals: list[str]
) -> None:
    """Raise a UserError that names the missing inputs and their times.

    Args:
        panel: The data.
        origins: The rows to forecast from.
        names: The known inputs that the user must supply.
        blank_categoricals: Those in which training had blanks, so that a blank is a value.
    """
    rows = panel.get_future_rows(origins).ravel()
    future = panel.inputs.iloc[rows][names]
    is_missing = future.isna()
    for name in set(future.select_dtypes("category")) - set(blank_categoricals):
        is_missing[name] |= future[name] == BLANK_CATEGORY
    if is_missing.any(axis=None):
        rows = rows[is_missing.any(axis=1)]
        locations = (format_location(panel.series[row], panel.times[row]) for row in rows)
        raise UserError(
            f"The known input(s) {format_list(is_missing.columns[is_missing.any()], 12)} have no "
            f"value for {format_list(locations, 12)}. Supply them in the data's last rows, or in a "
            "table with --future."
        )
