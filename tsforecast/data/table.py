"""The columns that a config needs, parsed, sorted and checked."""

import hashlib
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from tsforecast.data.features.registry import CALENDAR, FEATURES, TARGET_OFFSETS, find_feature
from tsforecast.data.io.cells import holds_numbers
from tsforecast.data.io.raw_table import RawTable, read_raw_table
from tsforecast.data.io.reading import Source
from tsforecast.data.prices.bars import OHLC, price_candidates
from tsforecast.data.prices.repair import repair_prices
from tsforecast.data.prices.resampling import to_daily
from tsforecast.data.row_sets import series_starts
from tsforecast.data.side_tables.loading import join_side
from tsforecast.data.spec import DataSpec
from tsforecast.data.timeindex.parsing import format_location, format_time, parse_setting
from tsforecast.errors import UserError, format_list
from tsforecast.utils.threads import map_on_threads

_NON_PRICE_NAME = re.compile(
    r"(?i)(?<![a-z])(rv|rk|bv|var(iance)?|vol(ume|atility)?|ret(urns?)?)(?![a-z])"
)


@dataclass(frozen=True)
class Table:
    """Rows sorted by series, then time."""

    series: pd.Categorical
    times: np.ndarray
    columns: pd.DataFrame  # the columns read from the files, under their original names
    bars: pd.DataFrame  # the prices that derived inputs need
    findings: list[str]
    # [rows]: a price column changes its units here. None if none ever does.
    is_split: np.ndarray | None = None

    @property
    def is_categorical_by_column(self) -> dict[str, bool]:
        """Per column, whether it is categorical."""
        return {name: kind == "category" for name, kind in self.columns.dtypes.items()}

    def describe_row(self, row: int | np.integer) -> str:
        """Format the series and time of `row` for a message."""
        return format_location(self.series[row], self.times[row])

    @cached_property
    def starts(self) -> np.ndarray:
        """Each series' first row, followed by the row count."""
        return series_starts(self.series)

    def get_series_rows(self) -> dict[str, slice]:
        """Map each series' name to its rows."""
        ends = pairwise(self.starts.tolist())
        return {
            name: slice(*bounds) for name, bounds in zip(self.series.categories, ends, strict=True)
        }

    def same_series(self) -> np.ndarray:
        """Whether each row but the last has a next one in its series."""
        return self.series.codes[1:] == self.series.codes[:-1]

    def select(self, rows: np.ndarray) -> "Table":
        """Return a table of the given `rows`, which must be sorted."""
        parts = (part.iloc[rows].reset_index(drop=True) for part in (self.columns, self.bars))
        series = _drop_unused_categories(self.series[rows])
        is_split = None if self.is_split is None else self.is_split[rows]
        return Table(series, self.times[rows], next(parts), next(parts), self.findings, is_split)

    def fingerprint(self) -> str:
        """Hash the content, independently of the file's format, row order and unused columns."""
        parts = (part[name].values for part in (self.columns, self.bars) for name in part)
        digests = map_on_threads(_compute_digest, [self.times.view(np.int64), self.series, *parts])
        digests += [] if self.is_split is None else [_compute_digest(self.is_split)]
        return hashlib.sha256(b"".join(digests)).hexdigest()


def _compute_digest(values: np.ndarray | pd.Categorical) -> bytes:
    if isinstance(values, pd.Categorical):
        return repr(values.categories.tolist()).encode() + _compute_digest(values.codes)
    return hashlib.sha256(np.ascontiguousarray(values).data).digest()


