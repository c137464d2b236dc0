"""`tsforecast tune`"""

from argparse import ArgumentParser
from pathlib import Path

from tsforecast.cli.shell import quote_argument
from tsforecast.cli.terminal import Terminal
from tsforecast.config.parser import parse_config
from tsforecast.errors import UserError
from tsforecast.tuning.search import TRIALS, run_search


def execute(args: list[str]) -> None:
    """Run or resume the hyperparameter search given by the command-line `args`."""
    parser = ArgumentParser(prog="tsforecast tune", add_help=False, allow_abbrev=False)
    parser.add_argument("--output", type=Path)
    options, config_args = parser.parse_known_args(args)
    settings = parse_config(config_args, "tune")
    if options.output and options.output.exists():
        raise UserError(f"--output '{options.output}' exists. Choose another name, or delete it.")
    with Terminal(logs_jobs=False) as terminal:
        tuned = run_search(settings, terminal, output=options.output)
    terminal.log_info(f"\nAll trials: {tuned.path / TRIALS}")
    terminal.log_info(f"Test the choice: tsforecast fit --config {quote_argument(tuned.config)}")
