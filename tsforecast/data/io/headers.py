"""Match the column names in the config to the columns of a table."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from tsforecast.data.features.registry import CALENDAR, find_feature
from tsforecast.data.io.spellings import fold_text, match_columns
from tsforecast.data.prices.bars import price_names
from tsforecast.data.spec import DataSpec

SERIES = "series"  # the id of a single series, and the name of the series id input
ROW_NUMBER = "row_number"


def match_key_columns(
    raw_frame: pd.DataFrame, key_columns: list[str], spec: DataSpec
) -> pd.DataFrame:
    """Rename the time, id and price columns to their spelling in the config.

    Args:
        raw_frame: The table as read, with unparsed cells.
        key_columns: The configured names of the time, id and price columns.
        spec: The data section of the config.
    """
    names = [name for name in key_columns if name != ROW_NUMBER]
    raw_frame = raw_frame.rename(columns=match_columns(names, raw_frame.columns))
    is_unnamed_index = raw_frame.columns[0] == "index" and raw_frame["index"].dtype.kind in "MO"
    if is_unnamed_index and spec.time in names and spec.time not in raw_frame:
        return raw_frame.rename(columns={"index": spec.time})
    return raw_frame


def match_input_columns(
    raw_frame: pd.DataFrame, times: np.ndarray, key_columns: list[str], spec: DataSpec
) -> dict[str, str]:
    """Map columns to the inputs that they match. A derived or joined input is an exact match.

    Args:
        raw_frame: The table as read, with unparsed cells.
        times: The time of each row.
        key_columns: The names of the time, id and price columns, which are not renamed.
        spec: The data section of the config.
    """
    prices = price_names(list(raw_frame.columns), spec.prices).values()
    provided = {SERIES, *prices, *spec.features, *spec.side_columns}
    if times.dtype.kind == "M":
        provided |= set(CALENDAR)

    def is_provided(name: str) -> bool:
        feature = find_feature(name)
        return name in provided or (feature is not None and set(feature.prices) <= set(prices))

    names = [name for name in spec.columns if name in raw_frame or not is_provided(name)]
    columns = [name for name in raw_frame if name not in key_columns]
    has_id_column = not spec.series_columns and SERIES in map(fold_text, columns)
    if has_id_column and SERIES not in raw_frame and pd.Index(times).has_duplicates:
        names.append(SERIES)
    return match_columns([name for name in names if name not in key_columns], columns)


def unify_headers(headers: list[pd.Index], preferred: Collection[str]) -> dict[str, str]:
    """Map each column name to one spelling, unless a single header has several spellings of it.

    Args:
        headers: The column names of each file.
        preferred: Spellings that take precedence over the first one found.
    """
    spellings: dict[str, str] = {}
    distinct = set()
    for header in headers:
        keys = header.map(fold_text)
        distinct |= set(keys[keys.duplicated()])
        for key, name in zip(keys, header, strict=True):
            if key not in spellings or name in preferred:
                spellings[key] = name
    names = {name for header in headers for name in header if fold_text(name) not in distinct}
    return {name: spellings[fold_text(name)] for name in names}
