"""The largest inputs that are accepted."""

from tsforecast.errors import UserError

MAX_ROWS = 50_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 600_000_000
MAX_TEXT_BYTES = 1_000_000_000
MAX_INPUTS = 256
MAX_LOOKBACK = 2048
MAX_HORIZON = 1024


def validate_table_size(row_count: int, column_count: int) -> None:
    """Raise a UserError if `row_count`, `column_count` or their product exceeds its limit."""
    if row_count > MAX_ROWS or column_count > MAX_COLUMNS or row_count * column_count > MAX_CELLS:
        raise UserError(
            f"The table has {row_count:,} rows and {column_count:,} columns. The limits are "
            f"{MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Pass a part of "
            "it."
        )
