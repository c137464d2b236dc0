"""`tsforecast fit`"""

from argparse import ArgumentParser
from pathlib import Path
from typing import override

import yaml

from tsforecast.backtest.runner import run_backtest
from tsforecast.cli.shell import quote_argument
from tsforecast.cli.terminal import Terminal
from tsforecast.config.parser import parse_config
from tsforecast.evaluation.model_comparison import WORSE
from tsforecast.evaluation.saved_run import FORECASTS, REPORT, SCORES, SavedRun
from tsforecast.storage.allowlist import validate_config_imports
from tsforecast.storage.run_directory import CONFIG, MODEL, find_run_directory


class _FitTerminal(Terminal):
    """Prints the follow-up commands before the scores, so that the verdict comes last."""

    @override
    def on_run_scored(self, run: SavedRun, band: float) -> None:
        directory, scores = quote_argument(run.path), run.scorecard.scores
        self.log_info(f"\nCurves:   tensorboard --logdir {directory}")
        self.log_info(f"Forecast: tsforecast predict {directory}")
        losses = scores[(scores["model"] == run.metadata.model) & (scores["verdict"] == WORSE)]
        if len(losses):
            winner = losses["strongest_baseline"].mode()[0]
            self.log_info(
                f"          To forecast with {winner} instead, fit it as the config's model."
            )
        super().on_run_scored(run, band)


def execute(args: list[str]) -> None:
    """Run or resume the backtest given by the command-line `args`."""
    with _FitTerminal() as terminal:
        result = run_backtest(parse_config(_add_stored_config(args)), terminal)
    terminal.log_info(f"\nFiles in {result.path}:")
    for name in (REPORT, SCORES, FORECASTS, MODEL, CONFIG):
        terminal.log_info(f"  {result.path / name}")


def _add_stored_config(args: list[str]) -> list[str]:
    """Prepend the stored config of --run_dir or --ckpt_path, unless a --config sets a model."""
    parser = ArgumentParser(prog="tsforecast fit", add_help=False, allow_abbrev=False)
    parser.add_argument("--allow", action="append", default=[])
    allowlist, args = parser.parse_known_args(args)
    parser.add_argument("--config", "-c", action="append", default=[])
    parser.add_argument("--run_dir", type=Path)
    parser.add_argument("--ckpt_path", type=Path)
    options, _ = parser.parse_known_args(args)
    run_directory = find_run_directory(options.ckpt_path) if options.ckpt_path else options.run_dir
    if (
        run_directory is None
        or not (run_directory / CONFIG).is_file()
        or any(map(_sets_model, options.config))
    ):
        return args
    validate_config_imports(run_directory / CONFIG, allowlist.allow)
    return [f"--config={run_directory / CONFIG}", *args]


def _sets_model(config: str) -> bool:
    """`config` is a path or YAML text. If it is unreadable, the config parser reports that."""
    try:
        values = yaml.safe_load(Path(config).read_bytes() if Path(config).is_file() else config)
        return "class_path" in values["model"] or isinstance(values["model"], str)
    except (yaml.YAMLError, OSError, TypeError, KeyError):
        return False
