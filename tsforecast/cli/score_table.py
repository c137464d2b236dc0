"""The scores of a few steps, compact enough for a terminal."""

import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

from tsforecast.evaluation.metrics import METRIC_OF_LOSS
from tsforecast.evaluation.model_comparison import (
    BEATS,
    INCONCLUSIVE,
    SIGNIFICANCE,
    WORSE,
    subsample_steps,
)
from tsforecast.evaluation.scores import Evaluation
from tsforecast.report.columns import HEADINGS, show

_OVERRIDE_MARK = "+"
_STYLES = {BEATS: "green", WORSE: "red"}


def build_score_table(
    scores: pd.DataFrame, model: str, evaluation: Evaluation, band: float
) -> Table:
    """Build the terminal table of a run's scores.

    Args:
        scores: One row per model and step.
        model: The main model's name.
        evaluation: Selects the metric.
        band: The nominal coverage of the outer quantiles.
    """
    metric = evaluation.metric
    has_verdict = "dm_p" in scores
    formats = {
        metric: ("wrong" if evaluation.loss == "direction" else metric.upper(), "#.4g"),
        "ratio_to_har": ("/ HAR", ".2f"),
        "edge_over_majority": ("edge", "+.3f"),
        "coverage": (f"{band:.0%} cover", ".0%"),
    }
    if evaluation.loss != "direction":
        del formats["edge_over_majority"]
    formats = {
        column: column_format for column, column_format in formats.items() if column in scores
    }
    table = _create_step_table()
    for heading, _ in formats.values():
        table.add_column(heading, justify="right")
    if has_verdict:
        table.add_column("DM p", justify="right")
        table.add_column(f"{model} against it", overflow="fold")

    seed_ranges = []
    for step in _select_steps(scores):
        rows = scores[scores["step"] == step].set_index("model")
        model_row = rows.loc[model]
        for name, row in rows.loc[[model, *rows.drop(model).sort_values(metric).index]].iterrows():
            cells: list[str | Text] = [str(step) if name == model else ""]
            cells.append(name + " *" * (name == model_row.get("strongest_baseline")))
            cells += [format(row[column], spec) for column, (_, spec) in formats.items()]
            if f"verdict_vs_{name}" in model_row and name != model:
                verdict = model_row[f"verdict_vs_{name}"]
                cells += _format_test_cells(model_row[f"dm_p_holm_vs_{name}"], verdict)
            table.add_row(*cells, style="bold" if name == model else None)
        table.add_section()
        if model_row["seed_loss_min"] < model_row["seed_loss_max"]:
            seed_ranges.append(
                f"{model_row['seed_loss_min']:#.4g}-{model_row['seed_loss_max']:#.4g}"
            )
    notes = [
        f"* strongest baseline. Each verdict is on {model} against that row; p is Holm-adjusted."
    ] * has_verdict
    notes += [f"Single seeds: {', '.join(seed_ranges)}."] * bool(seed_ranges)
    table.caption = "\n".join(notes + _build_override_notes(table, scores))
    return table


def build_leaderboard_table(scores: pd.DataFrame) -> Table:
    """Build the terminal table of the `scores` that `compare` returns."""
    metric = METRIC_OF_LOSS[scores["loss"].iloc[0]]
    columns = [name for name in (metric, "coverage", "mcs_p") if name in scores]
    table = _create_step_table()
    for column in columns:
        table.add_column(HEADINGS[column], justify="right")
    if has_verdict := "dm_p" in scores:
        table.add_column("DM p", justify="right")
        table.add_column("verdict", no_wrap=True)
    for step in _select_steps(scores):
        for index, (_, row) in enumerate(scores[scores["step"] == step].iterrows()):
            cells: list[str | Text] = ["" if index else str(step), row["model"]]
            cells += [show(row[column], column) for column in columns]
            cells += _format_test_cells(row["dm_p_holm"], row["verdict"]) if has_verdict else []
            table.add_row(*cells, style=None if index else "bold")
        table.add_section()
    note = (
        "Best first. Each verdict is on that row's model against the best of the others; p is "
        "Holm-adjusted. A model with an MCS p of 0.1 or more may be the best."
    )
    table.caption = "\n".join([note] * has_verdict + _build_override_notes(table, scores))
    return table


def _build_override_notes(table: Table, scores: pd.DataFrame) -> list[str]:
    """Return the footnote for the mark that `_format_test_cells` adds, if any cell has it."""
    is_marked = any(str(cell).endswith(_OVERRIDE_MARK) for cell in table.columns[-1].cells)
    causes = "The gap does not hold over time, or most seeds disagree."
    if "suspected_inputs" in scores:
        causes = "A leak is suspected, the gap does not hold over time, or most seeds disagree."
    return [f"{_OVERRIDE_MARK} {causes}"] * is_marked


def _create_step_table() -> Table:
    table = Table(
        box=box.SIMPLE_HEAD, caption_justify="left", pad_edge=False, collapse_padding=True
    )
    table.add_column("step", justify="right")
    table.add_column("model", overflow="fold")
    return table


def _select_steps(scores: pd.DataFrame) -> list[int]:
    return subsample_steps(sorted(set(scores["step"])), 3)


def _format_test_cells(p: float, verdict: str) -> list[str | Text]:
    mark = f" {_OVERRIDE_MARK}" if verdict == INCONCLUSIVE and p < SIGNIFICANCE else ""
    return [show(p, "dm_p"), Text(verdict + mark, _STYLES.get(verdict, ""))]
