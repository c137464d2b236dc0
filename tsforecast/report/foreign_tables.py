"""Forecast tables from other tools, in the columns of `forecasts.parquet`."""

import re

import numpy as np
import pandas as pd

from tsforecast.data.io.cells import decimal_mark, to_labels, to_numbers
from tsforecast.data.timeindex.parsing import parse_times
from tsforecast.errors import UserError, format_list
from tsforecast.evaluation.metrics import RAW, format_quantile_column

_NIXTLA_KEYS = {"unique_id": "series", "cutoff": "origin", "ds": "time", "y": "actual"}
_NIXTLA_BOUND = r"(.+)-(?:(lo|hi)-(\d+(?:\.\d+)?)|median)"
_QUANTILE = rf"({RAW})?q(0\.\d+)"


def standardize_table(raw_frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """Convert `raw_frame` to `model, seed, series, origin, step, actual, mean`.

    Any `time` and quantile columns are kept. `name` identifies the table in messages, and is the
    default model name.
    """
    if {"cutoff", "ds"} <= set(raw_frame):
        raw_frame = _convert_nixtla_table(raw_frame)
    raw_frame = raw_frame.rename(columns=_normalize_quantile_name)
    if "mean" not in raw_frame and "q0.5" in raw_frame:
        raw_frame = raw_frame.assign(mean=raw_frame["q0.5"])
    if not {"origin", "mean"} <= set(raw_frame) or not {"step", "time"} & set(raw_frame):
        raise UserError(
            f"'{name}' has the columns {format_list(raw_frame.columns, 12)}. A forecast table "
            "needs origin, step or time, and mean; it may have model, series, actual and q0.1, "
            "q0.9, ..."
        )
    decimal = decimal_mark(raw_frame)

    def parse_numbers(column: str) -> pd.Series | float:
        return to_numbers(raw_frame[column], decimal) if column in raw_frame else np.nan

    def parse_categories(column: str, default: str) -> pd.Series | str:
        if column in raw_frame and raw_frame[column].hasnans:
            raise UserError(f"Column '{column}' of '{name}' has empty cells. Fill them in.")
        return to_labels(raw_frame[column]).astype(str) if column in raw_frame else default

    values = [
        "actual",
        "mean",
        *(column for column in raw_frame if re.fullmatch(_QUANTILE, column)),
    ]
    table = pd.DataFrame(
        {
            "model": parse_categories("model", name),
            "seed": parse_numbers("seed"),
            "series": parse_categories("series", "series"),
            "origin": parse_times(raw_frame["origin"]),
            **{column: parse_numbers(column) for column in values},
        }
    )
    if "time" in raw_frame:
        table["time"] = parse_times(raw_frame["time"])
    if "step" in raw_frame:
        steps = to_numbers(raw_frame["step"])
    else:
        steps = table.groupby(["series", "origin"])["time"].rank(method="dense")
    if not ((steps >= 1) & (steps % 1 == 0)).all():
        raise UserError(f"'{name}' has steps that are no whole numbers from 1 up. Renumber them.")
    return table.assign(step=steps.astype("int64"))


def _normalize_quantile_name(column: str) -> str:
    """Normalize a quantile column's name: q0.10 -> q0.1."""
    match = re.fullmatch(_QUANTILE, column)
    return (match[1] or "") + format_quantile_column(float(match[2])) if match else column


def _convert_nixtla_table(raw_frame: pd.DataFrame) -> pd.DataFrame:
    """Convert `cross_validation` output: a column per model, and `Model-lo-80` for its bounds."""
    keys = raw_frame.filter(items=list(_NIXTLA_KEYS)).rename(columns=_NIXTLA_KEYS)
    models: dict[str, dict[str, pd.Series]] = {}
    for column in raw_frame.columns.difference(list(_NIXTLA_KEYS), sort=False):
        bound = re.fullmatch(_NIXTLA_BOUND, column)
        if re.fullmatch(r"index|column0+|Unnamed: 0", column):  # a saved row index
            continue
        if bound is None:
            models.setdefault(column, {})["mean"] = raw_frame[column]
            continue
        level = 0.5 + {"lo": -1, "hi": 1, None: 0}[bound[2]] * float(bound[3] or 0) / 200
        models.setdefault(bound[1], {})[format_quantile_column(round(level, 6))] = raw_frame[column]
    parts = [
        keys.assign(model=model, **{"mean": columns.get("q0.5")} | columns)
        for model, columns in models.items()
    ]
    return pd.concat(parts or [keys], ignore_index=True)
