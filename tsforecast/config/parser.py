"""Config files and command-line arguments, parsed by LightningCLI."""

import warnings
from argparse import SUPPRESS, ArgumentError
from pathlib import Path
from typing import IO, Any, override

import yaml
from jsonargparse import _paths
from lightning.pytorch import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from tsforecast.config.components import add_working_directory_to_path
from tsforecast.config.parse_errors import describe_parse_error
from tsforecast.config.run_config import RunConfig
from tsforecast.config.search_space import Search
from tsforecast.data.datamodule import validate_quantiles
from tsforecast.data.folds import WalkForward
from tsforecast.data.spec import DataSpec
from tsforecast.errors import UserError
from tsforecast.evaluation.scores import Evaluation
from tsforecast.models import Forecaster

_DEFAULT_BASELINES = [f"tsforecast.models.{name}" for name in ("LastValue", "Mean", "HAR", "Ridge")]
_DESCRIPTIONS = {
    "fit": "Backtest a model against baselines, then train it on all data.",
    "check": "Check all that fit checks, without training. --output FILE saves the table as read.",
    "tune": "Search hyperparameters before the test period. --output FILE names the new config.",
}
_TRAINER_DEFAULTS = {
    "devices": 1,
    "max_epochs": 50,
    "gradient_clip_val": 1.0,
    "num_sanity_val_steps": -1,  # the untrained network's loss is early stopping's baseline
}


def _open_as_utf8(path: str, mode: str = "r") -> IO[Any]:
    return Path(path).open(mode, encoding=None if "b" in mode else "utf-8")


# jsonargparse opens configs in the locale's encoding, which is not UTF-8 on Windows before Python
# 3.15, and has no setting for it.
vars(_paths)["open"] = _open_as_utf8


def parse_config(arguments: list[str], command: str = "fit") -> RunConfig:
    """Parse the `arguments` of `command`. A `--config` may be a file or its text."""
    add_working_directory_to_path()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "LightningCLI's args parameter")
        # These concern jsonargparse 5, which Lightning's requirements exclude.
        warnings.filterwarnings("ignore", r"\s*(Changing class_path|By default only one Json)")
        cli = _ParserCLI(
            args=arguments,
            run=False,
            load_from_checkpoint_support=False,
            parser_kwargs={
                "prog": f"tsforecast {command}",
                "description": _DESCRIPTIONS[command],
                "exit_on_error": False,
                "dump_header": None,
            },
        )
    values = yaml.safe_load(cli.parser.dump(cli.config, skip_unset=False))
    values.pop("seed_everything", None)
    if cli.config.seed_everything is not False:
        raise UserError(
            f"seed_everything is {cli.config.seed_everything}, but each fit is seeded separately. "
            "Set seeds instead."
        )
    validate_quantiles(values["quantiles"])
    sections: dict[str, Any] = {
        "optimizer": values.get("optimizer"),
        "lr_scheduler": values.get("lr_scheduler"),
        "quantiles": sorted(values["quantiles"]),
        "data": DataSpec.from_dict(values["data"]),
        "walk_forward": WalkForward(**values["walk_forward"]),
        "evaluation": Evaluation(**values["evaluation"]),
        "tune": Search(**values["tune"]),
    }
    return RunConfig(
        **values | sections,
        trainer_defaults=dict(cli.parser.get_defaults().trainer),
        config_files=[Path(str(path.absolute)) for path in cli.config.config or [] if path],
    )


class _ParserCLI(LightningCLI):
    """Parses like any LightningCLI, and instantiates nothing: each job builds its own objects."""

    @override
    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--seed_everything", type=bool | int, default=False, help=SUPPRESS)

    @override
    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_subclass_arguments(Forecaster, "model", required=True, fail_untyped=False)
        parser.add_argument(
            "--baselines",
            type=list[Forecaster],
            default=[{"class_path": path} for path in _DEFAULT_BASELINES],
            help="Models to compare with. [] gives scores and no verdict.",
        )
        parser.add_argument(
            "--seeds", type=list[int], default=[0], help="One fit per fold for each."
        )
        parser.add_argument(
            "--quantiles",
            type=list[float],
            default=[0.1, 0.5, 0.9],
            help="The quantile levels that every model forecasts.",
        )
        parser.add_class_arguments(DataSpec, "data", sub_configs=True)
        parser.add_class_arguments(WalkForward, "walk_forward", sub_configs=True)
        parser.add_class_arguments(Evaluation, "evaluation")
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{key}": value for key, value in _TRAINER_DEFAULTS.items()})
        parser.add_argument(
            "--run_dir", type=str | None, help="The run's directory, to start or resume."
        )
        parser.add_argument(
            "--fresh", action="store_true", help="Start a new version; reuse nothing."
        )
        parser.add_argument(
            "--ckpt_path", type=str | None, help="Resume the run that holds this file."
        )
        parser.add_argument(
            "--workers",
            type=int | None,
            help="Fits that run at once. By default as many as the cores, GPUs and memory allow.",
        )
        parser.add_argument(
            "--threads",
            type=int | None,
            help="Per fit. By default 1, or all for a single large fit.",
        )
        parser.add_argument(
            "--ray_address", type=str | None, help="Run the fits on this Ray cluster: HOST:PORT."
        )
        parser.add_argument(
            "--gpu_memory",
            type=float | None,
            help="The fraction of a GPU's memory that may be used.",
        )
        parser.add_argument(
            "--compile", type=bool, default=False, help="Train networks through torch.compile."
        )
        parser.add_argument(
            "--cuda_graphs", type=bool, default=False, help="On a GPU, replay each training step."
        )
        parser.add_argument(
            "--checkpoint_seconds",
            type=float,
            default=300.0,
            help="The time between checkpoints inside an epoch.",
        )
        parser.add_class_arguments(Search, "tune")

    @override
    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        try:
            super().parse_arguments(parser, args)
        except ArgumentError as error:
            raise UserError(describe_parse_error(str(error), parser)) from error

    @override
    def instantiate_classes(self) -> None: ...
