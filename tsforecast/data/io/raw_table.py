"""The table as read: every column, with a series and a time for each row."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tsforecast.data.features.registry import CALENDAR, find_feature
from tsforecast.data.io.cells import (
    decimal_mark,
    holds_numbers,
    to_labels,
    to_numbers,
    validate_no_ambiguous_point,
)
from tsforecast.data.io.footers import drop_footer
from tsforecast.data.io.headers import (
    ROW_NUMBER,
    SERIES,
    match_input_columns,
    match_key_columns,
    unify_headers,
)
from tsforecast.data.io.partitions import Partition, assign_series, get_file_stem, strip_period
from tsforecast.data.io.reading import Source, find_files, read_content
from tsforecast.data.io.spellings import (
    find_spellings,
    fold_text,
    match_columns,
    match_labels,
    unify_categories,
    unify_series_ids,
)
from tsforecast.data.io.vendors import find_date_time_pairs, normalize_vendor_layout
from tsforecast.data.limits import validate_table_size
from tsforecast.data.prices.bars import OHLC, price_names
from tsforecast.data.spec import DataSpec
from tsforecast.data.timeindex.parsing import (
    compute_utc_offsets,
    find_date_shifted_timestamp,
    find_time_column,
    parse_times,
)
from tsforecast.errors import UserError, format_list, format_suggestion

_MAX_FILE_FINDINGS = 5
_DECIMAL_BY_SEPARATOR: dict[str | None, str] = {",": ".", ";": ","}


class _FileSegment(NamedTuple):
    path: Path
    rows: slice
    decimal: str | None
    separator: str | None
    row_index: pd.Index  # of `rows` within the file


@dataclass(frozen=True, eq=False)
class RawTable:
    """Rows in source order. Price columns have canonical names; cells may be unparsed text."""

    series: pd.Categorical
    times: np.ndarray
    cells: pd.DataFrame
    decimal: str | None
    renamed: dict[str, str] = field(default_factory=dict)  # original name -> canonical name
    findings: list[str] = field(default_factory=list)
    files: list[_FileSegment] = field(default_factory=list)  # of a directory
    fallback: str | None = None  # the decimal mark for otherwise ambiguous numbers
    calendar_name: str | None = None  # the time column's name, if it is a calendar input's
    clock_name: str | None = None  # a time-of-day column that was not joined to the dates
    moved_stamp: str | None = None  # a daily row's raw timestamp, if its UTC date differs
    utc_offsets: np.ndarray | None = None  # [rows]: local time minus `times`, if known
    separator: str | None = None  # of a single text file
    has_ids: bool = False  # the series come from the cells, not from the file's name
    case_sensitive: list[str] = field(default_factory=list)  # id columns with both `ab` and `AB`

    def has_column(self, name: str) -> bool:
        """Return whether the column `name` exists, under its original or canonical name."""
        return self.renamed.get(name, name) in self.cells or name == SERIES

    def get_column(self, name: str) -> pd.Series:
        """Return the unparsed column `name`, which the data may spell in another letter case."""
        key = name
        if not self.has_column(name):
            matches = match_columns([name], self.cells) or match_columns([name], self.renamed)
            if not matches:
                raise self.no_such_column(name)
            key = next(iter(matches))
        key = self.renamed.get(key, key)
        return (self.cells[key] if key in self.cells else pd.Series(self.series)).rename(name)

    def parse_column(self, name: str, is_categorical: bool = False) -> pd.Series:
        """Parse the column `name` as categories if `is_categorical`, and otherwise as numbers."""
        column = self.get_column(name)
        if is_categorical:
            return self._parse_categories(column)
        if not self.files or pd.api.types.is_numeric_dtype(column):
            return to_numbers(column, self.decimal, self.fallback)
        return pd.concat(
            [self._parse_file_numbers(file, column) for file in self.files], ignore_index=True
        )

    def _parse_categories(self, column: pd.Series) -> pd.Series:
        categories = to_labels(column)
        if column.name in self.case_sensitive:
            return categories
        unified, findings = unify_categories(categories.array, self.times, column.name)
        self.findings.extend(text for text in findings if text not in self.findings)
        return pd.Series(unified, column.index, name=column.name)

    @cached_property
    def _has_decimal_commas(self) -> bool:
        return any(file.decimal == "," for file in self.files)

    def _parse_file_numbers(self, file: _FileSegment, column: pd.Series) -> pd.Series:
        """Other files' decimal mark applies only if this file's separator implies the same."""
        raw_frame, decimal = column.iloc[file.rows].set_axis(file.row_index), file.decimal
        implied_decimal = _DECIMAL_BY_SEPARATOR.get(file.separator)
        fallback = self.fallback or (implied_decimal if implied_decimal == self.decimal else None)
        with _prefix_errors_with_path(file.path):
            if decimal is None and self._has_decimal_commas:
                decimal = self.fallback
                if decimal is None and (self.decimal == "," or implied_decimal != "."):
                    validate_no_ambiguous_point(raw_frame)
            return to_numbers(raw_frame, decimal, fallback)

    def no_such_column(self, name: str, *other_choices: str) -> UserError:
        """Build the error for the missing column `name`. It may also suggest `other_choices`."""
        return _make_missing_column_error(name, [*self.cells.columns], *other_choices)

    def parse_numeric_columns(self) -> pd.DataFrame:
        """Parse each fully numeric column. Invalid columns are rejected only when used."""
        raw_frame = self.cells.copy(deep=False)
        for name in raw_frame:
            if holds_numbers(raw_frame[name]):
                with suppress(UserError):
                    raw_frame[name] = self.parse_column(name)
        return raw_frame

    def as_frame(self) -> pd.DataFrame:
        """Return the sorted and parsed rows, to show the user what was read."""
        columns = {"series": self.series, "time": self.times}
        prices = [name for name in (*OHLC, "volume") if name in self.cells]
        for name, column in self.parse_numeric_columns()[
            [*dict.fromkeys([*prices, *self.cells])]
        ].items():
            columns[f"{name}_column" if name in columns else name] = column
        return pd.DataFrame(columns).sort_values(["series", "time"], ignore_index=True)


def read_raw_table(
    source: Source, spec: DataSpec, trained_series: Collection[str] = ()
) -> RawTable:
    """Read a source, and assign a series id and a time to each row.

    Args:
        source: A DataFrame, or the path of a file, a directory or a glob.
        spec: The data section of the config.
        trained_series: A trained model's series ids. Matching ids take their spelling.
    """
    if isinstance(source, pd.DataFrame):
        raw_table = _read_single_source(source, spec)
    elif len(files := find_files(source)) > 1 or _is_directory_or_glob(source):
        raw_table = _read_directory(files, spec, trained_series)
    else:
        raw_table = _read_single_source(files[0], spec)
        if trained_series and SERIES not in trained_series and not raw_table.has_ids:
            name = get_file_stem(files[0])
            prefix = strip_period(name, raw_table.times)
            if prefix != name and find_spellings([prefix], trained_series)[prefix]:
                raw_table = replace(
                    raw_table, series=_make_constant_series_ids(raw_table.cells, prefix)
                )
    series, findings = unify_series_ids(raw_table.series, raw_table.times)
    is_case_sensitive = not series.categories.map(fold_text).is_unique
    return replace(
        raw_table,
        series=match_labels(series, trained_series) if trained_series else series,
        findings=raw_table.findings + findings,
        case_sensitive=[SERIES, *spec.series_columns] if is_case_sensitive else [],
    )


def get_value_column(spec: DataSpec) -> str:
    """Return the name for unnamed values: the target of `spec`, or the price it derives from."""
    feature = find_feature(spec.target)
    return feature.prices[0] if feature and len(feature.prices) == 1 else spec.target


def _read_directory(files: list[Path], spec: DataSpec, trained_series: Collection[str]) -> RawTable:
    raw_tables, row_count = [], 0
    for file in files:
        with _prefix_errors_with_path(file):
            raw_tables.append(_read_single_source(file, spec))
        row_count += len(raw_tables[-1].times)
        validate_table_size(row_count, len(raw_tables[-1].cells.columns))
    if len({raw_table.times.dtype for raw_table in raw_tables}) > 1:
        raise UserError("Some files have dates and others integer steps. Use one kind in all.")
    raw_tables = _unify_columns(raw_tables, spec)
    partitions = [
        Partition(
            file, raw_table.times, raw_table.cells, raw_table.series if raw_table.has_ids else None
        )
        for file, raw_table in zip(files, raw_tables, strict=True)
    ]
    names, repeated_rows, findings = assign_series(partitions, SERIES, trained_series)
    segments, rows = [], slice(0, 0)
    for index, (file, raw_table) in enumerate(zip(files, raw_tables, strict=True)):
        # Files may differ in locale, so a file's inferred mark overrides `data.decimal`.
        inferred_decimal = (
            decimal_mark(raw_table.cells) if spec.decimal and len(files) > 1 else None
        )
        if not raw_table.has_ids:
            raw_table = replace(
                raw_table, series=_make_constant_series_ids(raw_table.cells, names[index])
            )
        if index in repeated_rows:
            raw_table = _drop_rows(raw_table, repeated_rows[index])
        raw_tables[index], rows = raw_table, slice(rows.stop, rows.stop + len(raw_table.times))
        segments.append(
            _FileSegment(
                file,
                rows,
                inferred_decimal or raw_table.decimal,
                raw_table.separator,
                raw_table.cells.index,
            )
        )
    return replace(
        _concatenate_tables(raw_tables),
        files=segments,
        findings=findings + _list_findings(files, raw_tables),
    )


def _list_findings(files: list[Path], raw_tables: list[RawTable]) -> list[str]:
    """Each distinct finding once, with the files that it concerns."""
    names: dict[str, list[str]] = {}
    for file, raw_table in zip(files, raw_tables, strict=True):
        for finding in raw_table.findings:
            names.setdefault(finding, []).append(f"'{file.name}'")
    findings = [f"In {format_list(names[text], 3)}: {text}" for text in names]
    if (hidden_count := len(findings) - _MAX_FILE_FINDINGS) > 0:
        findings[_MAX_FILE_FINDINGS:] = [f"Other files have {hidden_count:,} more such findings."]
    return findings


def _unify_columns(raw_tables: list[RawTable], spec: DataSpec) -> list[RawTable]:
    prices = {name for raw_table in raw_tables for name in raw_table.renamed.values()}
    renames = unify_headers(
        [raw_table.cells.columns for raw_table in raw_tables], {*spec.columns, *prices}
    )
    return [
        replace(raw_table, cells=raw_table.cells.rename(columns=renames))
        for raw_table in raw_tables
    ]


def _drop_rows(raw_table: RawTable, rows: np.ndarray) -> RawTable:
    kept = np.delete(np.arange(len(raw_table.times)), rows)
    return replace(
        raw_table,
        series=raw_table.series[kept],
        times=raw_table.times[kept],
        cells=raw_table.cells.iloc[kept],
        utc_offsets=None if raw_table.utc_offsets is None else raw_table.utc_offsets[kept],
    )


@contextmanager
def _prefix_errors_with_path(file: Path) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"In '{file}': {error}") from error


def _is_directory_or_glob(source: str | Path) -> bool:
    path = Path(source).expanduser()
    return not (path.is_file() or str(source).startswith("package://"))


def _read_single_source(source: pd.DataFrame | Path, spec: DataSpec) -> RawTable:
    raw_frame, findings, separator = read_content(source, spec.target)
    key_columns = [*spec.series_columns, *filter(None, [spec.time]), *spec.prices.values()]
    raw_frame = match_key_columns(raw_frame, key_columns, spec)
    raw_frame = match_key_columns(
        normalize_vendor_layout(raw_frame, spec.series_columns or [SERIES], spec.time_format),
        key_columns,
        spec,
    )
    if spec.time == ROW_NUMBER:
        raw_frame = drop_footer(raw_frame, raw_frame.columns[0], findings)
        raw_frame[ROW_NUMBER] = np.arange(len(raw_frame))
    if len(raw_frame.columns) == 1:
        raise UserError(
            "The data has a single column. Add the times, or pass --data.time row_number."
        )
    for name in key_columns:
        if name not in raw_frame:
            raise _make_missing_column_error(name, [*raw_frame.columns])
    time = spec.time or find_time_column(raw_frame)
    raw_frame = drop_footer(raw_frame, time, findings)
    times = parse_times(raw_frame[time], spec.time_format)
    if not spec.wide:
        renames = match_input_columns(raw_frame, times, key_columns, spec)
        raw_frame, time = raw_frame.rename(columns=renames), renames.get(time, time)
    id_columns = [] if spec.wide else spec.series_columns or [SERIES] * (SERIES in raw_frame)
    series = _build_series_ids(raw_frame, id_columns)
    shifted_timestamp = (
        None
        if spec.time_format
        else find_date_shifted_timestamp(raw_frame[time], times, series.codes)
    )
    utc_offsets = compute_utc_offsets(raw_frame[time], times, spec.time_format)
    time_of_day_column = dict(find_date_time_pairs(raw_frame)).get(time)
    if spec.wide or time not in spec.columns:
        raw_frame = raw_frame.drop(columns=time)
    decimal = spec.decimal or decimal_mark(raw_frame)
    if spec.wide:
        melted = _melt_wide_table(
            raw_frame.drop(columns=time_of_day_column or []), times, utc_offsets, decimal, spec
        )
        return replace(
            melted, moved_stamp=shifted_timestamp, findings=findings + melted.findings, has_ids=True
        )
    renamed = price_names(list(raw_frame.columns), spec.prices)
    raw_frame = raw_frame.drop(
        columns=[name for name in renamed.values() if name in raw_frame and name not in renamed]
    )
    return RawTable(
        series,
        times,
        raw_frame.rename(columns=renamed),
        decimal,
        renamed,
        findings,
        calendar_name=time if time in CALENDAR and times.dtype.kind == "M" else None,
        clock_name=time_of_day_column,
        moved_stamp=shifted_timestamp,
        utc_offsets=utc_offsets,
        separator=separator,
        has_ids=bool(id_columns),
    )


def _make_constant_series_ids(raw_frame: pd.DataFrame, name: str) -> pd.Categorical:
    return pd.Categorical.from_codes(np.zeros(len(raw_frame), np.int8), [name])


def _build_series_ids(raw_frame: pd.DataFrame, names: list[str]) -> pd.Categorical:
    if not names:
        return _make_constant_series_ids(raw_frame, SERIES)
    for name in names:
        raw_frame[name] = to_labels(raw_frame[name])
        if raw_frame[name].hasnans:
            row = raw_frame[name].isna().idxmax() + 1
            raise UserError(f"Column '{name}' has no id in data row {row}. Fill it in.")
    if len(names) == 1:
        return raw_frame[names[0]].array
    # Escaped, so that (a/b, c) and (a, b/c) stay two series.
    first, *rest = (
        raw_frame[n].astype(str).str.replace(r"([\\/])", r"\\\1", regex=True) for n in names
    )
    return pd.Categorical(first.str.cat(rest, sep="/"))


def _melt_wide_table(
    raw_frame: pd.DataFrame,
    times: np.ndarray,
    utc_offsets: np.ndarray | None,
    decimal: str | None,
    spec: DataSpec,
) -> RawTable:
    """Convert each column to a series that spans its first to its last non-null value."""
    name = get_value_column(spec)
    raw_tables = []
    for series, column in raw_frame.items():
        values = to_numbers(column, decimal)
        if values.notna().any():
            rows = (times >= times[values.notna()].min()) & (times <= times[values.notna()].max())
            ids = pd.Categorical([series] * rows.sum())
            offsets = None if utc_offsets is None else utc_offsets[rows]
            raw_tables.append(
                RawTable(
                    ids, times[rows], values[rows].to_frame(name), decimal, utc_offsets=offsets
                )
            )
    if not raw_tables:
        raise UserError("With data.wide each column is a series, but all are empty. Add values.")
    raw_table = _concatenate_tables(raw_tables)
    if empty := set(raw_frame.columns) - set(raw_table.series.categories):
        raw_table.findings.append(f"Empty columns, left out: {format_list(sorted(empty))}.")
    return raw_table


def _concatenate_tables(raw_tables: list[RawTable]) -> RawTable:
    decimals = {raw_table.decimal for raw_table in raw_tables} - {None}
    return RawTable(
        pd.api.types.union_categoricals(
            [raw_table.series for raw_table in raw_tables], sort_categories=True
        ),
        np.concatenate([raw_table.times for raw_table in raw_tables]),
        pd.concat([raw_table.cells for raw_table in raw_tables], ignore_index=True),
        decimals.pop() if len(decimals) == 1 else None,
        {
            original: canonical
            for raw_table in raw_tables
            for original, canonical in raw_table.renamed.items()
        },
        calendar_name=next(
            filter(None, (raw_table.calendar_name for raw_table in raw_tables)), None
        ),
        clock_name=next(filter(None, (raw_table.clock_name for raw_table in raw_tables)), None),
        moved_stamp=next(filter(None, (raw_table.moved_stamp for raw_table in raw_tables)), None),
        utc_offsets=_concatenate_utc_offsets(raw_tables),
    )


def _concatenate_utc_offsets(raw_tables: list[RawTable]) -> np.ndarray | None:
    if all(raw_table.utc_offsets is None for raw_table in raw_tables):
        return None
    return np.concatenate(
        [
            table.times - table.times if table.utc_offsets is None else table.utc_offsets
            for table in raw_tables
        ]
    )


def _make_missing_column_error(name: str, columns: list[str], *other_choices: str) -> UserError:
    return UserError(
        f"The data has no column '{name}'.{format_suggestion(name, [*columns, *other_choices])} "
        f"Choose from {format_list(columns, 12)}."
    )
