"""Read a file or a DataFrame as a table of unparsed cells."""

import re
import zlib
from gzip import BadGzipFile
from importlib.util import find_spec
from lzma import LZMAError
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import charset_normalizer
import duckdb
import pandas as pd
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem
from pyarrow import dataset, parquet
from python_calamine import CalamineError

from tsforecast.data.io.delimited import parse_delimited_text
from tsforecast.data.io.spellings import normalize_text
from tsforecast.data.io.vendors import stack_tickers
from tsforecast.data.io.workbooks import read_workbook
from tsforecast.data.limits import MAX_TEXT_BYTES, validate_table_size
from tsforecast.errors import UserError
from tsforecast.utils.formats import PARQUET_KEY, check_format
from tsforecast.utils.threads import map_on_threads

type Source = pd.DataFrame | str | Path

_CORRUPT_ARCHIVE_ERRORS = (BadGzipFile, BadZipFile, LZMAError, EOFError, zlib.error)
_READ_ERRORS = (duckdb.Error, pa.ArrowException, CalamineError, *_CORRUPT_ARCHIVE_ERRORS)
_DATA_FILE = r"[^.~].*\.(csv|tsv|txt|parquet|feather|arrow|xlsx?)(\.(gz|bz2|xz|zip))?"
_ARCHIVE = r"[^.~].*\.zip"
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252"]


def find_files(path: str | Path) -> list[Path]:
    """List the data files at `path`: a file, a directory, a glob or `package://arch/x.csv`."""
    resolved = Path(path).expanduser()
    if package_match := re.fullmatch(r"package://(\w+)/(.+)", str(path)):
        package = find_spec(package_match[1])
        resolved = (
            Path(package.origin).parent / package_match[2]
            if package and package.origin
            else resolved
        )
    if resolved.is_file():
        return [resolved]
    matches = (
        resolved.iterdir()
        if resolved.is_dir()
        else map(Path, LocalFileSystem().glob(str(resolved)))
    )
    paths = sorted(matches)
    files = [file for file in paths if re.fullmatch(_DATA_FILE, file.name, re.IGNORECASE)]
    # If there are data files, a .zip without a data extension is their source or a backup.
    files = files or [file for file in paths if re.fullmatch(_ARCHIVE, file.name, re.IGNORECASE)]
    if not files:
        raise UserError(
            f"There is no data file '{path}'. Check the path, which is relative to the working "
            "directory. `tsforecast init DIR` creates a directory with the sample."
        )
    return files


class FileContent(NamedTuple):
    """The unparsed table of a file, with the findings from reading it."""

    cells: pd.DataFrame
    findings: list[str]
    separator: str | None = None  # of a text file


def read_content(source: pd.DataFrame | Path, target: str | None = None) -> FileContent:
    """Read a table with a default index. The cells of a text file remain strings.

    Args:
        source: A DataFrame or the path of a file.
        target: The column that identifies the sheet of a workbook with several tables.
    """
    is_frame = isinstance(source, pd.DataFrame)
    content = FileContent(source, []) if is_frame else _read_file(source, target)
    return content._replace(cells=_normalize_frame(content.cells))


def _normalize_frame(raw_frame: pd.DataFrame) -> pd.DataFrame:
    validate_table_size(*raw_frame.shape)
    if raw_frame.columns.nlevels == 2:
        raw_frame = stack_tickers(raw_frame)
    has_index = isinstance(raw_frame.index, pd.DatetimeIndex | pd.PeriodIndex) or any(
        raw_frame.index.names
    )
    repeats_columns = set(raw_frame.index.names) <= set(raw_frame.columns)
    raw_frame = raw_frame.reset_index(drop=repeats_columns or not has_index).rename(columns=str)
    if raw_frame.columns.has_duplicates:
        name = raw_frame.columns[raw_frame.columns.duplicated()][0]
        raise UserError(f"Two columns are named '{name}'. Rename one.")
    names = raw_frame.columns.map(normalize_text)
    raw_frame.columns = names.where(~names.duplicated(keep=False), raw_frame.columns)
    if raw_frame.empty or raw_frame.iloc[:, 0].hasnans:
        raw_frame = raw_frame.dropna(how="all").reset_index(drop=True)
    if raw_frame.empty:
        raise UserError("The data has no rows. Point to a table with a header and rows under it.")
    return raw_frame


def _read_file(path: Path, target: str | None) -> FileContent:
    findings: list[str] = []
    try:
        match path.suffix.lower():
            case ".parquet":
                return FileContent(_read_parquet(path), findings)
            case ".feather" | ".arrow":
                feather_dataset = dataset.dataset(path, format="feather")
                validate_table_size(feather_dataset.count_rows(), len(feather_dataset.schema))
                return FileContent(pd.read_feather(path), findings)
            case ".xlsx" | ".xls":
                return FileContent(read_workbook(path, target, findings), findings)
            case _:
                raw_frame, separator = parse_delimited_text(_read_text(path), findings)
                return FileContent(raw_frame, findings, separator)
    except _READ_ERRORS as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"Cannot read '{path}' as a table: {cause}") from error


def _read_parquet(path: Path) -> pd.DataFrame:
    """Read column by column into the system allocator, as Arrow's pool retains freed memory."""
    with parquet.ParquetFile(path, pre_buffer=False) as file:
        validate_table_size(file.metadata.num_rows, file.metadata.num_columns)
        if version := (file.metadata.metadata or {}).get(PARQUET_KEY):
            check_format({"format_version": int(version)}, path)
        schema, metadata = file.schema_arrow, file.metadata

    def read_column(name: str) -> pa.Array:
        with parquet.ParquetFile(path, metadata=metadata, pre_buffer=False) as column_file:
            chunks = column_file.read([name], use_threads=False).column(0).chunks
        return pa.concat_arrays(chunks, pa.system_memory_pool())

    columns = map_on_threads(read_column, schema.names)
    pa.default_memory_pool().release_unused()
    return pa.Table.from_arrays(columns, schema=schema).to_pandas(split_blocks=True)


def _read_text(path: Path) -> str:
    with LocalFileSystem().open(str(path), compression="infer") as stream:
        is_large = path.stat().st_size > MAX_TEXT_BYTES
        content = b"" if is_large else stream.read(MAX_TEXT_BYTES + 1)
    if is_large or len(content) > MAX_TEXT_BYTES:
        raise UserError(
            f"'{path}' holds over {MAX_TEXT_BYTES:,} bytes of text. Convert it to Parquet."
        )
    # Restrict the encodings: with few accented letters, detection among all of them often fails.
    text = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS).best()
    if text is None:
        raise UserError(f"'{path}' is not text in UTF-8. Save it as CSV UTF-8, xlsx or Parquet.")
    return str(text)
