"""The in-memory tables that the Python functions accept, as pandas DataFrames."""

import os
from pathlib import Path
from typing import Any, Protocol

import pandas as pd
import pyarrow as pa

from tsforecast.data.io.reading import Source
from tsforecast.errors import UserError


class ArrowStream(Protocol):
    """A table that implements the Arrow PyCapsule stream interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object:
        """Export the table as an Arrow C stream, cast to `requested_schema` if given."""


class LazyFrame(Protocol):
    """A deferred query, such as a polars LazyFrame."""

    def collect(self) -> ArrowStream:
        """Execute the query and return its result."""


type TableLike = Source | os.PathLike[str] | pd.Series | ArrowStream | LazyFrame


class InMemoryPath(str):
    """A placeholder for a file path in a config, which references an in-memory table."""

    frame: pd.DataFrame


def convert_to_path(table: TableLike, parameter: str) -> str:
    """Return the path of `table`, or an `InMemoryPath` that prints as `parameter` in messages."""
    source = convert_to_source(table, parameter)
    if not isinstance(source, pd.DataFrame):
        return source if isinstance(source, str) else str(source)
    path = InMemoryPath(parameter)
    path.frame = source
    return path


def get_source(path: str) -> Source:
    """Return the DataFrame if `path` is an `InMemoryPath`, and otherwise `path`."""
    return path.frame if isinstance(path, InMemoryPath) else path


def convert_to_source(table: TableLike, parameter: str, value_column: str | None = None) -> Source:
    """Convert a table argument to a path or a DataFrame.

    Args:
        table: A path or an in-memory table.
        parameter: The name of the argument, for error messages.
        value_column: The column name for an unnamed Series.
    """
    if isinstance(table, str | pd.DataFrame):
        return table
    if isinstance(table, os.PathLike):
        return Path(table)
    if isinstance(table, pd.Series):
        return _convert_series(table, parameter, value_column)
    stream = table.collect() if callable(getattr(type(table), "collect", None)) else table  # type: ignore[union-attr]
    cause = ""
    if hasattr(stream, "__arrow_c_stream__"):
        try:
            arrow_table = pa.RecordBatchReader.from_stream(stream).read_all()
            return arrow_table.to_pandas(date_as_object=False, split_blocks=True)
        except pa.ArrowException as error:
            cause = f" ({error})"
    raise UserError(
        f"`{parameter}` is of type {type(table).__name__}, which cannot be read as a table{cause}. "
        "Pass a path, a pandas DataFrame or Series, a polars DataFrame or LazyFrame, or an Arrow "
        "table."
    )


def _convert_series(series: pd.Series, parameter: str, value_column: str | None) -> pd.DataFrame:
    name = value_column if series.name is None else series.name
    if name is None:
        raise UserError(
            f"`{parameter}` is a Series without a name. Name its column with Series.rename()."
        )
    frame = series.to_frame(str(name))
    has_unnamed_dates = series.index.names == [None] and series.index.dtype.kind == "O"
    return frame.rename_axis("index") if has_unnamed_dates else frame
