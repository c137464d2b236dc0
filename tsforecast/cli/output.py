"""Table output to a file, a pipe or the terminal."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from tsforecast.cli.terminal import Terminal
from tsforecast.errors import UserError
from tsforecast.evaluation.metrics import RAW
from tsforecast.utils.files import check_table_name, write_csv, write_table

_MAX_PRINTED_ROWS = 60


def validate_output_path(output: Path | None, inputs: Sequence[Path | None]) -> None:
    """Raise UserError if `output` is not a table's file name, or is one of `inputs`."""
    if output is None:
        return
    check_table_name(output)
    if output.exists() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise UserError(f"--output '{output}' is also an input. Choose another name.")


@contextmanager
def log_file_write(path: Path, terminal: Terminal) -> Iterator[None]:
    """Log to `terminal`, after the block, that `path` was written or replaced."""
    verb = "Replaced" if path.exists() else "Wrote"
    yield
    terminal.log_info(f"{verb} {path}.")


def output_table(table: pd.DataFrame, output: Path | None, terminal: Terminal) -> None:
    """Write `table` to `output` and log that to `terminal`, or else write it to stdout."""
    if output is not None:
        with log_file_write(output, terminal):
            write_table(output, [table])
    elif sys.stdout.isatty():
        table = table.loc[:, ~table.columns.str.startswith(RAW)]
        print(table.to_string(index=False, max_rows=_MAX_PRINTED_ROWS, float_format="%.5g"))
        if len(table) > _MAX_PRINTED_ROWS:
            terminal.log_info(f"--output saves all {len(table):,} rows.")
    else:
        write_csv(sys.stdout, table)
