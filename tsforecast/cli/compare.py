"""`tsforecast compare`"""

from pathlib import Path

from tsforecast.cli.output import output_table, validate_output_path
from tsforecast.cli.score_table import build_leaderboard_table
from tsforecast.cli.terminal import Terminal
from tsforecast.evaluation.metrics import LossName
from tsforecast.report.comparison import compare


def execute(
    sources: list[Path], loss: LossName | None, steps: list[int] | None, output: Path | None
) -> None:
    """Rank runs and forecast tables, and print the leaderboard.

    Args:
        sources: Run directories and forecast files.
        loss: The loss to rank by.
        steps: The steps to score. By default all common ones.
        output: The file to write, if any.
    """
    run_files = [file for source in sources if source.is_dir() for file in source.iterdir()]
    validate_output_path(output, inputs=sources + run_files)
    terminal = Terminal()
    scores = compare(sources, terminal.log_info, loss, steps)
    terminal.console.print(build_leaderboard_table(scores))
    if output is not None:
        output_table(scores, output, terminal)
