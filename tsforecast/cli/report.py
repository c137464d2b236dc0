"""`tsforecast report`"""

from pathlib import Path

from tsforecast.cli.output import log_file_write
from tsforecast.cli.terminal import Terminal
from tsforecast.evaluation.saved_run import REPORT, SavedRun
from tsforecast.report.page import write_report


def execute(run: Path) -> None:
    """Print the verdict of the run directory `run`, and rewrite its report."""
    terminal, saved = Terminal(), SavedRun.load(run)
    terminal.print_verdict(saved)
    with log_file_write(run / REPORT, terminal):
        write_report(saved)
