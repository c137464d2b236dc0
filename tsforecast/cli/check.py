"""`tsforecast check`"""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from rich import box
from rich.table import Table

from tsforecast.backtest.preparation import BacktestPlan, plan_backtest
from tsforecast.cli.output import output_table, validate_output_path
from tsforecast.cli.terminal import Terminal
from tsforecast.config.parser import parse_config
from tsforecast.data.io.raw_table import RawTable
from tsforecast.data.io.reading import find_files
from tsforecast.data.leakage.audit import AUDIT_LIMITATIONS
from tsforecast.data.messages import span
from tsforecast.data.panel import Panel
from tsforecast.errors import format_list
from tsforecast.utils.files import write_table


def execute(args: list[str]) -> None:
    """Validate the config and data given by the command-line `args`, and print a summary."""
    parser = ArgumentParser(prog="tsforecast check", add_help=False, allow_abbrev=False)
    parser.add_argument("--output", type=Path)
    options, config_args = parser.parse_known_args(args)
    settings, terminal = parse_config(config_args, "check"), Terminal()
    paths = [settings.data.path, *(side.path for side in settings.data.side)]
    validate_output_path(
        options.output, [file for path in paths if path for file in find_files(path)]
    )

    tables = []

    def show_raw_table(raw_table: RawTable) -> None:
        original_names = {new: old for old, new in raw_table.renamed.items() if old != new}
        names = (
            f"{name} (from '{original_names[name]}')" if name in original_names else name
            for name in raw_table.cells
        )
        terminal.log_info(f"Read {len(raw_table.times):,} rows of {format_list(names, 30)}.")
        if options.output:
            tables.append(raw_table.as_frame())
            output_table(tables[0], options.output, terminal)  # a later check may fail

    plan = plan_backtest(settings, terminal, on_read=show_raw_table)
    if options.output:
        write_table(options.output, [plan.join_derived_columns(tables[0])])
    terminal.console.print(_build_role_table(plan), _build_fold_table(plan))
    terminal.log_info(AUDIT_LIMITATIONS)


def _build_role_table(plan: BacktestPlan) -> Table:
    spec, panel = plan.panel.spec, plan.panel
    table = Table("input", "role", "type", "source", "empty", box=box.SIMPLE_HEAD)
    roles = {"target": [spec.target], "static": spec.static, "known": spec.known}
    roles |= {"observed": spec.past_only[1:], "extra": spec.columns[len(spec.inputs) :]}
    sources = dict.fromkeys(plan.is_categorical_by_column, "column")
    sources |= dict.fromkeys(spec.side_columns, "side table")
    for role, names in roles.items():
        for name in names:
            categories = plan.preprocessor.vocabulary.get(name)
            kind = "real" if categories is None else f"{len(categories):,} labels"
            missing_count = (panel.inputs[name].isna() & panel.is_historical).sum()
            table.add_row(name, role, kind, sources.get(name, "derived"), f"{missing_count:,}")
    return table


def _build_fold_table(plan: BacktestPlan) -> Table:
    table = Table("fold", "training", "validation", "test", box=box.SIMPLE_HEAD)
    for fold in plan.folds:
        parts = (fold.train, fold.validation, fold.test)
        table.add_row(
            fold.name,
            *(_format_origin_range(plan.panel, rows) for rows in parts),
        )
    return table


def _format_origin_range(panel: Panel, origins: np.ndarray) -> str:
    if not len(origins):
        return ""
    return span(panel, origins).replace(" to ", " to\n") + f"\n{len(origins):,} origins"
