"""Loading side tables and joining them without look-ahead."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tsforecast.data.io.frames import get_source
from tsforecast.data.io.raw_table import ROW_NUMBER, RawTable, read_raw_table
from tsforecast.data.options.chains import summarise_chains
from tsforecast.data.side_tables.as_of_join import SideJoin, Timeline
from tsforecast.data.side_tables.periods import DAY
from tsforecast.data.spec import DataSpec, SideTable
from tsforecast.data.timeindex.parsing import find_time_column, format_location, parse_local_times
from tsforecast.data.timeindex.period_labels import extract_interval_starts, is_period_label
from tsforecast.errors import UserError


def join_side(raw_table: RawTable, side: SideTable, decimal: str | None) -> None:
    """Add the columns of `side` to `raw_table`. `decimal` is the value of `data.decimal`."""
    if side.path is None:
        raise UserError(
            f"The side table of {', '.join(side.names)} has no file. Give it a path, or pass "
            "--side to predict."
        )
    try:
        joined = _join_columns(raw_table, side, decimal)
    except UserError as error:
        raise UserError(f"In the side table '{side.path}': {error}") from error
    for name, column in joined.items():
        if raw_table.has_column(name):
            raise UserError(
                f"The data has a '{name}' already. Rename the side table's: columns: "
                f"{{new_name: {name}}}."
            )
        missing_count = np.isnan(column).sum()
        if missing_count == len(column):
            raise UserError(
                f"'{name}' reaches no row of the data. Check that '{side.path}' has values for it "
                "in the data's period and series, and its delay and max_age."
            )
        raw_table.cells[name] = column
        if missing_count:
            raw_table.findings.append(
                f"'{name}' is unpublished or stale in {missing_count:,} of {len(column):,} "
                "rows, which get its training mean."
            )


def _join_columns(
    raw_table: RawTable, side: SideTable, decimal: str | None
) -> dict[str, np.ndarray]:
    table, findings = _read_table(side, decimal)
    data, timeline = Timeline.from_raw_table(raw_table), Timeline.from_raw_table(table)
    if timeline.has_dates != data.has_dates:
        raise UserError("Its times and the data's must both be dates, or both integer steps.")
    order = _sort_rows(table)
    if side.options:
        side = replace(side, dated_by=side.dated_by or "instant")
    elif data.has_dates:
        if side.dated_by is None and _has_period_labels(side, timeline):
            side = replace(side, dated_by="period_start")
        if not data.is_date_only and table.utc_offsets is not None:
            timeline = _add_date_offsets(side, timeline)
    has_bars = table.has_column("close") and table.has_column("open")
    join = SideJoin(data, timeline.select(order), side, has_bars)
    joined = {
        name: join.join_column(name, table.parse_column(source).to_numpy()[order])
        for name, source in zip(side.names, side.sources, strict=True)
    }
    raw_table.findings.extend(findings + join.findings)
    return joined


def _read_table(side: SideTable, decimal: str | None) -> tuple[RawTable, list[str]]:
    assert side.path is not None
    keys = DataSpec(time=side.time, time_format=side.time_format, series=side.series)
    # Its locale often differs from the data's, so its detected decimal mark takes precedence.
    table = replace(read_raw_table(get_source(side.path), keys), fallback=decimal)
    if table.clock_name:  # either guess could show a value early
        raise UserError(
            f"Column '{table.clock_name}' after the dates holds times of day. Rename it to 'time' "
            "if it tells when each value arose, or else remove it or move it to the front."
        )
    findings = [f"In the side table '{side.path}': {finding}" for finding in table.findings]
    if not side.options:
        return table, findings
    summaries, utc_offsets = [], []
    original_frame = table.cells.rename(
        columns={plain: name for name, plain in table.renamed.items()}
    )
    for series, rows in original_frame.groupby(table.series, observed=True):
        times = table.times[rows.index]
        summary, found = summarise_chains(
            rows.reset_index(drop=True), times, side.time_format, table.decimal or decimal
        )
        summaries.append(summary.rename_axis("time").reset_index().assign(series=series))
        findings += found
        if table.utc_offsets is not None:
            first_quotes = np.unique(times, return_index=True)[1]
            utc_offsets.append(table.utc_offsets[rows.index][first_quotes])
    snapshots = read_raw_table(pd.concat(summaries), DataSpec(time="time"))
    offsets = np.concatenate(utc_offsets) if utc_offsets else None
    return replace(snapshots, utc_offsets=offsets), findings


def _sort_rows(table: RawTable) -> np.ndarray:
    """Return the order by series and time. Reject a repeated time."""
    order = np.lexsort((table.times, table.series.codes))
    codes, times = table.series.codes[order], table.times[order]
    is_repeated = (codes[1:] == codes[:-1]) & (times[1:] == times[:-1])
    if is_repeated.any():
        row = order[is_repeated.argmax()]
        raise UserError(
            f"It repeats {format_location(table.series[row], table.times[row])}. Keep one row per "
            "time, or name its id column under `series`."
        )
    return order


def _read_time_column(side: SideTable) -> pd.Series:
    """Read the unparsed time column, which a `RawTable` does not keep."""
    assert side.path is not None
    table = read_raw_table(get_source(side.path), DataSpec(time=ROW_NUMBER, series=side.series))
    return table.get_column(side.time or find_time_column(table.cells))


def _has_period_labels(side: SideTable, timeline: Timeline) -> bool:
    """Whether the times name periods, as 2020Q1, 2020-W05 and 2020-01-06/2020-01-12 do."""
    if side.time_format or not timeline.is_date_only:
        return False
    if (np.diff(np.unique(timeline.times)) < 7 * DAY).any():
        return False
    text = _read_time_column(side).astype(str)
    return is_period_label(text.iloc[0]) or not extract_interval_starts(text, None)[0].equals(text)


def _add_date_offsets(side: SideTable, timeline: Timeline) -> Timeline:
    """For daily rows at local midnight, add the UTC offset at which each day ends."""
    if not timeline.is_date_only or timeline.utc_offsets.any():
        return timeline
    start_offsets = parse_local_times(_read_time_column(side), side.time_format)[1]
    if start_offsets is None:
        return timeline
    offsets = pd.Series(start_offsets.astype(np.int64)).iloc[np.argsort(timeline.times)]
    # A day ends at the next row's offset, which is less where the clocks go back.
    next_offsets = offsets.groupby(timeline.series.codes[offsets.index]).shift(-1, fill_value=DAY)
    end_offsets = offsets.clip(upper=next_offsets).sort_index().to_numpy(np.int64)
    return replace(timeline, date_offsets=end_offsets)
