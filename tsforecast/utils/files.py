"""Atomic writes: a crash leaves either the old file or the complete new one."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any, BinaryIO

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from tsforecast.errors import UserError
from tsforecast.utils.formats import FORMAT_VERSION, PARQUET_KEY

PARTIAL_SUFFIX = ".partial"
TABLE_SUFFIXES = (".csv", ".parquet")


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces `path` when the block exits without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # In the target's directory, because a rename is atomic only within one file system.
    partial_path = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial_path.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically."""
    with atomic_write(path) as stream:
        stream.write(text.encode())


def check_table_name(path: Path) -> None:
    """Raise a UserError unless `path` ends in .csv or .parquet."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise UserError(f"Cannot tell the format of '{path}'. End its name in .csv or .parquet.")


def write_table(path: Path, parts: Iterable[pd.DataFrame]) -> None:
    """Write `parts` to `path` as CSV or Parquet, by suffix, with one part in memory at a time."""
    check_table_name(path)
    with atomic_write(path) as stream:
        if path.suffix.lower() == ".csv":
            for index, part in enumerate(parts):
                write_csv(stream, part, header=index == 0)
            return
        tables = (pa.Table.from_pandas(part, preserve_index=False) for part in parts)
        first = next(tables)
        metadata = first.schema.metadata | {PARQUET_KEY: str(FORMAT_VERSION)}
        with parquet.ParquetWriter(stream, first.schema.with_metadata(metadata)) as writer:
            for table in chain([first], tables):
                writer.write_table(table)


def write_csv(stream: IO[Any], table: pd.DataFrame, header: bool = True) -> None:
    """Write `table` to `stream` with formulas escaped, and with column names if `header`."""
    _escape_formulas(table).to_csv(stream, index=False, header=header)


def _escape_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Prefix an apostrophe to text that a spreadsheet would evaluate, except negative numbers."""
    texts = table.select_dtypes(["object", "string", "category"])
    formula = r"^(?=[=+@\t\r]|-(?![\d.]+$))"
    return table.assign(
        **{name: texts[name].astype(object).replace(formula, "'", regex=True) for name in texts}
    )
