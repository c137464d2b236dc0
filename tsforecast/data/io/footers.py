"""Source notes and totals under a table, as distinct from malformed data rows."""

import re
from collections.abc import Sequence
from textwrap import shorten

import pandas as pd

from tsforecast.data.io.cells import MISSING_VALUE_MARKERS
from tsforecast.errors import format_list

type Row = Sequence[str]  # stripped cells, with "" for an empty one

MAX_FOOTER_ROWS = 100
SAMPLE_ROWS = 300  # the footer, and the data rows that it is compared with
MONTH_NAMES = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t(?:ember)?)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_DATE_WORDS = rf"(?i)(?<![a-z])(?:{MONTH_NAMES}|utc|gmt|(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*)\b"
_WORD = r"[^\W\d_]{3,}|[^\W\d_\x00-\u2e7f]{2,}"  # CJK words are shorter
_SUMMARY = re.compile(
    r"(?i)\W*(?:(?:grand |sub)?total[es]?|sum|summe|somme|gesamt\w*|insgesamt|average|avg|mean"
    r"|median|min(?:imum)?|max(?:imum)?|highest|lowest|count|rows|records|合计|合計|总计)\b"
)
_NOTE = re.compile(
    r"(?i)[#*©]|\D*[^\W\d] ?:|\S+ \S+ \S"
    r"|(?:source|note|download|export|generated|created|retrieved|updated|last |copyright)"
)


def is_value(cell: str) -> bool:
    """Return whether `cell` looks like a number or a time, even a truncated one."""
    return bool(re.search(r"\d", cell)) and not re.search(_WORD, re.sub(_DATE_WORDS, "", cell))


def count_footer_rows(rows: Sequence[Row], time_index: int | None = None) -> int:
    """Count the notes and totals that end `rows`. A row with a time at `time_index` is data."""
    candidate_count = min(MAX_FOOTER_ROWS, len(rows) // 2)
    body = rows[: len(rows) - candidate_count]
    body_cells = {(index, cell) for row in body for index, cell in enumerate(row) if cell}
    body_patterns = {(index, _get_pattern(cell)) for index, cell in body_cells}

    def is_footer(row: Row) -> bool:
        filled = [(index, cell) for index, cell in enumerate(row) if cell]
        if not filled:
            return True
        matching_indices = [
            index
            for index, cell in filled
            if re.search(r"\d", cell) and (index, _get_pattern(cell)) in body_patterns
        ]
        first_index, first = filled[0]
        if time_index is not None:
            if _SUMMARY.match(row[time_index]):
                return True
            if time_index in matching_indices or is_value(row[time_index]):
                return False
        is_truncated_id = any(
            index == first_index and cell.startswith(first) for index, cell in body_cells
        )
        is_number = is_value(first) and not first.startswith(("*", "©"))
        if is_truncated_id or is_number or first.lower() in MISSING_VALUE_MARKERS:
            return False
        return bool(_SUMMARY.match(first) or _NOTE.match(first)) or not matching_indices

    count = 0
    while count < candidate_count and is_footer(rows[-1 - count]):
        count += 1
    return count


def drop_footer(raw_frame: pd.DataFrame, time_column: str, findings: list[str]) -> pd.DataFrame:
    """Drop a footer that has the table's width, as spreadsheets save it.

    Args:
        raw_frame: The table as read, with unparsed cells.
        time_column: The name of the time column.
        findings: The list to which findings are appended.
    """
    last_time = raw_frame[time_column].iloc[-1]
    if pd.notna(last_time) and is_value(str(last_time)):
        return raw_frame
    if not is_value(str(raw_frame[time_column].iloc[0])):
        return raw_frame  # a column of text cannot distinguish notes from data
    tail = raw_frame.iloc[-SAMPLE_ROWS:].astype("string").fillna("")
    rows = [[cell.strip() for cell in row] for row in tail.to_numpy().tolist()]
    count = count_footer_rows(rows, raw_frame.columns.get_loc(time_column))
    if not count:
        return raw_frame
    findings.append(describe_footer(rows[-count:]))
    return raw_frame.iloc[:-count].infer_objects()


def describe_footer(rows: Sequence[Row]) -> str:
    """Format the finding that reports the skipped footer `rows`."""
    lines = [", ".join(filter(None, row)) for row in rows if any(row)]
    quoted = format_list(f"'{shorten(line, 80, placeholder='...')}'" for line in lines)
    return f"Skipped {len(lines)} footer row(s) under the table: {quoted}."


def _get_pattern(cell: str) -> str:
    """`Jan 5, 2020` becomes `a 0, 0`. All plain numbers share one pattern."""
    pattern = re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", cell))
    return "0" if re.fullmatch(r"[-+]?0(?:[.,]0)?", pattern) else pattern