def read_table(
    source: Source,
    spec: DataSpec,
    is_categorical_by_column: dict[str, bool] | None = None,
    on_read: Callable[[RawTable], object] = lambda raw_table: None,
    trained_series: Collection[str] = (),
) -> Table:
    """Read, sort and validate the columns that `spec` needs.

    Args:
        source: The file, directory or data frame.
        spec: The `data` section of the config.
        is_categorical_by_column: From a trained model: the columns to parse, and whether each is
            categorical.
        on_read: Called with the raw table, before resampling and validation.
        trained_series: From a trained model: its series names, so that the ids are parsed as in
            training.
    """
    raw_table = read_raw_table(source, spec, trained_series)
    on_read(raw_table)
    # As an input, `month` means the calendar's, unless a trained model read it as a category.
    if raw_table.calendar_name in raw_table.cells and raw_table.calendar_name not in (
        is_categorical_by_column or {}
    ):
        del raw_table.cells[raw_table.calendar_name]
    order = _compute_sort_order(raw_table)
    if spec.resample:
        raw_table, order = (
            to_daily(raw_table, list(raw_table.cells) if spec.features else spec.columns),
            None,
        )
    for side in spec.side:
        join_side(raw_table, side, spec.decimal)
    kept = _is_within_time_range(raw_table.times, spec)
    if not kept.all():
        raw_table.findings.append(
            f"{np.sum(~kept):,} rows outside data.start and data.end are left out."
        )
        order = np.flatnonzero(kept) if order is None else order[kept[order]]

    if is_categorical_by_column is None:
        _validate_local_dates(raw_table, spec)
        is_categorical_by_column = _select_file_columns(raw_table, spec)
    columns = {
        name: raw_table.parse_column(name, is_categorical).values
        for name, is_categorical in is_categorical_by_column.items()
    }
    derived = [name for name in spec.columns if name not in columns and name not in spec.features]
    prices = _find_price_columns(derived, raw_table, spec)
    # A return is a small difference of large prices, so even float32 ones are widened.
    bars = {
        field: raw_table.parse_column(name).to_numpy(np.float64) for field, name in prices.items()
    }
    series, times, findings = raw_table.series, raw_table.times, raw_table.findings
    if "adjusted_close" in bars:  # in a panel, some series may have none
        is_adjusted = np.bincount(series.codes, ~np.isnan(bars["adjusted_close"])) > 0
        bars["adjusted_close"] = np.where(
            is_adjusted[series.codes], bars["adjusted_close"], bars["close"]
        )
    price_names = _list_price_columns(raw_table, is_categorical_by_column, spec)
    price_inputs = {raw_table.renamed.get(n, n): n for n in price_names if n in spec.columns}
    evidence = _read_split_evidence(raw_table, bars, price_inputs) if spec.adjust_splits else {}
    del raw_table  # so that each column is freed as soon as it is sorted
    if order is not None:
        series, times = _drop_unused_categories(series[order]), times[order]
        for part in (columns, bars, evidence):
            for name in part:
                part[name] = part[name][order]
    is_split = None
    if evidence:
        prices_read = {field: columns[name] for field, name in price_inputs.items()}
        repair = repair_prices(evidence, bars, prices_read, series, times)
        bars, is_split = repair.bars, repair.is_split
        columns |= {price_inputs[field]: values for field, values in repair.price_columns.items()}
        findings += repair.findings
    index = pd.RangeIndex(len(times))
    frames = [pd.DataFrame(part, index, copy=False) for part in (columns, bars)]
    table = Table(series, times, frames[0], frames[1], findings, is_split)
    for name in price_names:
        _mask_zero_prices(table, name)
    return table


def _read_split_evidence(
    raw_table: RawTable, bars: dict[str, np.ndarray], price_inputs: dict[str, str]
) -> dict[str, np.ndarray]:
    """All prices of the bars, including those that no input needs. Empty if no price is in use."""
    if "close" not in bars and not (price_inputs and raw_table.has_column("close")):
        return {}
    evidence = {field: bars[field] for field in OHLC if field in bars}
    for field in (*OHLC, "adjusted_close"):
        if field not in evidence and raw_table.has_column(field):
            with suppress(UserError):  # an unused column may hold anything
                evidence[field] = raw_table.parse_column(field).to_numpy(np.float64)
    return evidence if "close" in evidence else {}


def _list_price_columns(
    raw_table: RawTable, is_categorical_by_column: dict[str, bool], spec: DataSpec
) -> list[str]:
    """List the price columns. `open`, `high` and `low` are prices only if `close` exists."""
    fields = (*OHLC, "adjusted_close") if raw_table.has_column("close") else ("adjusted_close",)
    numeric = (
        name for name, is_categorical in is_categorical_by_column.items() if not is_categorical
    )
    return [
        n for n in numeric if raw_table.renamed.get(n, n) in fields and n not in spec.side_columns
    ]


def _mask_zero_prices(table: Table, name: str) -> None:
    column = table.columns[name]
    is_missing = column == 0
    if is_missing.any():  # a price that has been negative, like electricity's, can be zero too
        is_missing &= column.groupby(table.series.codes).cummin() == 0
    if is_missing.any():
        table.columns[name] = column.mask(is_missing)
        first = table.describe_row(is_missing.argmax())
        table.findings.append(
            f"{is_missing.sum():,} price(s) of zero in '{name}', masked, first {first}."
        )


def _drop_unused_categories(series: pd.Categorical) -> pd.Categorical:
    """Drop unused categories from sorted rows; the pandas method would sort them again."""
    return series.set_categories(series.categories[np.diff(series_starts(series)) > 0])


def _compute_sort_order(raw_table: RawTable) -> np.ndarray | None:
    """Return the order by series and time, or None if already sorted. Reject a repeated time."""
    codes, times = raw_table.series.codes, raw_table.times
    same_series = codes[1:] == codes[:-1]
    if ((codes[1:] > codes[:-1]) | same_series & (times[1:] > times[:-1])).all():
        return None
    order = np.lexsort((times, codes))
    codes, times = codes[order], times[order]
    repeated = (codes[1:] == codes[:-1]) & (times[1:] == times[:-1])
    if repeated.any():
        row = order[repeated.argmax()]
        raise UserError(
            f"{repeated.sum():,} row(s) repeat a time, first "
            f"{format_location(raw_table.series[row], raw_table.times[row])}. "
            "Remove the duplicates or, if the file holds several series, name their id column "
            "with --data.series."
        )
    return order


