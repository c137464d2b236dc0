"""`tsforecast explain`"""

from pathlib import Path

import pandas as pd
from rich import box
from rich.table import Table

from tsforecast.cli.output import log_file_write, output_table, validate_output_path
from tsforecast.cli.terminal import Terminal
from tsforecast.errors import format_list
from tsforecast.evaluation.explanation import Explanation
from tsforecast.evaluation.saved_run import EXPLANATION, REPORT, SavedRun
from tsforecast.interpretation.explaining import explain
from tsforecast.interpretation.fold_models import FoldModels
from tsforecast.report.page import write_report

_MAX_INPUTS = 25


def execute(run: Path, allow: list[str], origins: int | None, output: Path | None) -> None:
    """Compute and print a run's input importance, and update its report.

    Args:
        run: The run directory.
        allow: Class paths outside tsforecast that the run may import.
        origins: The maximum number of test origins to permute inputs on.
        output: The file to write, if any.
    """
    validate_output_path(output, inputs=list(run.glob("*")))
    terminal = Terminal()
    explanation = explain(FoldModels.load(run, allow), origins)
    terminal.console.print(explanation.headline, style="bold", soft_wrap=True)
    terminal.console.print(_build_importance_table(explanation))
    if explanation.has_weights:
        by_lag = explanation.attention.query("lag >= 0").groupby("lag")["attention"].mean()
        lags = (f"{lag} ({weight:.1%})" for lag, weight in by_lag.nlargest(5).items())
        terminal.log_info(
            f"Most attention goes to the lags {format_list(lags)}; lag 0 is the origin."
        )
        terminal.log_info(explanation.regime_summary)
    for note in explanation.notes:
        terminal.log_info(note)
    if output is not None:
        output_table(explanation.join_selection_weights(), output, terminal)
    with log_file_write(run / EXPLANATION, terminal):
        explanation.save(run / EXPLANATION)
    with log_file_write(run / REPORT, terminal):
        write_report(SavedRun.load(run))


def _build_importance_table(explanation: Explanation) -> Table:
    inputs = explanation.join_selection_weights()
    groups = [g for g in ("static", "past", "future") if g in inputs and explanation.has_weights]
    table = Table(box=box.SIMPLE_HEAD, caption_justify="left", pad_edge=False)
    table.add_column("input", overflow="fold")
    table.add_column("role")
    for heading in ["error if\nshuffled", *(f"{group}\nweight" for group in groups)]:
        table.add_column(heading, justify="right")
    for _, row in inputs[:_MAX_INPUTS].iterrows():
        weights = ("" if pd.isna(row[group]) else f"{row[group]:.2f}" for group in groups)
        table.add_row(row["input"], row["role"], f"{row['error_increase']:+z.1%}", *weights)
    captions = ["Weights are medians."] * bool(groups)
    if len(inputs) > _MAX_INPUTS:
        captions.append(f"--output saves all {len(inputs)} inputs.")
    table.caption = " ".join(captions)
    return table
