"""Arguments and dispatch. A command's module, and with it torch, is imported only to run it."""

import signal
import sys
import threading
from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path
from types import FrameType

from tsforecast.cli.startup import import_frozen
from tsforecast.errors import UserError, translate_memory_errors
from tsforecast.version import VERSION

EXIT_USER_ERROR = 2


class Terminated(KeyboardInterrupt):
    """Raised on SIGTERM, so that the stack unwinds as on Ctrl-C."""


def build_parser() -> ArgumentParser:
    """Build the argument parser with all subcommands."""
    parser = ArgumentParser(
        prog="tsforecast",
        description="Walk-forward forecasting with a verdict against strong baselines.",
        epilog="To begin, run: tsforecast init demo",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    # LightningCLI parses the next three commands' arguments, --help included.
    commands.add_parser(
        "fit", add_help=False, help="backtest a model against baselines, then train it on all data"
    )

    commands.add_parser("check", add_help=False, help="read and audit the data, without training")

    commands.add_parser("tune", add_help=False, help="search hyperparameters, and write a config")

    allowlist = ArgumentParser(add_help=False)
    allowlist.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="CLASS_PATH",
        help="a user-defined class or function that the run may import",
    )

    forecast = ArgumentParser(add_help=False, parents=[allowlist])
    forecast.add_argument(
        "run", metavar="RUN", type=Path, help="a run directory, or its model.ckpt"
    )
    forecast.add_argument("--data", type=Path, help="the history (default: the training data)")
    forecast.add_argument("--future", type=Path, help="the known inputs over the horizon")
    forecast.add_argument(
        "--side",
        action="append",
        default=[],
        type=Path,
        help="with --data: each side table, in order",
    )
    forecast.add_argument("--sampler", help="diffusion: adams, dpm++, ddim or ddpm")
    forecast.add_argument("--steps", type=int, help="diffusion: denoising steps, 2 to 1000")

    predict = commands.add_parser(
        "predict", parents=[forecast], help="forecast past the end of the data"
    )
    predict.add_argument("--samples", type=int, help="diffusion: paths behind the forecast")
    predict.add_argument("--blend", action="store_true", help="use the run's evaluation.blend")
    predict.add_argument("--output", type=Path, help="a .csv or .parquet file (default: print)")

    sample = commands.add_parser(
        "sample", parents=[forecast], help="draw scenario paths from a diffusion model"
    )
    sample.add_argument("--samples", type=int, default=100, help="paths per series (default: 100)")
    sample.add_argument("--seed", type=int, default=0, help="another seed gives other paths")
    sample.add_argument(
        "--output",
        type=Path,
        default=Path("paths.csv"),
        help="a .csv or .parquet file; the fan chart goes beside it as .png (default: paths.csv)",
    )

    compare = commands.add_parser("compare", help="rank runs and forecast tables on common origins")
    compare.add_argument(
        "sources", metavar="RUN_OR_TABLE", nargs="+", type=Path, help="a run directory, or a table"
    )
    compare.add_argument(
        "--loss",
        help="squared, absolute, pinball, qlike or direction (default: the runs' own, or squared)",
    )
    compare.add_argument("--steps", nargs="+", type=int, help="the steps to test (default: all)")
    compare.add_argument("--output", type=Path, help="a .csv or .parquet file for all scores")

    explain = commands.add_parser(
        "explain", parents=[allowlist], help="show which inputs and lags a run's model used"
    )
    explain.add_argument("run", metavar="RUN", type=Path, help="a run directory")
    explain.add_argument(
        "--origins", type=int, help="maximum test origins to permute inputs on (default: 5000)"
    )
    explain.add_argument("--output", type=Path, help="a .csv or .parquet file for the importances")

    report = commands.add_parser("report", help="write a run's report.html again")
    report.add_argument("run", metavar="RUN", type=Path, help="a run directory")

    download = commands.add_parser("download", help="fetch or extend price history")
    download.add_argument("symbols", metavar="SYMBOL", nargs="+", help="BTC-USD, or BTC/USDT")
    download.add_argument("--exchange", help="a ccxt exchange such as binance (default: Yahoo)")
    download.add_argument("--interval", default="1d", help="the length of a bar (default: 1d)")
    download.add_argument("--start", help="the first date (default: the earliest there is)")
    download.add_argument(
        "--folder",
        dest="output_directory",
        metavar="FOLDER",
        type=Path,
        default=Path("data"),
        help="(default: data)",
    )

    init = commands.add_parser("init", help="copy the configs and sample data into a new directory")
    init.add_argument("directory", metavar="DIR", type=Path)
    return parser


def main(argv: list[str] | None = None) -> int:
    """Run the command in `argv`, by default `sys.argv[1:]`, and return the exit code."""
    import_command = import_frozen if argv is None else import_module  # not when called from Python
    argv = sys.argv[1:] if argv is None else argv
    if argv[:1] in (["fit"], ["check"], ["tune"]):
        command, options = argv[0], {"args": argv[1:]}
    else:
        options = vars(build_parser().parse_args(argv or ["--help"]))
        command = str(options.pop("command"))
    previous_handler = signal.signal(signal.SIGTERM, _terminate)
    previous_hook, threading.excepthook = threading.excepthook, _report_thread_error
    try:
        with translate_memory_errors(
            "Use fewer rows, series or columns; Parquet takes less than text."
        ):
            import_command(f"tsforecast.cli.{command}").execute(**options)
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return EXIT_USER_ERROR
    except BrokenPipeError:
        return 1
    except OSError as error:
        print(
            f"Error: {error}. Check the path, its permissions and the free space.", file=sys.stderr
        )
        return EXIT_USER_ERROR
    except KeyboardInterrupt as interrupt:
        can_resume = command in ("fit", "tune")
        print("Stopped." + " Run the same command to resume." * can_resume, file=sys.stderr)
        return 128 + (signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        threading.excepthook = previous_hook
    return 0


def _report_thread_error(error: threading.ExceptHookArgs) -> None:
    """TensorBoard's writer thread dies on a full disk, and the next flush raises the cause."""
    if not isinstance(error.exc_value, OSError):
        threading.__excepthook__(error)


def _terminate(signal_number: int, frame: FrameType | None) -> None:
    raise Terminated
