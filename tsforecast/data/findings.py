"""Messages about a table's data quality."""

import numpy as np

from tsforecast.data.prices.bars import bar_faults, price_names
from tsforecast.data.spec import DataSpec
from tsforecast.data.table import Table
from tsforecast.data.timeindex.calendars import has_holiday_records
from tsforecast.data.timeindex.frequency import Frequency
from tsforecast.data.timeindex.gaps import Gaps
from tsforecast.data.timeindex.parsing import format_time
from tsforecast.errors import format_list

_MAX_LISTED_ROWS = 4


def describe_gaps(table: Table, gaps: Gaps) -> list[str]:
    """Describe the `gaps` in the timestamps of `table`."""
    if not len(gaps.after):
        return []
    listed_gaps = zip(gaps.after[:_MAX_LISTED_ROWS], gaps.sizes, strict=False)
    locations = format_list(
        f"{size:,} after {table.describe_row(row)}" for row, size in listed_gaps
    )
    return [
        f"Missing rows: {locations}{_format_remainder(gaps.after)}. No label or return spans a gap."
    ]


def describe_live_rows(table: Table, rows: np.ndarray, frequency: Frequency) -> list[str]:
    """Describe the unfinished last `rows` of `table`, which do not match `frequency`."""
    descriptions = format_list(
        f"{table.describe_row(row)} (after {format_time(table.times[row - 1])})"
        for row in rows[:_MAX_LISTED_ROWS]
    )
    return [
        f"Unfinished last row(s), left out: {descriptions}{_format_remainder(rows)}. Rows come "
        f"{frequency}, so each is a second row of its period or is stamped before its period ended."
    ]


def describe_expired_calendars(last_time: np.datetime64, frequency: Frequency) -> list[str]:
    """Name the calendars of `frequency` whose holiday records end before `last_time`."""
    day = last_time.astype("datetime64[D]")
    names = sorted(set(frequency.calendars.values()))
    if expired := [name for name in names if not has_holiday_records(name, np.array(day))]:
        return [
            f"The holidays of {format_list(expired)} are not on record for "
            f"{format_time(last_time)}, so forecast times may fall on one. Upgrade "
            "exchange-calendars."
        ]
    return []


def describe_bad_bars(table: Table) -> list[str]:
    """Describe the invalid bars of `table`, with one message per kind of fault."""
    findings = []
    # A negative price or a volume of zero stays in a column that is used as it is.
    scope = " for derived inputs" if price_names(list(table.columns), {}) else ""
    for kind, is_faulty in bar_faults(table.bars).items():
        if len(rows := np.flatnonzero(is_faulty)):
            locations = format_list(map(table.describe_row, rows[:_MAX_LISTED_ROWS]))
            findings.append(
                f"Bars with {kind}, masked{scope}: {locations}{_format_remainder(rows)}."
            )
    return findings


def describe_empty_cells(table: Table, is_historical: np.ndarray, spec: DataSpec) -> list[str]:
    """Count the empty cells of `table` in the `is_historical` rows of the columns of `spec`."""
    columns = dict(table.columns.filter(items=spec.columns)) | dict(table.bars)
    counts = {
        name: np.count_nonzero(column.isna().to_numpy() & is_historical)
        for name, column in columns.items()
        if name not in spec.side_columns
    }
    findings = []
    for is_categorical, treatment in (
        (False, "masked as labels and filled from the past as inputs"),
        (True, "read as no category"),
    ):
        names = [
            n
            for n in counts
            if counts[n] and table.is_categorical_by_column.get(n, False) == is_categorical
        ]
        if names:
            cells = format_list((f"{counts[name]:,} in '{name}'" for name in names), 12)
            findings.append(f"Empty cells, {treatment}: {cells}.")
    return findings


def describe_rows_ahead(table: Table, lengths: np.ndarray) -> list[str]:
    """Describe the rows of `table` after each series' first `lengths` (observed) rows."""
    findings = []
    if future_count := len(table.times) - lengths.sum():
        findings.append(
            f"{future_count:,} last row(s) hold no observation and serve only as known inputs."
        )
    if not lengths.all():
        names = format_list(table.series.categories[lengths == 0])
        findings.append(f"Left out, as they hold no observation: {names}.")
    return findings


def _format_remainder(rows: np.ndarray) -> str:
    remainder = len(rows) - _MAX_LISTED_ROWS
    return f" and {remainder:,} more" if remainder > 0 else ""
