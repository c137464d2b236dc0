"""Parse delimited text with DuckDB, and validate that it drops no data row."""

import io
import re

import duckdb
import pandas as pd

from tsforecast.data.io.dialects import (
    SEPARATORS,
    align_header,
    detect_dialect,
    strip_footer,
    validate_line_widths,
)

_MAX_TITLE_LINES = 30
_QUOTED_CELL = re.compile(rf'"(?<![^{SEPARATORS}\n ]")[^"]*"(?= *(?:["{SEPARATORS}\n]|$))')


def parse_delimited_text(text: str, findings: list[str]) -> tuple[pd.DataFrame, str]:
    """Return the table in `text` and its separator, and append to `findings`."""
    text = re.sub(r"\n +(?=\n)", "\n", io.StringIO(text, newline=None).read())
    dialect = detect_dialect(text)
    text = align_header(strip_footer(text, dialect, findings), dialect, findings)
    try:
        raw_frame = _read_csv(text)
    except duckdb.Error:
        validate_line_widths(text, dialect.separator)
        raise
    if raw_frame.empty:
        return raw_frame, dialect.separator
    is_unsplit = len(raw_frame.columns) == 1 and re.search(
        f"[{SEPARATORS}]", str(raw_frame.iloc[0, 0])
    )
    if is_unsplit or _has_skipped_data_rows(text, raw_frame):
        validate_line_widths(text, dialect.separator)
    return _drop_padding(_restore_names(raw_frame, text)), dialect.separator


def _read_csv(text: str) -> pd.DataFrame:
    # DuckDB detects quotes only in its sample of the first 20,480 rows.
    quote = '"' if _QUOTED_CELL.search(text) else None
    with duckdb.connect() as database:
        # By default, DuckDB treats a row that starts with # as a comment.
        rows = database.read_csv(io.StringIO(text), all_varchar=True, comment="", quotechar=quote)
        raw_frame = rows.to_arrow_table().to_pandas().astype("string")
    return raw_frame.apply(lambda column: column.str.strip().replace("", None))


def _restore_names(raw_frame: pd.DataFrame, text: str) -> pd.DataFrame:
    """DuckDB ignores letter case in names, and renames `Sales,sales` to `Sales,sales_1`."""
    lowercase_names = set(raw_frame.columns.str.lower())
    renames = {}
    for name in raw_frame.columns:
        base = re.sub(r"_1$", "", name)
        if base not in raw_frame and base.lower() in lowercase_names and name not in text:
            renames[name] = base
    return raw_frame.rename(columns=renames)


def _drop_padding(raw_frame: pd.DataFrame) -> pd.DataFrame:
    is_unnamed = raw_frame.columns.str.fullmatch(r"column\d+")
    if is_unnamed[-1] and 0.5 <= is_unnamed.mean() < 1:
        # A spreadsheet pads a title with separators, which makes it look like the header.
        promoted = promote_header_row(raw_frame.dropna(axis=1, how="all"))
        if not any(re.match(r"\W?\d", str(name)) for name in promoted.columns):
            return promoted
    return raw_frame.loc[:, ~(is_unnamed & raw_frame.isna().all())]


def promote_header_row(rows: pd.DataFrame) -> pd.DataFrame:
    """Use the first nearly full row of `rows` as the header, and drop the titles above it."""
    counts = rows.count(axis=1)
    if not counts.any():
        return rows
    header = (counts >= max(2, counts.median() - 1)).idxmax()  # titles above it fill fewer cells
    return rows.loc[header + 1 :].set_axis(rows.loc[header].tolist(), axis=1)


def _has_skipped_data_rows(text: str, raw_frame: pd.DataFrame) -> bool:
    """DuckDB skips all lines before the widest. Titles are followed by a header; data is not."""
    names = raw_frame.columns.str
    lacks_header = (
        names.match(r"\W?\d|column\d+$").all() or names.match(r"\d+[-./]\d+[-./]\d").any()
    )
    skipped_line_count = len(re.findall(r"(?m)^.", text)) - len(raw_frame)
    return skipped_line_count > (1 if lacks_header else _MAX_TITLE_LINES)
