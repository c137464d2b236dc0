"""The headings and number formats of the score columns, for the report and the terminal."""

import pandas as pd

HEADINGS = {
    "mse": "MSE",
    "rmse": "RMSE",
    "mae": "MAE",
    "mase": "MASE",
    "pinball": "pinball loss",
    "crps": "CRPS",
    "qlike": "QLIKE",
    "wrong_direction": "wrong direction",
    "coverage": "coverage",
    "raw_coverage": "uncalibrated",
    "width": "width",
    "direction_accuracy": "direction",
    "edge_over_majority": "edge",
    "pt_p": "PT p",
    "rank_correlation": "rank corr.",
    "r2": "R²",
    "mz_slope": "slope",
    "mcs_p": "MCS p",
}
_FORMAT_SPECS = {
    "mase": ".3f",
    "wrong_direction": ".1%",
    "coverage": ".1%",
    "raw_coverage": ".1%",
    "direction_accuracy": ".1%",
    "edge_over_majority": "+z.1%",
    "rank_correlation": "z.3f",
    "r2": "z.3f",
    "mz_slope": "z.2f",
}


def show(value: float, column: str = "") -> str:
    """Format `value` in the number format of `column`. A name ending in _p denotes p-values."""
    if pd.isna(value):
        return "n/a"
    if column.endswith("_p"):
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    return format(value, _FORMAT_SPECS.get(column, ",.0f" if 1000 <= abs(value) < 1e12 else "#.4g"))
