"""The table of an Excel workbook."""

from pathlib import Path

import pandas as pd

from tsforecast.data.io.delimited import promote_header_row
from tsforecast.data.io.footers import SAMPLE_ROWS, is_value
from tsforecast.data.io.spellings import fold_text
from tsforecast.errors import UserError, format_list

_MIN_VALUE_SHARE = 0.7


def read_workbook(path: Path, target: str | None, findings: list[str]) -> pd.DataFrame:
    """Read the only sheet with a table of values or, among several, the only one with `target`.

    Args:
        path: The Excel file.
        target: The name of the target column.
        findings: The list to which findings are appended.
    """
    # By default the categories NA and None would become empty cells.
    sheets = pd.read_excel(
        path, None, header=None, engine="calamine", keep_default_na=False, na_values=[""]
    )
    tables = {
        name: promote_header_row(sheet.dropna(axis=1, how="all")).infer_objects()
        for name, sheet in sheets.items()
        if not sheet.empty
    }
    if len(tables) <= 1:
        return next(iter(tables.values()), pd.DataFrame())
    scores = {name: _score_table(table, target) for name, table in tables.items()}
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise UserError(
            f"'{path}' has {len(best)} sheets with data: {format_list(map(repr, best))}. Save the "
            "table by itself."
        )
    skipped = format_list(repr(name) for name in tables if name != best[0])
    findings.append(f"Read the sheet '{best[0]}', and skipped {skipped}.")
    return tables[best[0]]


def _score_table(table: pd.DataFrame, target: str | None) -> tuple[int, bool]:
    """A table has a column of times and one of numbers. A sheet of notes has at most one."""
    value_column_count = 0
    for _, column in table[:SAMPLE_ROWS].items():
        cells = column.dropna().astype(str)
        value_column_count += len(cells) > 1 and cells.map(is_value).mean() >= _MIN_VALUE_SHARE
    names = {fold_text(str(name)) for name in table.columns}
    return min(value_column_count, 2), target is not None and fold_text(target) in names