def _is_within_time_range(times: np.ndarray, spec: DataSpec) -> np.ndarray:
    kept = np.ones(len(times), bool)
    if spec.start is not None:
        kept &= times >= parse_setting(spec.start, "data.start", times)
    if spec.end is not None:
        kept &= times <= parse_setting(spec.end, "data.end", times)
    if not kept.any():
        raise UserError(
            f"No row lies between data.start and data.end. The data runs from "
            f"{format_time(times.min())} to {format_time(times.max())}."
        )
    return kept


def _validate_local_dates(raw_table: RawTable, spec: DataSpec) -> None:
    """Local dates would let a row see side values, and other zones' rows, before their time."""
    for name in (*CALENDAR, *TARGET_OFFSETS):
        is_derived = (
            name in spec.columns and not raw_table.has_column(name) and name not in spec.features
        )
        if raw_table.moved_stamp and is_derived and name != "hour":
            raise UserError(
                f"The row of '{raw_table.moved_stamp}' falls on another day in UTC, which would "
                f"shift '{name}'. For local days, save the dates without a time and check the "
                "delay of any side table. For days in UTC, set data.time_format to the times' "
                "layout, such as ISO8601."
            )


def _select_file_columns(raw_table: RawTable, spec: DataSpec) -> dict[str, bool]:
    """Return the columns to parse, and whether each is categorical."""
    names = [name for name in spec.columns if raw_table.has_column(name)]
    for name in set(names) & set(spec.features):
        raise UserError(f"'{name}' is both a column and one of data.features. Rename the feature.")
    if spec.features:  # a user's function may read any number
        names += [
            n for n in raw_table.cells if n not in names and holds_numbers(raw_table.get_column(n))
        ]
    return {
        name: name not in (spec.target, *spec.extra)
        and (name in spec.categorical or not holds_numbers(raw_table.get_column(name)))
        for name in names
    }


def _find_price_columns(derived: list[str], raw_table: RawTable, spec: DataSpec) -> dict[str, str]:
    """Map each price field that the `derived` inputs need to its column."""
    found = {}
    for name in derived:
        for field in _get_required_prices(name, raw_table, spec):
            matches = (
                [field]
                if raw_table.has_column(field)
                else price_candidates(field, list(raw_table.cells))
            )
            if field == "close" and not matches and _is_single_price_column(raw_table, spec):
                matches = list(raw_table.cells)
            if len(matches) > 1:
                raise UserError(
                    f"Each of {format_list(matches)} could be the {field}. Choose with "
                    f"--data.prices '{{{field}: {matches[0]}}}'."
                )
            if not matches and name not in spec.inputs:
                raise UserError(
                    f"A model such as GARCH needs '{name}', from a column of that name or from a "
                    f"{field} price, but the data has only "
                    f"{format_list(raw_table.cells.columns, 12)}. Add one, name your column of "
                    "returns in the model's init_args.returns or your price in data.prices, or "
                    "leave that model out."
                )
            if not matches:
                raise UserError(
                    f"'{name}' is derived from a column named '{field}', but the data has only "
                    f"{format_list(raw_table.cells.columns, 12)}. Name it in data.prices, or "
                    "choose other inputs."
                )
            found[field] = matches[0]
    if "close" in found and raw_table.has_column("adjusted_close"):
        found["adjusted_close"] = "adjusted_close"
    return found


def _is_single_price_column(raw_table: RawTable, spec: DataSpec) -> bool:
    """Whether the only column may be an index's level, and is not known to be something else."""
    if len(raw_table.cells.columns) != 1:
        return False
    is_other_measure = raw_table.has_column(spec.target) and (
        spec.target_kind or find_feature(spec.target)
    )
    return not is_other_measure and not _NON_PRICE_NAME.search(raw_table.cells.columns[0])


def _get_required_prices(name: str, raw_table: RawTable, spec: DataSpec) -> tuple[str, ...]:
    """Validate that input `name` can be derived in its role, and return the prices it needs."""
    feature = find_feature(name)
    if feature is None and name not in CALENDAR:
        raise raw_table.no_such_column(name, *FEATURES, *CALENDAR)
    if (feature is None or feature.uses_dates) and raw_table.times.dtype.kind != "M":
        raise UserError(f"'{name}' needs dates, but the times are integer steps. Leave it out.")
    if name == spec.target and (feature is None or feature.uses_target):
        raise UserError(f"'{name}' cannot be the target. Choose a column or a price feature.")
    if name in spec.static or (name in spec.known and feature and not feature.known_ahead):
        raise UserError(
            f"'{name}' changes over time and "
            + ("cannot be static." if name in spec.static else "is not known ahead.")
            + " List it in data.observed."
        )
    return feature.prices if feature else ()
